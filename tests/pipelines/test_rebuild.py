"""The run from end to end: shards, shuffling, user functions, edits, and refusals that leave nothing behind."""

import gc
import os
from collections import Counter
from pathlib import Path

import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from judges import (
    column,
    comparable,
    data_files,
    example,
    labelled,
    manifest_of,
    read,
    read_split,
    sequence_example,
    value,
    write,
)
from tensorflow_metadata.proto.v0 import schema_pb2

import tfrebuild
from tfrebuild.core.formats.batch import Batch


def config_file(**sections):
    Path("config.yaml").write_text(yaml.safe_dump({"input": "in", "output": "out"} | sections))
    return "config.yaml"


def tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_shards_are_even_and_never_empty():
    labelled("in/train.rec", {0: 103})
    labelled("in/test.rec", {0: 3})
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "shards": 5}})
    sizes = {name: len(read(f"out/data/{name}")) for name in data_files("out")}
    assert sizes == {f"train-0000{n}-of-00005.tfrecord": 21 - (n > 2) for n in range(5)} | {
        f"test-0000{n}-of-00003.tfrecord": 1 for n in range(3)
    }
    assert column("out", "id", "test") == [0, 1, 2]
    assert sorted(column("out", "id")) == list(range(103)) != column("out", "id")
    assert sorted(os.listdir("out")) == ["README.md", "data", "manifest.json", "report.html", "schema.pbtxt"]
    assert sorted(os.listdir()) == ["in", "out"]


def test_shard_size_and_names():
    write("in/a", [example(blob=bytes(1000))] * 100)
    tfrebuild.rebuild(
        {"input": "in", "output": {"path": "out", "shard_size": "30kB", "name": "{split}{shard:02d}-{records}.tfrec"}}
    )
    assert list(data_files("out")) == [f"train0{shard}-25.tfrec" for shard in range(4)]


def test_set_reaches_any_key_and_paths_follow_the_config(cli):
    labelled("project/in/a", {0: 10})
    Path("project/c.yaml").write_text("input: in\noutput: {path: out, shard_size: 1GB}\n")
    summary = cli("run", "project/c.yaml", "--set", "output.shards=2", "--set", "filter=`id` < 4", "--workers", 1).out
    assert len(data_files("project/out")) == 2
    assert "Wrote 4 records" in summary and "failed the filter" in summary


def test_functions_of_every_form():
    write("in/a", [example(id=n, name=f"n{n}", raw=b"\xff", tags=[n, 7]) for n in range(4)])
    Path("helper_beside.py").write_text("LIMIT = 2")
    Path("rules.py").write_text("from helper_beside import LIMIT\ndef keep(number):\n    return number < LIMIT")
    forms = [
        {"python": "rules.py:keep", "args": ["id"]},
        lambda id, name: name in ("n0", "n1") and isinstance(id, int),
        lambda record: record["tags"][0] < 2 and record["raw"] == b"\xff" and record["absent"] is None,
        {"python": lambda raw, tags: raw == b"\xff" and tags < [2], "args": ["raw", "tags"]},
    ]
    for form in forms:
        schema = {"features": {"raw": {"as": "bytes"}}}
        tfrebuild.rebuild({"input": "in", "filter": form, "schema": schema, "output": "out"}, overwrite=True)
        assert sorted(column("out", "id")) == [0, 1]
    with pytest.raises(tfrebuild.DataError, match="as: bytes"):
        tfrebuild.rebuild({"input": "in", "filter": lambda raw: True, "output": "other"})


def test_a_function_by_module_name_and_one_call_a_record(tune):
    labelled("in/a", {0: 300})
    tune(unit_bytes=1000)
    calls = []
    resample = {"key": lambda id: calls.append(id) or id % 3, "weight": {"python": "math:factorial"}}
    tfrebuild.rebuild({"input": "in", "resample": resample, "output": "out"})
    assert sorted(calls) == list(range(300))
    assert Counter(column("out", "id")) == {n: 2 if n % 3 == 2 else 1 for n in range(300)}


def test_columns_are_edited_and_other_records_stay_byte_for_byte():
    odd = example(b=2) + example(a=1)  # two messages that merge, as no encoder would write them
    records = [odd, sequence_example({"a": 1, "debug": "x", "old": 1.5}, {"debug": [1], "steps": [[1, 2], [3]]})]
    write("in/a", records)
    columns = {"drop": ["debug", "feature_lists/debug"], "rename": {"old": "new", "steps": "frames"}}
    tfrebuild.rebuild({"input": "in", "columns": columns, "output": {"path": "out", "shuffle": False}})
    first, second = read_split("out")
    assert first == odd
    assert comparable(second) == comparable(sequence_example({"a": 1, "new": 1.5}, {"frames": [[1, 2], [3]]}))
    tfrebuild.rebuild({"input": "in", "columns": {"keep": ["a"]}, "output": "kept"})
    assert list(map(comparable, read_split("kept"))) == [comparable(example(a=1))] * 2


def test_conflicts_stop_the_run_unless_widened_or_dropped(cli):
    write("in/a.rec", [example(id=0, fare=1.5)])
    write("in/b.rec", [example(id=1), example(id=2, fare=7)])
    error = cli("run", config_file(filter="fare > 1"), status=1).err
    assert all(
        word in error for word in ("'fare'", "float in", "a.rec", "int64 in", "b.rec (first at record 1)", "widen")
    )
    cli("run", "config.yaml", "--set", "schema.on_conflict=widen")
    assert sorted(map(repr, column("out", "fare"))) == ["1.5", "7.0"]
    cli("run", "config.yaml", "--set", "columns.drop=fare", "--overwrite")
    assert column("out", "fare") == [None, None]
    write("in/c.rec", [example(fare=2**24 + 1)])
    assert "16777217" in cli("run", "config.yaml", "--set", "schema.on_conflict=widen", "--overwrite", status=1).err


def test_schema_pbtxt():
    write(
        "in/a",
        [sequence_example({"one": 1, "pair": [1.0, 2.0], "some": n or None}, {"steps": ["a"]}) for n in range(2)],
    )
    tfrebuild.rebuild({"input": "in", "output": "out"})
    schema = text_format.Parse(Path("out/schema.pbtxt").read_text(), schema_pb2.Schema())
    features = {feature.name: feature for feature in schema.feature}
    assert features["one"].HasField("shape") and features["one"].presence.min_fraction == 1
    assert [dim.size for dim in features["pair"].shape.dim] == [2]
    assert not features["some"].HasField("shape")
    assert features["##SEQUENCE##"].struct_domain.feature[0].name == "steps"


@pytest.mark.parametrize(
    ("sections", "status", "message"),
    [
        ({"input": "nothing*"}, 2, "matches no file"),
        ({"input": "rules.py"}, 1, "not a TFRecord file"),
        ({"input": "torn"}, 1, "on_damage: skip"),
        ({"fliter": "id"}, 2, "Did you mean 'filter'"),
        ({"filter": "lable == 1"}, 2, "Did you mean 'label'"),
        ({"resample": {"key": "lable", "balance": "equal"}}, 2, "Did you mean 'label'"),
        ({"columns": {"drop": ["lable"]}}, 2, "Did you mean 'label'"),
        ({"columns": {"rename": {"id": "label"}}}, 2, "two features"),
        ({"filter": "id < 0"}, 1, "keeps nothing"),
        ({"filter": {"python": "rules.py:kep"}}, 2, "Did you mean 'keep'"),
        ({"filter": {"python": "absent.py:keep"}}, 2, "absent.py"),
        ({"output": "in"}, 2, "overlaps"),
        ({"output": "."}, 2, "overlaps"),
        ({"output": "in/sub"}, 2, "inside the input"),
        ({"output": "precious"}, 2, "no manifest"),
        ({"output": "rules.py"}, 2, "no manifest"),
        ({"output": {"path": "new/deep/out", "shards": 2, "name": "same"}}, 2, "same"),
        ({"output": {"path": "out", "shuffle": ["tset"]}}, 2, "no split 'tset'"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(cli, sections, status, message):
    labelled("in/a", {0: 10})
    Path("torn").write_bytes(Path("in/a").read_bytes()[:-3])
    Path("rules.py").write_text("def keep(id):\n    return True")
    Path("precious").mkdir()
    Path("precious/manifest.json").write_text('{"mine": true}')
    config_file(**sections)
    before = tree()
    ran = cli("run", "config.yaml", "--overwrite", status=status)
    assert message in ran.err
    assert "apache_beam" not in ran.err and not ran.out
    assert tree() == before


def test_an_exception_in_the_users_function_shows_its_traceback_and_the_record(cli):
    labelled("in/a", {0: 10})
    Path("rules.py").write_text("def keep(id):\n    return 1 / (id - 7)\n")
    error = cli("run", config_file(filter={"python": "rules.py:keep"}), status=1).err
    assert all(
        part in error for part in ("record 7", "keep(7)", 'rules.py", line 2', "1 / (id - 7)", "ZeroDivisionError")
    )
    assert error.count("File ") == 1
    assert not os.path.exists("out")


def test_overwrite_is_needed_and_keeps_the_old_output_until_the_new_is_whole(cli):
    labelled("in/a", {0: 10})
    cli("run", config_file())
    before = tree()
    assert "--overwrite" in cli("run", "config.yaml", status=2).err
    cli("run", "config.yaml", "--overwrite", "--set", "filter=id < 0", status=1)
    assert tree() == before
    cli("run", "config.yaml", "--overwrite", "--set", "output.shards=2")
    assert len(data_files("out")) == 2


def test_options_that_nobody_knows(cli):
    labelled("in/a", {0: 2})
    assert "--overwrite" in cli("run", config_file(), "--overwrit", status=2).err
    assert "--region" in cli("run", "config.yaml", "--regoin", "x", status=2).err
    cli("run", "--runner", "DirectRunner", "--direct_num_workers=1", "config.yaml")


def test_the_manifests_config_repeats_the_rebuild():
    labelled("in/a", {0: 30, 1: 5})
    resample = {"key": ["label", "id % 2"], "weight": {"values": {(1, 0): 2.5}}}
    manifest = tfrebuild.rebuild(
        {"input": "in", "split": {"folds": 3, "holdout": 0}, "resample": resample, "output": "out", "seed": 5}
    )
    first = data_files("out")
    assert manifest == manifest_of("out")
    assert tfrebuild.rebuild(manifest["config"], overwrite=True) == manifest
    assert data_files("out") == first


def test_write_weight_keeps_each_record_once():
    labelled("in/train", {0: 30, 1: 10})
    labelled("in/test", {0: 2})
    tfrebuild.rebuild(
        {"input": "in", "resample": {"key": "label", "balance": "equal", "write_weight": "w"}, "output": "out"}
    )
    found = Counter((value(record, "label"), value(record, "w")) for record in read_split("out"))
    assert found == {(0, tf.constant(2 / 3).numpy()): 30, (1, 2.0): 10}
    assert column("out", "w", "test") == [1.0, 1.0]


def test_a_rule_never_reads_a_feature_as_two_types():
    write("late", [example(x=4097)] * 10_001 + [example(x=0.5)])
    config = {"input": "late", "schema": {"on_conflict": "widen"}, "filter": "x * x % 2 != 1", "output": "out"}
    with pytest.raises(tfrebuild.DataError, match="as: float32"):
        tfrebuild.rebuild(config)
    config["schema"]["features"] = {"x": {"as": "float32"}}
    assert tfrebuild.rebuild(config)["dropped"]["filter"] == 0  # float32 rounds the square to an even number


def test_computed_fractions_stay_apart():
    write("times", [example(t=1_700_000_000_000 + n) for n in (1, 2, 3, 3)])
    config = {"input": "times", "dedupe": "t / 1e12", "resample": {"key": "t / 10", "balance": "equal"}}
    keys = tfrebuild.rebuild(config | {"output": "out"})["splits"]["train"]["keys"]
    assert [entry["key"] for entry in keys] == [170000000000.1, 170000000000.2, 170000000000.3]


def test_no_batch_waits_for_the_garbage_collector():
    labelled("many", {0: 10, 1: 5})
    gc.collect()
    gc.disable()
    try:
        resample = {"key": "label", "balance": "equal"}
        tfrebuild.rebuild({"input": "many", "filter": "id % 2 == 0", "resample": resample, "output": "out"})
        assert not [each for each in gc.get_objects() if type(each) is Batch]
    finally:
        gc.enable()
