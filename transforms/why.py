"""The end of the pipeline for `tfrebuild why`. `core/why/fates.py` says how a record's fate finds its way back."""

from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.outputs.routing import Router
from tfrebuild.core.why.answering import Answering
from tfrebuild.core.why.asking import Question, RecordFilter, with_interest
from tfrebuild.transforms.apply import Composite, JoinByKey, apply_task, flat_map, to_one_key
from tfrebuild.transforms.context import BuildContext, context_of, with_context
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.passes import apply_passes
from tfrebuild.transforms.plan import MakePlan
from tfrebuild.transforms.route import routes_of
from tfrebuild.transforms.scan import ScanRecords
from tfrebuild.transforms.schema import MergeSchemas


class MarkAsked(Composite):
    """Tells the trails of the scan's ledgers which records the question is about."""

    def __init__(self, question: Question, wanted: RecordFilter | None) -> None:
        super().__init__()
        self._task = partial(with_interest, wanted, question.explained)

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        return with_context(apply_task(ledgers, "Mark", self._task, Ledger), context_of(ledgers))


def _value(pair: tuple[int, Element]) -> list[Element]:
    return [pair[1]]


class TraceFates(Composite):
    """From the ledgers that the last step left: one Answer, or the Failure that comes first."""

    def __init__(self, question: Question, wanted: RecordFilter | None, paths: list[str]) -> None:
        super().__init__()
        self._question = question
        self._wanted = wanted
        self._paths = paths

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Element]:
        context = context_of(ledgers)
        pipeline: Any = ledgers.pipeline
        router = Router(context.config.seed, context.tuning, has_second_round=False)
        folder = None if pipeline.spill else pipeline.folder
        tasks = Answering(self._question, self._wanted, context.program, router, context.source.storage, folder)
        stats = ledgers | MergeSchemas()
        plan = (ledgers, stats) | MakePlan()
        routes = routes_of(plan)
        all_stats = beam.pvalue.AsList(flat_map(stats, "Stats", _value, Element))
        fates = apply_task(ledgers, "Fates", tasks.fates, tuple[LedgerId, Element], routes, all_stats)
        for step in reversed(context.program.steps):
            if isinstance(step, Fold):
                grouped = fates | f"ByLedger{step.id}" >> beam.GroupByKey()
                fates = apply_task(
                    grouped, f"Unfold{step.id}", partial(tasks.unfold, step.id), tuple[LedgerId, Element]
                )
        rows = apply_task(fates | "ByUnit" >> beam.GroupByKey(), "Rows", tasks.rows, tuple[int, Element], routes)
        joined = (rows, flat_map(plan, "Plan", to_one_key, tuple[int, Element])) | JoinByKey(int)
        return apply_task(joined, "Answer", partial(tasks.answer, self._paths), Element, all_stats)


def why_graph(
    pipeline: beam.Pipeline, context: BuildContext, question: Question, wanted: RecordFilter | None, paths: list[str]
) -> PCollection[Element]:
    """The same steps, and then the fates of the records in place of their shards."""
    assert context.compiled is not None
    scanned = pipeline | ListInputs(context) | ScanRecords(context.compiled.scan) | MarkAsked(question, wanted)
    return apply_passes(scanned) | TraceFates(question, wanted, paths)
