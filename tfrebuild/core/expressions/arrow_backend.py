"""Expressions over decoded batches: numbers in NumPy, strings in Arrow compute."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions import times
from tfrebuild.core.expressions.arrow_forms import as_text
from tfrebuild.core.expressions.values import STRINGS, Data, Form, Lists, Value, at_rows
from tfrebuild.native import _native, arrays

_DTYPES = {"bool": np.bool_, "int": np.int64, "float32": np.float32, "float64": np.float64}
_REDUCERS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def several_values(row: int, name: str) -> RowError:
    return RowError(
        row,
        f"feature {name!r} has several values here, but never more than one in the first records.\n"
        f"Declare it a list: `schema: {{features: {{{name}: {{shape: [null]}}}}}}`.",
    )


class ArrowBackend:
    name = "Arrow"

    def __init__(self, rows: int, feature: Callable[[str], Value], records: Data | None = None) -> None:
        """Where the rows are items, `records` says which record an error in each is about."""
        self._rows = rows
        self._feature = feature
        self._records = records

    def _record(self, rows: Data) -> Data:
        return rows if self._records is None else self._records[rows]

    def for_items(self, records: Data) -> "ArrowBackend":
        return ArrowBackend(
            len(records), lambda name: at_rows(self, self.feature(name), records), self._record(records)
        )

    def run(self, form: Form, *operands: Any) -> Data:
        return form(*operands)

    def feature(self, name: str) -> Value:
        return self._feature(name)

    def require_single(self, lists: Lists) -> None:
        if self._rows and lists.lengths.max() > 1:
            row = int(self._record(np.argmax(lists.lengths > 1)))
            if lists.single:
                raise several_values(row, lists.single)
            problem = f"feature {lists.may_be_single!r} has several values here, where one is needed."
            raise RowError(row, f"{problem}\nIndex it, or use len, min, max, sum or `in`.")

    def refuse(self, faulty: Data, problem: str, remedy: str, shown: Data | None = None) -> None:
        if faulty.any():
            row = int(np.argmax(faulty))
            value = "" if shown is None else f" {shown[row].as_py().decode(errors='replace')!r:.80}"
            raise RowError(self._record(row), f"{problem}{value}.\n{remedy}")

    def full(self, value: Any, kind: str) -> Data:
        if kind in STRINGS:
            return pa.repeat(arrays.binary_scalar(value), self._rows)
        return np.full(self._rows, value, _DTYPES[kind])

    def array(self, values: list[Any], kind: str) -> Data:
        return arrays.binary_of(values) if kind in STRINGS else np.array(values, _DTYPES[kind])

    def cast(self, data: Data, kind: str) -> Data:
        return data.astype(_DTYPES[kind], copy=False)

    def where(self, condition: Data, a: Data, b: Data) -> Data:
        return np.where(condition, a, b) if isinstance(a, np.ndarray) else pc.if_else(arrays.to_arrow(condition), a, b)

    def floor(self, data: Data) -> Data:
        return np.floor(data)

    def power(self, bases: Data, exponents: Data) -> Data:
        """The last bit of NumPy's depends on the processor."""
        return arrays.to_numpy(pc.power(arrays.to_arrow(bases), arrays.to_arrow(exponents)))

    def is_in(self, data: Data, choices: Data) -> Data:
        return np.isin(data, choices) if isinstance(data, np.ndarray) else arrays.to_numpy(pc.is_in(data, choices))

    @staticmethod
    def take(data: Data, indexes: Data) -> Data:
        if isinstance(data, np.ndarray):
            return data.take(indexes, mode="clip") if len(data) else np.zeros(len(indexes), data.dtype)
        if len(data) == len(indexes) and np.array_equal(indexes, np.arange(len(data))):
            return data
        return arrays.take(data if len(data) else arrays.binary_of([b""]), np.clip(indexes, 0, max(0, len(data) - 1)))

    def first_with_list(self, starts: Data, lengths: Data) -> Data | None:
        repeats = (np.diff(starts, prepend=-1) == 0) & (np.diff(lengths, prepend=0) == 0) & (lengths > 8)
        return np.maximum.accumulate(np.where(repeats, 0, np.arange(self._rows))) if repeats.any() else None

    def spread(self, starts: Data, lengths: Data) -> tuple[Data, Data]:
        records = np.repeat(np.arange(self._rows), lengths)
        return np.arange(len(records)) + (starts - arrays.offsets_of(lengths)[:-1])[records], records

    def starts_of(self, lengths: Data) -> Data:
        return arrays.offsets_of(lengths)[:-1]

    def reduce(self, how: str, data: Data, records: Data) -> Data:
        result = np.zeros(self._rows, data.dtype)
        if how != "sum":
            result[records] = data
        _REDUCERS[how].at(result, records, data)
        return result

    def compare_strings(self, how: str, a: Data, b: Data) -> Data:
        return arrays.to_numpy(pc.equal(a, b) if how == "eq" else pc.less(a, b))

    def in_time_order(self, data: Data) -> Data:
        return times.in_time_order(data)

    def string_length(self, data: Data, kind: str) -> Data:
        lengths = np.diff(arrays.strings_of(data)[0]).astype(np.int64)
        if kind == "text":
            text, valid = as_text(data)
            return np.where(valid, arrays.to_numpy(pc.utf8_length(text)), lengths)
        return lengths

    def substring(self, data: Data, kind: str, starts: Data, lengths: Data) -> Data:
        offsets, raw = arrays.strings_of(data)
        bounds = np.stack([starts, starts + lengths], axis=1)
        if kind == "text" and (raw[offsets[0] : offsets[-1]] >= 0x80).any():
            inside = (raw[offsets[0] : offsets[-1]] & 0xC0) == 0x80
            inside &= np.repeat(_native.is_utf8((offsets, raw)), np.diff(offsets))
            letters = np.append(np.flatnonzero(~inside) + offsets[0], offsets[-1])
            bounds = letters[bounds + np.searchsorted(letters, offsets[:-1])[:, None]]
        else:
            bounds += offsets[:-1, None]
        # The wanted parts and the gaps between them make one array; every second string is wanted.
        parts = arrays.to_binary((np.append(bounds.reshape(-1), offsets[-1]), raw))
        return arrays.take(parts, np.arange(0, len(parts), 2))

    def concatenate(self, a: Data, b: Data) -> Data:
        return arrays.join(a, b)

    def matches(self, data: Data, pattern: str) -> Data:
        return arrays.to_numpy(pc.match_substring_regex(data, pattern))

    def parse_number(self, data: Data, kind: str) -> Data:
        bare = pc.ascii_trim(data.view(pa.string()), " +")
        return arrays.to_numpy(bare.cast(pa.int64() if kind == "int" else pa.float64()))

    def split(self, data: Data, separator: bytes | None, most: int) -> tuple[Data, Data, Data]:
        if separator is None:
            lists = pc.ascii_split_whitespace(data.view(pa.string()))
        else:
            lists = pc.split_pattern(data, separator, max_splits=None if most < 0 else most)
        items = lists.values.view(pa.binary())
        offsets = arrays.to_numpy(lists.offsets).astype(np.int64)
        if separator is None:  # Arrow keeps an empty piece at either end, and Python does not
            filled = self.string_length(items, "bytes") > 0
            items = arrays.take(items, np.flatnonzero(filled))
            offsets = arrays.offsets_of(filled)[offsets]
        return items, offsets[:-1], np.diff(offsets)
