"""New values for a feature, as the `Column` that rules read and the native encoder writes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfrebuild.core.expressions.values import Backend, Lists, Scalars, Value
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


def column_of(values: Any, lengths: Array, typed: Array, steps: tuple[Array, Array] | None = None) -> Column:
    """`values` are NumPy numbers, Arrow strings or None. Booleans become 0 and 1, and floats float32."""
    offsets = arrays.offsets_of(lengths, np.int32)
    if values is None:
        return Column([], None, np.zeros(len(typed), bool), offsets, steps)
    if not isinstance(values, np.ndarray):
        return Column(["bytes"], arrays.strings_of(values), typed, offsets, steps)
    with np.errstate(over="ignore"):
        kind, stored = ("float", np.float32) if values.dtype.kind == "f" else ("int64", np.int64)
        return Column([kind], values.astype(stored, copy=False), typed, offsets, steps)


def column_of_value(value: Value, backend: Backend) -> Column:
    """An expression's result. What is unknown is absent."""
    if isinstance(value, Scalars):
        data = None if value.kind == "null" else arrays.take(value.data, np.flatnonzero(value.known))
        return column_of(data, value.known, value.known)
    assert not isinstance(value.items, Lists)
    typed = value.lengths > 0 if value.known is None else value.known
    lengths = value.lengths * typed
    items = backend.take(value.items, backend.spread(value.starts, lengths)[0])
    return column_of(None if value.kind == "null" else items, lengths, typed)


def values_of(column: Column) -> Any:
    return column.flat(column.kind) if column.kind else None


def take_cells(column: Column, cells: Array) -> Column:
    """Without steps. A cell of -1 is absent."""
    typed = np.append(column.typed, False)[cells]
    lengths = (column.offsets[cells + 1] - column.offsets[cells]) * typed
    offsets = arrays.offsets_of(lengths)
    indexes = np.arange(offsets[-1]) + np.repeat(column.offsets[cells] - offsets[:-1], lengths)
    return column_of(arrays.take(values_of(column), indexes) if column.kind else None, lengths, typed)


def as_declared(column: Column, content: str | None) -> Column:
    """Numbers follow `schema.features.NAME.as` where no value changes by it, or float32 is asked for."""
    if column.kind == "int64" and content == "float32":
        return replace(column, kinds=["float"], values=column.values.astype(np.float32))
    if column.kind == "float" and content == "int64" and (np.abs(column.values) < 2**24).all():  # else maybe rounded
        whole = column.values.astype(np.int64)
        return replace(column, kinds=["int64"], values=whole) if (whole == column.values).all() else column
    return column


def encoded(columns: Mapping[FeatureId, Column], rows: int) -> Batch:
    """Records that hold just these features."""
    native = [
        (feature.name, c.values.astype(np.float32) if c.is_float64 else c.values, c.typed, c.offsets, c.steps)
        for feature, c in columns.items()
    ]
    return Batch.of_frames(*_native.encode_columns(native, rows))


def spliced(batch: Batch, replaced: tuple[FeatureId, ...], added: tuple[Array, Array]) -> Batch:
    """The batch's records without the `replaced` features, and with those of `added`. The rest is copied as bytes."""
    edits = [(feature.name, feature.sequence, None, False) for feature in replaced]
    edited = Batch.of_frames(*_native.edit_records(batch.data, batch.starts, edits, added))
    exact = {name: leaf for name, leaf in batch.exact.items() if all(name != feature.name for feature in replaced)}
    return replace(batch, exact=exact, data=edited.data, starts=edited.starts, sizes=edited.sizes, crcs=edited.crcs)


def decoded(batch: Batch, features: list[FeatureId]) -> list[Column]:
    return [Column(*column) for column in _native.Scanner(features).scan(batch.data, batch.starts)[0]]
