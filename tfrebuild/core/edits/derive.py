"""`derive`: a feature from an expression, a function, or a mapping of another's values."""

import ast
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.config.edits import Mapped
from tfrebuild.core.edits.columns import column_of, column_of_value, values_of
from tfrebuild.core.edits.results import ResultType, is_several
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError, RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.values import Lists
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.rule import ExpressionRule, Rule
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.class_names import Names
from tfrebuild.core.schema.columns import Column
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Mapping:
    lookup: Lookup
    results: Any  # one for each row of `lookup`, and then the default, if there is one

    @classmethod
    def of(cls, spec: Mapped, where: str, names: tuple[Names, ...]) -> "Mapping":
        texts = sorted(spec.values)
        results = [*(spec.values[text] for text in texts), *([] if spec.default is None else [spec.default])]
        if len({isinstance(result, str) for result in results}) > 1:
            raise ConfigError(f"{where}: the values mix text and numbers, and a feature has one type.\nQuote them all.")
        firsts = {result: row for row, result in enumerate(results)}
        lookup = Lookup.of_mapping({text: firsts[spec.values[text]] for text in texts}, f"{where}.values")
        is_text = isinstance(results[0], str)
        return cls(
            lookup.with_names(names),
            arrays.binary_of(str(r).encode() for r in results) if is_text else np.array(results),
        )

    @property
    def has_default(self) -> bool:
        return len(self.results) > len(self.lookup)

    def apply(self, where: str, column: Column, rows: Array, records: int, edited: EditStats) -> Column:
        """Value by value, so that lists and feature lists keep their shape."""
        values = values_of(column)
        if values is None:
            return column_of(self.results[:0], np.diff(column.offsets), column.typed, column.steps)
        wanted = keys.encode_column(values)
        found, alive = self.lookup.find(wanted), np.zeros(records, bool)
        alive[rows] = True
        record = np.repeat(
            np.arange(records), np.diff(column.offsets[column.steps[1]] if column.steps else column.offsets)
        )
        edited.note_matches(where, found[(found >= 0) & alive[record]])
        if not self.has_default and (missed := (found < 0) & alive[record]).any():
            value = keys.show(keys.plain(wanted[int(np.argmax(missed))].as_py()))
            raise RowError(
                record[np.argmax(missed)], f"{where}: `values` does not list {value!r}.\nAdd it, or give a `default`."
            )
        results = arrays.take(self.results, np.where(found < 0, len(self.results) - 1, found))
        return column_of(results, np.diff(column.offsets), column.typed, column.steps)


@dataclass(frozen=True)
class Deriving:
    rule: Rule
    stored: ResultType
    mapping: Mapping | None = None

    def apply(self, view: View, rows: Array, edited: EditStats) -> tuple[Column, bool]:
        """The new column, and whether its cells are lists."""
        column, is_list = self._unmapped(view, rows)
        if self.mapping:
            column = self.mapping.apply(self.stored.where, column, rows, len(view.batch), edited)
        return column, is_list

    def _unmapped(self, view: View, rows: Array) -> tuple[Column, bool]:
        if not isinstance(self.rule, ExpressionRule):
            results: list[Any] = [None] * len(view.batch)
            for row, result in zip(rows.tolist(), self.rule.results(view, rows), strict=True):
                results[row] = result
            return self.stored.column(results), not self.stored.sequence and any(map(is_several, results))
        if isinstance(self.rule.expression.tree, ast.Name) and self.rule.names:
            column, shape = view.column(self.rule.names[0])
            return column, shape.is_list
        value = self.rule.value(view, "natural")
        return column_of_value(value, view.backend), isinstance(value, Lists)
