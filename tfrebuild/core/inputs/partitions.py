"""Spark and Hive keep a partition column only in the names of folders, such as `label=3`."""

import re
from collections import defaultdict
from dataclasses import replace
from urllib.parse import unquote

from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.patterns import below

_FRACTION = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def key_and_value(folder: str) -> tuple[str, str] | None:
    key, equals, value = folder.partition("=")
    return (unquote(key), unquote(value)) if key and equals else None


def _said_by_folders(file: InputFile, root: str) -> dict[str, str]:
    return dict(filter(None, map(key_and_value, below(file.path, root)[:-1])))


def with_partitions(files: list[InputFile], root: str) -> list[InputFile]:
    return _typed(files, [_said_by_folders(file, root) for file in files])


def with_same_keys(files: list[InputFile]) -> list[InputFile]:
    """A split or a source that is one partition has its key above its root, where the others have it below theirs."""
    keys = {name for file in files for name, _ in file.partition}
    if not keys:
        return files
    found = []
    for file in files:
        above = {name: value for name, value in _said_by_folders(file, "").items() if name in keys}
        found.append(above | {name: str(value) for name, value in file.partition})
    return _typed(files, found)


def _typed(files: list[InputFile], found: list[dict[str, str]]) -> list[InputFile]:
    known = [[pair for pair in pairs.items() if pair[1] != "__HIVE_DEFAULT_PARTITION__"] for pairs in found]
    texts = {name for pairs in known for name, value in pairs if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    return [
        replace(file, partition=tuple((name, value if name in texts else int(value)) for name, value in pairs))
        for file, pairs in zip(files, known, strict=True)
    ]


def numbers_as_text(files: list[InputFile]) -> dict[str, tuple[str, ...]]:
    """The values, in order, of the features such as `rate=2.5` whose texts would sort otherwise."""
    values = defaultdict(set)
    for name, value in (pair for file in files for pair in file.partition):
        values[name].add(value if isinstance(value, str) else "")
    numeric = {name: texts for name, texts in values.items() if all(map(_FRACTION.fullmatch, texts))}
    ordered = {name: sorted(sorted(texts), key=float) for name, texts in numeric.items()}
    return {name: tuple(texts) for name, texts in ordered.items() if texts != sorted(texts)}


def names_split(key: str) -> bool:
    """Whether folders with this key say which split their records are in, and nothing about the records."""
    return key.lower() == "split"
