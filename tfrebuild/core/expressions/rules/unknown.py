"""The warning for records that a filter drops because it is unknown for them."""

from collections.abc import Container

from tfrebuild.core import warnings
from tfrebuild.core.expressions.rules.rule import ExpressionRule, Rule
from tfrebuild.core.expressions.syntax import written_name


def unknown_warning(rule: Rule, missing: Container[str], count: int | None = None) -> str:
    """`missing` has the features that some record lacks. `count` is None where records are not counted."""
    names = [name for name in rule.names if name in missing]
    if not isinstance(rule, ExpressionRule):
        return warnings.function_gave_none(rule.where, count, rule.function.name, names)
    if names:
        return warnings.filter_lacks_values(rule.where, count, {name: written_name(name) for name in names})
    return warnings.filter_unknown(rule.where, count, rule.names)
