"""The booleans, times and UUIDs that a user's function returned, as the integers and bytes that records hold."""

from dataclasses import replace
from datetime import date, time, timedelta
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.errors import DataError, RowError, listed
from tfrebuild.core.records.column_types import measures
from tfrebuild.core.records.leaves import depth_of, innermost, is_string


def counted_results(where: str, name: str, values: list[Any], before: Any, stats: EditStats) -> list[Any]:
    """Notes their type. Times are counted as those were that the function got, which had the type `before`."""
    kinds = python_types(values)
    if kinds == {bytes}:
        stats.binaries.add(name)
    if UUID in kinds:
        stats.value_types.add((name, pa.uuid()))
        return list(map(_with_bytes_of_uuids, values))
    if not any(issubclass(kind, date | time | timedelta) for kind in kinds):
        for kind in kinds & {bool, np.bool_, int}:
            stats.value_types.add((name, pa.int64() if kind is int else pa.bool_()))
        return values
    try:
        times = pa.array(values)
        kind = _time_type(innermost(times).type, before)
        counted = pa.int32() if kind.bit_width == 32 else pa.int64()
        exact = pa.array(values, _in_lists(kind, times))
        if exact.to_pylist() != [list(value) if isinstance(value, tuple) else value for value in values]:
            raise ValueError(f"{kind} does not hold them all")
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise RowError(
            next(row for row, value in enumerate(values) if value is not None),
            f"{where}: from here on, the new values of {name!r} are not times of one type ({error}).\n"
            "Return one type, and finer times under a new name. New times end at microseconds, but in a batched `map`.",
        ) from None
    stats.value_types.add((name, kind))
    return list(exact.cast(_in_lists(counted, times)).to_pylist())


def _with_bytes_of_uuids(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_with_bytes_of_uuids, value))
    return value.bytes if isinstance(value, UUID) else value


def python_types(values: list[Any]) -> set[type]:
    """Of the values, or of their items."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {np.ndarray}:
        return {
            np.bool_ if value.dtype == bool else int
            for value in values
            if value is not None and value.dtype.kind in "biu"
        }
    if kinds and kinds <= {list, tuple}:
        return python_types(list(chain.from_iterable(filter(None, values))))
    return kinds


def _time_type(found: Any, before: Any) -> Any:
    if before is not None and pa.types.is_temporal(before) and measures(before) == measures(found):
        is_alike = pa.types.is_date(before) == pa.types.is_date(found)
        if is_alike and bool(getattr(before, "tz", None)) == bool(getattr(found, "tz", None)):
            return before
    return pa.timestamp("us", "UTC") if getattr(found, "tz", None) else found


def _in_lists(kind: Any, like: Any) -> Any:
    for _ in range(depth_of(like.type)):
        kind = pa.list_(kind)
    return kind


def one_counted_type(where: str, name: str, kinds: set[Any]) -> Any:
    """Of all that `counted_results` noted. None stands for plain integers."""
    if len(kinds) > 1 and any(map(pa.types.is_temporal, kinds)):
        raise DataError(
            f"{where}: the new values of {name!r} differ in type: {listed(sorted(map(str, kinds)))}.\nReturn one type."
        )
    return None if pa.int64() in kinds else next(iter(kinds))


def as_binary_if_given_so(label: str, known: FeatureType, types: Types, stats: EditStats) -> FeatureType:
    """From a table to Parquet, `bytes` that would pass for text stay bytes. Examples do not tell the two apart."""
    output = types.config.output
    is_between_tables = types.arrow_types and output and output.format == "parquet"
    is_typed = label in types.given or (known.value_type is not None and not is_string(known.value_type))
    if label not in stats.binaries - stats.texts or is_typed or not is_between_tables:
        return known
    return replace(known, value_type=None, untouched=False, is_text=False, type_if_text=pa.binary())
