"""What pandas must be told of a table whose columns have changed, to read the others as it wrote them."""

import json
from collections.abc import Iterable
from typing import Any

PANDAS_KEY = b"pandas"
_DTYPES_WITH_NULLS = ("Int", "UInt", "Float", "boolean")


def said_by_pandas(described: Any) -> dict[str, Any]:
    """In an Arrow schema, or in a Parquet footer."""
    try:
        return dict(json.loads((described.metadata or {})[PANDAS_KEY]))
    except (ValueError, LookupError, TypeError):
        return {}


def pandas_metadata(read: Any, written: Iterable[tuple[str, Any]]) -> dict[bytes, Any]:
    """`written` has each output field after its name in the schema `read`.

    Only the index and the dtypes with nulls are described. Without that, pandas would read an `Int64` as floats.
    """
    said = said_by_pandas(read)
    types = dict(zip(read.names, read.types, strict=True))
    names = {old: field.name for old, field in written if types.get(old) == field.type}
    index = [old for old in said.get("index_columns", ()) if isinstance(old, str) and old in names]
    columns = []
    for column in said.get("columns", ()):
        old = column.get("field_name")
        dtype = str(column.get("numpy_type"))
        if old in index or (old in names and (dtype.startswith(_DTYPES_WITH_NULLS) or dtype.endswith("[pyarrow]"))):
            is_as_named = old in index and names[old] == old  # an index may have no name
            columns.append(column if is_as_named else column | {"name": names[old], "field_name": names[old]})
    if not columns:
        return {}
    kept = {"index_columns": [names[old] for old in index], "column_indexes": [], "columns": columns}
    return {PANDAS_KEY: json.dumps(kept).encode()}
