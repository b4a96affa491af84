"""The fields of a nested value that records hold whole. Rules read them as if it had been opened into features."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.column_types import ColumnType, column_types
from tfrebuild.core.records.columns import Column, arrow_of
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.stats import FeatureId


def field_of(shape: Shape) -> Field:
    """How the texts of a whole value are decoded."""
    return Field(*shape.candidates[0], "bytes", length=(0, 2) if shape.is_list else (1, 1), carried=shape.carried)


def fields_inside(label: str, shape: Shape) -> dict[str, ColumnType]:
    assert isinstance(shape.carried, Whole)
    lists = (None,) * (shape.is_list + shape.candidates[0].sequence)
    return dict(column_types(label, shape.carried.type, lists))


def stored_kind(value_type: Any) -> str | None:
    """Of the feature that would hold such values."""
    if pa.types.is_null(value_type):
        return None
    if pa.types.is_floating(value_type) or pa.types.is_decimal(value_type):
        return "float"
    return "int64" if pa.types.is_primitive(value_type) else "bytes"


def shape_of_field(label: str, kind: ColumnType, inside: str | None) -> Shape:
    levels = len(kind.sizes)
    feature = FeatureId(label, levels == 2)
    as_bytes = "binary" in str(kind.value)
    return Shape((feature,), stored_kind(kind.value), levels > 0, as_bytes, levels=levels, inside=inside)


def opened(label: str, shape: Shape, texts: Column, wanted: Collection[str]) -> tuple[Batch, dict[str, Shape]]:
    """Records of the `wanted` fields, and their shapes."""
    values = pa.record_batch({label: arrow_of(field_of(shape), texts)})
    encoded = encode(values, {}, Conversion(needed=frozenset(wanted), for_rules=True))
    shapes = {name: shape_of_field(name, kind, None) for name, kind in fields_inside(label, shape).items()}
    batch = replace(Batch.of_frames(encoded.data, encoded.starts), exact=encoded.exact)
    return batch, {name: shapes[name] for name in wanted if name in shapes}
