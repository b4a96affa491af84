"""What a record lacks never passes for a real value in a tensor."""

from math import nan

import numpy as np
import pytest
import tensorflow as tf
from judges import KINDLESS, example, write
from numpy.testing import assert_array_equal

import tfrebuild

SCHEMA = {"features": {"label": {"names": ["cat", "dog"]}, "raw": {"as": "float32", "shape": [2]}}}


@pytest.fixture(autouse=True, params=[None, KINDLESS])
def records(request):
    raw = np.float32([0, 3]).tobytes()
    whole = {"label": 0, "age": 0.0, "visits": 0, "vector": [0.0, 1.0], "box": [0, 2], "raw": raw, "name": "a"}
    write("in", [example(id=0, **whole), example(id=1, **dict.fromkeys(whole, request.param)), example(id=2, **whole)])


def by_tensorflow(**options):
    (batch,) = tfrebuild.load("in", schema=SCHEMA, batch_size=3, **options)
    return batch


def by_column(**options):
    torch = pytest.importorskip("torch")
    from tfrebuild.torch import RecordDataset

    (batch,) = torch.utils.data.DataLoader(RecordDataset("in", schema=SCHEMA, **options), 3)
    return batch


def by_record(fill=None, **options):
    pytest.importorskip("torch")
    from tfrebuild.torch import RecordStream, collate

    return collate(list(RecordStream("in", schema=SCHEMA, **options)), **{} if fill is None else {"fill": fill})


every_loader = pytest.mark.parametrize("loader", [by_tensorflow, by_column, by_record])


@every_loader
def test_floats_are_nan_and_classes_are_minus_one(loader):
    batch = loader(features=["label", "age", "vector", "raw"])
    assert_array_equal(batch["label"], [0, -1, 0])
    assert_array_equal(batch["age"], [0, nan, 0])
    assert_array_equal(batch["vector"], [[0, 1], [nan, nan], [0, 1]])
    assert_array_equal(np.reshape(np.asarray(batch["raw"]), (3, 2)), [[0, 3], [nan, nan], [0, 3]])


@every_loader
@pytest.mark.parametrize("name", ["visits", "box"])
def test_other_integers_are_an_error_where_a_loaded_record_lacks_one(loader, name):
    with pytest.raises((tfrebuild.DataError, tf.errors.InvalidArgumentError), match=f"a record lacks .?'{name}"):
        loader(features=[name])
    assert len(loader(features=[name], filter="id != 1")[name]) == 2


@every_loader
def test_fill(loader):
    batch = loader(fill={"visits": -5, "box": 9, "age": 0.5})
    assert [np.asarray(batch[name][1]).tolist() for name in ("visits", "box", "age", "label")] == [-5, [9, 9], 0.5, -1]
    batch = loader(fill=7)
    assert [np.asarray(batch[name][1]).tolist() for name in ("visits", "age", "label")] == [7, 7, 7]
    with pytest.raises(tfrebuild.ConfigError, match="Did you mean 'visits'"):
        loader(fill={"vists": 0})
    with pytest.raises(tfrebuild.ConfigError, match="holds int64"):
        loader(fill=0.5)


def test_single_records_and_text():
    absent = list(tfrebuild.load("in", features=["age", "name", "box"]).as_numpy_iterator())[1]
    assert (np.isnan(absent["age"]), absent["name"], absent["box"].tolist()) == (True, b"", [])
    assert by_tensorflow(features=["name"], fill={"name": "?"})["name"].numpy().tolist() == [b"a", b"?", b"a"]
    assert by_column(features=["name"])["name"] == ["a", None, "a"]


def test_dicts_of_ones_own():
    pytest.importorskip("torch")
    from tfrebuild.torch import collate

    assert_array_equal(collate([{"x": 0.0}, {"x": None}])["x"], [0, nan])
    with pytest.raises(tfrebuild.DataError, match="a record lacks 'n'"):
        collate([{"n": 0}, {"n": None}])


def test_the_printed_spec(cli):
    records = write("plain", [example(label=0, age=0.0, visits=0), example(visits=1), example(label=1)])
    module = {}
    exec(cli("spec", "plain", "--set", "schema.features.label.names=[cat, dog]").out, module)
    parsed = module["parse"](records[:2])
    assert_array_equal(parsed["label"], [0, -1])
    assert_array_equal(parsed["age"], [0, nan])
    with pytest.raises(tf.errors.InvalidArgumentError, match="visits"):
        module["parse"](records)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint32"])
def test_a_printed_spec_makes_up_no_buffer(cli, dtype):
    numbers = np.array([[1, 2], [3, 4]], dtype)
    write("buffers", [example(id=0, raw=numbers.tobytes()), example(id=1)])
    module = {}
    exec(cli("spec", "buffers", "--set", f"schema.features.raw={{as: {dtype}, shape: [2, 2]}}").out, module)
    whole, lacking = tf.data.TFRecordDataset("buffers")
    assert_array_equal(module["parse"](whole)["raw"], numbers, strict=True)
    if dtype == "uint32":
        with pytest.raises(tf.errors.InvalidArgumentError):
            module["parse"](lacking)
    else:
        assert_array_equal(module["parse"]([whole, lacking])["raw"], [numbers, np.full((2, 2), nan)])
