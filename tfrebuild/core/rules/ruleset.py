"""All of a config's rules, compiled once. Applied to a batch, they give its rows of the ledger."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.rule import FunctionRule, Keys, Rule
from tfrebuild.core.rules.view import View
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

# The ledger's columns that hold keys.
KEY_COLUMNS = ("key", "label", "by", "hash", "stratum", "group")


@dataclass
class RuleSet:
    filters: dict[str, Rule] = field(default_factory=dict)  # in order; a filter without a name is ""
    exclude: dict[str, list[Rule]] = field(default_factory=dict)  # keys to look for in other inputs, by column
    dedupe: Rule | None = None
    by: Rule | None = None
    hash: list[Rule] = field(default_factory=list)
    stratify: list[Rule] = field(default_factory=list)
    group: list[Rule] = field(default_factory=list)
    key: list[Rule] = field(default_factory=list)
    weight: Rule | None = None
    measure: Rule | None = None
    multi_label: bool = False
    weighed_splits: frozenset[str] | None = None  # input splits that resampling can reach; None is all
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the stored features that are read, by edits too
    stored: list[tuple[str, str]] = field(default_factory=list)  # where each of those is read, and its name

    def __iter__(self) -> Iterator[Rule]:
        excluding = (rule for rules in self.exclude.values() for rule in rules)
        splitting = (self.by, *self.hash, *self.stratify, *self.group)
        rules = (*self.filters.values(), *excluding, self.dedupe, *splitting, *self.key, self.weight, self.measure)
        return (rule for rule in rules if rule is not None)

    @property
    def filter(self) -> Rule | None:
        return self.filters.get("")

    @property
    def needs_features(self) -> bool:
        return bool(self.shapes) or self.reads_whole_records

    @property
    def reads_whole_records(self) -> bool:
        gets_key = self.weight if self.key else None
        return any(takes_whole_records(rule) and rule is not gets_key for rule in self)

    def empty_view(self) -> View:
        return View.decode(Batch.of_payloads([]), InputFile("", 0, 0), self.shapes)

    def try_on(self, nothing: View) -> None:
        """An empty batch shows type errors now, without a pass over the data."""
        self.columns(nothing, self.passing(nothing, np.empty(0, np.int64), Counter()))

    def passing(
        self, view: View, rows: Array, dropped: Counter[str], on_reject: Callable[[str, str, Array], None] | None = None
    ) -> Array:
        """`on_reject` hears of a reason, the rule's name, and rows."""
        for name, rule in self.filters.items():
            passes, known = rule.verdicts(view, rows)
            for reason, rejected in (("filter", rows[known & ~passes]), ("filter_unknown", rows[~known])):
                dropped[reason] += len(rejected)
                if on_reject:
                    on_reject(reason, name, rejected)
            rows = rows[passes & known]
        return rows

    def columns(self, view: View, rows: Array) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, rules in (self.exclude | ({"digest": [self.dedupe]} if self.dedupe else {})).items():
            found = (
                rules[0].keys(view, rows, several=True)
                if len(rules) == 1
                else Keys(combined_key(rules, view, rows), None, list)
            )
            columns[name], columns[f"has_{name}"] = _digests(found)
        by = [self.by] if self.by else []
        for name, rules in (("by", by), ("hash", self.hash), ("group", self.group), ("stratum", self.stratify)):
            if rules and view.file.split == "train":
                columns[name] = combined_key(rules, view, rows)
        if self.group and view.file.split != "train":
            columns["group"] = _held_out_groups(self.group, view, rows)
        weighed = self.weighed_splits is None or view.file.split in self.weighed_splits
        parts = [rule.keys(view, rows, self.multi_label, optional=not weighed) for rule in self.key]
        if self.multi_label:
            columns["label"], columns["labels"] = _labels(parts[0])
        elif parts:
            columns["key"] = _combined(self.key, parts, rows)
        if self.weight and weighed:
            plain = (lambda: _plain(parts)) if parts else None
            columns["weight"], columns["has_weight"] = self.weight.weights(view, rows, plain)
        if self.measure:
            columns["measure"], columns["has_measure"] = self.measure.weights(view, rows)
        return columns


def takes_whole_records(rule: Rule) -> bool:
    return isinstance(rule, FunctionRule) and rule.args is None


def combined_key(rules: list[Rule], view: View, rows: Array, optional: bool = False) -> Arrow:
    return _combined(rules, [rule.keys(view, rows, optional=optional) for rule in rules], rows)


def _held_out_groups(rules: list[Rule], view: View, rows: Array) -> Arrow:
    """They serve only a warning, so a rule that does not fit these records is no error."""
    try:
        return combined_key(rules, view, rows, optional=True)
    except RowError:
        return arrays.take(arrays.binary_of([keys.MISSING]), np.zeros(len(rows), np.int64))


def _combined(rules: list[Rule], parts: list[Keys], rows: Array) -> Arrow:
    return keys.combine([part.single(rows, rule.where) for rule, part in zip(rules, parts, strict=True)])


def _plain(parts: list[Keys]) -> list[Any]:
    if len(parts) == 1:
        return parts[0].plain()
    return [None if None in key else key for key in zip(*(part.plain() for part in parts), strict=True)]


def _labels(found: Keys) -> tuple[Arrow, Array]:
    """All labels in a row, and how many each record has."""
    if found.offsets is not None:
        return found.values, np.diff(found.offsets)
    known = ~keys.is_missing(found.values)
    return arrays.take(found.values, np.flatnonzero(known)), known.astype(np.int64)


def _digests(found: Keys) -> tuple[Array, Array]:
    values, counts = _labels(found)
    joined = pc.binary_join(arrays.nest(values, arrays.offsets_of(counts)), arrays.binary_scalar(b""))
    return _native.digest_strings(arrays.strings_of(joined)), counts > 0
