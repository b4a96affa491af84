"""How far a feature's distribution moved, and whether chance explains that. docs/checking.md states the rules."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.profile.distribution import Bins, Distribution
from tfrebuild.native.arrays import Array

LEAST_DRIFT = 0.05
_SURPRISE = math.log(10_000)  # chance passes the threshold less than once in this many times
_RARE = 10  # values
_FEW_NUMBERS, _FEW_STRINGS = 32, 100
_MOST_RANGES = 20
_VALUES_PER_BIN = 50
_LONGEST_ID = 200
_NAMED_AS_ID = re.compile(r"(?i:(^|[^a-z])(id|uid|uuid|guid|key|filename))$|[a-z]I[dD]$")
_NAMED_AS_CLASS = re.compile(r"label|class|target|categor|token", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """Several distributions in the same bins."""

    of: str  # values, sizes (of strings too many to count), lengths (of lists) or presence
    counts: Array  # a row for each distribution
    bins: Bins  # of them all together
    ordered: bool


@dataclass(frozen=True)
class Drift:
    of: str
    distance: float
    threshold: float

    @property
    def drifted(self) -> bool:
        return self.distance > self.threshold


def _table(of: str, each: list[Bins], ordered: bool = True) -> Table:
    bins = sum(each, Bins())
    return Table(of, np.array([own.counts_at(bins) for own in each]), bins, ordered)


def _is_long(own: Distribution) -> bool:
    return own.spaces >= own.values or own.size > _LONGEST_ID * own.values


def is_id_like(name: str, own: Distribution) -> bool:
    if _NAMED_AS_ID.search(name) and not _NAMED_AS_CLASS.search(name):
        return own.distinct > min(max(100, own.values / 100), max(1, own.values / 2))
    if own.strings.total:
        return own.values >= 20 and own.distinct > own.values / 2 and not _is_long(own)
    # Amounts and times can be all different too, but they do not fill their range.
    numbers = own.numbers.numbers()
    all_different = own.values >= 20 and own.values == own.records and own.distinct > 0.88 * own.values
    return bool(all_different and (numbers[-1] - numbers[0] < 20 * own.values or numbers[-1] >= 2**62))


def value_table(name: str, each: Sequence[Distribution]) -> Table | None:
    """None for ids. No distribution may hold strings if another holds numbers."""
    if any(is_id_like(name, own) for own in each if own.values):
        return None
    if not any(own.strings.total for own in each):
        return _table("values", [own.numbers for own in each])
    if any(own.distinct > own.values / 2 and _is_long(own) for own in each if own.values):
        return _table("sizes", [own.sizes for own in each])
    return _table("values", [own.strings for own in each], ordered=False)


def drift_of(name: str, pair: Sequence[Distribution], records: Sequence[int]) -> Drift:
    """Of the values; or of the lists' lengths, if only those drifted."""
    holding = np.array([own.records for own in pair])
    table = value_table(name, pair)
    if table is None:
        return _drift("presence", holding[:, None], holding, records)
    counts = np.column_stack([_grouped(table), [own.nans for own in pair]])
    values = _drift(table.of, counts, holding, records)
    lengths = _drift("lengths", _grouped(_table("lengths", [own.lengths for own in pair])), holding, records)
    return lengths if lengths.drifted and not values.drifted else values


def _grouped(table: Table) -> Array:
    """Bins that are too many for their counts would drown a real change in noise."""
    pooled, total = table.bins.counts, table.bins.total
    if not table.ordered:
        rare = (pooled < _RARE) & (len(pooled) > _FEW_STRINGS)
        return np.column_stack([table.counts[:, ~rare], table.counts[:, rare].sum(axis=1)])
    if len(pooled) <= (_FEW_NUMBERS if table.bins.lost_bits else max(_FEW_NUMBERS, total // _VALUES_PER_BIN)):
        return table.counts
    ranges = min(_MOST_RANGES, max(4, total // _VALUES_PER_BIN))
    numbers = ((np.cumsum(pooled) - pooled / 2) * ranges / total).astype(int)
    return np.add.reduceat(table.counts, np.flatnonzero(np.diff(numbers, prepend=-1)), axis=1)


def _drift(of: str, counts: Array, holding: Array, records: Sequence[int]) -> Drift:
    """Records without a value are one more bin. The values in a list share their record's weight."""
    sizes = np.array(records)
    weights = counts * (holding / np.maximum(1, counts.sum(axis=1)))[:, None]
    weights = np.column_stack([weights, sizes - holding])
    weights = weights[:, weights.any(axis=0)]
    shares = weights / sizes[:, None]
    ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
    distance = math.sqrt(max(0, float((shares * np.log2(ratios)).sum()) / 2))
    # For two samples of one distribution, the divergence is a multiple of a chi-squared variable. A rare bin adds up
    # to 2 ln 2 to its mean rather than 1. Laurent and Massart (2000) bound its tail.
    freedom = weights.shape[1] - 1 + 0.4 * int((weights.sum(axis=0) < _RARE).sum())
    bound = freedom + 2 * math.sqrt(freedom * _SURPRISE) + 2 * _SURPRISE
    by_chance = math.sqrt(bound * float((1 / sizes).sum()) / (8 * math.log(2)))
    return Drift(of, round(distance, 8), round(min(1, max(LEAST_DRIFT, by_chance)), 8))
