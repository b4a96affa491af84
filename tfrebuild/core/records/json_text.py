"""Spells Arrow values as JSON, a column at a time."""

from collections.abc import Container
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import DataError
from tfrebuild.core.records.leaves import is_list, is_media, item_type, tensors_as_lists, unnest
from tfrebuild.core.records.row_types import as_type, plain_type
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow, binary_scalar

NULLS_KEY = b"tfrebuild.nulls"  # a schema's metadata lists there the `nulls` for a writer of JSON
_NOT_FINITE = {b"nan": b"NaN", b"inf": b"Infinity", b"-inf": b"-Infinity"}  # as Python and Arrow read them


def json_objects(columns: dict[str, Arrow], rows: int, parent: str = "", nulls: Container[str] = ()) -> Arrow:
    """One for each row. A null leaves its key out, unless its label is among the `nulls`."""
    members = []
    for name, column in columns.items():
        text = json_of(parent + name, column, nulls)
        if parent + name in nulls:
            text = pc.coalesce(text, binary_scalar(b"null"))
        members.append(arrays.join(b"," + _quoted(arrays.binary_of([name.encode()]))[0].as_py() + b":", text))
    empty = pa.repeat(binary_scalar(b""), rows)
    joined = pc.binary_join_element_wise(empty, *members, binary_scalar(b""), null_handling="skip")
    return arrays.join(pc.binary_replace_slice(joined, 0, 1, b"{"), b"}")


def lines_in(data: Any) -> Arrow:
    """Without the spaces around them. None may be blank."""
    text = np.frombuffer(data, np.uint8)
    ends = np.unique(np.append(np.flatnonzero(text == ord("\n")) + 1, [0, len(text)]))
    return pc.ascii_trim_whitespace(arrays.to_binary((ends, text)).view(pa.string())).view(pa.binary())


def with_members(objects: Arrow, columns: dict[str, Arrow], nulls: Container[str] = ()) -> Arrow:
    """The objects keep their bytes, and these follow their own fields."""
    if not columns:
        return objects
    added = json_objects(columns, len(objects), nulls=nulls)
    is_bare = pc.or_(pc.match_substring_regex(objects, r"^\{\s*\}$"), pc.equal(pc.binary_length(added), len("{}")))
    commas = pc.if_else(is_bare, binary_scalar(b""), binary_scalar(b","))
    return arrays.join(pc.binary_slice(objects, 0, -1), commas, pc.binary_replace_slice(added, 0, 1, b""))


def json_of(name: str, array: Arrow, nulls: Container[str] = ()) -> Arrow:
    """It is null where the array is."""
    types = pa.types
    if array.null_count == len(array):
        return pa.nulls(len(array), pa.binary())
    if isinstance(array.type, pa.JsonType):
        # Line ends can only be spaces between values, since a string has them escaped.
        texts = array.storage.cast(pa.binary())
        has_line_ends = arrays.strings_of(texts)[1].min(initial=255) <= ord("\r")
        return pc.replace_substring_regex(texts, r"[\r\n]", " ") if has_line_ends else texts
    if isinstance(array.type, pa.FixedShapeTensorType):
        return json_of(name, tensors_as_lists(array), nulls)
    if array.type == pa.uuid():
        return arrays.join(b'"', uuid_texts(array.storage), b'"')
    if getattr(array.type, "extension_name", "") == "pandas.period":
        raise DataError(
            f"feature {name!r} holds pandas periods, which JSON would get as numbers.\nConvert them with `astype(str)`."
        )
    if not (types.is_struct(array.type) or is_list(array.type)):
        array = as_type(array, plain_type(array.type))
    if types.is_struct(array.type):
        children = dict(zip((child.name for child in array.type), array.flatten(), strict=True))
        if is_media(array.type) and children["bytes"].null_count < len(array):
            raise _no_text(name)
        text = json_objects(children, len(array), f"{name}/", nulls)
    elif is_list(array.type):
        values, lengths, _ = unnest(array)
        items = pc.coalesce(json_of(name, values, nulls), binary_scalar(b"null"))
        text = arrays.join(
            b"[", pc.binary_join(arrays.nest(items, arrays.offsets_of(lengths)), binary_scalar(b",")), b"]"
        )
    elif types.is_floating(array.type):
        text = _floats(array)
    elif types.is_integer(array.type) or types.is_boolean(array.type) or types.is_decimal(array.type):
        text = _spelt(array)
    elif types.is_duration(array.type):
        text = _spelt(array.cast(pa.int64()))
    elif types.is_timestamp(array.type):
        text = _quoted(_times(array))
    else:
        data = _spelt(array) if types.is_temporal(array.type) else array.cast(pa.binary())
        if not _native.is_utf8(arrays.strings_of(data)).all():
            raise _no_text(name)
        text = _quoted(data)
    return pc.if_else(array.is_valid(), text, pa.nulls(1, pa.binary())[0]) if array.null_count else text


def _spelt(array: Arrow) -> Arrow:
    return array.cast(pa.string()).view(pa.binary())


def _times(array: Arrow) -> Arrow:
    """As in RFC 3339. Its offsets have no seconds, so a time in a zone that had some is written in UTC."""
    text = _spelt(array)
    if array.type.tz:
        in_utc = array.cast(pa.timestamp(array.type.unit, "UTC"))
        offsets = pc.subtract(pc.local_timestamp(array), pc.local_timestamp(in_utc))
        has_seconds = arrays.to_numpy(offsets.cast(pa.duration("s"))).astype(np.int64) % 60 != 0
        text = pc.if_else(arrays.to_arrow(has_seconds), _spelt(in_utc), text)
        text = pc.replace_substring_regex(text, r"([-+][0-9]{2})([0-9]{2})$", r"\1:\2")
    return pc.replace_substring(text, b" ", b"T")


def uuid_texts(array: Arrow) -> Arrow:
    """In the usual groups of hexadecimal digits."""
    offsets, data = arrays.strings_of(array.cast(pa.binary()))
    digits = arrays.to_binary((2 * offsets, np.frombuffer(data.tobytes().hex().encode(), np.uint8)))
    text = pc.replace_substring_regex(digits, "^(.{8})(.{4})(.{4})(.{4})(.{12})$", r"\1-\2-\3-\4-\5")
    return pc.if_else(array.is_valid(), text, pa.nulls(1, pa.binary())[0])


def _quoted(texts: Arrow) -> Arrow:
    return arrays.to_binary(_native.json_strings(arrays.strings_of(texts)))


def _floats(array: Arrow) -> Arrow:
    """With the fewest digits that give the value back, and never as an integer."""
    array = array.cast(pa.float32()) if array.type == pa.float16() else array
    values = arrays.to_numpy(array)
    text = _spelt(array)
    with np.errstate(invalid="ignore"):
        is_whole = values == np.floor(values)
        is_large = np.abs(values) > 2**24
    if array.type == pa.float32() and is_large.any():  # its fewest digits would spell another whole number
        text = pc.if_else(arrays.to_arrow(is_large), _spelt(array.cast(pa.float64())), text)
    if is_whole.any():
        text = pc.if_else(pc.match_substring_regex(text, "^-?[0-9]+$"), arrays.join(text, b".0"), text)
    for ours, usual in () if np.isfinite(values).all() else _NOT_FINITE.items():
        text = pc.if_else(pc.equal(text, binary_scalar(ours)), binary_scalar(usual), text)
    return text


def _no_text(name: str) -> DataError:
    return DataError(
        f"feature {name!r} holds bytes that are not UTF-8 text, which JSON cannot hold.\n"
        f"Add `columns: {{drop: [{name}]}}`, or write Parquet or TFRecords."
    )


def card_type(kind: Any) -> dict[str, Any]:
    """What values of this type are once they are JSON, in the notation of a Hugging Face card."""
    types = pa.types
    if isinstance(kind, pa.JsonType):
        return {"dtype": "json"}
    if isinstance(kind, pa.FixedShapeTensorType):
        return card_type(reduce(lambda inner, _: pa.list_(inner), kind.shape or [1], kind.value_type))
    if not (types.is_struct(kind) or is_list(kind)):
        kind = plain_type(kind)
    if types.is_struct(kind):
        return {"struct": [{"name": child.name} | card_type(child.type) for child in kind]}
    if is_list(kind):
        inner = card_type(item_type(kind))
        return {"list": inner.get("dtype") or inner.get("struct") or inner}
    if types.is_floating(kind) or types.is_decimal(kind):
        return {"dtype": "float32" if kind in (pa.float16(), pa.float32()) else "float64"}
    is_same = types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind)
    if is_same:
        return {"dtype": str(kind)}
    return {"dtype": "int64" if types.is_duration(kind) else "string"}
