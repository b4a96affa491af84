"""Bulk data in an element: carried inside it, or left in a spill file that the element points to."""

import errno
import os
import pickle
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage


@dataclass(slots=True)
class Blob:
    form: str  # a NumPy dtype, `placements`, `array` or `table` (both Arrow IPC), or `pickle`
    size: int
    data: Any = None  # None once it is spilled
    path: str = ""
    offset: int = 0
    read_with: str = ""  # names the blobs that are read together and once; they share spill files, to be removed then
    storage: Storage | None = None  # set if `path` may be in a bucket

    @classmethod
    def of(cls, value: Any) -> "Blob":
        """Of a NumPy array of one or two dimensions, an Arrow array, or a dict of such columns of one length."""
        if isinstance(value, np.ndarray) and value.ndim == 1:
            data = np.ascontiguousarray(value).view(np.uint8)
            return cls("placements" if value.dtype.names else value.dtype.str, len(data), data)
        columns = value if isinstance(value, dict) else {"": value}
        data = arrays.as_stream(pa.RecordBatch.from_arrays(list(map(_to_arrow, columns.values())), list(columns)))
        return cls("table" if isinstance(value, dict) else "array", len(data), data)

    @classmethod
    def pickled(cls, value: object) -> "Blob":
        """For statistics, which most steps pass on unread."""
        data = pickle.dumps(value, protocol=5)
        return cls("pickle", len(data), data)

    def get(self, maps: bool = False) -> Any:
        """With `maps`, a spilled value stays in the page cache, which suits one that is about to be copied."""
        data: Any = self.data
        if data is None and (self.storage or maps):
            data = self.mapped()
        elif data is None:
            data = np.empty(self.size, np.uint8)
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                if file.readinto(data.data) != self.size:
                    raise OSError(0, "a spill file was cut short", self.path)
        if self.form == "pickle":
            return pickle.loads(data)
        if self.form not in ("array", "table"):
            return np.frombuffer(data, self._dtype)
        batch = pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()
        if self.form == "array":
            return _from_arrow(batch.column(0))
        return dict(zip(batch.schema.names, map(_from_arrow, batch.columns), strict=True))

    def taken(self, rows: Array) -> "Blob":
        """Of a column. Numbers that follow each other are neither read nor spilled again."""
        run = None if self.form in ("array", "table") else arrays.as_run(rows)
        if run is None:
            return Blob.of(arrays.take(self.get(), rows))
        width = self._dtype.itemsize
        start = run.start * width
        size = len(rows) * width
        if self.data is None:
            return replace(self, offset=self.offset + start, size=size)
        return replace(self, data=np.frombuffer(self.data, np.uint8, size, start), size=size)

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(_native.PLACEMENT if self.form == "placements" else self.form)

    def mapped(self) -> Any:
        if self.data is not None:
            return self.data
        if self.storage:
            with closing(self.storage.open(self.path)) as file:
                file.seek(self.offset)
                data = np.empty(self.size, np.uint8)
                if file.readinto(data.data) != self.size:
                    raise OSError(errno.EIO, "a temporary file is cut short", self.path)
            return data
        return _native.MappedFile(os.fsencode(self.path), self.offset, self.size, read_ahead=True)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # A PickleBuffer lets the coder keep the bytes out of the pickle.
        wrap = pickle.PickleBuffer if protocol >= 5 else bytes
        data = None if self.data is None else wrap(self.data)
        return Blob, (self.form, self.size, data, self.path, self.offset, self.read_with, self.storage)


def _to_arrow(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    flat = arrays.to_arrow(column.reshape(-1))
    return flat if column.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, column.shape[1])


def _from_arrow(column: Any) -> Any:
    if pa.types.is_fixed_size_list(column.type):
        return arrays.to_numpy(column.values).reshape(-1, column.type.list_size)
    return arrays.to_numpy(column) if pa.types.is_primitive(column.type) else column
