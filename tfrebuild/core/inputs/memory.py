"""Writes the objects in a config to temporary files, so that all that follows sees paths.

A path holds a digest of the values, and the files are cut by the values alone. So equal data gives equal seeds,
manifests and parts, however its library had divided it into batches, and other data is never taken for it.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import ConfigError, DataError, Place, RowError
from tfrebuild.core.formats.arrow.reader import slices
from tfrebuild.core.inputs.layouts.saved import SPLITS, STATE
from tfrebuild.core.inputs.objects import has_splits, is_data, reader_of
from tfrebuild.core.records.row_types import as_decodable, as_type, decodable, plain_type, row_bytes
from tfrebuild.native import arrays
from tfrebuild.storage.held import PREFIX, HeldFolder
from tfrebuild.storage.local import Storage

_FILE_BYTES = 32 << 20  # Seeds act on files, so this can never change.
_BYTES_AT_ONCE = 8 << 20


class Memory:
    """Holds the objects of one call."""

    def __init__(self, is_reachable: bool) -> None:
        """`is_reachable` says whether the workers see this machine's files."""
        self._is_reachable = is_reachable
        self.folder: HeldFolder | None = None
        self._inputs: dict[int, str] = {}  # their paths, by `id`
        self._count = 0

    def with_paths(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The config, with a path in place of each object."""
        held = {"input": self._input(config["input"], "input", shares=False)} if "input" in config else {}
        return {key: held[key] if key in held else self._in_steps(value, key) for key, value in config.items()}

    def _in_steps(self, value: Any, where: str) -> Any:
        key = where.rpartition(".")[2]
        if key == "table" and is_data(value):
            return self._table(value, where)
        if where.endswith("exclude.input"):
            return self._input(value, where, shares=True)
        if isinstance(value, dict) and not is_data(value):
            return {name: self._in_steps(item, f"{where}.{name}") for name, item in value.items()}
        if key == "steps" and isinstance(value, list | tuple):
            return [self._in_steps(step, f"steps.{number}") for number, step in enumerate(value)]
        return value

    def _input(self, value: Any, where: str, shares: bool) -> Any:
        """With `shares`, an object that is in the input keeps its path, by which `exclude` knows a held-out split."""
        if is_data(value):
            return (shares and self._inputs.get(id(value))) or self._dataset(value, where)
        if isinstance(value, Iterator):
            raise ConfigError(f"{where}: an iterator is no input.\nGive its list().")
        if isinstance(value, dict):
            return {key: self._input(item, f"{where}.{key}", shares) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._input(item, f"{where}.{number}", shares) for number, item in enumerate(value)]
        return value

    def _dataset(self, value: Any, where: str) -> str:
        """In the layout of `save_to_disk`, which says the splits and the order of the files."""
        staged = self._staging(where)
        if has_splits(value):
            splits = {re.sub(r"\W", "_", str(name)): dataset for name, dataset in value.items()}
            if len(splits) < len(value) or not splits:
                raise ConfigError(f"{where}: the splits {list(value)} need different names of letters, digits and _.")
            Storage().write(f"{staged}/{SPLITS}", json.dumps({"splits": list(splits)}).encode())
            digests = {
                name: _write_shards(each, f"{staged}/{name}", f"{where}.{name}") for name, each in splits.items()
            }
            path = self._named(staged, hashlib.sha256(json.dumps(digests).encode()).hexdigest())
            self._inputs |= {id(dataset): f"{path}/{name}" for name, dataset in splits.items()}
        else:
            path = self._named(staged, _write_shards(value, staged, where))
        self._inputs[id(value)] = path
        return path

    def _table(self, value: Any, where: str) -> str:
        import pyarrow.parquet as pq

        if has_splits(value):
            raise ConfigError(f"{where}: a DatasetDict is several tables.\nChoose one of its splits.")
        staged = self._staging(where)
        pieces = _Pieces(value, where)
        table = pa.concat_tables(pieces)
        try:
            pq.write_table(table, f"{staged}/table.parquet")
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"{where}: a table cannot hold these columns ({error}).\nDrop them first.") from None
        return f"{self._named(staged, pieces.digest())}/table.parquet"

    def _staging(self, where: str) -> str:
        if not self._is_reachable:
            raise ConfigError(
                f"{where} is in this process's memory, which the workers of a cluster cannot reach.\n"
                "Write it to a bucket, as with to_parquet, and give that path."
            )
        self.folder = self.folder or HeldFolder()
        staged = f"{self.folder.path}/staged"
        os.mkdir(staged)
        return staged

    def _named(self, staged: str, digest: str) -> str:
        """Inputs are read in the order of their paths, so those begin with a number."""
        path = f"{PREFIX}{self._count}-{digest[:32]}"
        self._count += 1
        os.rename(staged, f"{os.path.dirname(staged)}/{path}")
        return path


def _write_shards(value: Any, folder: str, where: str) -> str:
    """Returns the digest of the values."""
    pieces = _Pieces(value, where)
    shards = []
    for number, table in enumerate(pieces):
        name = f"rows-{number:05}.arrow"
        with Storage().create(f"{folder}/{name}") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        shards.append({"filename": name})
    Storage().write(f"{folder}/{STATE}", json.dumps({"_data_files": shards}).encode())
    return pieces.digest()


class _Pieces:
    """An object's rows, as a table for each file. It can be iterated once, and then has their digest."""

    def __init__(self, value: Any, where: str) -> None:
        self._where = where
        self._is_stream = isinstance(value, pa.RecordBatchReader)
        try:
            self._reader = reader_of(value, where)
        except RowError as error:
            raise DataError(error.message, Place(where, error.row)) from None
        schema = self._reader.schema
        if not schema.names:
            raise DataError(f"{where} has no columns.\nCheck how it was made.")
        for name, count in Counter(schema.names).items():
            if count > 1:
                raise DataError(f"{where} has {count} columns called {name!r}.\nRename or drop all but one.")
        self._schema = pa.schema(
            [each.with_type(_without_views(each.type)) for each in map(decodable, schema)], schema.metadata
        )
        self._hashes = {name: hashlib.sha256() for name in schema.names}
        self._categories = hashlib.sha256()

    def digest(self) -> str:
        hashes = [each.digest() for each in (*self._hashes.values(), self._categories)]
        return hashlib.sha256(b"".join([self._schema.serialize().to_pybytes(), *hashes])).hexdigest()

    def __iter__(self) -> Iterator[Any]:
        held: list[Any] = []
        total = 0
        for whole in self._reader:
            for piece in slices(whole, _BYTES_AT_ONCE):
                rows, sizes = self._digested(piece)
                ends = total + np.cumsum(sizes)
                first = 0
                for last in np.flatnonzero((ends - sizes) // _FILE_BYTES < ends // _FILE_BYTES).tolist():
                    yield self._joined([*held, rows.slice(first, last + 1 - first)])
                    held = []
                    first = last + 1
                if first < rows.num_rows:
                    held.append(rows.slice(first))
                total = int(ends[-1])
        if self._is_stream and not total:
            raise DataError(f"{self._where} gives no rows, and can be read only once.\nGive its read_all() instead.")
        if held or not total:
            yield self._joined(held)

    def _digested(self, rows: Any) -> tuple[Any, arrays.Array]:
        """The rows as they are written, and the size of each."""
        columns = []
        sizes = np.zeros(rows.num_rows, np.int64)
        for field, column in zip(self._schema, rows.columns, strict=True):
            try:
                columns.append(as_type(as_decodable(column), field.type))
                sizes += _add_values(self._hashes[field.name], columns[-1])
            except pa.ArrowException as error:
                problem = f"the column {field.name!r} is {field.type}, which cannot be read ({error})"
                raise DataError(f"{self._where}: {problem}.\nCast it to a simpler type, or drop it.") from None
        return pa.RecordBatch.from_arrays(columns, schema=self._schema), sizes

    def _joined(self, batches: list[Any]) -> Any:
        """Even a single batch is copied, since a slice would be written with some of what lies around it."""
        if not batches:
            return self._schema.empty_table()
        columns = [pa.concat_arrays([batch.column(name) for batch in batches]) for name in self._schema.names]
        for column in columns:
            if pa.types.is_dictionary(column.type):
                _add_values(self._categories, column.dictionary)
        return pa.table(columns, schema=self._schema)


def _add_values(digest: Any, column: arrays.Arrow) -> arrays.Array:
    """Returns the size of each value."""
    offsets, data = arrays.strings_of(row_bytes(column))
    digest.update(data[offsets[0] : offsets[-1]].data)
    return np.diff(offsets)


def _without_views(kind: Any) -> Any:
    """Polars gives text as views, of which each slice would be written with all the text of the whole."""
    if "_view" not in str(kind):
        return kind
    return plain_type(kind)
