"""The output's columns, where rows move as Arrow."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.hugging_face import metadata_features
from tfrebuild.core.schema.column_types import ColumnType, column_types
from tfrebuild.core.schema.columns import Decoder
from tfrebuild.core.schema.fields import Field, Fields
from tfrebuild.core.schema.from_arrow import METADATA_KEY, own_fields
from tfrebuild.core.schema.stats import FeatureId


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
    nested = kind.value
    for _ in kind.sizes:
        nested = pa.list_(nested)
    return nested


def lay_out_rows(
    rows: Rows, config: Config, computed: Fields, replaced: tuple[FeatureId, ...], known: set[str]
) -> RowLayout:
    """A struct is opened into its fields only if the config edits one of them. `known` are all of the input's names."""
    choice, new = config.columns, computed.by_label()
    named = [*(choice.keep or choice.drop or ()), *choice.rename]
    for where, names in (("columns", named), ("schema.features", config.types.features)):
        if unknown := [name for name in names if name not in known and name not in new]:
            raise ConfigError(
                f"{where}: no record has a feature {unknown[0]!r}.\n{nearest(unknown[0], sorted(known), 'features')}"
            )
    gone = {feature.name for feature in replaced}
    types: dict[str, tuple[OutputColumn, Any]] = {}
    for field in rows.schema:
        leaves = dict(column_types(field.name, field.type))
        if (leaves.keys() - {field.name}).isdisjoint({*named, *gone}):
            types[field.name] = OutputColumn("column", field.name), field
        else:
            whole = field.name in named and field.name not in leaves  # the struct itself is kept, or dropped
            for label, kind in leaves.items() if not whole or choice.keep else ():
                types[label] = OutputColumn("leaf", label, field.name), pa.field(label, _nested(kind))
    types = {name: found for name, found in types.items() if name not in gone or name in new}
    types |= {field.name: (OutputColumn("computed", field.name), field) for field in Decoder(new).schema}
    kept = {
        name: found for name, found in types.items() if choice.keeps(name) or found[0].parent in (choice.keep or ())
    }
    if lost := [name for name in choice.rename if name not in kept]:
        raise ConfigError(f"columns: {lost[0]!r} is renamed but not kept.\n`keep` and `drop` take the old names.")
    columns = [column for column, _ in kept.values()]
    fields = [field.with_name(choice.rename.get(name, name)) for name, (_, field) in kept.items()]
    if config.resample and config.resample.write_weight:
        columns.append(OutputColumn("weight", "written_weight"))
        fields.append(pa.field(config.resample.write_weight, pa.float32()))
    if twice := [name for name, count in Counter(field.name for field in fields).items() if count > 1]:
        raise ConfigError(f"two features would be called {twice[0]!r}.\nDrop one, or choose another name.")
    return RowLayout(
        rows, tuple(columns), pa.schema(fields, _metadata(rows.schema, columns, fields, computed)), computed
    )


def _metadata(read: Any, columns: list[OutputColumn], fields: list[Any], computed: Fields) -> dict[bytes, bytes]:
    """What describes columns follows their edits. What other tools wrote stays only if they are as they were."""
    metadata = dict(read.metadata or {})
    try:
        described = json.loads(metadata[b"huggingface"])["info"]["features"]
    except (ValueError, LookupError, TypeError):
        described = {}
    own, names = own_fields(read), [field.name for field in fields]
    if all(column.source == "column" for column in columns) and names == read.names and {*described, *own} <= {*names}:
        return metadata
    features, ours, new = dict[str, Any](), [], computed.by_label()
    for column, name in zip(columns, names, strict=True):
        hub, recorded = {"column": (described, own), "computed": (metadata_features(computed), new)}.get(
            column.source, ({}, {})
        )
        features |= {name: hub[column.name]} if column.name in hub else {}
        if column.name in recorded:
            ours.append(recorded[column.name].to_json() | ({"name": name} if name != column.name else {}))
    kept = {b"huggingface": json.dumps({"info": {"features": features}}).encode()}
    if METADATA_KEY in metadata:
        kind = "sequence_example" if any(field["sequence"] for field in ours) else "example"
        kept[METADATA_KEY] = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, "fields": ours}).encode()
    return kept


def fields_of(schema: Any) -> Fields:
    """What the types alone say of the features that the columns would be."""
    fields = []
    for label, kind in (leaf for column in schema for leaf in column_types(column.name, column.type)):
        types, value = pa.types, kind.value
        is_text = value in (pa.string(), pa.large_string(), pa.string_view())
        is_real = types.is_floating(value) or types.is_decimal(value)
        stored = (
            None if types.is_null(value) else "float" if is_real else "int64" if types.is_primitive(value) else "bytes"
        )
        sequence, content = (
            len(kind.sizes) == 2 and not kind.shape,
            ("text" if is_text else "bytes") if stored == "bytes" else None,
        )
        lengths = {"shape": kind.shape or (None,)} if kind.sizes else {"length": (1, 1)}
        fields.append(Field(label, sequence, stored, content=content, **lengths))
    return Fields("sequence_example" if any(field.sequence for field in fields) else "example", tuple(fields))
