"""Dataflow: what to send along, and following the job."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfrebuild.core.errors import RebuildError
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.worker_package import build_sdist
from tfrebuild.pipelines.runtime import Runtime

_POLL_SECONDS = 10


class LostContact(RebuildError):
    """The job may still need its files."""


@contextmanager
def submission_options(job: Job, runtime: Runtime) -> Iterator[list[str]]:
    given = runtime.given
    options = [] if given.get("job_name") else [f"--job_name=tfrebuild-{job.id[:12]}"]
    if runtime.workers and not given.get("max_num_workers"):
        options.append(f"--max_num_workers={runtime.workers}")
    if given.get("sdk_container_image"):
        yield options  # the image has tfrebuild
        return
    with tempfile.TemporaryDirectory() as folder:
        needs_aws = any(
            path.startswith("s3://") for path in [*job.source.paths, job.destination.path if job.destination else ""]
        )
        yield [*options, f"--extra_package={build_sdist(folder, needs_aws)}"]


def follow(result: Any, job: Job, runtime: Runtime) -> bool:
    """Returns whether the job ran to its end."""
    given = runtime.given
    if given.get("template_location"):
        runtime.on_notice(f"The job was written to {given['template_location']}, and not started.")
        return False
    link = (
        f"https://console.cloud.google.com/dataflow/jobs/{given['region']}/{result.job_id()}?project={given['project']}"
    )
    runtime.on_notice(
        f"Dataflow job: {link}\nIt finishes without this machine; stopping this command does not stop it."
    )
    if not runtime.wait:
        return False
    errors: list[Exception] = []

    def wait() -> None:
        try:
            result.wait_until_finish()
        except Exception as error:
            errors.append(error)

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    shown: dict[str, int] = {}
    while True:
        waiter.join(_POLL_SECONDS)
        if (counters := _counters(result)) != shown:
            shown = counters
            runtime.on_notice(_progress_line(counters, job))
        if not waiter.is_alive():
            break
    if errors and not _has_ended(result):
        raise LostContact(f"lost contact with the job, which may still be running ({errors[0]}).\nSee {link}")
    if errors:
        raise errors[0]
    if result.state != "DONE":
        raise RebuildError(f"it ended in the state {result.state}. See {link}")
    return True


def _has_ended(result: Any) -> bool:
    with suppress(Exception):
        return bool(result.is_in_terminal_state())
    return False


def _counters(result: Any) -> dict[str, int]:
    totals: dict[str, int] = {}
    with suppress(Exception):  # progress is a courtesy, and the next poll may work
        for counter in result.metrics().query()["counters"]:
            if counter.key.metric.namespace == "tfrebuild":
                name = counter.key.metric.name
                totals[name] = totals.get(name, 0) + (counter.result or 0)
    return totals


def _progress_line(counters: dict[str, int], job: Job) -> str:
    scanned = min(1, counters.get("bytes_surveyed", 0) / max(1, job.source.dataset.size))
    line = f"scanned {scanned:.0%} ({counters.get('records_read', 0):,} records)"
    if planned := counters.get("bytes_planned"):
        written = counters.get("bytes_written", 0) / planned
        line += f", written {written:.0%} ({counters.get('records_written', 0):,} records)"
    return line
