"""Types and evaluates an expression over a whole batch. Both back ends run this one code, so they agree."""

import ast
from dataclasses import replace
from functools import reduce
from typing import Any

from tfrebuild.core.expressions import numbers
from tfrebuild.core.expressions.operations import Operations
from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.expressions.values import STRINGS, Backend, Lists, Scalars, Unfit, Value

_NOT_LITERAL = object()
_ARGUMENTS = {
    "min": (1, 99),
    "max": (1, 99),
    "startswith": (1, 1),
    "endswith": (1, 1),
    "split": (0, 2),
    "lower": (0, 0),
}


def evaluate(expression: Expression, backend: Backend, want: str = "scalar") -> Any:
    """`want` is `truth` or `scalar` for Scalars, `natural` to allow Lists, or `items` for Lists wherever possible."""
    evaluator = _Evaluator(backend)
    try:
        if want == "truth":
            return evaluator.truth_of(expression.tree)
        value = evaluator.value(expression.tree)
        if want == "scalar" or (want == "natural" and isinstance(value, Lists) and value.single):
            return evaluator.scalar(value)
        return evaluator.flattened(value) if isinstance(value, Lists) else value
    except Unfit as error:
        raise expression.error(f"{error}.") from None


def _literal(node: ast.expr | None) -> Any:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        items = [_literal(item) for item in node.elts]
        return _NOT_LITERAL if any(item is _NOT_LITERAL or isinstance(item, list) for item in items) else items
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -node.operand.value if isinstance(node.operand.value, int | float) else _NOT_LITERAL
    if not isinstance(node, ast.Constant):
        return _NOT_LITERAL
    return node.value.encode(errors="surrogatepass") if isinstance(node.value, str) else node.value


class _Evaluator(Operations):
    def value(self, node: ast.expr) -> Value:
        if (literal := _literal(node)) is not _NOT_LITERAL:
            return self.constant_list(literal) if isinstance(literal, list) else self.constant(literal)
        match node:
            case ast.Name(name):
                return self.ops.feature(name)
            case ast.BoolOp(op, operands):
                return self._fallback(isinstance(op, ast.Or), [self.value(operand) for operand in operands])
            case ast.UnaryOp(ast.Not(), operand):
                return self.negation(self.truth_of(operand))
            case ast.UnaryOp(op, operand):
                return self.binary(
                    "Mult", self.constant(-1 if isinstance(op, ast.USub) else 1), self.scalar_of(operand)
                )
            case ast.BinOp(left, op, right):
                return self.binary(type(op).__name__, self.scalar_of(left), self.scalar_of(right), _literal(right))
            case ast.IfExp(test, body, otherwise):
                return self.choice(self.truth_of(test), self.scalar_of(body), self.scalar_of(otherwise))
            case ast.Compare(first, ops, others):
                values = [self.value(operand) for operand in (first, *others)]
                links = zip(ops, values, values[1:], others, strict=False)
                return reduce(self.both, (self._comparison(*link) for link in links))
            case ast.Subscript(target, ast.Slice(lower, upper, None)):
                bounds = [None if bound is None else self.scalar_of(bound) for bound in (lower, upper)]
                return self.slice(self.value(target), *bounds)
            case ast.Subscript(target, index) if not isinstance(index, ast.Slice):
                return self.index(self.value(target), self.scalar_of(index))
            case ast.Call(ast.Attribute(target, name), arguments):
                return self._method(self.scalar_of(target), name, self._counted(name, arguments))
            case ast.Call(ast.Name(name), arguments):
                return self._function(name, [self.value(argument) for argument in self._counted(name, arguments)])
        raise Unfit("a slice cannot have a step" if isinstance(node, ast.Subscript) else "a list holds only literals")

    def scalar_of(self, node: ast.expr) -> Scalars:
        return self.scalar(self.value(node))

    def truth_of(self, node: ast.expr) -> Scalars:
        if isinstance(node, ast.BoolOp):
            return reduce(self.either if isinstance(node.op, ast.Or) else self.both, map(self.truth_of, node.values))
        return self.truth(self.value(node))

    def _fallback(self, is_or: bool, operands: list[Value]) -> Scalars:
        """`a or b` where a value is wanted: logic between conditions, otherwise Python's "first that is set"."""
        if any(operand.kind == "bool" or (isinstance(operand, Lists) and not operand.single) for operand in operands):
            return reduce(self.either if is_or else self.both, map(self.truth, operands))
        *earlier, result = map(self.scalar, operands)
        for operand in reversed(earlier):
            truth = self.truth(operand)
            is_set = self.certain(truth.data & truth.known)
            result = self.choice(is_set, operand, result) if is_or else self.choice(is_set, result, operand)
        return result

    def _comparison(self, op: ast.cmpop, left: Value, right: Value, right_node: ast.expr) -> Scalars:
        literal = _literal(right_node)
        if isinstance(op, ast.Is | ast.IsNot):
            if literal is not None:
                raise Unfit("`is` only goes with None; use == to compare")
            result = self.certain(left.lengths == 0 if isinstance(left, Lists) else ~left.known)
        elif isinstance(op, ast.In | ast.NotIn):
            result = self.among(self.scalar(left), literal) if isinstance(literal, list) else self.contains(right, left)
        elif literal is None:
            raise Unfit("comparing with None is never true; write `is None`")
        else:
            return self.compare(type(op).__name__, self.scalar(left), self.scalar(right))
        return self.negation(result) if isinstance(op, ast.IsNot | ast.NotIn) else result

    @staticmethod
    def _counted(name: str, arguments: list[ast.expr]) -> list[ast.expr]:
        least, most = _ARGUMENTS.get(name, (1, 1))
        if not least <= len(arguments) <= most:
            raise Unfit(f"{name}() cannot take {len(arguments)} arguments")
        return arguments

    def _function(self, name: str, arguments: list[Value]) -> Scalars:
        if name == "len":
            return self.length(arguments[0])
        if name in ("min", "max", "sum") and len(arguments) == 1:
            return self.reduction(name, arguments[0])
        value, *others = map(self.scalar, arguments)
        for other in others:
            value = self.choice(self.compare("Lt" if name == "min" else "Gt", other, value), other, value)
        if others or value.kind == "null":
            return value
        if name == "float":
            return numbers.to_float(self.ops, value)
        if name != "int" and value.kind in STRINGS:
            raise Unfit(f"{name}() needs a number, not a string")
        if name == "abs":
            negative = self.compare("Lt", value, self.constant(0))
            return self.choice(negative, self.binary("Mult", self.constant(-1), value), value)
        return numbers.to_int(self.ops, value, downwards=name == "floor")

    def _method(self, text: Scalars, name: str, arguments: list[ast.expr]) -> Value:
        if text.kind == "null":
            return text
        if text.kind not in STRINGS:
            raise Unfit(f".{name}() needs a string, not {text.kind}")
        if name == "lower":
            return Scalars(text.kind, self.ops.lower(text.data), text.known)
        if name == "split":
            separator = _literal(arguments[0]) if arguments else None
            most = _literal(arguments[1]) if len(arguments) > 1 else -1
            if (
                not isinstance(separator, bytes | None)
                or separator == b""
                or not isinstance(most, int)
                or most >= 2**31
            ):
                raise Unfit(".split() takes a literal separator that is not empty, and perhaps a count")
            if separator is None and most >= 0:
                raise Unfit(".split() takes a count only with a separator")
            return self.pieces(text, separator, max(most, -1))
        choices = arguments[0].elts if isinstance(arguments[0], ast.Tuple | ast.List) else arguments
        found = (self.has_affix(text, self.scalar_of(choice), name == "endswith") for choice in choices)
        return reduce(self.either, found, replace(self.constant(False), known=text.known))
