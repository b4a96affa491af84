"""One key for all of a list, or of a nested value. Datasets are split by these, so they can never change."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.values import Backend, Data, Lists, Nested, Scalars, Value
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

Encoder: TypeAlias = Callable[[Data], Arrow]

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def of_value(ops: Backend, value: Value, rows: Array, encode: Encoder) -> Arrow:
    if isinstance(value, Scalars):
        return keys.with_missing(encode(ops.take(value.data, rows)), value.known[rows])
    return keys.with_missing(_of_lists(ops, value, rows, encode), value.lengths[rows] > 0)


def of_nested(ops: Backend, value: Nested, rows: Array, encode: Encoder) -> Arrow:
    """A digest, which is short enough for a ledger.

    A field without a value adds nothing, so that the key does not depend on which fields other records have.
    """
    parts = []
    known = np.zeros(len(rows), bool)
    for path, field in sorted(value.fields.items()):
        has_value = _has_value(field, rows)
        if has_value.any():
            name = keys.encode_column(arrays.binary_of([path.encode()]))[0].as_py()
            part = arrays.join(name, keys.encode_column(of_value(ops, field, rows, encode)))
            parts.append(pc.if_else(arrays.to_arrow(has_value), part, arrays.binary_scalar(b"")))
            known |= has_value
    digests = keys.digests(arrays.join(*parts, b"")).view(np.uint8) if parts else np.zeros((len(rows), 16), np.uint8)
    digits = _HEX_DIGITS[np.stack([digests >> 4, digests & 15], axis=2).reshape(len(rows), 32)]
    return keys.with_missing(keys.encode_column(arrays.rows_as_binary(digits)), known)


def _of_lists(ops: Backend, lists: Lists, rows: Array, encode: Encoder) -> Arrow:
    indexes = arrays.spans(lists.starts[rows], lists.lengths[rows])
    if isinstance(lists.items, Lists):
        items = keys.encode_column(_of_lists(ops, lists.items, indexes, encode))
    else:
        items = encode(ops.take(lists.items, indexes))
    if lists.items_known is not None:
        items = keys.with_missing(items, lists.items_known[indexes])
    return keys.of_lists(items, arrays.offsets_of(lists.lengths[rows]))


def _has_value(value: Value, rows: Array) -> Array:
    if isinstance(value, Scalars):
        return np.asarray(value.known[rows])
    lengths = value.lengths[rows]
    indexes = arrays.spans(value.starts[rows], lengths)
    if isinstance(value.items, Lists):
        known = _has_value(value.items, indexes)
    elif value.items_known is not None:
        known = value.items_known[indexes]
    else:
        return np.asarray(lengths > 0)
    return np.diff(arrays.offsets_of(known)[arrays.offsets_of(lengths)]) > 0
