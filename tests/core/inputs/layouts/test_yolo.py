import io
import shutil

import numpy as np
import pytest
import yaml
from annotated import damage, photos, put, read
from PIL import Image

import tfrebuild
from tfrebuild import ConfigError, DataError

LINE = "0 0.2 0.35 0.2 0.5"
BOX = (4, 2, 12, 12)


def labelled(*images, line=LINE):
    photos(*images)
    for path in images:
        put(path.replace("images", "labels").replace(".jpg", ".txt"), line)


def test_real_files(raw):
    found = read(raw / "yolo")
    assert list(found) == [("train", "1.jpg"), ("validation", "1.jpg")]
    assert found["train", "1.jpg"] == [(3, "label_2", 0, 2, 4, 4), (5, "label_4", 3, 3, 5, 6)]


def test_the_yaml_file_names_classes_and_splits():
    labelled("d/images/day/a.jpg", "d/images/night/a.jpg", "d/images/dusk/b.jpg")
    photos("d/images/day/empty.jpg")
    put("d/held.txt", "./images/dusk/b.jpg\r\n")
    put(
        "d/data.yaml",
        "path: /content/x\ntrain: /content/x/images/day\nval: [images/night]\ntest: held.txt\nnames: {0: no}",
    )
    one = [(1, "no", *BOX)]
    expected = {
        ("train", "a.jpg"): one,
        ("train", "empty.jpg"): [],
        ("validation", "a.jpg"): one,
        ("test", "b.jpg"): one,
    }
    assert read("d") == read("d/data.yaml") == read(shutil.make_archive("d", "zip", "d")) == expected
    put("d/data.yaml", "names: [cat]".encode("utf-16"))
    with pytest.raises(DataError, match=r"data\.yaml does not read"):
        read("d")
    put("d/data.yaml", "train: images\rval: images\rnames: [cat]")
    assert {split for split, _ in read("d")} == {"train"}
    put("d/data.yaml", "train: images\nval: images/night\nnames: [cat]")
    with pytest.raises(ConfigError, match="is in both"):
        tfrebuild.rebuild({"input": "d", "output": "out"})


def test_as_labelimg_and_darknet_save_them():
    labelled("d/obj/a.jpg", "d/obj/b.jpg", line="\ufeff1 0,2 0,35 0,2 0,5\r\n\r\n")
    assert read("d")["train", "a.jpg"] == [(2, None, *BOX)]
    put("d/obj/classes.txt", "cat\r\ndog\r\n")
    put("d/train.txt", "data/obj/a.jpg")
    put("d/test.txt", "C:\\darknet\\data\\obj\\b.jpg")
    assert read("d") == {("train", "a.jpg"): [(2, "dog", *BOX)], ("test", "b.jpg"): [(2, "dog", *BOX)]}


def test_parts_of_a_dataset_and_the_answer_to_a_question():
    labelled("d/train/images/a.jpg", "d/extra/images/b.jpg")
    put("d/data.yaml", "names: [cat]")
    assert read("d/train") == {("train", "a.jpg"): [(1, "cat", *BOX)]}
    with pytest.raises(ConfigError) as asked:
        tfrebuild.rebuild({"input": "d", "output": "out"})
    answer = yaml.safe_load(str(asked.value).partition("name the splits:")[2].replace("SPLIT_NAME", "test"))
    assert read(None, **answer["input"]) == {
        ("train", "a.jpg"): [(1, "cat", *BOX)],
        ("test", "b.jpg"): [(1, "cat", *BOX)],
    }


def test_polygons_and_key_points():
    labelled("d/images/a.jpg", line="0 0.1 0.1 0.3 0.1 0.3 0.6 0.1 0.6")
    (record,) = tfrebuild.records({"files": "d", "masks": True})
    inside = np.asarray(Image.open(io.BytesIO(record["image/object/mask"][0])))
    assert inside[2:12, 4:12].all() and inside.sum() == 80
    labelled("d/images/a.jpg", line=f"{LINE} 0.25 0.5 2 0 0 0")
    put("d/data.yaml", "names: [cat]\nkpt_shape: [2, 3]")
    assert read("d")["train", "a.jpg"] == [(1, "cat", *BOX)]
    (record,) = tfrebuild.records("d")
    found = [np.ravel(record[f"image/object/keypoint/{name}"]).tolist() for name in ("x", "y", "visibility", "num")]
    assert found == [[0.25, 0], [0.5, 0], [2, 0], [1]]


def test_poses_do_not_pass_for_polygons():
    put("d/data.yaml", "names: [cat]")
    places = np.linspace(0.3, 0.6, 6)
    labelled("d/images/a.jpg", line="\n".join(f"0 {x} 0.5 {x + 0.1} 0.5 {x + 0.1} 0.6 {x} 0.6" for x in places))
    assert len(read("d")["train", "a.jpg"]) == 6
    labelled("d/images/a.jpg", line="\n".join(f"0 {x} 0.5 0.1 0.2 {x} 0.45 {x + 0.03} 0.55" for x in places))
    with pytest.raises(tfrebuild.DataError, match=r"kpt_shape: \[2, 2\]"):
        read("d")


def test_damage():
    lines = {
        "1": (f"{LINE}\n1 0.5 0.5 0.1 0.1", "line 2 of '1.jpg' has the unknown class 1"),
        "2": ("0 20 10 8 8", "outside"),
        "3": ("0 0.5 0.5 -0.2 0.1", "inverted"),
        "4": ("0 0.5 0.5 0.2", "no box"),
        "5": ("0 0.5 nan 0.2 0.1", "no box"),
    }
    put("d/obj.names", "cat")
    for name, (line, _) in lines.items():
        labelled(f"d/images/{name}.jpg", line=line)
    put("d/labels/6.txt", LINE)
    for found, (name, (_, cause)) in zip(damage("d"), (lines | {"6": ("", "is not there")}).items(), strict=True):
        assert found.startswith(f"{name}.txt: ") and cause in found


def test_captions_are_no_labels():
    labelled("d/a.jpg", line="2 cats on a red sofa")
    with pytest.raises(DataError, match=r"a\.txt would be left out"):
        tfrebuild.rebuild({"input": "d", "output": "out"})


def test_a_test_split_that_is_validation_again_is_read_once():
    labelled("d/images/day/a.jpg", "d/images/night/b.jpg")
    put("d/data.yaml", "test: images/night\ntrain: images/day\nval: images/night\nnames: [cat]")
    assert read("d").keys() == {("train", "a.jpg"), ("validation", "b.jpg")}


def test_poses_with_other_numbers_of_points_are_not_called_damage():
    for folder, points in (("a", 1), ("b", 2)):
        labelled(f"{folder}/images/{folder}.jpg", line=LINE + " 0.25 0.5 2" * points)
        put(f"{folder}/data.yaml", f"names: [cat]\nkpt_shape: [{points}, 3]")
    with pytest.raises(tfrebuild.DataError, match="differ in `kpt_shape`"):
        tfrebuild.rebuild({"input": ["a", "b"], "output": "out"})
