"""Makes a record batch of what a batched function returns, and refuses what must be a mistake."""

import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import RowError
from tfrebuild.core.inputs.python_rows import column_of
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.leaves import innermost, leaves, with_parents
from tfrebuild.core.records.row_types import decodable_rows
from tfrebuild.core.steps.map.json_results import with_json_again
from tfrebuild.core.steps.map.lost_types import (
    as_before_pandas,
    as_before_polars,
    as_before_python,
    with_fields_retyped,
)
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def as_batch(result: Any, given: Mapping[str, Arrow], function: str, row: int) -> Any:
    """`function` names it in messages, which point to this `row`."""
    returned = result
    may_be_from_polars = isinstance(result, pa.Table) and "polars" in sys.modules
    if not isinstance(result, pa.RecordBatch):
        try:
            table = _as_table(result, given)
        except RowError as error:
            raise RowError(row, f"in what {function} returned, {error.message}") from None
        except (pa.ArrowException, ValueError, TypeError, OverflowError, RuntimeError) as error:
            remedy = "With `batched: true`, return a pyarrow.RecordBatch, a DataFrame, or a dict of equally long lists."
            raise RowError(row, f"{function} returned {result!r:.80} ({error!s:.200}).\n{remedy}") from None
        result = pa.RecordBatch.from_arrays(list(map(arrays.whole, table.columns)), schema=table.schema)
    result = decodable_rows(result)
    names = result.schema.names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        remedy = "Replace a column with `set_column`; `append_column` adds another."
        raise RowError(row, f"{function} returned two columns called {twice!r}.\n{remedy}")
    try:
        typed = with_json_again(dict(zip(names, result.columns, strict=True)), given)
    except RowError as error:
        raise RowError(row, f"in what {function} returned, {error.message}") from None
    for at, (name, column) in enumerate(zip(names, result.columns, strict=True)):
        if getattr(column.type, "extension_name", "") == "pandas.period":
            remedy = "Convert them with `astype(str)` or `dt.to_timestamp()`."
            raise RowError(
                row, f"{function} returned pandas periods for {name!r}, which would become numbers.\n{remedy}"
            )
        for source in [name] if name in given else sorted(given.keys() - set(names)):  # it may have been renamed
            if label := _rounded_feature(source, given[source], column):
                raise RowError(
                    row,
                    f"{function} returned the integers of {label!r} as floats, which round them.\n"
                    "pandas does that to integers with nulls, unless you call `to_pandas(types_mapper=pd.ArrowDtype)`. "
                    "If you want floats, return them beside the integers, under a new name.",
                )
        if may_be_from_polars and _has_polars_units(name, column, given.get(name, column)):
            remedy = "Return Polars' frame without `to_arrow()`; or, for a new unit, use a new name."
            raise RowError(row, f"{function} returned {name!r} in another unit of time, as Polars does.\n{remedy}")
        restored = _with_lost_types(name, typed[name], given[name], returned) if name in given else typed[name]
        if restored.type != column.type:
            result = result.set_column(at, name, restored)
    return result


def _is_of_polars(value: Any) -> bool:
    return type(value).__module__.startswith("polars.")


def _has_polars_units(name: str, column: Arrow, before: Arrow) -> bool:
    """In an Arrow table, nothing tells those from units that the function chose."""
    return bool(with_fields_retyped(name, column, before, as_before_polars).type != column.type)


def _with_lost_types(name: str, column: Arrow, before: Arrow, returned: Any) -> Arrow:
    """A type that the function chose stays, as that of an Arrow array or of a Series that holds no objects."""
    if _is_of_polars(returned[name] if isinstance(returned, Mapping) else returned):
        return with_fields_retyped(name, column, before, as_before_polars)
    is_from_pandas = hasattr(returned, "iloc")
    if not (is_from_pandas or isinstance(returned, Mapping)) or name not in returned:
        return column
    values = returned[name]
    holds_objects = isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"
    if is_from_pandas and (holds_objects or pa.types.is_integer(before.type)):
        column = with_fields_retyped(name, column, before, as_before_pandas)
    return with_fields_retyped(name, column, before, as_before_python) if holds_objects else column


def _as_table(result: Any, given: Mapping[str, Arrow]) -> Any:
    if isinstance(result, Mapping):
        indexes = [each.index for each in result.values() if hasattr(each, "iloc")]
        if not all(indexes[0].equals(index) for index in indexes[1:]):
            raise ValueError("its Series have different indexes, so their rows may not belong together")
        return pa.table({name: _as_column(name, values, given.get(name)) for name, values in result.items()})
    if not hasattr(result, "__arrow_c_stream__") or getattr(result, "ndim", 2) != 2:
        raise TypeError(f"a {type(result).__name__} is no table")
    if index := getattr(getattr(result, "index", None), "names", None):  # of pandas, where only a named one is data
        levels = [name for name in index if name is not None and name not in result.columns]
        return _of_frame(result.reset_index(levels) if levels else result)
    return pa.table(result)


def _of_frame(frame: Any) -> Any:
    """Arrow takes the type of Python's times from the first, and cuts the others to fit."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for at, (column, dtype) in enumerate(zip(table.schema, frame.dtypes, strict=True)):
        if dtype == "object" and pa.types.is_temporal(column.type):
            values = frame.iloc[:, at]
            table = table.set_column(at, column.name, column_of(column.name, list(values.where(values.notna(), None))))
    return table


def _as_column(name: str, values: Any, before: Arrow | None) -> Any:
    # Arrow would make a row of each letter, or of each key.
    if isinstance(values, str | bytes | Mapping | Set) or hasattr(values, "columns"):
        raise TypeError(f"{name!r} is no list")
    if _is_of_polars(values) and values.dtype.is_temporal():
        return values.to_arrow()  # Arrow would take Python's times from it, which end at microseconds
    values = _as_numpy(values)
    if np.ma.isMaskedArray(values) and values.ndim > 1:
        values = values.tolist()
    if isinstance(values, np.ndarray) and (values.ndim > 1 or values.dtype.kind in "SUO"):
        # Arrow would end a text at its first zero byte.
        values = values.tolist() if values.dtype.kind in "SUO" else list(values)
    if not isinstance(values, list | tuple):
        return values
    types = set(map(type, values))
    if any(hasattr(kind, "__dlpack__") for kind in types):
        values = [value.tolist() if np.ma.isMaskedArray(value) else _as_numpy(value) for value in values]
    if {str, float} <= types:  # pandas has NaN for a missing text
        values = [value if value == value else None for value in values]
    fields = (label for label, _ in ([] if before is None else column_types(name, before.type)))
    return column_of(name, values, {parent for label in fields for parent in with_parents(label)[1:]})


def _as_numpy(value: Any) -> Any:
    """If it is a tensor. One without an axis is a number."""
    if not hasattr(value, "__dlpack__") or isinstance(value, pa.Array | np.ndarray):
        return value
    return np.asarray(value)[()]


def _rounded_feature(name: str, before: Arrow, after: Arrow) -> str | None:
    """Of those in this column. pandas makes floats of the integers in a nested value for a null at any depth."""
    if not (before.null_count or pa.types.is_nested(before.type)):
        return None
    integers = {label for label, kind in column_types(name, before.type) if pa.types.is_integer(kind.value)}
    floats = {label for label, kind in column_types(name, after.type) if kind.value == pa.float64()}
    for label in sorted(integers & floats):
        if _are_rounded(*(innermost(dict(leaves(name, column))[label]) for column in (before, after))):
            return label
    return None


def _are_rounded(before: Arrow, after: Arrow) -> bool:
    integers = before.drop_null()
    floats = integers.cast(pa.float64(), safe=False)
    rounded = floats.filter(pc.not_equal(floats.cast(before.type, safe=False), integers))
    return bool(arrays.to_numpy(pc.is_in(rounded, after)).any())
