"""Turns records into padded tensors: a column at a time if nobody looked at them, otherwise record by record."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.records.column_types import leaf_of
from tfrebuild.core.records.leaves import unnest
from tfrebuild.loaders.filling import (
    IGNORED_LABEL,
    SEQUENCE_LENGTHS,
    Fill,
    fixed_shape,
    given_for,
    no_fill,
    no_media,
    number_for,
    require_usable,
)
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.stored_columns import has_dicts, is_number
from tfrebuild.loaders.values import Held, Values
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

_NUMBERS = (int, float, np.number, np.bool_, np.ndarray, torch.Tensor)
_STAY_LISTS = (str, bytes, Decimal, date, time, timedelta)


@dataclass(frozen=True)
class Layout:
    """What a feature's tensor is like, even in a batch where no record has a value."""

    dtype: Any  # NumPy's; None unless it holds numbers
    sizes: tuple[int, ...]  # the least on each axis behind the batch's
    is_fixed: bool  # every record that has a value has exactly those sizes
    is_class: bool
    is_nested: bool  # its values are dicts, lists of them, or JSON
    is_media: bool  # it is one decoded image or sound
    fill: Any  # what the dataset was told to put in place of a value that a record lacks
    pad: Any  # what the manifest says

    @classmethod
    def of(cls, name: str, opened: Opened, kind: Any, fill: Fill) -> "Layout":
        field = opened.wanted[name]
        depth, leaf = leaf_of(kind)
        dtype = arrays.to_numpy(pa.nulls(0, leaf)).dtype if is_number(leaf) or leaf == pa.bool_() else None
        shape = fixed_shape(field)
        sizes = [0] * depth + [size or 0 for size in shape or field.inner_sizes]
        sizes = sizes[len(sizes) - depth :]
        if media := opened.media.get(name):
            dtype = media.dtype
            sizes += [size or 0 for size in media.sizes]
        return cls(
            dtype,
            tuple(sizes),
            is_fixed=shape is not None and not media,
            is_class=bool(field.names),
            is_nested=has_dicts(kind),
            is_media=bool(media) and not depth,
            fill=given_for(name, fill),
            pad=opened.padding.get(name),
        )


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


class RecordDecoder:
    def __init__(self, opened: Opened, fill: Fill) -> None:
        require_usable(fill, list(opened.wanted))
        self.values: Values = opened.values()
        self.layouts = {column.name: Layout.of(column.name, opened, column.type, fill) for column in self.values.schema}

    def records(self, columns: Any) -> Iterator[Record]:
        for values in self.values.records(columns):
            record = Record(values)
            record.layouts = self.layouts
            yield record


class Records(Sequence[Record]):
    """A list of records that stays in columns until they are asked for."""

    def __init__(self, decoder: RecordDecoder, held: Held) -> None:
        self.decoder = decoder
        self.columns = decoder.values.columns(held)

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
        record = next(self.decoder.records(arrays.take(self.columns, np.zeros(1, np.int64))))
        return record, dict(record)

    @cached_property
    def _records(self) -> list[Record]:
        records = list(self.decoder.records(self.columns))
        return [self._first[0], *records[1:]] if "_first" in vars(self) else records


@dataclass(frozen=True)
class Stacking:
    """How the values of one feature become a tensor. `collate`'s own `fill` and `pad` win over the dataset's."""

    name: str
    layout: Layout | None
    fill: Fill
    pad: Fill

    def filler(self, dtype: np.dtype[Any]) -> Any:
        given = given_for(self.name, self.fill)
        if given is None and self.layout:
            given = self.layout.fill
        if given is None and self.layout and self.layout.is_media:
            raise DataError(no_media(self.name))
        number = number_for(self.name, given, dtype, bool(self.layout and self.layout.is_class))
        if number is None:
            raise DataError(no_fill(self.name))
        return number

    def padding(self, dtype: np.dtype[Any], values: Sequence[Any]) -> Any:
        """`values` are numbers, or arrays of them."""
        given = given_for(self.name, self.pad)
        if given is None and self.layout:
            given = self.layout.pad
        if given is None and self.name == "labels" and dtype.kind == "i":
            given = IGNORED_LABEL if any((np.asarray(each) == IGNORED_LABEL).any() for each in values) else None
        return number_for(self.name, given or 0, dtype, False, "pad")


def collate(
    records: Sequence[Mapping[str, Any]], *, lengths: bool = False, fill: Fill = None, pad: Fill = None
) -> dict[str, Any]:
    """Numbers become tensors, and all else stays in lists. Lists of numbers are padded with 0, or with `pad`.

    What a record lacks is NaN for floats, -1 for a class and an error for other integers, unless `fill` gives a value.
    With `lengths`, each list of numbers gets `NAME_length` beside it. `seq_lengths` gives `position_ids`.
    """
    is_columns = isinstance(records, Records) and records.is_untouched
    layouts = records.decoder.layouts if isinstance(records, Records) else getattr(records[0], "layouts", {})
    names = list(layouts if is_columns else records[0])
    require_usable(fill, names)
    require_usable(pad, names, "pad")
    padded = {}
    for name in names:
        stacking = Stacking(name, layouts.get(name), fill, pad)
        if isinstance(records, Records) and is_columns:
            padded[name] = _of_column(stacking, records.columns[name], records.decoder.values)
        else:
            padded[name] = _of_values(stacking, [record[name] for record in records])
    batch = {name: values for name, (values, _) in padded.items()}
    for name in SEQUENCE_LENGTHS:
        if name in padded and "position_ids" not in batch:
            batch |= _position_ids(*padded[name])
    for name, (_, counts) in padded.items() if lengths else ():
        if counts is not None:
            if f"{name}_length" in padded:
                raise ConfigError(f"lengths=True would replace the feature '{name}_length'.\nLeave one of the two out.")
            batch[f"{name}_length"] = torch.from_numpy(counts.astype(np.int64))
    return batch


def _position_ids(padded: Any, counts: Array | None) -> dict[str, torch.Tensor]:
    """They count from 0 in each of the records that were packed into a row, and are 0 in its padding."""
    if counts is None or padded.ndim != 2 or padded.is_floating_point():
        return {}
    lengths = np.where(np.arange(padded.shape[1]) < counts[:, None], padded.numpy().astype(np.int64), 0)
    totals = lengths.sum(axis=1)
    positions = np.zeros((len(totals), totals.max(initial=0)), np.int64)
    positions[np.arange(positions.shape[1]) < totals[:, None]] = arrays.spans(
        np.zeros(lengths.size, int), lengths.ravel()
    )
    return {"position_ids": torch.from_numpy(positions)}


def _of_column(stacking: Stacking, column: Arrow, values: Values) -> tuple[Any, Array | None]:
    layout = stacking.layout
    assert layout is not None
    if stacking.name in values.media:
        return _of_values(stacking, values.media[stacking.name](values.of_column(stacking.name, column)))
    if layout.dtype is None:
        return values.of_column(stacking.name, column), None
    padded, counts = _padded_column(stacking, column, layout)
    if layout.is_fixed and column.null_count:
        padded[~arrays.known_of(column)] = stacking.filler(layout.dtype)
    return torch.from_numpy(padded), counts


def _padded_column(stacking: Stacking, column: Arrow, layout: Layout) -> tuple[Array, Array | None]:
    shape = [len(column)]
    counts = []
    for least in layout.sizes:
        column, lengths, _ = unnest(column)
        counts.append(lengths)
        shape.append(int(lengths.max(initial=least)))
    values = arrays.to_numpy(column)
    if column.null_count:
        values = values.copy()
        values[~arrays.known_of(column)] = stacking.filler(layout.dtype)
    if len(values) == math.prod(shape):
        return values.reshape(shape).copy(), counts[0] if counts else None
    filled = np.ones(shape[0], bool)
    for lengths, size in zip(counts, shape[1:], strict=True):
        spread = np.zeros(filled.shape, lengths.dtype)
        spread[filled] = lengths
        filled = np.arange(size) < spread[..., None]
    padded = np.full(shape, stacking.padding(layout.dtype, [values]), values.dtype)
    padded[filled] = values
    return padded, counts[0]


def _of_values(stacking: Stacking, values: list[Any]) -> tuple[Any, Array | None]:
    """The layout says only what the values do not, since a transform may have replaced them."""
    layout = stacking.layout
    if layout and layout.is_nested and not any(isinstance(value, np.ndarray | torch.Tensor) for value in values):
        return values, None
    if set(map(type, values)) in ({int}, {float}):
        return torch.tensor(values, dtype=_dtype(values[:1], layout)), None
    leaves = list(_leaves(values))
    if not leaves and (layout is None or layout.dtype is None):
        return values, None
    if not all(isinstance(leaf, _NUMBERS) for leaf in leaves):
        return _of_others(stacking, values, leaves), None
    shape = _shape(values)
    if layout and layout.dtype is not None and (not leaves or (len(shape) > 1 and not any(shape[1:]))):
        shape = [len(values), *map(max, layout.sizes, [*shape[1:], *[0] * len(layout.sizes)])]
    dtype = _dtype(leaves, layout)
    if len(shape) == 1 and len(leaves) == len(values):
        return torch.tensor(values, dtype=dtype), None
    # NumPy lacks some of PyTorch's floats.
    numbers = np.dtype(float) if dtype.is_floating_point else torch.empty(0, dtype=dtype).numpy().dtype
    padded = torch.full(shape, stacking.padding(numbers, leaves) if len(shape) > 1 else 0, dtype=dtype)
    # NumPy assigns slices several times faster.
    target = padded if any(isinstance(leaf, torch.Tensor) for leaf in leaves) else padded.numpy()
    needs_value = layout and (layout.is_media or (layout.is_fixed and tuple(shape[1:]) == layout.sizes))
    for at in list(_copy_into(target, values)):
        if len(at) == len(shape) or (needs_value and len(at) == 1):
            target[at] = stacking.filler(numbers)
    return padded, np.array([0 if value is None else len(value) for value in values]) if len(shape) > 1 else None


def _of_others(stacking: Stacking, values: list[Any], leaves: list[Any]) -> Any:
    """Dicts that all have the same keys become a dict of batches, as in PyTorch."""
    if all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values):
        return collate(values, fill=given_for(stacking.name, stacking.fill), pad=given_for(stacking.name, stacking.pad))
    return values if any(isinstance(leaf, (*_STAY_LISTS, Mapping)) for leaf in leaves) else default_collate(values)


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _leaves(value)
        elif value is not None:
            yield value


def _dtype(leaves: list[Any], layout: Layout | None) -> Any:
    if typed := [leaf for leaf in leaves if hasattr(leaf, "dtype")]:
        return torch.as_tensor(typed[0]).dtype
    if layout and layout.dtype == np.uint64 and all(type(leaf) is int for leaf in leaves):
        return torch.uint64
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


def _copy_into(target: Any, value: Any, at: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """Gives the places that have None."""
    if value is None:
        yield at
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _copy_into(target, item, (*at, number))
    elif 0 not in (shape := _shape(value)):
        target[(*at, *map(slice, shape))] = value if isinstance(target, np.ndarray) else torch.as_tensor(value)


# PyTorch documents this table as the way to extend `default_collate`.
default_collate_fn_map[Record] = lambda records, *, collate_fn_map=None: collate(records)
