"""The least that our method costs with the same libraries: in memory, with no checks, statistics or report.

usage: bare_trials.py JOB IN_FOLDER OUT_FOLDER
"""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from functions import add_one_to_batch
from step_peers import CORES, TOKENIZER, batches_of_texts

SHARDS = 16


def _write_parquet(table: Any, path: Path) -> None:
    import pyarrow.parquet as pq

    pq.write_table(table, path, compression="zstd", use_dictionary=["label", "c0", "c1", "c2"])


def rebuild(source: Path, out: Path, dictionaries: tuple[str, ...] = ()) -> None:
    import numpy as np
    import pyarrow.parquet as pq

    table = pq.ParquetDataset(sorted(source.iterdir()), read_dictionary=dictionaries).read().combine_chunks()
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


def filter_beside_beam(source: Path, out: Path) -> None:
    """It filters the lines while Beam loads and runs an empty pipeline, and settles no types."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import json

    from tfrebuild.cli.startup import starting_quickly
    from tfrebuild.native import _native, arrays

    def keep_originals(path: Path) -> None:
        options = json.ParseOptions(pa.schema([("copy", pa.int64())]), unexpected_field_behavior="ignore")
        with path.open("rb") as lines, (out / path.name).open("wb") as written:
            while block := lines.read(2 << 20) + lines.readline():
                data = np.frombuffer(block, np.uint8)
                short, _ = _native.cut_json(data, 32, 1000, [b"\x01text"], [])
                copies = json.read_json(pa.BufferReader(short), json.ReadOptions(use_threads=False), options)["copy"]
                offsets = np.append(0, np.flatnonzero(data == ord("\n")) + 1)
                kept = np.flatnonzero(arrays.to_numpy(arrays.whole(copies)) == 0)
                written.write(_native.copy_spans(data, offsets[kept], np.diff(offsets)[kept]))

    with ThreadPoolExecutor(CORES) as pool:
        with starting_quickly(lean=True):
            filtered = pool.map(keep_originals, sorted(source.iterdir()))
            import apache_beam as beam
            from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
            _ = pipeline | beam.Impulse()
        list(filtered)


def tokenize_through_parts(source: Path, out: Path) -> None:
    """It takes the ids out of the tokenizer, writes them to a part, and copies that. It neither packs nor encodes."""
    import numpy as np
    from tokenizers import Tokenizer

    tokenizer, tokens = Tokenizer.from_pretrained(TOKENIZER).compile(), 0
    part = out / "part"
    with part.open("wb") as written:
        for texts in batches_of_texts(source):
            ids = np.concatenate([np.from_dlpack(each.ids_dlpack) for each in tokenizer.encode_batch(texts)])
            ids.astype(np.uint16).tofile(written)
            tokens += len(ids) + len(texts)
    shutil.copy(part, out / "ids")
    part.unlink()
    print(tokens)


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(parents=True)
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
