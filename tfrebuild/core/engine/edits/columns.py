"""New values for a feature, as the `Column` that rules read and the native encoder writes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.expressions.values import Backend, Lists, Scalars, Value
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import rounding_problem, unpacked
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.resolve import ROUND_FLOAT64, Resolved
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


def column_of(
    values: Any, lengths: Array, typed: Array, steps: tuple[Array, Array] | None = None, keeps_float64: bool = False
) -> Column:
    """`values` are NumPy numbers, Arrow strings or None. Booleans become 0 and 1, and floats float32."""
    offsets = arrays.offsets_of(lengths, np.int32)
    if values is None:
        return Column([], None, np.zeros(len(typed), bool), offsets, steps)
    if not isinstance(values, np.ndarray):
        return Column(["bytes"], arrays.strings_of(values), typed, offsets, steps)
    if keeps_float64 and values.dtype == np.float64:
        return Column(["float"], values, typed, offsets, steps)
    with np.errstate(over="ignore"):
        kind, stored = ("float", np.float32) if values.dtype.kind == "f" else ("int64", np.int64)
        return Column([kind], values.astype(stored, copy=False), typed, offsets, steps)


def empty_lists(known: Array) -> Column:
    """Their kind shows only in other records. Examples hold no such list, so it suits only an output of columns."""
    return Column([], None, known, np.zeros(len(known) + 1, np.int32), None)


def column_of_value(value: Value, backend: Backend, keeps_float64: bool = False) -> Column:
    """An expression's result. What is unknown is absent."""
    if isinstance(value, Scalars):
        data = None if value.kind == "null" else arrays.take(value.data, np.flatnonzero(value.known))
        return column_of(data, value.known, value.known, None, keeps_float64)
    typed = value.lengths > 0 if value.known is None else value.known
    lengths = value.lengths * typed
    inner = value.items
    indexes = arrays.spans(value.starts, lengths)
    if not isinstance(inner, Lists):
        items = None if value.kind == "null" else backend.take(inner, indexes)
        return column_of(items, lengths, typed, None, keeps_float64)
    cells = replace(
        inner, starts=inner.starts[indexes], lengths=inner.lengths[indexes], known=np.ones(len(indexes), bool)
    )
    return replace(column_of_value(cells, backend, keeps_float64), steps=(typed, arrays.offsets_of(lengths, np.int32)))


def values_of(column: Column) -> Any:
    return column.flat(column.kind) if column.kind else None


def take_values(column: Column, indexes: Array, lengths: Array, typed: Array) -> Column:
    """New cells of these lengths, which hold the column's values at `indexes`."""
    if not column.kind:
        return empty_lists(typed & column.typed.any())
    taken = column_of(arrays.take(values_of(column), indexes), lengths, typed, keeps_float64=True)
    return taken if column.digits is None else replace(taken, digits=arrays.take(column.digits, indexes))


def take_cells(column: Column, cells: Array) -> Column:
    """Without steps. A cell of -1 is absent."""
    typed = np.append(column.typed, False)[cells]
    lengths = (column.offsets[cells + 1] - column.offsets[cells]) * typed
    return take_values(column, arrays.spans(column.offsets[cells], lengths), lengths, typed)


def take_records(column: Column, rows: Array) -> Column:
    """A row of -1 is absent."""
    if column.steps is None:
        return take_cells(column, rows)
    present, offsets = column.steps
    counts = np.append(np.diff(offsets), 0)[rows]
    cells = take_cells(column, arrays.spans(offsets[rows], counts))
    return replace(cells, steps=(np.append(present, False)[rows], arrays.offsets_of(counts, np.int32)))


def as_declared(column: Column, content: str | None) -> Column:
    """Numbers follow `schema.features.NAME.as` where no value changes by it, or float32 is asked for."""
    if content == "float32" and (column.kind == "int64" or column.is_float64):
        return replace(column, kinds=["float"], values=column.values.astype(np.float32))
    if (
        column.kind == "float" and content == "int64" and (np.abs(column.values) < 2**24).all()
    ):  # a larger float may be rounded
        whole = column.values.astype(np.int64)
        return replace(column, kinds=["int64"], values=whole) if (whole == column.values).all() else column
    return column


def encoded(columns: Mapping[FeatureId, Column], rows: int) -> Batch:
    """Records that hold just these features."""
    native = [
        (feature.name, c.values.astype(np.float32) if c.is_float64 else c.values, c.typed, c.offsets, c.steps)
        for feature, c in columns.items()
    ]
    return Batch.of_frames(*_native.encode_columns(native, rows, marks_empty=True))


def spliced(batch: Batch, replaced: Collection[FeatureId], added: Batch | None) -> Batch:
    """The batch's records without the `replaced` features, and with those of `added`. The rest is copied as bytes."""
    edits = [(feature.name, feature.sequence, None, False) for feature in replaced]
    edited = Batch.of_frames(
        *_native.edit_records(batch.data, batch.starts, edits, None if added is None else (added.data, added.starts))
    )
    exact = {name: leaf for name, leaf in batch.exact.items() if all(name != feature.name for feature in replaced)}
    return replace(batch, exact=exact, data=edited.data, starts=edited.starts, sizes=edited.sizes, crcs=edited.crcs)


def decoded(batch: Batch, features: list[FeatureId]) -> list[Column]:
    return [Column(*column) for column in _native.Scanner(features).scan(batch.data, batch.starts)[0]]


def all_columns(batch: Batch) -> dict[FeatureId, Column]:
    """Every feature that the batch has, as it is stored."""
    scanner = _native.Scanner([])
    scanner.scan(batch.data, batch.starts)
    features = sorted(FeatureId(*each) for each in scanner.names())
    return dict(zip(features, decoded(batch, features), strict=True))


def overlaid(below: Batch, replaced: Collection[FeatureId], above: Batch) -> Batch:
    """Two sets of computed features as one. Their order is by name, so that it never depends on the passes."""
    kept = {feature: column for feature, column in all_columns(below).items() if feature not in replaced}
    return encoded(dict(sorted((kept | all_columns(above)).items())), len(above))


def finished(batch: Batch, resolved: Resolved, weights: Array | None) -> Batch:
    """With the edits that come last: `columns`, the settled kinds, and the weight that resampling gave."""
    if not (resolved.edits or resolved.weight_name):
        return batch
    for edit in resolved.edits:
        if edit.to_float == ROUND_FLOAT64 and edit.new_name is not None:
            column = unpacked(decoded(batch, [edit.feature])[0], "float64")
            try:
                require_float32(column, None, "the steps", edit.feature.name)
            except RowError as error:
                raise DataError(error.message) from None
    added = None
    ones = np.ones(len(batch), bool)
    if resolved.weight_name:
        weight = encoded({FeatureId(resolved.weight_name, False): column_of(weights, ones, ones)}, len(batch))
        added = weight.data, weight.starts
    edits = [(*edit.feature, edit.new_name, edit.to_float) for edit in resolved.edits]
    return Batch.of_frames(*_native.edit_records(batch.data, batch.starts, edits, added))


def value_offsets(column: Column) -> Array:
    """Of each record's values, in a feature list too."""
    return column.offsets[column.steps[1]] if column.steps else column.offsets


def records_of_values(column: Column) -> Array:
    counts = np.diff(value_offsets(column))
    return np.repeat(np.arange(len(counts)), counts)


def require_float32(column: Column, rows: Array | None, where: str, name: str, may_round: bool = False) -> None:
    """A float feature rounds. But a value may not become infinite, nor move by 1 or more unless it `may_round`."""
    with np.errstate(over="ignore", invalid="ignore"):
        moves = np.abs(column.values.astype(np.float32) - column.values)
    is_lost = np.isinf(moves) if may_round else moves >= 1
    if not is_lost.any():
        return
    records = records_of_values(column)
    is_lost &= rows is None or np.isin(records, rows)
    if is_lost.any():
        first = int(np.argmax(is_lost))
        raise RowError(records[first], f"{where} gave {rounding_problem(name, float(column.values[first]))}")
