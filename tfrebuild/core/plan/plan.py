"""The plan: a pure function of the config and of merged totals. It is the manifest without its shards."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast

from tfrebuild.core import FORMAT_VERSION, VERSION, warnings
from tfrebuild.core.engine.compiler import Program
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.execution.elements import Element, earliest
from tfrebuild.core.engine.ledger.ledger import LedgerId
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.ledger.trail import UNCOUNTABLE
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import with_later_names
from tfrebuild.core.engine.passes.lineage import Lineage
from tfrebuild.core.engine.passes.step import Conclusion
from tfrebuild.core.engine.selection.key_tally import TALLIED, KeyTally
from tfrebuild.core.engine.selection.rejects import is_reject
from tfrebuild.core.errors import RebuildError
from tfrebuild.core.expressions.python.uses import condensed, merged_uses
from tfrebuild.core.formats.batch import estimate_loss
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import VOCABULARIES, Manifest, SplitEntry, identity
from tfrebuild.core.plan.as_fitted import (
    input_lists,
    of_used,
    require_lists_alike,
    require_times_alike,
    require_written_alike,
)
from tfrebuild.core.plan.books import Books
from tfrebuild.core.plan.discretion import Discretion, traced
from tfrebuild.core.plan.faults import require_lists_reduced, require_no_fault, require_records, require_splits_kept
from tfrebuild.core.plan.key_summary import KeySummary, key_warnings, summarise_keys
from tfrebuild.core.plan.layout import Layout, SplitLayout
from tfrebuild.core.plan.output_types import OutputTypes, origins, output_types, tfds_changes
from tfrebuild.core.plan.padding import padding_of
from tfrebuild.core.plan.row_layout import RowLayout, with_stored_rows
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.sharding import lay_out, lay_out_rejects, shard_names, split_names, too_many_for_the_hub
from tfrebuild.core.plan.tally import Tally
from tfrebuild.core.plan.tfds import tfds_files
from tfrebuild.core.records.class_names import DETECTION_LABEL, Names, label_map_of, names_of_key
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.core.records.stats import FeatureId, Schema

_DAMAGE_LISTED = 1_000
_IGNORED_LISTED = 1_000


@dataclass(frozen=True)
class Routes(Element):
    """The part of the plan that every router and writer needs."""

    layout: Layout
    first_slots: dict[LedgerId, dict[str, int]]  # per split, how many copies earlier ledgers have
    resolved: Resolved
    rows: RowLayout | None = None
    rejected_rows: RowLayout | None = None  # without it, rejects are Examples

    @property
    def first_reject_shard(self) -> int:
        return sum(split.shards for split in self.layout.splits if not is_reject(split.name))


@dataclass(frozen=True)
class Plan(Element):
    manifest: Manifest  # for the terminal; the output gets what `discretion` leaves of it
    discretion: Discretion
    routes: Routes
    shard_names: list[str]
    schema: Schema  # of the input, as the steps leave it
    fields: Fields  # of the output
    arrow_schema: Any  # of its columns, if they keep types that features do not have
    keys: dict[str, KeySummary]  # this and the next are for the report
    strata: dict[str, KeySummary]
    documents: dict[str, bytes]  # to publish beside the shards, by path
    parts: Counter[str]  # how many were `made` and `reused`
    part_names: frozenset[str]  # only if the cache is to be cleaned


def _label_map(output: OutputTypes, names: dict[str, Names]) -> tuple[bytes, list[str]]:
    origin = origins(output.schema, output.resolved).get(FeatureId(DETECTION_LABEL, False), DETECTION_LABEL)
    feature = output.schema.find(origin)
    return label_map_of(output.fields, names.values(), output.schema.features[feature] if feature else None)


def make_plan(settings: PlanSettings, stats: ScanStats, tallies: list[Tally], key_tallies: list[KeyTally]) -> Plan:
    config = settings.config
    dataset = settings.dataset
    program = settings.program
    require_no_fault(settings, stats, earliest(tally.failure for tally in tallies))
    if settings.units and (units := sum(tally.ledger[1] == 0 for tally in tallies)) != settings.units:
        raise RebuildError(f"only {units} of {settings.units} parts of the input were accounted for.\nRun again.")
    records = Counter[str]()
    sizes = Counter[str]()
    computed = Counter[str]()
    first_slots = {}
    for tally in sorted(tallies, key=lambda tally: tally.ledger):
        if tally.records:
            first_slots[tally.ledger] = {split: records[split] for split in tally.records}
        records.update(tally.records)
        sizes.update(tally.size)
        computed.update(tally.computed_size)
    rejected = {name: records.pop(name) for name in sorted(records) if is_reject(name)}
    books = Books.of(config, program, stats, tallies, records.total())
    names = split_names(settings, records)
    types = program.last(stats)
    notes = [*dataset.warnings, *program.warnings, *sorted({each for tally in tallies for each in tally.warnings})]
    documents = {path: blob.get() for tally in tallies for path, blob in tally.documents.items()}
    lineage = traced(settings, stats)
    filled = {file.split for number, file in enumerate(dataset.files) if stats.file_records[number]}
    conclusion = Conclusion(
        EditStats(), books.counts, records, names, types, types, notes, {}, config, documents, lineage, filled
    )
    said = _conclusions(program, conclusion, stats)
    require_records(books.read, records, books.dropped)
    require_splits_kept(filled, records, books.dropped)
    output = output_types(settings, types, stats.schema, notes)
    if output.rows:
        sizes = Counter({name: count * output.rows.rows.row_size for name, count in records.items()})
    rejects_are_rewritten = any(tally.is_rewritten and any(map(is_reject, tally.records)) for tally in tallies)
    rejected_rows = None
    if settings.stored_rows and not rejects_are_rewritten:
        rejected_rows = RowLayout.as_read(settings.stored_rows.unedited())
        if list(dataset.by_format()) == [settings.output.format]:
            rejected_rows = with_stored_rows(rejected_rows, dataset.files, ())
        for name, count in rejected.items():
            sizes[name] = count * rejected_rows.rows.row_size
    elif rejected and (rounded := [each.name for each in program.scan.steps.stored_float64]):
        if config.output and format_named(config.output.format).columnar:
            raise RebuildError(
                f"the rejects of this job are Examples, which would round {rounded[0]!r} to float32.\n"
                "Filter before the steps that rewrite records, leave out `output.rejects`, "
                "or declare the feature `as: float32` under `schema.features`."
            )
        notes.append(warnings.rejects_rounded(rounded))

    splits = [lay_out(settings, name, records[name], sizes[name], output.share, computed[name]) for name in names]
    layout = Layout(
        (*splits, *(lay_out_rejects(settings, name, count, sizes[name]) for name, count in rejected.items()))
    )
    notes += [warnings.empty_split(name) for name in names if not records[name]]
    notes += too_many_for_the_hub(settings.output, splits)
    text, label_notes = _label_map(output, dataset.sidecars.names.after())
    notes += label_notes
    if text:
        path = f"{VOCABULARIES}/label_map.pbtxt"
        documents[path] = text
        said.setdefault(VOCABULARIES, []).append(path)
    if settings.output.tfds:
        changes = tfds_changes(settings, types, output)
        files = tfds_files(settings.output, output.fields, changes, dataset.sidecars, splits, notes)
        documents |= {f"data/{name}": text.encode(errors="backslashreplace") for name, text in files.items()}
    keyed, strata = (_summaries(program, column, stats, key_tallies, lineage) for column in TALLIED)
    balanced = any(getattr(step.spec, "balance", None) for step in [program.tallying("key")] if step)
    summaries = keyed if program.tallying("key") else strata
    damage = stats.damage_in_order()
    rebuilt = identity(config, dataset, settings.fingerprints)
    for number, entry in enumerate(rebuilt["inputs"]):
        entry["records"] = stats.file_records[number]
    manifest: Manifest = {
        "format_version": FORMAT_VERSION,
        "tfrebuild": VERSION,
        "read": books.read,
        "copies": books.total("copies"),
        "input_holds_copies": dataset.holds_copies,
        # Results that were not traced may be pieces too, though none was counted as made.
        "input_holds_pieces": dataset.holds_pieces or bool(dataset.shared_files or books.total(UNCOUNTABLE)),
        "made": books.total("made"),
        "merged": books.total("merged"),
        "dropped": dict(books.dropped),
        "steps": books.steps,
        "splits": {each.name: _describe(settings, each, summaries.get(each.name), balanced) for each in splits},
        "damage": [span.to_json() for span in damage[:_DAMAGE_LISTED]],
        "damage_omitted": max(0, len(damage) - _DAMAGE_LISTED),
        "damaged_count_is_exact": all(span.exact for span in damage),
        "damage_estimate": estimate_loss(damage),
        "ignored": [{"path": path, "reason": why} for path, why in islice(dataset.ignored.items(), _IGNORED_LISTED)],
        "ignored_omitted": max(0, len(dataset.ignored) - _IGNORED_LISTED),
        "weights": None,
        "warnings": list(dict.fromkeys(notes + key_warnings(summaries, balanced, summaries is strata))),
        "schema": output.fields.to_json()
        | (
            {}
            if output.arrow_schema is None
            else {"arrow": {each.name: str(each.type) for each in output.arrow_schema}}
        ),
        "config": rebuilt["config"],  # these three are long, so last
        "sources": rebuilt["sources"],
        "inputs": rebuilt["inputs"],
    }
    manifest.update(cast(Any, said | ({"rejects": []} if settings.output.rejects else {})))
    if padding := padding_of(settings, lineage, {*output.fields.by_label(), *manifest["schema"].get("arrow", ())}):
        manifest["padding"] = padding
    for label, digest in dataset.sidecars.vocabularies.items():
        for name in lineage.written_unchanged(label):
            manifest.setdefault("applied_vocabularies", {})[name] = digest
    if time_units := _time_units(types, output):
        manifest["units"] = time_units
    if "learnt" in manifest:
        manifest["input_types"] = of_used(settings.input_types, config, lineage)
        manifest["input_lists"] = input_lists(program.scan.before, stats.schema, config, lineage)
    if config.fitted:
        require_lists_alike(settings.fitted, input_lists(program.scan.before, stats.schema, config, lineage), config)
        require_times_alike(settings.fitted, settings.input_types, config)
        require_written_alike(settings.fitted, output.fields, time_units, config)
    if dataset.holds_figures:
        manifest["holds_figures"] = True
    if config.calls_functions:
        used = merged_uses([settings.used, *(each.used for each in stats.steps.values())])
        manifest["used"] = condensed(used, config.written)
    discretion = Discretion.of(settings, stats, lineage, manifest["config"])
    strata = strata or (summaries if program.tallying("stratum") else {})
    return Plan(
        manifest,
        discretion,
        Routes(layout, first_slots, output.resolved, output.rows, rejected_rows),
        shard_names(settings, layout, rejects_are_rows=rejected_rows is not None),
        output.schema,
        output.fields,
        output.arrow_schema,
        {} if discretion.hides_keys else summaries,
        {} if discretion.hides_strata else strata,
        documents,
        sum((tally.parts for tally in tallies), Counter()),
        frozenset(name for tally in tallies for name in tally.part_names),
    )


def _time_units(types: Types, output: OutputTypes) -> dict[str, str]:
    """Of the written features. Examples do not say what their integers count, so a later run would not know."""
    labels = types.with_fields(types.current_names())
    columns = types.config.columns.opened(labels)
    units = ((label, types.unit_of(label)) for label in sorted(labels) if columns.keeps(label))
    found = {columns.rename.get(label, label): unit for label, unit in units if unit}
    # Where rows move as Arrow, a step may have replaced a struct without reading its fields.
    return {name: unit for name, unit in found.items() if name in output.fields.by_label()} if output.rows else found


def _conclusions(program: Program, shared: Conclusion, stats: ScanStats) -> dict[str, Any]:
    """Lets each step have its say. Returns what they add to the manifest."""
    for number in range(len(program.passes)):
        bound = program.bound(number, stats)
        after = program.settled(number, stats)
        require_lists_reduced(bound.after.reduced, bound.before, after)
        for step in bound.steps.all_steps:
            shared.warnings.extend(sorted(stats.of_step(step.id).warnings))
            step.conclude(replace(shared, stats=stats.of_step(step.id), before=bound.before, after=after))
    return shared.manifest


def _summaries(
    program: Program, column: str, stats: ScanStats, tallies: list[KeyTally], lineage: Lineage
) -> dict[str, KeySummary]:
    if (step := program.tallying(column)) is None:
        return {}
    number = next(number for number, each in enumerate(program.passes) if step in each.selects)
    types = program.bound(number, stats).after
    earlier = {label: types.of(label).names for label in with_later_names(types, lineage, step.id)}
    names = names_of_key(step.key, types.class_names() | earlier)
    return summarise_keys([each for each in tallies if each.column == column], names)


def _describe(settings: PlanSettings, split: SplitLayout, summary: KeySummary | None, balanced: bool) -> SplitEntry:
    entries = summary.entries(ids_likely=not balanced) if summary else []
    return {
        "records": split.records,
        "shuffled": split.shuffled,
        "resampled": split.name in settings.resampled,
        "shard_count": split.shards,
        "record_bytes": split.size,
        "keys_omitted": summary.distinct - len(entries) if summary else 0,
        "keys": entries,
    }
