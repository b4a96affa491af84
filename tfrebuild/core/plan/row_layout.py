"""The output's columns, where rows move as Arrow."""

import json
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import Columns, Config
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.hugging_face import class_label, metadata_features
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.records.column_types import ColumnType, column_types, leaf_of, without_leaves
from tfrebuild.core.records.fields import Field, Fields
from tfrebuild.core.records.from_arrow import METADATA_KEY, own_fields
from tfrebuild.core.records.hub_features import hub_columns
from tfrebuild.core.records.leaves import is_string, is_within
from tfrebuild.core.records.pandas_metadata import PANDAS_KEY, pandas_metadata, said_by_pandas
from tfrebuild.core.records.restoring import OutputDecoder
from tfrebuild.core.records.stats import FeatureId


@dataclass(frozen=True)
class OutputColumn:
    source: str  # `column`, `leaf` (a struct's field, as a column of its own), `computed` or `weight`
    name: str  # in its source
    parent: str = ""  # of a leaf


@dataclass(frozen=True)
class RowLayout:
    rows: Rows
    columns: tuple[OutputColumn, ...]
    schema: Any
    computed: Fields

    @classmethod
    def as_read(cls, rows: Rows) -> "RowLayout":
        return cls(
            rows, tuple(OutputColumn("column", name) for name in rows.schema.names), rows.schema, Fields("example")
        )


def _nested(kind: ColumnType) -> Any:
    nested = kind.restored
    for _ in kind.sizes:
        nested = pa.list_(nested)
    return nested


def lay_out_rows(
    rows: Rows,
    config: Config,
    computed: Fields,
    replaced: Iterable[FeatureId],
    known: set[str],
    by_field: Columns,
    weight_name: str | None,
) -> RowLayout:
    """A struct is opened into its fields only if the config keeps, renames or sets one.

    `known` are all of the input's names. `by_field` is the config's `columns`, with fields in place of structs.
    """
    choice = config.columns
    new = computed.by_label()
    named = [*(choice.keep or choice.drop or ()), *choice.rename]
    dropped = {*(by_field.drop or ())}
    structs = {name for name in named if _is_struct(name, known)}
    for where, names in (("columns", named), ("schema.features", config.types.features)):
        if unknown := [name for name in names if name not in known and name not in new and name not in structs]:
            raise ConfigError(
                f"{where}: no record has a feature {unknown[0]!r}.\n{nearest(unknown[0], sorted(known), 'features')}"
            )
    gone = {feature.name for feature in replaced}
    types: dict[str, tuple[OutputColumn, Any]] = {}
    for field in rows.schema:
        leaves = dict(column_types(field.name, field.type))
        # A struct that only loses fields stays a struct, if its type allows that.
        smaller = without_leaves(field.name, field.type, choice.drop or ())
        left = {label for label, _ in column_types(field.name, smaller)} if smaller is not None else set()
        inner = [name for name in (*named, *dropped) if name.startswith(f"{field.name}/")]
        is_named = any(is_within(label, name) for label in left for name in inner)
        if not is_named and (leaves.keys() - {field.name}).isdisjoint(gone):
            if smaller is not None:
                types[field.name] = OutputColumn("column", field.name), field.with_type(smaller)
        else:
            for label, kind in leaves.items():
                types[label] = OutputColumn("leaf", label, field.name), pa.field(label, _nested(kind))
    types = {name: found for name, found in types.items() if name not in gone or name in new}
    types |= {field.name: (OutputColumn("computed", field.name), field) for field in OutputDecoder(computed).schema}
    kept = {
        name: found
        for name, found in types.items()
        if by_field.keeps(name) or (found[0].parent or name) in (choice.keep or ())
    }
    renames = by_field.rename | choice.rename
    renamed = renames.keys() & kept.keys()
    require_kept(choice.rename, {old for old in choice.rename if any(is_within(name, old) for name in renamed)})
    columns = [column for column, _ in kept.values()]
    fields = [field.with_name(renames.get(name, name)) for name, (_, field) in kept.items()]
    if weight_name:
        columns.append(OutputColumn("weight", "written_weight"))
        fields.append(pa.field(weight_name, pa.float32()))
    require_distinct(field.name for field in fields)
    return RowLayout(
        rows, tuple(columns), pa.schema(fields, _metadata(rows.schema, columns, fields, computed)), computed
    )


def require_kept(renamed: Iterable[str], kept: Container[str]) -> None:
    if lost := [name for name in renamed if name not in kept]:
        raise ConfigError(f"columns: {lost[0]!r} is renamed but not kept.\n`keep` and `drop` take the old names.")


def require_distinct(names: Iterable[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"two features would be called {twice[0]!r}.\nDrop one, or choose another name.")


def _is_struct(name: str, labels: Iterable[str]) -> bool:
    return any(label.startswith(f"{name}/") for label in labels)


def with_stored_rows(layout: RowLayout, files: Sequence[InputFile], labels: Iterable[str]) -> RowLayout:
    """For an output in the format of all these files. Those of the `labels` that no column keeps are dropped."""
    if any(column.source == "leaf" for column in layout.columns):
        return layout
    pairs = list(zip(layout.columns, layout.schema, strict=True))
    names: dict[str, str | None] = dict.fromkeys(labels)
    names |= {column.name: field.name for column, field in pairs if column.source == "column"}
    changes = {old: new for old, new in names.items() if old != new}
    rows = format_named(files[0].format).as_stored(files, layout.rows, changes)
    if rows is None:
        return layout
    stored = RowLayout.as_read(rows)
    added = [(column, field) for column, field in pairs if column.source != "column"]
    columns = (*stored.columns, *(column for column, _ in added))
    return RowLayout(rows, columns, pa.schema([*stored.schema, *(field for _, field in added)]), layout.computed)


def _metadata(read: Any, columns: list[OutputColumn], fields: list[Any], computed: Fields) -> dict[bytes, bytes]:
    """What describes columns follows their edits. What other tools wrote stays only if they are as they were."""
    metadata = dict(read.metadata or {})
    described = hub_columns(read)
    read_fields = own_fields(read)
    names = [field.name for field in fields]
    if (
        all(column.source == "column" for column in columns)
        and fields == list(read)
        and {*described, *read_fields} <= {*names}
    ):
        return _without_range_index(metadata, said_by_pandas(read))
    features = dict[str, Any]()
    ours = []
    new = computed.by_label()
    typed = computed.arrow_schema
    computed_hub, new = (metadata_features(computed), new) if typed is None else (hub_columns(typed), _packed(new))
    for column, name, field in zip(columns, names, fields, strict=True):
        by_source = {"column": (described, read_fields), "computed": (computed_hub, new)}
        hub, recorded = by_source.get(column.source, ({}, {}))
        is_pruned = column.source == "column" and field.type != read.field(column.name).type
        features |= {name: hub[column.name]} if column.name in hub and not is_pruned else {}
        if column.name in recorded:
            ours.append(recorded[column.name].to_json() | ({"name": name} if name != column.name else {}))
    kept = {b"huggingface": json.dumps({"info": {"features": features}}).encode()}
    if METADATA_KEY in metadata:
        kind = "sequence_example" if any(field["sequence"] for field in ours) else "example"
        kept[METADATA_KEY] = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, "fields": ours}).encode()
    return kept | pandas_metadata(read, zip((column.name for column in columns), fields, strict=True))


def _without_range_index(metadata: dict[bytes, bytes], said: dict[str, Any]) -> dict[bytes, bytes]:
    """pandas stores such an index as its two ends, and would give its labels to other rows once those have moved."""
    ranges = [each for each in said.get("index_columns", ()) if isinstance(each, dict)]
    if all((each.get("name"), each.get("start"), each.get("step")) == (None, 0, 1) for each in ranges):
        return metadata
    return metadata | {PANDAS_KEY: json.dumps(said | {"index_columns": []}).encode()}


def _packed(fields: dict[str, Field]) -> dict[str, Field]:
    """Those that only our own metadata leads back to their features."""
    return {label: field for label, field in fields.items() if field.dtype or (field.sequence and not field.carried)}


def with_class_labels(rows: RowLayout, fields: Fields) -> RowLayout:
    """Hugging Face's metadata gains the names that it lacks, as a card's, and loses those that files dispute."""
    features = hub_columns(rows.schema)
    named = {field.name: field for field in fields.fields}
    for column, field in zip(rows.columns, rows.schema, strict=True):
        depth, leaf = leaf_of(field.type)
        names = named[field.name].names if field.name in named else None
        has_names = '"ClassLabel"' in json.dumps(features.get(field.name))
        if names and leaf == pa.int64() and (column.source == "leaf" or not has_names):
            features[field.name] = class_label(names, depth)
        elif field.name in named and not names and has_names:
            features.pop(field.name, None)
    if features == hub_columns(rows.schema):
        return rows
    metadata = rows.schema.metadata or {}
    hub = json.loads(metadata[b"huggingface"]) if hub_columns(rows.schema) else {"info": {}}
    text = json.dumps(hub | {"info": hub["info"] | {"features": features}})
    return replace(rows, schema=rows.schema.with_metadata(metadata | {b"huggingface": text}))


def fields_of(schema: Any) -> Fields:
    """What the types alone say of the features that the columns would be."""
    fields = []
    for label, kind in (leaf for column in schema for leaf in column_types(column.name, column.type)):
        types = pa.types
        value = kind.value
        is_text = is_string(value)
        is_real = types.is_floating(value) or types.is_decimal(value)
        if types.is_null(value):
            stored = None
        elif is_real:
            stored = "float"
        elif types.is_primitive(value):
            stored = "int64"
        else:
            stored = "bytes"
        sequence = len(kind.sizes) == 2 and not kind.shape
        content = None
        if stored == "bytes":
            content = "text" if is_text else "bytes"
        lengths = {"shape": kind.shape or (None,)} if kind.sizes else {"length": (1, 1)}
        fields.append(Field(label, sequence, stored, content=content, **lengths))
    return Fields("sequence_example" if any(field.sequence for field in fields) else "example", tuple(fields))
