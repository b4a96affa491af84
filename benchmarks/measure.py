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
    largest: int  # the same, of any one process
    stdout: str


def anonymous_memory(process: int) -> list[int]:
    """Of the process and each of its descendants."""
    with suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{process}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
        children = (
            child for path in Path(f"/proc/{process}/task").glob("*/children") for child in path.read_text().split()
        )
        return [own, *(size for child in children for size in anonymous_memory(int(child)))]
    return [0]


def warm(folder: Path) -> None:
    """Brings the files into the page cache."""
    buffer = bytearray(8 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def evict(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(command: Sequence[str | Path]) -> Measured:
    os.sync()
    peak, largest, ended = 0, 0, threading.Event()

    def watch() -> None:
        nonlocal peak, largest
        while not ended.wait(_SAMPLE_SECONDS):
            sizes = anonymous_memory(process.pid)
            peak, largest = max(peak, sum(sizes)), max(largest, *sizes)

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
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak, largest, stdout.read())
