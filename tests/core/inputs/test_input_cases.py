"""Layouts of files from public bug reports."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import example, frames, write

import tfrebuild

CARD = """---
configs:
- {config_name: small, data_files: [{split: train, path: a.parquet}]}
- {config_name: full, data_files: [{split: train, path: "*.parquet"}]}
---
"""


def test_a_card_with_several_configs(cli):
    Path("in").mkdir()
    Path("in/README.md").write_text(CARD)
    for name in "ab":
        pq.write_table(pa.table({"id": [1, 2]}), f"in/{name}.parquet")
    assert "several configs: small, full" in cli("convert", "in", "--to", "out", status=2).err
    for config, records in (("small", 2), ("full", 4)):
        assert tfrebuild.inspect({"files": "in", "config": config}).records == records


def test_names_that_nearly_say_a_split(cli):
    for name in ("trainset", "testset"):
        write(f"in/{name}.tfrecord", [example(id=1)])
    assert "nearly say which split" in cli("convert", "in", "--to", "out", status=2).err


def test_a_delta_table(cli):
    Path("in/_delta_log").mkdir(parents=True)
    Path("in/_delta_log/00000000000000000000.json").write_text('{"remove": {"path": "a.parquet"}}')
    pq.write_table(pa.table({"id": [1]}), "in/a.parquet")
    assert "is a Delta table" in cli("convert", "in", "--to", "out", status=1).err


@pytest.mark.parametrize("read", [3, 0])
def test_load_raises_at_an_empty_gzip_member(read):
    records = [example(id=n) for n in range(6)]
    members = [frames(records[:read])] * bool(read) + [b"", frames(records[read:])]
    Path("in.tfrecord.gz").write_bytes(b"".join(map(gzip.compress, members)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"read {read} of 6 records"):
        list(tfrebuild.load("in.tfrecord.gz"))
