"""The few primitives that every step is made of. They are those that all runners, Dask's too, get right."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from tfrebuild.core.execution.blob import Spill
from tfrebuild.core.execution.elements import Element
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.execution.tasks import Task, run_task
from tfrebuild.transforms.coders import declare

NAMESPACE = "tfrebuild"


class StatelessDoFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam searches the signature of every listed method for state and timers, many times for each step.
        return ["process"]


class RunTask(StatelessDoFn):
    """Runs a task wherever the runner calls it."""

    def __init__(self, task: Task, spill: Spill | None = None) -> None:
        self.task, self.spill = task, spill

    def process(self, element: Any, *sides: Any) -> Iterator[Any]:
        progress = Progress()
        yield from run_task(self.task, element, sides, progress, self.spill)
        for name, amount in progress.counters.items():
            Metrics.counter(NAMESPACE, name).inc(amount)


class TaskPipeline(beam.Pipeline):
    """A pipeline whose launcher has its own way to run tasks, such as on a pool of threads."""

    def __init__(
        self,
        runner: Any,
        options: Any,
        do_fn: Callable[[Task], beam.DoFn],
        spill: Spill | None = None,
        one_machine: bool = False,
    ) -> None:
        super().__init__(runner, options)
        self.do_fn, self.spill, self.one_machine = do_fn, spill, one_machine


def apply_task(pcoll: Any, label: str, task: Task, output_type: Any, *sides: Any) -> Any:
    """A ParDo of work that is worth a core."""
    do_fn = pcoll.pipeline.do_fn(task) if isinstance(pcoll.pipeline, TaskPipeline) else RunTask(task)
    return pcoll | label >> beam.ParDo(do_fn, *sides).with_output_types(declare(output_type))


def flat_map(pcoll: Any, label: str, function: Callable[..., Any], output_type: Any) -> Any:
    """A FlatMap that only keys, unpacks or filters elements."""
    return pcoll | label >> beam.ParDo(_FlatMap(function)).with_output_types(declare(output_type))


class _FlatMap(StatelessDoFn):
    """Unlike `beam.FlatMap`, it takes Beam no time to work out its types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def process(self, element: Any) -> Any:
        return self._function(element)


class JoinByKey(beam.PTransform):
    """Each key's elements from several keyed PCollections. CoGroupByKey would pickle them, bulk and all."""

    def __init__(self, key_type: Any) -> None:
        super().__init__()
        self._type = declare(tuple[key_type, Element])

    def expand(self, pcolls: Any) -> Any:
        return pcolls | beam.Flatten().with_output_types(self._type) | beam.GroupByKey()


def to_one_key(element: Element) -> list[tuple[int, Element]]:
    return [(0, element)]
