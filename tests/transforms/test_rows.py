"""`FromRows` and `ToRows`."""

import datetime
from collections import namedtuple
from decimal import Decimal

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that
from jobs import write_rows
from judges import column, data_files, example, write

from tfrebuild.transforms import (
    Derive,
    Explode,
    FilterRecords,
    FromRows,
    MapRecords,
    ReadTFRecords,
    Sample,
    ToRows,
    WriteShards,
)

Point = namedtuple("Point", "n name")
ROWS = [
    {
        "n": n,
        "at": datetime.datetime(2031, 1, n + 1, 0, 0, 0, 5, datetime.UTC),
        "blob": b"abc",
        "day": datetime.date(2031, 1, n + 1),
        "messages": [{"role": "user", "text": "a\0"}],
        "meta": {"ok": n % 2 == 0, "score": n / 4},
        "never": None,
        "tags": ["a"] if n else None,
    }
    for n in range(4)
]
UNITS = {"features": {"at": {"unit": "us"}, "day": {"unit": "s"}}}


def assert_rows(transform, expected):
    """Compares types too, to which `==` is blind for True and 1."""

    def spelt(value):
        if isinstance(value, dict):
            return sorted((key, spelt(item)) for key, item in value.items())
        return [spelt(item) for item in value] if isinstance(value, list | tuple) else f"{type(value)} {value}"

    def check(rows):
        assert sorted(map(spelt, rows), key=str) == sorted(map(spelt, expected), key=str)

    with beam.Pipeline(FnApiRunner()) as pipeline:
        assert_that(pipeline | transform, check)


def test_rows_come_back_as_they_went_in():
    steps = FilterRecords("at > timestamp('2031-01-02')") | Sample(1.0) | Derive({"m": "n + 1"})
    expected = [row | {"m": row["n"] + 1} for row in ROWS[1:]]
    assert_rows(beam.Create(ROWS) | FromRows(schema=UNITS) | steps | ToRows(), expected)


def test_rows_of_parquet_come_as_pyarrow_gives_them():
    pq.write_table(pa.Table.from_pylist(ROWS), "in.parquet")
    assert_rows(ReadTFRecords("in.parquet") | ToRows(), ROWS)


def test_every_form_of_row():
    def forms(_):
        return [beam.Row(n=0, name="a"), Point(1, "b"), {"n": 2}, pa.record_batch({"name": ["d"], "n": [3]})]

    expected = [("test", {"n": n, "name": name}) for n, name in enumerate(["a", "b", None, "d"])]
    assert_rows(beam.Create([0]) | beam.FlatMap(forms) | FromRows("test") | ToRows(with_split=True), expected)


def test_changed_values_do_not_get_their_old_types():
    rows = beam.Create([{"flag": True, "xs": [1, 2]}]) | FromRows()
    steps = MapRecords(lambda record: record | {"flag": 5}) | Explode(features="xs")
    assert_rows(rows | steps | ToRows(), [{"flag": 5, "xs": 1}, {"flag": 5, "xs": 2}])


def test_batches_change_no_byte():
    rows = [{"x": 1, "m": {"a": 1}}, {"m": {"b": "t", "a": 2}, "x": 2.5}, {"y": "late"}]
    for name, elements in {"together": rows, "apart": [pa.RecordBatch.from_pylist([row]) for row in rows]}.items():
        with beam.Pipeline(FnApiRunner()) as pipeline:
            pipeline | beam.Create(elements) | FromRows() | WriteShards(name)
    assert data_files("together") == data_files("apart")


def test_splits_are_kept_or_named():
    write("in/train-0", [example(n=1)])
    write("in/test-0", [example(n=2)])
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | ReadTFRecords("in") | ToRows(with_split=True) | FromRows() | WriteShards("out")
    assert (column("out", "n"), column("out", "n", "test")) == ([1], [2])
    with pytest.raises(Exception, match="would be mixed into one"):
        assert_rows(ReadTFRecords("in") | ToRows() | FromRows() | "Again" >> ToRows(), [])


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([{"x": 0.1}], "float32 cannot hold"),
        ([{"x": datetime.date(2031, 1, 1)}], "'unit': 's'"),
        ([{"x": 1}, {"x": "a"}], "one type"),
        ([pa.record_batch({"x": ["a"]}), pa.record_batch({"x": [b"a"]})], "one type"),
        ([pa.record_batch({"x": [0.5]}), pa.record_batch({"x": [2**53 + 1]})], "does not fit"),
    ],
)
def test_nothing_changes_in_silence(rows, problem):
    with pytest.raises(Exception, match=problem):
        assert_rows(beam.Create(rows) | FromRows() | ToRows(), [])


def test_floats_round_only_where_that_is_declared():
    write_rows("in.jsonl", [{"x": 0.1}])
    with pytest.raises(Exception, match="rounded to float32"):
        assert_rows(ReadTFRecords("in.jsonl") | ToRows(), [])
    schema = {"features": {"x": {"as": "float32"}}}
    rounded = [{"x": pa.scalar(0.1, pa.float32()).as_py()}]
    assert_rows(ReadTFRecords("in.jsonl", schema=schema) | ToRows(), rounded)
    assert_rows(beam.Create([{"x": 0.1}]) | FromRows(schema=schema) | ToRows(), rounded)


def test_empty_lists_and_exact_digits():
    rows = [{"xs": [], "grid": [[1], [2, 3]], "turns": []}, {"xs": [], "grid": [], "turns": [{"n": 1}]}]
    assert_rows(beam.Create(rows) | FromRows() | ToRows(), rows)
    as_text = {"features": {"price": {"as": "text"}}}
    assert_rows(beam.Create([{"price": Decimal("0.10")}]) | FromRows(schema=as_text) | ToRows(), [{"price": "0.10"}])


def test_no_rows():
    assert_rows(beam.Create([]) | FromRows() | ToRows(), [])
