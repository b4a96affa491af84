"""A feature from an expression, or from a function."""

import ast
from dataclasses import replace
from typing import Any, Literal, cast

import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Function
from tfrebuild.core.config.model import Declaration, StoredList
from tfrebuild.core.engine.edits.columns import column_of_value, require_float32
from tfrebuild.core.engine.edits.results import ResultType, gives_lists, gives_text, is_nested, loses_empty_lists
from tfrebuild.core.engine.edits.shapes import require_shape, shapes_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.counted_results import as_binary_if_given_so, counted_results, one_counted_type
from tfrebuild.core.engine.passes.feature_types import RECORD_NUMBER, FeatureType, Target, Types
from tfrebuild.core.engine.passes.nested_results import NestedResults
from tfrebuild.core.engine.passes.step import Conclusion
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.rule import ExpressionRule, FunctionRule, Rule
from tfrebuild.core.records.column_types import ColumnType
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.resolve import with_inherited
from tfrebuild.core.records.stats import FeatureId, meanings
from tfrebuild.storage.local import Storage


class Derivation:
    """One feature of a `derive`. It goes through the same calls as a step."""

    writes: Literal["computed", "records"] | None = None  # it is so costly that its results are always kept in parts
    most_records = 1 << 30
    rule: Rule  # this and `target` are set when it is bound
    target: Target

    def __init__(self, name: str, spec: Any, where: str) -> None:
        self.name = name
        self.spec = spec
        self.where = where

    @property
    def source(self) -> str | Function:
        """The rule whose values it starts from."""
        return cast("str | Function", self.spec)

    @classmethod
    def digests(cls, spec: Any, storage: Storage) -> dict[str, str | None]:
        return {}

    def prepare(self, types: Types) -> None:
        pass

    def bind(self, types: Types) -> Target:
        raise NotImplementedError

    def noting_rows(self, feature_type: FeatureType, types: Types) -> FeatureType:
        """A rule sees one flat list, so nothing says whether its result still has the feature's shape."""
        had_rows = self.name in self.rule.names and bool(types.item_shape(self.name) or types.of(self.name).had_rows)
        return replace(feature_type, had_rows=True) if had_rows else feature_type

    def apply(self, batch: WorkingBatch) -> None:
        raise NotImplementedError

    def settle(self, types: Types, stats: EditStats) -> None:
        pass

    def conclude(self, conclusion: Conclusion, step: int) -> None:
        pass


class FromExpression(Derivation):
    rule: ExpressionRule

    def bind(self, types: Types) -> Target:
        chosen = self.chosen = _chosen_from(self.rule, types)
        if self.rule.bare_name and types.is_whole(self.rule.bare_name):
            shape = types.shape(self.rule.bare_name)
            shape = replace(shape, candidates=(shape.candidates[0]._replace(name=self.name),))
        else:
            shape = types.result_shape(self.rule, self.name)
        size = len(self.rule.expression.text) + sum(map(types.size, self.rule.names))
        self._warnings = []
        if self.rule.bare_name:
            feature_type = types.copy_of(self.rule.bare_name)
        elif chosen:
            feature_type = types.copy_of(chosen)
            inner = types.item_shape(chosen)
            is_list = shape.is_list or (shape.candidates[0].sequence and types.shape(chosen).is_list)
            if types.shape(chosen).candidates[0].sequence:
                if not is_list:
                    feature_type = feature_type.as_list(False)
                feature_type = replace(feature_type, origin=None, untouched=False)
            else:
                feature_type = replace(feature_type.as_list(is_list), origin=None)
                self._warnings = [warnings.indexes_single_values(self.where, chosen)] if inner else []
            if feature_type.carried == "decimal":
                feature_type = replace(feature_type, carried="float64", value_type=pa.float64())
        elif shape.kind == "float":
            feature_type = replace(types.new_floats(self.name, self.rule.names), unit=types.counted_in(self.rule))
        elif shape.kind == "bytes":
            strings = (name for name in self.rule.names if types.shape(name).kind == "bytes")
            feature_type = FeatureType(is_text=not shape.as_bytes and all(types.of(name).is_text for name in strings))
        else:
            feature_type = FeatureType(unit=types.counted_in(self.rule) if shape.kind == "int64" else None)
        self._may_round = _may_round(types, self.name, self.rule)
        types.sizes[self.name] = size
        return types.put(self.name, shape, self.noting_rows(feature_type, types))

    def apply(self, batch: WorkingBatch) -> None:
        column = values_of_rule(self.rule, batch, keeps_float64=True)
        if column.is_float64 and not self.target.shape.carried:
            require_float32(column, batch.rows, self.where, self.name, self._may_round)
        batch.put(self.target, column)

    def conclude(self, conclusion: Conclusion, step: int) -> None:
        conclusion.warnings += self._warnings


def _may_round(types: Types, name: str, rule: Rule) -> bool:
    """Whether the config asks for float32, or the values that go in are no more exact than that."""
    reads_floats = any(types.shape(each).kind == "float" for each in rule.names)
    return reads_floats or types.declaration(name).content == "float32"


def _chosen_from(rule: ExpressionRule, types: Types) -> str | None:
    """The list or feature list that the expression only indexes or slices. Its items keep their type."""
    node = rule.expression.tree
    while isinstance(node, ast.Subscript):
        node = node.value
    if not isinstance(node, ast.Name) or node.id not in rule.names or node.id == RECORD_NUMBER:
        return None
    if types.is_whole(node.id):
        return None
    shape = types.shape(node.id)
    is_text = shape.kind == "bytes" and not shape.is_list and not shape.candidates[0].sequence
    return None if is_text else node.id


def values_of_rule(rule: ExpressionRule, batch: WorkingBatch, keeps_float64: bool = False) -> Column:
    if rule.bare_name:
        return batch.view.column(rule.bare_name)[0]
    return column_of_value(rule.value(batch.view, "nested", batch.rows), batch.view.backend, keeps_float64)


class FromFunction(Derivation):
    writes = "computed"
    most_records = 1 << 14
    rule: FunctionRule

    def bind(self, types: Types) -> Target:
        before = types.of(self.name)
        stored = types.schema.find(self.name)
        self._counted_before = types.counted_type(self.name) if self.name in self.rule.names else None
        # Between tables a new list of lists stays whole, since a feature list would lose its empty lists.
        is_between_tables = types.carries and bool(types.order)
        reads_steps = any(types.shape(name).candidates[0].sequence for name in self.rule.names)
        self._reads_steps = reads_steps and not is_between_tables
        has_steps = bool(stored and stored.sequence)
        carried = types.new_floats(self.name, self.rule.names).carried
        floats = types.declaration(self.name).content in ("float32", "float64")
        is_shaped = bool(self.name in types.given and types.given[self.name].shape)
        self._stored = ResultType(
            self.where,
            self.name,
            has_steps,
            Field(self.name, True, types.shape(self.name).kind) if has_steps and is_between_tables else None,
            floats,
            carried,
            _may_round(types, self.name, self.rule),
            types.carries,
            is_shaped,
        )
        levels = 1 + (self._stored.sequence or self._reads_steps) if types.carries and not is_shaped else None
        self._nested = NestedResults(self.where, self.name, None, types.carries, levels)
        # What the input declares of the bytes holds for new ones, unless it comes from a file beside the data.
        is_lost = isinstance(before.declaration, StoredList) or types.is_whole(self.name)
        declaration = None if is_lost else before.declaration
        said = with_inherited(types.given, {self.name: declaration or Declaration()})[self.name]
        self._shape = () if said.packs_numbers else said.shape or ()
        feature_type = FeatureType(declaration, value_type=carried and pa.float64(), hub=before.hub, carried=carried)
        types.sizes.pop(self.name, None)
        # The results may be a feature list where the old values were none, or the other way round.
        types.removed.update(each for each in meanings(self.name) if each not in types.schema.features)
        kind = "float" if carried and floats else None
        return types.put(
            self.name,
            Shape((FeatureId(self.name, self._stored.sequence),), kind),
            self.noting_rows(feature_type, types),
        )

    def apply(self, batch: WorkingBatch) -> None:
        results: list[Any] = [None] * len(batch.view.batch)
        for row, result in zip(batch.rows.tolist(), self.rule.results(batch.view, batch.rows), strict=True):
            results[row] = result
        if self._nested.takes(results):
            self._put_nested(results, batch)
            return
        if self._shape[1:]:
            require_shape(self.where, self.name, shapes_of(results, self._shape), self._shape)
        results = counted_results(self.where, self.name, results, self._counted_before, batch.stats)
        stored = self._stored
        if self._reads_steps and not self.target.shape.is_list and any(map(is_nested, results)):
            stored = replace(stored, sequence=True)
        column = stored.column(results)
        is_list = gives_lists(results, stored.sequence)
        batch.stats.note_kinds({FeatureId(self.name, stored.sequence): column}, batch.place)
        if is_list:
            batch.stats.lists.add(self.name)
        if loses_empty_lists(results, column):
            batch.stats.lost_empty_lists.add(self.name)
        if gives_text(results):
            batch.stats.texts.add(self.name)
        if column.offsets[-1]:
            batch.stats.flat.add(self.name)
        shape = self.target.shape
        batch.put(self.target._replace(shape=replace(shape, is_list=shape.is_list or is_list)), column)

    def _put_nested(self, results: list[Any], batch: WorkingBatch) -> None:
        seen = EditStats()
        column = self._nested.column(results, seen)
        batch.stats.add(seen)
        kind = self._nested.settled(seen)
        assert kind is not None
        is_list = bool(kind.declaration and kind.declaration.shape)
        batch.put(self.target._replace(shape=replace(self.target.shape, is_list=is_list, carried=kind.carried)), column)

    def settle(self, types: Types, stats: EditStats) -> None:
        if nested := NestedResults(self.where, self.name).settled(stats):
            types.features[self.name] = nested
            return
        feature_type = replace(types.of(self.name), is_text=self.name in stats.texts)
        feature_type = replace(
            feature_type, has_empty_lists=self.name in stats.lists, lost_empty_lists=self.name in stats.lost_empty_lists
        )
        if "float" not in stats.first_of_kind.get(self.name, ()):
            feature_type = replace(feature_type, carried=None, value_type=None)
        if kinds := {kind for name, kind in stats.value_types if name == self.name}:
            kind = one_counted_type(self.where, self.name, kinds)
            feature_type = replace(feature_type, value_type=kind, unit=kind and ColumnType(kind).unit)
        feature_type = as_binary_if_given_so(self.name, feature_type, types, stats)
        is_unsaid = self.name in stats.lists and not (feature_type.declaration and feature_type.declaration.shape)
        types.features[self.name] = feature_type.as_list(True) if is_unsaid else feature_type
