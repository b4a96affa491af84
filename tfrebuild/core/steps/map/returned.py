"""Makes a record batch of what a batched function returns, and refuses what must be a mistake."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import RowError
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def as_batch(result: Any, given: Mapping[str, Arrow], function: str, row: int) -> Any:
    """`function` names it in messages, which point to this `row`."""
    if not isinstance(result, pa.RecordBatch):
        try:
            table = _as_table(result)
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            remedy = "With `batched: true`, return a pyarrow.RecordBatch, a DataFrame, or a dict of equally long lists."
            raise RowError(row, f"{function} returned {result!r:.80}.\n{remedy}") from None
        result = pa.RecordBatch.from_arrays(list(map(arrays.whole, table.columns)), schema=table.schema)
    names = result.schema.names
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        remedy = "Replace a column with `set_column`; `append_column` adds another."
        raise RowError(row, f"{function} returned two columns called {twice!r}.\n{remedy}")
    for name, column in zip(names, result.columns, strict=True):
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
        if any(isinstance(column, str | bytes) for column in result.values()):  # Arrow would make a row of each letter
            raise TypeError
        return pa.table(dict(result))
    if not hasattr(result, "__arrow_c_stream__"):
        raise TypeError
    if index := getattr(getattr(result, "index", None), "names", None):  # of pandas, where only a named one is data
        return pa.Table.from_pandas(result, preserve_index=None not in index)
    return pa.table(result)


def _are_rounded(before: Arrow, after: Arrow) -> bool:
    if not (pa.types.is_integer(before.type) and before.null_count and after.type == pa.float64()):
        return False
    integers = before.drop_null()
    floats = integers.cast(pa.float64(), safe=False)
    rounded = floats.filter(pc.not_equal(floats.cast(before.type, safe=False), integers))
    return bool(arrays.to_numpy(pc.is_in(rounded, after)).any())
