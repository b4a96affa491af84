"""`join`: adds the columns of a table to the records, by key."""

import copy
from collections.abc import Container
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core.config import tables
from tfrebuild.core.config.base import as_list
from tfrebuild.core.engine.edits.columns import take_records
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import BULKY_BYTES, Types
from tfrebuild.core.engine.passes.key_columns import for_key, require_names_hold
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.engine.passes.step import Conclusion, Position, RecordStep, Setup, Step
from tfrebuild.core.engine.passes.table_input import TableInput
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.engine.tables.rows import TableRows
from tfrebuild.core.errors import ConfigError, RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.rule import combined_key
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.table_exchange import JoinByExchange, report_join


class Join(RecordStep):
    spec_type = Annotated[list[tables.Join], BeforeValidator(as_list), Field(min_length=1)]
    spec: tables.Join
    reasons = ("join_missing",)
    carries_float64 = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        names = [position.where] if len(spec) == 1 else [f"{position.where}.{number}" for number in range(len(spec))]
        return [cls(each, replace(position, where=name)) for each, name in zip(spec, names, strict=True)]

    def suited_to(self, setup: Setup, types: Types) -> Step:
        table = TableInput.if_large(self.spec, types)
        return JoinByExchange(self.spec, self.position, table) if table else self

    def prepare(self, setup: Setup, types: Types) -> None:
        opened = TableInput(self.spec, types)
        rows = TableRows(opened.table)
        if not rows.count:
            raise ConfigError(f"{self.spec.table}: the table has no rows.")
        setup.warnings += opened.table.warnings
        self._columns = {name: rows.column(label) for name, label in opened.table.values.items()}
        self._ranked = opened.types.ranked
        self._lists = {name for name, label in opened.table.values.items() if rows.holds_lists(label)}
        self._types = {name: opened.feature_type(name) for name in self._columns}
        self._listed = KeyedTable.of(rows.lookup(), self.spec.exact)
        self._sizes = {name: _size(column) // rows.count for name, column in self._columns.items()}
        self.writes = "computed" if sum(self._sizes.values()) > BULKY_BYTES else None

    def bind(self, types: Types) -> None:
        lookup = for_key(self._listed.lookup, self.spec.key, f"{self.where}.key", types)
        self._table = replace(self._listed, lookup=lookup)
        self._key = types.rules(self.spec.key, f"{self.where}.key")
        self._replaced = sorted(self._columns.keys() & types.current_names())
        self._targets = []
        for name, column in self._columns.items():
            shape = Shape((FeatureId(name, column.steps is not None),), column.kind, name in self._lists)
            self._targets.append(types.put(name, shape, self._types[name]))
        types.sizes |= self._sizes
        types.ranked |= self._ranked

    def apply(self, batch: WorkingBatch) -> None:
        wanted = combined_key(self._key, batch.view, batch.rows)
        found = self._table.find(wanted, batch.stats)
        if self.spec.missing == "fail" and (found < 0).any():
            first = int(np.argmax(found < 0))
            if wanted[first].as_py() == keys.MISSING:
                raise RowError(
                    batch.rows[first],
                    f"{self.where}.key has no value in this record.\nName a feature that the records have, and the "
                    "table's column under `key_column`; or set `missing` to `drop` or `keep` beside `table`.",
                )
            raise RowError(
                batch.rows[first],
                f"{self.spec.table} has no row for the key {keys.show(keys.plain(wanted[first].as_py()))!r:.80}; "
                f"its keys look like {self._table.lookup.text(0)!r:.80}.\n"
                "Check `key_column`, and whether leading zeros or a file suffix were lost, or case, spaces or "
                "accents differ; or set `missing` to `drop` or `keep` beside `table`.",
            )
        cells = np.full(len(batch.view.batch), -1)
        cells[batch.rows] = found
        if self.spec.missing == "drop":
            batch.drop(found < 0, "join_missing")
        for target in self._targets:
            batch.put(target, take_records(self._columns[target.label], cells))

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.make(self._columns, names_read(self._key))

    def conclude(self, conclusion: Conclusion) -> None:
        self._table.require_no_near_miss(conclusion.stats)
        require_names_hold(self._table.lookup, self.spec.key, self.id, conclusion)
        if problem := self._table.matches_nothing(conclusion.stats):
            raise ConfigError(f"{problem}.\nCheck `key_column`, and whether leading zeros or a file suffix were lost.")
        report_join(self, self._table.matches(conclusion.stats), self._replaced, conclusion)

    def for_other_input(self, names: Container[str]) -> "Join | None":
        if not any(name in names for name in self._columns):
            return None
        step = copy.copy(self)
        step.spec = self.spec.model_copy(update={"missing": "keep"})
        return step


def _size(column: Column) -> int:
    """A single number counts as four bytes, so that a few of them stay in the ledger."""
    values = column.values[1] if isinstance(column.values, tuple) else column.values
    is_small = values is None or (not isinstance(column.values, tuple) and len(values) <= len(column.typed))
    return len(column.typed) * 4 if is_small else int(values.nbytes)


STEP = Join
