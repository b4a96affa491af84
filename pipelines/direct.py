"""Runs steps on this machine, on the engine behind DirectRunner, with no socket and no download."""

import os
import threading
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import Step
from tfrebuild.core.workspace import Workspace
from tfrebuild.pipelines.pools import Pool
from tfrebuild.pipelines.runtime import Runtime, quietly

_PROGRESS_SECONDS = 0.1


def run_direct(job: Job, steps: list[Step], runtime: Runtime, spill: str) -> Any:
    os.makedirs(spill, exist_ok=True)
    processes = runtime.given.get("direct_running_mode") == "multi_processing"
    pool = Pool(job, Workspace(spill), runtime.local_workers, processes)
    with quietly():
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        from tfrebuild.transforms import graph, sites

        # The name DirectRunner would first try Prism, which downloads a binary.
        options = PipelineOptions([], direct_running_mode="in_memory", pipeline_type_check=False)
        pipeline = beam.Pipeline(FnApiRunner(), options)
        key = uuid.uuid4().hex
        graph.run_steps(graph.start(pipeline, len(job.units)), steps, partial(sites.OnPool, key), bypass=False)
    sites.POOLS[key] = pool.run
    try:
        return attend(pool, pipeline.run, runtime)
    finally:
        del sites.POOLS[key]


def attend(pool: Pool, task: Callable[[], object], runtime: Runtime) -> Any:
    """Runs `task` on a thread, so that this one is free to show progress and to take Ctrl-C."""

    def guarded() -> None:
        try:
            task()
        except BaseException as error:
            pool.error = pool.error or error

    thread = threading.Thread(target=guarded, daemon=True)
    try:
        thread.start()
        while thread.is_alive():
            thread.join(_PROGRESS_SECONDS)
            runtime.on_progress({"bytes_to_survey": pool.job.source.dataset.size, **pool.work.counters.copy()})
    finally:
        pool.close()
    if pool.error:
        raise pool.error
    return pool.result
