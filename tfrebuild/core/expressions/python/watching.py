"""Sees, through Python's audit events, which files the user's functions use in this process."""

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import PurePosixPath
from types import FrameType
from typing import Any

from tfrebuild.core.expressions.python.journal import Journal
from tfrebuild.core.expressions.python.packages import is_installed, is_standard, package_of
from tfrebuild.core.expressions.python.uses import WRITE_AHEAD_LOG, code_in, names_in

_SYSTEM = ("/proc/", "/sys/", "/dev/")
_RUNNERS = ("tfrebuild", "apache_beam", "distributed", "loky")  # whose threads work beside a function
_SHARED_MEMORY = "/dev/shm/"  # which holds ordinary files


_watched: dict[int, Journal | None] = {}  # by thread; None while our own code runs inside a function's


@contextmanager
def watching(journal: Journal | None) -> Iterator[None]:
    """Around a function's code, or with None around ours inside that."""
    _install_hook()
    thread = threading.get_ident()
    is_inner = thread in _watched
    outer = _watched.get(thread)
    _watched[thread] = journal
    try:
        yield
    finally:
        _watched[thread] = None
        if journal:
            journal.settle()
        if is_inner:
            _watched[thread] = outer
        else:
            del _watched[thread]


@cache
def _install_hook() -> None:
    """A hook can never be removed, so a process that runs no function gets none."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _HANDLERS or not _watched:
        return
    for journal in _journals_of_thread():
        # The call itself must be the one to fail on a path that makes no sense.
        with watching(None), suppress(ValueError, TypeError, FileNotFoundError, PermissionError):
            _HANDLERS[event](journal, *arguments)


def _journals_of_thread() -> set[Journal]:
    """A function may hand work to threads of its own. Nothing says whose they are, so they count for all that run."""
    thread = threading.get_ident()
    if thread in _watched:
        return set(filter(None, [_watched[thread]]))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in _stack())
    if thread == threading.main_thread().ident or any(package in _RUNNERS for package in packages):
        return set()
    return set(filter(None, list(_watched.values())))


def _path(given: Any) -> str | None:
    """None for a descriptor, and for what holds no data of the user's."""
    if isinstance(given, int):
        return None
    path = str(PurePosixPath(os.fsdecode(given or ".")))
    whole = os.path.abspath(path) + "/"
    if whole.startswith(_SYSTEM) and not whole.startswith(_SHARED_MEMORY):
        return None
    return None if "/__pycache__/" in whole or is_standard(whole) else path


def _stack() -> Iterator[FrameType]:
    """From the frame that caused the event outwards."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    while frame:
        yield frame
        frame = frame.f_back


def _callers() -> Iterator[FrameType]:
    """As far as our frame that called the user's code."""
    return takewhile(lambda frame: not frame.f_globals.get("__name__", "").startswith("tfrebuild."), _stack())


def _is_by_importlib() -> bool:
    standard = takewhile(lambda frame: is_standard(frame.f_code.co_filename), _callers())
    return any(frame.f_globals.get("__name__", "").startswith("importlib") for frame in standard)


def _is_in_installed_import() -> bool:
    """What a package does as it loads would be seen only if nothing had imported it before."""
    modules = (frame.f_code.co_filename for frame in _callers() if frame.f_code.co_name == "<module>")
    return any(is_standard(path) or is_installed(path) for path in modules)


def _is_by_rmtree() -> bool:
    """It opens each folder by its bare name, and the event does not say where."""
    return any(frame.f_code.co_name == "rmtree" for frame in _callers())


def _on_open(journal: Journal, given: Any, mode: str | None, flags: int) -> None:
    if isinstance(given, int):
        return
    name = os.fsdecode(given)
    access = flags & os.O_ACCMODE
    replaces = flags & (os.O_TRUNC | os.O_EXCL)
    if name.endswith(".pyc") and "/__pycache__/" in name:
        # Python trusts bytecode whose source has the same size and time. Without it, it compiles the source.
        if access == os.O_RDONLY and not (is_standard(name) or is_installed(name)) and _is_by_importlib():
            raise OSError(errno.ESTALE, "bytecode may be older than its source", name)
        return
    if access != os.O_RDWR and not replaces and journal.knows(name, reads_only=access == os.O_RDONLY):
        return
    if (path := _path(name)) is None or _is_by_rmtree():
        return
    if replaces:
        journal.wrote(path)
        return
    if access != os.O_RDONLY:
        journal.may_write(path)
    is_code = is_installed(path) and (path.endswith(".py") or _is_by_importlib() or _is_in_installed_import())
    if access != os.O_WRONLY and not is_code:
        journal.used(path)


def _on_listing(journal: Journal, given: Any) -> None:
    if (path := _path(given)) and not (_is_by_importlib() or _is_in_installed_import()):
        journal.used(names_in(path))


def _on_exec(journal: Journal, code: Any) -> None:
    path = code.co_filename
    if not path.endswith(".py") or is_standard(path):
        return
    if not is_installed(path):
        journal.executed.add(path)
        return
    # The source shows every import of a package, but for one whose name is computed.
    importer = next((frame for frame in _callers() if not is_standard(frame.f_code.co_filename)), None)
    if importer and not is_installed(importer.f_code.co_filename) and (package := package_of(path)):
        journal.used(code_in(package))


def _on_database(journal: Journal, given: Any) -> None:
    name = os.fsdecode(given)
    name = name.removeprefix("file:").partition("?")[0] if name.startswith("file:") else name
    if name not in ("", ":memory:") and (path := _path(name)):
        for file in (path, path + WRITE_AHEAD_LOG):
            journal.may_write(file)
            journal.used(file)


def _on_library(journal: Journal, given: Any) -> None:
    if given and (path := _path(given)) and "/" in os.fsdecode(given) and not is_installed(path):
        journal.used(path)


def _on_rename(journal: Journal, source: Any, target: Any, *folders: int) -> None:
    if (old := _path(source)) and (new := _path(target)):
        journal.removed(old)
        journal.wrote(new)


def _on_remove(journal: Journal, given: Any, folder: int) -> None:
    if folder < 0 and (path := _path(given)):
        journal.removed(path)


def _on_mkdir(journal: Journal, given: Any, mode: int, folder: int) -> None:
    if folder < 0 and (path := _path(given)) and not os.path.exists(path):
        journal.wrote(path)


def _on_temporary(journal: Journal, given: Any) -> None:
    journal.made_temporary(os.fsdecode(given))


_HANDLERS: dict[str, Any] = {
    "open": _on_open,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "exec": _on_exec,
    "sqlite3.connect": _on_database,
    "ctypes.dlopen": _on_library,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "os.rmdir": _on_remove,
    "os.mkdir": _on_mkdir,
    "tempfile.mkstemp": _on_temporary,
    "tempfile.mkdtemp": _on_temporary,
}
