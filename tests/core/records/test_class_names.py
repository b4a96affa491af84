"""Class names, from wherever they are said to wherever they show. `datasets` judges the Parquet."""

import json
from pathlib import Path

import jobs
import pytest
from judges import counts, example, load_dataset, manifest_of, write

import tfrebuild

NAMES = ["cat", "dog", "<b>eel</b>"]
BOX_LABEL = "image/object/class/label"


@pytest.fixture
def pets():
    write("in/pets.tfrecord", [example(id=n, label=min(n % 5, 2)) for n in range(20)])
    return {"input": "in", "schema": {"features": {"label": {"names": NAMES}}}}


@pytest.fixture
def named(pets):
    """A dataset that says its names itself."""
    tfrebuild.rebuild(pets | {"output": "named"})
    return {"input": "named", "output": "out"}


def names_in(manifest):
    return {field["name"]: field["names"] for field in manifest["schema"]["fields"] if "names" in field}


def test_names_are_keys_and_show_everywhere(pets, cli):
    config = pets | {"resample": {"key": "label", "balance": {"target": {"cat": 0.5, "dog": 0.25, 2: 0.25}}}}
    Path("config.yaml").write_text(json.dumps(config | {"output": "out"}))
    assert "dog (1)" in cli("plan", "config.yaml").out
    cli("run", "config.yaml")
    assert counts("out", "label") == {0: 10, 1: 5, 2: 5}
    assert [entry["name"] for entry in manifest_of("out")["splits"]["train"]["keys"]] == NAMES
    page = Path("out/report.html").read_text()
    assert "<td>&lt;b&gt;eel&lt;/b&gt;</td>" in page
    assert "0=cat (10), 1=dog (5)" in page
    assert "is_categorical: true" in Path("out/schema.pbtxt").read_text()
    assert "dog" in Path("out/README.md").read_text()
    assert "dog (1)" in cli("inspect", "out", "--count", "label").out
    assert "cat" in repr(tfrebuild.inspect("out"))
    assert cli("inspect", "out", "--json").json["features"]["label"]["names"] == NAMES


def test_values_take_names_and_a_misspelt_one_is_refused(named):
    derive = {"legs": {"of": "label", "values": {"cat": 4, "dog": 4}, "default": 0}}
    resample = {"key": "label", "weight": {"values": {"dog": 3}, "default": 1}}
    tfrebuild.rebuild(named | {"derive": derive, "resample": resample})
    assert (counts("out", "label"), counts("out", "legs")) == ({0: 4, 1: 12, 2: 12}, {4: 16, 0: 12})
    with pytest.raises(tfrebuild.ConfigError, match="Did you mean 'dog'"):
        tfrebuild.rebuild(named | {"resample": {"key": "label", "weight": {"values": {"dgo": 3}}}}, overwrite=True)


def test_they_are_a_class_label_in_parquet_and_come_back_from_it(named):
    import datasets

    output = {"path": "out", "format": "parquet"}
    tfrebuild.rebuild(named | {"columns": {"rename": {"label": "animal"}}, "output": output})
    assert load_dataset("out")["train"].features["animal"] == datasets.ClassLabel(names=NAMES)
    features = datasets.Features({"tags": datasets.List(datasets.ClassLabel(names=NAMES))})
    datasets.Dataset.from_dict({"tags": [[0, 2], [-1]]}, features).to_parquet("hub.parquet")
    assert names_in(tfrebuild.rebuild({"input": "hub.parquet", "output": "back"})) == {"tags": NAMES}
    tfrebuild.rebuild({"input": "back", "output": {"path": "again", "format": "parquet"}})
    assert load_dataset("again")["train"].features == features


def test_parquet_to_parquet_takes_names_and_loses_stale_ones(pets):
    import datasets

    tfrebuild.rebuild({"input": "in", "output": {"path": "plain", "format": "parquet"}})
    tfrebuild.rebuild(pets | {"input": "plain", "output": {"path": "out", "format": "parquet"}})
    assert load_dataset("out")["train"].features["label"] == datasets.ClassLabel(names=NAMES)
    config = {"input": "out", "output": {"path": "kept", "format": "parquet"}, "columns": {"rename": {"label": "y"}}}
    resample = {"key": "label", "weight": {"values": {"dog": 2}, "default": 1}}
    assert names_in(tfrebuild.rebuild(config | {"resample": resample})) == {"y": NAMES}
    assert load_dataset("kept")["train"].features["y"] == datasets.ClassLabel(names=NAMES)
    tfrebuild.rebuild({"input": "out", "derive": {"label": "2 - label"}, "output": {"path": "b", "format": "parquet"}})
    assert load_dataset("b")["train"].features["label"] == datasets.Value("int64")


@pytest.mark.parametrize(
    ("edit", "survive"),
    [
        ({"derive": {"label": {"of": "label", "values": {"cat": 1}, "default": 0}}}, False),
        ({"join": {"table": "labels.csv", "key": "id"}}, False),
        ({"map": lambda record: record | {"label": 0 if record["id"] == 7 else record["label"]}}, False),
        ({"map": lambda record: record | {"id": record["id"] + 1}}, True),
        ({"derive": {"other": "label + 0"}}, True),
    ],
)
def test_inherited_names_do_not_survive_other_values(named, edit, survive):
    Path("labels.csv").write_text("id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(20)))
    assert names_in(tfrebuild.rebuild(named | edit)) == ({"label": NAMES} if survive else {})


def test_a_label_map_beside_the_data_names_the_boxes():
    write("in/train.record", [example({BOX_LABEL: [1, 3]}), example({BOX_LABEL: [3, 3]})])
    Path("in/label_map.pbtxt").write_text(
        "# pets\nitem { id: 3 name: '/m/0bt9lr' display_name: \"dog\" keypoints { id: 0 } }\nitem { name: 'cat' id: 1 }"
    )
    prune = {"features": "image/object/*", "keep": f"`{BOX_LABEL}` > 1"}
    manifest = tfrebuild.rebuild({"input": "in/train.record", "prune": prune, "output": "out"})
    assert names_in(manifest) == {BOX_LABEL: ["0", "cat", "2", "dog"]}
    Path("in/label_map.pbtxt").write_text("item {")
    manifest = tfrebuild.rebuild({"input": "in", "output": "out"}, overwrite=True)
    assert (names_in(manifest), "is not a label map" in str(manifest["warnings"])) == ({}, True)


def test_names_from_a_text_file_as_windows_saves_it(pets):
    config = {"input": "in", "schema": {"features": {"label": {"names": "names.txt"}}}, "output": "out"}
    Path("names.txt").write_bytes("\ufeffcat\r\nsea lion\r\nélan\r\n\r\n".encode())
    assert names_in(tfrebuild.rebuild(config)) == {"label": ["cat", "sea lion", "élan"]}
    Path("names.txt").write_text("a\nb\nc\n")
    assert names_in(tfrebuild.rebuild(config, if_changed=True)) == {"label": ["a", "b", "c"]}
    Path("names.txt").write_text("a\nb\n")
    with pytest.raises(tfrebuild.DataError, match="holds the value 2, but has names for 0 to 1"):
        tfrebuild.rebuild(config, overwrite=True)
    tfrebuild.rebuild(config | {"filter": "label < 2"}, overwrite=True)
    with pytest.raises(tfrebuild.DataError, match="holds the value 2"):
        tfrebuild.rebuild(config | {"filter": "id < 9", "output": {"path": "b", "format": "parquet"}})


def test_inputs_that_disagree_get_the_first_ones_names(named):
    for path, names in (("a", NAMES), ("b", NAMES[::-1])):
        schema = {"features": {"label": {"names": names}}}
        tfrebuild.rebuild({"input": "in", "schema": schema, "output": {"path": path, "format": "parquet"}})
    for source, path in (("named", "out"), ("a", "rows")):
        manifest = tfrebuild.rebuild({"input": [source, "b"], "output": {"path": path, "format": "parquet"}})
        assert (names_in(manifest), "differently" in str(manifest["warnings"])) == ({"label": NAMES}, True)
        assert load_dataset(path)["train"].features["label"].names == NAMES


@pytest.mark.parametrize(
    "step",
    [
        {"resample": {"key": "label", "weight": {"values": {"dog": 2}, "default": 1}}},
        {"derive": {"barks": {"of": "label", "values": {"dog": 1}, "default": 0}}},
        {"exclude": {"key": "label", "table": [{"label": "dog"}]}},
        {"join": {"key": "label", "table": [{"label": "dog", "barks": 1}], "missing": "keep"}},
    ],
)
def test_declared_names_do_not_stand_for_values_that_a_later_step_changes(step):
    rows = [{"label": 1}, {"label": 2}]
    schema = {"features": {"label": {"names": ["cat", "dog"]}}}
    from_zero = {"derive": {"label": "label - 1"}}
    with pytest.raises(tfrebuild.ConfigError, match="a later step changes it"):
        jobs.run(rows, step, from_zero, schema=schema)
    assert jobs.values(jobs.run(rows, from_zero, step, schema=schema)["train"], "label").count(0) == 1


def test_unlabelled_records_are_no_class_to_balance():
    rows = [{"label": label} for label in (0, 0, 0, 1, -1)]
    schema = {"features": {"label": {"names": ["cat", "dog"]}}}
    balance = {"key": "label", "balance": "equal"}
    with pytest.raises(tfrebuild.DataError, match="the class -1"):
        jobs.run(rows, {"resample": balance}, schema=schema)
    with pytest.raises(tfrebuild.DataError, match="the class -1"):
        jobs.run(rows, {"resample": balance}, {"derive": {"twice": "label * 2"}}, schema=schema)
    written = jobs.run(rows, {"resample": balance | {"missing": "keep"}}, schema=schema)["train"]
    assert sorted(jobs.values(written, "label")) == [-1, 0, 0, 1, 1]


def test_names_stay_keys_while_the_feature_is_text():
    weigh = {"resample": {"key": "label", "weight": {"values": {"cat": 1, "dog": 2}}}}
    number = {"derive": {"label": {"of": "label", "values": {"cat": 0, "dog": 1}}}}
    schema = {"features": {"label": {"names": ["cat", "dog"]}}}
    written = jobs.run([{"label": "cat"}, {"label": "dog"}], weigh, number, schema=schema)["train"]
    assert jobs.values(written, "label") == [0, 1, 1]
