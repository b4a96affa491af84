"""What both kinds of `pack` do: they check the lists, and lay pieces of them end to end."""

from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.engine.edits.columns import encoded, spliced
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.fold import Fold, stored_constant
from tfrebuild.core.engine.passes.step import Conclusion
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, DataError, listed
from tfrebuild.core.expressions.values import Lists
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.pack.spec import PackSpec
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array

_ITEM_BYTES = 4  # about, as it is encoded, which decides how many items make a bucket


class PackLists(Fold):
    spec_type = PackSpec
    spec: PackSpec
    counts = ("items_dropped",)
    reads_only_lengths = True

    def bind(self, types: Types) -> None:
        names = self.spec.features
        types.read(f"{self.where}.feature", names)
        for name in names:
            self._require_plain_list(types, name)
        self._separators = {
            name: stored_constant(types, name, value, self.where) for name, value in self.spec.separators.items()
        }
        others = [label for label in types.labels() if label not in names]
        # The lists that may turn out to be parallel, each with the number of values that make one of its items.
        plain = (label for label in others if types.may_be_parallel(label) and not types.is_whole(label))
        self._left_out = {label: types.item_width(label) for label in plain}
        self._left_out |= {field: 1 for label in others for field in _lists_in_struct(types, label)}
        types.read(self.where, self._left_out)
        self.features = [FeatureId(name, False) for name in names]
        types.has_unseen = False
        for label in others:
            types.drop(label)
        for name in names:
            types.reshape(name, False, (None,), self.id)

    def _require_plain_list(self, types: Types, name: str) -> None:
        shape = types.shape(name)
        is_text = types.exact and shape.kind == "bytes" and not types.holds_lists(name)
        if is_text or types.is_whole(name) or types.item_shape(name) or (shape.kind and shape.candidates[0].sequence):
            raise ConfigError(
                f"{self.where}.feature: {name!r} is no plain list.\n"
                "For text, pack its tokens: `derive: {tokens: {tokenize: NAME, with: TOKENIZER}}`."
            )

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        """A fault is only noted here, since a step before this one may still drop the record."""
        columns = [batch.view.column(name)[0] for name in self.spec.features]
        lengths = np.stack([np.diff(column.offsets)[batch.rows] for column in columns], axis=1).astype(np.int64)
        for label, width in self._left_out.items():
            other = batch.view.feature(label)
            if not isinstance(other, Lists) or (other.lengths[batch.rows] != lengths[:, 0] * width).any():
                batch.stats.changed.add(label)
        found = {
            "amount": lengths[:, 0] + bool(self._separators),
            "has_list": np.any([column.typed[batch.rows] for column in columns], axis=0),
        }
        return found | ({"lengths": lengths} if len(columns) > 1 else {})

    def checked(self, ledger: Ledger) -> Ledger:
        """The first round."""
        rows = ledger.rows_in()
        if "lengths" in ledger and (is_uneven := np.ptp(ledger["lengths"][rows], axis=1) > 0).any():
            row = int(rows[np.argmax(is_uneven)])
            lengths = zip(self.spec.features, ledger["lengths"][row], strict=True)
            raise DataError(
                f"{self.where}: the lists would not line up, since here "
                f"{listed(f'{name!r} has {length:,}' for name, length in lengths)} items.\n"
                "Mend such records, or filter them out.",
                ledger.place(row),
            )
        return ledger.changed("lengths").without(rows[~ledger["has_list"][rows]], "no_items")

    def packs_in_bucket(self, bucket_bytes: int) -> int:
        return max(1, bucket_bytes // (_ITEM_BYTES * len(self.features) * self.spec.length))

    def joined(self, records: Batch, skipped: Array, counts: Array, sizes: Array) -> dict[FeatureId, Batch]:
        """Packs of these `sizes`. Each record gives `counts` items after `skipped`, and its separator is its last."""
        packs = {}
        for feature in self.features:
            column = self._separators.get(feature.name)
            separator = next(encoded({feature: column}, 1).payloads()) if column else None
            frames = _native.join_lists(records.data, records.starts, feature.name, separator, skipped, counts, sizes)
            packs[feature] = Batch.of_frames(*frames)
        return packs

    def conclude(self, conclusion: Conclusion) -> None:
        parallel = [label for label in self._left_out if label not in conclusion.stats.changed]
        if parallel and self.counted(conclusion, "merged"):
            raise ConfigError(
                f"{self.where} would lose {listed(map(repr, parallel))}, though in every record as long as "
                f"{self.spec.features[0]!r}.\nPack with `feature: [{', '.join([*self.spec.features, *parallel])}]`, "
                f"or put `columns: {{drop: [{', '.join(parallel)}]}}` before this step."
            )
        if dropped := self.counted(conclusion, "no_items"):
            conclusion.warnings.append(warnings.nothing_to_pack(self.where, dropped, self.spec.features[0]))


def side_by_side(packs: dict[FeatureId, Batch]) -> Batch:
    """Records that have all these features, in the order of their names."""
    first, *others = (packs[feature] for feature in sorted(packs))
    return reduce(lambda records, added: spliced(records, (), added), others, first)


def _lists_in_struct(types: Types, label: str) -> list[str]:
    """The fields that are lists of numbers, if records hold this feature as a whole struct."""
    if not types.is_whole(label) or types.holds_lists(label) or not types.config.columns.keeps(label):
        return []
    fields = types.fields_inside(label).items()
    return [name for name, kind in fields if len(kind.sizes) == 1 and pa.types.is_primitive(kind.value)]
