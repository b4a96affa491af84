"""The `columns` step, among the steps and as the last."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from judges import manifest_of

import tfrebuild

META = pa.struct([("n", pa.int8()), ("site", pa.string()), ("seen", pa.timestamp("ms"))])
TABLE = pa.table({"id": [1], "meta": pa.array([{"n": 1, "site": "a", "seen": 5}], META)})
SET_A_FIELD = {"derive": {"meta/n": "meta.n + 10"}}
FORMATS = ["tfrecord", "parquet", "jsonl"]


def rebuilt(steps, output_format):
    tfrebuild.rebuild({"input": TABLE, "steps": steps, "output": {"path": "out", "format": output_format}})
    (record,) = tfrebuild.records("out")
    for parent in [name for name in record if isinstance(record[name], dict)]:  # some routes restore the struct
        record |= {f"{parent}/{name}": value for name, value in record.pop(parent).items()}
    return {name: value for name, value in record.items() if not name.endswith("/seen")}


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize("later", [[], [{"filter": "id > 0"}]])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"keep": ["id", "meta"]}, {"id": 1, "meta/n": 11, "meta/site": "a"}),
        ({"drop": ["meta"]}, {"id": 1}),
        ({"rename": {"meta": "about"}}, {"id": 1, "about/n": 11, "about/site": "a"}),
        ({"rename": {"meta": "about", "meta/n": "n"}}, {"id": 1, "n": 11, "about/site": "a"}),
        ({"keep": ["id", "meta/n"], "rename": {"meta": "about"}}, {"id": 1, "about/n": 11}),
    ],
)
def test_fields_go_with_their_object_after_a_step_has_set_one(output_format, later, columns, expected):
    assert rebuilt([SET_A_FIELD, {"columns": columns}, *later], output_format) == expected


@pytest.mark.parametrize("output_format", FORMATS)
def test_a_feature_under_the_name_of_another_is_no_field_of_it(output_format):
    rows = [{"image": "a", "image/width": 3}]
    output = {"path": "out", "format": output_format}
    tfrebuild.rebuild({"input": rows, "columns": {"drop": ["image"]}, "output": output})
    assert list(tfrebuild.records("out")) == [{"image/width": 3}]


@pytest.mark.parametrize("output_format", ["tfrecord", "parquet"])
@pytest.mark.parametrize(("columns", "name"), [({"keep": ["meta"]}, "meta"), ({"rename": {"meta": "about"}}, "about")])
def test_units_and_vocabularies_have_the_names_of_the_written_fields(output_format, columns, name):
    rebuilt([{"vocabulary": {"meta/site": {}}}, {"columns": columns}], output_format)
    assert manifest_of("out")["units"] == {f"{name}/seen": "ms"}
    assert manifest_of("out")["vocabularies"] == [f"vocabularies/{name}%2Fsite.txt"]


def test_an_object_that_is_renamed_must_be_kept():
    with pytest.raises(tfrebuild.ConfigError, match="renamed but not kept"):
        rebuilt([{"columns": {"keep": ["id"], "rename": {"meta": "about"}}}], "tfrecord")


@pytest.mark.parametrize("step", [{"filter": "id > 0"}, {"map": lambda record: record}])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_renamed_column_keeps_its_type(step, is_last):
    columns = {
        "level": pa.DictionaryArray.from_arrays(pa.array([1], pa.int8()), ["low", "high", "unused"], ordered=True),
        "pair": pa.array([[1, 2]], pa.list_(pa.int32(), 2)),
        "text": pa.array(["a"], pa.large_string()),
    }
    rename = {"columns": {"rename": {name: f"new_{name}" for name in columns}}}
    steps = [step, rename] if is_last else [rename, step]
    output = {"path": "out", "format": "parquet"}
    tfrebuild.rebuild({"input": pa.table({"id": [1], **columns}), "steps": steps, "output": output})
    written = pq.read_table("out/data")
    assert {name: written[f"new_{name}"].chunk(0) for name in columns} == columns


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize(
    ("columns", "expected"),
    [({"keep": ["m/inner"]}, {"m/inner/z": 2}), ({"rename": {"m/inner": "top"}}, {"m/k": 1, "top/z": 2})],
)
def test_an_object_inside_another_has_a_name(output_format, columns, expected):
    rows = [{"m": {"k": 1, "inner": {"z": 2}}}]
    tfrebuild.rebuild({"input": rows, "columns": columns, "output": {"path": "out", "format": output_format}})
    assert list(tfrebuild.records("out")) == [expected]


def test_later_steps_name_the_fields_of_a_renamed_object():
    steps = [{"columns": {"rename": {"meta": "m"}}}, {"derive": {"m/n": "m.n + 1"}}, {"columns": {"drop": ["m/seen"]}}]
    assert rebuilt(steps, "jsonl") == {"id": 1, "m/n": 2, "m/site": "a"}


def test_a_key_that_another_column_has_replaced_is_not_compared_with_the_old_one():
    rows = [{"raw": "A ", "text": "A"}, {"raw": "B ", "text": "B"}]
    steps = [
        {"columns": {"drop": ["text"], "rename": {"raw": "text"}}},
        {"exclude": {"key": "text", "input": rows[:1]}},
    ]
    with pytest.raises(tfrebuild.ConfigError, match="an earlier step changes 'text'"):
        tfrebuild.rebuild({"input": rows, "steps": steps, "output": "out"})


SAME = {"map": {"python": lambda batch: batch, "batched": True}}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([SAME, {"columns": {"rename": {"n": "x"}}}], "two features would be called 'x'"),
        ([{"map": lambda record: record}, {"columns": {"rename": {"x": "n"}}}], "two features would be called 'n'"),
        ([{"columns": {"rename": {"x": "n"}}}, SAME], "two features would be called 'n'"),
        ([{"map": lambda record: record}, {"columns": {"keep": ["x"], "rename": {"n": "m"}}}], "renamed but not kept"),
        ([{"columns": {"rename": {"s": "t"}}}, SAME], "would lose its type"),
    ],
)
def test_a_column_of_only_nulls_is_not_lost(steps, message):
    table = pa.table({"x": ["a"], "n": pa.nulls(1, pa.int16()), "s": pa.nulls(1, META)})
    with pytest.raises(tfrebuild.ConfigError, match=message):
        tfrebuild.rebuild({"input": table, "steps": steps, "output": {"path": "out", "format": "parquet"}})
