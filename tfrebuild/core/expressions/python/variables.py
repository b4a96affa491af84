"""The environment variables that a function's code names. Python does not report them, so the source is searched."""

import ast
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tfrebuild.core.config.hidden import slow_digest


def variable_digests(sources: Iterable[str | bytes]) -> dict[str, str]:
    """By `$NAME`. A value may well be a secret, such as a salt."""
    names = sorted({name for source in sources for name in _names_read(source)})
    return {f"${name}": slow_digest(ascii(os.environ.get(name)), name) for name in names}


def _names_read(source: str | bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # importing it says so
        for node in ast.walk(ast.parse(source)):
            match node:
                case (
                    ast.Subscript(reader, ast.Constant(str(name)), ast.Load())
                    | ast.Call(reader, [ast.Constant(str(name)), *_])
                    | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [reader])
                ):
                    if ast.unparse(reader).endswith(("environ", "environ.get", "getenv")):
                        yield name
