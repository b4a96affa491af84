import io
import shutil

import numpy as np
import pytest
from annotated import damage, photos, put, read, voc
from PIL import Image

import tfrebuild
from tfrebuild import ConfigError, DataError

BOX = (4, 2, 12, 12)


def test_real_files(raw):
    assert read(raw / "voc") == {
        ("train", "2007_000001.jpg"): [(1, "cat", 1, 2, 3, 4), (2, "person", 4, 5, 6, 7)],
        ("test", "2007_000002.jpg"): [],
    }
    assert "segmentation, actions, part, pose" in str(tfrebuild.inspect(raw / "voc").to_dict()["warnings"])
    (record,) = tfrebuild.records({"files": str(raw / "voc"), "masks": True}, split="train")
    assert list(record["image/object/truncated"]) == [1, 0]
    assert record["image/segmentation/class/encoded"] == (raw / "voc/SegmentationClass/2007_000001.png").read_bytes()
    colours = np.asarray(Image.open(raw / "voc/SegmentationObject/2007_000001.png"))
    for data, colour in zip(record["image/object/mask"], [(128, 0, 0), (0, 128, 0)], strict=True):
        assert (np.asarray(Image.open(io.BytesIO(data))) == (colours == colour).all(axis=2)).all()


def test_as_labelimg_saves_them():
    photos("d/a.JPG", "d/b.jpg", "d/c.jpg", "d/d.jpg", "d/e.jpg")
    put("d/a.xml", "\n" + voc("zebra", "ant", size=(0, 0)))
    put("d/b.xml", voc("zebra").encode("utf-16"))
    put("d/renamed.xml", voc("ant", filename="c.jpg"))
    put("d/d.xml", "<!DOCTYPE annotation>" + voc("a&amp;b 1 1 41 20.4"))
    zebra, ant = (3, "zebra", *BOX), (2, "ant", *BOX)
    expected = [[zebra, ant], [zebra], [ant], [(1, "a&b", 1, 1, 40, 20)], []]
    assert list(read("d").values()) == list(read(shutil.make_archive("d", "zip", "d")).values()) == expected


def test_image_sets():
    for name in "abcde":
        photos(f"d/VOC2012/JPEGImages/{name}.jpg")
        put(f"d/VOC2012/Annotations/{name}.xml", voc(name))
    sets = {"Main/train": "a", "Main/val": "b\r\n", "Main/trainval": "a\nb", "Main/test": "c", "Action/train": "d"}
    for name, stems in sets.items():
        put(f"d/VOC2012/ImageSets/{name}.txt", stems)
    with pytest.raises(DataError, match=r"e\.xml would be left out"):
        tfrebuild.rebuild({"input": "d", "output": "out"})
    assert list(read("d", format="voc")) == [("train", "a.jpg"), ("validation", "b.jpg"), ("test", "c.jpg")]
    assert read("d", format="voc", only=["test"])["test", "c.jpg"][0][0] == 3
    assert len(read("d", splits="merge")) == len(read("d/VOC2012/Annotations")) == 5
    put("d/VOC2012/ImageSets/Main/test.txt", "c\nb")
    with pytest.raises(ConfigError, match="'b' is in both"):
        tfrebuild.rebuild({"input": "d", "output": "out"})
    put("d/VOC2012/ImageSets/Main/test.txt", "c\ne\ngone")
    assert "gone" in damage("d")[0]


def test_damage():
    put("secret", "cat")
    bomb = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    files = {
        "1": (f'<!DOCTYPE annotation [<!ENTITY e0 "x">{bomb}]>' + voc("&e12;"), "entities"),
        "2": ('<!DOCTYPE annotation [<!ENTITY e SYSTEM "../secret">]>' + voc("&e;"), "entities"),
        "3": (voc("cat")[:-20], "does not read"),
        "4": (voc("cat", "cat 9 2 4 8"), "object 2 of '4.jpg' has a box that is inverted"),
        "5": (voc("cat 9 2 80 8"), "outside"),
        "6": (voc("cat", size=(41, 20)), "41x20"),
        "7": (voc("cat 1 2 x 4"), "no box"),
        "8": (voc("cat").replace("cat", ""), "unknown class"),
    }
    photos(*(f"d/images/{name}.jpg" for name in files), "9.jpg")
    files["9"] = voc("cat", filename="../../9.jpg"), "is not there"
    for name, (text, _) in files.items():
        put(f"d/annotations/{name}.xml", text)
    for found, (name, (_, cause)) in zip(damage("d"), files.items(), strict=True):
        assert found.startswith(f"{name}.xml: ") and cause in found


def test_a_rotated_box_of_cvat_gives_the_box_around_it():
    photos("d/a.jpg")
    rotation = "<attributes><attribute><name>rotation</name><value>270.0</value></attribute></attributes>"
    put("d/a.xml", voc("cat").replace("</object>", f"{rotation}</object>"))
    assert read("d") == {("train", "a.jpg"): [(1, "cat", 3, 3, 13, 11)]}


def test_a_renamed_photo_has_its_own_name():
    photos("d/1.jpg", "d/2.jpg")
    put("d/1.xml", voc("cat", filename="2.jpg"))
    put("d/2.xml", voc("dog", filename="IMG_9.jpg"))
    assert [record["image/filename"] for record in tfrebuild.records("d")] == ["1.jpg", "2.jpg"]
