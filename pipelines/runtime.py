"""How a job is to run: Beam's options, the number of workers, and who hears of its progress."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.inputs.source import Source
from tfrebuild.pipelines.runners.preflight import preflight
from tfrebuild.storage.local import Storage, is_url

_LOCAL_RUNNERS = ("direct", "fnapi", "switchingdirect", "bundlebaseddirect")


@contextmanager
def quietly() -> Iterator[None]:
    """Beam logs as it loads, which gives the root logger a handler for good if it has none."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


class _Parser(argparse.ArgumentParser):
    def add_value_provider_argument(self, *args: Any, **kwargs: Any) -> None:
        self.add_argument(*args, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}.")


def separate_options(arguments: Sequence[str], own_options: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    """Beam's options with their values, and the other arguments. An option that nobody knows is an error."""
    if not any(argument.startswith("-") for argument in arguments):
        return [], list(arguments)
    with quietly():
        from apache_beam.options.pipeline_options import PipelineOptions

        if any("dask" in argument.lower() for argument in arguments):
            import_dask_runner()
    parser = _Parser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for kind in PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
    options, others, pending = [], [], list(arguments)
    while pending:
        argument = pending.pop(0)
        name, equals, _ = argument.partition("=")
        if not argument.startswith("-"):
            others.append(argument)
        elif action := parser._option_string_actions.get(name):
            options += [argument, *([pending.pop(0)] if not equals and action.nargs != 0 and pending else [])]
        else:
            hint = nearest(name, [*own_options, *parser._option_string_actions])
            raise ConfigError(f"no such option: {name}. {hint if hint.endswith('?') else 'See --help.'}")
    parser.parse_args(options)
    return options, others


def import_dask_runner() -> Any:
    try:
        import distributed  # noqa: F401
        from apache_beam.runners.dask.dask_runner import DaskRunner
    except ImportError:
        raise ConfigError("DaskRunner needs Dask.\nInstall tfrebuild with its `dask` extra.") from None
    return DaskRunner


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
        if others := separate_options(self.beam_options)[1]:
            raise ConfigError(f"unexpected argument: {others[0]}.")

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
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.workers or self.given.get("direct_num_workers") or cores

    def storage(self, paths: Iterable[object]) -> Storage:
        """Local work needs no Beam to reach its files."""
        if self.runner == "direct" and not any(isinstance(path, str) and is_url(path) for path in paths):
            return Storage()
        with quietly():
            from tfrebuild.storage.remote import BeamStorage

        return BeamStorage(self.options)


def _texts(value: Any) -> list[str]:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for item in inner for text in _texts(item)]


def open_source(config: Config, runtime: Runtime, *, strict: bool = True, lossy: bool = False) -> Source:
    if runtime.runner == "dataflow":
        preflight(config, runtime.given)
    return Source.open(config, runtime.storage(_texts(config.resolved())), strict=strict, lossy=lossy)
