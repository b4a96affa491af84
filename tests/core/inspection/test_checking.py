import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from judges import example, sequence_example, write

import tfrebuild
from tfrebuild.pipelines import checking


@pytest.fixture
def finely(monkeypatch, tune):
    def apply():
        tune(unit_bytes=20_000)
        tuning = replace(checking.Tuning(20_000), partition_rows=300)
        monkeypatch.setattr(checking, "choose_tuning", lambda *_: tuning)

    return apply


@pytest.fixture
def versions():
    """9 records go, 25 come, 3 change and 12 move to test."""

    def record(n, changed=False):
        return example(id=f"r{n}", label=n % 3, score=n % 97 / 7, tags=[2, 1] if changed else [1, 2])

    write("old/train.tfrecord", map(record, range(900)))
    write("old/test.tfrecord", map(record, range(900, 1000)))
    write("new/train.tfrecord.gz", [record(n, n in (5, 400, 887)) for n in [*range(887, 9, -1), 5]], "GZIP")
    write("new/test.tfrecord", map(record, range(888, 1025)))


@pytest.mark.parametrize("other", ["taxi-unlabelled", "taxi-conflict"])
def test_the_features_that_differ_in_the_corpus(cli, corpus, other):
    truth = json.loads((corpus / "truth.json").read_text())
    old, new = ({n: f["kinds"] for n, f in truth[name]["features"].items()} for name in ("taxi-shards", other))
    found = cli("diff", corpus / "taxi-shards", corpus / other, "--json", status=1).json
    assert (found["added"], found["removed"]) == (sorted(new.keys() - old), sorted(old.keys() - new))
    assert found["retyped"] == {n: {"old": old[n], "new": new[n]} for n in old.keys() & new if old[n] != new[n]}


@pytest.mark.filterwarnings("ignore:.*share one")
@pytest.mark.parametrize("file_format", ["tfrecord", "parquet"])
@pytest.mark.parametrize(
    ("name", "key"),
    [("taxi-unlabelled", "fare"), ("detection", "image/filename"), ("tfx-sequence", None), ("adult", "fnlwgt")],
)
def test_a_rebuilt_copy_does_not_differ(cli, corpus, name, key, file_format):
    tfrebuild.rebuild({"input": corpus / name, "output": {"path": "copy", "format": file_format, "shuffle": True}})
    found = cli("diff", corpus / name, "copy", "--json", *["--key", key] * bool(key)).json
    assert {each["distance"] for each in found["drift"].values()} == {0}
    assert not any(found.get("records", {}).values())


def test_records_that_came_went_changed_and_moved(cli, versions, finely):
    found = cli("diff", "old", "new", "--key", "id", "--json").json
    assert found["records"] == {"added": 25, "removed": 9, "changed": 3, "moved": 12}
    assert found["splits"] == {"train": {"old": 900, "new": 879}, "test": {"old": 100, "new": 137}}
    assert [case["key"] for case in found["examples"]["changed"]] == ["r5", "r400", "r887"]
    assert [(p["split"], p["record"]) for p in found["examples"]["moved"][0]["places"]] == [("train", 888), ("test", 0)]
    assert found["id_like"] == ["id"] and "id" not in found["drift"]
    result = tfrebuild.diff("old", "new", key="id")
    assert result.ok and result.to_dict() == found and "r888 (train to test)" in repr(result)
    assert (
        cli("diff", "old", "new", "--key", "id", "--json", "--set", "columns.drop=tags").json["records"]["changed"] == 0
    )
    finely()
    assert cli("diff", "old", "new", "--key", "id", "--json").json == found
    assert cli("diff", "old", "new", "--json").json["drift"] == found["drift"]


def test_on_dask(cli, versions, finely):
    cli("convert", "old", "--to", "typed")
    calls = [
        (["diff", "old", "new", "--key", "id"], 0),
        (["verify", "new", "--disjoint", "score", "--schema", "typed/schema.pbtxt"], 1),
    ]
    here = [cli(*call, "--json", status=status).json for call, status in calls]
    finely()
    assert [cli(*call, "--json", "--runner=DaskRunner", "--workers", 2, status=s).json for call, s in calls] == here


def test_steps_and_late_features_are_content():
    def records(steps, late):
        first = [sequence_example({"id": n}, {"frames": steps if n == 3 else [[1]]}) for n in range(10_001)]
        return [*first, sequence_example({"id": -1, "late": late}, {})]

    write("a", records([[1, 2], [3]], "x"))
    write("b", records([[1], [2, 3]], "y"))
    assert [case["key"] for case in tfrebuild.diff("a", "b", key="id").to_dict()["examples"]["changed"]] == [3, -1]


def test_copies_and_records_without_a_key(cli):
    write("a", [example(id=1), example(id=2), example(other=1)])
    write("b", [example(id=1), example(id=1), example(id=2, other=1)])
    ran = cli("diff", "a", "b", "--key", "id", "--json")
    assert ran.json["records"] == {"added": 0, "removed": 0, "changed": 1, "moved": 0}
    assert "old: 1 records have no key" in ran.err and "new: 3 records have only 2 keys" in ran.err


def test_what_diff_refuses(cli, versions):
    assert "Did you mean 'id'" in cli("diff", "old", "new", "--key", "idd", status=2).err
    assert "OLD and NEW" in cli("diff", "old", status=2).err
    assert ".html" in cli("diff", "old", "new", "--html", "old/test.tfrecord", status=2).err
    write("empty", [])
    assert cli("diff", "old", "empty", "--key", "id", "--json", status=1).json["records"]["removed"] == 1000
    write("opaque", [b"\xff\xff"] * 3)
    assert "neither Example" in cli("diff", "old", "opaque", status=1).out
    damaged = bytearray(Path("new/test.tfrecord").read_bytes())
    damaged[-9] ^= 1
    Path("new/test.tfrecord").write_bytes(damaged)
    assert "test.tfrecord, record 136" in cli("diff", "old", "new", "--key", "id", status=1).err


def test_values_in_two_splits(cli, finely):
    rng = np.random.default_rng(0)
    patients = {"train": rng.integers(0, 900, 2000), "validation": rng.integers(890, 999, 99), "test": [5, 5, 2000]}
    for split, own in patients.items():
        write(f"in/{split}.tfrecord", [example(patient=int(p), id=f"{split}{n}") for n, p in enumerate(own)])
    shared = [p for p in range(2001) if sum(p in own for own in patients.values()) > 1]
    found = cli("verify", "in", "--disjoint", "id", "--disjoint", "patient", "--json", status=1).json
    (problem,) = found["problems"]
    assert (problem["check"], problem["feature"], problem["values"]) == ("disjoint", "patient", len(shared))
    assert problem["records"] == sum(np.isin(own, shared).sum() for own in patients.values())
    for case in problem["first"]:
        assert [patients[place["split"]][place["record"]] for place in case["places"]] == [case["key"]] * 2
    assert cli("verify", "in", "--disjoint", "patient > 1500", "--json", status=1).json["problems"][0]["values"] == 1
    assert "Did you mean" in cli("verify", "in", "--disjoint", "patent", status=2).err
    assert "needs two splits" in cli("verify", "in/train.tfrecord", "--disjoint", "id", status=2).err
    finely()
    assert cli("verify", "in", "--disjoint", "patient", "--json", status=1).json == found


@pytest.mark.parametrize("patient", [str, int])
@pytest.mark.parametrize(("file", "records"), [("test-0", 2), ("train-1", 40)])
def test_a_split_or_file_without_the_key_does_not_pass(cli, file, records, patient):
    write("in/train-0", [example(patient=patient(1)), example(other=1)])
    write("in/validation-0", [example(patient=patient(2))])
    cli("verify", "in", "--disjoint", "patient")
    write(f"in/{file}", [example(Patient=patient(2))] * records)
    (problem,) = cli("verify", "in", "--disjoint", "patient", "--json", status=1).json["problems"]
    assert (problem["check"], problem["records"]) == ("unchecked", records)
    assert problem["first"][0]["path"].endswith(file)
    (problem,) = cli("verify", "in", "--disjoint", "patient or Patient", "--json", status=1).json["problems"]
    assert problem["check"] == "disjoint"
    cli("verify", "in", "--disjoint", "str(patient) or _split")


def test_missing_shards_and_conflicts(cli):
    def checks(*inputs):
        return [(p["check"], p["feature"]) for p in cli("verify", *inputs, "--json", status=1).json["problems"]]

    write("in/x-00000-of-00003", [example(x=1)])
    write("in/x-00002-of-00003", [example(x=1)])
    assert checks("in") == [("missing_shards", None)]
    cli("verify", "in/x-*")
    cli("verify", "in/x-00000-of-00003")
    write("in/test/x-00001-of-00003", [example(x=1.5)])
    assert checks("in") == [("conflict", "x")]
