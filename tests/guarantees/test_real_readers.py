"""What we describe, the real reader gives back: random features and edits, judged by `datasets` and TFDS."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from judges import example, load_dataset, write
from PIL import Image

import tfrebuild

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it would look for the dataset in its bucket

SEEDS = range(int(os.environ.get("TFREBUILD_SEEDS", 16)))
NAMES = ["a/b", "a.b", "a-b", "with space", "Ünï", "x:y", "0", "null", "#c", "names", "feature", "a/c/d"]
CLASSES = ["cat", "cat", "cat (1)", " dog ", "", "two\nlines", "no", "1", "é: #", "---"]
IMAGES = [
    *(("JPEG", mode) for mode in ("L", "RGB", "CMYK")),
    *(("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "deep colour")),
    *[("WEBP", "RGB"), ("WEBP", "RGBA"), ("GIF", "P"), ("BMP", "RGB"), ("TIFF", "F")],
]
EDITS = [{"resize": [4, 6]}, {"max_side": 4}, {"format": "jpeg"}, {"format": "webp"}, {"mode": "grey"}, {"mode": "rgb"}]


def picture(random, kind, mode, size=(8, 6)):
    pixels = random.integers(0, 256, (size[1], size[0], 4), np.uint8)
    if mode == "deep colour":
        return tf.io.encode_png(pixels[..., :3].astype(np.uint16) * 250).numpy()
    if mode == "I;16":
        image = Image.fromarray(pixels[..., 0].astype(np.uint16) * 250)
    else:
        image = Image.fromarray(pixels if "A" in mode else pixels[..., :3]).convert(mode)
    image.save(data := io.BytesIO(), kind)
    return data.getvalue()


def random_job(seed):
    """Writes the input, and gives its rows, with the config."""
    random = np.random.default_rng(seed)

    def pick(items):
        return items[random.integers(len(items))]

    kinds = [IMAGES[seed % len(IMAGES)], *([pick(IMAGES)] if random.random() < 0.3 else [])]
    sizes, listed = [(8, 6), pick([(8, 6), (5, 7)])], random.random() < 0.3
    label, other, numbers, text = map(str, random.permutation(NAMES)[:4])
    makers = {
        "image": lambda: [picture(random, *pick(kinds), pick(sizes)) for _ in range(1 + listed)],
        label: lambda: [int(random.integers(3))],
        other: lambda: random.integers(0, 3, random.integers(1, 3)).tolist(),
        numbers: lambda: (random.integers(-9, 9, 3) / 4).tolist(),
        text: lambda: [pick(["", "é", "a\nb"]).encode()],
    }
    lacking = pick([*makers, *[None] * 15])
    rows = [{name: make() for name, make in makers.items() if name != lacking or n != 2} for n in range(4)]
    write("in", map(example, rows))
    classes = {name: {"names": [pick(CLASSES) for _ in range(3)]} for name in (label, other)}
    for said in classes.values():
        said["names"] = [name or "?" for name in said["names"]]
    config = {"input": "in", "schema": {"features": classes}}
    if random.random() < 0.4:
        config["images"] = {"image": pick(EDITS)}
    if random.random() < 0.3:
        config["derive"] = {label: f"2 - `{label}`"}
        rows = [row | {label: [2 - row[label][0]]} if label in row else row for row in rows]
    return rows, config


def rebuilt(rows, config, **output):
    """The rows that a reader must give, or None after a refusal that names its cause."""
    try:
        tfrebuild.rebuild(config | {"output": {"path": "out", "shuffle": False} | output})
    except tfrebuild.DataError as error:
        assert any(cause in str(error) for cause in ("lack", "labels.txt", "16 bits", "only TIFF")), error
        assert not Path("out/manifest.json").exists()
        return None
    if "images" not in config:
        return rows
    images = [record["image"] for record in tfrebuild.records("out")]
    images = [[data] if isinstance(data, bytes) else list(() if data is None else data) for data in images]
    return [row | {"image": own} for row, own in zip(rows, images, strict=True)]


def flat(value):
    values = np.ravel(np.array([] if value is None else value, object)).tolist()
    return [each.encode() if isinstance(each, str) else each for each in values]


def assert_names(config, names_of):
    for name, said in config["schema"]["features"].items():
        names = names_of(name)
        assert len(set(names)) == 3
        assert all(got.split()[0] == given.split()[0] for got, given in zip(names, said["names"], strict=True))


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
@pytest.mark.parametrize("seed", SEEDS)
def test_tfds_gives_what_went_in(seed, file_format):
    if file_format == "array_record":
        pytest.importorskip("array_record")
    rows, config = random_job(seed)
    if (rows := rebuilt(rows, config, tfds="random", format=file_format)) is None:
        return
    builder = tfds.builder_from_directory(os.path.abspath("out/data"))
    by_tensorflow = file_format == "tfrecord"
    read = tfds.as_numpy(builder.as_dataset(split="train")) if by_tensorflow else builder.as_data_source("train")
    for row, got in zip(rows, read, strict=True):
        for name in got:
            expected = row.get(name, [])
            if name == "image" and np.asarray(got[name]).dtype.kind == "u":
                dtype = np.asarray(got[name]).dtype
                assert (dtype == np.uint16) == any(
                    d.startswith(b"\x89PNG") and d[24] == 16 for d in expected
                ) or not expected
                decoded = [
                    tf.io.decode_image(d, dtype=dtype).numpy() if by_tensorflow else np.array(Image.open(io.BytesIO(d)))
                    for d in expected
                ]
                expected = [value for each in decoded for value in each.ravel().tolist()]
            assert flat(got[name]) == expected, name
        assert row.keys() <= got.keys()
    assert_names(config, lambda name: builder.info.features[name].names)


@pytest.mark.parametrize("seed", SEEDS)
def test_datasets_gives_what_went_in(seed):
    rows, config = random_job(seed)
    if (rows := rebuilt(rows, config, format="parquet")) is None:
        return
    loaded = load_dataset("out")["train"]
    for row, got, stored in zip(rows, loaded, loaded.data.to_pylist(), strict=True):
        images = [each["bytes"] if isinstance(each, dict) else each for each in flat(stored["image"])]
        assert images == row.get("image", [])
        assert row.keys() <= got.keys()
        assert all(flat(got[name]) == row.get(name, []) for name in got.keys() - {"image"})
    assert_names(config, lambda name: getattr(loaded.features[name], "feature", loaded.features[name]).names)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_datasets_gives_what_went_into_json_lines(seed):
    rows, config = random_job(seed)
    config = {key: value for key, value in config.items() if key != "images"} | {"columns": {"drop": ["image"]}}
    rebuilt(rows, config, format="jsonl")
    loaded = load_dataset("out")["train"]
    for row, got in zip(rows, loaded, strict=True):
        assert row.keys() - {"image"} <= got.keys()
        assert all(flat(got[name]) == row.get(name, []) for name in got)
    assert_names(config, lambda name: getattr(loaded.features[name], "feature", loaded.features[name]).names)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_datasets_gives_what_went_into_tars(seed):
    """It would take its columns from the first five samples, so others come before the random ones."""
    rows, config = random_job(seed)
    rows = [row | {"image": row["image"][:1]} if "image" in row else row for row in rows]  # a member is one file
    early = {name: value for name, value in rows[0].items() if name in config["schema"]["features"]}
    write("in", map(example, [early] * 5 + rows))
    config = {key: value for key, value in config.items() if key != "images"}
    rebuilt(rows, config, format="webdataset")
    stored = load_dataset("out")["train"].data.to_pylist()
    for row, got in zip(rows, stored[5:], strict=True):
        members = [value for name, value in sorted(got.items()) if name.startswith("image") and value]
        assert sorted(each["bytes"] for each in members) == sorted(row.get("image", []))
        assert all(flat(got["json"].get(name)) == row[name] for name in row.keys() - {"image"})


def test_datasets_does_not_give_the_previous_rebuild():
    write("in", [example(label=n) for n in range(3)])
    for rule, labels in (("label", [0, 1, 2]), ("2 - label", [2, 1, 0])):
        output = {"path": "out", "format": "parquet", "shuffle": False}
        tfrebuild.rebuild({"input": "in", "derive": {"label": rule}, "output": output}, overwrite=True)
        assert list(load_dataset("out")["train"]["label"]) == labels


def test_an_inherited_description_follows_the_images():
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(8, 8, 4)), "mask": tfds.features.Image(shape=(8, 8, 1))}
    )
    row = {"image": np.full((8, 8, 4), 255, np.uint8), "mask": np.full((8, 8, 1), 7, np.uint8)}
    write("in/a.tfrecord", [features.serialize_example(row)])
    features.save_config(os.path.abspath("in"))
    images = {"image": {"format": "jpeg", "resize": [4, 4]}}
    tfrebuild.rebuild({"input": "in", "images": images, "output": {"path": "out", "tfds": "small"}})
    (got,) = tfds.as_numpy(tfds.builder_from_directory(os.path.abspath("out/data")).as_dataset(split="train"))
    assert (got["image"].tolist(), got["mask"].tolist()) == ([[[255] * 3] * 4] * 4, [[[7]] * 4] * 4)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_images_that_come_from_parquet_are_checked_too(file_format):
    write("in", [example(image=picture(np.random.default_rng(0), "PNG", "L"))])
    tfrebuild.rebuild({"input": "in", "output": {"path": "hub", "format": "parquet"}})
    tfrebuild.rebuild({"input": "hub", "output": {"path": "out", "tfds": "grey", "format": file_format}})
    assert tfds.builder_from_directory(os.path.abspath("out/data")).info.features["image"].shape == (None, None, 1)


def test_two_features_cannot_share_a_file_of_names():
    write("in", [example({"a/b": 0, "a.b": 0})])
    schema = {"features": {"a/b": {"names": ["x"]}, "a.b": {"names": ["y"]}}}
    with pytest.raises(tfrebuild.DataError, match=r"a\.b\.labels\.txt"):
        tfrebuild.rebuild({"input": "in", "schema": schema, "output": {"path": "out", "tfds": "clash"}})


def test_repeated_names_load_from_parquet_to_parquet_too():
    write("in", [example(label=n) for n in range(2)])
    tfrebuild.rebuild({"input": "in", "output": {"path": "plain", "format": "parquet"}})
    for source in ("in", "plain"):
        schema, output = {"features": {"label": {"names": ["crane"] * 2}}}, {"path": "out", "format": "parquet"}
        manifest = tfrebuild.rebuild({"input": source, "schema": schema, "output": output}, overwrite=True)
        assert "'crane'" in str(manifest["warnings"])
        assert load_dataset("out")["train"].features["label"].names == ["crane", "crane (1)"]
        shutil.rmtree("cache")


@pytest.mark.parametrize(
    "step",
    [
        {"prune": {"features": "steps/k", "keep": "`steps/k` > 0"}},
        {"explode": "steps/*"},
        {"window": {"features": "steps/*", "size": 1}},
        {"window": {"features": "nested/ragged_flat_values", "size": 2}},
    ],
)
def test_tfds_reads_lists_that_were_cut(step):
    kinds = tfds.features
    steps = kinds.Dataset({"a": kinds.Tensor(shape=(2,), dtype=np.float32), "k": np.int64})
    features = kinds.FeaturesDict({"steps": steps, "nested": kinds.Sequence(kinds.Sequence(np.int64))})
    row = {"steps": [{"a": np.ones(2, np.float32), "k": k} for k in range(2)], "nested": [[4, 5], [1]]}
    write("in/p-train.tfrecord-00000-of-00001", [features.serialize_example(row)])
    features.save_config("in")
    manifest = tfrebuild.rebuild({"input": "in", "steps": [step], "output": {"path": "out", "tfds": "cut"}})
    read = list(tfds.builder_from_directory(os.path.abspath("out/data")).as_dataset(split="train"))
    assert len(read) == manifest["splits"]["train"]["records"]
    assert isinstance(read[0].get("steps"), tf.data.Dataset) == ("explode" not in step)
