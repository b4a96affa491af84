"""The few primitives that every step is made of. They are those that all runners, Dask's too, get right."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.execution.progress import Alarm, Progress
from tfrebuild.core.engine.execution.spill import Overflow, Spill
from tfrebuild.core.engine.execution.tasks import Task, run_task
from tfrebuild.transforms.coders import declare

NAMESPACE = "tfrebuild"
_T = TypeVar("_T")


class Composite(beam.PTransform):
    """Its `expand` is annotated for readers. Beam is told coarser types, one for each coder, and must not mix them."""

    def default_type_hints(self) -> Any:
        return beam.typehints.decorators.get_type_hints(type(self))


class StatelessDoFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam searches the signature of every listed method for state and timers, many times for each step.
        return ["process"]


class RunTask(StatelessDoFn):
    """Runs a task wherever the runner calls it."""

    def __init__(self, task: Task, spill: Spill | Overflow | None = None, alarm: Alarm | None = None) -> None:
        self.task = task
        self.spill = spill
        self.alarm = alarm

    def process(self, element: Any, *sides: Any) -> Iterator[Any]:
        progress = Progress(self.alarm)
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
        folder: str | None,
        spill: Spill | None = None,
        one_machine: bool = False,
    ) -> None:
        """Every worker can reach `folder`, which goes when the job ends."""
        super().__init__(runner, options)
        self.do_fn = do_fn
        self.folder = folder
        self.spill = spill
        self.one_machine = one_machine
        self.scanned: list[str] = []  # the files that workers will open, as far as the graph is built

    def running(self, task: Task, output_type: Any, sides: Sequence[Any], is_long: bool) -> beam.PTransform:
        return beam.ParDo(self.do_fn(task), *sides).with_output_types(output_type)


def apply_task(pcoll: Any, label: str, task: Task, output_type: Any, *sides: Any, is_long: bool = False) -> Any:
    """A ParDo of work that is worth a core. It `is_long` if it goes through records, and not only through ledgers."""
    if isinstance(pcoll.pipeline, TaskPipeline):
        return pcoll | label >> pcoll.pipeline.running(task, declare(output_type), sides, is_long)
    return pcoll | label >> beam.ParDo(RunTask(task), *sides).with_output_types(declare(output_type))


def flat_map(pcoll: Any, label: str, function: Callable[..., Any], output_type: Any) -> Any:
    """A FlatMap that only keys, unpacks or filters elements."""
    return pcoll | label >> beam.ParDo(_FlatMap(function)).with_output_types(declare(output_type))


class _FlatMap(StatelessDoFn):
    """Unlike `beam.FlatMap`, it takes Beam no time to work out its types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def process(self, element: Any) -> Any:
        return self._function(element)


class JoinByKey(Composite):
    """Each key's elements from several keyed PCollections. CoGroupByKey would pickle them, bulk and all."""

    def __init__(self, key_type: Any) -> None:
        super().__init__()
        self._type = declare(tuple[key_type, Element])

    def expand(
        self, pcolls: tuple[PCollection[tuple[Any, Element]], ...]
    ) -> PCollection[tuple[Any, Iterable[Element]]]:
        return pcolls | beam.Flatten().with_output_types(self._type) | beam.GroupByKey()


class Spread(Composite):
    """Frees each of the keyed elements to run on another worker. Beam's Reshuffle does nothing on Dask."""

    def __init__(self, element_type: type) -> None:
        super().__init__()
        self._type = element_type

    def expand(self, keyed: PCollection[tuple[Any, _T]]) -> PCollection[_T]:
        return flat_map(keyed | beam.GroupByKey(), "Ungroup", _values, self._type)


def _values(group: tuple[Any, Iterable[Element]]) -> Iterable[Element]:
    return group[1]


def to_one_key(element: Element) -> list[tuple[int, Element]]:
    return [(0, element)]
