"""Runs a job on whichever runner was asked for. Beam is imported only here, and as late as can be."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from tfrebuild.core.scan.blob import Spill
from tfrebuild.core.scan.elements import Failure
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.pool import Pool
from tfrebuild.pipelines.runtime import Runtime, quietly
from tfrebuild.storage.local import Storage, is_url

_PREFIX = "tfrebuild-spill-"


def execute(job: Job, runtime: Runtime) -> Any:
    """The graph's result, or None if the job was not waited for."""
    staging = job.destination.staging if job.destination else None
    # The output's disk is the one known to be large, and to be within every worker's reach.
    spill = f"{staging}/spill" if staging and not is_url(staging) else None
    if spill:
        os.makedirs(spill, exist_ok=True)
    if runtime.runner == "direct":
        with nullcontext(spill) if spill else _temporary_folder() as folder:
            result = _run_here(job, runtime, folder)
    elif runtime.runner == "dask":
        with quietly():
            from tfrebuild.pipelines.runners.dask import run_on_dask
        result = run_on_dask(job, runtime, spill)
    else:
        with quietly():
            from tfrebuild.pipelines.runners.submitted import submit
        shared = runtime.given.get("staging_location") or runtime.given.get("temp_location")
        remote = f"{shared.rstrip('/')}/tfrebuild-{job.id}" if shared else spill or (staging and f"{staging}.job")
        with nullcontext(remote) if remote else _temporary_folder() as folder:
            result = submit(job, runtime, folder)
    if isinstance(result, Failure):
        raise result.error
    return result


def _run_here(job: Job, runtime: Runtime, spill: str) -> Any:
    processes = runtime.given.get("direct_running_mode") == "multi_processing"
    pool = Pool(runtime.local_workers, Spill(spill), processes)

    def run() -> None:
        # A function of the user's may import what Beam is importing.
        with runtime.starting(type(job.source.storage) is Storage and not job.calls_user), quietly():
            if job.scan and not job.calls_user and not processes:
                pool.start_early(job.scan.read, job.units)
            from tfrebuild.pipelines.runners.local import local_pipeline

            pipeline = local_pipeline(job, pool)
        pipeline.run()

    pool.attend(run, lambda counters: runtime.on_progress({"bytes_to_scan": job.source.dataset.size, **counters}))
    return pool.result


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """It is locked while in use, so that a later run can tell, and remove, what a killed one left."""
    for left in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/in-use"):
        with suppress(OSError), left.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(left.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        open(f"{folder}/new", "w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.rename(f"{folder}/new", f"{folder}/in-use")
        yield folder
