"""From the config's expressions and functions to rules."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.edits import AllOf
from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.expressions.syntax import ORIGINS, parse
from tfrebuild.core.rules.functions import UserFunction
from tfrebuild.core.rules.probe import Probe, Shape, shape_of
from tfrebuild.core.rules.rule import ExpressionRule, FunctionRule, Rule
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.storage.local import Storage

_PATH = re.compile(r"[^\W\d]\w*(/[^\W\d]\w*)+")
_NUMERIC = ("filter", "resample.weight", "resample.measure")
_EXACT = ("dedupe", "exclude.key")  # their keys keep float64's precision


@dataclass
class RuleCompiler:
    probe: Probe
    declarations: dict[str, Declaration]
    storage: Storage
    computed: set[str] = field(default_factory=set)  # the names that edits so far have given values to
    stored: list[tuple[str, str]] = field(default_factory=list)  # where each stored feature is read, and its name

    def reads(self, where: str, names: Iterable[str], computed: Collection[str] = ()) -> None:
        self.stored += [(where, name) for name in names if name not in self.computed and name not in computed]

    def rule(self, given: str | Function, where: str, takes_key: bool = False, computed: Collection[str] = ()) -> Rule:
        """`computed` are further names that will have been computed by the time this rule is evaluated."""
        known, rule = {*self.probe.schema.labels(), *self.computed, *computed}, None
        if isinstance(given, str):
            # With no records to look at, a key such as `image/class` is far likelier a name than a division.
            if not self.probe.schema.records and not where.startswith(_NUMERIC) and _PATH.fullmatch(given):
                known.add(given)
            rule = ExpressionRule(parse(given, where, known), unrounded=where.startswith(_EXACT))
            self.reads(where, rule.names, computed)
            return rule
        function, args = UserFunction.find(given.python, where, self.storage), given.args
        if args is None and not takes_key:
            args = function.parameters()
            if len(args) == 1 and args[0] not in (*known, *ORIGINS, *self.declarations):
                args = None
        called = FunctionRule(
            where, function, None if args is None else tuple(args), self.probe.schema, self.declarations
        )
        self.reads(where, called.names, computed)
        return called

    def rules(self, given: Iterable[str | Function] | None, where: str) -> list[Rule]:
        return [self.rule(part, where) for part in given or ()]

    def optional(self, given: Any, where: str, takes_key: bool = False) -> Rule | None:
        return self.rule(given, where, takes_key) if isinstance(given, str | Function) else None

    def shapes(self, widening: bool) -> dict[str, Shape]:
        names = list(dict.fromkeys(name for _, name in self.stored))
        self.probe.look_for(names, everywhere=widening)
        return {name: shape_of(name, self.probe.schema, self.declarations) for name in names}

    def rule_set(self, config: Config) -> RuleSet:
        compiled, split, resample = RuleSet(), config.split, config.resample
        if isinstance(config.filter, AllOf):
            compiled.filters = {
                name: self.rule(rule, f"filter.all.{name}") for name, rule in sorted(config.filter.all.items())
            }
        elif config.filter is not None:
            compiled.filters = {"": self.rule(config.filter, "filter")}
        for number, spec in enumerate(config.exclude or ()):
            if spec.input:
                compiled.exclude[f"exclude{number}"] = self.rules(spec.key, "exclude.key")
        compiled.dedupe = self.optional(config.dedupe, "dedupe")
        if split:
            compiled.by, compiled.hash = self.optional(split.by, "split.by"), self.rules(split.hash, "split.hash")
            compiled.stratify, compiled.group = (
                self.rules(split.stratify, "split.stratify"),
                self.rules(split.group, "split.group"),
            )
        if resample:
            compiled.key = self.rules(resample.key, "resample.key")
            compiled.weight = self.optional(resample.weight, "resample.weight", takes_key=bool(resample.key))
            compiled.measure = self.optional(resample.measure, "resample.measure")
            compiled.multi_label = resample.repeat_factor is not None
        compiled.shapes, compiled.stored = self.shapes(config.types.on_conflict == "widen"), list(self.stored)
        return compiled


def compile_rules(config: Config, probe: Probe, declarations: dict[str, Declaration], storage: Storage) -> RuleSet:
    """For a config without edits."""
    rules = RuleCompiler(probe, declarations, storage).rule_set(config)
    rules.try_on(rules.empty_view())
    return rules
