"""The plan: a pure function of the config and of merged totals. It is the manifest without its shards."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tfrebuild.core import FORMAT_VERSION, VERSION
from tfrebuild.core.config.model import Table, Values
from tfrebuild.core.edits.edited import Edited
from tfrebuild.core.errors import ConfigError, RebuildError, listed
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
from tfrebuild.core.plan.planner import Planner, paths_of
from tfrebuild.core.plan.row_layout import RowLayout, lay_out_rows
from tfrebuild.core.plan.shards import lay_out, lay_out_rejects, shard_names, split_names, too_many_for_the_hub
from tfrebuild.core.plan.tally import KeyTally, Tally
from tfrebuild.core.rules.unknown import sometimes_missing, unknown_warning
from tfrebuild.core.scan.elements import Element, earliest
from tfrebuild.core.scan.findings import Findings
from tfrebuild.core.scan.ledger import LedgerId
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


def make_plan(planner: Planner, findings: Findings, tallies: list[Tally], key_tallies: list[KeyTally]) -> Plan:
    config, dataset = planner.config, planner.dataset
    require_no_fault(planner, findings, earliest(tally.failure for tally in tallies))
    if planner.units and (units := len({tally.ledger[0] for tally in tallies})) != planner.units:
        raise RebuildError(f"only {units} of {planner.units} parts of the input were accounted for.\nRun again.")
    records: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    dropped, first_slots = Counter(damaged=findings.damaged), {}
    for tally in sorted(tallies, key=lambda tally: tally.ledger):
        first_slots[tally.ledger] = {split: records[split] for split in tally.records}
        records.update(tally.records)
        sizes.update(tally.size)
        dropped.update(tally.dropped)
    rejected = {name: records.pop(name) for name in sorted(records) if is_reject(name)}
    read = findings.schema.records + findings.damaged + sum(tally.dropped_unscanned for tally in tallies)
    planner = replace(planner, inherited=Naming(planner, findings.edited).inherited())
    naming = Naming(planner, findings.edited)
    strata = summarise_keys([each for each in key_tallies if each.beside_keys], naming.of_strata())
    key_tallies = [each for each in key_tallies if not each.beside_keys]
    summaries = summarise_keys(key_tallies, naming.of_key())
    warnings = [*dataset.warnings, *sorted({warning for tally in tallies for warning in tally.warnings})]
    warnings += edit_warnings(findings.edited, planner.computing, planner.excluded_tables)
    weights = _weight_matches(planner, key_tallies, summaries, sum(tally.unmatched for tally in tallies), warnings)
    rows = _row_layout(naming, planner.rows, findings, warnings) if planner.rows and records.total() else None
    if rows:
        schema, resolved, share = findings.schema, Resolved(naming.fields_of_rows(rows)), 1.0
        sizes = Counter({name: count * rows.rows.row_size for name, count in {**records, **rejected}.items()})
    else:
        schema, resolved, share = _edited_schema(planner, findings, nothing_left=not records.total())
        schema, resolved = naming.applied(schema, resolved, warnings)
    require_records(planner, read, records, dropped, resolved)
    for name, rule in planner.rules.filters.items():
        if unknown := findings.edited.filters["filter_unknown", name]:
            missing = sometimes_missing(findings.schema) | sometimes_missing(schema)
            missing |= sometimes_unjoined(findings.edited, planner.computing)
            warnings.append(unknown_warning(rule, missing, unknown))
    names = split_names(planner, records)
    splits = [lay_out(planner, name, records[name], sizes[name], share) for name in names]
    layout = Layout(
        (*splits, *(lay_out_rejects(planner, name, count, sizes[name]) for name, count in rejected.items()))
    )
    warnings += [f"the split {name} has no records, so it gets no shard" for name in names if not records[name]]
    warnings += too_many_for_the_hub(planner.output, splits)
    damage, rebuilt = findings.damage_in_order(), identity(config, dataset, planner.fingerprints)
    for number, entry in enumerate(rebuilt["inputs"]):
        entry["records"] = findings.file_records[number]
    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "tfrebuild": VERSION,
        "read": read,
        "copies": sum(tally.copies for tally in tallies),
        "dropped": {
            reason: dropped[reason] for reason, step in DROP_REASONS.items() if not step or getattr(config, step)
        },
        "splits": {split.name: _describe(planner, split, summaries.get(split.name)) for split in splits},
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
    _add_what_edits_did(manifest, planner, findings.edited)
    return Plan(
        manifest,
        Routes(layout, first_slots, resolved, rows),
        shard_names(planner, layout),
        schema,
        summaries,
        (strata or summaries) if config.split and config.split.stratify else {},
        naming.data_files(schema, resolved, splits),
    )


def _row_layout(naming: Naming, rows: Rows, findings: Findings, warnings: list[str]) -> RowLayout:
    planner = naming.planner
    computed = resolve_for_edits(findings.edited.computed, planner.config, planner.inherited, paths_of(planner.dataset))
    replaced = planner.computing.replaced if planner.computing else ()
    _, computed = naming.applied(findings.edited.computed, computed, warnings)
    return naming.labelled(lay_out_rows(rows, planner.config, computed.fields, replaced, set(planner.column_names)))


def _edited_schema(planner: Planner, findings: Findings, nothing_left: bool) -> tuple[Schema, Resolved, float]:
    """And the share of the ledgers' bytes that will be written."""
    config, paths = planner.config, paths_of(planner.dataset)
    replaced = planner.computing.replaced if planner.computing else ()
    schema, grown = with_computed(findings, replaced), 1.0
    if nothing_left and (replaced or config.map or planner.rows):
        return schema, Resolved(Fields(schema.kind)), 1  # which is the error to report
    if config.images or config.map:
        resolve_for_edits(schema, config, planner.inherited, paths)
        schema, replaced = findings.edited.rewritten, ()
    elif replaced:
        sizes = [sum(stats.size for stats in each.features.values()) for each in (schema, findings.schema)]
        grown = sizes[0] / max(1, sizes[1])
    resolved = replace(resolve(schema, config, paths, planner.inherited), replaced=replaced)
    return schema, resolved, grown * kept_share(schema, resolved)


def _add_what_edits_did(manifest: Manifest, planner: Planner, edited: Edited) -> None:
    if names := [name for name in planner.rules.filters if name]:
        manifest["filters"] = {
            name: edited.filters["filter", name] + edited.filters["filter_unknown", name] for name in names
        }
    if planner.computing and planner.computing.joins:
        manifest["joins"] = [table_matches(join.table, edited) for join in planner.computing.joins]
    if planner.output.rejects:
        manifest["rejects"] = []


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
    if unmatched_records:
        warnings += lookup.spelling_warnings(~matched)
    if unmatched_records and weight.default is None:
        warnings.append(f"{unmatched_records:,} records have no weight listed and get 1; set `default` to choose")
    return {"rows": rows, "unmatched_rows": unmatched_rows, "unmatched_records": unmatched_records}


def kept_share(schema: Schema, resolved: Resolved) -> float:
    """Of the bytes, once columns are dropped."""
    dropped = sum(schema.features[edit.feature].size for edit in resolved.edits if edit.new_name is None)
    return 1 - dropped / sum(stats.size for stats in schema.features.values()) if dropped else 1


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
