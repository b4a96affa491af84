"""Runs a job on whichever runner was asked for. Beam is imported only here, and as late as can be."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.engine.execution.spill import Spill
from tfrebuild.core.engine.scan.inflating import Inflater
from tfrebuild.core.errors import RebuildError
from tfrebuild.pipelines.beam_options import quietly
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.pool import Pool
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import Storage, absolute

_PREFIX = "tfrebuild-spill-"


def execute(job: Job, runtime: Runtime) -> Any:
    """The graph's result, or None if the job was not waited for."""
    staging = job.destination.staging if job.destination else None
    # The output's disk is the one known to be large, and to be within every worker's reach.
    spill = f"{staging}/spill" if job.destination and not job.destination.in_bucket else None
    if spill:
        os.makedirs(spill, exist_ok=True)
    if runtime.runner == "direct":
        with nullcontext(spill) if spill else _temporary_folder() as folder:
            result = _run_here(job, runtime, folder)
    elif runtime.runner == "dask":
        with quietly():
            from tfrebuild.pipelines.runners.dask import run_on_dask
        with _shared_folder(job, runtime, spill) as folder:
            result = run_on_dask(job, runtime, folder)
    else:
        with quietly():
            from tfrebuild.pipelines.runners.submitted import submit
        shared = runtime.given.get("staging_location") or runtime.given.get("temp_location")
        remote = f"{absolute(shared, '.')}/tfrebuild-{job.id}" if shared else spill or (staging and f"{staging}.job")
        with nullcontext(remote) if remote else _temporary_folder() as folder:
            result = submit(job, runtime, folder)
    if isinstance(result, Failure):
        raise result.error
    return result


@contextmanager
def _shared_folder(job: Job, runtime: Runtime, spill: str | None) -> Iterator[str | None]:
    """One that all of Dask's workers can reach, if there is any."""
    if spill or runtime.on_this_machine:
        with nullcontext(spill) if spill else _temporary_folder() as folder:
            yield folder
        return
    shared = runtime.given.get("temp_location") or (job.destination and job.destination.work_folder)
    run_id = job.destination.run_id if job.destination else job.id
    remote = f"{shared.rstrip('/')}/{run_id}.job" if shared else None
    try:
        yield remote
    finally:
        if remote:
            job.source.storage.remove(remote)


def _run_here(job: Job, runtime: Runtime, spill: str) -> Any:
    processes = runtime.given.get("direct_running_mode") == "multi_processing"
    pool = Pool(runtime.local_workers, Spill(spill), processes)

    def begin() -> Job:
        """What can be done while Beam loads."""
        ready = job if processes else _inflated(job, pool, spill)
        # A function of the user's may import what Beam is importing.
        if ready.scan and not ready.calls_user and not processes:
            pool.start_early(ready.scan.read, ready.units)
        return ready

    def run() -> None:
        lean = type(job.source.storage) is Storage and not job.user_needs_beam
        with runtime.starting(lean), quietly(), ThreadPoolExecutor(1) as beside:
            begun = beside.submit(begin)
            from tfrebuild.pipelines.runners.local import local_pipeline

            pipeline = local_pipeline(begun.result(), pool)
        pipeline.run()

    size = job.source.dataset.size
    pool.attend(run, lambda now: runtime.on_progress({"bytes_to_scan": size + now.get("bytes_inflated", 0), **now}))
    if pool.result is None:
        raise RebuildError("the job ended, and left no result.\nRun it again.")
    return pool.result


def _inflated(job: Job, pool: Pool, spill: str) -> Job:
    files = job.worth_inflating
    if not job.over or not files:
        return job
    # The copies may take a third of the disk's room, and never what the output is likely to need.
    free = shutil.disk_usage(spill).free
    inflater = Inflater(job.source.storage, spill, max(free * 2 // 3, 2 * job.source.unpacked_size()))
    shares = [{span.file: files[span.file] for span in unit.ranges if span.file in files} for unit in job.units]
    copied = dict(pool.map(inflater.inflate, filter(None, shares)))
    dataset = job.source.dataset
    now = [copied.get(number, file) for number, file in enumerate(dataset.files)]
    return job.over(replace(job.source, dataset=replace(dataset, files=now)))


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
