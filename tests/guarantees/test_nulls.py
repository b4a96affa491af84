"""A null stays a null through the steps that rewrite records, also in a column that has nothing else."""

import json
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_rows

import tfrebuild

ROWS = [
    {"id": 1, "a": None, "n": None, "xs": [1], "o": {"x": None, "y": 1}, "rare": 5},
    {"id": 2, "a": "s", "n": None, "xs": [2], "o": None},
    {"id": 3, "a": None, "n": None, "xs": [3], "o": {"x": 7, "y": 2}},
]
IDENTITIES = [
    {"map": lambda record: record},
    {"map": {"python": lambda batch: batch, "batched": True}},
    {"map": {"python": lambda batch: batch, "batched": True, "batch_size": 2}},
]
ONLY_IDS = [
    {"map": lambda record: {"id": record["id"]}},
    {"map": {"python": lambda batch: batch.select(["id"]), "batched": True}},
    {"map": {"python": lambda batch: batch.select(["id"]), "batched": True, "batch_size": 2}},
]
NULLS = pa.table(
    {
        "n": pa.nulls(2),
        "id": [1, 2],
        "small": pa.nulls(2, pa.int8()),
        "text": pa.nulls(2, pa.string()),
        "real": pa.nulls(2, pa.float64()),
        "time": pa.nulls(2, pa.timestamp("ms")),
        "list": pa.nulls(2, pa.list_(pa.int32())),
        "struct": pa.nulls(2, pa.struct({"x": pa.int64()})),
        "structs": pa.nulls(2, pa.list_(pa.struct({"x": pa.int64()}))),
        "unsigned": pa.nulls(2, pa.uint64()),
        "category": pa.nulls(2, pa.dictionary(pa.int32(), pa.string())),
        "a/b": pa.nulls(2),
    }
)


def rebuilt(path, *steps, to, may_omit_nulls=None, **sections):
    output = {"path": "out", "format": to, "shuffle": False} | ({"may_omit_nulls": True} if may_omit_nulls else {})
    tfrebuild.rebuild({"input": path, "steps": list(steps), "output": output} | sections)
    [shard] = Path("out/data").iterdir()
    return pq.read_table(shard) if to == "parquet" else list(map(json.loads, shard.read_text().splitlines()))


def lines(*steps, rows=ROWS, **sections):
    return rebuilt(write_rows("in.jsonl", rows), *steps, to="jsonl", **sections)


def table(*steps):
    pq.write_table(NULLS, "in.parquet")
    return rebuilt("in.parquet", *steps, to="parquet")


@pytest.mark.parametrize("step", IDENTITIES)
def test_json_keeps_its_nulls_through_a_function_and_gains_none(step):
    assert lines(step) == ROWS
    loaded = datasets.load_dataset("out", split="train", cache_dir="cache")
    assert list(loaded) == [{"rare": None} | row for row in ROWS]


def test_json_keeps_its_nulls_through_explode():
    assert lines({"explode": "xs"}) == [row | {"xs": row["id"]} for row in ROWS]


def test_a_null_inside_an_opened_object_stays():
    rows = [{"o": {"x": None, "xs": [1]}}, {"o": {"x": 5, "xs": [2]}}]
    assert lines({"explode": "o/xs"}, rows=rows) == [{"o": {"x": None, "xs": 1}}, {"o": {"x": 5, "xs": 2}}]


def test_json_keeps_its_nulls_beside_a_field_that_is_set():
    assert [(row["a"], row["n"]) for row in lines({"derive": {"o/y": "id"}})] == [(row["a"], None) for row in ROWS]


@pytest.mark.parametrize("step", IDENTITIES)
@pytest.mark.parametrize("is_last", [True, False])
def test_nulls_follow_a_new_name(step, is_last):
    columns = {"columns": {"rename": {"a": "b"}}}
    written = lines(step, **columns) if is_last else lines(columns, step)
    assert written == [{("b" if key == "a" else key): value for key, value in row.items()} for row in ROWS]


@pytest.mark.parametrize("step", ONLY_IDS)
def test_a_function_drops_columns_of_nulls(step):
    assert table(step) == NULLS.select(["id"])


@pytest.mark.parametrize("step", ONLY_IDS)
def test_a_function_drops_fields_of_nulls(step):
    assert lines(step) == [{"id": row["id"]} for row in ROWS]


@pytest.mark.parametrize("step", IDENTITIES)
def test_a_function_keeps_columns_of_nulls(step):
    assert table(step) == NULLS


def test_a_function_gets_columns_of_nulls_and_may_fill_or_add_one():
    written = table({"map": lambda record: {"n": repr(record), "new": None}})
    assert written.to_pylist() == [{"n": repr(row), "new": None} for row in NULLS.to_pylist()]


def test_explode_keeps_columns_of_nulls():
    assert table({"derive": {"xs": "[1]"}}, {"explode": "xs"}).drop_columns("xs") == NULLS


@pytest.mark.parametrize("size", [{}, {"batch_size": 1}])
def test_a_batched_function_gets_columns_of_nulls_with_their_types_and_may_change_them(size):
    def change(batch):
        assert batch.drop_columns("category").schema == NULLS.drop_columns("category").schema
        return pa.record_batch({"n": batch["n"].cast(pa.int8()), "struct": batch["id"], "list": batch["list"]})

    written = table({"map": {"python": change, "batched": True} | size})
    assert written == pa.table({"n": pa.nulls(2, pa.int8()), "list": NULLS["list"], "struct": [1, 2]})


@pytest.mark.parametrize("step", IDENTITIES)
def test_a_column_of_nulls_that_was_dropped_does_not_come_back(step):
    gone = ["n", "struct", "small"]
    assert table({"columns": {"drop": gone}}, step, step) == NULLS.drop_columns(gone)


@pytest.mark.parametrize("step", IDENTITIES)
@pytest.mark.parametrize("values", [[[[]], [[], []], [], None], [[1, "x"], [None], [], None], [[[1, "x"]], [[2]]]])
def test_lists_of_empty_lists_and_of_mixed_values_pass_through_a_function(step, values):
    rows = [{"id": number, "v": value} for number, value in enumerate(values)]
    assert lines(step, rows=rows) == rows


def adding(values, kind=None):
    def add(batch):
        return batch.append_column("v", pa.array([values[id - 1] for id in batch["id"].to_pylist()], kind))

    return {"map": {"python": add, "batched": True, "batch_size": 1}}


@pytest.mark.parametrize("values", [[[[]], [[], []]], [[[], None], [[]]]])
def test_new_empty_lists_inside_lists_do_not_become_null(values):
    assert table(adding(values))["v"].to_pylist() == values


@pytest.mark.parametrize("values", [[[[]], [[1], []]], [[[1], []], [[]]]])
def test_a_batch_of_empty_inner_lists_beside_others_needs_its_type(values):
    with pytest.raises(tfrebuild.DataError, match="give an array of empty lists its type"):
        table(adding(values))
    assert table(adding(values, pa.list_(pa.list_(pa.int64()))))["v"].to_pylist() == values


MIXED = [{"id": 1, "xs": [1], "a": None}, {"id": 2, "xs": [2]}, {"id": 3, "xs": [3], "a": "s"}]


def batched(function):
    return {"map": {"python": function, "batched": True}}


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def require_stop(name, *steps, **sections):
    with pytest.raises(tfrebuild.DataError, match=f"(?s)'{name}' holds nulls.*may_omit_nulls"):
        lines(*steps, **sections)
    assert not Path("out/data").exists()


@pytest.mark.parametrize("step", [*IDENTITIES, {"explode": "xs"}])
def test_a_field_that_is_null_here_and_absent_there_stops_until_its_nulls_may_go(step):
    require_stop("a", step, rows=MIXED)
    require_stop("b", {"columns": {"rename": {"a": "b"}}}, step, rows=MIXED)
    written = lines(step, rows=MIXED, may_omit_nulls=True)
    assert [without(row, "xs") for row in written] == [{"id": 1}, {"id": 2}, {"id": 3, "a": "s"}]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"derive": {"k": "id"}}], [row | {"k": row["id"]} for row in MIXED]),
        ([{"columns": {"drop": ["a"]}}, IDENTITIES[0]], [without(row, "a") for row in MIXED]),
        ([{"map": lambda record: record | {"a": "t"}}], [row | {"a": "t"} for row in MIXED]),
        ([ONLY_IDS[1]], [{"id": row["id"]} for row in MIXED]),
    ],
)
def test_such_a_field_stops_nothing_that_loses_no_null(steps, expected):
    assert lines(*steps, rows=MIXED) == expected


@pytest.mark.parametrize("rows", [ROWS, MIXED])
def test_nulls_that_a_function_removes_do_not_come_back(rows):
    def strip(record):
        return {name: value for name, value in record.items() if value is not None}

    assert lines({"map": strip}, rows=rows) == list(map(strip, rows))


def test_a_function_that_removes_only_some_nulls_stops():
    require_stop("a", {"map": lambda record: without(record, "a") if record["id"] == 1 else record})


@pytest.mark.parametrize(
    "step",
    [{"map": lambda record: {"b": record["a"]}}, batched(lambda batch: pa.record_batch({"b": batch["a"]}))],
)
@pytest.mark.parametrize("before", [[], [{"derive": {"k": "id"}}]])
def test_nulls_follow_a_name_that_a_function_gives(before, step):
    assert lines(*before, step) == [{"b": row["a"]} for row in ROWS]


def test_nulls_follow_a_new_name_through_a_function_that_changes_the_values():
    written = lines({"columns": {"rename": {"a": "b"}}}, {"map": lambda record: {"b": record["b"] and "t"}})
    assert written == [{"b": None}, {"b": "t"}, {"b": None}]


@pytest.mark.parametrize("name", ["o", "p"])
def test_a_batched_function_that_makes_an_object_with_nulls_anew_stops(name):
    def change(batch):
        return pa.record_batch({name: pa.StructArray.from_arrays([batch["o"].field("x"), batch["id"]], ["x", "z"])})

    require_stop(name, batched(change))


def test_picked_objects_keep_their_nulls_unless_arrow_cannot_tell_them_apart():
    rows = [{"o": {"x": None, "y": 1}}, {"o": {"y": 1}}, {"o": {"x": 5, "y": 2}}]
    require_stop("o", batched(lambda batch: batch[1:]), rows=rows)
    assert lines(batched(lambda batch: batch[1:]), rows=rows[::-2]) == rows[:1]


@pytest.mark.parametrize("after", [[], [{"explode": "xs"}]])
def test_a_field_that_is_set_anew_keeps_its_nulls_or_stops(after):
    same = {"derive": {"a": 'a + "!"'}}
    require_stop("a", same, *after, rows=MIXED)
    assert [row["a"] for row in lines(same, *after)] == [None, "s!", None]


@pytest.mark.parametrize("after", [[], [{"explode": "xs"}]])
def test_filled_nulls_stop_nothing(after):
    filled = lines({"derive": {"a": 'a if a is not None else "t"'}}, *after, rows=MIXED)
    assert [row["a"] for row in filled] == ["t", "t", "s"]


def emptying(batch):
    return batch.set_column(1, "a", pa.array([text or None for text in batch["a"].to_pylist()], pa.string()))


@pytest.mark.parametrize("step", [{"map": lambda record: record | {"a": record["a"] or None}}, batched(emptying)])
def test_a_value_that_a_function_makes_none_is_a_null_or_stops_beside_absent_ones(step):
    rows = [{"id": 1, "a": ""}, {"id": 2, "a": "s"}]
    require_stop("a", step, rows=[*rows, {"id": 3}])
    assert lines(step, rows=rows) == [{"id": 1, "a": None}, rows[1]]


def test_a_field_that_a_function_removes_is_no_null():
    rows = [{"id": 1, "a": ""}, {"id": 2, "a": "s"}, {"id": 3}]
    step = {"map": lambda record: without(record, "a") if record["a"] == "" else record}
    assert lines(step, rows=rows) == [{"id": 1}, *rows[1:]]


def test_a_new_none_is_a_null_though_the_input_has_none():
    step = {"map": lambda record: record | {"b": record["id"] or None}}
    assert lines(step, rows=[{"id": 0}, {"id": 1}]) == [{"id": 0, "b": None}, {"id": 1, "b": 1}]


def test_a_batched_function_that_makes_an_object_with_nulls_of_its_own_stops():
    require_stop("v", adding([{"k": 1, "a": None}]), rows=[{"id": 1}])


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("columns", [{"keep": ["m/a"]}, {"rename": {"m/b": "b"}}])
def test_an_object_that_is_left_with_only_nulls_does_not_vanish(columns, is_first):
    steps = [{"columns": columns}, IDENTITIES[0]][:: 1 if is_first else -1]
    with pytest.raises(tfrebuild.DataError, match="line 1: 'm' is an object with no value"):
        lines(*steps, rows=[{"m": {"a": None, "b": 1}}, {"m": {"a": "x", "b": 1}}])


@pytest.mark.parametrize("step", IDENTITIES)
@pytest.mark.parametrize("columns", [{"drop": ["n", "struct"]}, {"keep": ["n", "id", "text"]}])
def test_the_last_columns_may_name_a_column_of_nulls(step, columns):
    expected = NULLS.select(columns["keep"]) if "keep" in columns else NULLS.drop_columns(columns["drop"])
    assert table(step, {"columns": columns}) == expected


def test_a_column_that_a_function_makes_none_everywhere_stays():
    assert lines({"map": lambda record: record | {"t": None}}, rows=[{"id": 1, "t": "a"}]) == [{"id": 1, "t": None}]


def test_such_a_column_keeps_its_type():
    assert table({"map": lambda record: {"id": None, "k": 1}}).to_pydict() == {"id": [None] * 2, "k": [1] * 2}
    assert pq.read_table("out/data").schema.field("id").type == pa.int64()


def test_a_field_of_only_nulls_opens_out_of_a_list_of_objects():
    rows = [{"turns": [{"text": "a", "name": None}, {"text": "b", "name": None}]}]
    assert lines({"columns": {"rename": {"turns/text": "t"}}}, rows=rows) == [
        {"t": ["a", "b"], "turns/name": [None] * 2}
    ]
