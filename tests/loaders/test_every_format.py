"""The three loaders that need no PyTorch, on every format and on several splits."""

import numpy as np
import pytest
from judges import example, write

import tfrebuild
from tfrebuild.core.config.formats import CODECS


@pytest.fixture
def splits():
    write("in/train", [example(id=n, tokens=[n] * (n % 3 + 1)) for n in range(10)])
    write("in/test", [example(id=n, tokens=[n]) for n in range(10, 13)])


@pytest.mark.parametrize("stored", [name for name in CODECS if name != "webdataset"])  # a tar has other names
def test_a_list_of_splits_is_read_in_its_order(splits, stored):
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "format": stored, "shuffle": False, "shards": 2}})
    expected, split = [10, 11, 12, *range(10)], ["test", "train"]
    assert [record["id"] for record in tfrebuild.records("out", split=split)] == expected
    assert tfrebuild.read_arrow("out", split=split).read_all()["id"].to_pylist() == expected
    batches = list(tfrebuild.load("out", split=split, batch_size=5).as_numpy_iterator())
    assert np.concatenate([batch["id"] for batch in batches]).tolist() == expected
    assert batches[1]["tokens"].tolist() == [[2, 2, 2], [3, 0, 0], [4, 4, 0], [5, 5, 5], [6, 0, 0]]
    mixed = tfrebuild.load("out", split=split, filter="id > 4", shuffle=True, seed=1)
    assert sorted(int(record["id"]) for record in mixed) == list(range(5, 13))


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 10), ({"batch_size": 4}, 3), ({"batch_size": 4, "drop_remainder": True, "shuffle": True}, 2)],
)
def test_without_a_filter_the_cardinality_is_known(splits, options, count):
    dataset = tfrebuild.load("in", split="train", **options)
    assert dataset.cardinality() == count == sum(1 for _ in dataset)


@pytest.mark.parametrize("loader", ["records", "read_arrow", "load"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": ["train", "tset"]}, "Did you mean 'test'"),
        ({"split": ["train", "train"]}, "different names"),
        ({"split": []}, "different names"),
        ({"split": "train", "schema": {"features": {"raw": {"as": "float32"}}}}, "no multiple of 4"),
    ],
)
def test_what_cannot_work_is_refused_at_the_call(loader, options, message):
    for split in ("train", "test"):
        write(f"in/{split}", [example(raw=b"12345")])
    with pytest.raises(tfrebuild.RebuildError, match=message):
        getattr(tfrebuild, loader)("in", **options)
