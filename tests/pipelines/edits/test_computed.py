"""join, derive, prune, named filters, exclude and rejects, judged by protobuf."""

import gzip
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from judges import assert_accounted, column, comparable, data_files, example, read, read_split, sequence_example, write

import tfrebuild


def run(**config):
    output = {"path": "out", "shuffle": False} | config.pop("output", {})
    manifest = tfrebuild.rebuild({"input": "in", "output": output} | config, overwrite=True)
    assert_accounted(manifest)
    return manifest


def assert_written(expected, split="train"):
    assert list(map(comparable, read_split("out", split))) == list(map(comparable, expected))


def floats(*values):
    return tf.train.Feature(float_list={"value": values})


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
    manifest = run(**config)
    assert_written([serialized(record) for record in records for _ in range(2)])
    expected = data_files("out")
    tune(unit_bytes=3000, in_place=seed in (2, 4), bucket_records=23, fan_out=4)
    assert (run(**config), data_files("out")) == (manifest, expected)


def test_untouched_features_keep_their_odd_bytes():
    unpacked = b"\x0a\x0b\x0a\x01x\x12\x06\x1a\x04\x08\x01\x08\x02"  # x: [1, 2], not packed
    write("in", [b"\x0a" + bytes([len(unpacked)]) + unpacked])
    run(derive={"y": "sum(x)"})
    assert unpacked in read_split("out")[0] and column("out", "y") == [3]


def test_later_steps_and_parquet_see_what_was_computed():
    write("in", [example(id=n, pet="cat" if n < 8 else "dog") for n in range(10)])
    manifest = run(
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
    run(derive={"text": "lower(text)"}, dedupe=True)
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
        run(**config)
    assert not Path("out").exists()


ROWS = [{"id": 1, "n": 5, "f": 0.5, "code": "007"}, {"id": 2, "f": 2.0, "code": "12"}]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", "id,n,f,code\n1,5,0.5,007\n2,,2,12\n9,1,1,1\n", {}),
        (
            "t.csv",
            "\ufeffExport of May\r\n\r\nn;ID;f;code;\r\n5;1;0,5;007;\r\n;2;2;12;\r\n;;;;\r\n1;9;1;1;\r\n1;9;1;1;\r\n",
            {},
        ),
        ("t.csv", ",id,n,f,code\n0,1,5,.5,007\n1,2,,2.0,12\n2,9,1,1,1\n", {}),
        ("t.tsv", "1\t5\t0.5\t007\n2\t\t2\t12\n9\t1\t1\t1\n", {"header": False, "columns": ["n", "f", "code"]}),
        (
            "t.csv",
            "k,a,f,code,junk\n1,5,0.5,007,x\n2,,2,12,y\n9,1,1,1,z\n",
            {"columns": {"a": "n", "f": "f", "code": "code"}},
        ),
        ("t.json", json.dumps([*ROWS, {"id": 9}]), {}),
        ("t.jsonl", "\n".join(map(json.dumps, [*ROWS, {"id": 9}])), {}),
        ("t.parquet", None, {}),
    ],
)
def test_tables_as_people_save_them(name, content, options):
    write("in", [example(id=n, n=-1) for n in (1, 2, 3)])
    if content:
        Path(name).write_text(content, newline="")
    else:
        pq.write_table(pa.Table.from_pylist([*ROWS, {"id": 9}]), name)
    manifest = run(join={"table": name, "key": "id", "missing": "keep", **options})
    assert_written([example(row) for row in (*ROWS, {"id": 3})])
    assert manifest["joins"] == [{"rows": 3, "unmatched_rows": 1, "unmatched_records": 1}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("name,t\nISIC_01,1\n", {"missing": "drop"}, r"matches no record.*'ISIC_01'.*'ISIC_01\.jpg'"),
        ("name,t\nISIC_01,1\n", {}, r"record 0.*'ISIC_01\.jpg'.*'ISIC_01'"),
        ("name,t\nISIC_01.jpg,1\nISIC_01.jpg,2\n", {}, r"listed twice \(lines 2 and 3\)"),
        ("name,t\nISIC_01.jpg,1\nb,12%\n", {}, r"line 3.*'12%'"),
        ("ISIC_01.jpg,cat\nb,dog\n", {"missing": "keep"}, "taken for a header, but a record has its key"),
        ("name,t\nISIC_01.jpg,1\n,2\n,3\n", {}, r"rows have no key \(lines 3 and 4\)"),
        ('name,t\nISIC_01.jpg,"5 in\nb,x\n', {}, "line 2: a quote is never closed"),
        ("Unnamed: 0,image,t\n0,ISIC_01.jpg,1\n", {}, "data frame's index"),
        ('{"ISIC_01.jpg": 1, "ISIC_01.jpg": 2}', {}, "listed twice"),
        ("name,t\nISIC_01.jpg,1\n\0\0\0\0", {}, "not UTF-8"),
        ('name,t\nISIC_01.jpg,"1,234"\n', {}, "thousands"),
        ("ISIC_01.jpg,1\nb,2\n", {}, "may be a header"),
        ("name,t,t\nISIC_01.jpg,1,2\n", {}, "2 columns are called 't'"),
    ],
)
def test_tables_that_are_refused(content, options, message):
    write("in", [example(name="ISIC_01.jpg")])
    Path("t.csv").write_text(content)
    with pytest.raises(tfrebuild.RebuildError, match=message):
        run(join={"table": "t.csv", "key": "name", **options})


@pytest.mark.parametrize("table", ["t.csv", "t.jsonl", "t.parquet"])
def test_float32_changes_no_id_and_no_large_number_in_silence(table):
    write("in", [example(id=n) for n in range(2)])
    columns = {"id": [0, 1], "user": [None, 20000001.0], "time": [1700000030.5, 0.1]}
    Path("t.csv").write_text("id,user,time\n0,,1700000030.5\n1,20000001.0,0.1\n")
    Path("t.jsonl").write_text("\n".join(map(json.dumps, pa.table(columns).to_pylist())))
    pq.write_table(pa.table(columns), "t.parquet")
    declared = {"user": {"as": "int64"}} if table == "t.parquet" else {}  # digits say by themselves that they are whole
    with pytest.raises(tfrebuild.RebuildError, match=r"1700000030\.5"):
        run(join={"table": table, "key": "id"}, schema={"features": declared})
    run(join={"table": table, "key": "id"}, schema={"features": declared | {"time": {"as": "float32"}}})
    assert_written([example(id=0, time=1.7e9), example(id=1, user=20000001, time=0.1)])


@pytest.mark.parametrize(
    ("name", "content", "key", "message"),
    [
        ("t.csv", ",image_id\n0,7\n1,8\n", "id", "data frame's index"),
        ("t.csv", "n,image_id\n0,7\n1,8\n", "id", "only counts the rows"),
        ("t.txt", "Hello, world\nGood day, sir\n", "s", "a whole line"),
        ("t.csv", 'id\n"1,000"\n', "id", "line 2.*thousands separator"),
        ("t.csv", "id\n1.23457E+11\n", "id", "rounded by a spreadsheet"),
    ],
)
def test_keys_to_exclude_that_would_be_misread(name, content, key, message):
    write("in", [example(id=1, s="Hello, world")])
    Path(name).write_text(content)
    with pytest.raises(tfrebuild.ConfigError, match=message):
        run(exclude={"table": name, "key": key})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", '{"k": "a"}'),
        ("t.json", '{\n"k": "a"\n}'),
        ("t.json", '["a"]'),
        ("t.txt", "a\nk\nz\n"),
        ("t.csv.gz", "k\na\n"),
    ],
)
def test_short_lists_to_exclude(name, content):
    write("in", [example(k="a"), example(k="b")])
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    run(exclude={"table": name, "key": "k"})
    assert_written([example(k="b")])


def test_a_joined_column_gets_the_type_that_it_would_have_in_an_input():
    write("in", [example(id=0), example(id=1)])
    Path("t.csv").write_text("id,lot,size,n\n0,5120E207,1.5,3\n1,7310E112,about 1.5,N/A\n")
    assert len(run(join={"table": "t.csv", "key": "id"})["warnings"]) == 3
    assert_written([example(id=0, lot="5120E207", size="1.5", n=3), example(id=1, lot="7310E112", size="about 1.5")])


def test_a_derived_float_is_not_rounded_on_its_way_to_int64():
    write("in", [example(id=40000002)])
    with pytest.raises(tfrebuild.RebuildError, match="makes 20000000"):
        run(derive={"half": "id / 2"}, schema={"features": {"half": {"as": "int64"}}})
    assert "derive.x has no value in any record" in str(run(derive={"x": "id // 0"})["warnings"])


def test_true_and_false_in_a_csv():
    write("in", [example(id=n) for n in range(3)])
    Path("t.csv").write_text("id,ok\n0,True\n1,FALSE\n")
    join = {"table": "t.csv", "key": "id", "missing": "keep"}
    (warning,) = run(join=join, filter="ok")["warnings"]
    assert "some have no 'ok'" in warning
    assert_written([example(id=0, ok=1)])


def test_keys_to_exclude_on_one_line_are_a_question_and_json_lines_end_only_at_newlines():
    write("in", [example(id=n) for n in range(3)])
    Path("t").write_text("0,1\n")
    with pytest.raises(tfrebuild.ConfigError, match="may be a list of keys"):
        run(exclude={"table": "t", "key": "id"})
    Path("t").write_text('{"id": 0, "text": "a\u2028b"}\n{"id": 1, "text": "c"}\n')
    run(join={"table": "t", "key": "id", "missing": "drop"})
    assert_written([example(id=0, text="a\u2028b"), example(id=1, text="c")])


def test_prune_takes_a_row_of_a_shape_as_one_item():
    write("in", [example(label=[1, 2, 3], box=[0, 5, 1, 2, 3, 9]), example(label=[4], box=[7, 7])])
    config = {"prune": {"features": "*", "keep": "box[1] - box[0] > 1"}}
    run(**config, schema={"features": {"box": {"shape": [None, 2]}}})
    assert_written([example(label=[1, 3], box=[0, 5, 3, 9]), example(label=[], box=[])])
    with pytest.raises(tfrebuild.DataError, match=r"record 0.*6 values here"):
        run(**config, schema={"features": {"box": {"shape": [None, 4]}}})


@pytest.mark.parametrize("price", ["$1.50", "12 €", "15%", '"1,234,567.5"'])
def test_a_column_of_formatted_numbers_stays_text_with_a_warning(price):
    write("in", [example(name="a")])
    Path("t.csv").write_text(f"name,price,day\na,{price},2031-01-02\n")
    (warning,) = run(join={"table": "t.csv", "key": "name"})["warnings"]
    assert "'price' is text" in warning


@pytest.mark.parametrize(
    "step",
    [
        {"join": {"table": "t.csv", "key": "name", "missing": "keep"}},
        {"resample": {"key": "name", "weight": {"table": "t.csv", "default": 1}}},
    ],
)
def test_a_key_in_another_unicode_form_is_refused(step):
    Path("t.csv").write_text("name,t\na,1\nJose\u0301,1\n")
    write("in", [example(name=name) for name in ("a", "Jose\u0301", "b")])
    assert run(**step)["splits"]["train"]["records"] == 3
    write("in", [example(name=name) for name in ("a", "Jos\xe9", "b")])
    with pytest.raises(tfrebuild.ConfigError, match="Unicode form"):
        run(**step)


@pytest.mark.parametrize("output", [{}, {"format": "parquet", "shards": 2}])
def test_rejects_hold_what_was_dropped_as_it_was_read(cli, tune, output):
    records = write(
        "in/train", [example(id=n, text=f"t{n % 40}", score=None if n == 7 else n / 100) for n in range(100)]
    )
    held_out = write("in/test", [example(id=95, text="x", score=0.95), example(id=96, text="y", score=0.5)])[:1]
    write("eval", [example(text="t10"), example(text="never")])
    Path("t.csv").write_text("id,extra\n" + "".join(f"{n},{n}\n" for n in range(2, 100)))
    Path("bad.txt").write_text("11\n12\n")
    config = {
        "join": {"table": "t.csv", "key": "id", "missing": "drop"},
        "filter": {"all": {"low": "score < 0.9", "big": "id > 3"}},
        "exclude": [{"key": "text", "input": "eval"}, {"key": "id", "table": "bad.txt"}],
        "dedupe": "text",
        "output": {"rejects": True, **output},
    }
    manifest = run(**config)
    dropped = {
        "join_missing": [0, 1],
        "filter/big": [2, 3],
        "filter/low": range(90, 100),
        "filter_unknown/low": [7],
        "excluded": [10, 11, 12, 50],
    }
    dropped["duplicate"] = [n for n in range(40, 90) if n not in (40, 41, 42, 43, 47, 50, 51, 52)]
    for folder, numbers in dropped.items():
        assert read(next(Path("out/rejects", folder).glob("train*"))) == [records[n] for n in numbers]
    assert read(next(Path("out/rejects/filter/low").glob("test*"))) == held_out
    assert tfrebuild.inspect("out/rejects/filter/low").records == manifest["filters"]["low"] - 1 == 11
    assert {key: count for key, count in manifest["dropped"].items() if count} == {
        "join_missing": 2,
        "filter": 13,
        "filter_unknown": 1,
        "excluded": 4,
        "duplicate": 42,
    }
    ran = cli("verify", "out")
    assert "ok: 40 " in ran.out and not ran.err
    before = {path: path.read_bytes() for path in Path("out/rejects").rglob("*.tfrecord")}
    tune(unit_bytes=900, in_place=False)
    assert run(**config) == manifest and {path: path.read_bytes() for path in before} == before
    run()
    assert not Path("out/rejects").exists()


def test_a_sample_is_exact_for_each_split_and_comes_before_the_rules(tune):
    write("in/train", [example(id=n) for n in range(1000)])
    write("in/test", [example(id=n) for n in range(1000, 1050)])
    seen = Counter()
    manifest = run(sample=0.1, derive={"twice": lambda id: seen.update([id]) or 2 * id}, filter="twice % 4 == 0")
    assert (sum(n < 1000 for n in seen), len(seen), manifest["dropped"]["sample"]) == (100, 105, 945)
    ids = column("out", "id")
    assert ids == sorted(n for n in seen if n < 1000 and n % 2 == 0) and column("out", "twice") == [2 * n for n in ids]
    assert 350 < np.mean(ids) < 650
    tune(unit_bytes=2000)
    run(sample=0.1, filter="id % 2 == 0")
    assert column("out", "id") == ids
    assert [split["records"] for split in run(sample=60)["splits"].values()] == [60, 50]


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
