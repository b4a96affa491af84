"""CSV and TSV files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core import limits
from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DataError, counted, listed
from tfrebuild.core.formats.contents import Contents
from tfrebuild.core.formats.csv.dialect import CsvLayout, layout_of_input
from tfrebuild.core.formats.csv.lookalikes import like_lists, like_versions, needless_zero
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.raw.base import COMPRESSED, Block, RawFormat, no_columns, stored_blocks
from tfrebuild.core.formats.raw.cells import NUMBER, BlockSurvey, Cells, Survey, Trait
from tfrebuild.core.formats.raw.column_rules import TEXT, ColumnRules, Typed
from tfrebuild.core.formats.raw.text import each_file, head_of, survey_text
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.json_values import Spelling
from tfrebuild.native import _native, arrays
from tfrebuild.storage.local import Storage

_FEW_NUMBERS = 0.1  # so many ids in a column of text, such as hexadecimal ones, are numbers by chance
_NO_PLAIN_NUMBER = Trait.PADDED | Trait.CODE | Trait.HUGE
_MOST_CODES = 10_000
_LONE_QUOTE = re.compile(rb'^"\t|\t"\t|\t"\r?$', re.MULTILINE)


@dataclass(frozen=True, eq=False, kw_only=True)
class CsvContents(Contents):
    layout: CsvLayout
    columns: dict[str, tuple[int, Typed]] = field(default_factory=dict)  # with their positions


def survey_csv(
    storage: Storage, file: InputFile, layout: CsvLayout, threads: int = 1, most_bytes: int | None = None
) -> tuple[CsvContents, Survey]:
    survey = Survey(file.path, "line", [layout.start], [layout.line])
    dialect = layout.dialect
    if dialect.width > limits.COLUMNS:
        raise DataError(f"{file.path} passes the limit of {limits.COLUMNS:,} columns.\nCheck its line ends.")
    survey_text(
        storage,
        file,
        survey,
        lambda data, ended: len(data) if ended else _native.whole_csv_rows(data, dialect),
        lambda data: BlockSurvey(*_native.survey_csv(data, dialect, [])),
        by_path=False,
        threads=threads,
        most_bytes=most_bytes,
    )
    return CsvContents(**survey.contents(), layout=layout), survey


def settle_csv(
    storage: Storage,
    files: Sequence[InputFile],
    rules: ColumnRules,
    layout_of: Callable[[str, bytes], CsvLayout],
    doubts_quotes: bool = False,
) -> tuple[list[InputFile], Conversion]:
    """`layout_of` gets each file's path and its first bytes."""
    most_bytes = rules.allowed.sample_bytes

    def survey(file: InputFile, threads: int) -> tuple[CsvContents, Survey]:
        return survey_csv(storage, file, layout_of(file.path, head_of(storage, file)), threads, most_bytes)

    surveyed = each_file(storage, files, survey)
    cells: dict[str, Cells] = defaultdict(Cells)
    positions = [_positions(contents.layout, found) for _, (contents, found) in surveyed]
    for (_, (_, found)), position_of in zip(surveyed, positions, strict=True):
        for name, at in position_of.items():
            cells[name].add(found.columns[at])
    for example in filter(None, (each.first(Trait.LIKE_ROWS) for each in cells.values() if doubts_quotes)):
        raise DataError(
            f"{example.where}: a quote takes in lines that look like rows of their own.\n"
            "Set `input.quoted: false` if quotes are characters like any other, and otherwise `true`."
        )
    names = {name.casefold() for name in cells}
    for example in filter(None, (each.first(Trait.LIKE_HEADER) for each in cells.values())):
        if example.text.strip().casefold() in names:
            raise DataError(
                f"{example.where}: this is the header again, in another order or case, as where files were joined.\n"
                "Keep such files apart; or, if it is a row, list the columns' names in `input.header`."
            )
    _require_same_spelling([file.path for file, _ in surveyed], positions)
    _warn_of_layouts([pair for _, pair in surveyed], positions, rules.warnings)
    delimiter = max(contents.layout.dialect.delimiter for _, (contents, _) in surveyed)
    # Semicolons come with decimal commas, and other delimiters say nothing of them.
    doubts_commas = delimiter != ";" and not rules.decimal
    if delimiter != ",":
        rules.note_decimal_mark(cells.values())
    types = {name: rules.of_text(name, column, delimiter) for name, column in cells.items()}

    if not (rules.is_table or rules.allowed.lossy) and all(typed == TEXT for typed in types.values()):
        for file, (contents, found) in surveyed:
            _require_one_header(storage, file, contents.layout, found)

    def typed_as(types: dict[str, Typed]) -> list[InputFile]:
        schema = pa.schema([(name, typed.type) for name, typed in types.items()])
        return [
            replace(
                file,
                contents=replace(contents, schema=schema, columns={n: (at, types[n]) for n, at in position_of.items()}),
            )
            for (file, (contents, _)), position_of in zip(surveyed, positions, strict=True)
        ]

    floats = [name for name, typed in types.items() if typed.type == pa.float64()]
    has_points = any(cells[name].count(Trait.POINT) for name in floats)
    for name in (name for name in floats if not rules.declared(name)):
        with_zero = needless_zero(cells[name])
        with_comma = cells[name].first(Trait.COMMA) if doubts_commas else None
        texts = _spellings(storage, typed_as({**types, name: TEXT}), name) if with_zero or with_comma else []
        if with_zero and (pair := like_versions(texts)):
            problem = f"has both {pair[0]} and {pair[1]}, which may be versions or codes"
            types[name] = rules.doubt(name, problem, with_zero, "For numbers, declare it `as: float64`")
        elif with_comma and like_lists(texts, is_odd_as_numbers=has_points or bool(with_zero)):
            problem = "may hold lists, or numbers with a decimal comma"
            types[name] = rules.doubt(name, problem, with_comma, "For numbers, declare it `as: float64`")
    settled = typed_as(types)
    conversion = rules.conversion(settled[0].surveyed.schema, settled)
    mixed = {}
    for name in (name for name, typed in types.items() if typed == TEXT and name not in rules.allowed.declared):
        columns = zip(surveyed, positions, strict=True)
        by_file = [found.columns[position_of[name]] for (_, (_, found)), position_of in columns if name in position_of]
        share = _share_of_numbers(cells[name])
        every = cells[name]
        if every.count(Trait.PADDED) * 20 >= every.count(-1) == every.count(NUMBER):
            continue  # codes of one width, such as postcodes
        began_as_numbers = every.first(NUMBER, _NO_PLAIN_NUMBER) is every.first(-1)
        if share > _FEW_NUMBERS or began_as_numbers or 1 in map(_share_of_numbers, by_file):
            mixed[name] = share > 0.5
    return settled, replace(conversion, numbers_among_text=mixed)


class Csv(RawFormat):
    name = "csv"
    title = "CSV"
    suffixes = rf"\.[ct]sv{COMPRESSED}"

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        def layout(path: str, head: bytes) -> CsvLayout:
            found = layout_of_input(path, head, section)
            if section.quoted is None and found.dialect.delimiter == "\t" and _LONE_QUOTE.search(head):
                raise DataError(
                    f'{path} has a cell that is just `"`. As a quote it would take in the rows below.\n'
                    "Set `input.quoted: false` if quotes are characters like any other, and otherwise `true`."
                )
            return found

        return settle_csv(storage, files, ColumnRules(allowed, section.decimal), layout, section.quoted is None)

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        contents = file.surveyed
        assert isinstance(contents, CsvContents)
        dialect = contents.layout.dialect
        columns = {n: contents.columns[n] for n in names if n in contents.columns}
        spellings = [Spelling.AS_IT_IS] * dialect.width
        is_respelt = False
        for at, (kind, spelling) in columns.values():
            if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
                spellings[at] = spelling
                is_respelt = is_respelt or spelling != Spelling.AS_IT_IS
        for number, stored in stored_blocks(storage, file, numbers):
            first, end = contents.firsts[number : number + 2].tolist()
            data = pa.py_buffer(stored)
            offsets = np.arange(first, end)
            faults = []
            if is_respelt or not contents.tidy[number]:
                found = BlockSurvey(*_native.survey_csv(stored, dialect, spellings))
                data = pa.py_buffer(found.tidied)
                offsets = found.row_lines.astype(np.int64) + first
                faults = found.faults_from(first)
            try:
                rows = _parsed(data, len(offsets), contents.layout, columns)
            except pa.ArrowInvalid:
                raise changed(file.path) from None
            yield Block(rows, offsets, faults)


def _require_one_header(storage: Storage, file: InputFile, layout: CsvLayout, survey: Survey) -> None:
    """Among numbers a line like the header can be no row. Where all columns are text, it can."""
    if survey.blank_rows and layout.dialect.header:
        as_rows = replace(layout, dialect=layout.dialect._replace(header=b""))
        if survey_csv(storage, file, as_rows)[1].blank_rows < survey.blank_rows:
            raise DataError(
                f"{file.path}: a later line equals the header, and may be a row, or come from joining files.\n"
                "Remove it; or, if it is a row, list the columns' names in `input.header`."
            )


def _positions(layout: CsvLayout, survey: Survey) -> dict[str, int]:
    """A column that has values and no name is called as pandas calls it."""
    names = (name or (f"Unnamed: {at}" if survey.columns[at].counts else "") for at, name in enumerate(layout.names))
    positions: dict[str, int] = {}
    for at, name in enumerate(names):
        positions[name if name not in positions else f"{name}.{at}"] = at
        positions.pop("", None)
    return positions


def _require_same_spelling(paths: list[str], names: list[dict[str, int]]) -> None:
    seen: dict[str, tuple[str, str, dict[str, int]]] = {}
    for path, header in zip(paths, names, strict=True):
        for name in header:
            other, other_path, others = seen.setdefault("".join(name.casefold().split()), (name, path, header))
            if other not in header and name not in others:
                raise DataError(
                    f"{other_path} has the column {other!r}, and {path} has {name!r}, so records would lack one.\n"
                    "Spell them alike, or give the names of all columns in `input.header`."
                )


def _spellings(storage: Storage, files: list[InputFile], name: str) -> list[str]:
    """The column's distinct texts. Codes and labels are few, so there are none for a column of many values."""
    having = [file for file in files if name in getattr(file.contents, "columns", ())]
    texts = pa.concat_arrays(in_shares(storage, having, partial(_distinct_texts, storage, name), reads_through=True))
    texts = texts.unique()
    return [] if len(texts) > _MOST_CODES else list(map(str.strip, texts.to_pylist()))


def _distinct_texts(storage: Storage, name: str, files: Sequence[InputFile]) -> Any:
    """In their order, until there are more than codes could be."""
    texts = pa.array([], pa.string())
    for file in files:
        for block in FORMAT.blocks(storage, file, range(len(file.surveyed.starts) - 1), [name]):
            if block.rows.num_rows:
                texts = pa.concat_arrays([texts, block.rows[name].drop_null()]).unique()
            if len(texts) > _MOST_CODES:
                return texts.slice(0, _MOST_CODES + 1)
    return texts


def _share_of_numbers(cells: Cells) -> float:
    return cells.count(NUMBER, _NO_PLAIN_NUMBER) / max(1, cells.count(-1))


def _warn_of_layouts(files: list[tuple[CsvContents, Survey]], names: list[dict[str, int]], warnings: list[str]) -> None:
    warnings += [warning for contents, _ in files for warning in contents.layout.warnings][:3]
    if blank := [survey for _, survey in files if survey.blank_rows]:
        count = counted(sum(survey.blank_rows for survey in blank), "row")
        warnings.append(
            f"left out {count} without any value, or like the header, in {listed((each.path for each in blank), 3)}"
        )
    for (_, survey), header in zip(files, names, strict=True):
        if header and names[0] and (odd := header.keys() ^ names[0].keys()):
            warnings.append(
                f"{survey.path} and {files[0][1].path} have different columns, so some records lack "
                + listed(sorted(odd), show=repr)
            )
            return


def _parsed(data: Any, rows: int, layout: CsvLayout, columns: dict[str, tuple[int, Typed]]) -> Any:
    from pyarrow import csv

    if not rows or not columns:
        return no_columns(rows)
    types = {str(at): typed.type for at, typed in columns.values()}
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(layout.dialect.width)))
        ),
        csv.ParseOptions(delimiter=layout.dialect.delimiter, newlines_in_values=True),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            null_values=[""],
            strings_can_be_null=True,
            include_columns=list(types),
        ),
    )
    if table.num_rows != rows:
        raise pa.ArrowInvalid
    return pa.RecordBatch.from_arrays(list(map(arrays.whole, table.columns)), list(columns))


FORMAT = Csv()
