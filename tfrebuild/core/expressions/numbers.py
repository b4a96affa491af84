"""Arithmetic with Python's rules. What Python would refuse, or int64 cannot hold, is unknown."""

import operator
from typing import Any

from tfrebuild.core.expressions.values import NUMBERS, Backend, Data, Scalars, Unfit

_INT_LIMIT = 2.0**63
_OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
}


def _up_to(limit: str) -> str:
    """A pattern for the whole numbers from 0 to `limit`."""
    smaller = [f"{limit[:i]}[0-{int(d) - 1}][0-9]{{{len(limit) - i - 1}}}" for i, d in enumerate(limit) if d != "0"]
    return "|".join([f"[0-9]{{1,{len(limit) - 1}}}", *smaller, limit])


INT64_PATTERN = rf"^ *[-+]?0*({_up_to(str(2**63 - 1))}) *$"
_PATTERNS = {
    "int": INT64_PATTERN,
    "float64": r"(?i)^ *[-+]?(([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})(e[-+]?[0-9]{1,2})?|inf|infinity|nan) *$",
}


def common_kind(*values: Scalars) -> str:
    """A literal beside a float feature becomes float32, as in TensorFlow."""
    if any(value.kind not in NUMBERS for value in values):
        kinds_met = " and ".join(value.kind for value in values)
        raise Unfit(f"a number and a string cannot be combined ({kinds_met}); read text with float() or timestamp()")
    kinds = {value.kind for value in values}
    if not kinds & {"float32", "float64"}:
        return "bool" if kinds == {"bool"} else "int"
    narrow = "float32" in kinds and all(value.literal or value.kind in ("float32", "bool") for value in values)
    return "float32" if narrow else "float64"


def arithmetic(ops: Backend, name: str, a: Scalars, b: Scalars, exponent: Any = None) -> Scalars:
    """`exponent` is the right operand's value, if it is a literal."""
    kind = common_kind(a, b).replace("bool", "int")
    if kind == "int" and (name == "Div" or (name == "Pow" and not (isinstance(exponent, int) and exponent >= 0))):
        kind = "float64"
    x = ops.cast(a.data, kind)
    y = ops.cast(b.data, kind)
    known = a.known & b.known
    if name in ("Div", "FloorDiv", "Mod"):
        known &= y != 0
        if kind == "int":
            known &= (x != -(2**63)) | (y != -1)
        y = ops.where(known, y, ops.full(1, kind))
    if name == "Pow" and kind != "int":
        has_no_result = ((x == 0) & (y < 0)) | ((x < 0) & (y > ops.floor(y)))
        return Scalars(kind, ops.power(x, y), known & ~has_no_result, a.literal and b.literal)
    result = _OPERATORS[name](x, y)
    if kind == "int" and name in ("Add", "Sub", "Mult", "Pow"):
        known &= not_wrapped(ops, result, _OPERATORS[name](ops.cast(x, "float64"), ops.cast(y, "float64")))
    return Scalars(kind, result, known, a.literal and b.literal)


def not_wrapped(ops: Backend, exact: Data, rough: Data) -> Data:
    """Whether an int64 result is near its float64 twin, as it is unless it overflowed."""
    return abs(ops.cast(exact, "float64") - rough) < _INT_LIMIT / 2


def to_int(ops: Backend, value: Scalars, downwards: bool) -> Scalars:
    if value.kind not in NUMBERS:
        return _parsed(ops, value, "int")
    if value.kind in ("bool", "int"):
        return Scalars("int", ops.cast(value.data, "int"), value.known, value.literal)
    fits = (value.data >= -_INT_LIMIT) & (value.data < _INT_LIMIT)
    safe = ops.where(fits, value.data, ops.full(0, value.kind))
    return Scalars("int", ops.cast(ops.floor(safe) if downwards else safe, "int"), value.known & fits, value.literal)


def rounded_integer(ops: Backend, value: Scalars, unit: int) -> Scalars:
    """To the nearest multiple of `unit`, and the even one of two."""
    units = Scalars("int", ops.full(unit, "int"), value.known, True)
    below = value.data // units.data
    twice_rest = value.data % units.data * 2
    upwards = (twice_rest > unit) | ((twice_rest == unit) & (below % 2 == 1))
    return arithmetic(ops, "Mult", Scalars("int", below + ops.cast(upwards, "int"), value.known, value.literal), units)


def to_float(ops: Backend, value: Scalars) -> Scalars:
    if value.kind not in NUMBERS:
        return _parsed(ops, value, "float64")
    kind = "float32" if value.kind == "float32" else "float64"
    return Scalars(kind, ops.cast(value.data, kind), value.known, value.literal)


def _parsed(ops: Backend, value: Scalars, kind: str) -> Scalars:
    numeric = ops.matches(value.data, _PATTERNS[kind])
    safe = ops.where(numeric, value.data, ops.full(b"0", "text"))
    return Scalars(kind, ops.parse_number(safe, kind), value.known & numeric)
