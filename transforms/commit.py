"""The end of a rebuild."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.config.model import Output
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.execution.elements import Element, Failure, Stage, earliest, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.outputs.commit import Committed, commit, require_libraries
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.writing import Shard
from tfrebuild.core.plan.plan import Plan
from tfrebuild.transforms.apply import JoinByKey, apply_task, flat_map, to_one_key
from tfrebuild.transforms.context import context_of


def _commit(
    destination: Destination,
    output: Output,
    inputs: list[InputFile],
    results: tuple[int, Iterable[Element]],
    progress: Progress,
) -> Committed | Failure:
    elements = list(results[1])
    failure = earliest(of_type(Failure, elements))
    if failure is None:
        try:
            return commit(destination, output, inputs, of_type(Plan, elements)[0], of_type(Shard, elements))
        except RebuildError as error:
            failure = Failure(error, (Stage.COMMIT, 0))
    destination.discard()
    return failure


class Commit(beam.PTransform):
    """From the shards and the plan: the published dataset's manifest, or the Failure that comes first."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def expand(self, inputs: Any) -> Any:
        require_libraries()
        shards, plan = inputs
        context = context_of(shards)
        assert context.config.output is not None
        results = (
            flat_map(shards, "Shards", to_one_key, tuple[int, Shard]),
            flat_map(plan, "Plan", to_one_key, tuple[int, Plan]),
        )
        task = partial(_commit, self._destination, context.config.output, context.source.dataset.files)
        return apply_task(results | JoinByKey(int), "Publish", task, Committed)
