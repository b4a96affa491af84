"""Gives every record of the resampled splits its number of copies."""

from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.config.model import Balance, Resample, Table, Values
from tfrebuild.core.errors import DataError
from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.expressions import keys
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.weight_table import read_table
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.schema.class_names import Names, names_of_key
from tfrebuild.core.selection.balance import targets
from tfrebuild.core.selection.counts import KeyCounts, counted_by_split
from tfrebuild.core.selection.measure import UNIT, measures_of, with_remainders
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.selection.seeds import key_seeds, step_seed
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

MANY_COPIES = 20  # of one record, which earns a warning


@dataclass(frozen=True)
class Resampling:
    spec: Resample
    seed: int
    splits: frozenset[str]
    lookup: Lookup | None  # the weights by key, or the target shares
    lookup_rows: int  # distinct ones

    @classmethod
    def of(
        cls, spec: Resample, seed: int, splits: frozenset[str], storage: Storage, names: dict[str, Names] | None = None
    ) -> "Resampling":
        """`names` are those of the classes, by feature."""
        lookup = None
        if isinstance(spec.weight, Table):
            lookup = read_table(spec.weight, storage, [str(part) for part in spec.key or ()])
        elif isinstance(spec.weight, Values):
            lookup = Lookup.of_mapping(spec.weight.values, "resample.weight.values")
        elif isinstance(spec.balance, Balance) and spec.balance.target:
            lookup = Lookup.of_mapping(spec.balance.target, "resample.balance.target")
        lookup = lookup and lookup.with_names(names_of_key(spec.key, names or {}))
        return cls(spec, seed, splits, lookup, lookup.distinct_rows() if lookup else 0)


def _handle_missing(spec: Resample, ledger: Ledger, rows: Array, what: str) -> Ledger:
    if not len(rows) or spec.missing == "keep":
        return ledger
    if spec.missing == "drop":
        return ledger.without(rows, "key_missing")
    raise DataError(
        f"resample.{what} has no value in this record.\nSet `resample.missing` to `drop` or `keep`.",
        ledger.place(rows[0]),
    )


def _with_copies(spec: Resample, ledger: Ledger, rows: Array, amounts: Array) -> Ledger:
    """Stores `amounts` as copies, or under `write_weight` as the weight of a single copy."""
    name, dtype = ("written_weight", np.float32) if spec.write_weight else ("copies", np.int32)
    column = np.ones(ledger.rows, dtype)
    column[rows] = amounts
    return ledger.changed("weight", "has_weight", **{name: column})


class RarestLabel(Ranking):
    """For repeat_factor: a record's key is the rarest of its labels, in a tie the smaller."""

    stage = Stage.RESAMPLE
    decides = False

    def ask(self, ledger: Ledger) -> RankRequest | None:
        labels, values = ledger.keys("label")
        present = np.zeros(ledger.rows, bool)
        present[ledger.rows_in()] = True
        rows = np.repeat(np.arange(ledger.rows), ledger["labels"])
        # Sorted by record, then by label, with each label once a record.
        order = arrays.sort_order(values)
        pairs = np.unique((rows * len(values) + np.argsort(order)[labels])[present[rows]])
        if not len(pairs):
            return None
        rows, ranks = np.divmod(pairs, len(values))
        return RankRequest(rows, *counted_by_split(ledger, rows, order[ranks].astype(np.int32), values))

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        question = self.ask(ledger)
        assert question is not None
        records = answer.by_key["total"][answer.codes]
        order = np.lexsort((records, answer.rows))
        rarest = order[np.flatnonzero(np.diff(answer.rows[order], prepend=-1))]
        pieces = keys.by_split(question.counts.keys)
        labels = arrays.concatenate([*(labels for _, _, labels in pieces), arrays.binary_of([keys.MISSING])])
        renumbered, values = arrays.distinct(labels)
        codes, frequency = np.full(ledger.rows, renumbered[-1]), np.zeros(ledger.rows, np.int64)
        codes[answer.rows[rarest]], frequency[answer.rows[rarest]] = renumbered[answer.codes[rarest]], records[rarest]
        return ledger.changed("label", "label_values", "labels", key=codes, key_values=values, label_records=frequency)


@dataclass(frozen=True)
class Balanced(Ranking):
    """With target `t`, the record of permuted rank `p` among `n` fills the slots p, p + n, ... below `t`."""

    stage = Stage.RESAMPLE
    summed = ("measure",)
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

    def decide(self, totals: KeyCounts, warnings: list[str]) -> dict[str, Array]:
        spec, amounts, unit = self.resampling.spec, totals.counts, 1
        if spec.measure:
            measures = totals.columns["measure"]
            unit = UNIT if not (measures % UNIT).any() else 1  # targets are whole numbers of this
            amounts, spec = measures // unit, _scaled(spec, UNIT // unit)
        target, exact = amounts.copy(), amounts.astype(np.float64)
        for split, rows, values in keys.by_split(totals.keys):
            records, keyed = int(amounts[rows].sum()), np.flatnonzero(~keys.is_missing(values) & (amounts[rows] > 0))
            rows = rows[keyed]
            if not len(rows):
                continue
            counts = amounts[rows]
            frequencies = totals.columns["label_records"][rows] / records if spec.repeat_factor else None
            try:
                shares = _shares(self.resampling.lookup, arrays.take(values, keyed), split)
                decided = targets(counts, spec, shares, frequencies, records - int(counts.sum()))
            except DataError as error:
                raise DataError(f"resample, in {split}: {_in_measure(str(error), spec, unit)}") from None
            target[rows], exact[rows] = decided.counts, decided.exact
            warnings += [f"in {split}, {_in_measure(warning, spec, unit)}" for warning in decided.warnings]
        each, left = np.divmod(np.where(amounts > 0, target, 1), np.maximum(amounts, 1))
        weight = np.where(amounts > 0, exact / np.maximum(amounts, 1), 1)
        seeds = key_seeds(self.resampling.seed, "resample", totals.keys)
        return {"each": each, "left": left * unit, "weight": weight, "seed": seeds}

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        spec, by_key, codes = self.resampling.spec, answer.by_key, answer.codes
        if spec.write_weight:
            return _with_copies(spec, ledger, answer.rows, by_key["weight"][codes])
        if spec.measure:
            return with_remainders(
                _with_copies(spec, ledger, answer.rows, by_key["each"][codes]), answer, by_key["left"]
            )
        once_more = answer.shuffled_ranks() < by_key["left"][codes]
        return _with_copies(spec, ledger, answer.rows, by_key["each"][codes] + once_more)


def _scaled(spec: Resample, factor: int) -> Resample:
    amounts = {name: getattr(spec, name) for name in ("size", "min_count", "max_count")}
    return spec.model_copy(
        update={name: amount * factor for name, amount in amounts.items() if isinstance(amount, int)}
    )


def _in_measure(message: str, spec: Resample, unit: int) -> str:
    if not spec.measure:
        return message
    return message.replace(" records", " of the measure" if unit == UNIT else f" parts in {UNIT:,} of the measure")


def _shares(lookup: Lookup | None, values: Arrow, split: str) -> Array | None:
    if lookup is None:
        return None
    rows = lookup.find(values)
    for row in np.setdiff1d(np.arange(len(lookup)), rows).tolist():
        error = lookup.unmatched_error(row, [keys.plain(key) for key in values[:20_000].to_pylist()])
        raise type(error)(error.message.replace("no record", f"no record in {split}", 1))
    return np.where(rows >= 0, lookup.numbers[rows], 0)


def weigh(resampling: Resampling, ledger: Ledger) -> Ledger:
    """`resample.weight`: each record is rounded by its own seeded draw, so no ranks are needed."""
    spec, lookup, rows = resampling.spec, resampling.lookup, ledger.rows_in(resampling.splits)
    if not len(rows):
        return ledger
    codes, values = ledger.keys("key")
    has_key = ~keys.is_missing(values)[codes[rows]] if spec.key else np.ones(len(rows), bool)
    ledger, rows = _handle_missing(spec, ledger, rows[~has_key], "key"), rows[has_key]
    if isinstance(spec.weight, Values | Table) and lookup:
        found = lookup.find(values)[codes[rows]]
        weights = np.where(found >= 0, lookup.numbers[found], 1 if spec.weight.default is None else spec.weight.default)
        ledger = replace(ledger, unmatched=int((found < 0).sum()))
    else:
        known = ledger["has_weight"][rows]
        ledger, rows = _handle_missing(spec, ledger, rows[~known], "weight"), rows[known]
        weights = ledger["weight"][rows]
    bounded = np.minimum(weights, spec.max_copies or np.inf)
    most = np.finfo(np.float32).max if spec.write_weight else limits.COPIES
    if (bad := ~np.isfinite(weights) | (weights < 0) | (bounded > most)).any():
        raise DataError(
            f"resample.weight is {weights[np.argmax(bad)]:g} here.\n"
            f"A weight is a number of copies, from 0 to the limit of {limits.COPIES:,}.",
            ledger.place(rows[np.argmax(bad)]),
        )
    if not spec.key and not spec.write_weight and (bounded > MANY_COPIES).any():  # with a key, the plan names the keys
        warning = f"resample.weight, a number of copies, repeats some records over {MANY_COPIES} times; see max_copies"
        ledger = replace(ledger, warnings=(*ledger.warnings, warning))
    if not spec.write_weight:
        bounded = np.floor(bounded) + (_draws(resampling.seed, ledger, rows) < bounded % 1)
    return _with_copies(spec, ledger, rows, bounded)


def _draws(seed: int, ledger: Ledger, rows: Array) -> Array:
    """A record is known by its split, its file's number in that split, and its number in the file."""
    unit = ledger.unit
    if ledger.read_options is None:  # or by its place among the digests
        return _native.uniform(
            np.full(len(rows), step_seed(seed, "weight", unit.number), np.uint64), ledger["record"][rows]
        )
    first = unit.ranges[0].file
    split = unit.files[first].split
    by_file = np.array(
        [step_seed(seed, "weight", split, span.file - unit.first_of_split) for span in unit.ranges], np.uint64
    )
    return _native.uniform(by_file[ledger["file"][rows] - first], ledger["record"][rows] + ledger.first_record)
