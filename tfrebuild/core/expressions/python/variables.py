"""The environment variables that a function's code names. Python does not report them, so the source is searched."""

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tfrebuild.core.config.hidden import slow_digest

_READERS = ("environ", "environ.get", "getenv")
_OF_ENVIRONMENT = ("environ", "getenv", "expandvars")
_ALL = "ANY_VARIABLE"


def variable_digests(sources: Iterable[str | bytes]) -> dict[str, str]:
    """By `$NAME`, or `$ANY_VARIABLE` for all. A value may well be a secret, such as a salt."""
    names = sorted({name for source in sources for name in _names_read(source)})
    values = {name: sorted(os.environ.items()) if name == _ALL else os.environ.get(name) for name in names}
    return {f"${name}": slow_digest(ascii(value), name) for name, value in values.items()}


def _names_read(source: str | bytes) -> Iterator[str]:
    """Code that computes a name, or hands the environment on, may read any variable."""
    explained: set[ast.AST] = set()
    with suppress(SyntaxError, ValueError):  # importing it says so
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Subscript(changed, _, ast.Store() | ast.Del()) | ast.Expr(ast.Call(ast.Attribute(changed))):
                    explained.add(changed)
                case (
                    ast.Subscript(reader, ast.Constant(str(name)))
                    | ast.Call(reader, [ast.Constant(str(name)), *_])
                    | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [reader])
                ) if ast.unparse(reader).endswith(_READERS):
                    explained.update(ast.walk(reader))
                    yield name
                case ast.Name(word) | ast.Attribute(_, word) if word in _OF_ENVIRONMENT and node not in explained:
                    yield _ALL
