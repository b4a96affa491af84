"""Values that no Example holds, on their way through records to an output that does.

Between steps, a float64 travels as the int64 with the same bits, a decimal as its digits, and a nested value as
JSON (see `Whole`). Which features are carried so is part of their type. No such record is ever published: the writer
restores or rounds them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Carried
from tfrebuild.core.records.leaves import innermost, is_list
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow


def carrier_of(kind: Any) -> Carried:
    if kind == pa.float64():
        return "float64"
    return "decimal" if pa.types.is_decimal(kind) else None


def packed(column: Column, carried: Carried) -> Column:
    """As a record stores it."""
    if carried == "decimal" and column.digits is not None:
        return Column(["bytes"], arrays.strings_of(column.digits), column.typed, column.offsets, column.steps)
    if carried == "float64" and column.kind == "float":
        return replace(column, kinds=["int64"], values=column.values.astype(np.float64).view(np.int64))
    return column


def unpacked(column: Column, carried: Carried) -> Column:
    """As rules see it."""
    if carried == "decimal":
        return with_digits(column, column.flat("bytes"))
    return (
        replace(column, kinds=["float"], values=column.flat("int64").view(np.float64))
        if carried == "float64"
        else column
    )


def with_digits(column: Column, digits: Arrow) -> Column:
    numbers = arrays.to_numpy(digits.view(pa.string()).cast(pa.float64()))
    return replace(column, kinds=["float"], values=numbers, digits=digits.view(pa.binary()))


def unrounded(column: Column, leaf: Arrow) -> Column:
    """With the values of the Arrow column that it was rounded from."""
    if column.kind != "float":
        return column
    values = innermost(leaf) if is_list(leaf.type) else leaf.drop_null()
    if pa.types.is_decimal(values.type) and not values.null_count:
        return with_digits(column, values.cast(pa.string()))
    return replace(column, values=np.where(np.isnan(column.values), np.nan, arrays.to_numpy(values.cast("float64"))))


def rounding_problem(name: str, value: float) -> str:
    with np.errstate(over="ignore"):
        rounded = float(np.float32(value))
    if np.isinf(rounded):
        return f"{value} for {name!r}, and float32 ends at 3.4e38.\nScale it down, or take its logarithm."
    return (
        f"{value} for {name!r}, of which the float32 of an Example makes {rounded}.\n"
        f"Derive an integer or a smaller number from it, write Parquet or JSON lines with `as: float64`, or declare "
        f"`schema: {{features: {{{name}: {{as: float32}}}}}}` to round it."
    )
