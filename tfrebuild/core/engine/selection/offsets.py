"""Lays records end to end, by an amount such as their tokens, and tells each where it starts. Nothing is sorted whole.

A round before it calls `lined_up`. This one leaves the columns `start` and `line_total`, and `line_number` and
`line_start` for the line's own place among all lines.
"""

from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_STRETCH = 4096  # ranks whose amounts one partition adds up


def lined_up(ledger: Ledger, rows: Array, lines: Array, ranks: Array) -> Ledger:
    """`lines` are 64-bit numbers that say which line each row is in. The ledger must have the column `amount`."""
    every = np.full(ledger.rows, -1)
    every[rows] = ranks
    return ledger.with_columns({"line": lines}, rows).changed(rank=every)


def rows_in_line(ledger: Ledger) -> Array:
    return np.flatnonzero(ledger["rank"] >= 0) if "rank" in ledger else np.empty(0, np.int64)


class Offsets(Ranking):
    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = rows_in_line(ledger)
        if not len(rows):
            return None
        lines = ledger["line"][rows]
        ranks = ledger["rank"][rows]
        stretches = np.stack([lines, (ranks // _STRETCH).astype(np.uint64)], axis=1).astype(">u8")
        counts = KeyCounts(arrays.rows_as_binary(stretches.view(np.uint8)), ledger["amount"][rows])
        return RankRequest(rows, np.arange(len(rows)), replace(counts, columns={"line": lines, "rank": ranks}))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        order = np.argsort(counts.columns["rank"])
        within = np.empty(len(counts), np.int64)
        within[order] = _native.running_totals(codes[order], counts.counts[order], distinct)[0]
        return {"within": within}

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        numbers, lines = arrays.distinct(arrays.to_arrow(totals.columns["line"]))
        starts, sums = _native.running_totals(numbers, totals.counts, len(lines))
        line_starts = arrays.offsets_of(sums)[numbers]
        return {"start": starts, "line_total": sums[numbers], "line_number": numbers, "line_start": line_starts}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        columns = {name: result.by_key[name] for name in ("line_total", "line_number", "line_start")}
        return ledger.with_columns(columns | {"start": result.by_key["start"] + result.by_key["within"]}, result.rows)
