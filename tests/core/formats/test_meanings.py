"""A CSV or JSON file gives what its owner meant, or the run stops and names the key that settles it."""

import json
from pathlib import Path

import pandas as pd
import pytest
from jobs import run, values, write_rows

from tfrebuild import DataError

ROWS = [{"id": n, "tags": ["a", "]}"], "text": f'line\n"{n}"'} for n in range(3)]


def saved(text, name="in.csv"):
    Path(name).write_text(text)
    return name


def test_true_and_false_are_booleans():
    input = saved("id,consent\n1,true\n2,false\n3,False\n4,TRUE\n5,\n")
    assert values(run(input)["train"], "consent") == [True, False, False, True, None]
    assert values(run(input, {"filter": "consent"})["train"], "id") == [1, 4]


def test_numbers_that_all_have_a_plus_are_text():
    rows = run(saved("phone,change\n+4912345,+1\n+3312345,-1\n"))["train"]
    assert rows == [{"phone": "+4912345", "change": 1}, {"phone": "+3312345", "change": -1}]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x,y\n1,a\n?,b\n3,c\n", r"line 3: the column 'x' holds numbers, and this row has '\?'"),
        ("x,y\n1,a\n2,b\nTotal,c\n", "line 4: the column 'x' holds numbers"),
        ("x,y\nkg,a\n2,b\n3,c\n", "line 2: the column 'x' holds numbers"),
        ("x,y\n1.10,a\n1.1,b\n1.9,c\n", r"has both 1\.10 and 1\.1"),
        ("x,y\n3.9,a\n3.10,b\n3.11,c\n", r"has both 3\.9 and 3\.10"),
        ('x,y\n"1,10",a\n"1,1",b\n"2,5",c\n', "may hold lists, or numbers with a decimal comma"),
    ],
)
def test_a_doubtful_column_stops_the_run_unless_it_is_dropped_or_declared(text, problem):
    input, dropped = saved(text), {"columns": {"drop": ["x"]}}
    for steps in ([], [{"dedupe": "x"}, dropped]):
        with pytest.raises(DataError, match=problem):
            run(input, *steps)
    assert run(input, dropped) == run(input, dropped, {"filter": "y != ''"}) == {"train": [{"y": y} for y in "abc"]}
    as_text = run(input, schema={"features": {"x": {"as": "text"}}})["train"]
    assert values(as_text, "x") == list(pd.read_csv(input, dtype=str)["x"])


def test_columns_that_have_one_meaning():
    rows = run(saved("price,ticket\n1.50,A5\n1.2,PC1\n2.25,7\n3,B2\n4,8\n5,9\n6,10\n"))["train"]
    assert (rows[0], rows[2]) == ({"price": 1.5, "ticket": "A5"}, {"price": 2.25, "ticket": "7"})


@pytest.mark.parametrize(("name", "delimiter"), [("in.tsv", "\t"), ("in.csv", ",")])
def test_lone_quotes_swallow_no_rows(name, delimiter):
    input = saved('id,text\n1,"So it began\n2,and went on\n3,and ended"\n'.replace(",", delimiter), name)
    with pytest.raises(DataError, match="line 2: a quote takes in lines"):
        run(input)
    assert [len(run({"files": input, "quoted": quoted})["train"]) for quoted in (False, True)] == [3, 1]
    assert len(run(saved('id,text\n1,"Hello\nfine, thanks"\n'))["train"]) == 1


def test_header_true_means_the_first_line():
    with pytest.raises(DataError, match="line 2: this row has more cells"):
        run({"files": saved("name\na,b\nc,d\n"), "header": True, "delimiter": ","})


def test_columns_that_differ_by_case_between_files():
    with pytest.raises(DataError, match=r"has the column 'label', and .*b\.csv has 'Label'"):
        run([saved("id,label\n1,a\n", "a.csv"), saved("id,Label\n2,b\n", "b.csv")])


def test_indented_objects():
    assert run(saved("\n".join(json.dumps(row, indent=2) for row in ROWS), "in.json"))["train"] == ROWS
    assert run(saved(json.dumps(ROWS[0], indent=1), "in.json"), {"explode": "tags"})["train"][0]["tags"] == "a"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_list_inside_an_object(indent):
    whole = {"about": {"data": [1]}, "note": "data", "data": ROWS, "more": [2]}
    input = saved(json.dumps(whole, indent=indent), "in.json")
    with pytest.raises(DataError, match=r"input\.field: data"):
        run(input)
    assert run({"files": input, "field": "data"})["train"] == ROWS
    assert run({"files": input, "format": "jsonl"})["train"] == [whole]


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_table_as_pandas_writes_it(orient):
    pd.DataFrame(ROWS).to_json("in.json", orient=orient)
    with pytest.raises(DataError, match='orient="records"'):
        run("in.json")


def test_a_list_further_in_and_a_list_for_each_column():
    input = saved(json.dumps({"other": {"items": 1}, "result": {"items": ROWS}}), "in.json")
    with pytest.raises(DataError, match=r"input\.field: result/items"):
        run(input)
    assert run({"files": input, "field": "result/items"})["train"] == ROWS
    with pytest.raises(DataError, match="a list for each column"):
        run(saved('{"a": [1, 2], "b": ["x", "y"]}', "in.json"))


@pytest.mark.parametrize("steps", [[], [{"map": lambda record: record}]])
def test_a_folder_gives_its_feature_to_a_file_that_lacks_it_though_another_has_it(steps):
    write_rows("in/lang=de/a.jsonl", [{"t": "c", "lang": "de"}])
    write_rows("in/lang=en/a.jsonl", [{"t": "a"}])
    assert values(run("in", {"filter": "len(lang)"}, *steps)["train"], "lang") == ["de", "en"]


def test_one_plain_number_does_not_take_the_plus_from_phone_numbers():
    with pytest.raises(DataError, match=r"line 2: the column 'phone' may hold phone numbers"):
        run(saved("phone\n+491511000000\n4155550123\n"))
    rows = run(saved("gain,steps\n+4915110,+1\n-5,0\n"))["train"]
    assert rows == [{"gain": 4915110, "steps": 1}, {"gain": -5, "steps": 0}]


def test_a_long_integer_beside_a_fraction_is_copied_but_not_read():
    rows = [{"id": 1, "x": 2**53 + 1}, {"id": 2, "x": 1.5}]
    assert run(rows, {"filter": "id > 0"})["train"] == rows
    with pytest.raises(DataError, match="cannot keep every digit"):
        run(rows, {"filter": "x > 0"})
