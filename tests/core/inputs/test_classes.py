"""Classes are matched by their names, whatever numbers the files give them."""

from pathlib import Path

import datasets
import pytest
from jobs import run, values
from judges import example, write
from PIL import Image

import tfrebuild
from tfrebuild import ConfigError, DataError


def labelled(path, names):
    features = datasets.Features(label=datasets.ClassLabel(names=names), truth=datasets.Value("string"))
    datasets.Dataset.from_dict({"label": [*range(len(names)), -1], "truth": [*names, "none"]}, features).to_parquet(
        path
    )


@pytest.mark.parametrize(
    ("declared", "names"), [(None, ["dog", "cat", "eel"]), (["eel", "ant", "cat", "dog"], ["eel", "ant", "cat", "dog"])]
)
def test_classes_are_matched_by_name(declared, names):
    labelled("z.parquet", ["dog", "cat"])
    labelled("a.parquet", ["cat", "eel", "dog"])
    config = {"input": ["z.parquet", "a.parquet"], "schema": {"features": {"label": {"names": declared}}}}
    tfrebuild.rebuild(config | {"output": {"path": "out", "format": "parquet"}})
    written = datasets.Dataset.from_parquet("out/data/*.parquet", cache_dir="cache")
    assert written.features["label"].names == names
    assert [[*names, "none"][label] for label in written["label"]] == list(written["truth"])


def test_rebuilt_tfrecords_with_other_class_numbers_load_by_name():
    for folder, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        labelled(f"{folder}.parquet", names)
        tfrebuild.rebuild({"input": f"{folder}.parquet", "output": folder})
    expected = {("cat", 0), ("dog", 1), ("none", -1)}
    assert {(row["truth"], row["label"]) for row in tfrebuild.records(["a", "b"])} == expected
    assert {(row["truth"].numpy().decode(), int(row["label"])) for row in tfrebuild.load(["a", "b"])} == expected


@pytest.mark.parametrize("labels", [[0, 1], [1, 3]])
def test_a_number_that_the_label_map_lacks(labels):
    write("in/a.tfrecord", [example({"image/object/class/label": labels})])
    Path("in/label_map.pbtxt").write_text('item { id: 1 name: "cat" }\nitem { id: 2 name: "dog" }')
    with pytest.raises(DataError, match="may not count from the same number"):
        tfrebuild.rebuild({"input": "in", "output": "out"})


def test_exclude_and_tables_match_classes_by_name():
    labelled("in.parquet", ["cat", "dog", "eel"])
    features = datasets.Features(label=datasets.ClassLabel(names=["Eel", "cat"]))
    datasets.Dataset.from_dict({"label": [0]}, features).to_parquet("other.parquet")
    for how in ("input", "table"):
        left = run("in.parquet", {"exclude": {"key": "label", how: "other.parquet"}})["train"]
        assert values(left, "truth") == ["cat", "dog", "none"]


def test_folders_of_class_folders_do_not_become_classes():
    for path in ("a/cat/1.png", "a/dog/2.png", "b/cat/3.png", "b/dog/4.png"):
        Path(path).parent.mkdir(parents=True)
        Image.new("L", (1, 1)).save(path)
    with pytest.raises(ConfigError, match="class folders of their own"):
        tfrebuild.rebuild({"input": ["a", "b"], "output": "out"})


def test_a_box_without_a_class_among_records_that_fit_their_label_map():
    write("in/a", [example({"image/object/class/label": [0, 2], "image/object/class/text": ["", "dog"]})])
    Path("in/label_map.pbtxt").write_text('item { id: 1 name: "cat" }\nitem { id: 2 name: "dog" }')
    assert tfrebuild.rebuild({"input": "in", "output": "out"})["schema"]["fields"][0]["names"] == ["0", "cat", "dog"]
