"""From the count of each key to its target. Keys come in sorted order, which breaks ties."""

import math
from dataclasses import dataclass

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.config.model import Balance, Resample
from tfrebuild.core.errors import DataError
from tfrebuild.native.arrays import Array

_DECIMALS = 7  # beyond these, processors may disagree


@dataclass(frozen=True)
class Targets:
    exact: Array  # before rounding
    counts: Array
    warnings: list[str]


def largest_remainder(quotas: Array, total: int) -> Array:
    quotas = np.round(quotas, _DECIMALS)
    counts = np.floor(quotas).astype(np.int64)
    remainders = np.round(quotas - counts, _DECIMALS)
    counts[np.argsort(-remainders, kind="stable")[: total - int(counts.sum())]] += 1
    return counts


def targets(
    counts: Array, spec: Resample, shares: Array | None = None, frequencies: Array | None = None, unkeyed: int = 0
) -> Targets:
    """`shares` go with `target`, `frequencies` with `repeat_factor`. `unkeyed` records are kept beside these."""
    size = spec.size or "same"
    if isinstance(size, int) and size < unkeyed:
        raise DataError(
            f"size {size:,} cannot be met: {unkeyed:,} records without a key are kept, {unkeyed - size:,} too many."
        )
    total = size - unkeyed if isinstance(size, int) else int(counts.sum()) if size == "same" else None
    rule = spec.balance if isinstance(spec.balance, Balance) else Balance.model_construct()
    if rule.repeat_factor and frequencies is not None:
        quotas = counts * np.maximum(1, np.sqrt(rule.repeat_factor / frequencies))
    elif rule.unimax:
        quotas = _unimax(counts, rule.unimax, total, size == "oversample")
    else:
        shares = _shares(counts, spec, rule) if shares is None else shares
        shares = shares / math.fsum(shares)
        quotas = shares * (_size(counts, shares, size == "oversample") if total is None else total)
    _require_few_copies(np.minimum(quotas / counts, spec.max_copies or math.inf))
    wanted = largest_remainder(quotas, round(math.fsum(quotas)) if total is None or rule.repeat_factor else total)
    bounded = np.clip(wanted, spec.min_count or 0, spec.max_count)
    most = np.minimum(counts * float(spec.max_copies or math.inf), 2.0**62)
    final = np.where(bounded > most, most.astype(np.int64), bounded)
    _require_few_copies(final / counts)
    warnings = []
    if short := int((bounded - final).sum()):
        held = int((bounded > final).sum())
        warnings.append(f"max_copies: {spec.max_copies} leaves {held:,} key(s) {short:,} records short of their target")
    if isinstance(size, int) and (difference := int(final.sum()) + unkeyed - size):
        warnings.append(
            f"the bounds apply last, so there are {abs(difference):,} {'more' if difference > 0 else 'fewer'} "
            f"records than size: {size}"
        )
    return Targets(np.minimum(np.clip(quotas, spec.min_count or 0, spec.max_count), most), final, warnings)


def _require_few_copies(copies: Array) -> None:
    if copies.max() > limits.COPIES:
        raise DataError(
            f"a record would be written {copies.max():,.0f} times, "
            f"which passes the limit of {limits.COPIES:,} copies.\n"
            "Choose a smaller size, or set max_copies."
        )


def _shares(counts: Array, spec: Resample, rule: Balance) -> Array:
    if rule.temperature:
        return np.asarray((counts / counts.max()) ** (1 / rule.temperature))
    if rule.effective_number is not None:
        return np.asarray(counts * (1 - rule.effective_number) / (1 - rule.effective_number ** counts.astype(float)))
    return np.ones(len(counts)) if spec.balance == "equal" else counts.astype(float)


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


def _unimax(counts: Array, epochs: float, total: int | None, oversample: bool) -> Array:
    """Fills every key to one level, or to its cap if that is lower."""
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
