"""Records as Arrow batches, and as plain Python values."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.rules.unknown import unknown_warning
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.plain import PlainDecoder
from tfrebuild.loaders.opened import Opened


def _batches(opened: Opened, decoder: Decoder) -> Iterator[Any]:
    dropped: Counter[str] = Counter()
    for number, file in enumerate(opened.source.dataset.files):
        for batch in opened.source.batches(Range(number)):
            starts = batch.starts
            if opened.rules.filter:
                view, warned = View.decode(batch, file, opened.rules.shapes), dropped["filter_unknown"]
                try:
                    starts = starts[opened.rules.passing(view, np.arange(len(batch)), dropped)]
                except RowError as error:
                    raise DataError(error.message, batch.place(file.path, error.row)) from None
                if dropped["filter_unknown"] and not warned:
                    missing = opened.typed.fields.sometimes_missing()
                    warnings.warn(unknown_warning(opened.rules.filter, missing), stacklevel=3)
            for first in range(0, len(starts), decoder.most_rows):
                yield decoder.decode(batch.data, starts[first : first + decoder.most_rows])
        # A file that was cut between two records since it was counted reads like a whole one.
        file.require_unchanged(opened.source.storage)


def batch_reader(opened: Opened) -> Any:
    decoder = Decoder(opened.wanted)
    return pa.RecordBatchReader.from_batches(decoder.schema, _batches(opened, decoder))


def plain_records(opened: Opened) -> Iterator[dict[str, Any]]:
    decoder = PlainDecoder(opened.wanted)
    for batch in _batches(opened, decoder):
        yield from decoder.records_of(batch)
