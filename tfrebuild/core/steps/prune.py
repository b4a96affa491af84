"""`prune`: drops the same items from parallel lists."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core.config.base import Name, Names, Section, as_list
from tfrebuild.core.engine.edits.items import ParallelItems
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Position, RecordStep, Step, names_a_field
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.expressions.arrow_backend import ArrowBackend
from tfrebuild.core.expressions.evaluate import evaluate, refuse_undecided
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.values import Lists, Scalars, Value, at_rows
from tfrebuild.core.records.leaves import is_list
from tfrebuild.native.arrays import Array


class PruneSpec(Section):
    features: Annotated[Names, Field(min_length=1)]
    keep: Name


class Prune(RecordStep):
    spec_type = Annotated[list[PruneSpec], BeforeValidator(as_list), Field(min_length=1)]
    spec: PruneSpec
    writes = "computed"
    needs_all_features = needs_records = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        return [cls(each, position) for each in spec]

    def needs_fields_of(self, column: str, kind: Any) -> bool:
        return names_a_field(self.spec.features, column, kind, or_whole=not is_list(kind))

    def bind(self, types: Types) -> None:
        names = types.matching(self.spec.features, f"{self.where}.features")
        types.read(f"{self.where}.features", names)
        keep = types.rule(self.spec.keep, f"{self.where}.keep")
        assert isinstance(keep, ExpressionRule)
        self._keep = keep
        self._widths = {name: types.item_width(name) for name in names}
        self._targets = []
        for name in names:
            types.require_items(name, f"{self.where}.features")
            shape = types.shape(name)
            feature_type = types.copy_of(name)
            if (said := types.given.get(name)) and said.shape and said.shape[0] and not shape.candidates[0].sequence:
                types.given[name] = said.model_copy(update={"shape": (None, *said.shape[1:])})
            if not shape.candidates[0].sequence:
                feature_type = feature_type.as_list(shape.is_list, types.item_shape(name))
            feature_type = replace(feature_type, untouched=False, cut_by=(*feature_type.cut_by, self.id))
            self._targets.append(types.put(name, shape, feature_type))

    def identity(self) -> object:
        return self._widths

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        if learnt := lineage.learnt_among(self._keep.names):
            for name in self._widths:
                lineage.make([name], [name, *learnt], is_code=True)

    def apply(self, batch: WorkingBatch) -> None:
        if not self._targets:
            return
        columns = {name: batch.view.column(name)[0] for name in self._widths}
        items = ParallelItems(self._keep.where, columns, self._widths, batch.rows, self._keep.names)
        records, numbers = items.every_item()
        kept = self._verdicts(batch.view, records, numbers)
        counts = np.bincount(records[kept], minlength=len(items.counts))
        everyone = np.arange(len(items.counts))
        for target in self._targets:
            batch.put(target, items.lists(target.label, everyone, counts, numbers[kept]))

    def _verdicts(self, view: View, records: Array, numbers: Array) -> Array:
        """Evaluates `keep` with one row for each item. Any other feature has its record's value there."""

        def feature(name: str) -> Value:
            value = view.feature(name)
            inside = view.shapes[name].inside if name in view.shapes else None
            if isinstance(value, Scalars) or (inside or name) not in self._widths:
                return at_rows(view.backend, value, records)
            starts = value.starts[records]
            if isinstance(value.items, Lists):
                return at_rows(view.backend, value.items, starts + numbers)
            if (width := self._widths[inside or name]) > 1:
                return Lists(value.items, value.kind, starts + numbers * width, np.full(len(records), width))
            known = np.ones(len(records), bool) if value.items_known is None else value.items_known[starts + numbers]
            return Lists(value.items, value.kind, starts + numbers, known.astype(np.int64), name)

        backend = ArrowBackend(len(records), feature, records)
        with np.errstate(all="ignore"):
            truth = evaluate(self._keep.expression, backend, "truth")
            if not truth.known.all():
                refuse_undecided(self._keep.expression, backend, truth)
        return np.asarray(truth.data & truth.known)


STEP = Prune
