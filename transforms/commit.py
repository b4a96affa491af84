"""The end of a rebuild."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.config.model import Output
from tfrebuild.core.engine.execution.elements import Element, Failure, Stage, earliest, of_type
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.outputs.commit import (
    Committed,
    begin_in_bucket,
    commit,
    move_into_place,
    release_cache,
    remove_parts,
    require_libraries,
    require_unchanged,
)
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.outputs.writing import Shard
from tfrebuild.core.plan.plan import Plan
from tfrebuild.transforms.apply import Composite, JoinByKey, Spread, TaskPipeline, apply_task, flat_map, to_one_key
from tfrebuild.transforms.context import context_of

_INPUTS_A_TASK = 1024
_SHARDS_A_TASK = 64
_Group: TypeAlias = tuple[int, Iterable[Element]]


@dataclass(frozen=True)
class _Check(Element):
    inputs: list[InputFile]


@dataclass(frozen=True)
class _Move(Element):
    paths: dict[str, str]  # where each shard is staged, by its name


def _deal_checks(inputs: list[InputFile], results: _Group, progress: Progress) -> Iterator[tuple[int, Element]]:
    elements = list(results[1])
    yield from ((0, element) for element in elements)
    if not of_type(Failure, elements):
        for number, first in enumerate(range(0, len(inputs), _INPUTS_A_TASK)):
            yield number, _Check(inputs[first : first + _INPUTS_A_TASK])


def _deal_moves(
    destination: Destination, output: Output, results: _Group, progress: Progress
) -> Iterator[tuple[int, Element]]:
    elements = list(results[1])
    yield from ((0, element) for element in elements)
    if of_type(Failure, elements):
        return
    try:
        (plan,) = of_type(Plan, elements)
        moves = list(begin_in_bucket(destination, output, plan, of_type(Shard, elements)).items())
    except RebuildError as error:
        yield 0, Failure(error, (Stage.COMMIT, 0))
        return
    for number, first in enumerate(range(0, len(moves), _SHARDS_A_TASK)):
        yield number, _Move(dict(moves[first : first + _SHARDS_A_TASK]))


def _do(destination: Destination, share: Element, progress: Progress) -> list[tuple[int, Element]]:
    """The plan and the shards pass through, on their way to the next step."""
    try:
        if isinstance(share, _Check):
            require_unchanged(destination.storage, share.inputs)
        elif isinstance(share, _Move):
            move_into_place(destination, share.paths)
        else:
            return [(0, share)]
    except RebuildError as error:
        return [(0, Failure(error, (Stage.COMMIT, 0)))]
    return []


def _commit(
    destination: Destination,
    output: Output,
    inputs: list[InputFile],
    cache: str | None,
    results: _Group,
    progress: Progress,
) -> Committed | Failure:
    elements = list(results[1])
    failure = earliest(of_type(Failure, elements))
    if failure is None:
        try:
            (plan,) = of_type(Plan, elements)
            committed = commit(destination, output, inputs, plan, of_type(Shard, elements))
            return replace(committed, parts=plan.parts + remove_parts(destination, cache, plan))
        except RebuildError as error:
            failure = Failure(error, (Stage.COMMIT, 0))
    destination.discard()
    release_cache(destination, cache)
    return failure


class Commit(Composite):
    """From the shards and the plan: the published dataset's manifest, or the Failure that comes first.

    On a cluster that writes to a bucket, all workers share the checking of many inputs and the moving of the shards.
    """

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self._destination = destination

    def expand(
        self, inputs: tuple[PCollection[Shard | Failure], PCollection[Plan | Failure]]
    ) -> PCollection[Committed | Failure]:
        require_libraries()
        shards, plan = inputs
        context = context_of(shards)
        destination = self._destination
        output = context.config.output
        files = context.source.dataset.files
        assert output is not None
        results = (
            flat_map(shards, "Shards", to_one_key, tuple[int, Element]),
            flat_map(plan, "Plan", to_one_key, tuple[int, Element]),
        ) | JoinByKey(int)
        if not (isinstance(shards.pipeline, TaskPipeline) and shards.pipeline.one_machine):
            rounds = (
                {"CheckInputs": partial(_deal_checks, files)}
                if destination.in_bucket or len(files) > _INPUTS_A_TASK
                else {}
            )
            files = [] if rounds else files
            rounds |= {"MoveShards": partial(_deal_moves, destination, output)} if destination.in_bucket else {}
            for name, deal in rounds.items():
                shares = apply_task(results, f"Deal{name}", deal, tuple[int, Element]) | f"Spread{name}" >> Spread(
                    Element
                )
                done = apply_task(shares, name, partial(_do, destination), tuple[int, Element])
                results = done | f"After{name}" >> beam.GroupByKey()
        return apply_task(
            results, "Publish", partial(_commit, destination, output, files, context.config.cache), Element
        )
