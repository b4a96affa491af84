"""What holds of records behind a transform of the user's own."""

import datetime
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from jobs import write_rows
from judges import example, load_dataset, write

from tfrebuild import ConfigError, DataError
from tfrebuild.transforms import (
    Aggregate,
    Derive,
    Explode,
    FromRows,
    MapRecords,
    ReadTFRecords,
    Resample,
    Split,
    ToSerialized,
    WriteShards,
)

HALVES = {"fractions": {"train": 0.5, "test": 0.5}}


def written(build, **options):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        _ = build(pipeline) | WriteShards("out", format="parquet", overwrite=True, **options)
    return load_dataset("out", download_mode="force_redownload")


def flattened(pipeline, *paths, **options):
    return [pipeline | path >> ReadTFRecords(path, **options) for path in paths] | beam.Flatten()


def naming(*names):
    return {"features": {"label": {"names": names}}}


@pytest.mark.parametrize(
    "step", [Resample(weight="3"), Explode(features="items"), Aggregate(fit="train", features={"m": "mean(id)"})]
)
def test_a_split_does_not_forget_what_came_before(step):
    write("in", [example(id=n, items=[1, 2]) for n in range(8)])

    def build(pipeline, **keys):
        return pipeline | ReadTFRecords("in") | step | beam.Map(lambda each: each) | Split(**HALVES, **keys)

    with pytest.raises(ConfigError, match="before a transform of your own"):
        written(build)
    splits = written(lambda pipeline: build(pipeline, group="id"))
    assert set(splits["train"]["id"]).isdisjoint(splits["test"]["id"])


def test_classes_are_not_mixed_up():
    for path, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        write(f"{path}-plain", [example(label=0, name=names[0])])
        with beam.Pipeline(FnApiRunner()) as pipeline:
            _ = pipeline | ReadTFRecords(f"{path}-plain") | WriteShards(path, schema=naming(*names))
    with pytest.raises(ConfigError, match="number the classes of 'label' differently"):
        written(lambda pipeline: flattened(pipeline, "a", "b"))
    with pytest.raises(ConfigError, match="Declare the names in the `schema` of ReadTFRecords"):
        written(lambda pipeline: pipeline | ReadTFRecords("b"), schema=naming("cat", "dog"))
    train = written(lambda pipeline: flattened(pipeline, "a", "b", schema=naming("cat", "dog")))["train"]
    assert train.features["label"].int2str(list(train["label"])) == list(train["name"])


def test_times_are_not_mixed_up():
    for unit in ("ms", "us"):
        pq.write_table(pa.table({"at": pa.array([datetime.datetime(2031, 1, 1)], pa.timestamp(unit))}), unit)
    with pytest.raises(DataError, match="different units"):
        written(lambda pipeline: flattened(pipeline, "ms", "us"))
    in_seconds = {"features": {"at": {"unit": "s"}}}
    assert len(set(written(lambda pipeline: flattened(pipeline, "ms", "us", schema=in_seconds))["train"]["at"])) == 1


def test_a_list_of_one_item_stays_a_list():
    rows = [{"tags": ["category"]}]
    write_rows("in.jsonl", rows)
    for start in (lambda p: flattened(p, "in.jsonl"), lambda p: p | beam.Create(rows) | FromRows()):
        train = written(lambda pipeline, start=start: start(pipeline) | Derive({"n": "len(tags)"}))["train"]
        assert list(train) == [{"tags": ["category"], "n": 1}]


@pytest.mark.parametrize("pieces", [1, 2])
def test_only_the_run_shows_whether_a_function_made_pieces(pieces):
    write("in", [example(id=n) for n in range(8)])

    def build(pipeline):
        mapped = pipeline | ReadTFRecords("in") | MapRecords(lambda record: [record] * pieces)
        return mapped | ToSerialized(with_split=True) | beam.Map(lambda pair: pair) | Split(**HALVES)

    if pieces == 1:
        assert len(written(build)["test"]) == 4
    else:
        with pytest.raises(ConfigError, match="MapRecords made several records"):
            written(build)
        assert not Path("out").exists()
