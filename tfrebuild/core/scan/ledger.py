"""The ledger: a few bytes for each record that passed the filter. Every decision is made on it.

Its columns, one row a record in input order:
  file, record, offset, size, crc   where the record is, and how to recognise it
  split                             a number in `Ledger.splits`, or DROPPED; absent while all are in the first
  key, by, stratum, group           codes into the column of that name with `_values` appended
  label, labels                     multi-label keys: codes in a row, and how many each record has
  digest, has_digest                for dedupe
  weight, has_weight                what the rule gave
  copies, written_weight            what resampling decided; absent means 1
  frames                            the records themselves, if they come from no file
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import Place
from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.workspace import Ref, Workspace
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

DROPPED = -1


@dataclass(frozen=True)
class Ledger:
    unit: int
    rows: int
    splits: tuple[str, ...]
    columns: dict[str, Ref]
    ranges: tuple[Range, ...] = ()  # exactly what was read
    first_record: int = 0  # to add to the column `record`
    dropped: Counter[str] = field(default_factory=Counter)
    unmatched: int = 0  # records whose key is not among the given weights

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].get()

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def changed(self, work: Workspace, *discarded: str, **columns: Any) -> "Ledger":
        kept = {name: ref for name, ref in self.columns.items() if name not in discarded}
        return replace(self, columns=kept | {name: work.put(value) for name, value in columns.items()})

    def split_numbers(self) -> Array:
        return np.array(self["split"]) if "split" in self else np.zeros(self.rows, np.int16)

    def rows_in(self, splits: frozenset[str] | None = None) -> Array:
        """The records that are still there, in these splits or in any."""
        wanted = np.array([splits is None or name in splits for name in self.splits] + [False])
        return np.flatnonzero(wanted[self["split"]]) if "split" in self else np.arange(self.rows * wanted[0])

    def by_split(self, rows: Array) -> list[tuple[str, Array | slice]]:
        """Each split's share of `rows`, as indexes into `rows`."""
        if len(self.splits) == 1:
            return [(self.splits[0], slice(None))] if len(rows) else []
        order, groups = arrays.group_rows(self["split"][rows])
        return [(self.splits[number], order[at]) for number, at in groups]

    def without(self, work: Workspace, rows: Array, reason: str) -> "Ledger":
        numbers = self.split_numbers()
        numbers[rows] = DROPPED
        return replace(self.changed(work, split=numbers), dropped=self.dropped + Counter({reason: len(rows)}))

    def keys(self, name: str) -> tuple[Array, Arrow]:
        """Codes and values. Where the config has no such key, it is missing for all."""
        if name in self:
            return self[name], self[f"{name}_values"]
        return np.zeros(self.rows, np.int32), arrays.binary_of([keys.MISSING])

    def place(self, row: int, paths: list[str]) -> Place:
        if not self.ranges:
            return Place("the input", int(self["record"][row]))
        return Place(paths[self["file"][row]], self.first_record + int(self["record"][row]), int(self["offset"][row]))
