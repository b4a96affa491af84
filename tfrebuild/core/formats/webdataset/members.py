"""Reads the members of a tar as samples. Nothing is ever unpacked to the disk."""

import io
import re
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, cast

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.streams import Stream

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)  # as the `webdataset` package splits it
_EXTENSION_FIELD = re.compile(rb"([0-9]{1,20}) [^=]+=")
_BLOCK_BYTES = 512
_TYPE_AT = 156  # in a header
_RECORD_BYTES = 10_240
_END_MARKER = bytes(_BLOCK_BYTES)
_MEMBERS_AT_ONCE = 1000  # A TarFile remembers every member that it has read, so a new one takes over.
_IMPOSSIBLE_SIZE = "a header in the tar is corrupt (its size is impossible)"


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


class _Rest:
    """What is left of a file, as a file of its own for `tarfile`.

    `tarfile` takes a missing or damaged header for the end of the archive, and reads a long name of any size.
    What it asks of the file shows both.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self.start = file.tell()
        self.reads_headers = True
        self._file = file
        self._last_header = b""

    def read(self, size: int) -> bytes:
        if not self.reads_headers:
            return self._file.read(size)
        if not 0 <= size <= limits.ROW_BYTES:
            raise CutShort(_IMPOSSIBLE_SIZE)
        is_extension = _announces_extension(self._last_header)
        self._last_header = self._file.read(size)
        if is_extension and not _is_sound_extension(self._last_header):
            raise CutShort("an extended header in the tar is truncated or corrupt")
        return self._last_header

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell() - self.start

    def seek(self, position: int) -> int:
        return self._file.seek(self.start + position) - self.start

    def require_end_marker(self) -> None:
        if len(self._last_header) < _BLOCK_BYTES:
            raise CutShort("the tar is truncated: it has no end marker")
        if self._last_header != _END_MARKER:
            raise CutShort("a header in the tar is corrupt")


def _announces_extension(header: bytes) -> bool:
    if header[_TYPE_AT : _TYPE_AT + 1] not in (tarfile.XHDTYPE, tarfile.XGLTYPE):
        return False
    try:
        tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _is_sound_extension(data: bytes) -> bool:
    """Whether each field has the length that it states. Before Python 3.11.10, `tarfile` does not look."""
    data = data.rstrip(b"\0")
    at = 0
    while start := _EXTENSION_FIELD.match(data, at):
        at += int(start[1])
        if at <= start.end() or data[at - 1 : at] != b"\n":
            return False
    return at == len(data)


def _stored_bytes(member: tarfile.TarInfo) -> int:
    """How many follow its headers, with the padding."""
    if member.isdir() or member.issym() or member.islnk() or member.isdev():
        return 0
    stretches: Any = member.sparse
    size: int = member.size if stretches is None else sum(length for _, length in stretches)
    return size + -size % _BLOCK_BYTES


def _is_padding(zeros: int, size: int, is_last: bool) -> bool:
    """An archive of this size ends in two empty blocks, and those that fill its last record. More were wiped."""
    larger = [1 << bits for bits in range(14, 21) if is_last]  # as `tar --blocking-factor` may have chosen
    filled = (record for record in (_RECORD_BYTES, *larger) if size % record == 0)
    return zeros < 2 * _BLOCK_BYTES + max(filled, default=_RECORD_BYTES if is_last else 1)


def _members(file: io.BufferedReader, is_whole: bool) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo, range]]:
    """Each with its place in the file. It goes on behind an end marker, since tars may have been joined."""
    archive_start = 0
    while True:
        rest = _Rest(file)
        try:
            with tarfile.open(fileobj=cast(IO[bytes], rest), mode="r:", encoding="utf-8") as tar:
                for _ in range(_MEMBERS_AT_ONCE):
                    rest.reads_headers = True
                    member = tar.next()
                    if member is None:
                        break
                    if member.size < 0 or (not member.isreg() and member.size > limits.ROW_BYTES):
                        raise CutShort(_IMPOSSIBLE_SIZE)
                    end = member.offset_data + _stored_bytes(member)
                    rest.reads_headers = False
                    yield tar, member, range(rest.start + member.offset, rest.start + end)
        except tarfile.TarError as error:
            raise CutShort(f"this is no tar, or it is truncated or corrupt ({error})") from None
        if member is not None:
            rest.seek(end)
            continue
        rest.require_end_marker()
        marker = file.tell() - _BLOCK_BYTES
        while (ahead := file.peek(_BLOCK_BYTES)[:_BLOCK_BYTES]) and not ahead.strip(b"\0"):
            file.read(len(ahead))
        if is_whole and not _is_padding(file.tell() - marker, file.tell() - archive_start, is_last=not ahead):
            raise CutShort(f"the tar has {file.tell() - marker:,} zero bytes where members should be")
        if not ahead:
            return
        archive_start = file.tell()


def samples_in(
    path: str, file: Any, wanted: Callable[[str], bool], unnamed: list[str], is_whole: bool = True
) -> Iterator[Sample]:
    """Members in a row that share a key are a sample. Those whose names have no key or no extension go to `unnamed`."""
    sample = None
    for tar, member, place in _members(file, is_whole):
        name = _NAME.fullmatch(member.name.removeprefix("./"))
        if member.isdir() or not name:
            unnamed += [] if member.isdir() else [member.name]
            continue
        if sample is None or sample.key != name[1]:
            if sample:
                yield sample
            sample = Sample(name[1], place.start)
        sample.end = place.stop
        sample.size += member.size
        extension = name[2].lower()
        if sample.size > limits.MEMBER_BYTES:
            raise DataError(
                f"{path}: the member {member.name!r} takes its sample past the limit "
                f"of {limits.MEMBER_BYTES:,} bytes.\n"
                "Cut it into smaller ones."
            )
        if not member.isreg():
            sample.fault = f"the member {member.name!r} is a link or a device, and holds no data"
            sample.fault += " (`tar --hard-dereference` stores it)" if member.islnk() else ""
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
