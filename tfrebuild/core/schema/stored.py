"""What a column holds that its feature may not, for the commands that only look."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

Remedy: TypeAlias = tuple[str, Any] | None  # a key of the feature's declaration and its value; None is to drop it


@dataclass(frozen=True)
class StoredColumn:
    """Adding is associative and commutative."""

    types: frozenset[str]
    problems: dict[str, Remedy] = field(default_factory=dict)  # each would stop a rebuild
    span: tuple[Any, Any] | None = None  # of its numbers, exactly
    whole: bool = True  # `as: int64` would take it

    def __add__(self, other: "StoredColumn") -> "StoredColumn":
        bounds = [*(self.span or ()), *(other.span or ())]
        span = (min(bounds), max(bounds)) if bounds else None
        problems = dict(sorted((self.problems | other.problems).items()))
        return StoredColumn(self.types | other.types, problems, span, self.whole and other.whole)

    def declaration(self) -> dict[str, Any] | None:
        """What lets the column be converted with the least loss; None if nothing does."""
        remedies = [remedy for remedy in self.problems.values() if remedy]
        if len(remedies) < len(self.problems):
            return None
        said = dict(sorted(remedies, key=lambda remedy: remedy[1] in ("float32", "s")))  # these accept the most
        if said.get("as") == "float32" and self.whole:
            said["as"] = "int64"
        return said
