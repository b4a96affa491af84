"""A file's uncompressed bytes, read forwards."""

from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
from zlib_ng import zlib_ng

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.storage.local import Storage

WINDOW_BITS = {"gzip": 31, "zlib": 15}
DEFLATE_LEVEL = 4  # the fastest whose files stay within a tenth of zlib's default
_INPUT_BYTES = 128 << 10
_OUTPUT_BYTES = 1 << 20
_TRAILER_BYTES = 16  # the last block of a stream, its checksum and its size may be zeros


class Stream:
    fault: str | None = None  # why the bytes ended early, once they have
    saw_end_marker = False  # despite a fault: only the checksum behind the marker was wrong

    def __init__(self, storage: Storage, file: InputFile) -> None:
        self._file = storage.open(file.path)
        self.position = 0
        self.stored_bytes_read = 0

    def close(self) -> None:
        self._file.close()

    def seek(self, position: int) -> None:
        if position != self.position:
            self._file.seek(position)
            self.position = position

    def fill(self, target: Any) -> int:
        """Reads until `target` is full or the bytes end."""
        view = memoryview(target)
        filled = 0
        while filled < len(view) and (count := self._read(view[filled:])):
            filled += count
        self.position += filled
        return filled

    def _read(self, view: memoryview) -> int:
        count = int(self._file.readinto(view))
        self.stored_bytes_read += count
        return count


class _Inflated(Stream):
    """gzip members or zlib streams, one after another."""

    def __init__(self, storage: Storage, file: InputFile) -> None:
        super().__init__(storage, file)
        self._name = file.compression
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._inflater = zlib_ng.decompressobj(WINDOW_BITS[self._name])
        self._input = b""
        self._zeros = 0  # that were read, and that nothing has followed yet
        self._output = memoryview(b"")
        self._ended = False
        self.position = 0

    def seek(self, position: int) -> None:
        if position < self.position:
            self._rewind()
        scratch = memoryview(bytearray(min(position - self.position, _OUTPUT_BYTES)))
        while self.position < position and self.fill(scratch[: position - self.position]):
            pass

    def _read(self, view: memoryview) -> int:
        while not self._output and not self._ended:
            self._output = memoryview(self._inflate())
        count = min(len(view), len(self._output))
        view[:count] = self._output[:count]
        self._output = self._output[count:]
        return count

    def stored_size_of(self, size: int) -> int:
        """How many stored bytes give the first `size`. Nothing more can be read afterwards."""
        while size > 0 and not self._ended:
            size -= len(self._inflate(min(size, _OUTPUT_BYTES)))
        return int(self._file.tell()) - len(self._input) - self._zeros

    def _next_input(self) -> bytes:
        """An unfinished download may end in zeros, which would inflate to text that was never there."""
        while data := self._file.read(_INPUT_BYTES):
            self.stored_bytes_read += len(data)
            kept = data.rstrip(b"\0")
            held = self._zeros if kept else 0
            self._zeros += len(data) - len(kept) - held
            if kept:
                return bytes(held) + bytes(kept)
        last = bytes(min(self._zeros, _TRAILER_BYTES))
        self._zeros = 0
        trial = self._inflater.copy()
        with suppress(zlib_ng.error):
            trial.decompress(last)
        return last if trial.eof else b""

    def _inflate(self, most: int = _OUTPUT_BYTES) -> bytes:
        if not self._input:
            self._input = self._next_input()
        exhausted = not self._input
        if self._inflater.eof:
            self._ended = exhausted
            self._input = self._input.lstrip(b"\0")  # block devices and tapes pad with zeros
            if not self._input:
                return b""
            self._inflater = zlib_ng.decompressobj(WINDOW_BITS[self._name])
        before = self._inflater.copy()
        try:
            output: bytes = self._inflater.decompress(self._input, most)
        except zlib_ng.error as error:
            self._end(f"the {self._name} stream is corrupt ({str(error).rpartition(': ')[2]})")
            self.saw_end_marker = str(error).endswith(("incorrect data check", "incorrect length check"))
            output, used = _salvage(before, self._input)
            self._input = self._input[used:]
            return output
        self._input = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
        if exhausted and not output and not self._inflater.eof:
            self._end(f"the {self._name} stream is truncated: it has no end marker")
        return output

    def _end(self, fault: str) -> None:
        self._ended = True
        self.fault = fault


class _Zstd(Stream):
    """It only goes forwards."""

    def __init__(self, storage: Storage, file: InputFile) -> None:
        super().__init__(storage, file)
        self._path = file.path
        self._unpacked = pa.CompressedInputStream(pa.PythonFile(self._file, "r"), "zstd")

    def seek(self, position: int) -> None:
        scratch = memoryview(bytearray(min(position - self.position, _OUTPUT_BYTES)))
        while self.position < position and self.fill(scratch[: position - self.position]):
            pass

    def _read(self, view: memoryview) -> int:
        if self.fault:
            return 0
        try:  # Arrow discards all that a failing call produced, so each asks for little
            count = int(self._unpacked.readinto(view[: 16 << 10]))
        except OSError as error:
            if error.errno is not None:
                raise
            if "too much memory" in str(error):
                raise DataError(
                    f"{self._path} was compressed with a window too long to read here, as `zstd --long` does.\n"
                    "Unpack it with `zstd -d --long=31`."
                ) from None
            self.fault = f"the zstd stream is corrupt or truncated ({error})"
            count = 0
        self.stored_bytes_read = self._file.tell()
        return count


def _salvage(inflater: Any, data: bytes) -> tuple[bytes, int]:
    """What inflates before the error, and from how many bytes. zlib discards all that a failing call produced."""
    pieces = []
    with suppress(zlib_ng.error):
        for at in range(len(data)):
            pieces.append(inflater.decompress(data[at : at + 1]))
    return b"".join(pieces), len(pieces)


def likely_size(storage: Storage, file: InputFile, intact: int) -> int:
    """Of a compressed file's contents, if all of it had the ratio of the first `intact` bytes."""
    with closing(_Inflated(storage, file)) as stream:
        return intact * file.size // max(1, stream.stored_size_of(intact)) if intact else file.size


def compression_of(head: bytes) -> str:
    """Of a file that is text or a tar inside, and so cannot begin like these by chance."""
    is_zstd = head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18"  # or a frame that zstd skips
    if head.startswith(b"\x1f\x8b"):
        return "gzip"
    return "zstd" if is_zstd else "none"


def open_stream(storage: Storage, file: InputFile) -> Stream:
    return {"none": Stream, "zstd": _Zstd}.get(file.compression, _Inflated)(storage, file)
