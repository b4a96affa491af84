"""The second pass: gives each copy its position, and sends it towards the writer of its shard. It evaluates nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.errors import DamageError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import changed
from tfrebuild.core.job import Job
from tfrebuild.core.plan.layout import Layout
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.seeds import shuffled, step_seed
from tfrebuild.core.steps.step import FINISH, Message, Step, of_type
from tfrebuild.core.steps.tally import ROUTE, copies_of
from tfrebuild.core.steps.writing import WRITE, Block, spill_damaged
from tfrebuild.core.workspace import Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_REPACK = "repack"


@dataclass(frozen=True)
class Slots:
    layout: Layout
    first: dict[str, int]  # per split, how many copies earlier units have


@dataclass(frozen=True)
class _Relay:
    layout: Layout
    block: Block


@dataclass(frozen=True)
class Moving:
    two_rounds: bool  # keeps the fan-out low, and so the blocks large

    def steps(self) -> list[Step]:
        return [Step(ROUTE, self._route, FINISH), *([Step(_REPACK, self._repack, FINISH)] if self.two_rounds else [])]

    def _route(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        inbox = list(inbox)
        for ledger, slots in zip(of_type(Ledger, inbox), of_type(Slots, inbox), strict=False):
            placer, packer = _Placer(job, ledger, slots), _Packer(work, slots.layout, self.two_rounds)
            if job.tuning.in_place:
                windows: Iterable[tuple[slice, Any]] = [(slice(0, len(placer.records)), None)]
            elif "frames" in ledger:
                windows = [(slice(0, len(placer.records)), _native.Sources([ledger["frames"]]))]
            else:
                windows = _read_again(job, work, ledger, placer.records)
            for rows, sources in windows:
                for placements in placer.copies(rows):
                    work.check()
                    yield from packer.pack(placements, sources)
                    work.count("bytes_moved", int(placements["size"].sum()))
                del sources  # before the next window is read

    def _repack(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        held: list[Block] = []
        size, packer = 0, None
        for relay in inbox:
            work.check()
            packer = packer or _Packer(work, relay.layout, False)
            held.append(relay.block)
            size += relay.block.placements.size * 8 + (relay.block.frames.size if relay.block.frames else 0)
            if size >= job.tuning.bucket_bytes:
                yield from packer.pack(*Block.opened(held))
                held, size = [], 0
        if packer and held:
            yield from packer.pack(*Block.opened(held))


class _Placer:
    """The copies of a split are numbered in input order. A seeded permutation turns that slot into a position."""

    def __init__(self, job: Job, ledger: Ledger, slots: Slots) -> None:
        self._job, self._layout = job, slots.layout
        rows = ledger.rows_in()
        copies = copies_of(ledger, rows)
        rows, self._copies = rows[copies > 0], copies[copies > 0]
        self.records = np.empty(len(rows), _native.PLACEMENT)
        for field, column in (("source", "file"), ("offset", "offset"), ("size", "size"), ("crc", "crc")):
            self.records[field] = ledger[column][rows]
        self.records["weight"] = ledger["written_weight"][rows] if "written_weight" in ledger else 1
        self._bases = slots.layout.first_positions()
        self._ends = np.cumsum(self._copies)
        # For now, `position` is where the record's first copy would go without a shuffle.
        self._splits = [name for name, _ in ledger.by_split(rows)]
        for name, at in ledger.by_split(rows):
            self.records["position"][at] = (
                arrays.offsets_of(self._copies[at])[:-1] + self._bases[name] + slots.first[name]
            )

    def copies(self, rows: slice) -> Iterator[Array]:
        """A placement for every copy of these records, in pieces of bounded size."""
        last = int(self._ends[rows.stop - 1])
        for first in range(
            int(self._ends[rows.start] - self._copies[rows.start]), last, self._job.tuning.bucket_records
        ):
            end = min(last, first + self._job.tuning.bucket_records)
            low, high = np.searchsorted(self._ends, [first, end - 1], "right")
            ends = self._ends[low : high + 1]
            starts = ends - self._copies[low : high + 1]
            counts = np.minimum(ends, end) - np.maximum(starts, first)
            placements = self.records.take(np.repeat(np.arange(low, high + 1), counts))
            placements["position"] = self._shuffled(
                placements["position"] + np.arange(first, end) - np.repeat(starts, counts)
            )
            yield placements

    def _shuffled(self, positions: Array) -> Array:
        for split in self._layout.splits:
            if split.shuffled and split.name in self._splits:
                base = self._bases[split.name]
                own = (
                    slice(None) if len(self._splits) == 1 else (positions >= base) & (positions < base + split.records)
                )
                seed = step_seed(self._job.config.seed, "shuffle", split.name)
                positions[own] = base + shuffled(positions[own] - base, split.records, seed)
        return positions


def _read_again(job: Job, work: Workspace, ledger: Ledger, records: Array) -> Iterator[tuple[slice, _native.Sources]]:
    """Reads the unit in windows, and points `records` into the window that holds them."""
    held: list[Batch] = []
    first = done = 0
    files, offsets = records["source"].copy(), records["offset"].copy()
    for span in ledger.ranges:
        file, end = job.source.dataset.files[span.file], int(np.searchsorted(files, span.file, "right"))
        file.require_unchanged(job.source.storage)
        try:
            for batch in job.source.batches(span, reuse=False) if done < end else ():
                work.check()
                at = slice(done, done + int(np.searchsorted(offsets[done:end], batch.offsets[-1], "right")))
                rows = np.searchsorted(batch.offsets, offsets[at])
                if not all(
                    np.array_equal(now[rows], then)
                    for now, then in ((batch.crcs, records["crc"][at]), (batch.sizes, records["size"][at]))
                ):
                    raise changed(file.path)
                if len(rows):
                    records["source"][at], records["offset"][at], done = len(held), batch.starts[rows], at.stop
                    held.append(batch)
                if sum(len(batch.data) for batch in held) >= job.tuning.bucket_bytes:
                    yield slice(first, done), _native.Sources([batch.data for batch in held])
                    held, first = [], done
                if done == end:
                    break
        except DamageError:
            raise changed(file.path) from None
        if done != end:
            raise changed(file.path)
    if held:
        yield slice(first, done), _native.Sources([batch.data for batch in held])


class _Packer:
    """Sorts placements into blocks by bucket, or in the first of two rounds by group of buckets."""

    def __init__(self, work: Workspace, layout: Layout, grouped: bool) -> None:
        self._work, self._layout, self._grouped = work, layout, grouped
        starts, self._shards = layout.buckets()
        self._starts = starts[:: layout.buckets_per_group()] if grouped else starts

    def pack(self, placements: Array, sources: _native.Sources | None) -> Iterator[Message]:
        order, groups = arrays.group_rows(np.searchsorted(self._starts[1:], placements["position"], "right"))
        placements = placements.take(order)
        for destination, at in groups:
            own, frames = placements[at], None
            if sources is not None:
                # Copies of one record lie side by side here, and share its bytes.
                fresh = np.append(True, (np.diff(own["offset"]) != 0) | (np.diff(own["source"]) != 0))
                offsets = arrays.offsets_of(own["size"][fresh])
                data = np.empty(offsets[-1], np.uint8)
                if sources.gather(own[fresh], data) != len(offsets) - 1:
                    raise spill_damaged()
                own["offset"], frames = offsets[np.cumsum(fresh) - 1], self._work.put(data)
            block = Block(destination, self._work.put(own), frames)
            if self._grouped:
                yield (_REPACK, destination), _Relay(self._layout, block)
            else:
                yield (WRITE, int(self._shards[destination])), block
