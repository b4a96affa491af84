"""The tasks that follow the plan in a run for `why`."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure, Stage, earliest, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import IGNORED, UNTRACED
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.errors import ConfigError, RebuildError, counted, from_system, require_known_splits
from tfrebuild.core.outputs.routing import Router
from tfrebuild.core.plan.faults import NothingLeft
from tfrebuild.core.plan.layout import Layout
from tfrebuild.core.plan.plan import Plan, Routes
from tfrebuild.core.why.asking import Position, Question, RecordFilter
from tfrebuild.core.why.evidence import evidence
from tfrebuild.core.why.fates import Fates, Table, own_fates, sent_back, taken
from tfrebuild.core.why.rows import Rows, Speller, rows_of_unit, write_rows
from tfrebuild.storage.local import Storage

_SMALL_BYTES = 1 << 14


@dataclass(frozen=True)
class Answer(Element):
    count: int  # of the records that were asked about
    tables: list[Table]  # of the first of them, as `Rows` has it
    layout: Layout
    plan: Plan | Failure | None  # a failure only if no record that was asked about is left


@dataclass(frozen=True, eq=False)
class Answering:
    question: Question
    wanted: RecordFilter | None
    program: Program
    router: Router
    storage: Storage
    folder: str | None  # for the rows, unless the runner spills them anyway

    @property
    def _has_fold(self) -> bool:
        return any(isinstance(step, Fold) for step in self.program.steps)

    def fates(
        self, ledger: Ledger, progress: Progress, routes: list[Routes], stats: list[ScanStats]
    ) -> Iterator[tuple[LedgerId, Element]]:
        trail = ledger.trail
        if ledger.failure or trail is None or ledger.branch < 0:
            return
        if self.wanted and not self.question.written and trail.interest and not trail.interest.get().any():
            return
        written: Iterable[Any] = ()
        try:
            if ledger.has_records:
                is_asked = trail.interest_in(ledger["origin"]) != IGNORED
                if routes:
                    written = self.router.positions(ledger, is_asked, routes[0])
                elif is_asked[ledger.rows_in()].any():
                    raise RebuildError("without a plan, records have no positions.")
            if self.question.written and routes:
                position = _position(self.question.written, routes[0].layout)
                written = list(written)
                if not self._has_fold and not any(position in positions for _, positions in written):
                    return
                # Whatever else became of a record that is written does not count.
                notes = tuple(note for note in trail.notes if note.reason == UNTRACED)
                ledger = replace(ledger, trail=replace(trail, notes=notes))
            yield ledger.id, own_fates(ledger, written, partial(evidence, self.program, stats[0], trail))
        except RebuildError as error:
            yield ledger.id, Failure(error, (Stage.ROUTE, ledger.unit.number))

    def unfold(
        self, step: int, group: tuple[LedgerId, Iterable[Element]], progress: Progress
    ) -> Iterator[tuple[LedgerId, Element]]:
        """Sends back the fates of the ledgers that the fold with this id made, and passes the others on."""
        ledger = group[0]
        elements = list(group[1])
        if ledger[1] == step + 1 and _is_whole(elements):
            return sent_back(of_type(Fates, elements))
        return ((ledger, element) for element in elements)

    def rows(
        self, group: tuple[LedgerId, Iterable[Element]], progress: Progress, routes: list[Routes]
    ) -> list[tuple[int, Element]]:
        question = self.question
        elements = list(group[1])
        if not _is_whole(elements):
            return [(0, failure) for failure in of_type(Failure, elements)]
        try:
            layout = routes[0].layout if routes else Layout(())
            position = _position(question.written, layout) if question.written else None
            most = None if question.to else question.most
            rows = rows_of_unit(of_type(Fates, elements), position, question.filter is not None, most)
        except RebuildError as error:
            return [(0, Failure(error, (Stage.WRITE, group[0][0])))]
        return [(0, replace(rows, table=self._set_aside(rows.table)))] if rows.count else []

    def _set_aside(self, table: Blob) -> Blob:
        """One worker puts all rows in order, and must not be sent them all at once."""
        if self.folder is None or table.size < _SMALL_BYTES:
            return table
        path = f"{self.folder}/rows/{uuid.uuid4().hex}"
        self.storage.write(path, bytes(table.data))
        return replace(table, data=None, path=path, storage=self.storage)

    def answer(
        self, paths: list[str], group: tuple[int, Iterable[Element]], progress: Progress, stats: list[ScanStats]
    ) -> Answer | Failure:
        question = self.question
        elements = list(group[1])
        failures = of_type(Failure, elements)
        failure = earliest(failures)
        if failure and not (len(failures) == 1 and isinstance(failure.error, NothingLeft)):
            return failure
        plan = next(iter(of_type(Plan, elements)), None)
        layout = plan.routes.layout if plan else Layout(())
        units = sorted(of_type(Rows, elements), key=lambda rows: rows.unit)
        try:
            if self.wanted:
                self.wanted.require_features(stats[0].schema)
            if progress.alarm:
                progress.alarm.require_silent()
            if question.to:
                write_rows(question.storage, question.to, Speller(paths, layout), units)
        except (RebuildError, OSError) as error:
            return Failure(error if isinstance(error, RebuildError) else from_system(error), (Stage.COMMIT, 0))
        return Answer(sum(rows.count for rows in units), list(_first(units, question.most)), layout, plan or failure)


def _is_whole(elements: list[Element]) -> bool:
    """Otherwise something failed, which the answer will say."""
    return not of_type(Failure, elements) and any(fates.ledger for fates in of_type(Fates, elements))


def _first(units: list[Rows], most: int | None) -> Iterator[Table]:
    for rows in units:
        if most == 0:
            return
        count = rows.count if most is None else min(most, rows.count)
        most = most and most - count
        yield taken(rows.table.get(), np.arange(count))


def _position(written: Position, layout: Layout) -> int:
    """Through all splits."""
    records = {split.name: split.records for split in layout.splits}
    require_known_splits("--written", [written.split], list(records))
    if written.number >= records[written.split]:
        raise ConfigError(
            f"--written: {written.split} has {counted(records[written.split], 'record')}, and so no position "
            f"{written.number:,}.\nPositions count from 0."
        )
    return layout.first_positions()[written.split] + written.number
