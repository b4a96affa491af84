"""A progress bar for each pass, on stderr and only on a terminal."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# Each pass: the counter of bytes done, and the counter of bytes to do.
_PASSES = {
    "Scanning": ("bytes_surveyed", "bytes_to_scan"),
    "Moving": ("bytes_moved", "bytes_to_move"),
    "Writing": ("bytes_written", "bytes_planned"),
}


@contextmanager
def progress_bars() -> Iterator[Callable[[Mapping[str, int]], None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda counters: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    bars = progress.Progress(
        "{task.description}", *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    tasks: dict[str, Any] = {}

    def update(counters: Mapping[str, int]) -> None:
        for name, (done, total) in _PASSES.items():
            if counters.get(total):
                if name not in tasks:
                    bars.start()
                    tasks[name] = bars.add_task(name, total=counters[total])
                bars.update(tasks[name], completed=min(counters.get(done, 0), counters[total]))

    try:
        yield update
    finally:
        if tasks:
            bars.stop()
