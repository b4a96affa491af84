"""A column of times holds plain numbers. This rewrites an expression so that it counts them in their unit."""

import ast
import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.expressions.times import parse_times
from tfrebuild.core.records.column_types import NANOSECONDS
from tfrebuild.native import arrays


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
    rewriter = _Rewriter(expression, dict.fromkeys(counted.keys() - booleans, 1))
    for node in ast.walk(rewriter.visit(copy.deepcopy(expression.tree))) if counted else ():
        match node:
            case ast.Call(ast.Name("str"), [ast.Name(name) | ast.Subscript(ast.Name(name))]) if name in booleans:
                raise expression.error(
                    "str() of a stored boolean would give 1 or 0. Write `str(int(NAME))` for that, or "
                    "`str(NAME == 1)` for True or False."
                )
            case ast.Call(ast.Name("str"), [inner]) if rewriter.units.get(inner) == 1:
                raise expression.error(
                    "str() of a time would give the number that it is stored as. Write `str(int(NAME))` for that, or "
                    "`timestamp(NAME) // 86400` for its day."
                )


def _converts(factor: ast.expr) -> bool:
    """Whether it is a number such as 1000, 1e-9 or `60 * 60`, by which the user changes the unit."""
    match factor:
        case ast.Constant(int(number) | float(number)) if 0 < number < math.inf:
            whole = round(max(number, 1 / number))
            return whole % 60 == 0 or whole % 1000 == 0
        case ast.BinOp(left, operator, right):
            return isinstance(operator, ast.Pow) or _converts(left) or _converts(right)
    return False


class _Rewriter(ast.NodeTransformer):
    """Times that meet in a comparison, a difference or a choice are counted in the finest of their units."""

    def __init__(self, expression: Expression, units: dict[str, int]) -> None:
        self._expression = expression
        self._by_name = units
        self.units: dict[ast.AST, int] = {}  # in nanoseconds, of the nodes whose values are times

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.ListComp):
            return self._comprehension(node)
        self.generic_visit(node)
        unit = None
        match node:
            case ast.Name(name):
                unit = self._by_name.get(name)
            case ast.Subscript(inner) | ast.UnaryOp(ast.USub() | ast.UAdd(), inner):
                unit = self.units.get(inner)
            case ast.Call(ast.Name("abs" | "sum" | "mean" | "round" | "floor"), [inner]):
                unit = self.units.get(inner)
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
            case ast.BinOp(op=ast.Mult() | ast.Div() | ast.FloorDiv() | ast.Mod()):
                unit = self._product(node)
            case ast.Compare():
                _, (node.left, *node.comparators) = self._alike([node.left, *node.comparators])
        self.units.update({node: unit} if unit else {})
        return node

    def _product(self, node: ast.BinOp) -> int | None:
        """Twice a duration is a duration, and the ratio of two is a number."""
        if node.left in self.units and node.right in self.units:
            unit, (node.left, node.right) = self._alike([node.left, node.right])
            return unit if isinstance(node.op, ast.Mod) else None
        if isinstance(node.op, ast.Mult) and node.right in self.units:
            return None if _converts(node.left) else self.units[node.right]
        return None if _converts(node.right) and not isinstance(node.op, ast.Mod) else self.units.get(node.left)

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
