"""Python's rows as Arrow columns. `pyarrow.array` alone would cut a datetime beside a date, and drop late keys."""

import datetime
import json
import sys
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import RowError
from tfrebuild.core.records.json_values import is_of_a_tool
from tfrebuild.native.arrays import Array, Arrow, offsets_of

# The first that fits a value is its kind. A column holds values of one kind.
_KINDS: list[tuple[Any, str]] = [
    (Mapping, "a dict"),
    (list | tuple | np.ndarray, "a list"),
    (bool | np.bool_, "a bool"),
    (datetime.timedelta | np.timedelta64, "a duration"),
    (int | float | np.integer | np.floating, "a number"),
    (Decimal, "a Decimal"),
    (str, "text"),
    (bytes | bytearray | memoryview, "bytes"),
    (datetime.datetime | np.datetime64, "a datetime"),
    (datetime.date, "a date"),
    (datetime.time, "a time"),
]
_REFUSED = pa.ArrowException, OverflowError, TypeError, ValueError


def is_row(value: Any) -> bool:
    """A dict, a named tuple or a `beam.Row`."""
    return _kind(type(value)) == "a dict"


def batch_of(rows: Sequence[Any]) -> Any:
    """A record batch with every key of any row. Raises a RowError if a value would change."""
    for kind in set(map(type, rows)):
        if _kind(kind) != "a dict":
            row = list(map(type, rows)).index(kind)
            raise RowError(row, f"a row is {kind.__name__}.\nGive dicts, named tuples or beam.Rows.")
    return pa.RecordBatch.from_struct_array(_structs("", rows, np.ones(len(rows), bool), ()))


def column_of(label: str, values: Sequence[Any], structs: Container[str] = ()) -> Arrow:
    """Raises a RowError if a value would change. `structs` are the labels of the dicts that came from a struct."""
    types = set(map(type, values))
    if absent := types & _absent_types():
        values = [None if type(value) in absent else value for value in values]
    types -= {type(None), *absent}
    kinds = set(map(_kind, types))
    if "a dict" in kinds and is_of_a_tool(label) and label not in structs:
        return _json_texts(label, values)
    if len(kinds) > 1:
        _require_alike(label, [None if value is None else _kind(type(value)) for value in values])
    if kinds in ({"a dict"}, {"a list"}):
        known = np.fromiter((value is not None for value in values), bool, len(values))
        return (_structs if kinds == {"a dict"} else _lists)(label, values, known, structs)
    if any(issubclass(kind, set | frozenset) for kind in types):
        raise RowError(_first_known(values), f"{label!r} is a set, which has no order.\nGive sorted(...) of it.")
    try:
        return _scalars(label, values, types)
    except _REFUSED as error:
        row = _first_refused(label, values, types)
        problem = f"{label!r} has values that no Arrow column holds exactly ({error})"
        raise RowError(row, f"{problem}.\nConvert them to text or bytes first.") from None


def _kind(kind: type) -> str:
    if hasattr(kind, "_asdict"):
        return "a dict"
    return next((name for types, name in _KINDS if issubclass(kind, types)), kind.__name__)


def _absent_types() -> set[type]:
    pandas = sys.modules.get("pandas")
    return {type(pandas.NA), type(pandas.NaT)} if pandas else set()


def _first_known(values: Sequence[Any]) -> int:
    return next(row for row, value in enumerate(values) if value is not None)


def _first_refused(label: str, values: Sequence[Any], types: set[type]) -> int:
    for row, value in enumerate(values):
        try:
            if value is not None:
                _scalars(label, [value], types)
        except _REFUSED:
            return row
    return _first_known(values)


def _require_alike(label: str, kinds: list[str | None]) -> None:
    first = kinds[_first_known(kinds)]
    for row, kind in enumerate(kinds):
        if kind not in (None, first):
            raise RowError(
                row,
                f"{label!r} is {kind} here, and {first} before.\n"
                "Give its values one type, with None for those that are missing.",
            )


def _json_texts(label: str, values: Sequence[Any]) -> Arrow:
    texts = []
    for row, value in enumerate(values):
        try:
            texts.append(None if value is None else json.dumps(value, default=methodcaller("tolist")))
        except (AttributeError, TypeError, ValueError):
            raise RowError(row, f"{label!r} has a value that JSON lacks.\nConvert it to text first.") from None
    return pa.array(texts, pa.json_())


def _structs(label: str, values: Iterable[Any], known: Array, structs: Container[str]) -> Arrow:
    dicts = [value._asdict() if hasattr(value, "_asdict") else value or {} for value in values]
    children = {}
    for key in dict.fromkeys(chain.from_iterable(dicts)):
        if not isinstance(key, str):
            row = next(row for row, each in enumerate(dicts) if key in each)
            raise RowError(row, f"{label or 'the row'} has the key {key!r}, which is no text.\nUse str(key).")
        items = list(map(methodcaller("get", key), dicts))
        children[key] = column_of(f"{label}/{key}" if label else key, items, structs)
    if not children:
        return pa.array([{} if each else None for each in known], pa.struct([]))
    return pa.StructArray.from_arrays(list(children.values()), list(children), mask=pa.array(~known))


def _lists(label: str, values: Sequence[Any], known: Array, structs: Container[str]) -> Arrow:
    lists = [value for value in values if value is not None]
    lengths = np.zeros(len(values), np.int64)
    try:
        lengths[known] = list(map(len, lists))
    except TypeError:
        raise RowError(_first_known(values), f"{label!r} has an array with no axis.\nGive its item().") from None
    offsets = offsets_of(lengths)
    try:
        if _are_alike_arrays(lists):
            items = _array_items(lists)
        else:
            items = column_of(label, list(chain.from_iterable(lists)), structs)
    except RowError as error:
        raise RowError(int(np.searchsorted(offsets, error.row, "right")) - 1, error.message) from None
    form = pa.ListArray if offsets[-1] < 2**31 else pa.LargeListArray
    return form.from_arrays(offsets, items, mask=pa.array(~known))


def _are_alike_arrays(lists: list[Any]) -> bool:
    """NumPy's arrays of numbers are joined without a Python object for each number."""
    if set(map(type, lists)) != {np.ndarray}:
        return False
    return len({(each.dtype, each.shape[1:]) for each in lists}) == 1 and lists[0].dtype.kind in "biuf"


def _array_items(lists: list[Array]) -> Arrow:
    joined = np.concatenate(lists)
    items = pa.array(joined.reshape(-1))
    for axis in range(joined.ndim - 1, 0, -1):
        items = pa.ListArray.from_arrays(np.arange(np.prod(joined.shape[:axis]) + 1) * joined.shape[axis], items)
    return items


def _scalars(label: str, values: Sequence[Any], types: set[type]) -> Arrow:
    if any(issubclass(kind, datetime.datetime | datetime.time | datetime.timedelta) for kind in types):
        array = _times(label, values)
    elif len(types) > 1 and any(issubclass(kind, float | np.floating) for kind in types):
        array = pa.array([value.item() if isinstance(value, np.number) else value for value in values], pa.float64())
    else:
        try:
            array = pa.array(values)
        except OverflowError:
            array = pa.array(values, pa.uint64())
    if isinstance(array, pa.ChunkedArray):  # It has more than 2 GB of text or bytes.
        return array.cast(pa.large_string() if array.type == pa.string() else pa.large_binary()).combine_chunks()
    return array


def _times(label: str, values: Sequence[Any]) -> Arrow:
    """Arrow would take a time without a zone for UTC, and cut the nanoseconds of pandas' times."""
    array = pa.array(values)
    if not pa.types.is_duration(array.type):
        zones = [value and ("a time with a zone" if value.tzinfo else "a time without a zone") for value in values]
        _require_alike(label, zones)
    if pa.types.is_time(array.type) and any(map(attrgetter("tzinfo"), filter(None, values))):
        raise ValueError("a time of day has no zone there")
    if not any(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) for value in values):
        return array
    finest = pa.duration("ns") if pa.types.is_duration(array.type) else pa.timestamp("ns", array.type.tz)
    return pa.array(values, finest)
