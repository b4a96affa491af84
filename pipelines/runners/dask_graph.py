"""A Beam pipeline as a Dask bag. Beam's own translation repeats side inputs, and groups into few partitions."""

import math
from operator import itemgetter
from typing import Any

import apache_beam as beam
import dask
import dask.bag
import distributed
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.dask.overrides import dask_overrides

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.execution.tasks import run_task
from tfrebuild.pipelines.runners.parking import Parking, fetching
from tfrebuild.transforms.apply import RunTask

_MOST_PIECES = 32  # that a partition is cut into at a time; each is a task for the scheduler


def _run_partition(elements: Any, do_fn: RunTask, topic: str, parking: Parking | None, *sides: list[Any]) -> list[Any]:
    progress = Progress(do_fn.alarm)
    given = map(fetching, elements) if parking else elements
    made = (result for each in given for result in run_task(do_fn.task, each, sides, progress, do_fn.spill))
    results = list(parking.parked(made) if parking else made)
    if progress.counters:
        distributed.get_worker().log_event(topic, list(progress.counters.items()))
    return results


def _cut(stride: int, pieces: int, *parts: Any) -> list[list[Any]]:
    """Keys are numbers, or start with one. Taken in turn they spread more evenly than by Dask's hash."""
    cut: list[list[Any]] = [[] for _ in range(pieces)]
    for pair in _chained(*parts):
        cut[(pair[0] if isinstance(pair[0], int) else pair[0][0]) // stride % pieces].append(pair)
    return cut


def _grouped(*parts: list[Any]) -> list[tuple[Any, list[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for key, value in _chained(*parts):
        groups.setdefault(key, []).append(value)
    return list(groups.items())


def _chained(*parts: Any) -> list[Any]:
    return [element for part in parts for element in part]


def _group_by_key(bag: Any, partitions: int) -> Any:
    """Each round settles one digit of the number of a key's partition."""
    rounds = max(1, math.ceil(math.log(partitions, _MOST_PIECES)))
    pieces = math.ceil(partitions ** (1 / rounds))
    parts = bag.to_delayed(optimize_graph=False)
    count = pieces**rounds
    held = [parts[number::count] for number in range(count)]
    for stride in (pieces**power for power in range(rounds)):
        arriving: list[list[Any]] = [[] for _ in range(count)]
        for number, partition in enumerate(held):
            cut = dask.delayed(_cut)(stride, pieces, *partition)
            first = number - number // stride % pieces * stride
            for digit in range(pieces if partition else 0):
                arriving[first + digit * stride].append(dask.delayed(itemgetter(digit))(cut))
        held = arriving
    return dask.bag.from_delayed([dask.delayed(_grouped)(*partition) for partition in held])


def as_bag(pipeline: Any, partitions: int, topic: str, parking: Parking | None) -> Any:
    """Tasks publish their counters under `topic`."""
    pipeline.replace_all([each for each in dask_overrides() if "GroupByKey" not in type(each).__name__])
    stock = DaskRunner.to_dask_bag_visitor({"partition_size": 1})
    bags = stock.bags
    parked = dask.delayed(parking, traverse=False)

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, node: Any) -> None:
            if isinstance(node.transform, beam.GroupByKey):
                bags[node] = _group_by_key(bags[node.inputs[0].producer], partitions)
            elif isinstance(do_fn := getattr(node.transform, "fn", None), RunTask):
                sides = [
                    dask.delayed(_chained)(*bags[side.pvalue.producer].to_delayed(False)) for side in node.side_inputs
                ]
                once = dask.delayed(do_fn, traverse=False)  # or a task's tables would be sent with each partition
                bags[node] = bags[node.inputs[0].producer].map_partitions(_run_partition, once, topic, parked, *sides)
            else:
                stock.visit_transform(node)

    pipeline.visit(Visitor())
    return list(bags.values())[-1]
