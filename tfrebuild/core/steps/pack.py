"""`pack`: lays each split's lists end to end, and cuts them into records of one length."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Count, Name, Section, Seed, not_a_switch, switch
from tfrebuild.core.edits.columns import column_of, decoded, encoded, values_of
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.fold import Fold, Folded, Placed, stored_constant
from tfrebuild.core.passes.step import Conclusion, Round
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.selection.counts import KeyCounts, compacted
from tfrebuild.core.selection.offsets import Offsets, lined_up, rows_in_line
from tfrebuild.core.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.selection.relatives import count_parted
from tfrebuild.core.selection.seeds import key_seeds
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_ITEM_BYTES = 16  # while it is folded, which decides how many items make a bucket


class PackSpec(Section):
    feature: Name
    length: Annotated[Count, Field(le=100_000_000)]
    separator: Annotated[int | float | str, BeforeValidator(not_a_switch)] | None = None
    shuffle: Annotated[bool, BeforeValidator(switch)] = False
    seed: Seed | None = None


class Pack(Fold):
    spec_type = PackSpec
    spec: PackSpec
    counts = ("items_dropped",)

    def bind(self, types: Types) -> None:
        name, where = self.spec.feature, f"{self.where}.feature"
        types.read(where, [name])
        shape = types.shape(name)
        is_text = types.exact and shape.kind == "bytes" and not types.holds_lists(name)
        if is_text or types.item_shape(name) or (shape.kind and shape.candidates[0].sequence):
            raise ConfigError(
                f"{where}: {name!r} is no plain list.\n"
                "For text, pack its tokens: `derive: {tokens: {tokenize: NAME, with: TOKENIZER}}`."
            )
        separator = self.spec.separator
        self._separator = None if separator is None else stored_constant(types, name, separator, self.where)
        self.features, types.has_unseen = [FeatureId(name, False)], False
        for label in types.labels():
            if label != name:
                types.drop(label)
        types.reshape(name, False, (None,), self.id)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        column = batch.view.column(self.spec.feature)[0]
        amounts = np.diff(column.offsets).astype(np.int64) + (self.spec.separator is not None)
        return {"amount": amounts[batch.rows], "has_list": column.typed[batch.rows]}

    def rounds(self) -> list[Round]:
        return [_Order(self.spec.shuffle, self.seed), Offsets(), self._accounted]

    def _accounted(self, ledger: Ledger) -> Ledger:
        rows = rows_in_line(ledger)
        starts, ends = self._kept(ledger, rows)
        dropped = ledger["amount"][rows].sum() - (ends - starts).sum()
        ledger = ledger.counting("parted", count_parted(ledger, rows, rows))
        return ledger.counting("merged", len(rows)).counting("items_dropped", dropped)

    def _kept(self, ledger: Ledger, rows: Array) -> tuple[Array, Array]:
        """Where the items of each record start and end, without its split's remainder."""
        starts, end = ledger["start"][rows], ledger["line_total"][rows] // self.spec.length * self.spec.length
        return np.minimum(starts, end), np.minimum(starts + ledger["amount"][rows], end)

    def placed(self, ledger: Ledger, bucket_bytes: int) -> Placed:
        size = max(1, bucket_bytes // _ITEM_BYTES // self.spec.length) * self.spec.length
        starts, ends = self._kept(ledger, rows := ledger.rows_in())
        counts = ((ends - 1) // size - starts // size + 1) * (ends > starts)
        rows, buckets = np.repeat(rows, counts), arrays.spans(starts // size, counts)
        starts, ends = np.repeat(starts, counts), np.repeat(ends, counts)
        first, last = np.maximum(starts, buckets * size), np.minimum(ends, (buckets + 1) * size)
        earlier = ledger["line_start"][rows] // size + ledger["line_number"][rows]  # buckets, of other splits
        return Placed(rows, earlier + buckets, {"start": first, "skipped": first - starts, "count": last - first})

    def order(self, columns: dict[str, Any]) -> Array:
        return np.argsort(columns["start"])

    def fold(self, records: Batch, columns: dict[str, Any]) -> Folded:
        (column,), length, skipped = decoded(records, self.features), self.spec.length, columns["skipped"]
        indexes = arrays.spans(column.offsets[:-1] + skipped, columns["count"])
        values = values_of(column)
        if self._separator:
            has_separator = skipped + columns["count"] > np.diff(column.offsets)
            indexes[np.cumsum(columns["count"])[has_separator] - 1] = len(values)
            values = arrays.concatenate([values, self._separator.flat(column.kind)])
        made = len(indexes) // length
        blocks = column_of(arrays.take(values, indexes), np.full(made, length), np.ones(made, bool))
        numbers = columns["start"][0] // length + np.arange(made)
        return Folded(encoded({self.features[0]: blocks}, made), numbers, np.zeros(made, np.int64), made)

    def conclude(self, conclusion: Conclusion) -> None:
        if dropped := self.counted(conclusion, "no_items"):
            conclusion.warnings.append(warnings.nothing_to_pack(self.where, dropped, self.spec.feature))


@dataclass(frozen=True)
class _Order(Ranking):
    shuffle: bool
    seed: int

    def prepare(self, ledger: Ledger) -> Ledger:
        rows = ledger.rows_in()
        return ledger.without(rows[~ledger["has_list"][rows]], "no_items")

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, names = ledger.rows_in(), arrays.binary_of(split.encode() for split in ledger.splits)
        return (
            RankRequest(rows, *compacted(ledger.split_numbers()[rows].astype(np.int32), names)) if len(rows) else None
        )

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        return {"seed": key_seeds(self.seed, "pack", totals.keys)}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        ranks = result.shuffled_ranks() if self.shuffle else result.ranks()
        return lined_up(ledger, result.rows, result.by_key["seed"][result.codes], ranks)


STEP = Pack
