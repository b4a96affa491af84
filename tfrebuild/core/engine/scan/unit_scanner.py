"""One unit's batches, from bytes to findings and the columns of a ledger."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.elements import Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import PLACE_COLUMNS, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import Trail
from tfrebuild.core.engine.passes.ledger_pass import LedgerPass
from tfrebuild.core.engine.passes.record_pass import Pass
from tfrebuild.core.engine.profile.request import Profile, ProfileRequest
from tfrebuild.core.engine.scan.small_files import JoinedFiles, NotAlike, joined_files
from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.view import View, features_to_decode
from tfrebuild.core.formats.batch import Batch, Damage, Reader, not_an_example
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.core.records.every_feature import parts_of
from tfrebuild.core.records.resolve import not_examples
from tfrebuild.core.records.stats import FOREIGN_KEPT, take_files_schema, with_stored
from tfrebuild.core.records.stored import StoredColumn
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array


@dataclass(frozen=True, eq=False)
class ScanSettings:
    read_options: ReadOptions
    steps: Pass | None = None  # without a pass the ledger has no rows
    keeps_rejects: bool = False
    keeps_trail: bool = False
    needs_features: bool = False
    widening: bool = False
    values: bool = False  # ranges, commonest values and image sizes
    request: ProfileRequest = field(default_factory=ProfileRequest)
    records_per_file: int | None = None  # to sample
    without_passengers: ReadOptions | None = None  # how the scan itself reads, if it can leave those unread

    @property
    def holds_gil(self) -> bool:
        return self.steps is not None and self.steps.calls_files

    @property
    def can_join_files(self) -> bool:
        """Whether nothing that it asks of a record depends on the record's file."""
        request = self.request
        origins = set().union(
            self.steps.origins if self.steps else (), *(r.origins for r in request.counts.values() if r)
        )
        return not (self.records_per_file or request.only or request.of_every_feature or origins - {"_split"})

    @property
    def shapes(self) -> dict[str, Shape]:
        return self.steps.shapes if self.steps is not None else self.request.counted_shapes


class UnitScanner:
    """Gathers one unit's findings and the columns of its ledger."""

    def __init__(self, scan: ScanSettings, progress: Progress, unit: int) -> None:
        self._scan = scan
        self._progress = progress
        self._rank = (Stage.SCAN, unit)
        self._shapes = scan.shapes
        self._viewed = features_to_decode(self._shapes)
        self._decoded = list(dict.fromkeys([*self._viewed, *scan.request.likely]))
        self._scanner = _native.Scanner(self._decoded, profile=True, values=scan.values, widening=scan.widening)
        self._run = scan.steps and LedgerPass(scan.steps, partial(progress.check, self._rank))
        self._places: list[dict[str, Array]] = []
        self._profile = Profile()
        self._file_records: Counter[int] = Counter()
        self.damage: list[tuple[int, Damage]] = []
        self._foreign: list[tuple[int, int, int]] = []
        self._foreign_count = 0
        self._stored: dict[str, StoredColumn] = {}

    def scan_stats(self) -> ScanStats:
        """To be asked once."""
        schema = with_stored(take_files_schema(self._scanner, self._file_records), self._stored)
        schema = replace(schema, foreign=self._foreign_count, first_foreign=tuple(self._foreign))
        return ScanStats(schema, self._file_records, self.damage, self._profile)

    def filled(self, ledger: Ledger) -> Ledger:
        if self._scan.keeps_trail:
            ledger = replace(ledger, trail=Trail({}))
        if not self._run or not self._places:
            return ledger
        places = {name: np.concatenate([part.pop(name) for part in self._places]) for name in list(self._places[0])}
        ledger = replace(ledger, rows=len(places["file"]), rejects=() if self._scan.keeps_rejects else None)
        ledger = ledger.changed(**places)
        if ledger.trail:
            ledger = ledger.with_trail(Trail(ledger.columns))
        return self._run.result(ledger, np.arange(ledger.rows), forgets_dropped=True)

    def read(self, number: int, file: InputFile, reader: Reader) -> None:
        most = self._scan.records_per_file
        counted = 0
        try:
            for item in reader:
                self._progress.check(self._rank)
                if isinstance(item, Damage):
                    if not self._scan.read_options.recover:
                        raise item.error()
                    self.damage.append((number, item))
                else:
                    first = slice(None if most is None else most - self._file_records[number])
                    chosen = self._scan.request.passing(item, file)[first] if self._scan.request.only else None
                    batch = item if most is None or chosen is not None else item.select(first)
                    self._progress.count("records_read", len(batch))
                    self.add(number, file, batch, chosen)
                self._progress.count("bytes_surveyed", reader.stored_bytes_read - counted)
                counted = reader.stored_bytes_read
                if most is not None and self._file_records[number] >= most:
                    break
        finally:
            self.end_file(number)

    def read_joined(self, unit: Unit) -> None:
        """Like `read` for each of the unit's small files. It raises `NotAlike`, or an error that may name another."""
        first = unit.ranges[0].file
        for batch in joined_files(self._scan.read_options, unit):
            self._progress.check(self._rank)
            self.add(first, unit.files[first], batch)
        self._progress.count("records_read", self._file_records.total())
        self._progress.count("bytes_surveyed", sum(file.to_read.size for file in unit.files.values()))

    def end_file(self, number: int) -> None:
        self._scanner.end_file(number)

    def add(self, number: int, file: InputFile, whole: Batch, chosen: Array | None = None) -> None:
        """Scans the batch, or its chosen rows."""
        batch = whole if chosen is None else whole.select(chosen)
        files = whole.files if isinstance(whole, JoinedFiles) else ()

        def place(row: int) -> Place:
            return whole.place(file, row if chosen is None else int(chosen[row]))

        try:
            decoded, foreign, _ = self._scanner.scan(batch.data, batch.starts, batch.first_record, files)
        except _native.LimitError as error:
            raise DataError(f"{file.path}: {error}.\nNames that hold data belong in a feature's values.") from None
        if files and (len(foreign) or any(len(kinds) > 1 for kinds, *_ in decoded)):
            raise NotAlike
        self._file_records.update(dict(files) or {number: len(batch)})
        for name, (stored, _) in batch.stored.items():
            self._stored[name] = self._stored[name] + stored if name in self._stored else stored
        rows = np.arange(len(batch))
        if len(foreign) and not self._scan.needs_features:
            self._foreign_count += len(foreign)
            first = map(place, foreign[: FOREIGN_KEPT - len(self._foreign)].tolist())
            self._foreign += [(number, each.record, each.offset or 0) for each in first]
        elif len(foreign):
            if not self._scan.read_options.recover:
                raise not_examples(place(int(foreign[0])), "for this job to read")
            self.damage += [(number, not_an_example(place(row), int(batch.sizes[row]))) for row in foreign.tolist()]
            self._file_records[number] -= len(foreign)
            rows = np.delete(rows, foreign)
        view = View(batch, file, self._shapes, decoded[: len(self._viewed)])
        contents = self._answer(number, view, decoded, place)
        if self._run:
            self._places.append(_places(number, batch) | ({} if contents is None else {"content": contents}))
            self._run.add(self._run.begin(view, rows, place, (file.split,)))

    def _answer(self, file: int, view: View, decoded: list[Any], place: Callable[[int], Place]) -> Array | None:
        """Returns the hashes of the records' contents, if they are asked for."""
        request = self._scan.request
        batch = view.batch
        try:
            self._profile.count(request, view)
        except RowError as error:
            raise error.located(place) from None
        if not request.of_every_feature:
            return None
        features = filter(request.asks_about, dict.fromkeys([*self._scanner.names(), *(request.expected or ())]))
        known = {f: column for f, column in zip(self._decoded, decoded, strict=True) if request.asks_about(f)}
        parts = parts_of(batch.data, batch.starts, features, known, batch.exact)
        contents = self._profile.observe(request, parts, file, batch, view.file.split)
        return contents if request.contents else None


def _places(number: int, batch: Batch) -> dict[str, Array]:
    rows = np.arange(len(batch))
    if isinstance(batch, JoinedFiles):
        files, records = batch.files_and_records(rows)
    else:
        files = np.full(len(rows), number, np.uint32)
        records = rows + batch.first_record
    return dict(zip(PLACE_COLUMNS, (files, records, batch.offsets, batch.sizes, batch.crcs), strict=True))
