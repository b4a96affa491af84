import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from annotated import SIZE, coco, damage, objects_of, photos, put, read
from judges import image
from PIL import Image, ImageOps
from pycocotools import mask
from pycocotools.coco import COCO

import tfrebuild
from tfrebuild import ConfigError, DataError

CAT = (1, "cat", 4, 2, 12, 12)


def assert_as_pycocotools(annotations, records):
    judge = COCO(annotations)
    assert [int(record["image/source_id"]) for record in records] == list(judge.imgs)
    for record, (number, said) in zip(records, judge.imgs.items(), strict=True):
        expected = judge.imgToAnns[number]
        assert (record["image/filename"], record["image/width"]) == (said["file_name"], said["width"])
        assert objects_of(record) == [
            (each["category_id"], judge.cats[each["category_id"]]["name"], x, y, x + w, y + h)
            for each in expected
            for x, y, w, h in [each["bbox"]]
        ]
        for at, each in enumerate(expected):
            found = np.asarray(Image.open(io.BytesIO(record["image/object/mask"][at])))
            assert found.shape == (said["height"], said["width"])
            assert (found == (judge.annToMask(each) if each["segmentation"] else 0)).all()
        for name, key in (("area", "area"), ("is_crowd", "iscrowd")):
            assert list(record.get(f"image/object/{name}", [])) == [each[key] for each in expected if key in each]
        points = np.array([each["keypoints"] for each in expected if "keypoints" in each]).reshape(-1, 3)
        assert np.ravel(record.get("image/object/keypoint/x", [])) == pytest.approx(points[:, 0] / said["width"])
        assert np.ravel(record.get("image/object/keypoint/visibility", [])).tolist() == points[:, 2].tolist()


@pytest.mark.parametrize(("folder", "stem"), [("coco-instances", "instances"), ("coco-keypoints", "person_keypoints")])
def test_real_files(raw, folder, stem):
    for split, name in (("train", "train"), ("validation", "val")):
        records = list(tfrebuild.records({"files": str(raw / folder), "masks": True}, split=split))
        assert_as_pycocotools(raw / folder / f"annotations/{stem}_{name}.json", records)
        assert records[0]["image/encoded"] == next((raw / folder / "images" / name).iterdir()).read_bytes()


def test_the_three_roboflow_exports_agree(raw):
    first, *others = (read(raw / f"roboflow-{name}") for name in ("coco", "voc", "yolo"))
    assert others == [first, first]
    assert first["validation", "val_001.jpg"] == [(1, "label_0", 0, 0, 1, 2), (2, "label_1", 0, 0, 9, 1)]


def test_masks_of_every_kind():
    rng = np.random.default_rng(0)
    outlines = [[(rng.random((5, 2)) * SIZE).ravel().tolist() for _ in range(count)] for count in (0, 1, 2)]
    for share in (0, 0.02, 0.5, 1):
        runs = mask.encode(np.asfortranarray(rng.random(SIZE[::-1]) < share, np.uint8))
        outlines.append(runs | {"counts": runs["counts"].decode()})
    outlines.append({"size": [20, 40], "counts": [5, 700, 95]})
    photos("d/a.jpg", "d/b.jpg")
    coco("d/all.json", {"b.jpg": [], "a.jpg": [{"segmentation": each} for each in outlines]}, indent=2)
    assert_as_pycocotools("d/all.json", list(tfrebuild.records({"files": "d", "masks": True})))
    assert "also hold segmentation" in str(tfrebuild.inspect("d").to_dict()["warnings"])


def test_splits_that_name_their_images_alike_and_a_zip():
    photos("d/train2017/1.jpg", "d/train2017/2.jpg", "d/val2017/1.jpg")
    coco("d/annotations/instances_train2017.json", {"1.jpg": [{}], "2.jpg": []})
    coco("d/annotations/instances_val2017.json", {"1.jpg": [{"category_id": 3}]})
    coco("d/annotations/person_keypoints_val2017.json", {"1.jpg": []})
    expected = {("train", "1.jpg"): [CAT], ("train", "2.jpg"): [], ("validation", "1.jpg"): [(3, "dog", *CAT[2:])]}
    assert read("d") == read(shutil.make_archive("packed", "zip", ".", "d")) == expected
    for source, split in (("d", "validation"), ("d/annotations/instances_val2017.json", None)):
        (record,) = tfrebuild.records(source, split=split)
        assert record["image/encoded"] == Path("d/val2017/1.jpg").read_bytes()
    Path("d/val2017/1.jpg").unlink()
    with pytest.raises(ConfigError, match=r"both .*train2017.json and .*val2017.json list"):
        tfrebuild.rebuild({"input": "d", "output": "out"})


def test_class_ids():
    photos("d/train/a.jpg", "d/test/b.jpg")
    parent = [{"id": 0, "name": "cat"}, {"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    coco("d/train/_annotations.coco.json", {"a.jpg": [{}]}, parent)
    coco("d/test/_annotations.coco.json", {"b.jpg": [{}]}, [{"id": 1, "name": "dog"}])
    assert [each[0][:2] for each in read("d").values()] == [(1, "cat"), (2, "dog")]
    coco("d/train/_annotations.coco.json", {"a.jpg": [{"category_id": 0}]}, [parent[0], {"id": 1, "name": "dog"}])
    assert [each[0][:2] for each in read("d").values()] == [(1, "cat"), (2, "dog")]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("x\\a.jpg", {"bbox": ["4", "2", "8.0", 10], "image_id": "0", "category_id": "1"}),
        ("C:\\Users\\me\\a.jpg", {"iscrowd": False, "category_id": 1.0, "segmentation": None}),
        ("../../label-studio/media/upload/1/a.jpg", {"attributes": {"occluded": False, "rotation": 0.0}}),
        ("../images/x/a.jpg", {"id": None, "area": None, "score": float("nan")}),
    ],
)
def test_files_as_tools_write_them(name, changes):
    photos("d/images/x/a.jpg")
    coco("d/labels/all.json", {name: [changes, {}]})
    put("d/labels/all.json", b"\xef\xbb\xbf" + Path("d/labels/all.json").read_bytes())
    assert read("d") == {("train", name): [CAT, CAT]}


def test_damage_names_the_file_and_the_object():
    objects = {
        "edge.jpg": [{"bbox": [-0.5, 0, 41.2, 20]}],
        "class.jpg": [{}, {"category_id": 2}],
        "inverted.jpg": [{"bbox": [9, 2, -4, 3]}],
        "outside.jpg": [{"bbox": [30, 2, 20, 3]}],
        "short.jpg": [{"bbox": [1, 2, 3]}],
        "size.jpg": [],
        "text.jpg": [],
        "runs.jpg": [{"segmentation": {"size": [20, 40], "counts": [5]}}],
    }
    photos(*(f"d/{name}" for name in objects), "secret.jpg")
    put("d/size.jpg", image(size=(20, 40)))
    put("d/text.jpg", "no image")
    coco("d/a.json", objects | {"gone.jpg": [], "../secret.jpg": [{"image_id": 99}]})
    causes = (
        "annotation 3 of 'class.jpg' has the unknown class 2|'inverted.jpg' has a box that is inverted|outside the "
        "image (x 30 to 50 of 40|no box of four|is 20x40|does not decode|do not add up|'gone.jpg' is not there|"
        "secret.jpg' is not there|`image_id` 99"
    )
    for found, cause in zip(damage("d", masks=True), causes.split("|"), strict=True):
        assert found.startswith("a.json: ") and cause in found
    assert read("d", masks=True, on_damage="skip") == {("train", "edge.jpg"): [(1, "cat", 0, 0, 40, 20)]}
    with pytest.raises(DataError, match="unknown class"):
        list(tfrebuild.records("d"))


def test_what_may_not_pass_in_silence():
    photos("d/train/a.jpg", "d/train/b.jpg")
    coco("d/train/_annotations.coco.json", {"a.jpg": [{}]})
    with pytest.raises(DataError, match=r"b\.jpg would be left out"):
        tfrebuild.rebuild({"input": "d", "output": "out"})
    assert len(read("d", format="coco")) == 1
    with pytest.raises(ConfigError, match="no masks"):
        read("d", masks=True)
    coco("d/train/_annotations.coco.json", {"a.jpg": [{"bbox": [0.1, 0.1, 0.5, 0.5]}]})
    with pytest.raises(DataError, match="fractions"):
        read("d")
    whole = Path("d/train/_annotations.coco.json").read_bytes()
    for size in (20, 100, 150, len(whole) - 5):
        put("d/train/_annotations.coco.json", whole[:size])
        with pytest.raises(DataError, match="cut short"):
            read("d")


def test_images_elsewhere_or_nowhere():
    photos("photos/a.jpg")
    coco("d/a.json", {"a.jpg": [{}]})
    assert read("d/a.json", images="photos") == {("train", "a.jpg"): [CAT]}
    with pytest.raises(ConfigError, match="Name only the annotations"):
        tfrebuild.records([shutil.copy("d/a.json", "photos/a.json"), "photos/a.jpg"])
    with pytest.raises(DataError, match="is not there"):
        list(tfrebuild.records("d/a.json"))
    assert len(list(tfrebuild.records({"files": "d/a.json", "field": "annotations"}))) == 1


def test_a_photo_that_was_labelled_upright_is_turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    put("d/upright.jpg", image(size=SIZE[::-1], exif=exif))
    put("d/stored.jpg", image(size=SIZE, exif=exif))
    coco("d/a.json", {"upright.jpg": [{}], "stored.jpg": [{}]})
    upright, stored = tfrebuild.records("d")
    turned = Image.open(io.BytesIO(upright["image/encoded"]))
    expected = np.asarray(ImageOps.exif_transpose(Image.open("d/upright.jpg")), int)
    assert not turned.getexif() and np.abs(np.asarray(turned) - expected).mean() < 4
    assert stored["image/encoded"] == Path("d/stored.jpg").read_bytes()
    assert objects_of(upright) == objects_of(stored) == [CAT]


def test_a_rotated_box_of_cvat_gives_the_box_around_it():
    photos("d/a.jpg")
    objects = [{"bbox": [10, 2, 12, 4], "attributes": {"rotation": degrees}} for degrees in (0.0, 90, 180.0)]
    coco("d/a.json", {"a.jpg": [*objects, {"attributes": {"occluded": True}}, {}]})
    level = (1, "cat", 10, 2, 22, 6)
    assert read("d") == {("train", "a.jpg"): [level, (1, "cat", 14, 0, 18, 10), level, CAT, CAT]}
