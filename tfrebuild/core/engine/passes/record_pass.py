"""One pass over the records: some steps that each look at one record, and then the columns that selects decide by."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.steps import sections_in
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.elements import Rank, Stage
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import TRACING
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.step import RecordStep, Select, Step
from tfrebuild.core.engine.passes.trailing import with_notes
from tfrebuild.core.engine.passes.working_batch import Event, WorkingBatch
from tfrebuild.core.errors import DataError, Place, RowError
from tfrebuild.core.expressions.python.loading import UserFunction
from tfrebuild.core.expressions.python.uses import merged_uses
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.inputs.manifest import DROP_REASONS
from tfrebuild.core.records.stats import FeatureId, take_schema
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Pass:
    steps: tuple[RecordStep, ...] = ()
    selects: tuple[Select, ...] = ()
    # The rest is known once it is bound.
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the stored features that it reads
    reads: tuple[tuple[str, str], ...] = ()  # where each of those is read, and its name
    origins: frozenset[str] = frozenset()
    reads_whole_records: bool = False
    replaced: tuple[FeatureId, ...] = ()  # the features that it gives new values, or drops
    stored_float64: tuple[FeatureId, ...] = ()  # the features that the stored records carry
    needs_ranges: bool = True
    meets_foreign: bool = True  # records that are no Examples
    types: str = ""  # whatever of the types can change its results
    functions: tuple[UserFunction, ...] = ()
    leaves: frozenset[str] = frozenset()  # those of `reads` that no record need have

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return *self.steps, *self.selects

    @property
    def writes(self) -> str | None:
        """What its parts hold, if it writes any."""
        return max(filter(None, (step.writes for step in self.steps)), default=None)

    @property
    def needs_features(self) -> bool:
        whole = self.reads_whole_records and not all(step.compares_records for step in self.all_steps)
        return bool(self.shapes or whole or self.replaced or self.writes)

    @property
    def rank(self) -> Rank:
        """Its failures come before those of its first step's rounds."""
        return Stage.STEPS, self.all_steps[0].number - 0.5

    @property
    def calls_files(self) -> bool:
        """Whether it runs Python for each record, which another process could load too."""
        if any(step.holds_gil for step in self.steps):
            return True
        values = (value for step in self.all_steps for value in sections_in(step.spec))
        return any(isinstance(value, Function) and (self.writes or not callable(value.python)) for value in values)

    @property
    def batch_size(self) -> int | None:
        return self.steps[-1].batch_size if self.steps else None

    def bound(self, types: Types) -> "Pass":
        """Also leaves `types` as the steps say that they will be."""
        types.begin_pass()
        described = [types.given, types.inherited(), types.class_names(), types.carries] if self.writes else []
        steps = tuple(map(copy.copy, self.steps))
        selects = tuple(map(copy.copy, self.selects))
        text = repr([sorted(each.items()) if isinstance(each, dict) else each for each in described])
        for step in steps:
            step.bind(types)
        replaced = tuple(sorted(types.removed))
        for select in selects:
            select.bind(types)
        reads = tuple(types.reads)
        return Pass(
            steps,
            selects,
            types.shapes,
            reads,
            frozenset(types.origins),
            types.reads_whole_records,
            replaced,
            types.stored_float64,
            types.needs_ranges,
            types=text + repr(types.needs_ranges),
            leaves=frozenset(types.leaves),
            functions=tuple(
                types.function(value, step.where)
                for step in self.all_steps
                for value in sections_in(step.spec)
                if isinstance(value, Function)
            ),
        )


class PassRun:
    """A bound pass at work on some batches. It gathers what the steps came to."""

    def __init__(self, steps: Pass, check: Callable[[], None]) -> None:
        self.steps = steps
        self.check = check
        self.afresh()

    def afresh(self) -> Self:
        """Forgets the batches so far."""
        self._stats = [EditStats() for _ in self.steps.all_steps]
        self._scanner = _native.Scanner([], profile=True, widening=self.steps.needs_ranges)
        self._written = 0
        return self

    def begin(
        self,
        view: View,
        rows: Array,
        place: Callable[[int], Place],
        splits: tuple[str, ...],
        split_numbers: Array | None = None,
        copies: Array | None = None,
    ) -> WorkingBatch:
        keeps_whole = self.steps.reads_whole_records and bool(self.steps.replaced)
        sources = np.arange(len(view.batch))
        return WorkingBatch(
            view, rows, sources, place, splits, split_numbers, copies, self._stats, self.check, keeps_whole
        )

    def through_steps(self, batch: WorkingBatch, first: int = 0) -> Iterator[WorkingBatch]:
        """The batch itself, unless a step rewrites it."""
        if first == len(self.steps.steps) or (self.steps.writes and not len(batch.rows)):
            yield batch
            return
        batch.step = first
        with _located(batch):
            results = self.steps.steps[first].apply(batch)
            for result in [batch] if results is None else results:
                yield from self.through_steps(result, first + 1)
                batch.step = first

    def columns(self, batch: WorkingBatch) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for number, select in enumerate(self.steps.selects, len(self.steps.steps)):
            batch.step = number
            with _located(batch):
                columns |= {f"{select.id}.{name}": column for name, column in select.columns(batch).items()}
        return columns

    def written(self, batch: WorkingBatch) -> Batch:
        """What is to be stored of the records that are left: all of each, or its computed features."""
        with _located(batch):
            records = batch.records() if self.steps.writes == "records" else batch.computed()
            self._scanner.scan(records.data, records.starts)
        self._written += len(records)
        return records

    def stats(self) -> list[EditStats]:
        """For each step. To be asked once."""
        if self._written:
            self._stats[0].written = take_schema(self._scanner, 0, self._written)
        if self.steps.functions:
            self._stats[0].used = merged_uses(function.uses() for function in self.steps.functions)
        return self._stats


@contextmanager
def _located(batch: WorkingBatch) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise error.located(batch.place) from None
    except _native.LimitError as error:
        raise DataError(f"after its edits, {error}.\nDrop a large feature.", batch.place(0)) from None


def by_id(steps: Pass, stats: Sequence[EditStats]) -> dict[int, EditStats]:
    return {step.id: step_stats for step, step_stats in zip(steps.all_steps, stats, strict=True)}


def after_events(ledger: Ledger, steps: Pass, events: Iterable[Event], rows: Array) -> Ledger:
    """Counts what the steps did, and keeps their rejects. `rows` has the ledger's row for each source."""
    ledger = replace(ledger, float64=steps.stored_float64)
    ledger = ledger.remembering(steps.all_steps[0].id) if steps.all_steps else ledger
    together: dict[tuple[int, str, str], list[Event]] = defaultdict(list)
    for event in events:
        together[event.step, event.what, event.rule].append(event)
    for (step, what, rule), alike in sorted(together.items()):
        if ledger.trail:
            ledger = with_notes(ledger, steps.all_steps[step], alike, rows)
        if what in TRACING:
            continue
        ledger = replace(ledger, step=steps.all_steps[step].number)
        chosen = rows[np.concatenate([event.sources for event in alike])]
        amounts = np.concatenate(
            [np.ones(len(event.sources), np.int64) if event.amounts is None else event.amounts for event in alike]
        )
        total = int((amounts * ledger.copies_of(chosen)).sum())
        if what == "damaged":  # the damage counts once, and the copies that it would have had never came to be
            ledger = ledger.counting("copies", len(chosen) - total)
            total = len(chosen)
        ledger = ledger.counting(what, total, rule)
        known = [event.sources for event in alike if event.amounts is None]
        if what in DROP_REASONS and known and ledger.rejects is not None:
            ledger = ledger.rejecting(np.unique(rows[np.concatenate(known)]), what, rule)
    return ledger
