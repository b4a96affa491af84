"""The same jobs with what people use today, each tuned as an expert would.

usage: peers.py JOB IN_FOLDER OUT_FOLDER
No peer shuffles, meets its counts exactly or checks the schema, so each does less than tfrebuild.
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tensorflow as tf

CLASSES = 100
CORES = len(os.sched_getaffinity(0))


def codec_of(path: Path) -> str:
    return "GZIP" if path.suffix == ".gz" else ""


def read(path: Path) -> Any:
    return tf.data.TFRecordDataset(str(path), codec_of(path), buffer_size=8 << 20)


def has_large_records(path: Path) -> bool:
    return len(next(read(path).as_numpy_iterator())) > 10_000


def tfdata_rebuild(files: list[Path], out: Path) -> None:
    """Keeps score < 0.9 and gives every label an equal share: one pass to count, one to write."""
    spec = {"label": tf.io.FixedLenFeature([], tf.int64), "score": tf.io.FixedLenFeature([], tf.float32)}
    batch = 32 if has_large_records(files[0]) else 4096

    def kept(path: Path) -> Any:
        def keep(raw: Any) -> Any:
            row = tf.io.parse_example(raw, spec)
            mask = row["score"] < 0.9
            return tf.boolean_mask(raw, mask), tf.boolean_mask(row["label"], mask)

        return read(path).batch(batch).map(keep)

    def count(path: Path) -> Any:
        def add(total: Any, rows: Any) -> Any:
            return total + tf.math.bincount(tf.cast(rows[1], tf.int32), minlength=CLASSES, dtype=tf.int64)

        return kept(path).reduce(tf.zeros(CLASSES, tf.int64), add)

    with ThreadPoolExecutor(CORES) as pool:
        counts = tf.cast(sum(pool.map(count, files)), tf.float32)
        weights = tf.reduce_sum(counts) / CLASSES / counts

        def repeat(raw: Any, label: Any) -> Any:
            copies = tf.cast(tf.gather(weights, label) + tf.random.uniform(tf.shape(label)), tf.int32)
            return tf.gather(raw, tf.repeat(tf.range(tf.size(label)), copies))

        def write(path: Path) -> None:
            writer = tf.data.experimental.TFRecordWriter(str(out / path.name), codec_of(path))
            writer.write(kept(path).map(repeat).unbatch())

        list(pool.map(write, files))


def parsed(path: Path) -> Iterator[Any]:
    for batch in read(path).batch(256).as_numpy_iterator():
        for raw in batch:
            yield tf.train.Example.FromString(raw).features.feature


def protobuf_names(files: list[Path], out: Path) -> None:
    found = {(name, cell.WhichOneof("kind")) for path in files for row in parsed(path) for name, cell in row.items()}
    print(json.dumps({"features": {name: {"kinds": [kind.removesuffix("_list")]} for name, kind in found}}))


def tfdata_resize(files: list[Path], out: Path) -> None:
    """Decodes, resizes and encodes in parallel. Python only puts the new image into its record."""

    def resized(raw: Any) -> Any:
        image = tf.io.decode_jpeg(
            tf.io.parse_single_example(raw, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        )
        return raw, tf.io.encode_jpeg(tf.cast(tf.image.resize(image, (256, 256)), tf.uint8), quality=90)

    for path in files:
        with tf.io.TFRecordWriter(str(out / path.name)) as writer:
            for raw, image in read(path).map(resized, num_parallel_calls=CORES).prefetch(16).as_numpy_iterator():
                example = tf.train.Example.FromString(raw)
                example.features.feature["image"].bytes_list.value[0] = image
                writer.write(example.SerializeToString())


def drain_tabular(dataset: Any) -> None:
    def add(totals: Any, batch: Any) -> Any:
        return totals + tf.stack([tf.size(batch["label"], tf.int64), tf.reduce_sum(batch["tokens"])])

    records, tokens = dataset.reduce(tf.zeros(2, tf.int64), add).numpy().tolist()
    print(json.dumps({"records": records, "tokens": tokens}))


def tfdata_batches(files: list[Path], out: Path) -> None:
    """Is told every feature's type, which tfrebuild finds by first reading all records."""
    kinds = {
        tf.string: ["id", "c0", "c1", "c2"],
        tf.int64: ["label", *(f"i{n}" for n in range(8))],
        tf.float32: ["score", *(f"f{n}" for n in range(8))],
    }
    spec = {name: tf.io.FixedLenFeature([], kind) for kind, names in kinds.items() for name in names}
    spec["tokens"] = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    batches = tf.data.TFRecordDataset(list(map(str, files)), buffer_size=8 << 20).batch(256)
    drain_tabular(batches.map(lambda raw: tf.io.parse_example(raw, spec), tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE))


def tfrebuild_batches(files: list[Path], out: Path) -> None:
    import tfrebuild

    drain_tabular(tfrebuild.load(files, batch_size=256))


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(parents=True)
    globals()[sys.argv[1]](sorted(Path(sys.argv[2]).iterdir()), Path(sys.argv[3]))
