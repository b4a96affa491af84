"""What comes before and after the rebuild's pipeline: checks, the lock, and cleaning up. It needs no Beam."""

import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.config.base import Function
from tfrebuild.core.config.model import Config
from tfrebuild.core.inputs.manifest import MANIFEST, Manifest, identity, read_manifest
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.outputs.destination import Destination, locked, require_apart
from tfrebuild.core.outputs.staleness import what_changed
from tfrebuild.core.plan.moving_rows import for_probe, with_rows
from tfrebuild.core.plan.prepare import compile_steps, fingerprints
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.report.idle_workers import too_few_shards
from tfrebuild.core.rules.probe import Probe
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
    """Finds every mistake that can be found without a pass over the data."""
    assert config.input is not None and config.output is not None
    source = with_rows(config, source)
    probe, tuning = Probe(for_probe(source)), choose_tuning(config, source, runtime)
    steps = compile_steps(config, source, probe, tuning)
    scan = steps.scan
    read = [*(file.path for file in source.dataset.files), *fingerprints(config, source.storage)]
    read += [path for other in steps.other_inputs for path in other.source.paths]
    require_apart(config, source, read)

    calls_user = any(isinstance(rule, Function) for _, rule in config.rules())
    compressed = worth_inflating(source, probe, runtime, read_twice=destination is not None)

    def over(source: Source) -> Job:
        return tuned(source, choose_tuning(config, source, runtime))

    def tuned(source: Source, tuning: Tuning) -> Job:
        units = source.units(tuning.bytes_per_unit(probe))

        def graph(pipeline: Any) -> Any:
            from tfrebuild.pipelines.rebuild import rebuild_graph
            from tfrebuild.transforms.context import BuildContext

            context = BuildContext(config, source, probe, tuning, units, scan.rules)
            context = replace(context, computing=scan.computing, excluded_tables=scan.excluded_tables)
            return rebuild_graph(pipeline, context, steps, destination)

        return Job(graph, source, None if steps.sample else scan, units, destination, calls_user, compressed, over)

    return tuned(source, tuning)


def plan(config: Config, runtime: Runtime) -> Manifest | None:
    return _planned(config, open_source(config, runtime), runtime)


def _planned(config: Config, source: Source, runtime: Runtime) -> Manifest | None:
    planned = execute(rebuild_job(config, source, runtime, None), runtime)
    if planned is None:
        return None
    manifest: Manifest = planned.manifest
    assert config.output is not None
    return {
        **manifest,
        "warnings": [*manifest["warnings"], *too_few_shards(manifest, config.output, runtime.most_workers)],
    }


def rebuild(config: Config, runtime: Runtime, overwrite: bool = False, if_changed: bool = False) -> Outcome:
    assert config.output is not None
    source, output = open_source(config, runtime), config.output.path
    if if_changed:
        now = identity(config, source.dataset, fingerprints(config, source.storage))
        if not (changes := what_changed(source.storage, output, now)):
            return Outcome(read_manifest(source.storage, output), up_to_date=True)
        runtime.on_notice(f"{'Would rebuild' if runtime.dry_run else 'Rebuilding'}, because {'; '.join(changes)}.")
    if runtime.dry_run:
        return Outcome(_planned(config, source, runtime), planned=True)
    destination = Destination(source.storage, output, overwrite or if_changed)
    job, folder = rebuild_job(config, source, runtime, destination), _current_folder_within(output)
    try:
        return Outcome(_run(job, destination, runtime))
    finally:
        if folder and _current_folder_within(output) != folder:
            with suppress(OSError):
                os.chdir(folder)
            runtime.on_notice("The current folder was replaced by the new dataset: run `cd .` to see it.")


def _current_folder_within(output: str) -> str | None:
    with suppress(FileNotFoundError):
        return os.getcwd() if is_within(os.getcwd(), real(output)) else None
    return None


def _run(job: Job, destination: Destination, runtime: Runtime) -> Manifest | None:
    storage, output, manifest = destination.storage, destination.path, f"{destination.path}/{MANIFEST}"
    before = storage.stat(manifest)
    try:
        with nullcontext() if destination.in_bucket else locked(output):
            destination.require_replaceable()
            # A submitted job writes as its workers, who may have rights that the launcher lacks.
            if destination.in_bucket and runtime.runner in ("direct", "dask"):
                destination.require_writable()
            before = storage.stat(manifest)
            try:
                committed = execute(job, runtime)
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
    return None if committed is None else committed.manifest
