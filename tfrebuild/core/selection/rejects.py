"""Rejected records are written as splits of their own, named by their folder, such as `rejects/duplicate/train`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tfrebuild.core.inputs.manifest import REJECTS
from tfrebuild.core.scan.ledger import PLACE_COLUMNS, Ledger

_FIRST_PART = 1 << 40  # past those of edited pieces


def is_reject(split: str) -> bool:
    return split.startswith(f"{REJECTS}/")


def with_rejects_apart(ledger: Ledger) -> Iterator[Ledger]:
    yield replace(ledger, rejects=None)
    for part, (folder, blobs) in enumerate(sorted((ledger.rejects or {}).items()), _FIRST_PART):
        tables = [blob.get() for blob in blobs]
        columns = {name: np.concatenate([table[name] for table in tables]) for name in PLACE_COLUMNS}
        order = np.lexsort((columns["offset"], columns["file"]))
        split = f"{REJECTS}/{folder}/{ledger.unit.files[ledger.unit.ranges[0].file].split}"
        own = Ledger(
            ledger.unit, ledger.read_options, (split,), len(order), part=part, first_record=ledger.first_record
        )
        yield own.changed(**{name: column[order] for name, column in columns.items()})


def reject_path(name: str, shard: int, shards: int, input_splits: list[str]) -> str:
    """Without its suffix, and such that the folder, read as an input, has the splits that its records came from."""
    folder, _, split = name.rpartition("/")
    stem = split if set(input_splits) <= {"train", "validation", "eval", "test"} else f"split={split}/part"
    return f"{folder}/{stem}-{shard:05d}-of-{shards:05d}"
