"""A leaf's values as int64, float32 or bytes. No value changes unless a declaration accepts it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.records.column_types import NANOSECONDS, ColumnType, measures
from tfrebuild.core.records.fields import Carried
from tfrebuild.core.records.json_text import uuid_texts
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.records.stored import Remedy
from tfrebuild.native.arrays import Array, Arrow, known_of, strings_of, to_numpy

# Where it holds; what is wrong elsewhere; the declaration that accepts that; and what it does.
Require: TypeAlias = Callable[[Array, str, Remedy, str], None]

_STRINGS = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_NULL_INSIDE = "has a null inside a list"


def whole_numbers(array: Arrow) -> tuple[Array, Array]:
    """Floats or decimals as int64, and which of them that leaves as they are."""
    known = known_of(array)
    if pa.types.is_decimal(array.type):
        digits = array.cast(pa.decimal256(76, array.type.scale))
        numbers = digits.cast(pa.int64(), safe=False)
        back = numbers.cast(pa.decimal256(19, 0)).cast(digits.type, safe=False)
        return to_numpy(numbers), known & to_numpy(pc.equal(back, digits))
    floats = to_numpy(array).astype(np.float64)
    whole = known & (floats == np.floor(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**63)
    return np.where(whole, floats, 0).astype(np.int64), whole


@dataclass(frozen=True)
class ValueConverter:
    said: Declaration
    settled: ColumnType | None
    require: Require
    carried: Carried = None
    rounds: bool = False

    def convert(self, array: Arrow, microseconds: Arrow | None = None) -> Any:
        """`microseconds` are the same values of an INT96 column, whose nanoseconds may have wrapped around."""
        kind = array.type
        types = pa.types
        known = known_of(array)
        accepted = self.said.content
        if types.is_null(kind) and not len(array):
            return None
        if accepted == "text" and self.settled and self.settled.is_uuid and not is_string(kind):
            return strings_of(uuid_texts(array))
        if kind in _STRINGS or types.is_fixed_size_binary(kind):
            if accepted not in ("bytes", "text"):
                content = "text" if is_string(kind) else "bytes"
                self.require(known, _NULL_INSIDE, ("as", content), "to store it as an empty string")
            return strings_of(array if kind in (pa.string(), pa.binary()) else array.cast(pa.binary()))
        if self.carried:
            self.require(known, _NULL_INSIDE, ("as", "float32"), "to store it as NaN")
        if self.carried == "float64":
            return to_numpy(array.cast(pa.float64())).view(np.int64)
        if types.is_decimal(kind) and (accepted == "text" or self.carried):
            return strings_of(array.cast(pa.string()))
        is_real = types.is_floating(kind) or types.is_decimal(kind)
        if not (is_real or types.is_integer(kind) or types.is_boolean(kind) or types.is_temporal(kind)):
            self.require(np.zeros(1, bool), f"has the type {kind}, which no feature can hold", None, "convert it first")
            return np.zeros(len(array), np.int64)
        if accepted != "float32":
            self.require(known, _NULL_INSIDE, ("as", "float32"), "to store it as NaN")
        if is_real and accepted == "int64":
            numbers, whole = whole_numbers(array)
            problem = "is declared as int64, with a value that is no whole number in its range"
            self.require(whole, problem, ("as", "float32"), "to round it")
            return numbers
        if is_real:
            numbers = self._reals(array, known)
        else:
            numbers = self._times(array, microseconds) if types.is_temporal(kind) else to_numpy(array)
        if is_real or accepted == "float32":
            with np.errstate(over="ignore", invalid="ignore"):
                numbers = numbers.astype(np.float32, copy=False)
            return np.where(known, numbers, np.float32(np.nan)) if array.null_count else numbers
        if numbers.dtype == np.uint64 and accepted != "int64":
            fits = (numbers < 2**63) | ~known
            self.require(fits, "is uint64, with a value past int64", ("as", "int64"), "to keep its 64 bits")
        return numbers.astype(np.int64, copy=False)

    def _reals(self, array: Arrow, known: Array) -> Array:
        is_decimal = pa.types.is_decimal(array.type)
        numbers = to_numpy(array.cast(pa.float64()) if is_decimal else array)
        if self.rounds or self.said.content == "float32" or numbers.dtype != np.float64:
            return numbers
        with np.errstate(over="ignore", invalid="ignore"):
            exact = ~known if is_decimal else (numbers.astype(np.float32) == numbers) | np.isnan(numbers) | ~known
        if not exact.all():
            problem = "is decimal" if is_decimal else "is float64, with a value that float32 cannot hold"
            others = ", or `as: text` for its digits" if is_decimal else ""
            if whole_numbers(array)[1].all():
                others += ", or `as: int64` to keep its whole numbers exactly"
            self.require(exact, problem, ("as", "float32"), f"to round it{others}")
        return numbers

    def _times(self, array: Arrow, microseconds: Arrow | None) -> Array:
        numbers = to_numpy(array).astype(np.int64)
        absent = ~known_of(array)
        here = ColumnType(array.type)
        settled = self.settled if self.settled and self.settled.unit else here
        if measures(settled.value) != measures(array.type):
            problem = f"is {array.type} here, and {settled.value} in another file"
            self.require(absent, problem, None, "rewrite the files with one type")
        unit = self.said.unit or str(settled.unit)
        have = NANOSECONDS[str(here.unit)]
        want = NANOSECONDS[unit]
        problem = f"has a time that int64 cannot count in {unit}"
        if microseconds is not None:
            coarse = to_numpy(microseconds)
            if want == 1:  # a count that wrapped around is centuries from the true one
                self.require((numbers // 1000 == coarse) | absent, problem, ("unit", "us"), "to count in that")
                return numbers
            numbers = coarse
            have = 1000
        if want >= have:  # only a declaration asks for a coarser unit
            return numbers // (want // have)
        most = (2**63 - 1) // (have // want)
        remedy = "unit", "us" if want == 1 else "s"
        self.require(((-most <= numbers) & (numbers <= most)) | absent, problem, remedy, "to count in that")
        return numbers * (have // want)
