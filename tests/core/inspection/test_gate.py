import html
import os
import re
import shutil
import subprocess
import sys
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from judges import example, write
from PIL import Image

import tfrebuild

pytestmark = pytest.mark.filterwarnings("ignore:.*(too few records|To fail on that|rules ignore)")


def table(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def labels(positives, records=20_000):
    return (np.arange(records) * positives // records != np.arange(-1, records - 1) * positives // records).astype(int)


def failed(old="old", new="new", **more):
    found = tfrebuild.diff(old, new, **more)
    assert found.ok == (not found.to_dict()["failed"])
    return [(each["feature"], each["rule"]) for each in found.failed]


SITES = np.char.add("s", (np.arange(20_000) % 4000).astype(str))
SECONDS = 1_900_000_000 + np.arange(20_000)


@pytest.mark.parametrize(
    ("old", "new", "first_line"),
    [
        (labels(73), labels(0), "x: 1 was 0.36% of records, and is 0%"),
        (labels(800), labels(420), "x: 1 was 4.0% of records, and is 2.1%"),
        (SITES, np.where(labels(200), "n/a", SITES), "x: 'n/a', with a few rarer values, was"),
        (SECONDS, SECONDS * 1000, "x: its ids were around 1,900,0"),
        (np.linspace(-0.3, 0.3, 1000), np.linspace(9.9, 10.1, 10), "x: 0% of its values were above"),
    ],
)
def test_the_defaults_catch_it_and_lead_with_it(cli, old, new, first_line):
    table("old/a.parquet", x=old)
    table("new/a.parquet", x=new)
    assert cli("diff", "old", "new", "--html", "page.html", status=1).out.startswith(first_line)
    assert first_line in html.unescape(Path("page.html").read_text()).partition("<h2>")[0]
    cli("diff", "old", "new", "--html", "page.html", "--no-samples", status=1)
    assert first_line not in html.unescape(Path("page.html").read_text())


def test_a_count_that_collapses_warns_and_fails_by_rule(cli):
    table("old/a.parquet", x=labels(10_000))
    table("new/a.parquet", x=labels(100, 200))
    assert "had 20,000 records, and has 200" in cli("diff", "old", "new").err
    Path("gate.yaml").write_text("records: {change: 0.2}")
    (found,) = cli("diff", "old", "new", "--rules", "gate.yaml", "--json", status=1).json["failed"]
    assert (found["feature"], found["rule"]) == (None, "records")
    assert not failed(rules={"records": {"change": 0.99, "min": 200}})
    assert failed(rules={"records": {"min": 1, "splits": {"train": {"max": 199}}}})


def test_too_few_records_are_not_called_ok(cli):
    table("old/a.parquet", x=[1, 2, 3])
    table("new/a.parquet", x=[70, 80, 90])
    assert cli("diff", "old", "new").out.splitlines()[-1].startswith("UNSURE")
    assert cli("diff", "old", "new", "--json").json["too_few"] == ["train"]
    assert cli("diff", "old", "old").out.splitlines()[-1].startswith("ok")


def test_a_drift_in_test_is_not_drowned_by_train():
    for name, positives in (("old", 100), ("new", 20)):
        table(f"{name}/train.parquet", label=labels(10_000))
        table(f"{name}/test.parquet", label=labels(positives, 200))
    (found,) = tfrebuild.diff("old", "new").failed
    assert found["split"] == "test" and found["cause"].startswith("in test, ")
    assert failed("old/train.parquet", "new/test.parquet") == [("label", "distance")]
    os.remove("new/test.parquet")
    assert failed() == failed(rules={"records": {"change": 0.5}}) == [(None, "records")]


@pytest.mark.parametrize(("left", "cause"), [(0, "so it is gone"), (2, "too few to judge")])
def test_a_split_that_is_gone_or_too_small_to_judge_fails(cli, left, cause):
    for name in ("old", "new"):
        table(f"{name}/train.parquet", x=labels(100, 200))
    table("old/test.parquet", x=labels(100, 200))
    if left:
        table("new/test.parquet", x=labels(1, left))
    (found,) = cli("diff", "old", "new", "--json", status=1).json["failed"]
    assert (found["rule"], found["split"]) == ("records", "test") and cause in found["cause"]
    assert failed(rules={"records": {"splits": {"train": {"min": 1}}}}) == [(None, "records")]
    Path("gate.yaml").write_text(re.search("`(records: .*)`", found["cause"])[1])
    cli("diff", "old", "new", "--rules", "gate.yaml")


def test_what_cannot_be_compared_fails(cli):
    write("opaque", [b"\xff\xff"] * 40)
    assert cli("diff", "opaque", "opaque", "--json", status=1).json["failed"][0]["rule"] == "unchecked"
    Path("gate.yaml").write_text("records: {min: 1}")
    cli("diff", "opaque", "opaque", "--rules", "gate.yaml")
    write("mixed", [example(x=1), example(x="a")] * 20)
    assert failed("mixed", "mixed") == [("x", "unchecked")]


def test_a_dataset_that_lacks_a_shard_fails(cli):
    for number in range(3):
        write(f"old/x-0000{number}-of-00003", [example(x=1)] * 40)
    shutil.copytree("old", "new")
    os.remove("new/x-00001-of-00003")
    assert [each["rule"] for each in cli("diff", "old", "new", "--json", status=1).json["failed"]] == ["missing_shards"]
    cli("convert", "old", "--to", "rebuilt", "--set", "output.shards=3")
    next(Path("rebuilt/data").iterdir()).unlink()
    assert "shards that are gone" in cli("diff", "old", "rebuilt", status=1).err


def test_a_columns_type_says_whether_it_holds_times():
    for name, start in (("old", 1_500_000_000), ("new", 2_000_000_000)):
        values = start + np.random.default_rng(0).integers(0, 10**8, 200)
        table(f"{name}/a.parquet", x=pa.array(values, pa.timestamp("ms")), time=pa.array(values, pa.duration("ns")))
    assert failed() == [("time", "distance")]


def test_rules_replace_the_defaults():
    age = np.arange(2000) % 50
    table("old/a.parquet", label=labels(80, 2000), age=age, day=np.full(2000, 5), note=["a"] * 2000, p=[0.1] * 2000)
    table(
        "new/a.parquet",
        label=labels(70, 2000),
        age=age + 1,
        day=np.full(2000, 6),
        note=["a", None] * 1000,
        p=[0.1] * 2000,
    )
    assert [feature for feature, _ in failed()] == ["age", "day", "note"]
    loose = {"d*": "ignore", "*": {"presence": {"min": 0.5}}, "age": {"distance": 0.2}, "p": {"mean": {"max": 0.1}}}
    assert not failed(rules={"features": loose | {"label": {"mean": {"change": 0.125}}}})
    strict = {"age": {"distance": 0.1}, "label": {"mean": {"change": 0.12}}, "note": {"presence": {"change": 0.4}}}
    assert failed(rules={"features": loose | strict}) == [("age", "distance"), ("label", "mean"), ("note", "presence")]
    table("new/a.parquet", label=labels(80, 2000), age=age, note=["a"] * 2000)
    assert failed(rules={"features": loose}) == [("p", "removed")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("features: {lable: ignore}", "Did you mean 'label'"),
        ("features: {'z*': ignore}", "neither dataset has"),
        ("features: {label: {meen: {change: 1}}}", "Did you mean 'mean'"),
        ("features: {label: {mean: 0.1}}", "features.label.mean"),
        ("features: {label: {mean: {}}}", "give change, min or max"),
        ("features: {label: {}}", "should be `ignore`"),
        ("features: {label: {distance: 5}}", "less than 1"),
        ("features: {label: {presence: {min: 99}}}", "from 0 to 1"),
        ("features: {note: {mean: {min: 0}}}", "no mean"),
        ("records: {min: 5, max: 4}", "min is above max"),
        ("records: {splits: {tset: {min: 1}}}", "no split 'tset'"),
        ("record: {change: 1}", "Did you mean 'records'"),
        ("", "holds no rules"),
    ],
)
def test_rules_that_cannot_be_meant(cli, text, message):
    write("a", [example(label=1, note="x")])
    Path("gate.yaml").write_text(text)
    assert message in cli("diff", "a", "a", "--rules", "gate.yaml", status=2).err


def picture(mode="RGB", size=(8, 8), file_format="PNG"):
    Image.new(mode, size).save(buffer := BytesIO(), file_format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("old", "new", "now"),
    [
        ([picture()] * 40, [b"cat.png"] * 40, "text"),
        ([picture()] * 40, [picture("L")] * 40, "1-channel images of 8 bits"),
        ([picture()] * 40, [picture(size=(8, 9))] * 40, "images of 8 by 9 pixels"),
        ([[1, 2]] * 40, [[1, 2, 1]] * 40, "lists of 3"),
        (pa.array(range(40), pa.timestamp("ms")), pa.array(range(40), pa.timestamp("us")), "instants in us"),
        (pa.array(range(40), pa.duration("s")), pa.array(range(40)), "plain numbers"),
    ],
)
def test_another_meaning_is_another_schema(old, new, now):
    table("old/a.parquet", x=old)
    table("new/a.parquet", x=new)
    assert failed() == [("x", "retyped")]
    assert tfrebuild.diff("old", "new").to_dict()["retyped"]["x"]["meaning"]["new"] == now
    tfrebuild.rebuild({"input": "old", "output": {"path": "copy", "format": "tfrecord", "shuffle": True}})
    tfrebuild.rebuild({"input": "copy", "output": {"path": "back", "format": "parquet"}})
    assert not failed("old", "copy") and not failed("old", "back")


def test_class_names_and_files_that_broke():
    write("in", [example(label=n % 2) for n in range(50)])
    for name, names in {"old": ["cat", "dog"], "more": ["cat", "dog", "emu"], "new": ["dog", "cat"]}.items():
        tfrebuild.rebuild({"input": "in", "schema": {"features": {"label": {"names": names}}}, "output": name})
    assert failed() == [("label", "retyped")] and not failed("old", "more") and not failed("in", "new")
    images = [picture() + str(n).encode() for n in range(1000, 3000)]
    write("a", [example(image=image) for image in images])
    write("b", [example(image=image[n % 50 == 0 :] + b"0" * (n % 50 == 0)) for n, image in enumerate(images)])
    assert "other bytes, and 2.0% are" in tfrebuild.diff("a", "b").failed[0]["cause"]


def test_the_mean_of_a_float64_column_is_exact(cli):
    values = [0.1, 1e17, -1e17, 5e-324, None, float("nan"), float("inf"), 0.7]
    table("in/a.parquet", x=values[:2])
    table("in/b.parquet", x=values[2:])
    mean = (Fraction(0.1) + Fraction(0.7) + Fraction(5e-324)) / 5
    assert cli("inspect", "in", "--json").json["features"]["x"]["mean"] == float(mean)


def test_the_recipe_for_ci():
    page = (ROOT / "docs/checking.md").read_text().partition("### In CI")[2]
    rules, script = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("yaml", "sh"))
    Path("gate.yaml").write_text(rules)
    script = f'tfrebuild() {{ "{sys.executable}" -m tfrebuild "$@"; }}\n{script}'

    def night(name, clicks, day):
        table(f"{name}/a.parquet", label=labels(clicks, 2000), age=np.arange(2000) % 50, day=np.full(2000, day))

    night("accepted", 80, 1)
    for clicks, status in ((40, 1), (84, 0)):
        night("tonight", clicks, 2)
        assert subprocess.run(["sh", "-c", script], capture_output=True).returncode == status
        assert Path("diff.html").exists() and Path("tonight").exists() == bool(status)
    assert pq.read_table("accepted/a.parquet")["day"][0].as_py() == 2


def test_a_placeholder_among_times_that_repeat():
    days = np.datetime64("2031-01-01") + np.arange(20_000) % 300
    table("old/a.parquet", x=days.astype(str))
    table("new/a.parquet", x=np.where(labels(10_000), "1970-01-01", days.astype(str)))
    assert failed() == [("x", "share")]
    table("new/a.parquet", x=(days + 1).astype(str))
    assert failed() == []


def test_disjoint_sees_through_spaces_and_unicode_forms(cli):
    table("in/train.parquet", who=["caf\u00e9", "ann"])
    table("in/test.parquet", who=["cafe\u0301", "ann "])
    assert cli("verify", "in", "--disjoint", "who", "--json", status=1).json["problems"][0]["values"] == 2


def test_a_column_that_became_a_list_of_one_is_retyped():
    difference = tfrebuild.diff([{"y": 1}, {"y": 2}], [{"y": [1]}, {"y": [2]}]).to_dict()
    assert difference["retyped"]["y"]["meaning"] == {"old": "single values", "new": "lists of single values"}
