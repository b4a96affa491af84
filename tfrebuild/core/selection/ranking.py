"""The keyed exchange: each ledger counts its keys, and learns each record's rank and what was decided for its key.

    ledger --counts--> partition --totals--> one decision for all keys --> partition --answers--> ledger

Nothing is sorted, and nobody holds ledgers times keys: a partition sees only its own keys, and the decision only
their totals.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError, RebuildError
from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Element, Failure, Stage, earliest
from tfrebuild.core.scan.ledger import Ledger, LedgerId
from tfrebuild.core.selection.counts import KeyCounts
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class RankRequest:
    rows: Array  # of the ledger
    codes: Array  # each row's key
    counts: KeyCounts
    priority: int = 0  # ledgers are ranked by this, then in input order


@dataclass(frozen=True)
class RankResult:
    rows: Array
    codes: Array
    by_key: dict[str, Array]  # `total`, `before` and the decisions

    def ranks(self) -> Array:
        """Each record's rank among all records of its key."""
        before = self.by_key["before"]
        return np.asarray(_native.running_totals(self.codes, None, len(before))[0] + before[self.codes])

    def shuffled_ranks(self) -> Array:
        return _native.permute(self.ranks(), self.by_key["total"][self.codes], self.by_key["seed"][self.codes])


class Ranking:
    """A step that needs to know how many records of all share a key, and which of them each is."""

    stage: ClassVar[Stage]
    decides: ClassVar[bool] = True  # something about each key, from the totals of all
    summed: ClassVar[tuple[str, ...]] = ()  # columns of the counts that add up; any other is the same for a key

    def prepare(self, ledger: Ledger) -> Ledger:
        return ledger

    def ask(self, ledger: Ledger) -> RankRequest | None:
        raise NotImplementedError

    def decide(self, totals: KeyCounts, warnings: list[str]) -> dict[str, Array]:
        """Columns with a row for each of `totals`, which are sorted by key."""
        raise NotImplementedError

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        raise NotImplementedError


@dataclass(frozen=True)
class Counted(Element):
    ledger: Ledger
    parts: dict[int, Blob]  # its counts, by partition
    priority: int = 0


@dataclass(frozen=True)
class Counts(Element):
    """One ledger's counts of one partition's keys."""

    ledger: LedgerId
    priority: int
    table: Blob


@dataclass(frozen=True)
class Totals(Element):
    partition: int
    table: Blob  # one row a key
    ledgers: list[tuple[LedgerId, int]]  # with how many keys each counted
    codes: Blob | None  # for each of those, its row in `table` and the count of its key in earlier ledgers


@dataclass(frozen=True)
class Decisions(Element):
    """For the keys of one partition, or for those of them that one ledger has."""

    partition: int
    table: Blob | None
    warnings: tuple[str, ...] = ()
    failure: Failure | None = None


def count(ranking: Ranking, partitions: int, ledger: Ledger) -> Counted:
    parts: dict[int, Blob] = {}
    priority = 0

    def asked(ledger: Ledger) -> Ledger:
        nonlocal priority
        ledger = ranking.prepare(ledger)
        if not (question := ranking.ask(ledger)):
            return ledger
        order, pieces = question.counts.partitioned(partitions)
        parts.update((partition, piece.to_blob()) for partition, piece in pieces)
        priority = question.priority
        everyone = len(question.rows) == ledger.rows and bool((question.rows == np.arange(ledger.rows)).all())
        return ledger.changed(
            asked=question.codes, asked_order=order, **({} if everyone else {"asked_rows": question.rows})
        )

    return Counted(ledger.after(ranking.stage, asked), parts, priority)


def total(ranking: Ranking, partition: int, counts: Iterable[Counts]) -> Totals:
    ordered = sorted(counts, key=lambda each: (each.priority, each.ledger))
    parts = [KeyCounts.from_blob(each.table) for each in ordered]
    totals, codes, before = KeyCounts.concatenate(parts).totals(ranking.summed)
    ledgers = [(each.ledger, len(part)) for each, part in zip(ordered, parts, strict=True)]
    return Totals(partition, totals.to_blob(), ledgers, Blob.of({"codes": codes, "before": before}))


def decide(ranking: Ranking, totals: Iterable[Totals]) -> Iterator[Decisions]:
    partitions, parts, keys = [], [], 0
    for each in totals:
        partitions.append(each.partition)
        if keys <= limits.DISTINCT_KEYS:
            parts.append(KeyCounts.from_blob(each.table))
            keys += len(parts[-1])
    warnings: list[str] = []
    try:
        if keys > limits.DISTINCT_KEYS:
            raise DataError(
                f"{ranking.stage.name.lower()}: the keys pass the limit of {limits.DISTINCT_KEYS:,} distinct values.\n"
                "Use a coarser key; or `resample.weight` and `split.by`, which have no such limit."
            )
        merged = KeyCounts.concatenate(parts)
        order = arrays.sort_order(merged.keys)
        decisions = ranking.decide(merged.take(order), warnings)
    except RebuildError as error:
        yield from (Decisions(each, None, (), Failure(error, (ranking.stage, np.inf))) for each in partitions)
        return
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    for partition, rows in zip(partitions, np.split(back, np.cumsum([len(part) for part in parts])[:-1]), strict=True):
        own = {name: column[rows] for name, column in decisions.items()}
        yield Decisions(partition, Blob.of(own), tuple(warnings) if partition == min(partitions) else ())


def answer(totals: Totals, decided: Decisions | None) -> Iterator[tuple[LedgerId, Decisions]]:
    if decided and not decided.table:
        yield from ((ledger, decided) for ledger, _ in totals.ledgers)
        return
    assert totals.codes is not None
    asked, start, warnings = totals.codes.get(), 0, decided.warnings if decided else ()
    by_key = {"total": totals.table.get()["counts"]} | (decided.table.get() if decided and decided.table else {})
    for ledger, keys in totals.ledgers:
        at = slice(start, start := start + keys)
        own = {name: column[asked["codes"][at]] for name, column in by_key.items()} | {"before": asked["before"][at]}
        yield ledger, Decisions(totals.partition, Blob.of(own), warnings)
        warnings = ()


def apply(ranking: Ranking, ledger: Ledger, answers: list[Decisions]) -> Ledger:
    if "asked" not in ledger:
        return ledger
    if failure := earliest(each.failure for each in answers):
        return replace(ledger, failure=failure)
    parts = [each.table.get() for each in sorted(answers, key=lambda each: each.partition) if each.table]
    by_key, order = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}, ledger["asked_order"]
    for column in by_key.values():
        column[order] = column.copy()
    found = RankResult(
        ledger["asked_rows"] if "asked_rows" in ledger else np.arange(ledger.rows), ledger["asked"], by_key
    )
    warnings = (*ledger.warnings, *(warning for each in answers for warning in each.warnings))
    ledger = replace(ledger.changed("asked", "asked_order", "asked_rows"), warnings=warnings)
    return ledger.after(ranking.stage, lambda ledger: ranking.apply(ledger, found))
