"""The commands that pass or fail a dataset: verify and diff."""

from collections.abc import Sequence
from pathlib import Path

import click

from tfrebuild.cli.common import command, config_of_inputs, json_option, page_options, print_json, require_page, running
from tfrebuild.core.errors import ConfigError


@command("INPUT...")
@json_option
@click.option("--schema", type=click.Path(), metavar="FILE", help="Hold every record against this schema.pbtxt.")
@click.option("--environment", metavar="NAME", help="Of that schema, such as SERVING.")
@click.option(
    "--disjoint", multiple=True, metavar="KEY", help="Fail if a value of this feature or expression is in two splits."
)
def verify(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    as_json: bool,
    schema: str | None,
    environment: str | None,
    disjoint: Sequence[str],
) -> int:
    """Check records, shards and types, a schema, or splits for leaks."""
    from tfrebuild.display.console import warn
    from tfrebuild.display.verdicts import show_verdict
    from tfrebuild.pipelines.verify import verify as verify_dataset

    if environment is not None and schema is None:
        raise ConfigError("--environment goes with --schema.")
    with running(arguments, workers) as (inputs, runtime):
        verdict = verify_dataset(config_of_inputs(inputs, overrides), runtime, schema, environment, disjoint)
    warn(verdict["warnings"])
    (print_json if as_json else show_verdict)(verdict)
    return 0 if verdict["ok"] else 1


@command("OLD NEW")
@json_option
@click.option("--key", metavar="FEATURE", help="Follow records by this feature or expression.")
@click.option("--rules", type=click.Path(), metavar="FILE", help="Say how far counts and features may move, in YAML.")
@page_options("diff.html")
def diff(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    as_json: bool,
    key: str | None,
    rules: str | None,
    html: Path | None,
    no_samples: bool,
) -> int:
    """Compare two datasets: features, counts, drift and records. Fails if features differ or drifted."""
    from tfrebuild.core.inspection.report.differences import difference_page
    from tfrebuild.display.console import warn
    from tfrebuild.display.verdicts import show_difference
    from tfrebuild.pipelines.diff import diff as diff_datasets

    require_page(html)
    with running(arguments, workers) as (inputs, runtime):
        if len(inputs) != 2:
            raise ConfigError(f"name two inputs, OLD and NEW, not {len(inputs)}.\nPut a glob in quotes.")
        old, new = (config_of_inputs([each], overrides) for each in inputs)
        difference = diff_datasets(old, new, runtime, key, rules)
    found = difference.to_json()
    warn(difference.warnings)
    if as_json:
        print_json(found)
    else:
        show_difference(difference)
    if html:
        html.write_text(difference_page(difference, not no_samples), "utf-8", "backslashreplace")
    return 0 if found["ok"] else 1


COMMANDS = [verify, diff]
