"""Records as Arrow batches, and as plain Python values."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.plain import PlainDecoder
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.passing import passing_rows


def _batches(opened: Opened, decoder: Decoder) -> Iterator[Any]:
    for _, batch, rows in passing_rows(opened):
        for first in range(0, len(rows), decoder.most_rows):
            yield decoder.decode(batch.data, batch.starts[rows[first : first + decoder.most_rows]])


def batch_reader(opened: Opened) -> Any:
    decoder = Decoder(opened.wanted)
    return pa.RecordBatchReader.from_batches(decoder.schema, _batches(opened, decoder))


def plain_records(opened: Opened) -> Iterator[dict[str, Any]]:
    decoder = PlainDecoder(opened.wanted)
    for batch in _batches(opened, decoder):
        yield from decoder.records_of(batch)
