"""The user's own Python function: finding it, taking it along to workers, and reporting its exceptions."""

import hashlib
import importlib
import importlib.util
import inspect
import linecache
import os
import sys
import threading
import traceback
import types
import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from tfrebuild.core.config.base import Function
from tfrebuild.core.errors import ConfigError, listed, nearest
from tfrebuild.core.expressions.python.imports import (
    forget_modules,
    forget_outdated,
    imported_anywhere,
    imported_beside,
    noting_roots,
)
from tfrebuild.core.expressions.python.journal import Journal
from tfrebuild.core.expressions.python.models import is_handler
from tfrebuild.core.expressions.python.packages import is_standard, package_of
from tfrebuild.core.expressions.python.uses import Uses, code_in, digest_of, merged_uses, text_digest, tree_digest
from tfrebuild.core.expressions.python.variables import variable_digests
from tfrebuild.core.expressions.python.watching import watching
from tfrebuild.storage.local import Storage, is_url

_BEFORE_USER = ("tfrebuild.", "importlib", "functools")
_loading = threading.RLock()


def user_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_BEFORE_USER):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@dataclass
class _Process:
    """What this process has loaded. It may outlive a run, as a notebook or a worker does."""

    journals: dict[str, Journal] = field(default_factory=dict)  # by the function's file
    digests: dict[str, str | None] = field(default_factory=dict)  # of the code and the `depends`, when they were loaded
    packages: dict[str, str] = field(default_factory=dict)  # likewise, by where they are installed
    checked: set[str] = field(default_factory=set)  # the `finding` of each function that was loaded

    def refresh(self, function: "UserFunction") -> None:
        """Forgets the user's modules if they may hold something that has changed since."""
        if function.finding in self.checked:
            return
        upgraded = [path for path, digest in function.packages if self.packages.get(path, digest) != digest]
        if kept := forget_modules(upgraded) if upgraded else ():
            raise ConfigError(f"{listed(sorted(kept))} changed after this process imported it.\nStart Python again.")
        self.packages.update(function.packages)
        edited = any(self.digests.get(path, digest) != digest for path, digest in function.digests.items())
        if upgraded or edited or any(each.is_outdated(function.written) for each in self.journals.values()):
            forget_modules({path for each in self.journals.values() for path in each.executed})
            self.journals = {}
            self.digests = {}
        # Nobody saw what a module read if the user's own program imported it.
        watched = {path for each in self.journals.values() for path in each.executed}
        if unwatched := {path for path in function.code - watched if not package_of(path)}:
            forget_modules(unwatched)
        self.digests |= function.digests
        self.checked.add(function.finding)


_process = _Process()


class _Loaded(NamedTuple):
    function: Callable[..., Any]
    journal: Journal
    journals: dict[str, Journal]  # of all the files that were loaded with it


@dataclass(frozen=True)
class UserFunction:
    name: str
    function: Callable[..., Any] | None = None  # if it was given as such
    module: str | None = None  # if it is imported by name
    path: str | None = None
    source: str | None = None  # travels with the job, so that workers need no file
    # Each of these has paths with their digests.
    imported: tuple[tuple[str, str], ...] = ()  # the modules beside it that it imports, which travel too
    elsewhere: tuple[tuple[str, str], ...] = ()  # the other modules that are not installed
    packages: tuple[tuple[str, str], ...] = ()
    depends: tuple[tuple[str, str], ...] = ()
    variables: tuple[tuple[str, str], ...] = ()  # of the environment, by `$NAME`
    written: tuple[str, ...] = ()  # the folders that the run fills
    finding: str = field(default="", compare=False, repr=False)  # tells a process that a new run has begun

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @classmethod
    def find(cls, given: Function, where: str, storage: Storage, written: tuple[str, ...]) -> "UserFunction":
        depends = tuple((path, _digest_of_declared(path, where, storage, written)) for path in given.depends or ())
        if callable(given.python):
            return cls(getattr(given.python, "__name__", "the function"), given.python, depends=depends)
        location, _, name = given.python.rpartition(":")
        try:
            if location.endswith(".py"):
                found = cls(name, path=location, source=importlib.util.decode_source(storage.read(location)))
            else:
                found = cls._in_module(location, name)
            found = replace(found, depends=depends, written=written)
            found._with_imported().load()
            found = found._with_imported()  # loading it has shown the folders that it adds to `sys.path`
            found.load()
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{where}: cannot load {location}:\n{user_traceback(error)}") from None
        return found

    def _with_imported(self) -> "UserFunction":
        if not self.path or not self.source:
            return replace(self, finding=uuid.uuid4().hex)
        beside = {} if is_url(self.path) else imported_beside(self.path, self.source)
        # The packages above a module run before it does.
        source = f"{self.source}\nimport {self.module}" if self.module else self.source
        with _loading:
            forget_outdated(dict(beside))  # so that no module of an earlier function answers for one of these names
            modules, packages = imported_anywhere(self.path, source)
        return replace(
            self,
            imported=tuple(sorted(beside.items())),
            elsewhere=tuple((path, digest_of(path, ())) for path in sorted(modules - beside.keys())),
            packages=tuple((path, digest_of(code_in(path), ())) for path in sorted(packages)),
            variables=tuple(variable_digests([self.source, *map(Storage().read, beside)]).items()),
            finding=uuid.uuid4().hex,
        )

    @classmethod
    def _in_module(cls, module: str, name: str) -> "UserFunction":
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # as `python -m` would have it
        spec = importlib.util.find_spec(module) if module not in sys.modules else None
        path = (spec.origin if spec else getattr(importlib.import_module(module), "__file__", None)) or ""
        if not path.endswith(".py") or is_standard(path):
            return cls(name, module=module)
        return cls(name, module=module, path=path, source=importlib.util.decode_source(Storage().read(path)))

    @property
    def digests(self) -> dict[str, str | None]:
        """Of all that is known before it runs. None stands for code that cannot be seen."""
        packages = {code_in(path): digest for path, digest in self.packages}
        return {**self._travelling, **dict(self.elsewhere), **packages, **dict(self.depends), **dict(self.variables)}

    @property
    def _travelling(self) -> dict[str, str | None]:
        source = None if self.source is None else hashlib.sha256(self.source.encode()).hexdigest()
        return {self.path or self.name: source, **dict(self.imported)}

    @property
    def code(self) -> set[str]:
        """The files of its own module and of those that it imports, without installed packages."""
        paths = {path for path, _ in (*self.imported, *self.elsewhere)}
        return paths | {self.path} if self.path else paths

    def uses(self) -> Uses:
        """What else it has used in this process so far. A module that it shares may keep what another function read."""
        if self.function is not None:
            return {}
        loaded = self._loaded
        with _loading:
            sharing = [each for each in loaded.journals.values() if not each.code.isdisjoint(loaded.journal.code)]
            known = {*self.digests, *(path for each in sharing for path in each.code)}
        return {use: digest for use, digest in merged_uses(each.uses() for each in sharing).items() if use not in known}

    def watched(self) -> AbstractContextManager[None]:
        """Around a batch of calls. A callable from Python always counts as changed, so it needs no watching."""
        return nullcontext() if self.function is not None else watching(self._loaded.journal)

    def load(self) -> Callable[..., Any]:
        if self.function is not None:
            return self.function
        with _loading:
            forget_outdated(self._travelling if self.module else dict(self.imported))
        return self._loaded.function

    @cached_property
    def _loaded(self) -> _Loaded:
        with _loading:
            _process.refresh(self)
            journals = _process.journals
            journal = journals.setdefault(self.path or self.name, Journal(self.written))
            journal.code.update(self.code or [self.name])
            with watching(journal):
                module = self._module()
        function: Any = getattr(module, self.name, None)
        if not (callable(function) or is_handler(function)):
            known = [name for name, value in vars(module).items() if inspect.isfunction(value)]
            raise ConfigError(
                f"{self.path or self.module} has no function {self.name!r}. {nearest(self.name, known, 'functions')}"
            )
        return _Loaded(function, journal, journals)

    def _module(self) -> types.ModuleType:
        if self.module:
            try:
                return importlib.import_module(self.module)
            except ModuleNotFoundError:
                if self.source is None:
                    raise
        path = self.path or ""
        source = self.source or ""
        name = f"user_rules_{hashlib.sha256(repr((path, source, self.imported)).encode()).hexdigest()[:16]}"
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


def _digest_of_declared(path: str, where: str, storage: Storage, written: Sequence[str]) -> str:
    if file := storage.stat(path):
        return text_digest(file.stamp) if is_url(path) else digest_of(path, written)
    if storage.is_folder(path):
        return tree_digest(path, storage, written)
    raise ConfigError(
        f"{where}.depends: there is no file or folder {path}.\n"
        "Check the path; in a config it is relative to the config file."
    )
