"""A column of times holds plain numbers. This rewrites an expression so that it counts them in their unit."""

import ast
import copy
from collections.abc import Callable
from dataclasses import replace

from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.expressions.times import parse_times
from tfrebuild.core.schema.column_types import NANOSECONDS
from tfrebuild.native import arrays


def with_time_units(expression: Expression, unit_of: Callable[[str], str | None]) -> Expression:
    if not any(map(unit_of, expression.names)):
        return expression
    return replace(expression, tree=_Rewriter(expression, unit_of).visit(copy.deepcopy(expression.tree)))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, expression: Expression, unit_of: Callable[[str], str | None]) -> None:
        self._expression, self._unit_of = expression, unit_of

    def _nanoseconds(self, node: ast.expr) -> int | None:
        """In the unit of the node's values, if they are a column's times."""
        match node:
            case ast.Name(name):
                return NANOSECONDS.get(self._unit_of(name) or "")
            case ast.Subscript(inner) | ast.Call(ast.Name("min" | "max"), [inner]):
                return self._nanoseconds(inner)
        return None

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        return self._in_seconds(node.args[0], node) if _is_timestamp(node) and len(node.args) == 1 else node

    def _in_seconds(self, times: ast.expr, otherwise: ast.expr) -> ast.expr:
        unit = self._nanoseconds(times)
        return ast.Call(ast.Name("timestamp"), [times, ast.Constant(unit)], []) if unit else otherwise

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        if finest := min(filter(None, map(self._nanoseconds, operands)), default=None):
            if any(_is_timestamp(inner) for each in operands for inner in ast.walk(each)):
                finest, operands = NANOSECONDS["s"], [self._in_seconds(each, each) for each in operands]
            node.left, *node.comparators = (self._counted_in(finest, each) for each in operands)
        return node

    def _counted_in(self, unit: int, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(str(text)):
                (seconds,), (nanoseconds,), (known,) = parse_times(arrays.binary_of([text.encode()]))
                if not known:
                    raise self._expression.error(f"{text!r} is compared with times, and is no date like 2031-03-10.")
                whole, rest = divmod(int(seconds) * NANOSECONDS["s"] + int(nanoseconds), unit)
                return ast.Constant(whole + 0.5 if rest else max(-(2**63) + 1, min(whole, 2**63 - 1)))
            case ast.List(items) | ast.Tuple(items):
                return ast.List([self._counted_in(unit, item) for item in items])
        own = self._nanoseconds(node) or unit
        return ast.BinOp(node, ast.Mult(), ast.Constant(own // unit)) if own > unit else node


def _is_timestamp(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "timestamp"
