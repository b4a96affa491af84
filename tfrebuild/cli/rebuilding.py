"""The commands that rebuild: plan, run and convert."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tfrebuild.cli.common import (
    command,
    config_of_inputs,
    filter_option,
    json_option,
    named_config,
    overwrite_option,
    print_json,
    running,
    split_option,
)
from tfrebuild.core.config.formats import CODECS, DEFAULT_FORMAT
from tfrebuild.core.errors import ConfigError

if TYPE_CHECKING:
    from tfrebuild.pipelines.launch import Outcome

_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would be done, as `plan` does, and write nothing."
)


def _conclude(outcome: "Outcome") -> None:
    from tfrebuild.display.console import say, short_path
    from tfrebuild.display.summary import show_summary

    if outcome.manifest and outcome.up_to_date:
        say(f"{short_path(outcome.manifest['config']['output']['path'])} is up to date")
    elif outcome.manifest:
        show_summary(outcome.manifest, planned=outcome.planned)


@command("CONFIG")
@json_option
def plan(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, as_json: bool) -> None:
    """Show what `run` would do, per split and key, and write nothing."""
    from tfrebuild.display.console import warn
    from tfrebuild.display.summary import show_summary
    from tfrebuild.pipelines import launch

    with running(arguments, workers) as (operands, runtime):
        manifest = launch.plan(named_config(operands, overrides, runtime), runtime)
    if manifest and as_json:
        print_json(manifest)
        warn(manifest["warnings"])
    elif manifest:
        show_summary(manifest, planned=True)


@command("CONFIG")
@overwrite_option
@_dry_run_option
@click.option("--if-changed", is_flag=True, help="Do nothing if the output is up to date, and replace it otherwise.")
@click.option("--clean-cache", is_flag=True, help="Remove the parts in `cache` that this run did not use.")
@click.option("--no-wait", is_flag=True, help="On Dataflow, return as soon as the job is submitted.")
def run(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    overwrite: bool,
    if_changed: bool,
    clean_cache: bool,
    no_wait: bool,
    dry_run: bool,
) -> None:
    """Rebuild a dataset as CONFIG says."""
    from tfrebuild.pipelines import launch

    flags = ["--dry_run=true"] if dry_run else []
    with running([*arguments, *flags], workers, wait=not no_wait) as (operands, runtime):
        outcome = launch.rebuild(
            named_config(operands, overrides, runtime), runtime, overwrite, if_changed, clean_cache
        )
    _conclude(outcome)


@command("INPUT...")
@click.option("--to", required=True, metavar="PATH", help="The folder to write.")
@click.option("--format", "file_format", type=click.Choice(list(CODECS)), default=DEFAULT_FORMAT, show_default=True)
@split_option
@filter_option
@overwrite_option
@_dry_run_option
def convert(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    to: str,
    file_format: str,
    splits: Sequence[str],
    filter: str | None,
    overwrite: bool,
    dry_run: bool,
) -> None:
    """Rewrite a dataset with the same records, splits and order."""
    from tfrebuild.pipelines import launch

    flags = ["--dry_run=true"] if dry_run else []
    with running([*arguments, *flags], workers) as (inputs, runtime):
        if filter is not None:
            if not filter or any(override.startswith("filter") for override in overrides):
                raise ConfigError("give one filter: an expression, with --filter or with --set.")
            overrides = [*overrides, f"filter={json.dumps(filter, ensure_ascii=False)}"]
        config = config_of_inputs(inputs, overrides, {"path": to, "format": file_format, "shuffle": False}, splits)
        outcome = launch.rebuild(config, runtime, overwrite)
    _conclude(outcome)


COMMANDS = [plan, run, convert]
