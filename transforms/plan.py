"""The step that sees all totals."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, Failure, Stage, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats, merge_stats
from tfrebuild.core.engine.selection.key_tally import TALLIED, KeyTally, count_keys, tally_keys
from tfrebuild.core.engine.selection.parcels import Parcel, Route
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.space import require_space
from tfrebuild.core.plan.plan import Plan, make_plan
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tally import Tally, tally
from tfrebuild.transforms.apply import Composite, JoinByKey, TaskPipeline, apply_task
from tfrebuild.transforms.context import context_of
from tfrebuild.transforms.relay import relayed


def _tally(with_part_names: bool, ledger: Ledger, progress: Progress) -> list[tuple[int, Tally]]:
    return [(0, tally(ledger, with_part_names))]


def _count_keys(column: str, route: Route, ledger: Ledger, progress: Progress) -> Iterator[tuple[int, Parcel]]:
    return count_keys(column, route, ledger)


def _tally_keys(
    column: str, partitions: int, counts: tuple[int, Iterable[Parcel]], progress: Progress
) -> Iterator[tuple[int, KeyTally]]:
    return ((0, each) for each in tally_keys(column, partitions, counts[1]))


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
            if progress.alarm:
                progress.alarm.require_silent()
            if self.destination:
                self._make_way(self.destination, plan, progress)
        except RebuildError as error:
            yield Failure(error, (Stage.PLAN, 0))
        else:
            yield plan

    def _make_way(self, destination: Destination, plan: Plan, progress: Progress) -> None:
        if destination.in_bucket:
            destination.claim()
        in_place = self.settings.tuning.in_place
        size = sum(split.size for split in plan.routes.layout.splits)
        stored = math.inf if self.settings.program.writes_parts else self.settings.dataset.size
        require_space(plan, self.settings.output, self.spill, 0 if in_place else stored)
        progress.count("bytes_planned", size)
        progress.count("bytes_to_move", 0 if in_place else size)


class MakePlan(Composite):
    """From the ledgers and their merged schema: one Plan, or the Failure that comes first.

    With a `destination`, it also claims that, and checks that there is room.
    """

    def __init__(self, destination: Destination | None = None) -> None:
        super().__init__()
        self._destination = destination

    def expand(
        self, inputs: tuple[PCollection[Ledger], PCollection[tuple[int, ScanStats]]]
    ) -> PCollection[Plan | Failure]:
        ledgers, stats = inputs
        context = context_of(ledgers)
        cleans = bool(self._destination and self._destination.cleans_cache)
        program = context.program
        totals = [stats, apply_task(ledgers, "Tally", partial(_tally, cleans), tuple[int, Tally])]
        key, stratum = map(program.tallying, TALLIED)
        # Strata that are the resampling key itself need no count of their own.
        is_same = (
            key
            and stratum
            and key.key == stratum.key
            and not getattr(key.spec, "repeat_factor", None)
            and len(program.passes) == 1
        )
        for column, step in (("key", key), ("stratum", None if is_same else stratum)):
            if step:
                label = column.title()
                route = context.route(step)
                counts = apply_task(ledgers, f"Count{label}s", partial(_count_keys, column, route), tuple[int, Parcel])
                grouped = relayed(counts, f"Relay{label}s", route) | f"Group{label}s" >> beam.GroupByKey()
                totals.append(
                    apply_task(
                        grouped, f"Tally{label}s", partial(_tally_keys, column, route.partitions), tuple[int, KeyTally]
                    )
                )
        settings = PlanSettings.of(context.config, context.source, context.tuning, program, len(context.units))
        spill = ledgers.pipeline.spill if isinstance(ledgers.pipeline, TaskPipeline) else None
        planning = _Planning(settings, self._destination, spill.folder if spill else None, not program.is_whole_job)
        return apply_task(tuple(totals) | JoinByKey(int), "Plan", planning, Element)
