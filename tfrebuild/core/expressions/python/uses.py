"""What a function used of the file system, as digests that show later whether it is still the same.

A use is the path of a file that was opened, or `FOLDER/` for the names in a folder, or `FOLDER/**` for every file below
it, or `package PATH` for an installed package. A relative path stays relative, since a run from another folder would
open another file.
"""

import hashlib
import os
import posixpath
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeAlias

from tfrebuild.core.expressions.python.packages import package_digest
from tfrebuild.core.inputs.left_out import TOOL_FOLDER
from tfrebuild.storage.local import FileInfo, Storage, is_url, is_within

Uses: TypeAlias = dict[str, str]  # the digest of each

MOST_IN_A_FOLDER = 256
WRITE_AHEAD_LOG = "-wal"  # after an SQLite database's path. It has the latest changes, and any reader may make it.
_NAMES = "/"
_TREE = "/**"
_PACKAGE = "package "
_UNSTEADY = "changed during the run"  # which equals no digest
_MOST_HASHED_BYTES = 32 << 20


def names_in(folder: str) -> str:
    return folder.rstrip("/") + _NAMES


def code_in(package: str) -> str:
    return _PACKAGE + package


def _tree_of(folder: str) -> str:
    return folder.rstrip("/") + _TREE


def path_of(use: str) -> str:
    return use.removesuffix(_TREE).removesuffix(_NAMES) or "/"


def text_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def digest_of(use: str, written: Sequence[str]) -> str:
    """As it is now. `written` are the folders that the run itself fills, which are no part of those around them."""
    path = path_of(use)
    try:
        if use.startswith(f"{_PACKAGE}/"):
            return package_digest(use.removeprefix(_PACKAGE))
        if use.endswith(_TREE):
            return tree_digest(path, Storage(), written)
        if use.endswith(_NAMES):
            return text_digest(sorted(name for name in os.listdir(path) if not _is_ours(f"{path}/{name}", written)))
        return _file_digest(path)
    except (FileNotFoundError, NotADirectoryError):
        return "absent"
    except OSError:
        return "unreadable"


def _file_digest(path: str) -> str:
    """A large file is known by its stamp, because every process would have to read it once more."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return "no regular file"
    if path.endswith(WRITE_AHEAD_LOG) and not status.st_size:
        return "absent"
    if status.st_size > _MOST_HASHED_BYTES:
        return text_digest(FileInfo.of(path, status).stamp)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_ours(path: str, written: Sequence[str]) -> bool:
    name = posixpath.basename(path)
    if name == "__pycache__" or TOOL_FOLDER.fullmatch(name):
        return True
    return (path if is_url(path) else os.path.abspath(path)) in written


def files_below(folder: str, storage: Storage, written: Sequence[str] = ()) -> Iterator[FileInfo]:
    files = storage.walk(folder, lambda path: not _is_ours(path, written))
    return (file for file in files if not any(is_within(file.path, each) for each in written))


def tree_digest(folder: str, storage: Storage, written: Sequence[str]) -> str:
    total = 0
    for file in files_below(folder, storage, written):
        total += int(text_digest((file.path, file.stamp)), 16)  # a sum needs no order, and so no memory
    return f"{total % 2**256:064x}"


def outdated(uses: Mapping[str, str], written: Sequence[str]) -> Iterator[str]:
    return (use for use, digest in uses.items() if digest_of(use, written) != digest)


def add_uses(total: Uses, more: Mapping[str, str]) -> None:
    """The order makes no difference."""
    for use, digest in more.items():
        if total.setdefault(use, digest) != digest:
            total[use] = _UNSTEADY


def merged_uses(each: Iterable[Mapping[str, str]]) -> Uses:
    total: Uses = {}
    for uses in each:
        add_uses(total, uses)
    return total


def _folders_above(use: str) -> list[str]:
    """Those that hold it, from the outermost. A path that has `..` may leave the folders before that."""
    names = path_of(use).rstrip("/").split("/")
    first = max((at + 1 for at, name in enumerate(names) if name == ".."), default=0)
    folders = ["/".join(names[:end]) or "/" for end in range(max(first, 1), len(names))]
    return folders if first or names[0] in ("", ".") else [".", *folders]


def is_covered(use: str, uses: Mapping[str, str]) -> bool:
    return use in uses or any(_tree_of(folder) in uses for folder in _folders_above(use))


def condensed(uses: Mapping[str, str], written: Sequence[str]) -> Uses:
    """A folder stands for all that is in it once many of its entries were used, as when each record names a file.

    The result does not depend on which shares of the uses were condensed before.
    """
    entries = {pair for use in uses for pair in pairwise([*_folders_above(use), path_of(use)])}
    counts = Counter(folder for folder, _ in entries)
    crowded = {folder for folder, count in counts.items() if count > MOST_IN_A_FOLDER}
    crowded.update(path_of(use) for use in uses if use.endswith(_TREE))
    result: Uses = {}
    for use, digest in uses.items():
        tree = next((_tree_of(folder) for folder in _folders_above(use) if folder in crowded), None)
        if tree is None:
            add_uses(result, {use: digest})
            continue
        if tree not in result:
            result[tree] = uses.get(tree) or digest_of(tree, written)
        # The folder's digest is younger than this use, and must not vouch for a file that changed in between.
        if digest_of(use, written) != digest:
            result[tree] = _UNSTEADY
    return dict(sorted(result.items()))
