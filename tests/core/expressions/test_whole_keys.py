"""A nested value is one key, whether it is stored as a struct or as JSON. Python's equality is the judge."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values, write_rows


def drawn(rng):
    """Each field has one type, so that a struct holds it."""
    fields = {
        "n": lambda: rng.choice([1, 1.0, 2.5, -3]),
        "text": lambda: rng.choice(["a", 'é"\n', "1"]),
        "flag": lambda: rng.random() < 0.5,
        "grid": lambda: [[rng.randrange(2) for _ in range(rng.randint(1, 2))] for _ in range(rng.randint(1, 2))],
        "items": lambda: [{rng.choice("xy"): rng.randrange(2)} for _ in range(rng.randint(1, 2))],
    }
    return {name: fields[name]() for name in rng.sample(sorted(fields), rng.randint(1, 2))}


def as_json(path, objects, inside, rng):
    texts = [json.dumps(each, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5) for each in objects]
    column = pa.array(texts, pa.json_())
    if inside:
        column = pa.ListArray.from_arrays(range(len(texts) + 1), pa.StructArray.from_arrays([column], ["call"]))
    pq.write_table(pa.table({"id": range(len(texts)), "meta": column}), path)
    return path


def as_structs(path, objects, inside):
    return write_rows(path, [{"id": n, "meta": [{"call": each}] if inside else each} for n, each in enumerate(objects)])


@pytest.mark.parametrize("inside", [False, True])
def test_json_and_structs_give_the_same_keys(inside):
    rng = random.Random(0)
    ours = [drawn(rng) for _ in range(300)]
    theirs = [drawn(rng) for _ in range(40)]
    firsts = [number for number, each in enumerate(ours) if each not in ours[:number]]
    others = [number for number, each in enumerate(ours) if each not in theirs]
    assert 30 < len(firsts) < 270 and 30 < len(others) < 270
    inputs = as_json("ours.parquet", ours, inside, rng), as_structs("ours.jsonl", ours, inside)
    held_out = as_json("theirs.parquet", theirs, inside, rng), as_structs("theirs.jsonl", theirs, inside)
    tests = []
    for input in inputs:
        assert values(run(input, {"dedupe": "meta"})["train"], "id") == firsts
        for other in held_out:
            assert values(run(input, {"exclude": {"input": other, "key": "meta"}})["train"], "id") == others
        split = {"split": {"fractions": {"train": 0.5, "test": 0.5}, "hash": "meta"}}
        tests.append(values(run(input, split)["test"], "id"))
    assert tests[0] == tests[1]


def test_json_that_no_struct_holds_is_told_apart():
    texts = ['{"a":1}', '{"a":"1"}', '{"a":[1]}', '{"a":[1,null]}', '{"a":{"b":1}}', "{not json", '{"a":1e999}']
    texts += ['{"a":18446744073709551616}', '{"a":18446744073709551617}', '{"a":NaN}', '{"a":-Infinity}']
    column = pa.array([*texts, ' { "b": null, "\\u0061": 1.0 } '], pa.json_())
    pq.write_table(pa.table({"id": range(len(column)), "meta": column}), "in.parquet")
    kept = run("in.parquet", {"dedupe": "meta"}, columns={"keep": ["id"]})["train"]
    assert values(kept, "id") == list(range(len(texts)))
