"""Arrow IPC files, which Feather files and the shards of `datasets` are too. They are only read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.arrow.reader import FILE_MAGIC, UNREADABLE, ArrowReader, intact_rows, only_columns, opened
from tfrebuild.core.formats.batch import Damage, Reader
from tfrebuild.core.formats.columnar.declared import Layout
from tfrebuild.core.formats.columnar.reader import FIRST_ROWS, READ_BYTES
from tfrebuild.core.formats.columnar.settling import Survey, settle_columns
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.format import Format, Recognised, Rows
from tfrebuild.core.records.column_types import ColumnType
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.leaves import innermost, leaves
from tfrebuild.native.arrays import Array, Arrow, known_of
from tfrebuild.storage.local import Storage

_MESSAGE_MARK = b"\xff\xff\xff\xff"
_MOST_SCHEMA_BYTES = 1 << 28


class ArrowFiles(Format):
    name = "arrow"
    title = "Arrow"
    name_pattern = r"\.(arrows?|feather)$"
    columnar = True
    read_by_tensorflow = False
    known_by_name = True

    def recognise(self, head: bytes) -> Recognised | None:
        schema_bytes = int.from_bytes(head[4:8], "little")
        is_stream = head.startswith(_MESSAGE_MARK) and 0 < schema_bytes < _MOST_SCHEMA_BYTES and schema_bytes % 8 == 0
        return Recognised(self.name) if is_stream or head.startswith(FILE_MAGIC) else None

    def cut(self, file: InputFile, number: int, pieces: int) -> list[Range] | None:
        return None

    def reader(
        self, storage: Storage, file: InputFile, span: Range, conversion: Conversion, *, recover: bool, reuse: bool
    ) -> Reader:
        return ArrowReader(storage, file, span.stop, conversion)

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        return list(files), allowed if allowed.sample_bytes else settle_columns(_Schemas(storage), files, allowed)

    def tables(
        self, storage: Storage, file: InputFile, span: Range, rows: Rows, wanted: Array
    ) -> Iterator[tuple[Array, Any]]:
        row = 0
        for item in intact_rows(storage, file, READ_BYTES) if len(wanted) else ():
            if isinstance(item, Damage):
                raise item.error()
            batch, _ = item
            yield np.arange(row, row + batch.num_rows), only_columns(batch, rows.schema.names)
            row += batch.num_rows
            if row > wanted[-1]:
                return  # The scan has judged what follows.

    def first_rows(self, storage: Storage, file: InputFile, names: list[str]) -> Any:
        with suppress(*UNREADABLE), opened(storage, file) as (_, batches):  # The scan reports damage.
            for rows, _ in batches:
                return only_columns(rows.slice(0, FIRST_ROWS), names)
        return None


class _Schemas(Survey):
    """These files have no statistics, so what a schema leaves open is looked up in the rows."""

    def layout(self, file: InputFile) -> Layout | None:
        layout = None
        with suppress(*UNREADABLE), opened(self.storage, file) as (schema, batches):
            layout = self.layout_of(schema)
            _require_known_types(file, layout)
            if set(layout.media) - self.without_bytes and (first := next(batches, None)):
                values = _values_by_label(first[0])
                self.without_bytes.update(label for label in layout.media if _lacks_bytes(values, label))
        return layout

    def with_values(self, file: InputFile, layout: Layout, labels: set[str]) -> list[tuple[str, ColumnType]]:
        typed = {label: kind for label, kind in layout.types if label in labels and not pa.types.is_null(kind.value)}
        unseen = set(typed)
        with suppress(*UNREADABLE), opened(self.storage, file) as (_, batches):
            while unseen and (batch := next(batches, None)):
                unseen -= {label for label, values in _values_by_label(batch[0]).items() if known_of(values).any()}
        return [(label, kind) for label, kind in typed.items() if label not in unseen]


def _require_known_types(file: InputFile, layout: Layout) -> None:
    """Neither Parquet nor a feature holds these."""
    others = (pa.types.is_interval, pa.types.is_union, pa.types.is_run_end_encoded)
    for label, kind in layout.types:
        if any(is_other(kind.value) for is_other in others) or "list_view" in str(kind.value):
            raise DataError(
                f"{file.path}: column {label!r} is {kind.value}, which cannot be read.\n"
                "Cast it to a simpler type, or remove it from the data."
            )


def _values_by_label(rows: Any) -> dict[str, Arrow]:
    columns = zip(rows.schema.names, rows.columns, strict=True)
    return {label: innermost(leaf) for name, column in columns for label, leaf in leaves(name, column)}


def _lacks_bytes(values: dict[str, Arrow], label: str) -> bool:
    paths = values.get(f"{label}/path")
    return paths is not None and bool((known_of(paths) & ~known_of(values[label])).any())


FORMAT = ArrowFiles()
