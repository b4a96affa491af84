"""Relatives are the pieces of one record, and the copies of one that the input holds. A split must not part them."""

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import counted_digests
from tfrebuild.core.engine.selection.seeds import file_seeds
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


def originals(ledger: Ledger, rows: Array) -> Array:
    """Two 64-bit numbers for each row, which are the same for relatives."""
    if "original" in ledger:
        return np.asarray(ledger["original"][rows])
    numbers = ledger.records_of(rows).astype(np.uint64)
    return np.stack([file_seeds(0, "original", ledger, rows), numbers], axis=1)


def varies(values: Array, codes: Array, distinct: int) -> Array:
    """For each code, whether its rows have different values."""
    firsts = values[arrays.first_rows(codes, distinct)]
    return arrays.marked(codes[values != firsts[codes]], distinct)


def count_parted(ledger: Ledger, rows: Array, destinations: Array) -> int:
    """How many records have relatives among these rows that go to different destinations."""
    if not any(name in ledger for name in ("piece", "original", "traced_record")):
        return 0
    codes, counts = counted_digests(originals(ledger, rows))
    return int(varies(destinations, codes, len(counts)).sum())
