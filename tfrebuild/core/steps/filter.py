"""`filter`: keeps the records for which a rule holds."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from tfrebuild.core.config import base
from tfrebuild.core.config.base import FunctionForm, Section, TextForm, form_of
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import Conclusion, RecordStep
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.expressions.rules.rule import ExpressionRule, Rule
from tfrebuild.core.expressions.rules.unknown import unknown_warning
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.native.arrays import Array


class AllOf(Section):
    # A rule's name becomes a folder's.
    all: Annotated[dict[Annotated[str, Field(pattern=r"^[^\W_][\w -]{0,99}$")], base.Rule], Field(min_length=1)]


def _form(value: Any) -> str:
    return "<AllOf>" if isinstance(value, dict) and "all" in value else form_of(value)


class Filter(RecordStep):
    spec_type = Annotated[TextForm | FunctionForm | Annotated[AllOf, Tag("<AllOf>")], Discriminator(_form)]
    keeps_types = True

    def bind(self, types: Types) -> None:
        named = sorted(self.spec.all.items()) if isinstance(self.spec, AllOf) else [("", self.spec)]
        self._rules = {
            name: types.rule(given, f"{self.where}.all.{name}" if name else self.where, numeric=True)
            for name, given in named
        }

    def apply(self, batch: WorkingBatch) -> None:
        rules = list(self._rules.values())
        for number, (name, rule) in enumerate(self._rules.items()):
            passes, known, undecided = rule.open_verdicts(batch.view, batch.rows)
            if undecided.any():
                _require_dropped(rule, batch.rows[undecided], rules[number + 1 :], batch.view)
            if not known.all():
                unknown = batch.rows[~known]
                batch.stats.lacking.update(each for each in rule.names if batch.view.lacks(each)[unknown].any())
            batch.drop(~known, "filter_unknown", name)
            batch.drop(~passes[known], "filter", name)

    def conclude(self, conclusion: Conclusion) -> None:
        for name, rule in self._rules.items():
            conclusion.filled_splits.difference_update(_unwanted_splits(rule, conclusion.splits))
            if unknown := self.counted(conclusion, "filter_unknown", name):
                conclusion.warnings.append(unknown_warning(rule, conclusion.stats.lacking, unknown))
            if name:
                filters = conclusion.manifest.setdefault("filters", {})
                filters[name] = filters.get(name, 0) + unknown + self.counted(conclusion, "filter", name)


def _require_dropped(rule: Rule, undecided: Array, later: list[Rule], view: View) -> None:
    """That a rule leaves it open whether these records stay does not matter if a later one drops them."""
    for other in later:
        passes, known, also_open = other.open_verdicts(view, undecided)
        undecided = undecided[(passes & known) | also_open]
    if len(undecided):
        assert isinstance(rule, ExpressionRule)
        raise rule.undecided(view, int(undecided[0]))


def _unwanted_splits(rule: Rule, splits: list[str]) -> Iterator[str]:
    """Those that the rule, or one of its conditions, drops by their names alone."""
    if not isinstance(rule, ExpressionRule):
        return
    tree = rule.expression.tree
    for node in tree.values if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And) else [tree]:
        if {each.id for each in ast.walk(node) if isinstance(each, ast.Name)} == {"_split"}:
            condition = ExpressionRule(replace(rule.expression, tree=node, names=()))
            for split in splits:
                view = View.decode(Batch.of_payloads([b""]), InputFile("", 0, 0, split=split), {})
                if not condition.value(view, "truth").data[0]:
                    yield split


STEP = Filter
