"""Cuts a ledger's records into chunks, each of which becomes one part.

The cuts depend on each file alone. So they are the same with any number of workers, and when other files are added.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.changes import with_copies_together
from tfrebuild.core.engine.ledger.ledger import READING_COLUMNS, Ledger
from tfrebuild.core.engine.ledger.reading import stored_batches
from tfrebuild.core.engine.passes.record_pass import Pass
from tfrebuild.core.formats.batch import Batch
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_PART_BYTES = 4 << 20
_HELD_BYTES = 96 << 20  # as Examples, which is more than Arrow takes
# The first files are cut finely however small they are, so that a slow function on a few of them uses every core, and
# loses little when it is killed. Cutting all so would make tiny parts of a dataset that has many files.
_FINELY_CUT_FILES = 16
_MOST_PARTS, _FEWEST_RECORDS = 8, 8  # of one file's range, and in a part of one that is small


@dataclass(frozen=True)
class Chunks(Element):
    """Some chunks in a row, for one task. `ledger` has just their rows, with `row` in the whole and their `chunk`.

    Without `chunk` it has all rows, and the task is to `cut_after_reading`.
    """

    ledger: Ledger


@dataclass(frozen=True)
class Cutter:
    most_records: int  # in a chunk
    batch_size: int | None
    counts_passengers: bool  # towards the sizes by which it cuts
    tasks: int  # for each ledger

    @classmethod
    def of(cls, steps: Pass, tasks: int = 1) -> "Cutter":
        return cls(min(step.most_records for step in steps.steps), steps.batch_size, steps.writes == "records", tasks)

    def prepared(self, ledger: Ledger) -> Ledger:
        """Passengers must be read to be measured. A ledger's only task does that itself, and so reads them once."""
        ledger = with_copies_together(ledger)
        return _measured(ledger, 0) if self.tasks > 1 and self._lacks_measures(ledger) else ledger

    def cut(self, ledger: Ledger) -> Iterator[Chunks]:
        if ledger.failure or not ledger.has_records:
            return
        bare = ledger.bare()
        if self._lacks_measures(ledger):
            every = np.arange(ledger.rows)
            yield Chunks(bare.taken(every, READING_COLUMNS).changed(row=every))
            return
        rows, chunks = self._rows_and_chunks(ledger)
        task_numbers = chunks * min(self.tasks, chunks[-1] + 1) // (chunks[-1] + 1)
        for _, at in arrays.runs(task_numbers):
            yield Chunks(bare.taken(rows[at], READING_COLUMNS).changed(row=rows[at], chunk=chunks[at]))

    def cut_after_reading(self, ledger: Ledger) -> Ledger:
        ledger = _measured(ledger, _HELD_BYTES)
        rows, chunks = self._rows_and_chunks(ledger)
        return ledger.taken(rows).changed(chunk=chunks)

    def _lacks_measures(self, ledger: Ledger) -> bool:
        return self.counts_passengers and ledger.has_passengers and "full_size" not in ledger

    def _rows_and_chunks(self, ledger: Ledger) -> tuple[Array, Array]:
        rows = ledger.rows_in()
        chunks = _chunk_numbers(ledger, self.most_records)[rows]
        if size := self.batch_size:  # a part ends where a batch does
            for _, at in arrays.runs(ledger["part" if ledger.parts else "file"][rows]):
                chunks[at] = chunks[at][np.arange(at.stop - at.start) // size * size]
        return rows, np.cumsum(np.diff(chunks, prepend=chunks[0]) != 0)


def _measured(ledger: Ledger, most_held: int) -> Ledger:
    """It also holds its records, unless they take more than so many bytes."""
    measures = []
    held = []
    size = 0
    for batch, _, rows in stored_batches(ledger, np.arange(ledger.rows)):
        held.append(batch.select(rows))
        measures.append(held[-1].measures())
        size += int(measures[-1]["full_size"].sum())
        if size > most_held:
            held.clear()
    columns = {name: np.concatenate([each[name] for each in measures]) for name in measures[0]}
    return replace(ledger.changed(**columns), held=Batch.joined(held) if held else None)


def _chunk_numbers(ledger: Ledger, most_records: int) -> Array:
    """Dropped records count too, so that dropping one more changes only the part that it was in."""
    numbers = np.empty(ledger.rows, np.int64)
    sizes = ledger["full_size" if "full_size" in ledger else "size"].astype(np.int64)
    for file, at in arrays.runs(ledger["part" if ledger.parts else "file"]):
        starts = arrays.offsets_of(sizes[at])
        is_fine = ledger.branch > 0 or (not ledger.parts and file < _FINELY_CUT_FILES)
        parts = starts[-1] // _PART_BYTES
        if is_fine:
            parts = max(parts, (len(starts) - 1) // _FEWEST_RECORDS)
        by_size = starts[:-1] * np.clip(parts, 1, _MOST_PARTS) // max(1, starts[-1])
        numbers[at] = at.start * (_MOST_PARTS + 1) + by_size + np.arange(len(by_size)) // most_records
    return numbers
