"""`join` and `exclude` for a large table. Its rows and the records' keys go to the partition that owns the key.

Each partition makes a `Lookup` of its rows, so keys match exactly as they do in a table that is held whole.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import warnings
from tfrebuild.core.engine.edits.columns import all_columns, as_declared, column_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Failure, Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.changes import with_features
from tfrebuild.core.engine.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import Trail, identities_of_rows
from tfrebuild.core.engine.passes.feature_types import Target, Types
from tfrebuild.core.engine.passes.key_columns import for_key, require_right_guess
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.engine.passes.step import Conclusion, Position, Round, Select, Setup, Step
from tfrebuild.core.engine.passes.table_input import OtherTable, TableInput
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult, matching
from tfrebuild.core.engine.tables import rough_keys
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.engine.tables.rows import TableRows, cut_line_problem
from tfrebuild.core.engine.tables.table import Table
from tfrebuild.core.errors import ConfigError, DataError, RebuildError, counted, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.inputs.source import Range, Unit
from tfrebuild.core.records.carrying import packed, unpacked
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Carried
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

PIECE_BYTES = 16 << 20
_FIRST_BYTES = 64 << 10  # of the table, which show how it spells its keys
_USUAL_ROW_BYTES = 128  # a wider row counts as several keys, so that partitions and ledgers keep their size
_PIECES_APART = 1_000_003  # a prime, so that the numbers of pieces spread evenly over any number of workers


@dataclass(frozen=True)
class _Keys:
    """How the table's keys are read."""

    empty: Lookup  # without rows
    cut_at: bytes  # the delimiter, if the table is a list whose lines were cut there

    def of_rows(self, lookup: Lookup) -> Lookup:
        return lookup.for_keys(self.empty.names, self.empty.units)


@dataclass(frozen=True, eq=False)
class _TableScan:
    """Reads a unit in order, and gives a ledger for each piece, so that a compressed file needs no more memory."""

    table: Table
    keys: _Keys
    step: int  # its id
    is_traced: bool

    def __call__(self, unit: Unit, progress: Progress) -> Iterator[Ledger]:
        ledger = Ledger(replace(unit, files={}), self.table.source.read_options, ("train",), branch=OTHER_INPUT)
        number = unit.number * _PIECES_APART
        try:
            for piece in self.table.pieces(unit.ranges, PIECE_BYTES):
                progress.check((Stage.SCAN, unit.number))
                yield self._filled(
                    replace(ledger, unit=replace(ledger.unit, number=number)), TableRows(self.table, piece)
                )
                number += 1
        except RebuildError as error:
            failure = Failure(error, (Stage.SCAN, unit.number))
            yield replace(ledger, unit=replace(ledger.unit, number=number), failure=failure)

    def _filled(self, ledger: Ledger, rows: TableRows) -> Ledger:
        lookup = self.keys.of_rows(rows.lookup())
        columns = {f"part{part}": texts for part, texts in enumerate(lookup.columns)}
        columns["line"] = np.zeros(rows.count, np.int64) if lookup.lines is None else lookup.lines
        columns["row"] = rows.records().frames()
        columns["rough"] = rough_keys.of_rows(lookup, self.keys.cut_at)
        ledger = replace(ledger, rows=rows.count).changed(**columns)
        if self.is_traced:
            ledger = ledger.with_trail(Trail({"identity": Blob.of(identities_of_rows(rows.places))}))
        if lookup.keyless is not None:
            ledger = ledger.taken(np.delete(np.arange(rows.count), lookup.keyless))
        lists = {name for name, label in self.table.values.items() if rows.holds_lists(label)}
        return ledger.with_stats(ScanStats(steps={self.step: EditStats(lists=lists)})) if lists else ledger


class ExcludeByExchange(Select):
    reasons: tuple[str, ...] = ("excluded",)
    keeps_types = composed = True

    def __init__(self, spec: Any, position: Position, table: TableInput) -> None:
        super().__init__(spec, position)
        self._table = table

    def prepare(self, setup: Setup, types: Types) -> None:
        opened: TableInput = vars(self).pop("_table")  # it stays at the launcher
        table = opened.table
        empty = replace(TableRows(table, []).lookup(), composed=self.composed)
        cut_at = table.delimiter.encode() if table.cut_lists else b""
        self._keys = _Keys(for_key(empty, self.spec.key, f"{self.where}.key", types.guessed()), cut_at)
        first_piece = next(table.pieces([Range(0)], _FIRST_BYTES), []) if types.before_function else []
        self._first_rows = TableRows(table, first_piece).lookup()
        self.records_per_key = min(1, _USUAL_ROW_BYTES / max(1, opened.row_bytes))
        scan = _TableScan(table, self._keys, self.id, setup.traced)
        setup.other_inputs[self.id] = OtherTable(
            table.source, opened.probe, scan, opened.rows, reads_whole_files=setup.traced
        )
        setup.warnings += table.warnings

    def bind(self, types: Types) -> None:
        self._key = types.rules(self.spec.key, f"{self.where}.key", composed=self.composed)
        guessed = self._keys.of_rows(self._first_rows)
        require_right_guess(guessed, self._first_rows, self.spec.key, f"{self.where}.key", types)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        parts = [rule.keys(batch.view, batch.rows).single(batch.rows, rule.where) for rule in self._key]
        wanted = keys.combine(parts)
        if len(wanted) and len(keys.parts_of(pc.max(wanted).as_py())) > len(parts):
            raise ConfigError(
                f"{self.where}.key gives a tuple, and {self.spec.table} is too large to hold lists as keys.\n"
                "List the key's parts under `key`, and give the table a column for each."
            )
        return {"key": wanted, "rough": rough_keys.of_records(parts, self._keys.empty, self._keys.cut_at)}

    def rounds(self) -> list[Round]:
        return [_Meeting(self._keys, self.spec.exact, self.met)]

    def met(self, ledger: Ledger, result: RankResult, found: Array) -> Ledger:
        """`found` says for each of the result's rows whether the table has its key."""
        return result.without(ledger, found, "excluded")

    def conclude(self, conclusion: Conclusion) -> None:
        if self.counted(conclusion, "rows") == self.counted(conclusion, "unmatched_rows"):
            conclusion.warnings.append(warnings.nothing_excluded(self.where, f"{self.spec.table} matches no record"))


class JoinByExchange(ExcludeByExchange):
    reasons = ("join_missing",)
    keeps_types = composed = False
    ends_pass = carries_float64 = True

    def prepare(self, setup: Setup, types: Types) -> None:
        opened = self._table
        values = sorted(opened.table.values.items())
        self._features = {name: (opened.first_shape(name), opened.feature_type(name)) for name, _ in values}
        self._carried = {name: opened.table.source.conversion.carried.get(label) for name, label in values}
        self._ranked = opened.types.ranked
        self._targets = self._put(types.copy())
        super().prepare(setup, types)

    def _put(self, types: Types) -> list[Target]:
        types.ranked |= self._ranked
        self._replaced = sorted(self._features.keys() & types.current_names())
        return [types.put(name, shape, known) for name, (shape, known) in self._features.items()]

    def bind(self, types: Types) -> None:
        super().bind(types)
        self._put(types)

    def settle(self, types: Types, stats: EditStats) -> None:
        for name in stats.lists & self._features.keys():
            declared = types.of(name).declaration
            if not (declared and declared.shape):
                types.features[name] = types.of(name).as_list(True)

    def met(self, ledger: Ledger, result: RankResult, found: Array) -> Ledger:
        rows = result.rows
        features = arrays.take(result.by_key["row"], result.codes)
        if self.spec.missing == "fail" and not found.all():
            row = rows[np.argmin(found)]
            codes, values = ledger.keys("key")
            key = keys.show(keys.plain(values[codes[row]].as_py()))
            raise DataError(
                f"{self.spec.table} has no row for the key {key!r:.80}.\nCheck `key_column`, and whether leading "
                "zeros or a file suffix were lost; or set `missing` to `drop` or `keep` beside `table`.",
                ledger.place(row),
            )
        ledger = ledger.counting("unmatched_records", (~found).sum())
        if self.spec.missing == "drop":
            ledger = ledger.without(rows[~found], "join_missing")
            rows = rows[found]
            features = features.filter(arrays.to_arrow(found))
        if not len(rows):
            return ledger
        nowhere = np.zeros(len(rows), bool)
        stored = {feature.name: column for feature, column in all_columns(Batch.of_binary(features)).items()}
        columns = {}
        for target in self._targets:
            column = stored.get(target.label) or column_of(None, nowhere, nowhere)
            column = _as_stored(column, self._carried[target.label], target)
            columns[FeatureId(target.label, column.steps is not None)] = column
        return with_features(ledger, self.id, rows, columns)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        lineage.make(self._features, names_read(self._key))

    def conclude(self, conclusion: Conclusion) -> None:
        matches = {what: self.counted(conclusion, what) for what in ("rows", "unmatched_rows", "unmatched_records")}
        if matches["rows"] == matches["unmatched_rows"]:
            raise ConfigError(f"{self.spec.table} matches no record.\nCheck `key_column`.")
        report_join(self, matches, self._replaced, conclusion)


def report_join(step: Step, matches: Mapping[str, Any], replaced: list[str], conclusion: Conclusion) -> None:
    """`replaced` are the table's columns that the records had as features before."""
    conclusion.manifest.setdefault("joins", []).append(matches)
    if replaced and matches["unmatched_records"] and step.spec.missing == "keep":
        raise ConfigError(
            f"{step.where}: the table replaces {listed(map(repr, replaced))}, so "
            f"{counted(matches['unmatched_records'], 'record')} without a row would lose what they have there.\n"
            "Give the column a new name under `columns`, and `derive` one of the two; or drop the old feature before."
        )


def _as_stored(column: Column, carried: Carried, target: Target) -> Column:
    """From the table's way to store the values to the records' way, as `WorkingBatch.put` would have it."""
    shape: Shape = target.shape
    column = as_declared(unpacked(column, carried if column.kind else None), target.content)
    if shape.carried == "float64" and shape.kind == "float" and column.kind == "int64":
        column = replace(column, kinds=["float"], values=column.values.astype(np.float64))
    if not shape.carried and column.is_float64:
        column = replace(column, values=column.values.astype(np.float32))
    return packed(column, shape.carried if column.kind == "float" else None)


@dataclass(frozen=True)
class _Meeting(Ranking):
    """A row of the table has the count 0. A key of the records takes the place of a row's first part."""

    decides = False
    keys: _Keys
    exact: bool | None
    met: Callable[[Ledger, RankResult, Array], Ledger]

    @property
    def _parts(self) -> list[str]:
        return [f"part{part}" for part in range(len(self.keys.empty.columns))]

    def ask(self, ledger: Ledger) -> RankRequest:
        rows = ledger.rows_in()
        if ledger.branch == OTHER_INPUT:
            columns = {name: ledger[name] for name in (*self._parts, "line", "row")}
            counts = KeyCounts(_as_keys(ledger["rough"]), np.zeros(len(rows), np.int64), columns)
            return RankRequest(rows, rows, counts).identified(ledger)
        codes, values = ledger.keys("key")
        codes, counts = compacted(codes[rows], values)
        nothing = pa.repeat(arrays.binary_scalar(b""), len(counts))
        columns = dict.fromkeys(self._parts, nothing) | {"part0": counts.keys}
        columns |= {"line": np.zeros(len(counts), np.int64), "row": nothing}
        rough = ledger["rough"][rows[arrays.first_rows(codes, len(counts))]]
        return RankRequest(rows, codes, KeyCounts(_as_keys(rough), counts.counts, columns)).identified(ledger)

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        is_listed = counts.counts == 0
        listed = counts.take(np.flatnonzero(is_listed)).columns
        wanted = arrays.take(counts.columns["part0"], np.flatnonzero(~is_listed))
        lookup = replace(
            self.keys.empty,
            columns=[listed[name] for name in self._parts],
            numbers=_native.hash_strings(arrays.strings_of(listed["row"]), 0),
            lines=listed["line"] if listed["line"].any() else None,
        )
        table = KeyedTable.of(lookup, self.exact)
        stats = EditStats()
        found = np.full(len(counts), -1)
        found[~is_listed] = table.find(wanted, stats)
        table.require_no_near_miss(stats)
        if self.keys.cut_at:
            self._require_no_whole_line(lookup, arrays.take(wanted, np.flatnonzero(found[~is_listed] < 0)))
        # The partition's first row takes its counts to a ledger.
        matches = table.matches(stats)
        is_first = is_listed & (np.arange(len(counts)) == np.argmax(is_listed))
        records = arrays.concatenate([listed["row"], Batch.of_payloads([b""]).frames(), arrays.binary_of([b""])])
        return {
            "found": found >= 0,
            "row": arrays.take(records, np.where(found >= 0, found, len(lookup) + is_listed)),
            "rows": is_first * np.int32(matches["rows"]),
            "unmatched_rows": is_first * np.int32(matches["unmatched_rows"]),
        } | matching(counts, lambda: np.append(np.flatnonzero(is_listed), 0)[found])

    def _require_no_whole_line(self, lookup: Lookup, unmatched: Arrow) -> None:
        texts = keys.texts_of(unmatched.filter(pc.starts_with(unmatched, chr(keys.TEXT))))
        starts = rough_keys.before(texts.filter(pc.match_substring(texts, self.keys.cut_at)), self.keys.cut_at)
        if (lookup.find(keys.encode_column(starts)) >= 0).any():
            raise ConfigError(f"{lookup.where}: {cut_line_problem(self.keys.cut_at.decode())}")

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        by_key = result.by_key
        if ledger.branch == OTHER_INPUT:
            ledger = ledger.counting("rows", by_key["rows"].sum())
            return ledger.counting("unmatched_rows", by_key["unmatched_rows"].sum())
        return self.met(ledger, result, by_key["found"][result.codes])


def _as_keys(hashes: Array) -> Arrow:
    return arrays.rows_as_binary(np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, 8))
