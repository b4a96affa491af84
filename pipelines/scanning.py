"""The scan alone, for inspect, verify, spec and the loaders. Locally it answers before Beam could have loaded."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.execution.elements import earliest
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats, merge_stats
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.scan.seams import Scanned, accepted_ledger
from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.inputs.source import Range, Source, Unit
from tfrebuild.core.plan.layout import even_parts
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.pipelines.runners.execute import execute
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.pool import Pool
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.pipelines.tuning import unit_bytes


def scan_dataset(source: Source, scan: Scan, runtime: Runtime, probe: Probe | None = None) -> ScanStats:
    units = source.units(unit_bytes(source, runtime, probe))
    if not units or runtime.runner == "direct":
        pool = Pool(runtime.local_workers)
        ledgers: list[Ledger] = []
        pool.attend(
            lambda: ledgers.extend(_scan_here(scan, units, pool)),
            lambda counters: runtime.on_progress({"bytes_to_scan": source.dataset.size, **counters}),
        )
        return _merged(ledgers)

    def graph(pipeline: Any) -> Any:
        from tfrebuild.transforms.context import BuildContext
        from tfrebuild.transforms.list_inputs import ListInputs
        from tfrebuild.transforms.scan import ScanRecords
        from tfrebuild.transforms.schema import Summarise

        context = BuildContext(Config(), source, probe or Probe(source), Tuning(), units)
        return pipeline | ListInputs(context) | ScanRecords(scan) | Summarise()

    scan_stats: ScanStats | None = execute(Job(graph, source, scan, units), runtime)
    if scan_stats is None:
        raise RebuildError("the job gave no result.")
    return scan_stats


def _scan_here(scan: Scan, units: list[Unit], pool: Pool) -> list[Ledger]:
    """What `ScanRecords` does."""
    scanned: list[Scanned] = pool.map(scan.read, units)
    seams = defaultdict(list)
    for seam in (each.seam for each in scanned if each.seam.is_cut):
        seams[seam.unit.ranges[0].file].append(seam)
    accepted = {each.unit: each for each in pool.map(scan.stitch, seams.values())}
    return [ledger for each in scanned if (ledger := accepted_ledger(each, accepted.get(each.seam.unit.number)))]


def _merged(ledgers: list[Ledger]) -> ScanStats:
    if failure := earliest(ledger.failure for ledger in ledgers):
        raise failure.error
    return merge_stats(ledger.merged_stats() for ledger in ledgers)


def scan_sample(source: Source, scan: Scan, records: int, runtime: Runtime) -> ScanStats:
    """Scans the first records of files spread over the whole dataset, `records` at most."""
    if records < 1:
        raise ConfigError("a sample has at least one record.")
    files = len(source.dataset.files)
    quotas = even_parts(records, min(files, records)).tolist()

    def sample(number: int, progress: Progress) -> Ledger:
        unit = source.unit(number, [Range(number * files // len(quotas))])
        return replace(scan, records_per_file=quotas[number]).read(unit, progress).ledger

    pool = Pool(runtime.local_workers)
    ledgers = list[Ledger]()
    pool.attend(lambda: ledgers.extend(pool.map(sample, range(len(quotas)))), lambda _: None)
    return _merged(ledgers)
