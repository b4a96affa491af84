"""`split`: divides train into new splits or folds."""

from functools import partial
from typing import Any

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import ConfigError, RowError, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.key_columns import records_per_key
from tfrebuild.core.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.rule import Rule, combined_key
from tfrebuild.core.rules.view import View
from tfrebuild.core.selection.key_tally import without_tally
from tfrebuild.core.selection.offsets import Offsets
from tfrebuild.core.steps.split.dividing import parts_of
from tfrebuild.core.steps.split.rounds import (
    Grouped,
    Stratified,
    require_new_splits,
    split_by_hash,
    split_by_name,
    split_by_offsets,
)
from tfrebuild.core.steps.split.spec import SplitSpec
from tfrebuild.native.arrays import Array, Arrow


class Split(Select):
    spec_type = SplitSpec
    spec: SplitSpec
    keeps_types = divides = True

    def prepare(self, setup: Setup, types: Types) -> None:
        if setup.splits_known and "train" not in setup.splits:
            raise ConfigError(
                f"`split` divides train, and the input has only {listed(setup.splits, 20)}.\n"
                "Set `input.splits: merge` to take all of it as train."
            )
        if copier := next((step for step in setup.earlier if isinstance(step, Select) and step.copies), None):
            raise self._after_copies(copier.where)
        self._existing, made = list(setup.splits), parts_of(self.spec)[0]
        require_new_splits(made, self._existing)
        setup.splits = list(dict.fromkeys([*made, *(name for name in setup.splits if name != "train")]))
        setup.splits_known &= not self.spec.by
        self.tallies = "stratum" if self.spec.stratify else None
        self.key = self.spec.stratify or []
        parts = (("stratify", self.key), ("group", self.spec.group or []))
        self.records_per_key = min(records_per_key(key, f"{self.where}.{name}", types) for name, key in parts)
        if self.spec.measure and not self.spec.group:
            self.records_per_key = 1
        guessed = {name for part in self.spec.hash or () for name in types.compiled(part, self.where).names}
        if any(file.format == "csv" for file in setup.source.dataset.files):
            setup.warnings += [
                f"{self.where}.hash reads {name!r}, whose type comes from its values, so one odd id in a new file "
                f"would move records between splits; declare `schema: {{features: {{{name}: {{as: text}}}}}}`"
                for name in sorted(guessed - types.given.keys())
                if name in setup.source.conversion.types and types.shape(name).kind != "bytes"
            ]
        self._reshapers = [step for step in setup.earlier if step.reshapes]
        setup.warnings += [
            f"{step.where} takes {step.learns} from records that {self.where} then holds out, which leaks them into "
            f"training; put it after the split{', with `fit: train`' * (step.name == 'aggregate')}"
            for step in setup.earlier
            if step.learns
        ]

    def _after_copies(self, copier: str) -> ConfigError:
        return ConfigError(
            f"{self.where} comes after {copier}, which makes copies, so one record could land in two splits.\n"
            "Split first, and resample afterwards."
        )

    def bind(self, types: Types) -> None:
        spec = self.spec
        given = {"by": [spec.by] if spec.by else None, "hash": spec.hash, "group": spec.group, "stratum": spec.stratify}
        names = {"stratum": "stratify"}
        self._keys = {
            name: types.rules(own, f"{self.where}.{names.get(name, name)}") for name, own in given.items() if own
        }
        self._measure = types.rule(spec.measure, f"{self.where}.measure", numeric=True) if spec.measure else None

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        in_train, columns = batch.in_splits({"train"}), {}
        for name, rules in self._keys.items():
            held_out = batch.rows[~in_train]
            others = _held_out_groups(rules, batch.view, held_out) if name == "group" and len(held_out) else None
            own = combined_key(rules, batch.view, batch.rows[in_train]) if in_train.any() or not len(held_out) else None
            columns[name] = keys.merged(in_train, own, others)
        if self._measure:
            columns["measure"], columns["has_measure"] = np.zeros(len(in_train)), np.zeros(len(in_train), bool)
            found = self._measure.weights(batch.view, batch.rows[in_train])
            columns["measure"][in_train], columns["has_measure"][in_train] = found
        return columns

    def rounds(self) -> list[Round]:
        if self.spec.by:
            return [partial(split_by_name, self._existing)]
        if self.spec.hash:
            return [partial(split_by_hash, self.spec, self.seed)]
        if self.spec.measure and not self.spec.group:
            return [Stratified(self.spec, self.seed), Offsets(), partial(split_by_offsets, self.spec)]
        return [(Grouped if self.spec.group else Stratified)(self.spec, self.seed)]

    def notice(self, keys: float) -> str | None:
        if not self.spec.group or keys <= limits.DISTINCT_KEYS:
            return None
        return (
            f"warning: {self.where}.group takes at most {limits.DISTINCT_KEYS:,} groups, and this input may have more. "
            f"If so, the run stops once it has counted them. {Grouped.too_many_keys}"
        )

    def entering(self, ledger: Ledger) -> Ledger:
        """Counts by the splits before this one would not describe what is written."""
        return super().entering(without_tally(without_tally(ledger, "key"), "stratum"))

    def conclude(self, conclusion: Conclusion) -> None:
        if any(
            step < self.number and what == "copies" and count > 0
            for (step, what, _), count in conclusion.counts.items()
        ):
            raise self._after_copies("resample")
        for step in () if self.spec.given("group", "hash", "by") else self._reshapers:
            if step.cuts or step.counted(conclusion, "made"):
                conclusion.warnings.append(
                    f"{self.where} comes after {step.where}, so the pieces of one record can land in different splits; "
                    "split first, or name the record's id as `group` or `hash`"
                )
        if self.spec.by and not conclusion.records["train"]:
            conclusion.warnings.append(f"{self.where}.by leaves no record in train")


def _held_out_groups(rules: list[Rule], view: View, rows: Array) -> Arrow | None:
    """They serve only a warning, so a rule that does not fit these records is no error."""
    try:
        return combined_key(rules, view, rows, optional=True)
    except RowError:
        return None


STEP = Split
