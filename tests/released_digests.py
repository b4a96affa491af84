"""A spread of configs over every corpus dataset, and the digests of what its data files hold.

`released_digests.json` was written by running this file with release 3d72f65 installed:
    python tests/released_digests.py CORPUS > tests/released_digests.json
"""

import gzip
import hashlib
import json
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import pyarrow.parquet as pq

import tfrebuild

RULES = {
    "copy": {"output": {"shuffle": False}},
    "deduped folds": {"dedupe": True, "split": {"folds": 3}, "output": {"shuffle": True, "shards": 2}},
    "weighed": {"resample": {"weight": 1.5}, "output": {"shard_size": "300kB"}},
}


def spelt(value):
    return repr(value)


def marked(record):
    return record | {"mark": 1}


def labelled_rules(label, several):
    first = f"`{label}`[0]" if several else f"`{label}`"
    fractions = {"train": 0.7, "holdout": 0.3}
    return {
        "balanced": {
            "filter": f"{first} is not None",
            "split": {"fractions": fractions, "stratify": first},
            "resample": {"key": first, "balance": {"temperature": 2}},
            "output": {"shards": 3},
        },
        "grouped": {"filter": f"{first} is not None", "split": {"fractions": fractions, "group": first}},
        "weights written": {
            "resample": {"key": first, "balance": "equal", "missing": "keep", "write_weight": "sample_weight"},
            "columns": {"rename": {label: "renamed"}},
        },
        "repeat factor": {"resample": {"key": f"`{label}`", "balance": {"repeat_factor": 0.3}}},
        "derived": {
            "sample": 0.8,
            "derive": {"z_text": f"str({first}) + '{'x' * 300}'", "a_number": f"hash({first}) % 3"},
            "filter": {"all": {"b": "a_number < 2", "a": "len(z_text) > 0"}},
            "dedupe": True,
            "split": {"fractions": fractions, "stratify": "a_number"},
            "resample": {"key": "a_number", "balance": "equal", "measure": "len(z_text)"},
            "output": {"shard_size": "200kB", "rejects": True},
        },
        "called": {
            "derive": {"m": {"python": spelt, "args": [label]}, "a": "len(m)"},
            "split": {"fractions": fractions, "hash": "m"},
            "resample": {"weight": "1 / a + 0.5"},
            "output": {"shard_size": "200kB"},
        },
        "pruned": {
            "derive": {"letters": f"(str({first}) + ',ab,c').split(',')"},
            "prune": {"features": "letters", "keep": "len(letters) > 1"},
            "output": {"shard_size": "200kB"},
        },
        "mapped": {
            "resample": {"weight": 0.7, "write_weight": "w"},
            "map": marked,
            "columns": {"drop": [label]},
            "output": {"shard_size": "200kB"},
        },
        "copies mapped": {"resample": {"weight": 1.3}, "map": marked, "output": {"shards": 2}},
    }


def as_input(corpus, name):
    """Two folders have only some shards of their series, which a glob may choose."""
    return corpus / name / "*" if name in ("taxi-conflict", "taxi-manifest") else corpus / name


def configs(corpus):
    """By name. Some cannot run on their dataset, and must go on failing."""
    for name, truth in json.loads((corpus / "truth.json").read_text()).items():
        label = (truth.get("label") or {}).get("feature")
        rules = RULES | (labelled_rules(label, name in ("detection", "gdmix-grouped")) if label else {})
        for number, (title, sections) in enumerate(rules.items()):
            for output in ({"compression": ("none", "gzip", "zlib")[number % 3]}, {"format": "parquet"}):
                config = sections | {
                    "input": str(as_input(corpus, name)),
                    "seed": number,
                    "schema": {"on_conflict": "widen"},
                }
                config["output"] = sections.get("output", {}) | output
                yield f"{name}/{title}/{output.get('format', 'tfrecord')}", config


def contents(file, output):
    """Without the encoding, which a library's next version may change: pyarrow writes its version into every file."""
    if output.get("format") != "parquet":
        inflate = {"none": bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}[output["compression"]]
        return inflate(file.read_bytes())
    with pq.ParquetFile(file) as parquet:
        fields = [(field.name, str(field.type), field.nullable, field.metadata) for field in parquet.schema_arrow]
        groups = [parquet.read_row_group(group).to_pydict() for group in range(parquet.num_row_groups)]
        return ascii((fields, parquet.schema_arrow.metadata, groups)).encode()


def digest(config, **options):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            tfrebuild.rebuild(config | {"output": config["output"] | {"path": f"{folder}/out"}}, **options)
        except tfrebuild.RebuildError as error:
            return type(error).__name__
        files = sorted(Path(folder, "out/data").iterdir())
        held = b"".join(file.name.encode() + contents(file, config["output"]) for file in files)
        return hashlib.sha256(held).hexdigest()[:24]


if __name__ == "__main__":
    print(json.dumps({name: digest(config) for name, config in configs(Path(sys.argv[1]))}, indent=0))
