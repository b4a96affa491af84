"""Passengers are the columns that only a batched `map` sees, on their way from columnar files to columnar files.

They never become features. They travel as Arrow beside the records, which hold the columns that steps name.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.records.arrow_values import ValueConverter
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.column_types import column_types
from tfrebuild.core.records.leaves import is_list, is_string, leaves, unnest
from tfrebuild.core.records.row_types import as_type, plain_type, unified
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow, known_of, offsets_of


def is_plain(kind: Any) -> bool:
    """Whether a column of this type has one plain value in a row, or one list of them."""
    value = kind.value_type if is_list(kind) and not pa.types.is_map(kind) else kind
    is_there = not (pa.types.is_nested(value) or pa.types.is_null(value) or pa.types.is_map(kind))
    return is_there and plain_type(kind) == kind


def as_types(columns: Mapping[str, Arrow], types: Mapping[str, Any], rows: int) -> dict[str, Arrow]:
    """Just the columns that `types` names. One that is not there is null."""
    typed = {}
    for name, kind in types.items():
        try:
            typed[name] = as_type(columns[name], kind) if name in columns else pa.nulls(rows, kind)
        except pa.ArrowException as error:
            raise DataError(f"a value of {name!r} does not fit {kind} ({error}).\nReturn one type.") from None
    return typed


def one_type(name: str, kinds: Collection[Any]) -> Any:
    """For all the values that a function gave. Integers, texts and lists may differ in their width."""
    in_order = sorted(kinds, key=str)
    found = unified([pa.field(name, kind) for kind in in_order])
    families: dict[str, set[Any]] = {}
    for label, leaf in (each for kind in kinds for each in column_types(name, kind)):
        if not pa.types.is_null(leaf.value):
            families.setdefault(label, set()).add(_family(leaf.value))
    if found is None or any(len(each) > 1 for each in families.values()):
        are_numbers = any({"integer", pa.float64()} <= each for each in families.values())
        cause = " pandas makes floats of integers beside a null, so end with `astype`." if are_numbers else ""
        raise DataError(
            f"the new values of {name!r} differ in type: {listed(map(str, in_order))}.\nReturn one type.{cause}"
        )
    return found.type


def _family(kind: Any) -> Any:
    if pa.types.is_integer(kind):
        return "integer"
    if pa.types.is_decimal(kind):
        return "decimal"
    return "text" if is_string(kind) else kind


def measured(data: Array, starts: Array, passengers: Mapping[str, Arrow]) -> tuple[Array, Array]:
    """The sizes that these frames would have with their passengers as features, and a hash of each one's passengers.

    Batches are cut by those sizes, so that a function gets the same batches whichever columns are passengers.
    """
    one_each = np.arange(len(starts) + 1, dtype=np.int32)
    features = [_as_feature(*leaf, one_each) for name, column in passengers.items() for leaf in leaves(name, column)]
    return _native.measure_records(data, starts, features)


def _as_feature(label: str, leaf: Arrow, one_each: Array) -> tuple[str, Any, Array, Array, None]:
    """Whatever no feature holds is passed over, since this one is only measured."""
    known = known_of(leaf)
    offsets = one_each
    if is_list(leaf.type):
        while is_list(leaf.type):
            leaf, lengths, _ = unnest(leaf)
            offsets = offsets_of(lengths, np.int32)[offsets]
    elif leaf.null_count:
        offsets = offsets_of(known, np.int32)
        leaf = leaf.drop_null()
    values = ValueConverter(Declaration(), None, lambda *_: None, carrier_of(leaf.type)).convert(leaf)
    return label, values, np.zeros_like(known) if values is None else known, offsets, None
