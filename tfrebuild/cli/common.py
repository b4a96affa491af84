"""What the commands share: `--set`, `--workers`, and passing other options on to Beam."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfrebuild.cli.startup import starting_quickly
from tfrebuild.core import warnings
from tfrebuild.core.errors import ConfigError

if TYPE_CHECKING:
    from tfrebuild.core.config.model import Config
    from tfrebuild.pipelines.runtime import Runtime

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an earlier rebuild, once the new one is whole."
)
split_option = click.option(
    "--split", "splits", multiple=True, metavar="NAME", help="Only this split. Can be repeated."
)
filter_option = click.option("--filter", metavar="EXPRESSION", help="Only the records for which this holds.")


def page_options(default: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    path = click.Path(dir_okay=False, path_type=Path)
    html = click.option("--html", type=path, is_flag=False, flag_value=default, help="Also write a page.")
    bare = click.option("--no-samples", is_flag=True, help="Leave records and their values out of the page.")
    return lambda function: html(bare(function))


def require_page(html: Path | None) -> None:
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--html {html}: the page's name must end in .html, so that no data file is replaced.")
    if html and (page := html.resolve()).name == "report.html" and page.with_name("manifest.json").exists():
        raise ConfigError(
            f"--html would replace {page}, a rebuilt dataset's own report.\nName another page: --html inspect.html"
        )


def _complete_path(context: click.Context, parameter: click.Parameter, word: str) -> list[Any]:
    return click.Path().shell_complete(context, parameter, word)


def command(operands: str) -> Callable[[Callable[..., Any]], click.Command]:
    def decorate(function: Callable[..., Any]) -> click.Command:
        function = click.option("--workers", type=click.IntRange(1), metavar="N", help="Default: all cores.")(function)
        function = click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Set a config key.")(
            function
        )
        function = click.argument(
            "arguments", nargs=-1, type=click.UNPROCESSED, metavar=operands, shell_complete=_complete_path
        )(function)
        epilog = "Every other option goes to Apache Beam, such as --runner, --project, --region or --s3_endpoint_url."
        return click.command(context_settings={"ignore_unknown_options": True}, epilog=epilog)(function)

    return decorate


@contextmanager
def running(arguments: Sequence[str], workers: int | None, wait: bool = True) -> Iterator[tuple[list[str], "Runtime"]]:
    """The operands, and a runtime that shows its progress until the block ends."""
    from tfrebuild.core.inspection.report.phrases import printable
    from tfrebuild.display.progress import progress_bars
    from tfrebuild.pipelines.beam_options import separate_options
    from tfrebuild.pipelines.runtime import Runtime

    def notice(text: str) -> None:
        print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr)

    command_options = [name for parameter in click.get_current_context().command.params for name in parameter.opts]
    beam_options, operands = separate_options(arguments, command_options)
    with progress_bars() as on_progress:
        yield (
            operands,
            Runtime(beam_options, workers, wait, starting=starting_quickly, on_progress=on_progress, on_notice=notice),
        )


def named_config(operands: list[str], overrides: Sequence[str], runtime: "Runtime") -> "Config":
    from tfrebuild.core.config.load import load_config

    if len(operands) != 1:
        raise ConfigError("name exactly one CONFIG.\n`tfrebuild init INPUT > config.yaml` writes one to start from.")
    return load_config(operands[0], overrides, storage=runtime.storage(operands))


def config_of_inputs(
    inputs: list[str], overrides: Sequence[str], output: dict[str, Any] | None = None, splits: Sequence[str] = ()
) -> "Config":
    from tfrebuild.core.config.load import load_config

    if not inputs:
        raise ConfigError("name at least one INPUT: a file, a folder, a glob or name@N.")
    config = load_config({"input": inputs, "output": output}, overrides, needs=["input"])
    if splits and config.input:
        config = config.model_copy(update={"input": config.input.model_copy(update={"only": list(splits)})})
    unused = list(dict.fromkeys(step.name for step in config.steps))
    if config.output:
        unused.append("output")
    if unused and output is None:
        print(f"warning: {warnings.steps_unused(unused)}", file=sys.stderr)
    return config


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=1))
