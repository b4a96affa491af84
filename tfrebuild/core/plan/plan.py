"""The plan: a pure function of the config and of merged totals. It is the manifest without its shards."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tfrebuild.core import FORMAT_VERSION, VERSION, limits
from tfrebuild.core.config.model import Config, Declaration, Output, Table, Values
from tfrebuild.core.errors import ConfigError, DamageError, DataError, RebuildError, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import estimate_loss
from tfrebuild.core.formats.files import Dataset, split_order
from tfrebuild.core.formats.table import format_named
from tfrebuild.core.inputs.manifest import DROP_REASONS, Manifest, SplitEntry, TableMatches, identity
from tfrebuild.core.plan.key_summary import KeySummary, key_warnings, summarise_keys
from tfrebuild.core.plan.layout import Layout, SplitLayout
from tfrebuild.core.plan.prepare import no_split_to_resample, require_known_splits
from tfrebuild.core.plan.tally import KeyTally, Tally
from tfrebuild.core.plan.tuning import Tuning
from tfrebuild.core.rules.ruleset import RuleSet
from tfrebuild.core.rules.unknown import sometimes_missing, unknown_warning
from tfrebuild.core.scan.elements import Element, Failure, Stage, earliest
from tfrebuild.core.scan.findings import Findings
from tfrebuild.core.scan.ledger import LedgerId
from tfrebuild.core.schema.resolve import Resolved, require_names, require_no_conflict, resolve
from tfrebuild.core.schema.stats import Schema
from tfrebuild.core.selection.dividing import parts_of
from tfrebuild.core.selection.resampling import Resampling
from tfrebuild.core.selection.splitting import too_many_splits

_DEFAULT_SHARD_SIZE = 256_000_000
_DAMAGE_LISTED = 1_000
_IGNORED_LISTED = 1_000


@dataclass(frozen=True)
class Routes(Element):
    """The part of the plan that every router and writer needs."""

    layout: Layout
    first_slots: dict[LedgerId, dict[str, int]]  # per split, how many copies earlier ledgers have
    resolved: Resolved


@dataclass(frozen=True)
class Plan(Element):
    manifest: Manifest
    routes: Routes
    shard_names: list[str]
    schema: Schema  # of the input
    keys: dict[str, KeySummary]


@dataclass(frozen=True)
class Planner:
    config: Config
    dataset: Dataset
    tuning: Tuning
    inherited: dict[str, Declaration]  # what the input declares about itself
    fingerprints: dict[str, str | None]  # of function files and tables
    resampling: Resampling | None
    rules: RuleSet = field(default_factory=RuleSet)  # whose features must exist
    units: int = 0  # if it is known how many there are

    @property
    def output(self) -> Output:
        assert self.config.output is not None
        return self.config.output

    @property
    def resampled(self) -> frozenset[str]:
        return self.resampling.splits if self.resampling else frozenset()


def paths_of(dataset: Dataset) -> list[str]:
    return [file.path for file in dataset.files] or ["the input"]  # a PCollection has no files


def make_plan(planner: Planner, findings: Findings, tallies: list[Tally], key_tallies: list[KeyTally]) -> Plan:
    config, dataset = planner.config, planner.dataset
    _require_no_fault(planner, findings.schema, earliest(tally.failure for tally in tallies))
    if planner.units and (units := len({tally.ledger[0] for tally in tallies})) != planner.units:
        raise RebuildError(f"only {units} of {planner.units} parts of the input were accounted for.\nRun again.")
    resolved = resolve(findings.schema, config, paths_of(dataset), planner.inherited)
    records: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    dropped, first_slots = Counter(damaged=findings.damaged), {}
    for tally in sorted(tallies, key=lambda tally: tally.ledger):
        first_slots[tally.ledger] = {split: records[split] for split in tally.records}
        records.update(tally.records)
        sizes.update(tally.size)
        dropped.update(tally.dropped)
    read = findings.schema.records + findings.damaged + sum(tally.dropped_unscanned for tally in tallies)
    summaries = summarise_keys(key_tallies)
    warnings = [*dataset.warnings, *sorted({warning for tally in tallies for warning in tally.warnings})]
    weights = _weight_matches(planner, key_tallies, summaries, sum(tally.unmatched for tally in tallies), warnings)
    _require_records(planner, read, records, dropped, resolved)
    if dropped["filter_unknown"] and planner.rules.filter:
        missing = sometimes_missing(findings.schema)
        warnings.append(unknown_warning(planner.rules.filter, missing, dropped["filter_unknown"]))
    names, share = _split_names(planner, records), kept_share(findings.schema, resolved)
    layout = Layout(tuple(_lay_out(planner, name, records[name], sizes[name], share) for name in names))
    warnings += [f"the split {name} has no records, so it gets no shard" for name in names if not records[name]]
    damage, rebuilt = findings.damage_in_order(), identity(config, dataset, planner.fingerprints)
    for number, entry in enumerate(rebuilt["inputs"]):
        entry["records"] = findings.file_records[number]
    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "tfrebuild": VERSION,
        "read": read,
        "copies": sum(tally.copies for tally in tallies),
        "dropped": {reason: dropped[reason] for reason in DROP_REASONS},
        "splits": {split.name: _describe(planner, split, summaries.get(split.name)) for split in layout.splits},
        "damage": [span.to_json() for span in damage[:_DAMAGE_LISTED]],
        "damage_omitted": max(0, len(damage) - _DAMAGE_LISTED),
        "damaged_count_is_exact": all(span.exact for span in damage),
        "damage_estimate": estimate_loss(damage),
        "ignored": [{"path": path, "reason": why} for path, why in islice(dataset.ignored.items(), _IGNORED_LISTED)],
        "ignored_omitted": max(0, len(dataset.ignored) - _IGNORED_LISTED),
        "weights": weights,
        "warnings": warnings + key_warnings(config.resample, summaries),
        "schema": resolved.fields.to_json(),
        **rebuilt,  # long, so last
    }
    return Plan(
        manifest, Routes(layout, first_slots, resolved), _shard_names(planner, layout), findings.schema, summaries
    )


def _require_no_fault(planner: Planner, schema: Schema, failure: Failure | None) -> None:
    """Faults are reported causes first: one of them often brings on the next."""
    if failure and isinstance(failure.error, DamageError):
        raise failure.error
    if not schema.foreign:
        require_no_conflict(schema, planner.config, paths_of(planner.dataset))
    # Only a whole scan can say that no record has a feature.
    if failure and failure.rank[0] == Stage.SCAN:
        raise failure.error
    for rule in planner.rules if schema.records else ():
        require_names(schema, rule.names, rule.where)
    # Otherwise a rule saw integers in some batches and floats in others, and its result depends on the batches.
    for name, shape in planner.rules.shapes.items():
        feature = schema.find(name)
        if feature and shape.kind == "int64" and schema.features[feature].kinds == ["float", "int64"]:
            raise DataError(
                f"feature {name!r} is int64 in the first records and float later, and an expression or function "
                f"reads it.\nDeclare it: `schema: {{features: {{{name}: {{as: float32}}}}}}`."
            )
    if failure:
        raise failure.error


def _require_records(
    planner: Planner, read: int, records: Counter[str], dropped: Counter[str], resolved: Resolved
) -> None:
    if not read:
        raise DataError("the input has no records.\nCheck that its files were written completely.")
    if not records.total():
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.items() if count)
        by_filter = dropped["filter"] + dropped["filter_unknown"] == read
        raise DataError(
            f"{'the filter keeps nothing' if by_filter else 'no record is left'}: of {read:,}, "
            f"dropped {reasons}.\n"
            "See which values there are with `tfrebuild inspect INPUT --count FEATURE`."
        )
    if format_named(planner.output.format).columnar and not resolved.fields.fields:
        raise DataError(
            "the records have no features, and Parquet needs at least one column.\nWrite TFRecords instead."
        )


def _split_names(planner: Planner, records: Counter[str]) -> list[str]:
    split, existing = planner.config.split, planner.dataset.splits
    expected = existing if split is None else [*parts_of(split)[0], *(name for name in existing if name != "train")]
    names = sorted({*expected, *records}, key=split_order)
    if len(names) > limits.SPLITS:
        raise too_many_splits()
    if format_named(planner.output.format).columnar and "all" in map(str.lower, names):
        raise ConfigError("Hugging Face reserves the split name `all`.\nChoose another name.")
    require_known_splits(planner.config, names)
    if not planner.resampled <= set(names):
        raise no_split_to_resample(names)
    return names


def _weight_matches(
    planner: Planner,
    tallies: list[KeyTally],
    summaries: dict[str, KeySummary],
    unmatched_records: int,
    warnings: list[str],
) -> TableMatches | None:
    if not planner.resampling:
        return None
    weight, lookup, rows = planner.resampling.spec.weight, planner.resampling.lookup, planner.resampling.lookup_rows
    if not lookup or not isinstance(weight, Values | Table) or not tallies:
        return None
    matched = np.zeros(len(lookup), bool)
    for each in tallies:
        if each.matched:
            matched[each.matched.get()] = True
    if not matched.any() or (isinstance(weight, Values) and not matched.all()):
        known = [keys.plain(key) for summary in summaries.values() for key in summary.table.keys.to_pylist()]
        error = lookup.unmatched_error(int(np.argmin(matched)), known)
        if isinstance(weight, Table):
            shown = listed((repr(keys.show(key)) for key in known), 3)
            error = ConfigError(
                f"{weight.table} matches no record: its keys look like {lookup.text(0)!r}, "
                f"the records' like {shown}.\n"
                "Check `key_column`, and whether leading zeros or a file suffix were lost."
            )
        raise error
    unmatched_rows = rows - int(matched.sum())
    if unmatched_records and weight.default is None:
        warnings.append(f"{unmatched_records:,} records have no weight listed and get 1; set `default` to choose")
    return {"rows": rows, "unmatched_rows": unmatched_rows, "unmatched_records": unmatched_records}


def kept_share(schema: Schema, resolved: Resolved) -> float:
    """Of the bytes, once columns are dropped."""
    dropped = sum(schema.features[edit.feature].size for edit in resolved.edits if edit.new_name is None)
    return 1 - dropped / sum(stats.size for stats in schema.features.values()) if dropped else 1


def _lay_out(planner: Planner, name: str, records: int, size: int, share: float) -> SplitLayout:
    output, tuning = planner.output, planner.tuning
    shards = min(records, output.shards or max(1, math.ceil(size * share / (output.shard_size or _DEFAULT_SHARD_SIZE))))
    if shards > limits.SHARDS:
        raise ConfigError(
            f"{name} would have {shards:,} shards, past the limit of {limits.SHARDS:,}.\nRaise shard_size."
        )
    if isinstance(output.shuffle, list):
        shuffled = name in output.shuffle
    else:
        shuffled = name == "train" or name in planner.resampled if output.shuffle is None else output.shuffle
    buckets = max(records / tuning.bucket_records, 0 if tuning.in_place else size / tuning.bucket_bytes)
    per_shard = min(math.ceil(buckets / shards), records // shards) if shards else 0
    return SplitLayout(name, records, size, shards, shuffled, per_shard)


def _describe(planner: Planner, split: SplitLayout, summary: KeySummary | None) -> SplitEntry:
    entries = (
        summary.entries(ids_likely=not (planner.config.resample and planner.config.resample.balance)) if summary else []
    )
    return {
        "records": split.records,
        "shuffled": split.shuffled,
        "resampled": split.name in planner.resampled,
        "shard_count": split.shards,
        "record_bytes": split.size,
        "keys_omitted": summary.distinct - len(entries) if summary else 0,
        "keys": entries,
    }


def shard_name(output: Output, split: str, shard: int, shards: int, records: int) -> str:
    pattern = output.name or "{split}-{shard:05d}-of-{shards:05d}" + format_named(output.format).suffix(output.codec)
    return pattern.format(split=split, shard=shard, shards=shards, records=records)


def _shard_names(planner: Planner, layout: Layout) -> list[str]:
    output = planner.output
    names = [
        shard_name(output, split.name, shard, split.shards, records)
        for split in layout.splits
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
    return [f"data/{name}" for name in names]
