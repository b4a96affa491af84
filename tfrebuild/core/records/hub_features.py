"""What Hugging Face's `datasets` says of a file's columns, in the metadata of its Arrow schema."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa


def hub_features(schema: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    def walk(label: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        if isinstance(feature, list) and feature:
            yield from walk(label, feature[0])
        elif isinstance(feature, dict) and isinstance(feature.get("_type"), str):
            yield from walk(label, feature["feature"]) if "feature" in feature else [(label, feature)]
        elif isinstance(feature, dict):
            for name, child in feature.items():
                yield from walk(f"{label}/{name}" if label else name, child)

    return walk("", hub_columns(schema))


def hub_columns(schema: Any) -> dict[str, Any]:
    """The description of each column, by its name."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (ValueError, LookupError, TypeError):
        return {}


def with_merged_descriptions(schema: Any, files: list[Any]) -> Any:
    """`datasets` passes over a description that does not fit its column, so each is put together from the files'."""
    before = hub_columns(schema)
    said = [(pa.struct(list(each)), hub_columns(each)) for each in files]
    found = {column.name: _description(column.type, _of_field(column.name, said)) for column in schema}
    described = before | {name: description for name, description in found.items() if description is not None}
    if described == before:
        return schema
    return schema.with_metadata(
        (schema.metadata or {}) | {b"huggingface": json.dumps({"info": {"features": described}})}
    )


def _of_field(name: str, said: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    structs = ((kind, fields) for kind, fields in said if pa.types.is_struct(kind) and isinstance(fields, dict))
    return [(kind.field(name).type, fields[name]) for kind, fields in structs if name in fields and name in kind.names]


def _description(kind: Any, said: list[tuple[Any, Any]]) -> Any:
    """`said` has each file's type with its description. Returns None if they do not describe all of this type."""
    for other, description in said:
        if other == kind:
            return description
    if pa.types.is_struct(kind):
        fields = {child.name: _description(child.type, _of_field(child.name, said)) for child in kind}
        return None if None in fields.values() else fields
    if not pa.types.is_list(kind):
        return None
    lists = (
        (other, each) for other, each in said if pa.types.is_list(other) and each and isinstance(each, list | dict)
    )
    items = [(other.value_type, each[0] if isinstance(each, list) else each.get("feature")) for other, each in lists]
    if (inner := _description(kind.value_type, items)) is None:
        return None
    return {"feature": inner, "_type": "Sequence"} if "_type" in inner else [inner]
