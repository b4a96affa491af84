"""Expands one INPUT (a file, a folder, a glob or `name@N`) into the files that it names."""

import posixpath
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.inputs.file_names import is_harmless, is_hidden
from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo, Storage, is_url, is_within, real
from tfrebuild.storage.zips import archive_in, is_zip

_NUMBER = re.compile(r"([0-9]+)")
SERIES = re.compile(r"(?P<stem>.*)-(?P<shard>[0-9]+)-of-(?P<shards>[0-9]+)(?P<suffix>[^/]*)")


@dataclass(frozen=True)
class Match:
    root: str  # the folder that the pattern starts from
    files: list[FileInfo]
    form: str  # file, folder, glob or series
    hidden_folders: frozenset[str] = frozenset()  # that were not entered, only because they are hidden
    unentered: frozenset[str] = frozenset()  # for whatever reason
    pattern: str = ""


def natural_order(path: str) -> tuple[list[list[str | int]], str]:
    """Sorts `train-2` before `train-10`, whatever the locale."""
    return list(map(_with_numbers, path.split("/"))), path


@lru_cache(1024)
def _with_numbers(name: str) -> list[str | int]:
    """The names of folders come again for each of their files."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(_NUMBER.split(name))]


def below(path: str, root: str) -> list[str]:
    return path[len(root) :].strip("/").split("/")


def expand_all(patterns: list[str], storage: Storage) -> list[Match]:
    if not any(map(is_url, patterns)):
        return [expand(pattern, storage) for pattern in patterns]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda pattern: expand(pattern, storage), patterns))


def expand(pattern: str, storage: Storage) -> Match:
    match = _with_archives_opened(_expand(pattern, storage), storage)
    if not match.files:
        cause = "holds no files" if match.form == "folder" else "matches no file"
        if match.hidden_folders:
            cause += f" outside hidden folders such as {min(match.hidden_folders)}, which you must name or glob"
        raise ConfigError(
            f"the input {pattern} {cause}.\nCheck the path; in a config it is relative to the config file."
        )
    return replace(match, pattern=pattern)


def _with_archives_opened(match: Match, storage: Storage) -> Match:
    """Archives that are all there is. Beside other files one is more often a copy of them, and is not read unasked."""
    files = [file for file in match.files if not is_harmless(file.path)]
    if not files or not all(is_zip(file.path) and not archive_in(file.path) for file in files):
        return match
    inside = [_folder(file.path, storage) for file in files]
    if len(inside) == 1:
        return inside[0]
    hidden = match.hidden_folders.union(*(each.hidden_folders for each in inside))
    return Match(
        match.root, [file for each in inside for file in each.files], match.form, hidden, match.unentered | hidden
    )


def _expand(pattern: str, storage: Storage) -> Match:
    parent = posixpath.dirname(pattern)
    if not is_zip(pattern) and (file := storage.stat(pattern)):
        return Match(parent, [file], "file")
    if storage.is_folder(pattern):
        return _folder(pattern, storage)
    if (series := re.fullmatch(r"(.*)@([0-9]+)([^/]*)", pattern)) and storage.is_folder(parent):
        wanted = series[1], int(series[2]), series[3]
        parsed = [(file, SERIES.fullmatch(file.path)) for file in storage.walk(parent, lambda _: False)]
        files = [
            file for file, name in parsed if name and (name["stem"], int(name["shards"]), name["suffix"]) == wanted
        ]
        return Match(parent, files, "series")
    # Brackets in the name of a folder that exists are not a pattern.
    root = parent
    while re.search(r"[*?\[]", root) and not storage.is_folder(root):
        root = posixpath.dirname(root)
    if not re.search(r"[*?\[]", pattern[len(root) :]) or not storage.is_folder(root):
        return Match(root, [], "file")
    return _glob(root, below(pattern, root), storage)


def _glob(root: str, globs: list[str], storage: Storage) -> Match:
    hidden = set()
    unentered = set()

    def enter(folder: str) -> bool:
        *above, name = below(folder, root)
        if not _matches([*above, name], globs, partly=True):
            unentered.add(folder)
            if _matches([*above, name], globs, partly=True, hides=lambda _: False):
                hidden.add(folder)
        return folder not in unentered

    files = [file for file in storage.walk(root, enter) if _matches(below(file.path, root), globs)]
    return Match(root, files, "glob", frozenset(hidden), frozenset(unentered))


def would_read(pattern: str, folder: str, names: Iterable[str], storage: Storage) -> bool:
    """Whether the pattern would find one of these files below `folder`, once they are there."""
    root = pattern
    while re.search(r"[*?\[]", root) and not storage.is_folder(root):
        root = posixpath.dirname(root)
    if root == pattern:
        return is_within(real(folder), real(root))
    # Either spelling may be the one that the pattern follows.
    return any(
        is_within(place, start) and _matches(below(f"{place}/{name}", start), below(pattern, root))
        for place, start in ((folder, root), (real(folder), real(root)))
        for name in names
    )


def _folder(root: str, storage: Storage) -> Match:
    hidden = set()

    def enter(folder: str) -> bool:
        if is_hidden(posixpath.basename(folder)):
            hidden.add(folder)
        return folder not in hidden

    files = list(storage.walk(root, enter))
    return Match(root, files, "folder", frozenset(hidden), frozenset(hidden))


def _matches(
    names: list[str], globs: list[str], partly: bool = False, hides: Callable[[str], bool] = is_hidden
) -> bool:
    """Whether the path, or a folder above it, matches; with `partly`, whether anything below it could."""
    if not globs:
        return not any(map(hides, names if partly else names[:-1]))
    if not names:
        return partly
    if globs[0] == "**":
        deeper = not hides(names[0]) and _matches(names[1:], globs, partly, hides)
        return deeper or _matches(names, globs[1:], partly, hides)
    if (len(names) > 1 or partly) and hides(names[0]) and not is_hidden(globs[0]):
        return False
    return (names[0] == globs[0] or fnmatchcase(names[0], globs[0])) and _matches(names[1:], globs[1:], partly, hides)
