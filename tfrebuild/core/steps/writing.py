"""One writer streams each shard's buckets in order. What it writes depends on neither blocks nor buckets."""

import errno
import os
import tempfile
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.files import changed
from tfrebuild.core.job import Job
from tfrebuild.core.outputs.commit import WrittenShard, staging_folder
from tfrebuild.core.outputs.shards import ShardWriter, open_shard
from tfrebuild.core.schema.resolve import Resolved
from tfrebuild.core.steps.step import FINISH, Message
from tfrebuild.core.workspace import Ref, Workspace
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import is_url

WRITE = "write"
_mapping = threading.Lock()


@dataclass(frozen=True)
class ShardOrder:
    first_position: int
    records: int
    resolved: Resolved


@dataclass(frozen=True, slots=True)
class Block:
    bucket: int
    placements: Ref
    frames: Ref | None  # None: the placements point into the input files

    @staticmethod
    def opened(blocks: list["Block"]) -> tuple[Array, _native.Sources | None]:
        parts = [block.placements.get() for block in blocks]
        placements = np.concatenate([part.view(np.uint8) for part in parts]).view(_native.PLACEMENT)
        if blocks[0].frames is None:
            return placements, None
        placements["source"] = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return placements, _native.Sources([block.frames.mapped() for block in blocks if block.frames])


def spill_damaged() -> RebuildError:
    return RebuildError("records were damaged on their way through temporary storage.\nCheck the disk, and run again.")


def write(job: Job, work: Workspace, shard: int, inbox: Iterable[Any]) -> Iterator[Message]:
    with ExitStack() as stack:
        # Blocks arrive in any order, so those that came through the runner wait on this worker's disk.
        spool = work if work.spill else Workspace(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrebuild-")))
        order, buckets = None, defaultdict(list)
        for message in inbox:
            if isinstance(message, ShardOrder):
                order = message
            else:
                frames = message.frames and spool.adopt(message.frames)
                buckets[message.bucket].append(
                    replace(message, placements=spool.adopt(message.placements), frames=frames)
                )
        arrived = (
            sum(block.placements.size for blocks in buckets.values() for block in blocks) // _native.PLACEMENT.itemsize
        )
        if order is None or arrived != order.records:
            raise _incomplete()
        # A bundle may run twice, so each attempt writes a file of its own.
        path = f"{staging_folder(job)}/attempts/{shard}-{uuid.uuid4().hex}"
        with open_shard(job, path, order.resolved) as writer:
            position = order.first_position
            for bucket in sorted(buckets):
                position += _write_bucket(job, work, writer, buckets[bucket], position)
        if not is_url(path):
            work.flush_soon(path)
        if work.spill is None:  # the commit may run on another machine
            work.wait_for_flushes()
        yield FINISH, WrittenShard(shard, path, order.records, writer.size, writer.crc32c)


def _incomplete() -> RebuildError:
    return RebuildError(
        "a shard did not get the records that were planned.\nDoes a function of yours give different results each time?"
    )


def _write_bucket(job: Job, work: Workspace, writer: ShardWriter, blocks: list[Block], first: int) -> int:
    placements, spilled = Block.opened(blocks)
    sources = spilled or _mapped_inputs(job, work)
    order = np.full(len(placements), -1)
    positions = placements["position"] - first
    if positions.min() < 0 or positions.max() >= len(order):
        raise _incomplete()
    order[positions] = np.arange(len(order))
    if order.min() < 0:
        raise _incomplete()
    placements = placements.take(order)
    ends, done = arrays.offsets_of(placements["size"]), 0
    while done < len(placements):
        work.check()
        count, target = writer.room_for(ends[done:])
        copied = sources.gather(placements[done : done + count], target)
        if copied < count:
            raise spill_damaged() if spilled else changed(job.source.paths[placements["source"][done + copied]])
        writer.filled(ends[done : done + count + 1] - ends[done], placements["weight"][done : done + count])
        work.count("bytes_written", len(target))
        work.count("records_written", count)
        done += count
    return done


def _mapped_inputs(job: Job, work: Workspace) -> _native.Sources:
    with _mapping:
        if "inputs" not in work.cache:
            mapped = []
            for file in job.source.dataset.files:
                file.require_unchanged(job.source.storage)
                try:
                    mapped.append(_native.MappedFile(os.fsencode(file.path), 0, file.size, read_ahead=False))
                except OSError as error:
                    if error.errno == errno.ENOENT:
                        raise changed(file.path) from None
                    error.filename = file.path
                    raise
            work.cache["inputs"] = _native.Sources(mapped)
    sources: _native.Sources = work.cache["inputs"]
    return sources
