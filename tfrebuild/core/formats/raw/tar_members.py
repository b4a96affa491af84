"""Reads the members of a tar as samples. Nothing is ever unpacked to the disk."""

import io
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.streams import Stream

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)  # as the `webdataset` package splits it
_ZEROS = bytes(tarfile.BLOCKSIZE)


class CutShort(Exception):
    """The rest of the tar cannot be read, for the reason that the message gives."""


@dataclass
class Sample:
    key: str
    start: int  # of its first header
    end: int = 0
    size: int = 0
    members: dict[str, bytes | None] = field(default_factory=dict)  # by extension; None if it was not read
    fault: str | None = None


class Forwards(io.RawIOBase):
    """A stream as a file, for a reader that never goes back further than its buffer."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        return self._stream.fill(target)

    def tell(self) -> int:
        return self._stream.position

    def seek(self, position: int, whence: int = 0) -> int:
        self._stream.seek(position + self._stream.position * whence)
        return self._stream.position


class _Header(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the end of the archive, and reads a long name of any size."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_Header":
        if len(buf) < tarfile.BLOCKSIZE:
            raise CutShort("the tar is truncated: it has no end marker")
        try:
            header = super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if buf == _ZEROS:
                raise
            raise CutShort(f"this is no tar, or a header in it is corrupt ({error})") from None
        if header.size < 0 or (not header.isreg() and header.size > limits.ROW_BYTES):
            raise CutShort("a header in the tar is corrupt (its size is impossible)")
        return header


def _members(file: Any) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """It goes on behind an end marker, since tars may have been joined."""
    while True:
        try:
            with tarfile.open(fileobj=file, mode="r:", tarinfo=_Header, encoding="utf-8") as tar:
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]
                    yield tar, member
        except tarfile.TarError as error:
            raise CutShort(f"the tar is truncated or corrupt ({error})") from None
        while (ahead := file.peek(tarfile.BLOCKSIZE)[: tarfile.BLOCKSIZE]) and not ahead.strip(b"\0"):
            file.read(len(ahead))
        if not ahead:
            return


def samples_in(path: str, file: Any, wanted: Callable[[str], bool], unnamed: list[str]) -> Iterator[Sample]:
    """Members in a row that share a key are a sample. Those whose names have no key or no extension go to `unnamed`."""
    sample = None
    for tar, member in _members(file):
        name = _NAME.fullmatch(member.name.removeprefix("./"))
        if member.isdir() or not name:
            unnamed += [] if member.isdir() else [member.name]
            continue
        if sample is None or sample.key != name[1]:
            if sample:
                yield sample
            sample = Sample(name[1], member.offset)
        sample.end, sample.size, extension = tar.offset, sample.size + member.size, name[2].lower()
        if sample.size > limits.MEMBER_BYTES:
            raise DataError(
                f"{path}: the member {member.name!r} takes its sample past the limit "
                f"of {limits.MEMBER_BYTES:,} bytes.\n"
                "Cut it into smaller ones."
            )
        if not member.isreg():
            sample.fault = f"the member {member.name!r} is a link or a device, and holds no data"
        elif extension in sample.members or extension == "__key__":
            sample.fault = f"the member {member.name!r} is there twice"
        elif not _is_text(member.name):
            sample.fault = f"the name {member.name!r} is not UTF-8 text"
        else:
            sample.members[extension] = _read(tar, member) if wanted(extension) else None
    if sample:
        yield sample


def _is_text(name: str) -> bool:
    return name.isascii() or not re.search("[\udc80-\udcff]", name)


def _read(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    try:
        content = tar.extractfile(member)
        assert content is not None
        return content.read()
    except tarfile.TarError:
        raise CutShort(f"the tar is truncated inside {member.name!r}") from None
