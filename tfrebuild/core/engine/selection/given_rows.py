"""Rows from a user's pipeline as records. One schema is settled for all, so that bundles change no record."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.column_types import ColumnType, column_types
from tfrebuild.core.records.from_arrow import Conversion, encode
from tfrebuild.core.records.row_types import as_type, plain_type, unified

_ONE_TYPE = "Give its values one type, with None for those that are missing."


def merge_row_schemas(schemas: Iterable[Any]) -> Any:
    """Neither the order of the schemas nor their grouping changes the result."""
    fields: dict[str, Any] = {}
    for field in (field for schema in schemas for field in schema):
        earlier = fields.get(field.name, field)
        merged = unified([earlier, field])
        if merged is None or _mixes_text_and_bytes(earlier, field):
            problem = f"{field.name!r} is {earlier.type} in some rows, and {field.type} in others"
            raise DataError(f"FromRows: {problem}.\n{_ONE_TYPE}")
        fields[field.name] = pa.field(field.name, _in_name_order(merged.type))
    return pa.schema([fields[name] for name in sorted(fields)])


def _mixes_text_and_bytes(*fields: Any) -> bool:
    leaves = [(label, str(kind.value)) for field in fields for label, kind in column_types(field.name, field.type)]
    texts = {label for label, kind in leaves if "string" in kind}
    return any(label in texts and "binary" in kind for label, kind in leaves)


def _in_name_order(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, _in_name_order(child.type)) for child in sorted(kind, key=lambda it: it.name)])
    if pa.types.is_list(kind):
        return pa.list_(_in_name_order(kind.value_type))
    return plain_type(kind) if pa.types.is_dictionary(kind) else kind


def leaf_types(schema: Any) -> dict[str, ColumnType]:
    return {label: kind for field in schema for label, kind in column_types(field.name, field.type)}


def records_of_rows(rows: Any, schema: Any, declared: dict[str, Declaration]) -> Batch:
    """`schema` is that of all rows."""
    types = leaf_types(schema)
    for label, kind in types.items():
        said = declared.get(label, Declaration())
        if kind.sizes and pa.types.is_null(kind.value):
            # The list is empty in all rows, and a feature without a kind would count as absent.
            types[label] = replace(
                kind, value=pa.int64() if said.content in (None, "int64", "float32") else pa.binary()
            )
        if kind.unit and not said.unit:
            unit = "s" if kind.unit == "days" else kind.unit
            raise DataError(
                f"FromRows: {label!r} is {kind.value}, and later steps must know what its times are counted in.\n"
                f"Pass schema={ {'features': {label: {'unit': unit}}} }."
            )
    columns = {field.name: _column(rows, field) for field in schema}
    try:
        encoded = encode(pa.record_batch(columns) if columns else rows, {}, Conversion(declared, types=types))
    except RowError as error:
        raise refusal(error, rows.slice(error.row, 1).to_pylist()[0]) from None
    return Batch.of_frames(encoded.data, encoded.starts)


def _column(rows: Any, field: Any) -> Any:
    if field.name not in rows.schema.names:
        return pa.nulls(rows.num_rows, field.type)
    try:
        return as_type(rows.column(field.name), field.type)
    except pa.ArrowException as error:
        problem = f"{field.name!r} does not fit {field.type}, which other rows have ({error})"
        raise DataError(f"FromRows: {problem}.\n{_ONE_TYPE}") from None


def refusal(error: RowError, row: Any) -> DataError:
    """A PCollection's rows have no numbers, so the row itself is shown."""
    return DataError(f"FromRows, in the row {row!r:.200}: {error.message}")
