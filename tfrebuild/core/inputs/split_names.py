"""Finds the splits that a dataset already has, from the names of its files and folders."""

import json
import posixpath
import re
from collections.abc import Iterable

from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.storage.local import Storage

_WORDS = re.compile(r"(?<![^\W\d_])(train|validation|valid|val|dev|eval|test)(?![^\W\d_])", re.IGNORECASE)
_SAME_AS = {"val": "validation", "valid": "validation", "dev": "validation"}


def splits_named(names: list[str]) -> set[str]:
    """The splits that a path names. The innermost name that has a word decides."""
    for name in reversed(names):
        if words := {word.lower() for word in _WORDS.findall(name)}:
            return {_SAME_AS.get(word, word) for word in words}
    return set()


def tfds_splits(infos: Iterable[str], storage: Storage) -> dict[str, str]:
    """The split of each path prefix that a TensorFlow Datasets `dataset_info.json` describes."""
    prefixes = {}
    for path in infos:
        try:
            info = json.loads(storage.read(path))
            for split in info["splits"]:
                prefix = f"{posixpath.dirname(path)}/{info['name']}-{split['name']}."
                prefixes[prefix] = re.sub(r"\W", "_", _SAME_AS.get(split["name"], split["name"]))
        except (ValueError, KeyError, TypeError):
            continue  # another tool's file of that name
    return prefixes


def settle_splits(named: dict[str, set[str]]) -> dict[str, str]:
    """Each file's one split, or an error that shows what to write."""
    if not any(named.values()):
        return dict.fromkeys(named, "train")
    unclear = [path for path, splits in named.items() if len(splits) != 1]
    if not unclear:
        return {path: min(splits) for path, splits in named.items()}
    groups: dict[str, list[str]] = {}
    for path, splits in named.items():
        groups.setdefault(min(splits) if len(splits) == 1 else "SPLIT_NAME", []).append(path)
    lines = [
        f"    {split}: "
        f"{json.dumps(paths if len(paths) < 4 else posixpath.commonprefix(paths) + '*', ensure_ascii=False)}"
        for split, paths in groups.items()
    ]
    raise ConfigError(
        f"some files' names say which split they are, but these name none or several: {listed(unclear, 3)}.\n"
        "Set `input.splits: merge` to take all as train, or name the splits:\ninput:\n  splits:\n" + "\n".join(lines)
    )
