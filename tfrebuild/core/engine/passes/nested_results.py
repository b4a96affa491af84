"""What `map` and `derive` share for functions that return nested values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.edits.nested_results import (
    LIST,
    has_objects,
    is_same,
    lists_and_others,
    nested_column,
    outline_of_type,
    outline_of_values,
    type_of_outline,
)
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import FeatureType
from tfrebuild.core.errors import DataError
from tfrebuild.core.records.column_types import leaf_of
from tfrebuild.core.records.columns import Column, arrow_of
from tfrebuild.core.records.fields import Field, Whole
from tfrebuild.core.records.json_values import is_json, is_plain_json
from tfrebuild.core.records.whole_values import is_nested, python_values, stored_type


def _is_hollow(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(map(_is_hollow, value)))


def _fit_no_feature(values: Iterable[Any], levels: int) -> bool:
    """Whether so many levels of lists hold further lists, or None beside values, which show the type."""
    items = chain.from_iterable(value for value in values if isinstance(value, list | tuple))
    if levels > 1:
        steps = list(items)
        has_axes = any(step.ndim >= levels for step in steps if isinstance(step, np.ndarray))
        return has_axes or _fit_no_feature(steps, levels - 1)
    kinds = set(map(type, items))
    return not kinds.isdisjoint({list, tuple, np.ndarray}) or {type(None)} < kinds


@dataclass(frozen=True)
class NestedResults:
    """A function's values for one name."""

    where: str
    name: str
    like: Field | None = None  # the feature that it got under that name
    keeps_empty: bool = False  # see `ResultType`
    # Of lists that a plain feature would hold, beyond which values stay whole. None if they are flattened instead.
    levels: int | None = None

    @property
    def _whole(self) -> Whole | None:
        return self.like.carried if self.like and isinstance(self.like.carried, Whole) else None

    @property
    def _type_before(self) -> Any:
        if not (self.like and self._whole):
            return pa.null()
        kind = self._whole.type
        for _ in range(self.like.is_list + self.like.sequence):
            kind = pa.list_(kind)
        return kind

    @property
    def _is_any_value(self) -> bool:
        """Whether it has no one type, so that even its lists are stored as one text."""
        return bool(self._whole) and not pa.types.is_nested(self._type_before)

    @property
    def had_gaps(self) -> bool:
        """Whether it was a list of plain values, which is whole only for the sake of its nulls."""
        return pa.types.is_list(self._type_before) and not is_nested(self._type_before)

    def takes(self, values: Sequence[Any]) -> bool:
        """Whether these are stored whole, and not as a plain feature."""
        if self._is_any_value or has_objects(values):
            return True
        if self.levels and _fit_no_feature(values, self.levels):
            return True
        if self._whole and not pa.types.is_struct(leaf_of(self._whole.type)[1]):
            return all(isinstance(value, list | None) for value in values)
        return bool(self._whole) and all(map(_is_hollow, values))

    def column(self, values: list[Any], stats: EditStats, given: Column | None = None) -> Column:
        """`given` has what the function got for each of them. A value that is still the same keeps its text."""
        has_items = not self._is_any_value and any(isinstance(value, list | tuple) for value in values)
        if has_items and not (self._whole or self.keeps_empty):
            # An empty list is absent, as among plain results, which cannot tell what it is a list of.
            values = [None if isinstance(value, list | tuple) and not value else value for value in values]
        if self.like and has_items != self.like.is_list and any(value is not None for value in values):
            stats.changed.add(self.name)  # a list of one item is stored as that item is
        kept = {}
        if self.like and self._whole and given is not None and not self.like.sequence:
            texts = arrow_of(replace(self.like, carried=None, content="bytes", length=(0, 2)), given).to_pylist()
            for row, (value, before) in enumerate(zip(values, python_values(self.like, given), strict=True)):
                if texts[row] and is_same(value, before):
                    kept[row] = texts[row]
        column = nested_column(self.where, self.name, values, has_items, kept)
        changed = [value for row, value in enumerate(values) if row not in kept]
        stats.note_outline(self.name, outline_of_values(changed, self._type_before))
        if kept:
            stats.note_outline(self.name, outline_of_type(self._type_before))
        return column

    def settled(self, stats: EditStats) -> FeatureType | None:
        """The type of all new values together. None if they are no nested ones."""
        outline = stats.outlines.get(self.name, set())
        if not any(kind != pa.null() and (path or kind != LIST) for path, _, kind in outline):
            return None
        if self.name in stats.flat:
            raise DataError(
                f"{self.where} gave dicts, lists of lists or lists with None for {self.name!r} in some records, "
                "and other values in others.\nReturn one type. In a batch, give an array of empty lists its type."
            )
        kind = type_of_outline(self.where, self.name, outline, self._type_before)
        has_items = not self._is_any_value and any(not path and found == LIST for path, _, found in outline)
        if has_items and is_json(kind):
            raise DataError(lists_and_others(self.where, self.name))
        kind = stored_type(kind) if has_items else kind
        as_written = is_plain_json(kind) and (not self._whole or self._whole.as_written)
        return FeatureType(value_type=kind, carried=Whole(kind, as_written)).as_list(has_items)
