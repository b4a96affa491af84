"""One type for each Parquet column, from what all the files declare. Their order does not matter."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa

from tfrebuild.core.records.leaves import is_list, is_media, is_string, is_within, item_type, tensor_shape

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "days": 86_400 * 10**9}
UUID = "uuid"  # in place of a unit of time, for keys that are the 16 bytes of one
Sizes: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class ColumnType:
    value: Any  # the Arrow type inside the lists
    sizes: Sizes = ()  # of each level of lists, where the type fixes it
    is_tensor: bool = False
    is_uuid: bool = False
    is_json: bool = False

    @property
    def restored(self) -> Any:
        """The type that its values get back in a column."""
        if self.is_json:
            return pa.json_()
        return pa.uuid() if self.is_uuid else self.value

    @property
    def unit(self) -> str | None:
        """Of a date, time, timestamp or duration."""
        if pa.types.is_date(self.value):
            return "days" if self.value == pa.date32() else "ms"
        return getattr(self.value, "unit", None)

    @property
    def shape(self) -> Sizes | None:
        """What stands in for a declared shape. Two levels of plain lists are a feature list instead."""
        fixed = None not in self.sizes[1:] and 0 not in self.sizes
        return self.sizes if fixed and (self.is_tensor or len(self.sizes) > 2) else None

    def is_divided_by(self, shape: Sizes | None) -> bool:
        """Whether this shape has more axes than the column has levels of lists, as that of keypoints has."""
        return 0 < len(self.sizes) < len(shape or ())


def column_types(name: str, kind: Any, sizes: Sizes = ()) -> Iterator[tuple[str, ColumnType]]:
    """The types of a column's `leaves`, in the order in which Parquet stores them."""
    if isinstance(kind, pa.FixedShapeTensorType) and not sizes and kind.shape:
        yield name, ColumnType(kind.value_type, tensor_shape(kind), is_tensor=True)
    elif kind == pa.uuid():
        yield name, ColumnType(kind.storage_type, sizes, is_uuid=True)
    elif isinstance(kind, pa.JsonType):
        yield name, ColumnType(kind.storage_type, sizes, is_json=True)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from column_types(name, kind.storage_type, sizes)
    elif pa.types.is_dictionary(kind):
        yield from column_types(name, kind.value_type, sizes)
    elif pa.types.is_struct(kind):
        for child in kind:
            label = name if is_media(kind) and child.name == "bytes" else f"{name}/{child.name}"
            yield from column_types(label, child.type, sizes)
    elif is_list(kind):
        yield from column_types(name, item_type(kind), (*sizes, getattr(kind, "list_size", None)))
    else:
        yield name, ColumnType(kind, sizes)


def media_columns(fields: Iterable[Any]) -> frozenset[str]:
    """The names of those that hold Hugging Face images or sounds, alone or in lists."""
    return frozenset(field.name for field in fields if is_media(leaf_of(field.type)[1]))


def without_leaves(name: str, kind: Any, dropped: Container[str]) -> Any:
    """The type without the fields that have these labels, or None if nothing is left."""
    if name in dropped:
        return None
    if pa.types.is_struct(kind) and kind.num_fields and not is_media(kind):
        children = ((child, without_leaves(f"{name}/{child.name}", child.type, dropped)) for child in kind)
        kept = [child.with_type(left) for child, left in children if left is not None]
        return pa.struct(kept) if kept else None
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        left = without_leaves(name, kind.value_type, dropped)
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return None if left is None else make(kind.value_field.with_type(left))
    return kind


def settled(types: Iterable[ColumnType]) -> ColumnType:
    """The deepest lists, the finest unit of time, and the sizes on which all agree."""
    every = sorted(set(types), key=lambda each: (NANOSECONDS.get(each.unit or "", 2**63), str(each)))
    typed = [each for each in every if not pa.types.is_null(each.value)] or every
    typed.sort(key=lambda each: pa.types.is_boolean(each.value))  # beside numbers, booleans are 0 and 1
    depth = max(len(each.sizes) for each in every)
    agreed = [{each.sizes[level] if len(each.sizes) == depth else None for each in typed} for level in range(depth)]
    sizes = tuple(found.pop() if len(found) == 1 else None for found in agreed)
    is_tensor = any(each.is_tensor for each in typed)
    uuids = [each for each in typed if each.is_uuid]
    if uuids and all(each.is_uuid or is_string(each.value) for each in typed):
        return replace(uuids[0], sizes=sizes)
    return ColumnType(typed[0].value, sizes, is_tensor, is_json=all(each.is_json for each in typed))


def measures(kind: Any) -> str:
    """Columns of time can share a unit only if they measure the same."""
    if pa.types.is_duration(kind):
        return "duration"
    return "time of day" if pa.types.is_time(kind) else "instant"


def leaf_of(kind: Any) -> tuple[int, Any]:
    """How many lists deep an Arrow type is, and what is inside."""
    depth = 0
    while pa.types.is_list(kind):
        depth = depth + 1
        kind = kind.value_type
    return depth, kind


def stays_nested(name: str, kind: Any, dropped: Collection[str]) -> bool:
    """Whether `without_leaves` can take out all of those that lie in this column, and leaves something."""
    smaller = without_leaves(name, kind, dropped)
    if smaller is None:
        return False
    inside = [each for each in dropped if each.startswith(f"{name}/")]
    return not any(is_within(label, each) for label, _ in column_types(name, smaller) for each in inside)
