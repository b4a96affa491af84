"""A feature's commonest values, in bounded memory, whatever the order and grouping in which parts are merged."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

# As in native/profile.h, so that whether the counts are exact does not depend on how files were cut.
_MOST_TEXTS = 2048
_MOST_INTEGERS = 256
_LARGEST_KEPT = 1024

PartCount: TypeAlias = tuple[int, Any]  # minus a value's count in one part, so that the largest sorts first


def summed(counts: Iterable[PartCount]) -> Counter[Any]:
    totals: Counter[Any] = Counter()
    for negated, value in counts:
        totals[value] -= negated
    return totals


@dataclass(frozen=True)
class CommonValues:
    """Pruning totals would depend on what was merged first. Keeping the largest of the parts' own counts does not."""

    texts: dict[str, int] | None = field(default_factory=dict)  # totals; None once there are too many values
    integers: dict[int, int] | None = field(default_factory=dict)
    largest: tuple[PartCount, ...] = ()  # of texts
    complete: bool = True  # each part counted all of its values

    @classmethod
    def of(cls, counts: Mapping[Any, int], complete: bool) -> "CommonValues":
        if complete and not counts:
            return _NOTHING
        texts = {value: count for value, count in counts.items() if isinstance(value, str)}
        integers = {value: count for value, count in counts.items() if isinstance(value, int)}
        largest = sorted((-count, value) for value, count in texts.items())[:_LARGEST_KEPT]
        return cls(texts, integers, tuple(largest), complete)

    def __add__(self, other: "CommonValues") -> "CommonValues":
        if other is _NOTHING or other == _NOTHING:
            return self
        return CommonValues(
            _totals(self.texts, other.texts, _MOST_TEXTS),
            _totals(self.integers, other.integers, _MOST_INTEGERS),
            tuple(sorted(self.largest + other.largest)[:_LARGEST_KEPT]),
            self.complete and other.complete,
        )

    @property
    def exact(self) -> bool:
        return self.complete and self.texts is not None and self.integers is not None

    @property
    def counts(self) -> dict[Any, int]:
        """Unless `exact`, of texts only, and perhaps too low."""
        texts = summed(self.largest) if self.texts is None else self.texts
        return {**texts, **(self.integers or {})} if self.exact else dict(texts)


_NOTHING = CommonValues()


def _totals(a: dict[Any, int] | None, b: dict[Any, int] | None, most: int) -> dict[Any, int] | None:
    if a is None or b is None:
        return None
    totals = a | {value: a.get(value, 0) + count for value, count in b.items()}
    return totals if len(totals) <= most else None
