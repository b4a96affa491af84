"""Moving between NumPy, Arrow and the native core without copies.

pyarrow's own conversions import pandas when it is installed, which costs a third of a second.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tfrebuild.native import _native

Array: TypeAlias = NDArray[Any]
Arrow: TypeAlias = Any  # a pyarrow array
Strings: TypeAlias = tuple[Array, Array]  # offsets and data


def offsets_of(lengths: ArrayLike, dtype: DTypeLike = np.int64) -> Array:
    offsets = np.zeros(np.size(lengths) + 1, dtype)
    np.cumsum(lengths, out=offsets[1:], dtype=dtype)
    return offsets


def spans(starts: Array, lengths: Array) -> Array:
    """The indexes of these ranges, in a row."""
    offsets = offsets_of(lengths)
    return np.asarray(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths))


def slices(sizes: Array, most: int) -> Iterator[slice]:
    """Cuts items of these sizes into runs of about `most`. Each has at least one."""
    numbers = offsets_of(sizes)[:-1] // most
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(sizes)])


def runs(numbers: Array) -> Iterator[tuple[int, slice]]:
    """Each run of equal numbers, with its place."""
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
    return ((int(numbers[start]), slice(start, end)) for start, end in pairwise(starts) if end > start)


def validity(known: Array | None) -> Any:
    return None if known is None or known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))


def to_arrow(values: Array, known: Array | None = None) -> Arrow:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity(known), pa.py_buffer(data)])


def to_numpy(values: Arrow) -> Array:
    """The values of a boolean or numeric array; where it is null, they mean nothing."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8())).view(bool)
    if pa.types.is_floating(values.type):
        letter = "f"
    elif pa.types.is_unsigned_integer(values.type):
        letter = "u"
    else:
        letter = "i"
    dtype = np.dtype(f"{letter}{values.type.byte_width}")
    if not len(values):
        return np.empty(0, dtype)
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)


def known_of(values: Arrow) -> Array:
    return to_numpy(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def to_binary(strings: Strings, known: Array | None = None) -> Arrow:
    offsets, data = strings
    buffers = [validity(known), pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def binary_of(values: Iterable[bytes]) -> Arrow:
    items = list(values)
    return to_binary((offsets_of(np.fromiter(map(len, items), np.int64)), np.frombuffer(b"".join(items), np.uint8)))


def binary_scalar(value: bytes) -> Any:
    return binary_of([value])[0]


def rows_as_binary(rows: Array) -> Arrow:
    """One byte string per row of a two-dimensional array of bytes."""
    return to_binary((np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1], rows.reshape(-1)))


def strings_of(values: Arrow) -> Strings:
    _, offsets, data = values.buffers()
    if not len(values):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    return np.frombuffer(offsets, np.int32, len(values) + 1, values.offset * 4), np.frombuffer(data or b"", np.uint8)


def take(values: Arrow | Array, rows: Array) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else values.take(to_arrow(rows))


def as_run(rows: Array) -> slice | None:
    """These rows as a slice, if they follow each other. Nothing need be copied then."""
    if len(rows) and int(rows[-1]) - int(rows[0]) == len(rows) - 1 and (np.diff(rows) == 1).all():
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return None


def take_spans(values: Arrow | Array, starts: Array, lengths: Array) -> Any:
    """The values in these ranges, in a row."""
    if not isinstance(values, np.ndarray):
        return take(values, spans(starts, lengths))
    width = np.int64(values.itemsize)
    data = np.ascontiguousarray(values).view(np.uint8)
    return _native.copy_spans(data, starts * width, lengths * width).view(values.dtype)


def scattered(values: Arrow | Array, rows: Array, length: int) -> Any:
    """The values at these ascending rows of a longer array. The other rows get the first value."""
    if len(rows) == length:
        return values
    indexes = np.zeros(length, np.int64)
    indexes[rows] = np.arange(len(rows))
    return take(values, indexes)


def marked(rows: Array, length: int) -> Array:
    """True at these rows."""
    marks = np.zeros(length, bool)
    marks[rows] = True
    return marks


def lengths_of(lists: Arrow) -> Array:
    return np.diff(to_numpy(lists.offsets))


def concatenate(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def whole(column: Any) -> Arrow:
    """A table's column as one array. Arrow's `combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_stream(batch: Any) -> Array:
    """The bytes of Arrow IPC. They are counted first, since a buffer that grows is copied several times."""

    def write(sink: Any) -> Any:
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink

    buffer = pa.allocate_buffer(write(pa.MockOutputStream()).size())
    write(pa.FixedSizeBufferWriter(buffer))
    return np.frombuffer(buffer, np.uint8)


def join(*parts: Arrow | bytes) -> Arrow:
    """Concatenates byte strings row by row."""
    operands = [binary_scalar(part) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*operands)


def nest(values: Arrow, offsets: Array, known: Array | None = None) -> Arrow:
    buffers = [validity(known), pa.py_buffer(offsets.astype(np.int32, copy=False))]
    return pa.Array.from_buffers(pa.list_(values.type), len(offsets) - 1, buffers, children=[values])


def distinct(values: Arrow) -> tuple[Array, Arrow]:
    """Each row's code, and the distinct values in order of first appearance."""
    encoded = values.dictionary_encode()
    return to_numpy(encoded.indices), encoded.dictionary


def first_rows(codes: Array, count: int) -> Array:
    """The first row that has each code."""
    rows = np.empty(count, np.int64)
    rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return rows


def sort_order(values: Arrow) -> Array:
    return to_numpy(pc.array_sort_indices(values)).view(np.int64)


def group_rows(numbers: Array) -> tuple[Array, list[tuple[int, slice]]]:
    """A stable order that brings equal non-negative numbers together, and each number's slice of it."""
    if not len(numbers):
        return np.empty(0, np.int64), []
    counts = np.bincount(numbers)
    # NumPy uses a radix sort for narrow integers.
    order = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable")
    ends = np.cumsum(counts)
    return order, [(int(n), slice(int(ends[n] - counts[n]), int(ends[n]))) for n in np.flatnonzero(counts)]
