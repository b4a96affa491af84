"""Finds a CSV file's delimiter and header, from its first rows."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DataError, counted
from tfrebuild.core.formats.raw.text import HEAD_BYTES, not_text
from tfrebuild.core.text import start_of_text, text_of, without_mark

NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?$"
_DELIMITERS = "\t;|,"  # the comma last, since it may be a decimal mark
_TOP_ROWS = 200
_NO_VALUE = re.compile(r"\W*(n/?a|nan|null|none|unknown|missing|inf)?\W*", re.IGNORECASE)
_SEPARATING_COMMA = re.compile(r"(?<![0-9]),(?! )|,(?![0-9 ])")  # neither in a number, nor in prose


class Dialect(NamedTuple):
    """As in native/csv.h."""

    delimiter: str
    quoted: bool
    trims: bool
    lenient: bool
    width: int
    least: int
    header: bytes = b""


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: list[str]  # a column without a name has an empty one
    start: int  # of the first row
    line: int
    warnings: tuple[str, ...] = ()


class Top:
    """The first rows, as cells without the spaces around them."""

    def __init__(self, path: str, head: bytes, delimiter: str | None = None, quoted: bool = True) -> None:
        self.path = path
        self.quoted = quoted
        self._start = start_of_text(head)
        self._lines = head[self._start :].splitlines(keepends=True)
        self.is_whole = len(head) < HEAD_BYTES
        self._lines = self._lines if self.is_whole else self._lines[:-1]
        self.usual_delimiter = "\t" if re.search(r"\.(tsv|tab)(\.\w+)?$", path, re.IGNORECASE) else ","
        self.delimiter = delimiter or self._likely_delimiter()
        self.rows, self._firsts = self._split(self.delimiter)

    def _split(self, delimiter: str) -> tuple[list[list[str]], list[int]]:
        """With the number of each row's first line, from 0, and then that of the next."""
        lines = (text_of(line, "surrogateescape") for line in self._lines)
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            skipinitialspace=delimiter != " ",
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
        )
        rows = []
        firsts = [0]
        with suppress(csv.Error):  # a cell is too long for this reader, and the rows before it must do
            for row in islice(reader, _TOP_ROWS):
                rows.append([cell.strip() for cell in row])
                firsts.append(reader.line_num)
        return rows, firsts

    def _likely_delimiter(self) -> str:
        def fit(delimiter: str) -> tuple[int, bool]:
            """Any but the usual one must divide most rows alike, or it is just a character in the text."""
            widths = [len(row) for row in self._split(delimiter)[0] if row]
            alike = max(Counter(width for width in widths if width > 1).values(), default=0)
            is_usual = delimiter == self.usual_delimiter
            return alike if is_usual or 2 * alike >= len(widths) else 0, is_usual and (delimiter == "\t" or not alike)

        return max(_DELIMITERS, key=fit)

    def may_be_divided_by_commas(self) -> bool:
        """Whether commas, too, divide every row alike, in a file whose name suggests them."""
        if self.delimiter in ",\t" or self.usual_delimiter != ",":
            return False
        widths = {len(row) for row in self._split(",")[0] if row}
        if len(widths) != 1 or widths == {1}:
            return False
        return any(_SEPARATING_COMMA.search(cell) for row in self.rows for cell in row)

    def line(self, row: int) -> int:
        return self._firsts[row] + 1

    def text(self, row: int) -> bytes:
        return b"".join(self._lines[self._firsts[row] : self._firsts[row + 1]])

    def layout(self, first_row: int, names: list[str], trims: bool, lenient: bool, *warnings: str) -> CsvLayout:
        try:
            if "\0" in "".join(names).encode().decode():
                raise not_text(self.path)
        except UnicodeError:
            raise not_text(self.path) from None
        least = max((at + 1 for at, name in enumerate(names) if name), default=len(names))
        has_header = len(names) > 1 and first_row > 0 and self.rows[first_row - 1] == names
        header = self.text(first_row - 1).rstrip(b"\r\n") if has_header else b""
        dialect = Dialect(self.delimiter, self.quoted, trims, lenient, max(1, len(names)), least, header)
        start = self._start + sum(map(len, self._lines[: self._firsts[first_row]]))
        return CsvLayout(dialect, names or [""], start, self.line(first_row), warnings)


def layout_of_input(path: str, head: bytes, section: Input) -> CsvLayout:
    top = Top(path, head, section.delimiter, section.quoted is not False)
    filled = [at for at, row in enumerate(top.rows) if any(row)]
    header = section.header
    if not filled:
        if not top.is_whole or len(top.rows) == _TOP_ROWS or without_mark(head).strip(b' \t\r\n,;|"'):
            raise DataError(f"{path}: no header is among its first rows, or that is too long.\nCheck the format.")
        return top.layout(len(top.rows), [], False, False)
    if not section.delimiter and top.may_be_divided_by_commas():
        raise DataError(f"{path}: both ',' and {top.delimiter!r} divide its rows alike.\nSet `input.delimiter`.")
    if header is False or isinstance(header, list):
        first = filled[0]
        row = top.rows[filled[0]]
        names = header or [f"column_{at}" for at in range(len(row))]
        layout = top.layout(first + (row == names), names, _is_padded(top, first), False)
        return replace(layout, dialect=layout.dialect._replace(header=b""))  # so that no later row is taken for it
    if header:
        at = next((at for at in filled if not top.text(at).startswith(b"sep=")), filled[0])
    else:
        at = _below_titles(top, filled)
    names = top.rows[at]
    below = [top.rows[each] for each in filled if each > at]
    if header is None:
        _require_header(top, at, below)
    if len(below) > 1 and all(len(row) == len(names) + 1 and row[-1] for row in below) and len(names) > 1:
        raise DataError(
            f"{path}, line {top.line(at)}: the rows have one cell more than this header.\n"
            "Add the name that it lacks. In R, `write.table` leaves out the first, unless it gets `col.names=NA`."
        )
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise DataError(
            f"{path}, line {top.line(at)}: {names.count(twice[0])} columns are called {twice[0]!r}.\n"
            "Rename one. If this line is no header, set `input.header` to `false`, or to a list of names."
        )
    has_no_gap = filled[0] < at and filled.index(at) == at - filled[0]
    if not section.delimiter and has_no_gap and re.fullmatch(rb"[\w\"]+\s*", top.text(filled[0])):
        raise DataError(
            f"{path}, line {top.line(filled[0])}: this may be a title, or the header of a single column.\n"
            f"Set `input.delimiter` to {top.delimiter!r} for a title, or else to a character that is in no row."
        )
    titles = [top.rows[each] for each in filled if each < at and not top.text(each).startswith(b"sep=")]
    warning = f"{path}: line {top.line(at)} is the header, which leaves out {counted(len(titles), 'line')} above"
    warnings = [warning] if titles else []
    return top.layout(at + 1, names, _is_padded(top, at), False, *warnings)


def _below_titles(top: Top, filled: list[int]) -> int:
    """A title has one cell, is a comment, or is narrower than the table and set apart by a blank row."""
    widths = Counter(len(top.rows[at]) for at in filled)
    usual = max(widths, key=lambda width: (widths[width], width))
    widest = max(sum(map(bool, top.rows[at])) for at in filled)
    for at in filled[:-1]:
        row = top.rows[at]
        cells = sum(map(bool, top.rows[at]))
        is_alone = cells == 1 < min(usual, widest) and row[0]
        is_comment = row[0].startswith("#") and len(row) != usual
        next_blank = next((each for each in range(at, min(at + 6, len(top.rows))) if each not in filled), None)
        is_apart = next_blank is not None and next_blank < filled[-1] and len(row) < usual
        if not (is_alone or is_comment or is_apart):
            return at
    return filled[-1]


def _is_padded(top: Top, row: int) -> bool:
    """Whether a space follows every delimiter, which makes such spaces a part of the layout and not of the values."""
    text = top.text(row)
    delimiter = top.delimiter.encode()
    return text.count(delimiter + b" ") == text.count(delimiter) >= len(top.rows[row]) - 1 > 0


def _require_header(top: Top, at: int, below: list[list[str]]) -> None:
    names = top.rows[at]
    below = [row for row in below if row != names]
    columns = [[row[position] for row in below if len(row) > position] for position in range(len(names))]
    heads_numbers = any(
        len(cells) > 1 and not _NO_VALUE.fullmatch(name) and all(re.match(NUMBER, cell) for cell in cells)
        for name, cells in zip(names, columns, strict=True)
    )
    if names[0].startswith("# ") and below and not any(re.match(NUMBER, cell) for cell in below[0]):
        raise DataError(
            f"{top.path}, line {top.line(at)}: this may be a header, or a comment.\n"
            "Remove a comment; or set `input.header: true`."
        )
    for name, cells in zip(names, columns, strict=True):
        if name and (re.match(NUMBER, name) or (name in cells and len(names) > 1 and not heads_numbers)):
            raise DataError(
                f"{top.path}, line {top.line(at)}: this may be a header, or a row, since it has {name!r:.60}.\n"
                "Set `input.header` to `true`, to `false`, or to a list of the columns' names."
            )
