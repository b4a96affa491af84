"""Weight tables as people save them. What could mean two things is an error that says how to settle it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.model import Table
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_DELIMITERS = "\t;|,"  # the comma last, since it may be a decimal mark
_NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?$"
_NO_NAME = r"[-+$]?[0-9]|(#?n/?a|nan|null|none|inf|#.*[!?]|[-?]*)$"  # how a failed weight looks
_TOP_ROWS = 200
_ROWS_AT_ONCE = 500  # few enough that Python's collector never looks at them


def table_bytes(spec: Table, storage: Storage) -> bytes:
    try:
        return storage.read(spec.table)
    except OSError as error:
        raise ConfigError(f"cannot read the weight table {spec.table}: {error.strerror or error}.") from None


def read_table(spec: Table, storage: Storage, key_names: Sequence[str] = ()) -> Lookup:
    """A header that has all the `key_names` says where the keys are."""
    return _TableReader(spec, key_names).read(table_bytes(spec, storage))


class _TableReader:
    def __init__(self, spec: Table, key_names: Sequence[str]) -> None:
        self.spec = spec
        self.key_names = [] if spec.key_column or spec.header is False else [name.strip("`") for name in key_names]
        self.delimiter = ""
        self.lines: Array | None = None

    def error(self, problem: str, line: int | None = None) -> ConfigError:
        return ConfigError(f"{self.spec.table}{f', line {line}' if line else ''}: {problem}")

    def row_error(self, problem: str, bad: Array) -> ConfigError:
        row = int(np.argmax(bad))
        return self.error(f"row {row + 1}: {problem}") if self.lines is None else self.error(problem, self.lines[row])

    def read(self, data: bytes) -> Lookup:
        if data.startswith(b"PAR1"):
            columns = self.parquet_columns(data)
        else:
            try:
                text = data.decode("utf-8-sig")
            except UnicodeDecodeError:
                text = "\0"
            if "\0" in text:
                raise self.error('the file is not UTF-8 text.\nSave it as "CSV UTF-8".')
            is_json = self.spec.table.lower().endswith(".json") or re.match(r'\s*(\{\s*"|\[\s*[\[{])', text)
            columns = self.json_columns(text) if is_json else self.csv_columns(text)
        *key_columns, weights = columns
        if not len(weights):
            raise self.error("the table has no rows.\nIt needs a column of keys and a column of weights.")
        return Lookup(self.spec.table, key_columns, self.numbers(weights), self.lines)

    def names_key_elsewhere(self, names: list[str] | None) -> bool:
        """Whether these names have the key's, other than as the first."""
        folded, wanted = ([name.casefold() for name in each] for each in (names or (), self.key_names))
        is_weight = (self.spec.weight_column or "").casefold() in wanted
        return bool(wanted) and set(wanted) <= set(folded) and wanted != folded[:1] and not is_weight

    def positions(self, names: list[str] | None) -> list[int]:
        """Of the key columns, then of the weight column."""

        def position(name: str) -> int:
            found = [i for i, other in enumerate(names or ()) if other.casefold() == name.casefold()]
            if len(found) != 1:
                raise self.error(f"{len(found)} columns are called {name!r}. {nearest(name, names or (), 'columns')}")
            return found[0]

        weight = position(self.spec.weight_column) if self.spec.weight_column else None
        key = [position(name) for name in self.spec.key_column or ()] or [int(weight == 0)]
        if self.names_key_elsewhere(names):
            key = [position(name) for name in self.key_names]
            others = {i: name for i, name in enumerate(names or ()) if name and i not in key}
            likely = [i for i, name in others.items() if len(others) == 1 or name.casefold() == "weight"]
            if weight is None and len(likely) != 1:
                raise self.error("it is unclear which column holds the weights.\nName it with `weight_column`.")
            weight = likely[0] if weight is None else weight
        positions = [*key, min(set(range(len(key) + 1)) - set(key)) if weight is None else weight]
        if names and len(names) <= max(positions):
            raise self.error("a column of keys and a column of weights are needed.")
        return positions

    def parquet_columns(self, data: bytes) -> list[Arrow]:
        import pyarrow.parquet as pq

        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read()
            chosen = [table.column(position).combine_chunks() for position in self.positions(table.column_names)]
            columns = [(c if "binary" in str(c.type) else c.cast(pa.string())).cast(pa.binary()) for c in chosen]
        except (pa.ArrowException, OSError) as error:
            raise self.error(f"the Parquet table does not read ({error}).") from None
        if any(column.null_count for column in columns):
            empty = ~np.logical_and.reduce([arrays.known_of(column) for column in columns])
            raise self.row_error("a key or a weight is null.\nFill it in, or remove the row.", empty)
        return columns

    def json_columns(self, text: str) -> list[Arrow]:
        shapes = 'Write {"key": weight}, a list of [key, weight], or a list of objects.'
        try:  # objects become tuples of pairs, so that a repeated key shows
            data = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        except (ValueError, RecursionError) as error:
            raise self.error(f"this is not JSON ({error}).\n{shapes}") from None
        rows: Any = data
        if isinstance(data, list) and data and all(isinstance(row, tuple) for row in data):
            names = [name for name, _ in data[0]]
            chosen = [names[position] for position in self.positions(names)]
            rows = [[row.get(name) for name in chosen] for row in map(dict, data)]
        elif not isinstance(data, tuple | list) or any(
            not isinstance(row, tuple | list) or len(row) != 2 for row in data
        ):
            raise self.error(f"the JSON has another shape.\n{shapes}")
        bad = np.array([not all(isinstance(cell, str | bool) for cell in row) for row in rows])
        if bad.any():
            raise self.row_error(f"a key or a weight is missing, or is no single value.\n{shapes}", bad)
        columns = list(zip(*rows, strict=True)) or [(), ()]
        return [arrays.binary_of(str(cell).encode(errors="surrogatepass") for cell in column) for column in columns]

    def csv_columns(self, text: str) -> list[Arrow]:
        def rows_of(delimiter: str) -> Iterator[list[str]]:
            return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)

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
            return self.body(chain(top[start:], rows), start, positions, max(width, max(positions) + 1))
        except csv.Error as error:
            raise self.error(f"this is not a table ({error}).\nCheck for a quote that is never closed.") from None

    def header(self, top: list[list[str]]) -> tuple[int, list[str] | None]:
        """The first row of data, and the columns' names if there is a header."""
        full = [i for i, row in enumerate(top) if sum(map(bool, row)) > 1]
        if not full:
            raise self.error(
                "no line has both a key and a weight.\nSeparate the two with a comma, a semicolon or a tab."
            )
        named = {name.casefold() for name in (*(self.spec.key_column or ()), self.spec.weight_column) if name}
        if named or self.spec.header:
            at = next((i for i in full if named <= {cell.casefold() for cell in top[i]}), full[0])
            return at + 1, top[at]
        for i in takewhile(lambda i: not any(re.match(_NUMBER, cell) for cell in top[i]), full):
            if self.names_key_elsewhere(top[i]):
                return i + 1, top[i]
        first = next((i for i in full if re.match(_NUMBER, top[i][1])), None)
        above = [i for i in full if first is None or i < first]
        if self.spec.header is False or not above:
            return next(i for i, row in enumerate(top) if len(row) > 1 and any(row)), None
        # A title may have several cells, but then a blank row sets it apart.
        at = next((i for i in reversed(above) if i and not any(top[i - 1]) and i == above[-1]), above[0])
        at = at if first is not None and not re.search(r"[0-9]", top[at][1]) else above[0]
        if not top[at][0]:
            raise self.error(
                "it is unclear which columns are meant.\nName them with `key_column` and `weight_column`.", at + 1
            )
        if re.match(_NUMBER, top[at][0]) or re.match(_NO_NAME, top[at][1], re.IGNORECASE):
            raise self.error(
                f"this may be a header, or a row whose weight {top[at][1]!r} is no number.\n"
                "Fix it, or set `header: true`.",
                at + 1,
            )
        return at + 1, top[at]

    def body(self, rows: Iterator[list[str]], line: int, positions: list[int], width: int) -> list[Arrow]:
        columns: list[list[str]] = [[] for _ in positions]
        lines: list[int] = []
        while chunk := list(islice(rows, _ROWS_AT_ONCE)):
            numbers = list(range(line + 1, line + 1 + len(chunk)))
            line += len(chunk)
            if set(map(len, chunk)) != {width} or not all(row[positions[-1]].strip() for row in chunk):
                kept = [
                    (n, self.fitted(row, width, n))
                    for n, row in zip(numbers, chunk, strict=True)
                    if "".join(row).strip()
                ]
                numbers, chunk = [n for n, _ in kept], [row for _, row in kept]
            lines += numbers
            for column, position in zip(columns, positions, strict=True):
                column += [row[position].strip() for row in chunk]
        self.lines = np.array(lines, np.int32)
        return [arrays.binary_of(map(str.encode, column)) for column in columns]

    def fitted(self, row: list[str], width: int, line: int) -> list[str]:
        if "".join(row[width:]).strip():
            raise self.error(
                f"this row has more than {width} cells.\n"
                "Give every column a name in a header, and put quotes around a value that holds the separator.",
                line,
            )
        return (row + [""] * width)[:width]

    def numbers(self, texts: Arrow) -> Array:
        def matching(pattern: str) -> Array:
            return arrays.to_numpy(pc.match_substring_regex(texts, pattern))

        def refuse(bad: Array, problem: str) -> None:
            if bad.any():
                raise self.row_error(f"the weight {texts[int(np.argmax(bad))].as_py().decode()!r:.60} {problem}", bad)

        refuse(
            ~matching(_NUMBER),
            "is not a plain number.\nFix it, or name the columns with `key_column` and `weight_column`.",
        )
        has = {",": matching(","), ".": matching(r"\.")}
        mark = self.spec.decimal or ("," if has[","].any() else ".")
        refuse(
            has["." if mark == "," else ","],
            f"does not use the decimal mark {mark!r} that others do.\nUse one throughout.",
        )
        if not self.spec.decimal and (mark == "," or self.delimiter == ";"):
            thousands = matching(r"^[1-9][0-9]{0,2}[.,][0-9]{3}$")
            if (thousands == has[mark]).all():
                refuse(
                    thousands,
                    f'may hold a thousands separator.\nRemove that, or set `decimal: "{mark}"` beside `table`.',
                )
        plain = pc.ascii_ltrim(pc.replace_substring(texts, b",", b".").view(pa.string()), "+")
        numbers = arrays.to_numpy(plain.cast(pa.float64()))
        refuse((numbers < 0) | np.isinf(numbers), "is negative or infinite.\nA weight is a number of copies.")
        return numbers
