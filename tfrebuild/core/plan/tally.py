"""Adds up finished ledgers for the plan: records and bytes per split, and before and after per key."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Element, Failure
from tfrebuild.core.expressions import keys
from tfrebuild.core.scan.ledger import Ledger, LedgerId
from tfrebuild.core.selection.counts import KeyCounts, counted_by_split
from tfrebuild.core.selection.measure import measures_of
from tfrebuild.core.selection.ranking import Counts
from tfrebuild.core.selection.rejects import is_reject
from tfrebuild.core.selection.resampling import Resampling
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

KEYS_CHARTED = 20_000  # per split, half from either end
_KEYS_SENT = 1_000_000  # to the plan, by all partitions together


@dataclass(frozen=True)
class Tally(Element):
    ledger: LedgerId
    records: dict[str, int]  # to write, per split
    size: dict[str, int]
    copies: int
    dropped: Counter[str]
    dropped_unscanned: int
    unmatched: int
    warnings: tuple[str, ...]
    failure: Failure | None


@dataclass(frozen=True)
class KeyTally(Element):
    """One partition's keys in one split."""

    split: str
    distinct: int
    records: int  # before resampling
    extremes: Blob  # the commonest and the rarest keys, with `after` and `unique`
    matched: Blob | None  # the rows of the weight table that these keys have
    beside_keys: bool = False  # these are strata, counted for the report where `resample.key` is something else


def tally(ledger: Ledger) -> Tally:
    rows = ledger.rows_in()
    copies = ledger.copies_of(rows)
    sizes = ledger["size"][rows] * copies if len(rows) else copies
    shares, unused = ledger.by_split(rows), int((copies == 0).sum())
    return Tally(
        ledger.id,
        {split: int(copies[at].sum()) for split, at in shares},
        {split: int(sizes[at].sum()) for split, at in shares},
        int(copies.sum()) - len(rows) + unused,
        ledger.dropped + Counter(resample=unused),
        ledger.dropped_unscanned,
        ledger.unmatched,
        ledger.warnings,
        ledger.failure,
    )


def count_keys(column: str, partitions: int, ledger: Ledger) -> Iterator[tuple[int, Counts]]:
    """`column` is `key`, or `stratum`, which only the split that was divided has."""
    rows = ledger.rows_in()
    if ledger.failure or not len(rows) or is_reject(ledger.splits[0]) or (column != "key" and column not in ledger):
        return
    copies, (codes, values) = ledger.copies_of(rows), ledger.keys(column)
    codes, counts = counted_by_split(ledger, rows, codes[rows], values)
    amounts = {"after": copies, "unique": copies > 0}
    if "measure" in ledger:
        measures = measures_of(ledger, rows)
        amounts |= {"measure_before": measures, "measure_after": measures * copies}
    sums = {name: _native.running_totals(codes, own, len(counts))[1] for name, own in amounts.items()}
    for partition, part in replace(counts, columns=sums).partitioned(partitions)[1]:
        yield partition, Counts(ledger.id, 0, part.to_blob())


def tally_keys(resampling: Resampling | None, partitions: int, counts: Iterable[Counts]) -> Iterator[KeyTally]:
    parts = [KeyCounts.from_blob(each.table) for each in counts]
    totals = KeyCounts.concatenate(parts).totals(summed=tuple(parts[0].columns))[0]
    for split, rows, values in keys.by_split(totals.keys):
        own = KeyCounts(values, totals.counts[rows], {name: column[rows] for name, column in totals.columns.items()})
        matched = None
        if resampling and resampling.lookup and split in resampling.splits:
            found = resampling.lookup.find(values)
            matched = Blob.of(found[found >= 0])
        kept = extremes(own, max(2_000, min(KEYS_CHARTED, _KEYS_SENT // partitions)))
        yield KeyTally(split, len(own), int(own.counts.sum()), kept.to_blob(), matched)


def extremes(counts: KeyCounts, most: int) -> KeyCounts:
    """Commonest first, then by key. Of more than `most`, both ends."""
    if len(counts) > 8 * most:
        ends = [_first_rows(counts, most // 2), _first_rows(counts, len(counts) - most // 2)]
        counts = counts.take(np.flatnonzero(ends[0] | ~ends[1]))
    table = pa.Table.from_arrays([arrays.to_arrow(-counts.counts), counts.keys], ["count", "key"])
    order = arrays.to_numpy(pc.sort_indices(table, [("count", "ascending"), ("key", "ascending")]))
    return counts.take(order if len(order) <= most else np.concatenate([order[: most // 2], order[-most // 2 :]]))


def _first_rows(counts: KeyCounts, how_many: int) -> Array:
    """Marks those that would come first in that order, without sorting."""
    least = -np.partition(-counts.counts, how_many - 1)[how_many - 1]
    first: Array = counts.counts > least
    tied = np.flatnonzero(counts.counts == least)
    wanted = how_many - int(first.sum())
    order = pc.partition_nth_indices(arrays.take(counts.keys, tied), pivot=wanted)
    first[tied[arrays.to_numpy(order)[:wanted]]] = True
    return first
