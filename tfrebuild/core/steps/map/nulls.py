"""Follows the nulls of JSON through a function. See `Types.nulls`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.records.leaves import is_within
from tfrebuild.core.steps.map.call import MapCall


def note_dicts(layouts: Counter[tuple[str, ...]], results: Mapping[str, Any], stats: EditStats) -> None:
    """`layouts` counts the results by their keys. Their values are None where they lack a key, too."""
    for name, values in results.items():
        having = sum(count for keys, count in layouts.items() if name in keys)
        nones = 0 if isinstance(values, np.ndarray) else sum(value is None for value in values)
        stats.note_key(name, having, nones > layouts.total() - having)


def settle_nulls(call: MapCall, types: Types, stats: EditStats) -> None:
    """A function gets None for an absent field too, so None is a null only where the field was one, or is new."""
    before = types.nulls
    inner = [label for label in before if label not in call.order]
    nulls = {}
    for label in inner:
        nulls[label] = before[label] and not any(is_within(label, name) for name in stats.changed)
    for name in stats.nulls:
        if name in before or name not in call.order:
            nulls[name] = before.get(name, True) and stats.keys[name] == stats.written.records
    for name in stats.respelt:
        if any(is_within(label, name) or name not in call.order for label in inner):
            nulls[name] = False
    types.nulls = nulls
