"""TensorFlow Datasets writes the inputs and judges the outputs, offline."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from judges import TRUTH, example, image, read_split, sequence_example, write

import tfrebuild

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it would look for the dataset in its bucket
F = tfds.features


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tf.data.Dataset):
        return [plain(item) for item in value]
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value.numpy(), object).tolist()


def opened(folder):
    return tfds.builder_from_directory(os.path.abspath(folder))


def examples(builder, split="train"):
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    return [plain(each) for each in builder.as_dataset(split=split, read_config=in_order)]


def rebuilt(source="in", output=None, **config):
    output = {"path": "out", "tfds": "rebuilt", "shuffle": False} | (output or {})
    tfrebuild.rebuild({"input": source, "output": output} | config, overwrite=True)
    return opened("out/data")


@pytest.fixture
def original():
    features = F.FeaturesDict(
        {
            "id": F.Scalar(np.int32, doc="Its number."),
            "image": F.Image(shape=(16, 24, 3), encoding_format="png"),
            "label": F.ClassLabel(names=["cat", "dog"]),
            "grid": F.Tensor(shape=(2, 3), dtype=np.float32),
            "raw": F.Tensor(shape=(None, 2), dtype=np.int16, encoding="bytes"),
            "objects": F.Sequence(
                {"kind": F.ClassLabel(names=["a", "b", "c"]), "box": F.BBoxFeature(), "ok": np.bool_}
            ),
            "nested": F.Sequence(F.Sequence(np.int64)),
            "text": F.Translation(["de", "en"]),
        }
    )
    rows = [
        {
            "id": n,
            "image": np.full((16, 24, 3), n, np.uint8),
            "label": n % 2,
            "grid": np.arange(n, n + 6, dtype=np.float32).reshape(2, 3),
            "raw": np.full((n + 1, 2), n, np.int16),
            "objects": [{"kind": k, "box": F.BBox(0.0, 0.0, 0.5, 1.0), "ok": k > 0} for k in range(n % 3 + 1)],
            "nested": [[n], [1, 2]],
            "text": {"de": "Katze", "en": "cat"},
        }
        for n in range(6)
    ]
    write("in/pets-train.tfrecord-00000-of-00001", map(features.serialize_example, rows))
    split = tfds.core.SplitInfo("train", shard_lengths=[6], num_bytes=0)
    tfds.folder_dataset.write_metadata(
        data_dir=os.path.abspath("in"), features=features, split_infos=[split], check_data=False, description="Pets."
    )
    return opened("in")


def test_shapes_dtypes_and_names_need_no_declaring(original, cli):
    module = {}
    exec(cli("spec", "in").out, module)
    parsed = module["parse"](next(iter(tf.data.TFRecordDataset(tf.io.gfile.glob("in/*tfrecord*")).batch(3))))
    assert parsed["objects/box"].to_list()[2] == [[0, 0, 0.5, 1]] * 3
    assert parsed["raw"][1].numpy().tolist() == [[1, 1], [1, 1], [0, 0]]
    record = list(tfrebuild.records("in"))[2]
    assert record["grid"].tolist() == [[2, 3, 4], [5, 6, 7]]
    assert (record["raw"].dtype, record["raw"].shape, record["objects/box"].shape) == (np.int16, (3, 2), (3, 4))
    assert next(iter(tfrebuild.load("in/*tfrecord*", batch_size=2)))["grid"].shape == (2, 2, 3)
    assert tfrebuild.inspect("in").schema.features["objects/kind"]["names"] == ["a", "b", "c"]


def test_a_copy_has_equal_features_and_can_be_rebuilt_again(original, cli):
    copy = rebuilt(filter="id > 0", output={"shards": 2})
    assert repr(copy.info.features) == repr(original.info.features)
    assert (copy.info.features["objects"]["kind"].names, copy.info.description) == (["a", "b", "c"], "Pets.")
    assert examples(copy) == examples(original)[1:]
    assert examples(copy, "train[3:]") == examples(original)[4:]
    cli("verify", "out")
    assert not tfrebuild.rebuild({"input": "out", "output": {"path": "again", "tfds": "again"}})["warnings"]
    assert Path("again/data/features.json").read_text() == Path("out/data/features.json").read_text()


def test_the_features_are_edited_as_the_records_are(original):
    copy = rebuilt(
        derive={"id": "id * 0.5", "objects/ok": {"of": "objects/kind", "values": {"c": 7}, "default": 0}},
        images={"image": {"resize": [8, 10], "format": "jpeg"}},
        columns={"drop": ["grid", "text/de"], "rename": {"label": "animal"}},
    )
    features, last = copy.info.features, examples(copy)[-1]
    assert set(features) == {"id", "image", "animal", "raw", "objects", "nested", "text/en"}
    assert (features["animal"].names, features["image"].shape) == (["cat", "dog"], (8, 10, 3))
    assert (last["id"], last["objects"]["ok"], last["text/en"]) == (2.5, [0, 0, 7], b"cat")
    assert np.shape(last["image"]) == (8, 10, 3)


def test_pruned_objects_keep_their_boxes(original):
    copy = rebuilt(prune={"features": "objects/*", "keep": "`objects/kind` != 1"})
    assert repr(copy.info.features) == repr(original.info.features)
    assert examples(copy)[2]["objects"] == {"kind": [0, 2], "box": [[0, 0, 0.5, 1]] * 2, "ok": [False, True]}


def test_features_are_inferred_without_a_features_json():
    write(
        "in.tfrecord",
        [
            example({"a/label": 1, "image": image(), "pair": [1.0, 2.0], "words": ["x"], "age": 3}),
            example({"a/label": 0, "image": image(1, (8, 4), "PNG"), "pair": [3.0, 4.0], "words": ["y", "z"]}),
        ],
    )
    schema = {"features": {"a/label": {"names": ["no", "no"]}}}
    copy = rebuilt("in.tfrecord", schema=schema)
    second = examples(copy)[1]
    assert np.shape(second.pop("image")) == (4, 8, 3)
    assert second == {"a/label": 0, "pair": [3, 4], "words": [b"y", b"z"], "age": []}
    assert copy.info.features["a/label"].names == ["no", "no (1)"]
    pytest.importorskip("array_record")
    source = rebuilt("in.tfrecord", {"format": "array_record"}, columns={"drop": ["age"]}).as_data_source("train")
    assert (len(source), source[1]["pair"].tolist()) == (2, [3, 4])


def test_the_old_form_of_features_json_and_one_that_is_wrong():
    def old(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    write("in/a.tfrecord", [example(x=[1, 2, 3, 4], y=[1, 2, 3])])
    tensor = old("tensor_feature.Tensor", {"shape": [2, 2], "dtype": "int32"})
    Path("in/features.json").write_text(json.dumps(old("features_dict.FeaturesDict", {"x": tensor, "y": tensor})))
    assert [value.shape for value in next(tfrebuild.records("in")).values()] == [(2, 2), (3,)]
    assert examples(rebuilt()) == [{"x": [[1, 2], [3, 4]], "y": [1, 2, 3]}]
    Path("in/features.json").write_text("{")
    with pytest.warns(UserWarning, match=r"features\.json is not used"):
        tfrebuild.records("in")


@pytest.mark.parametrize(
    ("output", "message"),
    [({"compression": "gzip"}, "uncompressed"), ({"tfds": "My Data"}, "lower case"), ({}, "only Examples")],
)
def test_what_tfds_cannot_read_is_refused(output, message):
    write("in", [sequence_example({}, {"steps": [1]})])
    with pytest.raises(tfrebuild.RebuildError, match=message):
        rebuilt(output=output)


def test_sequence_examples_load_once_their_feature_lists_are_dropped():
    write("in", [sequence_example({"id": n}, {"steps": [1]}) for n in range(2)])
    assert examples(rebuilt(columns={"drop": ["steps"]})) == [{"id": 0}, {"id": 1}]


def test_bridge_has_equal_features_and_episodes(corpus):
    def digest(episode):
        steps = next(iter(episode["steps"].batch(10_000)))
        return plain(episode | {"steps": steps})

    def episodes(builder, split):
        return builder.as_dataset(split=split, read_config=tfds.ReadConfig(interleave_cycle_length=1))

    original = opened(corpus / "bridge-tfds/bridge_dataset/1.0.0")
    copy = rebuilt(corpus / "bridge-tfds", {"shards": 3}, filter="`episode_metadata/episode_id` % 2 == 1")
    assert copy.info.features.to_json() == original.info.features.to_json()
    kept = [digest(each) for each in episodes(original, "val") if each["episode_metadata"]["episode_id"] % 2]
    assert 0 < len(kept) < 25
    assert list(map(digest, episodes(copy, "validation"))) == kept


def test_adult_loads(corpus):
    copy = rebuilt(corpus / "adult")
    assert copy.info.splits.total_num_examples == TRUTH["adult"]["records"]
    loaded = examples(copy, "test[:200]")
    for record, payload in zip(loaded, read_split("out", "test")[:200], strict=True):
        stored = tf.train.Example.FromString(payload).features.feature
        for name, values in record.items():
            kind = stored[name].WhichOneof("kind")
            assert np.ravel(np.array(values, object)).tolist() == (
                list(getattr(stored[name], kind).value) if kind else []
            )
    assert (
        sum(len(batch["age"]) for batch in copy.as_dataset(split="train+test", batch_size=4096))
        == TRUTH["adult"]["records"]
    )


def stored(folder, feature, value, splits=("train",)):
    features = F.FeaturesDict({"x": feature})
    for split in splits:
        write(f"{folder}/set-{split}.tfrecord-00000-of-00001", [features.serialize_example({"x": value})])
    infos = [tfds.core.SplitInfo(split, shard_lengths=[1], num_bytes=0) for split in splits]
    tfds.folder_dataset.write_metadata(
        data_dir=os.path.abspath(folder), features=features, split_infos=infos, check_data=False
    )


def test_dev_beside_validation_stays_a_split():
    stored("in", F.Scalar(np.int64), 1, ("train", "dev", "validation"))
    assert sorted(rebuilt().info.splits) == ["dev", "train", "validation"]


def test_buffers_are_not_taken_for_another_coding():
    for folder, dtype, encoding in (("a", np.float32, "bytes"), ("b", np.int32, "bytes"), ("c", np.float32, "zlib")):
        stored(folder, F.Tensor(shape=(2,), dtype=dtype, encoding=encoding), np.ones(2, dtype))
    with pytest.raises(tfrebuild.DataError, match=r"float32 as bytes in .*, and int32 as bytes"):
        rebuilt(["a", "b"])
    with pytest.raises(tfrebuild.DataError, match="says that it is compressed"):
        rebuilt("c", schema={"features": {"x": {"as": "float32"}}})
