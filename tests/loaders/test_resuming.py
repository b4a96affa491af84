"""`RecordStream` goes on where it was. torchdata's loader is the judge."""

import shutil
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import example, write

import tfrebuild

torch = pytest.importorskip("torch")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

from tfrebuild.torch import RecordStream  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")


@pytest.fixture(autouse=True)
def shards():
    Path("parquet").mkdir()
    for part, numbers in enumerate([range(7), range(7, 50), range(50, 61)]):
        write(f"tfrecord/part-{part}", [example(id=number) for number in numbers])
        pq.write_table(pa.table({"id": numbers}), f"parquet/part-{part}.parquet", row_group_size=9)


def ids(records):
    return [record["id"] for record in records]


def batches(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.parametrize("path", ["tfrecord", "parquet"])
@pytest.mark.parametrize("shuffle", [False, True, 5])
def test_from_every_place_and_only_once(path, shuffle):
    seen = []
    options = {"filter": "id % 7 > 0", "shuffle": shuffle, "rank": 1, "world_size": 2}
    saved = RecordStream(path, **options)
    restored = RecordStream(path, transform=lambda record: seen.append(record["id"]) or record, **options)
    saved.set_epoch(3)
    whole = ids(saved)
    for count in range(len(whole) + 1):
        assert ids(islice(saved, count)) == whole[:count]
        restored.load_state_dict(saved.state_dict())
        assert restored.state_dict() == saved.state_dict()
        seen.clear()
        assert ids(restored) == whole[count:] == seen
    assert ids(restored) == whole


@pytest.mark.parametrize(("path", "persistent"), [("tfrecord", False), ("parquet", True)])
def test_two_workers_resume_exactly(path, persistent):
    def loader(epoch):
        stream = RecordStream(path, filter="id != 9", shuffle=10, seed=1)
        stream.set_epoch(epoch)
        return StatefulDataLoader(stream, 4, num_workers=2, persistent_workers=persistent, timeout=60)

    first = loader(1)
    whole = []
    states = []
    for batch in first:
        whole.append(batch["id"].tolist())
        states.append(first.state_dict())
    at_the_end = first.state_dict()
    first.dataset.set_epoch(2)
    following = batches(first)

    resumed = loader(1)
    resumed.load_state_dict(states[4])
    assert batches(resumed) == whole[5:]
    resumed.dataset.set_epoch(2)
    assert batches(resumed) == following != whole

    resumed = loader(2)
    resumed.load_state_dict(at_the_end)
    assert batches(resumed) == following
    with pytest.raises(tfrebuild.ConfigError, match="StatefulDataLoader"):
        resumed.dataset.state_dict()


def test_a_state_fits_only_its_own_stream():
    state = RecordStream("tfrecord", shuffle=True).state_dict()
    shutil.copytree("tfrecord", "moved")
    stream = RecordStream("moved", shuffle=True)
    stream.load_state_dict(state)
    with pytest.raises(tfrebuild.ConfigError, match="num_workers=0"):
        list(torch.utils.data.DataLoader(stream, num_workers=1, timeout=60))
    with pytest.raises(tfrebuild.ConfigError, match="num_workers=2"):
        stream.load_state_dict(state | {"num_workers": 2})
    write("moved/part-0", [example(id=6 - number) for number in range(7)])
    for path, options, message in [
        ("moved", {}, "another dataset"),
        ("tfrecord", {"filter": "id > 0"}, "another filter"),
        ("tfrecord", {"seed": 1}, "seed=0"),
        ("tfrecord", {"rank": 0, "world_size": 2}, "world_size=1"),
    ]:
        with pytest.raises(tfrebuild.ConfigError, match=message):
            RecordStream(path, shuffle=True, **options).load_state_dict(state)
