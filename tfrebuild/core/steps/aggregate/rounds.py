"""The exchanges behind `aggregate`. Feature number N has the ledger columns `valueN` and `knownN`.
The column `leads` marks the first record of each key.

Adding floats in another order gives other bits. So a first round finds each key's extremes, and the next adds the
values as whole numbers, in 90 bits below the largest. A third adds the squared deviations in the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.step import Round
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_digests
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.errors import DataError
from tfrebuild.core.steps.aggregate.calls import Call
from tfrebuild.core.steps.aggregate.order import Scope, ordering_rounds, place_of_quantile, quantiles_before
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_DIGIT_BITS = 30
_DIGITS = 3
_Terms: TypeAlias = dict[str, Any]  # by the column to make; the name's start says how they are combined
_TermsOf: TypeAlias = Callable[[Ledger, Call, int, Array, Array], _Terms]


def rounds_for(calls: dict[int, Call], orders: list[int], scope: Scope) -> list[Round]:
    """`calls` are by their numbers, and `orders` says whose order of the values each uses."""

    def among(*functions: str) -> dict[int, Call]:
        return {number: call for number, call in calls.items() if call.function in functions}

    def per_key(terms: _TermsOf, wanted: dict[int, Call]) -> list[Round]:
        return [_PerKey(terms, wanted, scope)] if wanted else []

    ranks = among("rank")
    scopes = {orders[number]: scope for number in among("quantile", "bucket", "distinct")}
    scopes |= {orders[number]: Scope(None, by_split=True) for number in ranks}
    shared = {number: orders[number] for number, call in calls.items() if call.ordering and orders[number] != number}
    return [
        *per_key(_extremes, {number: call for number, call in calls.items() if number not in ranks}),
        *(partial(_from_least, number) for number in among("std")),
        *ordering_rounds(scopes),
        *([partial(_sharing_orders, shared)] if shared else []),
        *per_key(_sums, among("sum", "mean", "std", "quantile", "distinct")),
        *per_key(_squares, among("std")),
    ]


def _sharing_orders(orders: dict[int, int], ledger: Ledger) -> Ledger:
    pairs = ((name, *pair) for name in ("place", "below") for pair in orders.items())
    shared = {f"{name}{number}": ledger.columns[f"{name}{first}"] for name, number, first in pairs}
    return replace(ledger, columns=ledger.columns | shared)


@dataclass(frozen=True)
class _PerKey(Ranking):
    """Combines terms in each ledger, then in each partition, and gives every record its key's result."""

    decides = False
    terms: _TermsOf
    calls: dict[int, Call]
    scope: Scope

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, digests = self.scope.keyed(ledger)
        if not len(rows):
            return None
        counts_here = self.scope.counting(ledger)[rows]
        (codes, counts) = counted_digests(digests)
        terms = {"records": counts_here}
        with np.errstate(all="ignore"):
            for number, call in self.calls.items():
                terms |= self.terms(ledger, call, number, rows, counts_here & ledger[f"known{number}"][rows])
        columns = {name: _combined(name, column, codes, len(counts)) for name, column in terms.items()}
        return RankRequest(rows, codes, replace(counts, columns=columns))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        return {
            name: arrays.take(_combined(name, column, codes, distinct), codes)
            for name, column in counts.columns.items()
        }

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        names = [name for name in result.by_key if name not in ("total", "before")]
        ledger = ledger.changed(leads=arrays.marked(result.rows[result.ranks() == 0], ledger.rows))
        return ledger.with_columns(
            {name: arrays.take(result.by_key[name], result.codes) for name in names}, result.rows
        )


def _combined(name: str, terms: Any, codes: Array, distinct: int) -> Any:
    if not name.startswith(("min", "max")):
        return _native.running_totals(codes, terms.astype(np.int64, copy=False), distinct)[1]
    if not isinstance(terms, np.ndarray):
        order = arrays.to_numpy(pc.array_sort_indices(terms, "ascending" if name[:3] == "min" else "descending"))
        return arrays.take(terms, order[arrays.first_rows(codes[order], distinct)])
    best = terms[arrays.first_rows(codes, distinct)]
    with np.errstate(invalid="ignore"):
        (np.minimum if name.startswith("min") else np.maximum).at(best, codes, terms)
    return best


def _extremes(ledger: Ledger, call: Call, number: int, rows: Array, known: Array) -> _Terms:
    terms: _Terms = {f"count{number}": known}
    if call.function == "count" or call.ordering:
        return terms
    values = arrays.take(ledger[f"value{number}"], rows)
    if not isinstance(values, np.ndarray):
        return terms | {f"{call.function}{number}": values.take(arrays.to_arrow(np.arange(len(rows)), known))}
    low, high = _limits(values)
    values = values + 0  # so that -0.0 is 0.0
    return terms | {f"min{number}": np.where(known, values, high), f"max{number}": np.where(known, values, low)}


def _limits(values: Array) -> tuple[Any, Any]:
    return (-np.inf, np.inf) if values.dtype.kind == "f" else (-(2**63), 2**63 - 1)


def _from_least(number: int, ledger: Ledger) -> Ledger:
    """Large integers, such as nanoseconds, would lose their differences as floats. A deviation needs only those."""
    if f"min{number}" not in ledger or (least := ledger[f"min{number}"]).dtype.kind != "i":
        return ledger
    names = (f"{name}{number}" for name in ("value", "min", "max"))
    return ledger.changed(**{name: (ledger[name] - least).view(np.uint64).astype(np.float64) for name in names})


def _sums(ledger: Ledger, call: Call, number: int, rows: Array, known: Array) -> _Terms:
    if call.function == "distinct":
        return {f"distinct{number}": known & (ledger[f"place{number}"] == ledger[f"below{number}"])[rows]}
    values = np.where(known, ledger[f"value{number}"][rows], 0)
    if call.function == "quantile":  # only the record at its place offers a value
        place = place_of_quantile(call.argument, ledger[f"count{number}"][rows])
        is_there = known & (ledger[f"place{number}"][rows] == place)
        return {f"max{number}": np.where(is_there, values + 0, _limits(values)[0])}
    if values.dtype.kind == "i":
        return {f"high{number}": values >> 32, f"low{number}": values & 0xFFFFFFFF}
    return _digits(f"sum{number}", np.ldexp(values.astype(np.float64), -_exponents(ledger, number, rows)))


def _squares(ledger: Ledger, call: Call, number: int, rows: Array, known: Array) -> _Terms:
    deviations = np.where(known, ledger[f"value{number}"][rows] - _mean(ledger, number, rows), 0)
    return _digits(f"squares{number}", np.ldexp(deviations, -_exponents(ledger, number, rows, of_range=True)) ** 2)


def _bounds(ledger: Ledger, number: int, rows: Array) -> tuple[Array, Array]:
    return ledger[f"min{number}"][rows].astype(np.float64), ledger[f"max{number}"][rows].astype(np.float64)


def _exponents(ledger: Ledger, number: int, rows: Array, of_range: bool = False) -> Array:
    """Of a power of two that no value, or no deviation, of the record's key reaches."""
    low, high = _bounds(ledger, number, rows)
    return np.asarray(np.frexp(high / 2 - low / 2)[1] + 1 if of_range else np.frexp(np.maximum(-low, high))[1])


def _digits(name: str, fractions: Array) -> _Terms:
    terms = {}
    rest = np.where(np.abs(fractions) <= 2, fractions, 0)
    for place in range(_DIGITS):
        rest, whole = np.modf(np.ldexp(rest, _DIGIT_BITS))
        terms[f"{name}_{place}"] = whole.astype(np.int64)
    return terms


def _from_digits(ledger: Ledger, name: str, rows: Array) -> Array:
    digits = (ledger[f"{name}_{place}"][rows].astype(np.float64) for place in range(_DIGITS))
    return np.asarray(sum(np.ldexp(digit, -_DIGIT_BITS * place) for place, digit in enumerate(digits, 1)))


def _mean(ledger: Ledger, number: int, rows: Array, divided: bool = True) -> Array:
    counts = np.maximum(ledger[f"count{number}"][rows], 1) if divided else 1
    (low, high) = _bounds(ledger, number, rows)
    if f"high{number}" in ledger:
        mean = (ledger[f"high{number}"][rows] * 2.0**32 + ledger[f"low{number}"][rows]) / counts
    else:
        mean = np.ldexp(_from_digits(ledger, f"sum{number}", rows) / counts, _exponents(ledger, number, rows))
    # Rounding must not take the mean of equal values away from them.
    return np.asarray(np.clip(mean, low, high) if divided else mean)


def has_result(ledger: Ledger, call: Call, number: int) -> Array:
    if call.function in ("count", "distinct"):
        return np.ones(ledger.rows, bool)
    if call.function == "rank":
        return np.asarray(ledger[f"known{number}"])
    has_values: Array = ledger[f"count{number}"] > 0
    return has_values & ledger[f"known{number}"] if call.function == "bucket" else has_values


def _require_finite(ledger: Ledger, number: int, rows: Array, where: str) -> None:
    if (infinite := np.isinf(_bounds(ledger, number, rows)).any(axis=0)).any():
        raise DataError(
            f"{where}: a value that goes into this record's figure is infinite, which makes the figure useless.\n"
            "Filter such records out, or pass them over, as in `mean(x if abs(x) < 1e30 else None)`.",
            ledger.place(rows[np.argmax(infinite)]),
        )


@np.errstate(all="ignore")
def result(ledger: Ledger, call: Call, number: int, rows: Array, where: str) -> Any:
    function = call.function
    if function == "bucket":
        return quantiles_before(ledger[f"below{number}"][rows], ledger[f"count{number}"][rows], int(call.argument))
    if function not in ("sum", "mean", "std"):
        column = {"rank": "place", "quantile": "max"}.get(function, function)
        return arrays.take(ledger[f"{column}{number}"], rows)
    _require_finite(ledger, number, rows, where)
    if function == "std":
        spread = np.sqrt(_from_digits(ledger, f"squares{number}", rows) / ledger[f"count{number}"][rows])
        return np.ldexp(spread, _exponents(ledger, number, rows, of_range=True))
    if function == "mean" or f"high{number}" not in ledger:
        return _mean(ledger, number, rows, divided=function == "mean")
    low = ledger[f"low{number}"][rows]
    high = ledger[f"high{number}"][rows] + (low >> 32)
    if (beyond := (high < -(2**31)) | (high >= 2**31)).any():
        raise DataError(f"{where}: the sum is beyond int64.\nSum `float(NAME)`.", ledger.place(rows[np.argmax(beyond)]))
    return high << 32 | low & 0xFFFFFFFF
