"""Records as dicts of plain values and NumPy arrays."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.fields import Field
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class PlainDecoder(Decoder):
    def __init__(self, fields: dict[str, Field]) -> None:
        media = ("image", "audio")
        super().__init__({name: replace(f, content="bytes") if f.content in media else f for name, f in fields.items()})

    def records(self, data: Array, starts: Array) -> Iterator[dict[str, Any]]:
        for first in range(0, len(starts), self.most_rows):
            yield from self.records_of(self.decode(data, starts[first : first + self.most_rows]))

    def records_of(self, decoded: Any) -> Iterator[dict[str, Any]]:
        columns = map(_plain, decoded.columns, (field.inner_sizes for field in self._fields.values()))
        rows = zip(*columns, strict=True) if self._fields else [()] * decoded.num_rows
        return (dict(zip(self._fields, row, strict=True)) for row in rows)


def _plain(column: Any, sizes: tuple[int | None, ...]) -> list[Any]:
    """Lists of numbers become NumPy arrays, with as many dimensions as are rectangular."""
    if not pa.types.is_list(column.type):
        return list(column.to_pylist())
    inner = column.values
    numeric = (
        pa.types.is_integer(inner.type) or pa.types.is_floating(inner.type) or inner.type == pa.bool_()
    ) and not inner.null_count
    items = arrays.to_numpy(inner) if numeric else _plain(inner, sizes)
    depth, leaf = 0, inner.type
    while pa.types.is_list(leaf):
        depth, leaf = depth + 1, leaf.value_type
    empty: Any = items[:0]
    if 0 < depth < len(sizes) and pa.types.is_primitive(leaf) and not pa.types.is_null(leaf):
        empty = arrays.to_numpy(pa.nulls(0, leaf)).reshape(0, *(size or 0 for size in sizes[-depth:]))
    bounds = pairwise(arrays.to_numpy(column.offsets).tolist())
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
