"""The config as the output may show it: without the literals that are, or unlock, values of a dropped feature."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.config.base import as_list
from tfrebuild.core.config.hidden import HIDDEN
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Step
from tfrebuild.core.expressions.paths import feature_names, leaves_of, with_paths
from tfrebuild.core.expressions.syntax import syntax_tree, written_name
from tfrebuild.core.expressions.values import Unfit

_LEAST_ID = 1000  # a smaller number tells of nobody


def without_dropped_values(config: dict[str, Any], steps: list[Step], lineage: Lineage) -> dict[str, Any]:
    if not lineage.loses_values():
        return config
    shown = config | ({"steps": list(config["steps"])} if "steps" in config else {})
    for number in {step.number for step in steps}:
        parts = [step for step in steps if step.number == number]
        name = parts[0].name
        masking = _Masking(lineage, parts[0].id, parts[-1].id + 1)
        if name in config:
            shown[name] = masking.spec(config[name])
        elif number in range(len(config.get("steps", ()))):
            shown["steps"][number] = {name: masking.spec(config["steps"][number][name])}
    features = dict(config["schema"]["features"])
    for label, said in features.items():
        if isinstance(said.get("names"), list) and lineage.is_dropped([label], len(steps)):
            features[label] = said | {"names": HIDDEN}
    return shown | {"schema": config["schema"] | {"features": features}}


@dataclass(frozen=True)
class _Masking:
    """Of one item of the config, which may have made several steps."""

    lineage: Lineage
    first: int  # the id of its first step
    end: int  # and of the step after its last

    def spec(self, value: Any, subject: Any = (), is_dropped: bool = False) -> Any:
        """`subject` is the key that a mapping in it would list. With `is_dropped`, it makes a dropped feature."""
        if isinstance(value, str):
            return self._expression(value, is_dropped)
        if isinstance(value, list):
            # A part of a key that is only a literal is a salt for the other parts.
            is_salted = any(isinstance(item, str) and self._reads_secret(item) for item in value)
            return [self.spec(item, subject, is_dropped or (is_salted and _is_literal(item))) for item in value]
        if not isinstance(value, dict):
            return value
        subject = value.get("of", value.get("key", subject))
        shown = {}
        for key, item in value.items():
            if key in ("values", "target") and subject and isinstance(item, dict):
                is_secret = any(map(_tells, item)) and any(map(self._reads_secret, as_list(subject)))
                shown[key] = HIDDEN if is_secret or (is_dropped and any(map(_tells, item.values()))) else item
            elif key == "default" and is_dropped:
                shown[key] = HIDDEN if item is not None and _tells(item) else item
            elif key == "fill" and isinstance(item, dict):
                shown[key] = {
                    name: HIDDEN if self._is_secret([name]) and _tells(fill) else fill for name, fill in item.items()
                }
            else:
                mirrors_secret = key == "other_key" and any(map(self._reads_secret, as_list(subject)))
                shown[key] = self.spec(item, subject, is_dropped or mirrors_secret or self._makes_dropped(key))
        return shown

    def _makes_dropped(self, name: str) -> bool:
        is_made = self.lineage.of(name, self.first) is not self.lineage.of(name, self.end)
        return is_made and self.lineage.is_dropped([name], self.end)

    def _is_secret(self, names: Iterable[str] | None) -> bool:
        names = None if names is None else list(names)
        return any(self.lineage.comes_from_dropped(names, step) for step in (self.first, self.end))

    def _reads_secret(self, rule: Any) -> bool:
        if not isinstance(rule, str):
            return self._is_secret(rule.get("args"))
        tree = _tree(rule)
        return self._is_secret([rule, *leaves_of(rule, self.lineage.labels()), *(self._names(tree) if tree else ())])

    def _names(self, tree: ast.expr) -> list[str]:
        try:
            return feature_names([with_paths(tree, self.lineage.labels())])
        except (Unfit, RecursionError):  # the text is no expression of ours, and only looks like one
            return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]

    def _expression(self, text: str, is_dropped: bool) -> str:
        """Any other text of the config, such as a path, is no expression or has no literal."""
        tree = _tree(text)
        if tree is None:
            return text
        parts = (part for part in _independent_parts(tree) if any(_telling(part)))
        secrets = [
            node for part in parts if is_dropped or self._is_secret(self._names(part)) for node in _telling(part)
        ]
        if not secrets:
            return text
        for node in secrets:
            node.value = ...
        for name in ast.walk(tree):
            if isinstance(name, ast.Name):
                name.id = written_name(name.id)
            elif isinstance(name, ast.Attribute):
                name.attr = written_name(name.attr)
        return ast.unparse(tree)


def _tree(text: str) -> ast.expr | None:
    try:
        return syntax_tree(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_literal(value: Any) -> bool:
    return isinstance(value, str) and isinstance(_tree(value), ast.Constant)


def _independent_parts(node: ast.expr) -> Iterator[ast.expr]:
    """A literal has to do only with the features in its own condition or branch."""
    if isinstance(node, ast.BoolOp | ast.IfExp) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)):
        for child in ast.iter_child_nodes(node):
            yield from _independent_parts(child) if isinstance(child, ast.expr) else ()
    else:
        yield node


def _telling(node: ast.AST, is_hashed: bool = False, is_sought: bool = False) -> Iterator[ast.Constant]:
    """All text but separators and formats; and a large number that is hashed, or is looked for as an id would be."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(str() | bytes() as text):
            if is_hashed or re.search(r"[^\W_]", text if isinstance(text, str) else text.decode("latin-1")):
                yield node
        case ast.Constant(int() | float() as number):
            if (is_hashed or is_sought) and abs(number) >= _LEAST_ID:
                yield node
        case ast.Call(ast.Name("timestamp" | "hour" | "weekday"), [time, _]):
            children = [time]
        case ast.Subscript(target, ast.Constant(str())):
            children = [target]
        case ast.ListComp() | ast.GeneratorExp():
            is_sought = True  # the items of a literal list may be ids, which the variable is compared with
        case ast.Call(ast.Name("hash")):
            is_hashed = True
        case ast.Compare(ops=ops):
            is_sought = any(isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn) for op in ops)
        case ast.BinOp():
            is_sought = False
    for child in children:
        yield from _telling(child, is_hashed, is_sought)


def _tells(value: Any) -> bool:
    """Of a key or a value in a mapping."""
    return not re.fullmatch(r"-?[0-9]{1,3}(\.[0-9]+)?|True|False", str(value))
