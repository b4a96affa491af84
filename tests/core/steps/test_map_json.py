"""Arrow's `json` type through a batched function, and in the string views that Polars gives."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values

import tfrebuild

TEXTS = ["1", '"12"', '{"a":[1,null],"long enough to be no inline view":2}']
PARSED = [1, "12", {"a": [1, None], "long enough to be no inline view": 2}]


def table(storage):
    texts = pa.ExtensionArray.from_storage(pa.json_(storage), pa.array(TEXTS, storage))
    items = pa.StructArray.from_arrays([texts, pa.array(TEXTS, storage)], ["json", "text"])
    return pa.table({"top": texts, "inner": pa.ListArray.from_arrays(range(4), items)})


def mapped(function):
    pq.write_table(table(pa.string()), "in.parquet")
    return run("in.parquet", {"map": {"python": function, "batched": True}})["train"]


def assert_as_given(rows):
    assert values(rows, "top") == PARSED
    assert values(rows, "inner") == [[{"json": each, "text": text}] for each, text in zip(PARSED, TEXTS, strict=True)]


@pytest.mark.parametrize(
    "function", [lambda batch: batch.to_pandas(), lambda batch: batch.to_pydict(), lambda _: table(pa.string_view())]
)
def test_json_stays_json(function):
    assert_as_given(mapped(function))


def test_json_stays_json_under_a_new_name():
    assert values(mapped(lambda batch: {"new": batch["top"].to_pylist()}), "new") == PARSED


def test_text_of_the_functions_own_stays_text():
    assert values(mapped(lambda batch: {"top": ["7", "8", "9"]}), "top") == ["7", "8", "9"]


def test_a_new_column_is_no_json_just_because_a_value_is_the_same():
    assert values(mapped(lambda batch: batch.to_pandas().assign(version="1")), "version") == ["1"] * 3
    assert values(mapped(lambda batch: {"version": ["1"] * len(batch)}), "version") == ["1"] * 3


def test_text_beside_json_stops():
    with pytest.raises(tfrebuild.DataError, match=r"json\.dumps"):
        mapped(lambda batch: {"top": ["redacted", *batch["top"].to_pylist()[1:]]})


@pytest.mark.parametrize("in_memory", [False, True])
def test_views_are_an_input(in_memory):
    views = table(pa.string_view())
    with pa.ipc.new_file("in.arrow", views.schema) as writer:
        writer.write_table(views)
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": views if in_memory else "in.arrow", "output": output})
    assert_as_given(list(tfrebuild.records("out")))
