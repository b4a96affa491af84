"""Arrow values of any type as JSON texts, and back, without a loss.

What JSON lacks is spelt so that it reads back into any type of its family: times and decimals as text, bytes as
hexadecimal digits, and durations and times of day in nanoseconds.
"""

import json
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.records.json_text import json_of
from tfrebuild.core.records.leaves import is_list, is_string, item_type, unnest
from tfrebuild.core.records.row_types import as_list_type, as_type, plain_type
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow

ITEMS = b"\x02"  # a step of a path, as in native/json.h
_STEP = re.compile(rb"\x01([^\x01\x02]*)|\x02")
_OF_A_TOOL = re.compile(
    r"(.*/)?((tool_calls(/function)?|function_call)/arguments|tools(/function)?/(parameters|input_schema))"
)


class Spelling(IntEnum):
    """How values are spelt again before Arrow reads them, as in native/cells.h."""

    AS_IT_IS = 0
    TEXT = 1
    WHOLE = 2
    REAL = 3
    JSON = 4  # a string of the value's own JSON


def keys_of(path: bytes) -> Iterator[str | None]:
    """None stands for the items of a list."""
    for step in _STEP.finditer(path):
        yield None if step[1] is None else json.loads(b'"%s"' % step[1])


def is_of_a_tool(label: str) -> bool:
    """Whether a chat's objects there have keys of each tool's own, so that they need the `json` type.

    A struct has one order and type of fields, and no absent ones. A model would learn `3.0` for `3`.
    """
    return bool(_OF_A_TOOL.fullmatch(label))


def is_json(kind: Any) -> bool:
    return isinstance(kind, pa.JsonType)


def leaf_types(kind: Any) -> Iterator[Any]:
    if pa.types.is_struct(kind):
        for child in kind:
            yield from leaf_types(child.type)
    elif is_list(kind):
        yield from leaf_types(item_type(kind))
    else:
        yield kind


def json_labels(name: str, kind: Any) -> Iterator[str]:
    """Of a column's fields that have the `json` type."""
    if pa.types.is_struct(kind):
        for child in kind:
            yield from json_labels(f"{name}/{child.name}", child.type)
    elif is_list(kind):
        yield from json_labels(name, item_type(kind))
    elif is_json(kind):
        yield name


def is_plain_json(kind: Any) -> bool:
    """Whether the texts of this type mean to any reader what they mean to us."""
    return all(
        is_json(leaf) or is_string(leaf) or pa.types.is_integer(leaf) or leaf in (pa.null(), pa.bool_(), pa.float64())
        for leaf in leaf_types(kind)
    )


def texts_of(array: Arrow) -> Arrow:
    """A null stays null."""
    return json_of("", _spellable(array))


def _spellable(array: Arrow) -> Arrow:
    kind = array.type
    if is_json(kind):
        return array
    if pa.types.is_struct(kind):
        children = list(map(_spellable, array.flatten()))
        return _struct(children, [child.name for child in kind], array)
    if is_list(kind):
        items, lengths, known = unnest(array)
        return arrays.nest(_spellable(items), arrays.offsets_of(lengths), known)
    if kind != plain_type(kind):
        return _spellable(as_type(array, plain_type(kind)))
    if pa.types.is_floating(kind):
        return array.cast(pa.float64())
    if _is_binary(kind):
        offsets, data = arrays.strings_of(array.cast(pa.binary()))
        digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8)
        return _where_known(arrays.to_binary((2 * offsets, digits)), array)
    if counted := _in_nanoseconds(kind):
        return array.cast(counted).cast(pa.int64())
    if pa.types.is_timestamp(kind) and kind.tz:
        array = array.cast(pa.timestamp(kind.unit, "UTC"))
    return array.cast(pa.string()) if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) else array


def values_of(texts: Arrow, kind: Any) -> Arrow:
    """Undoes `texts_of`."""
    if is_json(kind):
        return pa.ExtensionArray.from_storage(kind, texts.view(pa.string()))
    if not len(texts):
        return pa.nulls(0, kind)
    texts = pc.coalesce(texts, arrays.binary_scalar(b"null"))
    offsets, data = arrays.strings_of(arrays.join(b'{"value":', texts, b"}\n"))
    lines = data[offsets[0] : offsets[-1]]
    schema = pa.schema([("value", kind)])
    return columns_of_lines(_respelt(lines, pa.struct(schema)), schema)[0]


def _respelt(lines: Any, kind: Any) -> Any:
    """Arrow reads no object as a string, and no 1.0 as an integer."""
    spellings = {}
    for _, path, *_ in _native.survey_json(lines, limits.JSON_DEPTH, limits.COLUMNS, None)[5]:
        found = _type_at(kind, path)
        if is_json(found):
            spellings[path] = Spelling.JSON
        elif is_string(found):
            spellings[path] = Spelling.TEXT
        elif pa.types.is_signed_integer(found):
            spellings[path] = Spelling.WHOLE
    return _native.survey_json(lines, limits.JSON_DEPTH, limits.COLUMNS, dict(spellings))[6]


def _type_at(kind: Any, path: bytes) -> Any:
    for key in keys_of(path):
        if key is None and is_list(kind):
            kind = item_type(kind)
        elif key is not None and pa.types.is_struct(kind) and kind.get_field_index(key) >= 0:
            kind = kind.field(key).type
        else:
            return pa.null()
    return kind


def columns_of_lines(lines: Any, schema: Any) -> list[Arrow]:
    """Of JSON objects that are sound, and spelt as the schema needs."""
    from pyarrow import json as arrow_json

    readable = pa.schema((field.name, _readable(field.type)) for field in schema)
    table = arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(lines)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        arrow_json.ParseOptions(readable, unexpected_field_behavior="ignore"),
    )
    return [_typed(arrays.whole(column), field.type) for column, field in zip(table.columns, schema, strict=True)]


def _readable(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct((child.name, _readable(child.type)) for child in kind)
    if is_list(kind):
        return pa.list_(_readable(item_type(kind)))
    if kind != plain_type(kind):
        return _readable(plain_type(kind))
    if pa.types.is_null(kind):  # Arrow's reader miscounts the items of lists that have no type
        return pa.bool_()
    if pa.types.is_floating(kind):
        return pa.float64()
    if _in_nanoseconds(kind):
        return pa.int64()
    return kind if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else pa.string()


def _typed(array: Arrow, kind: Any) -> Arrow:
    """Undoes `_readable` and `_spellable`."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        children = [_typed(child, field.type) for child, field in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if is_list(kind):
        items, lengths, known = unnest(array)
        return as_list_type(arrays.nest(_typed(items, item_type(kind)), arrays.offsets_of(lengths), known), kind)
    if kind != plain_type(kind):
        return as_type(_typed(array, plain_type(kind)), kind)
    if _is_binary(kind):
        offsets, digits = arrays.strings_of(array)
        data = np.frombuffer(bytes.fromhex(digits[: offsets[-1]].tobytes().decode()), np.uint8)
        return _where_known(arrays.to_binary((offsets // 2, data)), array).cast(kind)
    if pa.types.is_date(kind):
        return array.cast(pa.date32()).cast(kind)
    return array.cast(_in_nanoseconds(kind) or kind).cast(kind)


def _struct(children: list[Arrow], names: list[str], like: Arrow) -> Arrow:
    return pa.StructArray.from_arrays(children, names, mask=like.is_null()) if children else like


def _where_known(values: Arrow, like: Arrow) -> Arrow:
    return pc.if_else(like.is_valid(), values, pa.nulls(1, values.type)[0])


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or bool(pa.types.is_fixed_size_binary(kind))


def _in_nanoseconds(kind: Any) -> Any:
    """The type that counts a duration or a time of day so, or None."""
    if pa.types.is_duration(kind):
        return pa.duration("ns")
    return pa.time64("ns") if pa.types.is_time(kind) else None
