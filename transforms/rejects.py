"""The config's `output.rejects`."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.rejects import with_rejects_apart
from tfrebuild.transforms.apply import apply_task
from tfrebuild.transforms.context import context_of, with_context


def _apart(ledger: Ledger, progress: Progress) -> Iterator[Ledger]:
    return with_rejects_apart(ledger)


class KeepRejects(beam.PTransform):
    """Gives what was dropped ledgers of its own, which are planned, routed and written like any other."""

    def expand(self, ledgers: Any) -> Any:
        return with_context(apply_task(ledgers, "Separate", _apart, Ledger), context_of(ledgers))
