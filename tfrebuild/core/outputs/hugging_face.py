"""A rebuilt dataset's card, in Hugging Face's form."""

import glob
import hashlib
import json
import re
from typing import Any

import yaml

from tfrebuild.core.formats.format import Format
from tfrebuild.core.formats.hugging_face import columns_of
from tfrebuild.core.inputs.manifest import Manifest, shards_of
from tfrebuild.core.plan.key_summary import show_entry
from tfrebuild.core.schema.fields import Fields

_CLASSES_LISTED = 100


def _cell(value: object) -> str:
    """Users' text must not become Markdown or HTML."""
    return re.sub(r"[^\w .,=/+-]|_(?!\w)|(?<!\w)_", lambda match: f"&#{ord(match[0])};", str(value)[:200])


def _table(header: list[str], rows: list[list[Any]]) -> list[str]:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _cell(cell) for cell in row] for row in rows]
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)] + [""]


def _fingerprint(manifest: Manifest) -> str:
    """`datasets` keys its cache on the card's configs and the folder's name, and does not look at the files."""
    shards = json.dumps([shard for _, shard in shards_of(manifest)], sort_keys=True)
    return f"Shards {hashlib.sha256(shards.encode()).hexdigest()[:32]}"


def dataset_card(manifest: Manifest, fields: Fields, name: str, written: Format, schema: Any) -> str:
    splits = {split: entry for split, entry in manifest["splits"].items() if entry["shards"]}
    front: dict[str, Any] = {"tags": ["tfrebuild"]}
    if written.columnar:
        default_names = "name" not in manifest["config"]["output"]
        files = [
            {
                "split": split,
                "path": f"data/{split}-*" if default_names else [glob.escape(s["path"]) for s in entry["shards"]],
            }
            for split, entry in splits.items()
        ]
        front["configs"] = [{"config_name": "default", "description": _fingerprint(manifest), "data_files": files}]
        front["dataset_info"] = {
            "features": written.card_features(fields, schema),
            "splits": [
                {"name": split, "num_bytes": entry["record_bytes"], "num_examples": entry["records"]}
                for split, entry in splits.items()
            ],
        }
        if front["dataset_info"]["features"] is None:  # the shards say it themselves
            del front["dataset_info"]["features"]
    usage = (
        'datasets.load_dataset("path/to/this/folder")'
        if written.columnar
        else f'tfrebuild.load("path/to/this/folder", split="{next(iter(splits))}")'
    )
    lines = ["---", yaml.safe_dump(front, sort_keys=False).rstrip(), "---", "", f"# {_cell(name)}", ""]
    lines += [
        f"Rebuilt with tfrebuild from {manifest['read']:,} records. `manifest.json` says how, "
        "and `report.html` shows it.",
        "",
    ]
    lines += ["```python", usage, "```", "", "## Splits", ""]
    lines += _table(
        ["Split", "Records", "Shards"],
        [[split, entry["records"], len(entry["shards"])] for split, entry in splits.items()],
    )
    if fields.fields:
        lines += ["## Features", ""]
        types = manifest["schema"].get("arrow") or {
            label: "list of " * depth + dtype for label, depth, dtype in columns_of(fields)
        }
        lines += _table(["Name", "Type"], list(map(list, types.items())))
    for split, entry in splits.items():
        if entry["keys"]:
            common = sorted(entry["keys"], key=lambda key: -key["before"])[:_CLASSES_LISTED]
            lines += [f"## Classes in {_cell(split)}", ""]
            lines += _table(
                ["Key", "Before", "After", "Unique"],
                [[show_entry(k), k["before"], k["after"], k["unique"]] for k in common],
            )
            if more := len(entry["keys"]) + entry["keys_omitted"] - len(common):
                lines += [f"{more:,} rarer keys are not listed.", ""]
    return "\n".join(lines)
