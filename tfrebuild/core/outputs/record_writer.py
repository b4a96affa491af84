"""Writes one shard. Records are cut into batches by their own sizes alone, so that the bytes never vary."""

import io
from contextlib import closing
from typing import IO, Any

import numpy as np

from tfrebuild.core.engine.edits.columns import finished, spliced
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.format import Encoder, columns_noted_by
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.direct import DirectWriter
from tfrebuild.storage.local import Storage

_READ_BYTES = 8 << 20


class Checksummed(io.RawIOBase):
    def __init__(self, file: IO[bytes] | DirectWriter) -> None:
        self._file = file
        self.size = self.crc = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        self._file.write(data)
        self.crc = _native.crc32c(data, self.crc)
        self.size += len(data)
        return len(data)

    @property
    def crc32c(self) -> str:
        return f"{self.crc:08x}"


class RecordWriter:
    """Lends out room in its batch for records to be gathered into."""

    def __init__(self, encoder: Encoder, resolved: Resolved) -> None:
        self._encoder = encoder
        self._resolved = resolved
        self._buffer = np.empty(0, np.uint8)
        self._fill = self._records = 0
        self._starts: list[Array] = []
        self._columns: list[dict[str, Any]] = []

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

    def filled(self, offsets: Array, columns: dict[str, Any]) -> None:
        """`columns` are those that travel beside the records."""
        self._starts.append(offsets[:-1] + self._fill)
        self._columns.append(columns)
        self._fill += int(offsets[-1])
        self._records += len(offsets) - 1

    def flush(self) -> None:
        data = self._buffer[: self._fill]
        starts = np.concatenate(self._starts)
        columns = {name: arrays.concatenate([part[name] for part in self._columns]) for name in self._columns[0]}
        if columns or self._resolved.edits:
            try:
                batch = Batch.of_frames(data, starts)
                if "computed" in columns:
                    batch = spliced(batch, self._resolved.replaced, Batch.of_binary(columns["computed"]))
                batch = finished(batch, self._resolved, columns.get("written_weight"))
            except _native.LimitError as error:
                raise DataError(f"after its edits, {error}.\nDrop a large feature.") from None
            data = batch.data
            starts = batch.starts
        self._encoder.write(data, starts)
        self._fill = self._records = 0
        self._starts = []
        self._columns = []
        if len(self._buffer) > self._encoder.batch_bytes:
            self._buffer = np.empty(0, np.uint8)

    def noted_columns(self) -> set[str]:
        return columns_noted_by(self._encoder)

    def close(self) -> None:
        self._encoder.close()


def size_and_checksum(storage: Storage, path: str) -> tuple[int, str]:
    """Of a shard as it is stored, as the manifest lists them."""
    buffer = np.empty(_READ_BYTES, np.uint8)
    size = 0
    crc = 0
    with closing(storage.open(path)) as file:
        while count := file.readinto(buffer.data):
            size = size + count
            crc = _native.crc32c(buffer[:count], crc)
    return size, f"{crc:08x}"
