"""The rebuild, and its plan."""

import uuid
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from tfrebuild.core.config.model import Config
from tfrebuild.core.inputs.manifest import Manifest, identity, read_manifest
from tfrebuild.core.job import Job, fingerprints, prepare
from tfrebuild.core.outputs.commit import discard, staging_folder
from tfrebuild.core.outputs.destination import locked, require_apart, require_replaceable
from tfrebuild.core.outputs.staleness import what_changed
from tfrebuild.core.steps.chain import rebuild_steps
from tfrebuild.pipelines.execute import execute, open_source
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.pipelines.tuning import choose_tuning
from tfrebuild.storage.local import is_url


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest | None  # None if the job was submitted and not waited for
    up_to_date: bool = False


def plan(config: Config, runtime: Runtime) -> Manifest | None:
    source = open_source(config, runtime)
    job = replace(prepare(config, source, choose_tuning(config, source, runtime)), run_id=uuid.uuid4().hex)
    require_apart(job)
    manifest: Manifest | None = execute(job, rebuild_steps(job, write_shards=False), runtime)
    return manifest


def rebuild(config: Config, runtime: Runtime, overwrite: bool = False, if_changed: bool = False) -> Outcome:
    assert config.output is not None
    source, output = open_source(config, runtime), config.output.path
    if if_changed:
        changes = what_changed(
            source.storage, output, identity(config, source.dataset, fingerprints(config, source.storage))
        )
        if not changes:
            return Outcome(read_manifest(source.storage, output), up_to_date=True)
        runtime.on_notice(f"Rebuilding, because {'; '.join(changes)}.")
    job = prepare(config, source, choose_tuning(config, source, runtime))
    job = replace(job, run_id=uuid.uuid4().hex, overwrite=overwrite or if_changed)
    require_apart(job)
    with nullcontext() if is_url(output) else locked(output):
        require_replaceable(source.storage, output, job.overwrite)
        return Outcome(_run(job, runtime))


def _run(job: Job, runtime: Runtime) -> Manifest | None:
    try:
        manifest: Manifest | None = execute(job, rebuild_steps(job), runtime, staging_folder(job))
    except BaseException:
        if runtime.runner == "direct":  # any other job may still be running
            with suppress(OSError):
                discard(job)
        raise
    return manifest
