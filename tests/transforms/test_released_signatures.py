"""The arguments that the docs show, and one public transform for each step."""

import inspect
import re

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from conftest import ROOT
from judges import data_files, example, manifest_of, write

import tfrebuild
from tfrebuild import transforms
from tfrebuild.core.config.steps import STEPS

DOCS = (ROOT / "docs/python.md").read_text() + (ROOT / "docs/beam.md").read_text()
ROWS = re.findall(r"^\| (`.*?) \|", DOCS, re.MULTILINE)
CALLS = [call for row in ROWS for call in re.findall(r"`(\w+)\((.*?)\)`", row)]


@pytest.mark.parametrize(("name", "arguments"), CALLS)
def test_the_arguments_in_the_docs_bind(name, arguments):
    shown = [each for each in arguments.split(", ") if re.match(r"\w", each)]
    positional = [each for each in shown if "=" not in each]
    keywords = [each.partition("=")[0] for each in shown if "=" in each]
    function = getattr(transforms if name[0].isupper() else tfrebuild, name)
    inspect.signature(function).bind(*positional, **dict.fromkeys(keywords))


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
