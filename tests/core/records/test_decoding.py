"""The native decoder, held to protobuf's."""

import random
import struct
from functools import reduce
from pathlib import Path

import pytest
import tensorflow as tf
from generated import OddEncoder, datasets, field
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from judges import KINDLESS, example, frames, sequence_example, write

import tfrebuild
from tfrebuild.core.engine.edits import columns as edits
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId, Schema, merge_schemas, take_schema
from tfrebuild.native import _native


def bits(item):
    return struct.pack("<f", item) if isinstance(item, float) else item


def by_protobuf(feature):
    kind = feature.WhichOneof("kind")
    return None if kind is None else [bits(item) for item in getattr(feature, kind).value]


def by_native(column):
    values = column.flat(column.kind or "int64")
    values = values.to_pylist() if column.kind == "bytes" else values.tolist()
    return [
        [bits(v) for v in values[column.offsets[i] : column.offsets[i + 1]]] if typed else None
        for i, typed in enumerate(column.typed)
    ]


@settings(max_examples=300)
@given(datasets(), st.integers())
def test_odd_encodings_decode_as_protobuf_does(records, seed):
    payloads = [OddEncoder(random.Random(seed + n)).record(record) for n, record in enumerate(records)]
    parsed = [tf.train.SequenceExample.FromString(payload) for payload in payloads]
    batch = Batch.of_payloads(payloads)
    scanner = _native.Scanner([], profile=True)
    _, foreign, _ = scanner.scan(batch.data, batch.starts)
    assert not len(foreign)
    features = list(take_schema(scanner, 0, len(batch)).features)
    assert set(features) == {(n, False) for r in parsed for n in r.context.feature} | {
        (n, True) for r in parsed for n in r.feature_lists.feature_list
    }
    for (name, sequence), decoded in zip(
        features, _native.Scanner(features).scan(batch.data, batch.starts)[0], strict=True
    ):
        if sequence:
            lists = [record.feature_lists.feature_list.get(name) for record in parsed]
            assert decoded[4][0].tolist() == [steps is not None for steps in lists]
            cells = [step for steps in lists if steps for step in steps.feature]
        else:
            cells = [record.context.feature.get(name, tf.train.Feature()) for record in parsed]
        assert by_native(Column(*decoded)) == list(map(by_protobuf, cells))


@given(st.lists(datasets(), min_size=2, max_size=4), st.randoms())
@settings(max_examples=40)
def test_merging_ignores_order_and_grouping(shards, rng):
    schemas = []
    for number, records in enumerate(shards):
        batch = Batch.of_payloads([record.SerializeToString() for record in records])
        scanner = _native.Scanner([], profile=True, values=True, widening=True)
        scanner.scan(batch.data, batch.starts)
        schemas.append(take_schema(scanner, number, len(batch)))
    expected = reduce(merge_schemas, schemas, Schema())
    while len(schemas) > 1:
        rng.shuffle(schemas)
        schemas.append(merge_schemas(schemas.pop(), schemas.pop()))
    assert schemas[0] == expected


def test_four_states_stay_apart():
    write("a", [example(y=1), example(x=KINDLESS), example(x=[]), example(x=[1, 2])])
    summary = tfrebuild.inspect("a").schema.features["x"]
    assert summary.items() >= {"kinds": ["int64"], "present": 3, "empty": 2, "min_length": 0, "max_length": 2}.items()
    assert tfrebuild.read_arrow("a").read_all()["x"].to_pylist() == [None, None, [], [1, 2]]


def test_one_feature_list_makes_the_dataset_a_sequence_example():
    write("a", [example(x=1)] * 50 + [sequence_example({"x": 1}, {"x": [[1, 2], KINDLESS, []]})])
    assert tfrebuild.inspect("a").kind == "sequence_example"
    last = tfrebuild.read_arrow("a").read_all().to_pylist()[-1]
    assert last == {"x": 1, "feature_lists/x": [[1, 2], None, []]}


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(tf.compat.v1.Event(wall_time=1.5, step=3).SerializeToString(), id="event"),
        pytest.param(tf.io.serialize_tensor([1.0, 2.0]).numpy(), id="tensor"),
        pytest.param(field(1, example(x=1)), id="example-list"),
        pytest.param(field(1, field(1, field(1, b"\xff") + field(2, field(3, b"")))), id="name-not-utf8"),
        pytest.param(field(1, field(1, field(1, b"x") + field(2, field(2, field(1, b"abc"))))), id="torn-float"),
        pytest.param(
            field(1, field(1, field(1, b"x") + field(2, field(3, field(1, b"\x80" * 10 + b"\x01"))))), id="long-varint"
        ),
        pytest.param(b"plain words", id="text"),
    ],
)
def test_other_records_are_counted_and_resharded(cli, payload):
    Path("a").write_bytes(frames([payload] * 10))
    assert cli("inspect", "a", "--json").json["kind"] == "other"
    assert cli("verify", "a", "--json").json["ok"]
    assert "neither an Example" in cli("spec", "a", status=1).err
    manifest = tfrebuild.rebuild({"input": "a", "split": {"folds": 2}, "output": "out"})
    assert Path("out", manifest["splits"]["fold1"]["shards"][0]["path"]).read_bytes() == frames([payload] * 5)
    assert "neither an Example" in cli("convert", "a", "--to", "p", "--format", "parquet", status=1).err


def test_too_many_features_are_refused():
    write("a", [example({f"n{record}_{i}": 1 for i in range(1000)}) for record in range(101)])
    with pytest.raises(tfrebuild.DataError, match="100,000 distinct feature names"):
        tfrebuild.inspect("a")


@pytest.mark.parametrize("most_bits", [7, 14, 22, 57, 64])
def test_long_lists_of_integers_are_read_and_written_as_protobuf_does(most_bits):
    rng = random.Random(most_bits)
    lists = [[rng.getrandbits(rng.randint(1, most_bits)) for _ in range(length)] for length in range(1, 200, 3)]
    lists = [[value - (value >> 63 << 64) for value in values] for values in lists]
    payloads = [example(ids=values) for values in lists]
    (column,) = edits.decoded(Batch.of_payloads(payloads), [FeatureId("ids", False)])
    assert by_native(column) == lists
    assert list(edits.encoded({FeatureId("ids", False): column}, len(lists)).payloads()) == payloads


@pytest.mark.parametrize("length", [9, 10, 11, 12, 70])
def test_an_overlong_varint_is_found_anywhere_in_a_long_list(length):
    bodies = (b"\x01" * before + b"\x81" * (length - 1) + b"\x01" * (150 - before) for before in range(150))
    payloads = [field(1, field(1, field(1, b"x") + field(2, field(3, field(1, body))))) for body in bodies]
    batch = Batch.of_payloads(payloads)
    (column,), foreign, _ = _native.Scanner([("x", False)]).scan(batch.data, batch.starts)
    if length > 10:
        assert len(foreign) == len(payloads)
        with pytest.raises(DecodeError):
            tf.train.Example.FromString(payloads[60])
    else:
        expected = [by_protobuf(tf.train.Example.FromString(each).features.feature["x"]) for each in payloads]
        assert by_native(Column(*column)) == expected
