"""Parses an expression with Python's parser, and refuses whatever the language does not have. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from keyword import iskeyword

from tfrebuild.core import limits
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.expressions.functions import FUNCTIONS
from tfrebuild.core.expressions.paths import feature_names, leaves_of, with_paths
from tfrebuild.core.expressions.values import Unfit

ORIGINS = ("_split", "_source", "_file")

_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""", re.DOTALL)
_ALLOWED = (
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.UAdd, ast.IfExp, ast.Compare, ast.cmpop),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.Subscript, ast.Slice, ast.List, ast.Tuple, ast.Set, ast.Constant, ast.Name, ast.Load, ast.Call),
    *(ast.Attribute, ast.ListComp, ast.GeneratorExp, ast.comprehension, ast.Store),
)


@dataclass(frozen=True)
class Expression:
    where: str  # the config key, for messages
    text: str
    tree: ast.expr
    names: tuple[str, ...]  # of the features that it reads
    of_json: frozenset[str] = frozenset()  # those of them that have Arrow's `json` type
    map_keys: frozenset[str] = frozenset()  # and those that are the keys of an Arrow map

    @property
    def origins(self) -> set[str]:
        return {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}.intersection(ORIGINS)

    @property
    def leaves(self) -> list[str]:
        """The features that it reads as fields of a whole nested value, of which a record may have none."""
        return feature_names(node for node in ast.walk(self.tree) if isinstance(node, ast.Dict))

    @property
    def named(self) -> list[str]:
        """The features that it names one by one, even if it reads the whole value too."""
        nodes = list(ast.walk(self.tree))
        fields = {id(leaf) for node in nodes if isinstance(node, ast.Dict) for leaf in node.values}
        found = {node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in fields}
        return [name for name in self.names if name in found]

    @property
    def holds_text(self) -> bool:
        """Whether it has a text literal, or makes text with `str`."""
        return any(
            isinstance(node.value, str) if isinstance(node, ast.Constant) else getattr(node, "id", None) == "str"
            for node in ast.walk(self.tree)
        )

    def compared_with(self, name: str) -> set[str]:
        """The text literals that this name is compared with."""
        texts = set()
        for node in ast.walk(self.tree):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            if any(isinstance(side, ast.Name) and side.id == name for side in sides):
                literals = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
                texts |= {literal for literal in literals if isinstance(literal, str)}
        return texts

    def error(self, problem: str) -> ConfigError:
        return _error(self.where, self.text, problem)


def _error(where: str, text: str, problem: str) -> ConfigError:
    return ConfigError(f"{where}: {problem}\n  in: {text if len(text) < 200 else text[:200] + '...'}")


def parse(text: str, where: str, features: Collection[str] = (), current: Collection[str] | None = None) -> Expression:
    """A text that is exactly the name of one of `features`, or of a nested value, needs no backticks.

    A nested value is made of the `current` features, if some of the others are gone or yet to come.
    """
    current = features if current is None else current
    is_name = text in features or leaves_of(text, current)
    written = ast.Name(text, ast.Load()) if is_name else _checked_tree(text, where, features)
    try:
        tree = with_paths(written, current)
    except Unfit as error:
        raise _error(where, text, f"{error}.") from None
    names = tuple(name for name in feature_names([tree]) if name not in ORIGINS or (is_name and name in features))
    return Expression(where, text, tree, names)


def _checked_tree(text: str, where: str, features: Collection[str]) -> ast.expr:
    if len(text) > limits.EXPRESSION_LENGTH:
        raise _error(where, text, f"the expression passes the limit of {limits.EXPRESSION_LENGTH:,} characters.")
    too_deep = _error(where, text, f"the expression passes the limit of {limits.EXPRESSION_DEPTH} levels of nesting.")
    try:
        tree = syntax_tree(text)
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError) as error:
        problem = getattr(error, "msg", str(error))
        if "too many nested" in problem:
            raise too_deep from None
        _require_backticks(text, where, features)
        problem = "write == to compare" if "instead of '='" in problem else problem.rstrip(".?")
        raise _error(where, text, f"{problem}. Use Python's syntax, with odd names in backticks.") from None

    names: dict[str, None] = {}
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.EXPRESSION_DEPTH:
            raise too_deep
        if problem := _refusal(node):
            _require_backticks(text, where, features)
            raise _error(where, text, problem)
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            children = [*([node.func.value] if isinstance(node.func, ast.Attribute) else []), *node.args]
            children += [keyword.value for keyword in node.keywords]
        elif isinstance(node, ast.Name):
            names[node.id] = None
        pending += [(child, depth + 1) for child in reversed(children)]
    read = tuple(name for name in names if name not in ORIGINS)
    if unknown := [name for name in read if name not in features]:
        _require_backticks(text, where, [odd for odd in features if any(name in odd for name in unknown)])
    return tree


def syntax_tree(text: str) -> ast.expr:
    """Of any Python expression, which may have names in backticks."""
    odd_names: dict[str, str] = {}
    stem = "name" + "_" * (1 + max(map(len, re.findall("_+", text)), default=0))

    def stand_in(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        key = f"{stem}{len(odd_names)}"
        odd_names[key] = match[1]
        return f" {key} "

    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(f"({_QUOTED.sub(stand_in, text)}\n)", mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = odd_names.get(node.id, node.id)
        elif isinstance(node, ast.Attribute):
            node.attr = odd_names.get(node.attr, node.attr)
    return tree


def written_name(name: str) -> str:
    """A feature's name as an expression needs it."""
    return name if name.isidentifier() and not iskeyword(name) else f"`{name}`"


def _require_backticks(text: str, where: str, features: Iterable[str]) -> None:
    """For an expression that is wrong anyway: `image/height` without them is a division."""
    bare = _QUOTED.sub(" ", text)
    for name in sorted((name for name in features if name in bare), key=len, reverse=True):
        is_odd = re.search(r"[^\W\d]", name) and not name.isidentifier()
        if is_odd and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", bare):
            raise _error(where, text, f"the name {name!r} goes in backticks: `{name}`.")


def _refusal(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute):
            name, known, what = node.func.attr, [name for name, row in FUNCTIONS.items() if row.method], "method"
        else:
            name = getattr(node.func, "id", "?")
            known = list(FUNCTIONS)
            what = "function"
        if name not in known:
            return f"there is no {what} {name!r}. {nearest(name, known, what + 's')}"
        named = [keyword.arg for keyword in node.keywords]
        if named and not (named == ["default"] and FUNCTIONS[name].reads_text):
            return "arguments cannot be passed by name."
        return None
    if isinstance(node, ast.Constant) and node.value is ...:
        return "`...` stands for a value that the manifest leaves out, with its column. Use the config itself."
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and (len(node.generators) > 1 or node.generators[0].is_async):
        return "a comprehension has one `for`. Put one inside another: `any(any(... for x in row) for row in rows)`."
    if isinstance(node, ast.BitAnd | ast.BitOr | ast.Invert):
        return "write `and`, `or` and `not` instead of &, | and ~."
    if isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str | bytes | None):
        return f"{node.value!r} is not a value that expressions have."
    if not isinstance(node, _ALLOWED):
        return (
            f"expressions do not have this syntax ({type(node).__name__}). Use {{python: file.py:function}} for more."
        )
    return None
