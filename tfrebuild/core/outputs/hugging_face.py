"""A dataset's features in Hugging Face's two notations, and its card."""

import glob
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import yaml

from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.fields import Fields

_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_CLASSES_LISTED = 100


def leaf_of(kind: Any) -> tuple[int, Any]:
    """How many lists deep an Arrow type is, and what is inside."""
    depth = 0
    while pa.types.is_list(kind):
        depth, kind = depth + 1, kind.value_type
    return depth, kind


def _columns(fields: Fields) -> Iterator[tuple[str, int, str]]:
    schema = Decoder(fields.by_label()).schema
    for label, field in fields.by_label().items():
        depth, leaf = leaf_of(schema.field(label).type)
        yield label, depth, field.content if field.content in ("image", "audio") else _DTYPES.get(str(leaf), str(leaf))


def metadata_features(fields: Fields) -> dict[str, Any]:
    features = {}
    for label, depth, dtype in _columns(fields):
        feature: Any = {"_type": dtype.title()} if dtype in ("image", "audio") else {"dtype": dtype, "_type": "Value"}
        for _ in range(depth):
            feature = {"feature": feature, "_type": "Sequence"}  # `List` is unknown before datasets 4
        features[label] = feature
    return features


def _card_feature(label: str, depth: int, dtype: str) -> dict[str, Any]:
    feature: Any = dtype
    for _ in range(depth):
        feature = {"list": feature}
    return {"name": label} | (feature if depth else {"dtype": dtype})


def _cell(value: object) -> str:
    """Users' text must not become Markdown or HTML."""
    return re.sub(r"[^\w .,=/+-]|_(?!\w)|(?<!\w)_", lambda match: f"&#{ord(match[0])};", str(value)[:200])


def _table(header: list[str], rows: list[list[Any]]) -> list[str]:
    cells = [[f"{cell:,}" if isinstance(cell, int) else _cell(cell) for cell in row] for row in rows]
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells)] + [""]


def dataset_card(manifest: Manifest, fields: Fields, name: str, is_parquet: bool) -> str:
    splits = {split: entry for split, entry in manifest["splits"].items() if entry["shards"]}
    front: dict[str, Any] = {"tags": ["tfrebuild"]}
    if is_parquet:
        default_names = "name" not in manifest["config"]["output"]
        files = [
            {
                "split": split,
                "path": f"data/{split}-*" if default_names else [glob.escape(s["path"]) for s in entry["shards"]],
            }
            for split, entry in splits.items()
        ]
        front["configs"] = [{"config_name": "default", "data_files": files}]
        front["dataset_info"] = {
            "features": [_card_feature(*column) for column in _columns(fields)],
            "splits": [
                {"name": split, "num_bytes": entry["record_bytes"], "num_examples": entry["records"]}
                for split, entry in splits.items()
            ],
        }
    usage = (
        'datasets.load_dataset("path/to/this/folder")'
        if is_parquet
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
        lines += _table(
            ["Name", "Type"], [[label, "list of " * depth + dtype] for label, depth, dtype in _columns(fields)]
        )
    for split, entry in splits.items():
        if entry["keys"]:
            common = sorted(entry["keys"], key=lambda key: -key["before"])[:_CLASSES_LISTED]
            lines += [f"## Classes in {_cell(split)}", ""]
            lines += _table(
                ["Key", "Before", "After", "Unique"],
                [[keys.show(k["key"]), k["before"], k["after"], k["unique"]] for k in common],
            )
            if more := len(entry["keys"]) + entry["keys_omitted"] - len(common):
                lines += [f"{more:,} rarer keys are not listed.", ""]
    return "\n".join(lines)
