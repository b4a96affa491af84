"""How the work is cut up. None of it changes what is written."""

import math
from dataclasses import dataclass

from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.batch import FRAME_OVERHEAD

# Past this many, keys would have to be relayed. So partitions first grow to eight times their usual size.
_MANY_PARTITIONS = 1024


@dataclass(frozen=True)
class Tuning:
    unit_bytes: int = 64 << 20
    unit_records: int = 1_000_000  # keeps a ledger of tiny records to some tens of MB
    partition_rows: int = 250_000  # that one worker groups by key at a time
    bucket_bytes: int = 64 << 20  # that a writer puts in order at a time
    bucket_records: int = 1 << 18
    fold_bytes: int = 16 << 20  # of the records that `group` or `pack` folds at a time
    relay_bytes: int = 1 << 30  # that one task of the second round sorts into buckets
    fan_out: int = 256  # buckets beyond which records are routed in two rounds; see also `Route`
    in_place: bool = False  # writers read records straight from the input files
    readers: int = 0  # threads with which writers read unshuffled raw records from the input files, if they may
    picks: bool = False  # they read shuffled ones too, since each is a file
    cache_bytes: int = 0  # of spilled records that the page cache will hold
    beyond_cache: bool = False  # so pages that are done with make room at once
    frees_spill: bool = False  # as it is consumed, since no bundle runs twice

    def bytes_per_unit(self, probe: Probe) -> int:
        record_bytes = max(FRAME_OVERHEAD, probe.bytes // max(1, probe.schema.records))
        return min(self.unit_bytes, self.unit_records * record_bytes)

    def partitions(self, keys: float) -> int:
        usual = max(1, math.ceil(keys / self.partition_rows))
        return max(min(usual, _MANY_PARTITIONS), math.ceil(usual / 8))

    def relay_tasks(self, group_bytes: float) -> int:
        return max(1, math.ceil(group_bytes / self.relay_bytes))

    def buckets_per_shard(self, records: int, size: int, shards: int, computed: int = 0, mapped: bool = False) -> int:
        """`mapped` says that writers map the spilled records, and hold no rows of a table."""
        stored = 0 if self.in_place else size / (self._mapped_bucket_bytes() if mapped else self.bucket_bytes)
        buckets = max(records / self.bucket_records, computed / self.bucket_bytes + stored)
        return min(math.ceil(buckets / shards), records // shards) if shards else 0

    def _mapped_bucket_bytes(self) -> int:
        """Such a bucket takes only page cache. Fewer of them mean fewer blocks, for which a runner holds 5 kB each."""
        return max(self.bucket_bytes, min(4 * self.bucket_bytes, self.cache_bytes // 32))
