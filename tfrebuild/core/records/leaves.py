"""Opens an Arrow column into leaves: plain lists of plain values, each of which becomes one feature."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.native.arrays import Array, Arrow, known_of, lengths_of, nest, offsets_of, take, to_numpy


def is_list(kind: Any) -> bool:
    types = pa.types
    return bool(
        types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind) or types.is_map(kind)
    )


def is_string(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_media(kind: Any) -> bool:
    """A Hugging Face image or sound, and not a log's path with its number of bytes."""
    if not pa.types.is_struct(kind) or sorted(kind.names) != ["bytes", "path"]:
        return False
    return kind.field("bytes").type in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


def item_type(kind: Any) -> Any:
    """Of a list. A map is a list of its entries."""
    return pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else kind.value_type


def map_keys_in(name: str, kind: Any) -> Iterator[str]:
    """The labels of the keys of a column's maps."""
    if pa.types.is_map(kind):
        yield f"{name}/key"
    if is_list(kind):
        yield from map_keys_in(name, item_type(kind))
    for child in kind if pa.types.is_struct(kind) else ():
        yield from map_keys_in(f"{name}/{child.name}", child.type)


def depth_of(kind: Any) -> int:
    return 1 + depth_of(item_type(kind)) if is_list(kind) else 0


def unnest(array: Arrow) -> tuple[Arrow, Array, Array]:
    """A list array's values, lengths and validity."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(item_type(array.type)))
    known = known_of(array)
    if _is_whole_list(array):
        return _items(array), lengths_of(array), known
    return array.flatten(), to_numpy(pc.list_value_length(array)) * known, known


def _is_whole_list(array: Arrow) -> bool:
    """Then its offsets say all. Arrow's functions let go of the GIL, which costs a thread more than their work."""
    return pa.types.is_list(array.type) and len(array) > 0 and not array.null_count


def _items(array: Arrow) -> Arrow:
    if not _is_whole_list(array):
        return array.flatten()
    offsets = to_numpy(array.offsets)
    return array.values.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))


def is_within(label: str, name: str) -> bool:
    """Whether the label is this name, or that of a field inside it."""
    return f"{label}/".startswith(f"{name}/")


def with_parents(label: str) -> list[str]:
    """It, and then each name that it lies within, from the nearest on."""
    names = label.split("/")
    return ["/".join(names[:end]) for end in range(len(names), 0, -1)]


def renamed_within(by_label: Mapping[str, Any], rename: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a struct follow its new name."""
    moved = {
        new + label.removeprefix(old): label
        for old, new in rename.items()
        for label in by_label
        if is_within(label, old)
    }
    others = (label for label in by_label if not any(is_within(label, name) for name in (*rename, *rename.values())))
    return {label: by_label[label] for label in others} | {new: by_label[old] for new, old in moved.items()}


def innermost(leaf: Arrow) -> Arrow:
    while is_list(leaf.type):
        leaf = _items(leaf)
    return leaf


def tensor_shape(kind: Any) -> tuple[int, ...]:
    """Of an Arrow tensor type as its user sees it, which is not as it is stored if it has a permutation."""
    return tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape)))


def leaves(name: str, array: Arrow, in_list: bool = False) -> Iterator[tuple[str, Arrow]]:
    """A struct's fields are called `parent/child`."""
    if isinstance(array.type, pa.FixedShapeTensorType):
        yield from leaves(name, tensors_as_lists(array, flat=in_list), in_list)
    elif isinstance(array, pa.ExtensionArray):
        yield from leaves(name, array.storage, in_list)
    elif pa.types.is_dictionary(array.type):
        yield from leaves(name, array.dictionary_decode(), in_list)
    elif pa.types.is_struct(array.type):
        children = dict(zip((child.name for child in array.type), array.flatten(), strict=True))
        if is_media(array.type):
            yield name, children.pop("bytes")
            children = {key: paths for key, paths in children.items() if paths.null_count < len(paths)}
        for key, child in children.items():
            yield from leaves(f"{name}/{key}", child, in_list)
    elif is_list(array.type):
        values, lengths, known = unnest(array)
        for label, leaf in leaves(name, values, in_list=True):
            yield label, nest(leaf, offsets_of(lengths), known)
    elif array.type in (pa.string_view(), pa.binary_view()):  # few of Arrow's functions take views
        yield name, array.cast(pa.large_string() if array.type == pa.string_view() else pa.large_binary())
    else:
        yield name, array


def tensors_as_lists(array: Arrow, flat: bool = False) -> Arrow:
    kind = array.type
    values, _, known = unnest(array.storage)
    if kind.permutation:
        stored = np.arange(len(values)).reshape(int(known.sum()), *kind.shape)
        values = take(values, stored.transpose(0, *(axis + 1 for axis in kind.permutation)).reshape(-1))
    shape = (math.prod(kind.shape),) if flat or not kind.shape else tensor_shape(kind)
    for axis in range(len(shape) - 1, 0, -1):
        values = nest(values, np.arange(int(known.sum()) * math.prod(shape[:axis]) + 1) * shape[axis])
    return nest(values, offsets_of(known * shape[0]), known)


def lists_as_tensors(lists: Arrow, kind: Any) -> Arrow:
    """Undoes `tensors_as_lists`."""
    known = known_of(lists)
    values = innermost(lists)
    if kind.permutation:
        logical = np.arange(len(values)).reshape(int(known.sum()), *tensor_shape(kind))
        values = take(values, logical.transpose(0, *(np.argsort(kind.permutation) + 1)).reshape(-1))
    flat = nest(values, offsets_of(known * math.prod(kind.shape)), known)
    return pa.ExtensionArray.from_storage(kind, flat.cast(kind.storage_type))


def retyped(leaf: Arrow, depth: int, value_type: Any) -> Arrow:
    """A leaf without values, as `depth` lists of `value_type`. Its nulls and its empty lists stay."""
    if depth and is_list(leaf.type):
        values, lengths, known = unnest(leaf)
        return nest(retyped(values, depth - 1, value_type), offsets_of(lengths), known)
    for _ in range(depth):
        value_type = pa.list_(value_type)
    return pa.nulls(len(leaf), value_type)
