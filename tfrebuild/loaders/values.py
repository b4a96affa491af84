"""Turns the records that a loader holds into columns, and those into dicts of Python values."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.column_types import leaf_of
from tfrebuild.core.records.columns import Decoder
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.plain import dicts_of, for_dicts, is_counted, plain_values
from tfrebuild.core.records.row_types import as_type
from tfrebuild.core.records.whole_values import in_python, objects_of
from tfrebuild.loaders.media import MediaDecoder
from tfrebuild.loaders.stored_columns import StoredColumns, has_dicts
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class Frames:
    data: Array
    starts: Array

    def __len__(self) -> int:
        return len(self.starts)


Held: TypeAlias = Frames | Any  # framed Examples, or a record batch of `StoredColumns.plain_schema`


def held_rows(columns: StoredColumns | None, batch: Batch, rows: Array, file: InputFile) -> Held:
    return columns.plain_rows(batch, rows, batch.place(file, 0)) if columns else Frames(batch.data, batch.starts[rows])


class Values:
    """Threads may share it, and it pickles."""

    def __init__(self, fields: dict[str, Field], schema: Any, media: dict[str, MediaDecoder]) -> None:
        """`schema` is that of stored columns, and None for Examples."""
        self._arguments = fields, schema, media
        self.fields = fields
        self.media = media
        self._lock = threading.Lock()
        as_bytes = {name: replace(f, content="bytes") for name, f in fields.items() if f.content in ("image", "audio")}
        self._decoder = Decoder(fields | as_bytes if schema is None else {})
        self.schema = self._decoder.schema if schema is None else schema

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, self._arguments

    def columns(self, held: Held) -> Any:
        if not isinstance(held, Frames):
            return held
        with self._lock:
            return self._decoder.decode(held.data, held.starts)

    def records(self, columns: Any) -> Iterator[dict[str, Any]]:
        values = {name: self._for_dicts(name, columns[name]) for name in self.fields}
        records = dicts_of(values, columns.num_rows)
        # Pixels take far more memory than their files, so each record is decoded only when it is asked for.
        return map(self._decoded, records) if self.media else records

    def _decoded(self, record: dict[str, Any]) -> dict[str, Any]:
        return record | {name: decoder(record[name]) for name, decoder in self.media.items()}

    def _for_dicts(self, name: str, column: Arrow) -> Any:
        is_plain = column.type in (pa.int64(), pa.float32(), pa.float64())
        return for_dicts(column, self.fields[name]) if is_plain else self.of_column(name, column)

    def of_column(self, name: str, column: Arrow) -> list[Any]:
        """Images and sounds stay bytes."""
        kind = self.schema.field(name).type
        leaf = leaf_of(kind)[1]
        try:
            if has_dicts(kind):
                return objects_of(as_type(column, kind))
            if pa.types.is_decimal(leaf) or (is_counted(leaf) and not self.fields[name].dtype):
                return in_python(column)
        except (OverflowError, ValueError) as error:
            remedy = "Use read_arrow, or leave it out with features=."
            raise DataError(f"{name!r} has a value that Python cannot hold ({error}).\n{remedy}") from None
        return plain_values(column, self.fields[name])
