"""Counts by key, as they travel between a unit and the partition that owns the key."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.selection.parcels import Parcel, Route
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.expressions import keys
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class KeyCounts:
    keys: Arrow
    counts: Array
    columns: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.counts)

    def to_blob(self) -> Blob:
        return Blob.of(self._table())

    def _table(self) -> dict[str, Any]:
        return {"keys": self.keys, "counts": self.counts} | self.columns

    @staticmethod
    def from_blob(blob: Blob) -> "KeyCounts":
        return KeyCounts.of(blob.get())

    @staticmethod
    def of(table: dict[str, Any]) -> "KeyCounts":
        columns = dict(table)
        return KeyCounts(columns.pop("keys"), columns.pop("counts"), columns)

    def take(self, rows: Array) -> "KeyCounts":
        columns = {name: arrays.take(column, rows) for name, column in self.columns.items()}
        return KeyCounts(arrays.take(self.keys, rows), self.counts[rows], columns)

    @staticmethod
    def concatenate(parts: list["KeyCounts"]) -> "KeyCounts":
        columns = {name: arrays.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        counts = arrays.concatenate([part.counts for part in parts])
        return KeyCounts(arrays.concatenate([part.keys for part in parts]), counts, columns)

    def sent(self, ledger: LedgerId, route: Route) -> tuple[Array, dict[int, Parcel]]:
        """Towards the partitions that own the keys; see `Route.started`."""
        if route.partitions == 1:
            return route.started(ledger, np.zeros(len(self), np.uint64), self._table())
        return route.started(ledger, _native.hash_strings(arrays.strings_of(self.keys), 0), self._table())

    def totals(self, summed: tuple[str, ...] = ()) -> tuple["KeyCounts", Array, Array]:
        """One row a key; then for each row here, its row there and the count of its key in earlier rows."""
        codes, values = arrays.distinct(self.keys)
        before, counts = _native.running_totals(codes, self.counts, len(values))
        columns = {
            name: _native.running_totals(codes, column, len(values))[1]
            if name in summed
            else arrays.take(column, arrays.first_rows(codes, len(values)))
            for name, column in self.columns.items()
        }
        return KeyCounts(values, counts, columns), codes, before


def compacted(codes: Array, values: Arrow) -> tuple[Array, KeyCounts]:
    """Counts the values that occur, and renumbers the codes to match."""
    counts = np.bincount(codes, minlength=len(values))
    if counts.all():
        return codes, KeyCounts(values, counts)
    occurring = np.flatnonzero(counts)
    return (np.cumsum(counts > 0, dtype=np.int32) - 1)[codes], KeyCounts(
        arrays.take(values, occurring), counts[occurring]
    )


def counted_by_split(
    ledger: Ledger, rows: Array, codes: Array, values: Arrow, splits: str = "split"
) -> tuple[Array, KeyCounts]:
    """Like `compacted`, with each split's keys apart. `codes` has one entry for each of `rows`."""
    renumbered = np.empty(len(rows), np.int32)
    parts: list[KeyCounts] = []
    for split, at in ledger.by_split(rows, splits):
        split_codes, part = compacted(codes[at], values)
        renumbered[at] = split_codes + sum(map(len, parts))
        parts.append(KeyCounts(keys.in_split(split, part.keys), part.counts))
    return renumbered, KeyCounts.concatenate(parts)


def counted_digests(digests: Array) -> tuple[Array, KeyCounts]:
    """Codes and counts of keys that are rows of 64-bit numbers."""
    if digests.shape[1] == 1:  # numbers are grouped faster than byte strings
        codes, numbers = arrays.distinct(arrays.to_arrow(digests[:, 0]))
        values = arrays.rows_as_binary(arrays.to_numpy(numbers).view(np.uint8).reshape(-1, 8))
    else:
        codes, values = arrays.distinct(arrays.rows_as_binary(np.ascontiguousarray(digests).view(np.uint8)))
    return codes, KeyCounts(values, np.bincount(codes, minlength=len(values)))


def within_splits(ledger: Ledger, rows: Array, digests: Array) -> Array:
    """Digests that differ between splits, for the keys of these rows."""
    salts = np.array([step_seed(0, "split", name) for name in ledger.splits], np.uint64)
    return np.asarray(digests ^ salts[ledger.split_numbers()[rows], None])
