"""Raw records need no spill files if they keep their order, or are files: their shard's writer reads them itself."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tfrebuild.core.engine.ledger.reading import batches_at, rows_at
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.inputs.source import ReadOptions
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_T = TypeVar("_T")
_PICKED_BYTES = 4 << 20
_PICKED_RECORDS = 256


@dataclass(frozen=True)
class Unmoved:
    """Reads what placements point to, a block of the input at a time. They ascend, unless the file `can_pick`."""

    options: ReadOptions
    files: Sequence[InputFile]
    threads: int  # that read a few blocks ahead, if any

    def rows(self, placements: Array, stored: Rows) -> Iterator[tuple[Arrow, Array]]:
        """Arrays of rows, each with the rows in it that the next placements stand for."""

        def read(file: InputFile, block_placements: Array) -> list[tuple[Arrow, Array]]:
            offsets = np.ascontiguousarray(block_placements["offset"])
            found = rows_at(self.options.storage, file, Range(0), offsets, stored)
            return [(array, rows) for array, _, rows in found]

        return self._by_block(placements, read)

    def records(self, placements: Array) -> Iterator[tuple[_native.Sources, Array]]:
        """Batches of records, each with the next placements, which now point into it."""

        def read(file: InputFile, block_placements: Array) -> list[tuple[_native.Sources, Array]]:
            file.require_unchanged(self.options.storage)
            block_placements = block_placements.copy()
            places = [block_placements[name].copy() for name in ("source", "offset", "size", "crc")]
            found = []
            share = slice(0, len(block_placements))
            for batch, at, rows in batches_at(self.options, file, Range(0), places, share, reuse=False):
                block_placements["source"][at] = 0
                block_placements["offset"][at] = batch.starts[rows]
                found.append((_native.Sources([batch.data]), block_placements[at]))
            return found

        return self._by_block(placements, read)

    def _by_block(self, placements: Array, read: Callable[[InputFile, Array], list[_T]]) -> Iterator[_T]:
        if not self.threads:
            for file, block_placements in self._blocks(placements):
                yield from read(file, block_placements)
            return
        pending: deque[Future[list[_T]]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for file, block_placements in self._blocks(placements):
                pending.append(pool.submit(read, file, block_placements))
                if len(pending) > 2 * self.threads:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def _blocks(self, placements: Array) -> Iterator[tuple[InputFile, Array]]:
        for number, share in arrays.runs(placements["source"]):
            file = self.files[number]
            file_placements = placements[share]
            if file.surveyed.can_pick:
                yield from _picked(file, file_placements)
                continue
            for _, at in arrays.runs(np.searchsorted(file.surveyed.firsts, file_placements["offset"], "right")):
                yield file, file_placements[at]


def _picked(file: InputFile, placements: Array) -> Iterator[tuple[InputFile, Array]]:
    """A few placements at a time, which then point into a file of just their records."""
    for at in arrays.slices(np.maximum(placements["size"], _PICKED_BYTES // _PICKED_RECORDS), _PICKED_BYTES):
        few = placements[at].copy()
        contents = file.surveyed.picked(few["offset"].astype(np.int64))
        few["offset"] = np.arange(len(few))
        yield replace(file, contents=contents), few
