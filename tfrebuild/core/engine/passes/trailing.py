"""Puts what the steps of a pass did into the ledger's trail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.trail import UNTRACED, UNUSED
from tfrebuild.core.engine.passes.step import RecordStep, Step
from tfrebuild.core.engine.passes.working_batch import Event
from tfrebuild.core.inputs.manifest import DROP_REASONS
from tfrebuild.native.arrays import Array


def with_notes(ledger: Ledger, step: Step, events: Sequence[Event], rows: Array) -> Ledger:
    """Of events that are alike. `rows` has the ledger's row for each of their sources."""
    what = events[0].what
    # One with amounts says only how many records went.
    exact = [event for event in events if event.amounts is None]
    if not exact or what not in (*DROP_REASONS, UNTRACED, UNUSED):
        return ledger
    matched = None
    if matches := [event.matches for event in exact if event.matches is not None]:
        assert isinstance(step, RecordStep)
        matched = step.matched(np.concatenate(matches))
    dropped = rows[np.concatenate([event.sources for event in exact])]
    return replace(ledger, step=step.number).noting(dropped, "map" if what == UNUSED else what, events[0].rule, matched)
