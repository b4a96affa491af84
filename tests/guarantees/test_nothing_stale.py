"""`cache`, `--if-changed` and a resumed run notice whatever a result was made from, and nothing else."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jobs
import pytest
from judges import column, example, manifest_of, write
from processes import finish, start

import tfrebuild

LONG_AGO = 1_600_000_000
MAP = {"map": {"python": "f.py:mapped"}}
FUNCTIONS = """
def mapped(record): return record | {"y": k()}
def derived(id): return k()
def batched(batch): return batch.append_column("y", [k()] * len(batch))
def kept(id): return id == k()
def key(id): return min(id, k())
def weight(id): return k()
"""
READS = "def k(): return int(open('k.txt').read())"


def put(path, text):
    """As from an archive with fixed times, so that neither its size nor its time shows a change."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (LONG_AGO, LONG_AGO))


def job(code, steps=MAP):
    write("in", [example(id=n) for n in range(4)])
    Path("f.py").write_text(code + "\n" + FUNCTIONS)
    Path("c.yaml").write_text(json.dumps({"input": "in", "cache": "cache", "output": "out", **steps}))


@pytest.fixture
def rebuilt(cli):
    """Runs the job, which must then be up to date, and must reuse every part."""

    def run(*flags):
        cli("run", "c.yaml", "--if-changed", *flags)
        assert "up to date" in cli("run", "c.yaml", "--if-changed", *flags).out
        parts = {path: path.stat().st_ino for path in Path("cache").glob("*.part")}
        manifest = manifest_of("out")
        cli("run", "c.yaml", "--overwrite", *flags)
        assert parts == {path: path.stat().st_ino for path in Path("cache").glob("*.part")}
        assert manifest_of("out") == manifest

    return run


@pytest.fixture
def site(monkeypatch):
    """A folder of installed packages."""
    folder = Path("site-packages").absolute()
    for name, requires in (("outer", "Requires-Dist: inner\n"), ("inner", "")):
        put(folder / f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n{requires}")
        put(folder / f"{name}-1.dist-info/RECORD", f"{name}/__init__.py,,\n")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")]))
    yield folder
    for name in ("outer", "inner", "loose"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param("K = int(open('k.txt').read())\ndef k(): return K", id="at-import"),
        pytest.param(READS, id="when-called"),
        pytest.param(f"import functools\n@functools.cache\n{READS}", id="once"),
        pytest.param("def k(): return int(open('k.txt', 'r+').read())", id="open-to-write-too"),
        pytest.param("import numpy\ndef k(): return int(numpy.loadtxt('k.txt'))", id="by-a-package"),
        pytest.param("from helper import k", id="by-a-helper"),
        pytest.param(
            "from concurrent.futures import ThreadPoolExecutor\nfrom pathlib import Path\n"
            "pool = ThreadPoolExecutor(1)\n"
            "def k(): return int(pool.submit(Path('k.txt').read_text).result())",
            id="on-its-own-thread",
        ),
    ],
)
def test_a_file_that_a_function_reads(rebuilt, code):
    job(code)
    put("helper.py", "K = int(open('k.txt').read())\ndef k(): return K")
    for value in (1234567, 7654321, 1726354):
        put("k.txt", str(value))
        rebuilt()
        assert column("out", "y") == [value] * 4 and str(value) not in Path("out/manifest.json").read_text()


@pytest.mark.parametrize(
    ("steps", "feature", "expected"),
    [
        ({"derive": {"y": {"python": "f.py:derived"}}}, "y", [2] * 4),
        ({"map": {"python": "f.py:batched", "batched": True}}, "y", [2] * 4),
        ({"filter": {"python": "f.py:kept"}}, "id", [2]),
        ({"derive": {"y": "min(id, 2)"}, "filter": "id > 0", "dedupe": {"key": {"python": "f.py:key"}}}, "y", [1, 2]),
        ({"resample": {"weight": {"python": "f.py:weight"}}}, "id", [0, 0, 1, 1, 2, 2, 3, 3]),
    ],
)
def test_in_every_step(rebuilt, steps, feature, expected):
    job(READS, steps)
    for value in "12":
        put("k.txt", value)
        rebuilt()
    assert sorted(column("out", feature)) == expected


def test_in_worker_processes():
    job(f"import functools\n@functools.cache\n{READS}")
    run = ["run", "c.yaml", "--if-changed", "--direct_running_mode=multi_processing"]
    for value in (1, 2):
        put("k.txt", str(value))
        finish(start(*run))
        assert column("out", "y") == [value] * 4
    manifest = manifest_of("out")
    shutil.rmtree("cache")
    assert tfrebuild.rebuild("c.yaml", overwrite=True) == manifest


def test_a_part_that_was_made_from_what_the_function_remembered():
    job(f"import functools\n@functools.cache\n{READS}")
    write("in", [example(id=n) for n in range(100)])
    for value in (1, 2):
        put("k.txt", str(value))
        tfrebuild.rebuild("c.yaml", overwrite=True, workers=1)
        assert column("out", "y") == [value] * 100 and len(os.listdir("cache")) > 1


def test_a_helper_that_remembers_for_another_function(rebuilt):
    job("from helper import k", {"filter": {"python": "g.py:keep"}, **MAP})
    put("helper.py", f"import functools\n@functools.cache\n{READS}")
    put("g.py", "from helper import k\ndef keep(id): return k() > 0")
    for value in (1, 2):
        put("k.txt", str(value))
        rebuilt()
        assert column("out", "y") == [value] * 4


def test_a_resumed_run(cli):
    job("K = int(open('k.txt').read())\ndef k(): return K")
    put("g.py", "def keep(id): return open('ready.txt').read() == ''")
    steps = [MAP, {"sample": 4}, {"filter": {"python": "g.py:keep"}}]
    Path("c.yaml").write_text(json.dumps({"input": "in", "steps": steps, "output": "out"}))
    put("k.txt", "1")
    cli("run", "c.yaml", status=1)
    put("k.txt", "2")
    cli("run", "c.yaml", status=1)
    put("ready.txt", "")
    assert "Reused 1 of 1" in cli("run", "c.yaml").err and column("out", "y") == [2] * 4


@pytest.mark.parametrize(
    "code",
    [
        "def k():\n    try: return len(open('new.txt').read())\n    except OSError: return 0",
        "import glob\ndef k(): return len(glob.glob('*.txt'))",
    ],
)
def test_a_file_that_was_not_there(rebuilt, code):
    job(code)
    rebuilt()
    put("new.txt", "x")
    rebuilt()
    assert column("out", "y") == [1] * 4


def test_a_database(rebuilt):
    job("import sqlite3\ndef k(): return sqlite3.connect('k.db').execute('pragma user_version').fetchone()[0]")
    for value in (1, 2):
        with closing(sqlite3.connect("k.db")) as database:
            database.execute(f"pragma user_version = {value}")
        rebuilt()
        assert column("out", "y") == [value] * 4


def test_a_file_for_each_record_is_summed_up_by_its_folder(rebuilt):
    job("def own(id): return int(open(f'files/{id}/k').read())", {"derive": {"y": {"python": "f.py:own"}}})
    write("in", [example(id=n) for n in range(600)])
    for n in range(600):
        put(f"files/{n}/k", "1")
    for changed in (0, 599):
        put(f"files/{changed}/k", "2")
        rebuilt()
    assert sum(column("out", "y")) == 602 and list(manifest_of("out")["used"]) == ["files/**"]


def test_what_a_function_writes_and_the_system_are_no_inputs(rebuilt):
    job("""
import logging, os, tempfile
log = logging.FileHandler("f.log")
def k():
    open("calls", "a").write(".")
    open("calls").read(), open("/proc/uptime").read(), open("/dev/urandom", "rb").read(1)
    with open("count", "a+") as count:
        count.write(".")
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
        os.mkdir(f"{folder}/inner")
        open(f"{folder}/x", "w").close(), open(f"{folder}/x").read(), open(file.name).read(), os.listdir(folder)
    return 1
""")
    rebuilt()
    assert manifest_of("out")["used"] == {}


@pytest.mark.parametrize("making", ["os.path.exists('k.txt') or open('k.txt', 'w').write('1')", "open('k.txt', 'a')"])
def test_a_file_that_the_function_makes_if_it_is_missing(rebuilt, making):
    job(f"import os\n{making}\nK = int(open('k.txt').read() or 1)\ndef k(): return K")
    rebuilt()
    put("k.txt", "2")
    rebuilt()
    assert column("out", "y") == [2] * 4


@pytest.mark.parametrize("declared", ["words/k.txt", "words"])
def test_depends_names_what_native_code_opens(rebuilt, cli, declared):
    code = "import pyarrow as pa\nK = int(pa.OSFile('words/k.txt').read())\ndef k(): return K"
    job(code, {"map": {"python": "f.py:mapped", "depends": [declared]}})
    assert "there is no file or folder" in cli("run", "c.yaml", status=2).err
    for value in (1, 2):
        put("words/k.txt", str(value))
        rebuilt()
        assert column("out", "y") == [value] * 4


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("outer/__init__.py", "from outer import K\ndef k(): return K"),
        ("outer/__init__.py", "def k():\n    import outer\n    return outer.K"),
        ("outer/__init__.py", "import importlib\ndef k(): return importlib.import_module('outer'.lower()).K"),
        ("loose.py", "def k():\n    import loose\n    return loose.K"),
    ],
)
def test_a_package_that_is_imported_late_or_was_imported_before(rebuilt, site, monkeypatch, path, code):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    job(code)
    for value in (1, 2):
        put(site / path, f"K = {value}")
        __import__(path.partition("/")[0].removesuffix(".py"))
        rebuilt()
        assert column("out", "y") == [value] * 4


def test_a_package_that_another_requires_or_whose_name_is_computed(site):
    job("import importlib\ndef k(): return importlib.import_module('ou' + 'ter').K")
    put(site / "outer/__init__.py", "from inner import K")
    for value in (1, 22):
        put(site / "inner/__init__.py", f"K = {value}")
        put(site / "inner-1.dist-info/METADATA", f"Name: inner\nVersion: {value}\n")
        finish(start("run", "c.yaml", "--if-changed"))
        assert column("out", "y") == [value] * 4
    assert "up to date" in subprocess.getoutput(f"{sys.executable} -m tfrebuild run c.yaml --if-changed")


def test_a_helper_that_the_program_imported_first(rebuilt, monkeypatch):
    job("from early import k")
    put("early.py", "K = int(open('k.txt').read())\ndef k(): return K")
    put("k.txt", "1")
    monkeypatch.syspath_prepend(os.getcwd())
    __import__("early")
    for value in (2, 3):
        put("k.txt", str(value))
        rebuilt()
        assert column("out", "y") == [value] * 4


@pytest.mark.parametrize("function", ["f.py:mapped", "f:mapped"])
def test_old_bytecode(monkeypatch, function):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    job("import helper\ndef k(): return helper.K", {"map": {"python": function}})
    for value in (1, 2):
        put("helper.py", f"K = {value}")
        finish(start("run", "c.yaml", "--overwrite"))
        assert column("out", "y") == [value] * 4 and list(Path("__pycache__").glob("helper.*"))


def test_a_named_file_of_the_same_size_and_time(rebuilt):
    put("t.csv", "name\na.txt\n")
    config = {"input": "t.csv", "derive": {"body": {"file": "name", "folder": "files"}}}
    Path("c.yaml").write_text(json.dumps(config | {"cache": "cache", "output": "out"}))
    for text in ("old", "new"):
        put("files/a.txt", text)
        rebuilt()
        assert column("out", "body") == [text]


def test_an_input_of_the_same_size_and_time(rebuilt):
    Path("c.yaml").write_text("{input: t.csv, output: out}")
    for value in (1, 2):
        put("t.csv", f"id\n{value}\n")
        rebuilt()
        assert column("out", "id") == [value]


@pytest.mark.parametrize("how", [{}, {"ngram": 1}])
def test_the_other_dataset_of_the_same_size_and_time(rebuilt, how):
    job("def k(): return 1")
    put("t.csv", "word\nred\ntan\n")
    steps = [{"exclude": {"key": "word", "input": "other.csv", **how}}, MAP]
    Path("c.yaml").write_text(json.dumps({"input": "t.csv", "steps": steps, "cache": "cache", "output": "out"}))
    for excluded, kept in (("red", "tan"), ("tan", "red")):
        put("other.csv", f"word\n{excluded}\n")
        rebuilt()
        assert column("out", "word") == [kept]


@pytest.mark.parametrize("how", [{}, {"ngram": 1}])
def test_a_file_that_is_read_only_for_the_other_dataset(how):
    put("f.py", "def word(name): return open(name).read() if '.' in name else name")
    put("t.csv", "name\nred\ntan\n")
    put("other.csv", "name\nk.txt\n")
    steps = [{"derive": {"word": {"python": "f.py:word"}}}, {"exclude": {"key": "word", "input": "other.csv", **how}}]
    for excluded, kept in (("red", "tan"), ("tan", "red")):
        put("k.txt", excluded)
        tfrebuild.rebuild({"input": "t.csv", "steps": steps, "output": "out"}, if_changed=True)
        assert column("out", "word") == [kept]


def test_a_resolved_config_has_only_its_own_steps():
    write("in", [example(id=1)])
    config = tfrebuild.rebuild({"input": "in", "output": "out"})["config"]
    assert "dedupe" not in config
    assert tfrebuild.rebuild(config | {"dedupe": False}, overwrite=True)["config"] == config


def test_an_environment_variable_that_a_function_only_looks_for(monkeypatch):
    Path("flag.py").write_text("import os\ndef tag(record):\n    return {'is_set': int('TAG' in os.environ)}\n")
    config = {"input": [{"id": 0}], "map": {"python": "flag.py:tag"}, "output": "out"}
    tfrebuild.rebuild(config)
    monkeypatch.setenv("TAG", "")
    tfrebuild.rebuild(config, if_changed=True)
    assert list(tfrebuild.records("out")) == [{"is_set": 1}]


@pytest.mark.parametrize(
    "read", ["os.environ['TAG']", "dict(os.environ)['TAG']", "os.getenv('tag'.upper())", "os.path.expandvars('$TAG')"]
)
def test_an_environment_variable_that_a_function_reads(monkeypatch, read):
    Path("salted.py").write_text(f"import os\ndef tag(record):\n    return record | {{'tag': {read}}}\n")
    jobs.write_rows("rows.jsonl", [{"id": 1}])
    for tag in ("first", "second"):
        monkeypatch.setenv("TAG", tag)
        written = jobs.run("rows.jsonl", {"map": {"python": "salted.py:tag"}}, cache="parts")
        assert written["train"] == [{"id": 1, "tag": tag}]
