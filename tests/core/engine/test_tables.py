"""A table is an input: any format, one file or many, with its types."""

import datetime
import gzip
import json
from decimal import Decimal
from pathlib import Path

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import column, example, sequence_example, write

import tfrebuild
from tfrebuild.core.engine.passes import table_input

NOON = datetime.datetime(2031, 1, 2, 12)


def run(format="tfrecord", **config):
    output = {"path": "out", "format": format, "shuffle": False}
    return tfrebuild.rebuild({"input": "in", "output": output} | config, overwrite=True)


def joined(table, key="id", **options):
    run("parquet", join={"table": table, "key": key, **options})
    return pq.read_table("out/data")


@pytest.fixture(autouse=True)
def records():
    write("in", [example(id=n) for n in (1, 2, 3)])


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(table_input, "LARGE_BYTES", 1)
        monkeypatch.setattr(table_input, "LARGE_ROWS", 1)


@pytest.mark.parametrize("format", ["tfrecord", "parquet", "jsonl", "array_record"])
def test_a_rebuilt_folder_is_a_table(format, any_size):
    Path("t.csv").write_text("id,code,times\n1,007,2\n2,010,0\n")
    output = {"path": "t", "format": format, "shards": 2}
    tfrebuild.rebuild({"input": "t.csv", "output": output})
    assert joined("t", missing="keep").to_pydict() == {
        "id": [1, 2, 3],
        "code": ["007", "010", None],
        "times": [2, 0, None],
    }
    run(exclude={"table": "t", "key": "id"})
    assert column("out", "id") == [3]
    run(resample={"key": "id", "weight": {"table": "t", "weight_column": "times", "default": 1}})
    assert column("out", "id") == [1, 1, 3]


def test_the_files_of_a_glob_may_differ_in_layout(any_size):
    Path("a.csv").write_text("\ufeffid, x, y\n1, 5, a\n3, 7\n")
    Path("b.csv.gz").write_bytes(gzip.compress(b"Title\n\ny;ID;x\nb;2;6\n"))
    assert joined("*.csv*").to_pydict() == {"id": [1, 2, 3], "x": [5, 6, 7], "y": ["a", "b", None]}


@pytest.mark.parametrize(("texts", "pattern"), [(["1\n", "3\n"], "*.txt"), (["[1]", '{"3": "why"}'], "*.json")])
def test_a_glob_of_lists_to_exclude(texts, pattern):
    for number, text in enumerate(texts):
        Path(pattern.replace("*", str(number))).write_text(text)
    run(exclude={"table": pattern, "key": "id"})
    assert column("out", "id") == [2]


def test_folders_give_their_features(any_size):
    pq.write_to_dataset(pa.table({"id": [1, 2, 3], "site": ["a", "b", "a"]}), "t", partition_cols=["site"])
    assert joined("t")["site"].to_pylist() == ["a", "b", "a"]


def test_if_changed_sees_every_file_of_a_table(cli):
    Path("t").mkdir()
    Path("t/a.csv").write_text("id\n1\n")
    Path("c.yaml").write_text("{input: in, exclude: {table: t, key: id}, output: out}")
    cli("run", "c.yaml")
    assert "up to date" in cli("run", "c.yaml", "--if-changed").out
    for text, left in (("id\n2\n", 3), ("id\n3\n9\n", 2)):
        Path("t/b.csv").write_text(text)
        cli("run", "c.yaml", "--if-changed")
        assert column("out", "id") == [left]


def test_types_reach_parquet(any_size):
    table = pa.table(
        {
            "id": [1, 2, 3],
            "at": pa.array([NOON, None, NOON], pa.timestamp("ms", "UTC")),
            "day": [NOON.date()] * 3,
            "price": [Decimal("9.50"), Decimal("10.25"), None],
            "lat": [52.52000659, None, 1930000000.25],
            "ok": [True, False, None],
            "small": pa.array([1, 2, 3], pa.int8()),
            "text": ["\x01", "b\x00", None],
            "raw": [b"a", b"b", b"c"],
            "long": pa.array(["a", "b", "c"], pa.large_string()),
        }
    )
    pq.write_table(table, "t.parquet")
    assert joined("t.parquet").select(table.column_names).equals(table)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_digits_stay_float64_and_text_stays_text(name, any_size):
    rows = [{"id": 1, "x": 1234567.89, "s": "a\x01"}, {"id": 2, "x": 1930000030.5, "s": "b"}]
    Path("t.csv").write_text("id,x,s\n1,1234567.89,a\x01\n2,1930000030.5,b\n")
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert joined(name, missing="drop").to_pylist() == rows


def test_times_are_counted_and_decimals_are_declared_for_tfrecords(any_size):
    times = pa.array([NOON] * 3, pa.timestamp("ms"))
    pq.write_table(pa.table({"id": [1, 2, 3], "at": times, "p": [Decimal("9.50")] * 3}), "t.parquet")
    join = {"table": "t.parquet", "key": "id", "columns": {"at": "at", "p": "price"}}
    with pytest.raises(tfrebuild.RebuildError, match=r"(?s)t.parquet.*is decimal.*\{price: \{as: float32"):
        run(join=join)
    run(join=join, filter="at > timestamp('2031-01-02')", schema={"features": {"price": {"as": "float32"}}})
    assert column("out", "at") == times.cast(pa.int64()).to_pylist()
    assert column("out", "price") == [9.5] * 3


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([NOON], pa.timestamp("us")),
        pa.array([NOON.date()]),
        pa.array([0.1]),
        pa.array([Decimal("0.10")]),
        pa.array([True]),
        pa.array(["a"]).dictionary_encode(),
    ],
)
def test_keys_of_any_type(keys):
    pq.write_table(pa.table({"k": keys}), "r.parquet")
    pq.write_table(pa.table({"k": keys, "v": [7]}), "t.parquet")
    run("parquet", input="r.parquet", join={"table": "t.parquet", "key": "k"})
    assert pq.read_table("out/data")["v"].to_pylist() == [7]


def test_lists_feature_lists_and_class_names():
    write("rows", [sequence_example({"id": 2, "label": 1, "tags": [4, 5]}, {"steps": [[1, 2], [3]]})])
    tfrebuild.rebuild({"input": "rows", "schema": {"features": {"label": {"names": ["cat", "dog"]}}}, "output": "t"})
    table = joined("t", missing="keep")
    assert table["tags"].to_pylist() == [None, [4, 5], None]
    assert table["steps"].to_pylist() == [None, [[1, 2], [3]], None]
    assert b'"dog"' in table.schema.metadata[b"huggingface"]


def test_features_are_never_chosen_by_their_order():
    write("t", [example(age=1, ident=2, weight=3)])
    with pytest.raises(tfrebuild.ConfigError, match="no order"):
        run(exclude={"table": "t", "key": "id"})
    run(exclude={"table": "t", "key": "id", "key_column": "ident"})
    assert column("out", "id") == [1, 3]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "id,x\n1,2\n", "b.csv": "id,x\n1,3\n"}, "listed twice"),
        ({"a.csv": "id,x\n1,2\n", "b.csv": "id,x\n2,3,4\n"}, r"b\.csv, line 2"),
        ({"a-00000-of-00002.csv": "id,x\n1,2\n"}, "Restore them"),
        ({"a.csv": "id,x\n1,2\n", "b.jsonl": '{"id": 2}'}, "several"),
        ({"a.parquet": "PAR1 and no more"}, "corrupt"),
        ({}, "cannot read the table"),
    ],
)
def test_folders_that_are_refused(files, message):
    Path("t").mkdir()
    for name, text in files.items():
        Path("t", name).write_text(text)
    with pytest.raises(tfrebuild.ConfigError, match=message):
        joined("t", missing="keep")


def kept_ids(table, **keys):
    config = {"input": [{"id": n} for n in range(6)], "exclude": {"key": "id", "table": table, **keys}, "output": "out"}
    tfrebuild.rebuild(config, overwrite=True)
    return sorted(record["id"] for record in tfrebuild.records("out"))


def test_the_index_of_a_data_frame_is_not_passed_over():
    pd.DataFrame({"uid": [4, 5], "n": [1, 2]}).set_index("uid").to_parquet("t.parquet")
    with pytest.raises(tfrebuild.ConfigError, match="its first column 'n', or its index 'uid'"):
        kept_ids("t.parquet")
    assert kept_ids("t.parquet", key_column="uid") == [0, 1, 2, 3]


@pytest.mark.parametrize("listed", [pd.DataFrame({"id": [4, 5]}), pd.Series([4, 5])])
def test_json_in_the_default_form_of_pandas_is_refused(listed):
    listed.to_json("t.json")
    with pytest.raises(tfrebuild.ConfigError, match="as pandas writes"):
        kept_ids("t.json")
    listed.to_json("t.json", orient="records")
    assert kept_ids("t.json") == [0, 1, 2, 3]


def test_a_name_that_is_the_number_of_another_class_is_refused():
    stars = datasets.Features({"label": datasets.ClassLabel(names=["1", "2", "3"])})
    rows = datasets.Dataset.from_dict({"label": [0, 1, 2]}, stars)

    def kept(key, table):
        tfrebuild.rebuild({"input": rows, "exclude": {"key": key, "table": table}, "output": "out"}, overwrite=True)
        return sorted(record["label"] for record in tfrebuild.records("out"))

    with pytest.raises(tfrebuild.ConfigError, match="'1' is the name of class 0"):
        kept("label", [{"label": "1"}])
    assert kept("int(label)", [{"label": 1}]) == kept("label", rows.select([1])) == [0, 2]
