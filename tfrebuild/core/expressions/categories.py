"""Categories that have an order of their own, such as low, medium and high, must not be compared by their letters.

Steps copy, nest and join them in too many ways to follow, so they are also known by their values.
"""

import ast
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from tfrebuild.core.expressions.syntax import Expression

Ranked: TypeAlias = Mapping[str, tuple[Any, ...]]  # the categories of each such feature

_ORDERING = ast.Lt | ast.LtE | ast.Gt | ast.GtE


def out_of_order(name: str) -> str:
    return (
        f"the categories of {name!r} have an order of their own, and would be compared as plain values.\n"
        f"Number them first, as in `derive: {{level: {{of: {name}, values: {{low: 0, high: 1}}}}}}`; "
        "read numbers with `float()`; or declare the feature `as: text`."
    )


def owner_of(texts: Collection[str], ranked: Ranked) -> str | None:
    """The feature of which all these are categories."""
    return next((name for name, categories in sorted(ranked.items()) if texts and {*texts} <= {*categories}), None)


def require_no_comparison(expression: Expression, ranked: Ranked, origins: Mapping[str, str]) -> None:
    """By `<` and the like, `min` or `max`. `origins` has the input's name for each feature that keeps its values."""
    for node in ast.walk(expression.tree):
        match node:
            case ast.Compare(left, operators, others) if any(isinstance(each, _ORDERING) for each in operators):
                sides = [left, *others]
            case ast.Call(ast.Name("min" | "max"), sides):
                pass
            case _:
                continue
        names = [side.id for side in sides if isinstance(side, ast.Name) and origins.get(side.id) in ranked]
        texts = [side.value for side in sides if isinstance(side, ast.Constant) and isinstance(side.value, str)]
        if name := next(iter(names), None) or owner_of(texts, ranked):
            raise expression.error(out_of_order(name).replace("\n", " "))
