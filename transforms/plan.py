"""The step that sees all totals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.execution.elements import Element, Failure, Stage, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.space import require_space
from tfrebuild.core.plan.moving_rows import column_names
from tfrebuild.core.plan.plan import Plan, make_plan
from tfrebuild.core.plan.prepare import fingerprints
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tally import KeyTally, Tally, count_keys, tally, tally_keys
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.stats import ScanStats, merge_stats
from tfrebuild.core.selection.ranking import Counts
from tfrebuild.core.selection.resampling import Resampling
from tfrebuild.transforms.apply import JoinByKey, TaskPipeline, apply_task
from tfrebuild.transforms.context import context_of


def _tally(ledger: Ledger, progress: Progress) -> list[tuple[int, Tally]]:
    return [(0, tally(ledger))]


def _count_keys(column: str, partitions: int, ledger: Ledger, progress: Progress) -> Iterator[tuple[int, Counts]]:
    return count_keys(column, partitions, ledger)


def _tally_keys(
    resampling: Resampling | None, partitions: int, counts: tuple[int, Iterable[Counts]], progress: Progress
) -> Iterator[tuple[int, KeyTally]]:
    return ((0, each) for each in tally_keys(resampling, partitions, counts[1]))


def _tally_strata(
    partitions: int, counts: tuple[int, Iterable[Counts]], progress: Progress
) -> Iterator[tuple[int, KeyTally]]:
    return ((0, replace(each, beside_keys=True)) for each in tally_keys(None, partitions, counts[1]))


@dataclass(frozen=True)
class _Planning:
    settings: PlanSettings
    destination: Destination | None
    spill: str | None
    may_be_empty: bool

    def __call__(self, totals: tuple[int, Iterable[Element]], progress: Progress) -> Iterator[Plan | Failure]:
        elements = list(totals[1])
        tallies = of_type(Tally, elements)
        if self.may_be_empty and not any(each.failure or any(each.records.values()) for each in tallies):
            return
        try:
            scan_stats = merge_stats(of_type(ScanStats, elements))
            plan = make_plan(self.settings, scan_stats, tallies, of_type(KeyTally, elements))
            if self.destination:
                self._make_way(self.destination, plan, progress)
        except RebuildError as error:
            yield Failure(error, (Stage.PLAN, 0))
        else:
            yield plan

    def _make_way(self, destination: Destination, plan: Plan, progress: Progress) -> None:
        if destination.in_bucket:
            destination.claim()
        in_place, size = self.settings.tuning.in_place, sum(split.size for split in plan.routes.layout.splits)
        require_space(plan, self.settings.output, self.spill, 0 if in_place else self.settings.dataset.size)
        progress.count("bytes_planned", size)
        progress.count("bytes_to_move", 0 if in_place else size)


class MakePlan(beam.PTransform):
    """From the ledgers and their merged schema: one Plan, or the Failure that comes first.

    With a `destination`, it also claims that, and checks that there is room.
    """

    def __init__(self, destination: Destination | None = None) -> None:
        super().__init__()
        self._destination = destination

    def expand(self, inputs: Any) -> Any:
        ledgers, scan_stats = inputs
        context = context_of(ledgers)
        config, source, partitions = context.config, context.source, context.partitions()
        totals = [scan_stats, apply_task(ledgers, "Tally", _tally, tuple[int, Tally])]
        key, stratify = config.resample and config.resample.key, config.split and config.split.stratify
        if key or stratify:
            count = partial(_count_keys, "key" if key else "stratum", partitions)
            counts = apply_task(ledgers, "CountKeys", count, tuple[int, Counts]) | beam.GroupByKey()
            summarise = partial(_tally_keys, context.resampling, partitions)
            totals.append(apply_task(counts, "TallyKeys", summarise, tuple[int, KeyTally]))
        if key and stratify and (key != stratify or (config.resample and config.resample.repeat_factor)):
            count = partial(_count_keys, "stratum", partitions)
            counts = apply_task(ledgers, "CountStrata", count, tuple[int, Counts]) | "GroupStrata" >> beam.GroupByKey()
            totals.append(apply_task(counts, "TallyStrata", partial(_tally_strata, partitions), tuple[int, KeyTally]))
        settings = PlanSettings(
            config,
            source.dataset,
            context.tuning,
            source.declarations(),
            fingerprints(config, source.storage),
            context.resampling,
            context.rules or RuleSet(),
            len(context.units),
            context.computing,
            context.excluded_tables,
            source.rows,
            column_names(source),
        )
        spill = ledgers.pipeline.spill if isinstance(ledgers.pipeline, TaskPipeline) else None
        planning = _Planning(
            settings, self._destination, spill.folder if spill else None, may_be_empty=context.rules is None
        )
        return apply_task(tuple(totals) | JoinByKey(int), "Plan", planning, Plan)
