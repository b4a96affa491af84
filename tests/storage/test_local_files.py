import errno
import fcntl
import os
from pathlib import Path

import numpy as np
import pytest

from tfrebuild.storage.direct import DirectWriter
from tfrebuild.storage.local import real_paths

MB = 1 << 20


def written(pieces):
    with open("shard", "wb") as file, DirectWriter(file.fileno()) as writer:
        for piece in pieces:
            writer.write(piece)
    return Path("shard").read_bytes()


@pytest.mark.parametrize("sizes", [[], [0, 5], [4 * MB], [4 * MB - 1, 2], [3, 13 * MB, 0, 3 * MB - 3], [MB + 7] * 9])
def test_the_file_is_what_was_written(sizes):
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    assert written(pieces) == b"".join(pieces)


def test_a_file_system_that_refuses_direct_writes_gets_ordinary_ones(monkeypatch):
    write = os.write

    def only_buffered(descriptor, data):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return write(descriptor, data[: MB + 1])

    monkeypatch.setattr(os, "write", only_buffered)
    data = np.random.default_rng(0).bytes(9 * MB)
    assert written([data]) == data


@pytest.mark.parametrize("size", [4 * MB, 9 * MB])
def test_a_failed_block_is_raised_even_if_later_writes_work(monkeypatch, size):
    write, failures = os.write, [OSError(errno.ENOSPC, "No space left on device")]

    def full_once(descriptor, data):
        if failures:
            raise failures.pop()
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", full_once)
    with pytest.raises(OSError, match="No space"):
        written([bytes(size)])


def test_real_paths_follow_links_to_files_and_to_folders(tmp_path):
    os.mkdir("real")
    Path("real/a").touch()
    os.symlink("real", "folder")
    os.symlink("a", "real/b")
    paths = [str(tmp_path / name) for name in ("real/a", "folder/a", "folder/b", "folder/absent")]
    targets, themselves = zip(*real_paths(paths), strict=True)
    assert list(targets) == [os.path.realpath(path) for path in paths]
    assert themselves[2] == os.path.realpath("real") + "/b"
