"""Adds up finished ledgers for the plan: records and bytes per split, and before and after per key."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.expressions import keys
from tfrebuild.core.job import Job
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.steps.keyed import Keyed, counted_by_split
from tfrebuild.core.steps.step import PLAN, Message
from tfrebuild.core.workspace import Ref, Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

CENSUS = "census"
ROUTE = "route"
KEYS_CHARTED = 20_000  # per split, half from either end
_KEYS_SENT = 1_000_000  # to the plan, by all partitions together


@dataclass(frozen=True)
class Tally:
    unit: int
    records: dict[str, int]  # to write, per split
    size: dict[str, int]
    copies: int
    dropped: Counter[str]
    unmatched: int


@dataclass(frozen=True)
class Census:
    """Some keys of one split."""

    split: str
    distinct: int
    records: int  # before resampling
    extremes: Ref  # the commonest and the rarest keys, with `after` and `unique`
    matched: Ref | None  # the rows of the job's lookup that these keys have


def copies_of(ledger: Ledger, rows: Array) -> Array:
    return np.asarray(ledger["copies"][rows], np.int64) if "copies" in ledger else np.ones(len(rows), np.int64)


def tally(job: Job, work: Workspace, ledger: Ledger) -> Iterator[Message]:
    rows = ledger.rows_in()
    copies = copies_of(ledger, rows)
    sizes = ledger["size"][rows] * copies if len(rows) else copies
    shares = ledger.by_split(rows)
    unused = int((copies == 0).sum())
    records = {split: int(copies[at].sum()) for split, at in shares}
    size = {split: int(sizes[at].sum()) for split, at in shares}
    dropped = ledger.dropped + Counter(resample=unused)
    yield PLAN, Tally(ledger.unit, records, size, int(copies.sum()) - len(rows) + unused, dropped, ledger.unmatched)
    column = "key" if job.rules.key else "stratum"
    if len(rows) and (job.rules.key or column in ledger):
        codes, values = ledger.keys(column)
        codes, keyed = counted_by_split(ledger, rows, codes[rows], values)
        sums = {
            name: _native.running_totals(codes, amounts, len(keyed))[1]
            for name, amounts in (("after", copies), ("unique", copies > 0))
        }
        for partition, part in replace(keyed, columns=sums).partitioned(job.partitions())[1]:
            yield (CENSUS, partition), work.put(part)
    if any(records.values()):
        yield (
            (ROUTE, ledger.unit),
            ledger.changed(work, "key", "key_values", "stratum", "stratum_values", "label_records"),
        )


def census(job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
    totals = Keyed.concatenate([ref.get() for ref in inbox]).totals(summed=("after", "unique"))[0]
    for split, rows, values in keys.by_split(totals.keys):
        own = Keyed(values, totals.counts[rows], {name: column[rows] for name, column in totals.columns.items()})
        matched = None
        if job.lookup and split in job.resampled:
            found = job.lookup.find(values)
            matched = work.put(found[found >= 0])
        kept = extremes(own, max(2_000, min(KEYS_CHARTED, _KEYS_SENT // job.partitions())))
        yield PLAN, Census(split, len(own), int(own.counts.sum()), work.put(kept), matched)


def extremes(keyed: Keyed, most: int) -> Keyed:
    """Commonest first, then by key. Of more than `most`, both ends."""
    table = pa.Table.from_arrays([arrays.to_arrow(-keyed.counts), keyed.keys], ["count", "key"])
    if len(keyed) > 8 * most:
        ends = [
            pc.select_k_unstable(table, most // 2, [("count", way), ("key", way)])
            for way in ("ascending", "descending")
        ]
        return extremes(keyed.take(np.concatenate([arrays.to_numpy(end) for end in ends])), most)
    order = arrays.to_numpy(pc.sort_indices(table, [("count", "ascending"), ("key", "ascending")]))
    return keyed.take(order if len(order) <= most else np.concatenate([order[: most // 2], order[-most // 2 :]]))
