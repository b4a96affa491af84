"""JSON that only a table may be: `{"key": value}`, a list of pairs, or a list of keys. It becomes a list of objects."""

import io
import json
import re
from typing import Any

from tfrebuild.core.config.tables import Exclude
from tfrebuild.core.engine.tables.choice import KeyedUse, Use, table_error
from tfrebuild.core.engine.tables.files import whole_text
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.text import head_of, not_text
from tfrebuild.core.text import text_of, without_mark
from tfrebuild.storage.local import Storage

_SHAPES = 'Write a list of objects, one object on each line, {"key": value}, or a list of [key, value].'


class _InMemory(Storage):
    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files

    def open(self, path: str) -> Any:
        return io.BytesIO(self._files[path])

    def read(self, path: str, most: int = -1) -> bytes:
        return io.BytesIO(self._files[path]).read(most)


class _Object(dict[str, Any]):
    """It keeps its pairs, so that a key that is listed twice shows."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def as_objects(files: list[InputFile], storage: Storage, use: Use) -> tuple[list[InputFile], Storage]:
    """The files as the JSON format can read them, and where they then are."""
    if all(_is_objects(file.path, without_mark(head_of(storage, file))) for file in files):
        return files, storage
    texts = {file.path: _rewritten(file.path, whole_text(file, storage), use) for file in files}
    return [InputFile(path, len(text), 0, "jsonl") for path, text in texts.items()], _InMemory(texts)


def _is_objects(path: str, data: bytes) -> bool:
    if re.match(rb"\s*\[", data):
        return re.match(rb"\s*\[\s*\{", data) is not None
    is_lines = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", path, re.IGNORECASE) is not None
    return is_lines or re.match(rb"[^\n]*\}\s*\n\s*\{", data.lstrip()) is not None


def _rewritten(path: str, data: bytes, use: Use) -> bytes:
    if _is_objects(path, data):
        return data
    try:
        found = json.loads(text_of(data), object_pairs_hook=_Object)
    except UnicodeDecodeError:
        raise not_text(path) from None
    except (ValueError, RecursionError) as error:
        raise table_error(path, f"this is not JSON ({error}).\n{_SHAPES}") from None
    if isinstance(found, dict) and found.keys() >= set(use.key_names) > set():
        if any(isinstance(found[name], dict) for name in use.key_names):
            raise table_error(path, 'this is a table as pandas writes it.\nSave it with `orient="records"`.')
        return data.replace(b"\n", b" ")  # it is one row
    is_list_of_keys = isinstance(use, KeyedUse) and isinstance(use.spec, Exclude)
    if is_list_of_keys and isinstance(found, dict) and len(found) > 1 and [*found] == [*map(str, range(len(found)))]:
        raise table_error(path, "its keys only count the rows, as pandas writes a Series.\nSave a list of the keys.")
    items = found.pairs if isinstance(found, _Object) else found
    if not isinstance(items, list):
        raise table_error(path, f"the JSON has another shape.\n{_SHAPES}")
    key_name = (use.key_names or ["key"])[0]
    rows = []
    for item in items:
        if isinstance(item, dict) or (isinstance(item, list) and len(item) != 2):
            raise table_error(path, f"the JSON has another shape.\n{_SHAPES}")
        key, value = item if isinstance(item, tuple | list) else (item, {})
        rows.append({key_name: key} | (value if isinstance(value, dict) else {use.value_name: value}))
    return json.dumps(rows).encode()
