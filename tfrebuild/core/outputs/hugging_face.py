"""A rebuilt dataset's card, in Hugging Face's form."""

import glob
import hashlib
import json
import posixpath
import re
from typing import Any

from tfrebuild.core.formats.format import Format
from tfrebuild.core.formats.hugging_face import columns_of
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import Manifest, shards_of
from tfrebuild.core.outputs.edited_card import DATASETS_USAGE, TITLE, Blocks
from tfrebuild.core.plan.key_summary import show_entry
from tfrebuild.core.records.fields import Fields

_CLASSES_LISTED = 100


def _cell(value: object) -> str:
    """Users' text must not become Markdown or HTML."""
    return re.sub(r"[^\w .,=/+-]|_(?!\w)|(?<!\w)_", lambda match: f"&#{ord(match[0])};", str(value)[:200])


def _table(header: list[str], rows: list[list[Any]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _cell(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells))


def _fingerprint(manifest: Manifest) -> str:
    """`datasets` keys its cache on the card's configs and the folder's name, and does not look at the files."""
    shards = json.dumps([shard for _, shard in shards_of(manifest)], sort_keys=True)
    return f"Shards {hashlib.sha256(shards.encode()).hexdigest()[:32]}"


def card_front(manifest: Manifest, fields: Fields, written: Format, schema: Any, noted: set[str]) -> dict[str, Any]:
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
            "features": written.card_features(fields, schema, noted),
            "splits": [
                {"name": split, "num_bytes": entry["record_bytes"], "num_examples": entry["records"]}
                for split, entry in splits.items()
            ],
        }
        if front["dataset_info"]["features"] is None:  # the shards say it themselves
            del front["dataset_info"]["features"]
    return front


def card_blocks(manifest: Manifest) -> Blocks:
    """They depend on the manifest alone, so that a later run can tell them from what the card's owner added."""
    output = manifest["config"]["output"]
    splits = {split: entry for split, entry in manifest["splits"].items() if entry["shards"]}
    fields = Fields.from_json(manifest["schema"])
    usage = (
        DATASETS_USAGE
        if format_named(output["format"]).columnar
        else f'```python\ntfrebuild.load("path/to/this/folder", split="{next(iter(splits))}")\n```'
    )
    blocks = {
        TITLE: f"# {_cell(posixpath.basename(output['path']))}",
        "summary": f"Rebuilt with tfrebuild from {manifest['read']:,} records. `manifest.json` says how, "
        "and `report.html` shows it.",
        "usage": usage,
        "splits heading": "## Splits",
        "splits": _table(
            ["Split", "Records", "Shards"],
            [[split, entry["records"], len(entry["shards"])] for split, entry in splits.items()],
        ),
    }
    if fields.fields:
        types = manifest["schema"].get("arrow") or {
            label: "list of " * depth + dtype for label, depth, dtype in columns_of(fields)
        }
        blocks["features heading"] = "## Features"
        blocks["features"] = _table(["Name", "Type"], list(map(list, types.items())))
    for split, entry in splits.items():
        if entry["keys"]:
            common = sorted(entry["keys"], key=lambda key: -key["before"])[:_CLASSES_LISTED]
            blocks[f"classes heading {split}"] = f"## Classes in {_cell(split)}"
            blocks[f"classes {split}"] = _table(
                ["Key", "Before", "After", "Unique"],
                [[show_entry(k), k["before"], k["after"], k["unique"]] for k in common],
            )
            if more := len(entry["keys"]) + entry["keys_omitted"] - len(common):
                blocks[f"rarer classes {split}"] = f"{more:,} rarer keys are not listed."
    return blocks
