"""Writes a large local file past the page cache, which saves the kernel a copy and keeps the disk busy."""

import errno
import fcntl
import mmap
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

_BLOCK_BYTES = 4 << 20
_DIRECT = getattr(os, "O_DIRECT", 0)


def _new_block() -> Any:
    """O_DIRECT wants memory that starts at a page. Huge pages reach the disk in two pieces, and not a thousand."""
    memory = mmap.mmap(-1, _BLOCK_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has them, and not every build
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class DirectWriter:
    """One block fills while the one before is written. Where O_DIRECT is refused, these are ordinary writes."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._block = _new_block()
        self._spare = _new_block()
        self._fill = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> "DirectWriter":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._thread.shutdown()
        if failure is None:
            if self._writing:
                self._writing.result()
                self._set_direct(False)  # the end is no whole block
            self._write_whole(self._block[: self._fill])

    def write(self, data: Any) -> None:
        rest = np.frombuffer(data, np.uint8)
        while count := min(len(rest), _BLOCK_BYTES - self._fill):
            self._block[self._fill : self._fill + count] = rest[:count]
            self._fill = self._fill + count
            rest = rest[count:]
            if self._fill == _BLOCK_BYTES:
                if self._writing:
                    self._writing.result()
                else:
                    self._set_direct(True)
                self._writing = self._thread.submit(self._write_whole, self._block)
                self._block, self._spare, self._fill = self._spare, self._block, 0

    def _write_whole(self, data: Any) -> None:
        while len(data):
            try:
                data = data[os.write(self._descriptor, data) :]
            except OSError as error:
                if error.errno != errno.EINVAL or not fcntl.fcntl(self._descriptor, fcntl.F_GETFL) & _DIRECT:
                    raise
                self._set_direct(False)

    def _set_direct(self, direct: bool) -> None:
        with suppress(OSError):
            flags = fcntl.fcntl(self._descriptor, fcntl.F_GETFL)
            fcntl.fcntl(self._descriptor, fcntl.F_SETFL, flags | _DIRECT if direct else flags & ~_DIRECT)
