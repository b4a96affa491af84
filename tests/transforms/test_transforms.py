import re
from collections import Counter
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from conftest import ROOT
from judges import column, counts, example, labelled, manifest_of, value, write

import tfrebuild
from tfrebuild.transforms import (
    FilterRecords,
    FromSerialized,
    InferSchema,
    ReadTFRecords,
    Resample,
    ToSerialized,
    WriteShards,
)


def pipeline(**options):
    return beam.Pipeline(FnApiRunner(**options), PipelineOptions([]))


def counters(result):
    totals = Counter()
    for counter in result.metrics().query()["counters"]:
        totals[counter.key.metric.name] += counter.result
    return totals


def test_the_example_in_the_docs():
    write("reviews/a", [example(text="Good " * (1 + n % 3), stars=5 if n % 10 else 1) for n in range(90)])
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/beam.md").read_text(), re.DOTALL)[1], {"__name__": "example"})
    assert counts("balanced", "stars") == {1: 30, 5: 30}
    assert set(column("balanced", "text")) == {"good good ", "good good good "}


def test_reading_filtering_and_counters():
    records = write("in/train", [example(id=n, tags=["a", "b"][: n % 3] or None) for n in range(90)])
    write("in/test", [example(id=-1)])
    p = pipeline()
    read = p | ReadTFRecords("in", split="train")
    assert_that(read | FilterRecords("'b' in tags") | ToSerialized(), equal_to(records[2::3]), "filtered")
    assert_that(
        read | InferSchema() | beam.Map(lambda s: s.features),
        equal_to([tfrebuild.inspect("in/train").schema.features]),
        "schema",
    )
    found = counters(p.run())
    assert (found["records_read"], found["dropped_filter"], found["dropped_filter_unknown"]) == (90, 30, 30)


def test_a_users_own_records_get_exact_counts():
    records = labelled("unused", {"a": 90, "b": 9, "c": 1})
    p = pipeline()
    parts = [p | f"part {n}" >> beam.Create(records[n::4]) | f"batch {n}" >> FromSerialized() for n in range(4)]
    balanced = parts | beam.Flatten() | Resample(key="label", balance="equal", size=60)
    labels = balanced | ToSerialized() | beam.Map(lambda record: value(record, "label"))
    assert_that(labels, equal_to(["a", "b", "c"] * 20))
    found = counters(p.run())
    assert (found["copies"], found["dropped_resample"]) == (30, 70)


def test_splits_survive_from_reader_to_parquet():
    labelled("in/train", {0: 18, 1: 2})
    labelled("in/test", {0: 3})
    with pipeline() as p:
        (
            p
            | ReadTFRecords("in")
            | Resample(key="label", balance="equal")
            | WriteShards("out", format="parquet", shards=2)
        )
    assert Counter(record["label"] for record in tfrebuild.records("out", split="train")) == {0: 10, 1: 10}
    assert manifest_of("out")["splits"]["test"]["records"] == 3
    assert not list(Path().glob(".*"))


def test_failures_fail_the_pipeline():
    Path("in").write_bytes(b"\0" * 40)
    with pytest.raises(tfrebuild.DataError, match="record 0"), pipeline() as p:
        p | ReadTFRecords("in")
    with pytest.raises(tfrebuild.DataError, match="no value"), pipeline() as p:
        p | beam.Create([example(x=1)]) | Resample(key="label", balance="equal")
    with pytest.raises(beam.typehints.TypeCheckError):
        pipeline() | beam.Create([1]) | FilterRecords("x")
