"""Decoded features, and their Arrow form. docs/parquet.md has the type table."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DataError
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.json_values import values_of
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow, nest, offsets_of, strings_of, to_arrow, to_binary, to_numpy

_DTYPES = {"float": np.float32, "int64": np.int64}
# Every cell takes memory even when it is absent, so wide data goes in fewer rows at a time.
CELLS_AT_ONCE = 8 << 20


def most_rows(columns: int) -> int:
    return max(64, CELLS_AT_ONCE // max(1, columns))


@dataclass(frozen=True)
class Column:
    """One feature over one batch, in the layout of `Column` in native/scanner.h."""

    kinds: list[str]
    values: Any  # numbers, the offsets and data of strings, or None
    typed: Array
    offsets: Array
    steps: tuple[Array, Array] | None
    digits: Arrow | None = None  # of decimals, whose `values` are the nearest float64

    @property
    def kind(self) -> str | None:
        if self.kinds == ["float", "int64"]:
            return "float"
        return self.kinds[0] if self.kinds else None

    @property
    def is_float64(self) -> bool:
        """Records hold such values only as `carrying.py` describes."""
        return bool(getattr(self.values, "dtype", None) == np.float64)

    def flat(self, kind: str | None) -> Any:
        """All values as `kind`: an Arrow array for bytes, otherwise a NumPy one."""
        if kind == "float" and self.is_float64:
            return self.values
        if kind in _DTYPES:
            return np.empty(0, _DTYPES[kind]) if self.values is None else self.values.astype(_DTYPES[kind], copy=False)
        return to_binary(self.values or (np.zeros(1, np.int32), np.empty(0, np.uint8)))

    def row_of(self, cell: int) -> int:
        return int(np.searchsorted(self.steps[1], cell, "right")) - 1 if self.steps else cell


class Decoder:
    """Turns batches of records into Arrow record batches of one schema. One thread may use it."""

    def __init__(self, fields: dict[str, Field]) -> None:
        self._fields = fields
        self._scanner = _native.Scanner([field.id for field in self._fields.values()])
        self.most_rows = most_rows(len(self._fields))
        self.schema = self.decode(np.empty(0, np.uint8), np.empty(0, np.int64)).schema

    def decode(self, data: Array, starts: Array) -> Any:
        columns, _, _ = self._scanner.scan(data, starts)
        if not columns:
            return pa.RecordBatch.from_arrays([pa.nulls(len(starts))], [""]).select([])
        columns.reverse()  # each is freed once it is converted
        converted = [arrow_of(field, Column(*columns.pop())) for field in self._fields.values()]
        return pa.RecordBatch.from_arrays(converted, list(self._fields))


def arrow_of(field: Field, column: Column) -> Arrow:
    if field.kind is None:
        is_always_empty = field.length == (0, 0)
        cells = nest(pa.nulls(0), column.offsets, column.typed) if is_always_empty else pa.nulls(len(column.typed))
    else:
        if column.kind not in (None, field.kind, "int64" if field.kind == "float" else None):
            raise _unexpected(field)
        stored = column.flat(field.kind)
        if field.is_list:
            shape = field.shape if field.shape and field.dtype is None else (None,)
            cells = _shaped(field, _values(field, stored), column.offsets, shape, column.typed)
        elif isinstance(field.carried, Whole):  # Arrow cannot `take` from every type, but it can from their texts
            cells = _values(field, _scalars(field, stored, column))
        else:
            cells = _scalars(field, _values(field, stored), column)
    return nest(cells, column.steps[1], column.steps[0]) if column.steps else cells


def _scalars(field: Field, values: Arrow, column: Column) -> Arrow:
    if (np.diff(column.offsets) != column.typed).any() or len(values) != column.offsets[-1]:
        raise _unexpected(field)
    if len(values) == len(column.typed):
        return values
    if field.kind == "bytes":
        return values.take(to_arrow(column.offsets[:-1], column.typed))
    numbers = np.zeros(len(column.typed), to_numpy(values).dtype)
    numbers[column.typed] = to_numpy(values)
    return to_arrow(numbers, column.typed)


def _unexpected(field: Field) -> DataError:
    return DataError(
        f"feature {field.name!r} no longer has the type that was found.\nCheck the files with `tfrebuild verify`."
    )


def _values(field: Field, values: Any) -> Arrow:
    if field.kind != "bytes":
        return to_arrow(values.view(np.float64) if field.carried else values)
    if isinstance(field.carried, Whole):
        return values_of(values, field.carried.type)
    if field.content == "text" or field.carried:
        return values.view(pa.string())
    if field.content in ("image", "audio"):
        return pa.StructArray.from_arrays([values, pa.nulls(len(values), pa.string())], ["bytes", "path"])
    if field.dtype is None:
        return values
    if field.tensor:
        dtype, sizes = field.tensor
        (_, data), shapes = _native.unpack_tensors(strings_of(values), dtype, len(sizes))
        return nested_tensors(to_arrow(data.view(field.dtype)), shapes.reshape(len(values), len(sizes)))
    offsets, data = strings_of(values)
    width = np.dtype(field.dtype).itemsize
    if (offsets % width).any():
        raise DataError(
            f"feature {field.name!r} is declared as {field.dtype}, "
            f"but a value's size is no multiple of {width} bytes.\n"
            "Change or remove that declaration."
        )
    if field.dtype == "bool" and data.max(initial=0) > 1:
        raise DataError(f"feature {field.name!r} is declared as bool, but holds bytes above 1.\nDeclare it as uint8.")
    numbers = to_arrow(data.view(field.dtype))
    return numbers if field.shape == () else _shaped(field, numbers, offsets // width, field.shape or (None,))


def _shaped(
    field: Field, values: Arrow, offsets: Array, shape: tuple[int | None, ...], known: Array | None = None
) -> Arrow:
    inner = [size or 1 for size in shape[1:]]
    if inner:
        if (offsets % math.prod(inner)).any():
            raise DataError(
                f"a value of {field.name!r} does not fit the shape {list(shape)}.\nChange that declaration."
            )
        offsets = offsets // math.prod(inner)
    for size in reversed(inner):
        values = nest(values, np.arange(0, len(values) + 1, size))
    return nest(values, offsets, known)


def nested_tensors(values: Arrow, shapes: Array) -> Arrow:
    for axis in reversed(range(shapes.shape[1])):
        values = nest(values, offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))))
    return values
