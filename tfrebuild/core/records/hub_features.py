"""What Hugging Face's `datasets` says of a file's columns, in the metadata of its Arrow schema."""

import json
from collections.abc import Iterator
from typing import Any


def hub_features(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    def walk(label: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        if isinstance(feature, list) and feature:
            yield from walk(label, feature[0])
        elif isinstance(feature, dict) and isinstance(feature.get("_type"), str):
            yield from walk(label, feature["feature"]) if "feature" in feature else [(label, feature)]
        elif isinstance(feature, dict):
            for name, child in feature.items():
                yield from walk(f"{label}/{name}" if label else name, child)

    return walk("", hub_columns(schema))


def hub_columns(schema: Any) -> dict[str, Any]:
    """The description of each column, by its name."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (ValueError, LookupError, TypeError):
        return {}
