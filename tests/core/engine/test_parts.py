"""Parts: the next run uses those that are still right, and no others."""

import os
import pickle
import random
import shutil
from pathlib import Path

import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from judges import column, data_files, example, write
from processes import start, wait_for

import tfrebuild
from tfrebuild.core.config.load import load_config
from tfrebuild.core.engine.execution import spill
from tfrebuild.core.outputs.destination import Destination, locked
from tfrebuild.pipelines.launch import rebuild_job
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.transforms.apply import RunTask, TaskPipeline

RULES = """
import os, time
from helper import FACTOR

def slow(record):
    with open("calls", "a") as file:
        file.write(".")
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return record | {"y": record["id"] * FACTOR}
"""
CONFIG = "input: in\nsteps: [{map: {python: 'rules.py:slow'}}]\noutput: out\n"


def add_file(number):
    write(f"in/{number}", [example(id=100 * number + n) for n in range(100)])


@pytest.fixture
def job():
    for number in range(8):
        add_file(number)
    Path("rules.py").write_text(RULES)
    Path("helper.py").write_text("FACTOR = 2")
    Path("c.yaml").write_text(CONFIG)
    Path("calls").touch()


def calls():
    count = os.path.getsize("calls")
    Path("calls").write_text("")
    return count


def test_a_killed_run_is_resumed(job, cli, monkeypatch):
    cli("run", "c.yaml", "--set", "output=whole")
    assert calls() == 800
    monkeypatch.setenv("PAUSE", "0.005")
    process = start("run", "c.yaml")
    wait_for(lambda: os.path.getsize("calls") >= 600)
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.kill()
    process.communicate()
    calls()
    ran = cli("run", "c.yaml")
    assert calls() < 400 and "reused" in (ran.out + ran.err).lower()
    assert data_files("out") == data_files("whole") and not list(Path().glob(".*"))


def test_dying_at_50_moments(job, monkeypatch):
    """A kill leaves the files as they were at some moment, so copies of the folder stand for 50 kills."""
    config = {"input": "in", "map": {"python": "rules.py:slow"}, "output": "out", "cache": "cache"}
    tfrebuild.rebuild(config)
    whole, rng = data_files("out"), random.Random(0)
    parts = {path: path.read_bytes() for path in sorted(Path("cache").glob("*.part"))}
    for _ in range(50):
        shutil.rmtree("cache"), os.mkdir("cache")
        finished = rng.sample(list(parts), rng.randrange(len(parts) - 8, len(parts)))
        for path, data in parts.items():
            cut = data[: rng.randrange(len(data))]
            states = [(f"{path}.{'0' * 32}", cut), (path, cut), (path, cut + bytes(len(data) - len(cut) - 1) + b"x")]
            name, data = (path, data) if path in finished else rng.choice(states)
            Path(name).write_bytes(data)
        calls()
        tfrebuild.rebuild(config, overwrite=True, workers=1)
        assert data_files("out") == whole and 0 < calls() <= 13 * (len(parts) - len(finished))


def test_the_cache_pays_only_for_what_is_new(job, cli):
    def run(*flags):
        cli("run", "c.yaml", "--overwrite", "--set", "cache=cache", *flags)
        return calls()

    assert (run(), run(), run("--workers", "1")) == (800, 0, 0)
    add_file(8)
    assert run() == 100
    cli("run", "c.yaml", "--set", "output=fresh")
    assert calls() == 900 and data_files("out") == data_files("fresh")
    write("in/0", [example(id=-1)])
    assert run() == 1
    Path("helper.py").write_text("FACTOR = 30")
    Path("cache/notes.txt").write_text("mine")
    before = set(os.listdir("cache"))
    assert run("--clean-cache") == 801 and -30 in column("out", "y")
    assert before & set(os.listdir("cache")) == {"notes.txt"}


def test_a_changed_table_or_step_is_not_reused():
    write("in/a", [example(id=n, text="x" * 300) for n in range(20)])
    for word, suffix in (("a", "!"), ("b", "!"), ("b", "?")):
        Path("t.csv").write_text("id,word\n" + "".join(f"{n},{word * 200}\n" for n in range(20)))
        steps = [{"join": {"table": "t.csv", "key": "id"}}, {"derive": {"t": f"text + word + '{suffix}'"}}]
        tfrebuild.rebuild({"input": "in", "steps": steps, "cache": "cache", "output": "out"}, overwrite=True)
        assert set(column("out", "t")) == {"x" * 300 + word * 200 + suffix} and os.listdir("cache")


def test_a_config_that_changes_no_bulk_writes_no_part():
    write("in/a", [example(id=n, text="x" * 300) for n in range(20)])
    steps = [{"derive": {"n": "id % 3"}}, {"dedupe": "id"}, {"aggregate": {"per": "n", "features": {"c": "count()"}}}]
    tfrebuild.rebuild({"input": "in", "steps": steps, "cache": "cache", "output": "out"})
    assert not list(Path().glob("cache/*"))


def test_no_element_or_side_input_holds_the_records(tune):
    """As on a cluster, where bulk travels inside elements. Only the blocks on their way to a writer are large."""
    for number in range(2):
        write(f"in/{number}", [example(id=n, text=f"{n:05d}" * 2000) for n in range(400)])
    tune(cache_bytes=0, frees_spill=False)
    steps = [{"derive": {"t": "text + text"}}, {"dedupe": "id"}, {"map": lambda record: [record, record]}]
    config, runtime = load_config({"input": "in", "steps": steps, "output": "out"}), Runtime()
    source = open_source(config, runtime)
    destination = Destination(source.storage, config.output.path, False)
    with locked(config.output.path):
        overflow = spill.Overflow(source.storage, os.path.abspath("temp"))
        pipeline = TaskPipeline(FnApiRunner(), PipelineOptions([]), lambda task: Measured(task, overflow), "temp")
        rebuild_job(config, source, runtime, destination).graph(pipeline)
        pipeline.run()
    sizes = [line.split() for line in Path("sizes").read_text().splitlines()]
    assert {"Ledger", "Block", "side"} <= {kind for kind, _ in sizes} and len(column("out", "id")) == 800
    assert max(int(size) for kind, size in sizes if kind != "Block") < 200_000
    assert 1_000_000 < max(int(size) for _, size in sizes) < 64 << 20


class Measured(RunTask):
    def process(self, element, *sides):
        with open("sizes", "a") as file:
            file.write(f"side {len(pickle.dumps([list(side) for side in sides]))}\n")
            for result in super().process(element, *sides):
                value = result[1] if isinstance(result, tuple) else result
                file.write(f"{type(value).__name__} {len(pickle.dumps(value))}\n")
                yield result


@pytest.mark.parametrize(
    ("path", "lines"),
    [
        ("by_name.py", "from importlib import import_module\nm = import_module('by_name')"),
        ("by_value.py", "import importlib\nm = importlib.import_module('by_' + 'value')"),
        ("lib/in_lib.py", "import os, sys\nsys.path.insert(0, os.path.abspath('lib'))\nimport in_lib as m"),
    ],
)
def test_a_module_that_is_imported_in_a_roundabout_way_counts_too(path, lines):
    write("in", [example(id=1)])
    Path("lib").mkdir()
    Path("f.py").write_text(f"{lines}\ndef f(id): return m.K")
    for value in (1, 22):
        Path(path).write_text(f"K = {value}")
        config = {"input": "in", "derive": {"y": {"python": "f.py:f"}}, "cache": "parts", "output": "out"}
        tfrebuild.rebuild(config, if_changed=True)
        assert column("out", "y") == [value]


def test_each_function_gets_the_helper_beside_it():
    write("in", [example(id=1)])
    for number in (1, 2, 3, 1):
        Path(folder := f"job{number}").mkdir(exist_ok=True)
        Path(folder, "beside.py").write_text(f"K = {number}")
        Path(folder, "f.py").write_text("from beside import K\ndef f(id): return K")
        tfrebuild.rebuild(
            {"input": "in", "derive": {"y": {"python": f"{folder}/f.py:f"}}, "output": "out"}, overwrite=True
        )
        assert column("out", "y") == [number]
