"""The first pass, from units to ledgers."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.elements import Element, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.scan.seams import Accepted, Scanned, Seam, accepted_ledger
from tfrebuild.core.selection.sample import Sampled
from tfrebuild.transforms.apply import JoinByKey, apply_task, flat_map
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.rank import RankByKey


def _ledger(scanned: Scanned) -> list[Ledger]:
    return [scanned.ledger]


def _by_unit(scanned: Scanned) -> list[tuple[int, Scanned]]:
    return [(scanned.seam.unit.number, scanned)]


def _seam_by_file(scanned: Scanned) -> list[tuple[int, Seam]]:
    return [(scanned.seam.unit.ranges[0].file, scanned.seam)] if scanned.seam.is_cut else []


def _stitch(scan: Scan, file: tuple[int, Iterable[Seam]], progress: Progress) -> Iterator[tuple[int, Accepted]]:
    return ((accepted.unit, accepted) for accepted in scan.stitch(file[1], progress))


def _accept(unit: tuple[int, Iterable[Element]], progress: Progress) -> list[Ledger]:
    elements = list(unit[1])
    (scanned,) = of_type(Scanned, elements)
    ledger = accepted_ledger(scanned, next(iter(of_type(Accepted, elements)), None))
    return [ledger] if ledger else []


class ScanRecords(beam.PTransform):
    """Checks and profiles every record, and evaluates the scan's edits and rules. The records stay in their files."""

    def __init__(self, scan: Scan, sample: Sampled | None = None) -> None:
        super().__init__()
        self._scan, self._sample = scan, sample

    def expand(self, units: Any) -> Any:
        context = context_of(units)
        if self._sample is None:
            return with_context(self._ledgers(units, self._scan), context)
        # The rules wait until it is known which records are in the sample.
        sampled = self._ledgers(units, self._scan.without_rules) | "Sample" >> RankByKey(self._sample, 1)
        return evaluate_rules(with_context(sampled, context), self._scan)

    @staticmethod
    def _ledgers(units: Any, scan: Scan) -> Any:
        scanned = apply_task(units, "Scan", scan.read, Scanned)
        if not any(unit.ranges[0].start for unit in context_of(units).units):
            return flat_map(scanned, "Ledgers", _ledger, Ledger)
        seams = flat_map(scanned, "SeamsByFile", _seam_by_file, tuple[int, Seam]) | beam.GroupByKey()
        accepted = apply_task(seams, "Stitch", partial(_stitch, scan), tuple[int, Accepted])
        joined = (flat_map(scanned, "ByUnit", _by_unit, tuple[int, Scanned]), accepted) | JoinByKey(int)
        return apply_task(joined, "Accept", _accept, Ledger)


def evaluate_rules(ledgers: Any, scan: Scan) -> Any:
    return with_context(apply_task(ledgers, "EvaluateRules", scan.evaluate, Ledger), context_of(ledgers))
