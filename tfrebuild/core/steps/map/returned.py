"""Makes a record batch of what a batched function returns, and refuses what must be a mistake."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import RowError
from tfrebuild.core.records.row_types import decodable
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def as_batch(result: Any, given: Mapping[str, Arrow], function: str, row: int) -> Any:
    """`function` names it in messages, which point to this `row`."""
    if not isinstance(result, pa.RecordBatch):
        try:
            table = _as_table(result)
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            remedy = "With `batched: true`, return a pyarrow.RecordBatch, a DataFrame, or a dict of equally long lists."
            raise RowError(row, f"{function} returned {result!r:.80} ({error!s:.200}).\n{remedy}") from None
        result = pa.RecordBatch.from_arrays(list(map(arrays.whole, table.columns)), schema=table.schema)
    if (schema := pa.schema(map(decodable, result.schema))) != result.schema:
        result = result.cast(schema)
    names = result.schema.names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        remedy = "Replace a column with `set_column`; `append_column` adds another."
        raise RowError(row, f"{function} returned two columns called {twice!r}.\n{remedy}")
    for name, column in zip(names, result.columns, strict=True):
        if getattr(column.type, "extension_name", "") == "pandas.period":
            remedy = "Convert them with `astype(str)` or `dt.to_timestamp()`."
            raise RowError(
                row, f"{function} returned pandas periods for {name!r}, which would become numbers.\n{remedy}"
            )
        if name in given and _are_rounded(given[name], column):
            raise RowError(
                row,
                f"{function} returned the integers of {name!r} as floats, which round them.\n"
                "pandas does that to integers with nulls, unless you call `to_pandas(types_mapper=pd.ArrowDtype)`. "
                "If you want floats, give them a new name.",
            )
    return result


def _as_table(result: Any) -> Any:
    if isinstance(result, Mapping):
        return pa.table({name: _as_column(name, values) for name, values in result.items()})
    if not hasattr(result, "__arrow_c_stream__") or getattr(result, "ndim", 2) != 2:
        raise TypeError(f"a {type(result).__name__} is no table")
    if index := getattr(getattr(result, "index", None), "names", None):  # of pandas, where only a named one is data
        levels = [name for name in index if name is not None and name not in result.columns]
        return pa.Table.from_pandas(result.reset_index(levels) if levels else result, preserve_index=False)
    return pa.table(result)


def _as_column(name: str, values: Any) -> Any:
    if isinstance(values, str | bytes | Mapping | Set):  # Arrow would make a row of each letter, or of each key
        raise TypeError(f"{name!r} is no list")
    if isinstance(values, np.ndarray) and (values.ndim > 1 or values.dtype.kind in "SU"):
        # Arrow takes rows of numbers one at a time, and would end a text at its first zero byte.
        return list(values) if values.ndim == 2 and values.dtype.kind not in "SU" else values.tolist()
    return values


def _are_rounded(before: Arrow, after: Arrow) -> bool:
    if not (pa.types.is_integer(before.type) and before.null_count and after.type == pa.float64()):
        return False
    integers = before.drop_null()
    floats = integers.cast(pa.float64(), safe=False)
    rounded = floats.filter(pc.not_equal(floats.cast(before.type, safe=False), integers))
    return bool(arrays.to_numpy(pc.is_in(rounded, after)).any())
