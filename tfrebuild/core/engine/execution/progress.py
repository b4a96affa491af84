"""Counters, and word of when work is no longer wanted."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from tfrebuild.core.engine.execution.elements import Rank
from tfrebuild.core.errors import RebuildError
from tfrebuild.storage.local import Storage, is_url

# Work that ranks before a failure may fail too, and the earliest error is the one to report. It gets this long.
_GRACE_SECONDS = 10
_LOOK_SECONDS = 0.2
_LOOK_SECONDS_IN_BUCKET = 2
_last_looks: dict[str, tuple[float, tuple[Rank, float] | None]] = {}  # by path: when, and what was there


class Cancelled(Exception):
    """The result is no longer wanted."""


@dataclass(frozen=True)
class Alarm:
    """A file by which a failing task tells those in other processes. It only saves time, so it may go unheard."""

    storage: Storage
    path: str

    def ring(self, rank: Rank) -> None:
        if (heard := self.heard()) is None or rank < heard[0]:
            with suppress(OSError, RebuildError):
                self.storage.write(self.path, json.dumps([rank, time.time()]).encode())

    def require_silent(self) -> None:
        """For a result without a failure. If a failed task passed when it was tried again, others' work is lost."""
        if self.storage.stat(self.path):
            raise RebuildError("a task failed once and then passed, and others had stopped by then.\nRun again.")

    def heard(self) -> tuple[Rank, float] | None:
        """The failure's rank and time."""
        looked, heard = _last_looks.get(self.path, (0, None))
        if time.time() - looked > (_LOOK_SECONDS_IN_BUCKET if is_url(self.path) else _LOOK_SECONDS):
            with suppress(OSError, RebuildError, ValueError):
                rank, when = json.loads(self.storage.read(self.path))
                heard = tuple(rank), when
            _last_looks[self.path] = time.time(), heard
        return heard


class Progress:
    """Shared by the threads of one run."""

    def __init__(self, alarm: Alarm | None = None) -> None:
        self.counters: Counter[str] = Counter()
        self.stopped = False
        self.alarm = alarm
        self._failed: tuple[Rank, float] | None = None
        self._lock = threading.Lock()

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self.counters[name] += amount

    def failed_at(self, rank: Rank) -> None:
        with self._lock:
            if self._failed and self._failed[0] <= rank:
                return
            self._failed = rank, time.time()
        if self.alarm:
            self.alarm.ring(rank)

    def check(self, rank: Rank | None = None) -> None:
        """Work without a rank goes on after a failure, because it may be what carries the failure to the end.

        So does the work that failed: if a runner tries it again, only its second result counts.
        """
        if self.stopped:
            raise Cancelled
        if rank is None:
            return
        failed = self._failed or (self.alarm and self.alarm.heard())
        if not failed:
            return
        failed_rank, failed_time = failed
        if rank > failed_rank or (rank < failed_rank and time.time() > failed_time + _GRACE_SECONDS):
            raise Cancelled
