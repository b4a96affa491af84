"""Digests of the records that jobs on CSV, JSON lines and Parquet give, in their order, whatever the shards.

`python tests/released_records.py RAW > tests/released_records.json` records them, with a release on the path.
"""

import hashlib
import json
import struct
import sys
import tempfile
import warnings
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

import tfrebuild

FRACTIONS = {"train": 0.7, "holdout": 0.3}


def marked(record):
    return record | {"mark": 1}


def steps_by_title(label, text):
    words = {"derive": {"words": f"{text}.split()"}}
    return {
        "copy": [],
        "folds": [{"dedupe": True}, {"split": {"folds": 3}}],
        "balanced": [
            {"split": {"fractions": FRACTIONS, "stratify": label}},
            {"resample": {"key": label, "balance": {"temperature": 2}}},
        ],
        "hashed": [{"sample": 0.5}, {"split": {"fractions": FRACTIONS, "hash": text}}],
        "weighed": [{"resample": {"weight": 1.5}}, {"map": marked}],
        "counted": [{"aggregate": {"per": label, "features": {"n": "count()"}}}, {"filter": "n > 1"}],
        "exploded": [{"sample": 0.1}, words, {"explode": "words"}, {"sample": 0.5}],
        "grouped": [
            {"sample": 0.1},
            {"columns": {"keep": [text]}},
            {"derive": {"n": f"len({text})"}},
            {"group": {"by": "n"}},
        ],
    }


def inputs(raw, folder):
    """By name: the path, a label and a feature of text."""
    table = sorted((raw / "adult-csv").glob("*.csv"))[0]
    pq.write_table(pyarrow.csv.read_csv(table), folder / "adult.parquet", row_group_size=2000)
    return {
        "csv": (table, "income", "education"),
        "parquet": (folder / "adult.parquet", "income", "education"),
        "jsonl": (sorted((raw / "gsm8k").glob("*.jsonl"))[0], "len(answer) % 5", "question"),
    }


def configs(raw, folder):
    for name, (path, label, text) in inputs(raw, folder).items():
        for seed, (title, steps) in enumerate(steps_by_title(label, text).items()):
            for format in ("tfrecord", "parquet", "jsonl"):
                output = {"path": str(folder / "out"), "format": format, "compression": "none", "shards": 2}
                yield (
                    f"{name}/{title}/{format}",
                    {"input": {"files": str(path), "splits": "merge"}, "seed": seed, "steps": steps, "output": output},
                )


def records_in(shard, format):
    """A field that is null counts as absent."""
    if format == "tfrecord":
        data, start = shard.read_bytes(), 0
        while start < len(data):
            (size,) = struct.unpack_from("<Q", data, start)
            yield data[start + 12 : start + 12 + size]
            start += size + 16
        return
    rows = pq.read_table(shard).to_pylist() if format == "parquet" else map(json.loads, shard.read_bytes().splitlines())
    for row in rows:
        yield sorted((name, value) for name, value in row.items() if value is not None)


def digest(config):
    with warnings.catch_warnings(action="ignore"):
        manifest = tfrebuild.rebuild(config, overwrite=True)
    output, found = config["output"], hashlib.sha256()
    for name, split in manifest["splits"].items():
        for shard in split["shards"]:
            for record in records_in(Path(output["path"], shard["path"]), output["format"]):
                found.update(ascii((name, record)).encode())
    return found.hexdigest()[:24]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({name: digest(job) for name, job in configs(Path(sys.argv[1]), Path(scratch))}, indent=0))
