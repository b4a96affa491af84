"""The ledger: a few bytes for each record that passed the filter. Every decision is made on it.

Its columns, one row a record in input order:
  file, record, offset, size, crc   where the record is, and how to recognise it
  split                             a number in `Ledger.splits`, or DROPPED; absent while all are in the first
  key, by, hash, stratum, group     codes into the column of that name with `_values` appended
  label, labels                     multi-label keys: codes in a row, and how many each record has
  digest, exclude0, ...             for dedupe and exclude, each with a `has_` column
  weight, measure                   what the rule gave, each with a `has_` column
  computed                          a record of the features that join, derive and prune gave
  copies, written_weight            what resampling decided; absent means 1
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core.errors import DamageError, Place, RebuildError
from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Element, Failure, Stage
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.inputs.source import Range, ReadOptions, Unit
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

DROPPED = -1
PLACE_COLUMNS = ("file", "record", "offset", "size", "crc")
_REJECTED = ("excluded", "duplicate")  # the reasons that are kept, of those found after the scan
LedgerId: TypeAlias = tuple[int, int]  # in input order


@dataclass(frozen=True)
class Ledger(Element):
    unit: Unit  # with the ranges that were really read
    read_options: ReadOptions | None  # None: the records are in `frames`
    splits: tuple[str, ...]
    rows: int = 0
    columns: dict[str, Blob] = field(default_factory=dict)
    frames: Blob | None = None
    part: int = 0  # tells apart the ledgers that were made of one
    first_record: int = 0  # to add to the column `record`
    scan_stats: Blob | None = None  # of all that was read, dropped records too
    dropped: Counter[str] = field(default_factory=Counter)
    dropped_unscanned: int = 0  # those of `dropped` that are in no findings
    rejects: dict[str, tuple[Blob, ...]] | None = None  # tables of places, by folder; None unless they are kept
    unmatched: int = 0  # records whose key is not among the given weights
    reported: Counter[str] = field(default_factory=Counter)  # to Beam's counters
    warnings: tuple[str, ...] = ()
    failure: Failure | None = None  # later steps leave such a ledger as it is

    @classmethod
    def of_batch(cls, batch: Batch, origin: InputFile, number: int = 0) -> "Ledger":
        """Of records that lie in no file, back to back in the batch."""
        columns = {"file": np.zeros(len(batch), np.uint32), "record": np.arange(len(batch)), "offset": batch.starts}
        empty = cls(Unit(number, (Range(0),), {0: origin}), None, (origin.split,), len(batch))
        return replace(empty, frames=Blob.of(batch.data)).changed(**columns, size=batch.sizes, crc=batch.crcs)

    @property
    def id(self) -> LedgerId:
        return self.unit.number, self.part

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].get()

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def changed(self, *discarded: str, **columns: Any) -> "Ledger":
        kept = {name: blob for name, blob in self.columns.items() if name not in discarded}
        return replace(self, columns=kept | {name: Blob.of(value) for name, value in columns.items()})

    def after(self, stage: Stage, step: Callable[["Ledger"], "Ledger"]) -> "Ledger":
        """The step's result, or this ledger with the step's failure."""
        try:
            return step(self) if self.rows and not self.failure else self
        except RebuildError as error:
            return replace(self, failure=Failure(error, (stage, self.unit.number)))

    def split_numbers(self) -> Array:
        return np.array(self["split"]) if "split" in self else np.zeros(self.rows, np.int16)

    def rows_in(self, splits: frozenset[str] | None = None) -> Array:
        """The records that are still there, in these splits or in any."""
        wanted = np.array([splits is None or name in splits for name in self.splits] + [False])
        return np.flatnonzero(wanted[self["split"]]) if "split" in self else np.arange(self.rows * wanted[0])

    def copies_of(self, rows: Array) -> Array:
        return np.asarray(self["copies"][rows], np.int64) if "copies" in self else np.ones(len(rows), np.int64)

    def by_split(self, rows: Array) -> list[tuple[str, Array | slice]]:
        """Each split's share of `rows`, as indexes into `rows`."""
        if len(self.splits) == 1:
            return [(self.splits[0], slice(None))] if len(rows) else []
        order, groups = arrays.group_rows(self["split"][rows])
        return [(self.splits[number], order[at]) for number, at in groups]

    def without(self, rows: Array, reason: str) -> "Ledger":
        numbers = self.split_numbers()
        numbers[rows] = DROPPED
        ledger = replace(self.changed(split=numbers), dropped=self.dropped + Counter({reason: len(rows)}))
        if self.rejects is None or reason not in _REJECTED or not len(rows):
            return ledger
        return ledger.with_rejects(reason, {name: self[name][rows] for name in PLACE_COLUMNS})

    def with_rejects(self, folder: str, places: dict[str, Array]) -> "Ledger":
        rejects = self.rejects or {}
        return replace(self, rejects=rejects | {folder: (*rejects.get(folder, ()), Blob.of(places))})

    def keys(self, name: str) -> tuple[Array, Arrow]:
        """Codes and values. Where the config has no such key, it is missing for all."""
        if name in self:
            return self[name], self[f"{name}_values"]
        return np.zeros(self.rows, np.int32), arrays.binary_of([keys.MISSING])

    def place(self, row: int) -> Place:
        path, record = self.unit.files[self["file"][row]].path, self.first_record + int(self["record"][row])
        return Place(path, record, int(self["offset"][row]) if self.read_options else None)

    def read_again(self, rows: Array, reuse: bool = False) -> Iterator[tuple[int, Batch, slice, Array]]:
        """The batches that hold these ascending rows. Each comes after its file's number, and before its share of
        `rows` and their rows in the batch."""
        if not len(rows):
            return
        files, offsets, sizes, crcs = (self[name][rows] for name in ("file", "offset", "size", "crc"))
        done = 0
        for span in self.unit.ranges:
            path, end = self.unit.files[span.file].path, int(np.searchsorted(files, span.file, "right"))
            try:
                for batch in self.batches(span, reuse) if done < end else ():
                    at = slice(done, done + int(np.searchsorted(offsets[done:end], batch.offsets[-1], "right")))
                    own = np.searchsorted(batch.offsets, offsets[at])
                    if not (np.array_equal(batch.crcs[own], crcs[at]) and np.array_equal(batch.sizes[own], sizes[at])):
                        raise changed(path)
                    if len(own):
                        yield span.file, replace(batch, first_record=batch.first_record + self.first_record), at, own
                    if (done := at.stop) == end:
                        break
            except DamageError:
                raise changed(path) from None
            if done != end:
                raise changed(path)

    def read_rows(self, rows: Array, stored: Rows) -> Iterator[tuple[Arrow, slice, Array]]:
        """Like `read_again`, where rows move as Arrow. A record's offset is then its row's number in its file."""
        assert self.read_options
        files, numbers, done = self["file"][rows], self["offset"][rows], 0
        for span in self.unit.ranges:
            file, end = self.unit.files[span.file], int(np.searchsorted(files, span.file, "right"))
            own, first = numbers[done:end], done
            file.require_unchanged(self.read_options.storage)
            for row, array in stored.read(self.read_options.storage, file, span, own) if len(own) else ():
                at = slice(done, done := first + int(np.searchsorted(own, row + len(array))))
                if at.stop > at.start:
                    yield array, at, numbers[at] - row
                if done == end:
                    break
            if done != end:
                raise changed(file.path)

    def batches(self, span: Range, reuse: bool = False) -> Iterator[Batch]:
        """All intact records of one range, dropped ones too."""
        if self.frames:
            yield Batch(self.frames.get(), self["offset"], self["size"], self["crc"], self["offset"])
        elif self.read_options:
            self.unit.files[span.file].require_unchanged(self.read_options.storage)
            yield from self.read_options.batches(self.unit.files[span.file], span, reuse)
