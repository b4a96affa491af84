"""A pass that writes no part. All that it finds goes into the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.columns import column_of, take_cells
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.changes import with_computed
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.reading import current_batches
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import KEEP_AN_ID
from tfrebuild.core.engine.passes.feature_types import RECORD_NUMBER
from tfrebuild.core.engine.passes.record_pass import Pass, PassRun, after_events, by_id
from tfrebuild.core.engine.passes.working_batch import Event, WorkingBatch
from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.rules.view import View, features_to_decode, origin_of
from tfrebuild.core.formats.batch import Batch, not_an_example
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.resolve import not_examples
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


class LedgerPass(PassRun):
    def __init__(self, steps: Pass, check: Callable[[], None]) -> None:
        super().__init__(steps, check)
        self._seen = 0  # records in the batches so far
        self._kept: list[Array] = []
        self._events: list[Event] = []
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._computed: list[Arrow] = []

    def add(self, batch: WorkingBatch) -> None:
        (batch,) = self.through_steps(batch)
        for name, column in self.columns(batch).items():
            self._columns[name].append(column)
        if self.steps.replaced:
            self._computed.append(self.written(batch).frames())
        self._kept.append(batch.rows + self._seen)
        self._events += [event._replace(sources=event.sources + self._seen) for event in batch.events]
        self._seen += len(batch.sources)

    def result(self, ledger: Ledger, rows: Array, forgets_dropped: bool = False) -> Ledger:
        """`rows` are the ledger's that the batches held. Only the scan may forget rows, as no tally has begun."""
        ledger = after_events(ledger, self.steps, self._events, rows)
        kept = rows[np.concatenate(self._kept)]
        if len(kept) < len(rows):
            if forgets_dropped:
                ledger = ledger.taken(kept)
                kept = np.arange(len(kept))
            else:
                ledger = ledger.hiding(np.setdiff1d(rows, kept, assume_unique=True))
        while self._columns and len(kept):
            name, parts = self._columns.popitem()
            ledger = ledger.with_columns({name: arrays.concatenate(parts)}, kept)
        if self._computed and len(kept):
            features = Batch.of_binary(arrays.concatenate(self._computed))
            ledger = with_computed(ledger, kept, features, self.steps.replaced)
        stats = {
            step: step_stats
            for step, step_stats in by_id(self.steps, self.stats()).items()
            if step_stats != EditStats()
        }
        return ledger.with_stats(ScanStats(steps=stats)) if stats else ledger


class Rereading:
    """Some rows of a ledger, as the batches that a later pass works on."""

    def __init__(self, run: PassRun, ledger: Ledger, rows: Array) -> None:
        self.run = run
        self.ledger = ledger
        self._rows = rows
        self.splits = ledger.split_numbers()[rows]
        self.copies = ledger.copies_of(rows)
        self._origins = {name: _origin(ledger, rows, name) for name in run.steps.origins}

    def batches(self, chosen: Array | slice = slice(None)) -> Iterator[tuple[Batch, slice]]:
        """The stored records are read only if the steps need more than the computed features."""
        steps = self.run.steps
        ledger = self.ledger
        rows = self._rows[chosen]
        wanted = {feature for shape in steps.shapes.values() for feature in shape.candidates}
        if steps.reads_whole_records or steps.writes == "records" or not wanted.issubset(ledger.replaced):
            return current_batches(ledger, rows)
        if wanted or (steps.needs_features and not ledger.replaced):
            return current_batches(ledger, rows, only_computed=bool(wanted))
        return iter([(Batch.of_payloads([b""]).select(np.zeros(len(rows), np.int64)), slice(0, len(rows)))])

    def origins(self, at: slice) -> Iterator[Any]:
        """What the steps read of where these records come from."""
        for _, column in sorted(self._origins.items()):
            values = take_cells(column, np.arange(at.start, at.stop)).values
            yield from values if isinstance(values, tuple) else [values]

    def begin(self, batch: Batch, at: slice) -> WorkingBatch:
        ledger = self.ledger
        rows = self._rows[at]
        steps = self.run.steps
        starts = batch.starts if steps.shapes or steps.meets_foreign else batch.starts[:0]
        only_lengths = all(step.reads_only_lengths for step in steps.all_steps)
        scanner = _native.Scanner(features_to_decode(steps.shapes), zeroes_ints=only_lengths)
        decoded, foreign, _ = scanner.scan(batch.data, starts)
        view = View(batch, InputFile("", 0, 0), steps.shapes, decoded)
        for name, column in self._origins.items():
            view = view.with_column(
                name, take_cells(column, np.arange(at.start, at.stop)), Shape((), column.kind or "bytes")
            )
        work = self.run.begin(
            view,
            np.arange(len(batch)),
            lambda row: ledger.place(rows[row]),
            ledger.splits,
            self.splits[at],
            self.copies[at],
        )
        if len(foreign) and steps.needs_features:  # a user's pipeline scans before it knows that it needs features
            if not ledger.read_options.recover:
                raise not_examples(work.place(int(foreign[0])), "for this job to read")
            work.stats.damage += [not_an_example(work.place(row), int(batch.sizes[row])) for row in foreign.tolist()]
            work.drop(np.isin(work.rows, foreign), "damaged")
        return work


def _origin(ledger: Ledger, rows: Array, name: str) -> Column:
    ones = np.ones(len(rows), bool)
    if name == RECORD_NUMBER:
        is_guess = ledger.traced_records()[rows] < 0
        if is_guess.any():
            raise DataError(
                "`_record` is unknown here, since the results of a batched `map` do not show whose they are.\n"
                f"{KEEP_AN_ID}; or read `_record` before that step.",
                ledger.place(rows[np.argmax(is_guess)]),
            )
        return column_of(ledger.records_of(rows), ones, ones)
    if name == "_split":
        codes = ledger.split_numbers()[rows]
        texts = [split.encode() for split in ledger.splits]
    else:
        numbers, codes = np.unique(ledger["file"][rows], return_inverse=True)
        texts = [origin_of(ledger.unit.files[number], name) or b"" for number in numbers.tolist()]
    known = np.array(list(map(bool, texts)))[codes]
    return column_of(arrays.take(arrays.binary_of(texts), codes[known]), known, known)


def run_pass(steps: Pass, ledger: Ledger, progress: Progress) -> Ledger:
    run = LedgerPass(steps, partial(progress.check, (*steps.rank, ledger.unit.number)))
    rows = ledger.rows_in()
    rereading = Rereading(run, ledger, rows)
    for batch, at in rereading.batches():
        run.check()
        run.add(rereading.begin(batch, at))
    return run.result(ledger, rows)
