"""What a user's function returned, as a feature."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrebuild.core.edits.columns import column_of
from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.fields import TENSOR_DTYPES, Field
from tfrebuild.native import _native, arrays

_KINDS = {"b": "int64", "i": "int64", "u": "int64", "f": "float"}
_WORDS = {"bytes": "text or bytes", "int64": "an integer", "float": "a float"}


class KindsDiffer(RowError):
    """Whoever knows the places names both records."""

    def __init__(self, name: str, first: dict[str, int]) -> None:
        super().__init__(max(first.values()), name)
        self.name, self.first = name, first

    def located(self, place: Callable[[int], Place]) -> DataError:
        return DataError(kinds_differ(self.name, {kind: place(row) for kind, row in self.first.items()}))


def kinds_differ(name: str, places: dict[str, Place]) -> str:
    found = " and ".join(f"{_WORDS[kind]} for {replace(place, offset=None)}" for kind, place in places.items())
    remedy = f", or declare `schema: {{features: {{{name}: {{as: float32}}}}}}`" * ("bytes" not in places)
    return f"the new values of {name!r} differ in type: {found}.\nReturn one type{remedy}."


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_nested(value: Any) -> bool:
    return value.ndim > 1 if isinstance(value, np.ndarray) else is_several(value) and any(map(is_several, value))


def _flat(value: Any) -> tuple[str | None, Any]:
    """A cell's kind, and its values: a list, or an array of numbers. Raises ValueError for what no feature holds."""
    if isinstance(value, str | bytes | bytearray):
        return "bytes", [value.encode(errors="surrogateescape") if isinstance(value, str) else bytes(value)]
    if isinstance(value, float):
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
    if not field.tensor:
        return numbers.astype(field.dtype).tobytes()
    numbers = numbers if isinstance(value, np.ndarray) else numbers.astype(field.dtype)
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

    def column(self, results: list[Any]) -> Column:
        """One result for each row of a batch; None is absent."""
        first: dict[str, int] = {}
        values: list[Any] = []
        lengths, typed, steps = [], [], []
        for row, result in enumerate(results):
            cells = (
                [result] if not self.sequence else [] if result is None else result if is_several(result) else [result]
            )
            steps.append(len(cells))
            for cell in cells:
                kind, items = self._cell(row, cell)
                if kind and kind not in first:
                    first[kind] = row
                    if len(first) > 1:
                        raise KindsDiffer(self.name, first)
                values += items
                lengths.append(len(items))
                typed.append(kind is not None)
        kind = next(iter(first), None)
        data = (
            arrays.binary_of(values)
            if kind == "bytes"
            else kind and np.array(values, float if kind == "float" else np.int64)
        )
        present = np.array([result is not None for result in results], bool)
        by_record = (present, arrays.offsets_of(steps, np.int32)) if self.sequence else None
        return column_of(data, np.array(lengths, np.int64), np.array(typed, bool), by_record)

    def _cell(self, row: int, cell: Any) -> tuple[str | None, list[Any]]:
        if cell is None:
            return None, []
        try:
            kind, items = _flat(_packed(cell, self.like) if self.like and self.like.dtype else cell)
        except (ValueError, TypeError):
            stored = f"is declared as {self.like.dtype}" if self.like and self.like.dtype else "is a feature"
            raise RowError(
                row,
                f"{self.where} gave {cell!r:.80} for {self.name!r}, which {stored} and cannot hold that.\n"
                "Return text, bytes, an int64, a float, a list or an array of those, or None.",
            ) from None
        kind = kind or (self.like.kind if self.like else None)
        return "float" if self.floats and kind == "int64" else kind, items
