"""Whole jobs from COCO, VOC and YOLO."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotated import coco, objects_of, photos, put, voc
from judges import column, example, image, load_dataset, manifest_of, read_split, value, write

import tfrebuild

LABEL = "image/object/class/label"


def label_map(folder):
    return " ".join(Path(folder, "vocabularies/label_map.pbtxt").read_text().split())


@pytest.fixture
def street():
    names = [f"{n}.jpg" for n in range(8)]
    photos(*(f"d/images/{name}" for name in names))
    cat = {"keypoints": [6, 4, 2, 0, 0, 0], "segmentation": [[4, 2, 12, 2, 12, 12, 4, 12]], "area": 80}
    dog = {"category_id": 3, "bbox": [20, 10, 10, 5], "keypoints": [22, 12, 2, 24, 14, 1], "area": 50}
    dog["segmentation"] = [[20, 10, 30, 10, 30, 15, 20, 15]]
    coco("d/annotations.json", {name: [[cat, dog], [], *[[cat]] * 6][n] for n, name in enumerate(names)})
    return {"files": "d", "masks": True}


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "array_record", "webdataset", "jsonl"])
def test_steps_and_every_output_format(street, format, tune):
    tune(unit_bytes=2000)
    config = {
        "input": street,
        "prune": {"features": "image/object/*", "keep": f"`{LABEL}` == 3 or `image/source_id` != '0'"},
        "resample": {"key": LABEL, "balance": {"repeat_factor": 0.5}},
        "images": {"image/encoded": {"resize": [10, 20]}},
        "columns": {"drop": ["image/encoded", "image/object/mask"] if format == "jsonl" else []},
        "output": {"path": "out", "format": format},
    }
    tfrebuild.rebuild(config)
    records = [{name.removeprefix("json/"): it for name, it in each.items()} for each in tfrebuild.records("out")]
    dogs = [record for record in records if record["image/filename"] == "0.jpg"]
    assert (len(records), len(dogs)) == (9, 2)
    assert objects_of(dogs[0]) == [(3, "dog", 10, 5, 15, 7.5)]
    assert list(dogs[0]["image/object/area"]) == [12.5]
    assert np.ravel(dogs[0]["image/object/keypoint/x"]) == pytest.approx([0.55, 0.6])
    assert label_map("out") == 'item { id: 1 name: "cat" } item { id: 3 name: "dog" }'
    assert ('<span class="box"' in Path("out/report.html").read_text()) == (format != "jsonl")


def test_tensorflow_and_datasets_read_a_conversion(street, cli):
    assert "also hold segmentation" in cli("convert", "d", "--to", "out").err
    first = read_split("out")[0]
    assert value(first, "image/object/bbox/xmax") == pytest.approx([0.3, 0.75])
    assert value(first, "image/object/class/text") == ["cat", "dog"]
    cli("convert", "d", "--to", "hub", "--format", "parquet", "--set", "input.masks=true")
    rows = load_dataset("hub")["train"]
    assert rows.features[LABEL].feature.int2str(3) == "dog"
    assert (rows[0]["image/encoded"].size, np.asarray(rows[0]["image/object/mask"][1]).sum()) == ((40, 20), 50)
    cli("convert", "hub", "--to", "again")
    assert label_map("again") == label_map("hub") == label_map("out")


def test_sources_of_three_kinds_share_their_classes():
    photos("c/a.jpg", "v/b.jpg", "y/c.jpg")
    coco("c/a.json", {"a.jpg": [{"category_id": 3}]})
    put("v/b.xml", voc("dog", "ant"))
    put("y/c.txt", "1 .5 .5 .1 .1")
    put("y/classes.txt", "dog\ncat")
    for format in ("tfrecord", "parquet"):
        tfrebuild.rebuild({"input": ["c", "v", "y"], "output": {"path": format, "format": format}})
        pairs = {each[:2] for record in tfrebuild.records(format) for each in objects_of(record)}
        assert pairs == {(1, "cat"), (3, "dog"), (4, "ant")}


def test_a_changed_label_file_is_a_change(cli):
    photos("d/a.jpg")
    put("d/a.txt", "0 .5 .5 .1 .1")
    put("c.yaml", json.dumps({"input": "d", "output": "out"}))
    cli("run", "c.yaml")
    assert "up to date" in "".join(vars(cli("run", "c.yaml", "--if-changed")).get(name) for name in ("out", "err"))
    put("d/a.txt", "1 .5 .5 .1 .1\n")
    cli("run", "c.yaml", "--if-changed")
    assert column("out", LABEL) == [2]


def test_inspect_and_init_name_the_layout(street, cli):
    photos("classes/cat/1.jpg", "pairs/images/val/1.jpg", "pairs/images/train/1.jpg", "table/1.jpg")
    shutil.copytree("pairs/images", "pairs/masks")
    put("table/metadata.csv", "file_name,x\n1.jpg,a\n")
    layouts = {"d": "coco", "classes": "class_folders", "pairs": "masks", "table": "metadata"}
    for folder, layout in layouts.items():
        assert cli("inspect", folder, "--json").json["layout"] == layout
        assert f"layout: {layout}" in cli("inspect", folder).out
    (record,) = tfrebuild.records("pairs", split="validation")
    assert (record["path"], record["mask"]) == ("images/val/1.jpg", Path("pairs/masks/val/1.jpg").read_bytes())
    put("c.yaml", text := cli("init", "d").out)
    cli("run", "c.yaml")
    assert "# Layout: coco" in text and manifest_of("rebuilt")["splits"]["train"]["records"] == 8
    assert cli("inspect", "rebuilt", "--json").json["layout"] == "rebuilt"


def test_the_label_map_lists_every_id_in_use_and_keeps_its_two_names():
    write("a.tfrecord", [example({LABEL: [0, 1], "image/encoded": image()})])
    put("map.pbtxt", 'item {id: 0 name: "/m/a" display_name: "Cat"} item {id: 1 name: "dog"}')
    config = {"input": "a.tfrecord", "schema": {"features": {LABEL: {"names": "map.pbtxt"}}}, "output": "out"}
    assert "keeps for the background" in str(tfrebuild.rebuild(config)["warnings"])
    tfrebuild.rebuild({"input": "out", "output": "again"})
    expected = 'item { id: 0 name: "/m/a" display_name: "Cat" } item { id: 1 name: "dog" }'
    assert label_map("out") == label_map("again") == expected


@pytest.mark.parametrize("step", [None, {"images": {"image/encoded": {"resize": [10, 20]}}}, {"map": lambda it: it}])
def test_keypoints_in_parquet_stay_with_their_objects(street, step):
    steps = [step] if step else []
    tfrebuild.rebuild({"input": street, "steps": steps, "output": {"path": "table", "format": "parquet"}})
    rows = {row["image/filename"]: row for row in pq.read_table("table/data").to_pylist()}
    assert rows["0.jpg"]["image/object/keypoint/visibility"] == [[2, 0], [2, 1]]
    assert rows["1.jpg"]["image/object/keypoint/visibility"] == []
    pruning = {"prune": {"features": "image/object/*", "keep": f"`{LABEL}` == 3"}}
    tfrebuild.rebuild({"input": "table", "steps": [pruning], "output": "by_table"})
    tfrebuild.rebuild({"input": street, "steps": [*steps, pruning], "output": "direct"})
    by_table, direct = (
        {each["image/filename"]: repr(each["image/object/keypoint/x"]) for each in tfrebuild.records(folder)}
        for folder in ("by_table", "direct")
    )
    assert by_table == direct and "0.55" in direct["0.jpg"]
    assert tfrebuild.inspect("by_table").to_dict()["kind"] == "example"


def test_a_declared_shape_divides_a_column_on_its_way_through_a_function():
    pq.write_table(pa.table({"points": [[1, 2, 3, 4], []]}), "in.parquet")
    config = {"input": "in.parquet", "schema": {"features": {"points": {"shape": [None, 2]}}}, "map": lambda it: it}
    tfrebuild.rebuild(config | {"output": {"path": "out", "format": "parquet", "shuffle": False}})
    assert pq.read_table("out/data")["points"].to_pylist() == [[[1, 2], [3, 4]], []]


def test_masks_in_a_tar_are_not_left_behind_by_their_objects(street):
    tfrebuild.rebuild({"input": street, "output": {"path": "tar", "format": "webdataset"}})
    config = {"input": "tar", "prune": {"features": "json/image/object/*", "keep": f"`json/{LABEL}` == 3"}}
    with pytest.raises(tfrebuild.ConfigError, match=r"mask_0.png' is an item of a list"):
        tfrebuild.rebuild(config | {"output": "out"})
    masks = [f"image%2fobject%2fmask_{number}.png" for number in range(2)]
    tfrebuild.rebuild(config | {"columns": {"drop": masks}, "output": "out"})


def test_masks_decode_to_one_channel_though_the_first_photo_has_none(street):
    steps = {
        "filter": "`image/source_id` != '0'",
        "output": {"path": "out", "format": "array_record", "shuffle": False},
    }
    tfrebuild.rebuild({"input": street} | steps)
    assert np.shape(list(tfrebuild.records("out", decode=True))[-1]["image/object/mask"])[-1] == 1
