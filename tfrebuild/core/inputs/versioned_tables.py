"""Delta, Iceberg and Hudi tables. Their Parquet files keep deleted and replaced rows, which only their logs tell."""

import posixpath
from collections.abc import Iterable

from tfrebuild.core.errors import DataError
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.storage.local import Storage, is_within

_LOG_FOLDERS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_EXPORTS = {
    "a Delta": "pyarrow.parquet.write_table(deltalake.DeltaTable(PATH).to_pyarrow_table(), 'export.parquet')",
    "an Iceberg": "pyarrow.parquet.write_table(catalog.load_table(NAME).scan().to_arrow(), 'export.parquet')",
    "a Hudi": "spark.read.format('hudi').load(PATH).write.parquet('export')",
}


def table_holding(paths: Iterable[str], match: Match, storage: Storage) -> tuple[str, str] | None:
    """The folder and the kind of a table to which one of these Parquet files belongs."""
    folders = {_above_partitions(posixpath.dirname(path)) for path in paths}
    logs = set(match.unentered)
    if folders:
        start = _above_partitions(match.root)
        logs |= {log for name in _LOG_FOLDERS if storage.is_folder(log := f"{start}/{name}")}
    for table, name in sorted(map(posixpath.split, logs)):
        if name in _LOG_FOLDERS and any(is_within(folder, table) for folder in folders):
            return table, _LOG_FOLDERS[name]
    for table, name in sorted(map(posixpath.split, folders)):
        metadata = f"{table}/metadata"
        if name == "data" and storage.is_folder(metadata):
            found = storage.walk(metadata, lambda _: False)
            if any(".metadata.json" in posixpath.basename(file.path) for file in found):
                return table, "an Iceberg"
    return None


def table_problem(folder: str, kind: str) -> str:
    return f"{folder} is {kind} table, whose files also hold deleted and replaced rows"


def refuse_table(folder: str, kind: str) -> DataError:
    return DataError(
        f"{table_problem(folder, kind)}.\nExport its current rows as Parquet, and read that:\n  {_EXPORTS[kind]}"
    )


def _above_partitions(folder: str) -> str:
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder
