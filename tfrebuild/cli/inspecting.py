"""The commands that only read: inspect, head, spec, verify and init."""

import json
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import click

from tfrebuild.cli.common import command, config_of_inputs, json_option, print_json, running
from tfrebuild.core.errors import ConfigError


@command("INPUT...")
@json_option
@click.option("--count", metavar="FEATURE", help="Draw a histogram of this feature.")
@click.option("--sample", type=click.IntRange(1), metavar="N", help="Read only N records, spread over the files.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    is_flag=False,
    flag_value="report.html",
    help="Also write a page.",
)
@click.option("--no-samples", is_flag=True, help="Leave records and their values out of the page.")
def inspect(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    as_json: bool,
    count: str | None,
    sample: int | None,
    html: Path | None,
    no_samples: bool,
) -> None:
    """Show files, records, the merged schema, and shards that differ."""
    from tfrebuild.display import inspection
    from tfrebuild.display.console import warn
    from tfrebuild.pipelines.inspect import inspect as inspect_dataset

    if html and html.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--html {html}: the page's name must end in .html, so that no data file is replaced.")
    if html and (page := html.resolve()).name == "report.html" and page.with_name("manifest.json").exists():
        raise ConfigError(
            f"--html would replace {page}, a rebuilt dataset's own report.\nName another page: --html inspect.html"
        )
    with running(arguments, workers) as (inputs, runtime):
        inspected = inspect_dataset(config_of_inputs(inputs, overrides), runtime, count, sample)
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
def head(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, count: int, as_json: bool) -> None:
    """Show the first records."""
    from tfrebuild.core.report.samples import as_json as plain
    from tfrebuild.core.report.samples import as_text, first_records
    from tfrebuild.display.console import say, short_path, warn
    from tfrebuild.pipelines.runtime import open_source

    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides)
        source = open_source(config, runtime, strict=False, lossy=True)
    warn(source.dataset.warnings)
    columns, shown = config.columns, []
    for path, number, sample in islice(first_records(source), count):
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
        source = open_source(config, runtime, strict=False)
        typed = settle_types(config, source, runtime)
    warn(source.dataset.warnings)
    if notation == "pbtxt":
        from tfrebuild.core.outputs.tfmd import schema_text

        click.echo(schema_text(typed.fields), nl=False)
        return
    if widened := [
        f.name for f in typed.fields.fields if typed.schema.features and len(typed.schema.features[f.id].first) > 1
    ]:
        warn(
            [
                f"this spec fits {', '.join(widened)} once widened: "
                "tfrebuild convert INPUT --to PATH --set schema.on_conflict=widen"
            ]
        )
    click.echo(spec_module(typed.fields, renames), nl=False)


@command("INPUT...")
@json_option
def verify(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, as_json: bool) -> int:
    """Check every checksum and record, and a rebuilt dataset's manifest."""
    from tfrebuild.core.report.phrases import damage_line
    from tfrebuild.display.console import plural, say, warn
    from tfrebuild.pipelines.verify import verify as verify_dataset

    with running(arguments, workers) as (inputs, runtime):
        verdict = verify_dataset(config_of_inputs(inputs, overrides), runtime)
    warn(verdict["warnings"])
    if as_json:
        print_json(verdict)
    else:
        for span in verdict["damage"]:
            say(f"{span['path']}: {span['cause']}" if span["offset"] is None else damage_line(span))
        intact = f"{plural(verdict['records'], 'intact record')} in {plural(verdict['files'], 'file')}"
        say(
            f"ok: {intact}" if verdict["ok"] else f"DAMAGED in {plural(len(verdict['damage']), 'place')}; {intact}",
            "bold",
        )
        if not verdict["ok"]:
            say(
                "Restore the files, or keep every intact record: "
                "tfrebuild convert INPUT --to PATH --set input.on_damage=skip"
            )
    return 0 if verdict["ok"] else 1


@command("INPUT...")
@click.option("--key", metavar="FEATURE", help="Balance the records by this feature.")
def init(arguments: Sequence[str], overrides: Sequence[str], workers: int | None, key: str | None) -> None:
    """Print a commented starter config that fits this data."""
    from tfrebuild.core.schema.resolve import require_examples, require_names
    from tfrebuild.display.console import warn
    from tfrebuild.display.starter import starter_config
    from tfrebuild.pipelines.inspect import inspect as inspect_dataset

    with running(arguments, workers) as (inputs, runtime):
        config = config_of_inputs(inputs, overrides)
        inspected = inspect_dataset(config, runtime)
    if inspected.source.dataset.unchosen_config:
        raise inspected.source.dataset.unchosen_config
    if key:
        require_examples(inspected.findings.schema, inspected.source.paths, "to balance by")
        require_names(inspected.findings.schema, [key], "--key")
    warn(inspected.source.dataset.warnings)
    click.echo(starter_config(inspected, config, key))


COMMANDS = [inspect, head, spec, verify, init]
