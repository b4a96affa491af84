"""Other people's Parquet: no value changes in silence, whichever file comes first."""

import datetime
import json
import math
import os
import re
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import example, image, write

import tfrebuild
from tfrebuild.api import opening
from tfrebuild.loaders.arrow import batch_reader
from tfrebuild.loaders.opened import Request

CASES = Path(os.environ.get("TFREBUILD_CASES", Path(__file__).parents[4] / "shared" / "cases"))
EPOCH = datetime.datetime(1970, 1, 1)
FAR = [datetime.datetime(9999, 12, 31), datetime.datetime(2030, 5, 1), datetime.datetime(1, 1, 1)]
FAR_MICROSECONDS = [253402214400000000, 1903824000000000, -62135596800000000]


def shards(*columns, folder="in", **options):
    Path(folder).mkdir(exist_ok=True)
    for number, values in enumerate(columns):
        table = pa.table({"id": pa.array(range(len(values)), pa.int64()), "x": values})
        pq.write_table(table, f"{folder}/{number}.parquet", **options)
    return folder


def as_features(folder, declared=None):
    """What `load` parses, and what a rebuild makes Examples of."""
    with opening(folder, Request(None, None, None, {"features": declared or {}}, False, "features"), ()) as opened:
        return batch_reader(opened).read_all()


def read(folder="in", **said):
    return as_features(folder, {"x": said})["x"].to_pylist()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("silent", "filled"),
    [
        (pa.array([[], None]), pa.array([[[1, 2]], [[3], []]])),
        (pa.array([[]], pa.list_(pa.string())), pa.array([[[1]], [[2]]])),
        (pa.array([[], None]), pa.array([[1], [2]])),
        (pa.array([None], pa.float64()), pa.array([["a"], ["b"]])),
        (pa.array([[[]], []]), pa.array([[["a"]]])),
    ],
)
def test_null_or_empty_says_nothing(silent, filled, order):
    parts = [silent, filled][::order]
    tfrebuild.rebuild({"input": shards(*parts), "output": {"path": "out", "format": "parquet", "shuffle": False}})
    expected = [value for part in parts for value in part.to_pylist()]
    assert pq.read_table("out/data").drop_columns("id").to_pydict() == {"x": expected}


def test_an_empty_list_of_structs():
    rows = as_features(shards(pa.array([[]]), pa.array([[{"a": 1}]])))
    assert [record["x"] for record in tfrebuild.records("in")] == [[], [{"a": 1}]]
    assert rows.drop_columns("id").to_pydict() == {"x/a": [[], [1]]}


@pytest.mark.parametrize("order", [1, -1])
def test_times_take_the_finest_unit_that_holds_a_value(order):
    parts = [(None, "ns"), (5, "ms"), (6001, "us")][::order]
    shards(*(pa.array([time], pa.timestamp(unit)) for time, unit in parts))
    with pytest.warns(UserWarning, match="counted in us"):
        assert read() == [None, 5000, 6001][::order]
    assert read(unit="ms") == [None, 5, 6][::order]


@pytest.mark.filterwarnings("ignore:column")
def test_times_of_different_sorts():
    assert read(shards(pa.array([1], pa.date32()), pa.array([5], pa.timestamp("ms")))) == [86_400_000, 5]
    with pytest.raises(tfrebuild.DataError, match="in another file"):
        read(shards(pa.array([1], pa.duration("ms")), pa.array([5], pa.timestamp("ms"))))


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [value, value]])
def test_int96_dates_outside_the_range_of_nanoseconds(cli, wrap):
    shards(pa.array([None, *map(wrap, FAR)]), use_deprecated_int96_timestamps=True, store_schema=False)
    error = cli("convert", "in", "--to", "out", status=1).err
    assert "record 1" in error and "unit: us" in error
    assert read(unit="us") == [None, *map(wrap, FAR_MICROSECONDS)]
    with pytest.raises(tfrebuild.DataError, match="unit: us"):
        tfrebuild.records("in")
    assert "unit: us" in cli("convert", "in", "--to", "out", "--format", "parquet", status=1).err
    assert "9999-12-31" in cli("head", "in").out


def test_int96_keeps_its_nanoseconds():
    assert read(shards(pa.array([-1, 1234], pa.timestamp("ns")), use_deprecated_int96_timestamps=True)) == [-1, 1234]


def test_a_list_column_is_a_list_even_if_no_row_has_two_values():
    shards(pa.array([["cat"], ["bobcat"]]))
    assert read() == read(**{"as": "text"}) == [["cat"], ["bobcat"]]
    for text in ("'cat' in x", "x == 'cat'"):
        assert [record["id"] for record in tfrebuild.records("in", filter=text)] == [0]
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shuffle": False}})
    assert read("out") == [["cat"], ["bobcat"]]


@pytest.mark.parametrize(
    ("value", "shape", "expected"),
    [
        ([[[1], [2, 3, 4]]], [None, 2, 2], None),
        ([[1, 2, 3], [4, 5, 6]], [3, 2], None),
        ([[1, 2], None], [None, 2], None),
        ([[1, 2, 3, 4]], [None, 2], None),
        ([1, 2, 3], [None, 2], None),
        ([[1, 2], [3, 4]], [None, 2], [[1, 2], [3, 4]]),
        ([[1, 2, 3, 4]], [None, 2, 2], [[[1, 2], [3, 4]]]),
        ([1, 2, 3, 4], [2, 2], [[1, 2], [3, 4]]),
        ([[[1], [2, 3]]], [None], [1, 2, 3]),
    ],
)
def test_a_shape_is_checked_level_by_level(value, shape, expected):
    shards(pa.array([None, value]))
    if expected is None:
        with pytest.raises(tfrebuild.DataError, match=r"record 1: column 'x' does not have the shape"):
            read(shape=shape)
    else:
        assert read(shape=shape) == [None, expected]


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0), (2, 1, 0)])
def test_arrow_tensors_keep_their_axes(axes):
    stored = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=axes)
    shards(pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(pa.array(stored.ravel()), 24)))
    expected = [tensor.transpose(axes).tolist() for tensor in stored]
    assert read() == [record["x"].tolist() for record in tfrebuild.records("in")] == expected


@pytest.mark.parametrize("kind", [pa.float64(), pa.decimal128(38, 0), pa.decimal128(30, 2)])
def test_whole_numbers_as_int64(cli, kind):
    number = float if kind == pa.float64() else Decimal
    shards(pa.array([number(20000001), None, number(-(2**53))], kind))
    assert "as: int64" in cli("convert", "in", "--to", "out", status=1).err
    assert read(**{"as": "int64"}) == [20000001, None, -(2**53)]
    assert "x: {as: int64}" in cli("init", "in").out
    for unfit in ["9223372036854775808", "18446744073709551621", *["1.5"] * (kind != pa.decimal128(38, 0))]:
        with pytest.raises(tfrebuild.DataError, match=r"record 1: .*no whole number"):
            read(shards(pa.array([number(1), number(unfit)], kind)), **{"as": "int64"})


@pytest.mark.parametrize("embedded", [[], [{"bytes": image(), "path": None}] * 2])
def test_images_that_are_only_paths_are_refused(embedded):
    with pytest.raises(tfrebuild.DataError, match="'x' has paths without bytes"):
        kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        as_features(shards(pa.array([*embedded, {"bytes": None, "path": "0.png"}], kind)))
    assert list(tfrebuild.records("in"))[-1] == {"id": len(embedded), "x": None, "x/path": "0.png"}


@pytest.mark.filterwarnings("error")
def test_a_missing_image_is_no_path():
    assert len(list(tfrebuild.records(shards(pa.array([{"bytes": image(), "path": "0.png"}, None]))))) == 2


UNCONVERTED = [
    (pa.array([20000001.0, 0.1]), 20000001.0, "0.1 to 20000001.0"),
    (pa.array([2**63 + 5], pa.uint64()), 2**63 + 5, "9223372036854775813"),
    (pa.array([Decimal("1234567.891")]), "1234567.891", "1234567.891"),
    (pa.array([[1, None]]), [1, None], "null inside"),
    (pa.array([["a", None]]), ["a", None], "null inside"),
    (pa.array([[[[1], [0.1, None]]]]), [[[1.0], [0.1, None]]], "3 lists deep"),
    (pa.array([[2**63, None]], pa.list_(pa.uint64())), [2**63, None], "uint64"),
    (pa.array([[None]]), [None], "the type null"),
]


@pytest.mark.parametrize(("values", "first", "shown"), UNCONVERTED)
def test_head_and_inspect_show_what_is_stored_and_init_runs(cli, monkeypatch, values, first, shown):
    monkeypatch.setenv("COLUMNS", "200")
    shards(pa.array([None]), values)
    assert cli("head", "in/1.parquet", "--json").json[0]["x"] == first
    assert json.dumps(first) in cli("head", "in").out
    inspected = cli("inspect", "in")
    assert shown in inspected.out + inspected.err and "column 'x'" in inspected.err
    Path("c.yaml").write_text(cli("init", "in").out)
    assert cli("plan", "c.yaml", "--json").json["read"] == 1 + len(values)


def test_init_keeps_the_declarations_that_it_was_given(cli):
    write("a", [example(x=bytes(8))])
    assert "x: {as: float32}" in cli("init", "a", "--set", "schema.features.x.as=float32").out


def integers(kind):
    bounds = np.iinfo(kind.to_pandas_dtype())
    return kind, st.integers(bounds.min, bounds.max) | st.integers(0, 9)


def times(unit):
    moments = st.datetimes(*((datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1)) if unit == "ns" else ()))
    return pa.timestamp(unit), moments.map(lambda time: time.replace(microsecond=0) if unit == "ms" else time)


# Files of one dataset may each have another member of a family.
FAMILIES = [
    [integers(kind) for kind in (pa.int8(), pa.uint32(), pa.int64(), pa.uint64())] + [(pa.bool_(), st.booleans())],
    [(pa.float32(), st.floats(width=32)), (pa.float64(), st.floats(width=32) | st.floats())],
    [(pa.string(), st.text("aé ", max_size=3)), (pa.large_string(), st.text("b", max_size=2))],
    [(pa.decimal128(25, 1), st.decimals(-(10**20), 10**20, places=1) | st.integers(-(10**20), 10**20).map(Decimal))],
    [times(unit) for unit in ("ms", "us", "ns")],
]


@st.composite
def spread_columns(draw):
    family = draw(st.sampled_from(FAMILIES))
    wrappers = draw(st.lists(st.sampled_from(["list", "large_list", "struct"]), max_size=3))
    null_inside, parts = draw(st.integers(0, 5)) == 0, []
    for _ in range(draw(st.integers(1, 3))):
        kind, values = draw(st.sampled_from(family))
        for wrapper in wrappers:
            values = values | st.none() if null_inside else values
            if wrapper == "struct":
                kind, values = pa.struct({"f": kind}), st.fixed_dictionaries({"f": values})
            else:
                kind, values = (
                    getattr(pa, wrapper.replace("list", "list_", wrapper == "list"))(kind),
                    st.lists(values, max_size=2),
                )
        parts.append(pa.array(draw(st.lists(values | st.none(), min_size=1, max_size=3)), kind))
    # What a writer infers for a file that has nothing to go by.
    nothing = [None, []] if wrappers[-1:] in (["list"], ["large_list"]) else [None]
    parts += [pa.array(draw(st.lists(st.sampled_from(nothing), max_size=2))) for _ in range(draw(st.integers(0, 1)))]
    return "x" + "/f" * wrappers.count("struct"), draw(st.permutations(parts))


def plain(value, per_second):
    if isinstance(value, dict):
        return plain(value["f"], per_second)
    if isinstance(value, list):
        return [plain(item, per_second) for item in value]
    if isinstance(value, datetime.datetime):
        return (value - EPOCH) // datetime.timedelta(microseconds=1) * per_second // 10**6
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def has_values(value):
    return any(map(has_values, value)) if isinstance(value, list) else value is not None


def has_null_inside(value):
    return isinstance(value, list) and any(item is None or has_null_inside(item) for item in value)


@pytest.mark.filterwarnings("ignore:column")
@settings(max_examples=250)
@given(spread_columns(), st.booleans())
def test_random_schemas_over_files_in_any_order(spread, as_int64):
    name, parts = spread
    filled = " ".join(str(part.type) for part in parts if has_values(plain(part.to_pylist(), 1)))
    per_second = 10**9 if "[ns]" in filled else 10**6 if "[us]" in filled else 10**3
    said = {name: {"as": "int64"}} if as_int64 and ("decimal" in filled or "double" in filled) else {}
    with tempfile.TemporaryDirectory(dir=".") as folder:
        try:
            rows = as_features(shards(*parts, folder=folder), said).to_pylist()
        except tfrebuild.DataError as error:
            assert f"column {name!r}" in str(error) and "record" in str(error)
            stored = [plain(value, 1) for part in parts for value in part.to_pylist()]
            assert (
                any(map(has_null_inside, stored))
                or re.search("double|decimal|uint64|\\[ns", filled)
                or "deep" in str(error)
            )
            return
    assert all(row.keys() <= {"id", name} for row in rows)
    assert [plain(row.get(name), 1) for row in rows] == [plain(v, per_second) for p in parts for v in p.to_pylist()]


@pytest.fixture
def case():
    if not CASES.is_dir():
        pytest.skip("the folder of reported cases is absent; TFREBUILD_CASES names it")
    return CASES.joinpath


def test_head_and_init_keep_times_in_seconds(cli):
    Path("in.csv").write_text("ts\n1700000001.25\n")
    pq.write_table(pa.table({"ts": [1700000001.25]}), "in.parquet")
    assert json.loads(cli("head", "in.csv", "--json").out) == [{"ts": 1700000001.25}]
    Path("job.yaml").write_text(cli("init", "in.parquet").out)
    cli("run", "job.yaml")
    assert pq.read_table("rebuilt/data")["ts"].to_pylist() == [1700000001.25]
