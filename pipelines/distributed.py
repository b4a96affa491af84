"""Runs steps on a runner with workers of its own. Once it is submitted, the job needs nothing from here."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import apache_beam as beam
import cloudpickle
from apache_beam.options.pipeline_options import PipelineOptions

from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import Step
from tfrebuild.pipelines import dataflow
from tfrebuild.pipelines.runtime import Runtime, import_dask_runner
from tfrebuild.transforms import graph
from tfrebuild.transforms.sites import OnWorker, StoredJob, carried_error

_DASK_LANES = 4


def run_distributed(job: Job, steps: list[Step], runtime: Runtime, scratch: str) -> Any:
    """The last step's result, or None if the job was not waited for. Every worker can reach `scratch`."""
    storage = job.source.storage
    stored = StoredJob(storage, f"{scratch}/job")
    with ExitStack() as stack:
        runner, extra = None, []
        if runtime.runner == "dask":
            runner, extra = import_dask_runner()(), stack.enter_context(_dask_options(runtime))
        elif runtime.runner == "dataflow":
            extra = stack.enter_context(dataflow.submission_options(job, runtime))
        try:
            pipeline = beam.Pipeline(runner, PipelineOptions([*runtime.beam_options, *extra]))
        except ValueError as error:
            raise ConfigError(str(error)) from None
        lanes = max(_DASK_LANES, 2 * (runtime.workers or 0)) if runtime.runner == "dask" else 1
        graph.run_steps(
            graph.start(pipeline, len(job.units), lanes), steps, partial(OnWorker, stored), runtime.runner != "dask"
        )
        storage.write(stored.path, cloudpickle.dumps(job))
        if runtime.runner != "dataflow":  # only there does a job outlive this process
            stack.callback(storage.remove, stored.path)
        try:
            result = pipeline.run()
            if runtime.runner == "dask":
                stack.callback(result.client.close)
            if runtime.runner != "dataflow":
                result.wait_until_finish()
            elif not dataflow.follow(result, job, runtime):
                return None
        except dataflow.LostContact:
            raise
        except Exception as error:
            storage.remove(stored.path)
            summary = str(error).strip()[-1500:] or type(error).__name__
            raise carried_error(str(error)) or RebuildError(f"the job failed on {runtime.runner}:\n{summary}") from None
    if storage.stat(stored.result_path) is None:
        runtime.on_notice(
            f"warning: the runner says that the job is done, but its result is not at {stored.result_path}"
        )
        return None
    outcome = pickle.loads(storage.read(stored.result_path))
    storage.remove(stored.path)
    storage.remove(stored.result_path)
    return outcome


@contextmanager
def _dask_options(runtime: Runtime) -> Iterator[list[str]]:
    given = runtime.given
    options = [] if given.get("npartitions") or given.get("partition_size") else ["--dask_partition_size=1"]
    if given.get("address") or given.get("scheduler_file"):
        yield options
        return
    from distributed import LocalCluster

    # Dask's own default would serve a dashboard on every interface.
    with LocalCluster(
        n_workers=runtime.local_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield [*options, f"--dask_client_address={cluster.scheduler_address}"]
