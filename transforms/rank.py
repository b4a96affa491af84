"""The one keyed exchange. `core/engine/selection/ranking.py` draws it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.selection import ranking
from tfrebuild.core.engine.selection.parcels import Parcel, Route
from tfrebuild.core.engine.selection.ranking import Asked, Decisions, PartitionCounts, Ranking
from tfrebuild.transforms.apply import Composite, JoinByKey, apply_task, flat_map
from tfrebuild.transforms.relay import keyed_for, relayed

_Partition = tuple[int, Iterable[Parcel]]
_Answer = tuple[Any, Parcel]
Change = Callable[[Ledger], Ledger]


def _ask(step: Ranking, route: Route, before: Change, ledger: Ledger, progress: Progress) -> Asked:
    return ranking.ask(step, route, before(ledger))


def _by_partition(asked: Asked) -> list[tuple[int, Parcel]]:
    return list(asked.parcels.items())


def _by_id(asked: Asked) -> list[tuple[LedgerId, Ledger]]:
    return [(asked.ledger.id, asked.ledger)]


def _total(step: Ranking, number: int, partition: _Partition, progress: Progress) -> list[tuple[int, PartitionCounts]]:
    return [(partition[0], ranking.total(step, number, *partition))]


def _to_decision(totals: tuple[int, PartitionCounts], progress: Progress) -> list[tuple[int, PartitionCounts]]:
    return [(0, ranking.for_decision(totals[1]))]


def _decide(
    step: Ranking, number: int, totals: tuple[int, Iterable[PartitionCounts]], progress: Progress
) -> Iterator[tuple[int, Decisions]]:
    return ((decided.partition, decided) for decided in ranking.decide(step, number, totals[1]))


def _answer(route: Route, partition: tuple[int, Iterable[Element]], progress: Progress) -> Iterator[_Answer]:
    elements = list(partition[1])
    return ranking.answer(route, of_type(PartitionCounts, elements)[0], of_type(Decisions, elements)[0])


def _answer_alone(
    step: Ranking, number: int, route: Route, partition: _Partition, progress: Progress
) -> Iterator[_Answer]:
    totals = ranking.total(step, number, *partition)
    decided = next(ranking.decide(step, number, [ranking.for_decision(totals)])) if step.decides else None
    return ranking.answer(route, totals, decided)


def _apply(step: Ranking, after: Change, joined: tuple[LedgerId, Iterable[Element]], progress: Progress) -> Ledger:
    elements = list(joined[1])
    return after(ranking.apply(step, of_type(Ledger, elements)[0], of_type(Parcel, elements)))


class RankByKey(Composite):
    """Only counts per key, and the ranks that follow from them, are shuffled by key.

    `before` and `after` change each ledger on its way in and out. `number` is the step's in the config.
    """

    def __init__(self, step: Ranking, number: int, route: Route, before: Change, after: Change) -> None:
        super().__init__()
        self._step = step
        self._number = number
        self._route = route
        self._before = before
        self._after = after

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        step = self._step
        number = self._number
        route = self._route
        asked = apply_task(ledgers, "CountKeys", partial(_ask, step, route, self._before), Asked)
        counts = relayed(flat_map(asked, "ByPartition", _by_partition, tuple[int, Parcel]), "Relay", route)
        partitions = counts | "Group" >> beam.GroupByKey()
        answer_type = keyed_for(route.last - 1)
        if step.decides and route.partitions > 1:
            totals = apply_task(partitions, "Total", partial(_total, step, number), tuple[int, PartitionCounts])
            to_one = apply_task(totals, "ToOne", _to_decision, tuple[int, PartitionCounts])
            everything = to_one | "Gather" >> beam.GroupByKey()
            decisions = apply_task(everything, "Decide", partial(_decide, step, number), tuple[int, Decisions])
            decided = (totals, decisions) | "JoinDecisions" >> JoinByKey(int)
            answers = apply_task(decided, "Answer", partial(_answer, route), answer_type)
        else:
            answers = apply_task(partitions, "Answer", partial(_answer_alone, step, number, route), answer_type)
        answers = relayed(answers, "RelayBack", route, back=True)
        waiting = flat_map(asked, "ById", _by_id, tuple[LedgerId, Ledger])
        joined = (waiting, answers) | "JoinAnswers" >> JoinByKey(LedgerId)
        return apply_task(joined, "Apply", partial(_apply, step, self._after), Ledger)
