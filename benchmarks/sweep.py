"""Makes one dimension of a job ten times as large, for each in turn. Cost should grow no faster than the job.

usage: sweep.py [--folder FOLDER] [NAME...]
"""

import argparse
import gzip
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")

import numpy as np
import tensorflow as tf
from data import BIN, HERE
from measure import measure


def example(**features: Any) -> bytes:
    record = tf.train.Example()
    for name, value in features.items():
        cell = record.features.feature[name]
        (cell.float_list if isinstance(value, float) else cell.int64_list).value.append(value)
    return record.SerializeToString()


def write(path: Path, records: Iterable[bytes]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)


def floats(folder: Path, records: int, width: int, files: int) -> None:
    record = example(**{f"f{column}": column / 7 for column in range(width)})
    for file in range(files):
        write(folder / f"part-{file:05d}.tfrecord", [record] * (records // files))


def sparse(folder: Path, names: int) -> None:
    chosen = np.random.default_rng(0).integers(0, names, (50_000, 10)).tolist()
    write(folder / "a.tfrecord", (example(**{f"n{name}": 1 for name in row}) for row in chosen))


def long_sequences(folder: Path, steps: int) -> None:
    one = tf.train.SequenceExample()
    one.feature_lists.feature_list["x"].feature.add().float_list.value.append(0.5)
    step = one.feature_lists.feature_list["x"].SerializeToString()
    one.feature_lists.feature_list["x"].ParseFromString(step * steps)
    write(folder / "a.tfrecord", [one.SerializeToString()] * 10)


def keyed(folder: Path, keys: int = 33_000) -> None:
    write(folder / "a.tfrecord", (example(key=row * row % keys + row % keys) for row in range(330_000)))


def one_gzip(folder: Path, records: int) -> None:
    write(folder / "piece", (example(key=row % 100, id=row) for row in range(100_000)))
    piece = (folder / "piece").read_bytes()
    (folder / "piece").unlink()
    with gzip.open(folder / "a.tfrecord.gz", "wb", compresslevel=1) as file:
        for _ in range(records // 100_000):
            file.write(piece)


@dataclass(frozen=True)
class Dimension:
    largest: int
    generate: Callable[[Path, int], None]
    config: Callable[[int], dict[str, Any]] | None = None  # None: `inspect`
    output: dict[str, Any] = field(default_factory=dict)


BALANCE = {"resample": {"key": "key", "balance": "equal"}}
DIMENSIONS = {
    "files of 300 floats": Dimension(1_000, lambda folder, n: floats(folder, 5_000, 300, n)),
    "floats a record": Dimension(10_000, lambda folder, n: floats(folder, 500, n, 1)),
    "sparse names": Dimension(10_000, sparse, lambda _: {}, {"format": "parquet"}),
    "steps": Dimension(1_000_000, long_sequences, lambda _: {}),
    "folds": Dimension(100, lambda folder, _: keyed(folder), lambda n: {"split": {"folds": n, "stratify": "key"}}),
    "strata": Dimension(33_000, keyed, lambda _: {"split": {"folds": 100, "stratify": "key"}}),
    "groups": Dimension(33_000, keyed, lambda _: {"split": {"folds": 100, "group": "key"}}),
    "records in one gzip": Dimension(10_000_000, one_gzip, lambda _: BALANCE),
    "small files": Dimension(20_000, lambda folder, n: floats(folder, n, 2, n), lambda _: {"filter": "f1 > 0"}),
    "shards": Dimension(2_000, lambda folder, _: keyed(folder), lambda n: {"output": {"shards": n}}),
    "copies": Dimension(30, lambda folder, _: keyed(folder), lambda n: {"resample": {"weight": n}}),
}


def command_for(root: Path, name: str, size: int) -> list[str | Path]:
    dimension, source = DIMENSIONS[name], root / "sweep" / f"{name} {size}"
    if not source.exists():
        unfinished = source.with_name("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        dimension.generate(unfinished, size)
        unfinished.rename(source)
    if dimension.config is None:
        return [BIN / "tfrebuild", "inspect", source]
    config = dimension.config(size)
    output = {"path": str(root / "sweep/out"), **dimension.output, **config.get("output", {})}
    (path := source.with_name(f"{source.name}.yaml")).write_text(
        json.dumps(config | {"input": str(source), "output": output})
    )
    return [BIN / "tfrebuild", "run", path, "--overwrite"]


def sweep(root: Path, names: Iterable[str]) -> None:
    print(f"{'':22}{'size':>12}{'seconds':>9}{'CPU s':>8}{'memory MB':>11}{'/ a tenth':>11}")
    for name in names:
        largest = DIMENSIONS[name].largest
        tenth, whole = (measure(command_for(root, name, size)) for size in (largest // 10, largest))
        print(
            f"{name:22}{largest:12,}{whole.seconds:9.1f}{whole.cpu_seconds:8.1f}{whole.memory / 1e6:11.0f}"
            f"{whole.seconds / tenth.seconds:11.1f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(DIMENSIONS))
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build/bench")
    arguments = parser.parse_args()
    sweep(arguments.folder.resolve(), arguments.names or DIMENSIONS)
