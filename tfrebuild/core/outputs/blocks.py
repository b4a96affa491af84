"""Copies of records on their way to a shard, in blocks that each belong to one bucket of positions."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, blobs_in
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Block(Element):
    bucket: int | None  # None in the first of two rounds
    placements: Blob
    frames: Blob | None  # its own or its ledger's; None: the placements point into the input files
    columns: Blob | None  # computed values, which the placements point into by `row`
    ledger: Ledger | None = None  # with a row for each placement, if the writer reads the records from their parts


@dataclass(frozen=True)
class Copies:
    """What blocks hold, ready to be read."""

    placements: Array
    sources: _native.Sources | None
    columns: dict[str, Any]
    shared: Blob | None = None  # the frames, in place of `sources`, if every block is to point into them

    @classmethod
    def of(cls, blocks: list[Block], mapped: Callable[[Blob], Any] = Blob.mapped) -> "Copies":
        parts = [block.placements.get() for block in blocks]
        placements = np.concatenate([part.view(np.uint8) for part in parts]).view(_native.PLACEMENT)
        lengths = [len(part) for part in parts]
        sources = None
        columns = {}
        if frames := [mapped(block.frames) for block in blocks if block.frames]:
            placements["source"] = np.repeat(np.arange(len(parts)), lengths)
            sources = _native.Sources(frames)
        if tables := [block.columns.get(maps=True) for block in blocks if block.columns]:
            columns = {name: arrays.concatenate([table[name] for table in tables]) for name in tables[0]}
            first_rows = arrays.offsets_of([len(next(iter(table.values()))) for table in tables], np.uint32)
            placements["row"] += np.repeat(first_rows[:-1], lengths)
        return cls(placements, sources, columns)

    def columns_at(self, rows: Array) -> dict[str, Any]:
        return {name: taken(column, rows) for name, column in self.columns.items()}


def taken(column: Any, rows: Array) -> Any:
    """Without a shuffle the rows follow each other, and then nothing is copied."""
    run = arrays.as_run(rows)
    return column[run] if run else arrays.take(column, rows)


def read_windows(copies: Copies, batches: Iterable[tuple[Batch, slice]], size: int) -> Iterator[tuple[slice, Copies]]:
    """Holds about so many bytes of records at a time, and points their share of the placements into them."""
    held: list[Array] = []
    first = 0
    for batch, at in batches:
        placements = copies.placements[at]
        placements["source"] = len(held)
        placements["offset"] = batch.starts
        placements["size"] = batch.sizes
        placements["crc"] = batch.crcs
        held.append(batch.data)
        if at.stop == len(copies.placements) or sum(map(len, held)) >= size:
            yield slice(first, at.stop), replace(copies, sources=_native.Sources(held))
            held = []
            first = at.stop


def part_windows(copies: Copies, parts: Sequence[InputFile], numbers: Array) -> Iterator[tuple[slice, Copies]]:
    """Likewise where each placement points into the local part of this number, which serves as a spill file."""
    for number, at in arrays.runs(numbers):
        yield at, replace(copies, shared=Blob("|u1", parts[number].size, path=parts[number].path))


def in_windows(blocks: Iterable[Block], progress: Progress, tuning: Tuning) -> Iterator[Copies]:
    """The blocks of one group, about a bucket's worth at a time."""
    held = list[Block]()
    size = 0
    for block in (blocks := list(blocks) if tuning.frees_spill else blocks):
        progress.check()
        held.append(block)
        size += block.placements.size * 8 + sum(blob.size for blob in (block.frames, block.columns) if blob)
        if size >= tuning.bucket_bytes:
            yield Copies.of(held)
            held = []
            size = 0
    if held:
        yield Copies.of(held)
    if tuning.frees_spill:
        remove_spill(blocks)


def remove_spill(blocks: Iterable[Block]) -> None:
    """Of all the blocks of one bucket or group. Only where no bundle runs twice."""
    for path in {blob.path for block in blocks for blob in blobs_in(block) if blob.read_with and blob.path}:
        os.remove(path)


def spill_damaged() -> RebuildError:
    return RebuildError("records were damaged on their way through temporary storage.\nCheck the disk, and run again.")


class Packer:
    """Sorts copies into blocks: by bucket and keyed by shard, or in the first of two rounds by group of buckets."""

    def __init__(self, starts: Array, keys: Array, grouped: bool, purpose: str = "") -> None:
        """`starts` are the first positions of the buckets or of the groups, and `keys` those of their blocks.

        `purpose` keeps the spill files of one routing apart from those of another.
        """
        self._starts = starts
        self._keys = keys
        self._grouped = grouped
        self._purpose = purpose

    @classmethod
    def for_groups(cls, starts: Array, tasks: int, ledger: int, purpose: str = "") -> "Packer":
        """The second round needs no group whole, so each is shared among `tasks`, by the sending ledger."""
        return cls(starts, np.arange(len(starts)) * tasks + ledger % tasks, True, purpose)

    def pack(self, copies: Copies) -> Iterator[tuple[int, Block]]:
        order, groups = arrays.group_rows(np.searchsorted(self._starts[1:], copies.placements["position"], "right"))
        placements = copies.placements.take(order)
        if copies.sources is not None or copies.columns:
            # Copies of one record lie side by side here, and share its bytes.
            is_new = np.zeros(len(placements), bool)
            is_new[[at.start for _, at in groups]] = True
            for name in ("offset", "source", "row"):
                is_new[1:] |= np.diff(placements[name]) != 0
            # One pass over each column serves all the blocks, while that column is in the processor's cache.
            picked = copies.columns_at(placements["row"][is_new])
            done = 0
        for destination, at in groups:
            block_placements = placements[at]
            frames = copies.shared
            columns = None
            key = int(self._keys[destination])
            read_with = f"-{self._purpose}group{key}" if self._grouped else f"-{self._purpose}bucket{destination}"
            if copies.sources is not None or copies.columns:
                fresh = is_new[at]
                record = np.cumsum(fresh) - 1
            if copies.columns:
                rows = slice(done, done + int(record[-1]) + 1)
                done = rows.stop
                columns = replace(Blob.of({name: column[rows] for name, column in picked.items()}), read_with=read_with)
                block_placements["row"] = record
            if copies.sources is not None:
                offsets = arrays.offsets_of(block_placements["size"][fresh])
                data = np.empty(offsets[-1], np.uint8)
                if copies.sources.gather(block_placements[fresh], data) != len(offsets) - 1:
                    raise spill_damaged()
                block_placements["offset"] = offsets[record]
                frames = replace(Blob.of(data), read_with=read_with)
            yield key, Block(None if self._grouped else destination, Blob.of(block_placements), frames, columns)
