"""`aggregate`: gives each record a figure of all the records that share its key."""

import re
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, ValidationInfo, field_validator

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Rules, Section, SplitName, check
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.edits.columns import as_declared, column_of
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError, require_known_splits
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.values import STRINGS
from tfrebuild.core.formats.files import HELD_OUT
from tfrebuild.core.ledger.changes import with_features
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.passes.feature_types import FeatureType, Types
from tfrebuild.core.passes.key_columns import digest_columns, order_keys, records_per_key, sortable_texts
from tfrebuild.core.passes.lineage import Lineage, names_read
from tfrebuild.core.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.passes.working_batch import WorkingBatch
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.rule import ExpressionRule
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.steps.aggregate.rounds import has_result, result, rounds_for
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

_CALL = re.compile(r"\s*(count|sum|mean|std|min|max|rank)\s*\((.*)\)\s*", re.DOTALL)
_SAY_NO_VALUE = {"count", "rank"}  # so they cannot bring a held-out record's values into train
_DTYPES = {"bool": np.int64, "int": np.int64, "float32": np.float32, "float64": np.float64, "null": np.float64}


def _call(text: str) -> tuple[str, str]:
    """The function, and the expression inside it."""
    found, form = _CALL.fullmatch(text), "count(), or sum, mean, std, min, max or rank of an expression"
    check(found, f"should be {form}")
    assert found is not None
    function, inner = found[1], found[2].strip()
    check(inner or function == "count", f"should be {form}")
    check(not re.match(r"[^(\"'`]*\)", inner), "should be one call; combine several in a `derive` step afterwards")
    return function, inner or "0"


class AggregateSpec(Section):
    per: Rules | None = None
    fit: SplitName | None = None
    features: Annotated[dict[Name, str], Field(min_length=1)]

    @field_validator("features")
    @classmethod
    def _are_calls(cls, features: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        functions = {_call(text)[0] for text in features.values()}
        is_fitted = info.data.get("fit") not in (None, "all")
        check(not (is_fitted and "rank" in functions), "a rank is a record's own, and does not go with `fit`")
        return features


class Aggregate(Select):
    spec_type = AggregateSpec
    spec: AggregateSpec
    each_copy = ends_pass = needs_all_features = carries_float64 = True

    def prepare(self, setup: Setup, types: Types) -> None:
        self._calls = {name: _call(text) for name, text in self.spec.features.items()}
        functions = {function for function, _ in self._calls.values()}
        self._fits_all = self.spec.fit == "all" and "all" not in setup.splits
        self._fit = None if self._fits_all else self.spec.fit
        self.key = self.spec.per or []
        if not (functions <= _SAY_NO_VALUE or self._fits_all):
            self.learns = "give it `fit: all`"
        self._declared = {name: types.given.get(name, Declaration()).content for name in self._calls}
        if "rank" not in functions:
            self.records_per_key = records_per_key(self.spec.per or (), f"{self.where}.per", types)
        if self._fit and setup.splits_known:
            require_known_splits(f"{self.where}.fit", [self._fit], setup.splits)

    def bind(self, types: Types) -> None:
        self._key = types.rules(self.spec.per, f"{self.where}.per", unrounded=True)
        self._rules, self._kinds, results = list[ExpressionRule](), list[str](), {}
        for name, (function, inner) in self._calls.items():
            rule = types.rule(inner, f"{self.where}.features.{name}", unrounded=True)
            assert isinstance(rule, ExpressionRule)
            kind = rule.value(types.empty_view(rule.names), "scalar").kind
            if kind in STRINGS and function in ("sum", "mean", "std"):
                raise rule.expression.error(f"{function}() needs numbers, not strings.")
            # Rules see a float64 column in full, though the records that the kind comes from would round it.
            if kind == "float32" and (
                function not in ("min", "max") or any(types.copy_of(n).carried for n in rule.names)
            ):
                kind = "float64"
            self._rules.append(rule)
            self._kinds.append(kind)
            results[name] = _result(types, function, rule, kind)
        for name, (kind, own) in results.items():
            types.sizes[name] = 0
            types.put(name, Shape((FeatureId(name, False),), kind), own)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        view, rows = batch.view, batch.rows
        columns = digest_columns(self._key, batch) if self._key else {}
        for number, (function, _) in enumerate(self._calls.values()):
            rule, kind = self._rules[number], self._kinds[number]
            if function == "rank":
                values = order_keys(rule, view, rows)
                known = ~keys.is_missing(values)
            else:
                value = rule.value(view, "scalar", rows)
                values, known = arrays.take(value.data, rows), value.known[rows]
                if kind not in STRINGS:
                    values = values.astype(_DTYPES[kind])
                    known = known & (values == values)  # NaN is no value
                elif function != "count":
                    values = _with_sort_prefix(values, known, rows, rule.where)
            columns |= {f"known{number}": known} | ({} if function == "count" else {f"value{number}": values})
        return columns

    def rounds(self) -> list[Round]:
        functions = [function for function, _ in self._calls.values()]
        return [*rounds_for(functions, self._fit, by_split=not self.spec.fit), self._stored]

    def _stored(self, ledger: Ledger) -> Ledger:
        rows, features = ledger.rows_in(), {}
        has_key = ledger["has_digest"][rows] if self.spec.per else np.ones(len(rows), bool)
        is_fitted = has_key & (ledger["records"][rows] > 0) if "records" in ledger else has_key
        for number, (name, (function, _)) in enumerate(self._calls.items()):
            known, values = is_fitted.copy(), None
            if known.any():
                known &= has_result(ledger, function, number)[rows]
                values = result(ledger, function, number, rows[known], f"{self.where}.features.{name}")
                values = values if isinstance(values, np.ndarray) else _without_sort_prefix(values)
            column = column_of(values, known, known, None, keeps_float64=not self._declared[name])
            features[FeatureId(name, False)] = as_declared(column, self._declared[name])
        ledger = ledger.counting("keyless", (~has_key).sum()).counting("unfitted", (has_key & ~is_fitted).sum())
        if self.learns and self.spec.per:
            ledger = ledger.changed(**{f"learnt_{self.id}": ledger["digest"][:, 0] * ledger["has_digest"]})
        return with_features(ledger, self.id, rows, features)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        learnt_keys = lineage.learnt_among(names_read(self._key))
        for (name, (function, _)), rule in zip(self._calls.items(), self._rules, strict=True):
            lineage.make([name], [*rule.names, *learnt_keys], is_learnt=function not in _SAY_NO_VALUE)

    def conclude(self, conclusion: Conclusion) -> None:
        where, fit = self.where, self._fit
        if fit:
            require_known_splits(f"{where}.fit", [fit], conclusion.splits)
        written = conclusion.lineage.written_from_learnt(self.id)
        if fit in HELD_OUT and conclusion.records["train"] and written:
            raise ConfigError(
                f"{where}.fit: {written[0]!r} would bring what is learnt from {fit} into training.\n"
                "Set `fit: train`, or `fit: all` to learn from every record."
            )
        for what, cause in (("keyless", "`per` has no value"), ("unfitted", f"{fit} lacks the key")):
            if count := self.counted(conclusion, what):
                conclusion.warnings.append(warnings.no_figure(where, cause, count, self._calls))


def _with_sort_prefix(texts: Arrow, known: Array, rows: Array, where: str) -> Arrow:
    """A time comes after its spelling in UTC, by which it sorts. Any other text is as it was, but for its end."""
    is_known = arrays.to_arrow(known)
    ordered = pc.replace_with_mask(texts, is_known, sortable_texts(texts.filter(is_known), rows[known], where))
    own = pc.if_else(pc.equal(ordered, texts), arrays.binary_scalar(b""), texts)
    return arrays.join(ordered, b"\0", own)


def _without_sort_prefix(texts: Arrow) -> Arrow:
    halves = pc.split_pattern(texts, b"\0", max_splits=1, reverse=True)
    ordered, own = (pc.list_element(halves, half) for half in (0, 1))
    return pc.if_else(pc.equal(own, arrays.binary_scalar(b"")), ordered, own)


def _result(types: Types, function: str, rule: ExpressionRule, kind: str) -> tuple[str, FeatureType]:
    """The kind and the type of the new feature. An extreme of a feature has that feature's."""
    is_extreme = function in ("min", "max")
    if function in ("count", "rank") or (kind in ("bool", "int") and function == "sum"):
        return "int64", FeatureType()
    if not is_extreme or kind in ("float64", "null"):
        return "float", FeatureType(value_type=pa.float64(), carried="float64")
    own = replace(types.copy_of(rule.bare_name).as_list(False), origin=None) if rule.bare_name else FeatureType()
    own = replace(own, unit=types.time_unit(rule), carried=None, value_type=None if own.carried else own.value_type)
    return "bytes" if kind in STRINGS else "float" if kind == "float32" else "int64", own


STEP = Aggregate
