"""Finds the `Format` for a row of `tfrebuild.core.config.formats`."""

import re
from functools import cache
from importlib import import_module

from tfrebuild.core.config.formats import FORMATS
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.formats.format import Format, Recognised
from tfrebuild.core.formats.sniff import unreadable


@cache
def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise ConfigError(f"there is no file format {name!r}. {nearest(name, FORMATS, 'formats')}")
    found: Format = import_module(f"{__package__}.{name}.format").FORMAT
    return found


def all_formats() -> list[Format]:
    return [format_named(name) for name in FORMATS]


def format_by_suffix(path: str) -> Format | None:
    """Only raw files are known by their names."""
    return next((each for pattern, each in _suffixes() if pattern.search(path[-16:])), None)


@cache
def _suffixes() -> list[tuple[re.Pattern[str], Format]]:
    return [(re.compile(f"({each.suffixes})$", re.IGNORECASE), each) for each in all_formats() if each.suffixes]


def recognise(head: bytes) -> Recognised:
    """How a file is stored, from its first `HEAD_BYTES`. Names say nothing."""
    return next(filter(None, (each.recognise(head) for each in all_formats())), None) or unreadable(head)
