"""Writes one shard. Records are cut into batches by their own sizes alone, so that the bytes never vary."""

import io
from contextlib import closing
from typing import IO, Any

import numpy as np

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.format import Encoder
from tfrebuild.core.schema.resolve import Resolved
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

    def __init__(self, encoder: Encoder, resolved: Resolved, weight_name: str | None) -> None:
        self._encoder, self._weight_name = encoder, weight_name
        self._edits = [(*edit.feature, edit.new_name, edit.widen) for edit in resolved.edits]
        self._replaced = [(*feature, None, False) for feature in resolved.replaced]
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
        data, starts = self._buffer[: self._fill], np.concatenate(self._starts)
        columns = {name: arrays.concatenate([part[name] for part in self._columns]) for name in self._columns[0]}
        try:
            if "computed" in columns:
                offsets, computed = arrays.strings_of(columns["computed"])
                data, starts = _native.edit_records(
                    data, starts, self._replaced, (computed, offsets[:-1].astype(np.int64))
                )
            if self._edits or self._weight_name:
                weights = _as_feature(self._weight_name, columns["written_weight"]) if self._weight_name else None
                data, starts = _native.edit_records(data, starts, self._edits, weights)
        except _native.LimitError as error:
            raise DataError(f"after its edits, {error}.\nDrop a large feature.") from None
        self._encoder.write(data, starts)
        self._fill = self._records = 0
        self._starts, self._columns = [], []
        if len(self._buffer) > self._encoder.batch_bytes:
            self._buffer = np.empty(0, np.uint8)

    def close(self) -> None:
        self._encoder.close()


def _as_feature(name: str, values: Array) -> tuple[Array, Array]:
    rows = len(values)
    return _native.encode_columns(
        [(name, values, np.ones(rows, bool), np.arange(rows + 1, dtype=np.int32), None)], rows
    )


def size_and_checksum(storage: Storage, path: str) -> tuple[int, str]:
    """Of a shard as it is stored, as the manifest lists them."""
    buffer, size, crc = np.empty(_READ_BYTES, np.uint8), 0, 0
    with closing(storage.open(path)) as file:
        while count := file.readinto(buffer.data):
            size, crc = size + count, _native.crc32c(buffer[:count], crc)
    return size, f"{crc:08x}"
