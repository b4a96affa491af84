"""Fills a page's template. A page needs no network and runs no script."""

from functools import cache
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from tfrebuild.core import VERSION
from tfrebuild.core.errors import counted
from tfrebuild.core.inspection.report import phrases
from tfrebuild.core.inspection.report.histograms import MOST_HISTOGRAMS

MOST_ROWS = 500


def _breakable(name: str) -> Markup:
    """A long name breaks after its separators, rather than in mid-word."""
    text = str(escape(phrases.printable(name)))
    return Markup(text.replace("/", "/<wbr>").replace("_", "_<wbr>") if len(name) > 16 else text)


def _rules(rules: Any) -> str:
    """An expression, a function or a list of them, as the config has it."""
    if isinstance(rules, list):
        return ", ".join(map(_rules, rules))
    return phrases.printable(str(rules.get("python", rules) if isinstance(rules, dict) else rules))


def _file(name: str) -> str:
    return (resources.files("tfrebuild.core.inspection.report") / name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    """It keeps the templates that it has compiled, which takes a third of a small job's time."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_file), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.1%}".format,
        "counted": counted,
        "rules": _rules,
        "lookup": dict.get,
        "size": phrases.byte_size,
        "printable": phrases.printable,
        "breakable": _breakable,
        "damage": phrases.damage_line,
        "loss": phrases.loss_line,
    }
    return environment


def filled(template: str, **values: Any) -> str:
    page = _environment().get_template(template)
    return page.render(
        version=VERSION, style=_file("page.css"), most_rows=MOST_ROWS, most_histograms=MOST_HISTOGRAMS, **values
    )
