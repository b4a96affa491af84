"""Before and after per key, at a size that a manifest and a chart can hold, and what in it deserves a warning."""

from dataclasses import dataclass

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.key_tally import KEYS_CHARTED, KeyTally, extremes
from tfrebuild.core.engine.selection.measures import plain_measure
from tfrebuild.core.errors import listed, shortened
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.inputs.manifest import KeyEntry
from tfrebuild.core.records.class_names import Names, key_name
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

KEYS_LISTED = 1_000
_MOSTLY_DROPPED = 0.5
_MANY_KEYS = 50


@dataclass(frozen=True)
class KeySummary:
    table: KeyCounts  # commonest first; both ends only, if there are more than KEYS_CHARTED
    distinct: int
    records: int
    names: tuple[Names, ...] = ()  # of the classes, for each part of the key

    @property
    def is_complete(self) -> bool:
        return len(self.table) == self.distinct

    @property
    def looks_like_ids(self) -> bool:
        return self.distinct > max(_MANY_KEYS, 0.9 * self.records)

    def entries(self, ids_likely: bool) -> list[KeyEntry]:
        """In key order."""
        if ids_likely and self.looks_like_ids:
            return []
        kept = extremes(self.table, KEYS_LISTED)
        kept = kept.take(arrays.sort_order(kept.keys))
        rows = zip(
            kept.keys.to_pylist(),
            kept.counts.tolist(),
            kept.columns["after"].tolist(),
            kept.columns["unique"].tolist(),
            strict=True,
        )
        entries: list[KeyEntry] = [
            {"key": keys.plain(key), "before": before, "after": after, "unique": unique}
            for key, before, after, unique in rows
        ]
        for entry in entries:
            if (named := key_name(entry["key"], self.names)) is not None:
                entry["name"] = named
        for name in ("measure_before", "measure_after") if "measure_before" in kept.columns else ():
            for entry, units in zip(entries, kept.columns[name].tolist(), strict=True):
                entry[name] = plain_measure(units)
        return entries

    def label(self, row: int) -> str:
        return self.show(self.table.keys[int(row)].as_py())

    def show(self, key: bytes) -> str:
        return key_name(keys.plain(key), self.names) or keys.show(keys.plain(key))

    def quoted(self, key: bytes) -> str:
        return repr(shortened(self.show(key), 40))


def show_entry(entry: KeyEntry) -> str:
    return f"{entry['name']} ({keys.show(entry['key'])})" if "name" in entry else keys.show(entry["key"])


def summarise_keys(tallies: list[KeyTally], names: tuple[Names, ...] = ()) -> dict[str, KeySummary]:
    summaries = {}
    for split in sorted({tally.split for tally in tallies}, key=split_order):
        of_split = [tally for tally in tallies if tally.split == split]
        counts = KeyCounts.concatenate([KeyCounts.from_blob(tally.extremes) for tally in of_split])
        table = extremes(counts, KEYS_CHARTED)
        distinct = sum(tally.distinct for tally in of_split)
        records = sum(tally.records for tally in of_split)
        summaries[split] = KeySummary(table, distinct, records, names)
    return summaries


def key_warnings(summaries: dict[str, KeySummary], by_key: bool, strata: bool) -> list[str]:
    """`by_key` if records were balanced by these keys, and `strata` if they were only stratified."""
    found = []
    for split, summary in summaries.items():
        before = summary.table.counts
        after = summary.table.columns["after"]
        unique = summary.table.columns["unique"]
        ids = not by_key and summary.looks_like_ids
        if (repeated := after > warnings.MANY_COPIES * before).any():
            found.append(
                warnings.keys_repeated(split, _some(summary, repeated, after / before), (after / before).max())
            )
        if (thinned := unique < _MOSTLY_DROPPED * before).any() and not ids:
            share = 1 - (unique / before).min()
            found.append(warnings.keys_thinned(split, _some(summary, thinned, before - unique), share))
        if (by_key or strata) and summary.distinct > _MANY_KEYS and _looks_continuous(summary):
            found.append(warnings.key_looks_continuous(split, summary.distinct, summary.records))
    whole = {split: summary for split, summary in summaries.items() if summary.is_complete}
    seen = {split: set(summary.table.keys.to_pylist()) - {keys.MISSING} for split, summary in whole.items()}
    everywhere = set().union(*seen.values())
    if by_key or strata or len(everywhere) <= _MANY_KEYS:
        for split, split_keys in seen.items():
            if absent := sorted(everywhere - split_keys):
                found.append(warnings.keys_absent(split, len(absent), listed(absent, 10, whole[split].quoted)))
    return found


def _some(summary: KeySummary, chosen: Array, badness: Array) -> str:
    rows = np.flatnonzero(chosen)
    worst = ", ".join(
        summary.quoted(summary.table.keys[int(row)].as_py())
        for row in rows[np.argsort(-badness[rows], kind="stable")][:3]
    )
    return f"the key {worst}" if len(rows) == 1 else f"the keys {worst}" + (" and others" if len(rows) > 3 else "")


def _looks_continuous(summary: KeySummary) -> bool:
    fractional = any(isinstance(keys.plain(key), float) for key in summary.table.keys[:100].to_pylist())
    return fractional or summary.distinct > summary.records / 2
