"""Dask as a real cluster is: workers with folders of their own, and a launcher that may be a notebook."""

import os
import random
import subprocess
import sys
from pathlib import Path

import dask.bag
import pytest
from distributed import Client, LocalCluster
from judges import data_files, example, manifest_of, write

import tfrebuild
from tfrebuild.core.config.load import load_config
from tfrebuild.pipelines import launch
from tfrebuild.pipelines.runners import dask_graph
from tfrebuild.pipelines.runners.dask import count_partitions
from tfrebuild.pipelines.runtime import Runtime

STEPS = {"filter": "id % 7 != 0", "resample": {"key": "label", "balance": "equal"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The options for two workers that fail if they touch the launcher's temporary folder."""
    private = tmp_path_factory.mktemp("launcher")
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):
        guard = (
            "import sys\n"
            "def refuse(event, arguments):\n"
            f"    if event == 'open' and str(arguments[0]).startswith({str(private)!r}):\n"
            "        raise FileNotFoundError(2, 'No such file or directory', arguments[0])\n"
            "sys.addaudithook(refuse)\n"
        )
        command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, "--preload", guard]
        command += [
            "--no-nanny",
            "--nthreads=1",
            "--host=127.0.0.1",
            "--no-dashboard",
            "--dashboard-address=127.0.0.1:0",
        ]
        folders = [tmp_path_factory.mktemp("worker") for _ in range(2)]
        workers = [
            subprocess.Popen(command, cwd=own, env=os.environ | {"TMPDIR": str(own)}, stderr=subprocess.DEVNULL)
            for own in folders
        ]
        try:
            client.wait_for_workers(2, timeout=120)
            yield private, ["--runner", "DaskRunner", "--dask_client_address", scheduler.scheduler_address]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.fixture
def remote(cluster, monkeypatch, tune):
    monkeypatch.setattr("tempfile.tempdir", str(cluster[0]))
    tune(unit_bytes=20_000)
    for shard in range(2):
        write(f"in/part{shard}", [example(id=n, label=n * n % 5) for n in range(shard * 900, shard * 900 + 900)])
    return cluster[1]


def test_every_command_runs_on_workers_that_share_no_temporary_folder(cli, remote):
    Path("c.yaml").write_text(str({"input": "in", **STEPS, "output": {"path": "out", "shards": 3}}))
    cli("run", "c.yaml")
    expected = data_files("out"), manifest_of("out")
    cli("run", "c.yaml", "--overwrite", *remote)
    assert (data_files("out"), manifest_of("out")) == expected
    for command in ("plan c.yaml", "inspect in", "verify out", "diff in in/part0 --key id"):
        status = int(command.startswith("diff") and not tfrebuild.diff("in", "in/part0", key="id").ok)
        here, there = (cli(*command.split(), "--json", *options, status=status) for options in ([], remote))
        assert (there.json, there.err) == (here.json, here.err)


def test_progress_is_reported(remote):
    seen = []
    config = load_config({"input": "in", **STEPS, "output": "out"})
    launch.rebuild(config, Runtime(remote, on_progress=seen.append))
    size = sum(path.stat().st_size for path in Path("in").iterdir())
    assert seen[-1]["bytes_to_scan"] == size and seen[-1]["records_read"] == 1800
    assert seen[-1]["bytes_planned"] > 0 and all(isinstance(count, int) for count in seen[-1].values())


def test_a_notebook_starts_its_own_cluster_quietly():
    """As in a notebook, an event loop is running, and nothing guards the main code."""
    write("in", [example(id=n, label=n % 3) for n in range(100)])
    Path("cell.py").write_text(
        "import asyncio, tfrebuild\n"
        "async def cell():\n"
        "    config = {'input': 'in', 'filter': {'python': lambda id: id < 40}, 'output': 'out'}\n"
        "    manifest = tfrebuild.rebuild(config, beam_options=['--runner=DaskRunner'], workers=1)\n"
        "    print(manifest['splits']['train']['records'])\n"
        "asyncio.run(cell())\n"
    )
    ran = subprocess.run([sys.executable, "cell.py"], capture_output=True, text=True, timeout=200)
    assert (ran.stdout, ran.stderr) == ("40\n", "")


def test_partitions_follow_the_data_and_the_cluster():
    assert count_partitions(1 << 20, 0, spills=False) == 2
    assert count_partitions(1 << 20, 50, spills=False) == 100
    assert count_partitions(16 << 30, 2, spills=False) == 256
    assert count_partitions(16 << 30, 2, spills=True) == 16


@pytest.mark.parametrize("partitions", [1, 4, 33, 100])
def test_grouping_keeps_every_value_and_spreads_the_keys(partitions):
    draw = random.Random(partitions)
    pairs = [(draw.randrange(150), value) for value in range(3000)]
    bag = dask_graph._group_by_key(dask.bag.from_sequence(pairs, npartitions=41), partitions)
    parts = dask.compute(*bag.to_delayed(), scheduler="sync")
    groups = sorted((key, sorted(values)) for part in parts for key, values in part)
    assert groups == [(key, [value for own, value in pairs if own == key]) for key in range(150)]
    assert max(map(len, parts)) <= -(-150 // partitions)
