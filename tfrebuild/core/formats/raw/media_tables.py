"""The features that a `metadata.csv` or `metadata.jsonl` gives to images and sounds, as in Hugging Face."""

import posixpath
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, counted, listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.base import RawFormat, no_columns
from tfrebuild.core.formats.raw.media_folders import Folder
from tfrebuild.core.formats.raw.whole_files import normalised
from tfrebuild.core.formats.registry import format_by_suffix
from tfrebuild.core.schema.from_arrow import Conversion
from tfrebuild.native import arrays
from tfrebuild.storage.local import Storage

_NAME = "file_name"


def with_metadata(
    storage: Storage, folders: list[Folder], allowed: Conversion, section: Input, warnings: list[str]
) -> tuple[list[tuple[list[InputFile], Any]], Conversion]:
    """For each folder, the file of each record, and a record batch of their features.

    A file is a record for each row that names it, or once if none does.
    """
    tables = list({table.path: table for folder in folders for table in folder.tables}.values())
    if len({own := format_by_suffix(table.path) for table in tables}) > 1:
        raise DataError(
            f"the metadata is both CSV and JSON lines: {listed(each.path for each in tables)}.\nKeep one kind."
        )
    assert isinstance(own, RawFormat)
    as_text = replace(allowed, declared=allowed.declared | {_NAME: Declaration.model_validate({"as": "text"})})
    tables, settled = own.settle(storage, tables, as_text, section)
    rows = [_rows(storage, table, own) for table in tables]
    paths = [
        normalised(f"{posixpath.dirname(table.path)}/{name}")
        for table, batch in zip(tables, rows, strict=True)
        for name in batch.column(_NAME).to_pylist()
    ]
    features = pa.concat_batches(rows).drop_columns([_NAME])
    owners = {file.path: (number, file) for number, folder in enumerate(folders) for file in folder.files}
    records: list[list[tuple[InputFile, int]]] = [[] for _ in folders]
    for row, path in enumerate(paths):
        number, file = owners.get(path) or (_likely_folder(path, folders), InputFile(path, -1, 0))
        records[number].append((file, row))
    if unlisted := [owners[path] for path in sorted(owners.keys() - set(paths))]:
        examples = listed((file.path for _, file in unlisted), 3)
        warnings.append(
            f"the metadata has no row for {counted(len(unlisted), 'file')}, so they lack its features: {examples}"
        )
    for number, file in unlisted:
        records[number].append((file, -1))
    listings = []
    for own_records in records:
        at = np.array([row for _, row in own_records], np.int64)
        taken = features.take(arrays.to_arrow(at, at >= 0)) if features.num_columns else no_columns(len(at))
        listings.append(([file for file, _ in own_records], taken))
    declared = {name: said for name, said in settled.declared.items() if name != _NAME}
    return listings, replace(
        allowed,
        declared=declared,
        rounded=settled.rounded,
        moved=settled.moved,
        mixed=settled.mixed,
        warnings=settled.warnings,
    )


def _likely_folder(path: str, folders: list[Folder]) -> int:
    """For a file that is not there."""
    shared = [len(posixpath.commonprefix([path, folder.files[0].path])) if folder.files else 0 for folder in folders]
    return shared.index(max(shared))


def _rows(storage: Storage, table: InputFile, own: RawFormat) -> Any:
    schema = table.surveyed.schema
    rows, offsets = own.whole(storage, table, schema)
    if _NAME not in schema.names or rows.column(_NAME).null_count:
        lacking = np.argmin(arrays.known_of(rows.column(_NAME))) if _NAME in schema.names else 0
        place = table.place(0, int(offsets[lacking])) if len(offsets) else table.path
        raise DataError(
            f"{place}: there is no `{_NAME}`.\nGive each row the path of its file, from the table's folder."
        )
    return rows
