"""pandas and Python hold Arrow's `json` type as plain text. Such texts get their type back when they return."""

from collections.abc import Callable, Mapping
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.errors import RowError
from tfrebuild.core.records.json_values import is_json, leaf_types
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.records.row_types import as_type
from tfrebuild.core.steps.map.lost_types import with_fields_retyped
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow


def with_json_again(returned: Mapping[str, Arrow], given: Mapping[str, Arrow]) -> dict[str, Arrow]:
    """A new column may be one that was renamed, or copied."""
    with_json = {name: column for name, column in given.items() if any(map(is_json, leaf_types(column.type)))}
    columns = dict(returned)
    for name in with_json.keys() & returned.keys():
        columns[name] = _typed(name, columns[name], with_json[name], _are_still_json)
    for name, source in product(returned.keys() - given.keys(), with_json):
        typed = _typed(name, columns[name], with_json[source], _are_copied if source in returned else _are_renamed)
        columns[name] = columns[name] if typed.type == columns[name].type else typed
    return columns


def _typed(label: str, array: Arrow, before: Arrow, are_json: Callable[[str, Arrow, Arrow], bool]) -> Arrow:
    def as_json(label: str, leaf: Arrow, leaf_before: Arrow) -> Arrow:
        if is_json(leaf_before.type) and is_string(leaf.type) and not is_json(leaf.type):
            texts = as_type(leaf, pa.string())
            if are_json(label, texts, as_type(leaf_before, pa.string())):
                return as_type(texts, pa.json_())
        return leaf

    return with_fields_retyped(label, array, before, as_json) if any(map(is_json, leaf_types(before.type))) else array


def _are_still_json(label: str, texts: Arrow, before: Arrow) -> bool:
    """Texts that are all the function's own count only if they show it, as `7` does not."""
    texts = texts.drop_null()
    has_old = bool(pc.any(pc.is_in(texts, before)).as_py())
    are_valid = _native.are_json(arrays.strings_of(texts), limits.JSON_DEPTH)
    if has_old and not are_valid:
        raise RowError(
            0, f"{label!r} has the JSON that it got beside text that is none.\nPass new values through `json.dumps`."
        )
    return are_valid and (has_old or _look_like_json(texts))


def _are_copied(label: str, texts: Arrow, before: Arrow) -> bool:
    return bool(texts.equals(before)) and _look_like_json(texts)


def _are_renamed(label: str, texts: Arrow, before: Arrow) -> bool:
    are_old = pc.all(pc.is_in(texts.drop_null(), before)).as_py()
    return bool(texts.equals(before) or (are_old and _look_like_json(texts)))


def _look_like_json(texts: Arrow) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, r'^\s*[{\["]')).as_py())
