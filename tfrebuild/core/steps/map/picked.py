"""Finds the columns that a batched function left alone while it dropped, repeated or moved rows.

Such a column keeps its type, its class names and the spelling of its JSON.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.core.steps.map.sources import sources_of
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow


def picked_rows(
    given: Mapping[str, Arrow], returned: Mapping[str, Arrow], wanted: Collection[str], named: Collection[str]
) -> dict[str, Array]:
    """For each `wanted` column that holds only values that it was given, a given row with each of its values.

    That is too little for those `named` by classes, since `1 - label` has the same values. Then every column must be
    such a one, the others must settle the class of each given row, and each result must have that class.
    """
    codes = _codes(given, returned, wanted)
    rows = len(next(iter(given.values()), ()))
    if all(len(each) == rows for each in codes.values()):  # there are no such columns, or no results
        return {label: each[rows:] for label, each in codes.items()}
    codes |= _codes(given, returned, given.keys() - wanted)
    # Numbers that repeat may be a copy of the classes, and renumbered with them.
    telling = [
        each
        for label, each in codes.items()
        if label not in named
        and not (pa.types.is_primitive(given[label].type) and (each[:rows] != np.arange(rows)).any())
    ]
    witnesses = _first_alike(telling, rows)
    picked = {}
    for label in codes.keys() & wanted:
        own = codes[label]
        agrees = witnesses is not None and (own[witnesses] == own)
        if label not in named:
            picked[label] = (witnesses if witnesses is not None and np.all(agrees) else own)[rows:]
        elif np.all(agrees) and codes.keys() == given.keys() & returned.keys():
            picked[label] = own[rows:]
    return picked


def traced_classes(
    given: Mapping[str, Arrow], returned: Mapping[str, Arrow], wanted: Collection[str], named: Collection[str]
) -> dict[str, Array]:
    """Likewise for columns with class names, where an id shows each result's row, and it has kept that row's class."""
    wanted = [label for label in wanted if label in given and label in returned]
    others = {label: column for label, column in given.items() if label not in named}
    if not (wanted and others):
        return {}
    sources = sources_of(others, returned, len(given[wanted[0]]), len(returned[wanted[0]]))
    rows = sources.of_results
    return {label: rows for label in wanted if sources.is_exact and arrays.take(given[label], rows) == returned[label]}


def _codes(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], labels: Collection[str]) -> dict[str, Array]:
    """For each given row and then each result, the first given row with its value. Not for columns with new values."""
    codes = {}
    for label in labels:
        if label in given and label in returned and given[label].type == returned[label].type:
            before = row_bytes(given[label])
            found = pc.index_in(row_bytes(returned[label]), before)
            if not found.null_count:
                codes[label] = np.concatenate([arrays.to_numpy(pc.index_in(before, before)), arrays.to_numpy(found)])
    return codes


def _first_alike(columns: list[Array], rows: int) -> Array | None:
    """The same for several columns together. None if they show nothing, or some result is like no given row."""
    if not columns:
        return None
    _, firsts, groups = np.unique(np.stack(columns, axis=1), axis=0, return_index=True, return_inverse=True)
    return firsts[groups.reshape(-1)] if (firsts < rows).all() else None
