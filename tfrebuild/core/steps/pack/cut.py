"""`pack` as it is by default: lays each split's lists end to end, and cuts them into records of one length."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.fold import Folded, Placed
from tfrebuild.core.engine.passes.step import Conclusion, Round
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted
from tfrebuild.core.engine.selection.offsets import Offsets, lined_up, rows_in_line
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.relatives import count_parted
from tfrebuild.core.engine.selection.seeds import key_seeds
from tfrebuild.core.errors import DataError, counted
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.steps.pack.lists import PackLists, side_by_side
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


class PackCut(PackLists):
    def rounds(self) -> list[Round]:
        return [self.checked, _Order(self.spec.shuffle, self.seed), Offsets(), self._accounted]

    def _accounted(self, ledger: Ledger) -> Ledger:
        rows = rows_in_line(ledger)
        short = rows[ledger["line_total"][rows] < self.spec.length]
        if len(short):
            split = ledger.splits[ledger.split_numbers()[short[0]]]
            raise DataError(
                f"{self.where}: {split} has only {counted(int(ledger['line_total'][short[0]]), 'item')}, too few for "
                f"a length of {self.spec.length:,}.\nGive a shorter `length`, or allow short packs with `whole: true`."
            )
        starts, ends = self._kept(ledger, rows)
        dropped = ledger["amount"][rows].sum() - (ends - starts).sum()
        ledger = ledger.counting("parted", count_parted(ledger, rows, rows))
        is_cut = (ends > starts) & (starts // self.spec.length != (ends - 1) // self.spec.length)
        ledger = ledger.counting("cut", is_cut.sum())
        return ledger.counting("merged", len(rows)).counting("items_dropped", dropped)

    def conclude(self, conclusion: Conclusion) -> None:
        super().conclude(conclusion)
        if self.counted(conclusion, "cut"):
            conclusion.manifest["input_holds_pieces"] = True

    def _kept(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        """Where the items of each record start and end, without its split's remainder."""
        starts = ledger["start"][rows]
        end = ledger["line_total"][rows] // self.spec.length * self.spec.length
        return np.minimum(starts, end), np.minimum(starts + ledger["amount"][rows], end)

    def placed(self, ledger: Ledger, bucket_bytes: int) -> Placed:
        size = self.packs_in_bucket(bucket_bytes) * self.spec.length
        rows = ledger.rows_in()
        starts, ends = self._kept(ledger, rows)
        counts = ((ends - 1) // size - starts // size + 1) * (ends > starts)
        rows = np.repeat(rows, counts)
        buckets = arrays.spans(starts // size, counts)
        starts = np.repeat(starts, counts)
        ends = np.repeat(ends, counts)
        first = np.maximum(starts, buckets * size)
        last = np.minimum(ends, (buckets + 1) * size)
        earlier = ledger["line_start"][rows] // size + ledger["line_number"][rows]  # buckets, of other splits
        return Placed(rows, earlier + buckets, {"start": first, "skipped": first - starts, "count": last - first})

    def order(self, columns: dict[str, Any]) -> Array:
        return np.argsort(columns["start"])

    def fold(self, records: Batch, columns: dict[str, Any]) -> Folded:
        length = self.spec.length
        made = int(columns["count"].sum()) // length
        packs = self.joined(records, columns["skipped"], columns["count"], np.full(made, length))
        numbers = columns["start"][0] // length + np.arange(made)
        return Folded(side_by_side(packs), numbers, np.zeros(made, np.int64), made)

    def made_of(self, columns: dict[str, Any], folded: Folded) -> tuple[Array, Array]:
        starts = columns["start"] - columns["start"][0]
        firsts = starts // self.spec.length
        counts = (starts + columns["count"] - 1) // self.spec.length - firsts + 1
        return arrays.spans(firsts, counts), np.repeat(np.arange(len(starts)), counts)


@dataclass(frozen=True)
class _Order(Ranking):
    shuffle: bool
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        names = arrays.binary_of(split.encode() for split in ledger.splits)
        if not len(rows):
            return None
        return RankRequest(rows, *compacted(ledger.split_numbers()[rows].astype(np.int32), names))

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        return {"seed": key_seeds(self.seed, "pack", totals.keys)}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        ranks = result.shuffled_ranks() if self.shuffle else result.ranks()
        return lined_up(ledger, result.rows, result.by_key["seed"][result.codes], ranks)
