"""What is said before a long run, and not after it."""

import os
import sys

import pytest
from judges import manifest_of
from runner_job import write_job

from tfrebuild.core.config.model import Output
from tfrebuild.core.inspection.report import idle_workers
from tfrebuild.core.inspection.report.idle_workers import too_few_shards
from tfrebuild.transforms import plan


@pytest.mark.parametrize(
    "gigabytes, shards, workers, advice",
    [
        (100, 4, 50, "at least 50 shards"),
        (100, 4, None, "at least 391 shards"),
        (100, 4, 4, None),
        (0.2, 1, 50, None),
        (4, 4, None, None),
    ],
)
def test_too_few_shards(gigabytes, shards, workers, advice):
    planned = {"splits": {"train": {"record_bytes": int(gigabytes * 1e9), "shard_count": shards}}}
    warnings = too_few_shards(planned, Output(path="/o", shards=shards), workers)
    assert [advice in warning for warning in warnings] == [True] * bool(advice)


def test_the_plan_warns_of_idle_workers_and_the_manifest_does_not(cli, monkeypatch):
    write_job()
    monkeypatch.setattr(idle_workers, "_QUICKLY_WRITTEN", 1000)
    ran = cli("plan", "config.yaml", "--workers=16")
    assert "train has only 3 shards" in ran.out + ran.err
    cli("run", "config.yaml", "--workers=16")
    assert not any("only 3 shards" in warning for warning in manifest_of("out")["warnings"])


@pytest.mark.parametrize(
    "module, package", [("tfrebuild.core.outputs.tfmd", "tensorflow-metadata"), ("PIL.Image", "pillow")]
)
def test_a_broken_library_stops_the_run_at_its_start(cli, monkeypatch, module, package):
    write_job()
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delattr(plan, "make_plan")
    assert f"{package} does not load" in cli("run", "config.yaml", status=1).err
    assert not os.path.exists("out")
