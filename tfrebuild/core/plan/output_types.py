"""The output's features and columns, from the types that the last step leaves."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.engine.passes.settling import float64_features
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.plan.json_nulls import with_nulls
from tfrebuild.core.plan.passengers import columns_of_features, kept_passengers, with_passengers, without_passengers
from tfrebuild.core.plan.renamed_input import Renaming
from tfrebuild.core.plan.restored_schema import restored_schema
from tfrebuild.core.plan.row_layout import RowLayout, fields_of, lay_out_rows, with_class_labels, with_stored_rows
from tfrebuild.core.plan.settings import PlanSettings
from tfrebuild.core.plan.tfds import Changes
from tfrebuild.core.records.class_names import Names, fitting_names, named_fields, with_names
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.resolve import ROUND_FLOAT64, Edit, Resolved, require_names, resolve
from tfrebuild.core.records.restoring import OutputDecoder, with_json_texts
from tfrebuild.core.records.stats import FeatureId, Schema


@dataclass(frozen=True)
class OutputTypes:
    schema: Schema  # what was seen of the features, before `columns`
    resolved: Resolved  # for the writer
    fields: Fields  # as the manifest describes them
    arrow_schema: Any = None  # if the columns keep types that features do not have
    rows: RowLayout | None = None  # if they move as Arrow
    share: float = 1  # of the stored records' bytes that will be written


def output_types(settings: PlanSettings, types: Types, input_schema: Schema, warnings: list[str]) -> OutputTypes:
    if settings.rows:
        output = _of_rows(settings, settings.rows, types, warnings)
    else:
        output = _of_records(settings, types, input_schema, warnings)
    if not types.nulls:
        return output
    if output.rows:
        return replace(output, rows=replace(output.rows, schema=with_nulls(output.rows.schema, types)))
    fields = output.resolved.fields
    fields = replace(fields, arrow_schema=with_nulls(OutputDecoder(fields).schema, types))
    return replace(output, resolved=replace(output.resolved, fields=fields))


def _of_records(settings: PlanSettings, types: Types, input_schema: Schema, warnings: list[str]) -> OutputTypes:
    config = settings.config
    unknown = [name for name in config.types.features if name not in types.seen]
    if not types.schema.foreign:
        require_names(types.schema, unknown, "schema.features")
    is_columnar = format_named(settings.output.format).columnar
    schema = types.schema if is_columnar else _with_float64_rounded(types)
    config_now = types.config_now(columns_of_features(types))
    resolved = resolve(schema, config_now, settings.paths, types.inherited(), types.weight_name, types.texts())
    if is_columnar and not (resolved.fields.fields or kept_passengers(types)):
        raise DataError(
            f"the records have no features, and {format_named(settings.output.format).title} needs at least one column."
            "\nWrite TFRecords instead."
        )
    stored = types.stored_size or sum(stats.size for stats in input_schema.features.values())
    grown = sum(stats.size for stats in schema.features.values()) / max(1, stored) if types.replaced else 1
    schema, resolved = _named(schema, replace(resolved, replaced=tuple(sorted(types.replaced))), types, warnings)
    share = grown * kept_share(schema, resolved)
    feature_types = _types_by_label(schema, resolved, types)
    if not is_columnar:
        return OutputTypes(schema, rounding_float64(resolved, types), resolved.fields, share=share)
    fields = _carrying(resolved.fields, feature_types)
    read = without_passengers(settings.arrow_schema, settings.program.scan.before)
    renaming = Renaming.of(read.names if read else (), [*config.earlier_columns, config.columns])
    is_null_column = _finder_of_null_columns(renaming, types)
    typed = restored_schema(fields, renaming.origins(feature_types), read and renaming.schema(read), is_null_column)
    categories = settings.categories and renaming.keys(settings.categories)
    resolved = replace(resolved, fields=replace(fields, arrow_schema=typed, categories=categories))
    if format_named(settings.output.format).holds_json:
        resolved = replace(resolved, fields=with_json_texts(resolved.fields))
    if kept_passengers(types):
        size = sum(stats.size for stats in schema.features.values()) * kept_share(schema, resolved)
        layout = with_passengers(resolved.fields, types, settings.arrow_schema, int(size / schema.records))
        shown = with_passengers(replace(fields, arrow_schema=typed), types, settings.arrow_schema, 0).schema
        return OutputTypes(schema, resolved, _described(shown, fields), shown, layout)
    return OutputTypes(schema, resolved, fields if typed is None else _described(typed, fields), typed, share=share)


def kept_share(schema: Schema, resolved: Resolved) -> float:
    """Of the bytes, once columns are dropped."""
    dropped = sum(schema.features[edit.feature].size for edit in resolved.edits if edit.new_name is None)
    return 1 - dropped / sum(stats.size for stats in schema.features.values()) if dropped else 1


def origins(schema: Schema, resolved: Resolved) -> dict[FeatureId, str]:
    """The label that each feature of the output had before `columns`."""
    names = {feature: feature.name for feature in schema.features} | {e.feature: e.new_name for e in resolved.edits}
    return {feature._replace(name=name): schema.label(feature) for feature, name in names.items() if name is not None}


def rounding_float64(resolved: Resolved, types: Types) -> Resolved:
    """With the edits that make Examples of records that carry float64."""
    edits = {edit.feature: edit for edit in resolved.edits}
    for feature in types.schema.features:
        is_dropped = feature in edits and edits[feature].new_name is None
        label = types.schema.label(feature)
        if types.is_whole(label) and not is_dropped:
            raise DataError(
                f"a function gave dicts for {label!r}, and an Example holds none.\n"
                f'Return each field by itself, as in "{label}/NAME"; drop it with `columns`; '
                "or write Parquet or JSON lines."
            )
    for feature in float64_features(types):
        edits[feature] = replace(edits.get(feature, Edit(feature, feature.name)), to_float=ROUND_FLOAT64)
    return replace(resolved, edits=tuple(edits.values()))


def _with_float64_rounded(types: Types) -> Schema:
    features = dict(types.schema.features)
    for feature in features.keys() & float64_features(types):
        stats = features[feature]
        first = dict(zip(["float"], stats.first.values(), strict=False))
        files = dict(zip(["float"], stats.files_by_kind.values(), strict=False))
        features[feature] = replace(
            stats, first=cast(Any, first), files_by_kind=cast(Any, files), ints=None, inexact=None
        )
    return replace(types.schema, features=features)


def _named(schema: Schema, resolved: Resolved, types: Types, warnings: list[str]) -> tuple[Schema, Resolved]:
    if not (names := fitting_names(schema, types.class_names(), types.config, warnings)):
        return schema, resolved
    by_label = {
        schema.label(feature): class_names for label, class_names in names.items() if (feature := schema.find(label))
    }
    fields = named_fields(resolved.fields, origins(schema, resolved), by_label)
    return with_names(schema, names), replace(resolved, fields=fields)


def _types_by_label(schema: Schema, resolved: Resolved, types: Types) -> dict[str, FeatureType]:
    before = origins(schema, resolved)
    fields = resolved.fields.by_label().items()
    return {label: types.of(before[field.id]) if field.id in before else FeatureType() for label, field in fields}


def _carrying(fields: Fields, types: dict[str, FeatureType]) -> Fields:
    current = {label: field for label, field in fields.by_label().items() if not types[label].is_outdated}
    carrying = (replace(field, carried=types[label].carried) for label, field in current.items())
    return replace(fields, fields=tuple(carrying))


def _finder_of_null_columns(renaming: Renaming, types: Types) -> Callable[[str], bool]:
    """It says, by a leaf's name in the output, whether that never held a value, and nothing dropped it."""
    config = types.config
    undone = renaming.undone()
    before_last = Renaming.of(renaming.names, config.earlier_columns)

    def is_unseen(written: str) -> bool:
        label = undone.label(written) or written
        now = before_last.label(label) or label
        whole = types.root_of(label) or label
        is_kept = types.dropped.isdisjoint([label, whole, now]) and config.columns.opened([now, *types.seen]).keeps(now)
        return types.has_unseen and is_kept and whole not in types.seen

    return is_unseen


def _described(schema: Any, named: Fields) -> Fields:
    names = {field.name: field.names for field in named.fields}
    fields = fields_of(schema)
    return replace(fields, fields=tuple(replace(field, names=names.get(field.name)) for field in fields.fields))


def _of_rows(settings: PlanSettings, rows: Rows, types: Types, warnings: list[str]) -> OutputTypes:
    computed = {feature: stats for feature, stats in types.schema.features.items() if feature in types.replaced}
    only = replace(types, schema=replace(types.schema, features=computed))
    resolved = resolve(only.schema, only.config_now(), settings.paths, types.inherited(), texts=types.texts())
    schema, resolved = _named(only.schema, resolved, types, warnings)
    feature_types = _types_by_label(schema, resolved, types)
    fields = _carrying(resolved.fields, feature_types)
    typed = restored_schema(fields, feature_types, None, lambda _: False)
    fields = replace(fields, arrow_schema=typed)
    if format_named(settings.output.format).holds_json:
        fields = with_json_texts(fields)
    known = {*settings.column_names, *types.seen}
    by_field = settings.opened_columns(known)
    layout = lay_out_rows(rows, settings.config, fields, types.replaced, known, by_field, types.weight_name)
    described = _fields_of_rows(layout, types.class_names())
    layout = with_class_labels(layout, described)
    resolved = Resolved(described, weight_name=types.weight_name)
    return OutputTypes(types.schema, resolved, described, layout.schema, _as_stored(settings, layout))


def _as_stored(settings: PlanSettings, layout: RowLayout) -> RowLayout:
    if list(settings.dataset.by_format()) != [settings.output.format]:
        return layout
    folders = {name for file in settings.dataset.files for name, _ in file.partition}
    columns = [*settings.stored_names, *folders, *(settings.config.columns.drop or ())]
    return with_stored_rows(layout, settings.dataset.files, columns)


def _fields_of_rows(rows: RowLayout, names: dict[str, Names]) -> Fields:
    """A struct's fields follow its new name."""
    before = {}
    for column, field in zip(rows.columns, rows.schema, strict=True):
        for label, _ in column_types(field.name, field.type):
            before[label] = column.name + label.removeprefix(field.name)
    fields = fields_of(rows.schema)
    return named_fields(fields, {f.id: before[f.name] for f in fields.fields if f.kind == "int64"}, names)


def tfds_changes(settings: PlanSettings, types: Types, output: OutputTypes) -> Changes:
    assigned = {
        label for label, feature in types.features.items() if feature.origin != label and label not in types.dropped
    }
    dropped = [*types.dropped, *(edit.feature.name for edit in output.resolved.edits if edit.new_name is None)]
    cut_by = {label: feature.cut_by for label, feature in types.features.items() if feature.cut_by}
    images = {name: edit for specs in settings.config.specs("images") for name, edit in specs.items()}
    computed = assigned - cut_by.keys()
    return Changes(origins(output.schema, output.resolved), assigned, computed, dropped, images, output.schema, cut_by)
