"""A step that decides on ledgers: its rounds, one after another."""

from collections import Counter
from dataclasses import replace
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.step import OtherInput, Select
from tfrebuild.core.engine.passes.table_input import OtherTable
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.selection.ranking import Ranking
from tfrebuild.transforms.apply import Composite, apply_task, flat_map
from tfrebuild.transforms.context import BuildContext, context_of, with_context
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.rank import Change, RankByKey
from tfrebuild.transforms.scan import ScanRecords


def _unchanged(ledger: Ledger) -> Ledger:
    return ledger


def _alone(before: Change, change: Change, after: Change, ledger: Ledger, progress: Progress) -> Ledger:
    return after(before(ledger).after(change))


def _marked(ledger: Ledger) -> list[Ledger]:
    """What functions used on the other input decides the result too, so that alone stays of its statistics."""
    used = {step: EditStats(used=stats.used) for step, stats in ledger.merged_stats().steps.items() if stats.used}
    marked = replace(ledger, branch=OTHER_INPUT, stats=(), counts=Counter())
    return [marked.with_stats(ScanStats(steps=used)) if used else marked]


def _unmarked(step: int, ledger: Ledger) -> list[Ledger]:
    """Of the other input, only its counts, statistics or a failure go on, under an id that no other ledger has."""
    if ledger.branch != OTHER_INPUT:
        return [ledger]
    spent = replace(ledger, rows=0, columns={}, branch=OTHER_INPUT - 1 - step)
    return [spent] if ledger.failure or ledger.counts or ledger.stats else []


class SelectRecords(Composite):
    def __init__(self, step: Select) -> None:
        super().__init__()
        self._step = step

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        context = context_of(ledgers)
        step = self._step
        other = context.compiled.other_inputs.get(step.id) if context.compiled else None
        if other:
            ledgers = (ledgers, _scanned(ledgers.pipeline, other, context)) | "Both" >> beam.Flatten()
        route = context.route(step, _records_in(other) if other else 0)
        rounds = step.rounds()
        for number, each in enumerate(rounds):
            before: Change = step.entering if number == 0 else _unchanged
            after: Change = step.leaving if number == len(rounds) - 1 else _unchanged
            label = f"Round{number + 1}"
            if isinstance(each, Ranking):
                ledgers |= label >> RankByKey(each, step.number, route, before, after)
            else:
                ledgers = apply_task(ledgers, label, partial(_alone, before, each, after), Ledger)
        return with_context(
            flat_map(ledgers, "Own", partial(_unmarked, step.id), Ledger) if other else ledgers, context
        )


def _records_in(other: OtherInput) -> int:
    return other.rows if isinstance(other, OtherTable) else other.probe.estimated_records()


def _scanned(pipeline: beam.Pipeline, other: OtherInput, context: BuildContext) -> PCollection[Ledger]:
    unit_bytes = context.tuning.bytes_per_unit(other.probe)
    units = other.units(unit_bytes) if isinstance(other, OtherTable) else other.source.units(unit_bytes)
    listed = pipeline | ListInputs(replace(context, source=other.source, probe=other.probe, units=units))
    if isinstance(other, OtherTable):
        return apply_task(listed, "ScanTable", other.steps, Ledger)
    is_traced = bool(context.compiled and context.compiled.scan.keeps_trail)
    scanned = listed | ScanRecords(
        Scan(other.source.read_options, other.steps, keeps_trail=is_traced, needs_features=True)
    )
    return flat_map(scanned, "Mark", _marked, Ledger)
