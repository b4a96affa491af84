"""A Dask cluster: the one that was named, or one that starts here."""

import logging
import os
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import distributed
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from loky.backend.popen_loky_posix import Popen

from tfrebuild.core.engine.execution.progress import Alarm
from tfrebuild.core.engine.execution.spill import Overflow, Spill
from tfrebuild.core.errors import RebuildError
from tfrebuild.pipelines.beam_options import load_beam
from tfrebuild.pipelines.runners.dask_graph import as_bag
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.parking import Parking
from tfrebuild.pipelines.runners.shipping import PackedTask, pack
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import is_url
from tfrebuild.storage.mounts import is_mounted_bucket
from tfrebuild.transforms.apply import RunTask, TaskPipeline

_CLIENT_OPTIONS = ("address", "timeout", "scheduler_file", "name", "connection_limit")
_PARTITION_BYTES = 64 << 20  # of input; a worker holds a partition's records if they travel through Dask
_SPILLED_PARTITION_BYTES = 1 << 30
_HELD_BYTES = 256 << 20  # of input; more does not travel through Dask, if the workers share any folder
_MOST_PARTITIONS = 1024
_PROGRESS_SECONDS = 0.2


def count_partitions(size: int, threads: int, spills: bool) -> int:
    by_size = size // (_SPILLED_PARTITION_BYTES if spills else _PARTITION_BYTES)
    return min(_MOST_PARTITIONS, max(2, 2 * threads, by_size))


def _kill(process: Any) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)


def _close(cluster: Any) -> None:
    """The job's outcome is settled by now, and a worker that is slow to end must not change it."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with suppress(TimeoutError):
        cluster.close()


@contextmanager
def _client(runtime: Runtime) -> Iterator[Any]:
    options = {name: runtime.given[name] for name in _CLIENT_OPTIONS if name in runtime.given}
    with ExitStack() as stack:
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if runtime.on_this_machine:
            # loky starts processes without running the user's script again. Dask kills one that is slow to end.
            if not hasattr(Popen, "kill"):
                Popen.kill = _kill
            settings = {"logging.distributed": "error", "worker.multiprocessing-method": "loky"}
            stack.enter_context(dask.config.set({f"distributed.{key}": value for key, value in settings.items()}))
            # Dask's own default would serve a dashboard on every interface.
            cluster = distributed.LocalCluster(
                n_workers=runtime.local_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            stack.callback(_close, cluster)
            options["address"] = cluster
        try:
            client = stack.enter_context(distributed.Client(**options, set_as_default=False))
        except OSError as error:
            raise RebuildError(f"cannot reach Dask's scheduler: {error}.\nCheck --dask_client_address.") from None
        yield client


def run_on_dask(job: Job, runtime: Runtime, folder: str | None) -> Any:
    """All workers can reach `folder`. If it is on a disk, bulk travels as references to files in it."""
    storage = job.source.storage
    topic = f"tfrebuild-{job.id}"
    spill = Spill(folder) if folder and not is_url(folder) and not is_mounted_bucket(folder) else None
    lightener = (spill or Overflow(storage, folder)) if folder else None
    alarm = Alarm(storage, f"{folder}/alarm") if folder else None
    size = job.source.unpacked_size()
    parking = Parking(storage, folder) if folder and not spill and size > _HELD_BYTES else None
    pipeline = TaskPipeline(
        DaskRunner(), PipelineOptions([]), lambda task: RunTask(PackedTask(pack(task)), lightener, alarm), folder, spill
    )
    job.graph(pipeline)
    counters = Counter(bytes_to_scan=job.source.dataset.size)
    with _client(runtime) as client:
        if runtime.on_this_machine:
            client.run(load_beam, runtime.starting, not job.user_needs_beam)
        threads = sum(client.nthreads().values())
        if not threads:
            runtime.on_notice("The Dask cluster has no workers yet. Waiting for one.")
        partitions = runtime.given.get("npartitions") or count_partitions(size, threads, bool(spill or parking))
        client.subscribe_topic(topic, lambda event: counters.update(dict(event[1])))
        try:
            future = client.compute(as_bag(pipeline, partitions, topic, parking), optimize_graph=False)
            while not future.done():
                with suppress(TimeoutError):
                    future.exception(_PROGRESS_SECONDS)
                runtime.on_progress(counters.copy())
            results = future.result()
        except RebuildError:
            raise
        except Exception as error:
            raise RebuildError(f"the job failed on dask:\n{type(error).__name__}: {str(error)[-1500:]}") from None
    if not results:
        raise RebuildError("the job ended on dask, and left no result.\nSee the workers' logs.")
    return results[0]
