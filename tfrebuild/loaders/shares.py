"""Reads one stretch of an epoch, for readers that share a dataset and cannot talk to each other."""

import copy
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import Range, changed
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_rows
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

_FILES_MIXED = 8
_SHUFFLE_BYTES = 256 << 20


class Shares:
    """An epoch is the files' records in a row. The filter runs once, here, and leaves a bit for each record."""

    def __init__(self, opened: Opened) -> None:
        self._reading, self._files = opened.source.read_options, opened.source.dataset.files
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

    def in_order(self, start: int, stop: int) -> Iterator[tuple[Array, Array]]:
        """Framed records, and their starts."""
        for stretch in self._stretches(np.arange(len(self._files)), start, stop):
            yield from ((batch.data, batch.starts) for batch in stretch)

    def shuffled(self, start: int, stop: int, seed: list[int], buffer: int) -> Iterator[tuple[Array, Array]]:
        """`seed` orders the files and says where the epoch begins. A few files at a time fill the buffer."""
        shared, own = np.random.default_rng(seed), np.random.default_rng([*seed, start + 1])
        order, shift = shared.permutation(len(self._files)), int(shared.integers(max(1, self.records)))
        waiting = deque(self._stretches(np.tile(order, 2), start + shift, stop + shift))
        mixed: deque[Iterator[Batch]] = deque()
        held: list[Batch] = []
        while waiting or mixed:
            while waiting and len(mixed) < _FILES_MIXED:
                mixed.append(waiting.popleft())
            stretch = mixed.popleft()
            if (batch := next(stretch, None)) is not None:
                mixed.append(stretch)
                held.append(batch)
            full = sum(map(len, held)) >= buffer if buffer else sum(len(each.data) for each in held) >= _SHUFFLE_BYTES
            if held and (full or not (waiting or mixed)):
                bases = arrays.offsets_of([len(each.data) for each in held])
                starts = np.concatenate([each.starts + base for each, base in zip(held, bases, strict=False)])
                data, held = np.concatenate([each.data for each in held]), []
                yield data, own.permutation(starts)

    def _stretches(self, order: Array, start: int, stop: int) -> Iterator[Iterator[Batch]]:
        bounds = arrays.offsets_of(self._counts[order]).tolist()
        # A forked process must not use its parent's connections, and a copy has none.
        storage = copy.copy(self._reading.storage)
        for number, first, end in zip(order.tolist(), bounds, bounds[1:], strict=False):
            if max(start, first) < min(stop, end):
                yield self._stretch(storage, number, max(start, first) - first, min(stop, end) - first)

    def _stretch(self, storage: Storage, number: int, start: int, stop: int) -> Iterator[Batch]:
        """Of the records that pass in one file."""
        file, seen, passed = self._files[number], 0, 0
        file.require_unchanged(storage)
        for batch in replace(self._reading, storage=storage).batches(file, Range(number), reuse=False):
            rows = np.arange(len(batch))
            if self._passes is not None:
                rows = np.flatnonzero(
                    np.unpackbits(self._passes[number][seen // 8 :], count=seen % 8 + len(batch))[seen % 8 :]
                )
            if len(own := rows[max(0, start - passed) : stop - passed]):
                yield batch.select(own)
            seen, passed = seen + len(batch), passed + len(rows)
            if passed >= stop:
                return
        raise changed(file.path)
