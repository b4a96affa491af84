"""The one place that says when two values are the same key.

A key is a byte string. Two are equal when their values are, and they sort as their values do. Seeds are derived from
these bytes, so the encoding can never change. A composite key is its parts' encodings in a row. `1` and `1.0` are one
key. A fraction that was computed from integers or float32 counts at float32's precision, unless it is `unrounded`.
"""

import json
import struct
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.expressions.numbers import INT64_PATTERN
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

MISSING = b"\x01"
BOOL = 2
NUMBER = 3
TEXT = 4
_DIGITS = 5  # follows a NUMBER that neither int64 nor float64 tells from its neighbours
_NUMBER_BYTES = 17
_SIGN = np.uint64(1 << 63)
_END = b"\0\0"
_ESCAPED_ZERO = b"\0\xff"


def encode_column(data: Any, unrounded: bool = False) -> Arrow:
    """From an Arrow binary array, or a NumPy array of booleans or numbers."""
    if not isinstance(data, np.ndarray):
        has_zeros = not arrays.strings_of(data)[1].all()
        return arrays.join(bytes([TEXT]), pc.replace_substring(data, b"\0", _ESCAPED_ZERO) if has_zeros else data, _END)
    if data.dtype == bool:
        return arrays.rows_as_binary(np.stack([np.full(len(data), BOOL, np.uint8), data.view(np.uint8)], axis=1))
    if data.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            kept = unrounded | (data == np.floor(data)) | (np.abs(data) >= 2**23)
            rough = np.where(kept, data, data.astype(np.float32)).astype(np.float64) + 0.0
        rough[np.isnan(rough)] = np.nan  # one NaN for all
        exact = np.where((rough == np.floor(rough)) & (rough >= -(2.0**63)) & (rough < 2.0**63), rough, 0).astype(
            np.int64
        )
    else:
        rough = data.astype(np.float64)
        exact = data.astype(np.int64, copy=False)
    bits = rough.view(np.uint64)
    encoded = np.empty(len(data), [("tag", "u1"), ("rough", ">u8"), ("exact", ">u8")])
    encoded["tag"] = NUMBER
    encoded["exact"] = exact.view(np.uint64) ^ _SIGN
    encoded["rough"] = np.where(bits >= _SIGN, ~bits, bits | _SIGN)
    return arrays.rows_as_binary(encoded.view(np.uint8).reshape(len(data), encoded.itemsize))


def encode_digits(digits: Arrow) -> Arrow:
    """From decimal numbers as text, such as `-12.50`, with any number of digits."""
    plain = pc.replace_substring_regex(
        digits.view(pa.string()), r"^\+?(-?)0*([0-9]+)(?:\.0*|(\.[0-9]*[1-9])0*)?$", r"\1\2\3"
    )
    rough = arrays.to_numpy(plain.cast(pa.float64()))
    is_whole, fits = (arrays.to_numpy(pc.match_substring_regex(plain, each)) for each in (r"^-?[0-9]+$", INT64_PATTERN))
    whole = arrays.to_numpy(pc.if_else(arrays.to_arrow(fits), plain, "0").cast(pa.int64()))
    is_long = is_whole | arrays.to_numpy(pc.match_substring_regex(plain, r"[1-9](\.?[0-9]){15}"))
    floats = encode_column(rough, unrounded=True)
    long = arrays.join(floats, bytes([_DIGITS]), plain.view(pa.binary()), _END)
    return pc.if_else(arrays.to_arrow(fits), encode_column(whole), pc.if_else(arrays.to_arrow(is_long), long, floats))


def of_lists(items: Arrow, offsets: Array) -> Arrow:
    """One key for each list. Nested lists keep their bounds if each inner list is first made a `text` key."""
    return pc.binary_join(arrays.nest(items, offsets), arrays.binary_scalar(b""))


def digests(keys: Arrow) -> Array:
    """16 bytes for each key, in two columns, where the keys themselves would be too much to exchange."""
    return _native.digest_strings(arrays.strings_of(keys)).view(np.uint64).reshape(-1, 2)


def sort_order(keys: Arrow, descending: bool = False) -> Array:
    """A stable order, with missing keys last."""
    offsets, data = arrays.strings_of(keys)
    if len(keys) and (np.diff(offsets) == _NUMBER_BYTES).all() and (data[offsets[:-1]] == NUMBER).all():
        # Numbers alone sort several times as fast as the byte strings do.
        words = (
            np.ascontiguousarray(data[offsets[0] : offsets[-1]].reshape(-1, _NUMBER_BYTES)[:, 1:])
            .view(">u8")
            .astype(np.uint64)
        )
        words = ~words if descending else words
        return np.lexsort((words[:, 1], words[:, 0]))
    order = arrays.to_numpy(pc.array_sort_indices(keys, "descending" if descending else "ascending")).view(np.int64)
    return order if descending else np.roll(order, -int(is_missing(keys).sum()))


def as_numbers(keys: Arrow) -> Array | None:
    """Undoes `encode_column`, if every key is one number: as int64 if all are whole."""
    offsets, data = arrays.strings_of(keys)
    if not ((np.diff(offsets) == _NUMBER_BYTES).all() and (data[offsets[:-1]] == NUMBER).all()):
        return None
    cells = data[offsets[0] : offsets[-1]].reshape(-1, _NUMBER_BYTES)[:, 1:]
    bits, exact = np.ascontiguousarray(cells).view(">u8").astype(np.uint64).T
    rough = np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float64)
    whole = (exact ^ _SIGN).view(np.int64)
    return np.asarray(whole if (whole == rough).all() else rough)


def for_seeds(keys: Arrow) -> Arrow:
    """A seed follows a fraction at float32's precision, so that storing a feature as float64 moves no record."""
    offsets, data = arrays.strings_of(keys)
    if not (data == NUMBER).any():
        return keys
    data = data.copy()
    at = offsets[:-1].astype(np.int64)
    ends = offsets[1:]
    zeros = np.append(np.flatnonzero(data == 0), len(data))
    text_ends = np.append(zeros[:-1][np.diff(zeros) == 1], len(data))
    while (going := at < ends).any():  # one part of every key at a time
        at = at[going]
        ends = ends[going]
        tags = data[at]
        cells = at[tags == NUMBER, None] + np.arange(_NUMBER_BYTES)
        numbers = rough_numbers(data, cells[:, 0])
        small = np.abs(numbers) < 2**23
        data[cells[small]] = arrays.strings_of(encode_column(numbers[small]))[1].reshape(-1, _NUMBER_BYTES)
        is_part = [tags == NUMBER, tags == BOOL, tags == MISSING[0], tags <= _DIGITS]
        after_part = [at + _NUMBER_BYTES, at + 2, at + 1, text_ends[np.searchsorted(text_ends, at)] + 2]
        at = np.select(is_part, after_part, zeros[np.searchsorted(zeros, at)] + 1)  # otherwise a split's name
    return arrays.to_binary((offsets, data))


def rough_numbers(data: Array, starts: Array) -> Array:
    """As float64, the numbers whose encodings begin at these places."""
    bits = data[starts[:, None] + np.arange(1, 9)].view(">u8").astype(np.uint64).reshape(-1)
    return np.where(bits >= _SIGN, bits ^ _SIGN, ~bits).view(np.float64)


def texts_of(keys: Arrow) -> Arrow:
    """Undoes `encode_column` for keys that are one text each."""
    return pc.replace_substring(pc.binary_slice(keys, 1, -len(_END)), _ESCAPED_ZERO, b"\0")


def with_missing(keys: Arrow, known: Array) -> Arrow:
    return keys if known.all() else pc.if_else(arrays.to_arrow(known), keys, arrays.binary_scalar(MISSING))


def merged(chosen: Array, first: Arrow | None, second: Arrow | None) -> Arrow:
    """The keys of `first` where `chosen` holds, and those of `second` elsewhere. None stands for missing ones."""
    if first is not None and len(first) == len(chosen):
        return first
    parts = [arrays.binary_of([MISSING])]
    indexes = np.zeros(len(chosen), np.int64)
    for part, at in ((first, chosen), (second, ~chosen)):
        if part is not None:
            indexes[at] = sum(map(len, parts)) + np.arange(len(part))
            parts.append(part)
    return arrays.take(arrays.concatenate(parts), indexes)


def is_missing(keys: Arrow) -> Array:
    return arrays.to_numpy(pc.equal(keys, arrays.binary_scalar(MISSING)))


def combine(parts: list[Arrow]) -> Arrow:
    """A composite key is missing if any part is."""
    if len(parts) == 1:
        return parts[0]
    return with_missing(arrays.join(*parts), ~np.logical_or.reduce([is_missing(part) for part in parts]))


def parts_of(key: bytes) -> list[tuple[int, Any]]:
    """Each part's tag and plain value."""
    parts: list[tuple[int, Any]] = []
    while key and key != MISSING:
        if key[0] == BOOL:
            parts.append((BOOL, bool(key[1])))
            key = key[2:]
        elif key[0] == NUMBER:
            bits, exact = struct.unpack_from(">QQ", key, 1)
            (rough,) = struct.unpack("d", struct.pack("Q", bits ^ (1 << 63) if bits >> 63 else bits ^ (2**64 - 1)))
            whole = exact - (1 << 63)
            parts.append((NUMBER, whole if whole or rough == 0 else _short(rough)))
            key = key[_NUMBER_BYTES:]
        else:
            tag = key[0]
            (text, _, key) = key[1:].partition(_END)
            value = text.replace(_ESCAPED_ZERO, b"\0").decode(errors="backslashreplace")
            parts.append((TEXT, value) if tag == TEXT else (parts.pop()[0], value))
    return parts


def _short(number: float) -> float | str:
    """JSON has no NaN or infinity."""
    if not np.isfinite(number):
        return str(number)
    return float(str(np.float32(number))) if abs(number) < 2**23 and float(np.float32(number)) == number else number


def plain(key: bytes) -> Any:
    """The key as JSON can hold it: None if missing, a list if composite."""
    values = [value for _, value in parts_of(key)]
    if len(values) > 1:
        return values
    return values[0] if values else None


def spelt(key: bytes) -> bytes:
    """A key of one part as a line of text. Bytes stay as they are."""
    return key[1:-2].replace(_ESCAPED_ZERO, b"\0") if key[0] == TEXT else str(plain(key)).encode()


def show(key: Any) -> str:
    """A plain key in a table or a message."""
    if key is None:
        return "(missing)"
    return key if isinstance(key, str) and key else json.dumps(key, ensure_ascii=False)


def in_split(split: str, keys: Arrow) -> Arrow:
    return arrays.join(split.encode() + b"\0", keys)


def by_split(keys: Arrow) -> list[tuple[str, Array, Arrow]]:
    """Undoes `in_split`: each split's name, rows and keys."""
    pieces = pc.split_pattern(keys, b"\0", max_splits=1).values
    codes, names = arrays.distinct(arrays.take(pieces, np.arange(0, len(pieces), 2)))
    order, groups = arrays.group_rows(codes)
    return [(names[code].as_py().decode(), order[at], arrays.take(pieces, 2 * order[at] + 1)) for code, at in groups]
