"""Sizes and repetitions beyond what CI has time for."""

import os
import random
import resource
import shutil
import time
from glob import glob
from pathlib import Path

import pytest
from judges import data_files, example, frames, manifest_of, read_split, write
from processes import finish, start, wait_for

pytestmark = pytest.mark.stress


@pytest.fixture(autouse=True)
def removed_afterwards(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def has_spilled():
    """`Path.glob` would fail on a folder that the running job removes meanwhile."""
    return bool(glob(".out.*/*/spill/*"))


@pytest.mark.parametrize("steps", ["", "map: {python: 'copy:copy'}\n"])
def test_fifty_kills(steps):
    write("in", [example(id=n, blob=os.urandom(2000)) for n in range(40_000)])
    Path("c.yaml").write_text(steps + "input: in\noutput: {path: out, shards: 8}")
    finish(start("run", "c.yaml", "--set", "seed=1", "--set", "output.path=old"))
    process = start("run", "c.yaml")
    wait_for(has_spilled)
    began = time.monotonic()
    finish(process)
    working, old, new = time.monotonic() - began, data_files("old"), data_files("out")
    rng, states, stages = random.Random(0), set(), set()
    for kill in range(50):
        shutil.rmtree("out")
        if kill % 2:
            shutil.copytree("old", "out")
        process = start("run", "c.yaml", "--overwrite")
        # The clock starts when work does, so that kills are not spent on imports.
        wait_for(lambda process=process: has_spilled() or process.poll() is not None)
        time.sleep(rng.uniform(0, 1.1 * working))
        process.kill()
        process.communicate()
        left = {"writing": ".out.*/*/attempts/*", "before writing": ".out.*/*/spill"}
        stages.add(next((stage for stage, pattern in left.items() if list(Path().glob(pattern))), "done"))
        if os.path.exists("out"):
            assert manifest_of("out") and data_files("out") in ((old, new) if kill % 2 else (new,))
        else:
            assert not kill % 2
        states.add("none" if not os.path.exists("out") else "old" if data_files("out") == old else "new")
        finish(start("run", "c.yaml", "--overwrite"))
        assert data_files("out") == new and not list(Path().glob(".*"))
    assert states == {"none", "old", "new"} and stages >= {"before writing", "writing"}


def test_a_single_file_of_5_gib():
    blob = os.urandom(1 << 20)
    with open("in", "wb") as file:
        for number in range(5 * 1024):
            file.write(frames([example(id=number, blob=blob)]))
    finish(start("convert", "in", "--to", "out", "--set", "filter=id % 1000 == 119", "--set", "output.shuffle=true"))
    assert sorted(read_split("out")) == sorted(example(id=n, blob=blob) for n in range(119, 5120, 1000))
    finish(start("convert", "in", "--to", "whole", "--set", "output.shuffle=true", "--set", "output.shards=1"))
    assert "ok: 5,120" in finish(start("verify", "whole"))


@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
def test_a_record_of_500_mb(file_format):
    records = write("in", [example(blob=b"\xff"), example(blob=os.urandom(500_000_000)), example(blob=b"b")])
    finish(start("convert", "in", "--to", "out", "--format", file_format))
    finish(start("convert", "out", "--to", "back"))
    assert read_split("back") == records


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_20000_tiny_files_and_2000_shards_with_few_descriptors(compression):
    records = [payload for n in range(20_000) for payload in write(f"in/{n}.tfrecord", [example(id=n)], compression)]
    arguments = ["--set", "output.shards=2000", "--set", "output.shuffle=true", "--set", "filter=id >= 0"]
    finish(start("convert", "in", "--to", "out", *arguments, limits={resource.RLIMIT_NOFILE: 256}))
    assert len(data_files("out")) == 2000 and sorted(read_split("out")) == sorted(records)
