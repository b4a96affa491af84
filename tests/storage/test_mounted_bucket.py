"""A folder that behaves as gcsfuse does: no folder with many files is renamed, and there are no hard links."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from judges import data_files
from runner_job import write_job

from tfrebuild.core.outputs import commit
from tfrebuild.native import _native


@pytest.fixture
def mount(cli, monkeypatch):
    write_job()
    cli("run", "config.yaml")
    os.mkdir("bucket")

    def with_limit(limit, kind=None):
        def rename(source, target, real=os.rename):
            if "/bucket/" in str(source) and limit is None:
                raise OSError(errno.ENOSYS, "Function not implemented", source)
            if "/bucket/" in str(source) and sum(len(files) for *_, files in os.walk(source)) > limit:
                raise OSError(errno.EMFILE, "Too many open files", source)
            real(source, target)

        monkeypatch.setattr(os, "rename", rename)
        monkeypatch.setattr(_native, "exchange_paths", lambda *_: False)
        monkeypatch.delattr(os, "link")
        listed = [SimpleNamespace(device="b", mountpoint=os.path.realpath("bucket"), fstype=kind)] * bool(kind)
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)

    return with_limit


RUN = ["run", "config.yaml", "--set", "output.path=bucket/sets/out"]


@pytest.mark.parametrize("limit, kind", [(0, None), (3, "fuse.gcsfuse"), (3, "fuse.rclone")])
def test_it_is_committed_file_by_file(cli, mount, monkeypatch, limit, kind):
    mount(limit, kind)
    cli(*RUN, "--set", "output.shards=5")
    assert "--overwrite" in cli(*RUN, status=2).err
    with monkeypatch.context() as patch:
        patch.setattr(commit.Storage, "rename", lambda *_: os.mkdir("/"))
        cli(*RUN, "--overwrite", status=1)
    assert "half written" in cli("inspect", "bucket/sets/out", status=1).err
    cli(*RUN)
    assert data_files("bucket/sets/out") == data_files("out")
    assert sorted(os.listdir("bucket/sets/out")) == sorted(os.listdir("out"))
    assert not list(Path("bucket").rglob(".*"))


def test_a_mount_that_renames_nothing_is_refused_at_once(cli, mount):
    mount(None)
    assert "write to its gs:// or s3:// path" in cli(*RUN, status=2).err
    assert not os.listdir("bucket")


def test_an_output_in_a_lower_layer_of_overlayfs_is_replaced(cli, monkeypatch):
    write_job()
    cli("run", "config.yaml", "--set", "output.path=expected")
    cli("run", "config.yaml", "--set", "output.shards=5", "--set", "output.rejects=true")
    Path("out/notes").write_text("mine")
    dying = [True]

    def rename(source, target, real=os.rename):
        if os.path.abspath(source) == os.path.abspath("out"):
            raise OSError(errno.EXDEV, "Invalid cross-device link", source)
        if str(target).endswith("/out/data") and dying and dying.pop():
            raise OSError(errno.EIO, "Input/output error", source)
        real(source, target)

    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(_native, "exchange_paths", lambda *_: False)
    cli("run", "config.yaml", "--overwrite", status=1)
    assert "half written" in cli("inspect", "out", status=1).err
    cli("run", "config.yaml", "--overwrite")
    assert data_files("out") == data_files("expected") and Path("out/notes").read_text() == "mine"
    assert {*os.listdir("out")} == {*os.listdir("expected"), "notes"}
