"""The order of a map's entries is no part of its value. Python's dicts are the judge."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrebuild

FLAT = pa.map_(pa.string(), pa.int64())
KINDS = {
    "flat": FLAT,
    "of lists": pa.map_(pa.string(), pa.list_(pa.int64())),
    "of maps": pa.map_(pa.string(), FLAT),
    "in a list": pa.list_(FLAT),
    "in a struct": pa.struct([("inner", FLAT)]),
}


def drawn(kind, rng, nulls):
    if pa.types.is_map(kind):
        return {key: drawn(kind.item_type, rng, nulls) for key in rng.sample("ab", rng.choice([1, 2, 2]))}
    if pa.types.is_list(kind):
        return [drawn(kind.value_type, rng, nulls) for _ in range(rng.randint(1, 2))]
    if pa.types.is_struct(kind):
        return {"inner": drawn(FLAT, rng, nulls)}
    return rng.choice([0, None if nulls else 1])


def written(path, maps, kind):
    pq.write_table(pa.table({"id": range(len(maps)), "meta": pa.array(maps, kind)}), path)
    return path


def firsts(maps):
    return [at for at, each in enumerate(maps) if each not in maps[:at]]


def unchanged(record):
    return record


def renamed(record):
    return {"id": record["id"], "other": record["meta"]}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("route", ["rows", "read", "map", "tfrecord"])
def test_whole_records_are_equal_where_their_maps_are(name, route):
    rng = random.Random(1)
    maps = [drawn(KINDS[name], rng, nulls=route != "tfrecord") for _ in range(60)]
    pq.write_table(pa.table({"meta": pa.array(maps, KINDS[name])}), "in.parquet")
    before = {"read": [{"filter": "hash(meta) != 1"}], "map": [{"map": {"python": unchanged}}]}.get(route, [])
    if route == "read":
        maps = [drawn(KINDS[name], rng, nulls=False) for _ in range(60)]
        pq.write_table(pa.table({"meta": pa.array(maps, KINDS[name])}), "in.parquet")
    output = {"path": "out", "format": "tfrecord" if route == "tfrecord" else "parquet"}
    manifest = tfrebuild.rebuild({"input": "in.parquet", "steps": [*before, {"dedupe": True}], "output": output})
    assert manifest["splits"]["train"]["records"] == len(firsts(maps))


def test_a_map_that_a_function_renames_is_still_one_key():
    rng = random.Random(2)
    maps = [drawn(FLAT, rng, nulls=False) for _ in range(40)]
    steps = [{"map": {"python": renamed}}, {"dedupe": "other"}]
    output = {"path": "out", "format": "parquet"}
    tfrebuild.rebuild({"input": written("in.parquet", maps, FLAT), "steps": steps, "output": output})
    assert sorted(pq.read_table("out/data")["id"].to_pylist()) == firsts(maps)


def test_diff_counts_only_the_maps_that_changed():
    old = written("old.parquet", [{"a": 1, "b": 2}, {"a": 1, "b": 2}], FLAT)
    new = written("new.parquet", [{"b": 2, "a": 1}, {"b": 1, "a": 2}], FLAT)
    assert tfrebuild.diff(old, new, key="id").to_dict()["records"]["changed"] == 1
    tfrebuild.rebuild({"input": new, "output": "examples"})
    assert tfrebuild.diff(new, "examples", key="id").to_dict()["records"]["changed"] == 0
