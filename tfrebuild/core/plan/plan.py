"""The plan: a pure function of the config and of merged totals. It is the manifest without its shards."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tfrebuild.core import FORMAT_VERSION, VERSION
from tfrebuild.core.config.model import Table, Values
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError, RebuildError, listed
from tfrebuild.core.execution.elements import Element, earliest
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.batch import estimate_loss
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.inputs.manifest import DROP_REASONS, Manifest, SplitEntry, TableMatches, identity
from tfrebuild.core.plan.edit_types import (
    edit_warnings,
    resolve_for_edits,
    sometimes_unjoined,
    table_matches,
    with_computed,
)
from tfrebuild.core.plan.faults import require_no_fault, require_records
from tfrebuild.core.plan.key_summary import KeySummary, key_warnings, summarise_keys
from tfrebuild.core.plan.layout import Layout, SplitLayout
from tfrebuild.core.plan.naming import Naming
from tfrebuild.core.plan.row_layout import RowLayout, lay_out_rows
from tfrebuild.core.plan.settings import PlanSettings, paths_of
from tfrebuild.core.plan.sharding import lay_out, lay_out_rejects, shard_names, split_names, too_many_for_the_hub
from tfrebuild.core.plan.tally import KeyTally, Tally
from tfrebuild.core.rules.unknown import sometimes_missing, unknown_warning
from tfrebuild.core.scan.ledger import LedgerId
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.resolve import Resolved, resolve
from tfrebuild.core.schema.stats import Schema
from tfrebuild.core.selection.rejects import is_reject

_DAMAGE_LISTED = 1_000
_IGNORED_LISTED = 1_000


@dataclass(frozen=True)
class Routes(Element):
    """The part of the plan that every router and writer needs."""

    layout: Layout
    first_slots: dict[LedgerId, dict[str, int]]  # per split, how many copies earlier ledgers have
    resolved: Resolved
    rows: RowLayout | None = None

    @property
    def first_reject_shard(self) -> int:
        return sum(split.shards for split in self.layout.splits if not is_reject(split.name))


@dataclass(frozen=True)
class Plan(Element):
    manifest: Manifest
    routes: Routes
    shard_names: list[str]
    schema: Schema  # of the input, as the edits leave it
    keys: dict[str, KeySummary]
    strata: dict[str, KeySummary]
    data_files: dict[str, str]  # beside the shards, by path


def make_plan(settings: PlanSettings, scan_stats: ScanStats, tallies: list[Tally], key_tallies: list[KeyTally]) -> Plan:
    config, dataset = settings.config, settings.dataset
    require_no_fault(settings, scan_stats, earliest(tally.failure for tally in tallies))
    if settings.units and (units := len({tally.ledger[0] for tally in tallies})) != settings.units:
        raise RebuildError(f"only {units} of {settings.units} parts of the input were accounted for.\nRun again.")
    records: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    dropped, first_slots = Counter(damaged=scan_stats.damaged), {}
    for tally in sorted(tallies, key=lambda tally: tally.ledger):
        first_slots[tally.ledger] = {split: records[split] for split in tally.records}
        records.update(tally.records)
        sizes.update(tally.size)
        dropped.update(tally.dropped)
    rejected = {name: records.pop(name) for name in sorted(records) if is_reject(name)}
    read = scan_stats.schema.records + scan_stats.damaged + sum(tally.dropped_unscanned for tally in tallies)
    settings = replace(settings, inherited=Naming(settings, scan_stats.edited).inherited())
    naming = Naming(settings, scan_stats.edited)
    strata = summarise_keys([each for each in key_tallies if each.beside_keys], naming.of_strata())
    key_tallies = [each for each in key_tallies if not each.beside_keys]
    summaries = summarise_keys(key_tallies, naming.of_key())
    warnings = [*dataset.warnings, *sorted({warning for tally in tallies for warning in tally.warnings})]
    warnings += edit_warnings(scan_stats.edited, settings.computing, settings.excluded_tables)
    weights = _weight_matches(settings, key_tallies, summaries, sum(tally.unmatched for tally in tallies), warnings)
    rows = _row_layout(naming, settings.rows, scan_stats, warnings) if settings.rows and records.total() else None
    if rows:
        schema, resolved, share = scan_stats.schema, Resolved(naming.fields_of_rows(rows)), 1.0
        sizes = Counter({name: count * rows.rows.row_size for name, count in {**records, **rejected}.items()})
    else:
        schema, resolved, share = _edited_schema(settings, scan_stats, nothing_left=not records.total())
        schema, resolved = naming.applied(schema, resolved, warnings)
    require_records(settings, read, records, dropped, resolved)
    for name, rule in settings.rules.filters.items():
        if unknown := scan_stats.edited.filters["filter_unknown", name]:
            missing = sometimes_missing(scan_stats.schema) | sometimes_missing(schema)
            missing |= sometimes_unjoined(scan_stats.edited, settings.computing)
            warnings.append(unknown_warning(rule, missing, unknown))
    names = split_names(settings, records)
    splits = [lay_out(settings, name, records[name], sizes[name], share) for name in names]
    layout = Layout(
        (*splits, *(lay_out_rejects(settings, name, count, sizes[name]) for name, count in rejected.items()))
    )
    warnings += [f"the split {name} has no records, so it gets no shard" for name in names if not records[name]]
    warnings += too_many_for_the_hub(settings.output, splits)
    data_files = naming.data_files(schema, resolved, splits, warnings)
    damage, rebuilt = scan_stats.damage_in_order(), identity(config, dataset, settings.fingerprints)
    for number, entry in enumerate(rebuilt["inputs"]):
        entry["records"] = scan_stats.file_records[number]
    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "tfrebuild": VERSION,
        "read": read,
        "copies": sum(tally.copies for tally in tallies),
        "dropped": {
            reason: dropped[reason] for reason, step in DROP_REASONS.items() if not step or getattr(config, step)
        },
        "splits": {split.name: _describe(settings, split, summaries.get(split.name)) for split in splits},
        "damage": [span.to_json() for span in damage[:_DAMAGE_LISTED]],
        "damage_omitted": max(0, len(damage) - _DAMAGE_LISTED),
        "damaged_count_is_exact": all(span.exact for span in damage),
        "damage_estimate": estimate_loss(damage),
        "ignored": [{"path": path, "reason": why} for path, why in islice(dataset.ignored.items(), _IGNORED_LISTED)],
        "ignored_omitted": max(0, len(dataset.ignored) - _IGNORED_LISTED),
        "weights": weights,
        "warnings": warnings + key_warnings(config.resample, summaries),
        "schema": resolved.fields.to_json()
        | ({"arrow": {each.name: str(each.type) for each in rows.schema}} if rows else {}),
        "config": rebuilt["config"],  # these three are long, so last
        "sources": rebuilt["sources"],
        "inputs": rebuilt["inputs"],
    }
    _add_what_edits_did(manifest, settings, scan_stats.edited)
    return Plan(
        manifest,
        Routes(layout, first_slots, resolved, rows),
        shard_names(settings, layout),
        schema,
        summaries,
        (strata or summaries) if config.split and config.split.stratify else {},
        data_files,
    )


def _row_layout(naming: Naming, rows: Rows, scan_stats: ScanStats, warnings: list[str]) -> RowLayout:
    settings = naming.settings
    computed = resolve_for_edits(
        scan_stats.edited.computed, settings.config, settings.inherited, paths_of(settings.dataset)
    )
    replaced = settings.computing.replaced if settings.computing else ()
    _, computed = naming.applied(scan_stats.edited.computed, computed, warnings)
    return naming.labelled(lay_out_rows(rows, settings.config, computed.fields, replaced, set(settings.column_names)))


def _edited_schema(settings: PlanSettings, scan_stats: ScanStats, nothing_left: bool) -> tuple[Schema, Resolved, float]:
    """And the share of the ledgers' bytes that will be written."""
    config, paths = settings.config, paths_of(settings.dataset)
    replaced = settings.computing.replaced if settings.computing else ()
    schema, grown = with_computed(scan_stats, replaced), 1.0
    if nothing_left and (replaced or config.map or settings.rows):
        return schema, Resolved(Fields(schema.kind)), 1  # which is the error to report
    if config.images or config.map:
        resolve_for_edits(schema, config, settings.inherited, paths)
        schema, replaced = scan_stats.edited.rewritten, ()
    elif replaced:
        sizes = [sum(stats.size for stats in each.features.values()) for each in (schema, scan_stats.schema)]
        grown = sizes[0] / max(1, sizes[1])
    resolved = replace(resolve(schema, config, paths, settings.inherited), replaced=replaced)
    return schema, resolved, grown * kept_share(schema, resolved)


def _add_what_edits_did(manifest: Manifest, settings: PlanSettings, edited: EditStats) -> None:
    if names := [name for name in settings.rules.filters if name]:
        manifest["filters"] = {
            name: edited.filters["filter", name] + edited.filters["filter_unknown", name] for name in names
        }
    if settings.computing and settings.computing.joins:
        manifest["joins"] = [table_matches(join.table, edited) for join in settings.computing.joins]
    if settings.output.rejects:
        manifest["rejects"] = []


def _weight_matches(
    settings: PlanSettings,
    tallies: list[KeyTally],
    summaries: dict[str, KeySummary],
    unmatched_records: int,
    warnings: list[str],
) -> TableMatches | None:
    if not settings.resampling:
        return None
    weight, lookup, rows = settings.resampling.spec.weight, settings.resampling.lookup, settings.resampling.lookup_rows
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
    if unmatched_records:
        warnings += lookup.spelling_warnings(~matched)
    if unmatched_records and weight.default is None:
        warnings.append(f"{unmatched_records:,} records have no weight listed and get 1; set `default` to choose")
    return {"rows": rows, "unmatched_rows": unmatched_rows, "unmatched_records": unmatched_records}


def kept_share(schema: Schema, resolved: Resolved) -> float:
    """Of the bytes, once columns are dropped."""
    dropped = sum(schema.features[edit.feature].size for edit in resolved.edits if edit.new_name is None)
    return 1 - dropped / sum(stats.size for stats in schema.features.values()) if dropped else 1


def _describe(settings: PlanSettings, split: SplitLayout, summary: KeySummary | None) -> SplitEntry:
    entries = (
        summary.entries(ids_likely=not (settings.config.resample and settings.config.resample.balance))
        if summary
        else []
    )
    return {
        "records": split.records,
        "shuffled": split.shuffled,
        "resampled": split.name in settings.resampled,
        "shard_count": split.shards,
        "record_bytes": split.size,
        "keys_omitted": summary.distinct - len(entries) if summary else 0,
        "keys": entries,
    }
