"""Records as Arrow batches, and as plain Python values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.records.columns import Decoder, nested_tensors
from tfrebuild.core.records.leaves import is_list, leaves, unnest
from tfrebuild.core.records.restoring import with_values
from tfrebuild.core.records.row_types import unified
from tfrebuild.loaders.media import MediaDecoder
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_records
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow

_DECODED_AT_ONCE = 4  # so many of the largest images have fewer values than a list's offsets can count


def batch_reader(opened: Opened) -> Any:
    pieces = passing_records(opened)
    batches: Iterator[Any]
    if opened.columns:
        schema = opened.columns.schema
        batches = map(opened.columns.typed, pieces)
    else:
        decoder = Decoder(opened.wanted)
        schema = decoder.schema
        batches = (decoder.decode(frames.data, frames.starts) for frames in pieces)
    if opened.media:
        no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, column.type) for column in schema], schema=schema)
        schema = _with_media(no_rows, opened.media).schema
        batches = (
            _with_media(batch.slice(first, _DECODED_AT_ONCE), opened.media)
            for batch in batches
            for first in range(0, batch.num_rows, _DECODED_AT_ONCE)
        )
    typed = pa.schema((_with_decimals(opened, column) for column in schema), schema.metadata)
    if typed != schema:
        batches = (batch.cast(typed) for batch in batches)
    return pa.RecordBatchReader.from_batches(typed, batches)


def _with_decimals(opened: Opened, column: Any) -> Any:
    """Records carry them as digits. Their type must hold those of every file."""
    field = opened.wanted[column.name]
    if field.carried != "decimal":
        return column
    stored = (kind.value for kind in opened.source.conversion.files.types[field.name])
    widest = unified([pa.field("", kind) for kind in stored if pa.types.is_decimal(kind)])
    return column.with_type(with_values(field, column.type, widest and widest.type))


def _with_media(batch: Any, media: dict[str, MediaDecoder]) -> Any:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns |= {name: _decoded(dict(leaves(name, batch[name]))[name], decoder) for name, decoder in media.items()}
    return pa.record_batch(columns)


def _decoded(column: Arrow, decoder: MediaDecoder) -> Arrow:
    """As nested lists, which is how a tensor is a column too."""
    if is_list(column.type):
        items, lengths, known = unnest(column)
        return arrays.nest(_decoded(items, decoder), arrays.offsets_of(lengths), known)
    decoded = [decoder(value) for value in column.drop_null().to_pylist()]
    values = np.concatenate([np.empty(0, decoder.dtype), *(each.reshape(-1) for each in decoded)])
    known = arrays.known_of(column)
    shapes = np.zeros((len(column), len(decoder.sizes)), np.int64)
    shapes[known] = np.reshape([each.shape for each in decoded], (-1, len(decoder.sizes)))
    tensors = nested_tensors(arrays.to_arrow(values), shapes)
    return arrays.nest(tensors.values, arrays.to_numpy(tensors.offsets), known)


def plain_records(opened: Opened) -> Iterator[dict[str, Any]]:
    values = opened.values()
    for held in passing_records(opened):
        yield from values.records(values.columns(held))
