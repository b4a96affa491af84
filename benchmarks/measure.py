"""Times one process from its start through a `sync` of what it wrote, and watches its memory. Linux only."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    memory: int  # peak anonymous resident bytes, summed over the process and its children
    stdout: str


def anonymous_memory(process: int) -> int:
    with suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{process}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
        lists = Path(f"/proc/{process}/task").glob("*/children")
        return own + sum(anonymous_memory(int(child)) for path in lists for child in path.read_text().split())
    return 0


def warm(folder: Path) -> None:
    """Brings the files into the page cache."""
    buffer = bytearray(8 << 20)
    for path in folder.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(command: Sequence[str | Path]) -> Measured:
    os.sync()
    peak, ended = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ended.wait(_SAMPLE_SECONDS):
            peak = max(peak, anonymous_memory(process.pid))

    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
        threading.Thread(target=watch, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        ended.set()
        os.sync()
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{stderr.read()}")
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak, stdout.read())
