"""A nested value that loses a field keeps all else, also in a job that rewrites records."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_rows

import tfrebuild

DROP = {"columns": {"drop": ["user/secret", "turns/secret", "turns/tool/secret"]}}
REWRITING = {
    "map": {"map": lambda record: record},
    "batched": {"map": {"python": lambda batch: batch, "batched": True}},
    "explode": {"explode": "xs"},
}


def random_object(draw, **more):
    choices = {"text": [None, "hi"], "tags": [[], ["a", None]], "never": [None], "secret": ["hunter2", None]} | more
    return {name: draw.choice(values) for name, values in choices.items() if draw.random() < 0.7}


def random_rows():
    draw = random.Random(0)

    def turn():
        return random_object(draw, tool=[None, random_object(draw)])

    return [
        {"id": n, "xs": [n], "user": draw.choice([None, random_object(draw)]), "turns": [turn() for _ in range(n % 3)]}
        for n in range(30)
    ]


def without_secrets(value):
    if isinstance(value, dict):
        return {name: without_secrets(inner) for name, inner in value.items() if name != "secret"}
    return list(map(without_secrets, value)) if isinstance(value, list) else value


def rebuilt(rows, steps, to, **output):
    if to == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    source = "in.parquet" if to == "parquet" else write_rows("in.jsonl", rows)
    output = {"path": "out", "format": to, "shuffle": False} | output
    tfrebuild.rebuild({"input": source, "steps": steps, "output": output})
    [shard] = Path("out/data").iterdir()
    return (
        pq.read_table(shard).to_pylist() if to == "parquet" else list(map(json.loads, shard.read_text().splitlines()))
    )


@pytest.mark.parametrize("to", ["parquet", "jsonl"])
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("step", REWRITING)
def test_all_else_stays(step, is_first, to):
    rows = random_rows()
    written = rebuilt(rows, [DROP, REWRITING[step]][:: 1 if is_first else -1], to)
    expected = without_secrets(pa.Table.from_pylist(rows).to_pylist() if to == "parquet" else rows)
    assert written == [row | {"xs": row["id"]} if step == "explode" else row for row in expected]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("step", REWRITING)
def test_the_field_is_in_no_file_of_the_output_but_the_rejects(step, is_first):
    steps = [{"filter": "id > 9"}, REWRITING[step], {"filter": "id > 19"}]
    rebuilt(random_rows(), [DROP, *steps] if is_first else [*steps, DROP], "jsonl", rejects=True)
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert {path.parts[1] for path in files if b"hunter2" in path.read_bytes()} == {"rejects"}


def test_a_later_function_gets_the_rest_as_a_dict():
    steps = [{"columns": {"drop": ["m/c"]}}, {"map": lambda record: {"got": repr(record)}}]
    assert rebuilt([{"m": {"a": 1, "c": 3}}], steps, "jsonl") == [{"got": "{'m': {'a': 1}}"}]


def test_what_a_function_made_may_lose_a_field():
    made = {"map": lambda record: {"m": record["m"] | {"n": 5}, "o": {"p": 1, "q": 2}}}
    written = rebuilt([{"m": {"a": 1, "c": 3}}], [made, {"columns": {"drop": ["m/c", "o/q"]}}], "parquet")
    assert written == [{"m": {"a": 1, "n": 5}, "o": {"p": 1}}]


def test_a_field_that_is_not_there_is_named():
    with pytest.raises(tfrebuild.ConfigError, match="no record has a feature 'm/typo'"):
        rebuilt([{"m": {"a": 1}}], [REWRITING["map"], {"columns": {"drop": ["m/typo"]}}], "jsonl")
