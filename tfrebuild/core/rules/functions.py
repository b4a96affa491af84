"""The user's own Python function: finding it, taking it along to workers, and reporting its exceptions."""

import hashlib
import importlib
import importlib.util
import inspect
import linecache
import os
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.rules.imports import forget_outdated, imported_beside, noting_roots
from tfrebuild.storage.local import Storage, is_url

_loading = threading.RLock()


def user_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("tfrebuild.", "importlib")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@dataclass(frozen=True)
class UserFunction:
    name: str
    function: Callable[..., Any] | None = None  # if it was given as such
    module: str | None = None  # if it is imported by name
    path: str | None = None
    source: str | None = None  # travels with the job, so that workers need no file
    imported: tuple[tuple[str, str], ...] = ()  # the path and the digest of each module beside it that it imports

    @classmethod
    def find(cls, reference: Any, where: str, storage: Storage) -> "UserFunction":
        if callable(reference):
            return cls(getattr(reference, "__name__", "the function"), reference)
        location, _, name = reference.rpartition(":")
        try:
            if location.endswith(".py"):
                found = cls(name, path=location, source=importlib.util.decode_source(storage.read(location)))
            else:
                found = cls._in_module(location, name)
            found._with_imported().load()
            found = found._with_imported()  # loading it has shown the folders that it adds to `sys.path`
            found.load()
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{where}: cannot load {location}:\n{user_traceback(error)}") from None
        return found

    def _with_imported(self) -> "UserFunction":
        if not self.path or not self.source or is_url(self.path):
            return self
        return replace(self, imported=tuple(sorted(imported_beside(self.path, self.source).items())))

    @classmethod
    def _in_module(cls, module: str, name: str) -> "UserFunction":
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # as `python -m` would have it
        path = getattr(importlib.import_module(module), "__file__", None) or ""
        if not path.endswith(".py") or path.startswith(sysconfig.get_path("stdlib") + os.sep + module.split(".")[0]):
            return cls(name, module=module)
        return cls(name, module=module, path=path, source=importlib.util.decode_source(Storage().read(path)))

    @property
    def digests(self) -> dict[str, str | None]:
        """By file. None stands for code that cannot be seen."""
        own = None if self.source is None else hashlib.sha256(self.source.encode()).hexdigest()
        return {self.path or self.name: own, **dict(self.imported)}

    def load(self) -> Callable[..., Any]:
        if self.function is not None:
            return self.function
        module = self._module()
        function = getattr(module, self.name, None)
        if not callable(function):
            known = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise ConfigError(
                f"{self.path or self.module} has no function {self.name!r}. {nearest(self.name, known, 'functions')}"
            )
        return function  # type: ignore[no-any-return]

    def _module(self) -> types.ModuleType:
        with _loading:
            forget_outdated(self.digests if self.module else dict(self.imported))
        if self.module:
            try:
                return importlib.import_module(self.module)
            except ModuleNotFoundError:
                if self.source is None:
                    raise
        path, source = self.path or "", self.source or ""
        name = f"user_rules_{hashlib.sha256(repr((path, source, self.imported)).encode()).hexdigest()[:16]}"
        with _loading:
            if name not in sys.modules:
                module = sys.modules[name] = types.ModuleType(name)
                module.__file__ = path
                linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
                if not is_url(path) and os.path.dirname(path) not in sys.path:
                    sys.path.append(os.path.dirname(path))  # for the modules beside it
                try:
                    with noting_roots(path):
                        exec(compile(source, path, "exec"), vars(module))
                except BaseException:
                    del sys.modules[name]
                    raise
            return sys.modules[name]

    def parameters(self) -> list[str]:
        """The names of the arguments that must be given."""
        try:
            parameters = inspect.signature(self.load()).parameters.values()
        except ValueError:
            return []
        return [
            p.name
            for p in parameters
            if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
