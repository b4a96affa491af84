"""Finds the group of values whose share moved most, and says exactly how unlikely that is by chance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tfrebuild.native.arrays import Array

_LEAST_CHANGE = 1 / 3 - 1e-9  # of a group's own share


@dataclass(frozen=True)
class Groups:
    """Ways to pick out some of a feature's values, such as one value, or all above a bound."""

    of: str  # as in `Drift`
    counts: Array  # a row for the old dataset and one for the new, and a column for each group
    totals: Array  # what the counts are shares of, in each dataset
    describe: Callable[[int, str, str], str]  # from a group's number, and its old and new share
    together: int = 1  # how many values one record may hold; they count as one draw
    least_gap: float | None = None  # between the shares, if that counts and not their ratio


@dataclass(frozen=True)
class Move:
    of: str
    cause: str
    surprise: float  # minus the logarithm of how often chance moves any of the groups so far; 0 for a small move


def percent(share: float) -> str:
    """With enough digits to tell a rare value from none, and nearly all from all."""
    rest = min(share, 1 - share)
    return f"{100 * share:.{max(1, -math.floor(math.log10(rest)) - 1) if rest > 0 else 0}f}%"


def greatest_move(families: Sequence[Groups]) -> Move | None:
    """A large move ranks before a small one. None means that no share moved at all."""
    families = [each for each in families if each.counts.size and each.totals.all()]
    if not families:
        return None
    widths = [each.counts.shape[1] for each in families]
    counts = np.concatenate([each.counts / each.together for each in families], axis=1)
    totals = np.repeat(np.array([each.totals / each.together for each in families]).T, widths, axis=1)
    old, new = shares = counts / totals
    gaps = np.repeat([each.least_gap or 0.0 for each in families], widths)
    large = (old != new) & (np.abs(new - old) >= np.where(gaps > 0, gaps, _LEAST_CHANGE * old))
    pooled = counts.sum(axis=0) / totals.sum(axis=0)
    evidence = (_log_ratio(counts, shares, pooled) + _log_ratio(totals - counts, 1 - shares, 1 - pooled)).sum(axis=0)
    # A group too small ever to be surprising is no chance of a false alarm, so it is not counted (Tarone, 1990).
    fewest = np.minimum(counts.sum(axis=0), (totals - counts).sum(axis=0))
    testable = fewest * np.log(totals.sum(axis=0) / totals.min(axis=0)) > math.log(1000)
    best = int(np.argmax(np.where(large & testable, evidence, -1)))
    surprise = 0.0
    if large[best] and testable[best]:
        surprise = _fisher(*counts[:, best].tolist(), *totals[:, best].tolist()) - math.log(2 * testable.sum())
    if surprise <= 0:
        best = int(np.argmax(evidence))
        surprise = 0.0
    if old[best] == new[best]:
        return None
    family = int(np.searchsorted(np.cumsum(widths), best, "right"))
    cause = families[family].describe(best - sum(widths[:family]), percent(old[best]), percent(new[best]))
    return Move(families[family].of, cause, surprise)


def _log_ratio(counts: Array, shares: Array, pooled: Array) -> Array:
    return counts * np.log(np.divide(shares, pooled, out=np.ones_like(shares), where=(shares > 0) & (pooled > 0)))


def _fisher(a: float, b: float, of_a: float, of_b: float) -> float:
    """Minus the logarithm of the one-sided p of Fisher's exact test, whose tail a geometric series bounds."""
    if a * of_b < b * of_a:
        a, b, of_a, of_b = b, a, of_b, of_a

    def log_choose(n: float, k: float) -> float:
        return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

    ratio = (of_a - a) * b / ((a + 1) * (of_b - b + 1))
    return log_choose(of_a + of_b, a + b) - log_choose(of_a, a) - log_choose(of_b, b) + math.log1p(-ratio)
