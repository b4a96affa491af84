"""Runs every config in configs/ on generated data."""

import runpy
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT
from judges import column, counts, data_files, example, image, load_dataset, manifest_of, read, read_split, value, write
from PIL import Image


@pytest.fixture
def run(cli):
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    return lambda name: cli("run", f"{name}.yaml")


def test_every_config_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in (ROOT / "configs").glob("*.yaml"))


def test_demo(cli):
    shutil.copytree(ROOT / "configs", "configs")
    runpy.run_path("configs/demo_data.py")["write_sample"](Path("demo/birds"))
    assert "hoopoe" in cli("run", "configs/demo.yaml").out
    train, validation = counts("demo/rebuilt", "species"), counts("demo/rebuilt", "species", "validation")
    assert train["sparrow"] - train["kingfisher"] <= 1 and validation["sparrow"] > 10 * validation["kingfisher"]


def test_whales(run):
    records = write(
        "data/whales/a.tfrec",
        [example(image_name=f"w_{n % 20:03d}-{n}.jpg", image=image(n), target=n % 20) for n in range(400)],
    )
    run("whales")
    repeat_count = runpy.run_path("whale_weights.py")["repeat_count"]
    written = read_split("rebuilt/whales")
    assert Counter(written) == {record: repeat_count(value(record, "image_name")) for record in records}
    assert len(written) == 520
    assert sum(a == b for a, b in pairwise(written)) < 8


def test_filter(run):
    rng = np.random.default_rng(0)
    for file in range(10):
        write(
            f"data/out{file}.tfexamples",
            [example(filter_on_this=rng.random(), sequence=rng.random(rng.integers(50, 70))) for _ in range(1000)],
        )
    run("filter")
    spec = {"filter_on_this": tf.io.FixedLenFeature([], tf.float32)}
    every = tf.data.TFRecordDataset(tf.io.gfile.glob("data/out*"))
    expected = every.filter(lambda record: tf.io.parse_single_example(record, spec)["filter_on_this"] < 0.5)
    assert Counter(read_split("rebuilt/filtered")) == Counter(expected.as_numpy_iterator())
    sizes = [len(read(f"rebuilt/filtered/data/{name}")) for name in data_files("rebuilt/filtered")]
    assert len(sizes) == 10 and max(sizes) - min(sizes) <= 1


def test_xrays(run, cli):
    write("data/xrays.tfrecord", [example(image=image(n), report=f"Finding {n}.\nNo effusion.") for n in range(5)])
    run("xrays")
    cli("convert", "data/xrays.tfrecord", "--to", "xrays", "--format", "parquet")
    assert data_files("xrays") == data_files("rebuilt/xrays")
    first = load_dataset("xrays")["train"][0]
    assert isinstance(first["image"], Image.Image) and first["report"] == "Finding 0.\nNo effusion."


def test_detection(run):
    write(
        "data/detection/a",
        [example({"id": n, "image/object/class/label": [1, 1, 2] if n == 0 else [1]}) for n in range(90)],
    )
    run("detection")
    assert counts("rebuilt/detection", "id") == {n: 3 if n == 0 else 1 for n in range(90)}


def test_multilingual(run):
    for language, size in (("en", 500), ("de", 90), ("sw", 10)):
        write(
            f"data/{language}/a",
            [example(text=f"{language} {n}", note=1 if language == "de" else None) for n in range(size)] * 2,
        )
    run("multilingual")
    assert Counter(text[:2] for text in column("rebuilt/multilingual", "text")) == {"en": 280, "de": 280, "sw": 40}
    assert manifest_of("rebuilt/multilingual")["dropped"]["duplicate"] == 600


def test_patient_folds(run):
    write("data/scans/a", [example(patient_id=f"p{n // 4}", target=int(n // 4 % 10 == 0)) for n in range(400)])
    run("patient_folds")
    assert not set(column("rebuilt/fold0", "patient_id")) & set(column("rebuilt/fold0", "patient_id", "validation"))
    assert (counts("rebuilt/fold0", "target"), counts("rebuilt/fold0", "target", "validation")) == (
        {0: 160, 1: 160},
        {0: 72, 1: 8},
    )
    assert "train00-80.tfrec" in data_files("rebuilt/fold0")
