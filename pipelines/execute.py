"""Opens a config's input, and runs steps on whichever runner was asked for."""

import tempfile
from contextlib import ExitStack
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.job import Job
from tfrebuild.core.steps.step import Step
from tfrebuild.pipelines.dataflow import preflight
from tfrebuild.pipelines.direct import run_direct
from tfrebuild.pipelines.importing import quietly
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.local import is_url


def _texts(value: Any) -> list[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for item in inner for text in _texts(item)]


def open_source(config: Config, runtime: Runtime, *, strict: bool = True, lossy: bool = False) -> Source:
    if runtime.runner == "dataflow":
        preflight(config, runtime)
    return Source.open(config, runtime.storage(_texts(config.resolved())), strict=strict, lossy=lossy)


def execute(job: Job, steps: list[Step], runtime: Runtime, staging: str | None = None) -> Any:
    """`staging` is the run's folder beside or inside its output, if it has one."""
    with ExitStack() as stack:
        shared = runtime.given.get("staging_location") or runtime.given.get("temp_location")
        if runtime.runner != "direct" and shared:
            scratch = f"{shared.rstrip('/')}/tfrebuild-{job.run_id}"
        elif staging and not is_url(staging):
            scratch = f"{staging}/spill"  # the output's disk is the one known to be large
        elif staging and runtime.runner != "direct":
            scratch = f"{staging}.job"
        else:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrebuild-", ignore_cleanup_errors=True))
        if runtime.runner == "direct":
            return run_direct(job, steps, runtime, scratch)
        with quietly():
            from tfrebuild.pipelines.distributed import run_distributed

        return run_distributed(job, steps, runtime, scratch)
