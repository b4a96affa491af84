"""Leaves that no feature holds, with nulls inside lists or more than two levels of lists, on their way to rules.

The record gets the values that there are. The leaf travels beside it, in `Batch.exact`, and says where each belongs.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfrebuild.core.records.leaves import depth_of, innermost, is_list, retyped, unnest
from tfrebuild.native.arrays import Arrow, known_of, nest, offsets_of

_LEVELS_OF_A_FEATURE = 2


def fits_feature(leaf: Arrow) -> bool:
    return not (is_list(leaf.type) and (innermost(leaf).null_count or is_too_deep(leaf)))


def joined_leaves(parts: Sequence[Arrow | None], lengths: Sequence[int]) -> Arrow:
    """Files may lack the column, or store it in different widths."""
    filled = (pa.nulls(length) if part is None else part for part, length in zip(parts, lengths, strict=True))
    tables = [pa.table({"leaf": part}) for part in filled]
    return pa.concat_tables(tables, promote_options="permissive").column(0).combine_chunks()


def absent_leaf(levels: int, rows: int) -> Arrow | None:
    """What stands for a column that a batch lacks, if a feature would not show its levels."""
    return retyped(pa.nulls(rows), levels, pa.null()) if levels > _LEVELS_OF_A_FEATURE else None


def first_row_with_gap(leaf: Arrow) -> int:
    if not is_list(leaf.type):
        return int(np.argmin(known_of(leaf)))
    items, lengths, _ = unnest(leaf)
    return int(np.searchsorted(offsets_of(lengths), first_row_with_gap(items), "right")) - 1


def is_too_deep(leaf: Arrow) -> bool:
    return depth_of(leaf.type) > _LEVELS_OF_A_FEATURE


def as_feature(leaf: Arrow) -> Arrow:
    """Its values without the nulls, and in one list for each row if it is too deep."""
    items, lengths, known = unnest(leaf)
    offsets = offsets_of(lengths)
    if is_list(items.type) and not is_too_deep(leaf):
        return nest(as_feature(items), offsets, known)
    while is_list(items.type):
        items, lengths, _ = unnest(items)
        offsets = offsets_of(lengths)[offsets]
    return nest(items.drop_null(), offsets_of(known_of(items))[offsets], known)
