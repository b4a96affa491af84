"""Seeded workloads, written with protobuf and TensorFlow's own writer.

usage: workloads.py NAME FOLDER SCALE
"""

import io
import multiprocessing
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

SHARDS = 16
CLASSES = 100


def zipf_labels(rng: np.random.Generator, count: int) -> list[int]:
    odds = 1 / np.arange(1, CLASSES + 1)
    return rng.choice(CLASSES, size=count, p=odds / odds.sum()).tolist()


def tabular(rng: np.random.Generator, first: int, count: int) -> Iterator[Any]:
    """About 400 bytes: id, label, score, 8 integers, 8 floats, 3 strings and a ragged list."""
    labels, scores = zipf_labels(rng, count), rng.random(count).tolist()
    ints, floats = rng.integers(0, 10**6, (count, 8)).tolist(), rng.random((count, 8)).tolist()
    categories, lengths = rng.integers(0, 1000, (count, 3)).tolist(), rng.integers(0, 16, count).tolist()
    tokens = rng.integers(0, 30000, (count, 16)).tolist()
    for row in range(count):
        example = _labelled(b"row%09d" % (first + row), labels[row], scores[row])
        features = example.features.feature
        for column in range(8):
            features[f"i{column}"].int64_list.value.append(ints[row][column])
            features[f"f{column}"].float_list.value.append(floats[row][column])
        for column in range(3):
            features[f"c{column}"].bytes_list.value.append(b"cat%d" % categories[row][column])
        features["tokens"].int64_list.value.extend(tokens[row][: lengths[row]])
        yield example


def images(rng: np.random.Generator, first: int, count: int) -> Iterator[Any]:
    """About 50 kB: id, label, score, and incompressible bytes that begin like a JPEG."""
    labels, scores = zipf_labels(rng, count), rng.random(count).tolist()
    for row in range(count):
        example = _labelled(b"img%09d.jpg" % (first + row), labels[row], scores[row])
        payload = b"\xff\xd8\xff\xe0" + rng.bytes(int(rng.integers(25_000, 75_000)))
        example.features.feature["image"].bytes_list.value.append(payload)
        yield example


def photos(rng: np.random.Generator, first: int, count: int) -> Iterator[Any]:
    """A real colour JPEG of 1024 by 768, one of 20."""
    pictures = []
    for _ in range(20):
        blobs = Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).resize(
            (1024, 768), Image.Resampling.BICUBIC
        )
        blobs.save(encoded := io.BytesIO(), "JPEG", quality=90)
        pictures.append(encoded.getvalue())
    for row in range(first, first + count):
        example = _labelled(b"img%09d.jpg" % row, 0, 0)
        example.features.feature["image"].bytes_list.value.append(pictures[row % len(pictures)])
        yield example


def _labelled(name: bytes, label: int, score: float) -> Any:
    example = tf.train.Example()
    example.features.feature["id"].bytes_list.value.append(name)
    example.features.feature["label"].int64_list.value.append(label)
    example.features.feature["score"].float_list.value.append(score)
    return example


# Each workload's records, its number of files, and its number of records at scale 1.
WORKLOADS = {
    "tabular": (tabular, SHARDS, 4_000_000),
    "images": (images, SHARDS, 40_000),
    "photos": (photos, 4, 4_000),
}


def write_shard(name: str, folder: Path, scale: float, shard: int) -> None:
    generate, shards, records = WORKLOADS[name]
    count = round(records * scale) // shards
    with tf.io.TFRecordWriter(str(folder / f"in-{shard:05d}-of-{shards:05d}.tfrecord")) as writer:
        for example in generate(np.random.default_rng(shard), shard * count, count):
            writer.write(example.SerializeToString())


if __name__ == "__main__":
    workload = sys.argv[1]
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(partial(write_shard, workload, Path(sys.argv[2]), float(sys.argv[3])), range(WORKLOADS[workload][1]))
