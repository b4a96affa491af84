"""Reads one stretch of an epoch, for readers that share a dataset and cannot talk to each other."""

import copy
import hashlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfrebuild.core.formats.batch import FRAME_OVERHEAD
from tfrebuild.core.formats.files import Range, changed
from tfrebuild.core.inputs.manifest import shards_of
from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_rows
from tfrebuild.loaders.pools import bytes_of, pool_of
from tfrebuild.loaders.values import Frames, Held, held_rows
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

_FILES_MIXED = 8
_COLUMNS_DIGESTED = 64
_DECODED_AT_ONCE = 256
_SHUFFLE_BYTES = 256 << 20


def _in_pieces(held: list[Held], rows: Array) -> Iterator[Held]:
    """These rows of all that is held, a few at a time."""
    if not len(rows):
        return iter(())
    pool = pool_of(held)
    return (pool.take(rows[first : first + _DECODED_AT_ONCE]) for first in range(0, len(rows), _DECODED_AT_ONCE))


def _bytes_in(held: Held) -> bytes:
    if not isinstance(held, Frames):
        return b"".join(value for column in held.columns[:_COLUMNS_DIGESTED] for value in row_bytes(column).to_pylist())
    last = held.starts[-1]
    end = last + int.from_bytes(held.data[last : last + 8].tobytes(), "little") + FRAME_OVERHEAD
    return held.data[held.starts[0] : end].tobytes()


class Shares:
    """An epoch is the files' records in a row. The filter runs once, here, and leaves a bit for each record."""

    def __init__(self, opened: Opened) -> None:
        self._reading = opened.source.read_options
        self._files = opened.source.dataset.files
        self._counts = np.array([opened.typed.records[file.path] for file in self._files], np.int64)
        self._passes: list[Array] | None = None
        if opened.rules.filter or opened.source.recover:
            masks = [[np.empty(0, bool)] for _ in self._files]
            for number, batch, rows in passing_rows(opened):
                masks[number].append(np.zeros(len(batch), bool))
                masks[number][-1][rows] = True
            self._counts = np.array([sum(map(np.count_nonzero, parts)) for parts in masks], np.int64)
            self._passes = [np.packbits(np.concatenate(parts)) for parts in masks]
        self.records = int(self._counts.sum())
        self._columns = opened.columns
        self.digest = self._digest(opened)

    def _digest(self, opened: Opened) -> str:
        """It tells this dataset from others, and stays the same if the files are copied to another place."""
        manifests = opened.source.dataset.manifests.values()
        checksums = [shard.get("crc32c") for manifest in manifests for _, shard in shards_of(manifest)]
        digest = hashlib.sha256(repr([self._counts.tolist(), [file.size for file in self._files], checksums]).encode())
        for passes in self._passes or ():
            digest.update(passes.data)
        for held in opened.first_records():
            digest.update(_bytes_in(held))
        return digest.hexdigest()[:32]

    def in_order(self, start: int, stop: int) -> Iterator[Held]:
        for stretch in self._stretches(np.arange(len(self._files)), start, stop):
            for held in stretch:
                yield from _in_pieces([held], np.arange(len(held)))

    def shuffled(self, start: int, stop: int, seed: list[int], buffer: int, skipped: int) -> Iterator[Held]:
        """`seed` orders the files and says where the epoch begins. A few files at a time fill the buffer.

        The first `skipped` records are read, since they decide what each buffer holds, but are not handed on.
        """
        shared = np.random.default_rng(seed)
        mixer = np.random.default_rng([*seed, start + 1])
        order = shared.permutation(len(self._files))
        shift = int(shared.integers(max(1, self.records)))
        waiting = deque(self._stretches(np.tile(order, 2), start + shift, stop + shift))
        mixed: deque[Iterator[Held]] = deque()
        held: list[Held] = []
        while waiting or mixed:
            while waiting and len(mixed) < _FILES_MIXED:
                mixed.append(waiting.popleft())
            stretch = mixed.popleft()
            if (piece := next(stretch, None)) is not None:
                mixed.append(stretch)
                held.append(piece)
            count = sum(map(len, held))
            is_full = count >= buffer if buffer else sum(map(bytes_of, held)) >= _SHUFFLE_BYTES
            if held and (is_full or not (waiting or mixed)):
                pieces = _in_pieces(held, mixer.permutation(count)[skipped:])
                skipped = max(0, skipped - count)
                held = []
                yield from pieces

    def _stretches(self, order: Array, start: int, stop: int) -> Iterator[Iterator[Held]]:
        bounds = arrays.offsets_of(self._counts[order]).tolist()
        # A forked process must not use its parent's connections, and a copy has none.
        storage = copy.copy(self._reading.storage)
        for number, first, end in zip(order.tolist(), bounds, bounds[1:], strict=False):
            if max(start, first) < min(stop, end):
                yield self._stretch(storage, number, max(start, first) - first, min(stop, end) - first)

    def _stretch(self, storage: Storage, number: int, start: int, stop: int) -> Iterator[Held]:
        """Of the records that pass in one file."""
        file = self._files[number]
        seen = 0
        passed = 0
        file.require_unchanged(storage)
        for batch in replace(self._reading, storage=storage).batches(file, Range(number), reuse=False):
            rows = np.arange(len(batch))
            if self._passes is not None:
                rows = np.flatnonzero(
                    np.unpackbits(self._passes[number][seen // 8 :], count=seen % 8 + len(batch))[seen % 8 :]
                )
            chosen = rows[max(0, start - passed) : stop - passed]
            if len(chosen):
                yield held_rows(self._columns, batch, chosen, file)
            seen = seen + len(batch)
            passed = passed + len(rows)
            if passed >= stop:
                return
        raise changed(file.path)
