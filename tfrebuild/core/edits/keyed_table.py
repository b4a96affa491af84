"""Finds each record's row in a table, for `join` and `exclude`."""

from dataclasses import dataclass

import numpy as np

from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.manifest import TableMatches
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class KeyedTable:
    lookup: Lookup
    rows: int  # distinct ones

    @classmethod
    def of(cls, lookup: Lookup) -> "KeyedTable":
        return cls(lookup, lookup.distinct_rows())

    def find(self, wanted: Arrow, stats: EditStats) -> Array:
        """Each key's row, or -1."""
        found = self.lookup.find(wanted)
        stats.note_matches(found[found >= 0])
        if len(unmatched := np.flatnonzero(found < 0)):
            stats.note_unmatched(arrays.take(wanted, unmatched), len(unmatched))
        return found

    def matches(self, stats: EditStats) -> TableMatches:
        matched = stats.matched_rows.get("", 0).bit_count()
        return {"rows": self.rows, "unmatched_rows": self.rows - matched, "unmatched_records": stats.unmatched_records}

    def matches_nothing(self, stats: EditStats) -> str | None:
        if stats.matched_rows or not stats.unmatched_keys or not self.rows:
            return None
        own, example = self.lookup.text(len(self.lookup) - 1), keys.show(keys.plain(stats.unmatched_keys[-1]))
        return (
            f"{self.lookup.where} matches no record: its keys look like {own!r:.80}, the records' like {example!r:.80}"
        )

    def spelling_warnings(self, stats: EditStats) -> list[str]:
        return self.lookup.spelling_warnings(stats.unmatched_rows(len(self.lookup))) if stats.unmatched_records else []
