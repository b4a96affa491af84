import datetime
import decimal
import json
import os
from pathlib import Path

import datasets
import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from generated import datasets as generated_datasets
from hypothesis import assume, given, settings
from judges import (
    KINDLESS,
    comparable,
    counts,
    example,
    image,
    load_dataset,
    read_split,
    sequence_example,
    sound,
    write,
)
from PIL import Image

import tfrebuild
from tfrebuild.core.formats.parquet.writer import ParquetEncoder


def convert(source, to, file_format="tfrecord", **sections):
    config = {"input": source, "output": {"path": to, "format": file_format, "shuffle": False}} | sections
    return tfrebuild.rebuild(config, overwrite=True)


@settings(max_examples=60)
@given(generated_datasets())
def test_there_and_back(records):
    assume(any(record.context.feature or record.feature_lists.feature_list for record in records))
    payloads = write("a", [record.SerializeToString() for record in records])
    convert("a", "parquet", "parquet")
    convert("parquet", "back")
    assert list(map(comparable, read_split("back"))) == list(map(comparable, payloads))


def test_four_readers_agree():
    rows = [
        {
            "a/b.c": -(2**63),
            "f": 0.5,
            "ints": [1, 2],
            "raw": b"\xff\0",
            "text": "é",
            "words": ["a", ""],
            "steps": [[1.0], [2.0, 3.0]],
        },
        {"a/b.c": 2**63 - 1, "f": None, "ints": [], "raw": b"text", "text": None, "words": None, "steps": None},
    ]
    for split in ("train", "test"):
        write(
            f"in/{split}",
            [sequence_example(row | {"steps": None, "never": KINDLESS}, {"steps": row["steps"]}) for row in rows],
        )
    convert("in", "out", "parquet")
    path, rows = "out/data/train-00000-of-00001.parquet", [row | {"never": None} for row in rows]
    assert pq.read_table(path).to_pylist() == rows
    assert pq.read_schema(path).equals(pq.read_schema(path.replace("train", "test")), check_metadata=True)
    assert pa.Table.from_pandas(pd.read_parquet(path, dtype_backend="pyarrow")).to_pylist() == rows
    result = duckdb.connect().execute("select * from read_parquet(?)", [path])
    assert [dict(zip([d[0] for d in result.description], row, strict=True)) for row in result.fetchall()] == rows
    assert {split: list(part) for split, part in load_dataset("out").items()} == {"train": rows, "test": rows}
    assert list(load_dataset("out", streaming=True)["test"]) == rows


def test_media_columns_are_typed_and_never_reencoded():
    records = write(
        "a",
        [example(photo=image(n), frames=[image(kind="PNG")] * 2, clip=sound(), odd=b"BM" + bytes(9)) for n in range(3)],
    )
    convert("a", "out", "parquet", schema={"features": {"odd": {"as": "image"}}})
    dataset = load_dataset("out")["train"]
    assert isinstance(dataset.features["clip"], datasets.Audio) and isinstance(dataset.features["odd"], datasets.Image)
    row = dataset.select_columns(["photo", "frames"])[0]
    assert isinstance(row["photo"], Image.Image) and row["frames"][1].size == (24, 16)
    file = pq.ParquetFile("out/data/train-00000-of-00001.parquet")
    assert file.read()["photo"][2].as_py() == {"bytes": image(2), "path": None}
    assert json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]["photo"] == {"_type": "Image"}
    for chunk in file.metadata.row_group(0).to_dict()["columns"]:
        assert (chunk["compression"], chunk["has_dictionary_page"], chunk["is_stats_set"]) == (
            "UNCOMPRESSED",
            False,
            False,
        )
    convert("out", "back")
    assert list(map(comparable, read_split("back"))) == list(map(comparable, records))


def test_numbers_inside_bytes_there_and_back():
    def tensor(array):
        return tf.io.serialize_tensor(array).numpy()

    rows = [
        {
            "raw": np.float32([n, 0.5]).tobytes(),
            "grid": np.full(2 * n, 7, np.uint8).tobytes(),
            "tensor": tensor(np.ones((n, 3))),
            "scalar": tensor(True),
            "boxes": [1.0] * 4 * (n + 1),
        }
        for n in range(3)
    ]
    records = write("a", [sequence_example(row, {"steps": [np.float16([1, 2]).tobytes()] * 2}) for row in rows])
    said = {
        "raw": {"as": "float32"},
        "grid": {"as": "uint8", "shape": [None, 2]},
        "tensor": {"as": "tensor"},
        "scalar": {"as": "tensor"},
    }
    convert(
        "a", "out", "parquet", schema={"features": said | {"steps": {"as": "float16"}, "boxes": {"shape": [None, 4]}}}
    )
    expected = {
        "raw": [1, 0.5],
        "grid": [[7, 7]],
        "tensor": [[1, 1, 1]],
        "scalar": True,
        "steps": [[1, 2]] * 2,
        "boxes": [[1] * 4] * 2,
    }
    assert load_dataset("out")["train"][1] == expected
    convert("out/data", "again", "parquet")
    assert pq.read_table("again/data").to_pylist()[1] == expected
    convert("again", "back")
    assert list(map(comparable, read_split("back"))) == list(map(comparable, records))


@pytest.mark.parametrize(
    ("content", "said"), [(b"abc", "float32"), (b"\xff", "text"), (b"abc", "tensor"), (5, "image")]
)
def test_a_declaration_that_does_not_fit(content, said):
    write("a", [example(x=content)])
    with pytest.raises(tfrebuild.DataError, match="declar"):
        convert("a", "out", "parquet", schema={"features": {"x": {"as": said}}})


def test_row_groups_are_bounded_and_read_by_several_workers(monkeypatch, tune):
    monkeypatch.setattr(ParquetEncoder, "batch_bytes", 10_000)
    records = write("a", [example(id=n, blob=os.urandom(30_000 if n == 50 else 1000)) for n in range(100)])
    convert("a", "out", "parquet")
    metadata = pq.read_metadata("out/data/train-00000-of-00001.parquet")
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    assert (min(sizes), max(sizes), sum(sizes)) == (1, 9, 100)
    tune(unit_bytes=30_000)
    convert("out", "back")
    assert list(map(comparable, read_split("back"))) == list(map(comparable, records))


def test_foreign_types():
    day = datetime.datetime(1970, 1, 2)
    table = pa.table(
        {
            "flag": [True, None],
            "small": pa.array([1, 2], pa.uint8()),
            "half": pa.array([0.5, None], pa.float64()),
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "big": pa.array(["x", None], pa.large_string()),
            "time": pa.array([day, None], pa.timestamp("ms")),
            "pair": pa.array([[1, 2], [3, 4]], pa.list_(pa.int32(), 2)),
            "meta": [{"w": 3, "tags": ["t"]}, None],
            "objects": [[{"x": 1}, {"x": 2}], []],
            "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
            "nested": [[[1], [2, 3]], None],
            "image": [{"bytes": b"\xff", "path": None}, None],
        }
    )
    pq.write_table(table, "a.parquet")
    convert("a.parquet", "out")
    first = {
        "flag": 1,
        "small": 1,
        "half": 0.5,
        "kind": "a",
        "big": "x",
        "time": 86_400_000,
        "pair": [1, 2],
        "meta/w": 3,
        "meta/tags": "t",
    }
    first |= {"objects/x": [1, 2], "map/key": "k", "map/value": 1, "image": b"\xff"}
    expected = [
        sequence_example(first, {"nested": [[1], [2, 3]]}),
        example({"small": 2, "kind": "b", "pair": [3, 4], "objects/x": []}),
    ]
    assert list(map(comparable, read_split("out"))) == list(map(comparable, expected))


@pytest.mark.parametrize(
    ("values", "accepting", "stored"),
    [
        (pa.array([0.5, 0.1]), "float32", 0.1),
        (pa.array([1, 2**64 - 1], pa.uint64()), "int64", -1),
        (pa.array([[1], [2, None]]), "float32", [2.0, float("nan")]),
        (pa.array([["a"], ["b", None]]), "text", ["b", ""]),
        (pa.array([None, decimal.Decimal("1.50")]), "float32", 1.5),
    ],
)
def test_a_lossy_mapping_names_the_column_and_what_accepts_it(cli, values, accepting, stored):
    pq.write_table(pa.table({"id": [0, 1], "x": values}), "a.parquet")
    error = cli("convert", "a.parquet", "--to", "out", status=1).err
    assert all(part in error for part in ("record 1", "'x'", f"as: {accepting}"))
    assert cli("inspect", "a.parquet", "--json").json["records"] == 2
    cli("convert", "a.parquet", "--to", "out", "--set", f"schema.features.x.as={accepting}")
    assert comparable(read_split("out")[1]) == comparable(example(id=1, x=stored))
    cli("convert", "a.parquet", "--to", "dropped", "--set", "columns.drop=[x]")
    assert comparable(read_split("dropped")[1]) == comparable(example(id=1))


def test_exports_of_pandas_spark_and_hugging_face():
    frame = pd.DataFrame({"label": [0] * 9 + [1], "text": list("abcdefghij")})
    frame.to_parquet("spark", partition_cols=["label"])
    Path("spark/_SUCCESS").touch()
    convert("spark", "out", resample={"key": "label", "balance": "equal"})
    assert counts("out", "label") == {0: 5, 1: 5}
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["a", "b"])})
    datasets.Dataset.from_dict(
        {"image": [{"bytes": image(kind="BMP"), "path": None}], "label": [1]}, features
    ).to_parquet("hub/test-0.parquet")
    convert("hub", "again", "parquet")
    assert load_dataset("again")["test"][0]["image"].format == "BMP"


def test_the_card_names_the_files_and_the_classes():
    write("a", [example(label=n % 2) for n in range(10)])
    output = {"path": "out", "format": "parquet", "name": "part [{split}] {shard}.parquet", "shards": 2}
    tfrebuild.rebuild({"input": "a", "split": {"folds": 2, "stratify": "label"}, "output": output})
    assert load_dataset("out").num_rows == {"fold0": 5, "fold1": 5}
    assert "## Classes in fold0" in Path("out/README.md").read_text()


def test_damaged_parquet_is_reported(cli):
    write("a", [example(id=n, blob=image(n)) for n in range(20)])
    convert("a", "out", "parquet")
    data = Path("out/data/train-00000-of-00001.parquet").read_bytes()
    for damaged in (data[:-9], data[:2000] + b"\0\1" + data[2002:]):
        Path("b.parquet").write_bytes(damaged)
        assert "corrupt or truncated" in cli("verify", "b.parquet", "--json", status=1).json["damage"][0]["cause"]
        cli("convert", "b.parquet", "--to", "back", status=1)


def test_whole_record_dedupe_never_sees_a_stand_in_for_a_dropped_column():
    pq.write_table(pa.table({"n": [0, 0], "f": [0.1, 0.2]}), "a.parquet")
    config = {"input": "a.parquet", "dedupe": True, "columns": {"drop": ["f"]}, "output": "out"}
    with pytest.raises(tfrebuild.DataError, match="'f' is float64"):
        tfrebuild.rebuild(config)
    assert tfrebuild.rebuild(config | {"schema": {"features": {"f": {"as": "float32"}}}})["dropped"]["duplicate"] == 0


def test_columns_that_would_share_a_name():
    pq.write_table(pa.table({"a": [{"b": 1}], "a/b": [2]}), "a.parquet")
    with pytest.raises(tfrebuild.DataError, match="both be the feature 'a/b'"):
        tfrebuild.rebuild({"input": "a.parquet", "output": "out"})


def test_float64_columns_are_all_named_and_init_accepts_them(cli):
    pq.write_table(pa.table({"a": [0.1], "b c": [[0.2]]}), "a.parquet")
    assert "need a decision: b c" in cli("convert", "a.parquet", "--to", "out", status=1).err
    Path("c.yaml").write_text(cli("init", "a.parquet").out)
    assert cli("plan", "c.yaml", "--json").json["read"] == 1


def test_sparse_columns_keep_their_rows_in_few_row_groups():
    cells = [{f"n{(row * 7 + at) % 1200}": row for at in range(2)} for row in range(15_000)]
    write("in", [example(**row) for row in cells])
    tfrebuild.rebuild({"input": "in", "output": {"path": "out", "format": "parquet", "shuffle": False, "shards": 1}})
    file = pq.ParquetFile(next(Path("out/data").iterdir()))
    assert file.num_row_groups == 2
    for name, column in zip(names := ["n0", "n601", "n1199"], file.read(names).columns, strict=True):
        assert column.to_pylist() == [row.get(name) for row in cells]
