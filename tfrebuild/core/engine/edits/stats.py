"""What one step came to on some records. Merging is associative and commutative."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.nested_results import Outline
from tfrebuild.core.engine.edits.results import kinds_differ
from tfrebuild.core.errors import DataError, Place
from tfrebuild.core.expressions.python.uses import Uses, add_uses
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId, Schema, merge_schemas
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import FileInfo

_KEYS_KEPT = 200
MATCHES_KEPT = 24


@dataclass
class EditStats:
    written: Schema = field(default_factory=Schema)  # of the features or the records that the step's pass stored
    lists: set[str] = field(default_factory=set)  # the features for which a function gave a list
    texts: set[str] = field(default_factory=set)  # and those for which it gave `str`
    binaries: set[str] = field(default_factory=set)  # or `bytes`
    changed: set[str] = field(default_factory=set)  # by a function, in at least one record
    value_types: set[tuple[str, Any]] = field(default_factory=set)  # the Arrow types of a function's columns
    passengers: dict[tuple[str, Any], int] = field(default_factory=dict)  # their bytes, by name and Arrow type
    shapes: set[tuple[str, tuple[int | None, ...]]] = field(default_factory=set)  # of a function's arrays
    lost_empty_lists: set[str] = field(default_factory=set)  # it gave some for these, and they became absent
    outlines: dict[str, Outline] = field(default_factory=dict)  # of a function's nested values
    ranked: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # its categories that have an order of their own
    flat: set[str] = field(default_factory=set)  # the features for which it gave other values
    valueless: set[str] = field(default_factory=set)  # its columns that had only nulls in some batch
    keys: dict[str, int] = field(default_factory=dict)  # from JSON to JSON: how many results have each name
    nulls: set[str] = field(default_factory=set)  # then: the names for which some result has None
    emptied: set[str] = field(default_factory=set)  # those of them for which the function had got a value
    given_none: set[str] = field(default_factory=set)  # the names for which it got None
    got_nulls_inside: bool = False  # a batched one got an object with a null or an absent field
    respelt: set[str] = field(default_factory=set)  # and the nested values with nulls whose own text is not known
    lacking: set[str] = field(default_factory=set)  # features that were absent where a rule was unknown
    first_of_kind: dict[str, dict[str, Place]] = field(default_factory=dict)  # of a function's results, by feature
    matched_rows: dict[str, int] = field(default_factory=dict)  # by table, a bit for each of its rows
    unmatched_records: int = 0
    unmatched_keys: tuple[bytes, ...] = ()  # the last in order, to show
    matches: dict[tuple[int, bool], bytes] = field(default_factory=dict)  # texts, by a shared key and whether they went
    holders: dict[int, int] = field(default_factory=dict)  # by another dataset's text, the longer ones that match it
    compared: set[tuple[bool, str]] = field(default_factory=set)  # `text` or `image`, and whether in the other input
    damage: list[Damage] = field(default_factory=list)  # that only this step could see
    warnings: set[str] = field(default_factory=set)
    files_read: dict[str, FileInfo | None] = field(default_factory=dict)  # for one part alone, so it is never merged
    used: Uses = field(default_factory=dict)  # by the functions of its pass

    def note_outline(self, name: str, outline: Outline) -> None:
        self.outlines[name] = self.outlines.get(name, set()) | outline

    def note_passenger(self, passenger: tuple[str, Any], size: int) -> None:
        self.passengers[passenger] = self.passengers.get(passenger, 0) + size

    def note_key(self, name: str, results: int, has_null: bool) -> None:
        self.keys[name] = self.keys.get(name, 0) + results
        if has_null:
            self.nulls.add(name)

    def note_matches(self, rows: Array, table: str = "") -> None:
        if len(rows):
            bits = np.zeros(int(rows.max()) + 1, bool)
            bits[rows] = True
            found = int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
            self.matched_rows[table] = self.matched_rows.get(table, 0) | found

    def note_holders(self, texts: Iterable[int], counts: Iterable[int]) -> None:
        for text, count in zip(map(int, texts), map(int, counts), strict=True):
            self.holders[text] = self.holders.get(text, 0) + count

    def unmatched_rows(self, rows: int, table: str = "") -> Array:
        bits = self.matched_rows.get(table, 0).to_bytes(-(-rows // 8), "little")
        return ~np.unpackbits(np.frombuffer(bits, np.uint8), count=rows, bitorder="little").view(bool)

    def note_unmatched(self, keys: Arrow, records: int) -> None:
        self.unmatched_records += records
        keys = keys.unique()
        self._keep_keys(keys.take(pc.top_k_unstable(keys, _KEYS_KEPT)).to_pylist() if len(keys) else ())

    def _keep_keys(self, keys: Iterable[bytes]) -> None:
        self.unmatched_keys = tuple(sorted({*self.unmatched_keys, *keys})[-_KEYS_KEPT:])

    def note_kinds(self, columns: Mapping[FeatureId, Column], place: Callable[[int], Place]) -> None:
        """Remembers where each kind first came, so that two results that disagree can both be named."""
        place = cache(place)  # finding one reads the ledger, and most features come first in the same record
        for feature, column in columns.items():
            if column.kind and column.typed.any():
                self._note_kind(feature.name, column.kind, place(column.row_of(int(np.argmax(column.typed)))))

    def _note_kind(self, name: str, kind: str, place: Place) -> None:
        kinds = self.first_of_kind.setdefault(name, {})
        kinds[kind] = min(place, kinds.get(kind, place), key=_in_order)

    def require_one_kind(self) -> None:
        for name, kinds in sorted(self.first_of_kind.items()):
            if len(kinds) > 1:
                raise DataError(kinds_differ(name, dict(sorted(kinds.items(), key=lambda item: _in_order(item[1])))))

    def add(self, other: "EditStats") -> None:
        self.written = merge_schemas(self.written, other.written)
        self.lists |= other.lists
        self.texts |= other.texts
        self.binaries |= other.binaries
        self.changed |= other.changed
        self.value_types |= other.value_types
        for passenger, size in other.passengers.items():
            self.note_passenger(passenger, size)
        self.shapes |= other.shapes
        self.lost_empty_lists |= other.lost_empty_lists
        for name, outline in other.outlines.items():
            self.note_outline(name, outline)
        for name, categories in other.ranked.items():
            self.ranked[name] = tuple(sorted({*self.ranked.get(name, ()), *categories}, key=str))
        self.flat |= other.flat
        self.valueless |= other.valueless
        for name, results in other.keys.items():
            self.note_key(name, results, name in other.nulls)
        self.emptied |= other.emptied
        self.given_none |= other.given_none
        self.got_nulls_inside |= other.got_nulls_inside
        self.respelt |= other.respelt
        self.lacking |= other.lacking
        for name, kinds in other.first_of_kind.items():
            for kind, place in kinds.items():
                self._note_kind(name, kind, place)
        for table, bits in other.matched_rows.items():
            self.matched_rows[table] = self.matched_rows.get(table, 0) | bits
        self.unmatched_records += other.unmatched_records
        self._keep_keys(other.unmatched_keys)
        for match, text in other.matches.items():
            self.matches[match] = min(text, self.matches.get(match, text))
        kept = sorted({key for key, _ in self.matches})[:MATCHES_KEPT]
        self.matches = {match: text for match, text in self.matches.items() if match[0] in kept}
        self.note_holders(other.holders, other.holders.values())
        self.compared |= other.compared
        self.damage += other.damage
        self.warnings |= other.warnings
        add_uses(self.used, other.used)


def _in_order(place: Place) -> tuple[str, int]:
    return place.path, place.record
