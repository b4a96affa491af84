"""The start of every pipeline."""

from collections.abc import Iterator
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.inputs.source import Unit
from tfrebuild.transforms.apply import Composite, Spread, TaskPipeline, apply_task
from tfrebuild.transforms.context import BuildContext, with_context


def _numbered(units: list[Unit], _: int, progress: Progress) -> Iterator[tuple[int, Unit]]:
    return ((unit.number, unit) for unit in units)


class ListInputs(Composite):
    """The input's units of work, each free to run on another worker."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        self._context = context

    def expand(self, begin: PBegin) -> PCollection[Unit]:
        if isinstance(begin.pipeline, TaskPipeline):
            begin.pipeline.scanned += self._context.source.paths
        once = begin | beam.Create([0], reshuffle=False)
        numbered = apply_task(once, "List", partial(_numbered, self._context.units), tuple[int, Unit])
        return with_context(numbered | Spread(Unit), self._context)
