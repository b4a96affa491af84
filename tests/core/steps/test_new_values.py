"""Between tables, what a function or a table gives is written with its own type and value, or the run stops."""

import uuid
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrebuild

IDS = [uuid.UUID(int=2**127 + 12345678901234567890123 * number) for number in range(3)]
UUIDS = pa.array([each.bytes for each in IDS], pa.uuid())
LARGE = [Decimal(10**18 + number) for number in range(3)]


def rebuilt(columns, *steps, **sections):
    pq.write_table(pa.table(columns), "in.parquet")
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": "in.parquet", "steps": list(steps), "output": output} | sections, overwrite=True)
    return pq.read_table("out/data")


def mapping(function):
    return {"map": {"python": function}}


@pytest.mark.parametrize(
    ("given", "function", "expected"),
    [
        (LARGE, lambda x: x, pa.array(LARGE, pa.decimal128(38, 0))),
        (
            [1, 2],
            lambda x: [Decimal(x) / 8],
            pa.array([[Decimal("0.125")], [Decimal("0.25")]], pa.list_(pa.decimal128(38, 3))),
        ),
        ([True, False], int, pa.array([1, 0])),
        ([1, 0], bool, pa.array([True, False])),
        (["a", "b"], str.encode, pa.array([b"a", b"b"])),
        (UUIDS, lambda x: uuid.UUID(bytes=x), UUIDS),
        (
            pa.array([123456789], pa.duration("ns")),
            lambda x: {"v": x},
            pa.array([{"v": pd.Timedelta(123456789)}], pa.struct({"v": pa.duration("ns")})),
        ),
    ],
)
@pytest.mark.parametrize("name", ["x", "new"])
def test_a_value_keeps_the_type_that_the_function_gave_it(given, function, expected, name):
    found = rebuilt({"x": given}, mapping(lambda record: {name: function(record["x"])}))[name]
    assert found.to_pylist() == expected.to_pylist()
    assert found.type == expected.type or (given is LARGE and name == "x")


def test_derive_takes_uuids_and_gives_bytes():
    found = rebuilt({"u": UUIDS}, {"derive": {"b": lambda u: uuid.UUID(bytes=u).hex.encode()}})
    assert found.equals(pa.table({"u": UUIDS, "b": [each.hex.encode() for each in IDS]}))


def test_new_decimals_are_different_keys():
    assert len(rebuilt({"x": LARGE}, mapping(lambda record: {"k": record["x"]}), {"dedupe": "k"})) == 3


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (mapping(lambda record: {"y": [2**60 + 1, 0.5]}), "would lose digits"),
        ({"derive": {"y": {"python": lambda x: Decimal(10**18 + 1)}}}, "would lose digits"),
        ({"derive": {"y": {"python": lambda x: Decimal("1234567890123.456789")}}}, "would lose digits"),
        (mapping(lambda record: {"y": Decimal("0.1") if record["x"] else 0.5}), "decimals and floats"),
    ],
)
def test_digits_are_lost_only_by_a_declaration(step, problem):
    with pytest.raises(tfrebuild.DataError, match=problem):
        rebuilt({"x": [0, 1]}, step)
    assert "double" in str(rebuilt({"x": [0, 1]}, step, schema={"features": {"y": {"as": "float64"}}})["y"].type)


def test_a_time_of_day_does_not_lose_its_nanoseconds():
    times = pa.array([123456789], pa.time64("ns"))
    for columns in ({"t": times}, {"s": pa.StructArray.from_arrays([times], ["t"])}):
        with pytest.raises(tfrebuild.DataError, match="has nanoseconds"):
            rebuilt(columns, mapping(lambda record: record))
    found = rebuilt({"t": times}, mapping(lambda record: record), schema={"features": {"t": {"unit": "ns"}}})
    assert found["t"].cast("int64").to_pylist() == [123456789]


@pytest.mark.parametrize(
    ("columns", "step", "key"),
    [
        ({"s": pa.StructArray.from_arrays([UUIDS], ["k"])}, mapping(lambda r: {"s": r["s"] | {"n": 1}}), "s/k"),
        ({"old": UUIDS}, {"map": {"python": lambda batch: batch.rename_columns(["k"]), "batched": True}}, "k"),
        ({"old": UUIDS}, mapping(lambda record: {"k": record["old"]}), "k"),
        ({"k": UUIDS.storage.cast(pa.binary())}, {"filter": "True"}, "k"),
    ],
)
def test_uuids_meet_their_text_whatever_made_them(columns, step, key):
    Path("ids.csv").write_text(f"k\n{IDS[1]}\n")
    assert len(rebuilt(columns, step, {"exclude": {"key": key, "table": "ids.csv"}})) == 2


@pytest.mark.parametrize("after", [[], [mapping(lambda record: record)]])
def test_joined_columns_keep_their_types_even_without_values(after):
    kinds = [pa.int64(), pa.string(), pa.float64(), pa.date32()]
    table = pa.table({"k": [0, 1, 2], "u": UUIDS} | {f"null{n}": pa.nulls(3, kind) for n, kind in enumerate(kinds)})
    pq.write_table(table, "table.parquet")
    found = rebuilt({"k": [0, 1, 2], "null0": [7, 8, 9]}, {"join": {"key": "k", "table": "table.parquet"}}, *after)
    assert found.select(table.column_names).equals(table)


def test_a_derived_column_of_only_nulls_is_written():
    assert rebuilt({"x": [1, 2]}, {"derive": {"y": "x if x < 0 else None"}})["y"].to_pylist() == [None, None]
