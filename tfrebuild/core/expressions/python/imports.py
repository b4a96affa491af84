"""The modules that a function's file imports, since a change in one of them changes the function."""

import ast
import glob
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

from tfrebuild.core.expressions.python.packages import package_of
from tfrebuild.storage.local import Storage, is_within

_IMPORTERS = ("import_module", "__import__")
_loaded: dict[str, str | None] = {}  # by this process: the digest of each file
_folders: set[str] = set()  # of all the files that this process ever loaded
_added_roots: dict[str, list[str]] = {}  # the folders that each function's file has put on `sys.path`


@contextmanager
def noting_roots(path: str) -> Iterator[None]:
    """Around the loading of a file, which may add folders of its own modules to `sys.path`."""
    before = set(sys.path)
    _folders.add(os.path.dirname(path))
    yield
    added = (os.path.abspath(folder) for folder in sys.path if folder not in before)
    _added_roots[path] = list(dict.fromkeys([*_added_roots.get(path, ()), *added]))


def import_roots(path: str) -> list[str]:
    """The file's folder, each one above it up to the one that holds its package, and those that it adds itself."""
    folder = os.path.dirname(path)
    roots = [folder]
    while os.path.isfile(f"{folder}/__init__.py") and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
        roots.append(folder)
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


class Imported(NamedTuple):
    modules: set[str]  # the files of those that no distribution installed
    packages: set[str]  # the top-level folders or files of the others


def imported_anywhere(path: str, source: str) -> Imported:
    """What this process would import for any import in the source, also one that runs late or is done already."""
    beside = import_roots(path)
    found = Imported(set(), set())
    pending = [(path, source.encode())]
    while pending:
        importer, code = pending.pop()
        roots = list(beside)
        for name in {each.names[0] for each in _imports(code) if each.names and not each.level}:
            for location in _locations(name):
                if package := package_of(location):
                    found.packages.add(package)
                else:
                    roots.append(os.path.dirname(location))
        for each in _candidates(importer, code, list(dict.fromkeys(roots))):
            for module in (each, *(each.removesuffix(".py") + suffix for suffix in EXTENSION_SUFFIXES)):
                if module != path and module not in found.modules and os.path.isfile(module) and not package_of(module):
                    found.modules.add(module)
                    if module == each:
                        pending.append((module, Storage().read(module)))
    return found


def _locations(name: str) -> list[str]:
    """The folders or the file of a top-level module. Parts and manifests know tfrebuild's own code already."""
    if name in sys.stdlib_module_names or name in ("tfrebuild", "__main__"):
        return []
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    locations = spec.submodule_search_locations or ([spec.origin] if spec.origin and spec.has_location else [])
    return [os.path.abspath(location) for location in locations]


class _Import(NamedTuple):
    names: list[str]  # the parts of the dotted name; none if it is computed
    level: int = 0  # of a relative import


@lru_cache(maxsize=1024)
def _imports(code: bytes) -> list[_Import]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):  # importing it says so, if it is ever imported
        return []
    found: list[_Import] = []
    for node in nodes:
        match node:
            case ast.Import(aliases):
                found += [_Import(alias.name.split(".")) for alias in aliases]
            case ast.ImportFrom(package, aliases, level):
                found += [_Import(f"{package or ''}.{alias.name}".strip(".").split("."), level) for alias in aliases]
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), arguments) if called in _IMPORTERS:
                match arguments:
                    case [ast.Constant(str(name)), *_]:
                        found.append(_Import(name.strip(".").split("."), len(name) - len(name.lstrip("."))))
                    case _:
                        found.append(_Import([]))
    if _Import([]) in found:  # any text in the file may be the name
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        found += [_Import(text.split(".")) for text in texts if all(map(str.isidentifier, text.split(".")))]
    return found


def _candidates(path: str, code: bytes, roots: list[str]) -> Iterator[str]:
    for names, level in _imports(code):
        if not names:  # it can be any module here
            yield from sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/*.py"))
        starts = [os.path.normpath(os.path.join(path, *[".."] * level))] if level else roots
        for stem in (os.path.join(start, *names[: end + 1]) for start in starts for end in range(len(names))):
            yield from (f"{stem}.py", f"{stem}/__init__.py")


def forget_modules(paths: Collection[str]) -> set[str]:
    """Makes this process import these files or packages again. Returns those that it cannot, for their native code."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    loaded = {name: file for name, file in files.items() if isinstance(file, str) and name != "__main__"}
    native = {name.partition(".")[0] for name, file in loaded.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    folders = tuple(f"{path}/" for path in paths)
    kept: set[str] = set()
    for name, file in loaded.items():
        if not f"{file}/".startswith(folders):
            continue
        if name.partition(".")[0] in native:
            kept.update(path for path in paths if is_within(file, path))
            continue
        # `from package import module` would find the old one there.
        package, _, attribute = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return kept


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
