"""Two values are the same key in every step or in none, and a feature's type travels with it."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import column, example, load_dataset, read_split, sequence_example, write

import tfrebuild

PARQUET = {"path": "out", "format": "parquet", "shuffle": False}
NEIGHBOURS = {
    "decimal": pa.array([Decimal(10**17 + n) for n in range(3)], pa.decimal128(38, 0)),
    "long decimal": pa.array([Decimal(10**30 + n) for n in range(3)], pa.decimal128(38, 0)),
    "float64": pa.array([1700000000.25, 1700000000.5, 1700000000.75]),
    "fraction": pa.array([0.1, 0.1 + 1e-12, 0.1 + 2e-12]),
}


def table(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def rebuilt(*steps, output=PARQUET, **sections):
    manifest = tfrebuild.rebuild({"input": "in", "steps": list(steps), "output": output, **sections}, overwrite=True)
    return pq.read_table("out/data") if output is PARQUET else manifest


@pytest.mark.parametrize("values", NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbours_are_other_keys_in_every_step(values, cli):
    table("in/a.parquet", k=values, n=[0, 1, 2])
    table("other.parquet", k=values[1:2], v=[7])
    assert rebuilt({"dedupe": "k"})["k"].to_pylist() == values.to_pylist()
    assert rebuilt({"group": {"by": "k"}}).to_pydict() == {"k": values.to_pylist(), "n": [[0], [1], [2]]}
    assert rebuilt({"aggregate": {"per": "k", "features": {"c": "count()"}}})["c"].to_pylist() == [1, 1, 1]
    assert rebuilt({"vocabulary": {"k": {}}})["k"].to_pylist() == [0, 1, 2]
    assert rebuilt({"exclude": {"key": "k", "input": "other.parquet"}})["n"].to_pylist() == [0, 2]
    assert rebuilt({"join": {"key": "k", "table": "other.parquet", "missing": "drop"}})["n"].to_pylist() == [1]
    table("splits/train.parquet", k=values[:2])
    table("splits/test.parquet", k=values[2:])
    cli("verify", "splits", "--disjoint", "k")


def test_diff_sees_float64_in_full(cli):
    table("a/a.parquet", id=[1, 2], x=NEIGHBOURS["fraction"][:2])
    table("b/a.parquet", id=[1, 2], x=NEIGHBOURS["fraction"][1:])
    assert '"changed": 2' in json.dumps(cli("diff", "a", "b", "--key", "id", "--json").json)


def test_one_instant_in_two_units():
    times = [datetime.datetime(2031, 3, day) for day in (9, 10, 11)]
    table("in/a.parquet", t=pa.array(times, pa.timestamp("ms")), u=pa.array(times[1:2] * 3, pa.timestamp("us")))
    table("other.parquet", t=pa.array(times[:1], pa.timestamp("us")))
    assert rebuilt({"exclude": {"key": "t", "input": "other.parquet"}})["t"].to_pylist() == times[1:]
    for rule in (
        "t >= '2031-03-10'",
        "t >= u",
        "t - u >= 0",
        "max(t, u) == t",
        "t > timestamp('2031-03-09T05:00+01:00')",
        "timestamp(t) >= 1930867200",
    ):
        assert rebuilt({"filter": rule})["t"].to_pylist() == times[1:], rule
    with pytest.raises(tfrebuild.ConfigError, match="is no date"):
        rebuilt({"filter": "t > '10/03/2031'"})


def test_lists_as_keys(cli):
    write("in/a", [sequence_example({}, {"q": steps}) for steps in ([[1], [2, 3]], [[1, 2], [3]])])
    assert rebuilt({"dedupe": "q"}, output="out")["dropped"]["duplicate"] == 0
    write("splits/train", [example(patients=[1, 2])])
    write("splits/test", [example(patients=[2, 3])])
    assert "2 is in train" in cli("verify", "splits", "--disjoint", "patients", status=1).out


def test_exclude_derives_both_keys_and_spares_held_out_splits():
    for split, texts in {"train": ["Hello", "only", "Shared"], "test": ["HELLO", "shared"], "val": ["shared"]}.items():
        write(f"in/{split}", [example(text=text) for text in texts])
    excluded = [{"key": "text", "input": f"in/{split}"} for split in ("test", "val")]
    rebuilt({"derive": {"text": "text.lower()"}}, {"exclude": excluded}, output="out")
    assert [sorted(column("out", "text", split)) for split in ("train", "test", "validation")] == [
        ["only"],
        ["hello", "shared"],
        ["shared"],
    ]


def test_decimal32_can_be_inspected():
    table("in/a.parquet", d=pa.array([Decimal("1.50")], pa.decimal32(5, 2)))
    assert tfrebuild.inspect("in").records == 1


@pytest.mark.parametrize(
    "step",
    [
        {"map": lambda record: record},
        {"map": {"python": lambda batch: batch, "batched": True}},
        {"window": {"features": "xs", "size": 2}},
        {"group": {"by": "id", "first": "*"}},
        {"derive": {name: name for name in ("small", "flag", "t", "x", "xs")}},
    ],
)
def test_steps_that_change_nothing_keep_every_type(step):
    columns = {
        "id": [1, 2],
        "small": pa.array([1, -3], pa.int8()),
        "flag": [True, False],
        "t": pa.array([1, 2], pa.timestamp("ms", "UTC")),
        "x": [0.1, 1e300],
        "xs": pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8())),
    }
    table("in/a.parquet", **columns)
    assert rebuilt(step).select(list(columns)).equals(pq.read_table("in/a.parquet"))


def test_class_names_come_from_a_joined_table_and_follow_a_copy():
    topics = datasets.ClassLabel(names=["food", "film"])
    table("in/a.parquet", id=[1, 2])
    features = datasets.Features(id=datasets.Value("int64"), topic=topics)
    datasets.Dataset.from_dict({"id": [1, 2], "topic": [1, 0]}, features).to_parquet("t.parquet")
    rebuilt({"join": {"table": "t.parquet", "key": "id"}}, {"derive": {"copy": "topic"}})
    found = load_dataset("out")["train"].features
    assert found["topic"] == found["copy"] == topics


def test_a_slice_of_a_feature_list_is_a_feature_list():
    write("in/a", [sequence_example({}, {"obs": [[n, n, n] for n in range(12)]})])
    rebuilt({"derive": {"obs": "obs[0:10]"}}, output="out")
    steps = tf.train.SequenceExample.FromString(read_split("out")[0]).feature_lists.feature_list["obs"].feature
    assert [list(step.int64_list.value) for step in steps] == [[n, n, n] for n in range(10)]


def test_results_of_functions():
    write("in/a", [example(id=n, raw=bytes(3)) for n in range(3)])
    buffer = np.zeros(2, np.int64)

    def refilled(id):
        buffer[:] = id
        return buffer

    rebuilt({"derive": {"y": refilled}}, output="out")
    assert sorted(column("out", "y")) == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(tfrebuild.DataError, match="uint8"):
        rebuilt(
            {"map": lambda r: r | {"raw": [1, 2, 300]}}, output="out", schema={"features": {"raw": {"as": "uint8"}}}
        )
    rebuilt({"derive": {"y": "'a,b'.split(',')", "z": lambda record: len(record["y"])}}, output="out")
    assert column("out", "z") == [2, 2, 2]


def test_an_empty_train_gets_a_warning():
    write("in/a", [example(price=1.5), example(price=2.5)])
    said = rebuilt({"split": {"by": "'test'"}}, output="out")["warnings"]
    assert "no record in train" in json.dumps(said)


def test_a_new_value_is_not_forced_into_an_old_type():
    table("in/a.parquet", k=[1, 1], f=[1700000001.5, 0.1], n=pa.array([1, None], pa.int8()))
    assert rebuilt({"map": lambda record: record | {"g": record["f"]}})["g"].to_pylist() == [1700000001.5, 0.1]
    assert rebuilt({"group": {"by": "k", "fill": {"n": 300}}})["n"].to_pylist() == [[1, 300]]
    assert rebuilt({"derive": {"g": "f"}}, columns={"keep": ["g"]}).to_pydict() == {"g": [1700000001.5, 0.1]}
    weighed = {"resample": {"weight": 2, "write_weight": "w"}}
    assert rebuilt(weighed, columns={"keep": ["k", "w"], "rename": {"w": "v"}})["v"].to_pylist() == [2, 2]


def test_joined_decimals_and_times_are_numbers():
    times = [datetime.datetime(2020, 1, 3, hour) for hour in (3, 5)]
    table("in/a.parquet", id=[1, 2])
    table("t.parquet", id=[1, 2], d=[Decimal("9.5"), Decimal("10.5")], t=times)
    joined = {"join": {"table": "t.parquet", "key": "id"}}
    for rule in ("d + d > 20", "t >= '2020-01-03T04:00:00'"):
        assert rebuilt(joined, {"filter": rule}).to_pylist() == [{"id": 2, "d": Decimal("10.5"), "t": times[1]}]
