"""Tells the writer of JSON lines which fields are null, where records that were made anew only lack a value."""

import json
from typing import Any

from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.errors import DataError
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.json_text import NULLS_KEY
from tfrebuild.core.records.leaves import is_within, renamed_within


def with_nulls(schema: Any, types: Types) -> Any:
    """Stops where a field without a value may have been a null or absent, unless the config accepts that."""
    assert types.config.output is not None
    unfilled = {label: is_known for label, is_known in types.nulls.items() if is_known or not _is_filled(label, types)}
    nulls = renamed_within(unfilled, types.config.columns.rename)
    # The nulls inside a line or a value that is written as its own text are in that text.
    leaves = [label for column in schema for label, _ in column_types(column.name, column.type)]
    written = {label: is_known for label, is_known in nulls.items() if any(is_within(leaf, label) for leaf in leaves)}
    unknown = sorted(label for label, is_known in written.items() if not is_known)
    if unknown and not types.config.output.may_omit_nulls:
        raise DataError(
            f"{unknown[0]!r} holds nulls that these steps cannot tell from absent fields, so they would be lost."
            "\nSet `output.may_omit_nulls: true` to leave them out, drop the field, or write Parquet."
        )
    return schema.with_metadata((schema.metadata or {}) | {NULLS_KEY: json.dumps(sorted(written.keys() - unknown))})


def _is_filled(label: str, types: Types) -> bool:
    """Whether every record has a value by now. A whole value may still have nulls inside."""
    return types.is_always_there(label) and not types.is_whole(label)
