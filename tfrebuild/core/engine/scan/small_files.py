"""Joins small files into batches of the usual size, since evaluating a rule has a fixed cost for each batch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.native.arrays import Array, offsets_of

_FEWEST_FILES = 8


class NotAlike(Exception):
    """The files must be scanned one by one after all: one is damaged, or they disagree in a type."""


@dataclass(frozen=True)
class JoinedFiles(Batch):
    files: tuple[tuple[int, int], ...] = ()  # each one's number, and how many records it has

    @classmethod
    def of(cls, parts: list[tuple[int, Batch]]) -> "JoinedFiles":
        counts: dict[int, int] = {}
        for number, batch in parts:
            counts[number] = counts.get(number, 0) + len(batch)
        data, starts, sizes, crcs, offsets = (
            np.concatenate([getattr(batch, name) for _, batch in parts])
            for name in ("data", "starts", "sizes", "crcs", "offsets")
        )
        bases = offsets_of([len(batch.data) for _, batch in parts])[:-1]
        starts += np.repeat(bases, [len(batch) for _, batch in parts])
        return cls(data, starts, sizes, crcs, offsets, files=tuple(counts.items()))

    def files_and_records(self, rows: Array) -> tuple[Array, Array]:
        numbers, counts = np.array(self.files).T
        firsts = offsets_of(counts)
        file_indices = np.searchsorted(firsts, rows, "right") - 1
        return numbers[file_indices].astype(np.uint32), rows - firsts[file_indices]


def has_small_files(unit: Unit) -> bool:
    """A columnar file's batches carry more than frames, and are not joined."""
    files = unit.files.values()
    return len(files) >= _FEWEST_FILES and all(f.format == "tfrecord" and f.unpacked_size < BATCH_BYTES for f in files)


def joined_files(read_options: ReadOptions, unit: Unit) -> Iterator[JoinedFiles]:
    parts: list[tuple[int, Batch]] = []
    size = 0
    for span in unit.ranges:
        for item in read_options.reader(unit.files[span.file], span, reuse=False):
            if isinstance(item, Damage) or size > 8 * BATCH_BYTES:  # a compressed file may not be small after all
                raise NotAlike
            parts.append((span.file, item))
            size += len(item.data)
        if size >= BATCH_BYTES:
            yield JoinedFiles.of(parts)
            parts = []
            size = 0
    if parts:
        yield JoinedFiles.of(parts)
