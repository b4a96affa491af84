"""Test data is written, and results are read, by TensorFlow and protobuf rather than by tfrebuild."""

import io
import json
import os
import struct
import wave
from collections import Counter
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow as tf
from conftest import CORPUS
from PIL import Image

KINDLESS = object()
TRUTH = json.loads((CORPUS / "truth.json").read_text()) if (CORPUS / "truth.json").exists() else {}


def datasets_of(*kinds):
    return [name for name, truth in TRUTH.items() if truth["kind"] in kinds] or ["absent"]


def feature(value):
    if isinstance(value, tf.train.Feature):
        return value
    if value is KINDLESS:
        return tf.train.Feature()
    values = list(value) if isinstance(value, list | np.ndarray) else [value]
    if values and isinstance(values[0], str | bytes):
        return tf.train.Feature(bytes_list={"value": [v.encode() if isinstance(v, str) else v for v in values]})
    if values and isinstance(values[0], float | np.floating):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(int64_list={"value": values})


def example(features=None, /, **more):
    """None leaves a key out."""
    given = {name: feature(value) for name, value in ((features or {}) | more).items() if value is not None}
    return tf.train.Example(features={"feature": given} if given else None).SerializeToString()


def sequence_example(context, lists):
    steps = {name: {"feature": list(map(feature, values))} for name, values in lists.items() if values is not None}
    message = tf.train.SequenceExample.FromString(example(context))
    message.MergeFrom(tf.train.SequenceExample(feature_lists={"feature_list": steps} if steps else None))
    return message.SerializeToString()


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def frames(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def write(path, payloads, compression=""):
    payloads = list(payloads)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return payloads


def read(path, compression=None):
    if compression is None:
        compression = {".gz": "GZIP", ".zz": "ZLIB"}.get(Path(path).suffix, "")
    batches = tf.data.TFRecordDataset(str(path), compression).batch(1024)
    return [payload for batch in batches.as_numpy_iterator() for payload in batch]


def manifest_of(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def read_split(folder, split="train"):
    return [
        payload
        for shard in manifest_of(folder)["splits"][split]["shards"]
        for payload in read(Path(folder) / shard["path"])
    ]


def read_corpus(name):
    """Each data file's records, by its path below the dataset."""
    files = {path: file for path, file in TRUTH[name]["files"].items() if not file.get("sidecar")}
    return {
        path: read(CORPUS / name / path, file["compression"].upper().replace("NONE", ""))
        for path, file in files.items()
    }


def value(payload, name):
    """A feature's one value, or a list of its several."""
    found = tf.train.Example.FromString(payload).features.feature[name]
    kind = found.WhichOneof("kind")
    values = [v.decode() if kind == "bytes_list" else v for v in getattr(found, kind).value] if kind else []
    return values[0] if len(values) == 1 else values or None


def column(folder, name, split="train"):
    return [value(payload, name) for payload in read_split(folder, split)]


def counts(folder, name, split="train"):
    return Counter(column(folder, name, split))


def data_files(folder):
    return {path.name: path.read_bytes() for path in sorted((Path(folder) / "data").iterdir())}


def labelled(path, sizes):
    """Records with a running `id`, and each `label` as often as `sizes` says, interleaved."""
    labels = [label for label, count in sizes.items() for _ in range(count)]
    order = np.random.default_rng(0).permutation(len(labels))
    return write(path, (example(id=number, label=labels[at]) for number, at in enumerate(order)))


def image(seed=0, size=(24, 16), kind="JPEG", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(encoded := io.BytesIO(), kind, **options)
    return encoded.getvalue()


def assert_accounted(manifest):
    written = sum(split["records"] for split in manifest["splits"].values())
    made = manifest["copies"] + manifest.get("made", 0) - manifest.get("merged", 0)
    assert manifest["read"] + made == written + sum(manifest["dropped"].values())


def comparable(payload):
    """A record's features by protobuf's parse. Floats compare by their bits, and a kindless feature as absent."""
    message = tf.train.SequenceExample.FromString(payload)
    context = {name: f.SerializeToString() for name, f in message.context.feature.items() if f.WhichOneof("kind")}
    return context, {name: steps.SerializeToString() for name, steps in message.feature_lists.feature_list.items()}


def load_dataset(folder, **options):
    import datasets  # slow, and few tests need it

    return datasets.load_dataset(os.path.abspath(folder), cache_dir=os.path.abspath("cache"), **options)


def sound():
    with wave.open(encoded := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(200))
    return encoded.getvalue()
