"""Gives records and rows the features that are stored in their folders' names."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.formats.batch import HEADER_BYTES, Batch, Damage, Reader
from tfrebuild.core.formats.files import InputFile, Partition
from tfrebuild.core.records.columns import Column
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


def serialized_features(partition: Partition) -> bytes:
    """An Example of these features. Put before a record, it merges with it, and the record's own features win."""
    columns = [
        (
            name,
            arrays.strings_of(arrays.binary_of([value.encode(errors="surrogateescape")]))
            if isinstance(value, str)
            else np.array([value], np.int64),
            np.ones(1, bool),
            np.array([0, 1], np.int32),
            None,
        )
        for name, value in partition
    ]
    return next(Batch.of_frames(*_native.encode_columns(columns, 1)).payloads())


def with_partition(rows: Any, file: InputFile) -> Any:
    for name, value in file.partition:
        if name not in rows.schema.names:
            one = (
                arrays.binary_scalar(value.encode())
                if isinstance(value, str)
                else arrays.to_arrow(np.array([value]))[0]
            )
            rows = rows.append_column(name, pa.repeat(one, rows.num_rows))
    return rows


def lacking(batch: Batch, name: str) -> Array:
    """Which records are Examples without this feature."""
    (decoded,), foreign, _ = _native.Scanner([(name, False)]).scan(batch.data, batch.starts)
    absent = ~Column(*decoded).typed
    absent[foreign] = False
    return absent


def _with_features(batch: Batch, partition: Partition) -> Batch:
    prefixes = []
    for feature in partition:
        absent = arrays.to_arrow(lacking(batch, feature[0]))
        prefixes.append(pc.if_else(absent, *map(arrays.binary_scalar, (serialized_features((feature,)), b""))))
    # Every other string is a payload; between them lie the checksums and headers.
    bounds = np.stack([batch.starts + HEADER_BYTES, batch.starts + batch.sizes - 4], axis=1).reshape(-1)
    payloads = arrays.take(arrays.to_binary((bounds, batch.data)), np.arange(0, len(bounds), 2))
    frames = _native.frame_payloads(arrays.strings_of(arrays.join(*prefixes, payloads)))
    return replace(Batch.of_frames(*frames, batch.first_record), offsets=batch.offsets)


class PartitionReader:
    """See `Reader`. Offsets stay those of the stored records."""

    def __init__(self, stored: Reader, partition: Partition) -> None:
        self._stored = stored
        self._partition = partition

    @property
    def start(self) -> int | None:
        return self._stored.start

    @property
    def end(self) -> int:
        return self._stored.end

    @property
    def records(self) -> int:
        return self._stored.records

    @property
    def stored_bytes_read(self) -> int:
        return self._stored.stored_bytes_read

    def __iter__(self) -> Iterator[Batch | Damage]:
        for item in self._stored:
            yield item if isinstance(item, Damage) else _with_features(item, self._partition)
