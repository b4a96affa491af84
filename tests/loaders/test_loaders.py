import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from judges import KINDLESS, example, image, sequence_example, write

import tfrebuild


def batches(*arguments, **options):
    dataset = tfrebuild.load(*arguments, **options)
    return [
        {name: v.to_list() if isinstance(v, tf.RaggedTensor) else v.numpy().tolist() for name, v in b.items()}
        for b in dataset
    ]


def test_competition_files_are_named_and_get_their_spec(cli):
    write("train00-2071.tfrec", [example(image=image(n), image_name=f"ISIC_{n}", target=n % 2) for n in range(9)])
    shown = cli("inspect", "train00-2071.tfrec", "--count", "target").out
    assert all(part in shown for part in ("image_name", "target", "JPEG", "24x16", "55.6%"))
    module = {}
    exec(cli("spec", "train00-2071.tfrec").out, module)
    kinds = {"image": tf.string, "image_name": tf.string, "target": tf.int64}
    assert module["FEATURES"] == {name: tf.io.FixedLenFeature([], dtype) for name, dtype in kinds.items()}
    assert "<jpeg 24x16, " in cli("head", "train00-2071.tfrec").out


def test_sequence_examples_with_raw_positions(cli):
    positions = [np.arange(steps * 3, dtype=np.float32).reshape(steps, 3) for steps in (2, 4)]
    write(
        "a",
        [
            sequence_example({"framecount": len(p), "label": 1}, {"positions": [row.tobytes() for row in p]})
            for p in positions
        ],
    )
    assert batches("a")[0] == {"framecount": 2, "label": 1, "positions": [row.tobytes() for row in positions[0]]}
    schema = {"features": {"positions": {"as": "float32"}}}
    assert [record["positions"] for record in batches("a", schema=schema)] == [p.tolist() for p in positions]
    assert all(isinstance(spec, tf.TensorSpec) for spec in tfrebuild.load("a", schema=schema).element_spec.values())
    (batch,) = batches("a", schema=schema, batch_size=2, lengths=True)
    assert (np.shape(batch["positions"]), batch["positions_length"]) == ((2, 4, 3), [2, 4])
    assert np.array_equal(list(tfrebuild.records("a", schema=schema))[1]["positions"], positions[1])
    module = {}
    exec(cli("spec", "a", "--set", "schema.features.positions.as=float32").out, module)
    assert (
        module["parse"](next(iter(tf.data.TFRecordDataset("a"))))["positions"].numpy().tolist() == positions[0].tolist()
    )


def test_filtered_batches_are_full_and_padded():
    rng = np.random.default_rng(0)
    rows = [
        (float(rng.random(dtype=np.float32)), rng.random(rng.integers(50, 70), np.float32).tolist())
        for _ in range(3000)
    ]
    for file in range(3):
        write(
            f"out{file}.tfexamples",
            [example(filter_on_this=f, sequence=s) for f, s in rows[file * 1000 : file * 1000 + 1000]],
        )
    found = batches("out*.tfexamples", filter="filter_on_this < 0.5", batch_size=20, drop_remainder=True)
    kept = [sequence for value, sequence in rows if value < 0.5]
    assert len(found) == len(kept) // 20
    for number, batch in enumerate(found):
        own = kept[number * 20 : number * 20 + 20]
        assert batch["sequence"] == [sequence + [0] * (max(map(len, own)) - len(sequence)) for sequence in own]


def test_ragged_lengths_and_missing_scalars():
    write("a", [example(id=0, some=5, tokens=[1, 2]), example(id=1, tokens=[3]), example(id=2, some=KINDLESS)])
    assert batches("a", batch_size=3, ragged=True) == [
        {"id": [0, 1, 2], "some": [[5], [], []], "tokens": [[1, 2], [3], []]}
    ]
    padded = {
        "some": [5, -7, -7],
        "some_length": [1, 0, 0],
        "tokens": [[1, 2], [3, 0], [0, 0]],
        "tokens_length": [2, 1, 0],
    }
    assert batches("a", batch_size=3, lengths=True, features=["some", "tokens"], fill=-7) == [padded]
    first = next(tfrebuild.records("a"))
    assert (first["id"], first["tokens"].dtype, list(tfrebuild.records("a"))[2]) == (
        0,
        np.int64,
        {"id": 2, "some": None, "tokens": None},
    )


def test_splits_shuffling_and_mixed_compression():
    for number, compression in enumerate(["", "GZIP", "ZLIB"]):
        write(f"in/train-{number}", [example(id=number * 50 + n) for n in range(50)], compression)
    write("in/test", [example(id=-1)])
    with pytest.raises(tfrebuild.ConfigError, match="train, test"):
        tfrebuild.load("in")

    def order(**options):
        return [record["id"] for record in batches("in", split="train", **options)]

    assert order() == list(range(150)) == sorted(order(shuffle=True, seed=1))
    assert order(shuffle=True, seed=1) == order(shuffle=True, seed=1) != order(shuffle=True, seed=2)
    assert tfrebuild.read_arrow("in", split="test").read_all().equals(pa.table({"id": [-1]}))


def test_it_is_made_of_tensorflows_own_ops():
    write("a", [example(id=n, tokens=[n] * (n + 1)) for n in range(8)])
    dataset = tfrebuild.load("a", filter="id != 3", batch_size=2, drop_remainder=True)
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()
    assert dataset.element_spec["tokens"].shape.as_list() == [2, None]
    distributed = tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(dataset)
    assert [batch["id"].numpy().tolist() for batch in distributed] == [[0, 1], [2, 4], [5, 6]]


def test_a_manifest_gives_the_types_without_a_scan(monkeypatch):
    write("a", [example(id=n, raw=np.int16([n, 2]).tobytes()) for n in range(3)])
    tfrebuild.rebuild(
        {"input": "a", "schema": {"features": {"raw": {"as": "int16"}}}, "output": {"path": "out", "shuffle": False}}
    )
    monkeypatch.setattr("tfrebuild.loaders.opened.scan_dataset", None)
    assert batches("out", batch_size=3, filter="id > 0") == [{"id": [1, 2], "raw": [[1, 2], [2, 2]]}]


def test_widened_features_load_as_floats():
    write("in/a", [example(fare=1.5, id=0)])
    write("in/b", [example(fare=7, id=1)])
    with pytest.raises(tfrebuild.DataError, match="conflicting"):
        tfrebuild.load("in")
    assert batches("in", features=["id"], batch_size=2) == [{"id": [0, 1]}]
    assert batches("in", schema={"on_conflict": "widen"}, filter="fare > 1", batch_size=2) == [
        {"fare": [1.5, 7.0], "id": [0, 1]}
    ]


def test_tensors_and_shapes():
    fixed, varying = np.arange(6, dtype=np.uint16).reshape(2, 3), [np.ones((n, 2)) for n in (1, 2)]
    serialized = [
        example(
            fixed=tf.io.serialize_tensor(fixed).numpy(),
            varying=tf.io.serialize_tensor(v).numpy(),
            boxes=[1] * 2 * len(v),
        )
        for v in varying
    ]
    write("a", serialized)
    schema = {"features": {"fixed": {"as": "tensor"}, "varying": {"as": "tensor"}, "boxes": {"shape": [None, 2]}}}
    expected = [{"boxes": v.tolist(), "fixed": fixed.tolist(), "varying": v.tolist()} for v in varying]
    assert batches("a", schema=schema) == expected
    assert [
        {name: array.tolist() for name, array in record.items()} for record in tfrebuild.records("a", schema=schema)
    ] == expected


def test_a_spec_works_whatever_the_names(cli):
    names = ['quo"te', "back\\slash", "new\nline", "a b/c.d", "A", "a", "名前", "class", '"""', "{x}"]
    context = dict.fromkeys(names, 1) | {"absent": None, "empty": [], "kindless": KINDLESS}
    lists = {"a": [[1, 2], [3]], "it's": [1.0], "gaps": [1, KINDLESS, []]}
    records = write(
        "a", [sequence_example(context, lists), sequence_example(context | {"absent": 2.0, "empty": 1}, {})]
    )
    module = {}
    exec(cli("spec", "a").out, module)
    parsed = module["parse"](tf.constant(records))
    assert parsed.keys() == {*context, "feature_lists/a", "it's", "gaps"} == batches("a", batch_size=2)[0].keys()
    assert parsed["feature_lists/a"].to_list() == [[[1, 2], [3]], []]
    assert "##SEQUENCE##" in cli("spec", "a", "--format", "pbtxt").out


def test_looking_at_data_imports_neither_beam_nor_tensorflow():
    write("a", [example(id=1)])
    code = "import sys, tfrebuild; tfrebuild.inspect('a'); list(tfrebuild.records('a')); "
    code += "print({'apache_beam', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
