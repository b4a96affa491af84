"""What the edits of some records came to. Merging is associative and commutative."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tfrebuild.core.errors import Place
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.stats import FeatureId, Schema, merge_schemas
from tfrebuild.native.arrays import Array


@dataclass
class EditStats:
    """Tables and mappings go by their key in the config."""

    computed: Schema = field(default_factory=Schema)  # of the features that the scan computed
    rewritten: Schema = field(default_factory=Schema)  # of whole records, after `images` and `map`
    pruned: frozenset[FeatureId] = frozenset()
    changed_by_map: frozenset[str] = frozenset()  # labels; in at least one record
    first_of_kind: dict[str, dict[str, tuple[int, Place]]] = field(default_factory=dict)  # with the file's number
    matched_rows: dict[str, int] = field(default_factory=dict)  # a bit for each row of a table
    unmatched_records: Counter[str] = field(default_factory=Counter)
    unmatched_key: dict[str, bytes] = field(default_factory=dict)  # the last in order, to show
    filters: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reason, and the rule's name
    undecoded: list[tuple[int, Damage]] = field(default_factory=list)  # images
    warnings: set[str] = field(default_factory=set)

    def note_matches(self, table: str, rows: Array) -> None:
        if len(rows):
            bits = np.zeros(int(rows.max()) + 1, bool)
            bits[rows] = True
            found = int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
            self.matched_rows[table] = self.matched_rows.get(table, 0) | found

    def unmatched_rows(self, table: str, rows: int) -> Array:
        bits = self.matched_rows.get(table, 0).to_bytes(-(-rows // 8), "little")
        return ~np.unpackbits(np.frombuffer(bits, np.uint8), count=rows, bitorder="little").view(bool)

    def note_unmatched_key(self, table: str, key: bytes) -> None:
        self.unmatched_key[table] = max(key, self.unmatched_key.get(table, key))

    def note_kinds(self, columns: Mapping[FeatureId, Column], file: int, place: Callable[[int], Place]) -> None:
        """Of a function's results, so that two that disagree can both be named."""
        for feature, column in columns.items():
            if column.kind and column.typed.any():
                self._note_kind(feature.name, column.kind, file, place(column.row_of(int(np.argmax(column.typed)))))

    def _note_kind(self, name: str, kind: str, file: int, place: Place) -> None:
        kinds = self.first_of_kind.setdefault(name, {})
        kinds[kind] = min((file, place), kinds.get(kind, (file, place)), key=lambda at: (at[0], at[1].record))

    def add(self, other: "EditStats") -> None:
        self.computed = merge_schemas(self.computed, other.computed)
        self.rewritten = merge_schemas(self.rewritten, other.rewritten)
        self.pruned |= other.pruned
        self.changed_by_map |= other.changed_by_map
        for name, kinds in other.first_of_kind.items():
            for kind, at in kinds.items():
                self._note_kind(name, kind, *at)
        for table, bits in other.matched_rows.items():
            self.matched_rows[table] = self.matched_rows.get(table, 0) | bits
        for table, key in other.unmatched_key.items():
            self.note_unmatched_key(table, key)
        self.unmatched_records.update(other.unmatched_records)
        self.filters.update(other.filters)
        self.undecoded += other.undecoded
        self.warnings |= other.warnings
