"""Turns records into padded tensors: a column at a time if nobody looked at them, otherwise record by record."""

import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.schema.column_types import leaf_of
from tfrebuild.core.schema.fields import Field
from tfrebuild.core.schema.plain import PlainDecoder
from tfrebuild.loaders.filling import Fill, fixed_shape, given_for, no_fill, number_for, require_usable
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class Layout:
    """What a feature's tensor is like, even in a batch where no record has a value."""

    dtype: Any  # NumPy's; None unless it holds numbers
    sizes: tuple[int, ...]  # the least on each axis behind the batch's
    is_fixed: bool  # every record that has a value has exactly those sizes
    is_class: bool
    fill: Any  # what the dataset was told to put in place of a value that a record lacks

    @classmethod
    def of(cls, field: Field, kind: Any, fill: Any) -> "Layout":
        depth, leaf = leaf_of(kind)
        numeric = pa.types.is_primitive(leaf) and not pa.types.is_null(leaf)
        dtype = arrays.to_numpy(pa.nulls(0, leaf)).dtype if numeric else None
        shape = fixed_shape(field)
        sizes = [0] * depth + [size or 0 for size in shape or field.inner_sizes]
        return cls(dtype, tuple(sizes[len(sizes) - depth :]), shape is not None, bool(field.names), fill)


class Described(dict[str, Any]):
    """A dict that tells `collate` what its features are like."""

    layouts: Mapping[str, Layout]


class Record(Described):
    """For this type, PyTorch's default collation is ours."""


def transformed(transform: Callable[[Any], Any], record: Record) -> Any:
    """A new dict has lost what says how to fill in a value that it lacks."""
    result = transform(record)
    if type(result) is dict:
        result = Described(result)
        result.layouts = record.layouts
    return result


class RecordDecoder(PlainDecoder):
    def __init__(self, fields: dict[str, Field], fill: Fill) -> None:
        require_usable(fill, list(fields))
        self._lock = threading.Lock()
        self._fill = fill
        super().__init__(fields)
        self.layouts = {
            name: Layout.of(field, self.schema.field(name).type, given_for(name, fill))
            for name, field in fields.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordDecoder, (self._fields, self._fill)

    def decode(self, data: Array, starts: Array) -> Any:
        with self._lock:
            return super().decode(data, starts)

    def records_of(self, decoded: Any) -> Iterator[Record]:
        for values in super().records_of(decoded):
            record = Record(values)
            record.layouts = self.layouts
            yield record


class Records(Sequence[Record]):
    """A list of records that stays in columns until they are asked for."""

    def __init__(self, decoder: RecordDecoder, data: Array, starts: Array) -> None:
        self.layouts, self.columns = decoder.layouts, decoder.decode(data, starts)
        self._decoder = decoder

    def __len__(self) -> int:
        return len(self._records if "_records" in vars(self) else self.columns)

    def __getitem__(self, at: Any) -> Any:
        # `default_collate` looks at the first record's type, which must not cost all the others.
        return self._first[0] if at == 0 and len(self) > 1 and "_records" not in vars(self) else self._records[at]

    def __setitem__(self, at: Any, value: Any) -> None:
        self._records[at] = value

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def __getattr__(self, name: str) -> Any:
        """Such as `sort`, which collate functions often call."""
        if name.startswith("_") or not hasattr(list, name):
            raise AttributeError(name)
        return getattr(self._records, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._records,)

    @property
    def is_untouched(self) -> bool:
        first, as_made = vars(self).get("_first", ({}, {}))
        same = first.keys() == as_made.keys() and all(map(operator.is_, first.values(), as_made.values()))
        return same and "_records" not in vars(self)

    @cached_property
    def _first(self) -> tuple[Record, dict[str, Any]]:
        record = next(self._decoder.records_of(arrays.take(self.columns, np.zeros(1, np.int64))))
        return record, dict(record)

    @cached_property
    def _records(self) -> list[Record]:
        records = list(self._decoder.records_of(self.columns))
        return [self._first[0], *records[1:]] if "_first" in vars(self) else records


def collate(records: Sequence[Mapping[str, Any]], *, lengths: bool = False, fill: Fill = None) -> dict[str, Any]:
    """Numbers become tensors, and text and bytes stay lists. Lists of numbers are padded with 0.

    What a record lacks is NaN for floats, -1 for a class and an error for other integers, unless `fill` gives a value.
    With `lengths`, each list of numbers gets `NAME_length` beside it.
    """
    if isinstance(records, Records) and records.is_untouched:
        require_usable(fill, list(records.layouts))
        padded = {
            name: _of_column(name, column, layout, fill)
            for (name, layout), column in zip(records.layouts.items(), records.columns.columns, strict=True)
        }
    else:
        require_usable(fill, list(records[0]))
        layouts = getattr(records[0], "layouts", {})
        padded = {
            name: _of_values(name, [record[name] for record in records], layouts.get(name), fill) for name in records[0]
        }
    batch = {name: values for name, (values, _) in padded.items()}
    for name, (_, counts) in padded.items() if lengths else ():
        if counts is not None:
            if f"{name}_length" in padded:
                raise ConfigError(f"lengths=True would replace the feature '{name}_length'.\nLeave one of the two out.")
            batch[f"{name}_length"] = torch.from_numpy(counts.astype(np.int64))
    return batch


def _fill_in(name: str, tensor: torch.Tensor, absent: Array, layout: Layout | None, fill: Fill) -> None:
    """Writes into the rows of the records that have no value. `collate`'s own `fill` wins over the dataset's."""
    if not absent.any():
        return
    given = given_for(name, fill)
    if given is None and layout:
        given = layout.fill
    # NumPy lacks some of PyTorch's floats.
    dtype = np.dtype(float) if tensor.is_floating_point() else tensor.numpy().dtype
    stand_in = number_for(name, given, dtype, bool(layout and layout.is_class))
    if stand_in is None:
        raise DataError(no_fill(name))
    # PyTorch cannot assign by a mask to all of its integer types.
    if tensor.is_floating_point():
        tensor[torch.from_numpy(absent)] = stand_in
    else:
        tensor.numpy()[absent] = stand_in


def _of_column(name: str, column: Arrow, layout: Layout, fill: Fill) -> tuple[Any, Array | None]:
    if layout.dtype is None:
        return column.to_pylist(), None
    tensor, counts = _padded_column(column, layout)
    if layout.is_fixed and column.null_count:
        _fill_in(name, tensor, ~arrays.known_of(column), layout, fill)
    return tensor, counts


def _padded_column(column: Arrow, layout: Layout) -> tuple[torch.Tensor, Array | None]:
    shape, counts = [len(column)], []
    for least in layout.sizes:
        counts.append(np.diff(arrays.to_numpy(column.offsets)))
        shape.append(int(counts[-1].max(initial=least)))
        column = column.flatten()
    values = arrays.to_numpy(column)
    if column.null_count:
        values = np.where(arrays.known_of(column), values, values.dtype.type(0))
    filled = np.ones(shape[0], bool)
    for lengths, size in zip(counts, shape[1:], strict=True):
        spread = np.zeros(filled.shape, lengths.dtype)
        spread[filled] = lengths
        filled = np.arange(size) < spread[..., None]
    if len(values) == filled.size:
        return torch.from_numpy(values.reshape(shape).copy()), counts[0] if counts else None
    padded = np.zeros(shape, values.dtype)
    padded[filled] = values
    return torch.from_numpy(padded), counts[0]


def _of_values(name: str, values: list[Any], layout: Layout | None, fill: Fill) -> tuple[Any, Array | None]:
    """`layout` says only what the values do not, since a transform may have replaced them."""
    if set(map(type, values)) in ({int}, {float}):
        return torch.tensor(values, dtype=_dtype(values[:1], layout)), None
    leaves = list(_leaves(values))
    if not leaves and (layout is None or layout.dtype is None):
        return values, None
    if any(isinstance(leaf, str | bytes) for leaf in leaves):
        return values, None
    if not all(isinstance(leaf, int | float | np.number | np.bool_ | np.ndarray | torch.Tensor) for leaf in leaves):
        if isinstance(values[0], Mapping):
            return collate(values, fill=given_for(name, fill)), None
        return default_collate(values), None
    shape = _shape(values)
    if layout and layout.dtype is not None and not any(shape[1:]) and (len(shape) > 1 or not leaves):
        shape = [len(values), *map(max, layout.sizes, [*shape[1:], *[0] * len(layout.sizes)])]
    padded = torch.zeros(shape, dtype=_dtype(leaves, layout))
    if len(shape) == 1 and len(leaves) == len(values):
        return torch.tensor(values, dtype=padded.dtype), None
    # NumPy assigns slices several times faster.
    _copy_into(padded if any(isinstance(leaf, torch.Tensor) for leaf in leaves) else padded.numpy(), values)
    if len(shape) == 1 or (layout and layout.is_fixed and tuple(shape[1:]) == layout.sizes):
        _fill_in(name, padded, np.array([value is None for value in values]), layout, fill)
    return padded, np.array([0 if value is None else len(value) for value in values]) if len(shape) > 1 else None


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _leaves(value)
        elif value is not None:
            yield value


def _dtype(leaves: list[Any], layout: Layout | None) -> Any:
    if typed := [leaf for leaf in leaves if hasattr(leaf, "dtype")]:
        return torch.as_tensor(typed[0]).dtype
    found = np.array(leaves).dtype
    if layout and layout.dtype is not None and (not leaves or layout.dtype.kind.replace("u", "i") == found.kind):
        return torch.from_numpy(np.empty(0, layout.dtype)).dtype
    return torch.tensor(leaves).dtype


def _shape(value: Any) -> list[int]:
    if not isinstance(value, list | tuple):
        return list(getattr(value, "shape", ()))
    shapes = list(map(_shape, value))
    rank = max(map(len, shapes), default=0)
    return [len(value), *(max(shape[axis] for shape in shapes if axis < len(shape)) for axis in range(rank))]


def _copy_into(target: Any, value: Any, at: tuple[int, ...] = ()) -> None:
    if isinstance(value, list | tuple):
        for number, item in enumerate(value):
            _copy_into(target, item, (*at, number))
    elif value is not None and 0 not in (shape := _shape(value)):
        target[(*at, *map(slice, shape))] = value if isinstance(target, np.ndarray) else torch.as_tensor(value)


# PyTorch documents this table as the way to extend `default_collate`.
default_collate_fn_map[Record] = lambda records, *, collate_fn_map=None: collate(records)
