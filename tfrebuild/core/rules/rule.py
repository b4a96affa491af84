"""One expression or function of the user's, and its results as verdicts, keys or weights."""

import re
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import starmap
from numbers import Real
from typing import Any

import numpy as np

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.evaluate import evaluate
from tfrebuild.core.expressions.syntax import ORIGINS, Expression
from tfrebuild.core.expressions.values import NUMBERS, Lists, Scalars
from tfrebuild.core.rules.functions import UserFunction, user_traceback
from tfrebuild.core.rules.probe import shape_of
from tfrebuild.core.rules.view import View
from tfrebuild.core.schema.stats import Schema, merge_schemas, take_schema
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
            remedy = "use `balance: {repeat_factor: 0.001}`, which is made for that, or " * (where == "resample.key")
            raise RowError(
                rows[np.argmax(counts > 1)],
                f"{where} has several values in this record.\n"
                f"Either {remedy}pick one, as in `labels[0]` or `min(labels)`.",
            )
        padded = arrays.concatenate([self.values, arrays.binary_of([keys.MISSING])])
        return arrays.take(padded, np.where(counts > 0, self.offsets[:-1], len(self.values)))


@dataclass(frozen=True)
class ExpressionRule:
    expression: Expression
    unrounded: bool = False  # its keys keep float64's precision

    @property
    def where(self) -> str:
        return self.expression.where

    @property
    def names(self) -> tuple[str, ...]:
        return self.expression.names

    @property
    def origins(self) -> set[str]:
        return self.expression.origins

    def value(self, view: View, want: str) -> Any:
        with np.errstate(all="ignore"):
            return evaluate(self.expression, view.backend, want)

    def verdicts(self, view: View, rows: Array) -> tuple[Array, Array]:
        """Whether each row passes, and whether that is known."""
        truth = self.value(view, "truth")
        return truth.data[rows], truth.known[rows]

    def weights(self, view: View, rows: Array, key: Callable[[], list[Any]] | None = None) -> tuple[Array, Array]:
        value = self.value(view, "scalar")
        if value.kind not in (*NUMBERS, "null"):
            raise self.expression.error("a weight must be a number, not a string.")
        return value.data[rows].astype(np.float64), value.known[rows]

    def keys(self, view: View, rows: Array, several: bool = False, optional: bool = False) -> Keys:
        value = self.value(view, "items" if several else "natural")

        def plain() -> list[Any]:
            return view.plain(value, rows, self.where)

        if isinstance(value, Scalars):
            encoded = keys.encode_column(view.backend.take(value.data, rows), self.unrounded)
            return Keys(keys.with_missing(encoded, value.known[rows]), None, plain)
        assert isinstance(value, Lists)
        lengths = np.zeros_like(value.lengths)
        lengths[rows] = value.lengths[rows]
        items = view.backend.take(value.items, view.backend.spread(value.starts, lengths)[0])
        return Keys(keys.encode_column(items, self.unrounded), arrays.offsets_of(lengths[rows]), plain)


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
    first_records: Schema
    declarations: dict[str, Declaration]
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
        results = self._call(rows, self._arguments(view, rows), _as_key, (str, bytes, float, _NONE), skip_none=optional)
        if not any(isinstance(result, list) for result in results):
            return Keys(_encode(results), None, lambda: results)
        lists = [result if isinstance(result, list) else [] if result is None else [result] for result in results]
        offsets = arrays.offsets_of([len(items) for items in lists])
        return Keys(_encode([item for items in lists for item in items]), offsets, lambda: results)

    def results(self, view: View, rows: Array) -> list[Any]:
        return self._call(
            rows, self._arguments(view, rows), lambda result: result, (int, float, str, bytes, list, _NONE)
        )

    def _arguments(self, view: View, rows: Array) -> list[list[Any]]:
        if self.args is not None:
            return [view.plain(view.feature(name), rows, f"feature {name!r}") for name in self.args]
        scanner = _native.Scanner([], profile=True)
        scanner.scan(view.batch.data, view.batch.starts)
        seen = take_schema(scanner, 0, len(view.batch))
        both = merge_schemas(self.first_records, seen)
        names = [both.label(feature) for feature in seen.features]
        whole = View.decode(
            view.batch, view.file, {name: shape_of(name, self.first_records, self.declarations) for name in names}
        )
        columns = [whole.plain(whole.feature(name), rows, name, lenient=True) for name in names]
        return [
            [
                _Record({name: column[i] for name, column in zip(names, columns, strict=True) if column[i] is not None})
                for i in range(len(rows))
            ]
        ]

    def _call(
        self,
        rows: Array,
        columns: list[list[Any]],
        convert: Callable[[Any], Any],
        usable: Collection[type] = (),
        skip_none: bool = False,
        remember: bool = False,
    ) -> list[Any]:
        """Results of the `usable` types need no `convert`, so that only the user's function runs for each record."""
        function, results = self.function.load(), list[Any]()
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
            results.extend(map(function, *columns) if columns else starmap(function, [()] * len(rows)))
            if len(results) < len(rows):
                raise StopIteration  # the function did, which only ended the loop
        except (Exception, SystemExit) as error:
            failure = fault(len(results), error)
        for row, result in enumerate(() if set(map(type, results)).issubset(usable) else results):
            try:
                results[row] = convert(result)
            except Exception as error:
                raise fault(row, error) from None
        if failure:
            raise failure from None
        return results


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
    if isinstance(value, Real | re.Match) and value == value:
        return bool(value)
    if isinstance(result, Coroutine):
        result.close()
        raise _Unusable("returned a coroutine.\nA filter is a plain function, without `async`.")
    raise _Unusable(f"returned {result!r:.80}.\nA filter returns True, False, or None for unknown.")


def _as_weight(result: Any) -> float | None:
    if result is None or isinstance(result, int | float | Real | np.bool_):
        return None if result is None else float(result)
    raise _Unusable(f"returned {result!r:.80}.\nA weight must be a number.")


def _as_key(result: Any) -> Any:
    if isinstance(result, np.generic | np.ndarray):
        result = result.tolist()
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


def _encode(results: list[Any]) -> Arrow:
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
            parts.append(keys.combine([_encode(list(column)) for column in zip(*values, strict=True)]))
        elif issubclass(kind, str | bytes):
            texts = (value.encode(errors="surrogatepass") if isinstance(value, str) else value for value in values)
            parts.append(keys.encode_column(arrays.binary_of(texts)))
        else:
            parts.append(keys.encode_column(np.array(values)))
    order = np.array([row for rows in by_type.values() for row in rows], np.int64)
    return arrays.take(arrays.concatenate(parts), np.argsort(order))


Rule = ExpressionRule | FunctionRule
