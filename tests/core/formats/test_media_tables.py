"""Folders of images as `datasets` reads them, judged by `datasets`."""

import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_rows
from judges import image

import tfrebuild
from tfrebuild import DataError


def images(*names):
    for width, name in enumerate(names, 1):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_bytes(image(size=(width, 9)))


def converted():
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "format": "parquet", "shuffle": False}})
    return datasets.load_dataset("out", split="train", cache_dir="cache").remove_columns("path")


def sizes(value):
    if isinstance(value, dict):
        return {name: sizes(item) for name, item in value.items()}
    return list(map(sizes, value)) if isinstance(value, list) else getattr(value, "size", value)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"file_name": name, "n": n} for n, name in enumerate(["sub\\d.jpg", "a.jpg", "b.jpg", "./c.jpg"])],
        [
            {"input_file_name": "a.jpg", "edit_file_name": "b.jpg"},
            {"input_file_name": "c.jpg", "edit_file_name": "sub/d.jpg"},
        ],
        [{"frames_file_names": ["b.jpg", "a.jpg", "c.jpg"], "n": 1}, {"frames_file_names": ["sub/d.jpg"], "n": 2}],
        [{"file_names": ["b.jpg", "a.jpg"]}, {"file_names": ["c.jpg", "sub/d.jpg"]}],
    ],
)
def test_a_metadata_table(rows, format):
    images("a.jpg", "b.jpg", "c.jpg", "sub/d.jpg")
    if format == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "in/metadata.parquet")
    else:
        write_rows("in/metadata.jsonl", rows)
    expected = datasets.load_dataset("imagefolder", data_dir="in", split="train", cache_dir="cache")
    assert sizes(list(converted())) == sizes(list(expected))


def test_images_beside_masks():
    images("images/a.jpg", "images/b.jpg", "masks/b.png", "masks/a.png")
    assert sizes(list(converted())) == [{"image": (1, 9), "mask": (4, 9)}, {"image": (2, 9), "mask": (3, 9)}]
    images("masks/c.png")
    with pytest.raises(DataError, match=r"have no partner: .*c\.png"):
        tfrebuild.rebuild({"input": "in", "output": "other"})


def test_images_that_parquet_only_names():
    images("a.jpg")
    features = datasets.Features(image=datasets.Image())
    pq.write_table(datasets.Dataset.from_dict({"image": ["a.jpg"]}, features).data.table, "in.parquet")
    config = {"input": "in.parquet", "output": "out"}
    with pytest.raises(DataError, match="has paths without bytes"):
        tfrebuild.rebuild(config)
    derive = {"photo": {"file": "image/path", "folder": "in"}}
    tfrebuild.rebuild(config | {"derive": derive, "columns": {"keep": ["photo"]}})
    assert next(tfrebuild.records("out"))["photo"] == Path("in/a.jpg").read_bytes()


def test_masks_in_some_splits_and_splits_below_the_masks():
    images("train/images/a.jpg", "train/labels/a.png", "test/images/a.jpg")
    assert [sizes(row) for row in converted()] == [{"image": (1, 9), "mask": (2, 9)}]
    assert [record["mask"] for record in tfrebuild.records("out", split="test")] == [None]
    shutil.rmtree("in")
    images(*(f"{kind}/{split}/a.png" for kind in ("images", "masks") for split in ("train", "val")))
    assert [row["mask"] for row in tfrebuild.records("in", split="validation")] == [image(size=(4, 9))]
    manifest = tfrebuild.rebuild(
        {"input": {"splits": {"train": "in/*/train", "validation": "in/*/val"}}, "output": "other"}
    )
    assert [split["records"] for split in manifest["splits"].values()] == [1, 1]


def test_masks_that_cannot_be_paired_are_no_images():
    images("train_images/a.png", "train_masks/a.png", "test_images/b.png")
    with pytest.raises(DataError, match="looks like a mask"):
        converted()
