"""The start of every pipeline."""

from collections.abc import Iterator
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.execution.spill import Overflow
from tfrebuild.core.inputs.source import Unit
from tfrebuild.transforms.apply import Composite, Spread, TaskPipeline, apply_task
from tfrebuild.transforms.context import BuildContext, with_context


def _numbered(units: list[Unit] | Blob, _: int, progress: Progress) -> Iterator[tuple[int, Unit]]:
    return ((unit.number, unit) for unit in (units.get() if isinstance(units, Blob) else units))


class ListInputs(Composite):
    """The input's units of work, each free to run on another worker."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        self._context = context

    def expand(self, begin: PBegin) -> PCollection[Unit]:
        pipeline = begin.pipeline
        source = self._context.source
        units: list[Unit] | Blob = self._context.units
        if isinstance(pipeline, TaskPipeline):
            pipeline.scanned += source.paths
            if pipeline.folder and not pipeline.one_machine:
                # Every worker loads the job's tasks, and only one needs this list, which grows with the input.
                units = Blob.pickled(units)
                Overflow(source.storage, pipeline.folder).lighten(units)
        once = begin | beam.Create([0], reshuffle=False)
        numbered = apply_task(once, "List", partial(_numbered, units), tuple[int, Unit])
        return with_context(numbered | Spread(Unit), self._context)
