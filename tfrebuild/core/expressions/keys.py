"""Keys as byte strings that are equal when the keys are, and sort as the keys do.

Seeds are derived from these bytes, so the encoding can never change. A composite key is its parts'
encodings in a row. `1` and `1.0` are one key, and fractions below 2^23 count at float32's precision,
so that a written 0.1 finds a stored one.
"""

import json
import struct
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

MISSING = b"\x01"
BOOL, NUMBER, TEXT = 2, 3, 4
_SIGN = np.uint64(1 << 63)
_END, _ESCAPED_ZERO = b"\0\0", b"\0\xff"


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
        rough, exact = data.astype(np.float64), data.astype(np.int64, copy=False)
    bits = rough.view(np.uint64)
    encoded = np.empty(len(data), [("tag", "u1"), ("rough", ">u8"), ("exact", ">u8")])
    encoded["tag"], encoded["exact"] = NUMBER, exact.view(np.uint64) ^ _SIGN
    encoded["rough"] = np.where(bits >= _SIGN, ~bits, bits | _SIGN)
    return arrays.rows_as_binary(encoded.view(np.uint8).reshape(len(data), encoded.itemsize))


def with_missing(keys: Arrow, known: Array) -> Arrow:
    return keys if known.all() else pc.if_else(arrays.to_arrow(known), keys, arrays.binary_scalar(MISSING))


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
            key = key[17:]
        else:
            text, _, key = key[1:].partition(_END)
            parts.append((TEXT, text.replace(_ESCAPED_ZERO, b"\0").decode(errors="backslashreplace")))
    return parts


def _short(number: float) -> float | str:
    """JSON has no NaN or infinity."""
    if not np.isfinite(number):
        return str(number)
    return float(str(np.float32(number))) if abs(number) < 2**23 else number


def plain(key: bytes) -> Any:
    """The key as JSON can hold it: None if missing, a list if composite."""
    values = [value for _, value in parts_of(key)]
    return values if len(values) > 1 else values[0] if values else None


def show(key: Any) -> str:
    """A plain key in a table or a message."""
    return "(missing)" if key is None else key if isinstance(key, str) and key else json.dumps(key, ensure_ascii=False)


def in_split(split: str, keys: Arrow) -> Arrow:
    return arrays.join(split.encode() + b"\0", keys)


def by_split(keys: Arrow) -> list[tuple[str, Array, Arrow]]:
    """Undoes `in_split`: each split's name, rows and keys."""
    pieces = pc.split_pattern(keys, b"\0", max_splits=1).values
    codes, names = arrays.distinct(arrays.take(pieces, np.arange(0, len(pieces), 2)))
    order, groups = arrays.group_rows(codes)
    return [(names[code].as_py().decode(), order[at], arrays.take(pieces, 2 * order[at] + 1)) for code, at in groups]
