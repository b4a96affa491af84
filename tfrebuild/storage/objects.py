"""An object as a file: read in ranges, or written in parts."""

import io
import os
from collections.abc import Callable
from typing import Any

from tfrebuild.storage.store import PART_BYTES

_LEAST_READ_BYTES = 64 << 10
_MOST_READ_AHEAD = 16 << 20
_PARTS_OF_ONE_SIZE = 2000  # S3 takes 10,000 parts, so they grow


class ObjectReader(io.RawIOBase):
    """Fetches what is asked for. Only a caller that keeps reading on gets more ahead of time, and so fewer requests."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: Callable[[], int]) -> None:
        self._fetch = fetch
        self._size = size
        self._held = memoryview(b"")
        self._position = self._held_from = self._reading_from = 0
        self._ends_with_held = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            offset += self._size()
        elif whence != os.SEEK_SET:
            offset += self._position
        self._position = offset
        return self._position

    def readinto(self, target: Any) -> int:
        room = whole = memoryview(target).cast("B")
        while room:
            at = self._position - self._held_from
            if not 0 <= at < len(self._held):
                if at == len(self._held) and self._ends_with_held:
                    break
                if at != len(self._held):
                    self._reading_from = self._position
                ahead = min(_MOST_READ_AHEAD, (self._position - self._reading_from) // 4)
                wanted = max(len(room), ahead, _LEAST_READ_BYTES)
                self._held = memoryview(self._fetch(self._position, self._position + wanted))
                self._held_from = self._position
                self._ends_with_held = len(self._held) < wanted
                at = 0
            count = min(len(room), len(self._held) - at)
            room[:count] = self._held[at : at + count]
            room = room[count:]
            self._position = self._position + count
        return len(whole) - len(room)


class ObjectWriter(io.RawIOBase):
    """Sends each part as it fills. What is left at the end stays in `unsent`."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self.unsent = bytearray()
        self.parts = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        self.unsent += view
        while len(self.unsent) >= (size := PART_BYTES << self.parts // _PARTS_OF_ONE_SIZE):
            self._send(bytes(memoryview(self.unsent)[:size]))
            del self.unsent[:size]
            self.parts += 1
        return view.nbytes
