"""How far a feature's distribution moved, and whether chance explains that. docs/checking.md states the rules."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from tfrebuild.core.engine.profile.distribution import Distribution
from tfrebuild.core.inspection.checks.identifiers import is_id_like, is_long, is_time_like
from tfrebuild.core.inspection.checks.shares import Groups, greatest_move
from tfrebuild.core.inspection.checks.value_groups import RARE, Pair, Table, presence, ranges, shown, single_values
from tfrebuild.native.arrays import Array

Role: TypeAlias = Literal["values", "ids", "times"]

LEAST_DRIFT = 0.05
_FEW_NUMBERS = 32
_FEW_STRINGS = 100
_MOST_RANGES = 20
_VALUES_PER_BIN = 50
_OTHER_MAGNITUDE = 100  # times as large, or as small


@dataclass(frozen=True)
class Drift:
    of: str  # values, sizes, lengths or presence
    distance: float
    threshold: float
    rule: str | None = None  # the one that it breaks: distance, share or magnitude
    cause: str = ""  # what moved most, whether or not that breaks a rule

    @property
    def drifted(self) -> bool:
        return self.rule is not None


def surprise_for(comparisons: int) -> float:
    """Minus the logarithm of each test's chance of a false alarm.

    A comparison makes three tests, so chance fails a whole diff at most 6 times in 1,000.
    """
    return math.log(max(10_000, 500 * comparisons))


def role_of(pair: Pair) -> Role:
    if any(is_time_like(pair.name, side) for side in pair.both):
        return "times"
    # In a small sample any values may all differ, so the larger one decides.
    larger = max(pair.both, key=lambda side: side.values)
    return "ids" if larger.values and is_id_like(pair.name, larger) else "values"


def value_table(each: Sequence[Distribution]) -> Table:
    """No distribution may hold strings if another holds numbers."""
    if not any(distribution.strings.total for distribution in each):
        return Table.from_bins("values", [distribution.numbers for distribution in each])
    larger = max(each, key=lambda distribution: distribution.values)
    if larger.distinct > larger.values / 2 and is_long(larger):
        return Table.from_bins("sizes", [distribution.sizes for distribution in each])
    return Table.from_bins("values", [distribution.strings for distribution in each], ordered=False)


def drift_of(pair: Pair, role: Role, surprise: float, threshold: float | None = None) -> Drift:
    """With `threshold`, only the distance counts, and chance is no excuse."""
    groups = list(presence(pair))
    if role == "values":
        table = value_table(pair.both)
        counts = np.column_stack([_grouped(table), [side.nans for side in pair.both]])
        distances = [_distance(table.of, counts, pair, surprise)]
        exact = Table.from_bins("values", [side.strings for side in pair.both], False) if table.of == "sizes" else table
        groups += [*single_values(pair, exact), *(ranges(pair, table) if table.ordered else ())]
        if pair.longest > 1:
            lengths = Table.from_bins("lengths", [side.lengths for side in pair.both])
            distances.append(_distance("lengths", _grouped(lengths), pair, surprise))
            groups += [*single_values(pair, lengths), *ranges(pair, lengths)]
    else:
        distances = [_distance("presence", np.array([[side.records] for side in pair.both]), pair, surprise)]
        groups += _odd_times(pair) if role == "times" else ()
        groups += _repeated_id(pair) if role in ("ids", "times") or _all_differ(pair.old) else ()
    if threshold is not None:
        distances = [replace(each, threshold=threshold) for each in distances]
    drift = next((each for each in distances if each.distance > each.threshold), distances[0])
    if role != "values" and (cause := _other_magnitude(pair, role)):
        return replace(drift, rule="magnitude", cause=cause)
    move = greatest_move(groups)
    if drift.distance > drift.threshold:
        return replace(drift, rule="distance", cause=move.cause if move else f"its {drift.of} moved")
    if move and move.surprise > surprise and threshold is None:
        return replace(next((each for each in distances if each.of == move.of), drift), rule="share", cause=move.cause)
    return replace(drift, cause=move.cause if move else "")


def _other_magnitude(pair: Pair, role: Role) -> str | None:
    if pair.old.numbers.total and pair.new.numbers.total:
        old, new = (max(side.numbers.quantiles(np.array([0.1, 0.9])).tolist(), key=abs) for side in pair.both)
        # A counter that has just begun grows a hundredfold in no time.
        least, most = sorted(max(abs(each), 100 if role == "ids" else 1) for each in (old, new))
        if most >= _OTHER_MAGNITUDE * least:
            return f"its {role} were around {shown(old)}, and are around {shown(new)}"
    elif role == "ids" and pair.old.strings.total and pair.new.strings.total:
        old, new = (side.size / side.values for side in pair.both)
        if abs(new - old) >= max(8, min(old, new)):
            return f"its ids were about {old:,.0f} bytes long, and are about {new:,.0f}"
    return None


def _odd_times(pair: Pair) -> Iterator[Groups]:
    """Shows a change of unit or format that only some of the records have."""
    if not (bins := pair.old.numbers + pair.new.numbers).total:
        others = [side.values - side.dates for side in pair.both]
        yield pair.counted("values", others, "{} of its values were not ISO 8601 dates, and {} are not")
        return
    usual = abs(float(bins.quantiles(np.array([0.5]))[0]))
    odd = []
    for side in pair.both:
        sizes = np.abs(side.numbers.numbers())
        odd.append(
            int(side.numbers.counts[(sizes > usual * _OTHER_MAGNITUDE) | (sizes < usual / _OTHER_MAGNITUDE)].sum())
        )
    yield pair.counted("values", odd, f"{{}} of its times had another magnitude than {shown(usual)}, and {{}} have")


def _all_differ(distribution: Distribution) -> bool:
    return bool(distribution.distinct > 0.8 * distribution.values > 0)


def _repeated_id(pair: Pair) -> Iterator[Groups]:
    """Shows a placeholder that took the place of many ids."""
    commonest = [
        int((side.strings if side.strings.total else side.numbers).counts.max(initial=0)) for side in pair.both
    ]
    least, most = sorted(count / max(1, side.values) for count, side in zip(commonest, pair.both, strict=True))
    # Where ids repeat anyway, as users do, one of them may well be busy for a night.
    are_unique = any(map(_all_differ, pair.both))
    if most >= max(0.02 if are_unique else 0.1, 10 * least):
        yield pair.counted("values", commonest, "the commonest value was at most {} of its values, and is {}")
    # More values repeat more by nature, so only a dataset that is not much larger is held to this.
    if _all_differ(pair.old) and pair.new.distinct < 0.4 * pair.new.values and pair.new.values <= 2 * pair.old.values:
        repeats = [max(0, round(side.values - side.distinct)) for side in pair.both]
        yield pair.counted("values", repeats, "{} of its values repeated another, and {} do")


def _grouped(table: Table) -> Array:
    """Bins that are too many for their counts would drown a real change in noise."""
    pooled = table.bins.counts
    total = table.bins.total
    if not table.ordered:
        rare = (pooled < RARE) & (len(pooled) > _FEW_STRINGS)
        return np.column_stack([table.counts[:, ~rare], table.counts[:, rare].sum(axis=1)])
    if len(pooled) <= (_FEW_NUMBERS if table.bins.lost_bits else max(_FEW_NUMBERS, total // _VALUES_PER_BIN)):
        return table.counts
    count = min(_MOST_RANGES, max(4, total // _VALUES_PER_BIN))
    numbers = ((np.cumsum(pooled) - pooled / 2) * count / total).astype(int)
    return np.add.reduceat(table.counts, np.flatnonzero(np.diff(numbers, prepend=-1)), axis=1)


def _distance(of: str, counts: Array, pair: Pair, surprise: float) -> Drift:
    """Records without a value are one more bin. The values in a list share their record's weight."""
    sizes = np.array(pair.records)
    holding = np.array([side.records for side in pair.both])
    weights = counts * (holding / np.maximum(1, counts.sum(axis=1)))[:, None]
    weights = np.column_stack([weights, sizes - holding])
    weights = weights[:, weights.any(axis=0)]
    shares = weights / sizes[:, None]
    ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
    distance = math.sqrt(max(0, float((shares * np.log2(ratios)).sum()) / 2))
    # For two samples of one distribution, the divergence is a multiple of a chi-squared variable. A rare bin adds up
    # to 2 ln 2 to its mean rather than 1. Laurent and Massart (2000) bound its tail.
    is_rare = weights.sum(axis=0) * sizes.min() / sizes.sum() < RARE / 2  # in the smaller sample
    freedom = weights.shape[1] - 1 + 0.4 * int(is_rare.sum())
    bound = freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise
    if pair.longest > 1 and of in ("values", "sizes"):
        bound *= max(side.unevenness for side in pair.both)
    by_chance = math.sqrt(bound * float((1 / sizes).sum()) / (8 * math.log(2)))
    return Drift(of, round(distance, 8), round(min(1, max(LEAST_DRIFT, by_chance)), 8))
