"""Steps that rewrite records give in one run what they give in a run each, also on nested values."""

import json
import tarfile
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import rows_by_split, write_rows

import tfrebuild
from tfrebuild import DataError

ROWS = [
    {"user": "a", "turns": [{"role": "user", "content": None}], "place": {"ip": "1", "ok": True}, "gaps": [1, None]},
    {"user": "a", "turns": [{"role": "user", "content": "yo"}], "place": {"ip": "2", "ok": None}, "gaps": [2]},
]
GROUP = {"group": {"by": "user"}}


def rebuilt(source, *steps, path="out"):
    output = {"path": path, "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": source, "steps": list(steps), "output": output}, overwrite=True)
    return pq.read_table(f"{path}/data")


def table_of(rows):
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    return "in.parquet"


def batched(function):
    return {"map": {"python": function, "batched": True}}


@pytest.mark.parametrize(
    "later",
    [
        [{"map": lambda record: record}],
        [batched(lambda batch: batch)],
        [{"map": lambda record: record}, {"columns": {"drop": ["turns"]}}],
        [{"map": lambda record: record}, {"columns": {"rename": {"turns": "chats"}}}],
        [{"window": {"features": "place", "size": 2}}],
        [{"prune": {"features": "place", "keep": "place.ip != '2'"}}],
        [{"explode": ["turns", "place", "gaps"]}],
    ],
)
def test_steps_after_a_group(later):
    source = table_of(ROWS)
    rebuilt(source, GROUP, path="grouped")
    assert rebuilt(source, GROUP, *later).to_pylist() == rebuilt("grouped", *later, path="apart").to_pylist()


def test_first_copies_whatever_it_names():
    step = {"group": {"by": "user", "first": ["turns", "place", "gaps"]}}
    assert rebuilt(table_of(ROWS), step).to_pylist() == ROWS[:1]


def test_a_function_reads_a_list_with_nulls_that_is_dropped_after_it():
    steps = [{"map": lambda record: {**record, "n": len(record["gaps"])}}, {"columns": {"keep": ["n"]}}]
    assert rebuilt(table_of(ROWS), *steps).to_pydict() == {"n": [2, 1]}


@pytest.mark.parametrize(
    "step",
    [{"map": lambda record: {"ids": [None, 0, 1, None]}}, batched(lambda batch: {"ids": [[None, 0, 1, None]] * 2})],
)
def test_a_function_gives_new_lists_with_nulls(step):
    assert rebuilt(table_of(ROWS), step).to_pydict() == {"ids": [[None, 0, 1, None]] * 2}


@pytest.mark.parametrize("step", [{"map": lambda record: {"ids": [None]}}, batched(lambda batch: {"ids": [[None]]})])
def test_lists_of_only_nulls_have_no_type(step):
    with pytest.raises(DataError, match="'ids'"):
        rebuilt(table_of(ROWS), step)


def test_integers_with_nulls_pass_through_pandas_or_stop():
    rows = [{"id": 1, "n": 3}, {"id": 2, "n": None}]
    assert rebuilt(table_of(rows), batched(lambda batch: batch.to_pandas())).equals(pa.Table.from_pylist(rows))
    halved = rebuilt(table_of(rows), batched(lambda batch: batch.to_pandas().eval("n = n / 2")))
    assert halved["n"].to_pylist() == [1.5, None]
    rows[0]["n"] = 2**60 + 1
    with pytest.raises(DataError, match="integers of 'n' as floats"):
        rebuilt(table_of(rows), batched(lambda batch: batch.to_pandas().rename(columns={"n": "other"})))


def test_json_keeps_its_type_where_pandas_makes_rows_of_items():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}
    source = write_rows("in.jsonl", [{"turns": [call]}])
    expected = rebuilt(source, {"explode": "turns"})
    assert rebuilt(source, batched(lambda batch: batch.to_pandas().explode("turns"))).equals(expected)


@pytest.mark.parametrize(("ours", "theirs"), [("s", "ms"), ("ns", "s")])
def test_durations_meet_a_table_in_another_unit(ours, theirs):
    def durations(seconds, unit):
        return pa.array(seconds, pa.duration("s")).cast(pa.duration(unit))

    pq.write_table(pa.table({"k": durations([0, 1000, -1], theirs), "name": ["none", "long", "back"]}), "t.parquet")
    pq.write_table(pa.table({"k": durations([1, 1000, -1, 0], ours)}), "in.parquet")
    joined = rebuilt("in.parquet", {"join": {"key": "k", "table": "t.parquet", "missing": "keep"}})
    assert joined["name"].to_pylist() == [None, "long", "back", "none"]


def test_times_of_day_meet_a_table():
    pq.write_table(pa.table({"k": pa.array([0, 9 * 3600, 5], pa.time32("s")).cast(pa.time64("us"))}), "in.parquet")
    pq.write_table(pa.table({"k": pa.array([0, 9 * 3600_000], pa.time32("ms"))}), "t.parquet")
    Path("t.csv").write_text("k\n00:00\n09:00:00\n")
    for table in ("t.parquet", "t.csv"):
        assert rebuilt("in.parquet", {"exclude": {"key": "k", "table": table}})["k"][0].as_py().second == 5


def test_a_nested_time_stops_against_its_text():
    pq.write_table(pa.table({"k": pa.array([{"t": 0}], pa.struct([("t", pa.timestamp("s"))]))}), "in.parquet")
    Path("other.jsonl").write_text(json.dumps({"k": {"t": "1970-01-01T00:00:00"}}))
    with pytest.raises(tfrebuild.ConfigError, match="'k/t' is a time or a number in one input and text"):
        rebuilt("in.parquet", {"exclude": {"key": "k", "input": "other.jsonl"}})


def test_diff_takes_an_instant_for_the_same_in_any_unit():
    for name, unit in (("old", "us"), ("new", "ns")):
        times = pa.array([1, 2 + (name == "new")], pa.timestamp("s")).cast(pa.timestamp(unit))
        pq.write_table(pa.table({"id": [1, 2], "t": times}), f"{name}.parquet")
    assert tfrebuild.diff("old.parquet", "new.parquet", key="id").to_dict()["records"]["changed"] == 1


COLUMNS = {
    "floats": [[0.1, 0.2], [1e-300]],
    "texts": [["a", "b"], ["c"]],
    "grid": [[[1, 2], [3]], [[4]]],
    "object": [{"p": [1, 2]}, {"p": [3]}],
    "category": pa.array(["x", "y"]).dictionary_encode(),
}


def in_lists(column):
    return pa.ListArray.from_arrays(range(len(column) + 1), column)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("how", ["map", "batched", "derive"])
def test_a_function_adds_and_takes_off_a_level_of_lists(name, how):
    def steps(of_value, of_column):
        return {
            "map": {"map": lambda record: {"v": of_value(record["v"])}},
            "batched": batched(lambda batch: pa.table({"v": of_column(batch["v"])})),
            "derive": {"derive": {"v": {"python": of_value, "args": ["v"]}}},
        }[how]

    column = pa.table({"v": COLUMNS[name]})["v"].combine_chunks()
    pq.write_table(pa.table({"v": column}), "flat.parquet")
    pq.write_table(pa.table({"v": in_lists(column)}), "deep.parquet")
    deeper = rebuilt("flat.parquet", steps(lambda value: [value], in_lists))
    assert deeper.to_pydict() == {"v": in_lists(column).to_pylist()}
    flatter = rebuilt("deep.parquet", steps(lambda value: value[0], lambda lists: lists.flatten()))
    assert flatter.to_pydict() == {"v": column.to_pylist()}


@pytest.mark.parametrize(
    "step",
    [
        {"map": lambda record: {"ids": [record["ids"][:2], record["ids"][2:]]}},
        {"derive": {"ids": {"python": lambda ids: [[each] for each in ids]}}},
    ],
)
def test_lists_of_lists_are_not_joined_unasked(step):
    config = {"input": table_of([{"ids": [1, 2, 3]}]), "steps": [step], "output": "out"}
    with pytest.raises(DataError, match="a list of lists for 'ids'"):
        tfrebuild.rebuild(config)
    tfrebuild.rebuild(config | {"schema": {"features": {"ids": {"shape": [None]}}}})
    assert next(iter(tfrebuild.records("out")))["ids"].tolist() == [1, 2, 3]


def test_an_object_that_a_function_made_is_no_list_of_one_item():
    step = {"map": lambda record: {"chunks": {"text": ["a", "b"]}}}
    with pytest.raises(tfrebuild.ConfigError, match="'chunks' is an object that a step made"):
        rebuilt(table_of(ROWS), step, {"explode": "chunks"})
    step = {"map": lambda record: {"place": [record["place"]] * 2}}
    assert rebuilt(table_of(ROWS[1:]), step, {"explode": "place"}).to_pydict() == {"place": [ROWS[1]["place"]] * 2}


def test_a_batch_of_items_from_a_list_with_nulls():
    steps = [{"explode": "gaps"}, batched(lambda batch: batch)]
    assert rebuilt(table_of(ROWS), *steps)["gaps"].to_pylist() == [1, None, 2]


def test_derive_copies_a_nested_value():
    copied = rebuilt(table_of(ROWS), {"derive": {"again": "turns"}})
    assert copied["again"].to_pylist() == [row["turns"] for row in ROWS]


def test_every_function_gets_a_decimal_in_full():
    amounts = [Decimal("12345678901234567890.12"), Decimal("0.10"), None]
    source = table_of([{"amount": amount} for amount in amounts])
    assert rebuilt(source, {"derive": {"text": {"python": lambda amount: repr(amount)}}})["text"].to_pylist() == list(
        map(repr, amounts)
    )
    assert rebuilt(source, {"filter": {"python": lambda amount: amount == amounts[0]}}).num_rows == 1


@pytest.mark.parametrize("new", [3, [1], []])
@pytest.mark.parametrize("is_batched", [False, True])
def test_a_list_of_lists_gives_way_to_any_value(new, is_batched):
    step = batched(lambda batch: {"v": [new]}) if is_batched else {"map": lambda record: {"v": new}}
    assert rebuilt(table_of([{"v": [[1], [2, 3]]}]), step).to_pydict() == {"v": [new]}


def test_an_empty_list_takes_the_type_of_the_results_beside_it():
    step = {"map": lambda record: {"text": [len(word) for word in record["text"].split()]}}
    assert rebuilt(table_of([{"text": ""}, {"text": "a bc"}]), step).to_pydict() == {"text": [[], [1, 2]]}


MIXED = [{"k": 1, "m": {"any": 1, "items": [1, 2]}}, {"k": 1, "m": {"any": {"q": "s"}, "items": [3]}}]


def as_lines(rows, *steps):
    output = {"path": "out", "format": "jsonl", "shuffle": False}
    tfrebuild.rebuild({"input": write_rows("in.jsonl", rows), "steps": list(steps), "output": output}, overwrite=True)
    return rows_by_split()["train"]


def test_json_stays_json_where_a_step_opens_the_object_around_it():
    exploded = as_lines(MIXED, {"explode": "m/items"})
    assert [row["m"]["any"] for row in exploded] == [1, 1, {"q": "s"}]
    renamed = as_lines(MIXED, {"columns": {"rename": {"m/items": "items"}}})
    assert [row["m/any"] for row in renamed] == [1, {"q": "s"}]
    assert rebuilt("in.jsonl", {"explode": "m/items"}, path="table")["m"].type.field("any").type == pa.json_()


def test_a_uuid_stays_one_where_a_step_opens_the_object_around_it():
    ids = pa.array([bytes(16)], pa.uuid())
    pq.write_table(
        pa.table({"m": pa.StructArray.from_arrays([ids, pa.array([[1, 2]])], ["id", "items"])}), "in.parquet"
    )
    assert rebuilt("in.parquet", {"explode": "m/items"})["m"].type.field("id").type == pa.uuid()


def test_a_fill_is_spelt_as_json_in_a_column_of_json():
    pq.write_table(pa.table({"k": [1, 1], "v": pa.array(["[1]", None], pa.json_())}), "in.parquet")
    (row,) = rebuilt("in.parquet", {"group": {"by": "k", "fill": {"v": "none"}}}).to_pylist()
    assert list(map(json.loads, row["v"])) == [[1], "none"]


def test_a_null_among_lists_is_exploded_to_a_null():
    assert as_lines([{"v": [[1], None]}], {"explode": "v"}) == [{"v": [1]}, {"v": None}]


WITH_EMPTY_LISTS = {
    "texts": pa.array([["a"], [], None]),
    "floats": pa.array([[], [0.1], None]),
    "flags": pa.array([[True], [], None]),
    "decimals": pa.array([[Decimal("1.50")], [], None]),
    "gaps": pa.array([[1, None], [], None]),
    "grid": pa.array([[[1, 2], []], [], None, [[]]]),
    "grid with gaps": pa.array([[["a"], None, []], [], None]),
}


@pytest.mark.parametrize("kind", WITH_EMPTY_LISTS)
def test_a_function_tells_an_empty_list_from_a_null(kind):
    column = WITH_EMPTY_LISTS[kind]
    pq.write_table(pa.table({"id": range(len(column)), "v": column}), "in.parquet")
    seen = {"named": {"python": lambda v: repr(v)}, "whole": {"python": lambda record: repr(record["v"])}}
    for name in seen:
        texts = rebuilt("in.parquet", {"derive": {name: seen[name]}})[name]
        assert texts.to_pylist() == list(map(repr, column.to_pylist()))
    for name in ("v", "new") if kind != "decimals" else ():
        copied = rebuilt("in.parquet", {"derive": {name: {"python": lambda v: v}}})[name]
        assert copied.to_pylist() == column.to_pylist()


BERLIN = pa.timestamp("ns", "Europe/Berlin")
LOST_IN_PYTHON = {
    "duration": pa.array([1500, None], pa.duration("ms")),
    "instant": pa.array([1500, None], pa.timestamp("ms", "Europe/Berlin")),
    "time of day": pa.array([1500, None], pa.time32("ms")),
    "durations": pa.array([[{"d": 5}], None], pa.list_(pa.struct([("d", pa.duration("ms"))]))),
    "integer field": pa.array([{"n": 123, "s": "a"}, {"n": None, "s": "b"}]),
    "integer fields": pa.array([[{"n": 123}, {"n": None}], []]),
    "integers with gaps": pa.array([[1, None], [2]]),
    "nanoseconds": pa.array([{"t": 17 * 10**17 + 1}, {"t": None}], pa.struct([("t", BERLIN)])),
    "nanoseconds in lists": pa.array([[{"t": 17 * 10**17 + 1}, None], []], pa.list_(pa.struct([("t", BERLIN)]))),
    "zones": pa.array([[17 * 10**17 + 1], []], pa.list_(BERLIN)),
}


@pytest.mark.parametrize("kind", LOST_IN_PYTHON)
@pytest.mark.parametrize("method", ["to_pydict", "to_pandas"])
def test_a_batch_that_only_passes_through_python_keeps_its_types(kind, method):
    pq.write_table(pa.table({"v": LOST_IN_PYTHON[kind]}), "in.parquet")
    passed = rebuilt("in.parquet", batched(lambda batch: getattr(batch, method)()))
    assert passed.equals(pq.read_table("in.parquet"))


@pytest.mark.parametrize("kind", [pa.duration("s"), pa.time32("ms"), pa.list_(pa.duration("s"))])
def test_units_of_time_that_polars_lacks_come_back(kind):
    pq.write_table(pa.table({"v": pa.array([[5] if pa.types.is_list(kind) else 5, None], kind)}), "in.parquet")
    assert rebuilt("in.parquet", batched(lambda batch: polars.from_arrow(batch))).equals(pq.read_table("in.parquet"))


def test_a_unit_of_time_that_a_function_chose_stays():
    pq.write_table(pa.table({"v": LOST_IN_PYTHON["duration"]}), "in.parquet")
    chosen = rebuilt("in.parquet", batched(lambda batch: batch.to_pandas().astype("timedelta64[us]")))
    assert chosen["v"].type == pa.duration("us")
    doubled = rebuilt("in.parquet", {"derive": {"v": {"python": lambda v: v and 2 * v}}})
    assert doubled["v"].combine_chunks().equals(pa.array([3000, None], pa.duration("ms")))


def test_group_keeps_empty_lists_though_a_function_gave_no_other():
    steps = [{"derive": {"words": {"python": lambda text: text.split()}}}, {"group": {"by": "user"}}]
    assert rebuilt(table_of([{"user": 1, "text": ""}] * 2), *steps)["words"].to_pylist() == [[[], []]]


@pytest.mark.parametrize("order", [None, (1, 2, 0)])
@pytest.mark.parametrize("step", [{"filter": "id >= 0"}, {"map": lambda it: it}, batched(lambda it: it)])
def test_arrow_tensors_keep_their_type_in_parquet_and_their_shape_in_json(order, step):
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int16(), (2, 3, 4), permutation=order)
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([*stored.reshape(2, -1), None], kind.storage_type))
    expected = [each.transpose(order or (0, 1, 2)).tolist() for each in stored]  # as Arrow's specification has it
    pq.write_table(pa.table({"id": range(3), "t": tensors}), "in.parquet")
    assert rebuilt("in.parquet", step).equals(pq.read_table("in.parquet"))
    for format in ("jsonl", "webdataset"):
        output = {"path": format, "format": format, "shuffle": False}
        tfrebuild.rebuild({"input": "in.parquet", "steps": [step], "output": output})
    lines = next(Path("jsonl/data").iterdir()).read_text().splitlines()
    with tarfile.open(next(Path("webdataset/data").iterdir())) as tar:
        members = [tar.extractfile(member).read() for member in tar]
    for texts in (lines, members):
        assert [json.loads(text).get("t") for text in texts] == [*expected, None]


@pytest.mark.parametrize("how", ["derive", "map"])
def test_no_function_gets_none_for_the_empty_list_of_another(how):
    def config(words):
        making = {"derive": {"words": {"python": words}}, "map": lambda record: {"words": words(record["text"])}}
        steps = [{how: making[how]}, {"filter": {"python": lambda words: words is not None}}]
        return {"input": table_of([{"text": "a b"}, {"text": ""}]), "steps": steps, "output": "out"}

    with pytest.raises(DataError, match="would get None for the empty lists"):
        tfrebuild.rebuild(config(lambda text: text.split()))
    assert tfrebuild.rebuild(config(lambda text: text.split() or None))["splits"]["train"]["records"] == 1


def test_polars_changes_no_unit_of_time_through_arrow_or_a_dict():
    pq.write_table(pa.table({"v": pa.array([5], pa.duration("s"))}), "in.parquet")
    with pytest.raises(DataError, match="in another unit of time"):
        rebuilt("in.parquet", batched(lambda batch: polars.from_arrow(batch).to_arrow()))
    passed = rebuilt("in.parquet", batched(lambda batch: {"v": polars.from_arrow(batch)["v"]}))
    assert passed.equals(pq.read_table("in.parquet"))


def test_one_text_is_not_joined_as_a_list_of_itself():
    with pytest.raises(tfrebuild.ConfigError, match="'text' is one text"):
        rebuilt(table_of([{"text": "ab"}]), {"derive": {"joined": "'-'.join(text)"}})


@pytest.mark.parametrize(
    ("step", "value"),
    [
        ({"join": {"table": [{"user": "a", "place": "Rome"}], "key": "user"}}, "Rome"),
        ({"aggregate": {"features": {"place": "count()"}}}, 2),
        ({"derive": {"place": "user"}}, "a"),
    ],
)
def test_a_new_feature_is_not_lost_to_an_opened_struct_of_its_name(step, value):
    opening = {"derive": {"place/ip": "user"}}
    later = {"prune": {"features": "turns", "keep": "True"}}
    with pytest.raises(tfrebuild.ConfigError, match="would replace 'place'"):
        rebuilt(table_of(ROWS), opening, step, later)
    written = rebuilt(table_of(ROWS), opening, {"columns": {"drop": ["place"]}}, step, later)
    assert written.to_pylist() == [row | {"place": value} for row in ROWS]


def test_a_rename_leaves_the_features_below_its_new_name():
    steps = {"derive": {"spot/n": "1"}}, {"columns": {"rename": {"place": "spot"}}}, {"filter": "True"}
    assert rebuilt(table_of(ROWS), *steps)["spot/n"].to_pylist() == [1, 1]


def test_a_field_keeps_its_class_names_through_a_map_and_a_prune():
    features = datasets.Features({"objects": datasets.List({"kind": datasets.ClassLabel(names=["cat", "dog"])})})
    datasets.Dataset.from_dict({"objects": [[{"kind": 0}, {"kind": 1}]]}, features).to_parquet("in.parquet")
    steps = {"map": lambda record: record}, {"prune": {"features": "objects", "keep": "objects.kind == 1"}}
    assert datasets.Features.from_arrow_schema(rebuilt("in.parquet", *steps).schema) == features
