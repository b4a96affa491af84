"""Reads many small files, of which each is one value."""

import posixpath
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tfrebuild.storage.local import REQUESTS_AT_ONCE, Storage, is_url

_T = TypeVar("_T")


def normalised(path: str) -> str:
    """Without `.` and `..`, also in a bucket."""
    scheme, mark, rest = path.partition("://") if is_url(path) else ("", "", path)
    return scheme + mark + posixpath.normpath(rest)


def for_each_path(action: Callable[[str], _T], paths: Sequence[str]) -> list[_T]:
    """Requests to an object store are nearly all waiting, so they are made at once."""
    if not paths or not is_url(paths[0]):
        return list(map(action, paths))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(action, paths))


def read_files(storage: Storage, paths: Sequence[str]) -> list[bytes | None]:
    """None stands for a file that is not there."""

    def read(path: str) -> bytes | None:
        try:
            return storage.read(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    return for_each_path(read, paths)
