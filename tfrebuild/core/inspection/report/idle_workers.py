"""One worker writes each shard, so a few large shards leave the others idle."""

import math

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Output
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.inspection.report.phrases import byte_size

_QUICKLY_WRITTEN = 256_000_000
_LARGE_FOR_ANY_CLUSTER = 2_000_000_000


def too_few_shards(plan: Manifest, output: Output, workers: int | None) -> list[str]:
    """Warnings. They vary with the runner, so no stored manifest has them. `workers` is None if it is not known."""
    if not (output.shards or output.shard_size):
        return []
    total = sum(split["record_bytes"] for split in plan["splits"].values())
    fair = max(_QUICKLY_WRITTEN, 1.5 * total / workers) if workers else _LARGE_FOR_ANY_CLUSTER
    return [
        warnings.idle_workers(
            name, shards, byte_size(size // shards), workers, min(workers or size, math.ceil(size / _QUICKLY_WRITTEN))
        )
        for name, split in plan["splits"].items()
        if (shards := split["shard_count"]) and (size := split["record_bytes"]) / shards > fair
    ]
