"""A table for `join`, `exclude` or weights, read whole by the formats that read inputs."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.model import Columns, Declaration
from tfrebuild.core.errors import ConfigError, DataError, nearest
from tfrebuild.core.formats import csv_format, jsonl_format
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.layouts import layout_of
from tfrebuild.core.formats.raw.column_rules import TEXT, ColumnRules
from tfrebuild.core.formats.raw.csv_layout import Top
from tfrebuild.core.formats.raw.json_fields import JsonFields
from tfrebuild.core.formats.raw.text import head_of, not_text
from tfrebuild.core.formats.streams import compression_of
from tfrebuild.core.rules.lookup import Doubt, Lookup
from tfrebuild.core.rules.side_files import table_bytes
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_JSON_START = rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])'
_SHAPES = 'Write a list of objects, one object on each line, {"key": value}, or a list of [key, value].'
_AS_TEXT = Declaration.model_validate({"as": "text"})


class Header(NamedTuple):
    first_row: int  # of the data, among the first rows
    names: list[str] | None
    width: int = 0  # where there are no names
    is_guess: bool = False


class Choice(NamedTuple):
    keys: list[int]  # the positions of columns
    values: dict[str, int]  # by the feature that each becomes


class Use(Protocol):
    """What a step makes of a table."""

    key_names: list[str]
    value_name: str  # for JSON that has no names

    def header(self, table: "Table", top: list[list[str]]) -> Header: ...
    def choose(self, table: "Table", names: list[str] | None) -> Choice: ...


class _InMemory(Storage):
    def __init__(self, data: bytes) -> None:
        self._data = data

    def open(self, path: str) -> Any:
        return io.BytesIO(self._data)


@contextmanager
def _as_config_errors() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise ConfigError(str(error)) from None


class Table:
    """Keys are text, to be read as whatever the records' keys are. Values have types, as the columns of an input do."""

    keys: list[Arrow]
    values: dict[str, Arrow]
    names: dict[str, str]  # of the values' columns
    choice: Choice
    header: Header | None = None  # of a CSV

    def __init__(
        self,
        path: str,
        storage: Storage,
        use: Use,
        decimal: str | None,
        declared: dict[str, Declaration],
        start: bytes | None = None,
    ) -> None:
        """With `start`, those bytes stand for the file."""
        self.path, self.decimal, self.delimiter, self._use = path, decimal, "", use
        self.lines: Array | None = None  # of each row, where the file has lines
        self.schema: Any = None  # of a Parquet file
        self.doubts: list[Doubt] = []
        self._rules, data = (
            ColumnRules(Conversion(declared), decimal, is_table=True),
            start or table_bytes(path, storage),
        )
        try:
            if (codec := compression_of(data)) != "none":
                data = pa.input_stream(pa.py_buffer(data), codec).read()
            with _as_config_errors():
                self._read(data)
        except (pa.ArrowException, OSError) as error:
            raise self.error(f"the table does not read ({error}).\nRestore it.") from None
        self.warnings = [f"{path}: {warning}" for warning in self._rules.warnings]

    def error(self, problem: str, line: int | None = None) -> ConfigError:
        return ConfigError(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def row_error(self, problem: str, bad: Array) -> ConfigError:
        row = int(np.argmax(bad))
        return self.error(f"row {row + 1}: {problem}") if self.lines is None else self.error(problem, self.lines[row])

    def position(self, name: str, names: Sequence[str] | None) -> int:
        """Case counts only where it tells columns apart."""
        found = [at for at, other in enumerate(names or ()) if other == name] or [
            at for at, other in enumerate(names or ()) if other.casefold() == name.casefold()
        ]
        if len(found) != 1:
            raise self.error(f"{len(found)} columns are called {name!r}. {nearest(name, names or (), 'columns')}")
        return found[0]

    def require_no_row_numbers(self, name: str) -> None:
        """For a column that is the key only because it is the first."""
        if re.fullmatch(r"|Unnamed: 0|__index_level_0__", name):
            raise self.error(f"the first column, {name!r}, is a data frame's index.\nName the key with `key_column`.")

    def lookup(self, numbers: Array, are_weights: bool) -> Lookup:
        # Where a comma can be the decimal mark, a point can separate thousands.
        marks = {",": ".", ".": ","}.get(self.decimal or "", ",." if self.delimiter == ";" else ",")
        doubts, keys = tuple(self.doubts), [texts_of(column) for column in self.keys]
        lookup = Lookup(self.path, keys, numbers, self.lines, are_weights, doubts=doubts, thousands_marks=marks)
        if self.schema is not None:
            classes = layout_of(self.schema).class_names
            lookup.own_names = tuple(classes.get(self.all_names[at], ()) for at in self.choice.keys)
        if self.header is None and any(column.null_count for column in self.keys):  # a CSV has only empty text
            lookup.keyless = np.flatnonzero(~np.logical_and.reduce(list(map(arrays.known_of, self.keys))))
        return lookup

    def _read(self, data: bytes) -> None:
        if data.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            table = pq.ParquetFile(pa.BufferReader(data)).read()
            self.schema = table.schema
            self._take(
                self._use.choose(self, table.column_names), table.column_names, lambda at: table[at].combine_chunks()
            )
        elif re.search(r"\.(jsonl?|ndjson)(\.\w+)?$", self.path, re.IGNORECASE) or re.match(_JSON_START, data):
            self._read_json(data if self._is_objects(data) else self._as_objects(data))
        else:
            self._read_csv(data)

    def _take(self, choice: Choice, names: list[str], column: Callable[[int], Arrow]) -> None:
        self.keys, self.values = list(map(column, choice.keys)), {f: column(at) for f, at in choice.values.items()}
        self.choice, self.all_names = choice, names
        self.names = {feature: names[at] for feature, at in choice.values.items()}

    def _read_csv(self, data: bytes) -> None:
        storage, file = _InMemory(data), InputFile(self.path, len(data), 0)
        if b"\0" in data:
            raise not_text(self.path)
        top = Top(self.path, head_of(storage, file))
        self.delimiter, header = top.delimiter, self._use.header(self, top.rows)
        self.header = header
        choice, names = self._use.choose(self, header.names), list(header.names or ())
        while names and not names[-1]:
            names.pop()
        names += [""] * (max(header.width, max([*choice.keys, *choice.values.values()]) + 1) - len(names))
        contents, survey = csv_format.survey_csv(storage, file, top.layout(header.first_row, names, True, True))
        columns = {f"{at}": (at, TEXT) for at in choice.keys}
        for feature, at in () if survey.has_damage else choice.values.items():
            columns[f"{at}"] = (
                at,
                TEXT if at in choice.keys else self._rules.of_text(feature, survey.columns[at], top.delimiter),
            )
        schema = pa.schema([(name, typed.type) for name, (_, typed) in columns.items()])
        file = replace(file, contents=replace(contents, columns=columns))
        rows, self.lines = csv_format.FORMAT.whole(storage, file, schema)
        self._take(choice, names, lambda at: rows.column(f"{at}"))
        if header.is_guess:
            keys = [arrays.binary_of([names[at].encode()]) for at in choice.keys]
            problem = "the first row was taken for a header, but a record has its key.\nSet `header: false`, or `true`."
            self.doubts.append(Doubt(Lookup(self.path, keys, np.zeros(1)), problem))
        if header.names is None and not choice.values and len(choice.keys) == 1 < len(names):
            lines = arrays.binary_of(line.strip() for line in data.splitlines() if top.delimiter.encode() in line)
            problem = (
                f"a record's key is a whole line of it, but a key ends at the first {top.delimiter!r}.\n"
                "Put each line in double quotes, or save the keys as JSON lines."
            )
            self.doubts.append(Doubt(Lookup(self.path, [lines], np.zeros(len(lines))), problem))

    def _is_objects(self, data: bytes) -> bool:
        """As opposed to one object whose keys are the table's, or a list of something else."""
        if re.match(rb"(\xef\xbb\xbf)?\s*\[", data):
            return re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", data) is not None
        is_lines = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", self.path, re.IGNORECASE) is not None
        return is_lines or re.match(rb"[^\n]*\}\s*\n\s*\{", data.lstrip()) is not None

    def _as_objects(self, data: bytes) -> bytes:
        try:  # objects become tuples of pairs, so that a repeated key shows
            found = json.loads(data.decode("utf-8-sig"), object_pairs_hook=tuple)
        except UnicodeDecodeError:
            raise not_text(self.path) from None
        except (ValueError, RecursionError) as error:
            raise self.error(f"this is not JSON ({error}).\n{_SHAPES}") from None
        key, value = (self._use.key_names or ["key"])[0], self._use.value_name
        if isinstance(found, tuple) and dict(found).keys() >= set(self._use.key_names) > set():
            return data.replace(b"\n", b" ")  # it is one row
        if not isinstance(found, tuple | list):
            raise self.error(f"the JSON has another shape.\n{_SHAPES}")
        rows = []
        for row in found:
            if isinstance(row, tuple | list) and len(row) != 2:
                raise self.error(f"the JSON has another shape.\n{_SHAPES}")
            own, rest = row if isinstance(row, tuple | list) else (row, ())
            rows.append({key: own} | (dict(rest) if isinstance(rest, tuple) else {value: rest}))
        return json.dumps(rows).encode()

    def _read_json(self, data: bytes) -> None:
        storage, file = _InMemory(data), InputFile(self.path, len(data), 0)
        survey, nothing = jsonl_format.survey_json(storage, file, 1), Columns.model_construct(keep=[])
        names = JsonFields([survey], ColumnRules(Conversion(columns=nothing))).schema.names
        if survey.has_damage or survey.fault:
            choice = Choice([], {})  # reading names the fault
        else:
            choice = self._use.choose(self, names := names or self._use.key_names or ["key"])
        said = {names[at]: self._rules.allowed.declared.get(f, Declaration()) for f, at in choice.values.items()}
        said |= {names[at]: _AS_TEXT for at in choice.keys}
        self._rules.allowed = Conversion(said, Columns.model_construct(keep=list(said)))
        fields = JsonFields([survey], self._rules)
        schema = pa.schema([each for each in fields.schema if each.name in said])
        file = replace(file, contents=jsonl_format.json_contents(survey, fields))
        rows, offsets = jsonl_format.FORMAT.whole(storage, file, schema)
        self.lines = offsets if survey.unit == "line" else None
        self._take(choice, names, lambda at: rows.column(names[at]) if len(offsets) else pa.nulls(0))


def texts_of(column: Arrow) -> Arrow:
    """As bytes, which are empty where there is no value."""
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    texts = (column if "binary" in str(column.type) else column.cast(pa.string())).cast(pa.binary())
    return pc.coalesce(texts, arrays.binary_scalar(b""))
