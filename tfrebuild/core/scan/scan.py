"""The first pass: checks every checksum, profiles every record, evaluates every rule once, and keeps a ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import DataError, RebuildError, RowError
from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import Range, Source, Unit
from tfrebuild.core.rules.probe import shape_of
from tfrebuild.core.rules.ruleset import KEY_COLUMNS, RuleSet
from tfrebuild.core.rules.view import View, features_to_decode
from tfrebuild.core.scan.histogram import Histogram
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.schema.resolve import not_examples
from tfrebuild.core.schema.stats import Schema, merge_schemas, shifted, take_schema
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Findings:
    """What a survey learns apart from the ledger. Merging is associative and commutative."""

    schema: Schema = field(default_factory=Schema)
    file_records: Counter[int] = field(default_factory=Counter)  # intact ones
    dropped: Counter[str] = field(default_factory=Counter)
    damage: tuple[tuple[int, Damage], ...] = ()  # with the file's number
    histogram: Histogram = field(default_factory=Histogram)

    @property
    def read(self) -> int:
        return self.schema.records + self.dropped["damaged"]

    def damage_in_order(self) -> list[Damage]:
        return [damage for _, damage in sorted(self.damage, key=lambda item: (item[0], item[1].offset))]


def merge_findings(parts: Iterable[Findings]) -> Findings:
    schema, histogram = Schema(), Histogram()
    file_records: Counter[int] = Counter()
    dropped: Counter[str] = Counter()
    damage: list[tuple[int, Damage]] = []
    for part in parts:
        schema, histogram = merge_schemas(schema, part.schema), histogram + part.histogram
        file_records.update(part.file_records)
        dropped.update(part.dropped)
        damage += part.damage
    return Findings(schema, file_records, dropped, tuple(damage), histogram)


@dataclass(frozen=True)
class Seam:
    """Where a range really began and ended, to be checked against its neighbours."""

    unit: Unit
    start: int | None
    end: int
    records: int
    failed: bool


@dataclass(frozen=True)
class Surveyed:
    seam: Seam
    findings: Findings
    ledger: Ledger | None
    failure: RebuildError | None

    def starting_at(self, record: int) -> "Surveyed":
        """Corrects record numbers, once it is known how many records the file has before this range."""
        if not record:
            return self
        damage = tuple((file, replace(span, record=span.record + record)) for file, span in self.findings.damage)
        findings = replace(self.findings, schema=shifted(self.findings.schema, record), damage=damage)
        failure = self.failure
        if failure and failure.place:
            failure = type(failure)(failure.message, replace(failure.place, record=failure.place.record + record))
        return Surveyed(self.seam, findings, self.ledger and replace(self.ledger, first_record=record), failure)


@dataclass(frozen=True)
class Survey:
    source: Source
    rules: RuleSet | None = None  # without rules there is no ledger
    needs_features: bool = False
    whole_record_digests: bool = False
    widening: bool = False
    values: bool = False  # ranges, commonest values and image sizes
    count: str | None = None
    records_per_file: int | None = None  # to sample

    def run(self, unit: Unit, work: Workspace) -> Surveyed:
        """Expected failures come back as data: a range that guessed its start wrongly may not really have failed."""
        surveyor = Surveyor(self, work, unit.number)
        seam, failure = Seam(unit, None, 0, 0, False), None
        ranges = []
        for span in unit.ranges:
            reader = self.source.reader(span)
            try:
                surveyor.read(span.file, reader)
            except RebuildError as error:
                failure = error
            seam = Seam(unit, reader.start, reader.end, reader.records, failure is not None)
            ranges.append(Range(span.file, span.stop if reader.start is None else reader.start, span.stop))
            if failure:
                break
        split = self.source.dataset.files[unit.ranges[0].file].split
        ledger = surveyor.ledger(split, tuple(ranges)) if self.rules is not None and not failure else None
        return Surveyed(seam, surveyor.findings, ledger, failure)


def stitch(seams: Iterable[Seam], rescan: Callable[[Unit], Surveyed]) -> Iterator[tuple[int, int, Surveyed | None]]:
    """Accepts each range of one file if it began where the one before ended, and has it read again otherwise.

    Yields the unit's number, its first record's number, and the new result if there is one.
    """
    expected, records, next_start = 0, 0, 0
    for seam in sorted(seams, key=lambda seam: seam.unit.number):
        span, again = seam.unit.ranges[0], None
        if span.start != next_start:
            return  # a range was abandoned, after a failure elsewhere
        if span.guess and seam.start != (expected if expected < span.stop else None):
            again = rescan(replace(seam.unit, ranges=(Range(span.file, expected, span.stop),)))
            seam = again.seam
        yield seam.unit.number, records, again
        if seam.failed:
            return
        expected, records, next_start = expected if seam.start is None else seam.end, records + seam.records, span.stop


class Surveyor:
    """Gathers one unit's findings and ledger."""

    def __init__(self, survey: Survey, work: Workspace, unit: int) -> None:
        self._survey, self._work, self._unit = survey, work, unit
        self._shapes = survey.rules.shapes if survey.rules is not None else {}
        if survey.count:
            self._shapes = {survey.count: replace(shape_of(survey.count, Schema(), {}), is_list=True)}
        self._scanner = _native.Scanner(
            features_to_decode(self._shapes),
            profile=True,
            values=survey.values,
            widening=survey.widening,
            digests=survey.whole_record_digests,
        )
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._rows = 0
        self._schema, self._histogram = Schema(), Histogram()
        self._file_records: Counter[int] = Counter()
        self._dropped: Counter[str] = Counter()
        self._damage: list[tuple[int, Damage]] = []
        self._foreign: list[tuple[int, int]] = []
        self._foreign_count = 0

    @property
    def findings(self) -> Findings:
        schema = replace(self._schema, foreign=self._foreign_count)
        return Findings(schema, self._file_records, self._dropped, tuple(self._damage), self._histogram)

    def read(self, number: int, items: Iterable[Batch | Damage], file: InputFile | None = None) -> None:
        file, counted = file or self._survey.source.dataset.files[number], 0
        most = self._survey.records_per_file
        try:
            for item in items:
                self._work.check(self._unit)
                if isinstance(item, Damage):
                    self._damaged(number, item)
                else:
                    self._add(
                        number, file, item if most is None else item.select(slice(most - self._file_records[number]))
                    )
                position = getattr(items, "stored_bytes_read", 0)
                self._work.count("bytes_surveyed", position - counted)
                counted = position
                if most is not None and self._file_records[number] >= most:
                    break
        except _native.LimitError as error:
            raise DataError(f"{file.path}: {error}.\nNames that hold data belong in a feature's values.") from None
        finally:
            seen = take_schema(self._scanner, number, self._file_records[number], self._foreign)
            self._schema, self._foreign = merge_schemas(self._schema, seen), []

    def ledger(self, split: str, ranges: tuple[Range, ...]) -> Ledger:
        columns = {}
        while self._columns:
            name, parts = self._columns.popitem()
            column = arrays.concatenate(parts)
            if name in KEY_COLUMNS:
                column, values = arrays.distinct(column)
                columns[f"{name}_values"] = self._work.put(values)
            columns[name] = self._work.put(column)
        return Ledger(self._unit, self._rows, (split,), columns, ranges)

    def _damaged(self, number: int, damage: Damage) -> None:
        if not self._survey.source.recover:
            raise damage.error()
        self._damage.append((number, damage))
        self._dropped["damaged"] += damage.lost

    def _add(self, number: int, file: InputFile, batch: Batch) -> None:
        decoded, foreign, digests = self._scanner.scan(batch.data, batch.starts, batch.first_record)
        self._file_records[number] += len(batch)
        self._work.count("records_read", len(batch))
        rows = np.arange(len(batch))
        if len(foreign) and self._set_aside(number, file, batch, foreign):
            rows = np.delete(rows, foreign)
        view, rules = View(batch, file, self._shapes, decoded), self._survey.rules
        if self._survey.count:
            self._histogram += Histogram.of(view, self._survey.count)
        if rules is None:
            return
        try:
            rows = rules.passing(view, rows, self._dropped)
            columns = rules.columns(view, rows)
        except RowError as error:
            raise DataError(error.message, batch.place(file.path, error.row)) from None
        if self._survey.whole_record_digests:
            columns["digest"] = digests.reshape(-1, 16)[rows].reshape(-1)
        columns["file"], columns["record"] = np.full(len(rows), number, np.uint32), rows + batch.first_record
        columns["offset"], columns["size"], columns["crc"] = batch.offsets[rows], batch.sizes[rows], batch.crcs[rows]
        for name, column in columns.items():
            self._columns[name].append(column)
        self._rows += len(rows)

    def _set_aside(self, number: int, file: InputFile, batch: Batch, foreign: Array) -> bool:
        """Notes records that are no Examples. Returns whether they are dropped."""
        if not self._survey.needs_features:
            self._foreign_count += len(foreign)
            places = [batch.place(file.path, row) for row in foreign[: 100 - len(self._foreign)].tolist()]
            self._foreign += [(place.record, place.offset or 0) for place in places]
            return False
        for row in foreign.tolist():
            place = batch.place(file.path, row)
            if not self._survey.source.recover:
                raise not_examples(place, "for this job to read")
            self._damaged(
                number, not_an_example(place.path, place.record, int(batch.offsets[row]), int(batch.sizes[row]))
            )
        self._file_records[number] -= len(foreign)
        return True


def not_an_example(path: str, record: int, offset: int, size: int | None = None) -> Damage:
    return Damage(path, record, offset, size and offset + size, "the checksums hold, but this is no Example", 1, True)
