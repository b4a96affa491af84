"""The second pass: gives each copy its position, and sends it towards the writer of its shard. It evaluates nothing."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import READING_COLUMNS, Ledger
from tfrebuild.core.engine.ledger.reading import ComputedFeatures, stored_batches, stored_rows
from tfrebuild.core.engine.selection.rejects import is_reject
from tfrebuild.core.engine.selection.seeds import shuffled, step_seed
from tfrebuild.core.engine.selection.serialized import written_weights
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.outputs.blocks import Block, Copies, Packer, in_windows, part_windows, read_windows, spill_damaged
from tfrebuild.core.outputs.passenger_rows import passenger_rows
from tfrebuild.core.plan.layout import Layout
from tfrebuild.core.plan.plan import Routes
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import drop_from_cache, is_url

_MOST_BLOCKS = 1 << 17


def needs_two_rounds(tuning: Tuning, buckets: float, ledgers: float) -> bool:
    """Two rounds keep the fan-out low, and so the blocks large."""
    return buckets > tuning.fan_out and ledgers > math.isqrt(tuning.fan_out)


@dataclass(frozen=True)
class Router:
    seed: int
    tuning: Tuning
    has_second_round: bool  # in the graph; whether it is taken depends on the plan

    def route(self, ledger: Ledger, progress: Progress, routes: Routes) -> Iterator[tuple[int, Block]]:
        if not ledger.has_records:
            return
        # A group's blocks must all have the same columns, and rejects have none.
        relayed = (
            self.has_second_round
            and not is_reject(ledger.splits[0])
            and needs_two_rounds(self.tuning, routes.layout.bucket_count, len(routes.first_slots))
        )
        placer = _Placer(self, ledger, routes)
        windows: Iterable[tuple[slice, Copies]]
        layout = routes.rejected_rows if is_reject(ledger.splits[0]) else routes.rows
        columns = {} if layout and ledger.has_passengers else _columns(ledger, placer.rows, routes)
        if layout:
            placer.records["size"] = layout.rows.row_size
        if layout and ledger.has_passengers and self._leaves_in_parts(ledger, routes):
            yield from _blocks_of_parts(ledger, placer, routes)
            return
        is_unmoved = self._leaves_unmoved(ledger, routes)
        # Other splits' blocks hold their records, and a group's blocks must be alike.
        relayed = relayed and not is_unmoved
        in_place = is_unmoved or (self.tuning.in_place and not layout)
        copies = Copies(placer.records, None, columns)
        if in_place:
            windows = [(slice(0, len(placer.rows)), copies)]
        elif layout and ledger.has_passengers:
            windows = self._passenger_windows(ledger, placer, layout.rows, routes.resolved)
        elif layout:
            windows = self._row_windows(ledger, placer, columns, layout.rows)
        elif self._stays_cached(placer, routes, relayed):
            blocks = len(ledger.parts) * len(routes.first_slots) * routes.layout.bucket_count
            in_parts = 0 < blocks <= _MOST_BLOCKS // 8 and not (is_url(ledger.parts[0].path) or ledger.has_passengers)
            if in_parts:
                windows = part_windows(copies, ledger.parts, ledger["part"][placer.rows])
            else:
                windows = self._shared_windows(ledger, placer, columns)
            relayed = False
        else:
            batches = ((batch.select(rows), at) for batch, at, rows in stored_batches(ledger, placer.rows))
            windows = read_windows(copies, batches, self.tuning.bucket_bytes // 2)
        packer = self._to_groups(routes.layout, ledger) if relayed else Packer(*routes.layout.buckets(), grouped=False)
        for rows, window in windows:
            for placements in placer.copies(rows):
                progress.check((Stage.ROUTE, ledger.unit.number))
                yield from packer.pack(replace(window, placements=placements))
                progress.count("bytes_moved", int(placements["size"].sum()))
            del window  # before the next is read
        if self.tuning.beyond_cache and not in_place and not (ledger.frames or ledger.parts):
            for span in ledger.unit.ranges:
                drop_from_cache(ledger.unit.files[span.file].to_read.path, span.start, span.stop)

    def positions(self, ledger: Ledger, wanted: Array, routes: Routes) -> Iterator[tuple[Array, Array]]:
        """For `why`: a row and a position for each copy of the rows that are marked as `wanted`."""
        found = np.flatnonzero(wanted[ledger.rows_in()])
        if len(found):
            placer = _Placer(self, ledger, routes)
            for placements in placer.copies(slice(found[0], found[-1] + 1)):
                rows = placer.rows[placements["row"]]
                yield rows[wanted[rows]], placements["position"][wanted[rows]]

    def repack(self, blocks: Iterable[Block], progress: Progress, routes: Routes) -> Iterator[tuple[int, Block]]:
        """The second round, for the blocks of one group of buckets."""
        packer = Packer(*routes.layout.buckets(), grouped=False)
        for copies in in_windows(blocks, progress, self.tuning):
            yield from packer.pack(copies)

    def _leaves_unmoved(self, ledger: Ledger, routes: Routes) -> bool:
        """Whether writers can read the ledger's records from the input themselves."""
        is_shuffled = any(split.shuffled for split in routes.layout.splits if split.name in ledger.splits)
        return bool(self.tuning.readers) and (self.tuning.picks or not is_shuffled) and not is_reject(ledger.splits[0])

    def _leaves_in_parts(self, ledger: Ledger, routes: Routes) -> bool:
        """Likewise from local parts. No split may be shuffled, since a bucket's blocks must be alike."""
        is_local = bool(self.tuning.cache_bytes and ledger.parts) and not is_url(ledger.parts[0].path)
        return is_local and not any(split.shuffled for split in routes.layout.splits)

    def _to_groups(self, layout: Layout, ledger: Ledger) -> Packer:
        starts = layout.buckets()[0][:: layout.buckets_per_group()]
        tasks = self.tuning.relay_tasks(sum(split.size for split in layout.splits) / len(starts))
        return Packer.for_groups(starts, tasks, ledger.unit.number)

    def _stays_cached(self, placer: "_Placer", routes: Routes, relayed: bool) -> bool:
        """Whether the ledger's share of the page cache holds its chosen records, for writers to pick at random."""
        ledgers = len(routes.first_slots)
        if relayed and ledgers * routes.layout.bucket_count > _MOST_BLOCKS:
            return False
        return int(placer.records["size"].sum()) * ledgers <= self.tuning.cache_bytes

    def _shared_windows(
        self, ledger: Ledger, placer: "_Placer", columns: dict[str, Any]
    ) -> Iterator[tuple[slice, Copies]]:
        """Spills each chosen record once, however many copies it gets, and points the placements at it."""
        records = placer.records
        offsets = arrays.offsets_of(placer.records["size"])
        first = 0
        data = np.empty(0, np.uint8)
        for batch, at, rows in stored_batches(ledger, placer.rows, reuse=True):
            start, end = offsets[[at.start, at.stop]] - offsets[first]
            if end > len(data):
                if start:
                    yield slice(first, at.start), Copies(records, None, columns, Blob.of(data[:start]))
                first, start, end = at.start, 0, end - start
                data = np.empty(max(end, min(self.tuning.bucket_bytes, offsets[-1] - offsets[first])), np.uint8)
            records["source"][at] = 0
            records["offset"][at] = batch.starts[rows]
            if _native.Sources([batch.data]).gather(records[at], data[start:end]) != len(rows):
                raise spill_damaged()
            records["offset"][at] = offsets[at] - offsets[first]
        yield slice(first, len(records)), Copies(records, None, columns, Blob.of(data[:end]))

    def _row_windows(
        self, ledger: Ledger, placer: "_Placer", columns: dict[str, Any], stored: Rows
    ) -> Iterator[tuple[slice, Copies]]:
        """Like `read_windows`, where the rows are themselves a column beside the placements."""
        held: list[Arrow] = []
        first = 0
        for array, at, rows in stored_rows(ledger, placer.rows, stored):
            placer.records["row"][at] = rows + sum(map(len, held))
            held.append(array)
            if at.stop == len(placer.rows) or sum(each.nbytes for each in held) >= self.tuning.bucket_bytes // 4:
                window = slice(first, at.stop)
                rows = arrays.concatenate(held)
                held = []
                first = at.stop
                indexes = placer.records["row"][window]
                if columns:  # copies of one row may have been given different values, so each gets a row of its own
                    rows = arrays.take(rows, indexes)
                    placer.records["row"][window] = np.arange(len(indexes))
                beside = {name: column[window] for name, column in columns.items()} | {"rows": rows}
                yield window, Copies(placer.records, None, beside)

    def _passenger_windows(
        self, ledger: Ledger, placer: "_Placer", stored: Rows, resolved: Resolved
    ) -> Iterator[tuple[slice, Copies]]:
        """The same, where the rows are the passengers."""
        held: list[dict[str, Arrow]] = []
        first = 0
        for read, at in passenger_rows(ledger, placer.rows, stored, resolved):
            held.append(read)
            if at.stop == len(placer.rows) or (at.stop - first) * stored.row_size >= self.tuning.bucket_bytes // 2:
                placer.records["row"][first : at.stop] = np.arange(at.stop - first)
                columns = {name: arrays.concatenate([each.pop(name) for each in held]) for name in list(held[0])}
                yield slice(first, at.stop), Copies(placer.records, None, columns)
                held = []
                first = at.stop


def _blocks_of_parts(ledger: Ledger, placer: "_Placer", routes: Routes) -> Iterator[tuple[int, Block]]:
    """Each has a ledger of just its copies, by which the writer reads them."""
    packer = Packer(*routes.layout.buckets(), grouped=False)
    bare = ledger.bare()
    for placements in placer.copies(slice(0, len(placer.rows))):
        for key, block in packer.pack(Copies(placements, None, {})):
            rows = placer.rows[block.placements.get()["row"]]
            yield key, replace(block, ledger=bare.taken(rows, READING_COLUMNS))


def _columns(ledger: Ledger, rows: Array, routes: Routes) -> dict[str, Any]:
    """What the writer needs beside these records."""
    if is_reject(ledger.splits[0]):
        return {}
    computed = ComputedFeatures(ledger, rows).batch(slice(None))
    columns = {} if computed is None else {"computed": computed.frames()}
    return columns | ({"written_weight": written_weights(ledger)[rows]} if routes.resolved.weight_name else {})


class _Placer:
    """The copies of a split are numbered in input order. A seeded permutation turns that slot into a position."""

    def __init__(self, router: Router, ledger: Ledger, routes: Routes) -> None:
        self._router = router
        self._layout = routes.layout
        rows = ledger.rows_in()
        self._copies = ledger.copies_of(rows)
        self.rows = rows
        self.records = np.empty(len(rows), _native.PLACEMENT)
        for field, column in (("source", "file"), ("offset", "offset"), ("size", "size"), ("crc", "crc")):
            self.records[field] = ledger[column][rows]
        self.records["row"] = np.arange(len(rows))
        self._bases = routes.layout.first_positions()
        self._ends = np.cumsum(self._copies)
        # For now, `position` is where the record's first copy would go without a shuffle.
        self._splits = [name for name, _ in ledger.by_split(rows)]
        for name, at in ledger.by_split(rows):
            copies_before = arrays.offsets_of(self._copies[at])[:-1]
            self.records["position"][at] = copies_before + self._bases[name] + routes.first_slots[ledger.id][name]

    def copies(self, rows: slice) -> Iterator[Array]:
        """A placement for every copy of these records, in pieces of bounded size."""
        last = int(self._ends[rows.stop - 1])
        for first in range(
            int(self._ends[rows.start] - self._copies[rows.start]), last, self._router.tuning.bucket_records
        ):
            end = min(last, first + self._router.tuning.bucket_records)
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
                end = base + split.records
                in_split = slice(None) if len(self._splits) == 1 else (positions >= base) & (positions < end)
                seed = step_seed(self._router.seed, "shuffle", split.name)
                positions[in_split] = base + shuffled(positions[in_split] - base, split.records, seed)
        return positions
