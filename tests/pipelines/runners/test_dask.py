"""Dask as a real cluster is: workers with folders of their own, and a launcher that may be a notebook."""

import importlib
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import dask.bag
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from judges import data_files, example, manifest_of, write
from processes import finish, start
from stores import empty_stores, emulators  # noqa: F401

import tfrebuild
from tfrebuild.core.config.load import load_config
from tfrebuild.pipelines import launch
from tfrebuild.pipelines.runners import dask as dask_runner
from tfrebuild.pipelines.runners import dask_graph
from tfrebuild.pipelines.runners.dask import count_partitions
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.storage.remote import BeamStorage
from tfrebuild.transforms import commit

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


def test_one_files_map_runs_on_every_worker(remote, tune):
    tune(unit_bytes=1 << 30)
    waiting = Path("waiting").absolute()
    waiting.mkdir()
    launcher = os.getpid()

    def meet(record):
        """Returns only once another worker has come here too."""
        if os.getpid() != launcher:
            (waiting / str(os.getpid())).touch()
            deadline = time.monotonic() + 60
            while len(os.listdir(waiting)) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        return record

    tfrebuild.rebuild({"input": "in/part0", "map": {"python": meet}, "output": "out"}, beam_options=remote)
    assert len(os.listdir(waiting)) == 2


def test_workers_are_sent_the_users_own_modules(remote, monkeypatch):
    Path("mine").mkdir()
    Path("mine/__init__.py").touch()
    Path("mine/rules.py").write_text("from .limits import MOST\ndef keep(id): return id < MOST")
    monkeypatch.syspath_prepend(Path.cwd())
    for most in (5, 700):
        Path("mine/limits.py").write_text(f"MOST = {most}")
        config = {"input": "in", "filter": {"python": importlib.import_module("mine.rules").keep}, "output": "out"}
        assert tfrebuild.rebuild(config, overwrite=True, beam_options=remote)["splits"]["train"]["records"] == most
        for name in ("mine", "mine.rules", "mine.limits"):
            sys.modules.pop(name)


def test_records_wait_in_the_bucket_and_workers_share_the_commit(cli, remote, empty_stores, monkeypatch):
    store, output = empty_stores["s3"], {"path": "out", "shards": 3}
    Path("c.yaml").write_text(json.dumps({"input": "in", **STEPS, "output": output}))
    cli("run", "c.yaml")
    run = ["run", "c.yaml", "--set", f"output.path={store.url}/out", *store.options]
    cli(*run, "--set", "output.rejects=true")
    monkeypatch.setattr(dask_runner, "_HELD_BYTES", 0)
    cli(*run, "--overwrite", *remote)
    assert store.files("out/data") == data_files("out")
    assert {name.split("/")[0] for name in store.files("out")} == set(os.listdir("out"))
    fetched = [size for method, path, size in store.proxy.log if method == "GET" and re.search(r"\.job/\w{32}$", path)]
    assert sum(fetched) > sum(map(len, data_files("out").values())) / 2


def test_no_task_of_the_commit_grows_with_the_dataset(monkeypatch):
    shards = {f"data/{n}": f"staged/{n}" for n in range(1000)}
    monkeypatch.setattr(commit, "begin_in_bucket", lambda *_: shards)
    plan = object.__new__(commit.Plan)
    moves = [(key, each.paths) for key, each in commit._deal_moves(None, None, (0, [plan]), None) if each is not plan]
    assert len(dict(moves)) == 16 and dict(pair for _, paths in moves for pair in paths.items()) == shards
    checks = [each.inputs for _, each in commit._deal_checks(list(range(5000)), (0, []), None)]
    assert len(checks) == 5 and [file for files in checks for file in files] == list(range(5000))


@pytest.mark.stress
def test_a_worker_that_is_slow_to_end_does_not_fail_the_run():
    write("in", [example(id=1)])
    Path("rules.py").write_text(
        "import multiprocessing.util, time\n"
        "if multiprocessing.current_process().name.startswith('Dask'):\n"
        "    multiprocessing.util.Finalize(None, time.sleep, [600], exitpriority=1)\n"
        "def keep(id): return True"
    )
    Path("c.yaml").write_text("{input: in, filter: {python: 'rules.py:keep'}, output: out}")
    assert "Traceback" not in finish(start("run", "c.yaml", "--runner=DaskRunner", "--workers=1"))


def test_workers_survey_a_large_input_and_the_launcher_reads_only_its_start(cli, remote, empty_stores, monkeypatch):
    for name in ("MOST_BYTES", "MOST_FILES", "SHARE_BYTES"):
        monkeypatch.setattr(f"tfrebuild.core.formats.shares.{name}", 1)
    monkeypatch.setattr("tfrebuild.core.expressions.rules.probe.FIRST_RECORDS", 1)
    Path("raw").mkdir()
    # Only the later files show that `code` is text, `price` a float, and `note` a number.
    for number, (code, price) in enumerate([("7", "1"), ("x8", "2.5"), ("x9", "3.10")]):
        Path(f"raw/{number}.csv").write_text(f"code,price\n{code},{price}\n")
        pq.write_table(pa.table({"note": [number or None]}), f"raw/{number}.parquet")
    store = empty_stores["s3"]
    for path in Path("raw").iterdir():
        store.put(str(path), path.read_bytes())
    opened = set()
    fetch = BeamStorage.open
    monkeypatch.setattr(BeamStorage, "open", lambda self, path: opened.add(Path(path).name) or fetch(self, path))
    for suffix in ("csv", "parquet"):
        options = ["--format", "parquet", "--overwrite"]
        cli("convert", f"raw/*.{suffix}", "--to", "local", *options)
        opened.clear()
        ran = cli("convert", f"{store.url}/raw/*.{suffix}", "--to", "out", *options, *remote, *store.options)
        assert "first looks at 3 files" in ran.err and data_files("out") == data_files("local")
        assert f"0.{suffix}" in opened and len({name for name in opened if name.endswith(suffix)}) < 3
    store.put("raw/1.csv", b"\xff\xfe")
    ran = cli("inspect", f"{store.url}/raw/*.csv", *remote, *store.options, status=1)
    assert "1.csv: the file is not UTF-8" in ran.err
