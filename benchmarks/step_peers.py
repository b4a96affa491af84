"""The peers of the steps. Each imports only what it needs, since its start-up is timed.

usage: step_peers.py JOB IN_FOLDER OUT_FOLDER
"""

import json
import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from functions import add_one

TOKENIZER = "openai-community/gpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORES = len(os.sched_getaffinity(0))


def datasets_map(source: Path, out: Path) -> None:
    import datasets

    files = sorted(map(str, source.iterdir()))
    dataset = datasets.Dataset.from_parquet(files, cache_dir=str(out / "cache"))
    dataset.map(add_one, num_proc=CORES).to_parquet(out / "data/all.parquet")


def duckdb_group(source: Path, out: Path) -> None:
    """`list(...)` over sorted rows, which is several times as fast as `list(... ORDER BY score)`."""
    import duckdb

    rows = f"FROM '{source}/*.parquet' ORDER BY c0, c1, score"
    query = f"SELECT c0, c1, list(COLUMNS(* EXCLUDE (c0, c1))) FROM ({rows}) GROUP BY c0, c1"
    duckdb.execute(f"COPY ({query}) TO '{out}/all.parquet' (COMPRESSION zstd)")


def batches_of_texts(source: Path) -> Iterator[list[str]]:
    for path in sorted(source.iterdir()):
        with path.open() as lines:
            while texts := [json.loads(line)["text"] for line in islice(lines, 2000)]:
                yield texts


def encode_batch(source: Path, out: Path) -> None:
    """It only reads the texts, and counts their tokens."""
    from tokenizers import Tokenizer

    tokenizer, tokens = Tokenizer.from_pretrained(TOKENIZER), 0
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    for texts in batches_of_texts(source):
        tokens += sum(map(len, tokenizer.encode_batch(texts))) + len(texts)
    print(tokens)


def apply_chat_template(source: Path, out: Path) -> None:
    """It makes no labels, since the model's template has no block that would give them."""
    import datasets
    import trl
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    chats = datasets.Dataset.from_json(sorted(map(str, source.iterdir())), cache_dir=str(out / "cache"))
    ids = chats.map(
        lambda chat: {"input_ids": tokenizer.apply_chat_template(chat["messages"])["input_ids"]},
        remove_columns=chats.column_names,
        num_proc=CORES,
    )
    trl.pack_dataset(ids, 2048).to_parquet(out / "data/all.parquet")


def _phash(path: Path) -> str:
    import imagehash
    from PIL import Image

    with Image.open(path) as image:
        return str(imagehash.phash(image))


def phash(source: Path, out: Path) -> None:
    """It only hashes the photos, and counts the hashes."""
    from multiprocessing import Pool

    with Pool(CORES) as pool:
        print(len(pool.map(_phash, sorted(source.iterdir()))))


def datatrove(source: Path, out: Path) -> None:
    """Its four stages of MinHash, with their defaults."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    signatures, buckets, removed, data = (str(out / name) for name in ("signatures", "buckets", "removed", "data"))

    def run(name: str, tasks: int, *steps: Any) -> None:
        options = {"logging_dir": str(out / "logs" / name), "start_method": "fork"}
        LocalPipelineExecutor(list(steps), tasks, min(tasks, CORES), **options).run()

    run("sign", CORES, JsonlReader(str(source)), minhash.MinhashDedupSignature(signatures))
    run("match", minhash.MinhashConfig().num_buckets, minhash.MinhashDedupBuckets(signatures, buckets))
    run("cluster", 1, minhash.MinhashDedupCluster(buckets, removed))
    run(
        "filter",
        CORES,
        JsonlReader(str(source)),
        minhash.MinhashDedupFilter(removed),
        JsonlWriter(data, compression=None),
    )


if __name__ == "__main__":
    Path(sys.argv[3]).mkdir(parents=True)
    globals()[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
