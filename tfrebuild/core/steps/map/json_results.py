"""pandas and Python hold Arrow's `json` type as plain text. Such texts get their type back when they return."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.errors import RowError
from tfrebuild.core.records.json_values import is_json, leaf_types
from tfrebuild.core.records.leaves import is_list, is_string, unnest
from tfrebuild.core.records.row_types import as_type
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow


def with_json_again(returned: Mapping[str, Arrow], given: Mapping[str, Arrow]) -> dict[str, Arrow]:
    """A new column may be one that was renamed, or copied."""
    with_json = {name: column for name, column in given.items() if any(map(is_json, leaf_types(column.type)))}
    columns = dict(returned)
    for name in returned:
        for source in [name] if name in with_json else () if name in given else with_json:
            if (typed := _typed(name, columns[name], with_json[source], source == name)).type != columns[name].type:
                columns[name] = typed
    return columns


def _typed(label: str, array: Arrow, before: Arrow, is_in_place: bool) -> Arrow:
    kind = array.type
    if kind == before.type or not any(map(is_json, leaf_types(before.type))):
        return array
    if pa.types.is_struct(kind) and pa.types.is_struct(before.type) and kind.num_fields:
        known = dict(zip(before.type.names, before.flatten(), strict=True))
        children = [
            _typed(f"{label}/{name}", child, known.get(name, child), is_in_place)
            for name, child in zip(kind.names, array.flatten(), strict=True)
        ]
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null())
    if is_list(kind) and is_list(before.type) and not pa.types.is_map(kind):
        items, lengths, known_lists = unnest(array)
        items = _typed(label, items, unnest(before)[0], is_in_place)
        return arrays.nest(items, arrays.offsets_of(lengths), known_lists)
    if is_json(before.type) and is_string(kind) and not is_json(kind):
        texts = as_type(array, pa.string())
        if _are_json(label, texts.drop_null(), as_type(before, pa.string()), is_in_place):
            return as_type(texts, pa.json_())
    return array


def _are_json(label: str, texts: Arrow, before: Arrow, is_in_place: bool) -> bool:
    """Texts of the function's own are JSON only if they stand in its place, and are objects or lists."""
    is_old = arrays.to_numpy(pc.is_in(texts, before))
    if not is_in_place:
        return bool(len(texts) and is_old.all())
    are_valid = _native.are_json(arrays.strings_of(texts), limits.JSON_DEPTH)
    if is_old.any() and not are_valid:
        raise RowError(
            0, f"{label!r} has the JSON that it got beside text that is none.\nPass new values through `json.dumps`."
        )
    return are_valid and bool(is_old.any() or pc.any(pc.match_substring_regex(texts, r'^\s*[{\["]')).as_py())
