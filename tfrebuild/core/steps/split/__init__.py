"""`split`: divides train into new splits or folds."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits, warnings
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import KEEP_AN_ID, UNCOUNTABLE
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.engine.passes.key_columns import records_per_key
from tfrebuild.core.engine.passes.step import Conclusion, Round, Select, Setup, Step
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.selection.key_tally import without_tally
from tfrebuild.core.engine.selection.offsets import Offsets
from tfrebuild.core.errors import ConfigError, DataError, RowError, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.rule import combined_key, identifying_key
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.webdataset.writer import KEY
from tfrebuild.core.inputs.manifest import read_manifest
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.steps.split.dividing import parts_of
from tfrebuild.core.steps.split.leaks import (
    CountParted,
    CountSharedKeys,
    FindCopies,
    GroupRelatives,
    MarkCopies,
)
from tfrebuild.core.steps.split.rounds import (
    RELATIVES_REMEDY,
    Grouped,
    Stratified,
    require_new_splits,
    split_by_hash,
    split_by_name,
    split_by_offsets,
)
from tfrebuild.core.steps.split.shared_files import MarkSharedFiles
from tfrebuild.core.steps.split.spec import SplitSpec
from tfrebuild.native.arrays import Array, Arrow

_COPY_NUMBER = r"(~[0-9]+)+\x00\x00$"


class Split(Select):
    spec_type = SplitSpec
    spec: SplitSpec
    keeps_types = divides = needs_intact_records = True

    @property
    def keeps_relatives(self) -> bool:
        return not (self.spec.given("group", "hash", "by") or self.spec.independent)

    def preceded_by(self, earlier: list[Step], source: Source, may_insert: bool) -> list[Step]:
        if not self.keeps_relatives or any(isinstance(step, MarkCopies) and step.name == self.name for step in earlier):
            return earlier
        marking: list[Step] = [MarkCopies(None, self.position)] if source.dataset.holds_copies else []
        marking += [MarkSharedFiles(name, self.position) for name in source.dataset.shared_files]
        return [*marking, *earlier] if may_insert else [*earlier, *marking]

    def prepare(self, setup: Setup, types: Types) -> None:
        if setup.splits_known and "train" not in setup.splits:
            raise ConfigError(
                f"`split` divides train, and the input has only {listed(setup.splits, 20)}.\n"
                "Set `input.splits: merge` to take all of it as train."
            )
        if copier := next((step for step in setup.earlier if isinstance(step, Select) and step.copies), None):
            raise self._after_copies(copier.where)
        is_regrouped = any(isinstance(step, Fold) and step.key for step in setup.earlier)
        dataset = setup.source.dataset
        if self.keeps_relatives and dataset.holds_figures:
            raise ConfigError(
                f"{self.where}: in an earlier run, or before a transform of your own, records got figures of other "
                f"records, which would bring held-out values into training.\nSplit before that. {RELATIVES_REMEDY}"
            )
        if self.keeps_relatives and dataset.holds_pieces and not is_regrouped:
            raise ConfigError(
                f"{self.where}: several of the input's records were made of one record or file, in an earlier run or "
                f"before a transform of your own, and they could land in different splits.\n{RELATIVES_REMEDY}"
            )
        self._existing = list(setup.splits)
        made = parts_of(self.spec)[0]
        require_new_splits(made, self._existing)
        setup.splits = list(dict.fromkeys([*made, *(name for name in setup.splits if name != "train")]))
        setup.splits_known &= not self.spec.by
        self.tallies = "stratum" if self.spec.stratify else None
        self.key = self.spec.stratify or []
        parts = (("stratify", self.key), ("group", self.spec.group or []))
        self.records_per_key = min(records_per_key(key, f"{self.where}.{name}", types) for name, key in parts)
        if self.spec.measure and not self.spec.group:
            self.records_per_key = 1
        self._hashed_units: dict[str, str | None] = {}
        self._numbers_as_text = self._mostly_numbers(setup, types)
        self._numbers_copies = dataset.holds_copies
        self._earlier = list(setup.earlier)
        # A fold makes new records, of which the ledger does not say what they were.
        last_fold = max((step.id for step in setup.earlier if isinstance(step, Fold)), default=-1)
        self._since_fold = setup.earlier[last_fold + 1 :]
        if self.keeps_relatives and any(step.reshapes or isinstance(step, MarkCopies) for step in self._since_fold):
            self.records_per_key = 1

    def _mostly_numbers(self, setup: Setup, types: Types) -> set[str]:
        """The parts of `hash` that are text only because of some ids, and whose other ids go on counting as numbers."""
        found = set()
        mixed = setup.source.conversion.numbers_among_text
        for part in filter(None, [*(self.spec.hash or ()), self.spec.by]):
            rule = types.compiled(part, self.where)
            calls_hash = isinstance(part, str) and "hash(" in part
            is_key = bool(rule.bare_name and self.spec.hash)
            for name in rule.names:
                if is_key or calls_hash:
                    self._require_one_unit(name, setup, types)
                is_mostly_numbers = mixed.get(types.of(name).origin or "")
                if is_mostly_numbers and is_key:
                    found.add(name)
                elif is_mostly_numbers is not None and (is_key or calls_hash):
                    raise DataError(
                        f"{self.where} hashes {name!r}, which holds numbers and text. A number hashes differently as "
                        "text, so records may have moved between splits since it held only one of the two.\n"
                        f"Declare `schema: {{features: {{{name}: {{as: text}}}}}}`, which holds whatever is added."
                    )
        return found

    def _require_one_unit(self, name: str, setup: Setup, types: Types) -> None:
        """In all files, and in the output that this one replaces."""
        conversion = setup.source.conversion
        origin = types.of(name).origin or ""
        units = {kind.unit for kind in conversion.files.types.get(origin, ()) if kind.unit}
        if units and setup.config.output:
            self._hashed_units[origin] = types.unit_of(name)
            with suppress(DataError):  # a damaged output is replaced all the same
                replaced = read_manifest(types.storage, setup.config.output.path)
                units.update(filter(None, [replaced and replaced.get("hashed_units", {}).get(origin)]))
        if len(units) > 1 and not conversion.declared.get(origin, Declaration()).unit:
            raise DataError(
                f"{self.where} hashes {name!r}, which the files count in {listed(sorted(units))}, with any "
                "that this run replaces. A time hashes differently in a finer unit, so records may have moved "
                "between splits since that came.\n"
                f"Declare the `unit` of {origin!r} that it first had, under `schema.features`."
            )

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
            name: types.rules(key, f"{self.where}.{names.get(name, name)}") for name, key in given.items() if key
        }
        self._spelt = [rule.bare_name in self._numbers_as_text for rule in self._keys.get("hash", ())]
        self._measure = types.rule(spec.measure, f"{self.where}.measure", numeric=True) if spec.measure else None

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        in_train = batch.in_splits({"train"})
        columns = {}
        for name in self._keys:
            train_keys = None
            held_out_keys = None
            held_out = batch.rows[~in_train]
            if in_train.any() or not len(held_out):
                train_keys = self._key(name, batch.view, batch.rows[in_train], optional=False)
            if name in ("group", "hash") and len(held_out):
                with suppress(RowError):  # these serve only a check, so the rule need not fit their records
                    held_out_keys = self._key(name, batch.view, held_out, optional=True)
            columns[name] = keys.merged(in_train, train_keys, held_out_keys)
        if self._measure:
            columns["measure"] = np.zeros(len(in_train))
            columns["has_measure"] = np.zeros(len(in_train), bool)
            found = self._measure.weights(batch.view, batch.rows[in_train])
            columns["measure"][in_train], columns["has_measure"][in_train] = found
        return columns

    def _key(self, name: str, view: View, rows: Array, optional: bool) -> Arrow:
        if name not in ("hash", "group"):
            return combined_key(self._keys[name], view, rows, optional=optional)
        parts = [identifying_key(rule, view, rows, optional) for rule in self._keys[name]]
        if self._numbers_copies:  # as a tar does, at the end of their keys
            parts = [
                pc.replace_substring_regex(part, _COPY_NUMBER, "\0\0") if rule.bare_name == KEY else part
                for part, rule in zip(parts, self._keys[name], strict=True)
            ]
        if name == "group":
            return keys.combine(parts)
        return keys.combine([_as_numbers(part) if it else part for part, it in zip(parts, self._spelt, strict=True)])

    def rounds(self) -> list[Round]:
        learning = (step for step in self._since_fold if isinstance(step, Select) and step.learns and step.key)
        return [*self._dividing(), *(CountParted(step.id) for step in learning)]

    def _dividing(self) -> list[Round]:
        spec = self.spec
        if spec.by:
            return [partial(split_by_name, self._existing)]
        if spec.hash:
            checks: list[Round] = [CountSharedKeys()] if len(self._existing) > 1 else []
            return [*checks, partial(split_by_hash, spec, self.seed)]
        if spec.group:
            return [Grouped(spec, self.seed)]
        one_by_one: list[Round] = [Stratified(spec, self.seed)]
        if spec.measure:
            one_by_one += [Offsets(), partial(split_by_offsets, spec)]
        makers = tuple(step.number for step in self._since_fold if step.reshapes)
        copies: list[Round] = [FindCopies()] if any(isinstance(step, MarkCopies) for step in self._since_fold) else []
        if not (self.keeps_relatives and (makers or copies)):
            return one_by_one
        return [*copies, GroupRelatives(makers), *one_by_one, Grouped(spec, self.seed)]

    def notice(self, keys: float) -> str | None:
        is_at_risk = self.spec.group and keys > limits.DISTINCT_KEYS
        return f"warning: {warnings.many_groups(self.where)} {Grouped.too_many_keys}" if is_at_risk else None

    def entering(self, ledger: Ledger) -> Ledger:
        """Counts by the splits before this one would not describe what is written."""
        return super().entering(without_tally(without_tally(ledger, "key"), "stratum"))

    def conclude(self, conclusion: Conclusion) -> None:
        if any(
            step < self.number and what == "copies" and count > 0
            for (step, what, _), count in conclusion.counts.items()
        ):
            raise self._after_copies("resample")
        if self._hashed_units:
            conclusion.manifest.setdefault("hashed_units", {}).update(self._hashed_units)
        if self.keeps_relatives:
            self._require_relatives_unfolded(conclusion)
            self._require_nothing_shared(conclusion)
        filled = {rule for step, what, rule in conclusion.counts if (step, what) == (self.number, "assigned")}
        for step in self._earlier if len(filled) > 1 else ():
            if isinstance(step, Select) and step.learns:
                self._require_nothing_learnt(step, conclusion)
        if filled:
            conclusion.filled_splits.discard("train")
            conclusion.filled_splits.update(filled)
        if shared := self.counted(conclusion, "shared"):
            conclusion.warnings.append(warnings.hashed_keys_shared(self.where, shared))
        if self.spec.by and "train" not in filled:
            if filled and re.search(r"""['"]train['"]""", str(self.spec.by)) and not conclusion.config.fitted:
                raise DataError(
                    f"{self.where}.by puts no record in train.\nCheck its condition, and the unit of any time in it."
                )
            conclusion.warnings.append(warnings.no_train(self.where))

    def _require_nothing_shared(self, conclusion: Conclusion) -> None:
        for step in self._earlier:
            if isinstance(step, Fold) and step.counted(conclusion, "cut"):
                raise ConfigError(
                    f"{step.where} cuts records in two, and {self.where} could put the halves into different splits.\n"
                    "Split first; or, if that does no harm, set `independent: true`."
                )
            if isinstance(step, MarkSharedFiles) and step.unmarked(conclusion):
                raise ConfigError(
                    f"{step.where} reads one file for several records, which {self.where} could put into different "
                    f"splits.\n{RELATIVES_REMEDY}"
                )

    def _require_relatives_unfolded(self, conclusion: Conclusion) -> None:
        has_relatives = False
        for step in self._earlier:
            if not isinstance(step, Fold):
                is_parted = has_relatives and step.counted(conclusion, "parted")
                if step.reshapes and (is_parted or step.counted(conclusion, UNCOUNTABLE)):
                    raise ConfigError(
                        f"the results of {step.where} do not show which record each comes from, so {self.where} could "
                        f"part the pieces or copies of one.\n{KEEP_AN_ID}. {RELATIVES_REMEDY}"
                    )
                has_relatives |= isinstance(step, MarkCopies) or (
                    step.reshapes and step.counted(conclusion, "made") > 0
                )
            elif has_relatives and step.counted(conclusion, "parted"):
                raise ConfigError(
                    f"{step.where} puts the pieces or copies of one record into several new ones, which {self.where} "
                    "could put into different splits.\nSplit first; or, if that does no harm, set `independent: true`."
                )

    def _require_nothing_learnt(self, step: Select, conclusion: Conclusion) -> None:
        written = conclusion.lineage.written_from_learnt(step.id)
        if written and not self._keeps_together(step, conclusion):
            raise ConfigError(
                f"{step.where} learns from records that {self.where} then holds out, and {written[0]!r} would bring "
                f"that into training.\nPut it after the split; or, if that is meant, {step.learns}."
            )

    def _keeps_together(self, step: Select, conclusion: Conclusion) -> bool:
        """Whether the records that share a key of that step are all in one split."""
        if not step.key:
            return False
        if step in self._since_fold:
            return not self.counted(conclusion, "parted", str(step.id))
        # Across a fold only the config can show it: the fold or the split goes by a part of that key.
        fold = next(later for later in self._earlier[step.id :] if isinstance(later, Fold))
        lineage = conclusion.lineage
        return any(
            all(part in step.key and lineage.of(str(part), step.id) is lineage.of(str(part), later.id) for part in key)
            for later, key in ((fold, fold.key), (self, self.spec.group or self.spec.hash))
            if key
        )


def _as_numbers(text_keys: Arrow) -> Arrow:
    """A text that spells a number gets that number's key."""
    texts = pc.binary_slice(text_keys, 1, -2)
    is_number = pc.match_substring_regex(texts, r"^ *[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]{1,30})? *$")
    digits = pc.ascii_trim(texts.filter(is_number).view(pa.string()), " ")
    return pc.replace_with_mask(text_keys, is_number, keys.encode_digits(digits)) if len(digits) else text_keys


STEP = Split
