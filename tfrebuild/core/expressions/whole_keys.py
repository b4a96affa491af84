"""One key for all of a list, or of a nested value. Datasets are split by these, so they can never change."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.values import Backend, Data, Lists, Nested, Scalars, Value
from tfrebuild.core.records.leaves import is_within
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

Encoder: TypeAlias = Callable[[Data], Arrow]

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_INTEGER, _REAL = 1, 2  # as `JsonLeaves` in native/json.h has them


class _Leaves(NamedTuple):
    """The innermost values of one field, without the nulls."""

    owners: Array  # which of the rows each belongs to
    places: Array  # a row for each, with its index in each list that it lies in, and that list's length
    items: Array  # likewise the number of the item that holds it, among all items of that level
    values: Data


def of_value(ops: Backend, value: Value, rows: Array, encode: Encoder) -> Arrow:
    if isinstance(value, Scalars):
        return keys.with_missing(encode(ops.take(value.data, rows)), value.known[rows])
    return keys.with_missing(_of_lists(ops, value, rows, encode), value.lengths[rows] > 0)


def of_nested(ops: Backend, value: Nested, rows: Array, encode: Encoder) -> Arrow:
    """The sum of a digest for each innermost value, with its path and its place.

    So the key depends neither on the order of fields, nor on which fields other records have, nor on whether an object
    is stored as a struct, a map, features or JSON.
    """
    sums = np.zeros((len(rows), 2), np.uint64)
    known = np.zeros(len(rows), bool)
    map_keys = {path: _leaves(ops, value.fields[path], rows) for path in sorted(value.map_keys, key=len)}
    for path in value.fields.keys() - map_keys.keys():
        leaves = _leaves(ops, value.fields[path], rows)
        if not len(leaves.owners):
            continue
        owners = leaves.owners
        paths, places = _as_in_objects(path, leaves, map_keys)
        if path in value.of_json:
            texts, inner_paths, inner_places, encoded = _inside_json(leaves.values, encode)
            owners = owners[texts]
            places = arrays.join(arrays.take(places, texts), inner_places)
            paths = arrays.join(arrays.take(paths, texts), inner_paths)
        else:
            encoded = encode(leaves.values)
        np.add.at(sums, owners, keys.digests(arrays.join(keys.encode_column(places), encoded, b"\0", paths)))
        known[owners] = True
    digests = sums.view(np.uint8)
    digits = _HEX_DIGITS[np.stack([digests >> 4, digests & 15], axis=2).reshape(len(rows), 32)]
    return keys.with_missing(keys.encode_column(arrays.rows_as_binary(digits)), known)


def _leaves(ops: Backend, value: Value, rows: Array) -> _Leaves:
    owners = np.arange(len(rows))
    places = np.empty((len(rows), 0, 2), np.uint32)
    items = np.empty((len(rows), 0), np.int64)
    while isinstance(value, Lists):
        lengths = value.lengths[rows]
        parents = np.repeat(np.arange(len(rows)), lengths)
        numbers = np.arange(len(parents))
        indexes = numbers - arrays.offsets_of(lengths)[parents]
        rows = value.starts[rows][parents] + indexes
        owners = owners[parents]
        places = places[parents]
        items = items[parents]
        if not value.single:
            place = np.column_stack([indexes, lengths[parents]]).astype(np.uint32)
            places = np.concatenate([places, place[:, None]], axis=1)
            items = np.column_stack([items, numbers])
        value = value.items if isinstance(value.items, Lists) else Scalars(value.kind, value.items, value.items_known)
    there = slice(None) if value.known is None else value.known[rows]
    return _Leaves(owners[there], places[there], items[there], ops.take(value.data, rows[there]))


def _as_in_objects(path: str, leaves: _Leaves, map_keys: dict[str, _Leaves]) -> tuple[Arrow, Arrow]:
    """Their paths and places. A map is stored as a list of entries, but its keys belong to the path."""
    pieces: list[Any] = []
    levels = list(range(leaves.items.shape[1]))
    done = 0
    for key_path, found in map_keys.items():
        stem = key_path.removesuffix("key")
        level = found.items.shape[1] - 1
        if is_within(path, f"{stem}value") and level in levels:
            names = arrays.to_arrow(found.values) if isinstance(found.values, np.ndarray) else found.values
            names = names.cast(pa.string()).view(pa.binary()) if names.type != pa.binary() else names
            pieces += [path[done : len(stem)].encode(), arrays.take(names, leaves.items[:, level])]
            levels.remove(level)
            done = len(f"{stem}value")
    count = len(leaves.owners)
    start = pa.repeat(arrays.binary_scalar(b"/" if path else b""), count)
    places = np.ascontiguousarray(leaves.places[:, levels]).reshape(count, 2 * len(levels))
    return arrays.join(start, *pieces, path[done:].encode()), arrays.rows_as_binary(places.view(np.uint8))


def _inside_json(texts: Arrow, encode: Encoder) -> tuple[Array, Arrow, Arrow, Arrow]:
    """For each innermost value: which of the texts holds it, its path and its place there, and its key."""
    owners, paths, places, kinds, spelt = _native.json_leaves(arrays.strings_of(texts), limits.JSON_DEPTH)
    values = arrays.to_binary(spelt)
    encoded = encode(values)
    for kind, number_type in ((_INTEGER, pa.int64()), (_REAL, pa.float64())):
        is_number = arrays.to_arrow(kinds == kind)
        numbers = arrays.to_numpy(values.filter(is_number).view(pa.string()).cast(number_type))
        encoded = pc.replace_with_mask(encoded, is_number, encode(numbers))
    return owners, arrays.to_binary(paths), arrays.to_binary(places), encoded


def _of_lists(ops: Backend, lists: Lists, rows: Array, encode: Encoder) -> Arrow:
    indexes = arrays.spans(lists.starts[rows], lists.lengths[rows])
    if isinstance(lists.items, Lists):
        items = keys.encode_column(_of_lists(ops, lists.items, indexes, encode))
    else:
        items = encode(ops.take(lists.items, indexes))
    if lists.items_known is not None:
        items = keys.with_missing(items, lists.items_known[indexes])
    return keys.of_lists(items, arrays.offsets_of(lists.lengths[rows]))
