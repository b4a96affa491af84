"""Records per key, before and after a step, for the manifest and the report.

`resample` leaves its key in the ledger as `tally_key`, and `split` its stratum as `tally_stratum`. Beside each are the
record's split at that step (`_split`), and whether the row is the first of its record (`_first`). The count is taken at
the end, so that `after` is what was written. A step that reshapes records ends it early, in `_copies`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import DROPPED, Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_by_split
from tfrebuild.core.engine.selection.parcels import Parcel, Route, Runs
from tfrebuild.core.expressions import keys
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

KEYS_CHARTED = 20_000  # per split, half from either end
_KEYS_SENT = 1_000_000  # to the plan, by all partitions together
TALLIED = ("key", "stratum")


@dataclass(frozen=True)
class KeyTally(Element):
    """One partition's keys in one split."""

    column: str  # `key` or `stratum`
    split: str
    distinct: int
    records: int  # before resampling
    extremes: Blob  # the commonest and the rarest keys, with `after` and `unique`


def start_tally(ledger: Ledger, column: str, rows: Array) -> Ledger:
    name = f"tally_{column}"
    splits = np.full(ledger.rows, DROPPED, np.int16)
    splits[rows] = ledger.split_numbers()[rows]
    columns = ledger.columns | {name: ledger.columns[column], f"{name}_values": ledger.columns[f"{column}_values"]}
    started = {f"{name}_split": splits, f"{name}_first": np.ones(ledger.rows, bool)}
    return replace(ledger, columns=columns).changed(f"{name}_copies", **started)


def without_tally(ledger: Ledger, column: str) -> Ledger:
    return ledger.changed(*(name for name in ledger.columns if name.startswith(f"tally_{column}")))


def end_tallies(ledger: Ledger, rows: Array) -> Ledger:
    """For these rows, which are about to become other records. The rest have -1."""
    for name in (f"tally_{column}_copies" for column in TALLIED if f"tally_{column}" in ledger and len(rows)):
        ended = np.array(ledger[name]) if name in ledger else np.full(ledger.rows, -1)
        ended[rows] = np.where(ended < 0, _copies(ledger), ended)[rows]
        ledger = ledger.changed(**{name: ended})
    return ledger


def _copies(ledger: Ledger) -> Array:
    return np.asarray(ledger.copies_of(np.arange(ledger.rows)) * (ledger.split_numbers() != DROPPED))


def count_keys(column: str, route: Route, ledger: Ledger) -> Iterator[tuple[int, Parcel]]:
    name = f"tally_{column}"
    if ledger.failure or name not in ledger:
        return
    rows = np.flatnonzero(ledger[f"{name}_first"])
    copies = _copies(ledger)
    ended = ledger.get(f"{name}_copies")
    if ended is not None:
        copies = np.where(ended < 0, copies, ended)
    copies = copies if len(rows) == ledger.rows else np.add.reduceat(copies, rows)
    counted = ledger[f"{name}_split"][rows] != DROPPED
    if not counted.any():
        return
    rows = rows[counted]
    copies = copies[counted]
    (codes, values) = ledger.keys(name)
    codes, counts = counted_by_split(ledger, rows, codes[rows], values, f"{name}_split")
    amounts = {"after": copies, "unique": copies > 0}
    if f"{name}_measure" in ledger:
        measures = ledger[f"{name}_measure"][rows]
        amounts |= {"measure_before": measures, "measure_after": measures * copies}
    sums = {name: _native.running_totals(codes, amount, len(counts))[1] for name, amount in amounts.items()}
    yield from replace(counts, columns=sums).sent(ledger.id, route)[1].items()


def tally_keys(column: str, partitions: int, parcels: Iterable[Parcel]) -> Iterator[KeyTally]:
    counts = KeyCounts.of(Runs.of(parcels).columns)
    totals = counts.totals(summed=tuple(counts.columns))[0]
    for split, rows, values in keys.by_split(totals.keys):
        columns = {name: column[rows] for name, column in totals.columns.items()}
        split_counts = KeyCounts(values, totals.counts[rows], columns)
        kept = extremes(split_counts, max(2_000, min(KEYS_CHARTED, _KEYS_SENT // partitions)))
        yield KeyTally(column, split, len(split_counts), int(split_counts.counts.sum()), kept.to_blob())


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
