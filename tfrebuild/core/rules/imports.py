"""The user's own modules that a function's file imports, since a change in one of them changes the function."""

import ast
import glob
import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tfrebuild.storage.local import Storage

_loaded: dict[str, str | None] = {}  # by this process: the digest of each file
_folders: set[str] = set()  # of all the files that this process ever loaded
_added_roots: dict[str, list[str]] = {}  # the folders that each function's file has put on `sys.path`


@contextmanager
def noting_roots(path: str) -> Iterator[None]:
    """Around the loading of a file, which may add folders of its own modules to `sys.path`."""
    before = set(sys.path)
    yield
    added = (os.path.abspath(folder) for folder in sys.path if folder not in before)
    _added_roots[path] = list(dict.fromkeys([*_added_roots.get(path, ()), *added]))


def import_roots(path: str) -> list[str]:
    """The file's folder, each one above it up to the one that holds its package, and those that it adds itself."""
    roots = [folder := os.path.dirname(path)]
    while os.path.isfile(f"{folder}/__init__.py") and folder != os.path.dirname(folder):
        roots.append(folder := os.path.dirname(folder))
    return roots + _added_roots.get(path, [])


def imported_beside(path: str, source: str) -> dict[str, str]:
    """The digest of each, by its path. They are looked for beside the file, and beside the package that it is in."""
    roots = import_roots(path)
    found: dict[str, str] = {}
    pending = [(path, source.encode())]
    while pending:
        for each in _candidates(*pending.pop(), roots):
            if each != path and each not in found and "-packages/" not in each and os.path.isfile(each):
                code = Storage().read(each)
                found[each] = hashlib.sha256(code).hexdigest()
                pending.append((each, code))
    return found


def _candidates(path: str, code: bytes, roots: list[str]) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):  # importing it says so, if it is ever imported
        return
    for node in nodes:
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            match node.args:
                case [ast.Constant(str(name)), *_]:
                    node = ast.Import([ast.alias(name)])
                case _:  # the name is computed, so it can be any module here
                    yield from sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/*.py"))
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        starts = [os.path.normpath(os.path.join(path, *[".."] * level))] if level else roots
        for alias in node.names:
            names = f"{package}.{alias.name}".strip(".").split(".")
            for stem in (os.path.join(start, *names[: end + 1]) for start in starts for end in range(len(names))):
                yield from (f"{stem}.py", f"{stem}/__init__.py")


def forget_outdated(digests: dict[str, str | None]) -> None:
    """Makes this process import these files again if an earlier run in it saw other code under one of their names."""
    folders = {os.path.basename(path): os.path.dirname(path) for path in digests if not path.endswith("__init__.py")}
    same_names = [path for path in _loaded if path in digests or os.path.basename(path) in folders]
    if any(digests.get(path) != _loaded[path] for path in same_names):
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") in _loaded:
                del sys.modules[name]
        importlib.invalidate_caches()
        _loaded.clear()
    _loaded.update(digests)
    _folders.update(folders.values())
    # The folder of an earlier function is still on the path, and would win if it has a module of the same name.
    others = _folders.intersection(sys.path).difference(folders.values())
    if rivals := {other for other in others for name in folders if os.path.isfile(f"{other}/{name}")}:
        sys.path[:] = sorted([*sys.path, *sorted(set(folders.values()) - set(sys.path))], key=rivals.__contains__)
