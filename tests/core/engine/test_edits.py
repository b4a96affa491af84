"""Edits of several steps in a row, judged by protobuf."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from examples import assert_written, floats, run_examples
from judges import column, data_files, example, read_split, sequence_example, write

import tfrebuild


def random_record(rng, number):
    boxes = int(rng.integers(0, 4))
    return {
        "id": number,
        "name": f"n{rng.integers(60):02d}",
        "age": int(rng.integers(90)) if rng.random() < 0.9 else None,
        "box/label": rng.integers(0, 4, boxes).tolist() or None,
        "box/x": rng.random(boxes).astype(np.float32).tolist() or None,
        "steps": [[int(n), 7] for n in rng.integers(0, 5, rng.integers(1, 4))],
    }


def serialized(record):
    context = {name: floats() if name == "box/x" and value == [] else value for name, value in record.items()}
    return sequence_example(
        {name: value for name, value in context.items() if name != "steps"}, {"steps": record["steps"]}
    )


def pruned(record, names, keep):
    kept = [keep(item) for item in record[names[0]] or ()]
    return {
        name: record[name] and [item for item, stays in zip(record[name], kept, strict=True) if stays] for name in names
    }


SITES = {f"n{n:02d}": (f"{n:03d}", n / 4 if n % 5 else None) for n in range(50)}


# Each edit in the config, and in plain Python. None drops the record.
EDITS = [
    (
        {"join": {"table": "sites.csv", "key": "name", "missing": "drop"}},
        lambda r: dict(zip(("site", "dose"), SITES[r["name"]], strict=True)) if r["name"] in SITES else None,
    ),
    ({"derive": {"age": "age // 10"}}, lambda r: {"age": None if r["age"] is None else r["age"] // 10}),
    (
        {"derive": {"a_old": "z_twice > 100", "z_twice": "id * 2"}},
        lambda r: {"a_old": int(r["id"] > 50), "z_twice": r["id"] * 2},
    ),
    (
        {"derive": {"box/label": {"of": "box/label", "values": {0: 1, 1: 1, 2: 2}, "default": 0}}},
        lambda r: {"box/label": r["box/label"] and [[1, 1, 2, 0][label] for label in r["box/label"]]},
    ),
    (
        {"derive": {"short": lambda name: name[1:] if name < "n30" else None}},
        lambda r: {"short": r["name"][1:] if r["name"] < "n30" else None},
    ),
    (
        {"prune": [{"features": "box/*", "keep": "`box/label` > id % 2"}]},
        lambda r: pruned(r, ["box/label", "box/x"], lambda label: label > r["id"] % 2),
    ),
    (
        {"prune": [{"features": "steps", "keep": "steps[0] != 2"}]},
        lambda r: pruned(r, ["steps"], lambda step: step[0] != 2),
    ),
    (
        {"filter": {"all": {"some": "len(steps) > 0", "odd": "id % 9 != 0"}}},
        lambda r: {} if r["steps"] and r["id"] % 9 else None,
    ),
]


@pytest.mark.parametrize("seed", range(10))
def test_random_edits_agree_with_plain_python_however_the_work_is_cut(tune, seed):
    rng = np.random.default_rng(seed)
    records = [random_record(rng, number) for number in range(200)]
    write("in/a", map(serialized, records[:120]))
    write("in/b", map(serialized, records[120:]), "GZIP" * (seed % 2))
    Path("sites.csv").write_text(
        "name,site,dose\n" + "".join(f"{k},{a},{'' if b is None else b}\n" for k, (a, b) in SITES.items())
    )
    config = {}
    for section, plain in (edit for edit in EDITS if rng.random() < 0.6):
        for key, value in section.items():
            config[key] = value if key not in config else config[key] + value if key == "prune" else config[key] | value
        records = [record | changes for record in records if (changes := plain(record)) is not None]
    config |= {"resample": {"weight": 2}, "map": (lambda record: record) if seed % 3 == 0 else None}
    manifest = run_examples(**config)
    assert_written([serialized(record) for record in records for _ in range(2)])
    expected = data_files("out")
    tune(unit_bytes=3000, in_place=seed in (2, 4), bucket_records=23, fan_out=4)
    assert (run_examples(**config), data_files("out")) == (manifest, expected)


def test_untouched_features_keep_their_odd_bytes():
    unpacked = b"\x0a\x0b\x0a\x01x\x12\x06\x1a\x04\x08\x01\x08\x02"  # x: [1, 2], not packed
    write("in", [b"\x0a" + bytes([len(unpacked)]) + unpacked])
    run_examples(derive={"y": "sum(x)"})
    assert unpacked in read_split("out")[0] and column("out", "y") == [3]


def test_later_steps_and_parquet_see_what_was_computed():
    write("in", [example(id=n, pet="cat" if n < 8 else "dog") for n in range(10)])
    manifest = run_examples(
        derive={"label": {"of": "pet", "values": {"cat": 0, "dog": 1, "Cow": 2}, "default": -1}, "half": "id / 2"},
        filter=lambda record: record["half"] != 0,
        resample={"key": "label", "balance": "equal", "write_weight": "w"},
        columns={"rename": {"half": "h"}},
        output={"format": "parquet"},
    )
    table = pq.read_table("out/data")
    assert table["label"].to_pylist() == [0] * 7 + [1] * 2 and table["h"].to_pylist() == [n / 2 for n in range(1, 10)]
    assert table["h"].type == pa.float64() and table["w"][-1].as_py() == 2.25
    assert "'Cow'" in manifest["warnings"][0]


def test_whole_record_dedupe_sees_the_edits():
    write("in", [example(text=text) for text in ("a", "A", "b")])
    run_examples(derive={"text": "lower(text)"}, dedupe=True)
    assert column("out", "text") == ["a", "b"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"derive": {"a": "b + 1", "b": "a + 1"}}, "cycle: a -> b -> a"),
        ({"derive": {"new": "new + 1"}}, "no record has a feature 'new'"),
        ({"derive": {"a": {"of": "id", "values": {0: 1}}}}, r"record 1.*does not list '1'"),
        ({"derive": {"a": {"of": "id", "values": {0: 1, 1: "x"}}}}, "mix text and numbers"),
        ({"derive": {"a": lambda id: 0.5 if id else 1}}, r"an integer for .*record 0.* and a float for .*record 1"),
        ({"derive": {"a": lambda id: {1}}}, r"record 0.*cannot hold"),
        ({"derive": {"id": "'x'"}, "filter": "id > 1"}, "filter"),
        ({"prune": {"features": ["x", "y"], "keep": "x > 0"}}, r"record 1.*'y' has 1 item here, and 'x' has 2"),
        ({"prune": {"features": "boxes/*", "keep": "id > 0"}}, "no feature matches"),
        ({"exclude": {"key": "id", "input": "other"}}, "text in one"),
        ({"exclude": {"key": "x", "input": "other"}}, "no record has a feature 'x'"),
        ({"split": {"folds": 2, "hash": "id", "stratify": "id"}}, "stratify"),
        ({"sample": 1.5}, "a share"),
    ],
)
def test_mistakes(config, message):
    write("in", [example(id=0, x=[1, 2], y=[1, 2]), example(id=1, x=[1, 2], y=[1])])
    write("other", [example(id="0")])
    with pytest.raises(tfrebuild.RebuildError, match=message):
        run_examples(**config)
    assert not Path("out").exists()


def test_if_changed_notices_tables_functions_and_excluded_inputs(cli):
    write("in", [example(id=n) for n in range(3)])
    write("other", [example(id=0)])
    files = {
        "t.csv": "id,a\n0,1\n1,1\n2,1\n",
        "bad.csv": "id\n7\n",
        "f.py": "def f(id): return 1",
        "g.py": "def g(r): return r",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    config = {"input": "in", "output": "out", "join": {"table": "t.csv", "key": "id"}, "map": {"python": "g.py:g"}}
    config |= {
        "derive": {"b": {"python": "f.py:f"}},
        "exclude": [{"key": "id", "input": "other"}, {"key": "id", "table": "bad.csv"}],
    }
    Path("c.yaml").write_text(json.dumps(config))
    assert "in the other dataset or table" in cli("run", "c.yaml").out
    assert "up to date" in cli("run", "c.yaml", "--if-changed").out
    for name in (*files, "other"):
        write(name, [example(id=1)]) if name == "other" else Path(name).write_text(files[name] + "\n")
        assert f"{name} changed" in cli("run", "c.yaml", "--if-changed").err
