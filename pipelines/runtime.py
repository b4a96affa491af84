"""How a job is to run: Beam's options, the number of workers, and who hears of its progress."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.inputs.source import Source
from tfrebuild.pipelines.beam_options import DRY_RUN, ignored_options, separate_options
from tfrebuild.pipelines.beam_options import quietly as quietly
from tfrebuild.pipelines.machine import usable_cores
from tfrebuild.pipelines.runners.preflight import preflight
from tfrebuild.storage.held import HeldFolder
from tfrebuild.storage.local import Storage, is_url

_LOCAL_RUNNERS = ("direct", "fnapi", "switchingdirect", "bundlebaseddirect")


@dataclass
class Runtime:
    beam_options: Sequence[str] = ()
    workers: int | None = None
    wait: bool = True
    # Around loading Beam for a local run; it is told whether the run needs none of Beam's optional parts.
    starting: Callable[[bool], AbstractContextManager[None]] = lambda lean: nullcontext()
    on_progress: Callable[[Mapping[str, int]], None] = lambda counters: None
    on_notice: Callable[[str], None] = lambda text: print(text, file=sys.stderr)

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ConfigError("workers must be at least 1.")
        options, others = separate_options(self.beam_options)
        if others:
            raise ConfigError(f"unexpected argument: {others[0]}.")
        self.schemes: set[str] = set()  # of the URLs in the configs that were opened
        self.held: HeldFolder | None = None  # the data that was given in memory
        self.dry_run = DRY_RUN in options
        self.beam_options = [option for option in options if option != DRY_RUN]

    @cached_property
    def options(self) -> Any:
        with quietly():
            from apache_beam.options.pipeline_options import PipelineOptions

        return PipelineOptions(list(self.beam_options))

    @cached_property
    def given(self) -> dict[str, Any]:
        return self.options.get_all_options(drop_default=True) if self.beam_options else {}

    @property
    def runner(self) -> str:
        """`direct`, `dataflow`, `dask`, or another of Beam's."""
        name = str(self.given.get("runner") or "direct").rpartition(".")[2].lower().removesuffix("runner")
        return "direct" if name in _LOCAL_RUNNERS else name

    @property
    def local_workers(self) -> int:
        return self.workers or self.given.get("direct_num_workers") or usable_cores()

    @property
    def on_this_machine(self) -> bool:
        named = self.given.keys() & {"address", "scheduler_file"}
        return self.runner == "direct" or (self.runner == "dask" and not named)

    @property
    def most_workers(self) -> int | None:
        """None for a cluster whose size was not given."""
        if self.on_this_machine:
            return self.local_workers
        return self.given.get("max_num_workers") or self.workers or self.given.get("num_workers")

    def storage(self, paths: Iterable[object]) -> Storage:
        storage = self._storage_for(paths)
        storage.held = self.held
        if self._can_survey:
            from tfrebuild.pipelines.surveying import survey_on_workers

            storage.on_workers = partial(survey_on_workers, self, storage)
        return storage

    @property
    def _can_survey(self) -> bool:
        """Whether a job can run now, on other machines, and has a way to hand back its result."""
        has_way_back = self.runner == "dask" or self.given.keys() & {"temp_location", "staging_location"}
        only_writes_job = self.given.keys() & {"template_location", "output_executable_path"}
        return bool(has_way_back) and not self.on_this_machine and not only_writes_job

    def _storage_for(self, paths: Iterable[object]) -> Storage:
        """Local work needs no Beam to reach its files."""
        if self.runner == "direct" and not any(isinstance(path, str) and is_url(path) for path in paths):
            return Storage()
        with quietly():
            from tfrebuild.storage.remote import BeamStorage

        return BeamStorage(self.options, self.runner)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def open_source(
    config: Config,
    runtime: Runtime,
    *,
    strict: bool = True,
    lossy: bool = False,
    surveys: bool = True,
    reports_gaps: bool = False,
    keeps_values: bool = False,
    only_start: bool = False,
) -> Source:
    paths = _texts([config.resolved(), config.cache])
    locations = [runtime.given.get(name) or "" for name in ("temp_location", "staging_location")]
    schemes = {path.partition("://")[0] for path in (*paths, *locations) if is_url(path)}
    runtime.schemes |= schemes
    if runtime.runner == "dataflow":
        preflight(config, runtime.given)
    if ignored := ignored_options(runtime.beam_options, runtime.runner, schemes):
        runtime.on_notice(f"warning: {warnings.no_effect(ignored, runtime.runner)}")
    return Source.open(
        config,
        runtime.storage(paths),
        strict=strict,
        lossy=lossy,
        surveys=surveys,
        reports_gaps=reports_gaps,
        keeps_values=keeps_values,
        only_start=only_start,
    )
