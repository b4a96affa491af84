"""`join`, and `exclude` with a table: finding each record's row."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.config.edits import Join
from tfrebuild.core.edits.columns import take_cells
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.rule import Rule
from tfrebuild.core.rules.ruleset import combined_key
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.columns import Column
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class KeyedTable:
    where: str
    key: list[Rule]
    lookup: Lookup
    rows: int  # distinct ones

    def find(self, view: View, rows: Array, edited: EditStats) -> tuple[Array, Arrow]:
        """Each record's row, or -1; and its key."""
        wanted = combined_key(self.key, view, rows)
        found = self.lookup.find(wanted)
        edited.note_matches(self.where, found[found >= 0])
        if len(unmatched := np.flatnonzero(found < 0)):
            edited.unmatched_records[self.where] += len(unmatched)
            edited.note_unmatched_key(self.where, pc.max(arrays.take(wanted, unmatched)).as_py())
        return found, wanted


@dataclass(frozen=True)
class Joining:
    spec: Join
    table: KeyedTable
    columns: dict[str, Column]  # one cell a row
    lists: frozenset[str]
    warnings: tuple[str, ...]

    def apply(self, view: View, rows: Array, edited: EditStats) -> tuple[dict[str, Column], Array]:
        """The new columns, and which of `rows` have no row in the table."""
        found, wanted = self.table.find(view, rows, edited)
        if self.spec.missing == "fail" and (found < 0).any():
            first = int(np.argmax(found < 0))
            raise RowError(
                rows[first],
                f"{self.spec.table} has no row for the key {keys.show(keys.plain(wanted[first].as_py()))!r}; "
                f"its keys look like {self.table.lookup.text(0)!r}.\n"
                "Check `key_column`, and whether leading zeros or a file suffix were lost, or accents are "
                "in another Unicode form; or set `missing` to `drop` or `keep` beside `table`.",
            )
        cells = np.full(len(view.batch), -1)
        cells[rows] = found
        return {name: take_cells(column, cells) for name, column in self.columns.items()}, found < 0
