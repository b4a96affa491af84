"""How one dataset differs from another."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.config.load import ConfigSource
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.record_pass import Pass
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.checks.difference import CHANGES, Difference
from tfrebuild.core.inspection.checks.gate_rules import GateRules, load_rules
from tfrebuild.core.inspection.checks.matching import compare_inputs, key_passes
from tfrebuild.core.inspection.checks.side import Side
from tfrebuild.core.inspection.report.phrases import damage_line
from tfrebuild.core.records.column_types import ColumnType, settled
from tfrebuild.core.records.resolve import require_examples
from tfrebuild.pipelines.checking import Checked, about_features, described_cases, scan_and_match
from tfrebuild.pipelines.runtime import Runtime, open_source


def diff(
    old: Config, new: Config, runtime: Runtime, key: str | None = None, rules: ConfigSource | None = None
) -> Difference:
    gate_rules = GateRules() if rules is None else load_rules(rules, runtime.storage([rules]))
    if old.columns.rename:
        raise ConfigError("diff compares features by their stored names.\nLeave `columns.rename` out.")
    sources = [open_source(config, runtime, lossy=True, reports_gaps=True) for config in (old, new)]
    stored_types = [source.conversion.types for source in sources]
    sources = [_comparable(sources[0], sources[1]), _comparable(sources[1], sources[0])]
    opened = [(config, source, Probe(source)) for config, source in zip((old, new), sources, strict=True)]
    passes: Sequence[Pass | None] = key_passes(key, "--key", opened) if key else [None, None]
    inputs = [_prepared(name, *each, steps) for name, each, steps in zip(("Old", "New"), opened, passes, strict=True)]
    scan_stats, matches = scan_and_match(inputs, compare_inputs if key else None, runtime)
    known = {label for stats in scan_stats for label in stats.schema.labels()}
    for name in old.columns.keep or old.columns.drop or ():
        if not any(stats.schema.find(name) for stats in scan_stats):
            raise ConfigError(f"columns: no record has a feature {name!r}.\n{nearest(name, sorted(known), 'features')}")
    sides = []
    all_notes = []
    for number, (each, config, stats) in enumerate(zip(inputs, (old, new), scan_stats, strict=True)):
        notes = [*each.source.dataset.warnings]
        notes += [warnings.damage_skipped(damage_line(span.to_json())) for span in stats.damage_in_order()[:10]]
        if stats.schema.foreign:
            notes.append(warnings.only_counted(stats.schema.foreign))
        if key:
            require_examples(stats.schema, each.source.paths, "to match by")
            each.require_key(stats, f"--key, in the {each.name.lower()} dataset")
            keyed = matches.counts[f"keyed{number}"]
            distinct = matches.counts[f"keys{number}"]
            if lacking := stats.schema.records - keyed:
                notes.append(warnings.unmatched_without_key(lacking))
            if keyed > distinct:
                notes.append(warnings.keys_repeat(keyed, distinct))
        all_notes += [f"{each.name.lower()}: {note}" for note in notes]
        sides.append(_side(each, config, stats, stored_types[number]))
    if not key:
        return Difference(sides[0], sides[1], gate_rules, all_notes)
    cases = described_cases(inputs, matches)
    records = {change: matches.counts[change] for change in CHANGES}
    examples = {change: cases.get(change, []) for change in CHANGES}
    return Difference(sides[0], sides[1], gate_rules, all_notes, key, records, examples)


def _comparable(source: Source, other: Source) -> Source:
    """Set to give equal values alike: maps in one order, and times in one unit."""
    ours = source.conversion
    theirs = other.conversion
    types = dict(ours.types)
    for label in types.keys() & theirs.types.keys():
        if all(pa.types.is_timestamp(each.types[label].value) for each in (ours, theirs)):
            types[label] = replace(types[label], value=settled([types[label], theirs.types[label]]).value)
    # A side that has only lists keeps the entries in their order, so then the other must too.
    maps = ours.files.map_keys() & theirs.files.map_keys()
    return replace(source, conversion=replace(ours, types=types, sorted_maps=maps))


def _prepared(name: str, config: Config, source: Source, probe: Probe, steps: Pass | None) -> Checked:
    request = about_features(
        ProfileRequest(charted_splits=tuple(source.dataset.splits), contents=bool(steps)), config, probe
    )
    return Checked(name, source, probe, Scan(source.read_options, steps, request=request))


def _side(checked: Checked, config: Config, scan_stats: ScanStats, stored_types: dict[str, ColumnType]) -> Side:
    assert config.input is not None
    schema = scan_stats.schema
    asks_about = checked.scan.request.asks_about
    compared = {f: stats for f, stats in schema.features.items() if asks_about(f) and not schema.foreign}
    name = posixpath.basename(config.input.patterns[0].rstrip("/"))
    scan_stats = replace(scan_stats, schema=replace(schema, features=compared))
    return Side(name, checked.source, scan_stats, checked.probe.schema, stored_types)
