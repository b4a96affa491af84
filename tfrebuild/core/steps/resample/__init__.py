"""`resample`: gives each record its number of copies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core import limits, warnings
from tfrebuild.core.config.base import Function
from tfrebuild.core.config.tables import Table
from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.changes import with_features
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import for_key, records_per_key, require_names_hold, require_right_guess
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.engine.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.key_tally import start_tally, without_tally
from tfrebuild.core.engine.selection.measures import measures_of
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.engine.tables.weights import read_weights
from tfrebuild.core.errors import ConfigError, DataError, counted, listed, require_known_splits
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.rule import FunctionRule, Keys, Rule, combined_key, takes_whole_records
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.resample.measure import Remainders
from tfrebuild.core.steps.resample.rounds import Balanced, RarestLabel, Resampling, weigh
from tfrebuild.core.steps.resample.spec import Balance, ResampleSpec, Values
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage


class Resample(Select):
    spec_type = ResampleSpec
    spec: ResampleSpec
    keeps_types = each_copy = needs_intact_records = True

    def prepare(self, setup: Setup, types: Types) -> None:
        spec = self.spec
        if spec.repeat_factor and len(spec.key or ()) > 1:
            raise ConfigError(f"{self.where}: repeat_factor takes one key, a list of labels.")
        self.splits = self._splits_to_resample(setup)
        # Whether a record in train will be resampled is not known yet if `split` shares the pass.
        self._weighed = self.splits | {"train" for step in setup.earlier if isinstance(step, Select) and step.divides}
        self.key, self.tallies = spec.key or [], "key" if spec.key else None
        self.records_per_key = records_per_key(self.key, f"{self.where}.key", types)
        self._listed = self._lookup(types.storage, setup.warnings)
        lookup = for_key(self._listed, self.key, f"{self.where}.key", types.guessed()) if self._listed else None
        exact = spec.weight.exact if isinstance(spec.weight, Table) else True  # a key in the config must match anyway
        self._table = KeyedTable.of(lookup, exact) if lookup else None
        self.copies = self._makes_copies()
        self.makes_several = not (spec.write_weight or spec.max_copies == 1 or spec.size == "undersample")
        self.keeps_types = not spec.write_inverse
        self.ends_pass = self.ends_pass or bool(spec.write_inverse)

    def _splits_to_resample(self, setup: Setup) -> frozenset[str]:
        if self.spec.splits:
            require_known_splits(f"{self.where}.splits", self.spec.splits, setup.splits if setup.splits_known else None)
            return frozenset(self.spec.splits)
        if not setup.splits_known or "train" in setup.splits:
            return frozenset({"train"})
        if len(setup.splits) > 1:
            raise _none_called_train(setup.splits)
        return frozenset(setup.splits)

    def _lookup(self, storage: Storage, noted: list[str]) -> Lookup | None:
        """The weights by key, or the target shares."""
        spec = self.spec
        if isinstance(spec.weight, Table):
            return read_weights(spec.weight, storage, [str(part) for part in self.key], noted)
        if isinstance(spec.weight, Values):
            return Lookup.of_mapping(spec.weight.values, f"{self.where}.weight.values")
        if isinstance(spec.balance, Balance) and spec.balance.target:
            return Lookup.of_mapping(spec.balance.target, f"{self.where}.balance.target")
        return None

    def _makes_copies(self) -> bool:
        """Where only the records can tell, the plan finds out."""
        spec = self.spec
        if spec.write_weight or spec.max_copies == 1:
            return False
        if isinstance(spec.weight, Values | Table) and self._table:
            return max(self._table.lookup.numbers.max(), spec.weight.default or 0) > 1
        return spec.balance not in (None, "none") and spec.size in (None, "same", "oversample")

    def bind(self, types: Types) -> None:
        spec = self.spec
        where = self.where
        self._key = types.rules(spec.key, f"{where}.key")
        # Declared names may be those of the values that a later step makes.
        later = types.config.steps[self.number + 1 :]
        derived = {name for step in later if step.name == "derive" for name in step.spec}
        final = () if any(step.name in ("join", "map") for step in later) else types.given_names.keys() - derived
        # A `target` gives no share to what it does not list, so there -1 matters only if it is to be kept.
        target = spec.balance.target if isinstance(spec.balance, Balance) else None
        shares_out = spec.balance and (not target or (spec.missing == "keep" and "-1" not in target))
        self._has_classes = [
            bool(name and shares_out) and bool(types.of(name).names or name in final)
            for name in (rule.bare_name or "" for rule in self._key)
        ]
        if self._table and self._listed:
            require_right_guess(self._table.lookup, self._listed, self.key, f"{where}.key", types)
        self._weight: Rule | None = None
        if isinstance(spec.weight, Function) and spec.weight.args is None and spec.key:
            self._weight = FunctionRule(f"{where}.weight", types.function(spec.weight, f"{where}.weight"), None, {}, {})
        elif isinstance(spec.weight, str | Function):
            self._weight = types.rule(spec.weight, f"{where}.weight", numeric=True)
        self._measure = types.rule(spec.measure, f"{where}.measure", numeric=True) if spec.measure else None
        types.weight_name = spec.write_weight
        if spec.write_inverse:
            types.add(spec.write_inverse, "float", f"{where}.write_inverse")

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        view = batch.view
        weighed = batch.in_splits(self._weighed)
        rows = batch.rows
        columns = dict[str, Any]()
        # Other splits have their keys only counted, so a function need not fit their records.
        parts = [] if self.spec.repeat_factor else [rule.keys(view, rows[weighed]) for rule in self._key]
        if self.spec.repeat_factor:
            columns["labels"] = _labels(self._key[0].keys(view, rows, several=True, optional=not weighed.any()))
        elif parts:
            singles = [part.single(rows[weighed], rule.where) for rule, part in zip(self._key, parts, strict=True)]
            weighed_keys = keys.combine(list(map(_without_unlabelled, singles, self._has_classes)))
            other_keys = None if weighed.all() else combined_key(self._key, view, rows[~weighed], optional=True)
            columns["key"] = keys.merged(weighed, weighed_keys, other_keys)
        if self._weight:
            weights = np.zeros(len(rows))
            known = np.zeros(len(rows), bool)
            if weighed.any() or not len(rows):
                weights[weighed], known[weighed] = self._weight.weights(
                    view, rows[weighed], partial(_plain, parts) if parts else None
                )
            columns |= {"weight": weights, "has_weight": known}
        if self._measure:
            columns["measure"], columns["has_measure"] = self._measure.weights(view, rows)
        return columns

    def rounds(self) -> list[Round]:
        spec = self.spec
        resampling = Resampling(spec, self.seed, self.splits, self._table, self.id)
        rounds: list[Round] = [RarestLabel()] if spec.repeat_factor else []
        rounds.append(Balanced(resampling) if spec.balance else partial(weigh, resampling))
        return rounds + ([Remainders(False), Remainders(True)] if spec.measure and not spec.write_weight else [])

    def leaving(self, ledger: Ledger) -> Ledger:
        return super().leaving(ledger.after(self._accounted).after(self._with_inverse))

    def _with_inverse(self, ledger: Ledger) -> Ledger:
        if not self.spec.write_inverse:
            return ledger
        rows = ledger.rows_in()
        ones = np.ones(len(rows), bool)
        column = column_of(1 / (ledger["expected"][rows] if "expected" in ledger else ones), ones, ones)
        return with_features(ledger, self.id, rows, {FeatureId(self.spec.write_inverse, False): column})

    def _accounted(self, ledger: Ledger) -> Ledger:
        rows = ledger.rows_in()
        if self.spec.key:
            codes, values = ledger.keys("key")
            ledger = start_tally(without_tally(ledger, "key").changed(key=codes, key_values=values), "key", rows)
            if self.spec.measure:
                ledger = ledger.changed(
                    tally_key_measure=arrays.scattered(measures_of(ledger, rows), rows, ledger.rows)
                )
        if "copies" not in ledger:
            return ledger
        copies = ledger.copies_of(rows)
        if "piece" in ledger:
            _require_few_copies(ledger, rows, copies)
        unused = rows[copies == 0]
        return (
            ledger.counting("copies", copies.sum() - len(rows) + len(unused))
            .counting("resample", len(unused))
            .noting(unused, "resample")
            .hiding(unused)
        )

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        rules = [*self._key, *filter(None, [self._measure])]
        if self._weight and not (self._key and takes_whole_records(self._weight)):  # which then gets the key
            rules.append(self._weight)
        lineage.make(filter(None, [self.spec.write_weight, self.spec.write_inverse]), names_read(rules))

    def conclude(self, conclusion: Conclusion) -> None:
        later = (count for key, count in conclusion.counts.items() if key.what == "damaged" and key.step > self.number)
        if self.spec.balance and (damaged := sum(later)):
            raise DataError(
                f"a step after {self.where} skips {counted(damaged, 'damaged record')}, which undoes the balance.\n"
                "List the steps under `steps`, and put the one that reads files or images before the resampling."
            )
        require_known_splits(f"{self.where}.splits", self.spec.splits or [], conclusion.splits)
        if not self.splits <= set(conclusion.splits):
            raise _none_called_train(conclusion.splits)
        weight = self.spec.weight
        table = self._table
        stats = conclusion.stats
        if table:
            require_names_hold(table.lookup, self.key, self.id, conclusion)
        if not table or not isinstance(weight, Values | Table) or not (stats.matched_rows or stats.unmatched_records):
            return
        table.require_no_near_miss(stats)
        unmatched = table.unmatched_rows(stats)
        known = [keys.plain(key) for key in stats.unmatched_keys]
        if isinstance(weight, Table) and (problem := table.matches_nothing(stats)):
            raise ConfigError(f"{problem}.\nCheck `key_column`, and whether leading zeros or a file suffix were lost.")
        if isinstance(weight, Values) and unmatched.any():
            matched = [table.lookup.text(row) for row in np.flatnonzero(~unmatched).tolist()]
            raise table.lookup.unmatched_error(int(np.argmax(unmatched)), [*known, *matched])
        if stats.unmatched_records and weight.default is None:
            conclusion.warnings.append(warnings.unlisted_weights(stats.unmatched_records))
        conclusion.manifest["weights"] = table.matches(stats)


def _require_few_copies(ledger: Ledger, rows: Array, copies: Array) -> None:
    """The copies that an earlier step made are rows of their own by now, which point to the same bytes."""
    places = [ledger[name][rows] for name in ("file", "part", "offset") if name in ledger]
    firsts = np.flatnonzero(np.append(True, np.any([np.diff(column) != 0 for column in places], axis=0)))
    totals = np.add.reduceat(copies, firsts)
    if totals.max() > limits.COPIES:
        raise DataError(
            f"the `resample` steps together give this record {totals.max():,} copies, past the limit of "
            f"{limits.COPIES:,}.\nLower the weights, or set `max_copies`.",
            ledger.place(rows[firsts[np.argmax(totals)]]),
        )


def _none_called_train(splits: Sequence[str]) -> ConfigError:
    return ConfigError(f"resample: none of the splits is called train.\nChoose with `splits: [{listed(splits, 20)}]`.")


def _without_unlabelled(found: Arrow, has_classes: bool) -> Arrow:
    """-1 is no class, so a balance must not give it a share."""
    if not has_classes:
        return found
    return keys.with_missing(found, arrays.to_numpy(pc.not_equal(found, keys.encode_column(np.array([-1]))[0])))


def _plain(parts: list[Keys]) -> list[Any]:
    if len(parts) == 1:
        return parts[0].plain()
    return [None if None in key else key for key in zip(*(part.plain() for part in parts), strict=True)]


def _labels(found: Keys) -> Arrow:
    if found.offsets is not None:
        return arrays.nest(found.values, found.offsets)
    known = ~keys.is_missing(found.values)
    return arrays.nest(arrays.take(found.values, np.flatnonzero(known)), arrays.offsets_of(known))


STEP = Resample
