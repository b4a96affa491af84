"""Rewrites fields and comprehensions in terms of the features that nested values are opened into.

`messages[0].role` becomes an item of the feature `messages/role`, and `messages` alone a dict of all its features.
"""

import ast
import copy
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from tfrebuild.core.expressions.values import Unfit

_VARIABLE = "\0"  # begins the name of a comprehension's variable, which no feature can then be taken for


class ItemOfList(ast.Subscript):
    """A field follows it, so it indexes a list, even one that the first records make look like one text."""


def leaves_of(name: str, features: Collection[str]) -> list[str]:
    """The features that a nested value of this name is opened into. A feature of that very name comes first."""
    return [] if name in features else sorted(each for each in features if each.startswith(f"{name}/"))


def with_paths(tree: ast.expr, features: Collection[str]) -> ast.expr:
    """In the result, a comprehension runs over a tuple: the whole list, and then each field of it that is used."""
    return _Scope(features, {}).resolved(tree)


def feature_names(trees: Iterable[ast.AST]) -> list[str]:
    """Of trees that `with_paths` gave, in the order in which they are written."""
    names = []
    for node in trees:
        if isinstance(node, ast.Name) and not node.id.startswith(_VARIABLE):
            names.append(node.id)
        children = list(ast.iter_child_nodes(node))
        is_function_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        names += feature_names(children[1:] if is_function_call else children)
    return list(dict.fromkeys(names))


@dataclass
class _Variable:
    stem: str
    paths: list[str] = field(default_factory=lambda: [""])

    def named(self, path: str) -> ast.Name:
        if path not in self.paths:
            self.paths.append(path)
        return ast.Name(self.stem + path, ast.Load())


@dataclass(frozen=True)
class _Scope:
    features: Collection[str]
    variables: dict[str, _Variable]
    depth: int = 0

    def resolved(self, node: ast.expr, path: str = "") -> ast.expr:
        """The field of the node's value at this path, such as `/function/name`."""
        match node:
            case ast.Name(name) if name in self.variables:
                return self.variables[name].named(path)
            case ast.Name(name):
                return self._feature(name + path)
            case ast.Attribute(target, name) | ast.Subscript(target, ast.Constant(str(name))):
                return self.resolved(target, f"/{name}{path}")
            case ast.Subscript(target, index):
                form = ItemOfList if path else ast.Subscript
                return form(self.resolved(target, path), self.resolved(index), ast.Load())
            case ast.ListComp(element, [loop]) | ast.GeneratorExp(element, [loop]):
                return self._comprehension(element, loop, path)
            case ast.BoolOp(ast.Or(), [items, ast.List([])]):  # an absent list is an empty one already
                return self.resolved(items, path)
            case _ if path:
                raise Unfit(f"only a nested feature, or an item of one, has a field such as {path.split('/')[1]!r}")
            case ast.Call(ast.Name("any" | "all") as function, [items]):
                return ast.Call(function, [self.resolved(_truths(items))], [])
            case ast.Call(function, arguments, keywords):
                function = self._with_children(function) if isinstance(function, ast.Attribute) else function
                keywords = [ast.keyword(each.arg, self.resolved(each.value)) for each in keywords]
                return ast.Call(function, list(map(self.resolved, arguments)), keywords)
        return self._with_children(node)

    def _with_children(self, node: ast.expr) -> ast.expr:
        node = copy.copy(node)
        for name, child in ast.iter_fields(node):
            if isinstance(child, ast.expr):
                setattr(node, name, self.resolved(child))
            elif isinstance(child, list) and child and isinstance(child[0], ast.expr):
                setattr(node, name, list(map(self.resolved, child)))
        return node

    def _feature(self, name: str) -> ast.expr:
        leaves = leaves_of(name, self.features)
        if not leaves:
            return ast.Name(name, ast.Load())
        paths: list[ast.expr | None] = [ast.Constant(leaf.removeprefix(f"{name}/")) for leaf in leaves]
        return ast.Dict(paths, [ast.Name(leaf, ast.Load()) for leaf in leaves])

    def _comprehension(self, element: ast.expr, loop: ast.comprehension, path: str) -> ast.expr:
        if not isinstance(loop.target, ast.Name):
            raise Unfit("a comprehension takes one name after `for`")
        variable = _Variable(f"{_VARIABLE}{self.depth}")
        inside = _Scope(self.features, self.variables | {loop.target.id: variable}, self.depth + 1)
        element = inside.resolved(element, path)
        conditions = list(map(inside.resolved, loop.ifs))
        names = ast.Tuple([variable.named(each) for each in variable.paths], ast.Load())
        lists = ast.Tuple([self.resolved(loop.iter, each) for each in variable.paths], ast.Load())
        return ast.ListComp(element, [ast.comprehension(names, lists, conditions, 0)])


def _truths(items: ast.expr) -> ast.expr:
    """A comprehension that says of each item whether it is true."""
    if not isinstance(items, ast.ListComp | ast.GeneratorExp):
        item = ast.Name("item", ast.Load())
        items = ast.ListComp(item, [ast.comprehension(item, items, [], 0)])
    return ast.ListComp(ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), items.elt)), items.generators)
