"""Calls that worked in an earlier release, and one public transform for each step."""

import inspect

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from judges import data_files, example, manifest_of, write

import tfrebuild
from tfrebuild import transforms
from tfrebuild.core.config.steps import STEPS

RELEASED = {
    "diff": (["old", "new"], ["key", "workers", "beam_options"]),
    "inspect": (["input"], ["count", "sample", "split", "filter", "beam_options"]),
    "load": (
        ["input"],
        [
            "split",
            "features",
            "filter",
            "schema",
            "batch_size",
            "drop_remainder",
            "ragged",
            "lengths",
            "shuffle",
            "seed",
        ],
    ),
    "plan": (["config"], ["workers", "beam_options"]),
    "read_arrow": (["input"], ["split", "features", "filter", "schema", "beam_options"]),
    "rebuild": (["config"], ["overwrite", "if_changed", "workers", "beam_options"]),
    "records": (["input"], ["split", "features", "filter", "schema", "beam_options"]),
    "Dedupe": (["key"], ["schema"]),
    "FilterRecords": (["filter"], ["schema"]),
    "FromSerialized": (["split"], []),
    "InferSchema": (["label"], []),
    "ReadTFRecords": (["input"], ["split", "schema"]),
    "Resample": ([], ["seed", "schema"]),
    "Split": ([], ["seed", "schema"]),
    "ToSerialized": ([], ["with_split"]),
    "WriteShards": (["path"], ["overwrite", "seed", "schema", "columns"]),
}


@pytest.mark.parametrize("name", RELEASED)
def test_released_arguments_still_bind(name):
    positional, keywords = RELEASED[name]
    signature = inspect.signature(getattr(transforms if name[0].isupper() else tfrebuild, name))
    signature.bind(*positional, **dict.fromkeys(keywords))
    signature.bind(**dict.fromkeys([*positional, *keywords]))


def test_to_serialized_takes_a_label():
    assert transforms.ToSerialized("Mine").label == "Mine"


def test_every_step_has_a_transform():
    assert {getattr(getattr(transforms, name), "name", None) for name in transforms.__all__} - {None} == set(STEPS)


def test_the_manifest_of_a_pipeline_has_the_config_that_gives_its_records():
    write("in/a", [example(id=n % 30, n=n, xs=[n % 4, 7]) for n in range(60)])
    with beam.Pipeline(FnApiRunner()) as pipeline:
        (
            pipeline
            | transforms.ReadTFRecords("in")
            | transforms.Dedupe("id")
            | transforms.FilterRecords("n % 2 == 1")
            | transforms.Explode(features="xs")
            | transforms.Aggregate(per="xs", features={"m": "mean(n)"})
            | transforms.Vocabulary({"id": {}})
            | transforms.Group(by="xs", first="m")
            | transforms.WriteShards("out")
        )
    tfrebuild.rebuild(manifest_of("out")["config"] | {"output": "again"})
    assert data_files("out") == data_files("again") and manifest_of("out")["steps"] == manifest_of("again")["steps"]


def test_steps_after_a_transform_of_the_users():
    write("in/a", [example(site="a", xs=[n, n]) for n in range(5)])
    with beam.Pipeline(FnApiRunner()) as pipeline:
        ids = (
            pipeline | transforms.ReadTFRecords("in") | transforms.Vocabulary({"site": {}}) | transforms.ToSerialized()
        )
        ids | beam.Map(bytes) | transforms.Explode(features="xs") | transforms.WriteShards("out")
    assert manifest_of("out")["splits"]["train"]["records"] == 10
    assert "vocabularies do not pass" in str(manifest_of("out")["warnings"])
