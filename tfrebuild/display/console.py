"""Lines and tables in which users' text stays text: no markup, and no control characters."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrebuild.core.report.phrases import printable


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 200, highlight=False)


def say(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style), soft_wrap=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def table(headings: Sequence[str], rows: Iterable[Sequence[str | int]], right: Sequence[str] = ()) -> None:
    """Whole numbers, and the columns in `right`, are aligned to the right."""
    rows = list(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, heading in enumerate(headings):
        numeric = heading in right or any(isinstance(row[column], int) for row in rows)
        grid.add_column(Text(printable(heading)), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else printable(cell)) for cell in row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def bar(amount: float, largest: float, width: int = 24) -> str:
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    return block * max(amount > 0, round(width * amount / (largest or 1)))


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
