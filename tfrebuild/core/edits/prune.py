"""`prune`: drops the same items from parallel lists."""

from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.edits.columns import column_of, take_cells, values_of
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.arrow_backend import ArrowBackend
from tfrebuild.core.expressions.evaluate import evaluate
from tfrebuild.core.expressions.values import Lists, Scalars, Value
from tfrebuild.core.rules.rule import ExpressionRule
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.columns import Column
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


def _item_offsets(column: Column) -> Array:
    """A list's items are its values, and a feature list's its steps."""
    return np.asarray(column.steps[1] if column.steps else column.offsets, np.int64)


@dataclass(frozen=True)
class Pruning:
    patterns: tuple[str, ...]
    names: tuple[str, ...]  # of the features that they match
    keep: ExpressionRule
    widths: dict[str, int]  # how many values make an item, where a shape such as [null, 4] says so

    def apply(self, view: View, rows: Array) -> dict[str, Column]:
        columns = {name: view.column(name)[0] for name in self.names}
        widths = {name: 1 if column.steps else self.widths.get(name, 1) for name, column in columns.items()}
        lengths = {name: self._lengths(name, column, widths[name], rows) for name, column in columns.items()}
        items = np.zeros(len(view.batch), np.int64)
        items[rows] = np.maximum.reduce(list(lengths.values()))[rows]
        for name, own in lengths.items():
            # Writers leave a list empty when they have nothing to say about any item.
            if (unequal := (own != items)[rows] & ((own > 0)[rows] | (name in self.keep.names))).any():
                row = rows[np.argmax(unequal)]
                longest = max(lengths, key=lambda other: lengths[other][row])
                raise RowError(
                    row,
                    f"{self.keep.where}: {name!r} has {own[row]} items here, and {longest!r} has {items[row]}.\n"
                    "List under `features` only those that have one item for each box, or step. "
                    "Where an item is several values, declare a shape such as `[null, 4]`.",
                )
        records = np.repeat(np.arange(len(items)), items)
        within = np.arange(len(records)) - arrays.offsets_of(items)[records]
        kept = self._verdicts(view, records, within)
        pruned = {}
        for name, column in columns.items():
            own = kept & (lengths[name][records] > 0)
            chosen = _item_offsets(column)[records[own]] + within[own] * widths[name]
            chosen = (chosen[:, None] + np.arange(widths[name])).ravel()
            counts = np.bincount(records[own], minlength=len(items)) * widths[name]
            if column.steps:
                pruned[name] = replace(
                    take_cells(column, chosen), steps=(column.steps[0], arrays.offsets_of(counts, np.int32))
                )
            else:
                pruned[name] = column_of(column.kind and arrays.take(values_of(column), chosen), counts, column.typed)
        return pruned

    def _lengths(self, name: str, column: Column, width: int, rows: Array) -> Array:
        values = np.diff(_item_offsets(column))
        if (uneven := values[rows] % width > 0).any():
            row = rows[np.argmax(uneven)]
            raise RowError(
                row,
                f"{self.keep.where}: {name!r} has {values[row]} values here, but its shape has {width} in each item.\n"
                f"Correct `schema.features.{name}.shape`.",
            )
        return values // width

    def _verdicts(self, view: View, records: Array, within: Array) -> Array:
        """Evaluates `keep` with one row for each item. Any other feature has its record's value there."""

        def feature(name: str) -> Value:
            value = view.feature(name)
            if isinstance(value, Scalars):
                return Scalars(value.kind, arrays.take(value.data, records), value.known[records])
            starts = value.starts[records]
            if name not in self.names:
                return _lists_at(value, records)
            if isinstance(value.items, Lists):
                return _lists_at(value.items, starts + within)
            if (width := self.widths.get(name, 1)) > 1:
                return Lists(value.items, value.kind, starts + within * width, np.full(len(records), width))
            return Lists(value.items, value.kind, starts + within, np.ones(len(records), np.int64), name)

        try:
            with np.errstate(all="ignore"):
                truth = evaluate(self.keep.expression, ArrowBackend(len(records), feature), "truth")
        except RowError as error:
            raise RowError(records[error.row] if len(records) else 0, error.message) from None
        return np.asarray(truth.data & truth.known)


def _lists_at(lists: Lists, rows: Array) -> Lists:
    known = None if lists.known is None else lists.known[rows]
    return replace(lists, starts=lists.starts[rows], lengths=lists.lengths[rows], known=known)
