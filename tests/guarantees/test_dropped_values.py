"""What a config drops is in no file of the output. Every value of a dropped column holds a mark."""

import random
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from jobs import write_rows
from judges import example, manifest_of, write

import tfrebuild

MARKS = (b"qzx", b"987654")
ROWS = [
    {
        "id": n,
        "age": 20 + n % 50,
        "label": f"class{n % 3}",
        "mail": f"qzx{n % 7}@example.org",
        "note": f"qzx{n // 2} is a patient with many words {n // 2} that follow on {n // 2}",
        "case": 98765400 + n % 4,
    }
    for n in range(90)
]
SECRET = ["mail", "note", "case"]
STEPS = [
    {"filter": 'mail != "qzx1@example.org" and age > 20'},
    {"filter": {"all": {"known": 'not mail.startswith("qzx9")', "other": "case not in (98765499, 98765498)"}}},
    {"filter": "hash(mail) != hash('qzx99@example.org')"},
    {"derive": {"user": 'hash("qzx-pepper" + mail)'}},
    {"derive": {"is_seven": "mail == 'qzx6@example.org'", "old": '"yes" if age > 40 else "no"'}},
    {"derive": {"kind": {"of": "mail", "values": {"qzx2@example.org": 1, "qzx77@example.org": 2}, "default": 0}}},
    {"derive": {"mail": "mail.lower()"}},
    {"dedupe": {"near": "note", "threshold": 0.5, "ngram": 2}},
    {"exclude": {"key": "mail", "table": "gone.csv"}},
    {"aggregate": {"per": "mail", "features": {"n": "count(1 if mail == 'qzx3@example.org' else None)"}}},
]
LAST_STEPS = [
    {"split": {"fractions": {"train": 0.9, "test": 0.1}, "stratify": "mail"}},
    {"split": {"by": '"test" if case == 98765401 else "train"'}},
    {"resample": {"key": "mail", "balance": "equal", "size": 5000}},
    {"resample": {"key": ["label", "case"], "balance": "equal", "size": 12}},
    {"resample": {"key": "mail", "weight": {"values": {"qzx0@example.org": 30}}}},
    {"resample": {"key": "mail[:4]", "balance": {"target": {"qzx0": 1, "qzx3": 2}}}},
    {"vocabulary": {"mail": {}, "label": {}}},
]


def without_secrets(record):
    return {name: value for name, value in record.items() if name not in SECRET}


def marked_files(folder):
    return [
        path.name for path in Path(folder).rglob("*") if path.is_file() and any(m in path.read_bytes() for m in MARKS)
    ]


@pytest.mark.parametrize("seed", range(30))
def test_random_configs(seed):
    rng = random.Random(seed)
    write("in.tfrecord", map(example, ROWS))
    pq.write_table(pa.Table.from_pylist(ROWS), "in.parquet")
    write_rows("in.jsonl", ROWS)
    Path("gone.csv").write_text("mail\nqzx50@example.org\n")
    steps = [*rng.sample(STEPS, rng.randint(1, 4)), LAST_STEPS[seed % len(LAST_STEPS)]]
    dropping = [
        [{"columns": {"drop": SECRET}}],
        [{"columns": {"keep": ["id", "label"]}}],
        [{"columns": {"drop": SECRET, "rename": {"label": "mail"}}}, {"filter": "id >= 0"}],
        [{"columns": {"rename": {"mail": "address"}}}, {"columns": {"drop": ["address", "note", "case"]}}],
        [{"map": without_secrets}],
        [{"derive": {"mail": "hash(mail)", "note": "len(note)", "case": "case % 2"}}],
    ]
    # The shards are not compressed, so that a search would see into them.
    output = {"path": "out", "format": rng.choice(["tfrecord", "parquet", "jsonl"]), "compression": "none"}
    steps += rng.choice(dropping[: 5 if "vocabulary" in steps[-1] else 6])
    config = {"input": f"in.{rng.choice(['tfrecord', 'parquet', 'jsonl'])}", "steps": steps, "output": output}
    manifest = tfrebuild.rebuild(config)
    assert marked_files("out") == [], config
    assert manifest["splits"]["train"]["records"] == manifest_of("out")["splits"]["train"]["records"]


def test_a_salt_in_a_helper_column_and_the_names_of_a_dropped_class():
    config = {"input": write_rows("in.jsonl", ROWS), "output": "out", "columns": {"keep": ["user"]}}
    derive = {"salt": '"qzx-pepper"', "user": "hash(salt + mail)", "ward": "id % 2"}
    tfrebuild.rebuild(config | {"derive": derive, "schema": {"features": {"ward": {"names": ["qzx-a", "qzx-b"]}}}})
    assert marked_files("out") == []


def test_the_terminal_shows_what_the_files_do_not(cli):
    config = {"input": write_rows("in.jsonl", ROWS), "steps": [STEPS[7], LAST_STEPS[2]], "columns": {"drop": SECRET}}
    Path("config.yaml").write_text(yaml.safe_dump(config | {"output": "out"}))
    ran = cli("run", "config.yaml")
    assert "qzx0@example.org" in ran.out and "is a patient" in ran.out and "'qzx" in ran.err
    assert marked_files("out") == []


def test_what_is_kept_is_still_described():
    steps = [{"filter": 'label != "class2" and mail != "qzx1"'}, {"resample": {"key": "label", "balance": "equal"}}]
    steps += [{"vocabulary": {"label": {}}}, {"columns": {"drop": SECRET, "rename": {"label": "y"}}}]
    tfrebuild.rebuild({"input": write_rows("in.jsonl", ROWS), "steps": steps, "output": "out"})
    stored = manifest_of("out")
    assert stored["config"]["steps"][0] == {"filter": "label != 'class2' and mail != ..."}
    assert [entry["key"] for entry in stored["splits"]["train"]["keys"]] == ["class0", "class1"]
    assert Path("out/vocabularies/y.txt").read_text() == "class0\nclass1\n"
    with pytest.raises(tfrebuild.ConfigError, match="a value that the manifest leaves out"):
        tfrebuild.rebuild(stored["config"], overwrite=True)


def test_if_changed_sees_a_literal_that_the_manifest_leaves_out(cli):
    config = {"input": write_rows("in.jsonl", ROWS), "columns": {"drop": SECRET}, "output": "out"}
    for salt, is_up_to_date in (("qzx-a", False), ("qzx-a", True), ("qzx-b", False)):
        Path("config.yaml").write_text(yaml.safe_dump(config | {"derive": {"user": f'hash("{salt}" + mail)'}}))
        assert ("is up to date" in cli("run", "config.yaml", "--if-changed").out) == is_up_to_date


@pytest.mark.parametrize(
    "steps",
    [
        [
            LAST_STEPS[2],
            {"vocabulary": {"note": {}}},
            {"derive": {"x": "label.split('s')"}},
            {"pack": {"feature": "x", "length": 4}},
        ],
        [{"columns": {"rename": {"mail": "q"}}}, {"derive": {"q": 'hash(q + "qzx")'}}, {"columns": {"keep": ["q"]}}],
        [{"exclude": {"key": 'hash(mail + "qzx")', "other_key": 'hash(note + "qzx")', "input": "in.jsonl"}}],
        [{"dedupe": {"key": ["id", "mail", '"qzx"']}}],
        [{"derive": {"k": {"of": "label", "values": {"class0": "qzx0"}, "default": "qzx1"}}}],
        [{"group": {"by": "id", "fill": {"mail": "qzx"}}}],
        [{"derive": {"file": {"file": 'mail[:4] + ".txt"', "folder": "files"}}}],
    ],
)
def test_other_ways_out(steps):
    Path("files").mkdir()
    Path("files/qzx0.txt").write_text("text")
    input = {"files": write_rows("in.jsonl", ROWS), "on_damage": "skip"}
    columns = {"keep": ["id"]} if len(steps) == 1 else {}
    tfrebuild.rebuild({"input": input, "steps": steps, "columns": columns, "output": "out"})
    assert marked_files("out") == []


def test_an_index_that_pandas_stored_as_a_range_labels_no_other_rows():
    pd.DataFrame({"x": range(60)}, index=pd.RangeIndex(98765400, 98765460, name="case")).to_parquet("in.parquet")
    config = {"input": "in.parquet", "output": {"path": "out", "format": "parquet"}}
    tfrebuild.rebuild(config)
    written = pd.read_parquet(next(Path("out/data").iterdir()))
    assert written.index.name == "case"
    assert list(written.index) == list(written["x"] + 98765400)
    tfrebuild.rebuild(config | {"columns": {"drop": ["case"]}}, overwrite=True)
    assert list(pd.read_parquet(next(Path("out/data").iterdir())).index) == list(range(60))
    assert marked_files("out") == []
