"""Gives decoded features back the Arrow types that the input had: narrow integers, times, structs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import DataError
from tfrebuild.core.records.column_types import column_types, leaf_of
from tfrebuild.core.records.columns import Decoder
from tfrebuild.core.records.fields import Field, Fields, Whole
from tfrebuild.core.records.json_values import is_plain_json
from tfrebuild.core.records.leaves import depth_of, is_list, is_media, item_type, lists_as_tensors, unnest
from tfrebuild.core.records.row_types import as_list_type, as_type, plain_type, with_categories
from tfrebuild.core.records.whole_values import is_nested
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


def with_values(field: Field, decoded: Any, value_type: Any) -> Any:
    """The decoded type, with values of `value_type`. An image, a tensor or a class label stays as it is decoded."""
    if (
        value_type is None
        or isinstance(field.carried, Whole)
        or field.dtype
        or field.names
        or pa.types.is_struct(leaf_of(decoded)[1])
    ):
        return decoded
    for _ in range(leaf_of(decoded)[0]):
        value_type = pa.list_(value_type)
    return value_type


def restored(array: Arrow, kind: Any) -> Arrow:
    """For a leaf. Raises an ArrowException if a value would change."""
    if array.type == kind or array.null_count == len(array):
        return as_type(array, kind)
    if pa.types.is_struct(array.type):
        return restored(pc.struct_field(array, "bytes"), kind)
    if is_list(array.type):
        values, lengths, known = unnest(array)
        return arrays.nest(restored(values, kind.value_type), arrays.offsets_of(lengths), known).cast(kind)
    if pa.types.is_binary(array.type) and "binary" not in str(plain_type(kind)):
        array = array.cast(pa.string())
    elif pa.types.is_temporal(kind) and kind.bit_width == 32 and pa.types.is_integer(array.type):
        array = array.cast(pa.int32())
    return as_type(array, kind)


def assembled(name: str, kind: Any, decoded: Mapping[str, Arrow], rows: int) -> Arrow:
    """Undoes `leaves`: the column of this type, from the features that it was opened into."""
    if name in decoded and decoded[name].type == kind and not _has_paths(name, kind, decoded):
        return decoded[name]
    if name in decoded and is_nested(decoded[name].type) and is_nested(kind):  # it was carried whole
        return as_list_type(decoded[name], kind)
    if name in decoded and isinstance(kind, pa.FixedShapeTensorType) and depth_of(decoded[name].type) > 1:
        return lists_as_tensors(decoded[name], kind)
    plain = plain_type(kind)
    labels = [label for label, _ in column_types(name, plain) if label in decoded]
    if not labels:
        return pa.nulls(rows, kind)
    if pa.types.is_struct(plain):
        names = [name if is_media(plain) and child.name == "bytes" else f"{name}/{child.name}" for child in plain]
        children = []
        for label, child, own in zip(names, plain, kind if pa.types.is_struct(kind) else plain, strict=True):
            is_tensor = isinstance(own.type, pa.FixedShapeTensorType)
            children.append(as_type(assembled(label, own.type if is_tensor else child.type, decoded, rows), child.type))
        absent = arrays.to_arrow(~np.logical_or.reduce(list(map(arrays.known_of, children))))
        return as_type(pa.StructArray.from_arrays(children, fields=list(plain), mask=absent), kind)
    if not is_list(plain):
        return as_type(restored(decoded[name], plain), kind)
    opened = {label: unnest(decoded[label]) for label in labels if is_list(decoded[label].type)}
    lengths = np.maximum.reduce([np.zeros(rows, np.int64), *(counts for _, counts, _ in opened.values())])
    if unequal := [label for label, (_, counts, _) in opened.items() if (counts != lengths).any()]:
        raise DataError(
            f"{name!r} is a list of structs, but {unequal[0]!r} no longer has as many items as its other fields.\n"
            "Change them all alike, or give that feature a name of its own with `columns.rename`."
        )
    inner = item_type(plain)
    items = assembled(name, inner, {label: values for label, (values, _, _) in opened.items()}, int(lengths.sum()))
    known = np.logical_or.reduce([np.zeros(rows, bool), *(present for _, _, present in opened.values())])
    lists = arrays.nest(items, arrays.offsets_of(lengths), known)
    return as_list_type(lists if pa.types.is_map(kind) else lists.cast(plain), kind)


def _has_paths(name: str, kind: Any, decoded: Mapping[str, Arrow]) -> bool:
    """An image or a sound is decoded without its path, which is a feature of its own."""
    return f"{name}/path" in decoded and is_path_of(decoded[f"{name}/path"].type, kind)


def is_path_of(path: Any, kind: Any) -> bool:
    """Whether a feature of the type `path` has one value for each image or sound of a column."""
    return is_media(leaf_of(kind)[1]) and leaf_of(path)[0] == leaf_of(kind)[0]


class OutputDecoder(Decoder):
    """Decodes to `Fields.arrow_schema`, where there is one."""

    def __init__(self, fields: Fields) -> None:
        self._typed = None
        super().__init__(fields.by_label())
        self._typed = fields.arrow_schema
        self._categories = fields.categories or {}
        self.schema = self.schema if self._typed is None else self._typed

    def decode(self, data: Array, starts: Array) -> Any:
        rows = super().decode(data, starts)
        if self._typed is None:
            return rows
        decoded = dict(zip(rows.schema.names, rows.columns, strict=True))
        try:
            columns = [assembled(column.name, column.type, decoded, len(starts)) for column in self._typed]
            for at, column in enumerate(self._typed):
                columns[at] = with_categories(column.name, columns[at], column.type, self._categories)
        except pa.ArrowException as error:
            raise DataError(
                f"a changed value does not fit its column's type ({error}).\nDeclare the feature's `as`."
            ) from None
        return pa.RecordBatch.from_arrays(columns, schema=self._typed)


def with_json_texts(fields: Fields) -> Fields:
    """For a writer of JSON, which takes the text of a whole value as it is."""
    schema = fields.arrow_schema
    changed = []
    for field in fields.fields:
        if isinstance(field.carried, Whole) and is_plain_json(field.carried.type):
            field = replace(field, carried=Whole(pa.json_()))
            texts = Decoder({field.name: field}).schema[0]
            schema = schema.set(schema.get_field_index(field.name), texts)
        changed.append(field)
    return replace(fields, fields=tuple(changed), arrow_schema=schema)
