"""Follows the nulls of JSON through a function. See `Types.nulls`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.columns import decoded
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.leaves import innermost, is_within, leaves
from tfrebuild.core.records.whole_values import is_nested
from tfrebuild.core.steps.map.call import MapCall
from tfrebuild.native.arrays import Arrow


def note_dicts(
    call: MapCall, layouts: Counter[tuple[str, ...]], results: Mapping[str, Any], given: Batch, stats: EditStats
) -> None:
    """`layouts` counts the results by their keys. Their values are None where they lack a key, too.

    `given` has the record that each result came from.
    """
    fields = call.fields.by_label()
    absent = {
        label: ~(column.steps[0] if column.steps else column.typed)
        for label, column in zip(fields, decoded(given, [field.id for field in fields.values()]), strict=True)
    }
    stats.given_none.update(call.unseen, (label for label in absent if absent[label].any()))
    for name, values in results.items():
        having = sum(count for keys, count in layouts.items() if name in keys)
        is_none = np.zeros(len(given), bool) if isinstance(values, np.ndarray) else [each is None for each in values]
        nulls = int(np.count_nonzero(is_none)) - (layouts.total() - having)
        stats.note_key(name, having, nulls > 0)
        if name in absent and nulls > np.count_nonzero(absent[name] & is_none):
            stats.emptied.add(name)


def note_columns(passed: Mapping[str, Arrow], returned: Mapping[str, Arrow], stats: EditStats) -> None:
    """A function that repeats rows repeats their nulls, so more of those show nothing unless the rows are as many."""
    stats.given_none.update(name for name, column in passed.items() if column.null_count)
    stats.got_nulls_inside |= any(map(has_nulls_inside, passed.values()))
    for name, column in returned.items():
        stats.note_key(name, len(column), column.null_count > 0)
        if name in passed and column.null_count > passed[name].null_count:
            stats.emptied.update([name] if len(column) == len(passed[name]) or not passed[name].null_count else [])


def has_nulls_inside(column: Arrow) -> bool:
    return is_nested(column.type) and any(innermost(leaf).null_count for _, leaf in leaves("", column.drop_null()))


def settle_nulls(call: MapCall, types: Types, stats: EditStats) -> None:
    """A function gets None for an absent field too, so None is a null only where the field was one, or was not None."""
    before = types.nulls
    inner = [label for label in before if label not in call.order]
    nulls = {}
    for label in inner:
        nulls[label] = before[label] and not any(is_within(label, name) for name in stats.changed)
    for name in stats.nulls:
        if name in before or name in stats.emptied or name not in call.order:
            is_known = before.get(name, name not in stats.given_none)
            nulls[name] = is_known and stats.keys[name] == stats.written.records
    for name in stats.respelt:
        # If no object lacked a field, the nulls inside the new ones are the function's own.
        if not stats.got_nulls_inside or any(is_within(label, name) or name not in call.order for label in inner):
            nulls[name] = False
    types.nulls = nulls
