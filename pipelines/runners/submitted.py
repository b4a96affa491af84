"""A runner with workers of its own, such as Dataflow. Once it is submitted, the job needs nothing from here."""

import functools
import pickle
import tempfile
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import PipelineOptions

from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.execution.elements import Failure
from tfrebuild.core.execution.progress import Alarm
from tfrebuild.core.execution.spill import Overflow
from tfrebuild.core.execution.tasks import Task
from tfrebuild.core.outputs.commit import require_libraries
from tfrebuild.pipelines.runners import dataflow
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage
from tfrebuild.transforms.apply import RunTask, TaskPipeline


@dataclass(frozen=True)
class _File:
    storage: Storage = field(compare=False)
    path: str


@functools.lru_cache(maxsize=2)
def _tasks_in(file: _File) -> list[Task]:
    require_libraries()
    tasks: list[Task] = pickle.loads(file.storage.read(file.path))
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

    def __init__(self, file: _File) -> None:
        self._file = file

    def process(self, result: Any) -> None:
        self._file.storage.write(self._file.path, pickle.dumps(result))
        if isinstance(result, Failure):
            raise result.error


def submit(job: Job, runtime: Runtime, folder: str) -> Any:
    """The job's result, or None if it was not waited for. Every worker can reach `folder`."""
    storage, tasks = job.source.storage, list[Task]()
    work = f"{folder}/work"
    stored, outcome = _File(storage, f"{folder}/tasks"), _File(storage, f"{folder}/result")

    def do_fn(task: Task) -> RunTask:
        tasks.append(task)
        return RunTask(
            _StoredTask(stored, len(tasks) - 1), Overflow(storage, f"{work}/bulk"), Alarm(storage, f"{work}/alarm")
        )

    with tempfile.TemporaryDirectory() as packages:
        options = PipelineOptions(list(runtime.beam_options))
        if runtime.runner == "dataflow":
            dataflow.adapt_options(options, job, runtime, packages)
        try:
            pipeline = TaskPipeline(None, options, do_fn, work)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        job.graph(pipeline) | "Result" >> beam.ParDo(_StoreResult(outcome)).with_output_types(None)
        storage.write(stored.path, cloudpickle.dumps(tasks))
        problem = None
        try:
            running = pipeline.run()
            if runtime.runner != "dataflow":
                running.wait_until_finish()
            elif not dataflow.follow(running, job, runtime):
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
        runtime.on_notice(f"warning: the runner says that the job is done, but its result is not at {outcome.path}")
        return None
    result = pickle.loads(storage.read(outcome.path))
    storage.remove(outcome.path)
    return result
