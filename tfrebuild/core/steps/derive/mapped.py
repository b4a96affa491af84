"""A feature from a mapping of another's values."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core import warnings
from tfrebuild.core.config import base
from tfrebuild.core.config.base import Function, Section, text_keys
from tfrebuild.core.engine.edits.columns import column_of, records_of_values, require_float32, take_cells, values_of
from tfrebuild.core.engine.edits.results import ResultType, gives_lists
from tfrebuild.core.engine.passes.feature_types import FeatureType, Target, Types
from tfrebuild.core.engine.passes.key_columns import require_names_hold
from tfrebuild.core.engine.passes.step import Conclusion
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.errors import ConfigError, RowError, rows_of
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.records.class_names import names_of_key
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.derive.forms import Derivation, values_of_rule
from tfrebuild.native import arrays

_Value = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | str


class Mapped(Section):
    of: base.Rule
    values: Annotated[dict[str, _Value], BeforeValidator(text_keys), Field(min_length=1)]
    default: _Value | None = None
    exact: bool | None = None


class FromMapping(Derivation):
    spec: Mapped

    @property
    def source(self) -> str | Function:
        return self.spec.of

    def prepare(self, types: Types) -> None:
        spec = self.spec
        texts = sorted(self.spec.values)
        results = [*(spec.values[text] for text in texts), *([] if spec.default is None else [spec.default])]
        if len({isinstance(result, str) for result in results}) > 1:
            raise ConfigError(
                f"{self.where}: the values mix text and numbers, and a feature has one type.\nQuote them all."
            )
        firsts = {result: row for row, result in enumerate(results)}
        self._lookup = Lookup.of_mapping({text: firsts[spec.values[text]] for text in texts}, f"{self.where}.values")
        is_text = isinstance(results[0], str)
        # There is one for each row of the lookup, and then the default.
        self._results = arrays.binary_of(str(each).encode() for each in results) if is_text else np.array(results)
        self.writes = "computed" if isinstance(spec.of, Function) else None

    def bind(self, types: Types) -> Target:
        # Names that the config gives to this feature are those of its new values.
        names = types.class_names() | {self.name: types.of(self.name).names}
        lookup = self._lookup.for_keys(names_of_key([self.spec.of], names), (types.key_unit(self.rule),))
        self._table = KeyedTable.of(lookup, self.spec.exact, self.name)
        shape = Shape((FeatureId(self.name, False),))
        if isinstance(self.rule, ExpressionRule):
            shape = types.result_shape(self.rule, self.name)
        kind = column_of(self._results, np.zeros(0), np.zeros(0, bool)).kind
        types.sizes[self.name] = sum(map(types.size, self.rule.names)) if shape.is_list else 0
        feature_type = types.new_floats(self.name, ()) if kind == "float" else FeatureType(is_text=kind == "bytes")
        self._may_round = types.declaration(self.name).content == "float32"
        item_shape = types.item_shape(self.rule.bare_name) if self.rule.bare_name else ()
        feature_type = feature_type.as_list(shape.is_list, item_shape)
        return types.put(self.name, replace(shape, kind=kind, as_bytes=False), feature_type)

    def apply(self, batch: WorkingBatch) -> None:
        target = self.target
        if isinstance(self.rule, ExpressionRule):
            column = values_of_rule(self.rule, batch, batch.view.has_float64(self.rule.names))
        else:
            results = self.rule.results(batch.view, batch.rows)
            cells = np.full(len(batch.view.batch), -1)
            cells[batch.rows] = np.arange(len(results))
            with rows_of(batch.rows):
                column = take_cells(ResultType(self.where, self.name).column(results), cells)
            target = target._replace(shape=replace(target.shape, is_list=gives_lists(results, False)))
        batch.put(target, self._mapped(column, batch))

    def _mapped(self, column: Column, batch: WorkingBatch) -> Column:
        """Value by value, so that lists and feature lists keep their shape."""
        lengths = np.diff(column.offsets)
        if column.kind is None:
            return column_of(self._results[:0], lengths, column.typed, column.steps)
        wanted = (
            keys.encode_column(values_of(column), column.is_float64)
            if column.digits is None
            else keys.encode_digits(column.digits)
        )
        records = records_of_values(column)
        is_kept = np.isin(records, batch.rows)
        found = np.full(len(records), -1)
        found[is_kept] = self._table.find(arrays.take(wanted, np.flatnonzero(is_kept)), batch.stats)
        if self.spec.default is None and (missed := (found < 0) & is_kept).any():
            value = keys.show(keys.plain(wanted[int(np.argmax(missed))].as_py()))
            problem = f"{self.where}: `values` does not list {value!r:.80}.\nAdd it, or give a `default`."
            raise RowError(records[np.argmax(missed)], problem)
        results = arrays.take(self._results, np.where(found < 0, len(self._results) - 1, found))
        mapped = column_of(results, lengths, column.typed, column.steps, keeps_float64=True)
        if mapped.is_float64 and not self.target.shape.carried:
            require_float32(mapped, batch.rows, self.where, self.name, self._may_round)
        return mapped

    def conclude(self, conclusion: Conclusion, step: int) -> None:
        """Without a default, a misspelt value is an error anyway."""
        self._table.require_no_near_miss(conclusion.stats)
        lookup = self._table.lookup
        if self.rule.bare_name != self.name:
            require_names_hold(lookup, [self.spec.of], step, conclusion)
        unused = np.flatnonzero(self._table.unmatched_rows(conclusion.stats)).tolist()
        if unused and self.spec.default is not None:
            conclusion.warnings.append(warnings.unused_keys(lookup.where, map(lookup.text, unused)))
