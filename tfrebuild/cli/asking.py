"""The command that says what becomes of records: why."""

from collections.abc import Sequence

import click

from tfrebuild.cli.common import command, json_option, named_config, print_json, running


@command("CONFIG")
@click.option("--filter", metavar="EXPRESSION", help="Only the input's records for which this holds.")
@click.option("--written", metavar="SPLIT:N", help="Only those that the output holds at this position, from 0.")
@click.option("--to", metavar="FILE", help="Write a row for each record into this Parquet file.")
@json_option
def why(
    arguments: Sequence[str],
    overrides: Sequence[str],
    workers: int | None,
    filter: str | None,
    written: str | None,
    to: str | None,
    as_json: bool,
) -> None:
    """Show where a record is written, or what drops it."""
    from tfrebuild.core.errors import counted
    from tfrebuild.core.why.asking import Position, Question
    from tfrebuild.display.console import say, warn
    from tfrebuild.display.stories import MOST_STORIES, show_stories
    from tfrebuild.pipelines.why import why as find_out

    stories = 0 if as_json or to is not None else MOST_STORIES
    position = None if written is None else Position.parse(written)
    question = Question(filter, position, to, None if as_json else stories, 0 if position else stories)
    with running(arguments, workers) as (operands, runtime):
        findings = find_out(named_config(operands, overrides, runtime), runtime, question)
    if as_json:
        print_json(list(findings.rows()))
    elif to:
        say(f"Wrote {counted(findings.answer.count, 'row')} to {to}")
    else:
        show_stories(findings)
    warn(findings.warnings)


COMMANDS = [why]
