"""The keyed exchange: each ledger counts its keys, and learns each record's rank and what was decided for its key.

    ledger --counts--> partition --totals--> one decision for all keys --> partition --answers--> ledger

Nothing is sorted, and nobody holds ledgers times keys: a partition sees only its own keys, and the decision only
their totals.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError, RebuildError
from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Element, Failure, Stage, earliest
from tfrebuild.core.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.selection.counts import KeyCounts
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class RankRequest:
    rows: Array  # of the ledger
    codes: Array  # each row's key
    counts: KeyCounts


@dataclass(frozen=True)
class RankResult:
    rows: Array
    codes: Array
    by_key: dict[str, Array]  # for each of the request's counts: `total`, `before`, and what was settled or decided

    def ranks(self) -> Array:
        """Each record's rank among all records of its key."""
        before = self.by_key["before"]
        return np.asarray(_native.running_totals(self.codes, None, len(before))[0] + before[self.codes])

    def shuffled_ranks(self) -> Array:
        return _native.permute(self.ranks(), self.by_key["total"][self.codes], self.by_key["seed"][self.codes])


@dataclass
class Notes:
    """What a decision has to say besides."""

    warnings: list[str] = field(default_factory=list)
    documents: dict[str, bytes] = field(default_factory=dict)  # to publish beside the shards, by path


class Ranking:
    """One round of a step that needs to know about all records that share a key."""

    decides: ClassVar[bool] = True  # something about each key, from the totals of all
    summed: ClassVar[tuple[str, ...]] = ()  # columns of the counts that add up; any other is the same for a key
    too_many_keys: ClassVar[str] = "Use a coarser key."  # the remedy, where it decides

    def prepare(self, ledger: Ledger) -> Ledger:
        return ledger

    def ask(self, ledger: Ledger) -> RankRequest | None:
        raise NotImplementedError

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        """What one partition can say alone: columns with a row for each of `counts`, which are in input order."""
        return {}

    def shortlist(self, totals: KeyCounts) -> Array | None:
        """The only rows that `decide` needs, or None for all. The others get -1."""
        return None

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        """Columns with a row for each of `totals`, which are sorted by key."""
        raise NotImplementedError

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        raise NotImplementedError


@dataclass(frozen=True)
class Asked(Element):
    ledger: Ledger
    parts: dict[int, Blob]  # its counts, by partition


@dataclass(frozen=True)
class LedgerCounts(Element):
    """One ledger's counts of one partition's keys."""

    ledger: LedgerId
    table: Blob


@dataclass(frozen=True)
class PartitionCounts(Element):
    partition: int
    table: Blob  # one row a key
    ledgers: list[tuple[LedgerId, int]]  # with how many keys each counted
    results: (
        Blob | None
    )  # for each of those: its row in `table`, its key's count in earlier ledgers, and what was settled
    shortlist: Blob | None = None  # rows of `table`


@dataclass(frozen=True)
class Decisions(Element):
    """For the keys of one partition, or for those of them that one ledger has."""

    partition: int
    table: Blob | None
    warnings: tuple[str, ...] = ()
    documents: dict[str, Blob] = field(default_factory=dict)
    failure: Failure | None = None


def ask(ranking: Ranking, partitions: int, ledger: Ledger) -> Asked:
    parts: dict[int, Blob] = {}

    def asked(ledger: Ledger) -> Ledger:
        ledger = ranking.prepare(ledger)
        if not (request := ranking.ask(ledger)):
            return ledger
        order, pieces = request.counts.partitioned(partitions)
        parts.update((partition, piece.to_blob()) for partition, piece in pieces)
        everyone = len(request.rows) == ledger.rows and bool((request.rows == np.arange(ledger.rows)).all())
        return ledger.changed(
            asked=request.codes, asked_order=order, **({} if everyone else {"asked_rows": request.rows})
        )

    return Asked(ledger.after(asked), parts)


def total(ranking: Ranking, partition: int, counts: Iterable[LedgerCounts]) -> PartitionCounts:
    ordered = sorted(counts, key=lambda each: each.ledger)
    parts = [KeyCounts.from_blob(each.table) for each in ordered]
    ledgers = [(each.ledger, len(part)) for each, part in zip(ordered, parts, strict=True)]
    every = KeyCounts.concatenate(parts)
    totals, codes, before = (every if ranking.decides else replace(every, columns={})).totals(ranking.summed)
    results = Blob.of({"codes": codes, "before": before} | ranking.settle(every, codes, len(totals)))
    shortlist = ranking.shortlist(totals)
    table = totals.to_blob() if ranking.decides else Blob.of({"counts": totals.counts})
    return PartitionCounts(partition, table, ledgers, results, None if shortlist is None else Blob.of(shortlist))


def for_decision(totals: PartitionCounts) -> PartitionCounts:
    """Without what only the partition needs."""
    table = totals.table
    if totals.shortlist:
        table = KeyCounts.from_blob(table).take(totals.shortlist.get()).to_blob()
    return PartitionCounts(totals.partition, table, [], None)


def decide(ranking: Ranking, step: int, totals: Iterable[PartitionCounts]) -> Iterator[Decisions]:
    partitions, parts, keys, notes = [], [], 0, Notes()
    for each in totals:
        partitions.append(each.partition)
        if keys <= limits.DISTINCT_KEYS:
            parts.append(KeyCounts.from_blob(each.table))
            keys += len(parts[-1])
    try:
        if keys > limits.DISTINCT_KEYS:
            raise too_many_keys(ranking)
        merged = KeyCounts.concatenate(parts)
        order = arrays.sort_order(merged.keys)
        decisions = ranking.decide(merged.take(order), notes)
    except RebuildError as error:
        failure = Failure(error, (Stage.STEPS, step, np.inf))
        yield from (Decisions(each, None, failure=failure) for each in partitions)
        return
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    documents = {path: Blob.pickled(text) for path, text in notes.documents.items()}
    for partition, rows in zip(partitions, np.split(back, np.cumsum([len(part) for part in parts])[:-1]), strict=True):
        decided = Decisions(partition, Blob.of({name: arrays.take(column, rows) for name, column in decisions.items()}))
        yield (
            replace(decided, warnings=tuple(notes.warnings), documents=documents)
            if partition == min(partitions)
            else decided
        )


def too_many_keys(ranking: Ranking) -> DataError:
    return DataError(f"the keys pass the limit of {limits.DISTINCT_KEYS:,} distinct values.\n{ranking.too_many_keys}")


def answer(totals: PartitionCounts, decided: Decisions | None) -> Iterator[tuple[LedgerId, Decisions]]:
    if decided and not decided.table:
        yield from ((ledger, decided) for ledger, _ in totals.ledgers)
        return
    assert totals.results is not None
    results, counts, start = totals.results.get(), totals.table.get()["counts"], 0
    codes, by_key = results.pop("codes"), decided.table.get() if decided and decided.table else {}
    for name, column in by_key.items() if totals.shortlist else ():
        by_key[name] = np.full(len(counts), -1, column.dtype)
        by_key[name][totals.shortlist.get() if totals.shortlist else ()] = column
    by_key["total"], notes = counts, decided or Decisions(totals.partition, None)
    for ledger, keys in totals.ledgers:
        at = slice(start, start := start + keys)
        own = {name: arrays.take(column, codes[at]) for name, column in by_key.items()}
        yield ledger, replace(notes, table=Blob.of(own | {name: column[at] for name, column in results.items()}))
        notes = Decisions(totals.partition, None)  # the first ledger takes them to the plan


def apply(ranking: Ranking, ledger: Ledger, answers: list[Decisions]) -> Ledger:
    if "asked" not in ledger:
        return ledger
    parts = [each.table.get() for each in sorted(answers, key=lambda each: each.partition) if each.table]
    if failure := earliest(each.failure for each in answers):
        return replace(ledger, failure=failure)
    back = np.empty_like(order := ledger["asked_order"])
    back[order] = np.arange(len(order))
    by_key = {name: arrays.take(arrays.concatenate([part[name] for part in parts]), back) for name in parts[0]}
    rows = ledger["asked_rows"] if "asked_rows" in ledger else np.arange(ledger.rows)
    result = RankResult(rows, ledger["asked"], by_key)
    warnings = (*ledger.warnings, *(warning for each in answers for warning in each.warnings))
    documents = ledger.documents | {path: blob for each in answers for path, blob in each.documents.items()}
    ledger = replace(ledger.changed("asked", "asked_order", "asked_rows"), warnings=warnings, documents=documents)
    return ledger.after(lambda ledger: ranking.apply(ledger, result))
