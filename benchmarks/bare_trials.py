"""The least that our method costs with the same libraries: with no checks, statistics or report.

usage: bare_trials.py JOB IN_FOLDER OUT_FOLDER
"""

import mmap
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from functions import add_one_to_batch
from step_peers import CORES, TOKENIZER

SHARDS = 16


def _beside_beam(work: Callable[[], Any]) -> Any:
    """Does the work while Beam loads, as the command loads it, and runs an empty pipeline."""
    from tfrebuild.cli.startup import starting_quickly

    with ThreadPoolExecutor(1) as beside:
        with starting_quickly(lean=True):
            done = beside.submit(work)
            import apache_beam as beam
            from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
            _ = pipeline | beam.Impulse()
        return done.result()


def _write_parquet(table: Any, path: Path) -> None:
    import pyarrow.parquet as pq

    pq.write_table(
        table, path, compression="zstd", use_dictionary=["label", "c0", "c1", "c2"], write_page_checksum=True
    )


def rebuild(source: Path, out: Path, dictionaries: tuple[str, ...] = ()) -> None:
    import numpy as np
    import pyarrow.parquet as pq

    dataset = pq.ParquetDataset(sorted(source.iterdir()), read_dictionary=dictionaries, page_checksum_verification=True)
    table = _beside_beam(lambda: dataset.read().combine_chunks())
    passing = np.flatnonzero(table["score"].to_numpy() < np.float32(0.9))
    labels = table["label"].to_numpy()[passing].astype(np.uint8)
    by_label = np.split(passing[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    random = np.random.default_rng(0)
    share, rest = divmod(len(passing), len(by_label))
    chosen = [np.resize(random.permutation(rows), share + (label < rest)) for label, rows in enumerate(by_label)]
    shards = np.array_split(random.permutation(np.concatenate(chosen)), SHARDS)

    def write(number: int) -> None:
        _write_parquet(table.take(shards[number]), out / f"{number:02}.parquet")

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, range(SHARDS)))


def rebuild_with_dictionaries(source: Path, out: Path) -> None:
    rebuild(source, out, ("c0", "c1", "c2"))


def map_through_parts(source: Path, out: Path) -> None:
    """What a function returns is kept on disk as Arrow, so that it is called once however often a record is read."""
    import pyarrow.parquet as pq
    from pyarrow import feather

    def make_part(path: Path) -> Path:
        part = out / f"{path.stem}.arrow"
        feather.write_feather(add_one_to_batch(pq.read_table(path)), part, compression="uncompressed")
        return part

    def write(part: Path) -> None:
        _write_parquet(feather.read_table(part, memory_map=True), part.with_suffix(".parquet"))
        part.unlink()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, list(pool.map(make_part, sorted(source.iterdir())))))


def filter_lines(source: Path, out: Path) -> None:
    """It finds the lines while Beam loads, and settles no types. As exact shards require, it writes only afterwards."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import json

    from tfrebuild.native import _native, arrays
    from tfrebuild.storage.direct import DirectWriter

    def find_originals(path: Path) -> list[tuple[Any, Any, Any]]:
        options = json.ParseOptions(pa.schema([("copy", pa.int64())]), unexpected_field_behavior="ignore")
        found = []
        for data in _blocks_of_lines(path):
            short, _ = _native.cut_json(data, 32, 1000, [b"\x01text"], [])
            copies = json.read_json(pa.BufferReader(short), json.ReadOptions(use_threads=False), options)["copy"]
            offsets = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
            kept = np.flatnonzero(arrays.to_numpy(arrays.whole(copies)) == 0)
            found.append((data, offsets[kept], np.diff(offsets)[kept]))
        return found

    def write(path: Path, found: list[tuple[Any, Any, Any]]) -> None:
        with (out / path.name).open("wb") as file, DirectWriter(file.fileno()) as written:
            for spans in found:
                written.write(_native.copy_spans(*spans))

    paths = sorted(source.iterdir())
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(write, paths, _beside_beam(lambda: list(pool.map(find_originals, paths)))))


def _blocks_of_lines(path: Path) -> Iterator[Any]:
    import numpy as np

    with path.open("rb") as file:
        lines = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    start = 0
    while start < len(lines):
        end = lines.find(b"\n", start + (2 << 20)) + 1 or len(lines)
        yield np.frombuffer(lines, np.uint8, end - start, start)
        start = end


def tokenize_through_parts(source: Path, out: Path) -> None:
    """The ids go to parts once, and are packed from there straight into TFRecords, with no shuffle."""
    import numpy as np
    from tokenizers import Tokenizer

    from tfrebuild.native import _native, arrays
    from tfrebuild.storage.direct import DirectWriter

    tokenizer = Tokenizer.from_pretrained(TOKENIZER).compile()

    def encoded(ids: Any, counts: Any) -> Any:
        column = ("t", ids, np.ones(len(counts), bool), arrays.offsets_of(counts, np.int32), None)
        return _native.encode_columns([column], len(counts), False)

    def make_part(numbered: tuple[int, Any]) -> tuple[Path, Any, Any]:
        _, ((strings, known),) = _native.cut_json(numbered[1], 32, 1000, [], [b"\x01text"])
        encodings = tokenizer.encode_batch(_native.python_strings(strings, known))
        counts = np.fromiter(map(len, encodings), np.int64)
        ids = np.concatenate([np.from_dlpack(each.ids_dlpack) for each in encodings], dtype=np.int64)
        data, starts = encoded(ids, counts)
        data.tofile(part := out / f"{numbered[0]}.part")
        return part, starts, counts + 1

    def write(shard: int) -> None:
        separator = bytes(encoded(np.array([50256]), [1])[0][12:-4])
        with (out / f"{shard:02}.tfrecord").open("wb") as file, DirectWriter(file.fileno()) as written:
            for part, starts, counts in parts[shard::SHARDS]:
                sizes = np.diff(np.arange(0, counts.sum(), 512), append=counts.sum())
                data = np.fromfile(part, np.uint8)
                written.write(_native.join_lists(data, starts, "t", separator, 0 * counts, counts, sizes)[0])
                part.unlink()

    blocks = enumerate(block for path in sorted(source.iterdir()) for block in _blocks_of_lines(path))
    with ThreadPoolExecutor(CORES) as pool:
        parts = _beside_beam(lambda: list(pool.map(make_part, blocks)))
        list(pool.map(write, range(SHARDS)))
    print(sum(int(counts.sum()) for _, _, counts in parts))


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(parents=True)
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
