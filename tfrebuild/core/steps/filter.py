"""`filter`: keeps the records for which a rule holds."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, Tag

from tfrebuild.core.config import base
from tfrebuild.core.config.base import FunctionForm, Section, TextForm, form_of
from tfrebuild.core.passes.feature_types import Types
from tfrebuild.core.passes.step import Conclusion, RecordStep
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.unknown import unknown_warning
from tfrebuild.core.rules.view import View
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
        for name, rule in self._rules.items():
            passes, known = rule.verdicts(batch.view, batch.rows)
            if not known.all():
                batch.stats.lacking.update(each for each in rule.names if _lacks(batch.view, each, batch.rows[~known]))
            batch.drop(~known, "filter_unknown", name)
            batch.drop(~passes[known], "filter", name)

    def conclude(self, conclusion: Conclusion) -> None:
        for name, rule in self._rules.items():
            if unknown := self.counted(conclusion, "filter_unknown", name):
                conclusion.warnings.append(unknown_warning(rule, conclusion.stats.lacking, unknown))
            if name:
                filters = conclusion.manifest.setdefault("filters", {})
                filters[name] = filters.get(name, 0) + unknown + self.counted(conclusion, "filter", name)


def _lacks(view: View, name: str, rows: Array) -> bool:
    column = view.column(name)[0]
    return bool((np.diff(column.steps[1] if column.steps else column.offsets)[rows] == 0).any())


STEP = Filter
