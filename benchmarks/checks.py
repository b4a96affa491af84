"""Judges each output with TensorFlow or pyarrow. A time counts only once its check has passed."""

import filecmp
import functools
import gzip
import json
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
from peers import has_large_records, parsed, read


def require(holds: object, problem: str) -> None:
    if not holds:
        raise SystemExit(f"wrong output: {problem}")


def data_files(folder: Path) -> list[Path]:
    return sorted((folder / "data" if (folder / "data").is_dir() else folder).iterdir())


def column(folder: Path, name: str, dtype: str) -> np.ndarray:
    """One feature of every record. TensorFlow checks each checksum on the way."""

    def of_file(path: Path) -> list[np.ndarray]:
        if path.suffix == ".parquet":
            return [pq.read_table(path, columns=[name])[name].to_numpy()]
        batches = read(path).batch(64 if has_large_records(path) else 8192)
        spec = {name: tf.io.FixedLenFeature([], dtype)}
        return list(batches.map(lambda raw: tf.io.parse_example(raw, spec)[name]).as_numpy_iterator())

    with ThreadPoolExecutor() as pool:
        return np.concatenate([part for parts in pool.map(of_file, data_files(folder)) for part in parts])


input_column = functools.cache(column)


def kept(source: Path) -> np.ndarray:
    return input_column(source, "score", "float32") < np.float32(0.9)


def copied(source: Path, out: Path, stdout: str) -> None:
    files = (path for path in source.rglob("*") if path.is_file())
    require(all(filecmp.cmp(path, out / path.relative_to(source), shallow=False) for path in files), "the copy differs")


def has_every_box(source: Path, out: Path, stdout: str) -> None:
    from pycocotools.coco import COCO

    judge = COCO(next(source.glob("annotations/*.json")))
    records = tf.data.TFRecordDataset(sorted(map(str, out.glob("data/*")))).as_numpy_iterator()
    for record, (number, said) in zip(records, judge.imgs.items(), strict=True):
        found, expected = tf.train.Example.FromString(record).features.feature, judge.imgToAnns[number]
        photo = (source / "train2017" / said["file_name"]).read_bytes()
        require(found["image/encoded"].bytes_list.value == [photo], "a photo differs")
        labels = [each["category_id"] for each in expected]
        require(found["image/object/class/label"].int64_list.value == labels, "the labels differ")
        lefts = [each["bbox"][0] / said["width"] for each in expected]
        require(np.allclose(found["image/object/bbox/xmin"].float_list.value, lefts), "the boxes differ")


def balanced(
    source: Path, out: Path, stdout: str, exact: bool = True, key: str = "label", modulo: int = 100, times: int = 1
) -> None:
    counts = np.bincount(column(out, key, "int64") % modulo)
    counts, size = counts[counts > 0], times * kept(source).sum()
    keys = len(np.unique(input_column(source, key, "int64")[kept(source)] % modulo))
    require(len(counts) == keys, f"{len(counts)} keys instead of {keys}")
    if exact:
        require(counts.sum() == size and np.ptp(counts) <= 1, f"counts from {counts.min()} to {counts.max()}")
    else:
        require(np.abs(counts - size / keys).max() < 6 * np.sqrt(size / keys), "the labels are not near equal")


def balanced_and_small(source: Path, out: Path, stdout: str) -> None:
    """The peer's files are no measure of size: it writes a record's copies side by side, where they cost nothing."""
    balanced(source, out, stdout)
    packed = data_files(out)[0].read_bytes()
    excess = len(packed) / len(gzip.compress(gzip.decompress(packed), 6)) - 1
    print(f"the first shard is {excess:.1%} larger than at zlib's default level")
    require(excess <= 0.1, "the files are too large")


def _copied_by_row(source: Path, out: Path, copies: Callable[[np.ndarray], np.ndarray]) -> None:
    rows = np.flatnonzero(kept(source))
    expected = copies(rows)
    written = np.bincount([int(name[3:]) for name in column(out, "id", "string")], minlength=rows[-1] + 1)
    require(np.array_equal(written[rows], expected) and written.sum() == expected.sum(), "copies differ from weights")


def by_last_digit(source: Path, out: Path, stdout: str) -> None:
    _copied_by_row(source, out, lambda rows: 1 - (rows % 10 == 0) + (rows % 10 == 7))


def edited(source: Path, out: Path, stdout: str) -> None:
    """The table gives the ids of every fourth row 0, 1 and 2 in turn."""
    balanced(source, out, stdout)
    require(np.array_equal(column(out, "band", "int64"), column(out, "i0", "int64") // 1000), "band differs")
    require(np.array_equal(column(out, "large", "int64"), column(out, "f0", "float32") > 0.5), "large differs")
    for row, _ in zip(parsed(data_files(out)[0]), range(10_000), strict=False):
        number = int(row["id"].bytes_list.value[0][3:])
        require(row["weight"].int64_list.value == [number // 4 % 3] * (number % 4 == 0), "the joined column differs")


def resized(source: Path, out: Path, stdout: str) -> None:
    require(np.array_equal(column(out, "id", "string"), input_column(source, "id", "string")), "the ids differ")
    for new, old in zip(
        column(out, "image", "string")[::97], input_column(source, "image", "string")[::97], strict=True
    ):
        expected = tf.image.resize(tf.io.decode_jpeg(old), (256, 256)).numpy()
        require(np.abs(tf.io.decode_jpeg(new).numpy() - expected).mean() < 12, "an image differs")


def inspected(source: Path, out: Path, stdout: str) -> None:
    report, first = json.loads(stdout), data_files(source)[0]
    rows = zip(parsed(first), range(100), strict=False)
    kinds = {name: [cell.WhichOneof("kind").removesuffix("_list")] for row, _ in rows for name, cell in row.items()}
    require({name: found["kinds"] for name, found in report["features"].items()} == kinds, "the kinds differ")
    require(report.get("records") in (None, len(kept(source))), "the number of records differs")


def has_every_row(source: Path, out: Path, stdout: str) -> None:
    """The ids of a raw workload count its rows."""
    lines = sum(sum(1 for _ in path.open("rb")) - (path.suffix == ".csv") for path in source.iterdir())
    ids = pc.utf8_slice_codeunits(pa.array(column(out, "id", "string"), "string"), 3).cast("int64").to_numpy()
    require(np.array_equal(np.sort(ids), np.arange(lines)), "the ids differ")


@functools.cache
def expected_batches(source: Path) -> tuple[int, float]:
    rows = (row for path in data_files(source) for row in parsed(path))
    sums = [sum(row["sequence"].float_list.value) for row in rows if row["filter_on_this"].float_list.value[0] < 0.5]
    return len(sums) // 20 * 20, sum(sums[: len(sums) // 20 * 20])


@functools.cache
def expected_sums(source: Path) -> dict[str, int]:
    spec = {"tokens": tf.io.RaggedFeature(tf.int64)}
    lists = (tf.io.parse_example(raw, spec)["tokens"] for path in data_files(source) for raw in read(path).batch(8192))
    sums = [(int(each.nrows()), int(tf.reduce_sum(each))) for each in lists]
    return dict(zip(("records", "tokens"), map(sum, zip(*sums, strict=True)), strict=True))


def summed(source: Path, out: Path, stdout: str) -> None:
    require(json.loads(stdout) == expected_sums(source), "the batches differ")


def says(text: str, source: Path, out: Path, stdout: str) -> None:
    require(text in stdout, f"{text!r} was not printed")


def compared(old: Path, source: Path, out: Path, stdout: str) -> None:
    found, scores = json.loads(stdout), input_column(old, "score", "float32")
    removed, changed = int((scores >= np.float32(0.99)).sum()), int((scores < np.float32(0.001)).sum())
    require(found["splits"] == {"train": {"old": len(scores), "new": len(scores) - removed}}, found["splits"])
    require(found["ok"] and 0 < found["drift"]["score"]["distance"] < 0.05, found["drift"])
    records = {"added": 0, "removed": removed, "changed": changed, "moved": 0}
    require(found.get("records", records) == records, found.get("records"))


def only_originals(source: Path, out: Path, stdout: str) -> None:
    def rows(folder: Path) -> list[dict[str, object]]:
        return [json.loads(line) for path in data_files(folder) for line in path.open("rb")]

    require(rows(out) == [row for row in rows(source) if not row["copy"]], "the lines differ")


def has_one_more(source: Path, out: Path, stdout: str) -> None:
    before, after = (np.sort(column(folder, "i0", "int64")) for folder in (source, out))
    require(np.array_equal(before + 1, after), "i0 is not one more")


def _lists(folder: Path, name: str, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """The values of a list in every record, and each record's number of them."""
    if (files := data_files(folder))[0].suffix == ".parquet":
        lists = pq.read_table(files[0], columns=[name])[name]
        return pc.list_flatten(lists).to_numpy(), pc.list_value_length(lists).to_numpy()
    spec = {name: tf.io.RaggedFeature(tf.as_dtype(dtype))}
    batches = [
        tf.io.parse_example(raw, spec)[name]
        for path in files
        for raw in read(path).batch(256 if has_large_records(path) else 8192)
    ]
    return np.concatenate([each.values for each in batches]), np.concatenate([each.row_lengths() for each in batches])


def grouped(source: Path, out: Path, stdout: str, by: tuple[str, ...] = ("c0", "c1")) -> None:
    scores, lengths = _lists(out, "score", "float32")
    keys = (
        pa.table({name: input_column(source, name, "string") for name in by})
        .group_by(by)
        .aggregate([([], "count_all")])
    )
    require(np.array_equal(np.sort(lengths), np.sort(keys["count_all"])), "the groups differ in size")
    falls = np.setdiff1d(np.flatnonzero(np.diff(scores) < 0) + 1, np.cumsum(lengths))
    # The peer's `list` keeps the order of its input only within a thread's share of it.
    require(len(falls) <= len(lengths) * (data_files(out)[0].suffix == ".parquet"), "the scores are not in order")


def without_copies(source: Path, out: Path, stdout: str) -> None:
    documents = sum(1 for path in source.iterdir() for _ in path.open("rb"))
    if data_files(out)[0].suffix == ".jsonl":
        copies = np.array([json.loads(line)["metadata"]["copy"] for path in data_files(out) for line in path.open()])
    else:
        copies = column(out, "copy", "int64")
    require(0 <= len(copies) - 0.9 * documents <= 0.001 * documents, f"{len(copies):,} of {documents:,} are left")


def without_halves(source: Path, out: Path, stdout: str) -> None:
    """Every tenth photo is a copy. One in a thousand others may be lost to a false match."""
    originals = {path.name.encode() for path in source.iterdir() if not path.stem.endswith("9")}
    found = set(column(out, "path", "string"))
    require(found <= originals, "a copy is left")
    require(len(found) >= 0.999 * len(originals), "too many photos were dropped")


def counted_files(source: Path, out: Path, stdout: str) -> None:
    require(int(stdout) == len(list(source.iterdir())), "not every file was read")


def same_chats(earlier: list[list[int]], source: Path, out: Path, stdout: str) -> None:
    """The packs hold every chat whole, with the ids that the other contestant gave it."""
    checksums = []
    for path in (out / "data").glob("*.parquet"):
        for packs in pq.ParquetFile(path).iter_batches(1000, columns=["input_ids", "seq_lengths"]):
            require(pc.max(pc.list_value_length(packs["input_ids"])).as_py() <= 2048, "a pack is too long")
            ids = packs["input_ids"].flatten().to_numpy().astype(np.int64)
            checksums += map(zlib.crc32, np.split(ids, np.cumsum(packs["seq_lengths"].flatten())[:-1]))
    require(len(checksums) == sum(path.read_bytes().count(b"\n") for path in source.iterdir()), "chats are missing")
    earlier.append(sorted(checksums))
    require(earlier[-1] == earlier[0], "the ids differ")


def packed(tokens: list[int], source: Path, out: Path, stdout: str) -> None:
    """`tokens` has the peer's count, with a separator for each text."""
    lengths = _lists(out, "t", "int64")[1]
    require(set(lengths) == {512} and len(lengths) == tokens[0] // 512, "tokens are missing")
