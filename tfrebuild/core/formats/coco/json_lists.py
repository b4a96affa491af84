"""The lists inside one large JSON object, read a block at a time, and only for the fields that are asked for."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DamageError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.jsonl.fields import JsonFields
from tfrebuild.core.formats.jsonl.format import FORMAT as JSON
from tfrebuild.core.formats.jsonl.format import json_contents, survey_json
from tfrebuild.core.formats.raw.base import Block
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.json_values import Spelling, keys_of
from tfrebuild.core.records.leaves import is_list, is_string, unnest
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import FileInfo, Storage, is_on_disk


def starts_of_lists(storage: Storage, file: FileInfo, keys: Iterable[str]) -> dict[str, int]:
    """Where the items begin, for each of these keys that the object has a list under."""
    data: Any = np.memmap(file.path, np.uint8, "r") if is_on_disk(file.path) else storage.read(file.path)
    found = {key: _native.start_of_value(data, json.dumps(key).encode()) for key in keys}
    return {key: start + 1 for key, start in found.items() if start and data[start] == ord("[")}


class JsonList:
    """A list of objects. A field with values of several types is read as text."""

    def __init__(self, storage: Storage, file: FileInfo, key: str, start: int) -> None:
        self._storage = storage
        self._key = key
        stored = InputFile(file.path, file.size, file.modified, JSON.name)
        survey = survey_json(storage, stored, pa.cpu_count(), list_start=start)
        if survey.fault:
            raise DamageError(f"{file.path}, in {key!r}: {survey.fault}.\nRestore the file.")
        self._contents = json_contents(survey, JsonFields([survey], ColumnRules(Conversion(lossy=True))))
        self._file = stored
        self.count = self._contents.rows
        # A field that is always null or an empty list holds nothing.
        self.fields = [field.name for field in self._contents.schema if _holds_values(field.type)]

    def columns(self, names: Iterable[str], as_json: str | None = None) -> dict[str, Arrow]:
        """They are null where the objects lack them. The field `as_json` is given as its text."""
        names = list(names)
        present = [name for name in names if name in self.fields]
        contents = self._contents
        spellings = {
            path: spelling
            for path, spelling in contents.spellings.items()
            if (top := next(iter(keys_of(path)))) in present and top != as_json
        }
        schema = pa.schema(
            (name, pa.json_() if name == as_json else contents.schema.field(name).type) for name in present
        )
        if as_json in present:
            spellings |= dict.fromkeys(contents.paths[as_json], Spelling.JSON)
        file = replace(self._file, contents=replace(contents, schema=schema, spellings=spellings))
        pieces: dict[str, list[Arrow]] = {name: [] for name in present}

        def read(numbers: Array) -> list[Block]:
            return list(JSON.blocks(self._storage, file, numbers.tolist(), present))

        # One run of blocks for each thread, since every seek in a zipped file inflates all that comes before.
        runs = np.array_split(np.arange(len(contents.starts) - 1), pa.cpu_count())
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            blocks = list(chain.from_iterable(pool.map(read, runs)))
        for block in blocks:
            for item, cause in block.faults:
                raise DamageError(f"{file.path}, item {item} of {self._key!r}: {cause}.\nMend the file.")
            for name in present:
                pieces[name].append(block.rows[name].storage if name == as_json else block.rows[name])
        return {name: arrays.concatenate(pieces[name]) if name in present else pa.nulls(self.count) for name in names}


def _holds_values(kind: Any) -> bool:
    return _holds_values(kind.value_type) if is_list(kind) else not pa.types.is_null(kind)


def as_texts(column: Arrow) -> Arrow:
    """An id is the same as a number and in quotes. What is neither is null."""
    return pa.nulls(len(column), pa.string()) if pa.types.is_nested(column.type) else column.cast(pa.string())


def as_numbers(column: Arrow) -> Array:
    """NaN stands for what is no number, even in quotes."""
    if pa.types.is_nested(column.type):
        return np.full(len(column), np.nan)
    if is_string(column.type):
        codes = column.dictionary_encode()
        column = arrays.to_arrow(np.array(list(map(_number, codes.dictionary.to_pylist())), float)).take(codes.indices)
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    return np.where(arrays.known_of(column), arrays.to_numpy(column.cast(pa.float64(), safe=False)), np.nan)


def _number(text: str) -> float:
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return np.nan


def as_number_lists(column: Arrow) -> tuple[Array, Array]:
    """The numbers, and how many each row has. What is no list has none."""
    if is_string(column.type):
        lists = list(map(_items, column.to_pylist()))
        return np.array([_number(str(item)) for each in lists for item in each]), np.array(list(map(len, lists)), int)
    if not is_list(column.type):
        return np.empty(0), np.zeros(len(column), np.int64)
    values, lengths, _ = unnest(column)
    return as_numbers(values), lengths.astype(np.int64)


def _items(text: str | None) -> list[Any]:
    try:
        found = json.loads(text or "[]")
    except (ValueError, RecursionError):
        return []
    return found if isinstance(found, list) else []
