"""All of a config's rules, compiled once. Applied to a batch, they give its rows of the ledger."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.config.model import Config, Declaration, Function
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.syntax import ORIGINS, parse
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.rules.functions import UserFunction
from tfrebuild.core.rules.probe import Probe, Shape, shape_of
from tfrebuild.core.rules.rule import ExpressionRule, FunctionRule, Keys, Rule
from tfrebuild.core.rules.view import View
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

# The ledger's columns that hold keys.
KEY_COLUMNS = ("key", "label", "by", "stratum", "group")
_PATH = re.compile(r"[^\W\d]\w*(/[^\W\d]\w*)+")


@dataclass
class RuleSet:
    filter: Rule | None = None
    dedupe: Rule | None = None
    by: Rule | None = None
    stratify: list[Rule] = field(default_factory=list)
    group: list[Rule] = field(default_factory=list)
    key: list[Rule] = field(default_factory=list)
    weight: Rule | None = None
    multi_label: bool = False
    weighed_splits: frozenset[str] | None = None  # input splits that resampling can reach; None is all
    shapes: dict[str, Shape] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Rule]:
        rules = (self.filter, self.dedupe, self.by, *self.stratify, *self.group, *self.key, self.weight)
        return (rule for rule in rules if rule is not None)

    @property
    def needs_features(self) -> bool:
        return bool(self.shapes) or self.reads_whole_records

    @property
    def reads_whole_records(self) -> bool:
        gets_key = self.weight if self.key else None
        return any(isinstance(rule, FunctionRule) and rule.args is None and rule is not gets_key for rule in self)

    def passing(self, view: View, rows: Array, dropped: Counter[str]) -> Array:
        if self.filter is None:
            return rows
        passes, known = self.filter.verdicts(view, rows)
        dropped.update(filter=int((known & ~passes).sum()), filter_unknown=int((~known).sum()))
        return rows[passes & known]

    def columns(self, view: View, rows: Array) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if self.dedupe:
            columns["digest"], columns["has_digest"] = _digests(self.dedupe.keys(view, rows, several=True))
        divided = view.file.split == "train"
        for name, rules in (("by", [self.by] if self.by else []), ("group", self.group), ("stratum", self.stratify)):
            if rules and divided:
                columns[name] = _combined(rules, [rule.keys(view, rows) for rule in rules], rows)
        weighed = self.weighed_splits is None or view.file.split in self.weighed_splits
        parts = [rule.keys(view, rows, self.multi_label, optional=not weighed) for rule in self.key]
        if self.multi_label:
            columns["label"], columns["labels"] = _labels(parts[0])
        elif parts:
            columns["key"] = _combined(self.key, parts, rows)
        if self.weight and weighed:
            plain = (lambda: _plain(parts)) if parts else None
            columns["weight"], columns["has_weight"] = self.weight.weights(view, rows, plain)
        return columns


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


def compile_rules(config: Config, probe: Probe, declarations: dict[str, Declaration], storage: Storage) -> RuleSet:
    def rule(given: Any, where: str, takes_key: bool = False) -> Rule | None:
        if isinstance(given, str):
            # With no records to look at, a key such as `image/class` is far likelier a name than a division.
            named = not probe.schema.records and where not in ("filter", "resample.weight") and _PATH.fullmatch(given)
            return ExpressionRule(
                parse(given, where, {given} if named else set(probe.schema.labels())), where == "dedupe"
            )
        if not isinstance(given, Function):
            return None
        function = UserFunction.find(given.python, where, storage)
        args = given.args
        if args is None and not takes_key:
            args = function.parameters()
            if len(args) == 1 and args[0] not in (*probe.schema.labels(), *ORIGINS, *declarations):
                args = None
        return FunctionRule(where, function, None if args is None else tuple(args), probe.schema, declarations)

    def rules(given: list[Any] | None, where: str) -> list[Rule]:
        return [compiled for part in given or () if (compiled := rule(part, where))]

    split, resample = config.split, config.resample
    compiled = RuleSet(filter=rule(config.filter, "filter"), dedupe=rule(config.dedupe, "dedupe"))
    if split:
        compiled.by = rule(split.by, "split.by")
        compiled.stratify, compiled.group = rules(split.stratify, "split.stratify"), rules(split.group, "split.group")
    if resample:
        compiled.key = rules(resample.key, "resample.key")
        compiled.weight = rule(resample.weight, "resample.weight", takes_key=bool(resample.key))
        compiled.multi_label = resample.repeat_factor is not None
    names = [name for each in compiled for name in each.names]
    probe.look_for(names, everywhere=config.types.on_conflict == "widen")
    compiled.shapes = {name: shape_of(name, probe.schema, declarations) for name in names}
    # An empty batch shows type errors now, without a pass over the data.
    nothing = View.decode(Batch.of_payloads([]), InputFile("", 0, 0), compiled.shapes)
    compiled.columns(nothing, compiled.passing(nothing, np.empty(0, np.int64), Counter()))
    return compiled
