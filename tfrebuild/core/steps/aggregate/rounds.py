"""The exchanges behind `aggregate`. Feature number N has the ledger columns `valueN` and `knownN`.

Adding floats in another order gives other bits. So a first round finds each key's extremes, and the next adds the
values as whole numbers, in 90 bits below the largest. A third adds the squared deviations in the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions import keys
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.core.passes.step import Round
from tfrebuild.core.selection.counts import KeyCounts, counted_digests, within_splits
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_DIGIT_BITS, _DIGITS = 30, 3
_Terms: TypeAlias = dict[str, Any]  # by the column to make; the name's start says how they are combined


def rounds_for(functions: list[str], fit: str | None, by_split: bool) -> list[Round]:
    """Without `fit` or `by_split`, the figures are of all records."""

    def numbers(*wanted: str) -> tuple[tuple[int, str], ...]:
        return tuple(each for each in enumerate(functions) if each[1] in wanted)

    stages = [
        (_extremes, numbers("count", "sum", "mean", "std", "min", "max")),
        (_sums, numbers("sum", "mean", "std")),
        (_squares, numbers("std")),
    ]
    rounds: list[Round] = [_PerKey(terms, own, fit, by_split) for terms, own in stages if own]
    rounds[1:1] = [partial(_from_least, number) for number, _ in numbers("std")]
    return [*rounds, *(_Ranks(n) for n, _ in numbers("rank"))]


def _keys(ledger: Ledger, by_split: bool) -> tuple[Array, Array]:
    rows = ledger.rows_in()
    rows = rows[ledger["has_digest"][rows]] if "digest" in ledger else rows
    digests = ledger["digest"][rows] if "digest" in ledger else np.zeros((len(rows), 1), np.uint64)
    return rows, within_splits(ledger, rows, digests) if by_split else digests


@dataclass(frozen=True)
class _PerKey(Ranking):
    """Combines terms in each ledger, then in each partition, and gives every record its key's result."""

    decides = False
    terms: Callable[[Ledger, str, int, Array, Array], _Terms]
    features: tuple[tuple[int, str], ...]
    fit: str | None
    by_split: bool

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, digests = _keys(ledger, self.by_split)
        if not len(rows):
            return None
        counts_here = np.isin(rows, ledger.rows_in({self.fit} if self.fit else None), assume_unique=True)
        (codes, counts), terms = counted_digests(digests), {"records": counts_here}
        with np.errstate(all="ignore"):
            for number, function in self.features:
                terms |= self.terms(ledger, function, number, rows, counts_here & ledger[f"known{number}"][rows])
        columns = {name: _combined(name, own, codes, len(counts)) for name, own in terms.items()}
        return RankRequest(rows, codes, replace(counts, columns=columns))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        return {name: arrays.take(_combined(name, own, codes, distinct), codes) for name, own in counts.columns.items()}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        own = {name: column for name, column in result.by_key.items() if name not in ("total", "before")}
        return ledger.with_columns({name: arrays.take(own[name], result.codes) for name in own}, result.rows)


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


def _extremes(ledger: Ledger, function: str, number: int, rows: Array, known: Array) -> _Terms:
    terms: _Terms = {f"count{number}": known}
    if function == "count":
        return terms
    values = arrays.take(ledger[f"value{number}"], rows)
    if not isinstance(values, np.ndarray):
        return terms | {f"{function}{number}": values.take(arrays.to_arrow(np.arange(len(rows)), known))}
    low, high = (-np.inf, np.inf) if values.dtype.kind == "f" else (-(2**63), 2**63 - 1)
    values = values + 0  # so that -0.0 is 0.0
    return terms | {f"min{number}": np.where(known, values, high), f"max{number}": np.where(known, values, low)}


def _from_least(number: int, ledger: Ledger) -> Ledger:
    """Large integers, such as nanoseconds, would lose their differences as floats. A deviation needs only those."""
    if f"min{number}" not in ledger or (least := ledger[f"min{number}"]).dtype.kind != "i":
        return ledger
    names = (f"{name}{number}" for name in ("value", "min", "max"))
    return ledger.changed(**{name: (ledger[name] - least).view(np.uint64).astype(np.float64) for name in names})


def _sums(ledger: Ledger, function: str, number: int, rows: Array, known: Array) -> _Terms:
    values = np.where(known, ledger[f"value{number}"][rows], 0)
    if values.dtype.kind == "i":
        return {f"high{number}": values >> 32, f"low{number}": values & 0xFFFFFFFF}
    return _digits(f"sum{number}", np.ldexp(values.astype(np.float64), -_exponents(ledger, number, rows)))


def _squares(ledger: Ledger, function: str, number: int, rows: Array, known: Array) -> _Terms:
    deviations = np.where(known, ledger[f"value{number}"][rows] - _mean(ledger, number, rows), 0)
    return _digits(f"squares{number}", np.ldexp(deviations, -_exponents(ledger, number, rows, of_range=True)) ** 2)


def _bounds(ledger: Ledger, number: int, rows: Array) -> tuple[Array, Array]:
    return ledger[f"min{number}"][rows].astype(np.float64), ledger[f"max{number}"][rows].astype(np.float64)


def _exponents(ledger: Ledger, number: int, rows: Array, of_range: bool = False) -> Array:
    """Of a power of two that no value, or no deviation, of the record's key reaches."""
    low, high = _bounds(ledger, number, rows)
    return np.asarray(np.frexp(high / 2 - low / 2)[1] + 1 if of_range else np.frexp(np.maximum(-low, high))[1])


def _digits(name: str, fractions: Array) -> _Terms:
    terms, rest = {}, np.where(np.abs(fractions) <= 2, fractions, 0)
    for place in range(_DIGITS):
        rest, whole = np.modf(np.ldexp(rest, _DIGIT_BITS))
        terms[f"{name}_{place}"] = whole.astype(np.int64)
    return terms


def _from_digits(ledger: Ledger, name: str, rows: Array) -> Array:
    digits = (ledger[f"{name}_{place}"][rows].astype(np.float64) for place in range(_DIGITS))
    return np.asarray(sum(np.ldexp(own, -_DIGIT_BITS * place) for place, own in enumerate(digits, 1)))


def _mean(ledger: Ledger, number: int, rows: Array, divided: bool = True) -> Array:
    counts, (low, high) = np.maximum(ledger[f"count{number}"][rows], 1) if divided else 1, _bounds(ledger, number, rows)
    if f"high{number}" in ledger:
        mean = (ledger[f"high{number}"][rows] * 2.0**32 + ledger[f"low{number}"][rows]) / counts
    else:
        mean = np.ldexp(_from_digits(ledger, f"sum{number}", rows) / counts, _exponents(ledger, number, rows))
    # Rounding must not take the mean of equal values away from them.
    return np.asarray(np.clip(mean, low, high) if divided else mean)


def has_result(ledger: Ledger, function: str, number: int) -> Array:
    if function == "count":
        return np.ones(ledger.rows, bool)
    return np.asarray(ledger[f"known{number}"] if function == "rank" else ledger[f"count{number}"] > 0)


def _require_finite(ledger: Ledger, number: int, rows: Array, where: str) -> None:
    if (infinite := np.isinf(_bounds(ledger, number, rows)).any(axis=0)).any():
        raise DataError(
            f"{where}: a value that goes into this record's figure is infinite, which makes the figure useless.\n"
            "Filter such records out, or pass them over, as in `mean(x if abs(x) < 1e30 else None)`.",
            ledger.place(rows[np.argmax(infinite)]),
        )


@np.errstate(all="ignore")
def result(ledger: Ledger, function: str, number: int, rows: Array, where: str) -> Any:
    if function in ("count", "min", "max", "rank"):
        return arrays.take(ledger[f"{function}{number}"], rows)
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


@dataclass(frozen=True)
class _Ranks(Ranking):
    """Every record sends its value, and the partition sorts them."""

    decides = False
    number: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows, digests = _keys(ledger, by_split=True)
        counts = KeyCounts(arrays.rows_as_binary(digests.view(np.uint8)), np.ones(len(rows), np.int64))
        counts = replace(counts, columns={"order": arrays.take(ledger[f"value{self.number}"], rows)})
        return RankRequest(rows, np.arange(len(rows)), counts) if len(rows) else None

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        order, ranks = keys.sort_order(counts.columns["order"]), np.empty(len(counts), np.int64)
        ranks[order] = _native.running_totals(codes[order], None, distinct)[0]
        return {"rank": ranks}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.with_columns({f"rank{self.number}": result.by_key["rank"]}, result.rows)
