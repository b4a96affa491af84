"""Finds the record that stays, among those that share a key."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from tfrebuild.core.config import base
from tfrebuild.core.config.base import Section
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.key_columns import require_order
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_digests
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult, matching
from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.split_names import split_called
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class Extreme(Section):
    max: base.Rule | None = None
    min: base.Rule | None = None

    @model_validator(mode="after")
    def _one(self) -> Self:
        self.exactly_one("max", "min")
        return self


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
        return RankRequest(rows, codes, replace(counts, columns=columns)).identified(ledger, best)

    def _merits(self, ledger: Ledger) -> dict[str, Any]:
        is_train = [split_called(split) == "train" for split in ledger.splits]
        in_train = np.array([*is_train, False])[ledger.split_numbers()]
        return {"in_train": in_train} | ({"order": ledger["order"]} if "order" in ledger else {})

    def _ranks(self, merits: dict[str, Any]) -> Array:
        """The better a record, the lower. No two are equal."""
        count = len(merits["in_train"])
        places = np.arange(count)[::-1] if self.keep == "last" else np.arange(count)
        if isinstance(self.keep, Extreme):
            places = np.empty(count, np.int64)
            places[keys.sort_order(merits["order"], descending=self.keep.max is not None)] = np.arange(count)
        return np.asarray(places + count * merits["in_train"])

    def _best(self, merits: dict[str, Any], rows: Array, codes: Array, distinct: int) -> Array:
        """For each code, which of `rows` is the best."""
        scores = self._ranks(merits)[rows]
        least = np.full(distinct, 2 * len(merits["in_train"]))
        np.minimum.at(least, codes, scores)
        best = np.empty(distinct, np.int64)
        winners = np.flatnonzero(scores == least[codes])
        best[codes[winners]] = winners
        return best

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        best = self._best(counts.columns, np.arange(len(counts)), codes, distinct)
        return {"wins": arrays.marked(best, len(counts))} | matching(counts, lambda: best[codes])

    def losses(self, ledger: Ledger, result: RankResult) -> Array:
        """For each of the result's rows, whether a better record has its key."""
        require_order(ledger, result.rows[result.by_key["total"][result.codes] > 1], "dedupe.keep")
        best = result.rows[self._best(self._merits(ledger), result.rows, result.codes, len(result.by_key["wins"]))]
        return np.asarray(~result.by_key["wins"][result.codes] | (best[result.codes] != result.rows))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return self.without(ledger, result, self.losses(ledger, result), "duplicate")

    def without(self, ledger: Ledger, result: RankResult, lost: Array, reason: str) -> Ledger:
        """The copies of a record that stays are duplicates of it too."""
        ledger = result.without(ledger, lost, reason)
        if "copies" not in ledger:
            return ledger
        kept = np.intersect1d(result.rows, ledger.rows_in())
        copies = np.array(ledger["copies"])
        extra = copies[kept].sum() - len(kept)
        copies[kept] = 1
        return ledger.changed(copies=copies).counting(reason, extra)
