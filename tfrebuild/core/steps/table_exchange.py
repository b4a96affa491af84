"""`join` and `exclude` for a large table. Its rows and the records' keys go to the partition that owns the key."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import warnings
from tfrebuild.core.edits.columns import decoded, encoded
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.ledger.changes import with_features
from tfrebuild.core.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.lineage import Lineage, names_read
from tfrebuild.core.passes.record_pass import Pass
from tfrebuild.core.passes.step import Conclusion, OtherInput, Position, Round, Select, Setup
from tfrebuild.core.passes.table_input import TableInput
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.near_misses import loosened, near_miss
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.rule import ExpressionRule, Rule, whole_key
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.selection.counts import KeyCounts, counted_digests
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.tables.table import Table
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class _Comparing:
    """How the keys of the table and of the records become digests."""

    composed: bool  # text counts in NFC
    loosely: bool  # also without case and spaces, to find the keys that miss only by those

    def columns(self, rules: list[Rule], batch: WorkingBatch) -> dict[str, Any]:
        found = whole_key([replace(rule, composed=self.composed) for rule in rules], batch.view, batch.rows)
        columns = {"digest": keys.digests(found), "has_digest": ~keys.is_missing(found)}
        return columns | ({"loose": keys.digests(loosened(found))[:, 0].copy()} if self.loosely else {})


class _TableRows(Select):
    """Evaluates the table's own keys, and for each row a record of the features that it gives."""

    def __init__(self, table: Table, position: Position, compare: _Comparing) -> None:
        super().__init__(None, position)
        self._key_labels = table.keys
        self._values = dict(sorted(table.values.items()))
        self._is_csv = bool(table.delimiter)
        self._compare = compare

    def bind(self, types: Types) -> None:
        self._key = [self._key_rule(types, label) for label in self._key_labels]

    def _key_rule(self, types: Types, label: str) -> Rule:
        """An empty cell of a CSV is the key ''."""
        rule = types.feature_rule(label, self.where)
        if not self._is_csv or types.shape(label).kind != "bytes":
            return rule
        cell = ast.BoolOp(ast.Or(), [ast.Name(label), ast.Constant("")])
        return ExpressionRule(Expression(self.where, label, cell, (label,)))

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        records = batch.view.batch.select(batch.rows)
        stored = {label: FeatureId(label, False) for label in self._values.values()}
        by_label = dict(zip(stored, decoded(records, list(stored.values())), strict=True))
        features = {FeatureId(name, False): by_label[label] for name, label in self._values.items()}
        return self._compare.columns(self._key, batch) | {"row": encoded(features, len(records)).frames()}


class ExcludeByExchange(Select):
    reasons: tuple[str, ...] = ("excluded",)
    keeps_types = composed = True

    def __init__(self, spec: Any, position: Position, table: TableInput) -> None:
        super().__init__(spec, position)
        self._table = table

    def prepare(self, setup: Setup, types: Types) -> None:
        opened: TableInput = vars(self).pop("_table")  # it stays at the launcher
        table = opened.table
        types = opened.types.copy()
        types.read(self.where, table.labels)
        self._features = {
            name: (types.shape(label).kind, opened.feature_type(name)) for name, label in sorted(table.values.items())
        }
        has_text = any(types.shape(label).kind == "bytes" for label in table.keys)
        self._compare = _Comparing(self.composed, loosely=has_text and not self.spec.exact)
        rows = _TableRows(table, self.position, self._compare)
        rows.id = self.id
        steps = Pass((), (rows,)).bound(opened.types.copy())
        setup.other_inputs[self.id] = OtherInput(table.source, opened.probe, steps)
        setup.warnings += table.warnings

    def bind(self, types: Types) -> None:
        self._key = types.rules(self.spec.key, f"{self.where}.key")

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return self._compare.columns(self._key, batch)

    def rounds(self) -> list[Round]:
        return [_Meeting(self.met), *([_NearMisses()] if self._compare.loosely else [])]

    def met(self, ledger: Ledger, rows: Array, found: Array, features: Arrow) -> Ledger:
        """`found` says for each of `rows` whether the table has its key, and `features` has that row's record."""
        return ledger.without(rows[found], "excluded")

    def conclude(self, conclusion: Conclusion) -> None:
        if self.counted(conclusion, "rows") == self.counted(conclusion, "unmatched_rows"):
            conclusion.warnings.append(warnings.nothing_excluded(self.where, f"{self.spec.table} matches no record"))


class JoinByExchange(ExcludeByExchange):
    reasons = ("join_missing",)
    keeps_types = composed = False
    ends_pass = carries_float64 = True

    def bind(self, types: Types) -> None:
        super().bind(types)
        for name, (kind, own) in self._features.items():
            types.put(name, Shape((FeatureId(name, False),), kind), own)

    def met(self, ledger: Ledger, rows: Array, found: Array, features: Arrow) -> Ledger:
        if self.spec.missing == "fail" and not found.all():
            raise DataError(
                f"{self.spec.table} has no row for this record's key.\nCheck `key_column`, and whether leading "
                "zeros or a file suffix were lost; or set `missing` to `drop` or `keep` beside `table`.",
                ledger.place(rows[np.argmin(found)]),
            )
        ledger = ledger.counting("unmatched_records", (~found).sum())
        if self.spec.missing == "drop":
            ledger, rows, features = (
                ledger.without(rows[~found], "join_missing"),
                rows[found],
                features.filter(arrays.to_arrow(found)),
            )
        ids = [FeatureId(name, False) for name in self._features]
        columns = dict(zip(ids, decoded(Batch.of_binary(features), ids), strict=True))
        return with_features(ledger, self.id, rows, columns) if len(rows) else ledger

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.make(self._features, names_read(self._key))

    def conclude(self, conclusion: Conclusion) -> None:
        matches = {what: self.counted(conclusion, what) for what in ("rows", "unmatched_rows", "unmatched_records")}
        if matches["rows"] == matches["unmatched_rows"]:
            raise ConfigError(f"{self.spec.table} matches no record.\nCheck `key_column`.")
        conclusion.manifest.setdefault("joins", []).append(matches)


@dataclass(frozen=True)
class _Meeting(Ranking):
    """A key's total counts only the records, so it says whether a row matches any."""

    decides = False
    met: Callable[[Ledger, Array, Array, Arrow], Ledger]

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in()
        if ledger.branch == OTHER_INPUT:
            rows = rows[ledger["has_digest"][rows]]
            digests = arrays.rows_as_binary(ledger["digest"][rows].view(np.uint8))
            counts = KeyCounts(digests, np.zeros(len(rows), np.int64), {"row": arrays.take(ledger["row"], rows)})
            return RankRequest(rows, np.arange(len(rows)), counts) if len(rows) else None
        codes, counts = counted_digests(ledger["digest"][rows])
        nothing = pa.repeat(Batch.of_payloads([b""]).frames()[0], len(counts))
        return RankRequest(rows, codes, replace(counts, columns={"row": nothing}))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        in_table, every, sources = np.flatnonzero(counts.counts == 0), np.arange(len(counts)), np.full(distinct, -1)
        sources[codes[in_table[::-1]]] = in_table[::-1]
        sources, own = sources[codes], counts.columns["row"]
        rows = arrays.take(own, np.where(sources < 0, every, sources))
        differs = arrays.to_numpy(pc.not_equal(rows, own))
        return {"found": sources >= 0, "is_first": sources == every, "differs": differs, "row": rows}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        by_key = result.by_key
        if ledger.branch != OTHER_INPUT:
            found = by_key["found"][result.codes]
            ledger = ledger.changed(unmatched=arrays.marked(result.rows[~found], ledger.rows))
            return self.met(ledger, result.rows, found, arrays.take(by_key["row"], result.codes))
        if by_key["differs"].any():
            raise ConfigError(
                f"{ledger.place(result.rows[np.argmax(by_key['differs'])])}: this row's key is listed before, with "
                "different values.\nKeep one of them, or check `key_column`."
            )
        unmatched = by_key["is_first"] & (by_key["total"] == 0)
        ledger = ledger.changed(unmatched=arrays.marked(result.rows[unmatched], ledger.rows))
        return ledger.counting("rows", by_key["is_first"].sum()).counting("unmatched_rows", unmatched.sum())


class _NearMisses(Ranking):
    """The rows and the records that found no match meet again, by their keys without case and spaces."""

    decides = False

    def prepare(self, ledger: Ledger) -> Ledger:
        return ledger if "unmatched" in ledger else ledger.changed(unmatched=np.zeros(ledger.rows, bool))

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = np.flatnonzero(ledger["unmatched"])
        if not len(rows):
            return None
        codes, counts = counted_digests(ledger["loose"][rows, None])
        return RankRequest(rows, codes, replace(counts, counts=counts.counts * (ledger.branch != OTHER_INPUT)))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        missed = result.rows[result.by_key["total"][result.codes] > 0]
        if ledger.branch == OTHER_INPUT and len(missed):
            raise near_miss(str(ledger.place(missed[0])))
        return ledger
