"""`dedupe`: of records with the same key one stays, a held-out one before one in train."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Tag, model_validator

from tfrebuild.core.config import base
from tfrebuild.core.config.base import Rules, Section, check, switch
from tfrebuild.core.expressions import keys
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.key_columns import digest_columns, order_keys
from tfrebuild.core.passes.step import Position, Round, Select, Setup, Step
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.selection.counts import KeyCounts, counted_digests
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


class Extreme(Section):
    max: base.Rule | None = None
    min: base.Rule | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        self.exactly_one("max", "min")
        return self


class DedupeSpec(Section):
    key: Rules | None = None  # None compares whole records
    keep: (
        Annotated[
            Annotated[Literal["first", "last"], Tag("<word>")] | Annotated[Extreme, Tag("<rule>")],
            Discriminator(lambda value: "<rule>" if isinstance(value, dict | Section) else "<word>"),
        ]
        | None
    ) = None


def _short_form(value: Any) -> Any:
    check(isinstance(value, bool | str), "should be true, one feature or expression, or a section with `key`")
    return switch(value)


class Dedupe(Select):
    spec_type = Annotated[
        Annotated[bool | str, BeforeValidator(_short_form), Tag("<short>")] | Annotated[DedupeSpec, Tag("<section>")],
        Discriminator(lambda value: "<section>" if isinstance(value, dict | Section) else "<short>"),
    ]
    spec: DedupeSpec
    keeps_types = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        return [
            cls(spec if isinstance(spec, DedupeSpec) else DedupeSpec(key=None if spec is True else [spec]), position)
        ]

    def __init__(self, spec: DedupeSpec, position: Position) -> None:
        super().__init__(spec, position)
        self.compares_records = spec.key is None

    def prepare(self, setup: Setup, types: Types) -> None:
        if self.compares_records:
            setup.compares_rows.append(frozenset(types.pending))

    def bind(self, types: Types) -> None:
        self._key, keep = types.rules(self.spec.key, self.where, unrounded=True), self.spec.keep
        types.reads_whole_records |= not self._key
        self._order = None
        if isinstance(keep, Extreme):
            self._order = types.rule(keep.max or keep.min or "", f"{self.where}.keep", unrounded=True)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = self.key_columns(batch)
        if self._order:
            columns["order"] = order_keys(self._order, batch.view, batch.rows)
        return columns

    def key_columns(self, batch: WorkingBatch) -> dict[str, Any]:
        if self._key:
            return digest_columns(self._key, batch)
        records = batch.view.batch
        digests = _native.Scanner([], digests=True).scan(records.data, records.starts[batch.rows])[2]
        return {"digest": digests.view(np.uint64).reshape(-1, 2), "has_digest": np.ones(len(batch.rows), bool)}

    def rounds(self) -> list[Round]:
        return [BestOfEach(self.spec.keep)]


@dataclass(frozen=True)
class BestOfEach(Ranking):
    """Each ledger sends only its best record of a key, so that one key may hold most of the data."""

    decides = False
    keep: str | Extreme | None

    def keys(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        """Rows, and a key for each. A row may come several times, and goes if it loses any of its keys."""
        rows = rows[ledger["has_digest"][rows]]
        return rows, ledger["digest"][rows]

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, digests = self.keys(ledger, ledger.rows_in())
        if not len(rows):
            return None
        codes, counts = counted_digests(digests)
        best = rows[self._best(self._merits(ledger), rows, codes, len(counts))]
        columns = {name: arrays.take(column, best) for name, column in self._merits(ledger).items()}
        return RankRequest(rows, codes, replace(counts, columns=columns))

    def _merits(self, ledger: Ledger) -> dict[str, Any]:
        in_train = np.array([split == "train" for split in ledger.splits] + [False])[ledger.split_numbers()]
        return {"in_train": in_train} | ({"order": ledger["order"]} if "order" in ledger else {})

    def _best(self, merits: dict[str, Any], rows: Array, codes: Array, distinct: int) -> Array:
        """For each code, which of `rows` is the best."""
        count = len(merits["in_train"])
        places = np.arange(count)[::-1] if self.keep == "last" else np.arange(count)
        if isinstance(self.keep, Extreme):
            places = np.empty(count, np.int64)
            places[keys.sort_order(merits["order"], descending=self.keep.max is not None)] = np.arange(count)
        scores, least = (places + count * merits["in_train"])[rows], np.full(distinct, 2 * count)
        np.minimum.at(least, codes, scores)
        best = np.empty(distinct, np.int64)
        winners = np.flatnonzero(scores == least[codes])
        best[codes[winners]] = winners
        return best

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        wins = np.zeros(len(counts), bool)
        wins[self._best(counts.columns, np.arange(len(counts)), codes, distinct)] = True
        return {"wins": wins}

    def losses(self, ledger: Ledger, result: RankResult) -> Array:
        """For each of the result's rows, whether a better record has its key."""
        best = result.rows[self._best(self._merits(ledger), result.rows, result.codes, len(result.by_key["wins"]))]
        return np.asarray(~result.by_key["wins"][result.codes] | (best[result.codes] != result.rows))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return self.without(ledger, result, self.losses(ledger, result), "duplicate")

    def without(self, ledger: Ledger, result: RankResult, lost: Array, reason: str) -> Ledger:
        """The copies of a record that stays are duplicates of it too."""
        ledger = ledger.without(np.unique(result.rows[lost]), reason)
        if "copies" not in ledger:
            return ledger
        kept, copies = np.intersect1d(result.rows, ledger.rows_in()), np.array(ledger["copies"])
        extra, copies[kept] = copies[kept].sum() - len(kept), 1
        return ledger.changed(copies=copies).counting(reason, extra)


STEP = Dedupe
