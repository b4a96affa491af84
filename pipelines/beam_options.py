"""Beam's options on our command line: which arguments they are, and which of them a run would ignore."""

import argparse
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from difflib import get_close_matches
from typing import Any, NoReturn

from tfrebuild.core.errors import ConfigError

DRY_RUN = "--dry_run=true"  # Beam's name for it. It means `plan`, and never reaches Beam
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

# Options are named by their flag, or by the class that Beam defines them in.
_ON_THIS_MACHINE = {
    "direct": ("--runner", "--direct_num_workers", "--direct_running_mode"),
    "dask": (
        "--runner",
        "--direct_num_workers",
        "--dask_client_",
        "--dask_connection_",
        "--dask_scheduler_file",
        "--dask_npartitions",
        "--temp_location",
    ),
}
_OF_STORAGE = {
    "s3": ("S3Options", "AwsOptions", "--requester_pays"),
    "gs": (
        "--project",
        "--no_auth",
        "--impersonate_service_account",
        "--gcs_custom_audit",
        "--gcp_oauth_scope",
        "--requester_pays",
    ),
}
_OF_ONE_RUNNER = {
    "dataflow": ("GoogleCloudOptions", "WorkerOptions"),
    "flink": (
        "FlinkRunnerOptions",
        "--flink_",
        "--number_of_execution_retries",
        "--execution_",
        "--use_data_stream_for_batch",
    ),
    "spark": ("SparkRunnerOptions", "--storage_level"),
    "prism": ("PrismRunnerOptions",),
    "kafkastreams": ("KafkaStreamsRunnerOptions",),
}
_NEVER_SUBMITTED = (
    "DirectOptions",
    "DaskOptions",
    "TestOptions",
    "TestDataflowOptions",
    "BigQueryOptions",
    "AzureOptions",
    "HadoopFileSystemOptions",
    "--no_wait_until_finish",
)
_OF_A_JOB_SERVER = ("JobServerOptions", "--job_endpoint", "--artifact_endpoint", "--job_server_timeout")
_OF_ANY_SUBMITTED = ("--temp_location", "--staging_location", "--job_name")


@contextmanager
def quietly() -> Iterator[None]:
    """Beam logs as it loads, which gives the root logger a handler for good if it has none."""
    root = logging.getLogger()
    handler = logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def load_beam(starting: Callable[[bool], AbstractContextManager[None]], lean: bool) -> None:
    """In a worker process that the run has started for itself, as quickly as the launcher would."""
    with starting(lean), quietly():
        import tfrebuild.pipelines.rebuild
        import tfrebuild.pipelines.runners.dask_graph  # noqa: F401


class _Parser(argparse.ArgumentParser):
    def add_value_provider_argument(self, *args: Any, **kwargs: Any) -> None:
        self.add_argument(*args, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}.")


def import_dask_runner() -> Any:
    try:
        import distributed  # noqa: F401
        from apache_beam.runners.dask.dask_runner import DaskRunner
    except ImportError:
        raise ConfigError("DaskRunner needs Dask.\nInstall tfrebuild with its `dask` extra.") from None
    return DaskRunner


def _parser(arguments: Sequence[str]) -> tuple[_Parser, dict[str, str]]:
    """With the name of the class that defines each flag."""
    with quietly():
        from apache_beam.options.pipeline_options import PipelineOptions

        import tfrebuild.pipelines.runners.engine_options
        import tfrebuild.storage.options  # noqa: F401

        if any("dask" in argument.lower() for argument in arguments):
            import_dask_runner()
    parser = _Parser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    classes = dict[str, str]()
    for kind in PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
        classes = dict.fromkeys(parser._option_string_actions, kind.__name__) | classes
    return parser, classes


def separate_options(arguments: Sequence[str], own_options: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    """Beam's options with their values, and the other arguments. An option that nobody knows is an error."""
    if not any(argument.startswith("-") for argument in arguments):
        return [], list(arguments)
    parser, flags = _parser(arguments)
    options = []
    others = []
    pending = list(arguments)
    while pending:
        argument = pending.pop(0)
        name, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            others.append(argument)
        elif name in ("--dry_run", "--dry-run"):
            if not equals and pending and pending[0].lower() in _TRUTHS:
                value = pending.pop(0)
            if _TRUTHS.get(value.lower(), True):
                options.append(DRY_RUN)
        elif action := parser._option_string_actions.get(name):
            options += [argument, *([pending.pop(0)] if not equals and action.nargs != 0 and pending else [])]
        else:
            raise ConfigError(f"no such option: {name}. {_hint(name, own_options, flags)}")
    parser.parse_args(options)
    return options, others


def _hint(name: str, own_options: Iterable[str], beam_flags: Collection[str]) -> str:
    """Ours come first. Dashes are left out of the comparison, or they would make all flags look alike."""
    ours = {flag.lstrip("-"): flag for flag in own_options if flag.startswith("--")}
    beams = {flag.lstrip("-"): flag for flag in beam_flags if flag != "--dry_run"}
    word = name.lstrip("-")
    close = [ours[each] for each in get_close_matches(word.replace("_", "-"), ours, 2)]
    close += [
        beams[each]
        for each in get_close_matches(word.replace("-", "_"), beams, 1 if close else 3, 0.8 if close else 0.6)
    ]
    return f"Did you mean {' or '.join(map(repr, close))}?" if close else "See --help."


def ignored_options(options: Sequence[str], runner: str, schemes: Collection[str]) -> list[str]:
    """The flags that can have no effect with this runner, and with paths that have these URL schemes."""
    classes = _parser(options)[1] if options else {}

    def among(flag: str, groups: Iterable[Sequence[str]]) -> bool:
        return any(flag.startswith(name) or classes[flag] == name for names in groups for name in names)

    def is_used(flag: str) -> bool:
        if among(flag, (names for scheme, names in _OF_STORAGE.items() if scheme in schemes)):
            return True
        if runner in _ON_THIS_MACHINE:
            return among(flag, [_ON_THIS_MACHINE[runner]])
        if among(flag, [_OF_ANY_SUBMITTED, _OF_ONE_RUNNER.get(runner, ())]):
            return True
        # A portable job server may be any runner but Dataflow.
        others = [_OF_ONE_RUNNER["dataflow"]] if runner == "portable" else _OF_ONE_RUNNER.values()
        unused = [_NEVER_SUBMITTED, *_OF_STORAGE.values(), *others]
        if runner == "dataflow":
            unused.append(_OF_A_JOB_SERVER)
        return not among(flag, unused)

    flags = dict.fromkeys(option.partition("=")[0] for option in options)
    return [flag for flag in flags if flag in classes and not is_used(flag)]
