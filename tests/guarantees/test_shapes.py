"""An array keeps its axes, or gets those that a function gave it."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrebuild
from tfrebuild import DataError

ARRAY = np.arange(6).reshape(2, 3)


def folder_of(array, name="in"):
    Path(name, "cat").mkdir(parents=True)
    np.save(f"{name}/cat/0.npy", array)
    return name


def rebuilt(source, *steps, format="parquet", path="out", **sections):
    output = {"path": path, "format": format, "shuffle": False}
    tfrebuild.rebuild({"input": source, "steps": list(steps), "output": output} | sections, overwrite=True)
    return path


def arrays_in(folder, name="array"):
    return [np.array(record[name]).tolist() for record in tfrebuild.records(folder)]


def changing(change):
    return {"map": lambda record: record | {"array": change(record["array"])}}


CHANGES = {
    "transposed": lambda array: array.T,
    "as lists": lambda array: array.T.tolist(),
    "reshaped": lambda array: array.reshape(3, 2),
    "fewer columns": lambda array: array[:, :2],
    "fewer rows": lambda array: array[:1],
    "a further axis": lambda array: array[..., None],
    "doubled": lambda array: 2 * array,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("through", "format"), [(None, "parquet"), (None, "jsonl"), ("tfrecord", "tfrecord")])
def test_the_shape_follows_a_map(change, through, format):
    source = rebuilt(folder_of(ARRAY), format=through, path="first") if through else folder_of(ARRAY)
    expected = np.array(CHANGES[change](ARRAY)).tolist()
    assert arrays_in(rebuilt(source, changing(CHANGES[change]), format=format)) == [expected]


def test_a_map_flattens_and_shortens_the_arrays_of_a_table():
    assert arrays_in(rebuilt(folder_of(ARRAY), changing(np.ravel))) == [list(range(6))]
    assert arrays_in(rebuilt(folder_of(np.arange(4), "rows"), changing(lambda row: row[:2]))) == [[0, 1]]


def test_shapes_that_no_feature_holds_stop():
    source = folder_of(ARRAY)
    with pytest.raises(DataError, match=r"items of the shape \[2\], and its `shape` has \[3\]"):
        rebuilt(source, changing(np.transpose), schema={"features": {"array": {"shape": [2, 3]}}})
    with pytest.raises(DataError, match=r"items of the shape \[2\]"):
        rebuilt(source, {"derive": {"array": {"python": lambda array: np.transpose(array)}}}, format="tfrecord")
    with pytest.raises(DataError, match=r"the shapes \[2, 3\], \[3, 2\]"):
        rebuilt(source, {"map": lambda record: [record, record | {"array": record["array"].T}]})


def test_a_function_of_derive_gets_the_axes():
    step = {"derive": {"mean": {"python": lambda array: np.mean(array, axis=0)}}}
    assert arrays_in(rebuilt(folder_of(ARRAY), step), "mean") == [[1.5, 2.5, 3.5]]


@pytest.mark.parametrize("format", ["tfrecord", "parquet"])
def test_one_input_does_not_lend_its_shape_to_another(format):
    sources = []
    for name, array in (("a", ARRAY), ("b", ARRAY.reshape(3, 2))):
        first = rebuilt(folder_of(array, name), format="tfrecord", path=f"{name}1")
        sources.append(rebuilt(first, format=format, path=f"{name}2"))
    with pytest.raises(DataError, match="give 'array' different shapes"):
        rebuilt(sources, format="tfrecord")
    flat = {"features": {"array": {"shape": [None]}}}
    assert arrays_in(rebuilt(sources, format="tfrecord", schema=flat)) == [list(range(6))] * 2
    if format == "parquet":
        assert pq.read_table(rebuilt(sources) + "/data")["array"].to_pylist() == [
            [[0, 1, 2], [3, 4, 5]],
            [[0, 1], [2, 3], [4, 5]],
        ]


@pytest.mark.parametrize("step", [{"explode": "items"}, {"map": lambda record: record}])
def test_a_tensor_in_a_struct_passes_through(step):
    column = pa.StructArray.from_arrays([pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([ARRAY]))], ["t"])
    pq.write_table(pa.table({"items": [[1]], "seen": column}), "in.parquet")
    assert pq.read_table(rebuilt("in.parquet", step) + "/data")["seen"].combine_chunks().equals(column)


@pytest.mark.parametrize("steps", [[], [{"map": lambda it: it}], [{"map": {"python": lambda it: it, "batched": True}}]])
def test_a_hugging_face_array_in_a_struct_passes_through(steps):
    datasets = pytest.importorskip("datasets")
    fields = {"t": datasets.Array3D((1, 2, 3), "int64"), "k": datasets.Value("int64")}
    rows = [{"seen": {"t": [ARRAY.tolist()], "k": 1}}]
    source = datasets.Dataset.from_list(rows, features=datasets.Features({"seen": fields}))
    assert pq.read_table(rebuilt(source, *steps) + "/data").to_pylist() == rows


def test_a_declared_shape_scrambles_no_array_of_another_rank_or_name():
    source = folder_of(ARRAY)
    with pytest.raises(DataError, match=r"items of the shape \[2, 1\]"):
        rebuilt(source, changing(lambda array: array.T[..., None]), schema={"features": {"array": {"shape": [2, 3]}}})
    declared = {"features": {"new": {"shape": [2, 3]}}}
    with pytest.raises(DataError, match=r"'new' items of the shape \[2\]"):
        rebuilt(source, {"map": lambda record: {"new": record["array"].T}}, schema=declared)
    step = {"map": lambda record: {"new": record["array"][..., None]}}
    assert arrays_in(rebuilt(source, step, schema=declared), "new") == [ARRAY.tolist()]
