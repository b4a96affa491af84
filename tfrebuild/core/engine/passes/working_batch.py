"""A batch of records on its way through the steps of one pass."""

import copy
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tfrebuild.core.engine.edits.columns import as_declared, column_of, encoded, spliced
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Target
from tfrebuild.core.errors import Place
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import packed
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId
from tfrebuild.native.arrays import Array


class Event(NamedTuple):
    """Something that a step did, which the manifest counts."""

    step: int  # its place in the pass
    what: str  # as in `CountOf`
    rule: str
    sources: Array  # the rows of the pass's own batch that it happened to; one may repeat
    amounts: Array | None = None  # for each of those; None means that it happened to just that record, once
    matches: Array | None = None  # for each of those, a number that the step has for what the record lost to


@dataclass
class WorkingBatch:
    """Dropped records stay in `view`, and only leave `rows`, so that dropping copies nothing."""

    view: View
    rows: Array
    sources: Array  # for each record in `view`, the row of the pass's own batch that it comes from
    place_of_source: Callable[[int], Place]
    splits: tuple[str, ...]
    split_numbers: Array | None  # of the sources; None if all are in the first
    copies: Array | None  # of the sources; None means 1
    step_stats: list[EditStats]
    check: Callable[[], None]  # raises if the work is no longer wanted
    keeps_whole: bool = False  # `view.batch` must follow every change, because a function takes whole records
    step: int = 0
    events: list[Event] = field(default_factory=list)
    _computed: dict[FeatureId, Column] = field(default_factory=dict)
    _removed: set[FeatureId] = field(default_factory=set)
    _stored: Batch | None = None  # `view.batch` as it was before any change

    @property
    def stats(self) -> EditStats:
        return self.step_stats[self.step]

    def place(self, row: int) -> Place:
        return self.place_of_source(int(self.sources[row]))

    def in_splits(self, splits: Container[str]) -> Array:
        """For each of `rows`, whether it is in one of these."""
        wanted = np.array([name in splits for name in self.splits])
        if self.split_numbers is None:
            return np.full(len(self.rows), wanted[0])
        return np.asarray(wanted[self.split_numbers[self.sources[self.rows]]])

    def count(self, what: str, rows: Array, amounts: Array | None = None, rule: str = "") -> None:
        if len(rows):
            self.events.append(Event(self.step, what, rule, self.sources[rows], amounts))

    def drop(self, dropped: Array, reason: str, rule: str = "", matches: Array | None = None) -> None:
        """`dropped` says for each of `rows` whether it goes, and `matches` to what; see `RecordStep.matched`."""
        if dropped.any():
            lost_to = None if matches is None else matches[dropped]
            self.events.append(Event(self.step, reason, rule, self.sources[self.rows[dropped]], None, lost_to))
            self.rows = self.rows[~dropped]

    def put(self, target: Target, column: Column) -> None:
        """Gives a feature new values, one for each record in `view`."""
        label, shape, content, replaces = target
        column = as_declared(column, content)
        if shape.carried == "float64" and shape.kind == "float" and column.kind == "int64":
            column = replace(column, kinds=["float"], values=column.values.astype(np.float64))
        is_carried = column.kind in ("float", None) or isinstance(shape.carried, Whole)
        shape = shape if is_carried else replace(shape, carried=None)
        if not shape.carried and column.is_float64:
            column = column_of(column.values, np.diff(column.offsets), column.typed, column.steps)
        feature = FeatureId(label.removeprefix(LIST_PREFIX) if column.steps else label, column.steps is not None)
        self._forget([*replaces, feature])
        self._computed[feature] = packed(column, shape.carried)
        self.view = self.view.with_column(label, column, shape)
        self._follow()

    def remove(self, features: Iterable[FeatureId]) -> None:
        self._forget(features)
        self._follow()

    def _forget(self, features: Iterable[FeatureId]) -> None:
        for feature in features:
            self._removed.add(feature)
            self._computed.pop(feature, None)

    def _follow(self) -> None:
        if self.keeps_whole:
            self._stored = self.view.batch if self._stored is None else self._stored
            self.view = copy.copy(self.view)
            self.view.batch = spliced(self._stored, self._removed, self._encoded())

    def _encoded(self) -> Batch:
        return encoded(dict(sorted(self._computed.items())), len(self.view.batch))

    def computed(self) -> Batch:
        """For each of `rows`, a record of just the features that got new values."""
        return self._encoded().select(self.rows)

    def records(self) -> Batch:
        """The whole records of `rows`, as they are now."""
        batch = self.view.batch.select(self.rows)
        return batch if self.keeps_whole or not self._removed else spliced(batch, self._removed, self.computed())

    def rewritten(self, batch: Batch, rows: Array) -> "WorkingBatch":
        """With these records in place of all. Each comes from one of `rows`, which count in `view`."""
        view = View(batch, self.view.file, {}, ())
        fresh = np.arange(len(batch))
        return replace(
            self, view=view, rows=fresh, sources=self.sources[rows], _computed={}, _removed=set(), _stored=None
        )
