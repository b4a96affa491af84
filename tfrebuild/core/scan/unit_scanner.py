"""One unit's batches, from bytes to findings and the columns of a ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core.edits.columns import encoded
from tfrebuild.core.edits.computed import Computing
from tfrebuild.core.edits.join import KeyedTable
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.formats.batch import Batch, Damage, Reader
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.core.profile.request import Profile, ProfileRequest
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.ruleset import KEY_COLUMNS, RuleSet
from tfrebuild.core.rules.view import View, features_to_decode
from tfrebuild.core.scan.ledger import PLACE_COLUMNS, Ledger
from tfrebuild.core.scan.small_files import JoinedFiles, NotAlike, joined_files
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.every_feature import parts_of
from tfrebuild.core.schema.resolve import not_examples
from tfrebuild.core.schema.stats import FOREIGN_KEPT, FeatureId, Schema, take_files_schema, with_stored
from tfrebuild.core.schema.stored import StoredColumn
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True, eq=False)
class ScanSettings:
    read_options: ReadOptions
    rules: RuleSet | None = None  # without rules the ledger has no rows
    computing: Computing | None = None
    excluded_tables: Sequence[KeyedTable] = ()
    keeps_rejects: bool = False
    needs_features: bool = False
    whole_record_digests: bool = False
    widening: bool = False
    values: bool = False  # ranges, commonest values and image sizes
    request: ProfileRequest = field(default_factory=ProfileRequest)
    records_per_file: int | None = None  # to sample
    holds_gil: bool = False  # it calls Python functions that another process could load too

    @property
    def can_join_files(self) -> bool:
        """Whether nothing that it asks of a record depends on the record's file."""
        request = self.request
        rules = (*(self.rules or ()), *filter(None, request.counts.values()))
        others = self.computing, self.excluded_tables, self.records_per_file, request.only, request.of_every_feature
        return not any(others) and not any(rule.origins - {"_split"} for rule in rules)

    @property
    def shapes(self) -> dict[str, Shape]:
        return self.rules.shapes if self.rules is not None else self.request.counted_shapes


class UnitScanner:
    """Gathers one unit's findings and the columns of its ledger."""

    def __init__(self, scan: ScanSettings, progress: Progress, unit: int, profile: bool = True) -> None:
        self._scan, self._progress, self._rank = scan, progress, (Stage.SCAN, unit)
        self._shapes = scan.shapes
        self._viewed = features_to_decode(self._shapes)
        self._decoded = list(dict.fromkeys([*self._viewed, *scan.request.likely]))
        self._scanner = _native.Scanner(
            self._decoded,
            profile=profile,
            values=scan.values,
            widening=scan.widening,
            digests=scan.whole_record_digests and not scan.computing,
        )
        self._profiles, self._computed_scanner = profile, _native.Scanner([], profile=True, widening=True)
        self._edited, self._computed_records = EditStats(), Counter[int]()
        self._rejects: dict[str, list[dict[str, Array]]] = defaultdict(list)
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._rows = 0
        self._profile = Profile()
        self._file_records: Counter[int] = Counter()
        self._dropped: Counter[str] = Counter()
        self.damage: list[tuple[int, Damage]] = []
        self._foreign: list[tuple[int, int, int]] = []
        self._foreign_count = 0
        self._stored: dict[str, StoredColumn] = {}

    def scan_stats(self) -> ScanStats:
        """To be asked once."""
        schema = take_files_schema(self._scanner, self._file_records) if self._profiles else Schema()
        first_foreign = tuple(self._foreign) if self._profiles else ()
        schema = replace(with_stored(schema, self._stored), foreign=self._foreign_count, first_foreign=first_foreign)
        if self._computed_records.total():
            self._edited.computed = take_files_schema(self._computed_scanner, self._computed_records)
        return ScanStats(schema, self._file_records, self.damage, self._profile, self._edited)

    def filled(self, ledger: Ledger) -> Ledger:
        ledger = replace(ledger, rows=self._rows, dropped=ledger.dropped + self._dropped)
        ledger = replace(ledger, rejects={}) if self._scan.keeps_rejects else ledger
        for folder, parts in self._rejects.items():
            ledger = ledger.with_rejects(
                folder, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            )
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
                    if not self._scan.read_options.recover:
                        raise item.error()
                    self.damage.append((number, item))
                else:
                    first = slice(None if most is None else most - self._file_records[number])
                    chosen = self._scan.request.passing(item, file)[first] if self._scan.request.only else None
                    batch = item if most is None or chosen is not None else item.select(first)
                    self._progress.count("records_read", len(batch))
                    self._append_places(number, batch, self.add(number, file, batch, chosen))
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
            self._append_places(first, batch, self.add(first, unit.files[first], batch))
        self._progress.count("records_read", self._file_records.total())
        self._progress.count("bytes_surveyed", sum(file.to_read.size for file in unit.files.values()))

    def end_file(self, number: int) -> None:
        self._scanner.end_file(number)
        self._computed_scanner.end_file(number)

    def add(self, number: int, file: InputFile, whole: Batch, chosen: Array | None = None) -> Array:
        """Scans the batch, or its chosen rows. Returns which of those pass."""
        batch = whole if chosen is None else whole.select(chosen)
        files = whole.files if isinstance(whole, JoinedFiles) else ()

        def place(row: int) -> Place:
            return whole.place(file.path, row if chosen is None else int(chosen[row]))

        try:
            decoded, foreign, digests = self._scanner.scan(batch.data, batch.starts, batch.first_record, files)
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
        view, rules = View(batch, file, self._shapes, decoded[: len(self._viewed)]), self._scan.rules
        contents = self._answer(number, view, decoded, place)
        if rules is None:
            return rows[:0]

        def reject(reason: str, rule: str, rejected: Array) -> None:
            self._edited.filters[reason, rule] += len(rejected)
            if self._scan.keeps_rejects and len(rejected):
                places = _places(number, whole, rejected if chosen is None else chosen[rejected])
                self._rejects[f"filter/{rule}" if rule else reason].append(places)

        try:
            rows, columns = self._evaluate(rules, view, rows, reject, number, place)
        except RowError as error:
            raise error.located(place) from None
        except _native.LimitError as error:
            raise DataError(f"{file.path}: after its edits, {error}.\nDerive less.") from None
        if self._scan.whole_record_digests and "digest" not in columns:
            columns["digest"] = digests.reshape(-1, 16)[rows].reshape(-1)
        if contents is not None:
            columns["content"] = contents[rows]
        self._append(columns)
        self._rows += len(rows)
        return rows

    def _answer(self, file: int, view: View, decoded: list[Any], place: Callable[[int], Place]) -> Array | None:
        """Returns the hashes of the records' contents, if they are asked for."""
        request, batch = self._scan.request, view.batch
        try:
            self._profile.count(request, view)
        except RowError as error:
            raise error.located(place) from None
        if not request.of_every_feature:
            return None
        features = filter(request.asks_about, dict.fromkeys([*self._scanner.names(), *(request.expected or ())]))
        known = {f: column for f, column in zip(self._decoded, decoded, strict=True) if request.asks_about(f)}
        parts = parts_of(batch.data, batch.starts, features, known)
        contents = self._profile.observe(request, parts, file, batch, view.file.split)
        return contents if request.contents else None

    def _evaluate(
        self,
        rules: RuleSet,
        view: View,
        rows: Array,
        reject: Callable[[str, str, Array], None],
        file: int,
        place: Callable[[int], Place],
    ) -> tuple[Array, dict[str, Any]]:
        """The rows that pass, and their columns of the ledger."""

        def drop(reason: str, rejected: Array) -> None:
            self._dropped[reason] += len(rejected)
            reject(reason, "", rejected)

        computing, computed = self._scan.computing, dict[FeatureId, Column]()
        if computing:
            view, rows, computed = computing.apply(view, rows, self._edited, drop)
            self._edited.note_kinds(
                {f: c for f, c in computed.items() if f.name in computing.from_functions}, file, place
            )
        rows = rules.passing(view, rows, self._dropped, reject)
        for table in self._scan.excluded_tables:
            listed = table.find(view, rows, self._edited)[0] >= 0
            drop("excluded", rows[listed])
            rows = rows[~listed]
        columns = rules.columns(view, rows)
        if computing:
            added = encoded(computed, len(view.batch)).select(rows)
            self._computed_scanner.scan(added.data, added.starts)
            self._computed_records[file] += len(rows)
            columns["computed"] = added.frames()
            if self._scan.whole_record_digests:
                columns["digest"] = _native.Scanner([], digests=True).scan(view.batch.data, view.batch.starts[rows])[2]
        return rows, columns

    def _append_places(self, number: int, batch: Batch, rows: Array) -> None:
        self._append(_places(number, batch, rows) if self._scan.rules is not None else {})

    def _append(self, columns: dict[str, Any]) -> None:
        for name, column in columns.items():
            self._columns[name].append(column)


def _places(number: int, batch: Batch, rows: Array) -> dict[str, Array]:
    if isinstance(batch, JoinedFiles):
        files, records = batch.files_and_records(rows)
    else:
        files, records = np.full(len(rows), number, np.uint32), rows + batch.first_record
    columns = files, records, batch.offsets[rows], batch.sizes[rows], batch.crcs[rows]
    return dict(zip(PLACE_COLUMNS, columns, strict=True))


def not_an_example(place: Place, size: int | None = None) -> Damage:
    offset = place.offset or 0
    cause = "the checksums hold, but this is no Example"
    return Damage(place.path, place.record, offset, size and offset + size, cause, 1, True, size)
