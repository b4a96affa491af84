"""Recognises ids and times, whose values are expected to move on from one dataset to the next."""

import re

import numpy as np

from tfrebuild.core.engine.profile.distribution import Distribution

_LONGEST_ID = 200
_NAMED_AS_ID = re.compile(r"(?i:(^|[^a-z])(id|uid|uuid|guid|key|filename))$|[a-z]I[dD]$")
_NAMED_AS_CLASS = re.compile(r"label|class|target|categor|token", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_DAY_WORD = re.compile(r"(?!(up|vali|invali|candi|man|consoli)date$).*date|day|dt")
_TIME_WORD = re.compile(
    r"(?!(run|up|down|life|air|play|wall|cpu|over)time$).*time|.*stamp|timestamps|times|dates|ts|at|epoch|unix|utc"
    r"|when|since|until|deadline|expiry|expires|expiration|login|signup|seen|dob"
    r"|(created|updated|modified|published|posted|added|edited|deleted|started|ended|finished|received|sent)(at|on)?"
)
# With one of these, a name such as `bytes_per_day` or `elapsed_time` is that of an amount.
_AMOUNT_WORD = re.compile(
    r"bytes|bits|size|count|num|total|sum|avg|mean|per|amount|revenue|price|cost|volume|views"
    r"|duration|elapsed|spent|taken|latency|delta|diff|cpu|wall|wait|response|run|load|processing|execution"
)
_PER_SECOND = {1: r"s|secs?|seconds", 1e3: r"ms|msec|millis.*", 1e6: r"us|usec|micros.*", 1e9: r"ns|nsec|nanos.*"}
_YEAR = 365.25 * 86_400


def is_long(distribution: Distribution) -> bool:
    """Whether the strings are prose or files, rather than names."""
    return distribution.spaces >= distribution.values or distribution.size > _LONGEST_ID * distribution.values


def is_id_like(name: str, distribution: Distribution) -> bool:
    if _NAMED_AS_ID.search(name) and not _NAMED_AS_CLASS.search(name):
        return distribution.distinct > min(max(100, distribution.values / 100), max(1, distribution.values / 2))
    if distribution.strings.total:
        return (
            distribution.values >= 20 and distribution.distinct > distribution.values / 2 and not is_long(distribution)
        )
    if (
        distribution.values < 20
        or distribution.values != distribution.records
        or distribution.distinct < 0.8 * distribution.values
    ):
        return False
    numbers = distribution.numbers.numbers()
    # Amounts can be mostly different too. Ids repeat far less often than draws from their range would.
    sampled = len(distribution.least_hashes)
    by_chance = sampled * distribution.values / (2 * (numbers[-1] - numbers[0] + 1))
    return bool(numbers[-1] >= 2**62 or (by_chance >= 5 and distribution.least_counts.sum() - sampled < by_chance / 4))


def is_time_like(name: str, distribution: Distribution) -> bool:
    """Whether the values are ISO 8601 text, or numbers whose name and range both say that they are times.

    The range alone shows nothing: sizes of some gigabytes lie where seconds since 1970 do.
    """
    if not distribution.numbers.total:
        return distribution.dates > distribution.values / 2
    words = [word.lower() for word in _WORD.findall(name)]
    if any(map(_AMOUNT_WORD.fullmatch, words)):
        return False
    low, high = distribution.numbers.quantiles(np.array([0.1, 0.9]))
    names_a_day = any(map(_DAY_WORD.fullmatch, words))
    if names_a_day and (10_000 < low <= high < 50_000 or 19_700_000 < low <= high < 21_000_000):
        return True
    if not names_a_day and not any(map(_TIME_WORD.fullmatch, words)):
        return False
    named_units = [unit for unit, spelt in _PER_SECOND.items() if any(re.fullmatch(spelt, word) for word in words)]
    return any(
        (1990 - 1970) * _YEAR <= low / unit <= high / unit < (2100 - 1970) * _YEAR
        for unit in named_units or _PER_SECOND
    )
