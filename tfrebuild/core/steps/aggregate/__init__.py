"""`aggregate`: gives each record a figure of all the records that share its key."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, ValidationInfo, field_validator

from tfrebuild.core import warnings
from tfrebuild.core.config.base import Name, Rules, Section, SplitName, check
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.edits.columns import as_declared, column_of
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.ledger.changes import with_features
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.fitted import Learning, normal_form
from tfrebuild.core.engine.passes.key_columns import order_keys, records_per_key, sortable_texts
from tfrebuild.core.engine.passes.lineage import Lineage, names_read
from tfrebuild.core.engine.passes.step import Conclusion, Round, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import ConfigError, require_known_splits
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.rule import ExpressionRule, whole_key
from tfrebuild.core.expressions.values import STRINGS
from tfrebuild.core.formats.files import HELD_OUT
from tfrebuild.core.inputs.manifest import FITTED
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.aggregate.calls import Call, first_alike
from tfrebuild.core.steps.aggregate.figures import CountKeys, Figures, as_parquet, figure_column, key_limit
from tfrebuild.core.steps.aggregate.order import Scope, count_below, quantiles_before
from tfrebuild.core.steps.aggregate.rounds import has_result, result, rounds_for
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

_DTYPES = {"bool": np.int64, "int": np.int64, "float32": np.float32, "float64": np.float64, "null": np.float64}
_WHOLE = ("count", "distinct", "rank", "bucket")  # whatever their values are


class AggregateSpec(Section):
    per: Rules | None = None
    fit: SplitName | None = None
    features: Annotated[dict[Name, str], Field(min_length=1)]

    @field_validator("features")
    @classmethod
    def _are_calls(cls, features: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        functions = {Call.parse(text).function for text in features.values()}
        is_fitted = info.data.get("fit") not in (None, "all")
        check(not (is_fitted and "rank" in functions), "a rank is a record's own, and does not go with `fit`")
        return features


class Aggregate(Select):
    spec_type = AggregateSpec
    spec: AggregateSpec
    each_copy = ends_pass = needs_all_features = carries_float64 = True

    def prepare(self, setup: Setup, types: Types) -> None:
        self._calls = {name: Call.parse(text) for name, text in self.spec.features.items()}
        self._orders = first_alike(list(self._calls.values()))
        self._declared = {name: types.given.get(name, Declaration()).content for name in self._calls}
        self._prepare_fitting(setup, types)
        fits_all = self.spec.fit == "all" and "all" not in setup.splits
        self._fit = None if fits_all or self._given else self.spec.fit
        self.key = self.spec.per or []
        if any(call.says_value for call in self._calls.values()) and not (fits_all or self._given):
            self.learns = "give it `fit: all`"
        if orderings := {call.ordering for call in self._computed().values()} - {None}:
            self.records_per_key = 1 / len(orderings)
        else:
            self.records_per_key = records_per_key(self.spec.per or (), f"{self.where}.per", types)
        if self._fit and setup.splits_known:
            require_known_splits(f"{self.where}.fit", [self._fit], setup.splits)

    def _prepare_fitting(self, setup: Setup, types: Types) -> None:
        self._learning = Learning(self, setup)
        per = ", ".join(map(normal_form, self.position.config.resolved().get("per", ()))) or None
        self._fitted = [
            name
            for name, call in self._calls.items()
            if call.function != "rank" and (self.spec.fit or self._learning.was_learnt(name))
        ]
        path = None
        for name in self._fitted:
            function, inner, argument = self._calls[name]
            spelt = f"{function}({normal_form(inner)}{f', {argument:.15g}' if argument else ''})"
            found = self._learning.begin(name, {"features": spelt, "per": per, "fit": self.spec.fit})
            if path not in (None, found):
                raise ConfigError(f"{self.where}: two steps learnt these features in `fitted`.\nList them as there.")
            path = found
        self._given = Figures.read(path, self._fitted, bool(self.spec.per), types.storage) if path else None

    def _computed(self) -> dict[int, Call]:
        """By their numbers, the calls that this run works out."""
        numbered = enumerate(self._calls.items())
        return {number: call for number, (name, call) in numbered if not (self._given and name in self._fitted)}

    def bind(self, types: Types) -> None:
        self._key = types.rules(self.spec.per, f"{self.where}.per", unrounded=True)
        self._rules: list[ExpressionRule] = []
        self._kinds: list[str] = []
        results = {}
        for name, call in self._calls.items():
            rule = replace(types.compiled(call.inner, f"{self.where}.features.{name}"), unrounded=True)
            assert isinstance(rule, ExpressionRule)
            if self._given and call.function not in ("bucket", "rank"):
                # New data need not have the values, as with the mean of a label.
                kind = self._given.kind(name)
                is_there = set(rule.names) <= set(types.labels())
                keeps_type = is_there and (not call.picks_value or _is_alike(kind, _kind(types.copy(), call, rule)))
            else:
                kind = _kind(types, call, rule)
                keeps_type = True
            self._rules.append(rule)
            self._kinds.append(kind)
            results[name] = _result(types, call, rule if keeps_type else None, kind)
        self._learning = self._learning.bound(types, self._reads(), self._key_kinds(types))
        for name, (kind, feature_type) in results.items():
            types.sizes[name] = 0
            types.put(name, Shape((FeatureId(name, False),), kind), feature_type)

    def _reads(self) -> dict[str, list[str]]:
        of_key = [name for rule in self._key for name in rule.names]
        return {name: [*of_key, *rule.names] for name, rule in zip(self._calls, self._rules, strict=True)}

    def _key_kinds(self, types: Types) -> dict[str, str]:
        """The key 7 would not find the figures of the key '7'."""
        kinds = [types.key_kind(rule) if isinstance(rule, ExpressionRule) else None for rule in self._key]
        words = {"bytes": "text", "nested": "a nested value"}
        facts = {f"part {part} of `per`": words.get(kind, "a number") for part, kind in enumerate(kinds, 1) if kind}
        # The float32 nearest to 0.1 is another key than 0.1, and lies beyond a bucket's edge there.
        calls = zip(self._calls.values(), self._rules, strict=True)
        for rule in (*self._key, *(rule for call, rule in calls if call.function == "bucket")):
            if rule.bare_name and types.shape(rule.bare_name).kind == "float":
                is_fine = types.of(rule.bare_name).is_fine or types.of(rule.bare_name).carried
                facts[f"the precision of {rule.bare_name!r}"] = "float64" if is_fine else "float32"
        return facts

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns = {}
        if self._key:
            found = whole_key(self._key, batch.view, batch.rows)
            columns = {"digest": keys.digests(found), "has_digest": ~keys.is_missing(found)}
            if self._fitted and not self._given:
                columns["key"] = found
        computed = self._computed()
        for number, call in enumerate(self._calls.values()):
            if number in computed or call.function == "bucket":
                is_sorted = call.ordering is not None and number in computed and self._orders[number] == number
                values = _values(call, self._rules[number], self._kinds[number], batch, is_sorted)
                columns |= {f"{name}{number}": column for name, column in values.items()}
        return columns

    def rounds(self) -> list[Round]:
        rounds = rounds_for(self._computed(), self._orders, Scope(self._fit, by_split=not self.spec.fit))
        if self._fitted and self.spec.per and not self._given:
            rounds.append(CountKeys(self._most_keys()))
        return [*rounds, self._stored]

    def _most_keys(self) -> int:
        return key_limit(sum(int(call.argument) for call in self._calls.values() if call.function == "bucket"))

    def _stored(self, ledger: Ledger) -> Ledger:
        rows = ledger.rows_in()
        has_key = ledger["has_digest"][rows] if self.spec.per else np.ones(len(rows), bool)
        if self._given:
            found = self._given.find(ledger, rows)
            is_fitted = has_key & (found >= 0)
        else:
            is_fitted = has_key & (ledger["records"][rows] > 0) if "records" in ledger else has_key
        features = {}
        for number, (name, call) in enumerate(self._calls.items()):
            if self._given and name in self._fitted:
                values, known = _applied(self._given, name, call, number, ledger, rows, np.where(has_key, found, -1))
            else:
                values, known = self._worked_out(
                    ledger, number, rows, has_key if call.function == "rank" else is_fitted
                )
            column = column_of(values, known, known, None, keeps_float64=not self._declared[name])
            features[FeatureId(name, False)] = as_declared(column, self._declared[name])
        ledger = ledger.counting("keyless", (~has_key).sum()).counting("unfitted", (has_key & ~is_fitted).sum())
        if self.learns and self.spec.per:
            ledger = ledger.changed(**{f"learnt_{self.id}": ledger["digest"][:, 0] * ledger["has_digest"]})
        if "too_many" in ledger:
            ledger = ledger.counting("too_many", 1)
        elif self._fitted and not self._given and is_fitted.any():
            ledger = self._with_figures(ledger, rows[is_fitted])
        return with_features(ledger, self.id, rows, features)

    def _worked_out(self, ledger: Ledger, number: int, rows: Array, wanted: Array) -> tuple[Any, Array]:
        """The figures of those rows that have one, and for each row whether it has."""
        if not wanted.any():
            return None, wanted
        name, call = list(self._calls.items())[number]
        known = wanted & has_result(ledger, call, number)[rows]
        values = result(ledger, call, number, rows[known], f"{self.where}.features.{name}")
        return values if isinstance(values, np.ndarray) else _without_sort_prefix(values), known

    def _with_figures(self, ledger: Ledger, rows: Array) -> Ledger:
        """Leaves its share of the file for the plan: the figures of the keys that it leads, and its edges."""
        codes, spelt = ledger.keys("key")
        leaders = rows[ledger["leads"][rows]]
        pieces = {"": {"key": arrays.take(spelt, codes[leaders])}}
        for number, (name, call) in enumerate(self._calls.items()):
            if call.function == "bucket":
                counted = Scope(self._fit, by_split=False).counting(ledger) & ledger[f"known{number}"]
                owners, numbers = _edges(ledger, number, rows[counted[rows]], int(call.argument))
                piece = {"value": ledger[f"value{number}"][owners] + 0, "number": numbers}
            elif name in self._fitted and len(leaders):
                values, known = self._worked_out(ledger, number, leaders, np.ones(len(leaders), bool))
                owners = leaders[known]
                piece = {"value": values}
            else:
                continue
            pieces[name] = piece | {"key": arrays.take(spelt, codes[owners])}
        documents = {f"{self.id}/{ledger.id}/{name}": Blob.of(piece) for name, piece in pieces.items()}
        return replace(ledger, documents=ledger.documents | documents)

    def trace(self, lineage: Lineage, stats: EditStats) -> None:
        learnt_keys = lineage.learnt_among(names_read(self._key))
        for (name, call), rule in zip(self._calls.items(), self._rules, strict=True):
            lineage.make([name], [*rule.names, *learnt_keys], is_learnt=call.says_value and not self._given)

    def conclude(self, conclusion: Conclusion) -> None:
        where = self.where
        fit = self._fit
        if fit:
            require_known_splits(f"{where}.fit", [fit], conclusion.splits)
        written = conclusion.lineage.written_from_learnt(self.id)
        if fit in HELD_OUT and conclusion.records["train"] and written:
            raise ConfigError(
                f"{where}.fit: {written[0]!r} would bring what is learnt from {fit} into training.\n"
                "Set `fit: train`, or `fit: all` to learn from every record."
            )
        if self.learns and written and (self.spec.per or conclusion.splits == ["train"]):
            conclusion.manifest["holds_figures"] = True
        lacking = f"{fit or self._learning.folder} lacks the key"
        for what, cause in (("keyless", "`per` has no value"), ("unfitted", lacking)):
            if count := self.counted(conclusion, what):
                conclusion.warnings.append(warnings.no_figure(where, cause, count, self._calls))
        kept = self._publish(conclusion) if self._fitted and not self._given else {}
        for name in self._fitted:
            self._learning.conclude(name, kept.get(name), conclusion)

    def _publish(self, conclusion: Conclusion) -> dict[str, str]:
        """The path of each figure that is kept."""
        pieces: dict[str, list[Any]] = {name: [] for name in ("", *self._fitted)}
        for label in [label for label in conclusion.documents if label.startswith(f"{self.id}/")]:
            pieces[label.split("/", 2)[2]].append(conclusion.documents.pop(label))
        names = [name for name in self._fitted if not self._shows_dropped(name, conclusion.lineage)]
        if not names or conclusion.lineage.is_dropped(names_read(self._key), self.id):
            return {}
        if self.counted(conclusion, "too_many"):
            conclusion.warnings.append(warnings.figures_not_kept(self.where, self._most_keys()))
            return {}
        found = arrays.concatenate([arrays.binary_of([]), *(piece["key"] for piece in pieces[""])])
        found = arrays.take(found, arrays.sort_order(found))
        figures = {}
        for name in names:
            edges = int(self._calls[name].argument) - 1 if self._calls[name].function == "bucket" else None
            figures[name] = figure_column(found, pieces[name], edges) if len(found) else pa.nulls(0, pa.float64())
        bare = [rule.bare_name for rule in self._key]
        key_names = [
            name if name and name not in figures and bare.count(name) == 1 else f"_key_{part}"
            for part, name in enumerate(bare, 1)
        ]
        path = f"{FITTED}/step-{self.number}.parquet"
        conclusion.documents[path] = as_parquet(found, key_names, figures)
        conclusion.manifest.setdefault(FITTED, []).append(path)
        return dict.fromkeys(names, path)

    def _shows_dropped(self, name: str, lineage: Lineage) -> bool:
        """Whether the figure may give away a value that the config drops.

        An extreme text is such a value. So may a number for each key be, and it is kept only if the output needs it.
        """
        number = list(self._calls).index(name)
        call = self._calls[name]
        if call.function in ("count", "distinct") or not lineage.is_dropped(self._rules[number].names, self.id):
            return False
        if not lineage.is_dropped([name], self.id + 1):
            return False
        return self._kinds[number] in STRINGS or (bool(self._key) and not lineage.written_from_learnt(self.id))


def _kind(types: Types, call: Call, rule: ExpressionRule) -> str:
    """In which the rule's values are worked with. The types then know that it is read."""
    types.using(rule)
    kind: str = rule.value(types.empty_view(rule.names), "scalar").kind
    if kind in STRINGS and call.function in ("sum", "mean", "std", "quantile", "bucket"):
        raise rule.expression.error("this function needs numbers, not strings.")
    # Rules see a float64 column in full, though the records that the kind comes from would round it.
    is_fine = any(each.is_fine or (each.carried and not each.is_float32) for each in map(types.copy_of, rule.names))
    return "float64" if kind == "float32" and (is_fine or not call.picks_value) else kind


def _is_alike(kind: str, other: str) -> bool:
    return _DTYPES.get(kind) == _DTYPES.get(other)


def _values(call: Call, rule: ExpressionRule, kind: str, batch: WorkingBatch, is_sorted: bool) -> dict[str, Any]:
    """A call's columns for the ledger, without its number."""
    view = batch.view
    rows = batch.rows
    if call.function in ("rank", "distinct"):
        found = order_keys(rule, view, rows, compares_only=call.function == "distinct")
        return {"known": ~keys.is_missing(found)} | ({"sortable": found} if is_sorted else {})
    value = rule.value(view, "scalar", rows)
    values = arrays.take(value.data, rows)
    known = value.known[rows]
    if kind in STRINGS and call.function == "count":
        return {"known": known}
    if kind in STRINGS:
        return {"known": known, "value": _with_sort_prefix(values, known, rows, rule)}
    columns = {"known": known & (values == values)}  # NaN is no value
    if is_sorted:
        columns["sortable"] = keys.encode_column(values.astype(_DTYPES[kind]), unrounded=True)
    return columns if call.function == "count" else columns | {"value": values.astype(_DTYPES[kind])}


def _edges(ledger: Ledger, number: int, rows: Array, buckets: int) -> tuple[Array, Array]:
    """Which of these rows is which inner quantile of its key. The largest value follows, so that each key has one."""
    places = ledger[f"place{number}"][rows]
    totals = ledger[f"count{number}"][rows]
    firsts = quantiles_before(places, totals, buckets)
    counts = quantiles_before(places + 1, totals, buckets) - firsts + (places + 1 == totals)
    return np.repeat(rows, counts), arrays.spans(firsts, counts)


def _applied(
    figures: Figures, name: str, call: Call, number: int, ledger: Ledger, rows: Array, found: Array
) -> tuple[Any, Array]:
    """Like `_worked_out`. `found` has each record's row among the figures, or -1."""
    known = np.append(arrays.known_of(figures.columns[name]), False)[found]
    if call.function != "bucket":
        return figures.values(name, found[known]), known
    known &= ledger[f"known{number}"][rows]
    if not known.any():
        return None, known
    return count_below(ledger[f"value{number}"][rows[known]], figures.columns[name], found[known]), known


def _with_sort_prefix(texts: Arrow, known: Array, rows: Array, rule: ExpressionRule) -> Arrow:
    """A time comes after its spelling in UTC, by which it sorts. Any other text is as it was, but for its end."""
    is_known = arrays.to_arrow(known)
    ordered = pc.replace_with_mask(texts, is_known, sortable_texts(texts.filter(is_known), rows[known], rule))
    original = pc.if_else(pc.equal(ordered, texts), arrays.binary_scalar(b""), texts)
    return arrays.join(ordered, b"\0", original)


def _without_sort_prefix(texts: Arrow) -> Arrow:
    halves = pc.split_pattern(texts, b"\0", max_splits=1, reverse=True)
    ordered, original = (pc.list_element(halves, half) for half in (0, 1))
    return pc.if_else(pc.equal(original, arrays.binary_scalar(b"")), ordered, original)


def _result(types: Types, call: Call, rule: ExpressionRule | None, kind: str) -> tuple[str, FeatureType]:
    """The kind and the type of the new feature. One of a feature's values has that feature's type."""
    if call.function in _WHOLE:
        return "int64", FeatureType()
    unit = types.counted_in(rule) if rule else None
    if kind in ("bool", "int") and call.function == "sum":
        return "int64", FeatureType(unit=unit)
    if not call.picks_value or kind in ("float64", "null"):
        return "float", FeatureType(value_type=pa.float64(), carried="float64", unit=unit)
    if kind in STRINGS:
        stored = "bytes"
    elif kind == "float32":
        stored = "float"
    else:
        stored = "int64"
    if rule is None:
        return stored, FeatureType()
    copied = replace(types.copy_of(rule.bare_name).as_list(False), origin=None) if rule.bare_name else FeatureType()
    value_type = None if copied.carried else copied.value_type
    return stored, replace(copied, unit=unit, carried=None, value_type=value_type)


STEP = Aggregate
