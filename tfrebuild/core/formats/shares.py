"""Looking at all files before a job's graph can be built. On a cluster, workers do it once it is too much for one."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from tfrebuild.native import arrays
from tfrebuild.storage.local import Storage, is_url

# Up to these, the launcher is done sooner than a job would have started.
MOST_BYTES = 128 << 20  # of files that are read through
MOST_FILES = 10_000  # in a bucket
SHARE_BYTES = 64 << 20
_LEAST_FILE_BYTES = 256 << 10  # take as long to read as a request takes


class _File(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...


_F = TypeVar("_F", bound=_File)
_T = TypeVar("_T")


def in_shares(
    storage: Storage, files: Sequence[_F], look: Callable[[Sequence[_F]], _T], reads_through: bool
) -> list[_T]:
    """What `look` gives for each run of the files, in order. It may be pickled, so it must change nothing outside."""
    if storage.on_workers and files:
        sizes = np.array([file.size for file in files]) * reads_through
        is_many = len(files) > MOST_FILES and all(is_url(file.path) for file in files)
        if is_many or sizes.sum() > MOST_BYTES:
            shares = [files[at] for at in arrays.slices(sizes + _LEAST_FILE_BYTES, SHARE_BYTES)]
            if (found := storage.on_workers(look, shares)) is not None:
                return list(found)
    return [look(files)]
