"""The first pass, from units to ledgers."""

from collections.abc import Iterable, Iterator
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.scan.seams import Accepted, Scanned, Seam, accepted_ledger
from tfrebuild.core.inputs.source import Unit
from tfrebuild.transforms.apply import Composite, JoinByKey, apply_task, flat_map
from tfrebuild.transforms.context import context_of, with_context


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


class ScanRecords(Composite):
    """Checks and profiles every record, and evaluates the first pass's steps. The records stay in their files."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self._scan = scan

    def expand(self, units: PCollection[Unit]) -> PCollection[Ledger]:
        context = context_of(units)
        scanned = apply_task(units, "Scan", self._scan.read, Scanned, is_long=True)
        if not any(unit.ranges[0].start for unit in context.units):
            return with_context(flat_map(scanned, "Ledgers", _ledger, Ledger), context)
        seams = flat_map(scanned, "SeamsByFile", _seam_by_file, tuple[int, Seam]) | beam.GroupByKey()
        accepted = apply_task(seams, "Stitch", partial(_stitch, self._scan), tuple[int, Accepted])
        joined = (flat_map(scanned, "ByUnit", _by_unit, tuple[int, Scanned]), accepted) | JoinByKey(int)
        return with_context(apply_task(joined, "Accept", _accept, Ledger), context)
