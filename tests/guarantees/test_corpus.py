"""Real public datasets, against their true values."""

import os
from collections import Counter

import pytest
import tensorflow as tf
from judges import TRUTH, assert_accounted, comparable, counts, data_files, datasets_of, read_corpus, read_split
from released_digests import as_input

import tfrebuild

EXAMPLES = datasets_of("example", "sequence_example")
CONSISTENT = [name for name in EXAMPLES if name != "taxi-conflict"]


@pytest.mark.parametrize("name", datasets_of("example", "sequence_example", "other"))
def test_inspect_agrees_with_the_truth(corpus, cli, name):
    truth = TRUTH[name]
    count = ["--count", truth["label"]["feature"]] if "label" in truth else []
    found = cli("inspect", corpus / name, "--json", *count).json
    assert (found["kind"], found["records"]) == (truth["kind"], truth["records"])
    for section in ("features", "feature_lists"):
        assert found[section].keys() == truth[section].keys()
        for label, facts in truth[section].items():
            assert {fact: found[section][label][fact] for fact in facts} == facts
    assert found["counts"] == truth.get("label", {}).get("counts", {})
    files = {os.path.relpath(f["path"], corpus / name): (f["records"], f["compression"]) for f in found["files"]}
    assert files == {
        path: (f["records"], f["compression"]) for path, f in truth["files"].items() if not f.get("sidecar")
    }
    assert len(found["ignored"]) == len(truth["files"]) - len(files)
    assert {c["feature"] for c in found["conflicts"]} == {
        n for n, f in truth["features"].items() if len(f["kinds"]) > 1
    }
    assert cli("head", corpus / name, "-n", 2, "--json").json
    unfit = name in ("taxi-conflict", "taxi-manifest")  # both lack shards of their series
    assert cli("verify", corpus / name, "--json", status=int(unfit)).json["records"] == truth["records"]


def test_what_has_no_spec_says_why(corpus, cli):
    assert "Git LFS pointer" in cli("inspect", corpus / "lfs-pointer", status=1).err
    assert "neither an Example" in cli("spec", corpus / "ranking-elwc-text", status=1).err
    error = cli("spec", corpus / "taxi-conflict", status=1).err
    assert all(word in error for word in ("trip_seconds", "float in", "int64 in", "00000-of-00012.gz"))


@pytest.mark.parametrize("name", CONSISTENT)
def test_the_spec_and_load_parse_every_record(corpus, cli, name):
    module = {}
    exec(cli("spec", corpus / name).out.replace("),  # absent from some records, which", ", 0),  #"), module)
    records = [payload for payloads in read_corpus(name).values() for payload in payloads]
    names = len(TRUTH[name]["features"]) + len(TRUTH[name]["feature_lists"])
    assert len(module["parse"](tf.constant(records))) == len(module["parse"](records[0])) == names
    loaded = tfrebuild.load({"files": as_input(corpus, name), "splits": "merge"}, batch_size=512, fill=0)
    assert sum(len(next(iter(batch.values()))) for batch in loaded) == len(records)


@pytest.mark.parametrize("name", CONSISTENT)
def test_parquet_and_back(corpus, cli, name):
    cli("convert", as_input(corpus, name), "--to", "parquet", "--format", "parquet")
    cli("convert", "parquet", "--to", "back")
    originals, by_split = read_corpus(name), {}
    for file in cli("inspect", corpus / name, "--json").json["files"]:
        by_split.setdefault(file["split"], []).extend(originals[os.path.relpath(file["path"], corpus / name)])
    for split, records in by_split.items():
        assert list(map(comparable, read_split("back", split))) == list(map(comparable, records))


@pytest.mark.parametrize("name", datasets_of("example", "sequence_example", "other"))
def test_the_starter_config_fits(corpus, cli, tmp_path, name):
    key = ["--key", TRUTH[name]["label"]["feature"]] if "label" in TRUTH[name] else []
    (tmp_path / "config.yaml").write_text(cli("init", as_input(corpus, name), *key).out)
    assert cli("plan", "config.yaml", "--json").json["read"] == TRUTH[name]["records"]


def test_adult_balanced(corpus):
    config = {
        "input": corpus / "adult/adult_train.recordio.gz",
        "filter": "age >= 25",
        "resample": {"key": "income", "balance": "equal"},
        "output": {"path": "out", "shards": 4},
    }
    manifest = tfrebuild.rebuild(config, workers=1)
    found, first = counts("out", "income"), data_files("out")
    assert (
        found
        == {key["key"]: key["after"] for key in manifest["splits"]["train"]["keys"]}
        == {"<=50K": 9458, ">50K": 9457}
    )
    assert min(counts("out", "age")) == 25
    assert_accounted(manifest)
    tfrebuild.rebuild(config, workers=2, overwrite=True)
    assert data_files("out") == first
    tfrebuild.rebuild(config | {"seed": 1}, overwrite=True)
    assert data_files("out") != first


def test_taxi_splits_stay_apart(corpus):
    tfrebuild.rebuild({"input": corpus / "taxi-shards", "output": "out"})
    originals = read_corpus("taxi-shards")
    for split in ("train", "eval"):
        expected = Counter(
            payload for path, payloads in originals.items() if f"Split-{split}" in path for payload in payloads
        )
        assert Counter(read_split("out", split)) == expected


def test_taxi_conflict_is_resolved_by_widening_and_dropping(corpus, cli):
    arguments = ["convert", corpus / "taxi-conflict/*", "--to", "out", "--set", "schema.on_conflict=widen"]
    assert "would change the value" in cli(*arguments, status=1).err
    cli(*arguments, "--set", "columns.drop=[dropoff_census_tract]", "--format", "parquet")
    cli("convert", "out", "--to", "back")
    found = tfrebuild.inspect("back")
    assert (found.records, found.schema.features["trip_seconds"]["kinds"]) == (15424, ["float"])
