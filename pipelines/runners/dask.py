"""Dask, through Beam's DaskRunner, with what that gets wrong or does slowly put right."""

import logging
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from typing import Any

import apache_beam as beam
import dask
import dask.bag
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.dask.overrides import dask_overrides
from distributed import Client, LocalCluster

from tfrebuild.core.errors import RebuildError
from tfrebuild.core.scan.blob import Spill
from tfrebuild.core.scan.progress import Progress
from tfrebuild.core.scan.tasks import run_task
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.transforms.apply import RunTask, TaskPipeline

_CLIENT_OPTIONS = ("address", "timeout", "scheduler_file", "name", "connection_limit")


def _run_partition(elements: Any, do_fn: RunTask, *sides: list[Any]) -> list[Any]:
    return [result for each in elements for result in run_task(do_fn.task, each, sides, Progress(), do_fn.spill)]


def _by_partition(pairs: Any, partitions: int) -> list[list[Any]]:
    """Keys are numbers, or start with one. Taken in turn they spread more evenly than by Dask's hash."""
    parts: list[list[Any]] = [[] for _ in range(partitions)]
    for pair in pairs:
        parts[(pair[0] if isinstance(pair[0], int) else pair[0][0]) % partitions].append(pair)
    return parts


def _grouped(*parts: list[Any]) -> list[tuple[Any, list[Any]]]:
    groups: dict[Any, list[Any]] = {}
    for part in parts:
        for key, value in part:
            groups.setdefault(key, []).append(value)
    return list(groups.items())


def _group_by_key(bag: Any, partitions: int) -> Any:
    cut = [dask.delayed(_by_partition)(part, partitions) for part in bag.to_delayed(optimize_graph=False)]
    pieces = ([dask.delayed(itemgetter(number))(parts) for parts in cut] for number in range(partitions))
    return dask.bag.from_delayed([dask.delayed(_grouped)(*own) for own in pieces])


def _as_bag(pipeline: Any, partitions: int) -> Any:
    """Beam's own translation computes a side input anew for each partition, and sends a task's tables with each."""
    pipeline.replace_all([each for each in dask_overrides() if "GroupByKey" not in type(each).__name__])
    stock = DaskRunner.to_dask_bag_visitor({"partition_size": 1})
    bags = stock.bags

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, node: Any) -> None:
            if isinstance(node.transform, beam.GroupByKey):
                bags[node] = _group_by_key(bags[node.inputs[0].producer], partitions)
            elif isinstance(do_fn := getattr(node.transform, "fn", None), RunTask):
                sides = [
                    dask.delayed(_chained)(*bags[side.pvalue.producer].to_delayed(False)) for side in node.side_inputs
                ]
                once = dask.delayed(do_fn, traverse=False)
                bags[node] = bags[node.inputs[0].producer].map_partitions(_run_partition, once, *sides)
            else:
                stock.visit_transform(node)

    pipeline.visit(Visitor())
    return list(bags.values())[-1]


def _chained(*parts: Any) -> list[Any]:
    return [element for part in parts for element in part]


def run_on_dask(job: Job, runtime: Runtime, spill: str | None) -> Any:
    """With a `spill` folder, which all workers can reach, bulk travels as references to files in it."""
    given, shared = runtime.given, Spill(spill) if spill else None
    pipeline = TaskPipeline(DaskRunner(), PipelineOptions([]), partial(RunTask, spill=shared), shared)
    job.graph(pipeline)
    with ExitStack() as stack:
        options = {name: given[name] for name in _CLIENT_OPTIONS if name in given}
        if not options.keys() & {"address", "scheduler_file"}:
            # Dask's own default would serve a dashboard on every interface.
            cluster = LocalCluster(
                n_workers=runtime.local_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            options["address"] = stack.enter_context(cluster)
        client = stack.enter_context(Client(**options))
        partitions = given.get("npartitions") or max(2, 2 * sum(client.nthreads().values()))
        try:
            (result,) = client.compute(_as_bag(pipeline, partitions), optimize_graph=False).result()
        except RebuildError:
            raise
        except Exception as error:
            raise RebuildError(f"the job failed on dask:\n{type(error).__name__}: {str(error)[-1500:]}") from None
    return result
