"""pandas, Polars and Python lack some of Arrow's types. Values that return in place of those get their type back."""

from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.records.column_types import ColumnType, measures
from tfrebuild.core.records.leaves import depth_of, is_list, unnest
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def with_fields_retyped(label: str, array: Arrow, before: Arrow, retype: Callable[[str, Arrow, Arrow], Arrow]) -> Arrow:
    """`retype` gets the values of each field whose type has changed, and those that the function got for it."""
    kind = array.type
    if kind == before.type:
        return array
    if pa.types.is_struct(kind) and pa.types.is_struct(before.type) and kind.num_fields:
        known = dict(zip(before.type.names, before.flatten(), strict=True))
        children = [
            with_fields_retyped(f"{label}/{name}", child, known.get(name, child), retype)
            for name, child in zip(kind.names, array.flatten(), strict=True)
        ]
        if all(child.type == field.type for child, field in zip(children, kind, strict=True)):
            return array
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null())
    if depth_of(before.type) > depth_of(kind):  # the function has made rows of its items
        return with_fields_retyped(label, array, unnest(before)[0], retype)
    if is_list(kind) and not pa.types.is_map(kind):
        items, lengths, known_lists = unnest(array)
        has_same_depth = depth_of(before.type) == depth_of(kind)
        typed = with_fields_retyped(label, items, unnest(before)[0] if has_same_depth else before, retype)
        return array if typed.type == items.type else arrays.nest(typed, arrays.offsets_of(lengths), known_lists)
    return retype(label, array, before)


def as_before_python(label: str, array: Arrow, before: Arrow) -> Arrow:
    """Python's times count microseconds, and its decimals have no precision. They get what they had, if they fit."""
    if pa.types.is_decimal(array.type) and pa.types.is_decimal(before.type) and array.type.scale <= before.type.scale:
        with suppress(pa.ArrowInvalid):
            return array.cast(before.type)
    return _in_unit_of(array, before) if ColumnType(array.type).unit == "us" else array


def as_before_polars(label: str, array: Arrow, before: Arrow) -> Arrow:
    """It has no seconds, and counts every time of day in nanoseconds."""
    units = ColumnType(before.type).unit, ColumnType(array.type).unit
    is_forced = units == ("s", "ms") or (pa.types.is_time(before.type) and units[1] == "ns")
    return _in_unit_of(array, before) if is_forced else array


def _in_unit_of(array: Arrow, before: Arrow) -> Arrow:
    if not pa.types.is_temporal(before.type):
        return array
    is_alike = measures(array.type) == measures(before.type) and not pa.types.is_date(before.type)
    if not is_alike or bool(_zone(array)) != bool(_zone(before)):
        return array
    kind = pa.timestamp(before.type.unit, _zone(array)) if _zone(array) else before.type
    with suppress(pa.ArrowInvalid):
        return array.cast(kind)
    return array


def as_before_pandas(label: str, array: Arrow, before: Arrow) -> Arrow:
    """It makes floats of integers beside a null. In a nested value it also drops zones, and counts nanoseconds."""
    is_counted = ColumnType(before.type).unit == "ns" and array.type == pa.int64()
    is_without_zone = _zone(before) and pa.types.is_timestamp(array.type) and not _zone(array)
    were_integers = before.null_count and pa.types.is_integer(before.type) and array.type == pa.float64()
    is_filled = len(array) == len(before) and not array.null_count
    if not (is_counted or is_without_zone or (were_integers and not is_filled)):
        return array
    counts = before.cast(pa.int64()) if is_counted else before
    if pc.is_in(array.drop_null(), counts.cast(array.type, safe=False)).false_count:
        return array
    return array.cast(counts.type).cast(before.type)


def _zone(array: Arrow) -> str | None:
    return getattr(array.type, "tz", None)
