"""Reads Parquet rows as records, so that every later step sees one kind of input."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrebuild.core.errors import DamageError, Place
from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.formats.columnar.reader import FIRST_ROWS, MOST_ROWS, READ_BYTES, as_records, corruption, is_damage
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.parquet.range_index import batches_of
from tfrebuild.core.formats.tfrecord.frames import BATCH_BYTES
from tfrebuild.core.records.columns import most_rows
from tfrebuild.core.records.from_arrow import Conversion, own_fields
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage, is_url

_SAMPLED_ROWS = 2048  # that are decoded at once, where only the first few are wanted


@contextmanager
def opened(storage: Storage, file: InputFile, int96_unit: str | None = None) -> Iterator[Any]:
    with closing(storage.open(file.path)) as raw:
        # Locally, pages are read as needed, because another writer's row group can be gigabytes.
        buffer_size = 0 if is_url(file.path) else 1 << 20
        yield pq.ParquetFile(
            raw,
            page_checksum_verification=True,
            pre_buffer=False,
            buffer_size=buffer_size,
            coerce_int96_timestamp_unit=int96_unit,
        )


def int96_columns(parquet: Any) -> list[str]:
    """Spark's timestamps. Arrow reads them as nanoseconds, which wrap around outside the years 1678 to 2261."""
    columns = map(parquet.schema.column, range(parquet.metadata.num_columns))
    return [column.path for column in columns if column.physical_type == "INT96"]


def groups_in(parquet: Any, file: InputFile, offsets: range) -> list[tuple[int, int, Any]]:
    """A row group belongs to the range in which it would start if all were the same size.

    Each comes as its number, its first row's number and its metadata.
    """
    groups = []
    row = 0
    for group in range(parquet.num_row_groups):
        metadata = parquet.metadata.row_group(group)
        if group * file.size // parquet.num_row_groups in offsets:
            groups.append((group, row, metadata))
        row += metadata.num_rows
    return groups


class ParquetReader:
    """See `Reader`."""

    def __init__(self, storage: Storage, file: InputFile, start: int, stop: int, conversion: Conversion) -> None:
        self._storage = storage
        self._file = file
        self._conversion = conversion
        self._range = range(start, stop)
        self.start: int | None = start
        self.end = stop
        self.records = 0
        self.stored_bytes_read = 0
        self._in_microseconds: Any = None  # the file once more, if it has INT96 columns

    def __iter__(self) -> Iterator[Batch | Damage]:
        with ExitStack() as stack:
            try:
                parquet = stack.enter_context(opened(self._storage, self._file))
                if int96_columns(parquet):
                    self._in_microseconds = stack.enter_context(opened(self._storage, self._file, "us"))
                written = own_fields(parquet.schema_arrow)
                groups = groups_in(parquet, self._file, self._range)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                if not is_damage(error):
                    raise
                if 0 in self._range:  # every range meets this, and one report is enough
                    yield Damage(self._file.path, self.records, 0, None, cause_of(error), 0, False, self._file.size)
                return
            for group, row, metadata in groups:
                yield from self._group(parquet, group, metadata, row, written)
                self.stored_bytes_read += self._file.size // parquet.num_row_groups

    def _group(self, parquet: Any, group: int, metadata: Any, row: int, written: Any) -> Iterator[Batch | Damage]:
        end = row + metadata.num_rows
        rows_at_once = int(np.clip(metadata.num_rows * BATCH_BYTES // max(1, metadata.total_byte_size), 1, MOST_ROWS))
        scanned = self._conversion.scanned_columns
        if scanned is not None:
            rows_at_once *= 4  # they are few
        rows_at_once = min(rows_at_once, most_rows(len(scanned or ()) or metadata.num_columns))
        if self._conversion.sample_bytes:
            rows_at_once = min(rows_at_once, _SAMPLED_ROWS)
        batches = batches_of(parquet, rows_at_once, [group], row, scanned)
        again = self._in_microseconds
        coarse = again and again.iter_batches(rows_at_once, [group], int96_columns(again), use_threads=False)
        while row < end:
            try:
                rows = next(batches)
                int96 = coarse and next(coarse)
            except (pa.ArrowException, OSError, UnicodeError, StopIteration) as error:
                if not is_damage(error):
                    raise
                size = metadata.total_byte_size * (end - row) // metadata.num_rows
                yield Damage(self._file.path, self.records, row, end, cause_of(error), end - row, True, size)
                self.records += end - row
                return
            yield as_records(rows, self._file, written, self._conversion, self.records, row, int96)
            self.records += rows.num_rows
            row += rows.num_rows


def read_tables(
    storage: Storage, file: InputFile, span: Range, rows: Rows, wanted: Array
) -> Iterator[tuple[Array, Any]]:
    row = 0
    try:
        with opened(storage, file, rows.int96_unit) as parquet:
            for group, row, metadata in groups_in(parquet, file, range(span.start, span.stop)):
                if not np.ptp(np.searchsorted(wanted, [row, row + metadata.num_rows])):
                    continue
                at_once = max(1, READ_BYTES // max(rows.row_size, metadata.total_byte_size // metadata.num_rows))
                for batch in batches_of(parquet, at_once, [group], row, rows.schema.names):
                    yield np.arange(row, row + batch.num_rows), batch
                    row += batch.num_rows
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if not is_damage(error):
            raise
        remedy = "Restore the file, or set `input.on_damage: skip` to keep every intact record."
        raise DamageError(f"{cause_of(error)}.\n{remedy}", Place(file.path, row)) from None


def first_rows(storage: Storage, file: InputFile, names: list[str]) -> Any:
    try:
        with opened(storage, file) as parquet:
            return next(batches_of(parquet, FIRST_ROWS, None, 0, names))
    except (pa.ArrowException, OSError, ValueError, StopIteration):
        return None  # the scan reports damage


def cause_of(error: Exception) -> str:
    return corruption("Parquet", error)
