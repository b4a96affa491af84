"""Messages as they were written, from typed columns, or from features such as `messages/role` in TFRecords."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.leaves import is_list, item_type
from tfrebuild.native.arrays import Array


def features_of(name: str, types: Types) -> list[str]:
    """The name itself, unless only its fields are features."""
    if name in types.labels() or types.is_whole(name):
        return [name]
    return sorted(label for label in types.current_names() if label.startswith(f"{name}/")) or [name]


def values_of(name: str, features: list[str], view: View, rows: Array) -> list[Any]:
    if features == [name]:
        values = view.values(name, rows)
        shape = view.shapes.get(name)
        if shape and isinstance(shape.carried, Whole) and not shape.carried.as_written:
            kind = pa.list_(shape.carried.type) if shape.is_list else shape.carried.type
            return [_as_written(value, kind) for value in values]
        return values
    keys = [feature.removeprefix(f"{name}/") for feature in features]
    return list(_joined(name, keys, [view.values(feature, rows) for feature in features], rows))


def _as_written(value: Any, kind: Any) -> Any:
    """A struct gives each tool the arguments of all the others, as nulls, which a model must not learn to write."""
    if isinstance(value, dict) and pa.types.is_struct(kind):
        return {key: _as_written(item, kind.field(key).type) for key, item in value.items() if item is not None}
    if isinstance(value, list) and pa.types.is_map(kind):
        return {entry[kind.key_field.name]: _as_written(entry[kind.item_field.name], kind.item_type) for entry in value}
    if isinstance(value, list) and is_list(kind):
        inner = item_type(kind)
        return [_as_written(item, inner) for item in value]
    return value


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
