"""A container's limits, as both versions of cgroups show them."""

import os
from pathlib import Path

import pytest

from tfrebuild.pipelines import machine
from tfrebuild.pipelines.runtime import Runtime

V1 = "5:cpuset:/\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n"


@pytest.fixture
def groups(monkeypatch):
    def put(own, files):
        for name, text in {"own": own, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    monkeypatch.setattr(machine, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(machine, "_ALL_GROUPS", Path())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    return put


@pytest.mark.parametrize(
    "own, files, workers",
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/pod/job\n", {"pod/cpu.max": "400000 100000\n", "pod/job/cpu.max": "max 100000\n"}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_workers_follow_the_quota(groups, own, files, workers):
    groups(own, files)
    assert Runtime().local_workers == workers
    assert Runtime(workers=7).local_workers == 7


@pytest.mark.parametrize("own, name", [("0::/\n", "memory.max"), (V1, "memory/docker/memory.limit_in_bytes")])
def test_memory_follows_the_limit(groups, own, name):
    groups(own, {name: "5000\n"})
    assert machine.available_memory() == 5000
