"""The first pass: checks every checksum, profiles every record, evaluates every rule once, and keeps a ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import DataError, Place, RebuildError, RowError
from tfrebuild.core.formats.batch import Batch, Damage, Reader
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Range, Reading, Unit
from tfrebuild.core.rules.probe import Shape, shape_of
from tfrebuild.core.rules.ruleset import KEY_COLUMNS, RuleSet
from tfrebuild.core.rules.view import View, features_to_decode
from tfrebuild.core.scan.blob import Blob
from tfrebuild.core.scan.elements import Failure, Stage
from tfrebuild.core.scan.findings import Findings
from tfrebuild.core.scan.histogram import Histogram
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.progress import Progress
from tfrebuild.core.scan.seams import Accepted, Scanned, Seam, stitch
from tfrebuild.core.schema.resolve import not_examples
from tfrebuild.core.schema.stats import Schema, merge_schemas, take_schema, with_stored
from tfrebuild.core.schema.stored import StoredColumn
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True, eq=False)
class Scan:
    reading: Reading
    rules: RuleSet | None = None  # without rules the ledger has no rows
    needs_features: bool = False
    whole_record_digests: bool = False
    widening: bool = False
    values: bool = False  # ranges, commonest values and image sizes
    count: str | None = None
    records_per_file: int | None = None  # to sample

    @property
    def shapes(self) -> dict[str, Shape]:
        if self.count:
            return {self.count: replace(shape_of(self.count, Schema(), {}), is_list=True)}
        return self.rules.shapes if self.rules is not None else {}

    def read(self, unit: Unit, progress: Progress) -> Scanned:
        scanner = _UnitScanner(self, progress, unit.number)
        seam, failure = Seam(unit, None, 0, 0, False), None
        ranges = []
        for span in unit.ranges:
            progress.check((Stage.SCAN, unit.number))
            reader = self.reading.reader(unit.files[span.file], span)
            try:
                scanner.read(span.file, unit.files[span.file], reader)
            except RebuildError as error:
                failure = Failure(error, (Stage.SCAN, unit.number))
            seam = Seam(unit, reader.start, reader.end, reader.records, failure is not None)
            ranges.append(Range(span.file, span.stop if reader.start is None else reader.start, span.stop))
            if failure:
                if not span.guess:
                    progress.failed_at(failure.rank)
                break
        split = unit.files[unit.ranges[0].file].split
        ledger = Ledger(replace(unit, ranges=tuple(ranges)), self.reading, (split,), failure=failure)
        ledger = replace(ledger, findings=Blob.pickled(scanner.findings()))
        return Scanned(seam, ledger if failure else scanner.filled(ledger))

    def stitch(self, seams: Iterable[Seam], progress: Progress) -> Iterator[Accepted]:
        return stitch(seams, lambda unit: self.read(unit, progress))

    def evaluate(self, ledger: Ledger, progress: Progress) -> Ledger:
        """Reads a ledger's records again, for rules that its own scan did not know."""
        rows = ledger.rows_in()
        unscanned = ledger.findings is None and not ledger.part
        scanner, kept = _UnitScanner(self, progress, ledger.unit.number, profile=unscanned), [rows[:0]]
        for number, batch, at, own in ledger.read_again(rows):
            progress.check()
            kept.append(rows[at][scanner.add(number, ledger.unit.files[number], batch, own)])
            if unscanned:
                scanner.end_file(number)
        rows = np.concatenate(kept)
        carried = {name: arrays.take(ledger[name], rows) for name in ledger.columns if not name.endswith("_values")}
        evaluated = scanner.filled(ledger).changed(**carried)
        if unscanned:
            return replace(evaluated, findings=Blob.pickled(scanner.findings()))
        return _with_foreign_dropped(evaluated, scanner.findings()) if scanner.damage else evaluated


def _with_foreign_dropped(ledger: Ledger, found: Findings) -> Ledger:
    if ledger.findings is None:
        return replace(ledger, dropped=ledger.dropped + Counter(damaged=found.damaged))
    before: Findings = ledger.findings.get()
    schema = replace(before.schema, records=before.schema.records - found.damaged, foreign=0, first_foreign=())
    file_records = before.file_records - Counter(file for file, _ in found.damage)
    return replace(ledger, findings=Blob.pickled(Findings(schema, file_records, before.damage + found.damage)))


class _UnitScanner:
    """Gathers one unit's findings and the columns of its ledger."""

    def __init__(self, scan: Scan, progress: Progress, unit: int, profile: bool = True) -> None:
        self._scan, self._progress, self._rank = scan, progress, (Stage.SCAN, unit)
        self._shapes = scan.shapes
        self._scanner = _native.Scanner(
            features_to_decode(self._shapes),
            profile=profile,
            values=scan.values,
            widening=scan.widening,
            digests=scan.whole_record_digests,
        )
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._rows = 0
        self._schema, self._histogram = Schema(), Histogram()
        self._file_records: Counter[int] = Counter()
        self._dropped: Counter[str] = Counter()
        self.damage: list[tuple[int, Damage]] = []
        self._foreign: list[tuple[int, int]] = []
        self._foreign_count = 0
        self._stored: dict[str, StoredColumn] = {}

    def findings(self) -> Findings:
        schema = replace(with_stored(self._schema, self._stored), foreign=self._foreign_count)
        return Findings(schema, self._file_records, self.damage, self._histogram)

    def filled(self, ledger: Ledger) -> Ledger:
        ledger = replace(ledger, rows=self._rows, dropped=ledger.dropped + self._dropped)
        while self._columns:
            name, parts = self._columns.popitem()
            columns = {name: arrays.concatenate(parts)}
            if name in KEY_COLUMNS:
                columns[name], columns[f"{name}_values"] = arrays.distinct(columns[name])
            ledger = ledger.changed(**columns)
        return ledger

    def read(self, number: int, file: InputFile, reader: Reader) -> None:
        most, counted = self._scan.records_per_file, 0
        try:
            for item in reader:
                self._progress.check(self._rank)
                if isinstance(item, Damage):
                    if not self._scan.reading.recover:
                        raise item.error()
                    self.damage.append((number, item))
                else:
                    batch = item if most is None else item.select(slice(most - self._file_records[number]))
                    self._progress.count("records_read", len(batch))
                    self._note_places(number, batch, self.add(number, file, batch))
                self._progress.count("bytes_surveyed", reader.stored_bytes_read - counted)
                counted = reader.stored_bytes_read
                if most is not None and self._file_records[number] >= most:
                    break
        finally:
            self.end_file(number)

    def end_file(self, number: int) -> None:
        seen = take_schema(self._scanner, number, self._file_records[number], self._foreign)
        self._schema, self._foreign = merge_schemas(self._schema, seen), []

    def add(self, number: int, file: InputFile, whole: Batch, chosen: Array | None = None) -> Array:
        """Scans the batch, or its chosen rows. Returns which of those pass."""
        batch = whole if chosen is None else whole.select(chosen)

        def place(row: int) -> Place:
            return whole.place(file.path, row if chosen is None else int(chosen[row]))

        try:
            decoded, foreign, digests = self._scanner.scan(batch.data, batch.starts, batch.first_record)
        except _native.LimitError as error:
            raise DataError(f"{file.path}: {error}.\nNames that hold data belong in a feature's values.") from None
        self._file_records[number] += len(batch)
        for name, (stored, _) in batch.stored.items():
            self._stored[name] = self._stored[name] + stored if name in self._stored else stored
        rows = np.arange(len(batch))
        if len(foreign) and not self._scan.needs_features:
            self._foreign_count += len(foreign)
            self._foreign += [
                (p.record, p.offset or 0) for p in map(place, foreign[: 100 - len(self._foreign)].tolist())
            ]
        elif len(foreign):
            if not self._scan.reading.recover:
                raise not_examples(place(int(foreign[0])), "for this job to read")
            self.damage += [(number, not_an_example(place(row), int(batch.sizes[row]))) for row in foreign.tolist()]
            self._file_records[number] -= len(foreign)
            rows = np.delete(rows, foreign)
        view, rules = View(batch, file, self._shapes, decoded), self._scan.rules
        if self._scan.count:
            self._histogram += Histogram.of(view, self._scan.count)
        if rules is None:
            return rows[:0]
        try:
            rows = rules.passing(view, rows, self._dropped)
            columns = rules.columns(view, rows)
        except RowError as error:
            raise DataError(error.message, place(error.row)) from None
        if self._scan.whole_record_digests:
            columns["digest"] = digests.reshape(-1, 16)[rows].reshape(-1)
        self._append(columns)
        self._rows += len(rows)
        return rows

    def _note_places(self, number: int, batch: Batch, rows: Array) -> None:
        if self._scan.rules is not None:
            self._append({"file": np.full(len(rows), number, np.uint32), "record": rows + batch.first_record})
            self._append({"offset": batch.offsets[rows], "size": batch.sizes[rows], "crc": batch.crcs[rows]})

    def _append(self, columns: dict[str, Any]) -> None:
        for name, column in columns.items():
            self._columns[name].append(column)


def not_an_example(place: Place, size: int | None = None) -> Damage:
    offset = place.offset or 0
    cause = "the checksums hold, but this is no Example"
    return Damage(place.path, place.record, offset, size and offset + size, cause, 1, True, size)
