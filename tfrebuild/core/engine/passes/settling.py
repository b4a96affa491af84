"""The types that a list of steps begins with, and those that a pass leaves once its results have been seen."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.config.model import Config, Declaration, StoredList
from tfrebuild.core.engine.passes.feature_types import FeatureType, Types
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.columnar.rows import ranked_features
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.partitions import numbers_as_text
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.column_types import column_types, leaf_of, media_columns
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.hub_features import hub_features
from tfrebuild.core.records.json_values import json_labels
from tfrebuild.core.records.leaves import is_list, is_string, with_parents
from tfrebuild.core.records.plain import is_counted
from tfrebuild.core.records.resolve import detected_content
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema
from tfrebuild.core.records.whole_values import stored_type

_TYPES_OF_KINDS = {None: pa.null(), "int64": pa.int64(), "float": pa.float32(), "bytes": pa.string()}
_PLAIN_HUB = {"_type": None, "id": None, "decode": True, "mode": None, "sampling_rate": None, "mono": True}


def types_of_input(config: Config, source: Source, probe: Probe, carries: bool) -> Types:
    declarations = _with_learnt_lists(source.declarations(), source.conversion)
    names = source.dataset.sidecars.names
    conversion = source.conversion
    value_types = {
        label: kind.value
        for label, kind in conversion.types.items()
        if source.arrow_schema is not None or (config.calls_functions and is_counted(kind.value))
    }
    units = _units(config, source)
    for column in source.arrow_schema or ():
        value_types |= {label: kind.restored for label, kind in column_types(column.name, column.type)}
    hub = {
        label: hub_feature
        for schema in conversion.files.schemas
        for label, hub_feature in hub_features(schema)
        if _says_more(hub_feature)
    }
    undeclared = {
        label: kind.value
        for label, kind in conversion.types.items()
        if not conversion.declared.get(label, Declaration()).content
    }
    fine = {label for label, kind in undeclared.items() if carrier_of(kind)}
    texts = source.texts()
    features = {
        label: FeatureType(
            declarations.get(label),
            names.stored.get(label, ()),
            None
            if config.types.features.get(label, Declaration()).given("content", "unit")
            else value_types.get(label),
            units.get(label),
            hub.get(label),
            conversion.carried.get(label),
            origin=label,
            untouched=True,
            is_fine=label in fine,
            is_text=label in texts,
        )
        for label in sorted(
            {*declarations, *names.stored, *value_types, *units, *hub, *conversion.carried, *fine, *texts}
        )
    }
    as_written = all(format_named(name).holds_json for name in source.dataset.by_format())
    for name, kind in conversion.whole.items():
        whole = Whole(stored_type(kind), as_written)
        found = FeatureType(value_type=whole.type, carried=whole, origin=name).as_list(is_list(kind))
        features[name] = replace(found, untouched=True)
    given = config.types.features | {
        label: conversion.declared[label] for label in config.types.features if label in fine
    }
    types = Types(config, source.paths, probe.schema, features, given, dict(names.given), {}, source.storage, carries)
    # A file in which an object is always null lists it as a feature, beside the fields that other files list.
    parents = {parent for label in conversion.types for parent in with_parents(label)[1:]}
    columns = {
        label: 0 if kind.shape else len(kind.sizes)
        for label, kind in conversion.types.items()
        if label not in parents or kind.value != pa.null()
    }
    types.seen.update(label for name in conversion.whole for label in types.fields_inside(name) if label != name)
    fields = [field for schema in conversion.files.schemas for field in schema]
    leaves = ((field.name, *(label for label, _ in column_types(field.name, field.type))) for field in fields)
    types.order = tuple(dict.fromkeys(chain.from_iterable(leaves)))
    types.arrow_types = {field.name: field.type for field in source.arrow_schema or ()}
    nulls = _spelt_nulls(config, source)
    types.spells_nulls = nulls is not None
    types.nulls = nulls or {}
    types.uuids = frozenset(label for label, kind in conversion.types.items() if kind.is_uuid)
    types.counted = {label: kind for label, kind in undeclared.items() if is_counted(kind)}
    types.ranked = ranked_features(source.storage, source.dataset.files, conversion.files.schemas)
    types.ranked |= numbers_as_text(source.dataset.files)
    types.media = media_columns(fields)
    if conversion.restores_structs:
        structs = (field.name for field in fields if pa.types.is_struct(leaf_of(field.type)[1]))
        types.structs = frozenset(structs) - types.media
    types.json_columns = frozenset(label for field in fields for label in json_labels(field.name, field.type))
    types.map_keys = conversion.files.map_keys()
    return replace(types, probe=probe, stored_float64=float64_features(types), columns=columns)


def _units(config: Config, source: Source) -> dict[str, str]:
    """Of the columns of times, and of the integers that an earlier run made of such."""
    columns = source.conversion.types
    units = {label: kind.unit for label, kind in columns.items() if kind.unit}
    for label, said in source.dataset.sidecars.units.items():
        if label in columns and is_string(columns[label].value):
            continue  # JSON has instants as text
        declared = source.conversion.declared.get(label, Declaration()).unit
        found = said | ({declared or units[label]} if label in units else set())
        is_set = config.specs("map") or any(label in spec for spec in config.specs("derive"))
        found |= {declared} if declared and not is_set else set()
        is_read = mentioned_by([label], (step for step in config.steps if step.name != "columns"))
        if len(found) > 1 and (is_read or source.conversion.columns.keeps(label)):
            raise DataError(
                f"{label!r} would be counted in different units: {listed(sorted(found))}.\nA `unit` under "
                "`schema.features` converts columns of times, and not the integers that an earlier run made of them. "
                "Make those again with one `unit`, or multiply them with `derive` in a run of its own."
            )
        units.setdefault(label, min(said))
    return units


def _spelt_nulls(config: Config, source: Source) -> dict[str, bool] | None:
    """Beside files of another format, a record without a value may be from those."""
    by_format = source.dataset.by_format()
    if config.output is None or config.output.format not in by_format:
        return None
    nulls = format_named(config.output.format).spelt_nulls(by_format[config.output.format])
    return nulls if nulls is None or len(by_format) == 1 else dict.fromkeys(nulls, False)


def float64_features(types: Types) -> tuple[FeatureId, ...]:
    labels = (label for label, feature_type in types.features.items() if feature_type.carried == "float64")
    return tuple(feature for label in labels for feature in types.shape(label).candidates)


def _says_more(hub: dict[str, Any]) -> bool:
    """Whether an image or a sound is described beyond being one."""
    said = (value not in (None, _PLAIN_HUB.get(key)) for key, value in hub.items() if key != "_type")
    return hub["_type"] in ("Image", "Audio", "Video") and any(said)


def settle_computed(types: Types, written: Iterable[Schema]) -> None:
    """Computed features were seen only in the records that were left, and are scaled up to stand beside the others."""
    stored = types.schema
    features = {feature: stats for feature, stats in stored.features.items() if feature not in types.removed}
    lists = stored.sequence_records
    for computed in written:
        lists = lists or computed.sequence_records
        for feature, stats in computed.features.items():
            scaled = {name: getattr(stats, name) * stored.records // computed.records for name in ("present", "size")}
            features[feature] = replace(_as_before(types, feature, stats), **scaled)
    types.replaced |= types.removed
    _settle(types, replace(stored, features=features, sequence_records=lists))


def settle_rewritten(types: Types, written: Schema) -> None:
    features = {feature: _as_before(types, feature, stats) for feature, stats in written.features.items()}
    new = written.features.keys() - types.schema.features.keys()
    for feature, was in types.schema.features.items():
        known = types.of(types.schema.label(feature))
        has_other_form = feature._replace(sequence=not feature.sequence) in new
        if feature not in types.removed and (known.untouched or known.value_type is not None) and not has_other_form:
            features.setdefault(feature, replace(was, present=0, size=0))  # only dropped records had a value
    types.replaced = set()
    types.stored_size = sum(stats.size for stats in features.values())
    _settle(types, replace(written, features=features, files=types.schema.files))
    types.stored_float64 = float64_features(types)


def _settle(types: Types, schema: Schema) -> None:
    types.seen.update(types.schema.labels())
    types.schema = schema = _with_null_columns(_with_empty_lists(schema, types), types)
    types.pending = {}
    types.removed = set()
    types.taken_over = set()
    types.dropped -= set(schema.labels())
    for feature, seen in schema.features.items():
        label = schema.label(feature)
        feature_type = types.of(label)
        if seen.ints and not feature_type.carried and not _holds(feature_type.value_type or pa.int64(), *seen.ints):
            types.features[label] = replace(feature_type, value_type=None)
        if feature_type.type_if_text is not None and detected_content(seen) == "text":
            types.features[label] = replace(feature_type, value_type=feature_type.type_if_text)


def _with_null_columns(schema: Schema, types: Types) -> Schema:
    """No record shows a new feature that is null in all of them, but between tables it is a column."""
    features = dict(schema.features)
    for label, shape in types.pending.items() if types.carries and schema.records else ():
        if schema.find(label) is None and not shape.candidates[0].sequence:
            known = types.of(label)
            kind = known.value_type or known.type_if_null or _TYPES_OF_KINDS[shape.kind]
            types.features[label] = replace(known, value_type=kind)
            is_list = shape.is_list or bool(types.declaration(label).shape)
            features[shape.candidates[0]] = FeatureStats(length=(0, 0) if is_list else None)
    return replace(schema, features=features)


def _with_empty_lists(schema: Schema, types: Types) -> Schema:
    """Of features for which a function gave nothing else."""
    features = dict(schema.features)
    for feature, seen in schema.features.items():
        if types.may_lack_kind(feature, seen) and not seen.first:
            features[feature] = replace(seen, length=(0, 0))
            if not feature.sequence and feature._replace(sequence=True) in features:
                raise DataError(
                    f"a function gave lists of lists for {feature.name!r}, but a batch of only empty lists too, "
                    "which have no type.\nReturn None for those; or, in a batched function, give the array its type, "
                    "as in `pa.array(values, pa.list_(pa.list_(pa.int64())))`."
                )
    return replace(schema, features=features)


def _holds(kind: Any, low: int, high: int) -> bool:
    """A narrow type gives way to int64 when a step gave the feature larger values."""
    if pa.types.is_boolean(kind):
        return low >= 0 and high <= 1
    return not pa.types.is_integer(kind) or bool(np.iinfo(str(kind)).min <= low and high <= np.iinfo(str(kind)).max)


def _as_before(types: Types, feature: FeatureId, stats: FeatureStats) -> FeatureStats:
    """A list stays a list, and bytes stay bytes, though the values that are left might pass for less."""
    files = types.schema.files
    label = types.schema.label(feature)
    was = None if label in types.taken_over else types.schema.features.get(feature)
    feature_type = types.of(label)
    stats = replace(stats, files=files, files_by_kind=dict.fromkeys(stats.first, files), files_with_lists=0)
    if was and feature_type.origin and was.max_length > 1 and stats.length == (1, 1):
        stats = replace(stats, length=(1, was.max_length))
    return replace(stats, contents=was.contents | stats.contents) if was and feature_type.untouched else stats


def _with_learnt_lists(declarations: dict[str, Declaration], conversion: Conversion) -> dict[str, Declaration]:
    """A few new Examples for `fitted` may have one value each, and then do not show that a feature is a list."""
    lists: dict[str, Declaration] = {}
    for label in conversion.learnt_lists - conversion.types.keys():
        said = declarations.get(label, Declaration())
        if not said.shape and not said.packs_numbers:
            lists[label] = StoredList.model_validate({"as": said.content, "shape": (None,)})
    return declarations | lists
