"""Types and evaluates an expression over a whole batch. Both back ends run this one code, so they agree."""

import ast
from functools import reduce
from typing import Any

from tfrebuild.core.expressions.functions import FUNCTIONS, NOT_LITERAL, Call
from tfrebuild.core.expressions.operations import Operations
from tfrebuild.core.expressions.syntax import Expression
from tfrebuild.core.expressions.values import Backend, Lists, Scalars, Unfit, Value


def evaluate(expression: Expression, backend: Backend, want: str = "scalar") -> Any:
    """`want` is `truth` or `scalar` for Scalars, `natural` to allow Lists, or `items` for Lists wherever possible.

    Those run a feature list's steps together. `nested` is `natural`, but keeps the steps apart.
    """
    evaluator = _Evaluator(backend)
    try:
        if want == "truth":
            return evaluator.truth_of(expression.tree)
        value = evaluator.value(expression.tree)
        if want == "scalar" or (want in ("natural", "nested") and isinstance(value, Lists) and value.single):
            return evaluator.scalar(value)
        return evaluator.flattened(value) if isinstance(value, Lists) and want != "nested" else value
    except Unfit as error:
        raise expression.error(f"{error}.") from None


def _literal(node: ast.expr | None) -> Any:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        items = [_literal(item) for item in node.elts]
        return NOT_LITERAL if any(item is NOT_LITERAL or isinstance(item, list) for item in items) else items
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
        return -node.operand.value if isinstance(node.operand.value, int | float) else NOT_LITERAL
    if not isinstance(node, ast.Constant):
        return NOT_LITERAL
    return node.value.encode(errors="surrogatepass") if isinstance(node.value, str) else node.value


class _Evaluator(Operations):
    def value(self, node: ast.expr) -> Value:
        if (literal := _literal(node)) is not NOT_LITERAL:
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
                return self._call(name, [target, *arguments], len(arguments))
            case ast.Call(ast.Name(name), arguments):
                return self._call(name, arguments, len(arguments))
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

    def _call(self, name: str, nodes: list[ast.expr], written: int) -> Value:
        row = FUNCTIONS[name]
        if not row.least <= len(nodes) <= row.most:
            raise Unfit(f"{name}() cannot take {written} arguments")
        if row.spreads and isinstance(nodes[-1], ast.Tuple | ast.List):
            nodes = [*nodes[:-1], *nodes[-1].elts]
        return row.apply(Call(name, self, list(map(self.value, nodes)), list(map(_literal, nodes))))
