"""Types and evaluates an expression over a whole batch. Both back ends run this one code, so they agree."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

from tfrebuild.core.expressions.functions import FUNCTIONS, NOT_LITERAL, Call
from tfrebuild.core.expressions.operations import Operations
from tfrebuild.core.expressions.syntax import Expression, written_name
from tfrebuild.core.expressions.values import Backend, Data, Lists, Scalars, Unfit, Value

_V = TypeVar("_V", bound=Value)


def evaluate(expression: Expression, backend: Backend, want: str = "scalar", needed: Data | None = None) -> Any:
    """`want` is `truth` or `scalar` for Scalars, `natural` to allow Lists, or `items` for Lists wherever possible.

    Those run a feature list's steps together. `nested` is `natural`, but keeps the steps apart.
    `needed` marks the records in which a value that cannot be used is an error. None is all.
    """
    evaluator = _Evaluator(backend, expression.where, needed)
    try:
        if want == "truth":
            return evaluator.truth_of(expression.tree)
        value = evaluator.value(expression.tree)
        if want == "scalar" or (want in ("natural", "nested") and isinstance(value, Lists) and value.single):
            return evaluator.scalar(value)
        return evaluator.flattened(value) if isinstance(value, Lists) and want != "nested" else value
    except Unfit as error:
        raise expression.error(f"{error}.") from None


def holds_by_absence(expression: Expression, backend: Backend) -> Data:
    """For each record, whether the condition holds if what is absent differs from everything, as it does in Python."""
    if not any(isinstance(node, ast.Not | ast.NotEq | ast.NotIn) for node in ast.walk(expression.tree)):
        return backend.full(False, "bool")
    truth = _AbsentDiffers(backend, expression.where, backend.full(False, "bool")).truth_of(expression.tree)
    return truth.data & truth.known


def absence_problem(lacking: Sequence[str]) -> tuple[str, str]:
    """What to say of such a record, and the remedy. `lacking` are the features that it has no value of."""
    cause = f"this record has no {lacking[0]!r}" if lacking else "a value is unknown in this record"
    name = written_name(lacking[0]) if lacking else "NAME"
    return (
        f"{cause}, so it is unclear whether `!=`, `not in` or `not` holds",
        f"To keep such records write `{name} is None or ...`, and to drop them `{name} is not None and ...`.",
    )


def refuse_undecided(expression: Expression, backend: Backend, truth: Scalars) -> None:
    """Stops at a record that SQL would drop and Python would keep. `truth` is what `evaluate` gave."""
    problem, remedy = absence_problem(())
    backend.refuse(~truth.known & holds_by_absence(expression, backend), f"{expression.where}: {problem}", remedy)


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
    def __init__(self, ops: Backend, where: str, needed: Data | None) -> None:
        super().__init__(ops)
        self._where = where
        self._needed = needed
        # Every part is evaluated for every record. Each of these gives the records for which Python would get here.
        self._guards: list[Callable[[], Data]] = []

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        for guard in self._guards:
            faulty = faulty & guard()
        if self._needed is not None:
            faulty = faulty & self._needed
        self.ops.refuse(faulty, f"{self._where}: {problem}", remedy, shown)

    def value(self, node: ast.expr) -> Value:
        if (literal := _literal(node)) is not NOT_LITERAL:
            return self.constant_list(literal) if isinstance(literal, list) else self.constant(literal)
        match node:
            case ast.Name(name):
                return self.ops.feature(name)
            case ast.BoolOp(op, operands):
                return self._fallback(isinstance(op, ast.Or), self._operands(op, operands, self.value))
            case ast.UnaryOp(ast.Not(), operand):
                return self.negation(self.truth_of(operand))
            case ast.UnaryOp(op, operand):
                return self.binary(
                    "Mult", self.constant(-1 if isinstance(op, ast.USub) else 1), self.scalar_of(operand)
                )
            case ast.BinOp(left, op, right):
                return self.binary(type(op).__name__, self.scalar_of(left), self.scalar_of(right), _literal(right))
            case ast.IfExp(test, body, otherwise):
                condition = self.truth_of(test)
                return self.choice(
                    condition, self._branch(body, condition, True), self._branch(otherwise, condition, False)
                )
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
            case ast.Call(ast.Name(name), arguments, keywords):
                default = self.scalar_of(keywords[0].value) if keywords else None
                return self._call(name, arguments, len(arguments), default)
        raise Unfit("a slice cannot have a step" if isinstance(node, ast.Subscript) else "a list holds only literals")

    def scalar_of(self, node: ast.expr) -> Scalars:
        return self.scalar(self.value(node))

    def truth_of(self, node: ast.expr) -> Scalars:
        if isinstance(node, ast.BoolOp):
            truths = self._operands(node.op, node.values, self.truth_of)
            return reduce(self.either if isinstance(node.op, ast.Or) else self.both, truths)
        return self.truth(self.value(node))

    def _is(self, value: Value, truth: bool) -> Data:
        found = self.truth(value)
        return found.known & (found.data if truth else ~found.data)

    def _branch(self, node: ast.expr, condition: Scalars, truth: bool) -> Scalars:
        self._guards.append(lambda: self._is(condition, truth))
        value = self.scalar_of(node)
        self._guards.pop()
        return value

    def _operands(self, op: ast.boolop, nodes: list[ast.expr], evaluated: Callable[[ast.expr], _V]) -> list[_V]:
        """Of `and` or `or`. An operand is not needed where an earlier one has settled the result."""
        values: list[_V] = []

        def unsettled() -> Data:
            settled = (self._is(value, isinstance(op, ast.Or)) for value in values)
            return ~reduce(operator.or_, settled, self.ops.full(False, "bool"))

        self._guards.append(unsettled)
        for node in nodes:
            values.append(evaluated(node))
        self._guards.pop()
        return values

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
            name = "Eq" if isinstance(op, ast.NotEq) else type(op).__name__
            result = self.compare(name, self.scalar(left), self.scalar(right))
        return self.negation(result) if isinstance(op, ast.IsNot | ast.NotIn | ast.NotEq) else result

    def _call(self, name: str, nodes: list[ast.expr], written: int, default: Scalars | None = None) -> Value:
        row = FUNCTIONS[name]
        if not row.least <= len(nodes) <= row.most:
            raise Unfit(f"{name}() cannot take {written} arguments")
        if row.spreads and isinstance(nodes[-1], ast.Tuple | ast.List):
            nodes = [*nodes[:-1], *nodes[-1].elts]
        return row.apply(Call(name, self, list(map(self.value, nodes)), list(map(_literal, nodes)), default))


class _AbsentDiffers(_Evaluator):
    def negation(self, a: Scalars) -> Scalars:
        return self.certain(~(a.data & a.known))
