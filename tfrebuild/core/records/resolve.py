"""Settles each feature's type from what was seen and what the config says, and lists the edits that follow."""

import json
import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.config.model import RAW_DTYPES, Config, Declaration, Described, Disputed, StoredList
from tfrebuild.core.errors import ConfigError, DataError, Place, listed, nearest
from tfrebuild.core.records.fields import TENSOR_DTYPES, Field, Fields
from tfrebuild.core.records.stats import LIST_PREFIX, FeatureId, FeatureStats, Schema, file_numbers

IMAGES = {"jpeg", "png", "webp", "gif"}
_UTF8 = {"text", "empty", "controls"}
WIDEN, ROUND_FLOAT64 = 1, 2  # as `ToFloat` in native/encode.h
AUDIO = {"wav", "flac", "ogg", "mp3", "aiff", "au"}


@dataclass(frozen=True)
class Edit:
    feature: FeatureId
    new_name: str | None  # None drops it
    to_float: int = 0  # WIDEN, ROUND_FLOAT64, or neither


@dataclass(frozen=True)
class Resolved:
    fields: Fields  # after the edits
    edits: tuple[Edit, ...] = ()
    replaced: tuple[FeatureId, ...] = ()  # by computed features, before the edits
    weight_name: str | None = None  # of the weight that resampling gave, which comes after the edits


def not_examples(place: Place, needed_for: str) -> DataError:
    return DataError(
        f"this record is neither an Example nor a SequenceExample, so it has no features {needed_for}.\n"
        "Such records can still be counted, verified, split, shuffled and resharded as TFRecords. "
        "For ranking lists (ExampleListWithContext), set `input.kind: elwc`.",
        place,
    )


def disputed(label: str) -> DataError:
    return DataError(
        f"the inputs give {label!r} different shapes or dtypes, and a feature has one.\nRebuild them one by one; "
        f"or, for shapes, declare `schema: {{features: {{{label}: {{shape: [null]}}}}}}` to flatten it."
    )


def require_examples(schema: Schema, paths: Sequence[str], needed_for: str) -> None:
    if schema.foreign:
        file, record, offset = schema.first_foreign[0]
        raise not_examples(Place(paths[file], record, offset), needed_for)


def require_names(schema: Schema, names: Iterable[str], where: str, unread: Iterable[str] = ()) -> None:
    """`unread` are further features to suggest, which the input has but the schema does not show."""
    for name in names:
        if schema.find(name) is None:
            listed_only = sorted(unread)
            hint = nearest(name, dict.fromkeys([*schema.labels(), *listed_only]), "features")
            hint = "The input has such a column, but no value in it." if name in listed_only else hint
            raise ConfigError(f"{where}: no record has a feature {name!r}.\n{hint}")


def conflicts(schema: Schema, paths: Sequence[str]) -> dict[FeatureId, dict[str, list[str]]]:
    """The files behind each kind, for features that have more than one."""
    return {
        feature: {kind: [paths[n] for n in file_numbers(stats.files_by_kind[kind])] for kind in stats.kinds}
        for feature, stats in sorted(schema.features.items())
        if len(stats.first) > 1
    }


def require_no_conflict(schema: Schema, config: Config, paths: Sequence[str]) -> None:
    lines = []
    names = []
    widenable = True
    for feature, files in conflicts(schema, paths).items():
        label = schema.label(feature)
        stats = schema.features[feature]
        if not _kept(schema, feature, config):
            continue
        if "bytes" not in files and config.types.on_conflict == "widen":
            if stats.inexact:
                (file, record), value = stats.inexact
                raise DataError(
                    f"widening {label!r} to float would change the value {value} to {np.float32(value):.0f}.\n"
                    f"Rewrite the float shards as int64, or add `columns: {{drop: [{label}]}}`.",
                    Place(paths[file], record),
                )
            continue
        names.append(label)
        widenable &= "bytes" not in files
        lines.append(f"feature {label!r} has conflicting types:")
        lines += [
            f"  {kind} in {listed(found, 3)} (first at record {stats.first[kind][1]})" for kind, found in files.items()
        ]
    if names:
        widen = "set `schema.on_conflict: widen`, " if widenable else ""
        remedy = f"Rewrite those shards, {widen}or add `columns: {{drop: [{listed(names, 20)}]}}`."
        raise DataError("\n".join([*lines[:60], remedy]))


def resolve(
    schema: Schema,
    config: Config,
    paths: Sequence[str],
    inherited: dict[str, Declaration],
    weight_name: str | None = None,
    texts: Container[str] = (),
) -> Resolved:
    """`inherited` holds what the input itself declares; the config wins over it.

    `texts` are known to be text, though they may hold control characters, as raw buffers do.
    """
    columns = config.columns
    if columns.given("keep", "drop") or columns.rename:
        require_examples(schema, paths, "for `columns` to choose from")
    if schema.foreign:
        return Resolved(Fields("other"))
    require_no_conflict(schema, config, paths)
    require_names(schema, [*(columns.keep or columns.drop or ()), *columns.rename], "columns")
    require_names(schema, config.types.features, "schema.features")
    declarations = {
        schema.find(label): said for label, said in with_inherited(config.types.features, inherited).items()
    }
    renames = {schema.find(label): name for label, name in columns.rename.items()}
    fields = []
    edits = []
    for feature in sorted(schema.features, key=lambda feature: (feature.sequence, feature.name)):
        stats = schema.features[feature]
        label = schema.label(feature)
        new_name = renames.get(feature, feature.name) if _kept(schema, feature, config) else None
        if new_name is None and feature in renames:
            raise ConfigError(f"columns: {label!r} is renamed but not kept.\n`keep` and `drop` take the old names.")
        if new_name != feature.name or len(stats.first) > 1:
            edits.append(Edit(feature, new_name, WIDEN if len(stats.first) > 1 else 0))
        if new_name is not None:
            _require_bare_numbers(label, stats, config.types.features.get(label, Declaration()))
            field = _observed(new_name, feature.sequence, stats, schema.records)
            if label in texts and field.content == "bytes" and stats.contents.keys() <= _UTF8:
                field = replace(field, content="text")
            fields.append(_declared(field, stats, declarations.get(feature, Declaration()), label))
    if weight_name:
        fields.append(Field(weight_name, kind="float", always=True, length=(1, 1)))
    for (name, _), count in Counter(field.id for field in fields).items():
        if count > 1:
            raise ConfigError(f"two features would be called {name!r}.\nDrop one, or choose another name.")
    return Resolved(Fields(schema.kind, tuple(fields)), tuple(edits), (), weight_name)


def _require_bare_numbers(label: str, stats: FeatureStats, said: Declaration) -> None:
    """The header of a file would be read as numbers too. Bytes are numbers as they are, so `uint8` may be meant."""
    seen = stats.contents.keys() - {"empty"}
    if said.content not in RAW_DTYPES or not seen or not seen <= {"npy", "tensor", *IMAGES, *AUDIO}:
        return
    if said.content == "uint8" and seen.isdisjoint({"npy", "tensor"}):
        return
    remedy = "Declare it `as: tensor`" if seen == {"tensor"} else "Decode them in a `map`, or remove that declaration"
    raise DataError(
        f"schema.features: {label!r} is declared as {said.content}, and its values are no bare numbers, "
        f"but {listed(sorted(seen))} files with a header.\n{remedy}."
    )


def with_inherited(given: dict[str, Declaration], inherited: dict[str, Declaration]) -> dict[str, Declaration]:
    """Saying what a column's values are does not undo the lists that its file declares."""
    merged = inherited | given
    for label, said in given.items():
        stored = inherited.get(label, Declaration())
        if said.names and not said.given("content", "shape", "unit"):
            merged[label] = stored
        elif isinstance(stored, Described):
            continue
        elif said.shape is None and stored.shape and (stored.content == said.content or not stored.packs_numbers):
            merged[label] = stored.model_copy(update={"content": said.content, "unit": said.unit})
    return merged


def with_columns(schema: Schema, config: Config) -> Schema:
    """What was seen, with only the kept features, under their new names."""
    columns = config.columns
    require_names(schema, [*(columns.keep or columns.drop or ()), *columns.rename], "columns")
    renames = {schema.find(label): name for label, name in columns.rename.items()}
    kept = {feature: stats for feature, stats in schema.features.items() if _kept(schema, feature, config)}
    return replace(schema, features={f._replace(name=renames.get(f, f.name)): stats for f, stats in kept.items()})


def _kept(schema: Schema, feature: FeatureId, config: Config) -> bool:
    columns = config.columns
    names = columns.keep or columns.drop or ()
    named = any(
        label in names and schema.find(label) == feature for label in (feature.name, LIST_PREFIX + feature.name)
    )
    return named if columns.keep else not named


def detected_content(stats: FeatureStats) -> str:
    seen = stats.contents.keys()
    if seen <= {"text", "empty"}:
        return "text"
    if seen <= IMAGES:
        return "image"
    return "audio" if seen <= AUDIO else "bytes"


def _observed(name: str, sequence: bool, stats: FeatureStats, records: int) -> Field:
    kind = "float" if len(stats.first) > 1 else next(iter(stats.first), None)
    content = detected_content(stats) if kind == "bytes" else None
    return Field(name, sequence, kind, stats.present == records, stats.kindless > 0, stats.length, content)


def _described(field: Field, stats: FeatureStats, said: Described, label: str) -> Field:
    shows = not said.content and len(said.shape or ()) == 1 and field.is_list
    if shows or not field.kind or (said.content and field.kind != "bytes"):
        return field
    try:
        return _declared(field, stats, Declaration.model_validate({"as": said.content, "shape": said.shape}), label)
    except DataError:
        return field


def _declared(field: Field, stats: FeatureStats, said: Declaration, label: str) -> Field:
    def refuse(problem: str) -> DataError:
        return DataError(f"schema.features: {label!r} {problem}.\nChange or remove that declaration.")

    if isinstance(said, Disputed):
        raise disputed(label)
    if isinstance(said, Described):
        return _described(field, stats, said, label)
    content = said.content
    if content and field.kind == "bytes":
        field = replace(field, content=content, declared=True, tensor=stats.tensor if content == "tensor" else None)
        if content == "text" and stats.contents.keys() - _UTF8:
            raise refuse("is declared as text, but not every value is UTF-8")
        if content == "tensor" and stats.contents.keys() != {"tensor"}:
            raise refuse("is declared as tensor, but not every value comes from tf.io.serialize_tensor")
        if content == "tensor" and (not stats.tensor or stats.tensor[0] not in TENSOR_DTYPES):
            raise refuse("holds tensors that are not numeric, or differ in dtype or rank")
    elif content and field.kind and content != {"float": "float32", "int64": "int64"}[field.kind]:
        raise refuse(f"is declared as {content}, but holds {field.kind} values; `as` describes bytes")
    if isinstance(said, StoredList):  # it matters only if the values do not show it
        return field if field.is_list or field.dtype or not field.kind else replace(field, shape=said.shape)
    if field.tensor and said.shape is not None:
        dtype, sizes = field.tensor
        if len(sizes) != len(said.shape) or any(a not in (None, b) for a, b in zip(said.shape, sizes, strict=True)):
            raise refuse(f"holds tensors of the shape {json.dumps(field.inner_sizes)}, not {json.dumps(said.shape)}")
        return replace(field, shape=said.shape, tensor=(dtype, tuple(size or -1 for size in said.shape)))
    if said.shape is not None:
        field = replace(field, shape=said.shape)
        raw = field.content in RAW_DTYPES
        unit = math.prod(size or 1 for size in said.shape) * (np.dtype(field.content).itemsize if raw else 1)
        span = (stats.value_size if raw else stats.length) or ()
        if not all(found % unit == 0 if said.shape[:1] == (None,) else found == unit for found in span):
            found = f"{span[0]} to {span[-1]} {'bytes' if raw else 'values'}" if span else ""
            raise refuse(f"has {found}, which does not fit the shape {list(said.shape)}")
    return field
