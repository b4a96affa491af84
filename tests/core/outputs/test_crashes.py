"""The output path holds the old dataset, the new one, or nothing that passes for one."""

import _thread
import errno
import gzip
import os
import resource
import shutil
import signal
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from judges import column, data_files, example, frames, header, labelled, write
from processes import finish, start, wait_for

import tfrebuild
from tfrebuild.core.outputs import commit, space
from tfrebuild.native import _native
from tfrebuild.transforms import commit as committing
from tfrebuild.transforms import plan as planning

STUCK = "import pathlib, time\ndef keep(id):\n    pathlib.Path('started').touch()\n    time.sleep(600)\n"


@pytest.fixture
def stuck_run(cli):
    """An overwriting run that hangs in the user's function."""
    labelled("in", {0: 10})
    cli("convert", "in", "--to", "out")
    Path("rules.py").write_text(STUCK)
    process = start("convert", "in", "--to", "out", "--overwrite", "--set", "filter.python=rules.py:keep")
    wait_for(Path("started").exists)
    yield process
    process.kill()
    process.communicate()


def test_ctrl_c_stops_even_a_stuck_function_and_keeps_the_old_output(stuck_run):
    stuck_run.send_signal(signal.SIGINT)
    assert finish(stuck_run, 130, timeout=30).strip() == "interrupted"
    assert column("out", "id") == list(range(10))
    assert not list(Path().glob(".*"))


def test_a_second_run_is_refused_and_the_next_clears_up_after_a_kill(stuck_run, cli):
    assert "another run" in cli("convert", "in", "--to", "out", "--overwrite", status=1).err
    stuck_run.kill()
    stuck_run.wait()
    assert list(Path().glob(".*"))
    cli("convert", "in", "--to", "out", "--overwrite")
    assert not list(Path().glob(".*"))


def test_a_local_run_opens_no_socket(stuck_run):
    assert psutil.Process(stuck_run.pid).net_connections() == []


@pytest.mark.parametrize("can_exchange", [True, False])
def test_dying_at_each_step_of_the_commit(monkeypatch, can_exchange):
    labelled("in", {0: 10})
    old, new = ({"input": "in", "output": {"path": "out", "shards": shards}} for shards in (1, 2))
    tfrebuild.rebuild(new)
    new_files = data_files("out")
    tfrebuild.rebuild(old, overwrite=True)
    old_files, states = data_files("out"), []
    if not can_exchange:
        monkeypatch.setattr(_native, "exchange_paths", lambda *_: False)

    def photograph(call):
        def wrapped(*arguments, **options):
            if not copying:
                copying.append(True)
                states.append(shutil.copytree(".", f"../{Path.cwd().name}-state{len(states)}"))
                copying.clear()
            return call(*arguments, **options)

        return wrapped

    copying = []
    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "fsync", "unlink", "rmdir"):
            patch.setattr(os, name, photograph(getattr(os, name)))
        tfrebuild.rebuild(new, overwrite=True)
    seen = set()
    for state in [os.path.abspath(state) for state in states]:
        monkeypatch.chdir(state)
        whole = os.path.exists("out/manifest.json")
        assert data_files("out") in (old_files, new_files) if whole else not os.path.exists("out")
        seen.add(whole and len(data_files("out")))
        tfrebuild.rebuild(new, overwrite=True)
        assert (data_files("out"), sorted(os.listdir())) == (new_files, ["in", "out"])
    assert seen == ({1, 2} if can_exchange else {False, 1, 2})


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_commit_that_outlives_ctrl_c_cannot_publish_what_is_being_cleared(monkeypatch, can_exchange):
    labelled("in", {0: 10})
    tfrebuild.rebuild({"input": "in", "output": "out"})
    old, clearing, tried = data_files("out"), threading.Event(), threading.Event()
    exchange, publish, unlink = _native.exchange_paths, commit._publish_local, os.unlink

    def interrupted_exchange(*paths):
        _thread.interrupt_main()
        clearing.wait(60)
        return can_exchange and exchange(*paths)

    def watched_publish(*arguments):
        try:
            publish(*arguments)
        finally:
            tried.set()

    def slow_unlink(path, **options):
        unlink(path, **options)
        if str(path).endswith(".tfrecord"):
            clearing.set()
            tried.wait(60)

    monkeypatch.setattr(_native, "exchange_paths", interrupted_exchange)
    monkeypatch.setattr(commit, "_publish_local", watched_publish)
    monkeypatch.setattr(os, "unlink", slow_unlink)
    with pytest.raises(KeyboardInterrupt):
        tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 4}}, overwrite=True)
    assert (data_files("out"), sorted(os.listdir())) == (old, ["in", "out"])


def test_overwriting_keeps_what_the_user_put_beside_the_dataset():
    labelled("in", {0: 10})
    tfrebuild.rebuild({"input": "in", "output": "out"})
    os.makedirs("out/.git/refs")
    for name in ("out/.git/HEAD", "out/notes.txt", "out/data/.DS_Store"):
        Path(name).write_text("mine")
    os.symlink("nowhere", "out/link")
    os.chmod("out", 0o700)
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 2}}, overwrite=True)
    assert Path("out/.git/HEAD").read_text() == Path("out/notes.txt").read_text() == "mine"
    assert (os.readlink("out/link"), os.stat("out").st_mode & 0o777, len(data_files("out"))) == ("nowhere", 0o700, 2)


def test_data_is_flushed_before_the_commit(monkeypatch):
    labelled("in", {0: 4})
    flushed, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: (flushed.append((os.fstat(fd).st_ino, os.path.exists("out"))), fsync(fd))
    )
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 2}})
    assert {(path.stat().st_ino, False) for path in Path("out").rglob("*")} <= set(flushed)
    assert flushed[-1] == (os.stat(".").st_ino, True)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_that_runs_twice_changes_nothing(monkeypatch, overwrite):
    labelled("in", {0: 10})
    if overwrite:
        tfrebuild.rebuild({"input": "in", "output": "out"})
    commit = committing.commit
    monkeypatch.setattr(committing, "commit", lambda *given: commit(*given) and commit(*given))
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 3}}, overwrite=overwrite)
    assert len(data_files("out")) == 3


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_attempts_at_the_commit_at_once(monkeypatch, overwrite):
    labelled("in", {0: 10})
    if overwrite:
        tfrebuild.rebuild({"input": "in", "output": "out"})

    def twice(*given):
        with ThreadPoolExecutor(2) as threads:
            first, second = threads.map(lambda _: commit.commit(*given), range(2))
        assert first == second
        return first

    monkeypatch.setattr(committing, "commit", twice)
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 3}}, overwrite=overwrite)
    assert sorted(column("out", "id")) == list(range(10)) and len(data_files("out")) == 3


def test_a_retried_commit_names_the_same_cause(monkeypatch):
    labelled("in", {0: 10})
    attempt = committing._commit

    def retried(*given):
        labelled("in", {0: 11})
        attempt(*given)
        return attempt(*given)

    monkeypatch.setattr(committing, "_commit", retried)
    with pytest.raises(tfrebuild.DataError, match="changed while"):
        tfrebuild.rebuild({"input": "in", "output": "out"})


def test_an_interruption_after_the_commit_says_that_the_dataset_is_there(cli, monkeypatch):
    labelled("in", {0: 10})
    publish = commit._publish_local
    monkeypatch.setattr(
        commit,
        "_publish_local",
        lambda *given: (publish(*given), os.kill(os.getpid(), signal.SIGTERM), time.sleep(0.3)),
    )
    ran = cli("convert", "in", "--to", "out")
    assert "already published" in ran.err and "Wrote 10 records" in ran.out


def test_converting_into_the_current_folder(cli, monkeypatch):
    labelled("in", {0: 10})
    os.mkdir("out")
    monkeypatch.chdir("out")
    assert "cd ." in cli("convert", "../in", "--to", ".").err
    assert column(".", "id") == list(range(10))


def test_the_next_plan_removes_what_a_killed_one_left(cli, monkeypatch, tmp_path):
    labelled("in", {0: 10})
    os.mkdir("temp")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    Path("rules.py").write_text(STUCK)
    Path("c.yaml").write_text("input: in\noutput: out")
    process = start("plan", "c.yaml", "--set", "filter.python=rules.py:keep")
    wait_for(Path("started").exists)
    cli("plan", "c.yaml")
    assert len(list(Path("temp").glob("tfrebuild*"))) == 1  # it is still in use
    process.kill()
    process.communicate()
    cli("plan", "c.yaml")
    assert not list(Path("temp").glob("tfrebuild*"))


def test_a_disk_that_fills_up():
    write("in", [example(blob=bytes(1000))] * 1000)
    said = finish(start("convert", "in", "--to", "out", limits={resource.RLIMIT_FSIZE: 200_000}), 1)
    assert os.strerror(errno.EFBIG) in said and "Traceback" not in said
    assert os.listdir() == ["in"]


def test_space_is_checked_against_the_plan(monkeypatch):
    write("in", [example(blob=bytes(1000))] * 100)
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(space.shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    with pytest.raises(tfrebuild.RebuildError, match=r"needs at least 1\.0 MB"):
        tfrebuild.rebuild({"input": "in", "resample": {"weight": 10}, "output": "out"})
    assert os.listdir() == ["in"]


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("change", ["append", "truncate", "remove", "swap in secret"])
def test_an_input_that_changes_between_the_passes(monkeypatch, tune, in_place, change):
    write("in", [example(id=n) for n in range(100)])
    tune(in_place=in_place)

    def meddle(*_):
        before = os.stat("in")
        if change == "remove":
            os.unlink("in")
        else:
            numbers = {"append": range(101), "truncate": range(50)}.get(change, reversed(range(100)))
            write("in", [example(id=n) for n in numbers])
        if change == "swap in secret":
            os.utime("in", ns=(before.st_atime_ns, before.st_mtime_ns))

    monkeypatch.setattr(planning, "require_space", meddle)
    with pytest.raises(tfrebuild.DataError, match="changed while"):
        tfrebuild.rebuild({"input": "in", "output": "out"})
    assert not os.path.exists("out")


def test_a_mapped_file_that_shrinks_is_no_crash():
    data = frames([bytes(20_000)])
    Path("a").write_bytes(data)
    sources = _native.Sources([_native.MappedFile(b"a", 0, len(data), False)])
    placement = np.array([(0, 0, len(data), int.from_bytes(data[-4:], "little"), 0, 1)], _native.PLACEMENT)
    assert sources.gather(placement, bytearray(len(data))) == 1
    os.truncate("a", 0)
    assert sources.gather(placement, bytearray(len(data))) == 0


@pytest.mark.parametrize("start_of_file", [b"", header(2**31 - 1)])
def test_a_gzip_bomb_under_a_memory_cap(start_of_file):
    Path("a.tfrecord").write_bytes(gzip.compress(start_of_file + bytes(100)) + gzip.compress(bytes(50 << 20)) * 24)
    said = finish(start("inspect", "a.tfrecord", limits={resource.RLIMIT_DATA: 600 << 20}), 1)
    assert "record 0" in said and "Traceback" not in said


def test_if_changed(cli, monkeypatch):
    labelled("in/a", {0: 5})
    Path("rules.py").write_text("def keep(id): return True")
    Path("w.csv").write_text("0,2")
    Path("c.yaml").write_text(
        "input: in\noutput: out\nfilter: {python: 'rules.py:keep'}\nresample: {key: label, weight: {table: w.csv}}"
    )
    changes = {
        "no output yet": lambda: None,
        "rules.py changed": lambda: Path("rules.py").write_text("def keep(id): return id"),
        "w.csv changed": lambda: Path("w.csv").write_text("0,3"),
        "config changed: seed": lambda: Path("c.yaml").write_text(Path("c.yaml").read_text() + "\nseed: 1"),
        "inputs were added": lambda: labelled("in/b", {0: 5}),
        "inputs were changed": lambda: labelled("in/b", {0: 6}),
        "inputs were removed": Path("in/b").unlink,
        "shards are missing": lambda: shutil.rmtree("out/data"),
        "version changed": lambda: (
            monkeypatch.setattr("tfrebuild.core.outputs.staleness.VERSION", "9")
            or monkeypatch.setattr("tfrebuild.core.plan.plan.VERSION", "9")
        ),
    }
    for reason, change in changes.items():
        change()
        assert reason in cli("run", "c.yaml", "--if-changed").err
        with monkeypatch.context() as patch:
            patch.setattr("tfrebuild.core.inputs.source.ReadOptions.reader", None)
            assert "up to date" in cli("run", "c.yaml", "--if-changed").out
    assert len(column("out", "id")) == 12
