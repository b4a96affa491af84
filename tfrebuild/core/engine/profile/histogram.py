"""How many records hold each value of one feature or expression, in memory that does not grow with the values."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.operations import Operations
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.values import Lists, Scalars, Value
from tfrebuild.core.records.common_values import PartCount, summed
from tfrebuild.native import arrays

MOST_VALUES = 100_000
_DIGITS = 3
_LONGEST = 200
_SINGLES_KEPT = 100


@dataclass(frozen=True)
class Histogram:
    """Past MOST_VALUES, numbers are rounded, and of strings only the commonest stay, with counts that may be low.

    Adding is associative and commutative, in the way of `CommonValues`.
    """

    numbers: Counter[Any] = field(default_factory=Counter)
    strings: Counter[bytes] | None = field(default_factory=Counter)  # None once there are too many
    largest: list[PartCount] = field(default_factory=list)  # each batch's own counts of strings
    rounded: bool = False

    @property
    def pruned(self) -> bool:
        return self.strings is None

    @cached_property
    def counts(self) -> Counter[Any]:
        return self.numbers + (summed(sorted(self.largest)[:MOST_VALUES]) if self.strings is None else self.strings)

    @classmethod
    def of(cls, view: View, name: str) -> "Histogram":
        try:
            value = view.feature(name)
        except RowError:
            return cls(strings=None)  # bytes and numbers in one file, which shows as a conflict
        return cls._of_value(view, value)

    @classmethod
    def of_rule(cls, view: View, rule: ExpressionRule) -> "Histogram":
        return cls._of_value(view, rule.value(view, "items"))

    @classmethod
    def _of_value(cls, view: View, value: Value) -> "Histogram":
        if isinstance(value, Scalars):
            value = Lists(value.data, value.kind, np.arange(len(value.known)), value.known.astype(np.int64))
        operations = Operations(view.backend)
        lists = operations.without_none(operations.flattened(value))
        indexes, records = view.backend.spread(lists.starts, lists.lengths)
        items = view.backend.take(lists.items, indexes)
        if lists.kind == "bool":
            items = arrays.take(arrays.binary_of([b"false", b"true"]), items.astype(np.int64))
        codes, values = arrays.distinct(arrays.to_arrow(items + 0) if isinstance(items, np.ndarray) else items)
        if len(records) and lists.lengths.max() > 1:  # a record counts once for each distinct value
            codes = np.unique(records * len(values) + codes) % len(values)
        counts: Counter[Any] = Counter()
        for item, count in zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True):
            if item != item:
                counts["nan"] += count
            else:
                counts[item[:_LONGEST] if isinstance(item, bytes) else item] += count
        if isinstance(items, np.ndarray):
            return cls(numbers=counts)
        # Ids would fill the list and be slow to sort, so a few stand for the values that occur once.
        once = islice((pair for pair in counts.items() if pair[1] == 1), _SINGLES_KEPT)
        repeated = (pair for pair in counts.items() if pair[1] > 1)
        return cls(strings=counts, largest=[(-count, value) for value, count in (*repeated, *once)])

    def __add__(self, other: "Histogram") -> "Histogram":
        """Takes over the counts of `self`, which is not to be used again."""
        numbers = self.numbers
        rounded = self.rounded or other.rounded
        numbers = _rounded(numbers) if rounded and not self.rounded else numbers
        numbers.update(_rounded(other.numbers) if rounded else other.numbers)
        if len(numbers) > MOST_VALUES and not rounded:
            numbers = _rounded(numbers)
            rounded = True
        strings = None if other.strings is None else self.strings
        largest = self.largest
        if strings is not None:
            strings.update(other.strings)
        largest += other.largest
        if len(largest) > 2 * MOST_VALUES:
            largest = sorted(largest)[:MOST_VALUES]
        return Histogram(numbers, None if len(strings or ()) > MOST_VALUES else strings, largest, rounded)

    def by_text(self) -> dict[str, int]:
        """Commonest first."""
        texts: Counter[str] = Counter()
        for value, count in self.counts.items():
            if isinstance(value, bytes):
                text = value.decode(errors="backslashreplace")
            else:
                text = str(np.float32(value) if isinstance(value, float) else value)
            texts[text] += count
        return dict(sorted(texts.items(), key=lambda item: (-item[1], len(item[0]), item[0])))


def _rounded(counts: Counter[Any]) -> Counter[Any]:
    coarse: Counter[Any] = Counter()
    for value, count in counts.items():
        coarse[type(value)(float(f"{value:.{_DIGITS}g}")) if isinstance(value, int | float) else value] += count
    return coarse
