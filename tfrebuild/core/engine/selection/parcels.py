"""Rows on their way between ledgers and partitions, and the relays that keep the number of messages down.

If every ledger wrote to every partition, messages would grow with the square of the data. So past some number of
partitions a ledger writes to `fan_out` relays, which merge what they get and divide it again. Each hop settles one
digit of the partition's number, and answers take the same way back.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, earliest
from tfrebuild.core.engine.ledger.ledger import LedgerId
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

# A run is the rows between one ledger and one partition. These are the columns that describe it.
UNIT, BRANCH, PARTITION, ROWS = range(4)
TO_LEDGERS = 0  # as a hop
_UNRELAYED = 4  # times the fan-out: up to so many partitions, a further shuffle costs more than it saves


@dataclass(frozen=True)
class Notice(Element):
    """What travels back beside the rows. Every ledger hears of a failure, and one takes the rest to the plan."""

    warnings: tuple[str, ...] = ()
    documents: dict[str, Blob] = field(default_factory=dict)
    failure: Failure | None = None


@dataclass(frozen=True)
class Parcel(Element):
    runs: Blob
    table: Blob | None  # None after a failure
    notice: Notice | None = None


@dataclass(frozen=True)
class Runs:
    """What parcels hold, by ledger and then by partition."""

    runs: Array
    columns: dict[str, Any]
    notice: Notice = field(default_factory=Notice)

    @classmethod
    def of(cls, parcels: Iterable[Parcel]) -> "Runs":
        opened = [(parcel.runs.get().reshape(-1, 4), parcel) for parcel in parcels]
        opened.sort(key=lambda pair: pair[0][0].tolist())
        runs = np.concatenate([runs for runs, _ in opened])
        notices = [parcel.notice for _, parcel in opened if parcel.notice]
        notice = Notice(
            tuple(warning for each in notices for warning in each.warnings),
            {path: blob for each in notices for path, blob in each.documents.items()},
            earliest(each.failure for each in notices),
        )
        tables = [] if notice.failure else [parcel.table.get() for _, parcel in opened if parcel.table]
        names = list(tables[0]) if tables else []
        columns = {name: arrays.concatenate([table.pop(name) for table in tables]) for name in names}
        return cls(runs, columns, notice)._taken(np.lexsort((runs[:, PARTITION], runs[:, BRANCH], runs[:, UNIT])))

    def _taken(self, order: Array) -> "Runs":
        if (np.diff(order) == 1).all():
            return self
        rows = arrays.spans(arrays.offsets_of(self.runs[:, ROWS])[order], self.runs[order, ROWS])
        columns = {name: arrays.take(column, rows) for name, column in self.columns.items()}
        return replace(self, runs=self.runs[order], columns=columns)

    def parcels(self, addresses: Array) -> Iterator[tuple[int, Parcel]]:
        """One for each address, of which every run has one."""
        order = np.argsort(addresses, kind="stable")
        ordered = self._taken(order)
        offsets = arrays.offsets_of(ordered.runs[:, ROWS])
        for address, at in arrays.runs(addresses[order]):
            rows = slice(offsets[at.start], offsets[at.stop])
            table = Blob.of({name: column[rows] for name, column in ordered.columns.items()}) if self.columns else None
            has_notice = self.notice.failure or (address == addresses[0] and self.notice != Notice())
            yield address, Parcel(Blob.of(ordered.runs[at].reshape(-1)), table, self.notice if has_notice else None)


@dataclass(frozen=True)
class Route:
    """Hop 0 is the ledgers, and the `last` is the partitions. Any between them are relays."""

    partitions: int
    fan_out: int

    @property
    def last(self) -> int:
        if self.partitions <= _UNRELAYED * self.fan_out:
            return 1
        hops = 1
        while self.partitions > self.fan_out**hops:
            hops += 1
        return hops

    def started(self, ledger: LedgerId, hashes: Array, columns: dict[str, Any]) -> tuple[Array, dict[int, Parcel]]:
        """The order in which a ledger's rows will come back, and their parcels by address."""
        order, groups = arrays.group_rows((hashes % np.uint64(self.partitions)).astype(np.int32))
        groups = groups or [(0, slice(0, 0))]  # Even without rows, the ledger waits for an answer.
        runs = np.array([(*ledger, partition, at.stop - at.start) for partition, at in groups], np.int64)
        if len(runs) > 1:
            columns = {name: arrays.take(column, order) for name, column in columns.items()}
        return order, dict(self.sent(Runs(runs, columns), 1))

    def sent(self, held: Runs, hop: int) -> Iterator[tuple[Any, Parcel]]:
        """Keyed by the task of that hop which is to get them: a number, or for hop 0 a ledger's id."""
        runs = held.runs
        if hop == TO_LEDGERS:
            is_new = np.diff(runs[:, :PARTITION], axis=0, prepend=runs[:1, :PARTITION] - 1).any(axis=1)
            ids = runs[is_new, :PARTITION].tolist()
            return ((tuple(ids[number]), parcel) for number, parcel in held.parcels(np.cumsum(is_new) - 1))
        return held.parcels(self.addresses(runs, hop))

    def addresses(self, runs: Array, hop: int) -> Array:
        """The low digits of a relay's number are the partition's, and the others still the ledger's."""
        if hop == self.last:
            return runs[:, PARTITION]
        ledgers = _native.mix(_native.mix(runs[:, UNIT].astype(np.uint64)) + runs[:, BRANCH].astype(np.uint64))
        settled = self.fan_out**hop
        starts = (ledgers % np.uint64(self.partitions)).astype(np.int64) // settled * settled
        return np.asarray(starts + runs[:, PARTITION] % settled)
