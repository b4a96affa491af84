"""Recognises ids and times, whose values are expected to move on from one dataset to the next."""

import re

import numpy as np

from tfrebuild.core.profile.distribution import Distribution

_LONGEST_ID = 200
_NAMED_AS_ID = re.compile(r"(?i:(^|[^a-z])(id|uid|uuid|guid|key|filename))$|[a-z]I[dD]$")
_NAMED_AS_CLASS = re.compile(r"label|class|target|categor|token", re.IGNORECASE)
_NAMED_AS_TIME = re.compile(r"(?i:time|date|day|epoch|created|updated|(^|[^a-z])(ts|dt|at)($|[^a-z]))|[a-z]At$")
_NAMED_AS_DATE = re.compile(r"(?i:(^|[^a-z])(date|day|dt))$|[a-z](Date|Day)$")
_YEAR = 365.25 * 86_400


def is_long(own: Distribution) -> bool:
    """Whether the strings are prose or files, rather than names."""
    return own.spaces >= own.values or own.size > _LONGEST_ID * own.values


def is_id_like(name: str, own: Distribution) -> bool:
    if _NAMED_AS_ID.search(name) and not _NAMED_AS_CLASS.search(name):
        return own.distinct > min(max(100, own.values / 100), max(1, own.values / 2))
    if own.strings.total:
        return own.values >= 20 and own.distinct > own.values / 2 and not is_long(own)
    if own.values < 20 or own.values != own.records or own.distinct < 0.8 * own.values:
        return False
    numbers = own.numbers.numbers()
    # Amounts can be mostly different too. Ids repeat far less often than draws from their range would.
    sampled = len(own.least_hashes)
    by_chance = sampled * own.values / (2 * (numbers[-1] - numbers[0] + 1))
    return bool(numbers[-1] >= 2**62 or (by_chance >= 5 and own.least_counts.sum() - sampled < by_chance / 4))


def is_time_like(name: str, own: Distribution) -> bool:
    """Whether the values are ISO 8601 text, dates such as 20310310, or a count of some unit since 1970."""
    if not own.numbers.total:
        return own.dates > own.values / 2
    low, high = own.numbers.quantiles(np.array([0.1, 0.9]))
    if high < 10_000:
        return False
    if _NAMED_AS_DATE.search(name) and (10_000 < low <= high < 50_000 or 19_700_000 < low <= high < 21_000_000):
        return True
    first, last = (1990, 2100) if _NAMED_AS_TIME.search(name) else (2010, 2040)
    return any(
        (first - 1970) * _YEAR <= low / unit <= high / unit < (last - 1970) * _YEAR for unit in (1, 1e3, 1e6, 1e9)
    )
