"""Whatever `columns` steps do, the output is that of an input which had those columns under those names."""

import json
import random
from datetime import datetime
from pathlib import Path

import apache_beam as beam
import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from datasets import ClassLabel, List, Value
from judges import image

import tfrebuild
from tfrebuild.transforms import Columns, FromRows, ToRows

DAY = datetime(2020, 1, 1)
KINDS = {
    "narrow": (Value("int8"), [1, 2]),
    "text": (Value("string"), ["a", "b"]),
    "time": (Value("timestamp[ms]"), [DAY, DAY]),
    "class": (ClassLabel(names=["x", "y"]), [0, 1]),
    "list": (List(Value("int32")), [[1, 2], [3]]),
    "null": (Value("int32"), [None, None]),
    "struct": ({"c": ClassLabel(names=["p", "q"]), "t": Value("timestamp[ms]")}, [{"c": 0, "t": DAY}] * 2),
    "other struct": ({"c": ClassLabel(names=["u", "v"]), "t": Value("timestamp[ns]")}, [{"c": 1, "t": DAY}] * 2),
    "structs": (List({"c": ClassLabel(names=["m", "n"])}), [[{"c": 0}, {"c": 1}], [{"c": 1}]]),
    "image": (datasets.Image(), [{"bytes": image(1), "path": "1.jpg"}] * 2),
    "other image": (datasets.Image(mode="L"), [{"bytes": image(2), "path": "2.jpg"}] * 2),
}
FILTER = {"filter": "id >= 0"}
MAP = {"map": lambda record: record}
BATCHED = {"map": {"python": lambda batch: batch, "batched": True}}


def written(kinds, steps, output_format):
    features = datasets.Features({"id": Value("int64")} | {name: KINDS[kind][0] for name, kind in kinds.items()})
    columns = {"id": [0, 1]} | {name: KINDS[kind][1] for name, kind in kinds.items()}
    datasets.Dataset.from_dict(columns, features).to_parquet("in.parquet")
    config = {"input": "in.parquet", "steps": steps, "output": {"path": "out", "format": output_format}}
    manifest = tfrebuild.rebuild(config, overwrite=True)
    (path,) = Path("out/data").iterdir()
    if output_format == "parquet":
        table = pq.read_table(path)
        found = table.to_pylist(), dict(datasets.Features.from_arrow_schema(table.schema))
    elif output_format == "jsonl":
        found = list(map(json.loads, path.read_text().splitlines()))
    else:
        records = [{name: str(value) for name, value in each.items()} for each in tfrebuild.records("out")]
        found = records, {field["name"]: field for field in manifest["schema"]["fields"]}
    return found, manifest.get("units")


def assert_as_if_named_so(kinds, steps, output_format):
    renamed = kinds
    for columns in (step["columns"] for step in steps if "columns" in step):
        kept = [name for name in renamed if name in columns.get("keep", renamed) and [name] != columns.get("drop")]
        renamed = {columns.get("rename", {}).get(name, name): renamed[name] for name in kept}
    others = [step for step in steps if "columns" not in step]
    assert written(kinds, steps, output_format) == written(renamed, others, output_format)


def drawn_columns(rng, names):
    """With the names that it leaves."""
    dropped = rng.choice([None, *names]) if len(names) > 1 else None
    kept = [name for name in names if name != dropped]
    moving = rng.sample(kept, rng.randint(1, len(kept)))
    free = [name for name in "abcd" if name in moving or name not in kept]
    rename = dict(zip(moving, rng.sample(free, len(moving)), strict=True))
    choice = rng.choice([{"drop": [dropped]}, {"keep": ["id", *kept]}]) if dropped else {}
    return choice | {"rename": rename}, [rename.get(name, name) for name in kept]


@pytest.mark.parametrize("seed", range(24))
def test_random_steps(seed):
    rng = random.Random(seed)
    output_format = ["parquet", "jsonl", "parquet", "tfrecord"][seed % 4]
    possible = [kind for kind in KINDS if output_format == "parquet" or "image" not in kind]
    kinds = dict(zip("abc", rng.sample(possible, 3), strict=True))
    names = list(kinds)
    steps = []
    for _ in range(rng.randint(1, 2)):
        columns, names = drawn_columns(rng, names)
        steps.append({"columns": columns})
    steps.insert(rng.randint(0, len(steps)), rng.choice([FILTER, MAP, BATCHED]))
    assert_as_if_named_so(kinds, steps, output_format)


@pytest.mark.parametrize("later", [FILTER, MAP])
@pytest.mark.parametrize(
    "pair", [("struct", "other struct"), ("image", "other image"), ("list", "struct"), ("list", "null")]
)
def test_a_swap(pair, later):
    steps = [{"columns": {"rename": {"a": "b", "b": "a"}}}, later]
    assert_as_if_named_so(dict(zip("ab", pair, strict=True)), steps, "parquet")


@pytest.mark.parametrize("output_format", ["parquet", "tfrecord"])
def test_the_path_of_a_dropped_image_goes_with_it(output_format):
    assert_as_if_named_so({"a": "image", "b": "text"}, [MAP, {"columns": {"drop": ["a"]}}], output_format)


def test_a_swap_in_a_pipeline():
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | beam.Create([{"a": [1], "b": 2, "c": {"x": 3}}]) | FromRows()
        renamed = rows | Columns(rename={"a": "b", "b": "a", "c": "d"}) | ToRows()
        assert_that(renamed, equal_to([{"b": [1], "a": 2, "d": {"x": 3}}]))


def test_a_file_may_fill_in_an_image_that_has_only_a_path():
    Path("1.jpg").write_bytes(image(1))
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    table = pa.table({"image": pa.array([{"path": "1.jpg"}], kind)})
    steps = [{"derive": {"image": {"file": "`image/path`"}}}, MAP]
    tfrebuild.rebuild({"input": table, "steps": steps, "output": {"path": "out", "format": "parquet"}})
    assert pq.read_table("out/data")["image"].to_pylist() == [{"bytes": image(1), "path": "1.jpg"}]


def test_the_path_of_a_dropped_image_is_in_no_vocabulary():
    written({"a": "image"}, [{"vocabulary": {"a/path": {}}}, {"columns": {"drop": ["a"]}}], "tfrecord")
    assert not [path for path in Path("out").rglob("*.*") if b"1.jpg" in path.read_bytes()]


def test_an_image_that_replaces_another_does_not_get_its_path():
    (rows, _), _ = written({"a": "image", "b": "other image"}, [{"derive": {"a": "b"}}, MAP], "parquet")
    assert [row["a"] for row in rows] == [{"bytes": image(2), "path": None}] * 2
