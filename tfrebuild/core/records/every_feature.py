"""Decodes every feature of a batch, whatever its name, in columns of one kind each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfrebuild.core.records.columns import CELLS_AT_ONCE, Column
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow


@dataclass(frozen=True)
class Part:
    """The values of one feature, in some rows of a batch."""

    feature: FeatureId
    column: Column
    rows: Array
    exact: Arrow | None = None  # the column of float64 or decimals that the values were rounded from

    @cached_property
    def offsets(self) -> Array:
        """Where each row's values start."""
        return self.column.offsets[self.column.steps[1]] if self.column.steps else self.column.offsets

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def rows_of_values(self, values: Array) -> Array:
        return np.unique(self.rows[np.searchsorted(self.offsets, values, "right") - 1])

    def rows_of_cells(self, cells: Array) -> Array:
        positions = np.searchsorted(self.column.steps[1], cells, "right") - 1 if self.column.steps else cells
        return np.unique(self.rows[positions])


def parts_of(
    data: Array,
    starts: Array,
    features: Iterable[tuple[str, bool]],
    decoded: dict[FeatureId, Any],
    exact: Mapping[str, Arrow] | None = None,
) -> Iterator[Part]:
    """Those of `features` that are not `decoded` yet cost another pass over the batch."""
    rows = np.arange(len(starts))
    others = [FeatureId(*each) for each in features if each not in decoded]
    yield from _of_one_kind(data, starts, rows, list(decoded), decoded.values(), exact or {})
    step = max(1, CELLS_AT_ONCE // max(1, len(starts)))
    for group in (others[first : first + step] for first in range(0, len(others), step)):
        yield from _of_one_kind(data, starts, rows, group, _native.Scanner(group).scan(data, starts)[0], exact or {})


def _of_one_kind(
    data: Array,
    starts: Array,
    rows: Array,
    features: Sequence[FeatureId],
    decoded: Iterable[Any],
    exact: Mapping[str, Arrow],
) -> Iterator[Part]:
    for feature, column in zip(features, (Column(*each) for each in decoded), strict=True):
        if len(column.kinds) <= 1:
            yield Part(feature, column, rows, exact.get(feature.name))
            continue
        # Decoded together, a record's values would depend on its neighbours.
        kinds = _native.kinds_of(data, starts, *feature)
        for rows_of_kind in (rows[kinds == kind] for kind in np.unique(kinds)):
            of_kind = Column(*_native.Scanner([feature]).scan(data, starts[rows_of_kind])[0][0])
            yield Part(feature, of_kind, rows_of_kind)
