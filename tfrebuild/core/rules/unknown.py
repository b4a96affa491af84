"""The warning for records that a filter drops because it is unknown for them."""

import keyword
from collections.abc import Container
from dataclasses import replace

from tfrebuild.core.errors import counted, listed
from tfrebuild.core.rules.probe import Shape
from tfrebuild.core.rules.rule import ExpressionRule, Rule


def absent(shape: Shape) -> Shape:
    """The same feature, looked for under a name that records do not have."""
    return replace(shape, candidates=tuple(feature._replace(name="\0absent") for feature in shape.candidates))


def _written(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def unknown_warning(rule: Rule, missing: Container[str], count: int | None = None) -> str:
    """`missing` has the features that some record lacks. `count` is None where records are not counted."""
    dropped = f"{rule.where} drops {'records' if count is None else counted(count, 'record')}"
    names = [name for name in rule.names if name in missing]
    lacking = f"some have no {listed(map(repr, names))}"
    if not isinstance(rule, ExpressionRule):
        cause = f" ({lacking})" if names else ""
        return f"{dropped} for which {rule.function.name} returns None{cause}; return True to keep them"
    if names:
        tests = " or ".join(f"{_written(name)} is None" for name in names)
        return f"{dropped} for which it is unknown: {lacking}. To keep them, begin it with: {tests} or"
    return (
        f"{dropped} for which it is unknown, from an index out of range, a division by zero or the like in "
        f"{listed(map(repr, rule.names)) or 'it'}. To keep them, write: (FILTER) is None or (FILTER)"
    )
