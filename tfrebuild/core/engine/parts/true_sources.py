"""A batched `map` may drop, repeat and move records. What the ledger knows of a record then follows its results."""

from collections.abc import Sequence

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import HOLDER, KEEP_AN_ID, MEMBER, POOL, UNCOUNTABLE, UNTRACED
from tfrebuild.core.engine.passes.working_batch import Event
from tfrebuild.core.engine.selection.counts import counted_digests
from tfrebuild.core.engine.selection.relatives import originals
from tfrebuild.core.engine.selection.serialized import written_weights
from tfrebuild.core.errors import DataError
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_FOLLOWING = ("origin", "original", "traced_record", "offset", "stored_offset", "written_weight")


def _rows_of(events: Sequence[Event], what: str) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(event.sources for event in events if event.what == what)])


def with_pools_checked(ledger: Ledger, events: Sequence[Event]) -> Ledger:
    """The results of a pool count as those of its first record; see steps/map/sources.py."""
    batches = [event.sources for event in events if event.what == UNTRACED]
    if not batches:
        return ledger
    firsts = np.arange(ledger.rows)
    firsts[np.concatenate(batches)] = _rows_of(events, POOL)
    rows = ledger.rows_in()
    codes = np.full(ledger.rows, -1)
    codes[rows] = counted_digests(originals(ledger, rows))[0]
    is_mixed = codes[firsts] != codes
    has_relatives = (np.bincount(codes[rows])[codes] > 1) | ("original" in ledger)
    ledger = ledger.counting("parted", (is_mixed & (has_relatives | has_relatives[firsts])).sum())
    ledger = ledger.counting(UNCOUNTABLE, is_mixed[_rows_of(events, UNCOUNTABLE)].sum())
    weights = written_weights(ledger)
    numbers = ledger.traced_records()
    is_other_record = numbers[firsts] != numbers
    for batch in batches:
        # Where each pool has just the pieces of one record, its results are known to come from that.
        is_unknown = is_other_record[batch].any()
        if np.ptp(weights[batch]) if is_unknown else (weights[firsts[batch]] != weights[batch]).any():
            raise DataError(
                "the results of a batched `map` do not show which weight of "
                f"`resample` is whose.\n{KEEP_AN_ID}; or put it before `resample`.",
                ledger.place(batch[0]),
            )
        if is_unknown:
            numbers[batch] = np.minimum(numbers[batch], ~numbers[batch])
    return ledger.changed(traced_record=numbers)


def with_true_sources(ledger: Ledger, events: Sequence[Event], times: Array) -> Ledger:
    """Each row was just repeated this many `times`, and the events' sources are the rows from before."""
    holders = _rows_of(events, HOLDER)
    if not len(holders):
        return ledger
    firsts = arrays.offsets_of(times)
    pieces = firsts[holders] + _native.running_totals(holders.astype(np.int32), None, len(times))[0]
    rows = np.arange(ledger.rows)
    rows[pieces] = firsts[_rows_of(events, MEMBER)]
    ledger = ledger.changed(traced_record=ledger.traced_records())
    following = [name for name in ledger.columns if name in _FOLLOWING or name.startswith("learnt_")]
    return ledger.changed(**{name: ledger[name][rows] for name in following})
