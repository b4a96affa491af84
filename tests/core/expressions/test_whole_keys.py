"""A nested value is one key, whether it is stored as a struct or as JSON. Python's equality is the judge."""

import json
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values, write_rows

import tfrebuild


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
        tests[-1] += values(run(input, {"derive": {"h": "hash(meta)"}})["train"], "h")
        assert not inside or values(run(input, {"dedupe": "meta[-1].call"})["train"], "id") == firsts
    assert tests[0] == tests[1]


def test_json_that_no_struct_holds_is_told_apart():
    texts = ['{"a":1}', '{"a":"1"}', '{"a":[1]}', '{"a":[1,null]}', '{"a":{"b":1}}', "{not json", '{"a":1e999}']
    texts += ['{"a":18446744073709551616}', '{"a":18446744073709551617}', '{"a":NaN}', '{"a":-Infinity}']
    texts += ['{"a":"18446744073709551617"}']
    column = pa.array([*texts, ' { "b": null, "\\u0061": 1.0 } '], pa.json_())
    pq.write_table(pa.table({"id": range(len(column)), "meta": column}), "in.parquet")
    kept = run("in.parquet", {"dedupe": "meta"}, columns={"keep": ["id"]})["train"]
    assert values(kept, "id") == list(range(len(texts)))


def test_a_map_is_an_object_whatever_the_order_of_its_entries():
    objects = [{"a": {"x": [1]}, "b": {"y": [2, 3]}}, {"b": {"y": [2, 3]}, "a": {"x": [1]}}, {"a": {"y": [1]}}]
    objects.append({"a": {"y": [2, 3]}, "b": {"x": [1]}})
    kind = pa.map_(pa.string(), pa.map_(pa.string(), pa.list_(pa.int64())))
    pq.write_table(pa.table({"id": range(4), "meta": pa.array(objects, kind)}), "maps.parquet")
    only_ids = {"columns": {"keep": ["id"]}}
    assert values(run("maps.parquet", {"dedupe": "meta"}, **only_ids)["train"], "id") == [0, 2, 3]
    renaming = [{"columns": {"rename": {"meta": "new"}}}, {"dedupe": "new"}]
    tfrebuild.rebuild({"input": "maps.parquet", "steps": renaming, "output": {"path": "new", "format": "parquet"}})
    renamed = pq.read_table("new/data").sort_by("id")
    assert renamed["id"].to_pylist() == [0, 2, 3] and renamed["new"].type == kind
    step = {"exclude": {"input": as_structs("other.jsonl", objects[1:3], False), "key": "meta"}}
    assert values(run("maps.parquet", step, **only_ids)["train"], "id") == [3]
    tfrebuild.rebuild({"input": "maps.parquet", "output": {"path": "entries", "format": "jsonl"}})
    with pytest.raises(tfrebuild.ConfigError, match="lists of keys and values in the other"):
        run("maps.parquet", {"exclude": {"input": "entries", "key": "meta"}})


def test_floats_match_the_tfrecords_that_were_made_of_them():
    objects = [{"a": number + 0.1, "s": "x"} for number in range(20)]
    ours = as_structs("ours.jsonl", objects, False)
    for name, count in (("some", 5), ("all", 20)):
        tfrebuild.rebuild({"input": as_structs("theirs.jsonl", objects[:count], False), "output": name})
    assert values(run(ours, {"exclude": {"input": "some", "key": "meta"}})["train"], "id") == list(range(5, 20))
    split = {"split": {"fractions": {"train": 0.5, "test": 0.5}, "hash": "meta"}}
    assert sorted(values(run("all", split)["test"], "id")) == values(run(ours, split)["test"], "id")


def test_decimals_that_a_float_would_merge_stop_the_run():
    def deduped(*numbers):
        column = pa.array([{"x": Decimal(number)} for number in numbers], pa.struct({"x": pa.decimal128(38, 18)}))
        pq.write_table(pa.table({"id": range(len(numbers)), "meta": column}), "in.parquet")
        return values(run("in.parquet", {"dedupe": "meta"}, columns={"keep": ["id"]})["train"], "id")

    assert deduped("1.5", "1.50", "123456.123456789") == [0, 2]
    with pytest.raises(tfrebuild.DataError, match="more digits than a nested key keeps"):
        deduped("1.000000000000000001", "1.000000000000000002")


def test_verify_finds_a_leak_however_it_is_spelt(cli):
    Path("in").mkdir()
    for split, text in (("train", '{"a":1,"b":2}'), ("test", '{"b": 2, "a": 1}')):
        pq.write_table(pa.table({"meta": pa.array([text], pa.json_())}), f"in/{split}.parquet")
    ran = cli("verify", "in", "--disjoint", "meta", status=1)
    assert "in more than one split" in ran.out
