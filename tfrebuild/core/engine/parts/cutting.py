"""Cuts a ledger's records into chunks, each of which becomes one part.

The cuts depend on each file alone. So they are the same with any number of workers, and when other files are added.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import READING_COLUMNS, Ledger
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_PART_BYTES = 4 << 20
# The first files are cut finely however small they are, so that a slow function on a few of them uses every core, and
# loses little when it is killed. Cutting all so would make tiny parts of a dataset that has many files.
_FINELY_CUT_FILES = 16
_MOST_PARTS, _FEWEST_RECORDS = 8, 8  # of one file's range, and in a part of one that is small


@dataclass(frozen=True)
class Chunks(Element):
    """Some chunks in a row, for one task. `ledger` has just their rows, with `row` in the whole and their `chunk`."""

    ledger: Ledger


def cut_into_chunks(ledger: Ledger, tasks: int, most_records: int, batch_size: int | None) -> Iterator[Chunks]:
    rows = ledger.rows_in()
    if ledger.failure or not len(rows):
        return
    chunks = _chunk_numbers(ledger, most_records)[rows]
    if batch_size:  # a part ends where a batch does
        for _, at in arrays.runs(ledger["part" if ledger.parts else "file"][rows]):
            chunks[at] = chunks[at][np.arange(at.stop - at.start) // batch_size * batch_size]
    chunks = np.cumsum(np.diff(chunks, prepend=chunks[0]) != 0)
    bare = ledger.bare()
    task_numbers = chunks * min(tasks, chunks[-1] + 1) // (chunks[-1] + 1)
    for _, at in arrays.runs(task_numbers):
        yield Chunks(bare.taken(rows[at], READING_COLUMNS).changed(row=rows[at], chunk=chunks[at]))


def _chunk_numbers(ledger: Ledger, most_records: int) -> Array:
    """Dropped records count too, so that dropping one more changes only the part that it was in."""
    numbers = np.empty(ledger.rows, np.int64)
    sizes = ledger["full_size" if ledger.has_passengers else "size"].astype(np.int64)
    for file, at in arrays.runs(ledger["part" if ledger.parts else "file"]):
        starts = arrays.offsets_of(sizes[at])
        is_fine = ledger.branch > 0 or (not ledger.parts and file < _FINELY_CUT_FILES)
        parts = starts[-1] // _PART_BYTES
        if is_fine:
            parts = max(parts, (len(starts) - 1) // _FEWEST_RECORDS)
        by_size = starts[:-1] * np.clip(parts, 1, _MOST_PARTS) // max(1, starts[-1])
        numbers[at] = at.start * (_MOST_PARTS + 1) + by_size + np.arange(len(by_size)) // most_records
    return numbers
