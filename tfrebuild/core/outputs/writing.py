"""One writer streams each shard's buckets in order. What it writes depends on neither blocks nor buckets."""

import errno
import math
import os
import tempfile
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrebuild.core.config.model import Output
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, Stage, blobs_in
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.execution.spill import Spill
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import ReadOptions
from tfrebuild.core.outputs.blocks import Block, Copies, remove_spill, spill_damaged, taken
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.passenger_rows import passenger_rows
from tfrebuild.core.outputs.record_writer import Checksummed, RecordWriter
from tfrebuild.core.outputs.row_writer import RowWriter
from tfrebuild.core.outputs.unmoved import Unmoved
from tfrebuild.core.plan.plan import Routes
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.direct import DirectWriter
from tfrebuild.storage.local import Storage, flush, is_url

# A disk may cache what it is given until a flush. Flushing a large shard at once keeps it busy beside the next one.
_LARGE_SHARD_BYTES = 64 << 20
_HELD_BYTES = 16 << 20


@dataclass(frozen=True)
class Shard(Element):
    number: int
    path: str  # where it is staged
    records: int
    size: int
    crc32c: str
    columns: tuple[str, ...]  # that its writer noted


@dataclass
class MappedInputs:
    """The files that all writers pick records from, each mapped once: the inputs, or the spilled chosen records."""

    files: list[InputFile]
    _sources: _native.Sources | None = None
    _spilled: dict[str, memoryview] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedInputs, (self.files,)

    def sources(self) -> _native.Sources:
        with self._lock:
            self._sources = self._sources or _native.Sources([_mapped(file) for file in self.files])
            return self._sources

    def frames(self, blob: Blob) -> Any:
        if blob.read_with or not blob.path:
            return blob.mapped()
        with self._lock:
            if blob.path not in self._spilled:
                whole: Any = _native.MappedFile(os.fsencode(blob.path), 0, os.path.getsize(blob.path), read_ahead=False)
                self._spilled[blob.path] = memoryview(whole)
            return self._spilled[blob.path][blob.offset : blob.offset + blob.size]


def _mapped(file: InputFile) -> _native.MappedFile:
    if not is_url(file.path):
        file.require_unchanged(Storage())
    try:
        return _native.MappedFile(os.fsencode(file.to_read.path), 0, file.to_read.size, read_ahead=False)
    except OSError as error:
        if error.errno == errno.ENOENT:
            raise changed(file.path) from None
        error.filename = file.path
        raise


@dataclass(frozen=True)
class Writer:
    destination: Destination
    output: Output
    inputs: MappedInputs
    tuning: Tuning
    read_options: ReadOptions | None  # of the scan, if records may still be in raw files
    flushes: bool  # because the commit, which otherwise does it, may run on another machine

    def write(
        self, number: int, blocks: Iterable[Block | Failure], progress: Progress, routes: Routes
    ) -> Shard | Failure:
        first, end = routes.layout.shard_starts()[number : number + 2].tolist()
        with ExitStack() as stack:
            buckets: dict[int, list[Block]] = defaultdict(list)
            spool = None
            held = 0
            arrived = 0
            for block in blocks:
                if isinstance(block, Failure):
                    return block
                # Blocks arrive in any order, so those that came through the runner wait on this worker's disk.
                for blob in blobs_in(block):
                    held += blob.size if blob.data is not None else 0
                    if held > _HELD_BYTES:
                        spool = spool or Spill(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrebuild-")))
                        spool.take(blob)
                buckets[block.bucket or 0].append(block)
                arrived += block.placements.size // _native.PLACEMENT.itemsize
            if arrived != end - first:
                raise _incomplete()
            # A bundle may run twice, so each attempt writes a file of its own.
            path = f"{self.destination.staging}/attempts/{number}-{uuid.uuid4().hex}"
            position = first
            raw = stack.enter_context(self.destination.storage.create(path))
            file = Checksummed(raw if self.destination.in_bucket else stack.enter_context(DirectWriter(raw.fileno())))
            shard = stack.enter_context(closing(self._shard_writer(file, routes, number >= routes.first_reject_shard)))
            for bucket_blocks, copies in self._opened([buckets[bucket] for bucket in sorted(buckets)]):
                placements = _in_order(copies.placements, position)
                if isinstance(shard, RowWriter) and bucket_blocks[0].ledger:
                    written = _write_from_parts(shard, bucket_blocks, routes)
                elif isinstance(shard, RowWriter):
                    written = self._write_rows(shard, copies, placements, routes)
                else:
                    written = self._write_records(shard, copies, placements, routes)
                for share in written:
                    progress.check((Stage.WRITE, number))
                    progress.count("bytes_written", int(placements["size"][share].sum()))
                    progress.count("records_written", share.stop - share.start)
                position += len(placements)
                if self.tuning.frees_spill:
                    remove_spill(bucket_blocks)
                del copies, written  # before the next bucket is read
            shard.flush()
        if (self.flushes or file.size >= _LARGE_SHARD_BYTES) and not is_url(path):
            flush(path)
        columns = sorted(shard.noted_columns()) if number < routes.first_reject_shard else []
        return Shard(number, path, end - first, file.size, file.crc32c, tuple(columns))

    def _opened(self, buckets: list[list[Block]]) -> Iterator[tuple[list[Block], Copies]]:
        """Mapping a bucket's frames starts their reads, so that is done while the bucket before is written."""
        opened: deque[tuple[list[Block], Copies]] = deque()
        for blocks in buckets:
            opened.append((blocks, Copies.of(blocks, self.inputs.frames)))
            if len(opened) > (blocks[0].frames is not None):
                yield opened.popleft()
        yield from opened

    def _shard_writer(self, file: Checksummed, routes: Routes, rejects: bool) -> RecordWriter | RowWriter:
        """Rejects are written as they were read."""
        if layout := routes.rejected_rows if rejects else routes.rows:
            return RowWriter(file, layout, self.output)
        output = Output.model_validate({"path": self.output.path}) if rejects else self.output
        resolved = Resolved(Fields("other")) if rejects else routes.resolved
        return RecordWriter(format_named(output.format).encoder(file, resolved.fields, output.codec), resolved)

    def _unmoved(self, routes: Routes) -> Unmoved:
        assert self.read_options is not None
        shards = routes.first_reject_shard
        # Many shards keep every core busy by themselves, and each further thread would hold memory of its own.
        threads = 0 if shards >= 4 * self.tuning.readers else math.ceil(self.tuning.readers / shards)
        return Unmoved(self.read_options, self.inputs.files, threads)

    def _write_records(self, shard: RecordWriter, copies: Copies, placements: Array, routes: Routes) -> Iterator[slice]:
        """Yields each share of the placements once it is written."""
        pieces: Iterable[tuple[_native.Sources, Array]]
        if copies.sources is None and self.tuning.readers:
            pieces = self._unmoved(routes).records(placements)
        else:
            pieces = [(copies.sources or self.inputs.sources(), placements)]
        done = 0
        for sources, rest in pieces:
            ends = arrays.offsets_of(rest["size"])
            while len(rest):
                count, target = shard.room_for(ends)
                if (copied := sources.gather(rest[:count], target)) < count:
                    number = placements["source"][done + copied]
                    raise spill_damaged() if copies.sources else changed(self.inputs.files[number].path)
                shard.filled(ends[: count + 1] - ends[0], copies.columns_at(rest["row"][:count]))
                yield slice(done, done + count)
                rest = rest[count:]
                ends = ends[count:]
                done += count

    def _write_rows(self, shard: RowWriter, copies: Copies, placements: Array, routes: Routes) -> Iterator[slice]:
        """Likewise. The rows are a column beside the placements, or else still in the input."""
        sources: Iterable[tuple[Arrow, Array]]
        if "rows" in copies.columns:
            sources = [(copies.columns["rows"], placements["row"])]
        else:
            assert routes.rows is not None
            sources = self._unmoved(routes).rows(placements, routes.rows.rows)
        beside = replace(copies, columns={name: column for name, column in copies.columns.items() if name != "rows"})
        done = 0
        for array, rows in sources:
            while len(rows):
                share = slice(done, done + min(shard.room, len(rows)))
                count = share.stop - done
                shard.add(beside.columns_at(placements["row"][share]) | {"rows": taken(array, rows[:count])})
                yield share
                rows = rows[count:]
                done = share.stop


def _write_from_parts(shard: RowWriter, blocks: list[Block], routes: Routes) -> Iterator[slice]:
    """Like `Writer._write_rows`, for blocks that each hold a run of positions."""
    done = 0
    for block in sorted(blocks, key=lambda block: block.placements.get()["position"][0]):
        assert block.ledger is not None and routes.rows is not None
        for columns, at in passenger_rows(
            block.ledger, np.arange(block.ledger.rows), routes.rows.rows, routes.resolved
        ):
            first = 0
            while count := min(shard.room, at.stop - at.start - first):
                shard.add({name: column.slice(first, count) for name, column in columns.items()})
                yield slice(done, done + count)
                first += count
                done += count


def _in_order(placements: Array, first: int) -> Array:
    """Of a bucket that starts at this position."""
    order = np.full(len(placements), -1)
    positions = placements["position"] - first
    if positions.min() < 0 or positions.max() >= len(order):
        raise _incomplete()
    order[positions] = np.arange(len(order))
    if order.min() < 0:
        raise _incomplete()
    return placements.take(order)


def _incomplete() -> RebuildError:
    return RebuildError(
        "a shard did not get the records that were planned.\nDoes a function of yours give different results each time?"
    )
