"""Writes one shard. Records are cut into batches by their own sizes alone, so that the bytes never vary."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Protocol

import numpy as np
from zlib_ng import zlib_ng

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.sniff import WINDOW_BITS
from tfrebuild.core.job import Job
from tfrebuild.core.schema.resolve import Resolved
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import is_url

# The fastest level whose files stay within a tenth of zlib's default.
_DEFLATE_LEVEL = 4
_WRITEBACK_BYTES = 8 << 20


class Encoder(Protocol):
    batch_bytes: int
    batch_records: int

    def write(self, data: Array, starts: Array) -> None: ...
    def close(self) -> None: ...


class _Checksummed(io.RawIOBase):
    def __init__(self, file: IO[bytes], local: bool) -> None:
        self._file, self._local = file, local
        self.size = self.crc = self._flushed = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self._file.write(data)
        self.crc = _native.crc32c(data, self.crc)
        self.size += len(data)
        if self._local and self.size - self._flushed >= _WRITEBACK_BYTES:
            _native.start_writeback(self._file.fileno())
            self._flushed = self.size
        return len(data)


class _TFRecordEncoder:
    batch_bytes = 2 << 20
    batch_records = 1 << 30

    def __init__(self, file: _Checksummed, codec: str) -> None:
        self._file = file
        # One stream for the whole file, because TensorFlow stops after the first; zlib writes no time stamp.
        self._deflater = None if codec == "none" else zlib_ng.compressobj(_DEFLATE_LEVEL, wbits=WINDOW_BITS[codec])

    def write(self, data: Array, starts: Array) -> None:
        self._file.write(self._deflater.compress(data.data) if self._deflater else data.data)

    def close(self) -> None:
        if self._deflater:
            self._file.write(self._deflater.flush())


class ShardWriter:
    """Lends out room in its batch for records to be gathered into."""

    def __init__(self, file: _Checksummed, encoder: Encoder, resolved: Resolved, weight_name: str | None) -> None:
        self._file, self._encoder, self._weight_name = file, encoder, weight_name
        self._edits = [(*edit.feature, edit.new_name, edit.widen) for edit in resolved.edits]
        self._buffer = np.empty(0, np.uint8)
        self._fill = self._records = 0
        self._starts: list[Array] = []
        self._weights: list[Array] = []

    @property
    def size(self) -> int:
        return self._file.size

    @property
    def crc32c(self) -> str:
        return f"{self._file.crc:08x}"

    def room_for(self, offsets: Array) -> tuple[int, Array]:
        """Given where the next records would start and end: how many of them the batch takes, and their room."""
        count = int(np.searchsorted(offsets, offsets[0] + self._encoder.batch_bytes - self._fill, "right")) - 1
        count = min(count, self._encoder.batch_records - self._records)
        if count <= 0 and self._records:
            self.flush()
            return self.room_for(offsets)
        count = max(count, 1)  # a large record is a batch of its own
        end = self._fill + int(offsets[count] - offsets[0])
        if end > len(self._buffer):
            self._buffer = np.empty(max(end, self._encoder.batch_bytes), np.uint8)
        return count, self._buffer[self._fill : end]

    def filled(self, offsets: Array, weights: Array) -> None:
        self._starts.append(offsets[:-1] + self._fill)
        self._weights.append(weights)
        self._fill += int(offsets[-1])
        self._records += len(weights)

    def flush(self) -> None:
        data, starts = self._buffer[: self._fill], np.concatenate(self._starts)
        if self._edits or self._weight_name:
            weights = np.concatenate(self._weights) if self._weight_name else None
            try:
                data, starts = _native.edit_records(data, starts, self._edits, self._weight_name or "", weights)
            except _native.LimitError as error:
                raise DataError(f"after its edits, {error}.\nDrop a large feature.") from None
        self._encoder.write(data, starts)
        self._fill = self._records = 0
        self._starts, self._weights = [], []
        if len(self._buffer) > self._encoder.batch_bytes:
            self._buffer = np.empty(0, np.uint8)


@contextmanager
def open_shard(job: Job, path: str, resolved: Resolved) -> Iterator[ShardWriter]:
    with job.source.storage.create(path) as raw:
        file = _Checksummed(raw, local=not is_url(path))
        encoder: Encoder
        if job.output.format == "parquet":
            from tfrebuild.core.formats.parquet_writer import ParquetEncoder  # slow to import

            encoder = ParquetEncoder(file, resolved.fields, job.output.codec)
        else:
            encoder = _TFRecordEncoder(file, job.output.codec)
        writer = ShardWriter(file, encoder, resolved, job.config.resample.write_weight if job.config.resample else None)
        try:
            yield writer
            writer.flush()
        finally:
            encoder.close()
