"""Times and class names in a table find their records after a `map` too, or the run stops."""

from datetime import datetime
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values

import tfrebuild

TIMES = [datetime(2024, 1, day, 5) for day in (1, 2, 3)]
SAME = {"map": lambda record: record}
BATCHED = {"map": {"python": lambda batch: batch, "batched": True}}
DAYS = {"map": lambda record: record | {"t": record["t"].date()}}
FIRST = {"t": "2024-01-01T05:00:00", "label": "cat"}


@pytest.fixture(autouse=True)
def source():
    features = {"t": datasets.Value("timestamp[ms]"), "label": datasets.ClassLabel(names=["cat", "dog", "eel"])}
    features |= {"n": datasets.Value("int64"), "x": datasets.Value("float64")}
    rows = {"t": TIMES, "label": [0, 1, 2], "n": [0, 1, 2], "x": [0.1, 0.2, 0.3]}
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet("in.parquet")


@pytest.fixture(params=["small", "large"])
def is_large(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("tfrebuild.core.engine.passes.table_input.LARGE_BYTES", 1)
    return request.param == "large"


def table(key, text):
    Path("table.csv").write_text(f"{key},weight\n{text},0\n")
    return "table.csv"


def kept(*steps, name="n"):
    return values(run("in.parquet", *steps)["train"], name)


@pytest.mark.usefixtures("is_large")
@pytest.mark.parametrize("functions", [[SAME], [BATCHED], [SAME, BATCHED]])
@pytest.mark.parametrize("key", FIRST)
def test_a_table_finds_a_key_that_a_function_left_alone(key, functions):
    step = {"table": table(key, FIRST[key]), "key": key}
    assert kept(*functions, {"exclude": step}) == [1, 2]
    assert kept(*functions, {"join": step | {"missing": "keep"}}, name="weight") == [0, None, None]


@pytest.mark.parametrize("key", FIRST)
def test_so_do_weights(key):
    assert kept(SAME, {"resample": {"key": key, "weight": {"values": {FIRST[key]: 0}, "default": 1}}}) == [1, 2]


def test_a_small_table_finds_times_that_a_function_made_and_a_large_one_stops(is_large):
    steps = [DAYS, {"exclude": {"table": table("t", "2024-01-01"), "key": "t"}}]
    if is_large:
        with pytest.raises(tfrebuild.ConfigError, match="an earlier function makes or changes the times"):
            kept(*steps)
    else:
        assert kept(*steps) == [1, 2]


def test_weights_stop_at_such_times():
    step = {"resample": {"key": "t", "weight": {"table": table("t", "2024-01-01"), "default": 1}}}
    with pytest.raises(tfrebuild.ConfigError, match="an earlier function makes or changes the times"):
        kept(DAYS, step)


@pytest.mark.usefixtures("is_large")
@pytest.mark.parametrize("key", ["t", "day"])
def test_times_that_a_function_gives_as_text_match_text(key):
    function = {"map": lambda record: record | {key: record["t"].date().isoformat()}}
    path = table(key, "2024-01-01")
    assert kept(function, {"exclude": {"table": path, "key": key}}) == [1, 2]
    assert kept(function, {"resample": {"key": key, "weight": {"table": path, "default": 1}}}) == [1, 2]


@pytest.mark.usefixtures("is_large")
def test_numbers_find_classes_that_a_function_renumbered():
    shifted = {"map": lambda record: record | {"label": (record["label"] + 1) % 3}}
    assert kept(shifted, {"exclude": {"table": table("label", 0), "key": "label"}}) == [0, 1]
    assert kept(shifted, {"resample": {"key": "label", "weight": {"values": {0: 0}, "default": 1}}}) == [0, 1]


@pytest.mark.parametrize("function", [SAME, BATCHED])
@pytest.mark.parametrize("key", ["t", "x"])
def test_another_dataset_matches_in_another_unit_or_precision(key, function):
    other = {"t": pa.array(TIMES[:1], pa.timestamp("ns")), "x": pa.array([0.1], pa.float32())}
    pq.write_table(pa.table(other), "other.parquet")
    assert kept(function, {"exclude": {"input": "other.parquet", "key": key}}) == [1, 2]


@pytest.mark.parametrize(
    ("made", "theirs", "problem"),
    [
        (lambda time: str(time.day), ["1"], None),
        (lambda time: time.day, [1], None),
        (lambda time: time.day, ["1"], "text in one input and a number in the other"),
        (datetime.date, pa.array([TIMES[0].replace(hour=0)], pa.timestamp("ns")), "makes or changes its times"),
    ],
)
@pytest.mark.parametrize("key", ["t", "new"])
def test_a_key_that_a_function_made_must_suit_the_other_dataset(key, made, theirs, problem):
    pq.write_table(pa.table({"k": theirs}), "other.parquet")
    function = {"map": lambda record: record | {key: made(record["t"])}}
    step = {"exclude": {"input": "other.parquet", "key": key, "other_key": "k"}}
    if problem:
        with pytest.raises(tfrebuild.ConfigError, match=problem):
            kept(function, step)
    else:
        assert kept(function, step) == [1, 2]


DROP_NAME = {"columns": {"drop": ["meta/name"]}}
SHIFTED = {"map": lambda record: record | {"meta": record["meta"] | {"id": record["meta"]["id"] + 10}}}


def kept_of_nested(steps, key, theirs=("id", "name"), **options):
    rows = [{"n": n, "meta": {"id": n, "name": "ab"[n % 2]}} for n in range(3)]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    pq.write_table(pa.table({"meta": [{name: rows[0]["meta"][name] for name in theirs}]}), "other.parquet")
    return kept(*steps, {"exclude": {"input": "other.parquet", "key": key, **options}})


@pytest.mark.parametrize(
    ("steps", "key"),
    [
        ([SHIFTED], "meta.id"),
        ([SHIFTED], "meta"),
        ([SHIFTED, DROP_NAME], "meta.id"),
        ([DROP_NAME], "meta"),
        ([SAME, DROP_NAME], "meta"),
        ([{"columns": {"keep": ["n", "meta/id"]}}], "meta"),
        ([{"columns": {"rename": {"meta/name": "name"}}}], "meta"),
    ],
)
def test_a_nested_key_that_was_changed_on_one_side_stops(steps, key):
    with pytest.raises(tfrebuild.ConfigError, match="an earlier step changes 'meta"):
        kept_of_nested(steps, key)


@pytest.mark.parametrize("functions", [[], [SAME], [BATCHED]])
@pytest.mark.parametrize("columns", [DROP_NAME, {"columns": {"keep": ["n", "meta/id"]}}])
def test_the_fields_that_are_left_still_match(functions, columns):
    assert kept_of_nested([*functions, columns], "meta.id") == [1, 2]
    assert kept_of_nested([*functions, columns], "meta", theirs=["id"]) == [1, 2]


def test_a_nested_value_that_was_kept_by_its_name_matches():
    assert kept_of_nested([{"columns": {"keep": ["n", "meta"]}}], "meta") == [1, 2]


def test_other_key_says_how_a_changed_field_is_matched():
    assert kept_of_nested([SHIFTED], "meta.id", other_key="meta.id + 10") == [1, 2]
