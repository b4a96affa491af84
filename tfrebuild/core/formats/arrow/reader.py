"""Reads Arrow IPC files, in the file format and in the stream format. Both are read from their start."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.formats.columnar.reader import MOST_ROWS, as_records, corruption, is_damage
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.records.columns import most_rows
from tfrebuild.core.records.from_arrow import Conversion, own_fields
from tfrebuild.core.records.row_types import decodable, decodable_rows
from tfrebuild.storage.local import Storage

FILE_MAGIC = b"ARROW1"
UNREADABLE = pa.ArrowException, OSError, UnicodeError
_END_MARK_BYTES = 8


@contextmanager
def opened(storage: Storage, file: InputFile) -> Iterator[tuple[Any, Iterator[tuple[Any, int]]]]:
    """The schema, and the record batches that have rows, each with the share of the file's bytes that it takes."""
    with closing(storage.open(file.path)) as raw:
        has_footer = raw.read(len(FILE_MAGIC)) == FILE_MAGIC
        raw.seek(0)
        open_reader = pa.ipc.open_file if has_footer else pa.ipc.open_stream
        reader = open_reader(raw, options=pa.ipc.IpcReadOptions(use_threads=False))
        batches = _listed_batches(reader, file) if has_footer else _streamed_batches(reader, raw, file)
        schema = pa.schema(map(decodable, reader.schema), reader.schema.metadata)
        yield schema, ((decodable_rows(rows), size) for rows, size in _valid(batches))


def _listed_batches(reader: Any, file: InputFile) -> Iterator[tuple[Any, int]]:
    for number in range(reader.num_record_batches):
        yield reader.get_batch(number), file.size // reader.num_record_batches


def _streamed_batches(reader: Any, raw: Any, file: InputFile) -> Iterator[tuple[Any, int]]:
    """Arrow takes a stream that was cut between two batches for a whole one, and ignores what follows the end mark."""
    end = raw.tell()
    for rows in reader:
        size = raw.tell() - end
        end += size
        if not any(ahead := raw.read(_END_MARK_BYTES)) and len(ahead) == _END_MARK_BYTES:
            raise pa.ArrowInvalid("the stream runs into zero bytes, which may have begun in its last batch")
        raw.seek(end)
        yield rows, size
    if end == file.size:
        raise pa.ArrowInvalid("the stream has no end mark, so it was cut or its writer was never closed")
    if raw.tell() < file.size:
        raise pa.ArrowInvalid("more bytes follow the stream's end mark")
    if file.size - end > _END_MARK_BYTES:
        raise pa.ArrowInvalid("the stream ends with a dictionary that no rows follow")


def _valid(batches: Iterator[tuple[Any, int]]) -> Iterator[tuple[Any, int]]:
    """The format has no checksums, and Arrow's functions trust the offsets that they are given."""
    for rows, size in batches:
        rows.validate(full=True)
        if rows.num_rows:
            yield rows, size


def slices(rows: Any, most_bytes: int) -> Iterator[Any]:
    """Some writers put all rows into one batch."""
    fitting = rows.num_rows * most_bytes // max(1, rows.nbytes)
    at_once = max(1, min(fitting, MOST_ROWS, most_rows(rows.num_columns)))
    for first in range(0, rows.num_rows, at_once):
        yield rows.slice(first, at_once)


def intact_rows(storage: Storage, file: InputFile, most_bytes: int) -> Iterator[tuple[Any, int] | Damage]:
    """Record batches, each with its share of the file's bytes. Nothing is read behind the first damage."""
    row = 0
    try:
        with opened(storage, file) as (_, batches):
            for whole, size in batches:
                for rows in slices(whole, most_bytes):
                    yield rows, size * rows.num_rows // whole.num_rows
                    row += rows.num_rows
    except UNREADABLE as error:
        if not is_damage(error):
            raise
        yield Damage(file.path, row, row, None, corruption("Arrow", error), 0, False, open_ended=True)


def only_columns(rows: Any, names: list[str] | None) -> Any:
    """None is all of them."""
    if names is None:
        return rows
    return rows.select([at for at, name in enumerate(rows.schema.names) if name in names])


class ArrowReader:
    """See `Reader`."""

    def __init__(self, storage: Storage, file: InputFile, stop: int, conversion: Conversion) -> None:
        self._storage = storage
        self._file = file
        self._conversion = conversion
        self.start: int | None = 0
        self.end = stop
        self.records = 0
        self.stored_bytes_read = 0

    def __iter__(self) -> Iterator[Batch | Damage]:
        for item in intact_rows(self._storage, self._file, BATCH_BYTES):
            if isinstance(item, Damage):
                yield item
                return
            rows, size = item
            scanned = only_columns(rows, self._conversion.scanned_columns)
            self.stored_bytes_read += size
            yield as_records(scanned, self._file, own_fields(rows.schema), self._conversion, self.records, self.records)
            self.records += rows.num_rows
