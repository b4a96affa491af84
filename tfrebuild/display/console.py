"""Lines and tables in which users' text stays text: no markup, and no control characters."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tfrebuild.core.inspection.report.phrases import printable

_MOST_FOLDED = 500  # rows; fitting them to the terminal takes half a millisecond each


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
    numeric = [name in right or any(isinstance(row[at], int) for row in rows) for at, name in enumerate(headings)]
    lines = [[f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in (headings, *rows)]
    if len(rows) > _MOST_FOLDED:
        print("", *_unfolded(lines, numeric), sep="\n")
        return
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, is_numeric in zip(lines[0], numeric, strict=True):
        grid.add_column(Text(heading), justify="right" if is_numeric else "left", overflow="fold")
    for line in lines[1:]:
        grid.add_row(*map(Text, line))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def _unfolded(lines: list[list[str]], numeric: list[bool]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        padded = ((str.rjust if right else str.ljust)(c, width + len(c) - cell_len(c)) for c, width, right in cells)
        yield "   ".join(padded).rstrip()


def bar(amount: float, largest: float, width: int = 24) -> str:
    block = "█" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    return block * max(amount > 0, round(width * amount / (largest or 1)))


def short_path(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
