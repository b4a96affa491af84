"""What a user's function returned, as a feature."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.edits.columns import column_of, empty_lists, require_float32
from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.expressions.rules.rule import IMMUTABLE
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import TENSOR_DTYPES, Carried, Field
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_KINDS = {"b": "int64", "i": "int64", "u": "int64", "f": "float"}
_MOST_DIGITS = 76
_WORDS = {"bytes": "text or bytes", "int64": "an integer", "float": "a float"}


class KindsDiffer(RowError):
    """Whoever knows the places names both records."""

    def __init__(self, name: str, first: dict[str, int]) -> None:
        super().__init__(max(first.values()), name)
        self.name = name
        self.first = first

    def renumber(self, rows: Any) -> None:
        self.first = {kind: int(rows[row]) for kind, row in self.first.items()}

    def located(self, place: Callable[[int], Place]) -> DataError:
        return DataError(kinds_differ(self.name, {kind: place(row) for kind, row in self.first.items()}))


def kinds_differ(name: str, places: dict[str, Place]) -> str:
    shown = {kind: replace(place, offset=None) if place.unit == "offset" else place for kind, place in places.items()}
    found = " and ".join(f"{_WORDS[kind]} for {place}" for kind, place in shown.items())
    remedy = "" if "bytes" in places else f", or declare `schema: {{features: {{{name}: {{as: float32}}}}}}` or float64"
    return f"the new values of {name!r} differ in type: {found}.\nReturn one type{remedy}."


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_nested(value: Any) -> bool:
    return value.ndim > 1 if isinstance(value, np.ndarray) else is_several(value) and any(map(is_several, value))


def _holds_lists(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and is_several(value[0])


def gives_lists(results: list[Any], sequence: bool) -> bool:
    """Whether any cell is a list, and not a single value."""
    if IMMUTABLE.issuperset(map(type, results)):
        return False
    return any(map(is_nested if sequence else is_several, results))


def loses_empty_lists(results: list[Any], column: Column) -> bool:
    return (
        not column.steps and not column.typed.all() and sum(each is not None for each in results) > column.typed.sum()
    )


def gives_text(results: list[Any]) -> bool:
    """By the first value. A feature that holds other bytes too is no text for that reason."""
    first = next((result for result in results if result is not None), None)
    return gives_text(first) if isinstance(first, list) else isinstance(first, str)


def decimal_types(results: list[Any]) -> set[Any]:
    """The type that holds these, if they are all decimals, and otherwise float64."""
    numbers = [number for result in results if result is not None for number in _flat(result)[1]]
    if not all(isinstance(number, Decimal) and number.is_finite() for number in numbers):
        return {pa.float64()}
    sizes = {(max(1, number.adjusted() + 1), max(0, -int(number.as_tuple().exponent))) for number in numbers}
    return {pa.decimal256(min(_MOST_DIGITS, whole + places), places) for whole, places in sizes}


def _flat(value: Any) -> tuple[str | None, Any]:
    """A cell's kind, and its values: a list, or an array of numbers. Raises ValueError for what no feature holds."""
    if isinstance(value, str | bytes | bytearray):
        return "bytes", [value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)]
    if isinstance(value, float | Decimal):
        return "float", [value]
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return "int64", [value]
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.kind in "OSU" and value.ndim):
        parts = [_flat(item) for item in value]
        kinds = {kind for kind, _ in parts} - {None}
        if len(kinds) > 1 and "bytes" in kinds:
            raise ValueError
        return min(filter(None, kinds), default=None), [item for _, items in parts for item in items]
    numbers = np.asarray(value if hasattr(value, "__array__") else None)
    if numbers.dtype.kind not in _KINDS or (numbers.dtype == np.uint64 and (numbers >= 2**63).any()):
        raise ValueError
    return _KINDS[numbers.dtype.kind], numbers.reshape(-1).tolist()


def _packed(value: Any, field: Field) -> Any:
    """Numbers go back into the raw buffers or serialized tensors that they were decoded from."""
    if isinstance(value, bytes):
        return value
    if field.is_list:
        return [_packed_one(item, field) for item in value]
    return _packed_one(value, field)


def _packed_one(value: Any, field: Field) -> bytes:
    numbers = np.asarray(value)
    if isinstance(value, np.ndarray) and numbers.dtype != field.dtype and not field.tensor:
        raise ValueError
    if not isinstance(value, np.ndarray):
        with np.errstate(all="ignore"):
            given = numbers
            numbers = numbers.astype(field.dtype)
        if not np.all(np.isfinite(numbers) == np.isfinite(given) if numbers.dtype.kind == "f" else numbers == given):
            raise ValueError
    if not field.tensor:
        return numbers.tobytes()
    if (dtype := next((number for number, name in TENSOR_DTYPES.items() if name == numbers.dtype), None)) is None:
        raise ValueError
    content = arrays.strings_of(arrays.binary_of([numbers.tobytes()]))
    return _native.pack_tensors(content, dtype, np.array(numbers.shape, np.int64).reshape(1, -1))[1].tobytes()


@dataclass(frozen=True)
class ResultType:
    """How the results for one name are stored. It never depends on a batch, so that the bytes do not."""

    where: str
    name: str
    sequence: bool = False
    like: Field | None = None  # the feature that it replaces, whose kind an empty list takes
    floats: bool = False  # integers are stored as floats
    carried: Carried = None  # floats stay what the feature's were
    may_round: bool = False  # the floats that they come from are float32
    keeps_empty: bool = False  # the output has columns, so an empty list of no kind need not be absent
    is_shaped: bool = False  # so lists of lists are meant to be flattened

    def column(self, results: Any) -> Column:
        """One result for each row of a batch, in a list or an array of numbers. None is absent."""
        if isinstance(results, np.ndarray) and (self.sequence or (self.like and self.like.dtype)):
            results = results.tolist()
        cells = results
        by_record = None
        if self.sequence:
            steps: list[Any] = []
            for result in results:
                if result is None:
                    steps.append([])
                else:
                    steps.append(result if is_several(result) else [result])
            cells = [cell for record_steps in steps for cell in record_steps]
            present = np.array([result is not None for result in results], bool)
            by_record = present, arrays.offsets_of(list(map(len, steps)), np.int32)

        def row_of(cell: int) -> int:
            return int(np.searchsorted(by_record[1], cell, "right")) - 1 if by_record else cell

        kind, values, lengths, typed = self._of_one_type(cells) or self._one_by_one(cells, row_of)
        if kind is None and typed.any():
            return empty_lists(typed)
        if kind == "bytes":
            data = values if isinstance(values, pa.Array) else arrays.binary_of(values)
        else:
            data = kind and np.asarray(values, float if kind == "float" else np.int64)
        column = column_of(data, lengths, typed, by_record, keeps_float64=True)
        if kind == "float" and not self.carried:
            require_float32(column, None, self.where, self.name, self.floats or self.may_round)
            return replace(column, values=column.values.astype(np.float32))
        if kind == "float" and self.carried == "decimal":
            return replace(column, digits=arrays.binary_of(str(Decimal(str(value))).encode() for value in values))
        return column

    def _of_one_type(self, cells: list[Any] | Array) -> tuple[str, Any, Array, Array] | None:
        """The usual results are all numbers, all text or all arrays, and those need no Python for each."""
        lengths = np.ones(len(cells), np.int64)
        if isinstance(cells, np.ndarray):
            return "float" if cells.dtype.kind == "f" or self.floats else "int64", cells, lengths, lengths > 0
        types = set(map(type, cells))
        if len(types) != 1 or (self.like and self.like.dtype):
            return None
        with suppress(OverflowError, UnicodeError, ValueError):
            if types <= {str, bytes}:
                texts = cells if bytes in types else map(str.encode, cells)
                return "bytes", arrays.binary_of(texts), lengths, lengths > 0
            if types <= {int, float}:
                numbers = np.array(cells, np.int64 if int in types else float)
            elif types == {np.ndarray} and len(set(map(attrgetter("dtype"), cells))) == 1:
                numbers = np.concatenate(cells, axis=None)
                lengths = np.fromiter(map(attrgetter("size"), cells), int)
            else:
                return None
            if numbers.dtype.kind in "bif":
                is_float = numbers.dtype.kind == "f" or self.floats
                return "float" if is_float else "int64", numbers, lengths, np.ones(len(cells), bool)
        return None

    def _one_by_one(self, cells: list[Any], row_of: Callable[[int], int]) -> tuple[str | None, Any, Array, Array]:
        first: dict[str, int] = {}
        values: list[Any] = []
        lengths = []
        typed = []
        kind_before = self._kind_before()
        keeps_empty = bool(kind_before) or (self.keeps_empty and not self.sequence)
        for number, cell in enumerate(cells):
            try:
                kind, items = self._cell(cell)
            except (ValueError, TypeError, OverflowError):
                stored = f"is declared as {self.like.dtype}" if self.like and self.like.dtype else "is a feature"
                raise RowError(
                    row_of(number),
                    f"{self.where} gave {cell!r:.80} for {self.name!r}, which {stored} and cannot hold that.\n"
                    "Return None, text, bytes, an int64, a float, a Decimal, a time, a UUID or a dict; or a list or an "
                    "array of one of those, without None.",
                ) from None
            if not self.is_shaped and _holds_lists(cell):
                raise RowError(
                    row_of(number),
                    f"{self.where} gave a list of lists for {self.name!r}, which would be joined into one.\n"
                    "Write Parquet or JSON lines, let a `map` return it under a new name, or declare its shape, such "
                    f"as `[null, 4]`. `schema: {{features: {{{self.name}: {{shape: [null]}}}}}}` joins them.",
                )
            if kind == "float" and not self.floats and self.carried != "decimal":
                self._require_exact(items, row_of(number))
            if kind and kind not in first:
                first[kind] = row_of(number)
                if len(first) > 1:
                    raise KindsDiffer(self.name, first)
            values += items
            lengths.append(len(items))
            typed.append(kind is not None or (keeps_empty and cell is not None))
        kind = next(iter(first), kind_before if any(typed) else None)
        return kind, values, np.array(lengths, np.int64), np.array(typed, bool)

    def _kind_before(self) -> str | None:
        """Empty lists take it, unless other results beside them have another."""
        if self.like is None:
            return None
        return "float" if self.like.carried or (self.floats and self.like.kind == "int64") else self.like.kind

    def _require_exact(self, numbers: list[Any], row: int) -> None:
        for number in numbers:
            is_cut = not isinstance(number, float) and abs(float(number)) >= 2**53 and float(number) != number
            if self.carried and isinstance(number, Decimal) and abs(float(number)) < 2**53:
                is_cut = Decimal(repr(float(number))) != number
            if is_cut:
                raise RowError(
                    row,
                    f"{self.where} gave {number} for {self.name!r}, which holds floats, and would lose digits of it.\n"
                    f"Return a float, text, or an int apart from floats; or declare `schema: {{features: "
                    f"{{{self.name}: {{as: float64}}}}}}` to round it.",
                )

    def _cell(self, cell: Any) -> tuple[str | None, list[Any]]:
        if cell is None:
            return None, []
        kind, items = _flat(_packed(cell, self.like) if self.like and self.like.dtype else cell)
        return "float" if self.floats and kind == "int64" else kind, items
