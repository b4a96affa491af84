"""What a column holds that its feature may not, for the commands that only look."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.native.arrays import Array

_SUMMED_AT_ONCE = 1 << 16
Remedy: TypeAlias = tuple[str, Any] | None  # a key of the feature's declaration and its value; None is to drop it


def exact_sum(numbers: Array) -> int:
    """Of finite floats, in units of 2^-1126, so that a mean does not depend on their order or on how files are cut."""
    total = 0
    for start in range(0, len(numbers), _SUMMED_AT_ONCE):
        fractions, exponents = np.frexp(numbers[start : start + _SUMMED_AT_ONCE])
        least = int(exponents.min())
        # Either half of a mantissa is short enough for float64 to add up without rounding.
        high = np.floor(fractions * 2**26)
        sums = (np.bincount(exponents - least, half).tolist() for half in (high, fractions * 2**53 - high * 2**27))
        units = sum((int(a) * 2**27 + int(b)) << at for at, (a, b) in enumerate(zip(*sums, strict=True)))
        total += units << least + 1073
    return total


@dataclass(frozen=True)
class StoredColumn:
    """Adding is associative and commutative."""

    types: frozenset[str]
    problems: dict[str, Remedy] = field(default_factory=dict)  # each would stop a rebuild
    span: tuple[Any, Any] | None = None  # of its numbers, exactly
    whole: bool = True  # `as: int64` would take it
    total: int | None = None  # the `exact_sum` of its finite numbers; known for floats and decimals
    summed: int = 0

    def __add__(self, other: "StoredColumn") -> "StoredColumn":
        bounds = [*(self.span or ()), *(other.span or ())]
        span = (min(bounds), max(bounds)) if bounds else None
        problems = dict(sorted((self.problems | other.problems).items()))
        total = None if self.total is None or other.total is None else self.total + other.total
        whole = self.whole and other.whole
        summed = self.summed + other.summed
        return StoredColumn(self.types | other.types, problems, span, whole, total, summed)

    @property
    def mean(self) -> float | None:
        return self.total / (self.summed << 1126) if self.total is not None and self.summed else None

    def declaration(self) -> dict[str, Any] | None:
        """What lets the column be converted with the least loss; None if nothing does."""
        remedies = [remedy for remedy in self.problems.values() if remedy]
        if len(remedies) < len(self.problems):
            return None
        said = dict(sorted(remedies, key=lambda remedy: remedy[1] in ("float32", "s")))  # these accept the most
        if said.get("as") == "float32" and self.whole:
            said["as"] = "int64"
        return said
