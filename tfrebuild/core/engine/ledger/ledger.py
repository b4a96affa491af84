"""The ledger: a few bytes for each record of one unit. Every decision is made on it, and it holds no record.

Its columns have one row for each record, in order. Only one named `NAME_values` differs: `NAME` has codes into it.

  file, record, piece     the record's place in the input, which seeds act on; `piece` tells its pieces apart
  traced_record           after a batched `map`, the record that it really comes from; inverted if that is a guess
  offset, size, crc       where its bytes are, and how to recognise them
  full_size, full_hash    the same with its passengers, but only while a `map` makes parts of them
  part, stored_offset     once a step has rewritten it: which of `parts` it is in, and its offset in the input
  split                   a number in `splits`, or DROPPED; absent while all are in the first
  copies                  absent means 1
  computed                a small record of the features that steps gave it
  computed_part, ...      where a bulky one is, in `computed_parts`
  original                a digest of the record as it was read, where the input holds copies
  learnt_2                the key by which the step with that id learnt its figures, for a later split to check
  3.key, ...              what the step with that id will decide by
  origin                  see `trail.py`
  tally_key, ...          see `engine/selection/key_tally.py`
"""

import posixpath
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, Rank, Stage
from tfrebuild.core.engine.ledger.stats import ScanStats, merge_stats
from tfrebuild.core.engine.ledger.trail import EXPLAINED, Note, Trail, identities_of
from tfrebuild.core.errors import Place, RebuildError
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

DROPPED = -1
OTHER_INPUT = -1  # the branch of the ledgers of a dataset that is only compared with
PLACE_COLUMNS = ("file", "record", "offset", "size", "crc")
PART_COLUMNS = ("part", "offset", "size", "crc")
# What it takes to read records as they are now, and to say where they come from.
READING_COLUMNS = (
    *PLACE_COLUMNS,
    *("traced_record", "full_size", "full_hash", "part", "stored_offset", "split", "copies", "written_weight"),
    *("computed", *(f"computed_{name}" for name in PART_COLUMNS)),
)
# The columns whose keys are stored as codes, by the last word of their names.
_KEY_COLUMNS = ("key", "by", "hash", "stratum", "group", "labels")
# The reasons for which `output.rejects` keeps nothing: such a record is as good as those that stay.
_NOT_REJECTED = ("sample", "resample", "key_missing", "merged")

LedgerId: TypeAlias = tuple[int, int]  # in the records' order


class CountOf(NamedTuple):
    step: int  # its number in the config
    what: str  # a reason for dropping records, or `copies`, `made`, `merged` or `items_dropped`
    rule: str = ""  # of a named filter


@dataclass(frozen=True)
class Rejected(Element):
    folder: str  # with the split at its end
    parts: tuple[InputFile, ...]
    float64: tuple[FeatureId, ...]
    table: Blob  # where the records are


@dataclass(frozen=True)
class Ledger(Element):
    unit: Unit  # with the ranges that were really read
    read_options: ReadOptions
    splits: tuple[str, ...]
    rows: int = 0
    columns: dict[str, Blob] = field(default_factory=dict)
    branch: int = 0  # tells apart the ledgers that have one unit's number
    first_record: int = 0  # to add to the column `record`
    frames: Blob | None = None  # the records themselves, only if they came from a user's own transform
    held: Batch | None = None  # or within the task that has just read them all; the column `row` points into it
    parts: tuple[InputFile, ...] = ()
    computed_parts: tuple[InputFile, ...] = ()
    replaced: tuple[FeatureId, ...] = ()  # the stored features that computed ones hide, or that a step dropped
    recomputed: tuple[FeatureId, ...] = ()  # those that are hidden in `computed_parts` too
    float64: tuple[FeatureId, ...] = ()  # that the stored records carry; see records/carrying.py
    stats: tuple[Blob, ...] = ()  # each a ScanStats
    step: int = 0  # the number of the step that is deciding
    counts: Counter[CountOf] = field(default_factory=Counter)
    rejects: tuple[Rejected, ...] | None = None  # None unless they are kept
    part_names: dict[str, bool] = field(default_factory=dict)  # of all that it used, and whether each was found made
    warnings: tuple[str, ...] = ()
    documents: dict[str, Blob] = field(default_factory=dict)  # to publish beside the shards, by path
    trail: Trail | None = None
    failure: Failure | None = None  # later steps leave such a ledger as it is

    @property
    def id(self) -> LedgerId:
        return self.unit.number, self.branch

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].get()

    def get(self, name: str) -> Any:
        return self.columns[name].get() if name in self.columns else None

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def changed(self, *discarded: str, **columns: Any) -> "Ledger":
        gone = {*discarded, *(f"{name}_values" for name in discarded)}
        kept = {name: blob for name, blob in self.columns.items() if name not in gone}
        return replace(self, columns=kept | {name: Blob.of(value) for name, value in columns.items()})

    def with_columns(self, columns: Mapping[str, Any], rows: Array | None = None) -> "Ledger":
        """The columns have a value for each of `rows`, or for all. Any other row gets one that means nothing."""
        stored = {}
        for name, column in columns.items():
            if name.rpartition(".")[2] in _KEY_COLUMNS:
                is_list = pa.types.is_list(column.type)
                codes, values = arrays.distinct(column.flatten() if is_list else column)
                column = (
                    arrays.nest(arrays.to_arrow(codes), arrays.offsets_of(arrays.lengths_of(column)))
                    if is_list
                    else codes
                )
                stored[f"{name}_values"] = values
            stored[name] = column if rows is None else arrays.scattered(column, rows, self.rows)
        return self.changed(**stored)

    def taken(self, rows: Array, names: Iterable[str] | None = None) -> "Ledger":
        """With these rows, which may repeat, of these columns or of all."""
        blobs = {name: self.columns[name] for name in (self.columns if names is None else names) if name in self}
        taken = {name: blob.taken(rows) for name, blob in blobs.items() if not name.endswith("_values")}
        return replace(self, rows=len(rows), columns=blobs | taken)

    def bare(self) -> "Ledger":
        """Without what it only takes along to the plan."""
        return replace(
            self, stats=(), counts=Counter(), rejects=None, part_names={}, warnings=(), documents={}, trail=None
        )

    def after(self, change: Callable[["Ledger"], "Ledger"], rank: Rank | None = None) -> "Ledger":
        """The changed ledger, or this one with the failure that the change met."""
        try:
            return self if self.failure or not self.has_records else change(self)
        except RebuildError as error:
            return replace(self, failure=Failure(error, rank or (Stage.STEPS, self.step, self.unit.number)))

    @property
    def has_passengers(self) -> bool:
        return bool(self.read_options.conversion.passengers)

    @property
    def has_records(self) -> bool:
        return bool(self.rows) and ("split" not in self or bool((self["split"] != DROPPED).any()))

    def split_numbers(self) -> Array:
        return np.array(self["split"]) if "split" in self else np.zeros(self.rows, np.int16)

    def rows_in(self, splits: Container[str] | None = None) -> Array:
        """The records that are still there, in these splits or in any."""
        wanted = np.array([splits is None or name in splits for name in self.splits] + [False])
        if "split" in self:
            return np.flatnonzero(wanted[self["split"]])
        return np.arange(self.rows if wanted[0] else 0)

    def copies_of(self, rows: Array) -> Array:
        return np.asarray(self["copies"][rows], np.int64) if "copies" in self else np.ones(len(rows), np.int64)

    def pieces(self) -> Array:
        return np.array(self["piece"]) if "piece" in self else np.zeros(self.rows, np.uint64)

    def traced_records(self) -> Array:
        return np.array(self["traced_record" if "traced_record" in self else "record"], np.int64)

    def records_of(self, rows: Array) -> Array:
        """The number in its file of the record that each comes from, or may come from."""
        numbers = self.traced_records()[rows]
        return np.asarray(np.maximum(numbers, ~numbers) + self.first_record)

    def by_split(self, rows: Array, column: str = "split") -> list[tuple[str, Array | slice]]:
        """Each split's share of `rows`, as indexes into `rows`."""
        if len(self.splits) == 1:
            return [(self.splits[0], slice(None))] if len(rows) else []
        order, groups = arrays.group_rows(self[column][rows])
        return [(self.splits[number], order[at]) for number, at in groups]

    def counting(self, what: str, amount: int, rule: str = "") -> "Ledger":
        counts = self.counts.copy()
        counts[CountOf(self.step, what, rule)] += int(amount)
        return replace(self, counts=counts)

    def without(self, rows: Array, reason: str, rule: str = "", matched: Array | None = None) -> "Ledger":
        """Drops these records with all their copies. `matched` are the `identities` of those that they lost to."""
        if not len(rows):
            return self
        noted = self.rejecting(rows, reason, rule).noting(rows, reason, rule, matched)
        return noted.counting(reason, self.copies_of(rows).sum(), rule).hiding(rows)

    def hiding(self, rows: Array) -> "Ledger":
        numbers = self.split_numbers()
        numbers[rows] = DROPPED
        return self.changed(split=numbers)

    def rejecting(self, rows: Array, reason: str, rule: str = "") -> "Ledger":
        if self.rejects is None or reason in _NOT_REJECTED:
            return self
        table = {name: self[name][rows] for name in (*PLACE_COLUMNS, "part") if name in self}
        added = (
            Rejected(
                posixpath.join(reason, rule, split),
                self.parts,
                self.float64,
                Blob.of({name: column[at] for name, column in table.items()}),
            )
            for split, at in self.by_split(rows)
        )
        return replace(self, rejects=(*self.rejects, *added))

    def noting(self, rows: Array, reason: str, rule: str = "", matched: Array | None = None) -> "Ledger":
        """Tells the trail why these rows go."""
        if self.trail is None or not len(rows):
            return self
        note = Note(
            self.step, reason, rule, Blob.of(self["origin"][rows]), None if matched is None else Blob.of(matched)
        )
        return replace(self, trail=replace(self.trail, notes=(*self.trail.notes, note)))

    def with_trail(self, trail: Trail) -> "Ledger":
        """Its rows become the origins."""
        return replace(self.changed(origin=np.arange(self.rows, dtype=np.int32)), trail=trail)

    def as_read(self) -> "Ledger":
        """The origins of a ledger that the scan made, before any step."""
        assert self.trail is not None
        rows = self.trail.first["file"].size // 4 if self.trail.first else 0
        split = self.unit.files[self.unit.ranges[0].file].split
        first = Ledger(self.unit, self.read_options, (split,), rows, self.trail.first, first_record=self.first_record)
        return first.with_trail(self.trail)

    def remembering(self, step: int | None) -> "Ledger":
        """Keeps the records that are to be explained as they are now, before the step with this id."""
        if self.trail is None or self.trail.interest is None:
            return self
        rows = self.rows_in()
        rows = rows[self.trail.interest_in(self["origin"][rows]) == EXPLAINED]
        snapshots = [(step, self.bare().taken(rows))] if len(rows) else []
        return replace(self, trail=replace(self.trail, snapshots=(*self.trail.snapshots, *snapshots)))

    def identities(self, rows: Array) -> Array:
        """Which record of the input each row is, or is made of."""
        return self.origin_identities(self["origin"][rows])

    def origin_identities(self, origins: Array) -> Array:
        assert self.trail is not None
        if not len(origins):
            return np.empty((0, 3), np.int64)
        first = {name: blob.get()[origins] for name, blob in self.trail.first.items() if name not in ("size", "crc")}
        if "identity" in first:
            return np.asarray(first["identity"])
        numbers = sorted(self.unit.files)
        paths = [self.unit.files[number].path for number in numbers]
        files = np.searchsorted(numbers, first["file"])
        return identities_of(paths, files, first["record"] + self.first_record, first["offset"])

    def with_stats(self, stats: ScanStats) -> "Ledger":
        return replace(self, stats=(*self.stats, Blob.pickled(stats)))

    def merged_stats(self) -> ScanStats:
        return self.stats[0].get() if len(self.stats) == 1 else merge_stats(blob.get() for blob in self.stats)

    def keys(self, name: str) -> tuple[Array, Arrow]:
        """Codes and values. Where the config has no such key, it is missing for all."""
        if name in self:
            return self[name], self[f"{name}_values"]
        return np.zeros(self.rows, np.int32), arrays.binary_of([keys.MISSING])

    def place(self, row: int) -> Place:
        file = self.unit.files[self["file"][row]]
        record = int(self.records_of(np.array([row]))[0])
        column = "stored_offset" if self.parts else "offset"
        has_offset = column in self and self.unit.ranges[0].stop
        return file.place(record, int(self[column][row])) if has_offset else Place(file.path, record)
