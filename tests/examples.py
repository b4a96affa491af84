"""Small jobs on the Examples in the folder `in`."""

import pyarrow.parquet as pq
import tensorflow as tf
from judges import assert_accounted, comparable, read_split

import tfrebuild


def run_examples(**config):
    output = {"path": "out", "shuffle": False} | config.pop("output", {})
    manifest = tfrebuild.rebuild({"input": "in", "output": output} | config, overwrite=True)
    assert_accounted(manifest)
    return manifest


def assert_written(expected, split="train"):
    assert list(map(comparable, read_split("out", split))) == list(map(comparable, expected))


def floats(*values):
    return tf.train.Feature(float_list={"value": values})


def run_steps(*steps, format="tfrecord", **sections):
    output = {"path": "out", "format": format, "shuffle": False}
    return tfrebuild.rebuild({"input": "in", "steps": list(steps), "output": output} | sections, overwrite=True)


def parquet_rows(*steps, **sections):
    run_steps(*steps, format="parquet", **sections)
    return pq.read_table("out/data").to_pylist()


def run_with_rejects(*steps, **sections):
    output = {"path": "out", "shuffle": False, "rejects": True}
    return tfrebuild.rebuild({"input": "in", "steps": list(steps), "output": output} | sections, overwrite=True)
