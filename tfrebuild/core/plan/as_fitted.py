"""Under `fitted`, the new output must suit a model that was trained on the earlier one."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.syntax import syntax_tree
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.earlier_runs import TIME, Fitted
from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.core.records.stats import Schema

_T = TypeVar("_T")
_KINDS = {"bytes": "text", "int64": "integers", "float": "floats"}


def of_used(types: Mapping[str, _T], config: Config, lineage: Lineage) -> dict[str, _T]:
    """Of the input's columns, for the manifest. It must not name the others, since a name can be data too."""
    used = lineage.inputs_of_written() | mentioned_by(types, config.steps)
    return {label: kind for label, kind in types.items() if label in used}


def input_lists(given: Types, seen: Schema, config: Config, lineage: Lineage) -> dict[str, bool]:
    """Whether rules take each feature of the input for a list, if it is used and has values."""
    types = replace(given, schema=seen)
    labels = {seen.label(feature): None for feature, stats in sorted(seen.features.items()) if stats.max_length}
    return {label: types.shape(label).is_list for label in of_used(labels, config, lineage)}


def require_lists_alike(fitted: Fitted, lists: Mapping[str, bool], config: Config) -> None:
    """`len`, an index and `in` work on the letters of one text, and on the items of a list."""
    for label in sorted(mentioned_by(lists, config.steps)):
        if fitted.input_lists.get(label, lists[label]) != lists[label]:
            now, then = ("lists", "single values") if lists[label] else ("single values", "lists")
            raise ConfigError(
                f"fitted: {label!r} holds {now} here, and held {then} for {config.fitted}.\n"
                "Give it that shape, or learn again without `fitted`."
            )


def require_times_alike(fitted: Fitted, types: Mapping[str, str], config: Config) -> None:
    """Arithmetic on a time counts in its unit, whether or not a figure depends on it."""
    counted = {name for value in config.step_values() if isinstance(value, str) for name in _counted_names(value)}
    for label in sorted(counted & types.keys()):
        then = fitted.input_types.get(label, "")
        if then.startswith(TIME) and types[label].startswith(TIME) and types[label] != then:
            raise ConfigError(
                f"fitted: {label!r} is {types[label]} here, and was {then} for {config.fitted}, so what is computed "
                f"from it would differ.\n{_declare(label, 'unit', then.removeprefix(TIME))}"
            )


def _counted_names(text: str) -> Iterator[str]:
    """Those that an expression uses as numbers. Comparing times with each other or with a date needs no unit."""
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(syntax_tree(text)):
            match node:
                case ast.Call(ast.Name("timestamp" | "hour" | "weekday")):
                    continue
                case ast.Compare(left, _, others) if all(map(_is_no_number, [left, *others])):
                    continue
            yield from (child.id for child in ast.iter_child_nodes(node) if isinstance(child, ast.Name))


def _is_no_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Constant) and isinstance(node.value, str | None))


def require_written_alike(fitted: Fitted, fields: Fields, units: Mapping[str, str], config: Config) -> None:
    as_examples = bool(config.output and not format_named(config.output.format).columnar)
    earlier = fitted.fields.by_label()
    for label, now in fields.by_label().items():
        both_units = fitted.units.get(label), units.get(label)
        for problem, remedy in _differences(label, earlier.get(label, now), now, both_units, as_examples):
            raise ConfigError(f"fitted: {label!r} would be written {problem} in {config.fitted}.\n{remedy}")


def _differences(
    label: str, then: Field, now: Field, units: tuple[str | None, str | None], as_examples: bool
) -> Iterator[tuple[str, str]]:
    """Each with its remedy."""
    if not (then.kind and now.kind):
        return
    unit_then, unit_now = units
    if then.kind != now.kind and (unit_then or unit_now):
        remedy = f"In both runs, `derive` it as `timestamp({label})`; or drop it with `columns`."
        yield "as text, and is a time" if unit_then else "as a time, and is none", remedy
    kinds = f"as {_KINDS[now.kind]}, and is {_KINDS[then.kind]}"
    if then.kind != now.kind and "bytes" in (then.kind, now.kind):
        yield kinds, "Give it that type, drop it with `columns`, or learn again without `fitted`."
    if then.kind != now.kind and as_examples:  # a table's numbers mean the same in either type
        yield kinds, _declare(label, "as", "int64" if then.kind == "int64" else "float32")
    if unit_then and unit_now and unit_then != unit_now:
        yield f"in {unit_now}, and counts {unit_then}", _declare(label, "unit", unit_then)
    # Examples do not tell a list that has one value from that value.
    if now.sequence != then.sequence or (now.is_list and not then.is_list):
        yield "as other lists than it is", "Give it that shape, or learn again without `fitted`."
    if then.names and now.names and now.names[: len(then.names)] != then.names[: len(now.names)]:
        yield "with other numbers for its classes than it has", "Give it those `names`, in that order."


def _declare(label: str, key: str, value: str) -> str:
    return f"Declare `schema: {{features: {{{label}: {{{key}: {value}}}}}}}`."
