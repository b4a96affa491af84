"""One expression or function of the user's, and its results as verdicts, keys or weights."""

import ast
import re
from collections.abc import Callable, Collection, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from itertools import starmap
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.expressions import keys, whole_keys
from tfrebuild.core.expressions.arrow_forms import normalized
from tfrebuild.core.expressions.categories import Ranked
from tfrebuild.core.expressions.evaluate import absence_problem, evaluate, holds_by_absence
from tfrebuild.core.expressions.python.loading import UserFunction, user_traceback
from tfrebuild.core.expressions.rules.probe import Shape, shape_of
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.syntax import ORIGINS, Expression
from tfrebuild.core.expressions.times import in_time_order
from tfrebuild.core.expressions.values import NUMBERS, Lists, Nested, Scalars
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import LIST_PREFIX, Schema, take_schema
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_REMEMBERED = 1 << 16
_NONE = type(None)


@dataclass(frozen=True)
class Keys:
    """Row `r` has the keys [offsets[r], offsets[r + 1]); without offsets, exactly one, perhaps MISSING."""

    values: Arrow
    offsets: Array | None
    plain: Callable[[], list[Any]]

    def single(self, rows: Array, where: str) -> Arrow:
        if self.offsets is None:
            return self.values
        counts = np.diff(self.offsets)
        if (counts > 1).any():
            remedy = "Pick"
            if where == "resample.key":
                remedy = "Use `balance: {repeat_factor: 0.001}`, which is made for that, or pick"
            raise RowError(
                rows[np.argmax(counts > 1)],
                f"{where} has several values in this record.\n{remedy} one, as in `labels[0]` or `min(labels)`.",
            )
        padded = arrays.concatenate([self.values, arrays.binary_of([keys.MISSING])])
        return arrays.take(padded, np.where(counts > 0, self.offsets[:-1], len(self.values)))


@dataclass(frozen=True)
class ExpressionRule:
    expression: Expression
    unrounded: bool = False  # its keys keep float64's precision, even if it reads no float64
    composed: bool = False  # its keys of text are in NFC, so that every Unicode form of a text is one key
    as_instants: bool = False  # and those that are times in ISO 8601 have one spelling
    as_float32: bool = False  # its keys are rounded, to meet those of a dataset that has no float64
    scales: dict[str, int] = field(default_factory=dict)  # times are multiplied by these, to count in another's unit
    ranked: Ranked = field(default_factory=dict, compare=False)

    @property
    def where(self) -> str:
        return self.expression.where

    @property
    def names(self) -> tuple[str, ...]:
        return self.expression.names

    @property
    def origins(self) -> set[str]:
        return self.expression.origins

    @property
    def bare_name(self) -> str | None:
        """The feature that it is, if it is no more than that."""
        return self.names[0] if self.names and isinstance(self.expression.tree, ast.Name) else None

    @property
    def _gives_json(self) -> bool:
        """Whether it is a feature of that type, or items of one."""
        node = self.expression.tree
        while isinstance(node, ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.expression.of_json

    def value(self, view: View, want: str, rows: Array | None = None) -> Any:
        """For every record. Only in `rows`, or with None in all, is a value that it cannot use an error."""
        needed = None if rows is None or len(rows) == len(view.batch) else arrays.marked(rows, len(view.batch))
        for name in sorted(self.expression.of_json and self.expression.of_json.intersection(self.expression.named)):
            _require_no_json_string(view, name, self.where)
        for name, scale in self.scales.items():
            view = view.with_column(name, _scaled(name, view.column(name)[0], scale), view.shapes[name])
        with np.errstate(all="ignore"):
            return evaluate(self.expression, view.backend, want, needed)

    def verdicts(self, view: View, rows: Array) -> tuple[Array, Array]:
        """Whether each row passes, and whether that is known."""
        passes, known, undecided = self.open_verdicts(view, rows)
        if undecided.any():
            raise self.undecided(view, int(rows[np.argmax(undecided)]))
        return passes, known

    def open_verdicts(self, view: View, rows: Array) -> tuple[Array, Array, Array]:
        """With the rows that SQL would drop and Python would keep, as with `flag != "spam"` and no flag."""
        truth = self.value(view, "truth", rows)
        known = truth.known[rows]
        undecided = ~known
        if undecided.any():
            with np.errstate(all="ignore"):
                undecided &= holds_by_absence(self.expression, view.backend)[rows]
        return truth.data[rows], known, undecided

    def undecided(self, view: View, row: int) -> RowError:
        lacking = [name for name in self.names if view.lacks(name)[row] and name not in self.expression.leaves]
        problem, remedy = absence_problem(lacking)
        return RowError(row, f"{self.where}: {problem}.\n{remedy}")

    def weights(self, view: View, rows: Array, key: Callable[[], list[Any]] | None = None) -> tuple[Array, Array]:
        value = self.value(view, "scalar", rows)
        if value.kind not in (*NUMBERS, "null"):
            raise self.expression.error("a weight must be a number, not a string.")
        return value.data[rows].astype(np.float64), value.known[rows]

    def keys(self, view: View, rows: Array, several: bool = False, optional: bool = False) -> Keys:
        value, encode = self._key_values(view, "items" if several else "natural", rows)

        def plain() -> list[Any]:
            return view.plain(self.value(view, "items" if several else "natural", rows), rows, self.where)

        if isinstance(value, Scalars):
            return Keys(keys.with_missing(encode(view.backend.take(value.data, rows)), value.known[rows]), None, plain)
        items = view.backend.take(value.items, arrays.spans(value.starts[rows], value.lengths[rows]))
        return Keys(encode(items), arrays.offsets_of(value.lengths[rows]), plain)

    def whole_keys(self, view: View, rows: Array) -> Arrow:
        """One key for each record, even of a list, a feature list or a nested value."""
        value, encode = self._key_values(view, "whole", rows)
        if self._gives_json:
            return whole_keys.of_nested(view.backend, Nested({"": value}, frozenset([""])), rows, self._encode_field)
        of_whole = whole_keys.of_nested if isinstance(value, Nested) else whole_keys.of_value
        return of_whole(view.backend, value, rows, encode)

    def is_nested(self, view: View) -> bool:
        """Whether its values are objects, or lists of them."""
        if self._gives_json:
            return True
        return bool(self.expression.leaves) and isinstance(self.value(view, "whole", np.empty(0, np.int64)), Nested)

    def _key_values(self, view: View, want: str, rows: Array) -> tuple[Any, Callable[[Any], Arrow]]:
        if self.bare_name and view.has_digits(self.bare_name):
            column = view.column(self.bare_name)[0]
            digits = Column(["bytes"], arrays.strings_of(column.digits), column.typed, column.offsets, column.steps)
            shape = replace(view.shapes[self.bare_name], kind="bytes", carried=None)
            value = self.value(view.with_column(self.bare_name, digits, shape), want, rows)
            # An absent value has no digits, and is masked afterwards.
            return value, lambda texts: keys.encode_digits(pc.replace_substring_regex(texts, "^$", "0"))
        value = self.value(view, want, rows)
        if isinstance(value, Nested):
            for name in filter(view.has_digits, self.expression.leaves):
                _require_few_digits(view, name, self.where)
            return value, self._encode_field
        if self.as_float32:
            return value, lambda data: keys.encode_column(data.astype(np.float32))
        if self.composed and value.kind == "text":
            return value, lambda data: keys.encode_column(self._in_one_form(data))
        unrounded = self.unrounded or view.has_float64(self.names)
        return value, partial(keys.encode_column, unrounded=unrounded)

    def _encode_field(self, data: Any) -> Arrow:
        if not isinstance(data, np.ndarray):
            return keys.encode_column(self._in_one_form(data) if self.composed else data)
        is_rounded = self.as_float32 and data.dtype == np.float64
        return keys.encode_column(data.astype(np.float32) if is_rounded else data, self.unrounded)

    def _in_one_form(self, texts: Arrow) -> Arrow:
        return normalized(in_time_order(texts) if self.as_instants else texts, "NFC")


def _require_no_json_string(view: View, name: str, where: str) -> None:
    """An expression would see its quotes and escapes, so that it equals no plain text."""
    values: Any = view.feature(name)
    while isinstance(values, Lists):
        values = values.items
    if isinstance(values, pa.Array) and pc.any(pc.starts_with(values, '"')).as_py():
        raise DataError(
            f"{where}: {name!r} has the type `json`, in which a text has quotes and escapes.\n"
            "Read it in a function, which gets its values parsed."
        )


def _require_few_digits(view: View, name: str, where: str) -> None:
    """Inside a nested key a decimal counts as a float64."""
    digits = view.column(name)[0].digits
    if pc.any(pc.match_substring_regex(digits, r"^[^E]*[1-9](\.?[0-9]){14,}\.?[1-9]")).as_py():
        raise DataError(
            f"{where}: the decimal {name!r} has more digits than a nested key keeps.\n"
            f"Declare `schema: {{features: {{{name}: {{as: text}}}}}}`, or name the fields as parts of the key."
        )


def _scaled(name: str, column: Column, scale: int) -> Column:
    if column.kind != "int64":
        return column
    if (beyond := np.abs(column.values) > (2**63 - 1) // scale).any():
        row = column.row_of(int(np.searchsorted(column.offsets, np.argmax(beyond), "right")) - 1)
        raise RowError(row, f"int64 cannot count {name!r} in the other input's unit.\nDeclare a `unit` for it.")
    return replace(column, values=column.values * scale)


class _Record(dict[str, Any]):
    def __missing__(self, name: str) -> None:
        return None


class _Answers:
    """Remembers a function's results for its latest arguments, in this process and for this run."""

    def __init__(self) -> None:
        self._function: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Answers, ()

    def of(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._function = self._function or lru_cache(_REMEMBERED, typed=True)(function)
        hits, misses, *_ = self._function.cache_info()
        all_distinct = not hits and misses > 2 * _REMEMBERED  # then remembering only costs time
        return function if all_distinct else self._function


@dataclass(frozen=True)
class FunctionRule:
    where: str
    function: UserFunction
    args: tuple[str, ...] | None  # None: the key if there is one, otherwise the whole record as a dict
    shapes: dict[str, Shape]  # of the features that a whole record is known to have
    declarations: dict[str, Declaration]
    keeps_empty: bool = False  # the input has columns, which tell an empty list from a null
    item_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of its columns of arrays
    unrounded: bool = False
    composed: bool = False
    bare_name = None
    _answers: _Answers = field(default_factory=_Answers, compare=False)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.args or () if name not in ORIGINS)

    @property
    def origins(self) -> set[str]:
        return set(self.args or ()).intersection(ORIGINS)

    def verdicts(self, view: View, rows: Array) -> tuple[Array, Array]:
        results = self._call(rows, self._arguments(view, rows), _as_verdict, (bool, _NONE))
        return np.array(results, bool), _given(results)

    def open_verdicts(self, view: View, rows: Array) -> tuple[Array, Array, Array]:
        return *self.verdicts(view, rows), np.zeros(len(rows), bool)

    def weights(self, view: View, rows: Array, key: Callable[[], list[Any]] | None = None) -> tuple[Array, Array]:
        by_key = key is not None and self.args is None
        arguments = [key()] if key and by_key else self._arguments(view, rows)
        results = self._call(rows, arguments, _as_weight, (float, int, _NONE), skip_none=by_key, remember=True)
        try:
            return np.array(results, np.float64), _given(results)
        except OverflowError:
            row = rows[max(range(len(rows)), key=lambda at: abs(results[at] or 0))]
            raise RowError(
                row, f"{self.where}: {self.function.name} returned a number too large for a weight."
            ) from None

    def keys(self, view: View, rows: Array, several: bool = False, optional: bool = False) -> Keys:
        results = self._call(
            rows, self._arguments(view, rows), _as_key, (str, bytes, float, _NONE), skip_none=optional, copies=True
        )
        unrounded = self.unrounded or view.has_float64(self.names)
        if not any(isinstance(result, list) for result in results):
            return Keys(_encode(results, unrounded, self.composed), None, lambda: results)
        lists = [result if isinstance(result, list) else [] if result is None else [result] for result in results]
        offsets = arrays.offsets_of([len(items) for items in lists])
        every = [item for items in lists for item in items]
        return Keys(_encode(every, unrounded, self.composed), offsets, lambda: results)

    def whole_keys(self, view: View, rows: Array) -> Arrow:
        found = self.keys(view, rows, several=True)
        if found.offsets is None:
            return found.values
        return keys.with_missing(keys.of_lists(found.values, found.offsets), np.diff(found.offsets) > 0)

    def results(self, view: View, rows: Array) -> list[Any]:
        return self._call(rows, self._arguments(view, rows), None, copies=True)

    def _arguments(self, view: View, rows: Array) -> list[list[Any]]:
        if self.args is not None:
            return [self._values(view, name, rows) for name in self.args]
        scanner = _native.Scanner([], profile=True)
        scanner.scan(view.batch.data, view.batch.starts)
        seen = take_schema(scanner, 0, len(view.batch))
        known = self.shapes | view.shapes
        names = [
            LIST_PREFIX + f.name if f.sequence and LIST_PREFIX + f.name in known else seen.label(f)
            for f in seen.features
        ]
        shapes = {name: known.get(name) or shape_of(name, Schema(), self.declarations) for name in names}
        shapes = {name: replace(shapes[name], candidates=(f,)) for name, f in zip(names, seen.features, strict=True)}
        whole = View.decode(view.batch, view.file, shapes)
        columns = [self._values(whole, name, rows, lenient=True) for name in names]
        return [
            [
                _Record({name: column[i] for name, column in zip(names, columns, strict=True) if column[i] is not None})
                for i in range(len(rows))
            ]
        ]

    def _values(self, view: View, name: str, rows: Array, lenient: bool = False) -> list[Any]:
        values = view.values(name, rows, lenient, self.keeps_empty)
        for size in reversed(self.item_shapes.get(name, ())):
            values = [flat and [flat[at : at + size] for at in range(0, len(flat), size)] for flat in values]
        return values

    def _call(
        self,
        rows: Array,
        columns: list[list[Any]],
        convert: Callable[[Any], Any] | None,
        usable: Collection[type] = (),
        skip_none: bool = False,
        remember: bool = False,
        copies: bool = False,
    ) -> list[Any]:
        """Results of the `usable` types need no `convert`, so that only the user's function runs for each record."""
        function = self.function.load()
        results = list[Any]()
        if remember and columns and _hashable(columns):
            function = self._answers.of(function)
        if skip_none and any(_NONE in set(map(type, column)) for column in columns):
            function = _unless_none(function)

        def fault(row: int, error: BaseException) -> RowError:
            call = f"{self.function.name}({', '.join(f'{column[row]!r:.200}' for column in columns)})"
            outcome = str(error) if isinstance(error, _Unusable) else f"raised an exception:\n{user_traceback(error)}"
            return RowError(rows[row], f"{self.where}: {call} {outcome}")

        failure = None
        try:
            calls = map(function, *columns) if columns else starmap(function, [()] * len(rows))
            with self.function.watched():
                results.extend(map(own_copy, calls) if copies else calls)
            if len(results) < len(rows):
                raise StopIteration  # the function did, which only ended the loop
        except (Exception, SystemExit) as error:
            failure = fault(len(results), error)
        for row, result in enumerate(() if set(map(type, results)).issubset(usable) or not convert else results):
            try:
                results[row] = convert and convert(result)
            except Exception as error:
                raise fault(row, error) from None
        if failure:
            raise failure from None
        return results


IMMUTABLE = frozenset({int, float, str, bytes, bool, _NONE})


def own_copy(result: Any) -> Any:
    """A function may fill the same array or list again for the next record."""
    if type(result) in IMMUTABLE:
        return result
    if type(result) is np.ndarray:
        return result.copy()
    if isinstance(result, dict):
        return {key: own_copy(value) for key, value in result.items()}
    if isinstance(result, list | tuple):
        items = result if IMMUTABLE.issuperset(map(type, result)) else map(own_copy, result)
        return tuple(items) if isinstance(result, tuple) else list(items)
    if isinstance(result, np.ndarray | bytearray | set):
        return result.copy()
    return np.asarray(result).copy() if hasattr(result, "__array__") and not isinstance(result, np.generic) else result


def _hashable(columns: list[list[Any]]) -> bool:
    try:
        hash(tuple(map(tuple, columns)))
    except TypeError:
        return False
    return True


def _unless_none(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: None if None in arguments else function(*arguments)


class _Unusable(Exception):
    pass


def _given(results: list[Any]) -> Array:
    return np.not_equal(np.array(results, object), np.array(None)) if None in results else np.ones(len(results), bool)


def _as_verdict(result: Any) -> bool | None:
    """Python would take "False", NaN and any object for true."""
    if result is None or result is True or result is False:
        return result
    value = np.asarray(result).item() if hasattr(result, "__array__") and np.size(result) == 1 else result
    if isinstance(value, Real | Decimal | re.Match) and value == value:
        return bool(value)
    if isinstance(result, Coroutine):
        result.close()
        raise _Unusable("returned a coroutine.\nA filter is a plain function, without `async`.")
    raise _Unusable(f"returned {result!r:.80}.\nA filter returns True, False, or None for unknown.")


def _as_weight(result: Any) -> float | None:
    if result is None or isinstance(result, int | float | Real | Decimal | np.bool_):
        return None if result is None else float(result)
    raise _Unusable(f"returned {result!r:.80}.\nA weight must be a number.")


def _as_key(result: Any) -> Any:
    if isinstance(result, np.generic | np.ndarray):
        result = result.tolist()
    if isinstance(result, date | time | timedelta):
        return str(result)
    if isinstance(result, Decimal) and result.is_finite():
        if abs(result) < 2**53:
            return float(result)
        result = int(result) if result == int(result) else result
    if (
        result is None
        or isinstance(result, str | bytes | float)
        or (isinstance(result, int) and -(2**63) <= result < 2**63)
    ):
        return result
    if isinstance(result, tuple | list | set):
        parts = [_as_key(part) for part in result]
        if not any(isinstance(part, list) for part in parts):
            return tuple(parts) if isinstance(result, tuple) else parts
    raise _Unusable(
        f"returned {result!r:.80}.\nA key is text, a float, an int64, a tuple of those, or a list of labels."
    )


def _encode(results: list[Any], unrounded: bool, composed: bool) -> Arrow:
    """Encodes each type's values together, then puts them back in order."""
    by_type: dict[Any, list[int]] = {}
    for row, result in enumerate(results):
        by_type.setdefault(len(result) if isinstance(result, tuple) else type(result), []).append(row)
    parts = [arrays.binary_of([])]
    for kind, rows in by_type.items():
        values = [results[row] for row in rows]
        if kind in (0, type(None)):
            parts.append(arrays.binary_of([keys.MISSING] * len(rows)))
        elif isinstance(kind, int):
            columns = map(list, zip(*values, strict=True))
            parts.append(keys.combine([_encode(column, unrounded, composed) for column in columns]))
        elif issubclass(kind, str | bytes):
            texts = (value.encode(errors="surrogatepass") if isinstance(value, str) else value for value in values)
            column = arrays.binary_of(texts)
            parts.append(keys.encode_column(normalized(column, "NFC") if composed else column))
        else:
            parts.append(keys.encode_column(np.array(values), unrounded))
    order = np.array([row for rows in by_type.values() for row in rows], np.int64)
    return arrays.take(arrays.concatenate(parts), np.argsort(order))


Rule = ExpressionRule | FunctionRule


def takes_whole_records(rule: Rule) -> bool:
    return isinstance(rule, FunctionRule) and rule.args is None


def combined_key(rules: Sequence[Rule], view: View, rows: Array, optional: bool = False) -> Arrow:
    """Each rule must give one value at most."""
    return keys.combine([rule.keys(view, rows, optional=optional).single(rows, rule.where) for rule in rules])


def identifying_key(rule: Rule, view: View, rows: Array, optional: bool = False) -> Arrow:
    """One value, or a whole nested one: for a step that only tells keys apart, and never names or orders them."""
    if isinstance(rule, ExpressionRule) and rule.is_nested(view):
        return rule.whole_keys(view, rows)
    return combined_key([rule], view, rows, optional)


def item_keys(rule: Rule, view: View, rows: Array) -> Keys:
    """One for each item of a list, but one for all of a nested value."""
    if isinstance(rule, ExpressionRule) and rule.is_nested(view):
        found = rule.whole_keys(view, rows)
        return Keys(found, None, lambda: list(map(keys.plain, found.to_pylist())))
    return rule.keys(view, rows, several=True)


def whole_key(rules: Sequence[Rule], view: View, rows: Array) -> Arrow:
    """A list is one key. Beside other parts it is wrapped, so that `[1], [2, 3]` is not `[1, 2], [3]`."""
    parts = [rule.whole_keys(view, rows) for rule in rules]
    if len(parts) == 1:
        return parts[0]
    return keys.combine([keys.with_missing(keys.encode_column(part), ~keys.is_missing(part)) for part in parts])
