"""`exclude`: drops the records whose key is in a table, or in another dataset."""

import ast
import re
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from tfrebuild.core import warnings
from tfrebuild.core.config import tables
from tfrebuild.core.config.base import as_list
from tfrebuild.core.engine.ledger.trail import identities_of_rows
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import (
    KeyDigests,
    KeyForm,
    by_instants,
    digest_columns,
    for_key,
    require_names_hold,
    require_uuids_alike,
    scaled,
    time_scales,
)
from tfrebuild.core.engine.passes.step import Conclusion, Position, RecordStep, Round, Select, Setup, Step
from tfrebuild.core.engine.passes.table_input import TableInput
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.tables.choice import KeyedUse
from tfrebuild.core.engine.tables.keyed import KeyedTable
from tfrebuild.core.engine.tables.rows import TableRows
from tfrebuild.core.engine.tables.table import Table
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.rules.rule import ExpressionRule, Rule, combined_key
from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.steps.exclude.near import ExcludeNear
from tfrebuild.core.steps.exclude.ngrams import ExcludeNgrams
from tfrebuild.core.steps.exclude.other import AgainstOther, NotInOther
from tfrebuild.core.steps.table_exchange import ExcludeByExchange
from tfrebuild.native.arrays import Array

_MAP_KEY = re.compile(r".*/key")
_MAP_FIELD = re.compile(r".*/(key|value(/.*)?)")
_AS_WHOLE_NUMBERS = (
    "Give both `key` and `other_key`, with `str(int({0}))` for the floats and `str({0})` for the others."
)


class ExcludeListed(RecordStep):
    spec_type = Annotated[list[tables.Exclude], BeforeValidator(as_list), Field(min_length=1)]
    spec: tables.Exclude
    reasons = ("excluded",)
    keeps_types = True

    @classmethod
    def from_spec(cls, spec: Any, position: Position) -> list[Step]:
        """The order makes no difference, and with the tables first one pass does for all."""
        exact = [each for each in spec if not each.near]
        return [
            *(ExcludeListed(each, position) for each in exact if each.table),
            *(ExcludeNgrams(each, position) for each in exact if each.ngram),
            *(ExcludeShared(each, position) for each in exact if each.input and not each.ngram),
            *(ExcludeNear(each, position) for each in spec if each.near),
        ]

    def suited_to(self, setup: Setup, types: Types) -> Step:
        table = TableInput.if_large(self.spec, types)
        return ExcludeByExchange(self.spec, self.position, table) if table else self

    def prepare(self, setup: Setup, types: Types) -> None:
        table = Table(self.spec.table or "", types.storage, KeyedUse(self.spec))
        setup.warnings += table.warnings
        rows = TableRows(table)
        self._identities = identities_of_rows(rows.places if setup.traced else [])
        setup.compared += table.source.dataset.files
        self._listed = KeyedTable.of(replace(rows.lookup(), composed=True), self.spec.exact)

    def bind(self, types: Types) -> None:
        lookup = for_key(self._listed.lookup, self.spec.key, f"{self.where}.key", types)
        self._table = replace(self._listed, lookup=lookup)
        self._key = types.rules(self.spec.key, f"{self.where}.key", composed=True)

    def apply(self, batch: WorkingBatch) -> None:
        found = self._table.find(combined_key(self._key, batch.view, batch.rows), batch.stats)
        batch.drop(found >= 0, "excluded", matches=found)

    def matched(self, numbers: Array) -> Array:
        return np.asarray(self._identities[numbers])

    def conclude(self, conclusion: Conclusion) -> None:
        self._table.require_no_near_miss(conclusion.stats)
        require_names_hold(self._table.lookup, self.spec.key, self.id, conclusion)
        if problem := self._table.matches_nothing(conclusion.stats):
            conclusion.warnings.append(warnings.nothing_excluded(self.where, problem))


class ExcludeShared(AgainstOther, Select):
    def prepare(self, setup: Setup, types: Types) -> None:
        other = self.other_dataset(setup, types)
        where = f"{self.where}.key"
        known = types.copy()
        for our_rule, their_rule in zip(known.rules(self.spec.key, where), other.rules, strict=True):
            _require_comparable(where, (known, our_rule), (other.types, their_rule))
        our_types = types.guessed()  # which `bind` checks
        rules = [our_types.compiled(part, where) for part in self.spec.key]
        self._units = [tuple(map(our_types.unit_of, rule.names)) for rule in rules]
        self._theirs = [KeyForm.of(other.types, rule) for rule in other.rules]
        self._scales, their_scales = time_scales([(our_types, rules), (other.types, other.rules)])
        self._rounded = [
            part
            for part, (our_rule, their_rule) in enumerate(zip(rules, other.rules, strict=True))
            if _differ(
                _precisions(setup.source, our_types, our_rule), _precisions(other.source, other.types, their_rule)
            )
        ]
        digests = KeyDigests(other.key, replace(self.position, where=other.where))
        digests.id = self.id
        digests.scales = their_scales
        digests.rounded = self._rounded
        digests.composed = True
        # A function's keys are left as it gives them, so then the other side's must be too.
        self._as_instants = all(isinstance(rule, ExpressionRule) for rule in (*rules, *other.rules))
        digests.as_instants = self._as_instants
        setup.other_inputs[self.id] = other.scanned_with(digests)
        self._spared = other.spared

    def bind(self, types: Types) -> None:
        rules = types.rules(self.spec.key, f"{self.where}.key", unrounded=True, composed=True)
        self._key = scaled(by_instants(rules) if self._as_instants else rules, self._scales, self._rounded)
        for rule, units, theirs in zip(rules, self._units, self._theirs, strict=True) if types.exact else ():
            ours = KeyForm.of(types, rule)
            _require_same_kind(f"{self.where}.key", rule, ours, theirs)
            if ours.units != units and any(theirs.units) and (any(units) or ours.units != theirs.units):
                raise ConfigError(
                    f"{self.where}.key: an earlier function makes or changes its times, so those of the other dataset "
                    "would not be found.\nRun the function in a job of its own."
                )

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        return digest_columns(self._key, batch)

    def rounds(self) -> list[Round]:
        return [NotInOther(self._spared)]


def _precisions(source: Source, types: Types, rule: Rule) -> list[int]:
    """In bits, of the stored floats that the key is, or has as fields. JSON may hold any."""
    if not isinstance(rule, ExpressionRule):
        return []
    found = []
    for name in [rule.bare_name] if rule.bare_name else rule.expression.leaves:
        column = source.conversion.types.get(name)
        if name in rule.expression.of_json:
            found.append(64)
        elif name not in types.pending and types.shape(name).kind == "float":
            found.append(64 if column and carrier_of(column.value) and not types.declaration(name).content else 32)
    return found


def _differ(ours: list[int], theirs: list[int]) -> bool:
    return ours != theirs and ((32 in ours and 64 in theirs) or (64 in ours and 32 in theirs))


def _require_comparable(where: str, *sides: tuple[Types, Rule]) -> None:
    for number, names in enumerate(zip(*(types.of(rule.bare_name or "").names for types, rule in sides), strict=False)):
        if names[0] != names[1]:
            raise ConfigError(
                f"{where}: the class {number} is {names[0]!r} in one input and {names[1]!r} in the other.\n"
                "Give the feature one name in both, so that its classes are matched by name."
            )
    _require_same_kind(where, sides[0][1], *(KeyForm.of(*side) for side in sides))
    _require_maps_alike(where, [rule.expression for _, rule in sides if isinstance(rule, ExpressionRule)])
    for ours, theirs in (sides, sides[::-1]):
        _require_fields_alike(where, ours, theirs)
    spelt = [_spelt_feature(rule) for _, rule in sides]
    if (
        all(spelt)
        and [types.shape(name).kind for (types, _), name in zip(sides, spelt, strict=True)].count("float") == 1
    ):
        raise ConfigError(
            f"{where}: {spelt[0]!r} holds floats in one input only, and as text '1.0' does not match '1'.\n"
            + _AS_WHOLE_NUMBERS.format(spelt[0])
        )


def _require_fields_alike(where: str, ours: tuple[Types, Rule], theirs: tuple[Types, Rule]) -> None:
    """Of a nested key. JSON has no times, and spells them as text."""
    their_fields = _fields_by_path(theirs[1])
    holds_json = isinstance(theirs[1], ExpressionRule) and theirs[1].expression.of_json
    for path, label in _fields_by_path(ours[1]).items():
        is_text_there = path in their_fields and theirs[0].of(their_fields[path]).is_text
        is_number = ours[0].shape(label).kind in ("int64", "float")
        if (is_number and is_text_there) or (ours[0].unit_of(label) and holds_json and path not in their_fields):
            raise ConfigError(
                f"{where}: {label!r} is a time or a number in one input and text in the other, so nothing could "
                "match.\nList the fields as the key's parts, with `timestamp()` or `str()` around that one."
            )


def _fields_by_path(rule: Rule) -> dict[str, str]:
    """The two inputs may call the whole value differently."""
    leaves = rule.expression.leaves if isinstance(rule, ExpressionRule) else ()
    return {label.partition("/")[2]: label for label in sorted(leaves) if "/" in label}


def _require_maps_alike(where: str, expressions: list[Expression]) -> None:
    """TFRecords and JSON lines that were made of a map hold it as a list of keys and values."""
    lists = [each for each in expressions if not each.map_keys and any(map(_MAP_KEY.fullmatch, each.leaves))]
    has_map = any(each.map_keys for each in expressions)
    is_only_that = len(lists) == 1 and all(map(_MAP_FIELD.fullmatch, lists[0].leaves))
    if lists and (has_map or (is_only_that and not any(each.of_json for each in expressions))):
        raise ConfigError(
            f"{where} is a map or an object in one input, and lists of keys and values in the other, so nothing could "
            "match.\nCompare with the files that those lists were made of, or by a feature such as an id."
        )


def _require_same_kind(where: str, rule: Rule, *forms: KeyForm) -> None:
    require_uuids_alike(forms, where)
    kinds = [form.kind for form in forms]
    if all(kinds) and kinds.count("nested") == 1:
        raise ConfigError(
            f"{where} is a nested value in one input only, so nothing could match.\n"
            "Compare a field of it, and name the other input's feature with `other_key`."
        )
    if all(kinds) and (kinds[0] == "bytes") != (kinds[1] == "bytes"):
        name = rule.bare_name or "KEY"
        if any(any(form.units) for form in forms):
            remedy = f"Compare them by the second, with `key: timestamp({name})`; or give the text file as a `table`."
        elif "float" in kinds:
            remedy = _AS_WHOLE_NUMBERS.format(name)
        else:
            remedy = f"Compare them as text: `key: str({name})`."
        raise ConfigError(
            f"{where}: {name!r} is text in one input and a number in the other, so nothing could match.\n{remedy}"
        )


def _spelt_feature(rule: Rule) -> str:
    """NAME, if the rule is `str(NAME)`."""
    match rule.expression.tree if isinstance(rule, ExpressionRule) else None:
        case ast.Call(ast.Name("str"), [ast.Name(name)]):
            return name
    return ""


STEP = ExcludeListed
