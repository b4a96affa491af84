"""Records as Arrow batches, and as plain Python values."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.hugging_face import leaf_of
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.rules.unknown import unknown_warning
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.columns import Decoder
from tfrebuild.loaders.opened import Opened
from tfrebuild.native import arrays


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
    unwrapped = {
        name: replace(field, content="bytes") if field.content in ("image", "audio") else field
        for name, field in opened.wanted.items()
    }
    for batch in _batches(opened, Decoder(unwrapped)):
        columns = map(_plain, batch.columns, (field.inner_sizes for field in unwrapped.values()))
        rows = zip(*columns, strict=True) if unwrapped else [()] * batch.num_rows
        yield from (dict(zip(unwrapped, row, strict=True)) for row in rows)


def _plain(column: Any, sizes: tuple[int | None, ...]) -> list[Any]:
    """Lists of numbers become NumPy arrays, with as many dimensions as are rectangular."""
    if not pa.types.is_list(column.type):
        return list(column.to_pylist())
    inner = column.values
    numeric = (
        pa.types.is_integer(inner.type) or pa.types.is_floating(inner.type) or inner.type == pa.bool_()
    ) and not inner.null_count
    items = arrays.to_numpy(inner) if numeric else _plain(inner, sizes)
    depth, leaf = leaf_of(inner.type)
    empty: Any = items[:0]
    if 0 < depth < len(sizes) and pa.types.is_primitive(leaf) and not pa.types.is_null(leaf):
        empty = arrays.to_numpy(pa.nulls(0, leaf)).reshape(0, *(size or 0 for size in sizes[-depth:]))
    bounds = pairwise(arrays.to_numpy(column.offsets).tolist())
    return [
        _stacked(items[start:end] if end > start else empty[:0]) if known else None
        for known, (start, end) in zip(arrays.known_of(column), bounds, strict=True)
    ]


def _stacked(items: Any) -> Any:
    if isinstance(items, np.ndarray):
        return items.copy()  # writable, and it does not keep the whole batch alive
    if items and all(isinstance(item, np.ndarray) and item.shape == items[0].shape for item in items):
        return np.stack(items)
    return items
