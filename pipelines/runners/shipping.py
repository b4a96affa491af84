"""Pickles tasks together with the user's own modules that they need, since a worker has only installed ones."""

import hashlib
import importlib.abc
import importlib.machinery
import importlib.util
import io
import linecache
import os
import pickle
import sys
import sysconfig
import threading
import types
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle

from tfrebuild.core.engine.execution.tasks import Task
from tfrebuild.core.expressions.python.imports import forget_outdated, import_roots, imported_beside
from tfrebuild.core.expressions.python.loading import UserFunction
from tfrebuild.storage.local import Storage, is_url

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


class _Pickler(cloudpickle.Pickler):
    """Notes the user's files among all that it pickles."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.paths: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, UserFunction) and value.path and not is_url(value.path):
            self._note(value.path)
        elif isinstance(value, types.FunctionType | type | types.ModuleType):
            module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
            if module and module.__name__.partition(".")[0] != "tfrebuild":
                self._note(getattr(module, "__file__", None) or "")
        return super().reducer_override(value)

    def _note(self, path: str) -> None:
        is_users_code = path.endswith(".py") and not path.startswith(_INSTALLED) and "-packages/" not in path
        if is_users_code and os.path.isfile(path):
            self.paths.add(path)


class _SentModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """It is asked last, so a module that the worker has itself wins."""

    def __init__(self) -> None:
        self._roots: list[str] = []
        self._sources: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def add(self, roots: list[str], sources: dict[str, bytes]) -> None:
        with self._lock:
            # A worker may outlive a job, and the user may edit a module before the next one.
            forget_outdated({path: hashlib.sha256(code).hexdigest() for path, code in sources.items()})
            self._sources |= sources
            self._roots = list(dict.fromkeys([*roots, *self._roots]))
            if sources and self not in sys.meta_path:
                sys.meta_path.append(self)

    def _path_of(self, name: str) -> str | None:
        stems = (os.path.join(root, *name.split(".")) for root in self._roots)
        paths = (path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py"))
        return next((path for path in paths if path in self._sources), None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if found := self._path_of(name):
            within: list[str] | None = [] if found.endswith("/__init__.py") else None
            return importlib.util.spec_from_file_location(name, found, loader=self, submodule_search_locations=within)
        folders = tuple(os.path.join(root, *name.split("."), "") for root in self._roots)
        if any(each.startswith(folders) for each in self._sources):  # a package without `__init__.py`
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        path = module.__file__ or ""
        lines = importlib.util.decode_source(self._sources[path]).splitlines(keepends=True)
        linecache.cache[path] = len(self._sources[path]), None, lines, path  # for tracebacks
        exec(compile(self._sources[path], path, "exec"), vars(module))


_sent_modules = _SentModules()


def pack(value: object) -> bytes:
    """For `unpack` on a worker."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    roots = list[str]()
    paths = set(pickler.paths)
    storage = Storage()
    for path in sorted(pickler.paths):
        file_roots = import_roots(path)
        roots += [
            *file_roots,
            *(os.path.abspath(root) for root in sys.path if path.startswith(os.path.abspath(root) + os.sep)),
        ]
        for each in (path, *filter(os.path.isfile, (f"{root}/__init__.py" for root in file_roots))):
            paths |= {each, *imported_beside(each, importlib.util.decode_source(storage.read(each)))}
    return pickle.dumps((roots, {path: storage.read(path) for path in paths}, file.getvalue()))


def unpack(packed: bytes) -> Any:
    roots, sources, data = pickle.loads(packed)
    _sent_modules.add(roots, sources)
    return pickle.loads(data)


@dataclass
class PackedTask:
    """A task that any pickler can carry, and that is opened only where it runs."""

    packed: bytes

    @cached_property
    def _task(self) -> Task:
        task: Task = unpack(self.packed)
        return task

    def __call__(self, *arguments: Any) -> Any:
        return self._task(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedTask, (self.packed,)
