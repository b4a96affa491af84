"""The end of a rebuild."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from apache_beam.pvalue import PCollection

from tfrebuild.core.config.model import Output
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.execution.elements import Element, Failure, Stage, earliest, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.outputs.commit import Committed, commit, remove_parts, require_libraries
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.writing import Shard
from tfrebuild.core.plan.plan import Plan
from tfrebuild.transforms.apply import Composite, JoinByKey, apply_task, flat_map, to_one_key
from tfrebuild.transforms.context import context_of


def _commit(
    destination: Destination,
    output: Output,
    inputs: list[InputFile],
    cache: str | None,
    results: tuple[int, Iterable[Element]],
    progress: Progress,
) -> Committed | Failure:
    elements = list(results[1])
    failure = earliest(of_type(Failure, elements))
    if failure is None:
        try:
            (plan,) = of_type(Plan, elements)
            committed = commit(destination, output, inputs, plan, of_type(Shard, elements))
            return replace(committed, parts=plan.parts + Counter(removed=remove_parts(destination, cache, plan)))
        except RebuildError as error:
            failure = Failure(error, (Stage.COMMIT, 0))
    destination.discard()
    return failure


class Commit(Composite):
    """From the shards and the plan: the published dataset's manifest, or the Failure that comes first."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def expand(
        self, inputs: tuple[PCollection[Shard | Failure], PCollection[Plan | Failure]]
    ) -> PCollection[Committed | Failure]:
        require_libraries()
        shards, plan = inputs
        context = context_of(shards)
        assert context.config.output is not None
        results = (
            flat_map(shards, "Shards", to_one_key, tuple[int, Element]),
            flat_map(plan, "Plan", to_one_key, tuple[int, Element]),
        )
        task = partial(
            _commit, self._destination, context.config.output, context.source.dataset.files, context.config.cache
        )
        return apply_task(results | JoinByKey(int), "Publish", task, Element)
