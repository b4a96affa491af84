import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from conftest import ROOT
from judges import (
    assert_accounted,
    column,
    comparable,
    counts,
    data_files,
    example,
    labelled,
    manifest_of,
    read_split,
    value,
    write,
)

import tfrebuild
from tfrebuild.transforms import (
    Aggregate,
    Columns,
    Dedupe,
    Derive,
    Exclude,
    Explode,
    FilterRecords,
    FromSerialized,
    Group,
    InferSchema,
    ReadTFRecords,
    Resample,
    Split,
    ToSerialized,
    Vocabulary,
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
    write("reviews/test", [example(text="Held out", stars=3)])
    write("reviews/train", [example(text="Good " * (1 + n % 3), stars=5 if n % 10 else 1) for n in range(90)])
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/beam.md").read_text(), re.DOTALL)[1], {"__name__": "example"})
    assert counts("balanced", "stars") == {1: 30, 5: 30}
    assert set(column("balanced", "text")) == {"good good ", "good good good "}
    assert column("balanced", "text", "test") == ["held out"]


def test_reading_filtering_and_counters():
    records = write("in/train", [example(id=n, tags=["a", "b"][: n % 3] or None) for n in range(90)])
    write("in/test", [example(id=-1)])
    p = pipeline()
    read = p | ReadTFRecords("in", split="train")
    assert_that(read | FilterRecords("tags[-1] == 'b'") | ToSerialized(), equal_to(records[2::3]), "filtered")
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
        p | beam.Create([example(x=1), example(label=1)]) | Resample(key="label", balance="equal")
    with pytest.raises(beam.typehints.TypeCheckError):
        pipeline() | beam.Create([1]) | FilterRecords("x")


def varied(folder="in"):
    for name, first, compression in (("train-0", 0, ""), ("train-1", 400, "GZIP"), ("eval", 800, "")):
        numbers = range(first, first + 400)
        records = (
            example(id=n, name=f"n{n % 1100}", label=n * n % 5, tags=[n % 3, n % 7], blob=bytes(n % 50))
            for n in numbers
        )
        write(f"{folder}/{name}", records, compression)


STEPS = {"filter": FilterRecords, "dedupe": Dedupe}
FRACTIONS = {"train": 0.8, "test": 0.2}


@pytest.mark.parametrize(
    ("steps", "output"),
    [
        ({"resample": {"key": "label", "balance": "equal"}}, {}),
        ({"filter": "id % 7 != 0", "dedupe": "name", "resample": {"weight": "label / 3"}}, {"format": "parquet"}),
        (
            {
                "dedupe": True,
                "split": {"fractions": FRACTIONS, "stratify": "label"},
                "resample": {"key": "tags", "balance": {"repeat_factor": 0.9}},
            },
            {"compression": "gzip"},
        ),
        ({"filter": "label > 0", "split": {"folds": 3, "group": "id // 4"}}, {"shuffle": True}),
    ],
)
def test_by_hand_they_give_what_run_gives_with_cut_files_and_repeated_bundles(tune, steps, output):
    varied()
    expected = tfrebuild.rebuild({"input": "in", "seed": 3, "output": {"path": "run", "shards": 3, **output}} | steps)
    tune(unit_bytes=9000, bucket_records=40, fan_out=4, partition_rows=400)
    with pipeline(bundle_repeat=1) as p:
        records = p | ReadTFRecords("in")
        for name, given in steps.items():
            records |= (
                STEPS[name](given) if name in STEPS else {"split": Split, "resample": Resample}[name](seed=3, **given)
            )
        records | WriteShards("hand", seed=3, shards=3, **output)
    assert data_files("hand") == data_files("run")
    assert manifest_of("hand") | {"config": None} == expected | {"config": None}
    assert not list(Path().glob(".*"))


def test_over_plain_bytes_a_seed_repeats_in_any_order_and_bundling():
    records = labelled("unused", {"a": 90, "b": 9, "c": 1}) + [example(id=7, label="b")] * 3
    for folder, pieces, seed in (("first", 1, 1), ("again", 4, 1), ("other", 1, 2)):
        random.Random(pieces).shuffle(records)
        with pipeline() as p:
            parts = [p | f"part {n}" >> beam.Create(records[n::pieces]) for n in range(pieces)]
            kept = parts | beam.Flatten() | FilterRecords("id != 3") | Dedupe() | Split(fractions=FRACTIONS, seed=seed)
            kept | Resample(weight=1.5, seed=seed) | WriteShards(folder, shards=2, seed=seed)
    assert data_files("first") == data_files("again") != data_files("other")
    manifest = manifest_of("first")
    assert (manifest["read"], manifest["dropped"]["filter"]) == (103, 1) and manifest["dropped"]["duplicate"] >= 2
    assert_accounted(manifest)


@pytest.fixture
def shuffled_bytes(monkeypatch):
    """The size of every element that is encoded, with its type."""
    from tfrebuild.transforms.coders import ElementCoder

    sizes, decode = [], ElementCoder.decode
    monkeypatch.setattr(
        ElementCoder,
        "decode",
        lambda self, data: (sizes.append((type(v := decode(self, data)).__name__, len(data))), v)[1],
    )
    return sizes


def test_payloads_are_shuffled_once_and_through_no_single_key(tune, shuffled_bytes):
    size = sum(map(len, write("in", [example(label=n % 2, blob=bytes(10_000)) for n in range(400)])))
    tune(unit_bytes=500_000)
    with pipeline() as p:
        p | ReadTFRecords("in") | Resample(key="label", balance="equal") | WriteShards("out", shards=4)
    assert size < sum(length for _, length in shuffled_bytes) < 1.2 * size
    assert max(length for _, length in shuffled_bytes) < size / 10


@pytest.mark.parametrize("from_files", [True, False])
def test_many_buckets_take_two_rounds(tune, shuffled_bytes, monkeypatch, from_files):
    records = write("in", [example(id=n, blob=bytes(10_000)) for n in range(400)])
    monkeypatch.setattr("tfrebuild.core.engine.selection.serialized._LEDGER_BYTES", 500_000)
    tune(unit_bytes=500_000, fan_out=4)
    with pipeline() as p:
        p | (ReadTFRecords("in") if from_files else beam.Create(records)) | WriteShards("out", shards=9)
    assert sorted(read_split("out")) == sorted(records)
    assert sum(length for kind, length in shuffled_bytes if kind == "Block") > 2 * sum(map(len, records))


def test_splits_are_mixed_only_when_asked():
    labelled("in/train", {0: 5})
    labelled("in/test", {0: 3})
    with pytest.raises(tfrebuild.ConfigError, match="train, test would be mixed"):
        pipeline() | ReadTFRecords("in") | ToSerialized() | beam.Map(lambda record: record) | WriteShards("mixed")
    with pipeline() as p:
        p | ReadTFRecords("in") | ToSerialized() | FromSerialized("train") | WriteShards("meant")
    assert (manifest_of("meant")["warnings"], len(read_split("meant"))) == ([], 8)


@pytest.mark.parametrize(
    "start",
    [
        lambda p: p | ReadTFRecords("in") | ToSerialized() | beam.Map(lambda record: record).with_output_types(Any),
        lambda p: p | ReadTFRecords("in") | "Pairs" >> ToSerialized(with_split=True) | Dedupe("id") | ToSerialized(),
        lambda p: p | beam.Create([("train", example(id=1)), ("test", example(id=2))]) | Dedupe() | ToSerialized(),
        lambda p: p | ReadTFRecords("in", split="train") | Split(by="part") | ToSerialized(),
    ],
)
def test_mixing_that_only_the_records_show(start):
    write("in/train", [example(id=1, part="train"), example(id=2, part="test")])
    write("in/test", [example(id=3, part="test")])
    with pytest.raises(tfrebuild.ConfigError, match="train, test would be mixed"), pipeline() as p:
        start(p) | WriteShards("out")
    assert not Path("out").exists()


def test_plain_bytes_of_one_split_stay_in_it():
    labelled("in/train", {0: 5})
    labelled("in/test", {0: 3})
    with pipeline() as p:
        p | ReadTFRecords("in", split="test") | ToSerialized() | WriteShards("out")
    assert {name: split["records"] for name, split in manifest_of("out")["splits"].items()} == {"test": 3}


@pytest.mark.parametrize("from_files", [True, False])
@pytest.mark.parametrize(
    "step",
    [
        lambda: Dedupe(key="idd"),
        lambda: FilterRecords("idd > 1"),
        lambda: Derive({"twice": "idd * 2"}),
        lambda: Split(fractions=FRACTIONS, group="idd"),
        lambda: Aggregate(per="idd", features={"n": "count()"}),
        lambda: Group(by="idd"),
        lambda: Vocabulary({"idd": {}}),
        lambda: Explode(features="idd"),
        lambda: Columns(drop=["idd"]),
        lambda: Exclude(key="idd", other_key="id", input="in"),
    ],
)
def test_a_feature_that_no_record_has_is_an_error(step, from_files):
    records = write("in", [example(id=n // 2) for n in range(10)])
    with pytest.raises(tfrebuild.ConfigError, match=r"(?s)'idd'.*Did you mean 'id'"), pipeline() as p:
        p | (ReadTFRecords("in") if from_files else beam.Create(records)) | step() | ToSerialized()


def test_steps_in_an_order_that_no_config_has():
    labelled("in/train", {0: 18, 1: 2})
    labelled("in/test", {0: 3})
    with pipeline() as p:
        balanced = p | ReadTFRecords("in") | Resample(key="label", balance="equal") | FilterRecords("label == 1")
        (balanced, balanced) | beam.Flatten() | WriteShards("out")
    assert counts("out", "label") == {1: 20}
    assert_accounted(manifest_of("out"))


def test_a_key_with_a_slash_needs_no_backticks():
    records = write("in", [example({"a/b": n // 9}) for n in range(10)])
    for folder, source in (("read", ReadTFRecords("in")), ("created", beam.Create(records))):
        with pipeline() as p:
            p | source | Resample(key="a/b", balance="equal") | WriteShards(folder)
        assert counts(folder, "a/b") == {0: 5, 1: 5}


def test_nothing_left_writes_nothing():
    labelled("in", {0: 3})
    with pipeline() as p:
        p | ReadTFRecords("in") | FilterRecords("label == 1") | WriteShards("out")
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_split_that_no_record_is_in_is_an_error():
    pairs = [("test", example(label=n % 2)) for n in range(4)]
    with pytest.raises(tfrebuild.ConfigError, match="there is no split 'tset'"), pipeline() as p:
        p | beam.Create(pairs) | Resample(key="label", balance="equal", splits=["tset"]) | ToSerialized()


def test_a_derived_float64_leaves_as_a_float_and_a_large_one_does_not_leave():
    Path("a.csv").write_text("x\n0.25\n")
    with pipeline() as p:
        records = p | ReadTFRecords("a.csv") | Derive({"y": "x * 2"}) | ToSerialized()
        assert_that(records | beam.Map(comparable), equal_to([comparable(example(x=0.25, y=0.5))]))
    Path("a.csv").write_text("x\n1930000030.5\n")
    with pytest.raises(tfrebuild.DataError, match="float32 of an Example"), pipeline() as p:
        p | ReadTFRecords("a.csv") | ToSerialized()
