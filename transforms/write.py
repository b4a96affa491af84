"""One writer for each shard."""

from collections.abc import Iterable
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, Failure, Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.outputs.blocks import Block
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.writing import MappedInputs, Shard, Writer
from tfrebuild.core.plan.plan import Plan, Routes
from tfrebuild.transforms.apply import Composite, TaskPipeline, apply_task
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.route import routes_of


def _write(
    writer: Writer, shard: tuple[int, Iterable[Block | Failure]], progress: Progress, planned: list[Routes]
) -> Shard | Failure:
    try:
        return writer.write(*shard, progress, planned[0])
    except RebuildError as error:
        progress.failed_at((Stage.WRITE, shard[0]))
        return Failure(error, (Stage.WRITE, shard[0]))


class WriteBlocks(Composite):
    """From the blocks and the plan: shards, staged for the commit."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def expand(
        self, inputs: tuple[PCollection[tuple[int, Block | Failure]], PCollection[Plan | Failure]]
    ) -> PCollection[Shard | Failure]:
        blocks, plan = inputs
        context = context_of(blocks)
        output = context.config.output
        assert output is not None
        reads_inputs = context.tuning.in_place or context.tuning.readers
        mapped = MappedInputs(context.source.dataset.files if reads_inputs else [])
        one_machine = isinstance(blocks.pipeline, TaskPipeline) and blocks.pipeline.one_machine
        options = context.compiled.scan.read_options if context.compiled and context.tuning.readers else None
        writer = Writer(self._destination, output, mapped, context.tuning, options, flushes=not one_machine)
        shards = apply_task(
            blocks | beam.GroupByKey(), "Write", partial(_write, writer), Element, routes_of(plan), is_long=True
        )
        return with_context(shards, context)
