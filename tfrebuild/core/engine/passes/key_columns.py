"""Ledger columns for the steps and commands that compare records by a key."""

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.config.base import Function
from tfrebuild.core.engine.edits.columns import column_of, decoded, encoded, spliced
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion, Select, Setup
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.errors import ConfigError, DataError, RowError
from tfrebuild.core.expressions import keys, times
from tfrebuild.core.expressions.categories import out_of_order, owner_of
from tfrebuild.core.expressions.rules.near_misses import loosened
from tfrebuild.core.expressions.rules.nested_fields import field_of
from tfrebuild.core.expressions.rules.rule import ExpressionRule, Rule, item_keys, whole_key
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.webdataset.writer import KEY
from tfrebuild.core.inputs.partitions import names_split
from tfrebuild.core.records.class_names import labels_of_key, names_of_key
from tfrebuild.core.records.column_types import NANOSECONDS
from tfrebuild.core.records.columns import Column, arrow_of
from tfrebuild.core.records.leaves import is_within
from tfrebuild.core.records.maps import in_order_of, with_sorted_maps
from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.records.whole_values import whole_column
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_MOST_CATEGORIES = 100  # that are looked at


def digest_columns(rules: Sequence[Rule], batch: WorkingBatch) -> dict[str, Any]:
    found = whole_key(rules, batch.view, batch.rows)
    return {"digest": keys.digests(found), "has_digest": ~keys.is_missing(found)}


def compare_records(setup: Setup, types: Types) -> list[FeatureId]:
    """Tells the scan that a step compares whole records. Returns the features that do not count.

    A record in `split=train/` is the same as one in `split=test/`, and a tar gives each copy a key of its own.
    """
    dataset = setup.source.dataset
    names = {name for file in dataset.files for name, _ in file.partition if names_split(name)}
    names |= {KEY} if dataset.holds_copies else set()
    setup.compares_rows.append(frozenset({*types.pending, *names}))
    without = [FeatureId(name, False) for name in sorted(names)]
    if setup.source.rows:  # the digest of the row has its maps in order already
        entries = sorted({label for _, label in _entries(types)})
        without += [FeatureId(label, sequence) for label in entries for sequence in (False, True)]
    return without


def _entries(types: Types) -> list[tuple[str, str]]:
    """The features that maps are opened into, each after the one with its map's keys. Inner maps come first."""
    stored = sorted(name for name in types.current_names() if name not in types.pending and not types.root_of(name))
    return [
        (key, label)
        for key in sorted(filter(types.is_map_key, stored), key=len, reverse=True)
        for label in stored
        if label == key or is_within(label, key.removesuffix("key") + "value")
    ]


class RecordDigests:
    """Of whole records, whatever the order of their features, and however their nested values are spelt."""

    def __init__(self, types: Types, where: str, without: Sequence[FeatureId] = ()) -> None:
        self._without = without
        self._nested = [
            label
            for label in types.features
            if types.is_whole(label) and label not in types.pending and label not in types.dropped
        ]
        # A function's empty lists get their kind here, so its results must be settled first.
        unsettled = [label for label, shape in types.pending.items() if shape.kind is None and types.carries]
        self._kinds = {
            feature: seen.kinds[0]
            for feature, seen in types.schema.features.items()
            if types.may_lack_kind(feature, seen) and seen.first and not feature.sequence
            if feature not in (*types.removed, *without)
        }
        inside = (label for root in self._nested for label in types.fields_inside(root))
        self._map_keys = set(filter(types.is_map_key, inside))
        self._entries = [(key, label) for key, label in _entries(types) if FeatureId(label, False) not in without]
        types.read(where, [*self._nested, *unsettled, *(label for _, label in self._entries)])
        types.reads_whole_records = True

    def of(self, batch: WorkingBatch) -> Array:
        records = batch.view.batch
        respelt = {}
        for label in self._nested:
            column, shape = batch.view.column(label)
            if not shape.candidates[0].sequence:
                values = with_sorted_maps(label, arrow_of(field_of(shape), column), self._map_keys)
                respelt[shape.candidates[0]] = whole_column(values)
        for feature, kind in self._kinds.items():
            column = decoded(records, [feature])[0]
            respelt[feature] = column_of(column.flat(kind), np.diff(column.offsets), column.typed)
        respelt |= self._sorted_entries(batch.view)
        if respelt or self._without:
            added = encoded(respelt, len(records)) if respelt else None
            records = spliced(records, [*self._without, *respelt], added)
        digests = _native.Scanner([], digests=True).scan(records.data, records.starts[batch.rows])[2]
        return np.asarray(digests.view(np.uint64).reshape(-1, 2))

    def _sorted_entries(self, view: View) -> dict[FeatureId, Column]:
        lists = {label: _as_lists(view.column(label)[0]) for _, label in self._entries}
        keys_now: dict[str, Arrow] = {}
        for key, label in self._entries:
            lists[label] = in_order_of(keys_now.setdefault(key, lists[key]), lists[label])
        every = np.ones(len(view.batch), bool)
        return {
            view.column(label)[1].candidates[0]: column_of(row_bytes(values), every, every)
            for label, values in lists.items()
        }


def _as_lists(column: Column) -> Arrow:
    values = column.flat(column.kind) if column.digits is None else column.digits
    items = arrays.to_arrow(values) if isinstance(values, np.ndarray) else values
    cells = arrays.nest(items, column.offsets, column.typed)
    return arrays.nest(cells, column.steps[1], column.steps[0]) if column.steps else cells


def order_keys(rule: Rule, view: View, rows: Array, compares_only: bool = False) -> Arrow:
    """Keys to sort by, or only to tell apart. NaN has no place in an order, so it counts as no value."""
    found = rule.keys(view, rows).single(rows, rule.where)
    is_text = arrays.to_numpy(pc.starts_with(found, chr(keys.TEXT)))
    if is_text.any() and not compares_only:
        texts = pc.binary_slice(arrays.take(found, np.flatnonzero(is_text)), 1, -2)
        ordered = keys.encode_column(sortable_texts(texts, rows[is_text], rule))
        found = pc.replace_with_mask(found, arrays.to_arrow(is_text), ordered)
    is_nan = pc.equal(found, keys.encode_column(np.array([np.nan]))[0])
    return keys.with_missing(found, ~arrays.to_numpy(is_nan))


def sortable_texts(texts: Arrow, rows: Array, rule: Rule) -> Arrow:
    """Times in ISO 8601 sort by their instants. Other times, numbers and categories would sort by their letters."""
    where = rule.where

    def matching(pattern: str) -> Array:
        return arrays.to_numpy(pc.match_substring_regex(texts, pattern))

    def refuse(faulty: Array, problem: str, remedy: str) -> None:
        if faulty.any():
            shown = texts[int(np.argmax(faulty))].as_py().decode(errors="replace")
            raise RowError(rows[np.argmax(faulty)], f"{where}: {problem} {shown!r:.80}.\n{remedy}")

    if isinstance(rule, ExpressionRule) and rule.ranked:
        distinct = [text.decode(errors="replace") for text in texts.unique()[:_MOST_CATEGORIES].to_pylist()]
        if name := owner_of(distinct, rule.ranked):
            raise RowError(rows[0], f"{where}: {out_of_order(name)}")
    refuse(matching(times.UNSORTABLE_TIME), times.SORTED_AS_TEXT, times.READ_THE_TIME)
    if 2 * matching(times.STARTS_AS_ISO).sum() >= len(texts):
        refuse(~matching(times.STARTS_WITH_DIGIT), times.AMONG_TIMES, times.READ_OR_PASS_OVER)
    if len(texts) and matching(r"^(0|[1-9][0-9]*)(\.[0-9]+)?$").all():
        digits = arrays.to_numpy(pc.find_substring_regex(texts, r"\.|$"))
        remedy = "Sort by `float(NAME)`; or, to sort them as text, by `'#' + NAME`."
        refuse(digits != digits[0], "as text, 10 comes before 9, and these are numbers such as", remedy)
    if len(texts) and 2 * matching(r"^(v[0-9]+(\.[0-9]+)*$|v?[0-9]+(\.[0-9]+){2})").sum() >= len(texts):
        remedy = "Sort by a function that gives a tuple of their numbers; or, to sort them as text, by `'#' + NAME`."
        refuse(_has_other_widths(texts), "as text, 10 comes before 9, and these are versions such as", remedy)
    return times.in_time_order(texts)


def _has_other_widths(versions: Arrow) -> Array:
    """Whether one of a version's first three numbers has more digits than another version has there."""
    numbers = pc.extract_regex(versions, r"^v?(?P<a>[0-9]*)\.?(?P<b>[0-9]*)\.?(?P<c>[0-9]*)").flatten()
    widths = np.array([arrays.to_numpy(pc.binary_length(each)) for each in numbers])
    return np.asarray((widths > widths.min(axis=1, where=widths > 0, initial=99, keepdims=True)).any(axis=0))


def require_order(ledger: Ledger, competing: Array, where: str) -> None:
    """`competing` are the rows that share their key with another record, so that their order decides something."""
    if "has_order" in ledger and len(unordered := competing[~ledger["has_order"][competing]]):
        raise DataError(
            f"{where} has no value in this record, or NaN, so its place among the records of its key is unknown.\n"
            'Filter such records out, or give a fallback: `NAME or 0`, `NAME or "1970-01-01"`, or for NaN '
            "`NAME if NAME == NAME else 0`.",
            ledger.place(unordered[0]),
        )


class KeyDigests(Select):
    """Only evaluates a key, for a dataset that is compared with another. Its spec is the key's parts."""

    scales: Sequence[dict[str, int]] = ()  # for each part; see `time_scales`
    rounded: Container[int] = ()  # the parts that count as float32
    composed = False  # its text is compared in NFC
    as_instants = False  # and its times by their instants, however they are spelt
    each_item = False  # each item of a list is a key, whatever its spaces and its Unicode form

    def bind(self, types: Types) -> None:
        rules = types.rules(self.spec, self.where, unrounded=True, composed=self.composed)
        self.rules = scaled(by_instants(rules) if self.as_instants else rules, self.scales, self.rounded)

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        if not self.each_item:
            return digest_columns(self.rules, batch)
        found = item_keys(self.rules[0], batch.view, batch.rows)
        known = ~keys.is_missing(found.values)
        offsets = arrays.offsets_of(known)[np.arange(len(known) + 1) if found.offsets is None else found.offsets]
        digests = arrays.rows_as_binary(keys.digests(loosened(found.values, folds_case=False))[known].view(np.uint8))
        return {"digests": arrays.nest(digests, offsets)}


def by_instants(rules: list[Rule]) -> list[Rule]:
    return [replace(rule, as_instants=True) if isinstance(rule, ExpressionRule) else rule for rule in rules]


def scaled(rules: list[Rule], scales: Sequence[dict[str, int]], rounded: Container[int]) -> list[Rule]:
    return [
        replace(rule, scales=part_scales or {}, as_float32=part in rounded)
        if isinstance(rule, ExpressionRule)
        else rule
        for part, (rule, part_scales) in enumerate(zip_longest(rules, scales))
    ]


def time_scales(sides: Sequence[tuple[Types, Sequence[Rule]]]) -> list[list[dict[str, int]]]:
    """For each side and each part of its key, what makes its times count in the finest unit of any side."""
    scales = [[dict[str, int]() for _ in rules] for _, rules in sides]
    for part in range(len(sides[0][1])):
        names = [rules[part].names if isinstance(rules[part], ExpressionRule) else () for _, rules in sides]
        for together in zip(*names, strict=False):
            units = [
                NANOSECONDS.get(types.unit_of(name) or "") for (types, _), name in zip(sides, together, strict=True)
            ]
            for side_scales, name, unit in zip(scales, together, units, strict=True) if all(units) else ():
                if unit and (scale := unit // min(filter(None, units))) > 1:
                    side_scales[part][name] = scale
    return scales


class KeyForm(NamedTuple):
    """How an input holds one part of a key."""

    kind: str | None
    units: tuple[str | None, ...]  # of each feature that it reads
    uuid: str | None  # the input's name for one of them that holds the bytes of UUIDs
    has_text: bool

    @classmethod
    def of(cls, types: Types, rule: Rule) -> "KeyForm":
        uuids = [name for name in rule.names if types.may_hold_uuids(name)]
        return cls(
            types.key_kind(rule) if isinstance(rule, ExpressionRule) else None,
            tuple(map(types.unit_of, rule.names)),
            (types.of(uuids[0]).origin or uuids[0]) if uuids else None,
            any(_is_text(types, name) for name in rule.names if name not in uuids),
        )


def _is_text(types: Types, label: str) -> bool:
    """Examples do not say so, but their first values show it."""
    feature = types.schema.find(label)
    return types.of(label).is_text or bool(feature and set(types.schema.features[feature].contents) == {"text"})


def require_uuids_alike(forms: Sequence[KeyForm], where: str) -> None:
    name = next((form.uuid for form in forms if form.uuid), None)
    if name and any(form.has_text and not form.uuid for form in forms):
        raise ConfigError(
            f"{where}: {name!r} holds the bytes of UUIDs in one input, and the other has text, so nothing could "
            f"match.\nDeclare `schema: {{features: {{{name}: {{as: text}}}}}}`. If this job's own input lacks that "
            "name, or the command takes no config, first rebuild the one with UUIDs so."
        )


def for_key(lookup: Lookup, key: Sequence[str | Function], where: str, types: Types) -> Lookup:
    """The lookup as this key needs it: with the names of its classes, and the units of its times."""
    units = tuple(types.key_unit(types.compiled(part, where)) for part in key)
    return lookup.for_keys(names_of_key(key, types.class_names()), units)


def with_later_names(types: Types, lineage: Lineage, step: int) -> set[str]:
    """The features whose declared class names are those of the values that a later step gives them."""
    return {
        label
        for label, names in types.given_names.items()
        if lineage.of(label, step + 1) is not lineage.of(label) and names != types.of(label).names
    }


def require_names_hold(lookup: Lookup, key: Sequence[str | Function], step: int, conclusion: Conclusion) -> None:
    later = with_later_names(conclusion.before, conclusion.lineage, step)
    for part, label in enumerate(labels_of_key(key, later)):
        is_text = any(types.shape(label).kind == "bytes" for types in (conclusion.before, conclusion.after))
        if label in later and not is_text and lookup.names and lookup.names_a_class(part):
            raise ConfigError(
                f"{lookup.where} names classes of {label!r}, but the declared names are those of its last values, and "
                "a later step changes it.\nList the steps under `steps`, and put that one first; or give numbers."
            )


def require_right_guess(
    guessed: Lookup, listed: Lookup, key: Sequence[str | Function], where: str, types: Types
) -> None:
    """`guessed` was made of `listed` before the results of a function were known."""
    actual = for_key(listed, key, where, types)
    if not types.exact or (guessed.names, guessed.units) == (actual.names, actual.units):
        return
    names = (types.compiled(part, where).bare_name for part in key)
    tags = tuple(keys.TEXT if name and types.shape(name).kind == "bytes" else keys.NUMBER for name in names)
    if guessed.compared(tags) != actual.compared(tags):
        raise ConfigError(
            f"{where}: an earlier function makes or changes the times, UUIDs or classes of this key, so those in "
            f"{listed.where} would not be found.\n"
            "Put this step before the function, or let that give the key as text, under a new name."
        )


def records_per_key(key: Sequence[str | Function], where: str, types: Types) -> int:
    """A guess: many, if the first records show only a few values of each feature that the key reads."""
    names = [name for part in key for name in types.compiled(part, where).names]
    return 50 if types.probe and all(map(types.probe.has_few_values, names)) else 1
