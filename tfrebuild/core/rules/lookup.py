"""Numbers by key, from a config or a table. Their keys are text, read as whatever type the data's keys have."""

import json
import threading
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.expressions import keys
from tfrebuild.core.schema.class_names import Names, key_name
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_building = threading.Lock()
_KEYS_EXAMINED = 10_000
_INTEGER = r"^[-+]?[0-9]{1,18}$"
_BOOLEANS = {b"true": True, b"yes": True, b"1": True, b"false": False, b"no": False, b"0": False}


@dataclass
class Lookup:
    where: str
    columns: list[Arrow]  # one for each part of the key
    numbers: Array
    lines: Array | None = None  # in the file, for messages
    numbers_are_weights: bool = True  # otherwise they only tell rows apart
    names: tuple[Names, ...] = ()  # of the classes in each part of the key, which may stand for their numbers
    _indexes: dict[tuple[int, ...], _native.KeyIndex] = field(default_factory=dict)

    @classmethod
    def of_mapping(cls, mapping: dict[str, float], where: str) -> "Lookup":
        texts = sorted(mapping)
        column = arrays.binary_of(text.encode(errors="surrogateescape") for text in texts)
        return cls(where, [column], np.array([mapping[text] for text in texts], np.float64))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Lookup, (self.where, self.columns, self.numbers, self.lines, self.numbers_are_weights, self.names)

    def with_names(self, names: tuple[Names, ...]) -> "Lookup":
        return replace(self, names=names, _indexes={})

    def __len__(self) -> int:
        return len(self.numbers)

    def text(self, row: int) -> str:
        return ", ".join(column[row].as_py().decode(errors="replace") for column in self.columns)

    def distinct_rows(self) -> int:
        """Also refuses a key that is listed twice with different numbers."""
        texts = arrays.strings_of(keys.combine([keys.encode_column(column) for column in self.columns]))
        return int((self._checked(_native.KeyIndex(texts).find(texts)) == np.arange(len(self))).sum())

    def find(self, wanted: Arrow) -> Array:
        """Each key's row, or -1."""
        strings = arrays.strings_of(wanted)
        first_bytes = strings[1][strings[0][:-1]]
        rows = np.full(len(wanted), -1, np.int32)
        for tag in (keys.BOOL, keys.NUMBER, keys.TEXT):
            if (first_bytes == tag).any():
                example = wanted[int(np.argmax(first_bytes == tag))].as_py()
                rows = np.maximum(rows, self._index(tuple(part for part, _ in keys.parts_of(example))).find(strings))
        return rows

    def unmatched_error(self, row: int, known: list[object]) -> ConfigError:
        hint = nearest(self.text(row), (key_name(key, self.names) or keys.show(key) for key in known), "keys")
        return ConfigError(f"{self.where}: the key {self.text(row)!r} matches no record.\n{hint}")

    def spelling_warnings(self, unmatched: Array) -> list[str]:
        """Keys match by their bytes, so text that only looks the same would go unnoticed."""
        unusual = np.zeros(len(self), bool)
        for column in self.columns:
            unusual |= ~arrays.to_numpy(pc.string_is_ascii(column.view(pa.string())))
        for row in np.flatnonzero(unmatched & unusual)[:_KEYS_EXAMINED]:
            if (text := self.text(row)) != (usual := unicodedata.normalize("NFKC", text)):
                return [
                    f"{self.where}: the key {text!a} matches no record, and is another Unicode form of {usual!a}; "
                    "keys must be spelt as in the records"
                ]
        return []

    def _index(self, tags: tuple[int, ...]) -> _native.KeyIndex:
        with _building:
            if tags not in self._indexes:
                columns = self.columns if len(self.columns) == len(tags) else self._as_parts(len(tags))
                if len(self.names) == len(tags):
                    columns = list(map(self._numbered, columns, self.names, tags))
                encoded = arrays.strings_of(arrays.join(*map(_read_as, columns, tags)))
                index = _native.KeyIndex(encoded)
                if set(tags) != {keys.TEXT}:  # `7` and `007` are one number
                    self._checked(index.find(encoded))
                self._indexes[tags] = index
            return self._indexes[tags]

    def _numbered(self, texts: Arrow, names: Names, tag: int) -> Arrow:
        """Where a name is also a class's number, it is the number."""
        if tag != keys.NUMBER or not names:
            return texts
        numbers = [b"%d" % number for number in range(len(names))]
        spelt = [name.encode(errors="surrogateescape") for name in names]
        by_name = dict(zip(spelt, numbers, strict=True)) | dict(zip(numbers, numbers, strict=True))
        given = texts.to_pylist()
        if shared := sorted({name for name, count in Counter(spelt).items() if count > 1} & set(given) - set(numbers)):
            name = shared[0].decode(errors="replace")
            raise ConfigError(
                f"{self.where}: several classes are called {name!r}.\nGive the number of the one you mean."
            )
        return arrays.binary_of(by_name.get(text, text) for text in given)

    def _as_parts(self, count: int) -> list[Arrow]:
        try:
            rows = [json.loads(text) for text in self.columns[0].to_pylist()]
        except ValueError:
            rows = []
        if len(self.columns) > 1 or not rows or any(not isinstance(row, list) or len(row) != count for row in rows):
            raise ConfigError(
                f"{self.where}: the records' key has {count} part(s), and these keys do not.\n"
                "Write a composite key as `[a, 1]: 2`, or in a table list its columns under `key_column`."
            )
        return [arrays.binary_of(str(part).encode() for part in column) for column in zip(*rows, strict=True)]

    def _checked(self, first_rows: Array) -> Array:
        differs = self.numbers[first_rows] != self.numbers
        if differs.any():
            row = int(np.argmax(differs))
            first = first_rows[row]
            lines = "" if self.lines is None else f" (lines {self.lines[first]} and {self.lines[row]})"
            if not self.text(row).strip(", "):
                raise ConfigError(
                    f"{self.where}: several rows have no key{lines}.\nRemove them, or check `key_column`."
                )
            both = (
                f"{self.numbers[first]:g} and {self.numbers[row]:g}" if self.numbers_are_weights else "different values"
            )
            raise ConfigError(
                f"{self.where}: the key {self.text(row)!r} is listed twice{lines}, with {both}.\n"
                f"Keep one of them{'' if self.lines is None else ', or check `key_column`'}."
            )
        return first_rows


def _read_as(texts: Arrow, tag: int) -> Arrow:
    """Text that is no such value gets an encoding that no record's key has."""
    if tag == keys.TEXT:
        return keys.encode_column(texts)
    if tag == keys.BOOL:
        found = [_BOOLEANS.get(text.lower()) for text in texts.to_pylist()]
        valid, encoded = np.array([value is not None for value in found]), keys.encode_column(np.array(found, bool))
    else:
        valid = arrays.to_numpy(pc.match_substring_regex(texts, _INTEGER)).copy()
        digits = pc.if_else(arrays.to_arrow(valid), texts, arrays.binary_scalar(b"0")).view(pa.string())
        whole = arrays.to_numpy(pc.ascii_ltrim(digits, "+").cast(pa.int64())).copy()
        fractions, is_fraction = np.zeros(len(texts)), np.zeros(len(texts), bool)
        others = np.flatnonzero(~valid)
        for row, text in zip(others, arrays.take(texts, others).to_pylist(), strict=True):
            try:
                if text.lstrip(b"-").isdigit():
                    whole[row] = int(text)
                else:
                    fractions[row], is_fraction[row] = float(text.replace(b",", b".")), True
                valid[row] = True
            except (ValueError, OverflowError):
                continue
        encoded = pc.if_else(arrays.to_arrow(is_fraction), keys.encode_column(fractions), keys.encode_column(whole))
    return pc.if_else(arrays.to_arrow(valid), encoded, arrays.join(b"\0", keys.encode_column(texts)))
