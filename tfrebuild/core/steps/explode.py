"""`explode`: one record for each item of parallel lists. `window` builds on it."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Names, Section
from tfrebuild.core.engine.edits.columns import column_of, spliced
from tfrebuild.core.engine.edits.items import ParallelItems
from tfrebuild.core.engine.passes.feature_types import Target, Types
from tfrebuild.core.engine.passes.step import Conclusion, RecordStep, Setup, names_a_field
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.leaves import is_list, item_type
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_BATCH_BYTES = 4 << 20


class ExplodeSpec(Section):
    features: Annotated[Names, Field(min_length=1)]
    index: Name | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Section) else {"features": value}


class Pieces(NamedTuple):
    """The new records, in order."""

    records: Array  # that each comes from
    numbers: Array  # of each within its record
    starts: Array  # its first item there
    counts: Array  # of its items


class Explode(RecordStep):
    spec_type: ClassVar[Any] = ExplodeSpec
    writes = "records"
    needs_all_features = needs_settled_types = needs_records = reshapes = makes_several = True

    def prepare(self, setup: Setup, types: Types) -> None:
        features = (types.schema.find(name) for name in types.matching(self.spec.features, self.where))
        seen = (types.schema.features[feature] for feature in features if feature)
        longest = max((max(stats.steps or stats.length or (1,)) for stats in seen), default=1)
        items = longest / self.items_per_piece
        self.growth = 4 ** int(math.log(max(1, items), 4))  # coarse, so that new files seldom change it

    @property
    def items_per_piece(self) -> int:
        return 1

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return names_a_field(self.spec.features, column, kind, or_whole=not is_list(kind))

    def whole_type_after(self, column: str, kind: Any) -> Any:
        return item_type(kind) if is_list(kind) and column in self.spec.features else kind

    def bind(self, types: Types) -> None:
        names = types.matching(self.spec.features, f"{self.where}.features")
        types.read(f"{self.where}.features", names)
        for name in names:
            types.require_items(name, f"{self.where}.features")
        self._widths = {name: types.item_width(name) for name in names}
        self._targets = [self.reshaped(types, name) for name in names]
        self._index = types.add(self.spec.index, "int64", f"{self.where}.index") if self.spec.index else None

    def reshaped(self, types: Types, name: str) -> Target:
        if not types.shape(name).candidates[0].sequence:
            return types.reshape(name, False, types.item_shape(name), self.id)
        if types.spells_nulls:  # an item that is no list was a null
            types.nulls[name] = True
        step_shape = types.declaration(name).shape
        if not step_shape:
            step_shape = (None,) if types.holds_lists(name) else ()
        return types.reshape(name, False, step_shape, self.id)

    def pieces(self, items: ParallelItems, batch: WorkingBatch) -> Pieces:
        records, numbers = items.every_item()
        return Pieces(records, numbers, numbers, np.ones(len(records), np.int64))

    def column(self, items: ParallelItems, name: str, pieces: Pieces) -> Column:
        return items.single(name, pieces.records, pieces.starts)

    def identity(self) -> object:
        return self._widths

    def apply(self, batch: WorkingBatch) -> Iterator[WorkingBatch]:
        columns = {name: batch.view.column(name)[0] for name in self._widths}
        items = ParallelItems(self.where, columns, self._widths, batch.rows)
        pieces = self.pieces(items, batch)
        made = np.bincount(pieces.records, minlength=len(items.counts))
        batch.drop(made[batch.rows] == 0, "no_items")
        batch.count("made", batch.rows, made[batch.rows] - 1)
        whole = batch.records()
        at = np.searchsorted(batch.rows, pieces.records)
        rest = spliced(whole, {feature for target in self._targets for feature in target.replaces}, None)
        item_bytes = (whole.sizes.astype(np.int64) - rest.sizes) // items.counts[batch.rows] + 1
        for share in arrays.slices(rest.sizes[at] + item_bytes[at] * pieces.counts, _BATCH_BYTES) if len(at) else ():
            batch_pieces = Pieces(*(column[share] for column in pieces))
            result = batch.rewritten(rest.select(at[share]), batch_pieces.records)
            ones = np.ones(len(batch_pieces.records), bool)
            for target in self._targets:
                result.put(target, self.column(items, target.label, batch_pieces))
            if self._index:
                result.put(self._index, column_of(batch_pieces.numbers, ones, ones))
            yield result

    def conclude(self, conclusion: Conclusion) -> None:
        if dropped := self.counted(conclusion, "no_items"):
            conclusion.warnings.append(warnings.too_few_items(self.where, dropped))


STEP = Explode
