"""Files on the local disk. `tfrebuild.storage.remote` extends this to object stores."""

import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import IO, Any

from tfrebuild.storage.held import HeldFolder, is_held
from tfrebuild.storage.zips import Archive, archive_in

REQUESTS_AT_ONCE = 64  # to an object store, where a small request is nearly all waiting
_OPEN_ARCHIVES = 16
_SEEN_SECONDS = 1
_archives_seen: dict[str, tuple[float, "FileInfo | None"]] = {}  # until when each is taken to be as it was
_opening_archive = threading.RLock()


@dataclass(frozen=True)
class FileInfo:
    path: str
    size: int
    modified: int  # nanoseconds since 1970
    version: str = ""  # of an object: its generation or ETag
    status: str = ""  # of a local file: what shows a change that kept its size and time

    @classmethod
    def of(cls, path: str, found: os.stat_result) -> "FileInfo":
        # Setting a file's time, or moving it into place, leaves the two times apart. Mounted buckets always give
        # the same for both, and their inodes differ from one mount to the next.
        status = "" if found.st_ctime_ns == found.st_mtime_ns else f"{found.st_ino}-{found.st_ctime_ns}"
        return cls(path, found.st_size, found.st_mtime_ns, status=status)

    @property
    def stamp(self) -> tuple[int, str | int, str]:
        """It differs whenever the content does."""
        return self.size, self.version or self.modified, self.status


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]*://", path) is not None


def is_on_disk(path: str) -> bool:
    """Whether other code than a `Storage` can open it."""
    return not is_url(path) and not archive_in(path)


def absolute(path: str, folder: str) -> str:
    if is_url(path) or is_held(path):
        return path.rstrip("/")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def real(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def real_paths(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """For each file, its real path, and where it is itself if it is a link. Each folder is resolved once."""
    real_folder = cache(real)
    for path in paths:
        if is_url(path):
            yield path, path
            continue
        folder, name = os.path.split(path)
        itself = os.path.join(real_folder(folder), name)
        yield real(itself) if os.path.islink(itself) else itself, itself


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def flush(path: str) -> None:
    """Waits until a local file or folder is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def drop_from_cache(path: str, start: int, stop: int) -> None:
    """Advice only: these bytes of a file will not be read again."""
    if hasattr(os, "posix_fadvise") and not is_url(path):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class _Opener:
    """What decides whether an archive that is open can serve again. A forked process needs its own."""

    file: FileInfo
    process: int
    storage: "Storage" = field(compare=False)


@lru_cache(_OPEN_ARCHIVES)
def _archive(opener: _Opener) -> Archive:
    return Archive(opener.file.path, opener.storage.open(opener.file.path))


def _member_info(archive: Archive, path: str) -> FileInfo | None:
    member = archive.members.get(path)
    return FileInfo(path, member.file_size, 0, f"{member.CRC:08x}") if member else None


class Storage:
    held: HeldFolder | None = None  # where the files that came from memory are
    on_workers: Callable[..., list[Any] | None] | None = None  # at a cluster's launcher; see core/formats/shares.py

    def _on_disk(self, path: str) -> str:
        return f"{self.held.path}/{path}" if self.held and is_held(path) else path

    def archive(self, path: str) -> Archive | None:
        """The zip archive that this path leads into."""
        if (name := archive_in(path)) is None:
            return None
        with _opening_archive:
            # A request for each member would double the time that a bucket takes.
            if not is_url(name) or time.monotonic() > _archives_seen.get(name, (0, None))[0]:
                _archives_seen[name] = time.monotonic() + _SEEN_SECONDS, self.stat(name)
            file = _archives_seen[name][1]
            return _archive(_Opener(file, os.getpid(), self)) if file else None

    def stat(self, path: str) -> FileInfo | None:
        """None unless `path` is a file."""
        if archive := self.archive(path):
            return _member_info(archive, path)
        try:
            found = os.stat(self._on_disk(path))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        # The name of a held file changes with its content, and its time says nothing.
        return FileInfo(path, found.st_size, 0) if is_held(path) else FileInfo.of(path, found)

    def is_folder(self, path: str) -> bool:
        if archive := self.archive(f"{path}/"):
            return path in archive.folders
        return os.path.isdir(self._on_disk(path))

    def walk(self, folder: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[FileInfo]:
        """The files below `folder`, in no order. It may skip folders that `enter` refuses. A dead link has size -1."""
        if archive := self.archive(f"{folder}/"):
            yield from filter(None, (_member_info(archive, path) for path in archive.below(folder, enter)))
            return
        pending = [(folder, frozenset({real(folder)}))]
        while pending:
            current, ancestors = pending.pop()
            with os.scandir(self._on_disk(current)) as entries:
                for entry in entries:
                    path = os.path.join(current, entry.name)
                    if not entry.is_dir():
                        yield self.stat(path) or FileInfo(path, -1, 0)
                    elif enter(path) and (target := real(path)) not in ancestors:
                        pending.append((path, ancestors | {target}))

    def unfinished(self, folder: str) -> list[str]:
        """The paths below `folder` of uploads that were begun and never ended. `remove` drops them with the folder."""
        return []

    def open(self, path: str) -> Any:
        """A seekable binary file with `readinto`."""
        if archive := self.archive(path):
            return archive.open(path)
        return open(self._on_disk(path), "rb", buffering=0)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            with open(path, "wb") as file:
                yield file
        except OSError as error:
            error.filename = error.filename or path
            raise

    def read(self, path: str, most: int = -1) -> bytes:
        if archive := self.archive(path):
            return archive.read(path, most)
        # A whole file needs no buffer, and setting one up takes two more system calls.
        with open(self._on_disk(path), "rb", buffering=0 if most < 0 else -1) as file:
            return file.read(most)

    def write(self, path: str, data: bytes) -> None:
        with self.create(path) as file:
            file.write(data)

    def rename(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)

    def remove(self, path: str) -> None:
        """Removes a file or a whole folder, if it is there."""
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.unlink(path)
