"""Arrow stores a map as a list of entries, whose order is no part of its value."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.records.leaves import depth_of, is_list, is_within, unnest
from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def with_sorted_maps(name: str, array: Arrow, map_keys: Collection[str]) -> Arrow:
    """For comparing. `map_keys` has the labels of the maps' keys, so a list of entries counts as a map too."""
    if not any(is_within(label, name) for label in map_keys):
        return array
    if pa.types.is_struct(array.type):
        members = zip(array.type.names, array.flatten(), strict=True)
        children = [with_sorted_maps(f"{name}/{key}", child, map_keys) for key, child in members]
        return pa.StructArray.from_arrays(children, array.type.names, mask=array.is_null())
    if not is_list(array.type):
        return array
    items, lengths, known = unnest(array)
    offsets = arrays.offsets_of(lengths)
    items = with_sorted_maps(name, items, map_keys)
    lists = arrays.nest(items, offsets, known)
    if f"{name}/key" in map_keys and pa.types.is_struct(items.type):
        return in_order_of(arrays.nest(items.flatten()[0], offsets, known), lists)
    return lists


def in_order_of(keys: Arrow, lists: Arrow) -> Arrow:
    """Sorts each list by the parallel list of `keys`. Lists that a step has left unequal stay as they are."""
    key_items, lengths, _ = unnest(keys)
    items, own_lengths, known = unnest(lists)
    if not np.array_equal(lengths, own_lengths):
        return lists
    if depth_of(keys.type) > 1:
        items = in_order_of(key_items, items)
    else:
        owners = arrays.to_arrow(np.repeat(np.arange(len(lengths)), lengths))
        entries = pa.table([owners, row_bytes(key_items)], ["owner", "key"])
        items = items.take(pc.sort_indices(entries, [("owner", "ascending"), ("key", "ascending")]))
    return arrays.nest(items, arrays.offsets_of(lengths), known)
