"""Parallel lists, whose items are chosen together. A list's items are its values, and a feature list's its steps."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.edits.columns import take_cells, take_values
from tfrebuild.core.errors import RowError, counted
from tfrebuild.core.records.columns import Column
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class ParallelItems:
    def __init__(
        self, where: str, columns: dict[str, Column], widths: dict[str, int], rows: Array, required: Container[str] = ()
    ) -> None:
        """`widths` says how many values make an item, where a shape such as [null, 4] has that.

        Writers leave a list empty when they have nothing to say about any item, so only the `required` may not be.
        """
        self._where = where
        self._columns = columns
        self._widths = {name: 1 if column.steps else widths.get(name, 1) for name, column in columns.items()}
        self._lengths = {name: self._length(name, rows) for name in columns}
        longest = np.maximum.reduce(list(self._lengths.values()))
        self.counts: Array = np.zeros_like(longest)  # of items, in each of `rows`
        self.counts[rows] = longest[rows]
        for name, lengths in self._lengths.items():
            if (unequal := (lengths != self.counts)[rows] & ((lengths > 0)[rows] | (name in required))).any():
                row = rows[np.argmax(unequal)]
                other = max(self._lengths, key=lambda each: self._lengths[each][row])
                raise RowError(
                    row,
                    f"{where}: {name!r} has {counted(lengths[row], 'item')} here, "
                    f"and {other!r} has {self.counts[row]}.\n"
                    "List under `features` only those that have one item for each box, or step. "
                    "Where an item is several values, declare a shape such as `[null, 4]`.",
                )

    def _length(self, name: str, rows: Array) -> Array:
        values = np.diff(_item_offsets(self._columns[name]))
        width = self._widths[name]
        if (uneven := values[rows] % width > 0).any():
            row = rows[np.argmax(uneven)]
            raise RowError(
                row,
                f"{self._where}: {name!r} has {counted(values[row], 'value')} here, but its shape has {width} in each "
                f"item.\nCorrect `schema.features.{name}.shape`.",
            )
        return values // width

    def every_item(self) -> tuple[Array, Array]:
        """Each item's record, and its number there."""
        records = np.repeat(np.arange(len(self.counts)), self.counts)
        return records, np.arange(len(records)) - arrays.offsets_of(self.counts)[records]

    def lists(self, name: str, sources: Array, counts: Array, numbers: Array) -> Column:
        """New lists. Each comes from a record of `sources`, and has `counts` items: the next of `numbers`."""
        column = self._columns[name]
        width = self._widths[name]
        has_items = self._lengths[name][sources] > 0
        records = np.repeat(sources, counts * has_items)
        numbers = numbers[np.repeat(has_items, counts)]
        chosen = ((_item_offsets(column)[records] + numbers * width)[:, None] + np.arange(width)).ravel()
        lengths = counts * has_items * width
        if column.steps is None:
            return take_values(column, chosen, lengths, column.typed[sources])
        return replace(
            take_cells(column, chosen), steps=(column.steps[0][sources], arrays.offsets_of(lengths, np.int32))
        )

    def single(self, name: str, records: Array, numbers: Array) -> Column:
        """One cell for each of these items. It is absent where the record's list is empty."""
        column = self._columns[name]
        has_items = self._lengths[name][records] > 0
        if column.steps:
            return take_cells(column, np.where(has_items, column.steps[1][records] + numbers, -1))
        return replace(self.lists(name, records, np.ones(len(records), np.int64), numbers), typed=has_items)


def _item_offsets(column: Column) -> Array:
    return np.asarray(column.steps[1] if column.steps else column.offsets, np.int64)
