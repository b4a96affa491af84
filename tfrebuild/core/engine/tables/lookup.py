"""Numbers by key, from a config or a table. Their keys are text, read as whatever type the data's keys have."""

import json
import math
import threading
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import ConfigError, counted, nearest
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.arrow_forms import normalized
from tfrebuild.core.expressions.rules.near_misses import loosened
from tfrebuild.core.expressions.times import parse_times
from tfrebuild.core.records.class_names import Names, key_name, new_numbers, united
from tfrebuild.core.records.column_types import NANOSECONDS, UUID
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_INTEGER = r"^[-+]?[0-9]{1,18}$"
_UUID = r"(?i)^[ {]*[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}[ }]*$"
NUMBER = r"(?i)^[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]{1,3})?|nan|inf|infinity)$"
BOOLEANS = {b"true": True, b"yes": True, b"1": True, b"false": False, b"no": False, b"0": False}


class Doubt(NamedTuple):
    """Keys that the table would have if it were read another way. A record that has one shows that it was misread."""

    keys: "Lookup"
    problem: str


@dataclass
class Lookup:
    where: str
    columns: list[Arrow]  # one for each part of the key
    numbers: Array
    lines: Array | None = None  # in the file, for messages
    numbers_are_weights: bool = True  # otherwise they only tell rows apart
    names: tuple[Names, ...] = ()  # of the classes in each part of the key, which may stand for their numbers
    own_names: tuple[Names, ...] = ()  # by which the table itself numbers those classes
    units: tuple[str | None, ...] = ()  # for each part that is a time or a UUID, what the records count it in
    own_units: tuple[str | None, ...] = ()  # for each part that counts time, what the table counts it in
    doubts: tuple[Doubt, ...] = ()
    thousands_marks: str = ""  # that may separate thousands in a key that is a number
    composed: bool = False  # its text is compared in NFC
    keyless: Array | None = None  # the rows whose key is null, which match no record
    _indexes: dict[tuple[tuple[int, ...], str], tuple[_native.KeyIndex, Array]] = field(
        init=False, default_factory=dict
    )
    _building: threading.Lock = field(init=False, default_factory=threading.Lock, compare=False)

    @classmethod
    def of_mapping(cls, mapping: dict[str, float], where: str) -> "Lookup":
        texts = sorted(mapping)
        column = arrays.binary_of(text.encode(errors="surrogateescape") for text in texts)
        return cls(where, [column], np.array([mapping[text] for text in texts], np.float64))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_indexes": {}, "_building": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _building=threading.Lock())

    def for_keys(self, names: tuple[Names, ...] = (), units: tuple[str | None, ...] = ()) -> "Lookup":
        columns = list(self.columns)
        for part, (table_names, record_names) in enumerate(zip(self.own_names, names, strict=False)):
            if table_names and record_names:
                new = {
                    b"%d" % old: b"%d" % number
                    for old, number in enumerate(new_numbers(table_names, united([record_names, table_names])))
                }
                columns[part] = arrays.binary_of(new.get(text, text) for text in columns[part].to_pylist())
        for part, (have, want) in enumerate(zip(self.own_units, units, strict=False)):
            if have and want and want != have and want in NANOSECONDS:
                columns[part] = _recounted(columns[part], have, want)
        # A table that has class names of its own holds their numbers for certain.
        names = tuple(() if any(self.own_names[part : part + 1]) else each for part, each in enumerate(names))
        return replace(self, columns=columns, names=names, units=units, own_names=(), own_units=())

    def in_numbers(self, part: int, texts: Arrow, tag: int = keys.NUMBER) -> Arrow:
        """Class names, times and UUIDs become what the records have for them in this part of the key."""
        texts = self._numbered(texts, self.names[part], tag) if self.names else texts
        unit = self.units[part] if self.units else None
        if unit == UUID:
            return _uuid_bytes(texts)
        return texts if tag == keys.TEXT else _counted_in(texts, unit)

    def compared(self, tags: tuple[int, ...]) -> list[Arrow]:
        """Each part of its keys, for records whose parts are of these kinds."""
        columns = self.columns if len(self.columns) == len(tags) else self._as_parts(len(tags))
        if len(tags) in (len(self.names), len(self.units)):
            return list(map(self.in_numbers, range(len(tags)), columns, tags))
        return columns

    def names_a_class(self, part: int) -> bool:
        """Whether any of its keys has a class's name in this part."""
        columns = self.columns if len(self.columns) == len(self.names) else self._as_parts(len(self.names))
        return not self._numbered(columns[part], self.names[part], keys.NUMBER).equals(columns[part])

    def __len__(self) -> int:
        return len(self.numbers)

    def text(self, row: int) -> str:
        return ", ".join(column[row].as_py().decode(errors="replace") for column in self.columns)

    def distinct_rows(self) -> int:
        """Also refuses a key that is listed twice with different numbers."""
        texts = arrays.strings_of(keys.combine([keys.encode_column(column) for column in self.columns]))
        is_first = self._checked(_native.KeyIndex(texts).find(texts)) == np.arange(len(self))
        return int((is_first if self.keyless is None else np.delete(is_first, self.keyless)).sum())

    def find(self, wanted: Arrow) -> Array:
        """Each key's row, or -1."""
        strings = arrays.strings_of(wanted)
        first_bytes = strings[1][strings[0][:-1]]
        rows = np.full(len(wanted), -1, np.int32)
        for tag in (keys.BOOL, keys.NUMBER, keys.TEXT):
            if (first_bytes == tag).any():
                example = wanted[int(np.argmax(first_bytes == tag))].as_py()
                tags = tuple(part for part, _ in keys.parts_of(example))
                for precision in self._precisions if keys.NUMBER in tags else ("digits",):
                    index, first_rows = self._index(tags, precision)
                    found = np.where(rows < 0, index.find(strings), -1)
                    if precision != "digits":  # numbers that differ may round alike, which matters only if one is met
                        self._checked(np.where(np.isin(first_rows, found), first_rows, np.arange(len(self))))
                    rows = np.maximum(rows, found)
        if self.keyless is not None:
            rows[np.isin(rows, self.keyless)] = -1
        if self.doubts and (rows < 0).any():
            unmatched = wanted.filter(arrays.to_arrow(rows < 0))
            for doubt in (each for each in self.doubts if (each.keys.find(unmatched) >= 0).any()):
                raise ConfigError(f"{self.where}: {doubt.problem}")
        return rows

    def unmatched_error(self, row: int, known: list[object]) -> ConfigError:
        hint = nearest(self.text(row), (key_name(key, self.names) or keys.show(key) for key in known), "keys")
        return ConfigError(f"{self.where}: the key {self.text(row)!r} matches no record.\n{hint}")

    def near_misses(self, unmatched: Arrow) -> Array:
        """For each of these keys, the row that it misses only by case or spaces, or -1."""
        example = pc.max(unmatched).as_py() if len(unmatched) else keys.MISSING
        tags = tuple(tag for tag, _ in keys.parts_of(example))
        if keys.TEXT not in tags:
            return np.full(len(unmatched), -1)
        rows = self._index(tags, "loose")[0].find(arrays.strings_of(_loose(unmatched)))
        return rows if self.keyless is None else np.where(np.isin(rows, self.keyless), -1, rows)

    @cached_property
    def _precisions(self) -> tuple[str, ...]:
        """A written number finds the decimal that it spells, or else the float64 or the float32 nearest to it."""
        others = (column for column in self.columns if not are_plain_integers(column))
        whole = all(pc.all(pc.match_substring_regex(column, _INTEGER + "|^[^-+.,0-9[]")).as_py() for column in others)
        return ("digits",) if whole else ("digits", "float64", "float32")

    def _index(self, tags: tuple[int, ...], precision: str) -> tuple[_native.KeyIndex, Array]:
        """With the first row that has each row's key."""
        with self._building:
            if (tags, precision) not in self._indexes:
                columns = self.compared(tags)
                for column in (each for each, tag in zip(columns, tags, strict=True) if tag == keys.NUMBER):
                    self._require_plain(column)
                if self.composed:
                    columns = [normalized(column, "NFC") for column in columns]
                is_loose = precision == "loose"
                joined = arrays.join(*map(partial(_read_as, "digits" if is_loose else precision), columns, tags))
                encoded = arrays.strings_of(_loose(joined) if is_loose else joined)
                index = _native.KeyIndex(encoded)
                first_rows = index.find(encoded) if set(tags) != {keys.TEXT} else np.empty(0, np.int32)
                if precision == "digits" and len(first_rows):  # `7` and `007` are one number
                    self._checked(first_rows)
                self._indexes[tags, precision] = index, first_rows
            return self._indexes[tags, precision]

    def _require_plain(self, texts: Arrow) -> None:
        """`1,000` would match the key 1, and a spreadsheet's `1.23457E+11` has lost the digits of an id."""
        if not self.thousands_marks or are_plain_integers(texts):
            return
        grouped = rf"[1-9][0-9]{{0,2}}([{self.thousands_marks}][0-9]{{3}})+"
        unclear = arrays.to_numpy(
            pc.match_substring_regex(texts, rf"^[-+]?({grouped}|[1-9][.,][0-9]{{1,5}}E\+1[1-8])$")
        )
        if unclear.any():
            row = int(np.argmax(unclear))
            raise ConfigError(
                f"{self.where}{'' if self.lines is None else f', line {self.lines[row]}'}: the key {self.text(row)!r} "
                "may have a thousands separator, or have been rounded by a spreadsheet.\n"
                "Write it in plain digits; if it is a fraction, use a decimal point, or set `decimal` beside `table`."
            )

    def _numbered(self, texts: Arrow, names: Names, tag: int) -> Arrow:
        if tag != keys.NUMBER or not names:
            return texts
        numbers = [b"%d" % number for number in range(len(names))]
        spelt = [name.encode(errors="surrogateescape") for name in names]
        by_name = dict(zip(spelt, numbers, strict=True))
        codes, values = arrays.distinct(texts)
        given = values.to_pylist()
        if shared := sorted({name for name, count in Counter(spelt).items() if count > 1} & set(given) - set(numbers)):
            name = shared[0].decode(errors="replace")
            raise ConfigError(
                f"{self.where}: several classes are called {name!r}.\nGive the number of the one you mean."
            )
        if unclear := sorted(text for text in set(given).intersection(numbers) if by_name.get(text, text) != text):
            key = unclear[0].decode()
            raise ConfigError(
                f"{self.where}: {key!r} is the name of class {int(by_name[unclear[0]])}, and the number of the class "
                f"{names[int(key)]!r}.\nGive numbers, and match them with a value that has no names, as `int(label)`."
            )
        return arrays.take(arrays.binary_of(by_name.get(text, text) for text in given), codes)

    def _as_parts(self, count: int) -> list[Arrow]:
        try:
            rows = [json.loads(text) for text in self.columns[0].to_pylist()]
        except ValueError:
            rows = []
        if len(self.columns) > 1 or not rows or any(not isinstance(row, list) or len(row) != count for row in rows):
            raise ConfigError(
                f"{self.where}: the records' key has {counted(count, 'part')}, and these keys do not.\n"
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


def _loose(encoded: Arrow) -> Arrow:
    """pandas writes the id 7 as `7.0` if another is missing, so that too is only nearly another text."""
    if pc.any(pc.match_substring(encoded, b".0\0\0")).as_py():
        encoded = pc.replace_substring_regex(encoded, r"(\x04-?[0-9]+)\.0(\x00\x00)", r"\1\2")
    return loosened(encoded)


def are_plain_integers(texts: Arrow) -> bool:
    """The usual case, which is told without a regular expression."""
    lengths = np.diff(arrays.strings_of(texts)[0])
    return bool(lengths.max(initial=0) <= 18 and arrays.to_numpy(pc.ascii_is_decimal(texts.view(pa.string()))).all())


def _counted_in(texts: Arrow, unit: str | None) -> Arrow:
    """Dates and times become the numbers that the records have for them. One that lies between two matches none."""
    if unit is None:
        return texts
    # A time of day is counted from midnight, as that time on the first day of 1970 is.
    seconds, nanoseconds, is_time = parse_times(pc.replace_substring_regex(texts, r"^(\d\d:\d\d)", r"1970-01-01T\1"))
    size = NANOSECONDS[unit]
    count = seconds // (size // 10**9) if size >= 10**9 else seconds * (10**9 // size) + nanoseconds // size
    is_time &= (nanoseconds % size == 0) & (seconds % max(1, size // 10**9) == 0) & (abs(seconds) < 2**63 * 1e-9 * size)
    return pc.if_else(arrays.to_arrow(is_time), arrays.to_arrow(count).cast(pa.string()).view(pa.binary()), texts)


def _recounted(counts: Arrow, have: str, want: str) -> Arrow:
    """Durations in another unit, by their digits, which cannot overflow. One between two counts is no number."""
    zeros = "0" * round(abs(math.log10(NANOSECONDS[have] / NANOSECONDS[want])))
    if NANOSECONDS[have] > NANOSECONDS[want]:
        return pc.replace_substring_regex(counts, r"^(-?[1-9]\d*)$", rf"\1{zeros}")
    with_unit = pc.replace_substring_regex(counts, r"^(-?[1-9]\d*)$", rf"\1 {have}")
    return pc.replace_substring_regex(with_unit, f"{zeros} {have}$", "")


def _uuid_bytes(texts: Arrow) -> Arrow:
    """Whatever spells no UUID stays as it is."""
    is_uuid = pc.match_substring_regex(texts, _UUID)
    offsets, digits = arrays.strings_of(pc.replace_substring_regex(texts.filter(is_uuid), "[^0-9a-fA-F]", ""))
    data = np.frombuffer(bytes.fromhex(digits[: offsets[-1]].tobytes().decode()), np.uint8)
    return pc.replace_with_mask(texts, is_uuid, arrays.to_binary((offsets // 2, data)).cast(texts.type))


def _read_as(precision: str, texts: Arrow, tag: int) -> Arrow:
    """Text that is no such value gets an encoding that no record's key has."""
    if tag == keys.TEXT:
        return keys.encode_column(texts)
    if tag == keys.NUMBER and are_plain_integers(texts):
        return keys.encode_column(arrays.to_numpy(texts.view(pa.string()).cast(pa.int64())))
    if tag == keys.BOOL:
        found = [BOOLEANS.get(text.lower()) for text in texts.to_pylist()]
        valid = np.array([value is not None for value in found])
        encoded = keys.encode_column(np.array(found, bool))
    elif (valid := arrays.to_numpy(pc.match_substring_regex(texts, _INTEGER))).all():
        encoded = keys.encode_column(arrays.to_numpy(pc.ascii_ltrim(texts.view(pa.string()), "+").cast(pa.int64())))
    else:
        for word, number in (("true", "1"), ("false", "0")):  # records store booleans as numbers
            texts = pc.replace_substring_regex(texts, f"(?i)^{word}$", number)
        valid = arrays.to_numpy(pc.match_substring_regex(texts, NUMBER))
        digits = pc.replace_substring(pc.if_else(arrays.to_arrow(valid), texts, arrays.binary_scalar(b"0")), ",", ".")
        encoded = keys.encode_digits(digits)
        if precision != "digits":
            numbers = arrays.to_numpy(pc.ascii_ltrim(digits.view(pa.string()), "+").cast(pa.float64()))
            with np.errstate(over="ignore"):
                rounded = numbers.astype(np.float32) if precision == "float32" else numbers
            valid = valid & ((rounded != np.floor(rounded)) | (np.abs(numbers) >= 2**63))  # a whole number is exact
            encoded = keys.encode_column(numbers, unrounded=precision == "float64")
    return pc.if_else(arrays.to_arrow(valid), encoded, arrays.join(b"\0", keys.encode_column(texts)))
