"""Values come out as they went in, judged by `json`, pyarrow, DuckDB and `datasets`."""

import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import datasets
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import run, values, write_rows
from judges import column, example, write

import tfrebuild
from tfrebuild import DataError

TIMES = [{"id": 1, "ts": 1930000000.25}, {"id": 2, "ts": 1930000030.5}]
CHATS = [
    {
        "id": 1,
        "messages": [{"role": "user", "content": "Hi"}, {"role": "bot", "content": None, "calls": [{"at": "noon"}]}],
    },
    {"id": 2, "messages": [{"role": "user", "content": [{"text": "Yo"}]}, {"role": "bot", "calls": [{"at": 700}, {}]}]},
]


def rebuilt(input, *steps, format="parquet", **sections):
    output = {"path": "out", "format": format, "shuffle": False} | sections.pop("output", {})
    tfrebuild.rebuild({"input": input, "steps": list(steps), "output": output} | sections, overwrite=True)
    return (
        pq.read_table("out/data") if format == "parquet" else b"".join(map(Path.read_bytes, Path("out/data").iterdir()))
    )


def same(record):
    return record


def random_value(rng, depth):
    kinds = [None, True, 7, -(2**63), 2**64 - 59, 0.1, 1.0, 1e300, "", 'a"\\,}', "\u00e9\x07"]
    if depth and rng.random() < 0.6:
        items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
        return items if rng.random() < 0.5 else dict(zip(rng.sample(["a", "b", "\u00e9"], 3), items, strict=False))
    return rng.choice(kinds)


def random_lines(rng):
    rows = [
        {name: random_value(rng, 3) for name in rng.sample("wxyz", rng.randrange(5))} | {"id": n} for n in range(12)
    ]
    spellings = [{}, {"separators": (",", ":")}, {"separators": (" , ", " : "), "ensure_ascii": False}]
    lines = [json.dumps(dict(rng.sample(list(row.items()), len(row))), **rng.choice(spellings)) for row in rows]
    Path("in.jsonl").write_bytes(rng.choice(["\n", "\r\n", "\n\n"]).join(lines).encode())
    return lines


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(12))
def test_untouched_json_keeps_its_bytes_and_an_edited_line_its_other_fields(seed):
    lines = random_lines(random.Random(seed))
    assert rebuilt("in.jsonl", {"filter": "id % 3"}, {"dedupe": True}, format="jsonl").decode().splitlines() == [
        line for number, line in enumerate(lines) if number % 3
    ]
    edits = [
        {"derive": {"id": "id + 1", "new": "1 if id > 5 else None"}},
        {"columns": {"drop": ["w", "x"], "rename": {"y": "w"}}},
    ]
    written = rebuilt("in.jsonl", *edits, format="jsonl", output={"rejects": True}).splitlines()
    for line, row in zip(written, map(json.loads, lines), strict=True):
        kept = {"w" if name == "y" else name: value for name, value in row.items() if name in "yz"}
        expected = kept | {"id": row["id"] + 1} | ({"new": 1} if row["id"] > 4 else {})
        assert json.dumps(json.loads(line)) == json.dumps(expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_json_through_parquet(seed):
    expected = [without_nulls(json.loads(line)) for line in random_lines(random.Random(seed))]
    rebuilt("in.jsonl")
    Path("out").rename("parquet")
    by_duckdb = duckdb.sql("select to_json(row) from 'parquet/data/*.parquet' row").fetchall()
    assert [without_nulls(json.loads(text)) for (text,) in by_duckdb] == expected
    assert [without_nulls(json.loads(line)) for line in rebuilt("parquet", format="jsonl").splitlines()] == expected


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_datasets_opens_chats_whose_fields_have_no_one_type(format):
    rebuilt(write_rows("in.jsonl", CHATS), format=format)
    loaded = datasets.load_dataset("out", split="train", cache_dir="cache")
    assert without_nulls(list(loaded)) == without_nulls(CHATS)


def test_a_field_of_no_one_type_stops_what_needs_one_and_the_remedies_change_nothing_else():
    rows = [{"m": [{"role": "a", "at": "noon"}]}, {"m": [{"role": "b", "at": 700}]}]
    for steps, format in (([], "tfrecord"), ([{"filter": "'noon' in `m/at`"}], "jsonl")):
        with pytest.raises(DataError, match="'m/at' has conflicting types"):
            rebuilt(write_rows("in.jsonl", rows), *steps, format=format)
    as_text, dropped = {"schema": {"features": {"m/at": {"as": "text"}}}}, {"columns": {"drop": ["m/at"]}}
    for remedy, last in ((as_text, {"role": "b", "at": "700"}), (dropped, {"role": "b"})):
        assert run("in.jsonl", **remedy)["train"][1] == rebuilt("in.jsonl", **remedy).to_pylist()[1] == {"m": [last]}
    rebuilt("in.jsonl", dropped, {"filter": "len(`m/role`)"}, format="tfrecord")
    assert column("out", "m/role") == ["a", "b"]


def test_rejected_lines_are_as_they_were_read():
    Path("in.json").write_text('[\n {"id": 1,\n  "x": "a b"},\n {"id": 2, "x": 1.50}\n]')
    assert (
        rebuilt("in.json", {"filter": "id == 1"}, columns={"drop": ["id"]}, format="jsonl", output={"rejects": True})
        == b'{"x":"a b"}\n'
    )
    assert next(Path("out/rejects/filter").iterdir()).read_text() == '{"id":2,"x":1.50}\n'


def test_objects_whose_keys_are_data_are_json():
    rows = [{"m": {f"k{n}": n}} for n in range(2000)]
    assert list(map(json.loads, rebuilt(write_rows("in.jsonl", rows))["m"].to_pylist())) == values(rows, "m")


def test_whole_floats_stay_floats():
    table = rebuilt(write_rows("in.jsonl", [{"price": 1.0}, {"price": 17031081700.0}]))
    assert table.schema.types == [pa.float64()]


@pytest.mark.parametrize("zone", ["Africa/Monrovia", "Asia/Kolkata", "UTC"])
def test_a_time_in_json_is_the_same_instant(zone):
    pq.write_table(pa.table({"at": pa.array([0, None], pa.timestamp("ms", zone))}), "in.parquet")
    text = run("in.parquet")["train"][0]["at"]
    assert datetime.fromisoformat(text) == datetime.fromtimestamp(0, UTC) and text.endswith(("Z", "+05:30"))


@pytest.mark.parametrize("step", [{"filter": "id"}, {"map": same}, {"dedupe": True}])
def test_computed_floats_are_float64(step):
    derive = {"derive": {"end": "ts + 10", "third": "id / 3", "called": {"python": lambda ts: ts + 1}}}
    rows = rebuilt(write_rows("in.jsonl", TIMES), step, derive).to_pylist()
    assert rows == [row | {"end": row["ts"] + 10, "third": row["id"] / 3, "called": row["ts"] + 1} for row in TIMES]


def test_floats_from_float32_stay_so_unless_they_are_declared():
    write("in", [example(x=0.5, n=3)])
    schema = {"features": {name: {"as": "float64"} for name in ("n", "wide", "mapped")}}
    steps = [{"derive": {"y": "x * 3", "wide": "x * 3"}}, {"map": lambda record: record | {"mapped": 0.1}}]
    table = rebuilt("in", *steps, schema=schema)
    assert table.to_pylist() == [{"x": 0.5, "n": 3.0, "y": 1.5, "wide": 1.5, "mapped": 0.1}]
    assert {field.name for field in table.schema if field.type == pa.float32()} == {"x", "y"}


@pytest.mark.parametrize(
    "steps", [[], [{"filter": "ts > 0"}], [{"map": same}], [{"derive": {"ts": "id * 1930000001 / 1"}}]]
)
def test_examples_refuse_to_move_a_float_by_one(steps):
    with pytest.raises(DataError, match=r"'ts', of which the float32 of an Example makes 19.*\n.*as: float32"):
        rebuilt(write_rows("in.jsonl", TIMES), *steps, format="tfrecord")
    rebuilt("in.jsonl", *steps, format="tfrecord", schema={"features": {"ts": {"as": "float32"}}})
    assert column("out", "ts")[0] == 1930000000


def test_examples_round_only_at_the_end():
    steps = [{"derive": {"end": "ts + 10"}}, {"derive": {"gap": "end - 1930000000"}}]
    rebuilt(write_rows("in.jsonl", TIMES), *steps, format="tfrecord", columns={"keep": ["gap"]})
    assert column("out", "gap") == [10.25, 40.5]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_the_loaders_give_float64(format):
    rebuilt(write_rows("in.jsonl", [{"price": 5.85, "xs": [0.1, 0.2]}, {"xs": [0.3]}]), format=format)
    assert tfrebuild.read_arrow("out").read_all().to_pydict() == {"price": [5.85, None], "xs": [[0.1, 0.2], [0.3]]}
    assert [record["price"] for record in tfrebuild.records("out", filter="price == 5.85")] == [5.85]
    (batch,) = tfrebuild.load("out", batch_size=2, fill=-1)
    assert (batch["price"].numpy().tolist(), batch["xs"].numpy().tolist()) == ([5.85, -1], [[0.1, 0.2], [0.3, 0]])
    assert [float(record["price"]) for record in tfrebuild.load("out", filter="price == 5.85")] == [5.85]


@pytest.mark.parametrize("small", ["0", "0.0000001"])
def test_decimals_pass_through_a_function(small):
    table = pa.table({"amount": pa.array([Decimal("12345678901234567.89"), Decimal(small)], pa.decimal128(38, 10))})
    pq.write_table(table, "in.parquet")
    assert rebuilt("in.parquet", {"map": same}) == table
    assert tfrebuild.read_arrow("in.parquet").read_all() == table
    assert [record["amount"] for record in tfrebuild.records("in.parquet")] == table["amount"].to_pylist()


def test_a_control_character_leaves_text_text():
    rows = [{"text": text} for text in ("spam", "bell\x07")]
    mapped = {"map": lambda record: [] if record["text"] == "spam" else record | {"new": record["text"]}}
    table = rebuilt(write_rows("in.jsonl", rows), mapped, {"derive": {"loud": "text.upper()"}})
    assert table.to_pylist() == [{"text": "bell\x07", "new": "bell\x07", "loud": "BELL\x07"}]
    tfrebuild.rebuild({"input": "in.jsonl", "output": {"path": "examples", "shuffle": False}})
    assert (
        list(tfrebuild.records("examples"))
        == list(tfrebuild.records("in.jsonl"))
        == rebuilt("examples").to_pylist()
        == rows
    )


def test_changed_decimals_stay_exact():
    pq.write_table(
        pa.table({"amount": pa.array([Decimal("12345678901234567.89")], pa.decimal128(20, 2))}), "in.parquet"
    )
    taxed = rebuilt("in.parquet", {"map": lambda record: {"amount": record["amount"] * Decimal("1.07")}})
    assert taxed["amount"].to_pylist() == [Decimal("12345678901234567.89") * Decimal("1.07")]


def test_a_batched_function_keeps_a_column_of_nulls():
    pq.write_table(table := pa.table({"id": [1, 2], "n": pa.array([None, 5], pa.int8())}), "in.parquet")
    assert rebuilt("in.parquet", {"map": {"python": lambda batch: batch[:1], "batched": True}}) == table[:1]


def test_columns_without_values_pass_through_a_step_that_rewrites_records():
    rows = [{"id": 1, "xs": [1], "tags": [], "note": None, "meta": {}}]
    assert rebuilt(write_rows("in.jsonl", rows), {"explode": "xs"}).to_pylist() == [rows[0] | {"xs": 1, "meta": "{}"}]


@pytest.mark.parametrize("path", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("step", [{"explode": "xs"}, {"map": same}])
def test_an_object_without_values_never_becomes_null(path, step):
    objects = [{"b": 1, "inner": {"a": 1}}, None, {"b": 2, "inner": None}, {"b": 3, "inner": {"a": None}}]
    rows = [{"xs": [1], "o": each} for each in objects]
    write_rows("in.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    assert rebuilt(path, step)["o"].to_pylist() == objects


@pytest.mark.parametrize("choice", [{"keep": ["id", "turns"]}, {"drop": ["meta"]}])
@pytest.mark.parametrize("is_last", [True, False])
def test_columns_takes_a_nested_value_by_its_name(choice, is_last):
    row = {"id": 1, "turns": [{"role": "user", "text": "Hi"}]}
    steps = [{"columns": choice}, {"map": same}]
    assert run([row | {"meta": {"lang": "en"}}], *(reversed(steps) if is_last else steps))["train"] == [row]


def test_a_declared_shape_may_describe_what_a_function_makes():
    mapped = {"map": lambda record: {"x": [[1, 2, 3], [4, 5, 6]]}}
    rows = run([{"x": "name"}], mapped, schema={"features": {"x": {"shape": [2, 3]}}})["train"]
    assert rows == [{"x": [[1, 2, 3], [4, 5, 6]]}]


def test_tfds_types_outlast_a_group():
    def tensor(dtype):
        return {
            "pythonClassName": "tensorflow_datasets.core.features.tensor_feature.Tensor",
            "tensor": {"shape": {}, "dtype": dtype},
        }

    write("toy/toy-train.tfrecord-00000-of-00001", [example(user=n // 2, seen=n % 2, stars=n) for n in range(3)])
    features = {"user": tensor("int64"), "seen": tensor("bool"), "stars": tensor("uint8")}
    Path("toy/features.json").write_text(
        json.dumps(
            {
                "pythonClassName": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
                "featuresDict": {"features": features},
            }
        )
    )
    rebuilt("toy", {"group": {"by": "user"}}, format="tfrecord", output={"tfds": "toy"})
    written = json.loads(Path("out/data/features.json").read_text())["featuresDict"]["features"]
    assert [written[name]["sequence"]["feature"]["tensor"]["dtype"] for name in ("seen", "stars")] == ["bool", "uint8"]


def test_rules_read_chats_with_fields_of_no_one_type_unless_they_name_one():
    steps = [{"dedupe": "messages"}, {"filter": "len(messages) > 1 and any(m.role == 'bot' for m in messages)"}]
    assert run([*CHATS, CHATS[1]], *steps)["train"] == CHATS
    with pytest.raises(DataError, match="'messages/content' has conflicting types"):
        run(CHATS, {"filter": "messages[0].content == 'Hi'"})


def test_an_expression_never_takes_the_json_of_a_text_for_the_text():
    steps = {"filter": "any(m.content == 'Hi' for m in messages)"}, {"map": {"python": lambda record: record}}
    with pytest.raises(DataError, match="'messages/content' has conflicting types"):
        run(CHATS, *steps)
    pq.write_table(rebuilt(write_rows("in.jsonl", CHATS)), "in.parquet")
    for count in (1, 2):
        with pytest.raises(DataError, match="'messages/content' has the type `json`"):
            run("in.parquet", *steps[:count])
    pq.write_table(pa.table({"doc": pa.array(['{"a": 1}', '{"b": 1}'], pa.json_())}), "objects.parquet")
    assert run("objects.parquet", {"filter": "'a' in doc"})["train"] == [{"doc": {"a": 1}}]


def test_a_declaration_that_text_is_bytes_leaves_a_nested_value_in_one_piece():
    rows = [{"m": [{"role": "a", "content": "x"}, {"role": "b", "content": None}]}]
    schema = {"features": {"m/content": {"as": "bytes"}}}
    assert run(rows * 2, {"dedupe": "m/content"}, schema=schema)["train"] == rows


def test_a_field_that_is_always_null_is_loaded_without_a_warning(recwarn):
    rows = [{"m": [{"role": "a", "name": None}]}]
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    assert list(tfrebuild.records("in.parquet")) == rows
    assert not [each for each in recwarn if "no type" in str(each.message)]


def test_mapped_floats_are_float64():
    step = {"derive": {"x": {"of": "id", "values": {1: 48.85661234567, 2: 1700000001.5}}}}
    input = write_rows("in.jsonl", [{"id": 1}, {"id": 2}])
    assert rebuilt(input, step)["x"].to_pylist() == [48.85661234567, 1700000001.5]
    with pytest.raises(DataError, match="float32 of an Example"):
        rebuilt(input, step, format="tfrecord")


def test_datasets_opens_lines_with_a_fixed_number_of_labels():
    features = datasets.Features(tags=datasets.List(datasets.ClassLabel(names=["a", "b"]), length=2))
    datasets.Dataset.from_dict({"tags": [[0, 1], [1, 1]]}, features).to_parquet("in.parquet")
    rebuilt("in.parquet", format="jsonl")
    assert list(datasets.load_dataset("out", split="train", cache_dir="cache")["tags"]) == [[0, 1], [1, 1]]


def test_floats_beside_tfrecords_are_not_moved_either():
    write("more", [example(id=3, ts=1.0)])
    input = [write_rows("in.jsonl", TIMES), "more"]
    for reading in (rebuilt, tfrebuild.records):
        with pytest.raises(DataError, match="float32 of an Example"):
            reading(input)


@pytest.mark.parametrize("dropped", ["pairs/value/secret", "pairs/value", "meta/inner", "meta/inner/secret"])
def test_a_dropped_field_is_gone_whatever_holds_it(dropped):
    inner = pa.struct({"secret": pa.string(), "n": pa.int64()})
    columns = {
        "pairs": pa.array([[("k", {"secret": "qzx", "n": 1})]], pa.map_(pa.string(), inner)),
        "meta": pa.array([{"inner": {"secret": "qzx", "n": 1}, "id": 2}]),
    }
    pq.write_table(pa.table(columns).select([dropped.partition("/")[0]]), "in.parquet")
    assert "qzx" not in str(rebuilt("in.parquet", columns={"drop": [dropped]}).to_pylist())


def test_a_rule_may_look_for_text_in_lists_that_are_all_empty():
    rows = [{"id": 1, "tags": []}]
    assert run(rows, {"filter": "'spam' not in tags"})["train"] == rows


def test_rejects_are_not_rounded_unasked():
    pq.write_table(table := pa.table({"score": [0.1, 0.9], "meta": [{"a": 1}, None]}), "in.parquet")
    steps = [{"filter": "score > 0.5"}, {"map": same}]
    rebuilt("in.parquet", *steps, output={"rejects": True})
    assert pq.read_table("out/rejects/filter") == table[:1]
    job = "in.parquet", *reversed(steps)
    with pytest.raises(tfrebuild.RebuildError, match="would round 'score'"):
        rebuilt(*job, output={"rejects": True})
    assert len(rebuilt(*job, output={"rejects": True}, schema={"features": {"score": {"as": "float32"}}})) == 1
