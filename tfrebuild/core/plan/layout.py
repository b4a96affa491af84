"""Where each position of the output lies: its split, its shard, and its bucket within the shard."""

import math
from dataclasses import dataclass

import numpy as np

from tfrebuild.native.arrays import Array, offsets_of


def even_parts(total: int, parts: int) -> Array:
    """Sizes that differ by at most one, the larger first."""
    return np.asarray(total // parts + (np.arange(parts) < total % parts), np.int64)


@dataclass(frozen=True)
class SplitLayout:
    name: str
    records: int
    size: int  # as uncompressed TFRecords, before any edit
    shards: int
    shuffled: bool
    buckets_per_shard: int

    def shard_records(self) -> Array:
        return even_parts(self.records, self.shards) if self.shards else np.empty(0, np.int64)


@dataclass(frozen=True)
class Layout:
    """Positions, shards and buckets are numbered through all splits. It is small enough to send to every unit."""

    splits: tuple[SplitLayout, ...]

    def first_positions(self) -> dict[str, int]:
        starts = offsets_of([split.records for split in self.splits]).tolist()
        return {split.name: start for split, start in zip(self.splits, starts, strict=False)}

    def buckets(self) -> tuple[Array, Array]:
        """Each bucket's first position, and its shard."""
        records = np.concatenate([split.shard_records() for split in self.splits])
        counts = np.repeat([split.buckets_per_shard for split in self.splits], [split.shards for split in self.splits])
        shards = np.repeat(np.arange(len(records)), counts)
        within = np.arange(len(shards)) - offsets_of(counts)[shards]
        return offsets_of(records)[shards] + records[shards] * within // counts[shards], shards

    def shard_starts(self) -> Array:
        """Each shard's first position, and then the end."""
        return offsets_of(np.concatenate([split.shard_records() for split in self.splits]))

    @property
    def bucket_count(self) -> int:
        return sum(split.shards * split.buckets_per_shard for split in self.splits)

    def buckets_per_group(self) -> int:
        """For routing in two rounds, each with the same fan-out."""
        return math.isqrt(self.bucket_count) + 1
