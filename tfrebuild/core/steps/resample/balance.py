"""From the count of each key to its target. Keys come in sorted order, which breaks ties."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core import limits, warnings
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.steps.resample.spec import Balance, ResampleSpec
from tfrebuild.native.arrays import Array

_DECIMALS = 7  # beyond these, processors may disagree


@dataclass(frozen=True)
class Targets:
    exact: Array  # before rounding
    counts: Array
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    """What a strategy works from. The arrays have one item for each key."""

    counts: Array
    total: int | None  # the size asked for; None for `undersample` and `oversample`
    oversample: bool
    shares: Array | None  # the config's, with `target`
    frequencies: Array | None  # of each label among the records, with `repeat_factor`

    def in_proportion(self, weights: Array) -> Array:
        shares = weights / math.fsum(weights)
        return shares * (_size(self.counts, shares, self.oversample) if self.total is None else self.total)


def largest_remainder(quotas: Array, total: int) -> Array:
    quotas = np.round(quotas, _DECIMALS)
    counts = np.floor(quotas).astype(np.int64)
    remainders = np.round(quotas - counts, _DECIMALS)
    counts[np.argsort(-remainders, kind="stable")[: total - int(counts.sum())]] += 1
    return counts


def targets(
    counts: Array, spec: ResampleSpec, shares: Array | None = None, frequencies: Array | None = None, unkeyed: int = 0
) -> Targets:
    """`shares` go with `target`, `frequencies` with `repeat_factor`. `unkeyed` records are kept beside these."""
    size = spec.size or "same"
    if isinstance(size, int) and size < unkeyed:
        raise DataError(
            f"size {size:,} cannot be met: {unkeyed:,} records without a key are kept, {unkeyed - size:,} too many."
        )
    total: int | None = None
    if isinstance(size, int):
        total = size - unkeyed
    elif size == "same":
        total = int(counts.sum())
    name, setting = _chosen(spec.balance)
    if name not in STRATEGIES:
        raise ConfigError(f"resample.balance: {name!r} has no row in the table of strategies.")
    quotas = STRATEGIES[name](Request(counts, total, size == "oversample", shares, frequencies), setting)
    _require_few_copies(np.minimum(quotas / counts, spec.max_copies or math.inf))
    wanted = largest_remainder(quotas, round(math.fsum(quotas)) if total is None or spec.repeat_factor else total)
    bounded = np.clip(wanted, spec.min_count or 0, spec.max_count)
    most = np.minimum(counts * float(spec.max_copies or math.inf), 2.0**62)
    final = np.where(bounded > most, most.astype(np.int64), bounded)
    _require_few_copies(final / counts)
    notes = []
    if short := int((bounded - final).sum()):
        notes.append(warnings.short_of_target(spec.max_copies, int((bounded > final).sum()), short))
    if isinstance(size, int) and (difference := int(final.sum()) + unkeyed - size):
        notes.append(warnings.bounds_change_size(size, difference))
    return Targets(np.minimum(np.clip(quotas, spec.min_count or 0, spec.max_count), most), final, notes)


def _require_few_copies(copies: Array) -> None:
    if copies.max() > limits.COPIES:
        raise DataError(
            f"a record would be written {copies.max():,.0f} times, "
            f"which passes the limit of {limits.COPIES:,} copies.\n"
            "Choose a smaller size, or set max_copies."
        )


def _chosen(balance: Balance | str | None) -> tuple[str, Any]:
    """The strategy's name, and its setting if it takes one."""
    if isinstance(balance, Balance):
        return next((name, setting) for name, setting in balance if setting is not None)
    return str(balance), None


def _size(counts: Array, shares: Array, oversample: bool) -> int:
    """The smallest size that drops nothing, or the largest that repeats nothing."""
    with np.errstate(divide="ignore", over="ignore"):
        sizes = counts / shares
    if not oversample:
        return math.floor(float(sizes.min()) * (1 + 1e-13))
    if not sizes.max() < 2.0**62:
        raise DataError(
            f"size: oversample drops nothing, but {counts[sizes >= 2.0**62].sum():,} records have a key with no "
            "share.\n"
            "Give every key a share, or choose another size."
        )
    return math.ceil(float(sizes.max()) * (1 - 1e-13))


def _none(keys: Request, _: None) -> Array:
    return keys.in_proportion(keys.counts.astype(float))


def _equal(keys: Request, _: None) -> Array:
    return keys.in_proportion(np.ones(len(keys.counts)))


def _temperature(keys: Request, temperature: float) -> Array:
    return keys.in_proportion((keys.counts / keys.counts.max()) ** (1 / temperature))


def _effective_number(keys: Request, beta: float) -> Array:
    return keys.in_proportion(keys.counts * (1 - beta) / (1 - beta ** keys.counts.astype(float)))


def _target(keys: Request, _: dict[str, float]) -> Array:
    assert keys.shares is not None
    return keys.in_proportion(keys.shares)


def _repeat_factor(keys: Request, threshold: float) -> Array:
    assert keys.frequencies is not None
    return np.asarray(keys.counts * np.maximum(1, np.sqrt(threshold / keys.frequencies)))


def _unimax(keys: Request, epochs: float) -> Array:
    """Fills every key to one level, or to its cap if that is lower."""
    counts = keys.counts
    total = keys.total
    oversample = keys.oversample
    caps = np.floor(np.round(counts * epochs, _DECIMALS))
    if total is None:
        if oversample and epochs < 1:
            raise DataError(
                f"size: oversample cannot be met: unimax {epochs:g} drops {int((counts - caps).sum()):,} records."
            )
        level = counts.max() if oversample else counts[caps > counts].min(initial=counts.max())
        return np.asarray(np.minimum(caps, level))
    if total > caps.sum():
        raise DataError(
            f"a size of {total:,} cannot be met: with at most {epochs:g} copies of each record there are "
            f"{int(caps.sum()):,}, which is {total - int(caps.sum()):,} short.\nRaise unimax, or lower size."
        )
    ascending = np.sort(caps)
    levels = (total - (np.cumsum(ascending) - ascending)) / np.arange(len(caps), 0, -1)
    return np.asarray(np.minimum(caps, levels[np.argmax(levels <= ascending)]))


# By its name in the config, each strategy: from the keys and its setting to each key's records, before rounding.
STRATEGIES: dict[str, Callable[[Request, Any], Array]] = {
    "none": _none,
    "equal": _equal,
    "temperature": _temperature,
    "effective_number": _effective_number,
    "target": _target,
    "repeat_factor": _repeat_factor,
    "unimax": _unimax,
}
