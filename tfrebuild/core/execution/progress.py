"""Counters, and word of when work is no longer wanted."""

import threading
from collections import Counter

from tfrebuild.core.execution.elements import Rank


class Cancelled(Exception):
    """The result is no longer wanted."""


class Progress:
    """Shared by the threads of one run."""

    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.stopped = False
        self._failed: Rank | None = None
        self._lock = threading.Lock()

    def count(self, name: str, amount: int) -> None:
        with self._lock:
            self.counters[name] += amount

    def failed_at(self, rank: Rank) -> None:
        with self._lock:
            self._failed = min(rank, self._failed or rank)

    def check(self, rank: Rank | None = None) -> None:
        """Work that ranks after a failure could only fail later, so it is not needed."""
        if self.stopped or (rank and self._failed and rank > self._failed):
            raise Cancelled
