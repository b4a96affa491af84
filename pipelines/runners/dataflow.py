"""Dataflow: what to send along, and following the job."""

import threading
from contextlib import suppress
from typing import Any

from apache_beam.options.pipeline_options import AwsOptions, GoogleCloudOptions, S3Options, WorkerOptions

from tfrebuild.core.errors import RebuildError
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runners.worker_package import send_package
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.options import secrets_in

_POLL_SECONDS = 10


class LostContact(RebuildError):
    """The job may still need its files."""


def adapt_options(options: Any, job: Job, runtime: Runtime, folder: str) -> None:
    """Adds what the job needs, with its package in `folder`, and takes out what it must not show."""
    given = runtime.given
    cloud = options.view_as(GoogleCloudOptions)
    cloud.job_name = cloud.job_name or f"tfrebuild-{job.id[:12]}"
    options.view_as(WorkerOptions).max_num_workers = given.get("max_num_workers") or runtime.workers
    for name in secrets_in(given):  # Dataflow shows every option to whoever may see the job
        setattr(options.view_as(S3Options if name.startswith("s3_") else AwsOptions), name, None)
    if not given.get("sdk_container_image"):  # An image has tfrebuild.
        send_package(options, runtime, folder)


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
