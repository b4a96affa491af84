"""How many records of each stratum go to each split."""

from collections import deque
from itertools import pairwise

import numpy as np

from tfrebuild.core.formats.files import split_order
from tfrebuild.core.steps.resample.balance import largest_remainder
from tfrebuild.core.steps.split.spec import SplitSpec
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array


def parts_of(spec: SplitSpec) -> tuple[list[str], Array]:
    """The name and the share of each part. With a holdout, several folds are called train."""
    if spec.fractions:
        names = sorted(spec.fractions, key=split_order)
        shares = np.array([spec.fractions[name] for name in names])
        return names, shares / shares.sum()
    folds = range(spec.folds or 0)
    if spec.holdout is None:
        names = [f"fold{n}" for n in folds]
    else:
        names = ["validation" if n == spec.holdout else "train" for n in folds]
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
    # Parts are rows from here on, with the strata in the order in which they give way.
    order = np.argsort(seeds, kind="stable")
    cells = np.ascontiguousarray(table[order].T)
    quotas = np.ascontiguousarray(quotas[order].T)
    for slack in (0, 1):  # a cell whose share is a whole number moves only if nothing else can
        _even_out(cells, quotas, surplus, slack)
    table[order] = cells.T
    return np.asarray(table)


def _even_out(cells: Array, quotas: Array, surplus: Array, slack: int) -> None:
    """Moves records from parts with too many to those with too few, through other parts if need be."""
    can_give, can_take = np.empty((2, *cells.shape), bool)
    changed = list(range(len(cells)))
    while surplus.any():
        for part in changed:
            can_give[part] = (cells[part] + slack > quotas[part]) & (cells[part] > 0)
            can_take[part] = cells[part] - slack < quotas[part]
        if not (changed := _shortest_path(surplus, can_give, can_take)):
            return
        hops = [(giver, taker, np.flatnonzero(can_give[giver] & can_take[taker])) for giver, taker in pairwise(changed)]
        amount = min(surplus[changed[0]], -surplus[changed[-1]], *(len(strata) for _, _, strata in hops))
        for giver, taker, strata in hops:
            cells[giver, strata[:amount]] -= 1
            cells[taker, strata[:amount]] += 1
        surplus[changed[0]] -= amount
        surplus[changed[-1]] += amount


def _shortest_path(surplus: Array, can_give: Array, can_take: Array) -> list[int]:
    """From a part with too many to one with too few. Empty if there is none."""
    paths = {int(part): [int(part)] for part in np.flatnonzero(surplus > 0)}
    pending = deque(paths)
    while pending:
        part = pending.popleft()
        for taker in range(len(surplus)):
            if taker not in paths and (can_give[part] & can_take[taker]).any():
                paths[taker] = [*paths[part], taker]
                if surplus[taker] < 0:
                    return paths[taker]
                pending.append(taker)
    return []
