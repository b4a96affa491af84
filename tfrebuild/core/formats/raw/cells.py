"""What the values of a column look like, counted over any number of blocks and files."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np

from tfrebuild.native.arrays import Array


class Trait(IntFlag):
    """As in native/cells.h. A value has one of the first eight."""

    INTEGER = auto()
    REAL = auto()
    WORD = auto()
    MISSING = auto()  # such as `N/A`
    TRUTH = auto()
    INFINITE = auto()
    OBJECT = auto()
    ARRAY = auto()
    PADDED = auto()  # with zeros, as `007` is
    HUGE = auto()  # an integer past int64, or a number past float64
    POINT = auto()
    COMMA = auto()
    GROUPED = auto()  # its mark may separate thousands
    FRACTION = auto()  # int64 cannot hold it
    CODE = auto()  # such as `12E3`, which nobody writes for a number
    MOVED = auto()  # by 1 or more, if it is rounded to float32
    OVERFLOWS = auto()  # float32
    LONG = auto()  # an integer that float64 would change
    NEARLY = auto()  # a word that spreadsheets write for a number or for none, such as `12%` or `#DIV/0!`
    UNTIDY = auto()  # Arrow would not read it as a number, as it is spelt
    PLUS = auto()  # as in `+49`
    ONE_PLACE = auto()  # after its mark
    TWO_PLACES = auto()
    ENDS_IN_ZERO = auto()  # and has two places or more, as `1.10` has
    LIKE_ROWS = auto()  # a quoted cell whose lines would each be a row without the quotes
    MINUS = auto()
    LIKE_PHONE = auto()  # a plus, and seven digits or more
    LIKE_HEADER = auto()  # its row is the header, but for the order or the case


NUMBER = Trait.INTEGER | Trait.REAL


class BlockSurvey(NamedTuple):
    lines: int
    row_lines: Array  # of the sound rows, from 0
    faults: list[tuple[int, bytes]]
    blank_rows: int  # that have only separators, or that may be a single column's empty cells
    is_tidy: bool  # each line is a row that Arrow reads as it is
    tallies: list[tuple[int, bytes, int, int, int, bytes]]  # column, path, traits, count, first line and its value
    tidied: Array

    def faults_from(self, first: int) -> list[tuple[int, str]]:
        return [(first + line, cause.decode(errors="replace")) for line, cause in self.faults]


class Example(NamedTuple):
    where: str
    text: str

    def __str__(self) -> str:
        return f"{self.text!r:.60} ({self.where})"


@dataclass
class Cells:
    """By their traits, in the order in which those were first met."""

    counts: dict[int, int] = field(default_factory=dict)
    examples: dict[int, Example] = field(default_factory=dict)

    def add(self, other: "Cells") -> None:
        for traits, count in other.counts.items():
            self.counts[traits] = self.counts.get(traits, 0) + count
            self.examples.setdefault(traits, other.examples[traits])

    def _having(self, some: int, but: int) -> Iterator[int]:
        return (traits for traits in self.counts if traits & int(some) and not traits & int(but))

    def count(self, some: int, but: int = 0) -> int:
        return sum(self.counts[traits] for traits in self._having(some, but))

    def first(self, some: int, but: int = 0) -> Example | None:
        return next((self.examples[traits] for traits in self._having(some, but)), None)


@dataclass
class Survey:
    """Of one file, block by block."""

    path: str
    unit: str
    starts: list[int]
    firsts: list[int]
    tidy: list[bool] = field(default_factory=list)
    rows: int = 0
    blank_rows: int = 0
    has_damage: bool = False
    has_holes: bool = False
    fault: str | None = None
    columns: dict[Any, Cells] = field(default_factory=lambda: defaultdict(Cells))  # by position, or by path

    def contents(self) -> dict[str, Any]:
        """The fields that all `Contents` have."""
        known = {name: getattr(self, name) for name in ("unit", "rows", "fault", "has_damage", "has_holes", "tidy")}
        return known | {"starts": np.array(self.starts), "firsts": np.array(self.firsts)}

    def add(self, size: int, block: BlockSurvey, by_path: bool) -> None:
        for position, path, traits, count, line, text in block.tallies:
            cells = self.columns[path if by_path else position]
            cells.counts[traits] = cells.counts.get(traits, 0) + count
            if traits not in cells.examples:
                where = f"{self.path}, {self.unit} {self.firsts[-1] + line}"
                cells.examples[traits] = Example(where, text.decode(errors="replace"))
        self.starts.append(self.starts[-1] + size)
        self.firsts.append(self.firsts[-1] + block.lines)
        self.tidy.append(block.is_tidy)
        self.rows += len(block.row_lines)
        self.blank_rows += block.blank_rows
        self.has_damage |= bool(block.faults)
