import json
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from conftest import ROOT
from judges import column, example, image, manifest_of, write

import tfrebuild


@pytest.fixture(autouse=True)
def people(in_tmp_path):
    for split, ages in (("train", range(20, 60)), ("test", range(50, 70))):
        write(f"in/{split}.tfrecord", [example({"a/sex": "fm"[age % 2]}, age=age, tags=[age % 3, 7]) for age in ages])


def test_split_and_filter(cli):
    asked = ["--split", "test", "--filter", "age >= 66"]
    found = cli("inspect", "in", *asked, "--json").json
    assert (found["records"], found["features"]["age"]["min"], len(found["files"])) == (4, 66, 1)
    assert tfrebuild.inspect("in", split="test", filter="age >= 66").to_dict() == found
    assert cli("inspect", "in", *asked, "--sample", 2, "--json").json["features"]["age"]["max"] == 67
    assert [record["age"] for record in cli("head", "in", *asked, "--json").json] == [66, 67, 68, 69]
    assert "test.tfrecord, record 16" in cli("head", "in", *asked).out
    cli("convert", "in", *asked, "--to", "out")
    assert list(manifest_of("out")["splits"]) == ["test"] and column("out", "age", "test") == [66, 67, 68, 69]
    assert cli("inspect", "in", "--filter", "age > 99", "--count", "age", "--json").json["records"] == 0


@pytest.mark.parametrize("command", [["inspect"], ["head"], ["convert", "--to", "out"]])
def test_mistakes(cli, command):
    assert "Did you mean 'test'" in cli(*command, "in", "--split", "tset", status=2).err
    assert "Did you mean 'age'" in cli(*command, "in", "--filter", "agee > 1", status=2).err
    cli(*command, "in", "--filter", "age >", status=2)
    cli(*command, "in", "--filter", "age > 'old'", status=2)


def test_counts_of_expressions(cli):
    asked = {
        "a/sex": {"f": 30, "m": 30},
        "floor(age / 30)": {"1": 40, "0": 10, "2": 10},
        "age > 59": {"false": 50, "true": 10},
        "_split": {"train": 40, "test": 20},
        "len(tags)": {"2": 60},
        "tags": {"7": 60, "2": 21, "0": 20, "1": 19},
    }
    flags = [word for text in asked for word in ("--count", text)]
    found = cli("inspect", "in", *flags, "--json").json
    assert found["counts_by"] == asked and found["counts"] == asked["tags"]
    shown = cli("inspect", "in", *flags).out
    assert all(f"\n{text} " in shown for text in asked)
    assert "Did you mean 'a/sex'" in cli("inspect", "in", "--count", "a/sx", status=2).err


def test_json_has_what_the_table_shows(cli, tune):
    scores = np.float32([1e30, 0.1, -1e30, 1e-40, -2.5] * 200)
    rows = [example(n=2**62 + n % 2, score=s, word="ab"[n % 4 == 0], photo=image()) for n, s in enumerate(scores)]
    write("a", [*rows, example(score=float("nan"), far=float("inf"))])
    tune(unit_bytes=50_000)
    found = json.loads(cli("inspect", "a", "--json").out, parse_constant=pytest.fail)["features"]
    assert found["score"]["mean"] == float(sum(map(Fraction, scores.tolist())) / len(scores))
    assert [found["score"][name] for name in ("min", "max", "nans", "distinct")] == [-1e30, 1e30, 1, None]
    assert [found["n"][name] for name in ("min", "max", "mean", "distinct")] == [2**62, 2**62 + 1, 2.0**62, 2]
    assert found["word"]["top"] == [{"value": "a", "count": 750}, {"value": "b", "count": 250}]
    assert (found["word"]["content"], found["photo"]["content"], found["photo"]["max_width"]) == ("text", "jpeg", 24)


def test_plan(cli):
    Path("c.yaml").write_text("{input: in, filter: age < 55, output: out}")
    assert tfrebuild.plan("c.yaml") == cli("plan", "c.yaml", "--json").json and not Path("out").exists()


def test_the_schema_for_editors(cli):
    schema = cli("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    validator, starter = jsonschema.Draft202012Validator(schema), cli("init", "in", "--key", "age").out
    assert starter.startswith("# yaml-language-server: $schema=")
    Path("c.yaml").write_text(starter)
    for text in (starter, *(path.read_text() for path in ROOT.glob("configs/*.yaml"))):
        validator.validate(yaml.safe_load(text))
    validator.validate(tfrebuild.plan("c.yaml")["config"])
    for wrong in ("{inptu: a}", "{output: {path: a, format: csv}}", "{split: {folds: 1}}", "{resample: {balance: eq}}"):
        assert not validator.is_valid(yaml.safe_load(wrong))


@pytest.mark.parametrize(
    ("words", "offered"), [("di", "plain,diff"), ("verify --dis", "plain,--disjoint"), ("head in", "file,in")]
)
def test_shell_completion(words, offered):
    asking = {"_TFREBUILD_COMPLETE": "bash_complete", "COMP_WORDS": f"tfrebuild {words}"}
    asking["COMP_CWORD"] = str(len(words.split()))
    ran = subprocess.run([sys.executable, "-m", "tfrebuild"], env=os.environ | asking, capture_output=True, text=True)
    assert ran.stdout.split() == [offered]


def test_head_looks_only_at_the_start_of_a_large_input(cli, monkeypatch):
    monkeypatch.setattr("tfrebuild.core.inputs.source._FIRST_BYTES", 10)
    monkeypatch.setattr("tfrebuild.core.formats.raw.text.BLOCK_BYTES", 20)
    Path("a.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(99)) + "0.5\n")
    ran = cli("head", "a.csv", "-n", 2, "--json")
    assert ran.out.split() == ["[", '{"n":', "0},", '{"n":', "1}", "]"] and "types of its first rows" in ran.err
    for asked in (["-n", 100], ["--filter", "0 < n < 1"]):
        ran = cli("head", "a.csv", *asked, "--json")
        assert ran.json[-1] == {"n": 0.5} and "first rows" not in ran.err
