"""The plan: a pure function of the config and of merged totals. It is the manifest without its shards."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.config.model import Table, Values
from tfrebuild.core.errors import ConfigError, DataError, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.inputs.manifest import Manifest, identity
from tfrebuild.core.job import Job, no_split_to_resample, require_known_splits
from tfrebuild.core.plan.key_summary import KeySummary, key_warnings, summarise_keys
from tfrebuild.core.plan.layout import Layout, SplitLayout
from tfrebuild.core.report.phrases import DROP_REASONS
from tfrebuild.core.scan.scan import Findings
from tfrebuild.core.schema.resolve import Resolved
from tfrebuild.core.schema.stats import Schema
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.core.steps.splitting import too_many_splits
from tfrebuild.core.steps.tally import Census, Tally

_DEFAULT_SHARD_SIZE = 256_000_000
_DAMAGE_LISTED = 1_000
_SUFFIXES = {"none": ".tfrecord", "gzip": ".tfrecord.gz", "zlib": ".tfrecord.zz"}


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    layout: Layout
    resolved: Resolved
    shard_names: list[str]
    schema: Schema  # of the input
    keys: dict[str, KeySummary]


def make_plan(
    job: Job, findings: Findings, resolved: Resolved, tallies: list[Tally], censuses: list[Census], notes: list[str]
) -> Plan:
    records: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    dropped = Counter(findings.dropped)
    for tally in tallies:
        records.update(tally.records)
        sizes.update(tally.size)
        dropped.update(tally.dropped)
    summaries = summarise_keys(censuses)
    warnings = [*job.source.dataset.warnings, *sorted(notes)]
    weights = _weight_matches(job, censuses, summaries, sum(tally.unmatched for tally in tallies), warnings)
    _require_records(job, findings, records, dropped, resolved)
    names = _split_names(job, records)
    share = kept_share(findings.schema, resolved)
    layout = Layout(tuple(_lay_out(job, name, records[name], sizes[name], share) for name in names))
    warnings += [f"the split {name} has no records, so it gets no shard" for name in names if not records[name]]
    warnings += key_warnings(job, summaries)
    damage = findings.damage_in_order()
    manifest: Manifest = identity(job.config, job.source.dataset, job.fingerprints) | {
        "read": findings.read,
        "copies": sum(tally.copies for tally in tallies),
        "dropped": {reason: dropped[reason] for reason in DROP_REASONS},
        "splits": {split.name: _describe(job, split, summaries.get(split.name)) for split in layout.splits},
        "damage": [span.to_json() for span in damage[:_DAMAGE_LISTED]],
        "damage_omitted": max(0, len(damage) - _DAMAGE_LISTED),
        "damaged_count_is_exact": all(span.exact for span in damage),
        "weights": weights,
        "warnings": warnings,
        "schema": resolved.fields.to_json(),
    }
    for number, entry in enumerate(manifest["inputs"]):
        entry["records"] = findings.file_records[number]
    for key in ("config", "sources", "inputs"):  # long, so last
        manifest[key] = manifest.pop(key)
    return Plan(manifest, layout, resolved, _shard_names(job, layout), findings.schema, summaries)


def _require_records(
    job: Job, findings: Findings, records: Counter[str], dropped: Counter[str], resolved: Resolved
) -> None:
    if not findings.read:
        raise DataError("the input has no records.\nCheck that its files were written completely.")
    if not records.total():
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items() if count)
        by_filter = dropped["filter"] + dropped["filter_unknown"] == findings.read
        raise DataError(
            f"{'the filter keeps nothing' if by_filter else 'no record is left'}: of {findings.read:,}, "
            f"dropped {reasons}.\n"
            "See which values there are with `tfrebuild inspect INPUT --count FEATURE`."
        )
    if job.output.format == "parquet" and not resolved.fields.fields:
        raise DataError(
            "the records have no features, and Parquet needs at least one column.\nWrite TFRecords instead."
        )


def _split_names(job: Job, records: Counter[str]) -> list[str]:
    split, existing = job.config.split, job.source.dataset.splits
    expected = existing if split is None else [*parts_of(split)[0], *(name for name in existing if name != "train")]
    names = sorted({*expected, *records}, key=split_order)
    if len(names) > limits.SPLITS:
        raise too_many_splits()
    if job.output.format == "parquet" and "all" in map(str.lower, names):
        raise ConfigError("Hugging Face reserves the split name `all`.\nChoose another name.")
    require_known_splits(job.config, names)
    if not job.resampled <= set(names):
        raise no_split_to_resample(names)
    return names


def _weight_matches(
    job: Job, censuses: list[Census], summaries: dict[str, KeySummary], unmatched_records: int, warnings: list[str]
) -> dict[str, int] | None:
    weight = job.config.resample and job.config.resample.weight
    if not job.lookup or not isinstance(weight, Values | Table) or not censuses:
        return None
    matched = np.zeros(len(job.lookup), bool)
    for census in censuses:
        if census.matched:
            matched[census.matched.get()] = True
    if not matched.any() or (isinstance(weight, Values) and not matched.all()):
        known = [keys.plain(key) for summary in summaries.values() for key in summary.keyed.keys.to_pylist()]
        error = job.lookup.unmatched_error(int(np.argmin(matched)), known)
        if isinstance(weight, Table):
            shown = listed((repr(keys.show(key)) for key in known), 3)
            error = ConfigError(
                f"{weight.table} matches no record: its keys look like {job.lookup.text(0)!r}, "
                f"the records' like {shown}.\n"
                "Check `key_column`, and whether leading zeros or a file suffix were lost."
            )
        raise error
    unmatched_rows = job.lookup_rows - int(matched.sum())
    if unmatched_records and weight.default is None:
        warnings.append(f"{unmatched_records:,} records have no weight listed and get 1; set `default` to choose")
    return {"rows": job.lookup_rows, "unmatched_rows": unmatched_rows, "unmatched_records": unmatched_records}


def kept_share(schema: Schema, resolved: Resolved) -> float:
    """Of the bytes, once columns are dropped."""
    dropped = sum(schema.features[edit.feature].size for edit in resolved.edits if edit.new_name is None)
    return 1 - dropped / sum(stats.size for stats in schema.features.values()) if dropped else 1


def _lay_out(job: Job, name: str, records: int, size: int, share: float) -> SplitLayout:
    output, tuning = job.output, job.tuning
    shards = min(records, output.shards or max(1, math.ceil(size * share / (output.shard_size or _DEFAULT_SHARD_SIZE))))
    if shards > limits.SHARDS:
        raise ConfigError(
            f"{name} would have {shards:,} shards, past the limit of {limits.SHARDS:,}.\nRaise shard_size."
        )
    if isinstance(output.shuffle, list):
        shuffled = name in output.shuffle
    else:
        shuffled = name == "train" or name in job.resampled if output.shuffle is None else output.shuffle
    buckets = max(records / tuning.bucket_records, 0 if tuning.in_place else size / tuning.bucket_bytes)
    per_shard = min(math.ceil(buckets / shards), records // shards) if shards else 0
    return SplitLayout(name, records, size, shards, shuffled, per_shard)


def _describe(job: Job, split: SplitLayout, summary: KeySummary | None) -> dict[str, Any]:
    entries = summary.entries(ids_likely=not (job.config.resample and job.config.resample.balance)) if summary else []
    return {
        "records": split.records,
        "shuffled": split.shuffled,
        "resampled": split.name in job.resampled,
        "shard_count": split.shards,
        "record_bytes": split.size,
        "keys_omitted": summary.distinct - len(entries) if summary else 0,
        "keys": entries,
    }


def _shard_names(job: Job, layout: Layout) -> list[str]:
    output = job.output
    pattern = output.name or "{split}-{shard:05d}-of-{shards:05d}" + (
        ".parquet" if output.format == "parquet" else _SUFFIXES[output.codec]
    )
    names = [
        pattern.format(split=split.name, shard=shard, shards=split.shards, records=records)
        for split in layout.splits
        for shard, records in enumerate(split.shard_records().tolist())
    ]
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            raise ConfigError(
                f"output.name gives {count} shards the name {name!r}.\nUse both {{split}} and {{shard:05d}} in it."
            )
    return [f"data/{name}" for name in names]
