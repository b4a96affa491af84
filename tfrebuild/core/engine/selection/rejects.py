"""Rejected records are written as splits of their own, named by their folder, such as `rejects/duplicate/train`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.manifest import REJECTS
from tfrebuild.core.inputs.split_names import split_words
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native.arrays import Array

_FIRST_BRANCH = 1 << 40  # past those of any other ledger


def is_reject(split: str) -> bool:
    return split.startswith(f"{REJECTS}/")


def with_rejects_apart(ledger: Ledger) -> Iterator[Ledger]:
    yield replace(ledger, rejects=None)
    together: dict[tuple[str, tuple[InputFile, ...], tuple[FeatureId, ...]], list[dict[str, Array]]] = defaultdict(list)
    for rejected in ledger.rejects or ():
        together[rejected.folder, rejected.parts, rejected.float64].append(rejected.table.get())
    for number, ((folder, parts, float64), tables) in enumerate(together.items()):
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        order = np.lexsort((columns["offset"], columns["part" if parts else "file"]))
        branch = _FIRST_BRANCH * (ledger.branch + 1) + number
        splits = (f"{REJECTS}/{folder}",)
        rejects = Ledger(ledger.unit, ledger.read_options, splits, len(order), branch=branch, parts=parts)
        yield replace(rejects, float64=float64).changed(**{name: column[order] for name, column in columns.items()})


def reject_path(name: str, shard: int, shards: int, input_splits: list[str]) -> str:
    """Without its suffix, and such that the folder, read as an input, has the splits that its records came from."""
    folder, _, split = name.rpartition("/")
    is_plain = {*input_splits, split} <= {"train", "validation", "eval", "test"} and not split_words(folder)
    stem = split if is_plain else f"split={split}/part"
    return f"{folder}/{stem}-{shard:05d}-of-{shards:05d}"
