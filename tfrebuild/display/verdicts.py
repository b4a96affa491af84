"""What `verify` and `diff` show in the terminal."""

from typing import Any

from tfrebuild.core.errors import counted, shortened
from tfrebuild.core.expressions import keys
from tfrebuild.core.inspection.checks.difference import Difference
from tfrebuild.core.inspection.report.differences import MOST_FAILURES, failure_lines, place_text, sections, verdict
from tfrebuild.core.inspection.report.phrases import damage_line
from tfrebuild.display.console import say, short_path, table


def show_difference(difference: Difference) -> None:
    for line in failure_lines(difference, MOST_FAILURES):
        say(line, "bold")
    for section in sections(difference).values():
        table(section.headings, section.rows, right=section.numeric)
    say()
    say(verdict(difference), "bold")


def show_verdict(found: dict[str, Any]) -> None:
    damage = found["damage"]
    problems = found["problems"]
    for span in damage:
        say(f"{span['path']}: {span['cause']}" if span["offset"] is None else damage_line(span))
    for problem in problems:
        subject = f"{problem['feature']}: " if problem["feature"] else ""
        count = f" ({counted(problem['records'], 'record')})" if problem["records"] else ""
        say(f"{subject}{problem['cause']}{count}")
        for case in problem["first"]:
            if "places" in case:
                say(f"  {shortened(keys.show(case['key']), 60)} is in {' and '.join(map(place_text, case['places']))}")
            else:
                colon = ": " if case["found"] else ""
                say(f"  {short_path(case['path'])}, record {case['record']}{colon}{case['found']}")
    intact = f"{counted(found['records'], 'intact record')} in {counted(found['files'], 'file')}"
    faults = [f"DAMAGED in {counted(len(damage), 'place')}"] if damage else []
    if problems:
        faults.append(f"FAILED with {counted(len(problems), 'problem')}")
    say("; ".join([*faults, intact]) if faults else f"ok: {intact}", "bold")
    if damage:
        say(
            "Restore the files, or keep every intact record: "
            "tfrebuild convert INPUT --to PATH --set input.on_damage=skip"
        )
