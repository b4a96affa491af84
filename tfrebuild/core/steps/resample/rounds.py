"""Gives every record of the resampled splits its number of copies."""

from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core import limits, warnings
from tfrebuild.core.config.tables import Table
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted, counted_by_split
from tfrebuild.core.engine.selection.measures import UNIT, measures_of
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.seeds import key_seeds, record_draws
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.steps.resample.balance import targets
from tfrebuild.core.steps.resample.measure import with_remainders
from tfrebuild.core.steps.resample.spec import ResampleSpec, Values
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class Resampling:
    spec: ResampleSpec
    seed: int
    splits: frozenset[str]
    table: KeyedTable | None  # the weights by key, or the target shares
    step: int  # its id


def _handle_missing(spec: ResampleSpec, ledger: Ledger, rows: Array, what: str) -> Ledger:
    if not len(rows) or spec.missing == "keep":
        return ledger
    if spec.missing == "drop":
        return ledger.without(rows, "key_missing")
    raise DataError(
        f"resample.{what} has no value in this record{', or the class -1' if what == 'key' else ''}.\n"
        "Set `resample.missing` to `drop` or `keep`.",
        ledger.place(rows[0]),
    )


def _with_copies(spec: ResampleSpec, ledger: Ledger, rows: Array, amounts: Array) -> Ledger:
    """Stores `amounts` as copies, or under `write_weight` as the weight of a single copy."""
    name, dtype = ("written_weight", np.float32) if spec.write_weight else ("copies", np.int32)
    column = np.ones(ledger.rows, dtype)
    column[rows] = amounts
    return ledger.changed(**{name: column})


def _expecting(spec: ResampleSpec, ledger: Ledger, rows: Array, copies: Array) -> Ledger:
    """Notes the expected numbers of copies, for `write_inverse`."""
    if not spec.write_inverse:
        return ledger
    column = np.ones(ledger.rows)
    column[rows] = copies
    return ledger.changed(expected=column)


class RarestLabel(Ranking):
    """For repeat_factor: a record's key is the rarest of its labels, in a tie the smaller."""

    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        lists, values = ledger.keys("labels")
        labels = arrays.to_numpy(lists.flatten())
        present = np.zeros(ledger.rows, bool)
        present[ledger.rows_in()] = True
        rows = np.repeat(np.arange(ledger.rows), arrays.lengths_of(lists))
        # Sorted by record, then by label, with each label once a record.
        order = arrays.sort_order(values)
        pairs = np.unique((rows * len(values) + np.argsort(order)[labels])[present[rows]])
        if not len(pairs):
            return None
        rows, ranks = np.divmod(pairs, len(values))
        return RankRequest(rows, *counted_by_split(ledger, rows, order[ranks].astype(np.int32), values))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        question = self.ask(ledger)
        assert question is not None
        records = result.by_key["total"][result.codes]
        order = np.lexsort((records, result.rows))
        rarest = order[np.flatnonzero(np.diff(result.rows[order], prepend=-1))]
        pieces = keys.by_split(question.counts.keys)
        labels = arrays.concatenate([*(labels for _, _, labels in pieces), arrays.binary_of([keys.MISSING])])
        renumbered, values = arrays.distinct(labels)
        codes = np.full(ledger.rows, renumbered[-1])
        frequency = np.zeros(ledger.rows, np.int64)
        codes[result.rows[rarest]] = renumbered[result.codes[rarest]]
        frequency[result.rows[rarest]] = records[rarest]
        return ledger.changed("labels", key=codes, key_values=values, label_records=frequency)


@dataclass(frozen=True)
class Balanced(Ranking):
    """With target `t`, the record of permuted rank `p` among `n` fills the slots p, p + n, ... below `t`."""

    summed = ("measure",)
    too_many_keys = "Use a coarser key; or `resample.weight`, which has no such limit."
    resampling: Resampling

    def prepare(self, ledger: Ledger) -> Ledger:
        spec = self.resampling.spec
        if spec.repeat_factor:
            return ledger  # a record without labels stays once
        rows = ledger.rows_in(self.resampling.splits)
        codes, values = ledger.keys("key")
        if (missing := keys.is_missing(values)).any():
            ledger = _handle_missing(spec, ledger, rows[missing[codes[rows]]], "key")
        if spec.measure:
            measures_of(ledger, ledger.rows_in())  # refuses what is no measure, in every split
            rows = ledger.rows_in(self.resampling.splits)
            ledger = _handle_missing(spec, ledger, rows[~ledger["has_measure"][rows]], "measure")
        return ledger

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in(self.resampling.splits)
        rows = rows[ledger["has_measure"][rows]] if self.resampling.spec.measure else rows
        if not len(rows):
            return None
        codes, values = ledger.keys("key")
        codes, counts = counted_by_split(ledger, rows, codes[rows], values)
        if self.resampling.spec.repeat_factor:
            records = ledger["label_records"] if "label_records" in ledger else np.zeros(ledger.rows, np.int64)
            counts = replace(counts, columns={"label_records": records[rows[arrays.first_rows(codes, len(counts))]]})
        if self.resampling.spec.measure:
            sums = _native.running_totals(codes, measures_of(ledger, rows), len(counts))[1]
            counts = replace(counts, columns={"measure": sums})
        return RankRequest(rows, codes, counts)

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        spec = self.resampling.spec
        amounts = totals.counts
        unit = 1
        if spec.measure:
            measures = totals.columns["measure"]
            unit = UNIT if not (measures % UNIT).any() else 1  # targets are whole numbers of this
            amounts = measures // unit
            spec = _scaled(spec, UNIT // unit)
        target = amounts.copy()
        exact = amounts.astype(np.float64)
        for split, rows, values in keys.by_split(totals.keys):
            records = int(amounts[rows].sum())
            keyed = np.flatnonzero(~keys.is_missing(values) & (amounts[rows] > 0))
            rows = rows[keyed]
            if not len(rows):
                continue
            counts = amounts[rows]
            frequencies = totals.columns["label_records"][rows] / records if spec.repeat_factor else None
            try:
                shares = _shares(self.resampling.table, arrays.take(values, keyed), split)
                decided = targets(counts, spec, shares, frequencies, records - int(counts.sum()))
            except DataError as error:
                raise DataError(f"resample, in {split}: {_in_measure(str(error), spec, unit)}") from None
            target[rows] = decided.counts
            exact[rows] = decided.exact
            notes.warnings += [f"in {split}, {_in_measure(warning, spec, unit)}" for warning in decided.warnings]
        each, left = np.divmod(np.where(amounts > 0, target, 1), np.maximum(amounts, 1))
        weight = np.where(amounts > 0, exact / np.maximum(amounts, 1), 1)
        expected = np.where(amounts > 0, target / np.maximum(amounts, 1), 1)
        seeds = key_seeds(self.resampling.seed, "resample", totals.keys)
        return {"each": each, "left": left * unit, "weight": weight, "expected": expected, "seed": seeds}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        spec = self.resampling.spec
        by_key = result.by_key
        codes = result.codes
        if spec.write_weight:
            return _with_copies(spec, ledger, result.rows, by_key["weight"][codes])
        ledger = _expecting(spec, ledger, result.rows, by_key["expected"][codes])
        if spec.measure:
            return with_remainders(
                _with_copies(spec, ledger, result.rows, by_key["each"][codes]), result, by_key["left"]
            )
        once_more = result.shuffled_ranks() < by_key["left"][codes]
        return _with_copies(spec, ledger, result.rows, by_key["each"][codes] + once_more)


def _scaled(spec: ResampleSpec, factor: int) -> ResampleSpec:
    amounts = {name: getattr(spec, name) for name in ("size", "min_count", "max_count")}
    return spec.model_copy(
        update={name: amount * factor for name, amount in amounts.items() if isinstance(amount, int)}
    )


def _in_measure(message: str, spec: ResampleSpec, unit: int) -> str:
    if not spec.measure:
        return message
    return message.replace(" records", " of the measure" if unit == UNIT else f" parts in {UNIT:,} of the measure")


def _shares(table: KeyedTable | None, values: Arrow, split: str) -> Array | None:
    if table is None:
        return None
    lookup = table.lookup
    rows = lookup.find(values)
    for row in np.setdiff1d(np.arange(len(lookup)), rows).tolist():
        error = lookup.unmatched_error(row, [keys.plain(key) for key in values[:20_000].to_pylist()])
        raise type(error)(error.message.replace("no record", f"no record in {split}", 1))
    return np.where(rows >= 0, lookup.numbers[rows], 0)


def weigh(resampling: Resampling, ledger: Ledger) -> Ledger:
    """`resample.weight`: each record is rounded by its own seeded draw, so no ranks are needed."""
    spec = resampling.spec
    table = resampling.table
    rows = ledger.rows_in(resampling.splits)
    if not len(rows):
        return ledger
    codes, values = ledger.keys("key")
    has_key = ~keys.is_missing(values)[codes[rows]] if spec.key else np.ones(len(rows), bool)
    ledger = _handle_missing(spec, ledger, rows[~has_key], "key")
    rows = rows[has_key]
    if isinstance(spec.weight, Values | Table) and table:
        stats = EditStats()
        met_codes, met = compacted(codes[rows], values)
        found = table.find(met.keys, stats, met.counts)[met_codes]
        default = 1 if spec.weight.default is None else spec.weight.default
        weights = np.where(found >= 0, table.lookup.numbers[found], default)
        ledger = ledger.with_stats(ScanStats(steps={resampling.step: stats}))
    else:
        known = ledger["has_weight"][rows]
        ledger = _handle_missing(spec, ledger, rows[~known], "weight")
        rows = rows[known]
        weights = ledger["weight"][rows]
    bounded = np.minimum(weights, spec.max_copies or np.inf)
    most = np.finfo(np.float32).max if spec.write_weight else limits.COPIES
    if (bad := ~np.isfinite(weights) | (weights < 0) | (bounded > most)).any():
        raise DataError(
            f"resample.weight is {weights[np.argmax(bad)]:g} here.\n"
            f"A weight is a number of copies, from 0 to the limit of {limits.COPIES:,}.",
            ledger.place(rows[np.argmax(bad)]),
        )
    # With a key, the plan names the keys.
    if not spec.key and not spec.write_weight and (bounded > warnings.MANY_COPIES).any():
        ledger = replace(ledger, warnings=(*ledger.warnings, warnings.large_weights()))
    if not spec.write_weight:
        ledger = _expecting(spec, ledger, rows, bounded)
        bounded = np.floor(bounded) + (record_draws(resampling.seed, "weight", ledger, rows) < bounded % 1)
    return _with_copies(spec, ledger, rows, bounded)
