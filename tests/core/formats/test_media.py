"""Folders of images, and which kind of raw file a folder is taken for."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from judges import example, write
from PIL import Image

import tfrebuild
from tfrebuild.core.formats.media import format as media_format


def make(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + number, 12), (number * 9, 0, 0)).save(name)


def converted(source, to="parquet", **config):
    output = {"path": "out", "format": to, "shuffle": False}
    return tfrebuild.rebuild({"input": source, "output": output, **config}, overwrite=True)


def test_folders_name_splits_and_classes(tmp_path):
    import datasets

    make("d/train/dog/test_1.jpg", "d/train/cat/_DSC1.PNG", "d/val/dog/a.jpg", "d/val/train/b.jpg")
    manifest = converted("d")
    assert [entry["split"] for entry in manifest["inputs"]] == ["train", "validation"]
    loaded = datasets.load_dataset("out", cache_dir=tmp_path / "cache")
    assert loaded["train"].features["label"].names == ["cat", "dog", "train"]
    assert [(row["path"], row["label"], row["image"].size) for row in loaded["train"]] == [
        ("train/cat/_DSC1.PNG", 0, (21, 12)),
        ("train/dog/test_1.jpg", 1, (20, 12)),
    ]
    assert list(loaded["validation"]["label"]) == [1, 2]


def test_a_class_may_be_called_train_and_named_splits_share_their_classes():
    make("d/car/a.jpg", "d/train/b.jpg", "e/train/c.jpg")
    assert [each["label"] for each in tfrebuild.records("d")] == [0, 1]
    assert [each["label"] for each in tfrebuild.records(["d/car/a.jpg", "d/train/b.jpg"])] == [0, 1]
    make("e/bus/c.jpg")
    assert [each["label"] for each in tfrebuild.records({"splits": {"a": "d", "b": "e"}}, split="a")] == [1, 2]


@pytest.mark.parametrize("to", ["tfrecord", "webdataset"])
def test_class_folders_with_corrupt_images_become_balanced_and_resized(cli, monkeypatch, tune, to):
    monkeypatch.setattr(media_format, "_BLOCK_FILES", 4)
    tune(unit_bytes=8)
    make(*(f"d/cat/{n}.jpg" for n in range(12)), *(f"d/dog/{n}.png" for n in range(5)))
    Path("d/cat/3.jpg").write_bytes(Path("d/cat/3.jpg").read_bytes()[:200])
    Path("d/dog/0.png").write_bytes(b"")
    steps = {"images": {"image": {"resize": [8, 8]}}, "resample": {"key": "label", "balance": "equal", "size": 16}}
    with pytest.raises(tfrebuild.DataError, match=r"d/cat/3\.jpg: "):
        converted("d", to, **steps)
    assert len(converted("d", to, filter="decodes(image)", **steps)["inputs"]) == 1
    records = list(tfrebuild.records("out"))
    assert Counter(each["label" if to == "tfrecord" else "json/label"] for each in records) == {0: 8, 1: 8}
    images = [value for each in records for name, value in each.items() if name.startswith("image") and value]
    assert [Image.open(io.BytesIO(each)).size for each in images] == [(8, 8)] * 16
    cli("verify", "out")


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "file_name,text,x\nx/b.jpg,one,0.1\n./x/b.jpg,two,\ngone.jpg,no,1\n"),
        (
            "metadata.jsonl",
            '{"file_name": "x/b.jpg", "text": "one", "x": 0.1}\n{"file_name": "x/b.jpg", "text": "two"}\n'
            '{"file_name": "gone.jpg"}',
        ),
    ],
)
def test_metadata_gives_the_features(name, table):
    make("d/a.jpg", "d/x/b.jpg")
    Path("d", name).write_text(table)
    with pytest.raises(tfrebuild.DataError, match=r"d/gone\.jpg: the metadata names this file"):
        converted("d")
    assert "no row for 1 file" in str(converted({"files": "d", "on_damage": "skip"})["warnings"])
    assert pq.read_table("out/data").drop_columns("image").to_pydict() == {
        "path": ["x/b.jpg", "x/b.jpg", "a.jpg"],
        "text": ["one", "two", None],
        "x": [0.1, None, None],
    }


def test_a_changed_image_is_noticed():
    make("d/a/1.jpg", "d/b/2.jpg")
    config = {"input": "d", "output": "out"}
    tfrebuild.rebuild(config)
    Path("d/b/2.jpg").rename("d/a/2.jpg")
    tfrebuild.rebuild(config, if_changed=True)
    assert [each["label"] for each in tfrebuild.records("out")] == [0, 0]


def test_which_kind_a_folder_holds():
    make("d/a.jpg")
    Path("d/t.csv").write_text("n\n5\n")
    Path("d/README.md").write_text("words")
    with pytest.raises(tfrebuild.ConfigError, match=r"(?s)several kinds.*input\.format"):
        tfrebuild.inspect("d")
    with pytest.warns(match=r"left out, as not CSV: .*a\.jpg"):
        assert list(tfrebuild.records({"files": "d", "format": "csv"})) == [{"n": 5}]
    Path("d/a.jpg").unlink()
    write("d/shard", [example(n=1)])
    assert list(tfrebuild.records({"files": "d", "format": "tfrecord"})) == [{"n": 1}]
    Path("table.dat").write_text("n\n6\n")
    assert list(tfrebuild.records({"files": "table.dat", "format": "csv"})) == [{"n": 6}]
    Path("empty.csv").write_text("n\n")
    with pytest.raises(tfrebuild.DataError, match=r"empty\.csv gives no record"):
        tfrebuild.inspect(["d/shard", "empty.csv"])


@pytest.mark.parametrize("name", ["t.csv", "t.dat", "t.jsonl", "t.tar", "d"])
def test_every_command_takes_them_and_init_writes_a_config_that_runs(cli, name):
    make("d/a/1.jpg", "d/b/2.jpg")
    Path("t.csv").write_text('id,x,y\n1,0.1,"1,234"\n2,0.7,"2,500"\n')
    Path("t.dat").write_text("1;0,1\n2;0,7\n")
    Path("t.jsonl").write_text('{"a": 1, "b": {"x": 0.1}}\n{"a": "x"}\n')
    converted("d", "webdataset")
    next(Path("out/data").iterdir()).rename("t.tar")
    options = ["--set", "input.format=csv", "--set", "input.header=[id, x]"] * (name == "t.dat")
    for command in ("inspect", "head"):
        cli(command, name, *options)
    Path("c.yaml").write_text(cli("init", name, *options).out)
    cli("run", "c.yaml")
    cli("verify", "rebuilt")
    assert tfrebuild.inspect("rebuilt").records == 2


def test_real_class_folders(raw):
    manifest = converted(raw / "class-folders")
    assert pq.read_table("out/data")["label"].to_pylist() == [0, None, 1, 1]
    assert "label_0_2.jpg" in str(manifest["warnings"])


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("train/a.jpg", "train_masks/a_mask.gif"),
        ("Original/a.png", "Ground Truth/a.png"),
        ("train/a.png", "trainannot/a.png"),
        ("leftImg8bit/train/x/x_1_leftImg8bit.png", "gtFine/train/x/x_1_gtFine_labelIds.png"),
        ("benign/a (1).png", "benign/a (1)_mask.png"),
        ("1_sat.jpg", "1_mask.png"),
    ],
)
def test_masks_are_not_taken_for_photos(photo, mask):
    make(f"d/{photo}", f"d/{mask}")
    with pytest.raises(tfrebuild.DataError, match="looks like a mask"):
        list(tfrebuild.records("d"))


def test_classes_may_be_named_like_masks():
    make("d/with_mask/1.png", "d/without_mask/1.png", "e/mask/a.png", "e/face/b.png", "f/mask/1.png", "f/face/1.png")
    assert [[each["label"] for each in tfrebuild.records(name)] for name in "de"] == [[0, 1], [0, 1]]
    converted("f", schema={"features": {"label": {"names": ["mask", "face"]}}})
    assert pq.read_table("out/data")["label"].to_pylist() == [1, 0]


def test_only_classes_get_labels_and_splits_may_spell_them_differently():
    make("d/train/Cat/a.jpg", "d/train/dog/b.jpg", "d/val/cat/c.jpg", "d/val/Dog/d.jpg", "d/test/images/e.jpg")
    make("d/train/Cat/@eaDir/a.jpg/SYNOFILE_THUMB_M.jpg")
    converted("d")
    labels = {Path(each["path"]).stem: each["label"] for each in pq.read_table("out/data").to_pylist()}
    assert labels == {"a": 0, "b": 1, "c": 0, "d": 1, "e": None}


def test_a_copy_of_the_dataset_inside_it_is_no_class():
    make("d/rose/a.jpg", "d/iris/b.jpg", "d/flowers/rose/a.jpg", "d/flowers/iris/b.jpg")
    with pytest.raises(tfrebuild.DataError, match=r"'flowers' .* holds the classes 'iris', 'rose' again"):
        converted("d")


def test_metadata_may_have_a_path_of_its_own():
    make("d/a.jpg", "d/b.jpg")
    Path("d/metadata.csv").write_text("file_name,path\na.jpg,/old/one\nb.jpg,/old/two\n")
    converted("d")
    rows = pq.read_table("out/data").to_pylist()
    assert [row["path"] for row in rows] == ["/old/one", "/old/two"]
    assert [row["image"]["bytes"] for row in rows] == [Path(f"d/{name}.jpg").read_bytes() for name in "ab"]


@pytest.mark.parametrize(
    ("train", "test", "classes"),
    [
        (["good/pump", "good/fan"], ["good/pump", "bad/fan"], {"train": ["good", "good"], "test": ["bad", "good"]}),
        (["ann/one", "bob/two"], ["cy/three", "cy/four"], {"train": ["ann", "bob"], "test": ["cy", "cy"]}),
        (["cat/a", "dog/b"], ["all/cat", "all/dog"], {"train": ["cat", "dog"], "test": ["cat", "dog"]}),
    ],
)
def test_the_only_folder_of_a_split_is_a_class_where_the_other_splits_have_theirs(train, test, classes):
    make(*(f"d/train/{folder}/a.png" for folder in train), *(f"d/test/{folder}/a.png" for folder in test))
    names = next(each["names"] for each in converted("d")["schema"]["fields"] if each["name"] == "label")
    for split, expected in classes.items():
        assert [names[each["label"]] for each in tfrebuild.records("out", split=split)] == expected


def test_a_list_of_held_out_files_is_not_passed_over():
    make("d/cat/a.png", "d/dog/b.png")
    Path("d/testing_list.txt").write_text("dog/b.png\n")
    with pytest.raises(tfrebuild.DataError, match="named like a split"):
        converted("d")
    assert converted("d", exclude={"key": "path", "table": "d/testing_list.txt"})["splits"]["train"]["records"] == 1


def test_arrays_keep_their_shape_when_they_are_rounded():
    array = np.arange(6).reshape(3, 2) / 7
    Path("d").mkdir()
    np.save("d/a.npy", array)
    converted("d", schema={"features": {"array": {"as": "float32"}}})
    assert pq.read_table("out/data")["array"].to_pylist() == [array.astype(np.float32).tolist()]
