"""Records as Arrow batches, and as plain Python values."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.plain import PlainDecoder
from tfrebuild.core.schema.restoring import with_values
from tfrebuild.core.schema.row_types import unified
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_rows


def _batches(opened: Opened, decoder: Decoder) -> Iterator[Any]:
    for _, batch, rows in passing_rows(opened):
        for first in range(0, len(rows), decoder.most_rows):
            yield decoder.decode(batch.data, batch.starts[rows[first : first + decoder.most_rows]])


def batch_reader(opened: Opened) -> Any:
    decoder = Decoder(opened.wanted)
    schema = pa.schema(_with_decimals(opened, column) for column in decoder.schema)
    batches = _batches(opened, decoder)
    if schema != decoder.schema:
        batches = (batch.cast(schema) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, batches)


def _with_decimals(opened: Opened, column: Any) -> Any:
    """Records carry them as digits. Their type must hold those of every file."""
    field = opened.wanted[column.name]
    if field.carried != "decimal":
        return column
    stored = (kind.value for kind in opened.source.conversion.files.types[field.name])
    widest = unified([pa.field("", kind) for kind in stored if pa.types.is_decimal(kind)])
    return column.with_type(with_values(field, column.type, widest and widest.type))


def plain_records(opened: Opened) -> Iterator[dict[str, Any]]:
    decoder = PlainDecoder(opened.wanted)
    for batch in _batches(opened, decoder):
        yield from decoder.records_of(batch)
