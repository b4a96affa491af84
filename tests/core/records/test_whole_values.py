"""Nested values stay in one piece for functions, and through steps that rewrite records."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values, write_rows
from judges import column

import tfrebuild

CHATS = [
    {"id": 1, "m": [{"role": "user", "text": "Hi"}, {"role": "bot", "text": None, "calls": [{"at": "noon"}]}]},
    {"id": 2, "m": [{"text": [{"part": "Yo"}], "role": "user"}, {"role": "bot", "calls": [{"at": 700}, {}]}]},
    {"id": 3, "m": []},
]


def same(record):
    return record


def as_parquet(input, *steps):
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": input, "steps": list(steps), "output": output}, overwrite=True)
    return pq.read_table("out/data")


@pytest.mark.parametrize("batched", [False, True])
def test_an_identity_map_keeps_keys_their_order_and_nulls(batched):
    declared = {"features": {"m/role": {"as": "text"}}}
    rows = run(CHATS, {"map": {"python": same, "batched": batched}}, schema=declared)["train"]
    assert json.dumps(rows) == json.dumps(CHATS)


def test_later_steps_read_the_dicts_that_functions_return():
    steps = [
        {"map": lambda record: record | {"m": [*record["m"], {"role": "end", "n": record["id"]}]}},
        {"derive": {"first": {"python": lambda m: m[0]}}},
        {"filter": "first.role == 'user'"},
        {"derive": {"n": "m[-1].n"}},
    ]
    rows = run(CHATS, *steps)["train"]
    assert [(row["first"], row["n"]) for row in rows] == [(chat["m"][0], chat["id"]) for chat in CHATS[:2]]


def test_explode_and_prune_take_whole_items():
    steps = [{"prune": {"features": "m", "keep": "m.role == 'bot'"}}, {"explode": "m"}]
    assert values(run(CHATS, *steps)["train"], "m") == [chat["m"][1] for chat in CHATS[:2]]


@pytest.mark.parametrize("step", [{"map": same}, {"filter": {"python": lambda o: o["a"] == 1}}])
def test_the_spelling_of_an_object_hides_no_duplicate(step):
    Path("in.jsonl").write_text('{"o":{"a":1,"b":2}}\n{"o": {"b":2, "a":1}}\n{"o":{"a":1,"b":3}}\n')
    assert values(run("in.jsonl", {"dedupe": True}, step)["train"], "o") == [{"a": 1, "b": 2}, {"a": 1, "b": 3}]


def test_functions_get_and_return_what_examples_lack():
    columns = {
        "ok": [True, None],
        "at": pa.array([5, None], pa.timestamp("ms", "UTC")),
        "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
        "inner": [{"day": date(2020, 1, 1), "raw": b"\xff", "price": Decimal("1.50")}, None],
    }
    pq.write_table(table := pa.table(columns), "in.parquet")
    assert as_parquet("in.parquet", {"map": same}) == pq.read_table("in.parquet")

    def changed(record):
        if record["ok"] is True:
            return {"no": False, "later": record["at"] + timedelta(days=1), "copy": record["inner"]}
        return []

    later = datetime(1970, 1, 2, 0, 0, 0, 5000, UTC)
    (row,) = as_parquet("in.parquet", {"map": changed}).to_pylist()
    assert row == {"no": False, "later": later, "copy": table["inner"][0].as_py()}
    assert row["no"] is False


def test_examples_get_a_feature_for_each_field():
    input = write_rows("in.jsonl", [{"m": [{"n": 1}, {"n": 2}]}])
    steps = [{"map": lambda record: record | {"last": record["m"][-1]}}]
    tfrebuild.rebuild({"input": input, "steps": steps, "output": "out"})
    assert (column("out", "m/n"), column("out", "last/n")) == ([[1, 2]], [2])


@pytest.mark.parametrize("before", [{"map": same}, {"map": {"python": same, "batched": True}}, {"explode": "items"}])
@pytest.mark.parametrize(
    "reader",
    [
        {"resample": {"key": "meta.name", "balance": "equal"}},
        {"resample": {"key": "meta.name", "weight": {"values": {"qzxa": 1}, "default": 1}}},
        {"filter": "meta.name != 'qzxc'"},
    ],
)
@pytest.mark.parametrize("after", [[], [{"filter": "id >= 0"}]])
def test_a_field_that_is_dropped_after_a_function_is_not_published(before, reader, after):
    rows = [{"id": n, "items": [1, 2], "meta": {"name": "qzx" + "ab"[n % 2], "n": n}} for n in range(4)]
    written = run(rows, before, reader, {"columns": {"drop": ["meta/name"]}}, *after)["train"]
    assert {row["meta"]["n"] for row in written} == {0, 1, 2, 3}
    assert not [path for path in Path("out").rglob("*.*") if b"qzx" in path.read_bytes()]


@pytest.mark.parametrize("source", ["rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"explode": "xs"}], [1, None, 3, None]),
        ([{"explode": "ys"}, {"filter": "sum(xs) == 4"}], [[1, None, 3]]),
        ([{"window": {"features": "xs", "size": 2}}], [[1, None]]),
        ([{"group": {"by": "id"}}], [[[1, None, 3], [None], []]]),
        ([{"map": lambda record: record | {"xs": [x or 0 for x in record["xs"]]}}], [[1, 0, 3], [0], []]),
    ],
)
def test_nulls_in_lists_of_plain_values_pass_steps_that_rewrite_records(source, steps, expected):
    rows = [{"id": 1, "ys": [7], "xs": xs} for xs in ([1, None, 3], [None], [])]
    write_rows("rows.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    assert [row.get("xs") for row in run(source, *steps)["train"]] == expected
