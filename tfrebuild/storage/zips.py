"""A zip archive as a folder. Its members are read where they are, and no name of one ever reaches the disk."""

import errno
import io
import os
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

from tfrebuild.exceptions import DataError

_ARCHIVE = re.compile(r".*?\.zip(?=/)", re.IGNORECASE | re.DOTALL)
_HELD_BYTES = 64 << 20  # A member up to this size is inflated once, since going back in it starts afresh.


def archive_in(path: str) -> str | None:
    """The part of the path that may be an archive, by its name, if more follows."""
    found = _ARCHIVE.match(path) if ".zip/" in path.lower() else None
    return found[0] if found else None


def is_zip(path: str) -> bool:
    return path.lower().endswith(".zip")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path} is damaged, or no whole zip archive ({error}).\nRestore it.") from None
    except (NotImplementedError, RuntimeError) as error:  # another method of compression, or a password
        raise DataError(f"{path} cannot be read from its archive ({error}).\nUnpack it, and read the folder.") from None


class _Member(io.RawIOBase):
    def __init__(self, path: str, file: IO[bytes]) -> None:
        self._path = path
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _reading(self._path):
            return self._file.seek(offset, whence)

    def readinto(self, target: Any) -> int:
        room = memoryview(target).cast("B")
        with _reading(self._path):
            data = self._file.read(len(room))
        room[: len(data)] = data
        return len(data)


class Archive:
    """Its members have paths below its own."""

    def __init__(self, path: str, file: IO[bytes]) -> None:
        self.path = path
        self.members: dict[str, zipfile.ZipInfo] = {}
        with _reading(path):
            self._zip = zipfile.ZipFile(file)
            file.seek(0)
            starts_with_member = file.read(4) == b"PK\x03\x04"
        if starts_with_member and min((member.header_offset for member in self._zip.infolist()), default=0):
            raise DataError(
                f"{path} is several zip archives joined, of which only the last can be read.\nKeep them apart."
            )
        for member in self._zip.infolist():
            name = member.filename.replace("\\", "/")  # as some tools on Windows write it
            if name.endswith("/"):
                continue
            inside = path + posixpath.normpath(f"/{name.lstrip('/')}")
            if self.members.setdefault(inside, member) is not member:
                raise DataError(f"{path} holds {name!r} twice.\nPack it again, with one of the two.")

    @cached_property
    def folders(self) -> set[str]:
        found = {self.path}
        for folder in map(posixpath.dirname, self.members):
            while folder not in found:
                found.add(folder)
                folder = posixpath.dirname(folder)
        return found

    def below(self, folder: str, enter: Callable[[str], bool]) -> Iterator[str]:
        """The members in this folder, and in those below it that `enter` accepts."""
        entered = {folder}
        for each in sorted(self.folders):
            if posixpath.dirname(each) in entered and enter(each):
                entered.add(each)
        return (path for path in self.members if posixpath.dirname(path) in entered)

    def open(self, path: str) -> Any:
        if self._member(path).file_size <= _HELD_BYTES:
            return io.BytesIO(self.read(path, -1))
        with _reading(path):
            return _Member(path, self._zip.open(self._member(path)))

    def read(self, path: str, most: int) -> bytes:
        """`zipfile` inflates no more than the size that the archive lists, which is what the limits go by."""
        member = self._member(path)
        with _reading(path), self._zip.open(member) as file:
            return file.read(member.file_size + 1 if most < 0 else most)

    def _member(self, path: str) -> zipfile.ZipInfo:
        if path not in self.members:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return self.members[path]
