"""`prune`: drops the same items from parallel lists."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core.config.base import Name, Names, Section, as_list
from tfrebuild.core.engine.edits.items import ParallelItems
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion, Position, RecordStep, Setup, Step, names_a_field
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, listed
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

    def prepare(self, setup: Setup, types: Types) -> None:
        self._earlier = sum(isinstance(step, Prune) for step in setup.earlier)

    def bind(self, types: Types) -> None:
        names = types.matching(self.spec.features, f"{self.where}.features")
        types.read(f"{self.where}.features", names)
        keep = types.rule(self.spec.keep, f"{self.where}.keep")
        assert isinstance(keep, ExpressionRule)
        self._keep = keep
        self._widths = {name: types.item_width(name) for name in names}
        others = (label for label in types.labels() if label not in names and types.may_be_parallel(label))
        self._left_out = {label: types.item_width(label) for label in others if types.shape(label).kind}
        types.read(self.where, self._left_out)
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
        return self._widths, self._left_out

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
        if not kept.all():
            batch.stats.changed.update(self._widths)
        for label, width in self._left_out.items():
            other = batch.view.column(label)[0]
            lengths = np.diff(other.steps[1]) if other.steps else np.diff(other.offsets) / width
            if (lengths != items.counts)[batch.rows].any():
                batch.stats.changed.add(label)
        everyone = np.arange(len(items.counts))
        for target in self._targets:
            batch.put(target, items.lists(target.label, everyone, counts, numbers[kept]))

    def conclude(self, conclusion: Conclusion) -> None:
        """Lists of one fixed length may be as long as each other by chance, and a copy is there to stay whole."""
        lineage = conclusion.lineage
        schema = conclusion.before.schema
        seen = [schema.features[feature] for name in self._widths if (feature := schema.find(name))]
        spans = [each.steps or (each.min_length, each.max_length) for each in seen]
        if conclusion.stats.changed.isdisjoint(self._widths) or all(least == most for least, most in spans):
            return
        pruned = [lineage.of(name, self.id) for name in self._widths]
        later = [each.features for specs in conclusion.config.specs("prune") for each in specs][self._earlier + 1 :]
        parallel = [
            label
            for label in sorted(self._left_out.keys() - conclusion.stats.changed)
            if lineage.last_label(label, self.id) and lineage.of(label, self.id) not in pruned
            if not any(fnmatchcase(label, pattern) for features in later for pattern in features)
        ]
        if parallel:
            raise ConfigError(
                f"{self.where} leaves {listed(parallel, show=repr)} whole, though in every record as long as "
                f"{next(iter(self._widths))!r}, so the items would no longer line up.\n"
                "List them under `features` too, or drop them with `columns`."
            )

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
