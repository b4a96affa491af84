"""Fetches the records of a local dataset by number. An index pickles, and opens its files anew in each process."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.outputs.writing import MappedInputs
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_records, passing_rows
from tfrebuild.loaders.pools import ColumnPool, joined_batches
from tfrebuild.loaders.values import Frames
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage, is_on_disk, is_url

_OPEN_FILES = 256
_UNPACKED_BATCH_BYTES = 64 << 20


def require_random_access(files: list[InputFile]) -> None:
    for file in files:
        if is_url(file.path) or file.compression != "none":
            why = "is not on this machine" if is_url(file.path) else f"is compressed as a whole ({file.compression})"
            raise ConfigError(
                f"{file.path} {why}, so its records cannot be fetched by number.\n"
                "Use RecordStream, or make a plain local copy: tfrebuild convert INPUT --to PATH"
            )


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # not a forked worker
        Storage().remove(path)


class _Unpacked:
    """A temporary file. It lasts as long as an index in the process that wrote it."""

    def __init__(self, suffix: str) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="tfrebuild-", suffix=suffix)
        os.close(descriptor)
        weakref.finalize(self, _remove, self.path, os.getpid())

    def __deepcopy__(self, memo: Any) -> "_Unpacked":
        return self


class ColumnIndex:
    """Stored columns are unpacked once into an Arrow file, which is mapped."""

    def __init__(self, opened: Opened, schema: Any) -> None:
        self._unpacked = _Unpacked(".arrow")
        self._count = 0
        self._pool: ColumnPool | None = None
        self._schema = schema
        with pa.ipc.new_file(self._unpacked.path, schema) as writer:
            for batch in joined_batches(passing_records(opened), _UNPACKED_BATCH_BYTES):
                writer.write_batch(batch)
                self._count += batch.num_rows

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    def __len__(self) -> int:
        return self._count

    def take(self, numbers: Array) -> Any:
        if self._pool is None:
            reader = pa.ipc.open_file(pa.memory_map(self._unpacked.path))
            batches = [reader.get_batch(number) for number in range(reader.num_record_batches)]
            self._pool = ColumnPool(batches or [pa.RecordBatch.from_pylist([], self._schema)])
        return self._pool.take(numbers % max(1, self._count))


class RecordIndex:
    """Plain TFRecords are mapped, and files with an index of their own are asked. All others are unpacked once."""

    def __init__(self, opened: Opened) -> None:
        self._files = list(opened.source.dataset.files)
        self._picks = all(
            format_named(file.format).indexed and is_on_disk(file.path) and not (file.partition or file.renumbered)
            for file in self._files
        )
        in_place = [self._picks or file.is_plain for file in self._files]
        self._unpacked = None if all(in_place) else _Unpacked(".tfrecord")
        parts = [np.empty(0, _native.PLACEMENT)]
        with ExitStack() as stack:
            copy = stack.enter_context(Storage().create(self._unpacked.path)) if self._unpacked else None
            for number, batch, rows in passing_rows(opened):
                part = np.zeros(len(rows), _native.PLACEMENT)
                part["size"] = batch.sizes[rows]
                part["crc"] = batch.crcs[rows]
                if copy is None or in_place[number]:
                    part["source"] = number
                    part["offset"] = batch.offsets[rows]
                else:
                    part["source"] = len(self._files)
                    part["offset"] = copy.tell() + batch.starts[rows]
                    copy.write(batch.data.data)
                parts.append(part)
        self._placements = np.concatenate(parts)
        if self._unpacked and (info := Storage().stat(self._unpacked.path)):
            whole = InputFile(info.path, info.size, info.modified)
            # What was unpacked is never mapped, since it may be a folder.
            self._files = [
                file if is_in_place else whole for file, is_in_place in zip(self._files, in_place, strict=True)
            ] + [whole]
        self._process: int | None = None
        self._open: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": None, "_open": None}

    def __len__(self) -> int:
        return len(self._placements)

    def take(self, numbers: Array) -> Frames:
        """Each record is checked against the checksum that it had when indexed."""
        placements = self._placements.take(numbers)
        if self._process != os.getpid():
            self._open = lru_cache(_OPEN_FILES)(_picker) if self._picks else MappedInputs(self._files)
            self._process = os.getpid()
        if self._picks:
            return self._picked(placements)
        offsets = arrays.offsets_of(placements["size"])
        data = np.empty(offsets[-1], np.uint8)
        if (copied := self._open.sources().gather(placements, data)) < len(placements):
            raise changed(self._files[placements["source"][copied]].path)
        return Frames(data, offsets[:-1])

    def _picked(self, placements: Array) -> Frames:
        order, groups = arrays.group_rows(placements["source"])
        offsets = placements["offset"][order]
        batch = Batch.of_payloads(
            [payload for number, at in groups for payload in self._open(self._files[number])(offsets[at].tolist())]
        ).select(np.argsort(order))
        if (differs := batch.crcs != placements["crc"]).any():
            raise changed(self._files[placements["source"][np.argmax(differs)]].path)
        return Frames(batch.data, batch.starts)


def _picker(file: InputFile) -> Any:
    file.require_unchanged(Storage())
    return format_named(file.format).picker(file)
