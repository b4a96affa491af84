"""Inputs rebuilt from public bug reports. They lie beside the corpus."""

import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import manifest_of

import tfrebuild


@pytest.fixture
def cases(corpus):
    if not (corpus.parent / "cases").is_dir():
        pytest.skip("the folder `cases` is not beside the corpus")
    return corpus.parent / "cases"


@pytest.mark.parametrize(
    ("case", "options", "expected"),
    [
        ("hub_card_ignored/input", [], {"train": 2, "validation_near": 2, "validation_far": 2}),
        ("hub_card_ignored/input2", ["--set", "input.config=small"], {"train": 2}),
        ("hub_card_ignored/input2", ["--set", "input.config=full"], {"train": 4}),
        ("hub_card_ignored/input3", [], {"train": 4}),
        ("split_words_missed/input", [], {"train": 2, "test": 2}),
        ("split_words_missed/input3", [], {"train": 2, "validation": 2, "test": 2}),
    ],
)
def test_splits_and_counts(cases, cli, case, options, expected):
    cli("convert", cases / case, "--to", "out", *options)
    assert {name: split["records"] for name, split in manifest_of("out")["splits"].items()} == expected


@pytest.mark.parametrize(
    ("case", "status", "cause"),
    [
        ("hub_card_ignored/input2", 2, "several configs: small, full"),
        ("split_words_missed/input2", 2, "nearly say which split"),
        ("delta_removed_files/input", 1, "is a Delta table"),
    ],
)
def test_refusals(cases, cli, case, status, cause):
    assert cause in cli("convert", cases / case, "--to", "out", status=status).err


def test_partition_folders(cases, cli):
    cli("convert", cases / "tfrecord_partition_folders/input", "--to", "out", "--format", "parquet")
    assert set(pq.read_table("out/data")["day"].to_pylist()) == {"2031-03-01", "2031-03-02"}


@pytest.mark.parametrize(("folder", "read"), [("input", 3), ("input2", 0)])
def test_load_raises_at_an_empty_gzip_member(cases, folder, read):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"read {read} of 6 records"):
        list(tfrebuild.load(cases / "gzip_empty_member_load" / folder))
