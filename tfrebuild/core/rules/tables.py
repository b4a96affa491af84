"""Tables as people save them. What could mean two things is an error that says how to settle it."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import ConfigError
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_DELIMITERS = "\t;|,"  # the comma last, since it may be a decimal mark
NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?$"
_TOP_ROWS = 200
_ROWS_AT_ONCE = 500  # few enough that Python's collector never looks at them
_CELLS_HELD = 100_000  # of a column, as Python strings


def table_bytes(path: str, storage: Storage) -> bytes:
    try:
        return storage.read(path)
    except OSError as error:
        raise ConfigError(f"cannot read the table {path}: {error.strerror or error}.") from None


def matching(texts: Arrow, pattern: str) -> Array:
    return arrays.to_numpy(pc.match_substring_regex(texts, pattern))


def _encoded(cells: list[str]) -> Arrow:
    """All at once, which a table's lack of NUL characters allows."""
    data = np.frombuffer("\0".join([*cells, ""]).encode(), np.uint8)
    ends = np.flatnonzero(data == 0)
    return arrays.to_binary((np.append(0, ends - np.arange(len(ends))), data[data != 0]))


class TableReader(ABC):
    """Gives the wanted columns of a CSV, JSON or Parquet file. Its subclasses know which those are."""

    def __init__(self, path: str, decimal: str | None) -> None:
        self.path, self.decimal = path, decimal
        self.delimiter = ""
        self.lines: Array | None = None  # of each row, in a CSV
        self.least_width = 0
        self.schema: Any = None  # of a Parquet file

    @abstractmethod
    def positions(self, names: list[str] | None) -> list[int]: ...

    @abstractmethod
    def header(self, top: list[list[str]]) -> tuple[int, list[str] | None]:
        """The first row of data, and the columns' names if there is a header."""

    @abstractmethod
    def parquet_columns(self, table: Any) -> list[Arrow]: ...

    @abstractmethod
    def json_columns(self, text: str) -> list[Arrow]: ...

    def error(self, problem: str, line: int | None = None) -> ConfigError:
        return ConfigError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def row_error(self, problem: str, bad: Array) -> ConfigError:
        row = int(np.argmax(bad))
        return self.error(f"row {row + 1}: {problem}") if self.lines is None else self.error(problem, self.lines[row])

    def refuse(self, texts: Arrow, bad: Array, what: str, problem: str) -> None:
        if bad.any():
            raise self.row_error(f"{what} {texts[int(np.argmax(bad))].as_py().decode()!r:.60} {problem}", bad)

    def require_no_row_numbers(self, name: str) -> None:
        """For a column that is the key only because it is the first."""
        if re.fullmatch(r"Unnamed: 0|__index_level_0__", name):
            raise self.error(f"the first column, {name!r}, is a data frame's index.\nName the key with `key_column`.")

    def cells(self, data: bytes) -> list[Arrow]:
        if data.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            try:
                table = pq.ParquetFile(pa.BufferReader(data)).read()
                self.schema = table.schema
                return self.parquet_columns(table)
            except (pa.ArrowException, OSError) as error:
                raise self.error(f"the Parquet table does not read ({error}).") from None
        not_text = self.error('the file is not UTF-8 text.\nUnpack it if it is compressed, or save it as "CSV UTF-8".')
        if b"\0" in data:
            raise not_text
        try:
            if self.path.lower().endswith(".json") or re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])', data):
                return self.json_columns(data.decode("utf-8-sig"))
            return self.csv_columns(data)
        except UnicodeDecodeError:
            raise not_text from None

    def csv_columns(self, data: bytes) -> list[Arrow]:
        def rows_of(delimiter: str) -> Iterator[list[str]]:
            # The added line is an empty row, unless a quote that is never closed takes it in.
            lines = chain(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig"), ["\n"])
            return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

        def fit(delimiter: str) -> int:
            widths = Counter(len(row) for row in islice(rows_of(delimiter), _TOP_ROWS) if len(row) > 1)
            return max(widths.values(), default=0)

        try:
            self.delimiter = max(_DELIMITERS, key=fit)
            rows = rows_of(self.delimiter)
            top = [[cell.strip() for cell in row] for row in islice(rows, _TOP_ROWS)]
            start, names = self.header(top)
            positions = self.positions(names)
            width = max(positions) + 1 if names is None else max(i for i, name in enumerate(names) if name) + 1
            return self.body(
                chain(top[start:], rows), start, positions, max(width, max(positions) + 1, self.least_width)
            )
        except csv.Error as error:
            raise self.error(f"this is not a table ({error}).\nCheck for a quote that is never closed.") from None

    def body(self, rows: Iterator[list[str]], line: int, positions: list[int], width: int) -> list[Arrow]:
        held: list[list[str]] = [[] for _ in positions]
        done: list[list[Arrow]] = [[] for _ in positions]
        lines, last = [np.empty(0, np.int32)], list[str]()

        def convert() -> None:
            for cells, parts in zip(held, done, strict=True):
                parts.append(_encoded(cells))
                cells.clear()

        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            numbers = np.arange(line + 1, line + 1 + len(chunk), dtype=np.int32)
            line, last = line + len(chunk), chunk[-1]
            if set(map(len, chunk)) != {width} or not all(map(str.strip, map(itemgetter(positions[0]), chunk))):
                filled = [at for at, row in enumerate(chunk) if "".join(row).strip()]
                numbers, chunk = numbers[filled], [self.fitted(chunk[at], width, numbers[at]) for at in filled]
            lines.append(numbers)
            for cells, position in zip(held, positions, strict=True):
                cells += map(str.strip, map(itemgetter(position), chunk))
            if len(held[0]) >= _CELLS_HELD:
                convert()
        if last:
            raise self.error("a quote is never closed, so it takes in all later rows.\nClose or remove it.", line)
        convert()
        self.lines = np.concatenate(lines)
        return [arrays.concatenate(parts) for parts in done]

    def fitted(self, row: list[str], width: int, line: int) -> list[str]:
        if "".join(row[width:]).strip():
            raise self.error(
                f"this row has more than {width} cells.\n"
                "Give every column a name in a header, and put quotes around a value that holds the separator.",
                line,
            )
        return (row + [""] * width)[:width]

    def decimals(self, texts: Arrow, what: str) -> Array:
        """Of cells that all match NUMBER."""
        has = {",": matching(texts, ","), ".": matching(texts, r"\.")}
        mark = self.decimal or ("," if has[","].any() else ".")
        problem = f"does not use the decimal mark {mark!r} that others do.\nUse one throughout."
        self.refuse(texts, has["." if mark == "," else ","], what, problem)
        if not self.decimal and (mark == "," or self.delimiter == ";"):
            thousands = matching(texts, r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$")
            if (thousands == has[mark]).all():
                problem = f'may hold a thousands separator.\nRemove that, or set `decimal: "{mark}"` beside `table`.'
                self.refuse(texts, thousands, what, problem)
        plain = pc.ascii_ltrim(pc.replace_substring(texts, b",", b".").view(pa.string()), "+")
        return arrays.to_numpy(plain.cast(pa.float64()))
