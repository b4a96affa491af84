"""JSON lines, JSON objects that are indented, and a JSON array of objects."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.files import InputFile, Range, changed
from tfrebuild.core.formats.format import Rows, TableWriter
from tfrebuild.core.formats.hugging_face import card_feature, card_features
from tfrebuild.core.formats.jsonl.fields import JsonFields, too_many_fields
from tfrebuild.core.formats.raw.base import COMPRESSED, Block, RawFormat, no_columns, stored_blocks, wanted_blocks
from tfrebuild.core.formats.raw.cells import BlockSurvey, Survey
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.text import each_file, head_of, survey_text
from tfrebuild.core.formats.raw.writing import SUFFIXES, StreamWriter
from tfrebuild.core.formats.streams import open_stream
from tfrebuild.core.records.columns import most_rows
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.json_text import NULLS_KEY, card_type, json_objects, lines_in, with_members
from tfrebuild.core.records.json_values import ITEMS, Spelling, columns_of_lines, keys_of
from tfrebuild.core.records.leaves import depth_of
from tfrebuild.core.text import start_of_text
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

LINE = "(line)"  # the column of rows that are moved as they are stored
_LONG_VALUE_BYTES = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class JsonContents(Contents):
    spellings: dict[bytes, int] = field(default_factory=dict)  # these four are as in `JsonFields`
    conversions: dict[bytes, int] = field(default_factory=dict)
    paths: dict[str, set[bytes]] = field(default_factory=dict)
    nulls: dict[str, bool] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()  # the fields that only other files have
    whole: frozenset[bytes] = frozenset()  # the paths of the values that are read as their own text


def look_at_lines(path: str, data: Any, spellings: dict[bytes, int] | None = None) -> BlockSurvey:
    try:
        return BlockSurvey(*_native.survey_json(data, limits.JSON_DEPTH, limits.COLUMNS, spellings))
    except _native.LimitError:
        raise too_many_fields(path) from None


def parsed_lines(path: str, data: Any, rows: int, schema: Any) -> Any:
    """Of lines that are sound, and spelt as the schema needs."""
    if not rows or not len(schema):
        return no_columns(rows)
    try:
        columns = columns_of_lines(data, schema)
    except pa.ArrowInvalid as error:
        raise DataError(f"{path} does not read ({error}).\nRun again when nothing is writing to it.") from None
    if len(columns[0]) != rows:
        raise changed(path)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _without_long_values(
    path: str, lines: Array, rows: int, contents: JsonContents, schema: Any
) -> tuple[Array, dict[str, Arrow]]:
    """The lines without the fields that are not read, and without texts, which come as columns beside them.

    Where values are long, we cut a field out four times as fast as Arrow passes over it.
    """
    if not len(schema) or not rows or len(lines) < _LONG_VALUE_BYTES * rows * len(contents.paths):
        return lines, {}
    tops = {name: list(filter(_TOP.fullmatch, contents.paths[name])) for name in contents.schema.names}
    unread = [key for name in tops.keys() - set(schema.names) for key in tops[name]]
    texts = {each.name: tops[each.name][0] for each in schema if each.type == pa.string() and len(tops[each.name]) == 1}
    if not (unread or texts):
        return lines, {}
    rest, columns = _native.cut_json(lines, limits.JSON_DEPTH, limits.COLUMNS, unread, list(texts.values()))
    if any(len(known) != rows for _, known in columns):
        raise changed(path)
    return rest, {
        name: arrays.to_binary(*column).view(pa.string()) for name, column in zip(texts, columns, strict=True)
    }


def _start_of_list(data: bytearray, keys: list[str]) -> int:
    """Where the items begin, or 0. Each key is inside the object of the one before."""
    start = 0
    for key in keys:
        spellings = _key(key), json.dumps(key).encode()
        if not (found := max(_native.start_of_value(memoryview(data)[start:], each) for each in spellings)):
            return 0
        start += found
    return start + 1 if data[start] == ord("[") else 0


def _start_of_field(storage: Storage, file: InputFile, field: str) -> int:
    """Where the items of the list under this key begin."""
    data = bytearray()
    with closing(open_stream(storage, file)) as stream:
        while count := stream.fill(piece := bytearray(max(1 << 20, len(data)))):
            data += piece[:count]
            for keys in ([field], re.split("[./]", field)):
                if start := _start_of_list(data, keys):
                    return start
    raise DataError(f"{file.path} is no JSON object with a list {field!r}.\nCheck `input.field`.")


def survey_json(
    storage: Storage,
    file: InputFile,
    threads: int,
    most_bytes: int | None = None,
    field: str | None = None,
    list_start: int = 0,
) -> Survey:
    """The records may be in a list inside an object: under `field`, or with their items from `list_start` on."""
    head = head_of(storage, file)
    start = start_of_text(head)
    if field:
        list_start = _start_of_field(storage, file, field)
    if list_start:
        survey = Survey(file.path, "item", [list_start], [1], fault=_UNCLOSED)
    elif head[start:].lstrip().startswith(b"["):
        survey = Survey(file.path, "item", [head.index(b"[") + 1], [1], fault=_UNCLOSED)
    else:
        survey = Survey(file.path, "object" if _INDENTED.match(head, start) else "line", [start], [1])

    def whole_items(data: bytearray, ended: bool) -> int:
        used, closes = _native.items_as_lines(data) if survey.fault == _UNCLOSED else (0, True)
        if closes:
            is_all = survey.fault in (None, _UNCLOSED) and (list_start or not data[used:].strip())
            survey.fault = None if is_all else "more follows the JSON array; in JSON lines, each line is an object"
            del data[used:]
        return used

    def whole_lines(data: bytearray, ended: bool) -> int:
        return len(data) if ended else data.rfind(b"\n") + 1

    def whole_objects(data: bytearray, ended: bool) -> int:
        used = _native.objects_as_lines(data)
        return len(data) if ended else used

    whole = {"item": whole_items, "object": whole_objects, "line": whole_lines}[survey.unit]
    survey_text(
        storage,
        file,
        survey,
        whole,
        lambda data: look_at_lines(file.path, data),
        by_path=True,
        threads=threads,
        most_bytes=most_bytes,
    )
    return survey


_INDENTED = re.compile(rb'\s*\{[ \t]*\r?\n|\s*\{[^\n]*[,\[{][ \t]*\r?\n[ \t]+["{]')
_TOP = re.compile(rb"\x01?[^\x01\x02]*")  # the first key of a path
_AS_LINES = {"item": _native.items_as_lines, "object": _native.objects_as_lines}
_UNCLOSED = "the JSON array is never closed, so the file is cut short or has a stray quote"


class _LinesWriter(StreamWriter):
    def __init__(self, file: Any, schema: Any, codec: str) -> None:
        super().__init__(file, codec)
        self._nulls = frozenset(json.loads((schema.metadata or {}).get(NULLS_KEY, "[]")))

    def spelt(self, columns: dict[str, Arrow], rows: int) -> Arrow:
        if LINE not in columns:
            return arrays.join(json_objects(columns, rows, nulls=self._nulls), b"\n")
        return arrays.join(with_members(columns.pop(LINE), columns, self._nulls), b"\n")


@dataclass(frozen=True)
class _Lines(Rows):
    """Between JSON files a row is its line, so that what no step changes keeps its bytes."""

    schema: Any
    row_size: int
    keys: dict[bytes, bytes] = field(default_factory=dict)  # as `edit_json` takes them

    def read(self, storage: Storage, file: InputFile, span: Range, wanted: Array) -> Iterator[tuple[Array, Arrow]]:
        contents = file.surveyed
        assert isinstance(contents, JsonContents)
        folders = {
            name: value
            for name, value in file.partition
            if name in contents.absent or name not in contents.schema.names
        }
        for number, stored in stored_blocks(storage, file, wanted_blocks(contents, span, wanted)):
            first, end = contents.firsts[number : number + 2].tolist()
            data: Any = stored
            offsets = np.arange(first, end)
            if contents.unit in _AS_LINES:
                _AS_LINES[contents.unit](stored)
            if contents.conversions or not contents.tidy[number]:
                found = look_at_lines(file.path, stored, contents.conversions)
                data = found.tidied
                offsets = found.row_lines.astype(np.int64) + first
            if contents.unit in _AS_LINES:
                data = _native.edit_json(data, limits.JSON_DEPTH, limits.COLUMNS, {}, True)
            lines = lines_in(data)
            if len(lines) != len(offsets):
                raise changed(file.path)
            added = {name: pa.repeat(value, len(lines)) for name, value in folders.items()}
            if len(lines):
                yield offsets, pa.StructArray.from_arrays([with_members(lines, added)], [LINE])

    def stored(self, name: str, column: Arrow) -> Arrow:
        if not self.keys:
            return column
        offsets, data = arrays.strings_of(arrays.join(column, b"\n"))
        lines = data[offsets[0] : offsets[-1]]
        return lines_in(_native.edit_json(lines, limits.JSON_DEPTH, limits.COLUMNS, self.keys, False))

    def unedited(self) -> Rows:
        return replace(self, keys={})


class JsonLines(RawFormat):
    name = "jsonl"
    title = "JSON lines"
    holds_json = True
    group_bytes = 1 << 20  # which the processor's cache holds while the lines are joined
    suffixes = rf"\.(jsonl?|ndjson){COMPRESSED}"

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        surveyed = each_file(
            storage,
            files,
            lambda file, threads: survey_json(storage, file, threads, allowed.sample_bytes, section.field),
        )
        _require_no_error_message([survey for _, survey in surveyed])
        rules = ColumnRules(allowed)
        fields = JsonFields((survey for _, survey in surveyed), rules)
        settled = [replace(file, contents=json_contents(survey, fields)) for file, survey in surveyed]
        return settled, rules.conversion(fields.schema, settled)

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        contents = file.surveyed
        assert isinstance(contents, JsonContents)
        names = [name for name in names if name not in contents.absent or name not in dict(file.partition)]
        schema = pa.schema(map(contents.schema.field, names))
        at_once = most_rows(len(names))
        for number, stored in stored_blocks(storage, file, numbers):
            first, end = contents.firsts[number : number + 2].tolist()
            if contents.unit in _AS_LINES:
                _AS_LINES[contents.unit](stored)
            data = np.frombuffer(stored, np.uint8)
            offsets = np.arange(first, end)
            faults = []
            if contents.spellings or not contents.tidy[number]:
                found = look_at_lines(file.path, stored, contents.spellings)
                data = found.tidied
                offsets = found.row_lines.astype(np.int64) + first
                faults = found.faults_from(first)
            data, texts = _without_long_values(file.path, data, len(offsets), contents, schema)
            rest = pa.schema(each for each in schema if each.name not in texts) if texts else schema
            if contents.whole:
                data = look_at_lines(file.path, data, dict.fromkeys(contents.whole, Spelling.JSON)).tidied
            # Every field takes memory in every row, so wide objects are read a few at a time.
            cuts: Any = np.flatnonzero(data == ord("\n"))[at_once - 1 :: at_once] + 1 if len(offsets) > at_once else []
            for at, piece in enumerate(np.split(data, cuts)):
                piece_offsets = offsets[at * at_once : (at + 1) * at_once]
                before = [fault for fault in faults if at == len(cuts) or fault[0] < piece_offsets[-1]]
                faults = faults[len(before) :]
                rows = parsed_lines(file.path, piece, len(piece_offsets), rest)
                if texts:
                    share = slice(at * at_once, (at + 1) * at_once)
                    columns = [texts[name][share] if name in texts else rows[name] for name in names]
                    rows = pa.RecordBatch.from_arrays(columns, schema=schema)
                yield Block(rows, piece_offsets, before)

    def keeping_whole(self, file: InputFile, columns: Collection[str]) -> InputFile:
        contents = file.surveyed
        assert isinstance(contents, JsonContents)
        schema = contents.schema
        whole = set()
        for name in contents.paths.keys() & columns:
            has_items = pa.types.is_list(schema.field(name).type)
            whole |= {path + ITEMS if has_items else path for path in contents.paths[name]}
            kind = pa.list_(pa.json_()) if has_items else pa.json_()
            schema = schema.set(schema.get_field_index(name), pa.field(name, kind))
        tops = {path for name in columns for path in contents.paths.get(name, ())}
        # Inside these values only what the config declares is spelt anew.
        spellings = {
            path: spelling
            for path, spelling in contents.spellings.items()
            if path in contents.conversions or _TOP.match(path)[0] not in tops  # type: ignore[index]
        }
        return replace(file, contents=replace(contents, schema=schema, spellings=spellings, whole=frozenset(whole)))

    def as_stored(self, files: Sequence[InputFile], rows: Rows, names: dict[str, str | None]) -> Rows:
        contents = files[0].surveyed
        assert isinstance(contents, JsonContents)
        keys = {}
        for label, name in names.items():
            # A folder's feature is in no file, and has the path of a key that we spell.
            for path in contents.paths.get(label) or [b"\x01" + _key(label)[1:-1]]:
                keys[path] = b"" if name is None else _key(name)
        return _Lines(pa.schema([(LINE, pa.binary())]), rows.row_size, keys)

    def spelt_nulls(self, files: Sequence[InputFile]) -> dict[str, bool] | None:
        contents = files[0].surveyed
        assert isinstance(contents, JsonContents)
        return contents.nulls

    def suffix(self, codec: str) -> str:
        return f".jsonl{SUFFIXES[codec]}"

    def table_writer(self, file: Any, schema: Any, codec: str) -> TableWriter:
        return _LinesWriter(file, schema, codec)

    def card_features(self, fields: Fields, schema: Any, noted: set[str]) -> list[dict[str, Any]]:
        """Without them `datasets` would guess from the first lines, and fail on a key that comes later."""
        names = {label: feature.names for label, feature in fields.by_label().items() if feature.names}
        return (
            card_features(fields)
            if schema is None
            else [
                card_feature(each.name, depth_of(each.type), "int64", names[each.name])
                if each.name in names
                else {"name": each.name} | card_type(each.type)
                for each in schema
            ]
        )


def _require_no_error_message(surveys: list[Survey]) -> None:
    """A failed download leaves the server's answer under the file's name."""
    for survey in (survey for survey in surveys if survey.rows == 1):
        fields = _top_fields(survey)
        others = [other for other in surveys if other.rows > 1] if fields & {"error", "detail", "message"} else []
        if others and all(fields.isdisjoint(_top_fields(other)) for other in others):
            raise DataError(f"{survey.path} holds only an error message.\nDownload it again, or remove it.")


def _top_fields(survey: Survey) -> set[str | None]:
    return {key for path in survey.columns for key in islice(keys_of(path), 1)}


def _key(name: str) -> bytes:
    return json.dumps(name, ensure_ascii=False).encode()


def json_contents(survey: Survey, fields: JsonFields) -> JsonContents:
    return JsonContents(
        **survey.contents(),
        schema=fields.schema,
        spellings=fields.spellings,
        conversions=fields.conversions,
        paths=fields.paths,
        nulls=fields.nulls,
        absent=frozenset(name for name in fields.schema.names if fields.paths[name].isdisjoint(survey.columns)),
    )


FORMAT = JsonLines()
