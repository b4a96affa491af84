"""Small jobs from JSON lines to JSON lines, which Python's own `json` writes and reads."""

import json
from pathlib import Path

import tfrebuild


def write_rows(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def rows_by_split(folder="out"):
    splits = json.loads(Path(folder, "manifest.json").read_text())["splits"]
    return {
        name: [json.loads(line) for shard in split["shards"] for line in Path(folder, shard["path"]).open()]
        for name, split in splits.items()
    }


def run(input, *steps, **sections):
    """`input` is the config's, or a list of rows. Returns the rows of each split, in their order."""
    if isinstance(input, list) and isinstance(input[0], dict):
        input = write_rows("rows.jsonl", input)
    output = {"path": "out", "format": "jsonl", "shuffle": False}
    tfrebuild.rebuild({"input": input, "steps": list(steps), "output": output} | sections, overwrite=True)
    return rows_by_split()


def values(rows, name):
    return [row.get(name) for row in rows]


def derived(texts, rule):
    return values(run([{"id": 0, "x": text} for text in texts], {"derive": {"y": rule}})["train"], "y")
