"""Nested columns that records hold whole, as `Whole` describes, and the values that functions get of them."""

import json
from collections.abc import Container
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.records.columns import Column, arrow_of
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.json_text import lines_in
from tfrebuild.core.records.json_values import ITEMS, is_json, keys_of, leaf_types, texts_of
from tfrebuild.core.records.leaves import depth_of, innermost, is_list, is_media, item_type, leaves, unnest
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow, binary_scalar

_LEVELS_OF_A_FEATURE = 2


def holds_objects(kind: Any) -> bool:
    while is_list(kind):
        kind = item_type(kind)
    return bool(pa.types.is_struct(kind)) or is_json(kind)


def is_nested(kind: Any) -> bool:
    """Whether no one feature holds it. Images, sounds and tensors have features of their own."""
    if _has_media(kind):
        return False
    return holds_objects(kind) or (depth_of(kind) > _LEVELS_OF_A_FEATURE and not pa.types.is_fixed_size_list(kind))


def has_untyped_inner_lists(kind: Any) -> bool:
    """A feature list cannot tell those from nulls, since an empty step has no kind."""
    return depth_of(kind) == _LEVELS_OF_A_FEATURE and item_type(item_type(kind)) == pa.null()


def _has_media(kind: Any) -> bool:
    if is_list(kind):
        return _has_media(item_type(kind))
    if pa.types.is_struct(kind):
        return is_media(kind) or any(_has_media(child.type) for child in kind)
    return isinstance(kind, pa.BaseExtensionType) and not is_json(kind) and kind.storage_type.num_fields > 0


def stored_type(kind: Any) -> Any:
    """Of one text of such a column."""
    return item_type(kind) if is_list(kind) else kind


def whole_column(array: Arrow) -> Column:
    known = arrays.known_of(array)
    if is_list(array.type):
        items, lengths, _ = unnest(array)
        texts = pc.coalesce(texts_of(items), binary_scalar(b"null"))
    else:
        lengths = known
        texts = texts_of(array).drop_null()
    return Column(["bytes"], arrays.strings_of(texts), known, arrays.offsets_of(lengths, "int32"), None)


def python_values(field: Field, column: Column) -> list[Any]:
    """One for each record."""
    whole = field.carried
    assert isinstance(whole, Whole)
    if whole.as_written:
        texts = pc.coalesce(
            texts_of(arrow_of(replace(field, carried=Whole(pa.json_())), column)), binary_scalar(b"null")
        )
        return list(json.loads(b"[%s]" % b",".join(texts.to_pylist())))
    return objects_of(arrow_of(field, column))


def in_python(array: Arrow) -> list[Any]:
    """Arrow would cut the nanoseconds off a time of day in silence."""
    for _, leaf in leaves("", array) if pa.time64("ns") in leaf_types(array.type) else ():
        times = innermost(leaf)
        if times.type == pa.time64("ns") and (arrays.to_numpy(times.drop_null()) % 1000).any():
            raise DataError(
                "a time of day has nanoseconds, which Python's `time` does not hold.\nDeclare the feature's "
                "`unit: ns` to get integers; or use a `map` with `batched: true`, or `read_arrow`."
            )
    return list(array.to_pylist())


def objects_of(array: Arrow) -> list[Any]:
    """Dicts and lists, in which JSON is parsed."""
    array = _without_maps(array)
    values = in_python(array)
    if any(map(is_json, leaf_types(array.type))):
        return [_parsed(value, array.type) for value in values]
    return values


def _without_maps(array: Arrow) -> Arrow:
    """Their entries become dicts with a `key` and a `value`, as their texts have them."""
    if is_list(array.type):
        items, lengths, known = unnest(array)
        return arrays.nest(_without_maps(items), arrays.offsets_of(lengths), known)
    if pa.types.is_struct(array.type) and array.type.num_fields:
        children = list(map(_without_maps, array.flatten()))
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    return array


def _parsed(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if is_list(kind):
        return [_parsed(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {child.name: _parsed(value[child.name], child.type) for child in kind}
    return json.loads(value) if is_json(kind) else value


def without_fields(label: str, column: Column, dropped: Container[str]) -> Column:
    """Takes those with these labels out of the texts. The other fields keep their bytes."""
    if not column.kind or not column.offsets[-1]:
        return column
    offsets, data = arrays.strings_of(arrays.join(b'{"":', column.flat("bytes"), b"}\n"))
    lines = data[offsets[0] : offsets[-1]]
    paths = (path for _, path, *_ in _native.survey_json(lines, limits.JSON_DEPTH, limits.COLUMNS, None)[5])
    gone = {path: b"" for path in paths if not path.endswith(ITEMS) and _label_at(label, path) in dropped}
    edited = lines_in(_native.edit_json(lines, limits.JSON_DEPTH, limits.COLUMNS, gone, False))
    return replace(column, values=arrays.strings_of(pc.binary_slice(edited, len('{"":'), -1)))


def _label_at(label: str, path: bytes) -> str:
    keys = [key for key in keys_of(path) if key is not None]
    return "/".join([label, *keys[1:]])
