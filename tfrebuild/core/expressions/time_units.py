"""A column of times holds plain numbers. This rewrites an expression so that it counts them in their unit."""

import ast
import copy
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.expressions.times import parse_times
from tfrebuild.core.records.column_types import NANOSECONDS, ColumnType
from tfrebuild.native import arrays

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


def with_time_units(expression: Expression, unit_of: Callable[[str], str | None]) -> Expression:
    units = {name: NANOSECONDS[unit] for name in expression.names if (unit := unit_of(name))}
    called = {node.id for node in ast.walk(expression.tree) if isinstance(node, ast.Name)} - set(expression.names)
    if not units and called.isdisjoint({"hour", "weekday"}):
        return expression
    return replace(expression, tree=_Rewriter(expression, units).visit(copy.deepcopy(expression.tree)))


def unit_of_times(expression: Expression, unit_of: Callable[[str], str | None]) -> str | None:
    """What the values count, if they are times. The expression is as it was written."""
    units = {name: NANOSECONDS[unit] for name in expression.names if (unit := unit_of(name))}
    rewriter = _Rewriter(expression, units)
    size = rewriter.units.get(rewriter.visit(copy.deepcopy(expression.tree)))
    return next((unit for unit, nanoseconds in NANOSECONDS.items() if nanoseconds == size), None)


def require_no_count_as_text(expression: Expression, counted: Mapping[str, Any]) -> None:
    """`counted` has the types of the times and booleans, which records store as integers."""
    booleans = {name for name, kind in counted.items() if kind == pa.bool_()}
    units = {name: NANOSECONDS[unit] for name, kind in counted.items() if (unit := ColumnType(kind).unit)}
    rewriter = _Rewriter(expression, units)
    for node in ast.walk(rewriter.visit(copy.deepcopy(expression.tree))) if counted else ():
        match node:
            case ast.Call(ast.Name("str"), [ast.Name(name) | ast.Subscript(ast.Name(name))]) if name in booleans:
                raise expression.error(
                    "str() of a stored boolean would give 1 or 0. Write `str(int(NAME))` for that, or "
                    "`str(NAME == 1)` for True or False."
                )
            case ast.Call(ast.Name("str"), [inner]) if inner in rewriter.units and not _is_made_a_number(inner):
                raise expression.error(
                    "str() of a time would give the number that it is stored as. Write `str(int(NAME))` for that, or "
                    "`timestamp(NAME) // 86400` for its day."
                )


def _is_made_a_number(time: ast.expr) -> bool:
    return any(isinstance(node, ast.Name) and node.id in ("int", "float", "timestamp") for node in ast.walk(time))


def _number(node: ast.expr) -> float | None:
    """Its value, if it is made of literals alone."""
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(min(number, 1e300))
        case ast.UnaryOp(ast.USub(), inner) if (value := _number(inner)) is not None:
            return -value
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            with suppress(TypeError, ArithmeticError):
                return float(_OPERATORS[type(sign)](_number(left), _number(right)))
    return None


def _conversion(factor: ast.expr, continues: bool) -> float | None:
    """The factor, if it is one such as 1000, 1e-9 or `60 * 60`, by which people change a unit; or after such, 24."""
    number = _number(factor)
    if number is None or not 1e-30 < number < 1e30:
        return None
    whole = round(max(number, 1 / number))
    return number if whole % 60 == 0 or whole % 1000 == 0 or (continues and whole == 24) else None


class _Rewriter(ast.NodeTransformer):
    """Times that meet in a comparison, a difference or a choice are counted in the finest of their units."""

    def __init__(self, expression: Expression, units: dict[str, int]) -> None:
        self._expression = expression
        self._by_name = units
        self.units: dict[ast.AST, int] = {}  # in nanoseconds, of the nodes whose values are times
        self._converted: dict[ast.AST, float] = {}  # likewise, of those that the user may have given another unit

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.ListComp):
            return self._comprehension(node)
        self.generic_visit(node)
        unit = None
        match node:
            case ast.Name(name):
                unit = self._by_name.get(name)
            case (
                ast.Subscript(inner)
                | ast.UnaryOp(ast.USub() | ast.UAdd(), inner)
                | ast.Call(ast.Name("abs" | "sum" | "mean" | "round" | "floor" | "int" | "float"), [inner])
            ):
                unit = self._like(node, inner)
            case ast.Call(ast.Name("timestamp" | "hour" | "weekday" as function), [inner, *time_format]):
                node.args += [ast.Constant(self.units[inner])] if inner in self.units and not time_format else []
                unit = NANOSECONDS["s"] if function == "timestamp" else None
            case ast.Call(ast.Name("min" | "max")):
                unit, node.args = self._alike(node.args)
            case ast.BoolOp():
                unit, node.values = self._alike(node.values)
            case ast.IfExp():
                unit, (node.body, node.orelse) = self._alike([node.body, node.orelse])
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                unit, (node.left, node.right) = self._alike([node.left, node.right])
                unit = unit or self._like(node, node.left if node.left in self._converted else node.right)
            case ast.BinOp(op=ast.Mult() | ast.Div() | ast.FloorDiv() | ast.Mod()):
                unit = self._product(node)
            case ast.Compare():
                _, (node.left, *node.comparators) = self._alike([node.left, *node.comparators])
        self.units.update({node: unit} if unit else {})
        return node

    def _like(self, node: ast.AST, other: ast.AST) -> int | None:
        if other in self._converted:
            self._converted[node] = self._converted[other]
        return self.units.get(other)

    def _size(self, node: ast.AST) -> float | None:
        return self.units.get(node, self._converted.get(node))

    def _product(self, node: ast.BinOp) -> int | None:
        """Twice a duration is a duration, and the ratio of two is a number."""
        left, right = self._size(node.left), self._size(node.right)
        if left is not None and right is not None:
            if isinstance(node.op, ast.Mult) and math.isclose(left * right, -1):  # a rate, times a time in its unit
                return None
            unit, (node.left, node.right) = self._alike([node.left, node.right])
            return unit if isinstance(node.op, ast.Mod) else None
        if right is not None and not isinstance(node.op, ast.Mult):
            self._converted[node] = -1 / right  # the sign tells a rate from any time
            return None
        time, factor = (node.left, node.right) if right is None else (node.right, node.left)
        size = self._size(time)
        number = _conversion(factor, continues=time in self._converted)
        if size is None or number is None or isinstance(node.op, ast.Mod):
            return self._like(node, time)
        size = size / number if isinstance(node.op, ast.Mult) else size * number
        # As in `ts // 60 * 60`, it is back in the unit that it began with.
        first = next((self.units[each] for each in ast.walk(time) if each in self.units), None)
        if first and math.isclose(size, first):
            return first
        self._converted[node] = size
        return None

    def _comprehension(self, node: ast.ListComp) -> ast.ListComp:
        """Its variables count as their lists do, and its result as its items do."""
        (loop,) = node.generators
        assert isinstance(loop.target, ast.Tuple) and isinstance(loop.iter, ast.Tuple)
        outside = self._by_name
        self.generic_visit(loop.iter)
        pairs = zip(loop.target.elts, loop.iter.elts, strict=True)
        self._by_name = outside | {ast.unparse(name): self.units[each] for name, each in pairs if each in self.units}
        loop.ifs = list(map(self.visit, loop.ifs))
        node.elt = self.visit(node.elt)
        self._by_name = outside
        if node.elt in self.units:
            self.units[node] = self.units[node.elt]
        return node

    def _alike(self, nodes: list[ast.expr]) -> tuple[int | None, list[ast.expr]]:
        sizes = [size for size in map(self._size, nodes) if size is not None]
        if any(node in self._converted for node in nodes) and not math.isclose(min(sizes), max(sizes)):
            raise self._expression.error(
                "a time that is scaled by hand meets one in another unit. Bring both to one unit, or divide one by "
                "the other first, as in `took / limit > 60`."
            )
        finest = min((self.units[node] for node in nodes if node in self.units), default=None)
        return finest, [self._counted_in(finest, node) for node in nodes] if finest else nodes

    def _counted_in(self, unit: int, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(str(text)):
                (seconds,), (nanoseconds,), (known,) = parse_times(arrays.binary_of([text.encode()]))
                if not known:
                    raise self._expression.error(f"{text!r} stands beside times, and is no date like 2031-03-10.")
                whole, rest = divmod(int(seconds) * NANOSECONDS["s"] + int(nanoseconds), unit)
                return ast.Constant(whole + 0.5 if rest else max(-(2**63) + 1, min(whole, 2**63 - 1)))
            case ast.List(items) | ast.Tuple(items):
                return ast.List([self._counted_in(unit, item) for item in items])
        node_unit = self.units.get(node, unit)
        return ast.BinOp(node, ast.Mult(), ast.Constant(node_unit // unit)) if node_unit > unit else node
