"""What pandas must be told of a table whose columns have changed, to read the others as it wrote them."""

import json
from collections.abc import Iterable
from typing import Any

PANDAS_KEY = b"pandas"
_TEXT = ("unicode", "object")
_DTYPES_WITH_NULLS = ("Int", "UInt", "Float", "boolean")


def said_by_pandas(described: Any) -> dict[str, Any]:
    """In an Arrow schema, or in a Parquet footer."""
    try:
        return dict(json.loads((described.metadata or {})[PANDAS_KEY]))
    except (ValueError, LookupError, TypeError):
        return {}


def pandas_metadata(read: Any, written: Iterable[tuple[str, Any]]) -> dict[bytes, Any]:
    """`written` has each output field after its name in the schema `read`.

    Only the indexes and the dtypes with nulls are described. Without that, pandas would read an `Int64` as floats.
    """
    said = said_by_pandas(read)
    types = dict(zip(read.names, read.types, strict=True))
    written = list(written)
    names = {old: field.name for old, field in written if types.get(old) == field.type}
    index = [old for old in said.get("index_columns", ()) if isinstance(old, str) and old in names]
    columns = []
    for column in said.get("columns", ()):
        old = column.get("field_name")
        dtype = str(column.get("numpy_type"))
        if old in index or (old in names and (dtype.startswith(_DTYPES_WITH_NULLS) or dtype.endswith("[pyarrow]"))):
            is_as_named = old in index and names[old] == old  # an index may have no name
            columns.append(column if is_as_named else column | {"name": names[old], "field_name": names[old]})
    # Labels such as integers are stored as text, and a new name would not convert back with them.
    labels = said.get("column_indexes", []) if all(field.name in types for _, field in written) else []
    is_text = len(labels) < 2 and all(each.get("pandas_type") in _TEXT and not each.get("name") for each in labels)
    if is_text and not columns:
        return {}
    kept = {"index_columns": [names[old] for old in index], "column_indexes": labels, "columns": columns}
    return {PANDAS_KEY: json.dumps(kept).encode()}
