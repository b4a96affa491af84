"""Arrow IPC files and the folders of `save_to_disk`, judged by pyarrow and `datasets`."""

import datetime
import json
import shutil
from decimal import Decimal
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values
from judges import load_dataset

import tfrebuild

TABLE = pa.table(
    {
        "id": pa.array(range(30), pa.int16()),
        "score": [n / 7 for n in range(30)],
        "day": [datetime.date(2031, 1, n + 1) for n in range(30)],
        "price": [Decimal(n) / 4 for n in range(30)],
        "site": pa.array(["a", "b", None] * 10).dictionary_encode(),
        "turns": [[{"role": "user", "tokens": [n, None]}] * (n % 3) for n in range(30)],
    }
)
TO_PARQUET = {"path": "out", "format": "parquet", "shuffle": False}


def write(path, table, new=pa.ipc.new_file, **options):
    Path(path).parent.mkdir(exist_ok=True)
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=7)


def numbers(count, first=0):
    return datasets.Dataset.from_dict({"n": range(first, first + count)})


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(("name", "compression"), [("a.arrow", None), ("a.feather", "lz4"), ("a", "zstd")])
def test_values_and_types_reach_parquet(new, name, compression):
    write(f"in/{name}", TABLE, new, compression=compression)
    tfrebuild.rebuild({"input": "in", "filter": "id != 8", "output": TO_PARQUET})
    written = pq.read_table("out/data")
    assert written.schema == TABLE.schema
    assert written.to_pylist() == [row for row in TABLE.to_pylist() if row["id"] != 8]


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_file_cut_anywhere_is_damage(new):
    # Each batch ends with the bytes of an end mark.
    write("whole.arrow", pa.table({"n": [2**32 - 1] * 14}), new)
    whole = Path("whole.arrow").read_bytes()
    for size in [*range(0, len(whole), 8), 3, len(whole) - 1]:
        Path("cut.arrow").write_bytes(whole[:size])
        with pytest.raises(tfrebuild.DataError, match="Arrow file is corrupt or truncated"):
            list(tfrebuild.records("cut.arrow"))


def test_streams_that_were_joined_are_refused():
    write("a.arrow", TABLE.select(["id"]), pa.ipc.new_stream)
    Path("two.arrow").write_bytes(Path("a.arrow").read_bytes() * 2)
    with pytest.raises(tfrebuild.DataError, match="more bytes follow"):
        run("two.arrow")


def test_skipping_damage_keeps_the_batches_before_it():
    write("a.arrow", TABLE, pa.ipc.new_stream)
    Path("a.arrow").write_bytes(Path("a.arrow").read_bytes()[:-20])
    manifest = tfrebuild.rebuild({"input": {"files": "a.arrow", "on_damage": "skip"}, "output": TO_PARQUET})
    assert pq.read_table("out/data").to_pylist() == TABLE.to_pylist()[:28]
    assert len(manifest["damage"]) == 1


def test_a_column_without_values_takes_the_type_of_other_files():
    write("in/a.arrow", pa.table({"x": pa.array([None], pa.float64())}))
    write("in/c.arrow", pa.table({"x": ["c"]}))
    tfrebuild.rebuild({"input": "in", "output": TO_PARQUET})
    assert pq.read_table("out/data")["x"].to_pylist() == [None, "c"]


def test_a_saved_dataset_dict_keeps_its_splits_and_class_names():
    features = datasets.Features({"n": datasets.Value("int64"), "label": datasets.ClassLabel(names=["cat", "dog"])})
    splits = {
        name: datasets.Dataset.from_dict({"n": range(size), "label": [1, 0] * (size // 2)}, features)
        for name, size in {"train": 24, "dev": 4, "hard": 2}.items()
    }
    datasets.DatasetDict(splits).save_to_disk("saved", num_shards={"train": 12, "dev": 1, "hard": 1})
    datasets.load_from_disk("saved").map(lambda row: {"n": -1}).shuffle(seed=0)
    assert list(Path("saved/train").glob("cache-*.arrow"))
    manifest = tfrebuild.rebuild({"input": "saved", "output": TO_PARQUET})
    assert manifest["warnings"] == []
    loaded = load_dataset("out")
    assert {name: each.to_list() for name, each in loaded.items()} == {n: d.to_list() for n, d in splits.items()}
    assert loaded["train"].features == features
    assert values(run("saved/train/*.arrow")["train"], "n") == list(range(24))


def test_the_state_says_which_shards_count_and_their_order():
    numbers(6).save_to_disk("saved", num_shards=3)
    state = json.loads(Path("saved/state.json").read_text())
    state["_data_files"].reverse()
    Path("saved/state.json").write_text(json.dumps(state))
    shutil.copy("saved/data-00000-of-00003.arrow", "saved/data-00000-of-00001.arrow")
    assert values(run("saved")["train"], "n") == list(datasets.load_from_disk("saved")["n"]) == [4, 5, 2, 3, 0, 1]


def test_a_split_that_an_earlier_save_left_is_not_read():
    datasets.DatasetDict({"train": numbers(2), "test": numbers(2)}).save_to_disk("saved")
    datasets.DatasetDict({"train": numbers(3)}).save_to_disk("saved")
    assert run("saved") == {"train": numbers(3).to_list()}


def test_a_lone_dataset_keeps_its_split():
    datasets.Dataset.from_dict({"n": [1]}, split="test").save_to_disk("held")
    numbers(2).save_to_disk("train")
    assert run(["held", "train"]) == {"train": numbers(2).to_list(), "test": [{"n": 1}]}


@pytest.mark.parametrize("gone", ["test", "test/state.json", "train/data-00000-of-00001.arrow"])
def test_a_saved_dataset_that_lacks_a_file_is_damaged(gone):
    datasets.DatasetDict({"train": numbers(2), "test": numbers(2)}).save_to_disk("saved")
    shutil.move(f"saved/{gone}", "elsewhere")
    with pytest.raises(tfrebuild.DataError, match=f"are gone: .*{gone}"):
        run("saved")
