"""What a step has while it runs: somewhere to leave bulk data, counters, and word of when to stop."""

import os
import pickle
import shutil
import threading
import uuid
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.native import _native
from tfrebuild.storage.local import flush

_SMALL = 1024


class Cancelled(Exception):
    """The step's result is no longer wanted."""


@dataclass(frozen=True, slots=True)
class Ref:
    """Bulk data that travels inside a message, or lies in a local spill file."""

    form: str  # a NumPy dtype, `placements` or `pickle`
    size: int
    inline: bytes | None = None
    path: str = ""
    offset: int = 0

    def get(self) -> Any:
        data: Any = self.inline
        if data is None:
            data = np.empty(self.size, np.uint8)
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                if file.readinto(data) != self.size:
                    raise OSError(0, "a spill file was cut short", self.path)
        if self.form == "pickle":
            return pickle.loads(data)
        return np.frombuffer(data, _native.PLACEMENT if self.form == "placements" else self.form)

    def mapped(self) -> Any:
        if self.inline is not None:
            return self.inline
        return _native.MappedFile(os.fsencode(self.path), self.offset, self.size, read_ahead=True)


class Workspace:
    """Without a spill folder, bulk data goes through the runner's own shuffle."""

    def __init__(self, spill: str | None = None) -> None:
        self.spill = spill
        self.counters: Counter[str] = Counter()
        self.stopped = False
        self.failed_unit = float("inf")  # later units need not be surveyed
        self.cache: dict[str, Any] = {}  # for what lasts as long as the run
        self._flusher = ThreadPoolExecutor(1)
        self._flushes: list[Future[None]] = []
        self._lock = threading.Lock()
        self._thread = threading.local()

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self.counters[name] += amount

    def check(self, unit: int = -1) -> None:
        if self.stopped or unit > self.failed_unit:
            raise Cancelled

    def flush_soon(self, path: str) -> None:
        """Has the disk take a finished shard while its worker writes the next. `wait_for_flushes` must follow."""
        with self._lock:
            self._flushes.append(self._flusher.submit(flush, path))

    def wait_for_flushes(self) -> None:
        while self._flushes:
            self._flushes.pop().result()

    def release(self) -> None:
        """Unmaps the inputs and removes the spill, once no step needs them."""
        self.cache.clear()
        if self.spill:
            shutil.rmtree(self.spill, ignore_errors=True)

    def put(self, value: Any) -> Ref:
        if isinstance(value, np.ndarray) and value.ndim == 1:
            form = "placements" if value.dtype.names else value.dtype.str
            return self._store(form, np.ascontiguousarray(value).view(np.uint8).data)
        return self._store("pickle", memoryview(pickle.dumps(value, protocol=5)))

    def adopt(self, ref: Ref) -> Ref:
        """Moves data that arrived in a message out of memory."""
        return ref if ref.inline is None else self._store(ref.form, memoryview(ref.inline))

    def _store(self, form: str, data: memoryview) -> Ref:
        if self.spill is None or len(data) < _SMALL:
            return Ref(form, len(data), bytes(data))
        # One file a thread, since appends to one file wait for each other.
        path = vars(self._thread).setdefault("path", os.path.join(self.spill, uuid.uuid4().hex))
        try:
            with open(path, "ab") as file:
                offset = file.tell()
                file.write(data)
        except OSError as error:
            error.filename = path
            raise
        return Ref(form, len(data), None, path, offset)
