"""The compiled steps as transforms. A whole job and the public transforms both come through here."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.execution.elements import Element, Failure, earliest, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.parts.cutting import Chunks, Cutter
from tfrebuild.core.engine.parts.rewriting import Part, PartMaker, with_parts
from tfrebuild.core.engine.parts.store import PartStore
from tfrebuild.core.engine.passes.fold import Fold
from tfrebuild.core.engine.passes.ledger_pass import run_pass
from tfrebuild.core.engine.passes.step import Step
from tfrebuild.core.errors import ConfigError
from tfrebuild.transforms.apply import Composite, JoinByKey, Spread, apply_task
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.fold import FoldRecords
from tfrebuild.transforms.schema import stats_of
from tfrebuild.transforms.select import SelectRecords

_TASKS = 32  # at the least, so that a small dataset and a slow function still use every core


def apply_passes(ledgers: PCollection[Ledger], first: int = 0) -> PCollection[Ledger]:
    """From the pass with this number on. The scan has evaluated the first already, and only its selects are left."""
    context = context_of(ledgers)
    labels = Counter[str]()

    def label(steps: Iterable[Step]) -> str:
        name = "+".join(dict.fromkeys(step.name.title() for step in steps)) or "EvaluateKeys"
        labels[name] += 1
        return name if labels[name] == 1 else f"{name}{labels[name]}"

    for number, each in enumerate(context.program.passes[first:], first):
        if number:
            ledgers |= label(each.steps) >> (WriteParts if each.writes else RereadRecords)(number)
        for select in each.selects:
            ledgers |= (name := label([select])) >> SelectRecords(select)
            if isinstance(select, Fold):
                ledgers |= f"Fold{name}" >> FoldRecords(number, part_store(ledgers))
    return ledgers


@dataclass(frozen=True)
class _Reread:
    program: Program
    number: int

    @property
    def holds_gil(self) -> bool:
        return self.program.passes[self.number].calls_files

    def __call__(self, ledger: Ledger, progress: Progress, stats: list[ScanStats]) -> Ledger:
        rank = *self.program.passes[self.number].rank, ledger.unit.number
        return ledger.after(lambda _: run_pass(self.program.bound(self.number, stats[0]).steps, ledger, progress), rank)


class RereadRecords(Composite):
    """A pass whose results fit in the ledgers."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        context = context_of(ledgers)
        return with_context(
            apply_task(ledgers, "Read", _Reread(context.program, self._number), Ledger, stats_of(ledgers)), context
        )


def _prepare(cutter: Cutter, ledger: Ledger, progress: Progress) -> list[tuple[LedgerId, Ledger]]:
    return [(ledger.id, ledger.after(cutter.prepared))]


def _cut(cutter: Cutter, keyed: tuple[LedgerId, Ledger], progress: Progress) -> Iterator[tuple[LedgerId, Chunks]]:
    """The keys only spread the tasks, and differ first in what a runner is likeliest to spread by."""
    for number, chunks in enumerate(cutter.cut(keyed[1])):
        yield (keyed[0][0] % 2**40 * cutter.tasks + number, keyed[0][1]), chunks


def _collect(
    maker: PartMaker, joined: tuple[LedgerId, Iterable[Element]], progress: Progress, stats: list[ScanStats]
) -> list[Ledger]:
    elements = list(joined[1])
    (ledger,) = of_type(Ledger, elements)
    if failure := earliest([ledger.failure, *of_type(Failure, elements)]):
        return [replace(ledger, failure=failure)]
    parts = of_type(Part, elements)
    if sum(part.records for part in parts) < len(ledger.rows_in()):
        return []  # some were abandoned, after a failure elsewhere
    if not parts:
        return [ledger]
    steps = maker.program.bound(maker.number, stats[0]).steps
    return [ledger.after(partial(with_parts, steps, maker.store, made=parts), (*steps.rank, ledger.unit.number))]


class WriteParts(Composite):
    """A pass whose results go into parts. It works on each kept record once, however many copies that has."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        context = context_of(ledgers)
        stats = stats_of(ledgers)
        maker = PartMaker.of(context.program, self._number, part_store(ledgers))
        steps = context.program.passes[self._number]
        cutter = Cutter.of(steps, math.ceil(_TASKS / max(1, len(context.units))))
        keyed = apply_task(ledgers, "Prepare", partial(_prepare, cutter), tuple[LedgerId, Ledger])
        chunks = apply_task(keyed, "Cut", partial(_cut, cutter), tuple[LedgerId, Chunks]) | Spread(Chunks)
        parts = apply_task(chunks, "Rewrite", maker, tuple[LedgerId, Element], stats, is_long=True)
        joined = (keyed, parts) | JoinByKey(LedgerId)
        return with_context(apply_task(joined, "Collect", partial(_collect, maker), Ledger, stats), context)


def part_store(pcoll: PCollection[Any]) -> PartStore:
    context = context_of(pcoll)
    pipeline = pcoll.pipeline
    folder = context.parts_folder or (f"{pipeline.folder}/parts" if getattr(pipeline, "folder", None) else None)
    if folder is None:
        raise ConfigError(
            "these steps write parts, and the workers share no folder for them.\nSet `cache`, or --temp_location."
        )
    return PartStore(context.source.storage, folder)
