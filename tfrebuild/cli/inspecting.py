"""The commands that only read: inspect, head, spec, init and schema."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import click

from tfrebuild.cli.common import (
    command,
    config_of_inputs,
    filter_option,
    json_option,
    page_options,
    print_json,
    require_page,
    running,
    split_option,
)
from tfrebuild.core import warnings


@command("INPUT...")
@json_option
@click.option(
    "--count",
    "counts",
    multiple=True,
    metavar="EXPRESSION",
    help="Count the records by this feature or expression. Can be repeated.",
)
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Read only N records, spread over the files.")
@split_option
@filter_option
@page_options("report.html")
def inspect(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    as_json: bool,
    counts: Sequence[str],
    sample: int | None,
    splits: Sequence[str],
    filter: str | None,
    html: Path | None,
    no_samples: bool,
) -> None:
    """Show files, records, the merged schema, and shards that differ."""
    from tfrebuild.display import inspection
    from tfrebuild.display.console import warn
    from tfrebuild.pipelines.inspect import inspect as inspect_dataset

    require_page(html)
    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides, splits=splits)
        inspected = inspect_dataset(config, runtime, counts, sample, filter, charted=bool(html) and not no_samples)
    if as_json:
        print_json(inspected.to_json())
        warn(inspected.warnings)
    else:
        inspection.show_inspection(inspected)
    if html:
        html.write_text(inspection.inspection_page(inspected, not no_samples), "utf-8", "backslashreplace")


@command("INPUT...")
@click.option(
    "-n", "count", type=click.IntRange(0), default=5, show_default=True, metavar="N", help="How many records."
)
@json_option
@split_option
@filter_option
def head(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    count: int,
    as_json: bool,
    splits: Sequence[str],
    filter: str | None,
) -> None:
    """Show the first records."""
    from tfrebuild.core.inspection.report.samples import as_json as plain
    from tfrebuild.core.inspection.report.samples import as_text, first_records
    from tfrebuild.display.console import say, short_path, warn
    from tfrebuild.pipelines.profile_request import compile_request
    from tfrebuild.pipelines.runtime import open_source
    from tfrebuild.pipelines.scanning import scan_dataset

    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides, splits=splits)
        # The types decide what passes a filter, and the start may hold too few records.
        source = open_source(config, runtime, strict=False, lossy=True, only_start=filter is None)
        if source.is_cut_short and sum(1 for _ in islice(first_records(source), count)) < count:
            source = open_source(config, runtime, strict=False, lossy=True)
        request = compile_request(config, source, lambda scan: scan_dataset(source, scan, runtime), filter)
        if source.is_cut_short:
            runtime.on_notice("The input is large, so these are the types of its first rows. `inspect` sees all.")
    warn(source.dataset.warnings)
    columns = config.columns
    shown = []
    for path, number, sample in islice(first_records(source, request), count):
        features = sample if isinstance(sample, dict) else {"(not an Example)": sample}
        features = {columns.rename.get(name, name): value for name, value in features.items() if columns.keeps(name)}
        if as_json:
            shown.append(json.dumps(plain(features)))
            continue
        say(f"{short_path(path)}, record {number}", "bold")
        width = min(40, max(map(len, features), default=0))
        for name, value in features.items():
            say(f"  {name:{width}}  {as_text(value)}")
    if as_json:
        click.echo("[\n" + ",\n".join(shown) + "\n]")


@command("INPUT...")
@click.option("--format", "notation", type=click.Choice(["python", "pbtxt"]), default="python", show_default=True)
def spec(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, notation: str) -> None:
    """Print a TensorFlow parsing spec, or a TensorFlow Metadata schema."""
    from tfrebuild.display.console import warn
    from tfrebuild.loaders.opened import settle_types
    from tfrebuild.loaders.spec_text import spec_module
    from tfrebuild.pipelines.runtime import open_source

    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides)
        renames = config.columns.rename
        if notation == "python":  # records are parsed by their own names, and renamed afterwards
            config = config.model_copy(update={"columns": config.columns.model_copy(update={"rename": {}})})
        # A spec parses the files as they are.
        source = open_source(config, runtime, strict=False).without_partitions(config, lambda _: True)
        typed = settle_types(config, source, runtime)
    warn(source.dataset.warnings)
    if notation == "pbtxt":
        from tfrebuild.core.outputs.tfmd import schema_text

        click.echo(schema_text(typed.fields), nl=False)
        return
    if widened := [
        f.name for f in typed.fields.fields if typed.schema.features and len(typed.schema.features[f.id].first) > 1
    ]:
        warn([warnings.spec_needs_widening(widened)])
    click.echo(spec_module(typed.fields, renames), nl=False)


@command("INPUT...")
@click.option("--key", metavar="FEATURE", help="Balance the records by this feature.")
def init(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, key: str | None) -> None:
    """Print a commented starter config that fits this data."""
    from tfrebuild.core.records.resolve import require_examples, require_names
    from tfrebuild.display.console import warn
    from tfrebuild.display.starter import starter_config
    from tfrebuild.pipelines.inspect import inspect as inspect_dataset

    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides)
        inspected = inspect_dataset(config, runtime)
    if inspected.source.dataset.unchosen_config:
        raise inspected.source.dataset.unchosen_config
    if key:
        require_examples(inspected.scan_stats.schema, inspected.source.paths, "to balance by")
        require_names(inspected.scan_stats.schema, [key], "--key")
    warn(inspected.source.dataset.warnings)
    click.echo(starter_config(inspected, config, key))


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from tfrebuild.core.config.json_schema import config_schema

    print_json(config_schema())


COMMANDS = [inspect, head, spec, init, schema]
