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
import pyarrow as pa
import tensorflow as tf
from data import BIN, HERE
from measure import measure
from pyarrow import csv


def example(**features: Any) -> bytes:
    record = tf.train.Example()
    for name, value in features.items():
        cell = record.features.feature[name]
        (cell.float_list if isinstance(value, float) else cell.int64_list).value.extend(np.ravel(value).tolist())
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


def lists(folder: Path, items: int, records: int = 100) -> None:
    write(
        folder / "a.tfrecord",
        (example(id=row, t=range(row, row + items), ok=range(0, items, 2)) for row in range(records)),
    )


def wide_table(folder: Path, columns: int) -> None:
    write(folder / "a.tfrecord", (example(id=row) for row in range(2000)))
    rows = (",".join(map(str, [row] * (columns + 1))) for row in range(2000))
    header = ",".join(["id", *(f"c{column}" for column in range(columns))])
    (folder.parent / f"wide{columns}.csv").write_text("\n".join([header, *rows]))


def long_table(folder: Path, rows: int) -> None:
    write(folder / "a.tfrecord", (example(id=row * 7) for row in range(200_000)))
    csv.write_csv(pa.table({"id": np.arange(rows), "x": np.arange(rows) / 8}), folder.parent / f"long{rows}.csv")


def steps(*each: dict[str, Any]) -> Callable[[int], dict[str, Any]]:
    return lambda _: {"steps": list(each)}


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
    "items to prune": Dimension(
        20_000, lambda folder, n: lists(folder, n, 4), steps({"prune": {"features": "t", "keep": "t in ok"}})
    ),
    "joined columns": Dimension(
        2_000, wide_table, lambda n: {"join": {"table": f"wide{n}.csv", "key": "id"}, "dedupe": True}
    ),
    "joined rows": Dimension(20_000_000, long_table, lambda n: {"join": {"table": f"long{n}.csv", "key": "id"}}),
    "features to map": Dimension(
        2_000, lambda folder, n: floats(folder, 100, n, 1), steps({"map": {"python": "copy:copy"}})
    ),
    "items to explode": Dimension(30_000, lists, steps({"columns": {"drop": "ok"}}, {"explode": "t"})),
    "items in windows": Dimension(
        30_000, lists, steps({"columns": {"drop": "ok"}}, {"window": {"features": "t", "size": 16, "stride": 4}})
    ),
    "items to pack": Dimension(100_000, lists, steps({"pack": {"feature": "t", "length": 512}})),
    "values in a vocabulary": Dimension(
        100_000, lambda folder, n: lists(folder, n, 10), steps({"vocabulary": {"t": {}}})
    ),
    "keys to aggregate": Dimension(
        330_000, keyed, steps({"aggregate": {"per": "key", "features": {"s": "std(key)", "n": "rank(key)"}}})
    ),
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
