"""The first pass: checks every checksum, profiles every record, evaluates every rule once, and keeps a ledger."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Failure, Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.reading import stored_batches
from tfrebuild.core.engine.scan.seams import Accepted, Scanned, Seam, stitch
from tfrebuild.core.engine.scan.small_files import NotAlike, has_small_files
from tfrebuild.core.engine.scan.unit_scanner import ScanSettings, UnitScanner
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.inputs.source import Range, Unit


class Scan(ScanSettings):
    def read(self, unit: Unit, progress: Progress) -> Scanned:
        scanner = UnitScanner(self, progress, unit.number)
        if has_small_files(unit) and self.can_join_files:
            with suppress(NotAlike, RebuildError):  # read one by one, the files name what is wrong
                scanner.read_joined(unit)
                return Scanned(Seam(unit, 0, 0, 0, False), self._ledger(unit, scanner, None))
            scanner = UnitScanner(self, progress, unit.number)
        seam = Seam(unit, None, 0, 0, False)
        failure = None
        ranges = []
        for span in unit.ranges:
            progress.check((Stage.SCAN, unit.number))
            reader = (self.without_passengers or self.read_options).reader(unit.files[span.file], span)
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
        split = unit.files[unit.ranges[0].file].split
        stats = Blob.pickled(scanner.scan_stats())
        ledger = Ledger(unit, self.read_options, (split,), stats=(stats,), failure=failure)
        return ledger if failure else scanner.filled(ledger)

    def stitch(self, seams: Iterable[Seam], progress: Progress) -> Iterator[Accepted]:
        return stitch(seams, lambda unit: self.read(unit, progress))

    def profile(self, ledger: Ledger, progress: Progress) -> Ledger:
        """For records that came from a user's own transform, and so through no scan."""
        scanner = UnitScanner(self, progress, 0)
        for batch, _, _ in stored_batches(ledger, np.arange(ledger.rows)):
            scanner.add(0, ledger.unit.files[0], batch)
        scanner.end_file(0)
        return replace(ledger, stats=()).with_stats(scanner.scan_stats())
