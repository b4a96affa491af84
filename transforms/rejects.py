"""The config's `output.rejects`."""

from collections.abc import Iterator
from functools import partial

from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.parts.rewriting import as_examples
from tfrebuild.core.engine.parts.store import PartStore
from tfrebuild.core.engine.selection.rejects import with_rejects_apart
from tfrebuild.transforms.apply import Composite, apply_task
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.passes import part_store


def _apart(store: PartStore | None, as_rows: bool, ledger: Ledger, progress: Progress) -> Iterator[Ledger]:
    kept, *rejected = with_rejects_apart(ledger)
    yield kept
    for each in rejected:
        is_row = as_rows and not each.parts
        yield each.after(partial(as_examples, store)) if store and not is_row else each


class KeepRejects(Composite):
    """Gives what was dropped ledgers of its own, which are planned, routed and written like any other."""

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        context = context_of(ledgers)
        store = part_store(ledgers) if context.program.writes_parts or context.source.conversion.carried else None
        task = partial(_apart, store, context.source.stored_rows is not None)
        return with_context(apply_task(ledgers, "Separate", task, Ledger), context)
