"""Keeps `--clean-cache` and the runs that share its folder apart. Buckets have no locks, so a lease is an empty file.

Each side writes its own lease before it looks for the other's, so at least one of them sees the other. A cleaner that
sees a run gives up, and a run that sees a cleaner waits.
"""

import errno
import hashlib
import os
import re
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tfrebuild.storage.local import FileInfo, Storage, is_url

# The name says who holds a lease, so that a listing tells everything.
_LEASE = re.compile(r"(?P<kind>run|cleaner)-(?P<holder>\w+)-(?P<machine>\w+)-(?P<process>[0-9]+)")
# Only its age can show that a process on another machine has died.
_SECONDS_VALID = {"run": 7 * 24 * 3600, "cleaner": 600}
_WAIT_SECONDS = 0.5
_NOWHERE = "submitted"


@dataclass(frozen=True)
class Leases:
    storage: Storage
    cache: str

    @property
    def folder(self) -> str:
        return f"{self.cache}/.leases"

    @contextmanager
    def using(self, run: str, outlives_process: bool) -> Iterator[None]:
        """Around a run. A job that `outlives_process` keeps its lease until its commit releases it."""
        path = self._path("run", run, _NOWHERE if outlives_process else _this_machine())
        try:
            try:
                while self._others("cleaner", self._take(path)):
                    time.sleep(_WAIT_SECONDS)
            except OSError as error:
                # A run that may only read the cache can still use its parts.
                if error.errno not in (errno.EACCES, errno.EROFS):
                    raise
            yield
        finally:
            if not outlives_process:
                with suppress(OSError):  # then it ends with this process
                    self._drop(path)

    def release(self, run: str) -> None:
        with suppress(OSError):
            for file, lease in self._listed():
                if lease["holder"] == run:
                    self._drop(file.path)

    @contextmanager
    def cleaning(self) -> Iterator[Callable[[], object] | None]:
        """Gives a function that renews the lease, or None if a run is using the folder."""
        path = self._path("cleaner", uuid.uuid4().hex, _this_machine())
        try:
            yield None if self._others("run", self._take(path)) else lambda: self._take(path)
        finally:
            self._drop(path)

    def _path(self, kind: str, holder: str, machine: str) -> str:
        return f"{self.folder}/{kind}-{holder}-{machine}-{os.getpid()}"

    def _take(self, path: str) -> int:
        """Returns the time by the store's clock, which is the one that dates all leases."""
        while True:
            with suppress(FileNotFoundError):  # another run has just removed the empty folder
                self.storage.write(path, b"")
            if file := self.storage.stat(path):
                return file.modified

    def _drop(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.storage.remove(path)
        if not is_url(path):
            with suppress(OSError):
                os.rmdir(self.folder)

    def _listed(self) -> list[tuple[FileInfo, re.Match[str]]]:
        files = self.storage.walk(self.folder)
        return [(file, lease) for file in files if (lease := _LEASE.fullmatch(file.path.rpartition("/")[2]))]

    def _others(self, kind: str, now: int) -> bool:
        """Whether a lease of this kind is held. Those of the dead are removed."""
        held = False
        for file, lease in self._listed():
            has_expired = now - file.modified > _SECONDS_VALID[lease["kind"]] * 10**9
            if has_expired or (lease["machine"] == _this_machine() and not _is_alive(int(lease["process"]))):
                self._drop(file.path)
            elif lease["kind"] == kind:
                held = True
        return held


def _this_machine() -> str:
    """Containers may share a host's name, and yet not see each other's processes."""
    marks = [socket.gethostname()]
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        marks += [boot.read(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def _is_alive(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
