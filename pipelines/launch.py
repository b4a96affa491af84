"""What comes before and after the rebuild's pipeline: checks, the lock, and cleaning up. It needs no Beam."""

import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.compiler import fingerprints
from tfrebuild.core.engine.parts.leases import Leases
from tfrebuild.core.engine.passes.step import Select
from tfrebuild.core.errors import ConfigError, RebuildError, counted
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import MANIFEST, Manifest, identity, read_manifest
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.report.idle_workers import too_few_shards
from tfrebuild.core.outputs.destination import Destination, locked, require_apart
from tfrebuild.core.outputs.staleness import what_changed
from tfrebuild.core.plan.preparing import Compiled, compile_config
from tfrebuild.pipelines.runners.execute import execute
from tfrebuild.pipelines.runners.job import Job
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.tuning import choose_tuning, worth_inflating
from tfrebuild.storage.local import is_within, real


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest | None  # None if the job was submitted and not waited for
    up_to_date: bool = False
    planned: bool = False  # a dry run, which wrote nothing


def rebuild_job(config: Config, source: Source, runtime: Runtime, destination: Destination | None) -> Job:
    def graph(pipeline: Any, context: Any) -> Any:
        from tfrebuild.pipelines.rebuild import rebuild_graph

        return rebuild_graph(pipeline, context, destination)

    return job_of(config, compile_config(config, source), runtime, destination, graph, destination is not None)


def job_of(
    config: Config,
    compiled: Compiled,
    runtime: Runtime,
    destination: Destination | None,
    graph_of: Callable[[Any, Any], Any],
    reads_twice: bool,
) -> Job:
    """Finds every mistake that can be found without a pass over the data. `graph_of` takes the `BuildContext` too."""
    assert config.input is not None and config.output is not None
    source = compiled.source
    probe = compiled.probe
    program = compiled.program
    read = [*(file.path for file in source.dataset.files), *fingerprints(config, source.storage)]
    read += [path for other in compiled.other_inputs.values() for path in other.source.paths]
    require_apart(config, source, read, program.splits)
    for step in program.steps:
        if isinstance(step, Select):
            keys = probe.estimated_records() * program.keys_per_record(step)
            if text := step.notice(keys):
                runtime.on_notice(text)
    calls_user = bool(program.scan.steps.functions)
    sources = (function.source for function in program.scan.after.functions.values())
    user_needs_beam = any(source is None or "apache_beam" in source for source in sources)
    compressed = worth_inflating(source, probe, runtime, read_twice=reads_twice or len(program.passes) > 1)
    parts_folder = config.cache or (destination.parts_folder if destination else None)

    def over(source: Source) -> Job:
        tuning = choose_tuning(config, source, runtime, program)
        units = source.units(tuning.bytes_per_unit(probe))

        def graph(pipeline: Any) -> Any:
            from tfrebuild.transforms.context import BuildContext

            return graph_of(pipeline, BuildContext(config, source, probe, tuning, units, compiled, parts_folder))

        return Job(graph, source, compiled.scan, units, destination, calls_user, compressed, over, user_needs_beam)

    return over(source)


def tell_of_parts(parts: Counter[str], runtime: Runtime) -> None:
    if parts["reused"]:
        runtime.on_notice(
            f"Reused {parts['reused']:,} of {counted(parts['reused'] + parts['made'], 'part')} from an earlier run."
        )
    if parts["removed"]:
        runtime.on_notice(f"Removed {counted(parts['removed'], 'unused part')} from the cache.")
    if parts["shared"]:
        runtime.on_notice("The cache was not cleaned, because another run is using it. Its `.leases` folder has which.")


def execute_job(job: Job, cache: str | None, runtime: Runtime) -> Any:
    """Holds the cache meanwhile, so that no other run cleans it."""
    if not cache:
        return execute(job, runtime)
    leases = Leases(job.source.storage, cache)
    run = job.destination.run_id if job.destination else uuid.uuid4().hex
    with leases.using(run, outlives_process=runtime.runner not in ("direct", "dask")):
        try:
            result = execute(job, runtime)
        except RebuildError:  # unlike an interruption, it shows that the job has ended or never began
            leases.release(run)
            raise
    if result is not None:
        leases.release(run)
    return result


@contextmanager
def no_quiet_exit() -> Iterator[None]:
    """A function of the user's may run in this process. If it ends the process, the status must not say success."""
    real_exit = os._exit
    process = os.getpid()

    def exit_as_failed(status: int) -> NoReturn:
        if status == 0 and os.getpid() == process and os._exit is exit_as_failed:
            os.write(2, b"error: os._exit(0) ended the run before its end.\nTake that call out of your function.\n")
            status = 1
        real_exit(status)

    os._exit = exit_as_failed
    try:
        yield
    finally:
        os._exit = real_exit


@no_quiet_exit()
def plan(config: Config, runtime: Runtime) -> Manifest | None:
    return _planned(config, open_source(config, runtime), runtime)


def _planned(config: Config, source: Source, runtime: Runtime) -> Manifest | None:
    planned = execute_job(rebuild_job(config, source, runtime, None), config.cache, runtime)
    if planned is None:
        return None
    tell_of_parts(planned.parts, runtime)
    manifest: Manifest = planned.manifest
    assert config.output is not None
    return {
        **manifest,
        "warnings": [*manifest["warnings"], *too_few_shards(manifest, config.output, runtime.most_workers)],
    }


@no_quiet_exit()
def rebuild(
    config: Config, runtime: Runtime, overwrite: bool = False, if_changed: bool = False, clean_cache: bool = False
) -> Outcome:
    assert config.output is not None
    if clean_cache and not config.cache:
        raise ConfigError("--clean-cache goes with a config that has `cache`.")
    source = open_source(config, runtime, surveys=not if_changed)
    output = config.output.path
    if if_changed:
        now = identity(config, source.dataset, fingerprints(config, source.storage))
        if not (changes := what_changed(source.storage, output, now, config)):
            return Outcome(read_manifest(source.storage, output), up_to_date=True)
        runtime.on_notice(f"{'Would rebuild' if runtime.dry_run else 'Rebuilding'}, because {'; '.join(changes)}.")
        if any(format_named(name).is_raw for name in source.dataset.by_format()):
            source = Source.open(config, source.storage)
    if runtime.dry_run:
        return Outcome(_planned(config, source, runtime), planned=True)
    destination = Destination(source.storage, output, overwrite or if_changed, clean_cache)
    job = rebuild_job(config, source, runtime, destination)
    folder = _current_folder_within(output)
    try:
        return Outcome(_run(job, destination, config.cache, runtime))
    finally:
        if folder and _current_folder_within(output) != folder:
            with suppress(OSError):
                os.chdir(folder)
            runtime.on_notice("The current folder was replaced by the new dataset: run `cd .` to see it.")


def _current_folder_within(output: str) -> str | None:
    with suppress(FileNotFoundError):
        return os.getcwd() if is_within(os.getcwd(), real(output)) else None
    return None


def _run(job: Job, destination: Destination, cache: str | None, runtime: Runtime) -> Manifest | None:
    storage = destination.storage
    output = destination.path
    manifest = f"{destination.path}/{MANIFEST}"
    before = storage.stat(manifest)
    try:
        with nullcontext() if destination.in_bucket else locked(output):
            destination.require_replaceable()
            # A submitted job writes as its workers, who may have rights that the launcher lacks.
            if destination.in_bucket and runtime.runner in ("direct", "dask"):
                destination.require_writable()
            before = storage.stat(manifest)
            try:
                committed = execute_job(job, cache, runtime)
            except BaseException:
                if runtime.runner == "direct":  # any other job may still be running
                    with suppress(OSError):
                        destination.discard()
                raise
    except KeyboardInterrupt:
        if runtime.runner != "direct" or storage.stat(manifest) in (before, None):
            raise
        runtime.on_notice("The interruption came too late: the dataset was already published.")
        return read_manifest(storage, output)
    if committed is None:
        return None
    tell_of_parts(committed.parts, runtime)
    return cast(Manifest, committed.manifest)
