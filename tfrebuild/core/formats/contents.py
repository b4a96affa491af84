"""What a first pass found in a file that has no index and no schema of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from tfrebuild.core.errors import Place
from tfrebuild.native.arrays import Array


@dataclass(frozen=True, eq=False)
class Contents:
    """The file is cut into blocks of whole rows, each of which can be read by itself."""

    is_folder: ClassVar[bool] = False
    can_pick: ClassVar[bool] = False  # each record is a file, so `picked` gives any of them in any order
    starts: Array  # of the blocks in the uncompressed file, and then where the last one ends
    firsts: Array  # the offset at which each block's rows begin to count, and then the next one
    unit: str  # what an offset counts, from 1: a line, an item or a sample
    rows: int  # that are sound
    fault: str | None = None  # why the file ends early
    has_damage: bool = False
    schema: Any = None  # of all the format's files
    tidy: Sequence[bool] = ()  # for each block of text, whether Arrow reads it as it is
    shared_files: Sequence[str] = ()  # the features for which several records have one and the same file
    has_holes: bool = False  # stretches of zero bytes, each of which may have been many rows

    @property
    def size(self) -> int:
        return int(self.starts[-1] - self.starts[0])

    @property
    def record_bytes(self) -> int:
        """A guess, for which every record repeats the names of its features."""
        return self.size + self.rows * (16 + sum(len(name) + 8 for name in self.schema.names))

    def blocks(self, start: int, stop: int) -> range:
        return range(*np.searchsorted(self.starts[:-1], [start, stop]).tolist())

    def holding(self, first: int, last: int) -> tuple[int, int]:
        """The start and the stop of the blocks that have the rows between these offsets."""
        low, high = np.searchsorted(self.firsts[:-1], [first, last], "right").tolist()
        return int(self.starts[low - 1]), int(self.starts[high - 1]) + 1

    def within(self, start: int, stop: int) -> Self:
        """As much as it takes to read the blocks that start in this range."""
        first = (blocks := self.blocks(start, stop)).start
        end = blocks.stop
        return replace(
            self, starts=self.starts[first : end + 1], firsts=self.firsts[first : end + 1], tidy=self.tidy[first:end]
        )

    def picked(self, offsets: Array) -> Self:
        """One block of just these records, whose offsets then count from 0."""
        raise NotImplementedError

    def place(self, path: str, record: int, offset: int) -> Place:
        return Place(path, record, offset, self.unit)
