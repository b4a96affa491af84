"""A round: every unit asks about its keys, and learns each record's rank and what was decided for its key.

    unit --ask--> partition --totals--> one decider --decisions--> partition --answers--> unit

Nothing is sorted, and nobody holds units times keys: a partition sees only its own keys, and the
decider only their totals.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.job import Job
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.steps.keyed import Keyed
from tfrebuild.core.steps.step import PLAN, Message, Step, of_type
from tfrebuild.core.workspace import Ref, Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

# Whatever takes a ledger next.
Onward: TypeAlias = Callable[[Job, Workspace, Ledger], Iterable[Message]]


@dataclass(frozen=True)
class Question:
    rows: Array  # of the ledger
    codes: Array  # each row's key
    keyed: Keyed
    priority: int = 0  # units are ranked by this, then in input order


@dataclass(frozen=True)
class Answer:
    rows: Array
    codes: Array
    by_key: dict[str, Array]  # `total`, `before` and the decisions

    def ranks(self) -> Array:
        """Each record's rank among all records of its key."""
        before = self.by_key["before"]
        return np.asarray(_native.running_totals(self.codes, None, len(before))[0] + before[self.codes])

    def shuffled_ranks(self) -> Array:
        return _native.permute(self.ranks(), self.by_key["total"][self.codes], self.by_key["seed"][self.codes])


@dataclass(frozen=True)
class Note:
    warning: str


@dataclass(frozen=True)
class _Parcel:
    sender: int
    content: Ref
    priority: int = 0


@dataclass(frozen=True)
class _Pending:
    """What a partition remembers while the decider works."""

    senders: list[tuple[int, int]]  # each unit, and how many keys it asked about
    content: Ref


class Round:
    name = ""
    decides = True
    per_record = False  # nearly every record has its own key

    def __init__(self, onward: Onward) -> None:
        self.onward = onward

    def prepare(self, job: Job, work: Workspace, ledger: Ledger) -> Ledger:
        return ledger

    def ask(self, job: Job, ledger: Ledger) -> Question | None:
        raise NotImplementedError

    def decide(self, job: Job, totals: Keyed, warnings: list[str]) -> dict[str, Array]:
        """Columns with a row for each of `totals`, which are sorted by key."""
        raise NotImplementedError

    def apply(self, job: Job, work: Workspace, ledger: Ledger, answer: Answer) -> Ledger:
        raise NotImplementedError

    def steps(self) -> list[Step]:
        handlers = {"count": self._count, "decide": self._decide, "answer": self._answer, "apply": self._apply}
        wanted = handlers if self.decides else ("count", "apply")
        return [Step(f"{self.name}-{name}", handlers[name]) for name in wanted]

    def begin(self, job: Job, work: Workspace, ledger: Ledger) -> Iterator[Message]:
        if ledger.rows:
            ledger = self.prepare(job, work, ledger)
        if ledger.rows and (question := self.ask(job, ledger)):
            order, parts = question.keyed.partitioned(job.partitions(self.per_record))
            for partition, part in parts:
                yield (f"{self.name}-count", partition), _Parcel(ledger.unit, work.put(part), question.priority)
            everyone = len(question.rows) == ledger.rows and bool((question.rows == np.arange(ledger.rows)).all())
            ledger = ledger.changed(
                work, asked=question.codes, asked_order=order, **({} if everyone else {"asked_rows": question.rows})
            )
        yield (f"{self.name}-apply", ledger.unit), ledger

    def _count(self, job: Job, work: Workspace, partition: int, inbox: Iterable[Any]) -> Iterator[Message]:
        parcels = sorted(inbox, key=lambda parcel: (parcel.priority, parcel.sender))
        parts = [parcel.content.get() for parcel in parcels]
        senders = [(parcel.sender, len(part)) for parcel, part in zip(parcels, parts, strict=True)]
        totals, codes, before = Keyed.concatenate(parts).totals()
        if not self.decides:
            yield from self._reply(work, partition, senders, codes, before, {"total": totals.counts})
            return
        yield (f"{self.name}-decide", 0), _Parcel(partition, work.put(totals))
        yield (f"{self.name}-answer", partition), _Pending(senders, work.put((codes, before)))

    def _decide(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        senders, parts = [], []
        for parcel in inbox:
            senders.append(parcel.sender)
            parts.append(parcel.content.get())
            if sum(map(len, parts)) > limits.DISTINCT_KEYS:
                raise DataError(
                    f"{self.name}: the keys pass the limit of {limits.DISTINCT_KEYS:,} distinct values.\n"
                    "Use a coarser key; or `resample.weight` and `split.by`, which have no such limit."
                )
        totals = Keyed.concatenate(parts)
        order = arrays.sort_order(totals.keys)
        warnings: list[str] = []
        decisions = self.decide(job, totals.take(order), warnings) | {"total": totals.counts[order]}
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        for partition, rows in zip(senders, np.split(back, np.cumsum([len(part) for part in parts])[:-1]), strict=True):
            own = {name: column[rows] for name, column in decisions.items()}
            yield (f"{self.name}-answer", partition), _Parcel(0, work.put(own))
        yield from ((PLAN, Note(warning)) for warning in warnings)

    def _answer(self, job: Job, work: Workspace, partition: int, inbox: Iterable[Any]) -> Iterator[Message]:
        inbox = list(inbox)
        (pending,) = of_type(_Pending, inbox)
        for decided in of_type(_Parcel, inbox):  # none if the decider failed
            codes, before = pending.content.get()
            yield from self._reply(work, partition, pending.senders, codes, before, decided.content.get())

    def _reply(
        self,
        work: Workspace,
        partition: int,
        senders: list[tuple[int, int]],
        codes: Array,
        before: Array,
        decisions: dict[str, Array],
    ) -> Iterator[Message]:
        start = 0
        for unit, count in senders:
            at = slice(start, start := start + count)
            own = {name: column[codes[at]] for name, column in decisions.items()} | {"before": before[at]}
            yield (f"{self.name}-apply", unit), _Parcel(partition, work.put(own))

    def _apply(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        inbox = list(inbox)
        parts = [parcel.content.get() for parcel in sorted(of_type(_Parcel, inbox), key=lambda parcel: parcel.sender)]
        for ledger in of_type(Ledger, inbox):
            if "asked" in ledger:
                order = ledger["asked_order"]
                if sum(len(part["before"]) for part in parts) != len(order):
                    return  # a step before this one failed, and has said so
                by_key = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                for column in by_key.values():
                    column[order] = column.copy()
                rows = ledger["asked_rows"] if "asked_rows" in ledger else np.arange(ledger.rows)
                answer = Answer(rows, ledger["asked"], by_key)
                ledger = self.apply(job, work, ledger.changed(work, "asked", "asked_order", "asked_rows"), answer)
            yield from self.onward(job, work, ledger)
