"""`resample.measure`: targets that count tokens or seconds instead of records.

Every record of a key gets the same whole number of copies. What is then left of the target goes to the records in
their permuted order, one more copy each, until it is used up. Two more exchanges find that point without a sort: one
sums stretches of √n ranks, and one the single records of the stretch in which it lies.
"""

from dataclasses import dataclass

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.measures import measures_of
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_UNDECIDED = ("key_seed", "rank", "stretch", "left")


def with_remainders(ledger: Ledger, result: RankResult, left: Array) -> Ledger:
    """`left` is for each key what its whole copies leave of its target."""
    stretch = np.ceil(np.sqrt(result.by_key["total"])).astype(np.int64)
    by_key = {"key_seed": result.by_key["seed"], "stretch": stretch, "left": left}
    columns = {}
    by_row = {name: column[result.codes] for name, column in by_key.items()} | {"rank": result.shuffled_ranks()}
    for name, values in by_row.items():
        columns[name] = np.zeros(ledger.rows, values.dtype)
        columns[name][result.rows] = values
    return ledger.changed(**columns)


@dataclass(frozen=True)
class Remainders(Ranking):
    by_record: bool

    def ask(self, ledger: Ledger) -> RankRequest | None:
        if "left" not in ledger:
            return None
        rows = np.flatnonzero(ledger["left"] > 0)
        if not len(rows):
            return None
        ranks = ledger["rank"][rows] // (1 if self.by_record else ledger["stretch"][rows])
        pairs = np.stack([ledger["key_seed"][rows], ranks.astype(np.uint64)], axis=1).astype(">u8")
        codes, values = arrays.distinct(arrays.rows_as_binary(pairs.view(np.uint8)))
        first = rows[arrays.first_rows(codes, len(values))]
        sums = measures_of(ledger, rows)
        columns = {name: ledger[name][first] for name in ("key_seed", "left")}
        return RankRequest(rows, codes, KeyCounts(values, _native.running_totals(codes, sums, len(values))[1], columns))

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        codes, seeds = arrays.distinct(arrays.to_arrow(totals.columns["key_seed"]))
        return {"left": totals.columns["left"] - _native.running_totals(codes, totals.counts, len(seeds))[0]}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        left = result.by_key["left"][result.codes]
        total = result.by_key["total"][result.codes]
        # The last record is taken if more than half of it is wanted.
        again = (left > 0) & (left * (2 if self.by_record else 1) >= total)
        copies = np.array(ledger["copies"])
        undecided = np.zeros(ledger.rows, np.int64)
        copies[result.rows] += again
        undecided[result.rows] = np.where(again, 0, left)
        if self.by_record:
            return ledger.changed(*_UNDECIDED, copies=copies)
        return ledger.changed(copies=copies, left=undecided)
