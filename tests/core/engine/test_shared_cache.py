"""`--clean-cache` and the runs that share its folder."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from cache_jobs import clean_beside_a_run, write_jobs
from judges import column, example, write
from processes import start, wait_for

import tfrebuild
from tfrebuild.storage.local import Storage


def test_cleaning_leaves_the_parts_of_a_run_that_is_going_on(cli):
    write_jobs("cache")
    clean_beside_a_run(cli)
    assert len(os.listdir("cache")) == 1


def test_a_killed_run_holds_nothing(cli):
    write_jobs("cache")
    slow = start("run", "slow.yaml", "--workers", "1")
    wait_for(Path("waiting").exists)
    slow.kill()
    slow.communicate()
    cli("run", "quick.yaml", "--clean-cache")
    assert len(os.listdir("cache")) == 1


def test_a_run_on_another_machine_holds_the_cache_for_a_week(cli):
    write_jobs("cache")
    lease, part = Path("cache/.leases/run-1-elsewhere-1"), Path(f"cache/{'0' * 32}.part")
    lease.parent.mkdir(parents=True)
    lease.touch()
    part.touch()
    cli("run", "quick.yaml", "--clean-cache")
    assert part.exists()
    os.utime(lease, (0, 0))
    cli("run", "quick.yaml", "--clean-cache", "--overwrite")
    assert not part.exists() and not lease.exists()


def test_a_run_waits_for_a_cleaner(monkeypatch):
    write_jobs("cache")
    lease = Path("cache/.leases/cleaner-1-elsewhere-1")
    lease.parent.mkdir(parents=True)
    lease.touch()
    looks, walk = threading.Semaphore(0), Storage.walk

    def counted_walk(storage, folder, *rest):
        if folder.endswith(".leases"):
            looks.release()
        return walk(storage, folder, *rest)

    monkeypatch.setattr(Storage, "walk", counted_walk)
    (run := threading.Thread(target=tfrebuild.rebuild, args=["quick.yaml"])).start()
    waited = all(looks.acquire(timeout=10) for _ in range(3)) and not list(Path("cache").glob("*.part"))
    lease.unlink()
    run.join()
    assert waited and sorted(column("quick", "y")) == [0, 3, 6, 9]


def test_parts_need_only_their_own_room(monkeypatch):
    write("in", [example(items=[1, 2])])
    config = {"input": "in", "steps": [{"explode": "items"}], "output": "out"}
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10))
    with pytest.raises(tfrebuild.RebuildError, match=r"need \d+ bytes of disk space, and .* has 10 free"):
        tfrebuild.rebuild(config)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
    tfrebuild.rebuild(config)
    assert sorted(column("out", "items")) == [1, 2]
