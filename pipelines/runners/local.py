"""The engine behind DirectRunner, with no socket and no download, and a pool to use all cores.

Beam's own local workers would listen on every interface, and share work unevenly.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.shared import Shared

from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.pool import Pool
from tfrebuild.transforms.apply import StatelessDoFn, TaskPipeline


class _Options(PipelineOptions):
    """Beam asks for a view of the options several times a transform, and builds an argument parser for each."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def _gone() -> NoReturn:
    raise RuntimeError("the run has ended")


class _RunOnPool(StatelessDoFn):
    """A DoFn is pickled, and a user's function may not be, so the pool keeps the task and this its number."""

    def __init__(self, pool: Shared, task: int) -> None:
        self._shared = pool
        self._task = task

    def start_bundle(self) -> None:
        self._pool: Pool = self._shared.acquire(_gone)
        self._futures: list[Future[Any]] = []

    def process(self, element: Any, *sides: Any) -> None:
        self._futures.append(self._pool.submit(self._task, element, sides))

    def finish_bundle(self) -> Iterator[Any]:
        futures = self._futures
        self._futures = []
        return map(GlobalWindows.windowed_value, self._pool.outputs(futures))


class _KeepResult(StatelessDoFn):
    def __init__(self, pool: Shared) -> None:
        self._shared = pool

    def process(self, result: Any) -> None:
        self._shared.acquire(_gone).result = result


def local_pipeline(job: Job, pool: Pool) -> Any:
    shared = Shared()
    shared.acquire(lambda: pool)
    # The name DirectRunner would first try Prism, which downloads a binary.
    options = _Options([], direct_running_mode="in_memory")
    pipeline = TaskPipeline(
        FnApiRunner(),
        options,
        lambda task: _RunOnPool(shared, pool.add(task)),
        pool.spill.folder if pool.spill else None,
        pool.spill,
        one_machine=True,
    )
    job.graph(pipeline) | "Result" >> beam.ParDo(_KeepResult(shared)).with_output_types(None)
    return pipeline
