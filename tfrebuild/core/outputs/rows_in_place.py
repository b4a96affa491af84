"""Rows that keep their order need no spill files: the writer of their shard reads them from the input."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tfrebuild.core.engine.ledger.reading import rows_at
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.format import Rows
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage


def placed_rows(
    storage: Storage, files: Sequence[InputFile], stored: Rows, placements: Array, threads: int
) -> Iterator[tuple[Arrow, Array]]:
    """Arrays of rows, each with the rows in it that the next placements stand for. Threads read a few blocks ahead."""

    def read(file: InputFile, offsets: Array) -> list[tuple[Arrow, Array]]:
        return [(array, own) for array, _, own in rows_at(storage, file, Range(0), offsets, stored)]

    pending: deque[Future[list[tuple[Arrow, Array]]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, share in arrays.runs(placements["source"]):
            offsets = np.ascontiguousarray(placements["offset"][share])
            for _, at in arrays.runs(np.searchsorted(files[number].surveyed.firsts, offsets, "right")):
                pending.append(pool.submit(read, files[number], offsets[at]))
                if len(pending) > 2 * threads:
                    yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
