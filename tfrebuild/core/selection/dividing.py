"""How many records of each stratum go to each split."""

from collections import deque
from itertools import pairwise

import numpy as np

from tfrebuild.core.config.model import Split
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.selection.balance import largest_remainder
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array


def parts_of(spec: Split) -> tuple[list[str], Array]:
    """The name and the share of each part. With a holdout, several folds are called train."""
    if spec.fractions:
        names = sorted(spec.fractions, key=split_order)
        shares = np.array([spec.fractions[name] for name in names])
        return names, shares / shares.sum()
    folds = range(spec.folds or 0)
    names = [f"fold{n}" if spec.holdout is None else "validation" if n == spec.holdout else "train" for n in folds]
    return names, np.ones(len(folds)) / max(1, len(folds))


def divide(counts: Array, shares: Array, seeds: Array) -> Array:
    """A table of strata by parts. Each cell is within one of its share, and each column's sum is exact."""
    # Cutting each stratum at evenly shifted points rounds without bias, and keeps its sum.
    shift = _native.uniform(seeds, np.zeros(len(seeds), np.int64))
    cuts = np.floor(np.round(np.outer(counts, np.cumsum(shares)), 7) + np.minimum(shift, 0.9999)[:, None]).astype(
        np.int64
    )
    cuts[:, -1] = counts
    table = np.diff(cuts, axis=1, prepend=0)
    quotas = np.round(np.outer(counts, shares), 7)
    total = int(counts.sum())
    surplus = table.sum(axis=0) - largest_remainder(shares * total, total)
    order = np.argsort(seeds, kind="stable")
    for slack in (0, 1):  # a cell whose share is a whole number moves only if nothing else can
        while surplus.any() and _pass_on(table, surplus, table + slack > quotas, table - slack < quotas, order):
            pass
    return np.asarray(table)


def _pass_on(table: Array, surplus: Array, can_give: Array, can_take: Array, order: Array) -> bool:
    """Moves records from a part with too many to one with too few, through other parts if need be."""
    can_give &= table > 0
    paths = {int(part): [int(part)] for part in np.flatnonzero(surplus > 0)}
    pending = deque(paths)
    while pending:
        part = pending.popleft()
        if surplus[part] < 0:
            path = paths[part]
            hops = [(a, b, order[(can_give[:, a] & can_take[:, b])[order]]) for a, b in pairwise(path)]
            amount = min(surplus[path[0]], -surplus[part], *(len(strata) for _, _, strata in hops))
            for giver, taker, strata in hops:
                table[strata[:amount], giver] -= 1
                table[strata[:amount], taker] += 1
            surplus[path[0]] -= amount
            surplus[part] += amount
            return True
        for taker in np.flatnonzero(can_take[can_give[:, part]].any(axis=0)).tolist():
            if taker not in paths:
                paths[taker] = [*paths[part], taker]
                pending.append(taker)
    return False
