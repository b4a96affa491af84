import numpy as np
import pytest
import tensorflow as tf
from judges import example, write

import tfrebuild


def tensors(*shapes, **said):
    write("a", [example(x=tf.io.serialize_tensor(np.ones(shape, np.float32)).numpy()) for shape in shapes])
    return {"features": {"x": {"as": "tensor", **said}}}


@pytest.mark.parametrize(
    ("shapes", "spec"),
    [
        ([(0, 4), (1, 4), (2, 4)], [None, 4]),
        ([(3, 0), (3, 2)], [3, None]),
        ([(2, 0, 4), (1, 3, 4)], [None, None, 4]),
    ],
)
def test_an_empty_tensor_keeps_its_fixed_axes(shapes, spec):
    schema = tensors(*shapes)
    loaded = tfrebuild.load("a", schema=schema)
    assert loaded.element_spec["x"] == tf.TensorSpec(spec, tf.float32)
    assert [record["x"].shape for record in loaded] == shapes
    assert [batch["x"].shape[1:] for batch in tfrebuild.load("a", schema=schema, batch_size=1)] == shapes
    assert [record["x"].shape for record in tfrebuild.records("a", schema=schema)] == shapes


def test_a_tensors_shape_may_be_declared_and_is_checked():
    assert tfrebuild.load("a", schema=tensors((2, 4), shape=[2, None])).element_spec["x"].shape.as_list() == [2, None]
    with pytest.raises(tfrebuild.DataError, match=r"shape \[null, 4\], not \[null, 2\]"):
        tfrebuild.load("a", schema=tensors((1, 4), (2, 4), shape=[None, 2]))


def test_an_empty_list_keeps_its_declared_axes():
    write("a", [example(x=[1] * count) for count in (0, 4)])
    records = tfrebuild.records("a", schema={"features": {"x": {"shape": [None, 4]}}})
    assert [record["x"].shape for record in records] == [(0, 4), (1, 4)]


def test_load_never_regroups_values_across_records():
    write("a", [example(x=[1] * count) for count in (2, 3, 3, 4)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="declared shape"):
        list(tfrebuild.load("a", filter="len(x) > 0", schema={"features": {"x": {"shape": [None, 2]}}}))
