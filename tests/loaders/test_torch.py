"""Spawned workers import this module, so it imports TensorFlow only inside its fixtures."""

import gc
import itertools
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tfrebuild
from tfrebuild.core.config.formats import CODECS

torch = pytest.importorskip("torch")
from torch.utils.data import DataLoader, DistributedSampler  # noqa: E402

from tfrebuild.torch import RecordDataset, RecordStream, collate  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
COUNT = 101


@pytest.fixture
def judges():
    import judges

    return judges


@pytest.fixture
def shards(judges):
    """Of very unequal sizes."""
    records = [judges.example(id=n, tokens=[n] * (n % 4), text=f"r{n}") for n in range(COUNT)]
    for number, (start, stop) in enumerate(itertools.pairwise([0, 3, 3, 70, COUNT])):
        judges.write(f"in/part-{number}.tfrecord", records[start:stop])
    return "in"


def stored_as(name, **output):
    tfrebuild.rebuild(
        {"input": "in", "output": {"path": "out", "format": name, "shuffle": False, "shards": 3} | output}
    )
    return "out"


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def plain(batch):
    return {name: (v.dtype, v.shape, str(v.tolist())) if torch.is_tensor(v) else v for name, v in batch.items()}


@pytest.mark.parametrize("stored", sorted(set(CODECS) - {"webdataset"}))  # a tar gives its features other names
def test_records_by_number_in_every_format(shards, stored):
    data = RecordDataset(stored_as(stored), filter="id != 1")
    assert len(data) == COUNT - 1
    assert (data[6]["id"], data[6]["tokens"].tolist(), data[6]["text"], data[-1]["id"]) == (7, [7, 7, 7], "r7", 100)
    assert [record["id"] for record in data.__getitems__([99, 0, 50, 0])] == [100, 0, 51, 0]
    with pytest.raises(IndexError):
        data[COUNT - 1]
    samplers = [DistributedSampler(data, 2, rank) for rank in range(2)]
    loaders = (DataLoader(data, 8, sampler=each, num_workers=3, timeout=60) for each in samplers)
    assert sorted(ids(itertools.chain(*loaders))) == [0, *range(2, COUNT)]
    assert ids(DataLoader(RecordStream("out"), 8, num_workers=1, timeout=60)) == list(range(COUNT))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": 10, "filter": lambda record: record["id"] % 7}])
def test_with_3_workers_and_2_ranks_each_record_is_seen_once_in_equal_steps(shards, options):
    streams = [RecordStream(shards, rank=rank, world_size=2, **options) for rank in range(2)]
    ranks = [list(DataLoader(stream, 8, num_workers=3)) for stream in streams]
    assert [len(batch["id"]) for batch in ranks[0]] == [len(batch["id"]) for batch in ranks[1]]
    seen, passing = ids(ranks[0] + ranks[1]), {n for n in range(COUNT) if n % 7 or "filter" not in options}
    assert len(seen) == len(set(seen)) == len(passing) // 2 * 2 == 2 * len(streams[0])
    assert set(seen) <= passing


def test_a_filter_holds_across_batches_of_a_file(judges):
    judges.write("in.gz", [judges.example(id=n, padding=bytes(100_000)) for n in range(150)], "GZIP")
    streams = [RecordStream("in.gz", features=["id"], filter="id % 3 > 0", rank=r, world_size=2) for r in range(2)]
    assert [record["id"] for record in itertools.chain(*streams)] == [n for n in range(150) if n % 3]


def test_each_epoch_has_its_own_order_even_with_persistent_workers(shards):
    stream = RecordStream(stored_as("tfrecord", compression="gzip"), shuffle=True, seed=3)
    loader, orders = DataLoader(stream, 8, num_workers=2, persistent_workers=True), []
    for epoch in (0, 1, 0):
        stream.set_epoch(epoch)
        orders.append(ids(loader))
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[1]) == list(range(COUNT))


def test_spawned_workers_and_no_tensorflow(shards):
    Path("train.py").write_text(f"""
import sys
sys.modules["tensorflow"] = None
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader
from tfrebuild.torch import RecordDataset, RecordStream
if __name__ == "__main__":
    by_number = ConcatDataset([RecordDataset("in"), RecordDataset({stored_as("parquet")!r})])
    for data in (by_number, RecordStream("in", filter=lambda record: True, shuffle=True)):
        loader = DataLoader(data, 8, num_workers=1, multiprocessing_context="spawn")
        print(sum(int(batch["id"].sum()) for batch in loader))
""")
    assert subprocess.check_output([sys.executable, "train.py"], text=True).split() == ["10100", "5050"]


def test_columns_and_single_records_collate_alike(judges):
    raw = np.arange(6, dtype=np.int16).tobytes()
    judges.write(
        "in",
        [
            judges.sequence_example({"n": 1, "x": 0.5, "box": [1.0] * 4, "raw": raw}, {"steps": [[1, 2], [3]]}),
            judges.sequence_example({"words": ["a", "b"], "raw": raw[:4]}, {"steps": [[4]]}),
            judges.sequence_example({}, {"steps": []}),
        ],
    )
    data = RecordDataset("in", schema={"features": {"box": {"shape": [None, 2]}, "raw": {"as": "int16"}}}, fill=-7)
    batch = next(iter(DataLoader(data, 3, collate_fn=partial(collate, lengths=True))))
    assert batch["steps"].tolist() == [[[1, 2], [3, 0]], [[4, 0], [0, 0]], [[0, 0], [0, 0]]]
    assert (batch["steps_length"].tolist(), batch["n"].tolist()) == ([2, 1, 0], [1, -7, -7])
    assert (batch["x"].dtype, batch["raw"].dtype, batch["box"].shape) == (torch.float32, torch.int16, (3, 2, 2))
    assert batch["words"] == [None, ["a", "b"], None]
    for size in (1, 2, 3):
        for numbers in itertools.permutations(range(3), size):
            singles = collate([data[number] for number in numbers], lengths=True)
            assert plain(singles) == plain(collate(data.__getitems__(numbers), lengths=True))


def test_transforms_and_other_collate_functions(shards):
    def longest_first(records):
        records.sort(key=lambda record: -len(record["tokens"]))
        return collate(records)

    assert next(iter(DataLoader(RecordDataset(shards), 3, collate_fn=longest_first)))["id"].tolist() == [2, 1, 0]
    pairs = RecordDataset(shards, transform=lambda record: (record["id"], record["text"]))
    assert next(iter(DataLoader(pairs, 2)))[1] == ("r0", "r1")
    halved = RecordDataset(shards, transform=lambda record: {"x": torch.from_numpy(record["tokens"]) / 2})
    assert next(iter(DataLoader(halved, 3, collate_fn=collate)))["x"].tolist() == [[0, 0], [0.5, 0], [1, 1]]


def test_refusals(shards):
    with pytest.raises(tfrebuild.ConfigError, match=r"(?s)gzip.*RecordStream.*convert"):
        RecordDataset(stored_as("tfrecord", compression="gzip"))
    with pytest.raises(tfrebuild.ConfigError, match="below world_size"):
        RecordStream(shards, rank=2, world_size=2)
    data, stream = RecordDataset(shards), RecordStream(shards)
    assert data[0]["id"] == 0
    os.truncate("in/part-2.tfrecord", 0)
    for read in (lambda: data[60], lambda: list(stream)):
        with pytest.raises(tfrebuild.DataError, match=r"part-2\.tfrecord changed"):
            read()


def test_an_unpacked_copy_goes_with_its_dataset(shards, monkeypatch):
    source = stored_as("parquet")
    os.mkdir("temporary")
    monkeypatch.setattr("tempfile.tempdir", os.path.abspath("temporary"))
    data = RecordDataset(source)
    assert len(os.listdir("temporary")) == 1
    del data
    gc.collect()
    assert not os.listdir("temporary")
