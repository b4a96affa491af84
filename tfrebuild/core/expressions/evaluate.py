"""Types and evaluates an expression over a whole batch. Both back ends run this one code, so they agree."""

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

from tfrebuild.core.errors import listed
from tfrebuild.core.expressions import arrow_forms, keys, whole_keys
from tfrebuild.core.expressions.functions import FUNCTIONS, NOT_LITERAL, Call
from tfrebuild.core.expressions.operations import OneOfTexts, Operations
from tfrebuild.core.expressions.paths import ItemOfList
from tfrebuild.core.expressions.syntax import Expression, written_name
from tfrebuild.core.expressions.values import STRINGS, Backend, Data, Lists, Nested, Scalars, Unfit, Value, at_rows

_V = TypeVar("_V", bound=Value)

NONE_IN_A_LIST = (
    "an item of this list is None, which a new feature cannot hold",
    'Leave such items out, as in `[x for x in NAME if x is not None]`, or replace them: `[x or "" for x in NAME]`.',
)
_NOT_PARALLEL = (
    "the fields of a nested value have different numbers of items here",
    "Use one of its lists by itself, as in `len(objects.label)`.",
)
_TRUTH_WORD = "(?i)^(true|t|yes|y|1|false|f|no|n|0|)$"
_FALSE_WORD = "(?i)^(false|f|no|n|0)$"
_TEXT_IS_TRUE = (
    "as a condition, any text is true, even",
    'Compare it, as in `NAME == "true"`; or, to ask whether there is any text, write `len(NAME) > 0`.',
)
_DECLARE_A_LIST = "If that is a list, declare its `shape: [null]` under schema.features"


def evaluate(expression: Expression, backend: Backend, want: str = "scalar", needed: Data | None = None) -> Any:
    """`want` is `truth` or `scalar` for Scalars, `natural` to allow Lists, or `items` for Lists wherever possible.

    Those run a feature list's steps together, and leave out items that are None. `nested` is `natural`, but keeps the
    steps apart, and gives what a feature can hold. `whole` gives anything, even a Nested.
    `needed` marks the records in which a value that cannot be used is an error. None is all.
    """
    evaluator = _Evaluator(backend, expression, needed)
    try:
        if want == "truth":
            return evaluator.truth_of(expression.tree)
        value = evaluator.whole(expression.tree) if want == "whole" else evaluator.value(expression.tree)
        if not isinstance(value, Lists):
            return value
        if want == "scalar" or (want != "items" and value.single):
            return evaluator.scalar(value)
        if want == "nested":
            evaluator.require_storable(value)
        return value if want in ("nested", "whole") else evaluator.without_none(evaluator.flattened(value))
    except Unfit as error:
        raise expression.error(f"{error}.") from None


def holds_by_absence(expression: Expression, backend: Backend) -> Data:
    """For each record, whether the condition holds if what is absent differs from everything, as it does in Python."""
    if not any(isinstance(node, ast.Not | ast.NotEq | ast.NotIn) for node in ast.walk(expression.tree)):
        return backend.full(False, "bool")
    truth = _AbsentDiffers(backend, expression, backend.full(False, "bool")).truth_of(expression.tree)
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


def _plain(value: Value | Nested) -> Value:
    if isinstance(value, Nested):
        fields = listed(value.fields, 8)
        raise Unfit(f"a nested value stands where a plain one is needed; add one of its fields after a dot: {fields}")
    return value


def _fields(value: Value | Nested) -> list[Value]:
    return list(value.fields.values()) if isinstance(value, Nested) else [value]


class _Evaluator(Operations):
    def __init__(self, ops: Backend, expression: Expression, needed: Data | None) -> None:
        super().__init__(ops)
        self.expression = expression
        self.where = expression.where
        self._needed = needed
        # Every part is evaluated for every record. Each of these gives the records for which Python would get here.
        self._guards: list[Callable[[], Data]] = []

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        self.ops.refuse(self.where_needed(faulty), f"{self.where}: {problem}", remedy, shown)

    def where_needed(self, marked: Data) -> Data:
        for guard in self._guards:
            marked = marked & guard()
        return marked if self._needed is None else marked & self._needed

    def require_storable(self, lists: Lists) -> None:
        if isinstance(lists.items, Lists) and isinstance(lists.items.items, Lists):
            raise Unfit("a new feature holds two levels of lists at most; index this one")
        values = self.flattened(lists)
        if values.items_known is not None:
            self.refuse(self.without_none(values).lengths < values.lengths, *NONE_IN_A_LIST)

    def named(self, name: str) -> Value | Nested:
        return self.ops.feature(name)

    def value(self, node: ast.expr) -> Value:
        return _plain(self.whole(node))

    def whole(self, node: ast.expr) -> Value | Nested:
        if (literal := _literal(node)) is not NOT_LITERAL:
            return self.constant_list(literal) if isinstance(literal, list) else self.constant(literal)
        match node:
            case ast.Name(name):
                return self.named(name)
            case ast.Dict(paths, leaves):
                pairs = zip(paths, leaves, strict=True)
                return self._nested({ast.literal_eval(path): ast.unparse(leaf) for path, leaf in pairs if path})
            case ast.ListComp(element, [ast.comprehension(ast.Tuple(names), ast.Tuple(lists), conditions)]):
                variables = dict(zip(map(ast.unparse, names), lists, strict=True))
                return _Comprehension(self, variables).lists(element, conditions)
            case ast.BoolOp(op, operands):
                return self._fallback(isinstance(op, ast.Or), self._operands(op, operands, self._operand))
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
            case ast.Compare(ast.Constant(None), [ast.In() | ast.NotIn(), *_]):
                raise Unfit("None is never found with `in`; write `any(x is None for x in NAME)`")
            case ast.Compare(first, ops, others):
                values = [self.whole(operand) for operand in (first, *others)]
                links = zip(ops, values, values[1:], others, strict=False)
                return reduce(self.both, (self._comparison(*link) for link in links))
            case ast.Subscript(_, ast.Slice(lower, upper, None)):
                bounds = [None if bound is None else self.scalar_of(bound) for bound in (lower, upper)]
                return self._subscript(node, lambda value: self.slice(value, *bounds))
            case ast.Subscript(_, index) if not isinstance(index, ast.Slice):
                return self._subscript(node, partial(self.index, index=self.scalar_of(index)))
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
        return self._condition(self._operand(node))

    def _condition(self, value: Value) -> Scalars:
        """Any text is true, which cannot be meant where every text of the batch is a word such as `false`."""
        if value.kind == "text" and (isinstance(value, Scalars) or value.single):
            ops = self.ops
            text = self.scalar(value)
            first_row = ops.full(0, "int")
            is_other = text.known & ~ops.matches(text.data, _TRUTH_WORD)
            others = ops.take(ops.reduce("sum", ops.cast(is_other, "int"), first_row), first_row)
            self.refuse(text.known & (others == 0) & ops.matches(text.data, _FALSE_WORD), *_TEXT_IS_TRUE, text.data)
        return self.truth(value)

    def _operand(self, node: ast.expr) -> Value:
        """Of logic, in which a nested value counts as a list does: true, or else absent."""
        value = self.whole(node)
        if not isinstance(value, Nested):
            return value
        is_there = ~self._is_none(value)
        return Scalars("bool", is_there, is_there)

    def _is_none(self, value: Value | Nested) -> Data:
        if isinstance(value, Nested):
            return reduce(operator.and_, map(self._is_none, value.fields.values()))
        return value.lengths == 0 if isinstance(value, Lists) else ~value.known

    def _subscript(self, node: ast.Subscript, choose: Callable[[Value], Value]) -> Value | Nested:
        target = self.whole(node.value)
        if isinstance(target, Nested):
            return target.mapped(lambda field: choose(self.listed(field)))
        return choose(self.listed(target) if isinstance(node, ItemOfList) else target)

    def longest(self, values: Sequence[Value | Nested]) -> Data:
        """The number of items in parallel lists, of which a record may lack some."""
        lengths = (self.listed(field).lengths for value in values for field in _fields(value))
        return reduce(lambda a, b: self.ops.where(a > b, a, b), lengths)

    def require_parallel(self, value: Value | Nested, counts: Data) -> None:
        for field in _fields(value):
            lengths = self.listed(field).lengths
            self.refuse((lengths != counts) & (lengths > 0), *_NOT_PARALLEL)

    def _nested(self, features: dict[str, str]) -> Nested:
        """Of the features at these paths."""
        return Nested(
            {path: _plain(self.named(name)) for path, name in features.items()},
            frozenset(path for path, name in features.items() if name in self.expression.of_json),
            frozenset(path for path, name in features.items() if name in self.expression.map_keys),
        )

    def _nested_length(self, value: Nested) -> Scalars:
        for path, field in value.fields.items():
            if field.kind != "null" and (isinstance(field, Scalars) or field.single):
                raise Unfit(f"len() needs a list, and the field {path!r} has one value. {_DECLARE_A_LIST}")
        counts = self.longest([value])
        self.require_parallel(value, counts)
        return self.certain(counts, "int")

    def _nested_hash(self, value: Nested) -> Scalars:
        if self.ops.name != "Arrow":
            raise Unfit("TensorFlow has no op that hashes a nested value. Hash a field, or use tfrebuild.records")
        rows = self.ops.starts_of(self.ops.full(1, "int"))
        key = whole_keys.of_nested(self.ops, value, rows, keys.encode_column)
        return Scalars("int", arrow_forms.hashed(key), ~keys.is_missing(key))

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
            return reduce(self.either if is_or else self.both, map(self._condition, operands))
        *earlier, result = map(self.scalar, operands)
        for operand in reversed(earlier):
            truth = self.truth(operand)
            is_set = self.certain(truth.data & truth.known)
            result = self.choice(is_set, operand, result) if is_or else self.choice(is_set, result, operand)
        return result

    def _comparison(self, op: ast.cmpop, left: Value | Nested, right: Value | Nested, right_node: ast.expr) -> Scalars:
        literal = _literal(right_node)
        if isinstance(op, ast.Is | ast.IsNot):
            if literal is not None:
                raise Unfit("`is` only goes with None; use == to compare")
            return self.certain(self._is_none(left) if isinstance(op, ast.Is) else ~self._is_none(left))
        left = _plain(left)
        right = _plain(right)
        if isinstance(op, ast.In | ast.NotIn):
            result = self.among(self.scalar(left), literal) if isinstance(literal, list) else self.contains(right, left)
        elif literal is None:
            raise Unfit("comparing with None is never true; write `is None`")
        else:
            name = "Eq" if isinstance(op, ast.NotEq) else type(op).__name__
            result = self._compared(name, self.scalar(left), self.scalar(right))
        return self.negation(result) if isinstance(op, ast.NotIn | ast.NotEq) else result

    def _compared(self, name: str, a: Scalars, b: Scalars) -> Scalars:
        return self.compare(name, a, b)

    def _call(self, name: str, nodes: list[ast.expr], written: int, default: Scalars | None = None) -> Value:
        row = FUNCTIONS[name]
        if not row.least <= len(nodes) <= row.most:
            raise Unfit(f"{name}() cannot take {written} arguments")
        if row.spreads and isinstance(nodes[-1], ast.Tuple | ast.List):
            nodes = [*nodes[:-1], *nodes[-1].elts]
        if name == "hash" and ast.unparse(nodes[0]) in self.expression.of_json:
            return self._nested_hash(self._nested({"": ast.unparse(nodes[0])}))
        values = list(map(self.whole, nodes))
        if name in ("len", "hash") and isinstance(values[0], Nested):
            return self._nested_length(values[0]) if name == "len" else self._nested_hash(values[0])
        return row.apply(Call(name, self, list(map(_plain, values)), list(map(_literal, nodes)), default))


class _AbsentDiffers(_Evaluator):
    def negation(self, a: Scalars) -> Scalars:
        return self.certain(~(a.data & a.known))


class _Comprehension(_AbsentDiffers):
    """Evaluates with a row for each item. A condition is true or false here, as in Python, and never unknown."""

    def __init__(self, outer: _Evaluator, variables: dict[str, ast.expr]) -> None:
        """The first variable is the whole item, and the others are its fields."""
        self._outer = outer
        self._nodes = variables
        self._lists = {name: outer.whole(node) for name, node in variables.items()}
        whole, *fields = self._lists.values()
        if not fields and isinstance(whole, Lists) and whole.single and whole.kind in STRINGS:
            raise Unfit(f"`for` needs a list, and {whole.single!r} is one string. {_DECLARE_A_LIST}")
        self._counts = outer.longest([whole])
        if fields:
            # Other fields may be no parallel lists, and so count only for a record that lacks all of these.
            counts = outer.longest(fields)
            self._counts = outer.ops.where(counts > 0, counts, self._counts)
        self._known = outer.listed(_fields(whole)[0]).known
        self._positions, self._records = outer.ops.spread(outer.ops.full(0, "int"), self._counts)
        needed = outer.ops.take(outer.where_needed(outer.ops.full(True, "bool")), self._records)
        super().__init__(outer.ops.for_items(self._records), outer.expression, needed)

    def lists(self, element: ast.expr, conditions: list[ast.expr]) -> Value | Nested:
        outer = self._outer
        is_kept = self.truth_of(ast.BoolOp(ast.And(), [ast.Constant(True), *conditions])).data
        self._guards.append(lambda: is_kept)
        lengths = outer.ops.reduce("sum", self.ops.cast(is_kept, "int"), self._records)
        kept = self.ops.starts_of(self.ops.full(1, "int"))[is_kept]
        known = outer.ops.full(True, "bool") if self._known is None else self._known

        def gathered(items: Value) -> Value:
            if isinstance(items, Lists) and items.single:
                items = self.scalar(items)
            if isinstance(items, Scalars) and items.kind == "bool":
                items = self.truth(items)
            return replace(outer.lists_of(at_rows(self.ops, items, kept), lengths, known), is_built=True)

        value = self.whole(element)
        return value.mapped(gathered) if isinstance(value, Nested) else gathered(value)

    def named(self, name: str) -> Value | Nested:
        if name not in self._lists:
            value = self._outer.named(name)
            of_items = partial(at_rows, self.ops, rows=self._records)
            return value.mapped(of_items) if isinstance(value, Nested) else of_items(value)
        lists = self._lists[name]
        self._outer.require_parallel(lists, self._counts)
        if isinstance(lists, Nested):
            return lists.mapped(self._items)
        items = self._items(lists)
        literals = _literal(self._nodes[name])
        if not (isinstance(literals, list) and isinstance(items, Scalars)):
            return items
        if items.kind == "text":
            return OneOfTexts(items.kind, items.data, items.known, choices=tuple(literals))
        return replace(items, literal=True)

    def _items(self, lists: Value) -> Value:
        return self.index(
            at_rows(self.ops, self._outer.listed(lists), self._records), self.certain(self._positions, "int")
        )

    def truth(self, value: Value) -> Scalars:
        found = super().truth(value)
        return self.certain(found.data & found.known)

    def _compared(self, name: str, a: Scalars, b: Scalars) -> Scalars:
        found = self.truth(self.compare(name, a, b))
        return self.certain(found.data | (~a.known & ~b.known)) if name == "Eq" else found
