"""The one keyed exchange. `core/selection/ranking.py` draws it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.elements import Element, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.scan.ledger import Ledger, LedgerId
from tfrebuild.core.selection import ranking
from tfrebuild.core.selection.ranking import Counted, Counts, Decisions, Ranking, Totals
from tfrebuild.transforms.apply import JoinByKey, apply_task, flat_map

_Partition = tuple[int, Iterable[Counts]]
_Answer = tuple[LedgerId, Decisions]


def _count(step: Ranking, partitions: int, ledger: Ledger, progress: Progress) -> Counted:
    return ranking.count(step, partitions, ledger)


def _by_partition(counted: Counted) -> list[tuple[int, Counts]]:
    return [(number, Counts(counted.ledger.id, counted.priority, table)) for number, table in counted.parts.items()]


def _by_id(counted: Counted) -> list[tuple[LedgerId, Ledger]]:
    return [(counted.ledger.id, counted.ledger)]


def _total(step: Ranking, partition: _Partition, progress: Progress) -> list[tuple[int, Totals]]:
    return [(partition[0], ranking.total(step, *partition))]


def _to_decision(totals: tuple[int, Totals]) -> list[tuple[int, Totals]]:
    return [(0, replace(totals[1], ledgers=[], codes=None))]


def _decide(step: Ranking, totals: tuple[int, Iterable[Totals]], progress: Progress) -> Iterator[tuple[int, Decisions]]:
    return ((decided.partition, decided) for decided in ranking.decide(step, totals[1]))


def _answer(partition: tuple[int, Iterable[Element]], progress: Progress) -> Iterator[_Answer]:
    elements = list(partition[1])
    return ranking.answer(of_type(Totals, elements)[0], of_type(Decisions, elements)[0])


def _answer_alone(step: Ranking, partition: _Partition, progress: Progress) -> Iterator[_Answer]:
    totals = ranking.total(step, *partition)
    return ranking.answer(totals, next(ranking.decide(step, [totals])) if step.decides else None)


def _apply(step: Ranking, joined: tuple[LedgerId, Iterable[Element]], progress: Progress) -> Ledger:
    elements = list(joined[1])
    return ranking.apply(step, of_type(Ledger, elements)[0], of_type(Decisions, elements))


class RankByKey(beam.PTransform):
    """Ledgers in, ledgers out. Only counts per key, and the ranks that follow from them, are shuffled by key."""

    def __init__(self, step: Ranking, partitions: int) -> None:
        super().__init__()
        self._step, self._partitions = step, partitions

    def expand(self, ledgers: Any) -> Any:
        step = self._step
        counted = apply_task(ledgers, "CountKeys", partial(_count, step, self._partitions), Counted)
        partitions = flat_map(counted, "ByPartition", _by_partition, tuple[int, Counts]) | "Group" >> beam.GroupByKey()
        if step.decides and self._partitions > 1:
            totals = apply_task(partitions, "Total", partial(_total, step), tuple[int, Totals])
            everything = flat_map(totals, "ToOne", _to_decision, tuple[int, Totals]) | "Gather" >> beam.GroupByKey()
            decisions = apply_task(everything, "Decide", partial(_decide, step), tuple[int, Decisions])
            answers = apply_task((totals, decisions) | "JoinDecisions" >> JoinByKey(int), "Answer", _answer, _Answer)
        else:
            answers = apply_task(partitions, "Answer", partial(_answer_alone, step), _Answer)
        by_id = flat_map(counted, "ById", _by_id, tuple[LedgerId, Ledger])
        return apply_task(
            (by_id, answers) | "JoinAnswers" >> JoinByKey(LedgerId), "Apply", partial(_apply, step), Ledger
        )
