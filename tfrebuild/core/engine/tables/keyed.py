"""Finds each record's row in a table, or in a mapping, and says what found no match."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.near_misses import near_miss
from tfrebuild.core.inputs.manifest import TableMatches
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class KeyedTable:
    lookup: Lookup
    rows: int  # distinct ones
    exact: bool  # keys that differ only by case or spaces are meant to differ
    name: str = ""  # among the tables of its step

    @classmethod
    def of(cls, lookup: Lookup, exact: bool | None, name: str = "") -> "KeyedTable":
        return cls(lookup, lookup.distinct_rows(), bool(exact), name)

    @property
    def _nearly(self) -> str:
        """The name under which the rows are noted that a record missed only by case or spaces."""
        return f"{self.name}\0nearly"

    def find(self, wanted: Arrow, stats: EditStats, records: Array | None = None) -> Array:
        """Each key's row, or -1. `records` says how many have each key, where that is not one."""
        found = self.lookup.find(wanted)
        stats.note_matches(found[found >= 0], self.name)
        at = np.flatnonzero(found < 0)
        if len(at):
            unmatched = arrays.take(wanted, at).unique()
            stats.note_unmatched(unmatched, len(at) if records is None else int(records[at].sum()))
            if not self.exact:
                missed = self.lookup.near_misses(unmatched)
                stats.note_matches(missed[missed >= 0], self._nearly)
                self._require_unpadded(unmatched.filter(arrays.to_arrow(missed >= 0)))
        return found

    def _require_unpadded(self, missed: Arrow) -> None:
        """Spaces around a key are a slip even if other records have it without them."""
        trimmed = pc.replace_substring_regex(missed, r"^(\x04) +| +(\x00\x00)$", r"\1\2")
        rows = self.lookup.find(trimmed) if trimmed != missed else np.empty(0)
        if (rows >= 0).any():
            first = int(np.argmax(rows >= 0))
            raise ConfigError(
                f"{self.lookup.where} has {self.lookup.text(rows[first])!r:.80}, and a record "
                f"{keys.plain(missed[first].as_py())!r:.80}, with spaces around it.\n"
                "Take them off with `strip()`; or, if the two really differ, add `exact: true`."
            )

    def unmatched_rows(self, stats: EditStats) -> Array:
        return stats.unmatched_rows(len(self.lookup), self.name)

    def matches(self, stats: EditStats) -> TableMatches:
        matched = stats.matched_rows.get(self.name, 0).bit_count()
        return {"rows": self.rows, "unmatched_rows": self.rows - matched, "unmatched_records": stats.unmatched_records}

    def matches_nothing(self, stats: EditStats) -> str | None:
        if self.name in stats.matched_rows or not stats.unmatched_keys or not self.rows:
            return None
        table_key = self.lookup.text(len(self.lookup) - 1)
        record_key = keys.show(keys.plain(stats.unmatched_keys[-1]))
        return (
            f"{self.lookup.where} matches no record: "
            f"its keys look like {table_key!r:.80}, the records' like {record_key!r:.80}"
        )

    def require_no_near_miss(self, stats: EditStats) -> None:
        lookup = self.lookup
        slips = self.unmatched_rows(stats) & ~stats.unmatched_rows(len(lookup), self._nearly)
        if slips.any():
            row = int(np.argmax(slips))
            where = lookup.where if lookup.lines is None else f"{lookup.where}, line {lookup.lines[row]}"
            met = (key for key in stats.unmatched_keys if lookup.near_misses(arrays.binary_of([key]))[0] == row)
            raise near_miss(where, lookup.text(row), next((keys.show(keys.plain(key)) for key in met), None))
