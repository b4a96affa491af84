"""A Hugging Face dataset card: the `configs` in a README's front matter say which files are which split."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import yaml

from tfrebuild.core import limits
from tfrebuild.core.config.base import as_list
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import Storage

CARD = "README.md"

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_UNREADABLE = (yaml.YAMLError, RecursionError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class CardConfig:
    card: str  # its path
    name: str
    is_default: bool
    folder: str  # below the card's; the patterns start there
    patterns: dict[str, list[str]] | None  # by split; None leaves the splits to the files' names
    options: dict[str, Any]  # all of its keys, of which some say how `datasets` is to read the files

    def splits_of(self, path: str) -> list[str] | None:
        """None if the file is no part of this config."""
        names = posixpath.relpath(path, posixpath.dirname(self.card)).split("/")

        def listed_by(pattern: str) -> bool:
            return _matches(names, posixpath.normpath(f"./{self.folder}/{pattern}").split("/"))

        if self.patterns is None:
            return [] if listed_by("**") else None
        return [split for split, patterns in self.patterns.items() if any(map(listed_by, patterns))] or None


def _section(storage: Storage, path: str, key: str, word: str = "") -> Any:
    """Of the front matter, as text, lists and mappings. It is empty if there is no such file, key or `word`."""
    if storage.stat(path) is None:
        return []
    front = _FRONT_MATTER.match(text_of(storage.read(path, limits.YAML_BYTES), "replace"))
    if not front or word not in front[1] or not re.search(rf"^{key} *:", front[1], re.MULTILINE):
        return []
    return yaml.load(front[1], yaml.BaseLoader)[key]


def class_names_in_card(storage: Storage, path: str, config: str | None) -> dict[str, tuple[str, ...]]:
    """By label: those of that config, or with None those that all configs share."""
    try:
        infos = as_list(_section(storage, path, "dataset_info", "class_label"))
        infos = [each for each in infos if config in (None, each.get("config_name", "default"))]
        first, *others = (dict(_class_names("", info.get("features", []))) for info in infos or [{}])
    except _UNREADABLE as error:
        raise _unreadable("class names", path, error) from None
    return {label: names for label, names in first.items() if all(each.get(label) == names for each in others)}


def _class_names(label: str, said: Any) -> Iterator[tuple[str, tuple[str, ...]]]:
    if isinstance(said, list):
        for field in said:
            yield from _class_names(f"{label}/{field['name']}" if label else field["name"], field)
    elif isinstance(said, dict) and "class_label" in said:
        names = said["class_label"].get("names", [])
        in_order = [names[str(number)] for number in range(len(names))] if isinstance(names, dict) else names
        if in_order:
            yield label, tuple(map(str, in_order))
    elif isinstance(said, dict):
        for key in said.keys() & {"dtype", "struct", "sequence", "list", "large_list"}:
            yield from _class_names(label, said[key])


def read_card(storage: Storage, path: str) -> list[CardConfig]:
    """Nothing, if there is no such file or it lists no configs."""
    try:
        # Early cards listed bare names, which say nothing about files.
        return [_config(path, entry) for entry in _section(storage, path, "configs") if not isinstance(entry, str)]
    except _UNREADABLE as error:
        raise _unreadable("`configs`", path, error) from None


def _unreadable(what: str, path: str, error: Exception) -> DataError:
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    return DataError(
        f"the {what} of the dataset card {path} do not read ({cause}).\n"
        f"Mend the card, or choose the files with a glob, such as {posixpath.dirname(path)}/data/*."
    )


def chosen_config(configs: Sequence[CardConfig], name: str | None) -> CardConfig | None:
    """None if only the user can choose."""
    if len(configs) > 1:
        configs = [config for config in configs if (config.is_default if name is None else config.name == name)]
    return configs[0] if len(configs) == 1 else None


def choose_a_config(card: str, names: str, example: str) -> ConfigError:
    return ConfigError(
        f"the dataset card {card} lists several configs: {names}.\n"
        f"Choose one with `input.config`, as in --set input.config={example}."
    )


def _config(card: str, entry: Any) -> CardConfig:
    name = _text(entry["config_name"])
    files = entry.get("data_files")
    if not files:
        by_split = None
    elif isinstance(files, dict):
        by_split = files
    elif isinstance(files, list) and any(isinstance(item, dict) for item in files):
        by_split = {item["split"]: item["path"] for item in files}
        if len(by_split) < len(files):
            raise LookupError("a split is listed twice")
    else:
        by_split = {"train": files}
    patterns = by_split and {
        _text(split): [_text(path) for path in (paths if isinstance(paths, list) else [paths])]
        for split, paths in by_split.items()
    }
    is_default = name == "default" or entry.get("default", "").lower() in ("true", "yes", "on")
    return CardConfig(card, name, is_default, _text(entry.get("data_dir") or "."), patterns, entry)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise TypeError("a name or a path is empty, or no text")
    return value


def _matches(names: list[str], globs: list[str]) -> bool:
    """As in `datasets`: `*` stays within a folder, and wildcards pass over `.hidden` and `__special` names."""
    if not names or not globs:
        return not names and not globs
    hidden = names[0].startswith(".") or (names[0].startswith("__") and len(names) > 1)
    if globs[0] == "**":
        deeper = not hidden and (_matches(names[1:], globs) or (len(names) == len(globs) == 1))
        return deeper or _matches(names, globs[1:])
    if hidden and globs[0][:1] != names[0][:1]:
        return False
    return fnmatchcase(names[0], globs[0]) and _matches(names[1:], globs[1:])
