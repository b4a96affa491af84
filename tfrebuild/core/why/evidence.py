"""The values by which a step dropped a record. They are stored nowhere, so the record goes through its pass again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import Trail
from tfrebuild.core.engine.passes.ledger_pass import Rereading
from tfrebuild.core.engine.passes.record_pass import Pass, PassRun
from tfrebuild.core.engine.passes.step import Step
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.errors import RowError, shortened
from tfrebuild.core.steps.dedupe.best import Extreme

_MOST_FEATURES = 6
_MOST_CHARACTERS = 60


def evidence(program: Program, stats: ScanStats, trail: Trail, origin: int, number: int, rule: str) -> str:
    """Lines such as `age 7`, for the step with this number. Empty if the record came to it in pieces."""
    passes = {step.id: at for at, each in enumerate(program.passes) for step in each.all_steps}
    for first_step, snapshot in reversed(trail.snapshots):
        steps = program.bound(0 if first_step is None else passes[first_step], stats).steps
        step = next((step for step in steps.all_steps if step.number == number), None)
        rows = np.flatnonzero(snapshot["origin"] == origin)
        if step and len(rows):
            return "\n".join(
                _values(_as_it_got(step, steps, snapshot, rows), step, steps, rule) if len(rows) == 1 else ()
            )
    return ""


def _as_it_got(step: Step, steps: Pass, snapshot: Ledger, rows: Any) -> WorkingBatch:
    rereading = Rereading(PassRun(steps, lambda: None), snapshot, rows)
    batch = rereading.begin(*next(rereading.batches()))
    earlier = Pass(tuple(each for each in steps.steps if each.id < step.id))
    return next(PassRun(earlier, batch.check).through_steps(batch), batch)


def _values(batch: WorkingBatch, step: Step, steps: Pass, rule: str) -> Iterator[str]:
    config = step.position.config
    if named := getattr(config.spec, "all", {}).get(rule):
        config = replace(config, spec=named)
    # Duplicates have only their key in common, and not what ranks them.
    if is_ranked := isinstance(getattr(config.spec, "keep", None), Extreme):
        config = replace(config, spec=config.spec.model_copy(update={"keep": None}))
    view = batch.view
    names = mentioned_by(view.shapes, [config])
    place = f"{step.where}.all.{rule}." if rule else f"{step.where}."
    # The config need not spell out the fields of a nested value, or what a function takes.
    reads = ((where, name) for where, name in steps.reads if not is_ranked or where != f"{step.where}.keep")
    names |= {name for where, name in reads if f"{where}.".startswith(place) and name in view.shapes}
    for name in sorted(names)[:_MOST_FEATURES] if len(batch.rows) == 1 else ():
        with suppress(RowError):
            (value,) = view.plain(view.feature(name), batch.rows, name, lenient=True)
            yield f"{name} {'absent' if value is None else shortened(repr(value), _MOST_CHARACTERS)}"
