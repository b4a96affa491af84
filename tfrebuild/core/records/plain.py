"""Records as dicts of plain values and NumPy arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.records.columns import Column, Decoder
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.leaves import depth_of
from tfrebuild.core.records.restoring import restored
from tfrebuild.core.records.whole_values import in_python, python_values
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_DICTS_AT_ONCE = 32


class PlainDecoder(Decoder):
    def __init__(self, fields: dict[str, Field], value_types: Mapping[str, Any] | None = None) -> None:
        """`value_types` are those of the booleans and times among them."""
        self._value_types = value_types or {}
        self._whole = {name: field for name, field in fields.items() if isinstance(field.carried, Whole)}
        self._texts = _native.Scanner([field.id for field in self._whole.values()])
        self._names = list(fields)
        media = ("image", "audio")
        plain = {name: field for name, field in fields.items() if name not in self._whole}
        super().__init__({name: replace(f, content="bytes") if f.content in media else f for name, f in plain.items()})

    def records(self, data: Array, starts: Array) -> Iterator[dict[str, Any]]:
        for first in range(0, len(starts), self.most_rows):
            chosen = starts[first : first + self.most_rows]
            texts = self._texts.scan(data, chosen)[0] if self._whole else ()
            whole = {
                name: python_values(field, Column(*column))
                for (name, field), column in zip(self._whole.items(), texts, strict=True)
            }
            decoded = self.decode(data, chosen)
            yield from self._dicts(decoded, whole) if whole else self.records_of(decoded)

    def records_of(self, decoded: Any) -> Iterator[dict[str, Any]]:
        return self._dicts(decoded, {})

    def _dicts(self, decoded: Any, whole: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
        columns = {name: whole[name] if name in whole else self._column(name, decoded) for name in self._names}
        return dicts_of(columns, decoded.num_rows)

    def _column(self, name: str, decoded: Any) -> Any:
        if (kind := self._value_types.get(name)) is not None:
            return as_typed(decoded[name].to_pylist(), kind)
        return for_dicts(decoded[name], self._fields[name])


def is_counted(kind: Any) -> bool:
    """Whether records hold values of this type as integers, though Python has a type for them."""
    return kind is not None and (pa.types.is_boolean(kind) or pa.types.is_temporal(kind))


def as_typed(values: list[Any], kind: Any) -> list[Any]:
    """Integers, or lists of them, as the booleans or the times that they stand for."""
    counts = pa.array(values)
    for _ in range(depth_of(counts.type)):
        kind = pa.list_(kind)
    return in_python(restored(counts, kind))


def dicts_of(columns: dict[str, Any], rows: int) -> Iterator[dict[str, Any]]:
    return chain.from_iterable(
        _native.dicts_of(columns, first, min(_DICTS_AT_ONCE, rows - first)) for first in range(0, rows, _DICTS_AT_ONCE)
    )


def for_dicts(column: Any, field: Field) -> Any:
    if column.null_count or column.type not in (pa.int64(), pa.float32(), pa.float64()):
        return plain_values(column, field)
    return arrays.to_numpy(column if column.type == pa.int64() else column.cast(pa.float64()))


def _scalars(column: Any, field: Field) -> list[Any]:
    """Arrow's own `to_pylist` makes an object of its own for each value first, which takes many times as long."""
    if column.null_count or not len(column) or field.carried == "decimal":
        values = column.to_pylist()
        return [value and Decimal(value) for value in values] if field.carried == "decimal" else list(values)
    if pa.types.is_primitive(column.type):
        return list(arrays.to_numpy(column).tolist())
    return _native.python_strings(arrays.strings_of(column), np.full(len(column), column.type == pa.string()))


def plain_values(column: Any, field: Field) -> list[Any]:
    """Lists of numbers become NumPy arrays, with as many dimensions as are rectangular."""
    if not pa.types.is_list(column.type):
        return _scalars(column, field)
    inner = column.values
    sizes = field.inner_sizes
    numeric = (
        pa.types.is_integer(inner.type) or pa.types.is_floating(inner.type) or inner.type == pa.bool_()
    ) and not inner.null_count
    items = arrays.to_numpy(inner) if numeric else plain_values(inner, field)
    depth = 0
    leaf = inner.type
    while pa.types.is_list(leaf):
        depth = depth + 1
        leaf = leaf.value_type
    empty: Any = items[:0]
    if 0 < depth < len(sizes) and pa.types.is_primitive(leaf) and not pa.types.is_null(leaf):
        empty = arrays.to_numpy(pa.nulls(0, leaf)).reshape(0, *(size or 0 for size in sizes[-depth:]))
    bounds = pairwise(arrays.to_numpy(column.offsets).tolist())
    if numeric and not column.null_count:
        return [items[start:end].copy() for start, end in bounds]
    return [
        _stacked(items[start:end] if end > start else empty[:0]) if known else None
        for known, (start, end) in zip(arrays.known_of(column), bounds, strict=True)
    ]


def _stacked(items: Any) -> Any:
    if isinstance(items, np.ndarray):
        return items.copy()  # writable, and it does not keep the whole batch alive
    if items and all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items):
        return np.stack(items)
    return items
