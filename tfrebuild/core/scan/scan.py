"""The first pass: checks every checksum, profiles every record, evaluates every rule once, and keeps a ledger."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Failure, Stage
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.inputs.source import Range, Unit
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.seams import Accepted, Scanned, Seam, stitch
from tfrebuild.core.scan.small_files import NotAlike, has_small_files
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.scan.unit_scanner import ScanSettings, UnitScanner
from tfrebuild.native import arrays


class Scan(ScanSettings):
    @property
    def without_rules(self) -> "Scan":
        return Scan(self.read_options, RuleSet(), needs_features=self.needs_features, widening=self.widening)

    def read(self, unit: Unit, progress: Progress) -> Scanned:
        scanner = UnitScanner(self, progress, unit.number)
        if has_small_files(unit) and self.can_join_files:
            with suppress(NotAlike, RebuildError):  # read one by one, the files name what is wrong
                scanner.read_joined(unit)
                return Scanned(Seam(unit, 0, 0, 0, False), self._ledger(unit, scanner, None))
            scanner = UnitScanner(self, progress, unit.number)
        seam, failure = Seam(unit, None, 0, 0, False), None
        ranges = []
        for span in unit.ranges:
            progress.check((Stage.SCAN, unit.number))
            reader = self.read_options.reader(unit.files[span.file], span)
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
        return Scanned(seam, self._ledger(replace(unit, ranges=tuple(ranges)), scanner, failure))

    def _ledger(self, unit: Unit, scanner: UnitScanner, failure: Failure | None) -> Ledger:
        split, scan_stats = unit.files[unit.ranges[0].file].split, Blob.pickled(scanner.scan_stats())
        ledger = Ledger(unit, self.read_options, (split,), scan_stats=scan_stats, failure=failure)
        return ledger if failure else scanner.filled(ledger)

    def stitch(self, seams: Iterable[Seam], progress: Progress) -> Iterator[Accepted]:
        return stitch(seams, lambda unit: self.read(unit, progress))

    def evaluate(self, ledger: Ledger, progress: Progress) -> Ledger:
        """Reads a ledger's records again, for rules that its own scan did not know."""
        return ledger.after(Stage.SCAN, lambda ledger: self._evaluated(ledger, progress))

    def _evaluated(self, ledger: Ledger, progress: Progress) -> Ledger:
        rows = ledger.rows_in()
        unscanned = ledger.scan_stats is None and not ledger.part
        scanner, kept = UnitScanner(self, progress, ledger.unit.number, profile=unscanned), [rows[:0]]
        for number, batch, at, own in ledger.read_again(rows):
            progress.check()
            kept.append(rows[at][scanner.add(number, ledger.unit.files[number], batch, own)])
            scanner.end_file(number)
        rows = np.concatenate(kept)
        carried = {name: arrays.take(ledger[name], rows) for name in ledger.columns if not name.endswith("_values")}
        evaluated = scanner.filled(ledger).changed(**carried)
        if unscanned:
            return replace(evaluated, scan_stats=Blob.pickled(scanner.scan_stats()))
        return _with_later_findings(evaluated, scanner.scan_stats())


def _with_later_findings(ledger: Ledger, found: ScanStats) -> Ledger:
    """What the edits came to, and the records that are dropped now for being no Examples."""
    if ledger.scan_stats is None:
        return replace(ledger, dropped=ledger.dropped + Counter(damaged=found.damaged))
    scan_stats: ScanStats = ledger.scan_stats.get()
    scan_stats.edited.add(found.edited)
    if found.damage:
        schema = replace(
            scan_stats.schema, records=scan_stats.schema.records - found.damaged, foreign=0, first_foreign=()
        )
        file_records = scan_stats.file_records - Counter(file for file, _ in found.damage)
        scan_stats = replace(
            scan_stats, schema=schema, file_records=file_records, damage=scan_stats.damage + found.damage
        )
    return replace(ledger, scan_stats=Blob.pickled(scan_stats))
