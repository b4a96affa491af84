"""`pack` with `whole: true`: fills each pack with whole records.

Only the number of records of each length in each split goes to the decision. That makes patterns of them, and tells
each length the *runs* of places that it has in packs. A record finds its place by its rank among those of its length.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.columns import column_of, encoded
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.fold import Folded, Placed
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Round, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.relatives import count_parted
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.chat.labels import IGNORED
from tfrebuild.core.steps.pack.lists import PackLists, side_by_side
from tfrebuild.core.steps.pack.patterns import count_packs, patterns, rounded_up
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_LABELS = "labels"
_LENGTHS = FeatureId("seq_lengths", False)
# The records of one length in the packs of one pattern: how many they are, which packs, and their first place in each.
_RUN = np.dtype([("records", "<i8"), ("first_pack", "<i8"), ("packs", "<i8"), ("first_place", "<i8")])


class PackWhole(PackLists):
    def bind(self, types: Types) -> None:
        if _LENGTHS.name in types.labels():
            raise ConfigError(
                f"{self.where}: these records are packs already, and would lose their {_LENGTHS.name!r}.\n"
                "Pack the original records, or drop that feature in a `columns` step before."
            )
        super().bind(types)
        types.put(_LENGTHS.name, Shape((_LENGTHS,), "int64", True), FeatureType())

    @property
    def _may_cut_labels(self) -> bool:
        return self.spec.too_long == "truncate" and _LABELS in self.spec.features

    def prepare(self, setup: Setup, types: Types) -> None:
        self.reads_only_lengths = not self._may_cut_labels

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = super().columns(batch)
        if self._may_cut_labels:
            labels = batch.view.column(_LABELS)[0]
            learnt = arrays.offsets_of(labels.flat("int64") != IGNORED if labels.kind == "int64" else [0])
            edges = np.minimum(labels.offsets, len(learnt) - 1).astype(np.int64)
            starts = edges[batch.rows]
            ends = edges[batch.rows + 1]
            cuts = np.minimum(starts + self.spec.length, ends)
            columns["loses_labels"] = (learnt[cuts] == learnt[starts]) & (learnt[ends] > learnt[cuts])
        return columns

    def rounds(self) -> list[Round]:
        return [self.checked, self._fitted, _Places(self.spec.length, self.spec.shuffle, self.seed)]

    def _fitted(self, ledger: Ledger) -> Ledger:
        length = self.spec.length
        amounts = ledger["amount"]
        rows = ledger.rows_in()
        too_long = rows[amounts[rows] > length]
        ledger = ledger.without(rows[amounts[rows] == 0], "no_items")
        if self.spec.too_long == "drop":
            return ledger.without(too_long, "too_long")
        if len(too_long) and self.spec.too_long != "truncate":
            raise DataError(
                f"{self.where}: this record has {amounts[too_long[0]]:,} items, and a pack holds {length:,}.\n"
                "Give a greater `length`, or add `too_long: drop` or `too_long: truncate`.",
                ledger.place(too_long[0]),
            )
        if "loses_labels" in ledger:  # such a record would fill a pack, whose loss is then NaN
            is_useless = ledger["loses_labels"][too_long]
            ledger = ledger.without(too_long[is_useless], "too_long")
            too_long = too_long[~is_useless]
        ledger = ledger.counting("items_dropped", (amounts[too_long] - length).sum())
        return ledger.changed(amount=np.minimum(amounts, length))

    def placed(self, ledger: Ledger, bucket_bytes: int) -> Placed:
        rows = ledger.rows_in()
        columns = {name: ledger[name][rows] for name in ("pack", "place", "amount")}
        return Placed(rows, columns["pack"] // self.packs_in_bucket(bucket_bytes), columns)

    def order(self, columns: dict[str, Any]) -> Array:
        return np.lexsort([columns["place"], columns["pack"]])

    def fold(self, records: Batch, columns: dict[str, Any]) -> Folded:
        amounts = columns["amount"]
        firsts = np.flatnonzero(columns["place"] == 0)
        made = len(firsts)
        packs = self.joined(records, np.zeros_like(amounts), amounts, np.add.reduceat(amounts, firsts))
        lengths = column_of(amounts, np.diff(firsts, append=len(amounts)), np.ones(made, bool))
        packs[_LENGTHS] = encoded({_LENGTHS: lengths}, made)
        return Folded(side_by_side(packs), columns["pack"][firsts], firsts, made)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.make([_LENGTHS.name], self.spec.features)


@dataclass(frozen=True)
class _Places(Ranking):
    """Tells each record its pack, which is numbered through all splits, and its place in that."""

    length: int
    shuffle: bool
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        if not len(rows):
            return None
        lines = np.array([step_seed(self.seed, "pack", split) for split in ledger.splits], np.uint64)
        lengths = rounded_up(ledger["amount"][rows], self.length)
        pairs, codes = np.unique(ledger.split_numbers()[rows].astype(np.int64) << 32 | lengths, return_inverse=True)
        columns = {"line": lines[pairs >> 32], "length": pairs & 0xFFFFFFFF}
        # Big-endian, so that the decision gets each split's lengths in ascending order.
        keys = np.stack([column.astype(np.uint64) for column in columns.values()], axis=1).astype(">u8")
        counts = KeyCounts(arrays.rows_as_binary(keys.view(np.uint8)), np.bincount(codes), columns)
        return RankRequest(rows, codes.astype(np.int32), counts)

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Any]:
        lines = totals.columns["line"]
        runs: list[bytes] = []
        packs = np.zeros(len(totals), np.int64)
        earlier = np.zeros(len(totals), np.int64)
        for line in np.unique(lines):
            in_line = lines == line
            found, count = self._runs(totals.columns["length"][in_line], totals.counts[in_line])
            runs += found
            packs[in_line] = count
            earlier[lines > line] += count
        # Not by `key_seeds`, which would read these bytes as encoded values.
        seeds = _native.hash_strings(arrays.strings_of(totals.keys), step_seed(self.seed, "pack"))
        return {"runs": arrays.binary_of(runs), "packs": packs, "earlier": earlier, "line": lines, "seed": seeds}

    def _runs(self, lengths: Array, counts: Array) -> tuple[list[bytes], int]:
        """Those of each length in one split, and the number of its packs."""
        found = patterns(lengths, counts, self.length)
        runs = defaultdict(list)
        first_pack = 0
        for records, packs in found:
            place = 0
            for length, count in records.items():
                runs[length].append((count * packs, first_pack, packs, place))
                place += count
            first_pack += packs
        return [np.array(runs[length], _RUN).tobytes() for length in lengths.tolist()], count_packs(found)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        by_key: dict[str, Any] = result.by_key
        codes = result.codes
        runs = np.frombuffer(b"".join(by_key["runs"].to_pylist()), _RUN)
        starts = arrays.offsets_of(runs["records"])
        ranks = result.shuffled_ranks() if self.shuffle else result.ranks()
        positions = arrays.offsets_of(by_key["total"])[codes] + ranks
        numbers = np.searchsorted(starts, positions, "right") - 1
        # Neighbours, such as the copies of a record, are dealt out to different packs.
        places, packs = np.divmod(positions - starts[numbers], runs["packs"][numbers])
        # The patterns go from long records to short ones, which a model should not see in that order.
        packs = _native.permute(packs + runs["first_pack"][numbers], by_key["packs"][codes], by_key["line"][codes])
        columns = {"pack": by_key["earlier"][codes] + packs, "place": places + runs["first_place"][numbers]}
        ledger = ledger.counting("parted", count_parted(ledger, result.rows, columns["pack"]))
        ledger = ledger.counting("merged", len(codes)).counting("items_packed", ledger["amount"][result.rows].sum())
        return ledger.with_columns(columns, result.rows)
