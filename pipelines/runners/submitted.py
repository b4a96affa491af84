"""A runner with workers of its own, such as Dataflow or Flink. The job takes along all that it needs."""

import functools
import pickle
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.engine.execution.progress import Alarm
from tfrebuild.core.engine.execution.spill import Overflow
from tfrebuild.core.engine.execution.tasks import Task
from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.outputs.commit import require_libraries
from tfrebuild.pipelines.runners import dataflow, portable
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.preflight import require_within_reach
from tfrebuild.pipelines.runners.shipping import pack, unpack
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage
from tfrebuild.transforms.apply import RunTask, TaskPipeline

_BEHIND_A_JOB_SERVER = ("flink", "spark", "portable")


@dataclass(frozen=True)
class _File:
    storage: Storage = field(compare=False)
    path: str


@functools.lru_cache(maxsize=2)
def _tasks_in(file: _File) -> list[Task]:
    require_libraries()
    try:
        tasks: list[Task] = unpack(file.storage.read(file.path))
    except FileNotFoundError:
        raise RebuildError(
            f"a worker cannot see {file.path}.\nGive --temp_location a bucket or a disk that all workers share."
        ) from None
    return tasks


@dataclass(frozen=True)
class _StoredTask:
    """Tasks are in a file, because their tables and lists of inputs would not fit in a Dataflow graph."""

    file: _File
    number: int

    def __call__(self, *arguments: Any) -> Any:
        return _tasks_in(self.file)[self.number](*arguments)


class _StoreResult(beam.DoFn):
    """A failure also fails the job. The launcher reads it from the file, as the error that it was."""

    def __init__(self, file: _File, alarm: Alarm | None) -> None:
        self._file = file
        self._alarm = alarm

    def process(self, result: Any) -> None:
        if self._alarm and not isinstance(result, Failure):
            self._alarm.require_silent()
        if not self._file.storage.stat(self._file.path):  # A retry after a failure would only find its work gone.
            self._file.storage.write(f"{self._file.path}.new", pickle.dumps(result))
            self._file.storage.rename(f"{self._file.path}.new", self._file.path)
        if isinstance(result, Failure):
            raise result.error


def submit(job: Job, runtime: Runtime, folder: str) -> Any:
    """The job's result, or None if it was not waited for. Every worker can reach `folder`."""
    storage = job.source.storage
    tasks = list[Task]()
    work = f"{folder}/work"
    stored = _File(storage, f"{folder}/tasks")
    outcome = _File(storage, f"{folder}/result")

    alarm = Alarm(storage, f"{work}/alarm")

    def do_fn(task: Task) -> RunTask:
        tasks.append(task)
        return RunTask(_StoredTask(stored, len(tasks) - 1), Overflow(storage, f"{work}/bulk"), alarm)

    def has_failed() -> bool:
        return bool(storage.stat(outcome.path)) and isinstance(pickle.loads(storage.read(outcome.path)), Failure)

    with tempfile.TemporaryDirectory() as packages, ExitStack() as stack:
        options = PipelineOptions(list(runtime.beam_options))
        if runtime.runner == "dataflow":
            dataflow.adapt_options(options, job, runtime, packages)
        elif runtime.runner in _BEHIND_A_JOB_SERVER:
            portable.adapt_options(options, runtime, packages)
            stack.enter_context(portable.session(options, runtime))
        try:
            pipeline = TaskPipeline(None, options, do_fn, work)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        # A rebuild has looked at the alarm before it wrote anything.
        storing = _StoreResult(outcome, None if job.destination else alarm)
        job.graph(pipeline) | "Result" >> beam.ParDo(storing).with_output_types(None)
        if runtime.runner == "dataflow":
            require_within_reach(pipeline.scanned)
        storage.write(stored.path, pack(tasks))
        problem = None
        try:
            if runtime.runner in _BEHIND_A_JOB_SERVER:
                portable.run(pipeline, runtime, has_failed)
            elif runtime.runner != "dataflow":
                pipeline.run().wait_until_finish()
            elif not dataflow.follow(pipeline.run(), job, runtime):
                return None
        except dataflow.LostContact:
            raise
        except Exception as error:
            problem = str(error).strip()[-1500:] or type(error).__name__
    storage.remove(stored.path)
    storage.remove(work)
    if storage.stat(outcome.path) is None:
        if problem:
            raise RebuildError(f"the job failed on {runtime.runner}:\n{problem}")
        raise RebuildError(
            f"the job ended on {runtime.runner}, and left no result at {outcome.path}.\n"
            "See the workers' logs, and check that --temp_location is a bucket or a disk that all of them share."
        )
    result = pickle.loads(storage.read(outcome.path))
    storage.remove(outcome.path)
    return result
