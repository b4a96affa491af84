"""CSV inputs, judged by Python's csv module, pandas and pyarrow."""

import csv
import gzip
import io
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrebuild
from tfrebuild.core import limits
from tfrebuild.core.formats.csv.dialect import Dialect
from tfrebuild.core.formats.raw import text
from tfrebuild.core.formats.raw.cells import BlockSurvey
from tfrebuild.native import _native


def read(content, name="t.csv", schema=None, **options):
    """The records, and all warnings as one text."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        records = list(tfrebuild.records({"files": name, **options}, schema=schema))
    present = [{key: value for key, value in record.items() if value is not None} for record in records]
    return present, "\n".join(str(each.message) for each in caught)


def converted(source, to="parquet", **config):
    output = {"path": "out", "format": to, "shuffle": False}
    return tfrebuild.rebuild({"input": source, "output": output, **config}, overwrite=True)


CLEAN = [{"id": 1, "price": 0.5, "name": "a b"}, {"id": 2, "price": 2.25, "name": "é"}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,price,name\n1,0.5,a b\n2,2.25,é\n", {}),
        ("\ufeffid;price;name\r\n1;0,5;a b\r\n2;2,25;é", {}),
        ("id\tprice\tname\r1\t.5\ta b\r+2\t225e-2\té\r", {}),
        ("sep=;\nid;price;name\n1;0.5;a b\n2;2.25;é\n", {}),
        ("Prices of May,,\n,,\nid,price,name\n\n1,0.5,a b\n,,\n  \n2,2.25,é\n\n", {}),
        ("Prices, by item\n\nid,price,name,,\n1,0.5,a b,,\n2,2.25,é,,\n", {}),
        ('id, price, name\n1, 0.5, "a b"\n2, 2.25, é\n', {}),
        ('"id","price","name"\n"1","0.5","a b"\n"2"," 2.25 ","é"\n', {}),
        ("1,0.5,a b\n2,2.25,é\n", {"header": ["id", "price", "name"]}),
        ("id:price:name\n1:0,500:a b\n2:2,250:é\n", {"delimiter": ":", "decimal": ","}),
    ],
)
def test_files_as_people_save_them(content, options):
    assert read(content, **options)[0] == CLEAN


@pytest.mark.parametrize(
    ("cells", "values", "warning"),
    [
        (["007", "12"], ["007", "12"], ""),
        (["1", "", "2.5"], [1.0, None, 2.5], ""),
        (["1", "NA", "N/A", "#N/A", "NaN", "null"], [1, *[None] * 5], "no value in 5 cells"),
        (["US", "NA", "null"], ["US", "NA", "null"], ""),
        (["17031081700.0", "", "3.0"], [17031081700, None, 3], ""),
        (["9007199254740993.0", "1.7e+10"], [9007199254740993, 17 * 10**9], ""),
        ([str(2**63 - 1), str(-(2**63))], [2**63 - 1, -(2**63)], ""),
        ([str(2**63), "1"], [str(2**63), "1"], "no 64-bit number"),
        (["1.5", "about 1.5"], ["1.5", "about 1.5"], r"'about 1.5' \(.*line 3\)"),
        (["5120E207", "7310E112"], ["5120E207", "7310E112"], "looks like a code"),
        (["1e5", "-inf"], [1e5, -np.inf], ""),
        (["1700000030.5", "0.5"], [1700000030.5, 0.5], ""),
        ([" a", "b "], [" a", "b "], ""),
    ],
)
def test_a_type_comes_from_all_values(cells, values, warning):
    records, said = read("n,x\n" + "".join(f"0,{cell}\n" for cell in cells))
    assert [repr(record.get("x")) for record in records] == list(map(repr, values))
    assert re.search(warning, said) and bool(said) == bool(warning)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,x\n2,y,z\n", "line 3: this row has more cells"),
        ('a,b\n1,"x\ny"\n2\n', "line 4: this row has fewer cells"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is never closed"),
        (b"a,b\n1,x\n2,caf\xe9\n", "line 3: this row is not UTF-8"),
        (b"caf\xe9,b\n1,x\n", "not UTF-8"),
        ("a,b\n1,x\n".encode("utf-16"), "not UTF-8"),
        ("1,x\n2,y\n", "line 1: this may be a header, or a row"),
        ("cat,yes\ndog,yes\n", "may be a header"),
        ("text\nhello; there\nfoo; bar\n", "line 1: this may be a title"),
        ("tags\nred\nred;blue\ngreen;red\nblue;green\n", "line 1: this may be a title"),
        ("a,a\n1,2\n", "2 columns are called 'a'"),
        ("a;b\n1;1,234\n", "line 2.*thousands"),
        ("a,b\n1,1.5\n2,12%\n", r"(?s)line 3.*'12%'.*as: text"),
        ("text\tlabels\na\t27\nb\t8,20\nc\t1,4\n", "line 3.*may hold lists"),
        ("span\tscore\n0,5\t0.5\n12,25\t0.25\n", "'span' may hold lists"),
        ("id,genres|tags\n1,a|b\n2,c|d\n", "both ',' and '.' divide"),
        ("# exported, by a tool\nname,city\nann,rome\n", "line 1: this may be a header, or a comment"),
        ('"a","b"\n"1",5,"x"\n"2",6,"y"\n', "one cell more than this header"),
        ("NA,spam\n1,ham\n2,spam\n", "may be a header"),
        ("a,b\n", "gives no record"),
        ("", "gives no record"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_refused(content, message):
    with pytest.raises(tfrebuild.DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "last"),
    [
        ("word,count\nword,5\ncat,2\n", {"word": "cat", "count": 2}),
        ("name\tprice\na\t27\nb\t3,05\nc\t1,4\n", {"name": "c", "price": 1.4}),
        ("name\tscore\na\t1\nb\t0,5\n", {"name": "b", "score": 0.5}),
        ("name;price, net\na;1,5\n", {"name": "a", "price, net": 1.5}),
        ("# x,y\n1,2\n", {"# x": 1, "y": 2}),
    ],
)
def test_what_only_looks_doubtful_is_read(content, last):
    assert read(content)[0][-1] == last


def test_each_bad_row_is_dropped_and_counted_alone():
    Path("t.csv").write_bytes(b'a,b\n1,"x\n2,"y"\n3\nno,\xff\n5,z,z\n6,"v\nw"\n')
    manifest = converted({"files": "t.csv", "on_damage": "skip"})
    assert pq.read_table("out/data").to_pylist() == [{"a": 2, "b": "y"}, {"a": 6, "b": "v\nw"}]
    assert [span["offset"] for span in manifest["damage"]] == [2, 4, 5, 6]
    assert (manifest["dropped"]["damaged"], manifest["damaged_count_is_exact"]) == (4, True)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.text(',;"\r\n é\ufeffx', max_size=6)] * 2), min_size=1, max_size=12),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 40),
)
def test_whatever_the_csv_module_writes_is_read_back(rows, line_end, block_bytes):
    rows = [[f"{a}x", str(n), b] for n, (a, b) in enumerate(rows)]
    csv.writer(written := io.StringIO(), lineterminator="\r\n").writerows(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block_bytes)
        records, _ = read(f"a,n,b{line_end}{written.getvalue()}", delimiter=",", header=True)
    assert [[each["a"], str(each["n"]), each.get("b", "")] for each in records] == rows


@pytest.mark.parametrize("to", ["parquet", "tfrecord"])
def test_a_file_is_cut_between_rows_and_typed_by_the_last_row_of_the_last_file(monkeypatch, tune, to):
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    tune(unit_bytes=3000)
    frame = pd.DataFrame({"id": range(300), "note": [f'{n},"a"\n{n},b,1' for n in range(300)], "x": range(300)})
    Path("in").mkdir()
    frame.to_csv("in/a.csv", index=False)
    Path("in/b.tsv.gz").write_bytes(gzip.compress(b"x\tid\tnote\n0.1\t300\tlast\n"))
    converted("in", to, filter="id % 3 == 0")
    last = {"id": 300, "note": "last", "x": 0.1 if to == "parquet" else float(np.float32(0.1))}
    written = pq.read_table("out/data") if to == "parquet" else tfrebuild.read_arrow("out").read_all()
    assert written.to_pylist() == [*frame[::3].to_dict("records"), last]
    assert pa.types.is_floating(written["x"].type)


def test_float64_lasts_through_a_function_and_beside_other_formats():
    Path("a.csv").write_text("id,x\n1,0.1\n")
    Path("b.jsonl").write_text('{"id": 2, "x": 0.2}\n')
    pq.write_table(pa.table({"id": [3], "x": [0.3]}), "c.parquet")
    for steps in ({}, {"map": lambda record: record}):
        converted({"sources": {"a": "a.csv", "b": "b.jsonl", "c": "c.parquet"}}, **steps)
        assert pq.read_table("out/data")["x"].to_pylist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
@pytest.mark.parametrize("lost", [1, 9, 200])
def test_a_truncated_file_is_never_taken_for_whole(codec, lost):
    packed = pa.compress(b"a,b\n" + b"".join(b"%d,x\n" % n for n in range(50_000)), codec, asbytes=True)
    name = {"gzip": "t.csv.gz", "zstd": "t.csv.zst"}[codec]
    with pytest.raises(tfrebuild.DataError, match="truncated"):
        read(packed[:-lost], name)
    records, _ = read(packed[:-lost], name, on_damage="skip")
    assert records and records == [{"a": n, "b": "x"} for n in range(len(records))]


def test_a_row_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 100)
    with pytest.raises(tfrebuild.DataError, match="line 3: it passes the limit of 100 bytes"):
        read("a,b\n1,x\n2," + "y" * 1000)
    assert len(read('a,b\n1,"x\n' + "2,y\n" * 100, on_damage="skip")[0]) == 100


def test_an_error_in_a_step_names_the_line():
    Path("t.csv").write_text("a,b\n\n1,x\n2,y\n")
    with pytest.raises(tfrebuild.DataError, match=r"t\.csv, line 4: "):
        converted("t.csv", "tfrecord", derive={"c": {"of": "b", "values": {"x": 1}}})


def test_the_census_table_gives_the_published_records(raw, corpus):
    import tensorflow as tf

    def examples(path, compression=""):
        return [tf.train.Example.FromString(each.numpy()) for each in tf.data.TFRecordDataset(str(path), compression)]

    converted(raw / "adult-csv", "tfrecord")
    (shard,) = Path("out/data").iterdir()
    assert examples(shard) == examples(corpus / "adult/adult_test.recordio.gz", "GZIP")


def test_real_files(raw):
    for path in (raw / "csv-spectrum/csvs").iterdir():
        text = (raw / "csv-spectrum/json" / f"{path.stem}.json").read_text()
        rows = json.loads(text if b"\r" in path.read_bytes() else text.replace("\\r", ""))  # Git may have dropped them
        records, _ = read(path.read_bytes())
        assert [{key: str(record.get(key, "")) for key in rows[0]} for record in records] == rows, path.name
    converted(raw / "ranking-csv")
    expected = pd.read_csv(raw / "ranking-csv/file_0.csv", float_precision="round_trip", keep_default_na=False)
    assert pq.read_table("out/data").to_pylist() == expected.to_dict("records")


@settings(max_examples=500)
@given(st.text("00123456789..-e x", min_size=1, max_size=18))
def test_a_cell_looks_the_same_wherever_it_lies_in_its_block(cell):
    """Cells that have sixteen bytes after them take a faster way."""

    def traits(rest):
        survey = BlockSurvey(*_native.survey_csv(f"{cell},{rest}".encode(), Dialect(",", True, False, False, 2, 2), []))
        return [tally for tally in survey.tallies if tally[0] == 0]

    assert traits("1") == traits("1" * 30)


def test_blank_lines_in_a_single_column_get_a_warning():
    Path("one.csv").write_text("x\n1\n\n3\n")
    manifest = tfrebuild.rebuild({"input": "one.csv", "output": "out"})
    assert manifest["read"] == 2 and "left out 1 row without any value" in str(manifest["warnings"])
