"""Arrow types of whole columns: one for all files, and a plain one to move rows in."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.leaves import is_list, is_string, item_type, unnest
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow

_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def plain_type(kind: Any, keeps_extensions: bool = False) -> Any:
    """Without dictionaries, whose contents would depend on how the work was cut, and what Arrow cannot `take` from."""
    types = pa.types
    plain = partial(_plain_field, keeps_extensions=keeps_extensions)
    if isinstance(kind, pa.BaseExtensionType):
        return kind if keeps_extensions else plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([plain(child) for child in kind])
    if types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field), kind.keys_sorted)
    if types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_field), kind.list_size)
    if is_list(kind):
        return (pa.large_list if types.is_large_list(kind) else pa.list_)(plain(kind.value_field))
    return _VIEWS.get(kind, kind)


def _plain_field(field: Any, keeps_extensions: bool = False) -> Any:
    return field.with_type(plain_type(field.type, keeps_extensions))


def decodable(field: Any) -> Any:
    """Polars keeps all strings as views. Arrow cannot decode a dictionary of those, or slice them inside a list."""
    is_plain_view = field.type in tuple(_VIEWS)
    return field if is_plain_view else field.with_type(_with_leaves(field.type, _without_view))


def as_decodable(array: Arrow) -> Arrow:
    """Arrow garbles JSON that is stored as views when it casts or flattens it, so it first gets them as mere views."""
    kind = decodable(pa.field("", array.type)).type
    if kind == array.type:
        return array
    stored, wanted = (_with_leaves(each, _json_as_stored) for each in (array.type, kind))
    return array.cast(kind) if wanted == kind else array.view(stored).cast(wanted).view(kind)


def decodable_rows(rows: Any) -> Any:
    schema = pa.schema(map(decodable, rows.schema), rows.schema.metadata)
    if schema == rows.schema:
        return rows
    return pa.RecordBatch.from_arrays(list(map(as_decodable, rows.columns)), schema=schema)


def _with_leaves(kind: Any, change: Callable[[Any], Any]) -> Any:
    def changed(field: Any) -> Any:
        return field.with_type(_with_leaves(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(map(changed, kind))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(changed(kind.value_field), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(changed(kind.value_field))
    return change(kind)


def _without_view(kind: Any) -> Any:
    if pa.types.is_dictionary(kind) and kind.value_type in _VIEWS:
        return pa.dictionary(kind.index_type, _VIEWS[kind.value_type], kind.ordered)
    if isinstance(kind, pa.JsonType):
        return pa.json_() if kind.storage_type in _VIEWS else kind
    return kind if isinstance(kind, pa.BaseExtensionType) else _VIEWS.get(kind, kind)


def _json_as_stored(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.JsonType) else kind


def as_type(array: Arrow, kind: Any) -> Arrow:
    """Raises an ArrowException if a value would change."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(array, pa.ExtensionArray):
        return as_type(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, as_type(array, kind.storage_type))
    if pa.types.is_dictionary(kind) and not pa.types.is_dictionary(array.type):
        return as_type(array, kind.value_type).dictionary_encode().cast(kind)
    if is_list(array.type) and pa.types.is_list(kind) and not len(array.flatten()):  # of a type that was a guess
        return arrays.nest(pa.nulls(0, kind.value_type), np.zeros(len(array) + 1), arrays.known_of(array)).cast(kind)
    if _has_lists_of_nulls(array.type):  # Arrow's cast miscounts their items
        if is_list(kind) and not pa.types.is_fixed_size_list(kind):
            items, lengths, known = unnest(array)
            lists = arrays.nest(as_type(items, item_type(kind)), arrays.offsets_of(lengths), known)
            return _with_null_items(lists, kind) if _has_lists_of_nulls(lists.type) else as_list_type(lists, kind)
        if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
            found = dict(zip(array.type.names, array.flatten(), strict=True))
            children = [as_type(found.get(child.name, pa.nulls(len(array))), child.type) for child in kind]
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    return array.cast(kind)


def _has_lists_of_nulls(kind: Any) -> bool:
    if is_list(kind):
        return bool(item_type(kind) == pa.null()) or _has_lists_of_nulls(item_type(kind))
    return pa.types.is_struct(kind) and any(_has_lists_of_nulls(child.type) for child in kind)


def _with_null_items(lists: Arrow, kind: Any) -> Arrow:
    """`as_list_type` without a cast."""
    offsets = lists.offsets.cast(pa.int64()) if pa.types.is_large_list(kind) else lists.offsets
    buffers = [lists.buffers()[0], offsets.buffers()[1]]
    return pa.Array.from_buffers(kind, len(lists), buffers, children=[lists.values])


def dictionaries_in(label: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """The dictionary types in a column of this type, at any depth, each after the label of its feature."""
    if pa.types.is_dictionary(kind):
        yield label, kind
    elif pa.types.is_struct(kind):
        for child in kind:
            yield from dictionaries_in(f"{label}/{child.name}", child.type)
    elif is_list(kind):
        yield from dictionaries_in(label, item_type(kind))


def without_order(kind: Any) -> Any:
    """For values of which it is not known what order their categories have."""
    if not any(each.ordered for _, each in dictionaries_in("", kind)):
        return kind
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(without_order(child.type)) for child in kind])
    if pa.types.is_map(kind):
        return pa.map_(without_order(kind.key_type), without_order(kind.item_type))
    return pa.list_(without_order(item_type(kind)))


def categories_in(label: str, array: Arrow) -> Iterator[tuple[str, Arrow]]:
    """Likewise the values of those dictionaries, in their stored order."""
    if pa.types.is_dictionary(array.type):
        yield label, array.dictionary
    elif pa.types.is_struct(array.type):
        for at, child in enumerate(array.type):
            yield from categories_in(f"{label}/{child.name}", array.field(at))
    elif is_list(array.type):
        yield from categories_in(label, array.values)


def ranked_in(batch: Any) -> dict[str, tuple[Any, ...]]:
    """Those categories that have an order, which is not that of their values."""
    ranked = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        ordered = {label for label, kind in dictionaries_in(name, column.type) if kind.ordered}
        for label, dictionary in categories_in(name, column) if ordered else ():
            is_plain = is_string(dictionary.type) or pa.types.is_integer(dictionary.type)
            categories = dictionary.drop_null().to_pylist() if label in ordered and is_plain else []
            if categories != sorted(categories):
                ranked[label] = tuple(categories)
    return ranked


def with_categories(label: str, array: Arrow, kind: Any, categories: Mapping[str, Arrow]) -> Arrow:
    """`as_type`, where a dictionary begins with the input's categories, since their order may be that of the values."""
    if not any(inner in categories for inner, _ in dictionaries_in(label, kind)):
        return as_type(array, kind)
    array = as_type(array, plain_type(kind))
    if pa.types.is_struct(kind):
        children = [
            with_categories(f"{label}/{child.name}", array.field(at), child.type, categories)
            for at, child in enumerate(kind)
        ]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if is_list(kind):
        items, lengths, known = unnest(array)
        items = with_categories(label, items, item_type(kind), categories)
        return as_list_type(arrays.nest(items, arrays.offsets_of(lengths), known), kind)
    array = as_type(array, categories[label].type)
    values = pc.unique(pa.concat_arrays([categories[label], array.drop_null()]))
    indexes = pc.index_in(array, values).cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(indexes, values, ordered=kind.ordered)


def as_list_type(lists: Arrow, kind: Any) -> Arrow:
    """Plain lists as a map, or as any other kind of list of the same items."""
    if pa.types.is_map(kind):
        return pa.Array.from_buffers(kind, len(lists), lists.buffers()[:2], children=[lists.values])
    return as_type(lists, kind)


def unified(fields: Sequence[Any]) -> Any | None:
    """The narrowest field that holds every value of these, if there is one."""
    if all(field.type == fields[0].type for field in fields):
        return _merged(fields)
    fields = [with_optional_fields(field) for field in fields]  # since another file may lack one
    zones = {getattr(field.type, "tz", None) for field in fields}
    if len(zones) > 1 and None not in zones:  # they count the same instants
        fields = [field.with_type(pa.timestamp(field.type.unit, "UTC")) for field in fields]
    found = _merged([_plain_field(field, keeps_extensions=True) for field in fields])
    leaves = (leaf for field in fields for _, leaf in column_types("", field.type))
    if found is None and not any(leaf.is_tensor for leaf in leaves):  # a tensor would lose its shape
        return _merged([_plain_field(field) for field in fields])
    return found


def _merged(fields: Sequence[Any]) -> Any | None:
    try:
        return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def with_optional_fields(field: Any) -> Any:
    """A struct that Arrow makes null has nulls in its fields, which Parquet refuses in a required one."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct([with_optional_fields(child).with_nullable(True) for child in kind])
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(with_optional_fields(kind.value_field))
    return field.with_type(kind)


def row_bytes(array: Arrow) -> Arrow:
    """For each row, bytes that are equal only if the values are."""
    array = as_type(array, plain_type(array.type))
    kind = array.type
    types = pa.types
    if types.is_null(kind):
        content = arrays.rows_as_binary(np.empty((len(array), 0), np.uint8))
    elif types.is_struct(kind):
        content = arrays.join(*map(row_bytes, array.flatten()))
    elif is_list(kind):
        values, lengths, _ = unnest(array)
        content = pc.binary_join(arrays.nest(row_bytes(values), arrays.offsets_of(lengths)), arrays.binary_scalar(b""))
    elif types.is_boolean(kind) or types.is_primitive(kind) or types.is_decimal(kind):
        # Files may store the same numbers in different widths.
        if types.is_floating(kind):
            wide = pa.float64()
        elif types.is_boolean(kind) or types.is_integer(kind):
            wide = pa.int64()
        else:
            wide = kind
        fixed = array.cast(wide, safe=False)
        content = fixed.view(pa.binary(fixed.type.byte_width)).cast(pa.binary())
    else:
        content = array.cast(pa.binary())
    known = arrays.known_of(array)
    content = pc.if_else(arrays.to_arrow(known), content, arrays.binary_scalar(b""))
    sizes = np.where(known, np.diff(arrays.strings_of(content)[0]), -1).astype("<i4")
    return arrays.join(arrays.rows_as_binary(sizes.view(np.uint8).reshape(-1, 4)), content)
