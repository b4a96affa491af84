"""Messages that have been opened into features, as in TFRecords: `messages/role`, `messages/content` and so on."""

from collections.abc import Iterator
from typing import Any

from tfrebuild.core.errors import RowError
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.rules.view import View
from tfrebuild.native.arrays import Array


def features_of(name: str, types: Types) -> list[str]:
    """The name itself, unless only its fields are features."""
    if name in types.labels() or types.is_whole(name):
        return [name]
    return sorted(label for label in types.current_names() if label.startswith(f"{name}/")) or [name]


def values_of(name: str, features: list[str], view: View, rows: Array) -> list[Any]:
    if features == [name]:
        return view.values(name, rows)
    keys = [feature.removeprefix(f"{name}/") for feature in features]
    return list(_joined(name, keys, [view.values(feature, rows) for feature in features], rows))


def _joined(name: str, keys: list[str], columns: list[list[Any]], rows: Array) -> Iterator[Any]:
    for row, *values in zip(rows, *columns, strict=True):
        fields = {key: value if isinstance(value, list) else [value] for key, value in zip(keys, values, strict=True)}
        fields = {key: items for key, items in fields.items() if any(item is not None for item in items)}
        if len(set(map(len, fields.values()))) > 1 or any("/" in key for key in fields):
            raise RowError(
                row,
                f"{name!r} was opened into features, which do not show what belongs to which of its items.\n"
                "Store it as JSON text, or run `chat` from a config whose input is JSON lines or Parquet.",
            )
        yield [dict(zip(fields, item, strict=True)) for item in zip(*fields.values(), strict=True)] or None
