"""Records in memory, from which any can be taken."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.loaders.values import Frames, Held
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_JOINED_BYTES = 512 << 20  # well below what Arrow's offsets can count


def joined_batches(batches: Iterable[Any], least_bytes: int) -> Iterator[Any]:
    """Fewer and larger record batches."""
    waiting = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= least_bytes:
            yield pa.concat_batches(waiting)
            waiting = []
            size = 0
    if waiting:
        yield pa.concat_batches(waiting)


class ColumnPool:
    def __init__(self, batches: list[Any]) -> None:
        self._batches = batches
        self._firsts = arrays.offsets_of([batch.num_rows for batch in batches])

    def take(self, rows: Array) -> Any:
        if len(self._batches) == 1 or not len(rows):
            return arrays.take(self._batches[0], rows)
        order, groups = arrays.group_rows(np.searchsorted(self._firsts, rows, "right") - 1)
        parts = [arrays.take(self._batches[number], rows[order[at]] - self._firsts[number]) for number, at in groups]
        return arrays.take(pa.concat_batches(parts), np.argsort(order))


class FramePool:
    def __init__(self, pieces: list[Frames]) -> None:
        bases = arrays.offsets_of([len(piece.data) for piece in pieces])
        self._starts = np.concatenate([piece.starts + base for piece, base in zip(pieces, bases, strict=False)])
        self._data = arrays.concatenate([piece.data for piece in pieces])

    def take(self, rows: Array) -> Frames:
        return Frames(self._data, self._starts[rows])


def pool_of(pieces: list[Held]) -> ColumnPool | FramePool:
    if isinstance(pieces[0], Frames):
        return FramePool(pieces)
    return ColumnPool(pieces if len(pieces) == 1 else list(joined_batches(pieces, _JOINED_BYTES)))


def bytes_of(piece: Held) -> int:
    return len(piece.data) if isinstance(piece, Frames) else int(piece.nbytes)
