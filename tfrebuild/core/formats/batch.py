"""What every reader yields: batches of framed records, and damaged spans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DamageError, DataError, Place
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.from_arrow import Encoded
from tfrebuild.core.records.gaps import joined_leaves
from tfrebuild.core.records.leaves import is_list
from tfrebuild.core.records.passengers import as_types, measured, one_type
from tfrebuild.native import _native
from tfrebuild.native.arrays import (
    Array,
    Arrow,
    as_run,
    as_stream,
    binary_of,
    concatenate,
    offsets_of,
    strings_of,
    take,
    to_binary,
)

HEADER_BYTES = 12
FRAME_OVERHEAD = 16
_MOST_FRAME_BYTES = 2**31 - 1
_REMEDIES = {
    "not UTF-8": "Save the file as UTF-8",
    "more cells": "Name every column in the header and put quotes around a value that holds the delimiter",
    "fewer cells": "Fill in the row or remove it",
    "closing quote": "Double each quote inside quotes (if the file quotes nothing, set `input.quoted: false`)",
    "never closed": "Close or remove the quote",
    "does not decode": "Replace the image",
    "among the dataset's": "Restore the image (for COCO, `input.images` can name the folder)",
    "is not there": "Restore the file",
    "line ends inside": "Put each object on one line, or all of them into one array",
}


@dataclass(frozen=True)
class Batch:
    data: Array
    starts: Array  # of the frames in `data`
    sizes: Array  # of the frames
    crcs: Array
    offsets: Array  # in the file's uncompressed stream; row numbers in Parquet; in a raw file, see `Contents`
    first_record: int = 0
    stored: Mapping[str, Any] = field(default_factory=dict)  # see `Encoded`
    exact: Mapping[str, Any] = field(default_factory=dict)
    columns: Any = None  # with `Conversion.keeps_columns`: the record batch as it was read, which `select` leaves whole
    passengers: Mapping[str, Arrow] = field(default_factory=dict)  # see records/passengers.py

    @classmethod
    def of_frames(cls, data: Array, starts: Array, first_record: int = 0, first_row: int = 0) -> "Batch":
        """From frames that lie back to back and fill `data`."""
        ends = np.append(starts[1:], len(data))[: len(starts)]
        words: Array = np.ndarray((max(0, len(data) - 3),), "<u4", data, strides=(1,))  # one starts at every byte
        crcs = words[ends - 4]
        rows = np.arange(first_row, first_row + len(starts))
        return cls(data, starts, (ends - starts).astype(np.uint32), crcs, rows, first_record)

    @classmethod
    def of_encoded(cls, encoded: Encoded, first_record: int = 0, first_row: int = 0) -> "Batch":
        return replace(
            cls.of_frames(encoded.data, encoded.starts, first_record, first_row),
            stored=encoded.stored,
            exact=encoded.exact,
            columns=encoded.columns,
            passengers=encoded.passengers,
        )

    @classmethod
    def of_payloads(cls, payloads: list[bytes]) -> "Batch":
        return cls.of_frames(*_native.frame_payloads(strings_of(binary_of(payloads))))

    @classmethod
    def of_binary(cls, frames: Arrow) -> "Batch":
        """Undoes `frames`."""
        offsets, data = strings_of(frames)
        return cls.of_frames(data[offsets[0] : offsets[-1]], (offsets[:-1] - offsets[0]).astype(np.int64))

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        lists = (name for each in batches for name, leaf in each.exact.items() if is_list(leaf.type))
        exact = {
            name: joined_leaves([each.exact.get(name) for each in batches], list(map(len, batches)))
            for name in {*batches[0].exact, *lists}
        }
        data = np.concatenate([each.back_to_back() for each in batches])
        starts = offsets_of(np.concatenate([each.sizes for each in batches]))[:-1]
        passengers = {}
        for name in dict.fromkeys(name for each in batches for name in each.passengers):
            kind = one_type(name, {each.passengers[name].type for each in batches if name in each.passengers})
            passengers[name] = concatenate(
                [as_types(each.passengers, {name: kind}, len(each))[name] for each in batches]
            )
        return replace(Batch.of_frames(data, starts), exact=exact, passengers=passengers)

    def __len__(self) -> int:
        return len(self.starts)

    def select(self, rows: Array | slice) -> "Batch":
        if not isinstance(rows, slice) and rows.dtype != bool:
            rows = as_run(rows) or rows
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        numbers = np.arange(len(self))[rows] if self.exact or self.passengers else self.starts[:0]
        run = as_run(numbers)
        return replace(
            self,
            starts=self.starts[rows],
            sizes=self.sizes[rows],
            crcs=self.crcs[rows],
            offsets=self.offsets[rows],
            exact={name: take(leaf, numbers) for name, leaf in self.exact.items()},
            passengers={
                name: column[run] if run else take(column, numbers) for name, column in self.passengers.items()
            },
        )

    def measures(self) -> dict[str, Array]:
        """The ledger's columns that say of the records and their passengers what `size` and `crc` say of frames."""
        sizes, hashes = measured(self.data, self.starts, self.passengers)
        return {"full_size": sizes, "full_hash": hashes}

    def compacted(self) -> "Batch":
        """A copy whose frames lie back to back, and are all that it holds."""
        placements = np.zeros(len(self), _native.PLACEMENT)
        placements["offset"] = self.starts
        placements["size"] = self.sizes
        placements["crc"] = self.crcs
        offsets = offsets_of(self.sizes)
        data = np.empty(offsets[-1], np.uint8)
        if _native.Sources([self.data]).gather(placements, data) != len(self):
            raise OSError("records were damaged on their way through the pipeline")
        return replace(self, data=data, starts=offsets[:-1])

    def back_to_back(self) -> Array:
        """The frames' bytes in a row, which are only copied if they do not lie so."""
        offsets = offsets_of(self.sizes)
        if len(self) and np.array_equal(self.starts - self.starts[0], offsets[:-1]):
            return self.data[self.starts[0] :][: offsets[-1]]
        return self.compacted().data

    def frames(self) -> Arrow:
        """One byte string for each."""
        compact = self.compacted()
        return to_binary((np.append(compact.starts, len(compact.data)), compact.data))

    def as_one_frame(self) -> "Batch":
        """A frame that holds all the records and their passengers, as Arrow IPC."""
        frames = to_binary((offsets_of(self.sizes), self.back_to_back()))
        data = as_stream(pa.RecordBatch.from_arrays([frames, *self.passengers.values()], ["", *self.passengers]))
        if len(data) >= _MOST_FRAME_BYTES:
            raise DataError("a batch of results passes the limit of 2 GB.\nGive the step a smaller `batch_size`.")
        return Batch.of_frames(*_native.frame_payloads((np.array([0, len(data)], np.int32), data)))

    def inner_batches(self) -> Iterator["Batch"]:
        """Undoes `as_one_frame`, for each frame. Anyone who shares a cache can write them, so they are validated."""
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            rows = pa.ipc.open_stream(
                pa.py_buffer(self.data[start + HEADER_BYTES : start + size - 4])
            ).read_next_batch()
            rows.validate(full=True)
            passengers = dict(zip(rows.schema.names[1:], rows.columns[1:], strict=True))
            yield replace(Batch.of_binary(rows.column(0)), passengers=passengers)

    def payloads(self) -> Iterator[bytes]:
        view = self.data.data
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield bytes(view[start + HEADER_BYTES : start + size - 4])

    def place(self, file: InputFile, row: int) -> Place:
        return file.place(self.first_record + row, int(self.offsets[row]))


@dataclass(frozen=True)
class Damage:
    path: str
    record: int
    offset: int
    end: int | None  # None: all that follows
    cause: str
    lost: int  # records, at the least
    exact: bool  # whether `lost` is all of them
    lost_bytes: int | None = None  # uncompressed, where that is known or can be estimated
    likely_lost: int | None = None  # records, judged by the sizes of the file's others
    open_ended: bool = False  # the file is cut short, so any number more may be lost
    unit: str = "offset"  # see `Place`

    @property
    def estimate(self) -> int | None:
        """Of the records lost."""
        if self.exact:
            return self.lost
        return None if self.likely_lost is None else max(self.lost, self.likely_lost)

    def error(self) -> DamageError:
        mend = remedy_for(self.cause) if self.unit != "offset" and self.exact else "Restore the file"
        remedy = f"{mend}, or set `input.on_damage: skip` to keep every intact record."
        return DamageError(f"{self.cause}.\n{remedy}", Place(self.path, self.record, self.offset, self.unit))

    def to_json(self) -> dict[str, Any]:
        known = {name: getattr(self, name) for name in ("path", "record", "offset", "end", "cause")}
        known |= {} if self.unit == "offset" else {"unit": self.unit}
        estimates = {"estimated_records": self.estimate, "estimated_bytes": self.lost_bytes}
        return known | {"records_lost": self.lost if self.exact else None} | estimates


def remedy_for(cause: str) -> str:
    """For one bad row of a raw file."""
    return next((remedy for words, remedy in _REMEDIES.items() if words in cause), "Mend it")


def estimate_loss(spans: Sequence[Damage]) -> dict[str, Any]:
    """Of all these spans. `complete` is false if more may be lost than can be estimated."""
    return {
        "records": sum(span.estimate or span.lost for span in spans),
        "bytes": sum(span.lost_bytes or 0 for span in spans),
        "complete": not any(span.estimate is None or span.open_ended for span in spans),
    }


class Reader(Protocol):
    """Reads the records that start in one byte range of a file. Record numbers count from the range's start."""

    @property
    def start(self) -> int | None:
        """Where reading began; None if no record starts in the range."""

    @property
    def end(self) -> int:
        """Where the next range must begin, once all is read."""

    @property
    def records(self) -> int:
        """Numbered so far, lost ones included."""

    @property
    def stored_bytes_read(self) -> int: ...

    def __iter__(self) -> Iterator[Batch | Damage]: ...


def not_an_example(place: Place, size: int | None = None) -> Damage:
    offset = place.offset or 0
    cause = "the checksums hold, but this is no Example"
    return Damage(place.path, place.record, offset, size and offset + size, cause, 1, True, size)
