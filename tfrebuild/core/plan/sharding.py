"""Which splits there are, how many shards each gets, and what those are called."""

import math
from collections import Counter

from tfrebuild.core import limits, warnings
from tfrebuild.core.config.formats import DEFAULT_FORMAT
from tfrebuild.core.config.model import Output
from tfrebuild.core.engine.selection.rejects import is_reject, reject_path
from tfrebuild.core.errors import ConfigError, listed, require_known_splits, too_many_splits
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.plan.layout import Layout, SplitLayout
from tfrebuild.core.plan.settings import PlanSettings

_DEFAULT_SHARD_SIZE = 256_000_000
_HUB_FILES_IN_A_FOLDER = 10_000


def split_names(settings: PlanSettings, records: Counter[str]) -> list[str]:
    names = sorted({*settings.program.splits, *records}, key=split_order)
    if len(names) > limits.SPLITS:
        raise too_many_splits()
    reader = None
    if settings.output.tfds:
        reader = "TFDS"
    elif format_named(settings.output.format).columnar:
        reader = "Hugging Face"
    if reader and "all" in map(str.lower, names):
        raise ConfigError(f"{reader} reserves the split name `all`.\nChoose another name.")
    if isinstance(settings.output.shuffle, list):
        require_known_splits("output.shuffle", settings.output.shuffle, names)
    return names


def lay_out(settings: PlanSettings, name: str, records: int, size: int, share: float, computed: int) -> SplitLayout:
    """`share` of the stored `size` will be written. `computed` bytes travel beside the records."""
    output = settings.output
    shards = min(records, output.shards or max(1, math.ceil(size * share / (output.shard_size or _DEFAULT_SHARD_SIZE))))
    if shards > limits.SHARDS:
        raise ConfigError(
            f"{name} would have {shards:,} shards, past the limit of {limits.SHARDS:,}.\nRaise shard_size."
        )
    if isinstance(output.shuffle, list):
        shuffled = name in output.shuffle
    else:
        shuffled = name == "train" or name in settings.resampled if output.shuffle is None else output.shuffle
    buckets = settings.tuning.buckets_per_shard(
        records, size, shards, computed, not format_named(output.format).columnar
    )
    return SplitLayout(name, records, size, shards, shuffled, buckets)


def too_many_for_the_hub(output: Output, splits: list[SplitLayout]) -> list[str]:
    shards = sum(split.shards for split in splits)
    if shards <= _HUB_FILES_IN_A_FOLDER or not format_named(output.format).columnar:
        return []
    return [warnings.too_many_for_the_hub(shards, _HUB_FILES_IN_A_FOLDER)]


def lay_out_rejects(settings: PlanSettings, name: str, records: int, size: int) -> SplitLayout:
    shards = min(records, limits.SHARDS, math.ceil(size / _DEFAULT_SHARD_SIZE))
    return SplitLayout(name, records, size, shards, False, settings.tuning.buckets_per_shard(records, size, shards))


def shard_name(output: Output, split: str, shard: int, shards: int, records: int) -> str:
    pattern = output.name or "{split}-{shard:05d}-of-{shards:05d}" + format_named(output.format).suffix(output.codec)
    if format_named(output.format).columnar:
        suffix = format_named(output.format).suffix(output.codec)
        if not pattern.endswith(suffix):
            pattern += suffix  # `datasets` knows a file's format by its suffix alone
    if output.tfds:
        pattern = f"{output.tfds}-{{split}}.{output.format}-{{shard:05d}}-of-{{shards:05d}}"
    return pattern.format(split=split, shard=shard, shards=shards, records=records)


def shard_names(settings: PlanSettings, layout: Layout, rejects_are_rows: bool) -> list[str]:
    output = settings.output
    names = [
        shard_name(output, split.name, shard, split.shards, records)
        for split in layout.splits
        if not is_reject(split.name)
        for shard, records in enumerate(split.shard_records().tolist())
    ]
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            splits = [split.name for split in layout.splits if split.shards]
            alike = [split for split in splits if sum(split.casefold() == other.casefold() for other in splits) > 1]
            if alike and (output.name is None or "{split" in output.name):
                raise ConfigError(
                    f"the splits {listed(map(repr, alike))} differ only in case, so their files would replace each "
                    "other on macOS and Windows.\nRename one, or make them one split, as with `by: name.lower()`."
                )
            raise ConfigError(
                f"output.name gives {count} shards the name {name!r}.\nUse both {{split}} and {{shard:05d}} in it."
            )
    suffix = (
        format_named(output.format).suffix(output.codec)
        if rejects_are_rows
        else format_named(DEFAULT_FORMAT).suffix("none")
    )
    rejects = [
        reject_path(split.name, shard, split.shards, settings.dataset.splits) + suffix
        for split in layout.splits
        if is_reject(split.name)
        for shard in range(split.shards)
    ]
    return [*(f"data/{name}" for name in names), *rejects]
