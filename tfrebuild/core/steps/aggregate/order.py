"""Puts each key's values in order, though no worker ever holds them all.

  1. A sample of a key's values cuts them into stretches.
  2. Each stretch is sorted by itself. A ledger sends each value once, so that one value may be most of the data.
  3. The sizes of a key's stretches say where each begins.

The cuts decide only who sorts what. Call number N needs the ledger columns `sortableN` and `knownN`, and gets
`belowN`, how many of its key's values are smaller, and `placeN`, which also counts the equal ones of earlier records.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.step import Round
from tfrebuild.core.engine.selection.counts import KeyCounts, counted_digests, within_splits
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.expressions import keys
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

VALUES_PER_SAMPLE = 2048
SAMPLES_PER_STRETCH = 32
_MOST_STRETCHES = 1024  # of one key, since every ledger is told all their bounds


@dataclass(frozen=True)
class Scope:
    """The records that make one figure. Without `fit` or `by_split`, those are all that share a key."""

    fit: str | None
    by_split: bool

    def keyed(self, ledger: Ledger) -> tuple[Array, Array]:
        """The rows that have a key, and its digest."""
        rows = ledger.rows_in()
        rows = rows[ledger["has_digest"][rows]] if "digest" in ledger else rows
        digests = ledger["digest"][rows] if "digest" in ledger else np.zeros((len(rows), 1), np.uint64)
        return rows, within_splits(ledger, rows, digests) if self.by_split else digests

    def counting(self, ledger: Ledger) -> Array:
        """For each row, whether its values go into the figures."""
        return arrays.marked(ledger.rows_in({self.fit} if self.fit else None), ledger.rows)


class _Stack(NamedTuple):
    """The values of all calls, one call after another. Each call has keys of its own."""

    rows: list[Array]  # of each call
    digests: Array
    weights: Array  # 0 for a value that is only looked up among the others


@dataclass(frozen=True)
class _Ordering(Ranking):
    decides = False
    scopes: dict[int, Scope]  # by the call's number

    def stack(self, ledger: Ledger) -> _Stack:
        rows = []
        digests = []
        weights = []
        for number, scope in self.scopes.items():
            keyed, found = scope.keyed(ledger)
            known = ledger[f"known{number}"][keyed]
            rows.append(keyed[known])
            digests.append(found[known] ^ np.uint64(step_seed(0, "call", number)))
            weights.append(scope.counting(ledger)[rows[-1]])
        return _Stack(rows, np.concatenate(digests), np.concatenate(weights).astype(np.int64))

    def values(self, ledger: Ledger, stack: _Stack) -> Arrow:
        pairs = zip(self.scopes, stack.rows, strict=True)
        return arrays.concatenate([arrays.take(ledger[f"sortable{number}"], rows) for number, rows in pairs])


class _Cuts(_Ordering):
    def prepare(self, ledger: Ledger) -> Ledger:
        nowhere = np.zeros(ledger.rows, np.int64)
        return ledger.changed(**{f"{name}{number}": nowhere for name in ("place", "below") for number in self.scopes})

    def ask(self, ledger: Ledger) -> RankRequest | None:
        stack = self.stack(ledger)
        if not len(stack.weights):
            return None
        codes, counts = counted_digests(stack.digests)
        draws = _native.mix(np.arange(len(codes), dtype=np.uint64) + np.uint64(step_seed(0, *ledger.id)))
        chosen = np.flatnonzero(draws % np.uint64(VALUES_PER_SAMPLE) == 0)
        chosen = chosen[np.argsort(codes[chosen])]
        samples = _lists(arrays.take(self.values(ledger, stack), chosen), codes[chosen], len(counts))
        return RankRequest(np.concatenate(stack.rows), codes, replace(counts, columns={"samples": samples}))

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        values = counts.columns["samples"].flatten()
        owners = np.repeat(codes, arrays.lengths_of(counts.columns["samples"]))
        order = _sorted(owners, values)
        ranks, totals = _native.running_totals(owners[order], None, distinct)
        gaps = np.maximum(SAMPLES_PER_STRETCH, -(-totals // _MOST_STRETCHES))
        cuts = order[(ranks + 1) % gaps[owners[order]] == 0]
        return {"cuts": arrays.take(_lists(arrays.take(values, cuts), owners[cuts], distinct), codes)}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        values = self.values(ledger, self.stack(ledger))
        return ledger.changed(stretch=count_below(values, result.by_key["cuts"], result.codes))


class _WithinStretches(_Ordering):
    def sorted_by(self, ledger: Ledger, stack: _Stack) -> tuple[Array, Arrow]:
        """Digests that say what is sorted together, and the values to sort."""
        return stack.digests ^ _native.mix(ledger["stretch"].astype(np.uint64))[:, None], self.values(ledger, stack)

    def ask(self, ledger: Ledger) -> RankRequest | None:
        if "stretch" not in ledger:
            return None
        stack = self.stack(ledger)
        digests, values = self.sorted_by(ledger, stack)
        owners = arrays.rows_as_binary(digests.view(np.uint8))
        codes, pairs = arrays.distinct(arrays.join(owners, values))
        firsts = arrays.first_rows(codes, len(pairs))
        weights = _native.running_totals(codes, stack.weights, len(pairs))[1]
        counts = KeyCounts(arrays.take(owners, firsts), weights, {"value": arrays.take(values, firsts)})
        return RankRequest(np.concatenate(stack.rows), codes, counts)

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        order = _sorted(codes, counts.columns["value"])
        values = arrays.take(counts.columns["value"], order)
        ahead = _native.running_totals(codes[order], counts.counts[order], distinct)[0]
        is_new = np.append(True, arrays.to_numpy(pc.not_equal(values[1:], values[:-1])) | (np.diff(codes[order]) != 0))
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return {"ahead": ahead[back], "below": ahead[is_new][np.cumsum(is_new) - 1][back]}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        stack = self.stack(ledger)
        ties = _native.running_totals(result.codes, stack.weights, len(result.by_key["ahead"]))[0]
        places = result.by_key["ahead"][result.codes] + ties
        return self.added(ledger, stack, place=places, below=result.by_key["below"][result.codes])

    def added(self, ledger: Ledger, stack: _Stack, **amounts: Array) -> Ledger:
        columns = {}
        bounds = np.cumsum([len(rows) for rows in stack.rows])[:-1]
        for name, stacked in amounts.items():
            for number, rows, share in zip(self.scopes, stack.rows, np.split(stacked, bounds), strict=True):
                columns[f"{name}{number}"] = column = np.array(ledger[f"{name}{number}"])
                column[rows] += share
        return ledger.changed(**columns)


class _AmongStretches(_WithinStretches):
    """The same sort, of each key's stretches by their numbers."""

    def sorted_by(self, ledger: Ledger, stack: _Stack) -> tuple[Array, Arrow]:
        return stack.digests, arrays.rows_as_binary(ledger["stretch"].astype(">u2").view(np.uint8).reshape(-1, 2))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        starts = result.by_key["below"][result.codes]
        return self.added(ledger, self.stack(ledger), place=starts, below=starts).changed("stretch")


def ordering_rounds(scopes: dict[int, Scope]) -> list[Round]:
    return [_Cuts(scopes), _WithinStretches(scopes), _AmongStretches(scopes)] if scopes else []


def _lists(values: Arrow, owners: Array, count: int) -> Arrow:
    """`owners` ascend."""
    return arrays.nest(values, arrays.offsets_of(np.bincount(owners, minlength=count)))


def _sorted(codes: Array, values: Arrow) -> Array:
    """A stable order, by code and then by value."""
    order = keys.sort_order(values)
    narrow = codes[order].astype(np.min_scalar_type(codes.max(initial=0)))  # for which NumPy has a radix sort
    return np.asarray(order[np.argsort(narrow, kind="stable")])


def count_below(values: Any, lists: Arrow, owners: Array) -> Array:
    """For each value, how many items are smaller in the ascending list that `owners` names. It bisects all at once."""
    offsets = arrays.offsets_of(arrays.lengths_of(lists))
    items = lists.flatten()
    less: Callable[[Any, Any], Array] = _less_as_bytes
    if isinstance(values, np.ndarray):
        items = arrays.to_numpy(items)
        less = np.less
    low = offsets[owners]
    high = offsets[owners + 1]
    while len(rows := np.flatnonzero(low < high)):
        middle = (low[rows] + high[rows]) // 2
        is_less = less(arrays.take(items, middle), values if len(rows) == len(low) else arrays.take(values, rows))
        low[rows] = np.where(is_less, middle + 1, low[rows])
        high[rows] = np.where(is_less, high[rows], middle)
    return np.asarray(low - offsets[owners])


def _less_as_bytes(first: Arrow, second: Arrow) -> Array:
    return arrays.to_numpy(pc.less(first, second))


def place_of_quantile(share: Any, total: Array) -> Array:
    """As NumPy's `inverted_cdf` works it out, with the same rounding."""
    return np.asarray(np.maximum(np.ceil(total * share) - 1, 0), np.int64)


def quantiles_before(place: Array, total: Array, buckets: int) -> Array:
    """How many of the inner quantiles of `total` values lie before this place."""
    count = place * buckets // np.maximum(total, 1)
    count -= (count > 0) & (place_of_quantile(count / buckets, total) >= place)  # only where the share was rounded up
    return np.asarray(np.minimum(count, buckets - 1))
