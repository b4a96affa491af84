"""The keyed exchange: each ledger counts its keys, and learns each record's rank and what was decided for its key.

    ledger --counts--> partition --totals--> one decision for all keys --> partition --answers--> ledger

Nothing is sorted, and nobody holds ledgers times keys: a partition sees only its own keys, and the decision only
their totals. Counts and answers travel in parcels.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, Stage
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.parcels import Notice, Parcel, Route, Runs
from tfrebuild.core.errors import DataError, RebuildError
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class RankRequest:
    rows: Array  # of the ledger
    codes: Array  # each row's key
    counts: KeyCounts

    def identified(self, ledger: Ledger, senders: Array | None = None) -> "RankRequest":
        """For `why`, each count says which record it stands for: one of the rows `senders`, or its first."""
        if ledger.trail is None:
            return self
        senders = self.rows[arrays.first_rows(self.codes, len(self.counts))] if senders is None else senders
        columns = self.counts.columns | {"identity": ledger.identities(senders)}
        return replace(self, counts=replace(self.counts, columns=columns))


def matching(counts: KeyCounts, winners: Callable[[], Array]) -> dict[str, Array]:
    """To settle, if the counts are `identified`: the record that each would lose to. `winners` gives rows of them."""
    return {"match": counts.columns["identity"][winners()]} if "identity" in counts.columns else {}


@dataclass(frozen=True)
class RankResult:
    rows: Array
    codes: Array
    by_key: dict[str, Array]  # for each of the request's counts: `total`, `before`, and what was settled or decided

    def ranks(self) -> Array:
        """Each record's rank among all records of its key."""
        before = self.by_key["before"]
        return np.asarray(_native.running_totals(self.codes, None, len(before))[0] + before[self.codes])

    def without(self, ledger: Ledger, lost: Array, reason: str) -> Ledger:
        """Drops the records that are `lost` in any of `rows`. The first of those says what each lost to."""
        if "match" not in self.by_key:
            return ledger.without(np.unique(self.rows[lost]), reason)
        rows, firsts = np.unique(self.rows[lost], return_index=True)
        return ledger.without(rows, reason, matched=self.by_key["match"][self.codes[lost][firsts]])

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
    parcels: dict[int, Parcel]  # of its counts, by address


@dataclass(frozen=True)
class PartitionCounts(Element):
    partition: int
    table: Blob  # one row a key
    runs: Blob | None = None  # which ledger sent how many keys
    # For each of those: its row in `table`, its key's count in earlier ledgers, and what was settled.
    results: Blob | None = None
    shortlist: Blob | None = None  # rows of `table`
    failure: Failure | None = None  # in settling


@dataclass(frozen=True)
class Decisions(Element):
    """For the keys of one partition."""

    partition: int
    table: Blob | None  # None after a failure
    notice: Notice = field(default_factory=Notice)


def ask(ranking: Ranking, route: Route, ledger: Ledger) -> Asked:
    parcels: dict[int, Parcel] = {}

    def asked(ledger: Ledger) -> Ledger:
        ledger = ranking.prepare(ledger)
        if not (request := ranking.ask(ledger)):
            return ledger
        order, sent = request.counts.sent(ledger.id, route)
        parcels.update(sent)
        everyone = len(request.rows) == ledger.rows and bool((request.rows == np.arange(ledger.rows)).all())
        return ledger.changed(
            asked=request.codes, asked_order=order, **({} if everyone else {"asked_rows": request.rows})
        )

    return Asked(ledger.after(asked), parcels)


def total(ranking: Ranking, step: int, partition: int, parcels: Iterable[Parcel]) -> PartitionCounts:
    held = Runs.of(parcels)
    every = KeyCounts.of(held.columns)
    totals, codes, before = (every if ranking.decides else replace(every, columns={})).totals(ranking.summed)
    table = totals.to_blob() if ranking.decides else Blob.of({"counts": totals.counts})
    counted = PartitionCounts(partition, table, Blob.of(held.runs.reshape(-1)))
    try:
        results = Blob.of({"codes": codes, "before": before} | ranking.settle(every, codes, len(totals)))
    except RebuildError as error:
        # It ranks before the failures of ledgers, which may only be its effects.
        return replace(counted, failure=Failure(error, (Stage.STEPS, step, -1, partition)))
    shortlist = ranking.shortlist(totals)
    return replace(counted, results=results, shortlist=None if shortlist is None else Blob.of(shortlist))


def for_decision(totals: PartitionCounts) -> PartitionCounts:
    """Without what only the partition needs."""
    table = totals.table
    if totals.shortlist:
        table = KeyCounts.from_blob(table).take(totals.shortlist.get()).to_blob()
    return PartitionCounts(totals.partition, table)


def decide(ranking: Ranking, step: int, totals: Iterable[PartitionCounts]) -> Iterator[Decisions]:
    partitions = []
    parts = []
    keys = 0
    notes = Notes()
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
        yield from (Decisions(each, None, Notice(failure=failure)) for each in partitions)
        return
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    documents = {path: Blob.pickled(text) for path, text in notes.documents.items()}
    for partition, rows in zip(partitions, np.split(back, np.cumsum([len(part) for part in parts])[:-1]), strict=True):
        decided = Decisions(partition, Blob.of({name: arrays.take(column, rows) for name, column in decisions.items()}))
        yield (
            replace(decided, notice=Notice(tuple(notes.warnings), documents))
            if partition == min(partitions)
            else decided
        )


def too_many_keys(ranking: Ranking) -> DataError:
    return DataError(f"the keys pass the limit of {limits.DISTINCT_KEYS:,} distinct values.\n{ranking.too_many_keys}")


def answer(route: Route, totals: PartitionCounts, decided: Decisions | None) -> Iterator[tuple[Any, Parcel]]:
    assert totals.runs is not None
    runs = totals.runs.get().reshape(-1, 4)
    notice = Notice(failure=totals.failure) if totals.failure or not decided else decided.notice
    if notice.failure or not totals.results:
        return route.sent(Runs(runs, {}, notice), route.last - 1)
    results = totals.results.get()
    counts = totals.table.get()["counts"]
    by_key = decided.table.get() if decided and decided.table else {}
    for name, column in by_key.items() if totals.shortlist else ():
        by_key[name] = np.full(len(counts), -1, column.dtype)
        by_key[name][totals.shortlist.get() if totals.shortlist else ()] = column
    codes = results.pop("codes")
    columns = {name: arrays.take(column, codes) for name, column in (by_key | {"total": counts}).items()}
    return route.sent(Runs(runs, columns | results, notice), route.last - 1)


def apply(ranking: Ranking, ledger: Ledger, answers: list[Parcel]) -> Ledger:
    if "asked" not in ledger:
        return ledger
    held = Runs.of(answers)
    if held.notice.failure:
        return replace(ledger, failure=held.notice.failure)
    order = ledger["asked_order"]
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    by_key = {name: arrays.take(held.columns.pop(name), back) for name in list(held.columns)}
    rows = ledger["asked_rows"] if "asked_rows" in ledger else np.arange(ledger.rows)
    result = RankResult(rows, ledger["asked"], by_key)
    ledger = replace(
        ledger.changed("asked", "asked_order", "asked_rows"),
        warnings=(*ledger.warnings, *held.notice.warnings),
        documents=ledger.documents | held.notice.documents,
    )
    return ledger.after(lambda ledger: ranking.apply(ledger, result))
