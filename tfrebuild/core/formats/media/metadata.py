"""The features that a metadata table gives to images and sounds, as in Hugging Face."""

import posixpath
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.input import Input
from tfrebuild.core.errors import DataError, counted, listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.media.folders import Folder, Listing
from tfrebuild.core.formats.raw.base import RawFormat
from tfrebuild.core.formats.raw.whole_files import normalised
from tfrebuild.core.formats.registry import format_by_suffix
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.leaves import innermost, is_list, is_string, unnest
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Arrow
from tfrebuild.storage.local import Storage

FILE_NAMES = re.compile(r"(?:(.+)_)?file_names?")  # a column that names files, with the name of their feature


def with_metadata(
    storage: Storage, folders: list[Folder], allowed: Conversion, section: Input, warnings: list[str]
) -> tuple[list[Listing], Conversion]:
    """A record for each row, which is placed at the first file that it names; and one for each file that none names."""
    tables = list({table.path: table for folder in folders for table in folder.tables}.values())
    if len({posixpath.basename(table.path) for table in tables}) > 1:
        raise DataError(f"the metadata is of several formats: {listed(each.path for each in tables)}.\nKeep one kind.")
    batches, allowed = _read(storage, tables, allowed, section)
    pieces = [_with_whole_paths(table, rows) for table, rows in zip(tables, batches, strict=True)]
    try:
        rows = pa.concat_tables(pieces, promote_options="permissive").combine_chunks().to_batches()[0]
    except (pa.ArrowException, IndexError) as error:
        raise DataError(
            f"{listed(each.path for each in tables)} do not make one table ({error}).\nMend them."
        ) from None
    references = [rows[name] for name in rows.schema.names if FILE_NAMES.fullmatch(name)]
    owners = {file.path: (number, file) for number, folder in enumerate(folders) for file in folder.files}
    records: list[list[tuple[InputFile, int]]] = [[] for _ in folders]
    for row, path in enumerate(_first_paths(references).to_pylist()):
        number, file = owners.get(path) or (_likely_folder(path, folders), InputFile(path, -1, 0))
        records[number].append((file, row))
    named = {path for column in references for path in innermost(column).to_pylist()}
    unlisted = [owners[path] for path in sorted(owners.keys() - named)]
    if unlisted:
        examples = listed((file.path for _, file in unlisted), 3)
        problem = f"the metadata has no row for {counted(len(unlisted), 'file')}"
        if not _names_one_file(rows.schema):
            raise DataError(f"{problem}: {examples}.\nAdd their rows, or move them away.")
        warnings.append(f"{problem}, so they lack its features: {examples}")
    for number, file in unlisted:
        records[number].append((file, -1))
    if _names_one_file(rows.schema):
        rows = rows.drop_columns(["file_name"])
    return [Listing.of(each, rows) for each in records], allowed


def _names_one_file(schema: Any) -> bool:
    """Then a record is that file, as it is without a table."""
    names = list(filter(FILE_NAMES.fullmatch, schema.names))
    return names == ["file_name"] and not is_list(schema.field("file_name").type)


def _read(
    storage: Storage, tables: list[InputFile], allowed: Conversion, section: Input
) -> tuple[list[Any], Conversion]:
    raw = format_by_suffix(tables[0].path)
    if not isinstance(raw, RawFormat):
        return [_parquet_rows(storage, table) for table in tables], allowed
    tables, settled = raw.settle(storage, tables, allowed, section)
    batches = [raw.whole(storage, table, table.surveyed.schema)[0] for table in tables]
    return batches, replace(settled, files=allowed.files, types=allowed.types, inherited=allowed.inherited)


def _parquet_rows(storage: Storage, table: InputFile) -> Any:
    import pyarrow.parquet as pq  # which takes time, and most jobs do without it

    try:
        return pq.read_table(pa.BufferReader(storage.read(table.path))).replace_schema_metadata()
    except pa.ArrowException as error:
        raise DataError(f"{table.path} does not read ({error}).\nRestore it.") from None


def _with_whole_paths(table: InputFile, rows: Any) -> Any:
    columns = dict(zip(rows.schema.names, pa.table(rows).columns, strict=True))
    references = list(filter(FILE_NAMES.fullmatch, columns))
    for name in references:
        columns[name] = _whole_paths(posixpath.dirname(table.path), columns[name].combine_chunks())
    is_named = (
        arrays.known_of(_first_paths([columns[name] for name in references])) if references else np.zeros(1, bool)
    )
    if not is_named.all():
        raise DataError(
            f"{table.path}, row {np.argmin(is_named) + 1}: there is no `file_name`.\n"
            "Give each row the path of its file, from the table's folder."
        )
    return pa.table(columns)


def _whole_paths(folder: str, names: Arrow) -> Arrow:
    if is_list(names.type):
        values, lengths, known = unnest(names)
        return arrays.nest(_whole_paths(folder, values), arrays.offsets_of(lengths), known)
    texts = names if is_string(names.type) else names.cast(pa.string())
    forwards = pc.replace_substring(texts, "\\", "/").to_pylist()  # a table from Windows has backslashes
    return pa.array([normalised(f"{folder}/{name}") if name else None for name in forwards], pa.string())


def _first_paths(references: list[Arrow]) -> Arrow:
    """Of each row, or null if it names no file."""
    firsts = []
    for column in references:
        if is_list(column.type):
            values, lengths, _ = unnest(column)
            column = values.take(arrays.to_arrow(arrays.offsets_of(lengths)[:-1], lengths > 0))
        firsts.append(column)
    return pc.coalesce(*firsts)


def _likely_folder(path: str, folders: list[Folder]) -> int:
    """For a file that is not there."""
    shared = [len(posixpath.commonprefix([path, folder.files[0].path])) if folder.files else 0 for folder in folders]
    return shared.index(max(shared))
