"""What the functions of one file have used in this process.

A function may keep what it read, so a use counts for all its later results, until its module is loaded anew.
"""

import os
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tfrebuild.core.expressions.python.uses import (
    MOST_IN_A_FOLDER,
    Uses,
    condensed,
    digest_of,
    is_covered,
    outdated,
    path_of,
)
from tfrebuild.storage.local import Storage

_MOST_MADE = 16  # a function that makes more files makes them for its records


@dataclass(eq=False)
class Journal:
    """What they write themselves is no input of theirs, but for a file that they make once and then read.

    That is a download or a default, which a later run finds in place, and which the user may edit.
    """

    written: Sequence[str]  # by the run
    code: set[str] = field(default_factory=set)  # the source files that they can import
    executed: set[str] = field(default_factory=set)  # the source files that were imported under watch
    _uses: Uses = field(default_factory=dict)
    _condense_at: int = MOST_IN_A_FOLDER
    _writes: Counter[str] = field(default_factory=Counter)  # by absolute path
    _temporary: set[str] = field(default_factory=set)  # the files and folders that `tempfile` made
    _writable: dict[str, object] = field(default_factory=dict)  # the stamps of files that are opened to be changed
    _read_back: dict[str, int] = field(default_factory=dict)  # files of their own, with the thread that read each
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def uses(self) -> Uses:
        with self._lock:
            return dict(self._uses)

    def is_outdated(self, written: Sequence[str]) -> bool:
        """As a run begins, when whatever has changed is the user's doing."""
        with self._lock:
            self.written = written
            self._writable = {path: _stamp(path) for path in self._writable}
            return any(outdated(self._uses, written))

    def settle(self) -> None:
        """After a batch of calls, when it shows which files this thread has changed, and which it has left."""
        with self._lock:
            for path in [path for path, then in self._writable.items() if _stamp(path) != then]:
                self.wrote(path, times=2)
            for path in [path for path, thread in self._read_back.items() if thread == threading.get_ident()]:
                del self._read_back[path]
                if len(self._writes) <= _MOST_MADE and os.path.isfile(path):
                    self._uses[path] = digest_of(path, self.written)
                    self._writable[path] = _stamp(path)

    def knows(self, path: str, reads_only: bool) -> bool:
        """Whether opening this file can add nothing. It is quick, since a function may open one for each record."""
        if reads_only:
            return is_covered(path, self._uses)
        return path in self._writable or self._writes[os.path.abspath(path)] > 1

    def used(self, use: str) -> None:
        with self._lock:
            if is_covered(use, self._uses):
                return
            path = PurePosixPath(os.path.abspath(path_of(use)))
            if not self._temporary.isdisjoint(map(str, (path, *path.parents))):
                return
            if writes := self._writes[str(path)]:
                if writes == 1 and use == path_of(use):
                    self._read_back[use] = threading.get_ident()
                return
            self._uses[use] = digest_of(use, self.written)
            if len(self._uses) > self._condense_at:
                self._uses = condensed(self._uses, self.written)
                self._condense_at = 2 * len(self._uses) + MOST_IN_A_FOLDER

    def may_write(self, path: str) -> None:
        with self._lock:
            if self._writes[os.path.abspath(path)] < 2 and path not in self._writable:
                self._writable[path] = _stamp(path)

    def wrote(self, path: str, times: int = 1) -> None:
        with self._lock:
            self._forget(path)
            self._writes[os.path.abspath(path)] += times

    def removed(self, path: str) -> None:
        with self._lock:
            self._forget(path)
            self._writes.pop(os.path.abspath(path), None)
            self._temporary.discard(os.path.abspath(path))

    def made_temporary(self, path: str) -> None:
        with self._lock:
            self._temporary.add(os.path.abspath(path))

    def _forget(self, path: str) -> None:
        for spelling in (path, os.path.abspath(path), os.path.relpath(path)):
            for notes in (self._uses, self._writable, self._read_back):
                notes.pop(spelling, None)


def _stamp(path: str) -> object:
    """An empty file is as good as none, since opening a file to append to it makes one."""
    try:
        file = Storage().stat(path)
    except OSError:
        return None
    return file.stamp if file and file.size else None
