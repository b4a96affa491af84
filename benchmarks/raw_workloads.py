"""Seeded raw files: `tabular` without its list as one CSV, and `text` and `chats` as JSON lines.

usage: raw_workloads.py csv|jsonl|chats FOLDER SCALE
"""

import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_ROWS_AT_ONCE = 100_000


def zipf(rng: np.random.Generator, values: int, count: int) -> np.ndarray:
    shares = np.cumsum(1 / np.arange(1, values + 1))
    return np.searchsorted(shares, rng.random(count) * shares[-1])


def _named(prefix: str, numbers: np.ndarray, digits: int = 0) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pc.ascii_lpad(pa.array(numbers).cast("string"), digits, "0"), "")


def write_csv(folder: Path, scale: float) -> None:
    rng, total = np.random.default_rng(0), round(4_000_000 * scale)
    with (folder / "tabular.csv").open("wb") as file:
        for first in range(0, total, _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, total - first)
            columns = {"id": _named("row", np.arange(first, first + count), 9), "label": zipf(rng, 100, count)}
            columns |= {name: rng.random(count, np.float32) for name in ("score", *(f"f{n}" for n in range(8)))}
            columns |= {f"i{n}": rng.integers(0, 10**6, count) for n in range(8)}
            columns |= {f"c{n}": _named("cat", rng.integers(0, 1000, count)) for n in range(3)}
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=not first, quoting_style="none"))


def write_jsonl(folder: Path, scale: float) -> None:
    """About 2.7 kB a document. Every tenth is a `copy` of an earlier one, with one word in 200 changed."""
    rng = np.random.default_rng(0)
    letters = [rng.integers(97, 123, size, np.uint8) for size in rng.integers(2, 10, 50_000)]
    words = np.array([each.tobytes().decode() for each in letters], object)
    shares = np.cumsum(1 / np.arange(1, len(words) + 1))
    for part, numbers in enumerate(np.array_split(np.arange(round(200_000 * scale)), 8)):
        with (folder / f"part-{part}.jsonl").open("w") as file:
            for number in numbers.tolist():
                is_copy = number % 10 == 9
                own = np.random.default_rng(10 * rng.integers(number // 10 + 1) if is_copy else number)
                chosen = np.searchsorted(shares, own.random(own.integers(200, 600)) * shares[-1])
                chosen[rng.integers(0, len(chosen), is_copy * (len(chosen) // 200))] = rng.integers(len(words))
                row = {"id": f"doc{number}", "copy": int(is_copy), "text": " ".join(words[chosen])}
                file.write(json.dumps(row) + "\n")


def write_chats(folder: Path, scale: float) -> None:
    """One to three exchanges of made-up words, with capitals and punctuation. A third have a system turn."""
    rng = np.random.default_rng(0)
    letters = [rng.integers(97, 123, size, np.uint8).tobytes().decode() for size in rng.integers(2, 10, 50_000)]
    words = np.array([[word, word.title(), f"{word},", f"{word}.", f"{word}.\n\n"] for word in letters], object)
    for part, numbers in enumerate(np.array_split(np.arange(round(200_000 * scale)), 8)):
        count = 300 * len(numbers)
        stream = iter(words[zipf(rng, len(words), count), rng.choice(5, count, p=[0.8, 0.07, 0.06, 0.05, 0.02])])
        with (folder / f"part-{part}.jsonl").open("w") as file:
            for number in numbers.tolist():
                roles = ["system"] * (number % 3 == 0) + ["user", "assistant"] * int(rng.integers(1, 4))
                sizes = [rng.integers(10, 80) if role == "assistant" else rng.integers(5, 30) for role in roles]
                texts = (" ".join(islice(stream, size)) for size in sizes)
                messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
                file.write(json.dumps({"messages": messages}) + "\n")


if __name__ == "__main__":
    {"csv": write_csv, "jsonl": write_jsonl, "chats": write_chats}[sys.argv[1]](Path(sys.argv[2]), float(sys.argv[3]))
