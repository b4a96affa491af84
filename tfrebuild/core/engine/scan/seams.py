"""The ranges of a cut file are scanned at once, each guessing where its first record starts. This checks them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.formats.files import END_OF_FILE
from tfrebuild.core.inputs.source import Range, Unit


@dataclass(frozen=True)
class Seam(Element):
    """Where a range really began and ended."""

    unit: Unit
    start: int | None
    end: int
    records: int
    failed: bool

    @property
    def is_cut(self) -> bool:
        return (self.unit.ranges[0].start, self.unit.ranges[0].stop) != (0, END_OF_FILE)


@dataclass(frozen=True)
class Scanned(Element):
    """A ledger that holds only once its seam is accepted: a range that guessed wrongly may not really have failed."""

    seam: Seam
    ledger: Ledger


@dataclass(frozen=True)
class Accepted(Element):
    unit: int
    first_record: int
    replacement: Ledger | None  # if the range had to be read again


def accepted_ledger(scanned: Scanned, accepted: Accepted | None) -> Ledger | None:
    """Corrects record numbers, now that it is known how many records the file has before this range."""
    if accepted is None:
        return None if scanned.seam.is_cut else scanned.ledger
    ledger = accepted.replacement or scanned.ledger
    record = accepted.first_record
    if not record:
        return ledger
    failure = ledger.failure
    if failure and (place := failure.error.place):
        moved = type(failure.error)(failure.error.message, replace(place, record=place.record + record))
        failure = replace(failure, error=moved)
    stats = Blob.pickled(ledger.stats[0].get().starting_at(record)), *ledger.stats[1:]
    return replace(ledger, first_record=record, stats=stats, failure=failure)


def stitch(seams: Iterable[Seam], rescan: Callable[[Unit], Scanned]) -> Iterator[Accepted]:
    """Accepts each range of one file if it began where the one before ended, and has it read again otherwise."""
    expected = 0
    records = 0
    next_start = 0
    for seam in sorted(seams, key=lambda seam: seam.unit.number):
        span = seam.unit.ranges[0]
        replacement = None
        if span.start != next_start:
            return  # a range was abandoned, after a failure elsewhere
        if span.guess and seam.start != (expected if expected < span.stop else None):
            again = rescan(replace(seam.unit, ranges=(Range(span.file, expected, span.stop),)))
            seam = again.seam
            replacement = again.ledger
        yield Accepted(seam.unit.number, records, replacement)
        if seam.failed:
            return
        expected = expected if seam.start is None else seam.end
        records = records + seam.records
        next_start = span.stop
