"""The `join` step."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from examples import assert_written, run_examples
from jobs import run, write_rows
from judges import (
    example,
    manifest_of,
    write,
)

import tfrebuild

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
    join = {"table": name, "key": "id", "missing": "keep", **options}
    manifest = run_examples(steps=[{"columns": {"drop": ["n"]}}, {"join": join}])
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
        run_examples(join={"table": "t.csv", "key": "name", **options})


@pytest.mark.parametrize("table", ["t.csv", "t.jsonl", "t.parquet"])
def test_float32_changes_no_id_and_no_large_number_in_silence(table):
    write("in", [example(id=n) for n in range(2)])
    columns = {"id": [0, 1], "user": [None, 20000001.0], "time": [1700000030.5, 0.1]}
    Path("t.csv").write_text("id,user,time\n0,,1700000030.5\n1,20000001.0,0.1\n")
    Path("t.jsonl").write_text("\n".join(map(json.dumps, pa.table(columns).to_pylist())))
    pq.write_table(pa.table(columns), "t.parquet")
    declared = {"user": {"as": "int64"}} if table == "t.parquet" else {}  # digits say by themselves that they are whole
    with pytest.raises(tfrebuild.RebuildError, match=r"1700000030\.5"):
        run_examples(join={"table": table, "key": "id"}, schema={"features": declared})
    run_examples(join={"table": table, "key": "id"}, schema={"features": declared | {"time": {"as": "float32"}}})
    assert_written([example(id=0, time=1.7e9), example(id=1, user=20000001, time=0.1)])


def test_a_joined_column_gets_the_type_that_it_would_have_in_an_input():
    write("in", [example(id=0), example(id=1)])
    Path("t.csv").write_text("id,lot,size,n\n0,5120E207,1.5,3\n1,7310E112,about 1.5,N/A\n")
    assert len(run_examples(join={"table": "t.csv", "key": "id"})["warnings"]) == 3
    assert_written([example(id=0, lot="5120E207", size="1.5", n=3), example(id=1, lot="7310E112", size="about 1.5")])


def test_true_and_false_in_a_csv():
    write("in", [example(id=n) for n in range(3)])
    Path("t.csv").write_text("id,ok\n0,True\n1,FALSE\n")
    join = {"table": "t.csv", "key": "id", "missing": "keep"}
    (warning,) = run_examples(join=join, filter="ok")["warnings"]
    assert "some have no 'ok'" in warning
    assert_written([example(id=0, ok=1)])


@pytest.mark.parametrize("price", ["$1.50", "12 €", "15%", '"1,234,567.5"'])
def test_a_column_of_formatted_numbers_stays_text_with_a_warning(price):
    write("in", [example(name="a")])
    Path("t.csv").write_text(f"name,price,day\na,{price},2031-01-02\n")
    (warning,) = run_examples(join={"table": "t.csv", "key": "name"})["warnings"]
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
    assert run_examples(**step)["splits"]["train"]["records"] == 3
    write("in", [example(name=name) for name in ("a", "Jos\xe9", "b")])
    with pytest.raises(tfrebuild.ConfigError, match="Unicode form"):
        run_examples(**step)


FLAGS = [{"id": 1, "flag": "spam", "n": 1}, {"id": 2}, {"id": 3, "flag": "ok", "n": 9}]


def test_a_row_without_a_key_is_no_row_of_a_join():
    table = write_rows("table.jsonl", [{"id": 1, "v": 1}, {"id": None, "v": 2}])
    run(FLAGS, {"join": {"table": table, "key": "id", "missing": "keep"}})
    assert manifest_of("out")["joins"] == [{"rows": 1, "unmatched_rows": 0, "unmatched_records": 2}]


def test_records_without_a_row_do_not_lose_their_values():
    Path("in.csv").write_text("id,label\n0,0\n1,1\n2,0\n")
    Path("fix.csv").write_text("id,label\n0,1\n")
    join = {"table": "fix.csv", "key": "id", "missing": "keep"}
    with pytest.raises(tfrebuild.ConfigError, match="2 records without a row would lose"):
        run("in.csv", {"join": join})
    either = {"derive": {"label": "label if new is None else new"}}
    assert [row["label"] for row in run("in.csv", {"join": join | {"columns": {"label": "new"}}}, either)["train"]] == [
        1,
        1,
        0,
    ]
    dropped = run("in.csv", {"columns": {"drop": ["label"]}}, {"join": join})["train"]
    assert [row.get("label") for row in dropped] == [1, None, None]


@pytest.mark.parametrize("batched", [False, True])
def test_a_join_after_a_function_erases_nothing_either(batched):
    table = write_rows("table.jsonl", [{"id": 1, "s": "new"}])
    steps = (
        {"map": {"python": lambda it: it, "batched": batched}},
        {"join": {"table": table, "key": "id", "missing": "keep"}},
    )
    with pytest.raises(tfrebuild.ConfigError, match="replaces 's', so 1 record without a row would lose"):
        run([{"id": 1, "s": "old"}, {"id": 3, "s": "mine"}], *steps)
