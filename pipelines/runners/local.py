"""The engine behind DirectRunner, with no socket and no download, and a pool to use all cores.

Beam's own local workers would listen on every interface, and share work unevenly.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.shared import Shared

from tfrebuild.core.engine.execution.tasks import Task
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.pool import Pool
from tfrebuild.transforms.apply import Composite, StatelessDoFn, TaskPipeline

_LARGE_INPUT_BYTES = 16 << 20  # below which no bundle lasts long enough to be worth a second stage


class _Options(PipelineOptions):
    """Beam asks for a view of the options several times a transform, and builds an argument parser for each."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def _gone() -> NoReturn:
    raise RuntimeError("the run has ended")


class _OnPool(StatelessDoFn):
    """A DoFn is pickled, and a user's function may not be, so the pool keeps the task and this its number."""

    def __init__(self, pool: Shared, task: int) -> None:
        self._shared = pool
        self._task = task

    def setup(self) -> None:
        self._pool: Pool = self._shared.acquire(_gone)

    def process(self, element: Any, *sides: Any) -> Any:
        self._pool.submitted[self._task].append(self._pool.submit(self._task, element, sides))

    def _outputs(self) -> Iterator[Any]:
        return self._pool.outputs(self._pool.submitted.pop(self._task, []))


class _Run(_OnPool):
    def finish_bundle(self) -> Iterator[Any]:
        return map(GlobalWindows.windowed_value, self._outputs())


class _Submit(_OnPool):
    def finish_bundle(self) -> Iterator[Any]:
        yield GlobalWindows.windowed_value((0, 0))


class _Collect(_OnPool):
    def setup(self) -> None:
        super().setup()
        wait(self._pool.submitted[self._task])

    def process(self, element: Any, *sides: Any) -> Any:
        return self._outputs()


class _RunBetweenBundles(Composite):
    """Like `_Run`, but waits in no bundle. Beam ends a long one up to 0.2 s late, when its step timer next wakes."""

    def __init__(self, pool: Shared, task: int, output_type: Any, sides: Sequence[Any]) -> None:
        super().__init__()
        self._submit = beam.ParDo(_Submit(pool, task), *sides).with_output_types(tuple[int, int])
        self._collect = beam.ParDo(_Collect(pool, task)).with_output_types(output_type)

    def expand(self, pcoll: Any) -> Any:
        return pcoll | "Submit" >> self._submit | beam.GroupByKey() | "Collect" >> self._collect


class _LocalPipeline(TaskPipeline):
    def __init__(self, pool: Pool, is_large: bool) -> None:
        self._pool = pool
        self._is_large = is_large
        self.shared = Shared()
        self.shared.acquire(lambda: pool)
        super().__init__(
            FnApiRunner(),  # the name DirectRunner would first try Prism, which downloads a binary
            _Options([], direct_running_mode="in_memory"),
            lambda task: _Run(self.shared, pool.add(task)),
            pool.spill.folder if pool.spill else None,
            pool.spill,
            one_machine=True,
        )

    def running(self, task: Task, output_type: Any, sides: Sequence[Any], is_long: bool) -> beam.PTransform:
        if is_long and self._is_large:
            return _RunBetweenBundles(self.shared, self._pool.add(task), output_type, sides)
        return super().running(task, output_type, sides, is_long)


class _KeepResult(StatelessDoFn):
    def __init__(self, pool: Shared) -> None:
        self._shared = pool

    def process(self, result: Any) -> None:
        self._shared.acquire(_gone).result = result


def local_pipeline(job: Job, pool: Pool) -> Any:
    pipeline = _LocalPipeline(pool, job.source.dataset.size > _LARGE_INPUT_BYTES)
    job.graph(pipeline) | "Result" >> beam.ParDo(_KeepResult(pipeline.shared)).with_output_types(None)
    return pipeline
