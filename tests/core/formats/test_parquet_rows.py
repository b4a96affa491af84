"""From Parquet to Parquet the schema stays, judged by pyarrow and `datasets`."""

import datetime
import os
import random
import uuid
from collections import Counter
from decimal import Decimal
from pathlib import Path

import apache_beam as beam
import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from judges import assert_accounted, column, data_files, image, load_dataset

import tfrebuild
from tfrebuild.transforms import FilterRecords, ReadTFRecords, WriteShards

ROWS = 120
POINT = pa.struct([("x", pa.float64()), ("tag", pa.dictionary(pa.int32(), pa.string()))])
VALUES = {
    **{
        str(kind): (kind, lambda n: n)
        for kind in (pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32())
    },
    "uint64": (pa.uint64(), lambda n: 2**64 - 1 - n),
    "bool": (pa.bool_(), lambda n: n % 2 == 0),
    "half": (pa.float16(), lambda n: np.float16(n / 4)),
    "float": (pa.float32(), lambda n: n / 4),
    "double": (pa.float64(), lambda n: n / 10),
    "decimal": (pa.decimal128(20, 3), lambda n: Decimal(n) / 1000),
    "wide": (pa.decimal256(50, 1), lambda n: Decimal(10**25 + n)),
    "date": (pa.date32(), lambda n: datetime.date(9999, 1, 1 + n % 28)),
    "time": (pa.time64("us"), lambda n: n),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), lambda n: n),
    "nanos": (pa.timestamp("ns"), lambda n: n * 1000),
    "span": (pa.duration("s"), lambda n: n),
    "text": (pa.string(), str),
    "long text": (pa.large_string(), str),
    "view": (pa.string_view(), lambda n: f"a text that is too long to be inlined {n}"),
    "bytes": (pa.large_binary(), lambda n: bytes([n])),
    "fixed": (pa.binary(2), lambda n: bytes([n, 0])),
    "uuid": (pa.uuid(), lambda n: uuid.UUID(int=n).bytes),
    "json": (pa.json_(), str),
    "nothing": (pa.null(), lambda n: None),
    "category": (pa.dictionary(pa.int8(), pa.string(), ordered=True), lambda n: "abc"[n % 3]),
    "holes": (pa.list_(pa.int32()), lambda n: [n, None][: n % 3]),
    "deep": (pa.large_list(pa.list_(pa.list_(pa.string()))), lambda n: [[["a", None], []], None]),
    "point": (POINT, lambda n: {"x": n / 10, "tag": None if n % 4 else f"t{n}"}),
    "points": (pa.list_(POINT), lambda n: [{"x": 0.1, "tag": "a"}, None]),
    "map": (pa.map_(pa.string(), pa.float64()), lambda n: [("k", n / 3), ("l", None)]),
}


def every_type():
    columns = {
        name: pa.array([None if n % 7 == 3 else make(n) for n in range(ROWS)], kind)
        for name, (kind, make) in VALUES.items()
    }
    columns["pair"] = pa.array([[n, 1] for n in range(ROWS)], pa.list_(pa.int16(), 2))
    columns["tensor"] = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(ROWS * 4.0).reshape(ROWS, 2, 2))
    table = pa.table(columns | {"label": pa.array([int(n % 6 == 0) for n in range(ROWS)], pa.int8())})
    return table.add_column(
        0, pa.field("id", pa.int32(), nullable=False), pa.array(range(ROWS), pa.int32())
    ).replace_schema_metadata({"k": "v"})


def save(table, name="a", **options):
    os.makedirs("in", exist_ok=True)
    pq.write_table(table, f"in/{name}.parquet", **options)


def run(**config):
    output = {"path": "out", "format": "parquet", "shuffle": False} | config.pop("output", {})
    manifest = tfrebuild.rebuild({"input": "in", "output": output} | config, overwrite=True)
    assert_accounted(manifest)
    return manifest


def written(folder="out/data"):
    return pa.concat_tables(pq.read_table(path) for path in sorted(Path(folder).iterdir()))


def test_every_type_comes_back_however_the_work_is_cut(tune):
    save(every_type()[:50], row_group_size=10)
    save(every_type()[50:], "b")
    before = written("in")
    job = {
        "filter": "`point/x` >= 0.3 and decimal < 0.11",
        "dedupe": True,
        "resample": {"key": "label", "balance": "equal"},
    }
    job["output"] = {"shards": 2, "shuffle": True, "rejects": True}
    manifest, after = run(**job), written()
    assert after.schema.equals(before.schema, check_metadata=True)
    by_id = {row["id"]: row for row in before.to_pylist()}
    assert all(row == by_id[row["id"]] for row in after.to_pylist())
    assert Counter(after["label"].to_pylist()) == {0: 46, 1: 45} and min(after["id"].to_pylist()) >= 4
    assert written("out/rejects/filter").to_pylist() == [by_id[n] for n in (0, 1, 2, *range(110, 120)) if n % 7 != 3]
    expected = data_files("out")
    tune(unit_bytes=60_000, bucket_records=7, fan_out=4)
    assert (run(**job), data_files("out")) == (manifest, expected)


def test_a_seed_picks_the_rows_that_it_picks_for_records():
    save(
        pa.table(
            {"id": pa.array(range(300), pa.int32()), "label": pa.array([n * n % 5 for n in range(300)], pa.int8())}
        )
    )
    job = {
        "split": {"fractions": {"train": 0.8, "test": 0.2}},
        "resample": {"key": "label", "balance": "equal"},
        "seed": 5,
    }
    tfrebuild.rebuild({"input": "in", "output": "records"} | job)
    run(**job, output={"shuffle": None})
    assert pq.read_table(next(Path("out/data").glob("train*")))["id"].to_pylist() == column("records", "id")
    assert [record["id"] for record in tfrebuild.records("out", split="test")] == column("records", "id", "test")


def test_rules_see_float64_and_dedupe_sees_every_digit():
    save(pa.table({"x": [0.1, 0.1 + 1e-12, 0.1, 0.3], "holes": [[None], [None], [None], []]}))
    run(dedupe=True, filter=lambda x: x != 0.3)
    assert written()["x"].to_pylist() == [0.1, 0.1 + 1e-12]
    run(filter="x > 0.1")
    assert written()["x"].to_pylist() == [0.1 + 1e-12, 0.3]


def test_a_hugging_face_image_dataset():
    import datasets

    features = datasets.Features(
        {"id": datasets.Value("int32"), "image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    )
    rows = {
        "id": range(20),
        "image": [{"bytes": image(n), "path": f"{n}.jpg"} for n in range(20)],
        "label": [int(n < 4) for n in range(20)],
    }
    datasets.Dataset.from_dict(rows, features).to_parquet("in/a.parquet")
    run(filter="id > 0", resample={"key": "label", "balance": "equal", "size": 10})
    loaded = load_dataset("out", split="train")
    assert loaded.features == features and Counter(loaded["label"]) == {0: 5, 1: 5}
    assert all(row["image"] == rows["image"][row["id"]] for row in written().to_pylist())
    run(columns={"rename": {"label": "kind"}, "drop": ["id"]}, derive={"odd": "id % 2"})
    assert dict(datasets.Features.from_arrow_schema(written().schema)) == {
        "image": features["image"],
        "kind": features["label"],
        "odd": datasets.Value("int64"),
    }


def test_only_what_the_config_edits_changes():
    point = pa.array([{"x": 1, "y": 2.5}] * 2, pa.struct([("x", pa.int8()), ("y", pa.float64())]))
    save(pa.table({"a": pa.array([1, 2], pa.int16()), "b": [0.1, 0.2], "c": [0.1, 0.2], "p": point, "q": point}))
    run(
        derive={"a": "a * 2", "new": "`q/x` + 1"},
        schema={"features": {"b": {"as": "float32"}}},
        columns={"drop": ["p/y"]},
        resample={"weight": 0.5, "write_weight": "w"},
    )
    types = {
        "a": pa.int64(),
        "b": pa.float32(),
        "c": pa.float64(),
        "p": pa.struct([("x", pa.int8())]),
        "q": point.type,
        "new": pa.int64(),
        "w": pa.float32(),
    }
    assert written().schema == pa.schema(types)
    assert written().to_pylist()[1] == {
        "a": 4,
        "b": np.float32(0.2),
        "c": 0.2,
        "p": {"x": 1},
        "q": {"x": 1, "y": 2.5},
        "new": 2,
        "w": 0.5,
    }
    with pytest.raises(tfrebuild.ConfigError, match="no record has a feature 'z'"):
        run(columns={"keep": ["a", "z"]})


def test_files_that_differ_in_type():
    save(pa.table({"n": pa.array([1], pa.int32()), "x": [1], "s": pa.array([None], pa.float64())}))
    save(pa.table({"n": [2**40], "x": [0.1], "s": ["text"], "late": [True]}), "b")
    with pytest.raises(tfrebuild.DataError, match=r"'x' has conflicting types: double, int64"):
        run()
    run(schema={"on_conflict": "widen"})
    assert written().to_pydict() == {"n": [1, 2**40], "x": [1.0, 0.1], "s": [None, "text"], "late": [None, True]}
    save(pa.table({"n": [True]}), "c")
    assert "types of features" in run(columns={"keep": ["n"]})["warnings"][0]
    assert written()["n"].to_pylist() == [1, 2**40, 1]


def test_int96_dates_never_wrap_around():
    far = pa.array([datetime.datetime(9999, 12, 31)], pa.timestamp("us"))
    save(pa.table({"t": far}), use_deprecated_int96_timestamps=True, store_schema=False)
    with pytest.raises(tfrebuild.DataError, match="unit: us"):
        run()
    run(schema={"features": {"t": {"unit": "us"}}})
    assert written()["t"].chunk(0) == far


def test_damage_in_a_column_that_no_rule_reads():
    save(
        pa.table({"id": range(100), "blob": [os.urandom(100) for _ in range(100)]}),
        row_group_size=50,
        write_page_checksum=True,
    )
    data = bytearray(Path("in/a.parquet").read_bytes())
    data[2000] ^= 1
    Path("in/a.parquet").write_bytes(data)
    with pytest.raises(tfrebuild.DataError, match="corrupt"):
        run(filter="id >= 0")
    assert run(input={"files": "in", "on_damage": "skip"}, filter="id >= 0")["dropped"]["damaged"] == 50
    assert written()["id"].to_pylist() == list(range(50, 100))


def test_the_public_transforms_give_the_same_files():
    save(pa.table({"n": pa.array(range(50), pa.int8()), "t": pa.array(range(50), pa.timestamp("ms")), "x": [0.1] * 50}))
    schema = {"features": {"x": {"as": "float32"}}}
    run(schema=schema, filter="n > 4", output={"shuffle": None})
    with beam.Pipeline(FnApiRunner()) as p:
        p | ReadTFRecords("in", schema=schema) | FilterRecords("n > 4") | WriteShards("hand", format="parquet")
    assert data_files("hand") == data_files("out") and written().schema.types[:2] == [pa.int8(), pa.timestamp("ms")]


def sizes(indexes, categories):
    return pa.table({"size": pa.DictionaryArray.from_arrays(pa.array(indexes, pa.int8()), categories, ordered=True)})


@pytest.mark.parametrize("steps", [[], [{"map": {"python": "copy:copy"}}]])
def test_ordered_categories_keep_their_order(steps):
    save(sizes([1, 0] * 500, ["M", "XL"]), "a")
    save(sizes([3, 2, 1, 0], ["S", "M", "L", "XL"]), "b")
    run(steps=steps)
    assert {tuple(chunk.dictionary.to_pylist()) for chunk in written()["size"].chunks} == {("S", "M", "L", "XL")}
    save(sizes([0, 1], ["L", "S"]), "c")
    assert "different orders" in run(steps=steps)["warnings"][0]
    assert written()["size"].type == pa.string()


def test_views_with_nulls():
    save(table := pa.table({"s": pa.array(["a", None, "b"], pa.string_view())}))
    run()
    assert Counter(written()["s"].to_pylist()) == Counter(table["s"].to_pylist())
    assert [record["s"] for record in tfrebuild.records("in")] == ["a", None, "b"]


def random_array(rng, rows, depth, may_be_null=True):
    """Of any of the plain types above, inside structs, lists and maps."""
    nulls = [may_be_null and rng.random() < 0.25 for _ in range(rows)]
    if not depth:
        kind, make = rng.choice([pair for pair in VALUES.values() if not pa.types.is_nested(pair[0])])
        return pa.array([None if is_null else make(rng.randrange(ROWS)) for is_null in nulls], kind)
    mask = pa.array(nulls, pa.bool_())
    shape = rng.choice(["struct", "list", "map"])
    if shape == "struct":
        names = rng.sample(["a", "b c", "\u00e9"], rng.randint(1, 3))
        return pa.StructArray.from_arrays([random_array(rng, rows, depth - 1) for _ in names], names, mask=mask)
    offsets = np.cumsum([0, *(0 if is_null else rng.randrange(3) for is_null in nulls)], dtype=np.int32)
    items = random_array(rng, offsets[-1], depth - 1)
    if shape == "list":
        return pa.ListArray.from_arrays(offsets, items, mask=mask)
    return pa.MapArray.from_arrays(offsets, pa.array(map(str, range(offsets[-1])), pa.string()), items, mask=mask)


@pytest.mark.parametrize(
    "steps",
    [
        [{"filter": "id >= 0"}, {"derive": {"next": "id + 1"}}],
        [{"explode": "xs"}],
        [{"map": lambda record: record | {"new": 1}}],
        [{"map": {"python": lambda batch: batch, "batched": True}}],
        [{"map": {"python": lambda batch: batch, "batched": True, "batch_size": 3}}],
        [{"columns": {"rename": {"xs": "ys"}}}, {"dedupe": True}],
    ],
)
def test_random_columns_pass_the_steps_that_do_not_touch_them(steps):
    rng = random.Random(1)
    columns = {f"plain{n}": random_array(rng, 8, 0) for n in range(8)}
    columns |= {f"nested{n}": pa.StructArray.from_arrays([random_array(rng, 8, n % 4)], ["x"]) for n in range(24)}
    # pyarrow writes no list of views.
    tops = [random_array(rng, 8, 1 + n % 3) for n in range(150)]
    columns |= {f"top{n}": each for n, each in enumerate(tops) if "view" not in str(each.type)}
    save(pa.table(columns | {"id": range(8), "xs": [[1]] * 8}))
    run(steps=steps)
    before, after = written("in").select(columns), written().select(columns)
    assert (after.schema, after.to_pylist()) == (before.schema, before.to_pylist())


def ordered_dictionaries(array):
    if pa.types.is_dictionary(array.type):
        return [array.dictionary.to_pylist()] if array.type.ordered else []
    if pa.types.is_struct(array.type):
        return [found for child in array.flatten() for found in ordered_dictionaries(child)]
    return ordered_dictionaries(array.values) if hasattr(array, "values") else []


@pytest.mark.parametrize(
    ("steps", "least"),
    [
        ([], 5),
        ([{"filter": "id > 0"}, {"columns": {"rename": {"top": "a", "struct": "b", "list": "c"}}}], 5),
        ([{"map": {"python": lambda record: record}}], 5),
        ([{"map": {"python": lambda record: record}}, {"columns": {"rename": {"top": "a", "list": "c"}}}], 0),
        ([{"columns": {"rename": {"top": "a", "list": "c"}}}, {"map": {"python": lambda record: record}}], 0),
        ([{"derive": {"a": "top", "b": "struct"}}, {"explode": "list"}], 0),
        ([{"group": {"by": "id"}}], 0),
    ],
)
def test_ordered_categories_keep_their_order_at_any_depth(steps, least):
    order = ["low", "mid", "high", "unused"]
    values = pa.DictionaryArray.from_arrays(pa.array([2, 0, 1, 2], pa.int8()), order, ordered=True)
    struct = pa.StructArray.from_arrays([values, pa.array(range(4))], ["level", "n"])
    offsets = pa.array([0, 1, 2, 3, 4], pa.int32())
    columns = {"id": range(4), "top": values, "struct": struct, "list": pa.ListArray.from_arrays(offsets, values)}
    columns["structs"] = pa.ListArray.from_arrays(offsets, struct)
    columns["map"] = pa.MapArray.from_arrays(offsets, pa.array(list("abcd")), values)
    pq.write_table(pa.table(columns), "t.parquet")
    output = {"path": "out", "format": "parquet", "shards": 2, "shuffle": False}
    tfrebuild.rebuild({"input": "t.parquet", "steps": steps, "output": output})
    for shard in Path("out/data").iterdir():
        found = [each for column in pq.read_table(shard).columns for each in ordered_dictionaries(column.chunk(0))]
        assert found == [order] * max(least, len(found))
    if not steps:
        assert pq.read_table("out/data").to_pylist() == pq.read_table("t.parquet").to_pylist()


def random_turn(draw):
    choices = {
        "content": [None, "hi"],
        "tags": [[], ["a"], [None, None], None],
        "tool": [None, {"name": "s"}, {"n": None}],
        "at": [1],
    }
    return {name: draw.choice(values) for name, values in choices.items() if draw.random() < 0.6} | {"role": "user"}


@pytest.mark.parametrize("steps", [[], [{"map": lambda record: record}]])
@pytest.mark.parametrize("seed", range(8))
def test_a_field_that_only_one_file_has_stays_beside_fields_of_nulls(seed, steps):
    """Each file has the types that pyarrow infers from its one row."""
    draw = random.Random(seed)
    rows = [{"turn": random_turn(draw), "turns": [random_turn(draw)] * 2} for _ in range(3)]
    for number, row in enumerate(rows):
        save(pa.Table.from_pylist([row]), number)
    run(**{"steps": steps} if steps else {})
    assert written().to_pylist() == pa.Table.from_pylist(rows).to_pylist()


@pytest.mark.parametrize("steps", [[], [{"map": lambda record: record}], [{"explode": "xs"}]])
def test_uuids_go_to_json_as_text(steps):
    ids = [uuid.UUID(int=1), None, uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")]
    column = pa.array([each and each.bytes for each in ids], pa.uuid())
    nested = pa.StructArray.from_arrays([column], ["id"])
    save(pa.table({"id": column, "user": nested, "xs": [[1]] * 3}))
    run(output={"format": "jsonl"}, **{"steps": steps} if steps else {})
    loaded = load_dataset("out")["train"]
    assert list(loaded["id"]) == [user["id"] for user in loaded["user"]] == [each and str(each) for each in ids]


IDENTITY = {"map": lambda record: record}
ID = uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")


def struct_of(**fields):
    return pa.table({"s": pa.StructArray.from_arrays(list(fields.values()), list(fields))})


@pytest.mark.parametrize("step", [IDENTITY, {"map": {"python": lambda batch: batch, "batched": True}}])
def test_integers_beside_booleans_stay_integers_for_a_function(step):
    save(pa.table({"n": [True, False]}))
    save(pa.table({"n": [2, 7]}), "b")
    run(steps=[step])
    assert written() == pa.table({"n": [1, 0, 2, 7]})


def test_a_uuid_is_compared_with_text_only_as_text():
    save(pa.table({"u": pa.array([ID.bytes, bytes(16)], pa.uuid())}))
    with pytest.raises(tfrebuild.ConfigError, match=r"bytes of UUIDs.*as: text"):
        run(filter=f'u == "{ID}"')
    run(filter=f'u == "{ID}"', schema={"features": {"u": {"as": "text"}}})
    assert written() == pa.table({"u": [str(ID)]})


@pytest.mark.parametrize("step", [IDENTITY, {"explode": "ids"}])
def test_uuids_keep_their_type_under_a_new_name_and_out_of_a_list(step):
    ids = pa.array([ID.bytes], pa.uuid())
    save(pa.table({"u": ids, "ids": pa.ListArray.from_arrays([0, 1], ids)}))
    run(steps=[step, {"columns": {"rename": {"u": "w"}}}])
    assert written().to_pylist() == [{"w": ID, "ids": [ID] if step is IDENTITY else ID}]


def test_fields_keep_their_extension_types_beside_one_that_only_some_files_have():
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3), "f4"))
    fields = {"t": tensor, "j": pa.array(["{}"], pa.json_()), "u": pa.array([ID.bytes], pa.uuid())}
    save(struct_of(**fields))
    save(struct_of(**fields, n=pa.array([1])), "b")
    run()
    assert written().schema == pq.read_schema("in/b.parquet")


def test_tensors_of_two_shapes_are_not_flattened():
    for shape in (2, 3), (3, 2):
        save(pa.table({"t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, *shape), "f4"))}), shape[0])
    run()
    assert [np.shape(each) for each in written()["t"].to_pylist()] == [(2, 3), (3, 2)]


@pytest.mark.parametrize("config", [{}, {"steps": [IDENTITY]}])
@pytest.mark.parametrize("other", [None, {"a": 1, "b": 2}])
def test_a_struct_with_required_fields_may_be_null_or_lack_one(other, config):
    def required(*names):
        return pa.struct(pa.field(name, pa.int64(), nullable=False) for name in names)

    save(pa.table({"id": [0, 1], "s": pa.array([{"a": 2}, None], required("a"))}))
    save(pa.table({"id": [2]} | ({"s": pa.array([other], required("a", "b"))} if other else {})), "b")
    run(**config)
    assert written()["s"].to_pylist() == [{"a": 2, "b": None} if other else {"a": 2}, None, other]


def test_class_names_stay_in_a_struct_that_gains_a_field_in_a_later_file():
    classes = datasets.ClassLabel(names=["cat", "dog"])
    for name, more in ("a", {}), ("b", {"n": 5}):
        fields = {"c": classes} | dict.fromkeys(more, datasets.Value("int64"))
        rows = {"o": [{"c": 1} | more], "os": [[{"c": 0} | more]]}
        save(datasets.Dataset.from_dict(rows, datasets.Features({"o": fields, "os": [fields]})).data.table, name)
    run()
    assert load_dataset("out")["train"].features == datasets.Features({"o": fields, "os": [fields]})


def test_a_float64_stays_one_where_only_new_columns_are_left():
    pq.write_table(pa.table({"x": [0.1, 0.2]}), "in.parquet")
    output = {"path": "out", "format": "parquet", "shuffle": False}
    tfrebuild.rebuild({"input": "in.parquet", "derive": {"y": "x * 2"}, "columns": {"drop": ["x"]}, "output": output})
    assert pq.read_table("out/data").to_pydict() == {"y": [0.2, 0.4]}
