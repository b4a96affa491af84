"""What a function gets of a table, and what stays of the columns that it leaves alone."""

import io
import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from judges import column

import tfrebuild

# With a batch size there are no passengers, so every column passes as a feature.
BOTH_WAYS = pytest.mark.parametrize("size", [None, 2])


def batched(function, size=None):
    return {"map": {"python": function, "batched": True} | ({"batch_size": size} if size else {})}


def run(table, *steps, to="parquet", **sections):
    if isinstance(table, pa.Table):
        pq.write_table(table, "in.parquet")
    source = table if isinstance(table, str) else "in.parquet"
    output = {"path": "out", "format": to, "shuffle": False}
    tfrebuild.rebuild({"input": source, "output": output} | ({"steps": list(steps)} if steps else {}) | sections)
    if to == "jsonl":
        return [json.loads(line) for line in next(Path("out/data").iterdir()).read_text().splitlines()]
    return pq.read_table(next(Path("out/data").iterdir()))


def hub_table(columns, **features):
    return datasets.Dataset.from_dict(columns, datasets.Features(features)).data.table


def hub_features(table):
    return datasets.Features.from_arrow_schema(table.schema)


def odd_ids(batch):
    return batch.filter(pc.equal(pc.bit_wise_and(batch["id"], 1), 1))


def backwards(batch):
    return batch.sort_by([("id", "descending")])


@BOTH_WAYS
@pytest.mark.parametrize("source", ["in.parquet", "in.csv", "in.jsonl"])
def test_a_function_gets_the_columns_in_the_inputs_order(source, size):
    pq.write_table(pa.table({"text": ["hello"], "label": ["pos"]}), "in.parquet")
    Path("in.csv").write_text("text,label\nhello,pos\n")
    Path("in.jsonl").write_text('{"text": "hello", "label": "pos"}\n')
    written = run(source, batched(lambda batch: batch.rename_columns(["sentence", "target"]), size))
    assert written.to_pylist() == [{"sentence": "hello", "target": "pos"}]


def test_a_renamed_column_keeps_its_place_and_a_new_one_comes_last():
    steps = {"derive": {"a": "z + 1"}}, {"columns": {"rename": {"y": "b"}}}
    written = run(pa.table({"z": [1], "y": [2], "x": [3]}), *steps, {"map": {"python": lambda r: {"n": " ".join(r)}}})
    assert written["n"].to_pylist() == ["z b x a"]


def pictures():
    saved = io.BytesIO()
    PIL.Image.new("RGB", (2, 2)).save(saved, "PNG")
    images = [{"bytes": saved.getvalue(), "path": path} for path in ("secret.png", None, "2.png", "3.png")]
    columns = {"id": [0, 1, 2, 3], "image": images, "more": [images[2:]] * 4, "xs": [[1]] * 4}
    number = datasets.Value("int64")
    return hub_table(columns, id=number, image=datasets.Image(), more=[datasets.Image()], xs=[number])


@pytest.mark.parametrize(
    "step", [batched(lambda batch: batch), batched(backwards), {"map": {"python": dict}}, {"explode": "xs"}]
)
def test_an_image_keeps_its_path(step):
    written = run(pictures(), step).sort_by("id")
    assert written.select(["image", "more"]).to_pylist() == pictures().select(["image", "more"]).to_pylist()
    assert written.column_names == pictures().column_names
    assert hub_features(written)["image"] == datasets.Image()


def test_the_path_goes_with_an_image_that_a_batched_function_drops():
    written = run(pictures(), batched(lambda batch: batch.drop_columns(["image", "more"])))
    assert written.column_names == ["id", "xs"]


@pytest.mark.parametrize(
    "step",
    [
        batched(lambda batch: batch),
        batched(lambda batch: batch, 2),
        {"map": {"python": dict}},
        {"derive": {"k": "id + 1"}},
        {"columns": {"drop": ["id"]}},
    ],
)
def test_pandas_reads_its_index_and_its_integers_with_nulls(step):
    frame = pd.DataFrame({"id": [0, 1], "n": pd.array([2**53 + 1, None], "Int64")}, pd.Index(["p", "q"], name="key"))
    frame.to_parquet("in.parquet")
    pd.testing.assert_series_equal(run("in.parquet", step).to_pandas()["n"], frame["n"])


@BOTH_WAYS
@pytest.mark.parametrize("function", [odd_ids, backwards, lambda batch: batch.take([0, 0, 1])])
def test_columns_keep_their_types_where_rows_are_only_picked(function, size):
    table = pa.table(
        {
            "id": range(4),
            "grade": pa.DictionaryArray.from_arrays([1, 0, 1, 1], ["low", "high"], ordered=True),
            "counts": pa.array([[("k", n)] for n in range(4)], pa.map_(pa.string(), pa.int8())),
            "uuid": pa.array([bytes([n] * 16) for n in range(4)], pa.uuid()),
            "embedding": pa.array([[n, 1] for n in range(4)], pa.list_(pa.float32(), 2)),
        }
    )
    written = run(table, batched(function, size))
    assert written.schema.equals(pq.read_schema("in.parquet"))
    assert written.to_pylist() == [table.to_pylist()[row] for row in written["id"].to_pylist()]


def with_label(batch, labels):
    return batch.set_column(batch.schema.get_field_index("label"), "label", labels)


@pytest.mark.parametrize(
    ("function", "keeps_names"),
    [
        (odd_ids, True),
        (backwards, True),
        (lambda batch: with_label(batch, pc.subtract(2, batch["label"])), False),
        (lambda batch: pa.record_batch(dict.fromkeys(["label", "copy"], pc.subtract(2, batch["label"]))), False),
        (lambda batch: odd_ids(with_label(batch, pc.subtract(2, batch["label"]))), False),
        (lambda batch: with_label(batch, pc.subtract(2, batch["label"])).drop_columns(["id"]).slice(1), False),
    ],
)
def test_class_names_stay_only_if_each_row_kept_its_class(function, keeps_names):
    names = datasets.ClassLabel(names=["cat", "dog", "eel"])
    columns = {"id": list(range(6)), "source": ["web"] * 6, "label": [0, 1, 2] * 2, "copy": [0, 1, 2] * 2}
    number = datasets.Value("int64")
    table = hub_table(columns, id=number, copy=number, source=datasets.Value("string"), label=names)
    assert (hub_features(run(table, batched(function)))["label"] == names) is keeps_names


def test_picked_rows_of_json_keep_their_keys():
    rows = [{"id": number, "meta": meta} for number, meta in enumerate([{"a": 1}, {"b": None}, {"a": 1}, {}])]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert run("in.jsonl", batched(odd_ids), to="jsonl") == rows[1::2]


def test_new_decimals_stay_decimals_though_batches_differ_in_digits():
    prices = [Decimal("0.5"), Decimal("1.5"), Decimal("100.25"), Decimal("7")]
    add = batched(lambda batch: batch.append_column("price", pa.array([prices[n] for n in batch["id"].to_pylist()])), 2)
    assert run(pa.table({"id": range(4)}), add)["price"].to_pylist() == prices


def test_floats_of_two_widths_are_named():
    def add(batch):
        return batch.append_column("n", pa.array([0.1], pa.float64() if batch["id"][0].as_py() else pa.float32()))

    with pytest.raises(tfrebuild.DataError, match="differ in type: double, float"):
        run(pa.table({"id": [0, 1]}), batched(add, 1))


@BOTH_WAYS
def test_columns_without_values_stay(size):
    add = batched(lambda batch: batch.append_column("note", pa.nulls(len(batch), pa.string())), size)
    written = run(pa.table({"id": [1, 2], "tags": [[], None]}), add)
    assert written.to_pydict() == {"id": [1, 2], "tags": [[], None], "note": [None, None]}
    assert written["note"].type == pa.string()


ROWS = 40_000  # so that whole batches have only empty lists


def found_by(item):
    return lambda id: None if id % 7 == 3 else [item] if id == 1 and item is not None else []


def ways_to_add(found):
    return {
        "derive": {"derive": {"found": {"python": found}}},
        "map": {"map": {"python": lambda record: record | {"found": found(record["id"])}}},
        "batched": batched(lambda b: b.append_column("found", pa.array(map(found, b["id"].to_pylist()))), 5000),
    }


@pytest.mark.parametrize("way", ["derive", "map", "batched"])
@pytest.mark.parametrize("item", ["word", 0.1, {"start": 1}, None])
@pytest.mark.parametrize("later", [[], [{"map": {"python": dict}}], [{"explode": "xs"}]])
def test_a_functions_empty_lists_stay_empty(way, item, later):
    found = found_by(item)
    written = run(pa.table({"id": range(ROWS), "xs": [[1]] * ROWS}), ways_to_add(found)[way], *later)
    assert written["found"].to_pylist() == list(map(found, range(ROWS)))


@pytest.mark.parametrize("way", ["derive", "map", "batched"])
def test_empty_lists_are_alike_in_every_batch(way):
    steps = ways_to_add(found_by("word"))[way], {"columns": {"drop": ["id"]}}, {"dedupe": True}
    written = run(pa.table({"id": range(ROWS), "n": [1] * ROWS}), *steps)
    assert written["found"].to_pylist() == [[], ["word"], None]


def test_examples_get_no_feature_for_an_empty_list():
    pq.write_table(pa.table({"id": [0, 1]}), "in.parquet")
    steps = [ways_to_add(found_by("word"))["map"]]
    tfrebuild.rebuild({"input": "in.parquet", "steps": steps, "output": {"path": "out", "shuffle": False}})
    assert [record["found"] for record in tfrebuild.records("out")] == [None, ["word"]]


@pytest.mark.parametrize("steps", [[], [{"map": {"python": dict}}], [{"filter": 'kind == "b"'}]])
def test_categories_as_polars_saves_them(steps):
    kinds = pa.DictionaryArray.from_arrays(pa.array([0, 0], pa.uint32()), pa.array(["b"], pa.string_view()))
    table = pa.table({"kind": kinds, "kinds": pa.LargeListArray.from_arrays([0, 1, 2], kinds)})
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table)
    assert run("in.arrow", *steps).to_pylist() == [{"kind": "b", "kinds": ["b"]}] * 2


def test_nested_categories_of_a_frame_in_memory():
    kinds = pa.DictionaryArray.from_arrays(pa.array([0], pa.uint32()), pa.array(["b"], pa.string_view()))
    table = pa.table({"kinds": pa.LargeListArray.from_arrays([0, 1], kinds)})
    assert run("", input=table).to_pylist() == [{"kinds": ["b"]}]


def test_a_column_that_is_left_alone_keeps_its_metadata():
    kinds = pa.array(["b"]).dictionary_encode()
    schema = pa.schema([pa.field("kind", kinds.type, metadata={"values": "a;b"})])
    assert run(pa.table([kinds], schema), {"map": {"python": dict}}).schema.field("kind").metadata == {
        b"values": b"a;b"
    }


@pytest.mark.parametrize("way", ["derive", "map"])
@pytest.mark.parametrize("item", [[1, 2], ["a"], [[0.1]]])
def test_a_functions_lists_of_lists_stay_so(way, item):
    found = found_by(item)
    table = pa.table({"id": range(ROWS)})
    assert run(table, ways_to_add(found)[way])["found"].to_pylist() == list(map(found, range(ROWS)))


@pytest.mark.parametrize("way", ["derive", "map"])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"explode": "found"}, [[1], [2, 3]]),
        ({"window": {"features": "found", "size": 1}}, [[[1]], [[2, 3]]]),
        ({"prune": {"features": "found", "keep": "len(found) > 1"}}, [[[2, 3]]]),
        ({"derive": {"found": "len(found)"}}, [2]),
        ({"derive": {"found": "found[1][0]"}}, [2]),
        ({"map": {"python": dict}}, [[[1], [2, 3]]]),
        (batched(lambda batch: batch), [[[1], [2, 3]]]),
    ],
)
def test_later_steps_read_a_functions_lists_of_lists(way, step, expected):
    add = ways_to_add(lambda id: [[1], [2, 3]])[way]
    assert run(pa.table({"id": [0]}), add, step)["found"].to_pylist() == expected


def test_a_batch_of_empty_lists_beside_lists_of_lists_needs_its_type():
    with pytest.raises(tfrebuild.DataError, match="give the array its type"):
        run(pa.table({"id": range(ROWS)}), ways_to_add(found_by([1]))["batched"])


def test_expressions_read_the_texts_that_a_function_derives():
    steps = ways_to_add(found_by("word"))["derive"], {"filter": '"word" in found'}
    assert run(pa.table({"id": range(3)}), *steps)["id"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("step", "paths"),
    [
        ({"explode": "more"}, ["2.png", "3.png"]),
        ({"window": {"features": "more", "size": 1}}, [["2.png"], ["3.png"]]),
        ({"map": {"python": lambda record: record | {"more": [record["more"][0] + b" "]}}}, [[None]]),
    ],
)
def test_no_image_of_a_list_gets_another_ones_path(step, paths):
    written = run(pictures().slice(0, 1), step)
    assert written.column_names == pictures().column_names
    found = written["more"].to_pylist()
    assert [each["path"] if isinstance(each, dict) else [it["path"] for it in each] for each in found] == paths


@pytest.mark.parametrize("steps", [[], [{"filter": "key > 0"}], [batched(lambda batch: batch)]])
@pytest.mark.parametrize("to", ["parquet", "jsonl"])
def test_a_named_index_that_pandas_stored_as_a_range_is_a_column(steps, to):
    pd.DataFrame({"x": range(5)}, pd.RangeIndex(10, 20, 2, name="key")).to_parquet("in.parquet", row_group_size=2)
    written = run("in.parquet", *steps, to=to)
    assert (written if to == "jsonl" else written.to_pylist()) == [{"x": x, "key": 10 + 2 * x} for x in range(5)]


@pytest.mark.parametrize("labels", [pd.Index([5, 7]), pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])])
@pytest.mark.parametrize("size", [None, 2])
def test_pandas_reads_column_labels_that_are_not_text(labels, size):
    (frame := pd.DataFrame([[1, 2], [3, 4]], columns=labels)).to_parquet("in.parquet")
    written = run("in.parquet", batched(lambda batch: batch.select([1]), size))
    pd.testing.assert_frame_equal(written.to_pandas(), frame.iloc[:, 1:])


FLOAT32 = pa.table({"id": [1, 2], "score": pa.array([0.1, 0.9], pa.float32())})


@pytest.mark.parametrize("to", ["parquet", "jsonl"])
@pytest.mark.parametrize("prices", [[1234567.89, 1700000001.5], [0.5, 0.1]])
def test_new_floats_are_not_rounded_for_a_float32_beside_them(prices, to):
    written = run(FLOAT32, {"map": lambda record: record | {"price": prices[record["id"] - 1]}}, to=to)
    assert [row["price"] for row in (written if to == "jsonl" else written.to_pylist())] == prices


@pytest.mark.parametrize(
    "later",
    [
        [],
        [{"filter": "copy == 0.1"}],
        [{"filter": "copy < 0.9"}],
        [{"derive": {"same": "copy"}}, {"filter": "same == 0.1"}],
        [{"aggregate": {"features": {"most": "max(copy)", "usual": "mean(copy)"}}}],
        [{"group": {"by": "copy"}}],
        [{"map": lambda record: record}],
        [batched(lambda batch: batch)],
        [batched(odd_ids, 2)],
    ],
)
def test_a_copy_of_a_float32_is_one_for_later_steps(later):
    copied = run(FLOAT32, {"map": lambda record: record | {"copy": record["score"]}}, *later)
    shutil.rmtree("out")
    assert copied == run(FLOAT32.append_column("copy", FLOAT32["score"]), {"map": lambda record: record}, *later)


@pytest.mark.parametrize("to", ["parquet", "jsonl"])
@pytest.mark.parametrize(("before", "after"), [("a", ["a"]), (["a"], "a"), (1, [1]), ([1], 1), ([0.5], 0.5)])
def test_one_value_becomes_a_list_of_one_and_back(before, after, to):
    written = run(pa.table({"x": [before]}), {"map": lambda record: {"x": after}}, to=to)
    assert (written if to == "jsonl" else written.to_pylist()) == [{"x": after}]


@pytest.mark.parametrize("table", [pa.table({"id": [0], "text": ["a"]}), pa.table({"a": [[[1]]], "z": [1]})])
def test_new_columns_come_last_though_the_others_are_in_alphabetical_order(table):
    assert run(table, {"map": lambda record: record | {"n": 1}}) == table.append_column("n", [[1]])


def test_integers_beside_floats_need_a_declared_type():
    Path("in.jsonl").write_text('{"f": null}\n{"f": 0.1}\n')
    filled = {"map": lambda record: {"f": record["f"] or 0}}
    with pytest.raises(tfrebuild.DataError, match=r"(?s)integer for .*line 1 and a float for .*line 2.*float64"):
        run("in.jsonl", filled)
    assert run("in.jsonl", filled, schema={"features": {"f": {"as": "float64"}}}) == pa.table({"f": [0.0, 0.1]})


@pytest.mark.parametrize("new", [0.5, 0.1])
def test_a_raw_buffer_finds_its_way_back_to_examples_beside_a_new_float(new):
    pq.write_table(FLOAT32.append_column("raw", [[b"\1\0\2\0"] * 2]), "in.parquet")
    tfrebuild.rebuild({"input": "in.parquet", "output": "examples"})
    step = {"map": lambda record: record | {"new": new}}
    assert run("examples", step, schema={"features": {"raw": {"as": "int16"}}})["raw"].to_pylist() == [[1, 2]] * 2
    tfrebuild.rebuild({"input": "out", "output": "back", "schema": {"features": {"new": {"as": "float32"}}}})
    assert column("back", "raw") == ["\1\0\2\0"] * 2


def test_what_is_derived_from_a_new_float_is_float64_though_that_fits_float32():
    midnight = {"map": lambda record: record | {"day": 1709251200.0}}
    assert run(FLOAT32, midnight, {"derive": {"ts": "day + id"}})["ts"].to_pylist() == [1709251201, 1709251202]


@pytest.mark.parametrize(("declared", "expected"), [(None, None), ("float64", 1700000001.5), ("float32", 1.7e9)])
def test_a_float32_column_moves_a_returned_value_by_one_only_if_declared(declared, expected):
    pq.write_table(pa.table({"x": pa.array([1.5], pa.float32())}), "narrow.parquet")
    config = {
        "input": "narrow.parquet",
        "schema": {"features": {"x": {"as": declared}} if declared else {}},
        "steps": [{"map": lambda record: {"x": record["x"] + 1.7e9}}],
        "output": {"path": "out", "format": "parquet"},
    }
    if declared:
        tfrebuild.rebuild(config)
        assert pq.read_table("out/data")["x"].to_pylist() == [expected]
    else:
        with pytest.raises(tfrebuild.DataError, match="as: float64"):
            tfrebuild.rebuild(config)


@pytest.mark.parametrize(
    "convert", [pa.RecordBatch.to_pydict, pa.RecordBatch.to_pandas, lambda b: b.to_pandas().set_index("id")]
)
def test_a_function_may_return_a_dict_or_a_data_frame(convert):
    table = pa.table({"id": [1, 2, 3], "x": [0.1, 0.2, None]})
    assert run(table, batched(convert)).to_pydict() == table.to_pydict()


def test_the_row_numbers_of_a_filtered_data_frame_are_no_column():
    table = pa.table({"id": [1, 2, 3, 4]})
    assert run(table, batched(lambda batch: batch.to_pandas().query("id != 2"))).to_pydict() == {"id": [1, 3, 4]}


@pytest.mark.parametrize(
    "result", [{"id": "ab"}, {"id": [1], "x": [1, 2]}, {"id": 1}, [{"id": 1}], None, {"id": {0: 5}}, pd.Series([1])]
)
def test_other_results_are_refused(result):
    with pytest.raises(tfrebuild.DataError, match="a dict of equally long lists"):
        run(pa.table({"id": [1, 2]}), batched(lambda batch: result))


def test_integers_that_pandas_rounds_stop_the_run():
    table = pa.table({"id": range(3), "ref": [2**60 + 1, None, 2**60 + 3]})
    with pytest.raises(tfrebuild.DataError, match="integers of 'ref' as floats"):
        run(table, batched(pa.RecordBatch.to_pandas))
    assert (
        run(table, batched(lambda batch: batch.to_pandas(types_mapper=pd.ArrowDtype))).to_pydict() == table.to_pydict()
    )


@pytest.mark.parametrize("flips", [False, True])
def test_an_id_shows_whether_the_rows_kept_their_classes(flips):
    def clean(batch):
        batch = batch.slice(1).set_column(1, "text", pc.utf8_upper(batch["text"][1:]))
        return batch.set_column(2, "label", pc.subtract(1, batch["label"])) if flips else batch

    columns = {"id": [f"r{n}" for n in range(100)], "text": ["a b"] * 100, "label": [0, 1] * 50}
    text = datasets.Value("string")
    table = hub_table(columns, id=text, text=text, label=datasets.ClassLabel(names=["neg", "pos"]))
    written = datasets.Features.from_arrow_schema(run(table, batched(clean)).schema)
    assert getattr(written["label"], "names", None) == (None if flips else ["neg", "pos"])


def test_classes_that_are_flipped_and_then_sorted_lose_their_names():
    def flip(batch):
        return batch.to_pandas().assign(label=lambda rows: 1 - rows["label"]).sort_values("label")

    columns = {"id": [f"r{number}" for number in range(12)], "label": [0] * 6 + [1] * 6}
    table = hub_table(columns, id=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    assert b"neg" not in (run(table, batched(flip)).schema.metadata or {}).get(b"huggingface", b"")


def test_arrays_in_a_dict_keep_their_values():
    def embed(batch):
        return {"id": batch["id"], "vector": np.eye(2, dtype=np.float32), "raw": np.array([b"a\0b", b"\xff"])}

    assert run(pa.table({"id": [1, 2]}), batched(embed)).to_pydict() == {
        "id": [1, 2],
        "raw": [b"a\0b", b"\xff"],
        "vector": [[1, 0], [0, 1]],
    }


def test_an_index_that_is_a_column_too_comes_once():
    table = pa.table({"id": [5, 3]})
    assert run(table, batched(lambda batch: batch.to_pandas().set_index("id", drop=False))).to_pydict() == {
        "id": [5, 3]
    }


def test_categories_of_string_views_are_read():
    def as_polars_would(batch):
        return {
            "id": batch["id"],
            "kind": pa.DictionaryArray.from_arrays([1, 0], pa.array(["a", "b"], pa.string_view())),
        }

    assert run(pa.table({"id": [1, 2]}), batched(as_polars_would))["kind"].to_pylist() == ["b", "a"]


def test_periods_are_refused():
    with pytest.raises(tfrebuild.DataError, match="periods for 'month'"):
        run(pa.table({"id": [1]}), batched(lambda batch: batch.to_pandas().assign(month=pd.Period("2020-01"))))


@pytest.mark.parametrize("column", [[{"uid": 2**60 + 1}, None], [[2**60 + 1], [1, None]]])
def test_nested_integers_that_pandas_rounds_stop_the_run(column):
    with pytest.raises(tfrebuild.DataError, match="as floats, which round them"):
        run(pa.table({"id": [1, 2], "x": column}), batched(lambda batch: batch.to_pandas()))


@pytest.mark.parametrize("function", [pa.RecordBatch.to_pydict, lambda batch: batch.to_pandas().to_dict("list")])
def test_a_dict_keeps_nanoseconds_and_missing_times(function):
    times = pa.array([1930132800123456789, None], pa.timestamp("ns", "UTC"))
    table = pa.table({"id": [1, 2], "ts": times, "took": pa.array([1500, 1], pa.duration("ns"))})
    assert run(table, batched(lambda batch: function(batch))).equals(table)


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_date_does_not_cut_the_times_after_it(form):
    times = [date(2031, 3, 1), datetime(2031, 3, 1, 12, 30)]
    with pytest.raises(tfrebuild.DataError, match="'t' is a datetime here, and a date before"):
        run(pa.table({"id": [1, 2]}), batched(lambda batch: form({"id": [1, 2], "t": times})))


def test_a_tensor_is_a_column():
    torch = pytest.importorskip("torch")
    written = run(pa.table({"id": [1, 2]}), batched(lambda batch: {"id": batch["id"], "e": torch.eye(2)}))
    assert written["e"].to_pylist() == [[1, 0], [0, 1]]


def test_files_that_differ_in_their_time_zone_keep_their_types():
    Path("in").mkdir()
    for number, zone in enumerate(["America/New_York", "UTC"]):
        table = pa.table({"ts": pa.array([number], pa.timestamp("us", zone)), "price": [9.99]})
        pq.write_table(table, f"in/{number}.parquet")
    assert run("in").equals(pa.table({"ts": pa.array([0, 1], pa.timestamp("us", "UTC")), "price": [9.99] * 2}))


@pytest.mark.parametrize(
    ("column", "written"),
    [
        (np.ma.masked_equal([5, -9], -9), [5, None]),
        (["a", float("nan")], ["a", None]),
    ],
)
def test_masks_and_missing_texts_become_nulls(column, written):
    table = run(pa.table({"id": [1, 2]}), batched(lambda batch: {"id": batch["id"], "x": column}))
    assert table["x"].to_pylist() == written


@pytest.mark.parametrize("column", [pd.Series([0, 10]).sort_values(ascending=False), pd.DataFrame({"a": [1, 2]})])
def test_a_series_in_another_order_or_a_frame_is_no_column(column):
    with pytest.raises(tfrebuild.DataError, match=r"different indexes|is no list"):
        run(pa.table({"id": [1, 2]}), batched(lambda batch: {"id": pd.Series([1, 2]), "x": column}))


def test_tensors_may_be_ragged_and_may_not_need_gradients():
    torch = pytest.importorskip("torch")
    table = pa.table({"id": [1, 2]})
    with pytest.raises(tfrebuild.DataError, match="detach"):
        run(table, batched(lambda batch: {"id": batch["id"], "e": torch.ones(2, requires_grad=True)}))
    written = run(table, batched(lambda batch: {"id": batch["id"], "e": [torch.arange(1), torch.arange(2)]}))
    assert written["e"].to_pylist() == [[0], [0, 1]]


def test_a_mask_inside_a_list_is_not_lost():
    column = np.ma.masked_equal([[5, 6], [-9, 7]], -9)
    written = run(pa.table({"id": [1, 2]}), batched(lambda batch: {"id": batch["id"], "x": column}))
    assert written["x"].to_pylist() == [[5, 6], [None, 7]]


@pytest.mark.parametrize("function", [pa.RecordBatch.to_pydict, pa.RecordBatch.to_pandas])
def test_decimals_keep_their_precision_through_python(function):
    table = pa.table({"id": [1, 2], "price": pa.array([Decimal("1.10"), None], pa.decimal128(20, 2))})
    assert run(table, batched(lambda batch: function(batch))).equals(table)
