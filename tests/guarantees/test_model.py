"""Seeded random lists of steps give what the plain-Python model gives."""

import os
import random
from pathlib import Path

import model
import pyarrow.parquet as pq
import pytest
from judges import assert_accounted, example, manifest_of, read_split, write
from tensorflow.core.example.example_pb2 import Example

import tfrebuild


def twice_or_never(record):
    record.pop("_split", None)
    number = min(name for name, own in record.items() if isinstance(own, int))
    return [record] * (record[number] % 3)


def random_step(rng, number, record, earlier):
    """A step that fits records like this one, or None."""
    scalars = [name for name, own in record.items() if isinstance(own, int)]
    lists = [name for name, own in record.items() if isinstance(own, list) and name[0] != "f"]
    new, a, b, items = f"n{number}", *(rng.choice(each or [None]) for each in (scalars, scalars, lists))
    function = rng.choice(["count", "sum", "min", "max", "rank", "mean", "std"])
    with_scalars = {
        "sample": 1.0,
        "derive": rng.choice(
            [{new: f"({a} + {b}) % 7"}, {a: f"{a} // 2"}, {f"t{number}": f"str({a}) + '{'x' * 200}'"}]
        ),
        "filter": f"{a} % 5 != 1",
        "exclude": {"table": "few.csv", "key": a, "key_column": "key"},
        "dedupe": {"key": [a, b], "keep": rng.choice(["first", "last", {"max": rng.choice(scalars or [0])}])},
        "resample": {"weight": f"{a} % 3"} | rng.choice([{}, {"write_inverse": f"f{number}"}]),
        "map": {"python": twice_or_never},
        "columns": {"rename": {a: new}},
        "aggregate": {"per": a, "features": {f"f{number}" if function in ("mean", "std") else new: f"{function}({b})"}},
        "group": {"by": a, "order": b, "first": [n for n in record if n != "_split" and n not in (b, *scalars[2:])]},
    }
    if "joined" not in record:
        with_scalars["join"] = {"table": "many.csv", "key": a, "key_column": "key", "missing": "drop"}
    if not {"split", "resample", "aggregate", "vocabulary"} & earlier:  # what those learn may not precede a split
        with_scalars["split"] = {"by": f"'test' if {a} % 4 == 3 else 'train'"}
    with_lists = {
        "prune": {"features": items, "keep": f"{items} % 4 != 2"},
        "explode": {"features": items, "index": new},
        "window": {"features": items, "size": rng.randint(1, 3), "stride": rng.randint(1, 4)}
        | {"remainder": rng.choice(["drop", "keep"])},
        "vocabulary": {items: {"min_count": rng.randint(1, 3), "size": 6}} if "vocabulary" not in earlier else None,
        "pack": {"feature": items, "length": rng.randint(2, 5), "separator": 99} if number > 1 else None,
    }
    return rng.choice([*(with_scalars.items() if a else ()), *(with_lists.items() if items else ())])


def written(split, is_parquet):
    if is_parquet:
        shards = manifest_of("out")["splits"][split]["shards"]
        return [row for shard in shards for row in pq.read_table(f"out/{shard['path']}").to_pylist()]
    features = (Example.FromString(payload).features.feature for payload in read_split("out", split))
    return [{name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in own.items()} for own in features]


def as_stored(record, is_parquet):
    def stored(own):
        own = pytest.approx(own) if isinstance(own, float) else own
        return own if is_parquet or isinstance(own, list) else [own.encode() if isinstance(own, str) else own]

    return {name: stored(own) for name, own in record.items() if name != "_split"}


def assert_fates(config, records):
    rows = tfrebuild.why(config)
    assert [(row["file"], row["record"]) for row in rows] == [
        (os.path.abspath(f"in/{number // 40}"), number % 40) for number in range(120)
    ]
    for row, fate in zip(rows, model.fates(records, config["steps"]), strict=True):
        rivals, matched = fate.pop("rivals"), row["matched"]
        assert {name: row[name] for name in fate} == fate, (row, config["steps"])
        assert bool(matched) == bool(rivals)
        if matched:
            name = os.path.basename(matched["file"])
            assert matched["record"] + (0 if name == "few.csv" else 40 * int(name)) in rivals


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFREBUILD_SEEDS", 40))))
def test_random_steps(seed, tune):
    rng = random.Random(seed)
    records = [
        {"id": n, "a": rng.randrange(9), "b": rng.randrange(4), "xs": rng.choices(range(12), k=rng.randint(1, 6))}
        for n in range(120)
    ]
    for number in range(3):
        write(f"in/{number}", map(example, records[40 * number : 40 * number + 40]))
    Path("few.csv").write_text("key\n2\n17\n")
    Path("many.csv").write_text("key,joined\n" + "".join(f"{n},{n * n % 5}\n" for n in range(1, 150)))
    records, steps, counts = [record | {"_split": "train"} for record in records], [], []
    given = records
    for number in range(rng.randint(2, 6)):
        name, spec = random_step(rng, number, records[0], {name for step in steps for name in step})
        after = spec and getattr(model, name)(records, spec)
        if after and any(record["_split"] == "train" for record in after):
            steps.append({name: spec})
            counts.append((name, len(records), len(records := after)))
    if seed % 2:
        tune(unit_bytes=1500, partition_rows=30, fold_bytes=600, fan_out=4, relay_bytes=900)
    is_parquet = seed % 3 == 0
    output = {
        "path": "out",
        "shuffle": False,
        "format": "parquet" if is_parquet else "tfrecord",
        "rejects": seed % 4 == 0,
    }
    config = {"input": "in", "steps": steps, "output": output}
    if seed < 12 or "TFREBUILD_SEEDS" in os.environ:
        assert_fates(config, given)
    manifest = tfrebuild.rebuild(config)
    assert [(step["step"], step["records_in"], step["records_out"]) for step in manifest["steps"]] == counts, steps
    assert_accounted(manifest)
    for split, own in model.by_key(records, lambda record: record["_split"]).items():
        assert written(split, is_parquet) == [as_stored(record, is_parquet) for record in own], steps
