"""One config gives the same bytes on threads, on processes, and on a Dask cluster that loses a worker."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from distributed import LocalCluster
from emulators import free_port
from judges import data_files, example, image, manifest_of, write
from processes import finish, start, wait_for
from runner_job import CONFIG, RULES, write_job


@pytest.fixture
def expected(cli, tune):
    write_job()
    cli("run", "config.yaml")
    files, manifest = data_files("out"), manifest_of("out")
    shutil.rmtree("out")
    tune(unit_bytes=9000, partition_rows=500)
    return files, manifest


@pytest.fixture(scope="module")
def dask():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield ["--runner", "DaskRunner", "--dask_client_address", cluster.scheduler_address]


@pytest.mark.parametrize("mode", ["multi_threading", "multi_processing"])
def test_direct_runner(cli, expected, mode):
    cli("run", "config.yaml", "--runner=DirectRunner", f"--direct_running_mode={mode}", "--direct_num_workers=2")
    assert (data_files("out"), manifest_of("out")) == expected


def test_a_worker_process_that_dies(cli, expected):
    Path("kill").touch()
    assert "worker process died" in cli("run", "config.yaml", "--direct_running_mode=multi_processing", status=1).err
    assert not os.path.exists("out")


@pytest.mark.parametrize("kill", [False, True])
def test_dask(cli, expected, dask, kill):
    if kill:
        Path("kill").touch()
    assert "Wrote" in cli("run", "config.yaml", *dask).out
    assert (data_files("out"), manifest_of("out")) == expected
    assert not Path("kill").exists() and not list(Path().glob(".*"))


@pytest.mark.parametrize("encoding", ["format: parquet", "compression: zlib"])
def test_other_encodings_give_the_same_bytes_on_dask(cli, tune, dask, encoding):
    write_job()
    Path("config.yaml").write_text(CONFIG.replace("compression: gzip", encoding))
    cli("run", "config.yaml")
    local = data_files("out")
    tune(unit_bytes=9000, partition_rows=500)
    cli("run", "config.yaml", "--overwrite", *dask)
    assert data_files("out") == local and not any(name.endswith(".gz") for name in local)


def test_every_edit_gives_the_same_bytes_on_processes_and_on_dask(cli, dask):
    write("in", [example(id=n, label=n % 3, tags=[n % 2, 1], image=image(n)) for n in range(60)])
    write("other", [example(id=5)])
    Path("t.csv").write_text("id,size\n" + "".join(f"{n},{n % 7}\n" for n in range(55)))
    Path("edits.py").write_text("def fix(record): return record | {'new': [record['size']] * 2}")
    config = {
        "sample": 0.9,
        "join": {"table": "t.csv", "key": "id", "missing": "drop"},
        "derive": {"twice": "size * 2"},
        "prune": {"features": "tags", "keep": "tags > 0"},
        "filter": {"all": {"small": "twice < 12"}},
        "exclude": {"key": "id", "input": "other"},
        "split": {"folds": 3, "holdout": 0, "hash": "id"},
        "resample": {"key": "label", "balance": "equal", "measure": "size"},
        "images": {"image": {"max_side": 8}},
        "map": {"python": "edits.py:fix"},
    }
    Path("c.yaml").write_text(json.dumps(config | {"input": "in", "output": {"path": "out", "rejects": True}}))
    results = []
    for options in ([], ["--direct_running_mode=multi_processing"], dask):
        cli("run", "c.yaml", "--overwrite", *options)
        results.append((data_files("out"), manifest_of("out")))
    assert results[0] == results[1] == results[2] and results[0][1]["rejects"]


def test_dask_loses_a_worker_while_writing(cli, expected, dask):
    # The function leaves a trap in its worker, which goes off when that worker has written a shard.
    trap = (
        "\nimport multiprocessing\n"
        "def fsync(descriptor, real=os.fsync, order=os.path.join(os.path.dirname(__file__), 'kill-writer')):\n"
        "    if os.path.exists(order):\n        os.unlink(order)\n        os.kill(os.getpid(), signal.SIGKILL)\n"
        "    real(descriptor)\n"
        "if multiprocessing.current_process().name.startswith('Dask'):\n    os.fsync = fsync\n"
    )
    Path("rules.py").write_text(RULES + trap)
    Path("kill-writer").touch()
    cli("run", "config.yaml", *dask)
    assert data_files("out") == expected[0] and not Path("kill-writer").exists()


def test_dask_plans_inspects_and_explains_failures(cli, expected, dask):
    assert cli("plan", "config.yaml", "--json", *dask).json["dropped"] == expected[1]["dropped"]
    assert cli("inspect", "in", "--json", *dask).json == cli("inspect", "in", "--json").json
    Path("kill-raise").touch()
    error = cli("run", "config.yaml", *dask, status=1).err
    assert "part1, record 377" in error and "ValueError: no good" in error
    assert not os.path.exists("out")


def test_worker_processes_end_with_a_parent_that_nobody_has_waited_for():
    write("in", [example(id=1)])
    Path("rules.py").write_text(
        "import multiprocessing, time\n"
        "def keep(id):\n"
        "    if multiprocessing.parent_process():\n"
        "        open('working', 'w')\n"
        "        time.sleep(600)\n"
        "    return True"
    )
    Path("c.yaml").write_text("{input: in, filter: {python: 'rules.py:keep'}, output: out}")
    process = start("run", "c.yaml", "--direct_running_mode=multi_processing", "--workers=1")
    wait_for(Path("working").exists)
    process.kill()
    finish(process, status=-signal.SIGKILL, timeout=60)  # It reads the pipes to their end before it waits.


def test_a_function_cannot_end_the_run_as_a_success():
    write("in", [example(id=1)])
    Path("edits.py").write_text("import os\ndef leave(record): os._exit(0)")
    Path("c.yaml").write_text("{input: in, map: {python: 'edits.py:leave'}, output: out}")
    assert "os._exit(0)" in finish(start("run", "c.yaml"), status=1)


@pytest.mark.parametrize(("given", "version"), [([], "1.20"), (["--flink_version", "2.2"], "2.2")])
def test_flink_is_the_tested_one_unless_another_is_named(given, version):
    from apache_beam.options.pipeline_options import PipelineOptions

    from tfrebuild.pipelines.runners import portable
    from tfrebuild.pipelines.runtime import Runtime

    runtime = Runtime(["--runner=FlinkRunner", "--job_server_java_launcher=sh", *given])
    options = PipelineOptions(runtime.beam_options)
    portable.adapt_options(options, runtime, ".")
    assert options.get_all_options()["flink_version"] == version


def test_a_job_server_that_cannot_be_had(cli, monkeypatch):
    write("in", [example(id=1)])
    Path("server.jar").touch()
    Path("java").write_text("#!/bin/sh\necho 'Unsupported class file major version'; sleep 0.1; exit 1")
    Path("java").chmod(0o755)
    flink = ["inspect", "in", "--runner=FlinkRunner", "--flink_job_server_jar=server.jar"]
    assert "needs Java" in cli(*flink, "--job_server_java_launcher=absent", status=2).err
    flink.append("--job_server_java_launcher=./java")
    assert "there is no file absent.jar" in cli(*flink, "--flink_job_server_jar=absent.jar", status=2).err
    assert "Unsupported class file" in cli(*flink, status=1).err
    portable = ["inspect", "in", "--runner=PortableRunner"]
    assert "--job_endpoint" in cli(*portable, status=2).err
    endpoint = [f"--job_endpoint=127.0.0.1:{free_port()}", "--job_server_timeout=1"]
    portable += ["--environment_type=EXTERNAL", f"--environment_config=127.0.0.1:{free_port()}"]
    assert "no job server answers" in cli(*portable, *endpoint, status=1).err
