"""Runs every config in configs/ on generated data."""

import doctest
import io
import re
import runpy
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT
from judges import (
    column,
    comparable,
    counts,
    data_files,
    example,
    image,
    load_dataset,
    manifest_of,
    read,
    read_split,
    value,
    write,
)
from PIL import Image


@pytest.fixture
def run(cli):
    shutil.copytree(ROOT / "configs", ".", dirs_exist_ok=True)
    return lambda name: cli("run", f"{name}.yaml")


def test_every_config_has_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert all(f"def test_{path.stem}(" in tests for path in (ROOT / "configs").glob("*.yaml"))


def test_demo(cli):
    shutil.copytree(ROOT / "configs", "configs")
    runpy.run_path("configs/demo_data.py")["write_sample"](Path("demo/birds"))
    assert "hoopoe" in cli("run", "configs/demo.yaml").out
    train, validation = counts("demo/rebuilt", "species"), counts("demo/rebuilt", "species", "validation")
    assert train["sparrow"] - train["kingfisher"] <= 1 and validation["sparrow"] > 10 * validation["kingfisher"]


def test_sightings(cli):
    """With the output that the README shows."""
    shutil.copytree(ROOT / "configs", "configs")
    runpy.run_path("configs/demo_data.py")["write_sample"](Path("demo/birds"))
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
    assert blocks["yaml"] == Path("configs/sightings.yaml").read_text()
    shown = [line.split() for line in blocks["console"].splitlines()[1:] if line != "..."]
    printed = [line.split() for line in cli("run", "configs/sightings.yaml").out.splitlines()]
    assert [line for line in printed if line in shown][: len(shown)] == shown
    session = doctest.DocTestParser().get_doctest(blocks["pycon"], {}, "README", None, None)
    assert doctest.DocTestRunner().run(session)[:2] == (0, 3)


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


def test_melanoma(run):
    rows = {f"ISIC_{n:03d}": (int(n % 10 == 0), f"IP_{n // 3}") for n in range(90)}
    pictures = {name: image(n, (300, 280)) for n, name in enumerate(rows)}
    write("data/melanoma/a.tfrec", [example(image_name=name, image=data) for name, data in pictures.items()])
    lines = (f"{name},{patient},female,{target}\n" for name, (target, patient) in rows.items())
    Path("data/melanoma.csv").write_text("image_name,patient_id,sex,target\n" + "".join(lines))
    run("melanoma")
    kinds = {"image_name": tf.string, "image": tf.string, "patient_id": tf.string, "target": tf.int64}
    names, patients = {}, {}
    for split in ("train", "validation"):
        parsed = tf.io.parse_example(
            read_split("rebuilt/melanoma", split), {k: tf.io.FixedLenFeature([], t) for k, t in kinds.items()}
        )
        names[split], patients[split] = (
            Counter(n.decode() for n in parsed["image_name"].numpy()),
            set(parsed["patient_id"].numpy()),
        )
        for name, data, patient, target in zip(*(parsed[key].numpy() for key in kinds), strict=True):
            assert rows[name.decode()] == (target, patient.decode())
            expected = Image.open(io.BytesIO(pictures[name.decode()])).resize((256, 256), Image.Resampling.BILINEAR)
            assert (
                np.abs(tf.io.decode_jpeg(data).numpy() - np.asarray(expected, int)).mean() < 12
            )  # another image differs by 25
    assert (
        not patients["train"] & patients["validation"] and len(names["validation"]) == names["validation"].total() == 18
    )
    assert names["train"] == {
        name: 4 if target else 1 for name, (target, _) in rows.items() if name not in names["validation"]
    }


def test_vehicles(run):
    rng, merged = np.random.default_rng(0), {"car": 1, "bus": 1, "truck": 1, "person": 2}
    scenes = [
        rng.choice([*merged, "tree"], rng.integers(1, 4), p=[0.4, 0.1, 0.1, 0.05, 0.35]).tolist() for _ in range(200)
    ]
    boxes = (
        {"image/object/class/text": names, "image/object/bbox/xmin": [n / 8 for n in range(len(names))]}
        for names in scenes
    )
    write("data/street/a", [example(own, id=n) for n, own in enumerate(boxes)])
    run("vehicles")
    spec = {
        "image/object/class/label": tf.io.RaggedFeature(tf.int64),
        "image/object/bbox/xmin": tf.io.RaggedFeature(tf.float32),
    }
    parsed = tf.io.parse_example(read_split("rebuilt/vehicles"), spec | {"id": tf.io.FixedLenFeature([], tf.int64)})
    for number, labels, xmin in zip(parsed["id"].numpy(), *(parsed[name].to_list() for name in spec), strict=True):
        assert list(zip(labels, xmin, strict=True)) == [
            (merged[name], n / 8) for n, name in enumerate(scenes[number]) if name in merged
        ]
    copies, people = Counter(parsed["id"].numpy().tolist()), [n for n, names in enumerate(scenes) if "person" in names]
    assert len(copies) == 200 and all(copies[n] == 1 for n in range(200) if n not in people)
    assert sum(copies[n] for n in people) == round(len(people) * (0.5 / (len(people) / 200)) ** 0.5)


def test_mixture(run):
    rng, kept, rejected, seen = np.random.default_rng(0), {}, Counter(), set()
    write("data/benchmark/a", [example(text=f"t{n}") for n in range(0, 500, 50)])
    for source in ("news", "web"):
        rows = [
            {"text": f"t{rng.integers(500)}", "tokens": [1] * rng.integers(1, 30), "toxicity": rng.integers(8) / 7}
            for _ in range(200)
        ]
        write(f"data/{source}/a", map(example, rows))
        for row in rows:
            reasons = {"filter/clean": row["toxicity"] >= 0.9, "filter/long_enough": len(row["tokens"]) <= 5}
            reasons |= {"excluded": int(row["text"][1:]) % 50 == 0, "duplicate": row["text"] in seen}
            if reason := next((reason for reason, applies in reasons.items() if applies), None):
                rejected[reason] += 1
            else:
                seen.add(row["text"])
                kept[row["text"]] = comparable(example(row, source=source)), len(row["tokens"])
    run("mixture")
    tokens, total = Counter(), sum(length for _, length in kept.values())
    for record in read_split("rebuilt/mixture"):
        assert comparable(record) == kept[value(record, "text")][0]
        tokens[value(record, "source")] += len(value(record, "tokens"))
    assert abs(tokens["news"] - 0.3 * total) < 29 and abs(tokens["web"] - 0.7 * total) < 29
    assert {
        reason: len(read(next(Path("rebuilt/mixture/rejects", reason).iterdir()))) for reason in rejected
    } == rejected


def test_nightly(run, cli):
    first = write("data/events/day1", [example(user_id=n % 300, event=n) for n in range(900)])
    run("nightly")
    before = set(read_split("rebuilt/nightly", "test"))
    second = write("data/events/day2", [example(user_id=n % 600, event=n) for n in range(900, 1800)])
    cli("run", "nightly.yaml", "--if-changed")
    train, test = (read_split("rebuilt/nightly", split) for split in ("train", "test"))
    assert set(test) & set(first) == before and Counter(train + test) == Counter(first + second)
    assert not {value(record, "user_id") for record in train} & {value(record, "user_id") for record in test}
