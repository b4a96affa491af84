"""The schema of the records once they are edited, and what the edits came to."""

from collections.abc import Sequence
from dataclasses import replace

from tfrebuild.core.config.model import Columns, Config, Declaration
from tfrebuild.core.edits.computed import Computing, matching
from tfrebuild.core.edits.join import KeyedTable
from tfrebuild.core.edits.results import kinds_differ
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError, DataError, RebuildError, listed
from tfrebuild.core.expressions import keys
from tfrebuild.core.inputs.manifest import TableMatches
from tfrebuild.core.scan.rewriting import EditedTypes
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.resolve import Resolved, require_names, resolve
from tfrebuild.core.schema.stats import FeatureId, Schema


def with_computed(scan_stats: ScanStats, replaced: tuple[FeatureId, ...]) -> Schema:
    """Computed features were seen only in the records that passed, and are scaled up to stand beside the others."""
    stored, computed = scan_stats.schema, scan_stats.edited.computed
    if not computed.records:
        return stored
    features = {feature: stats for feature, stats in stored.features.items() if feature not in replaced}
    for feature, stats in computed.features.items():
        scaled = {name: getattr(stats, name) * stored.records // computed.records for name in ("present", "size")}
        was, length = stored.features.get(feature), stats.length
        if was and feature in scan_stats.edited.pruned and was.max_length > 1 and length == (1, 1):
            length = (1, was.max_length)  # a list stays a list
        features[feature] = replace(stats, **scaled, length=length, files=stored.files)
    lists = stored.sequence_records or computed.sequence_records
    return replace(stored, features=features, sequence_records=lists)


def resolve_for_edits(schema: Schema, config: Config, inherited: dict[str, Declaration], paths: list[str]) -> Resolved:
    """`columns` and the written weight come after `map`, which may also be what makes a declared feature."""
    require_names(schema, config.images or (), "images")
    declared = {name: said for name, said in config.types.features.items() if schema.find(name)}
    types = config.types.model_copy(update={"features": declared})
    return resolve(
        schema, config.model_copy(update={"columns": Columns(), "resample": None, "types": types}), paths, inherited
    )


def types_for_edits(
    scan_stats: ScanStats, config: Config, inherited: dict[str, Declaration], replaced: tuple[FeatureId, ...]
) -> list[EditedTypes]:
    """Empty if there is a fault, which the plan then meets again and reports in its turn."""
    try:
        paths = [""] * scan_stats.schema.files.bit_length()
        return [EditedTypes(resolve_for_edits(with_computed(scan_stats, replaced), config, inherited, paths).fields)]
    except RebuildError:
        return []


def require_sound_edits(scan_stats: ScanStats, computing: Computing | None) -> None:
    for name, kinds in sorted(scan_stats.edited.first_of_kind.items()):
        if len(kinds) > 1:
            in_order = sorted(kinds.items(), key=lambda item: (item[1][0], item[1][1].record))
            raise DataError(kinds_differ(name, {kind: place for kind, (_, place) in in_order}))
    for prune in computing.prunes if computing else ():
        matched = {name for pattern in prune.patterns for name in matching(pattern, scan_stats.schema.labels())}
        if late := sorted(matched - set(prune.names)):
            raise ConfigError(
                f"prune.features also matches {listed(late)}, which the first records lack.\nAdd that name to the list."
            )


def table_matches(table: KeyedTable, edited: EditStats) -> TableMatches:
    matched = edited.matched_rows.get(table.where, 0).bit_count()
    return {
        "rows": table.rows,
        "unmatched_rows": table.rows - matched,
        "unmatched_records": edited.unmatched_records[table.where],
    }


def matches_nothing(table: KeyedTable, edited: EditStats) -> str | None:
    if table.where in edited.matched_rows or table.where not in edited.unmatched_key or not table.rows:
        return None
    example = keys.show(keys.plain(edited.unmatched_key[table.where]))
    own = table.lookup.text(len(table.lookup) - 1)
    return f"{table.lookup.where} matches no record: its keys look like {own!r}, the records' like {example!r}"


def sometimes_unjoined(edited: EditStats, computing: Computing | None) -> set[str]:
    """The joined features that a record may lack, though every record that passed the filter has them."""
    return {
        name
        for join in (computing.joins if computing else ())
        for name, column in join.columns.items()
        if not column.typed.all() or (join.spec.missing == "keep" and edited.unmatched_records[join.table.where])
    }


def edit_warnings(edited: EditStats, computing: Computing | None, excluded: Sequence[KeyedTable]) -> list[str]:
    """A joined table that matches nothing is an error."""
    warnings = [f"exclude: {problem}" for table in excluded if (problem := matches_nothing(table, edited))]
    for join in computing.joins if computing else ():
        if problem := matches_nothing(join.table, edited):
            raise ConfigError(f"{problem}.\nCheck `key_column`, and whether leading zeros or a file suffix were lost.")
        warnings += join.warnings
    for table in (*excluded, *(join.table for join in (computing.joins if computing else ()))):
        if edited.unmatched_records[table.where]:
            warnings += table.lookup.spelling_warnings(edited.unmatched_rows(table.where, len(table.lookup)))
    for each in computing.derived if computing else ():
        if edited.computed.records and not edited.computed.find(each.stored.name):
            warnings.append(f"{each.stored.where} has no value in any record, so the feature is absent")
        if each.mapping and each.mapping.has_default:  # without one, a misspelt value is an error anyway
            lookup, bits = each.mapping.lookup, edited.matched_rows.get(each.stored.where, 0)
            if unused := [repr(lookup.text(row)) for row in range(len(lookup)) if not bits >> row & 1]:
                warnings.append(f"{lookup.where} lists what no record has: {listed(unused)}")
    warnings += sorted(edited.warnings)
    if edited.undecoded:
        warnings.append(
            "images are decoded after records are chosen, so those that fail leave their split or key short"
        )
    return warnings
