"""The functions of `aggregate`, as a config calls them."""

import re
from typing import NamedTuple

from tfrebuild.core.config.base import check

MOST_BUCKETS = 100_000
_FORM = (
    "count(); sum, mean, std, min, max, median, distinct or rank of an expression; quantile(x, 0.9); or bucket(x, 10)"
)
_CALL = re.compile(r"\s*(count|sum|mean|std|min|max|median|quantile|bucket|distinct|rank)\s*\((.*)\)\s*", re.DOTALL)
_LAST_NUMBER = re.compile(r"(.+),\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e-?[0-9]+)?)", re.DOTALL)


class Call(NamedTuple):
    function: str  # a median is a quantile
    inner: str  # the expression
    argument: float = 0  # the share of a quantile, or the number of buckets

    @classmethod
    def parse(cls, text: str) -> "Call":
        found = _CALL.fullmatch(text)
        check(found, f"should be {_FORM}")
        assert found is not None
        function = found[1]
        inner = found[2].strip()
        check(inner or function == "count", f"should be {_FORM}")
        check(not re.match(r"[^(\"'`]*\)", inner), "should be one call; combine several in a `derive` step afterwards")
        if function == "median":
            return cls("quantile", inner, 0.5)
        if function not in ("quantile", "bucket"):
            return cls(function, inner or "0")
        parts = _LAST_NUMBER.fullmatch(inner)
        number = float(parts[2]) if parts else -1
        if function == "quantile":
            check(0 <= number <= 1, "should end in a share from 0 to 1, as in quantile(x, 0.9)")
        else:
            is_fit = 1 <= number <= MOST_BUCKETS and number % 1 == 0
            check(is_fit, f"should end in a whole number up to {MOST_BUCKETS:,}, as in bucket(x, 10)")
        assert parts is not None
        return cls(function, parts[1].strip(), number)

    @property
    def says_value(self) -> bool:
        """Otherwise it cannot bring a held-out record's values into train."""
        return self.function not in ("count", "rank")

    @property
    def picks_value(self) -> bool:
        """Its result is one of the values, and so has their type."""
        return self.function in ("min", "max", "quantile")

    @property
    def ordering(self) -> tuple[str, str] | None:
        """The same for the calls that can share one order of the values. None if it needs none."""
        if self.function in ("quantile", "bucket"):
            return "quantile", self.inner
        return (self.function, self.inner) if self.function in ("distinct", "rank") else None


def first_alike(calls: list[Call]) -> list[int]:
    """For each call, the number of the first that needs the same order."""
    orderings = [call.ordering for call in calls]
    return [orderings.index(ordering) for ordering in orderings]
