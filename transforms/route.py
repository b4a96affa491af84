"""The second pass: the only one that shuffles records."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, Failure, Stage
from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.outputs.blocks import Block
from tfrebuild.core.outputs.routing import Router, needs_two_rounds
from tfrebuild.core.plan.plan import Plan, Routes
from tfrebuild.transforms.apply import Composite, apply_task, flat_map
from tfrebuild.transforms.context import BuildContext, context_of, with_context

_Routed: TypeAlias = tuple[int, Block | Failure]


def _routes(plan: Plan | Failure) -> list[Routes]:
    return [plan.routes] if isinstance(plan, Plan) else []


def routes_of(plan: Any) -> Any:
    """A side input, which is empty if there is no plan."""
    return beam.pvalue.AsList(flat_map(plan, "Routes", _routes, Routes))


def _or_failure(blocks: Iterator[_Routed], number: int, progress: Progress) -> Iterator[_Routed]:
    try:
        yield from blocks
    except RebuildError as error:
        progress.failed_at((Stage.ROUTE, number))
        yield 0, Failure(error, (Stage.ROUTE, number))


def _route(router: Router, ledger: Ledger, progress: Progress, planned: list[Routes]) -> Iterator[_Routed]:
    for routes in planned:
        yield from _or_failure(router.route(ledger, progress, routes), ledger.unit.number, progress)


def _repack(
    router: Router, group: tuple[int, Iterable[Block]], progress: Progress, planned: list[Routes]
) -> Iterator[_Routed]:
    return _or_failure(router.repack(group[1], progress, planned[0]), group[0], progress)


def _in_round(first: bool, routed: _Routed) -> list[_Routed]:
    return [routed] if (isinstance(routed[1], Block) and routed[1].bucket is None) == first else []


def _may_need_two_rounds(context: BuildContext) -> bool:
    """A guess, since the graph is built before anything is counted. A wrong one costs only time."""
    tuning = context.tuning
    output = context.config.output
    if not context.units:
        return True
    by_size = 0 if tuning.in_place else context.source.unpacked_size() / tuning.bucket_bytes
    buckets = max(by_size, context.estimated_records / tuning.bucket_records, (output and output.shards) or 1)
    return needs_two_rounds(tuning, buckets, len(context.units))


class RouteRecords(Composite):
    """From the ledgers and the plan: blocks of records, keyed by their shard."""

    def expand(self, inputs: tuple[PCollection[Ledger], PCollection[Plan | Failure]]) -> PCollection[_Routed]:
        ledgers, plan = inputs
        context = context_of(ledgers)
        routes = routes_of(plan)
        router = Router(context.config.seed, context.tuning, _may_need_two_rounds(context))
        blocks = apply_task(ledgers, "Route", partial(_route, router), tuple[int, Element], routes, is_long=True)
        if router.has_second_round:
            direct = flat_map(blocks, "ForShards", partial(_in_round, False), tuple[int, Element])
            groups = flat_map(blocks, "ForGroups", partial(_in_round, True), tuple[int, Element]) | beam.GroupByKey()
            repacked = apply_task(groups, "SecondRound", partial(_repack, router), tuple[int, Element], routes)
            blocks = (direct, repacked) | beam.Flatten()
        return with_context(blocks, context)
