"""The dicts, and lists of them, that a user's function returned, as a feature that holds them whole.

Their type shows only once all are seen. So each batch notes an *outline*: which types it met at which paths.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from tfrebuild.core.engine.edits.columns import column_of
from tfrebuild.core.errors import DataError, RowError, listed
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.json_values import is_json, is_of_a_tool, is_plain_json
from tfrebuild.core.records.leaves import is_list, is_string, item_type
from tfrebuild.native import arrays

Path: TypeAlias = tuple[str | None, ...]  # None stands for the items of a list
Outline: TypeAlias = set[tuple[Path, int, Any]]  # a path, its key's first place in an object, and a type met there

OBJECT = pa.struct([])
LIST = pa.list_(pa.null())
_EXACT_INTEGER = pa.decimal32(9, 0)  # stands for Python's integers that a float64 holds too
_MANY_KEYS = 1000
_LISTS = (list, tuple, np.ndarray)


def has_objects(values: Iterable[Any]) -> bool:
    values = list(values)
    kinds = set(map(type, values))
    if any(issubclass(kind, dict) for kind in kinds):
        return True
    if kinds.isdisjoint((list, tuple)):
        return False
    return has_objects(chain.from_iterable(value for value in values if isinstance(value, list | tuple)))


def _spelt(value: Any) -> Any:
    """As `json_values.py` spells what JSON lacks."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, UUID):
        return value.hex
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, time | timedelta):
        counted = pa.time64("ns") if isinstance(value, time) else pa.duration("ns")
        return pa.scalar(value, counted).value
    if isinstance(value, Decimal):
        return f"{value:f}"
    raise TypeError(f"a {type(value).__name__}")


_dump: Callable[[Any], str] = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_spelt).encode


def is_same(value: Any, other: Any) -> bool:
    """Python takes True, 1 and 1.0 for equal, and NaN for unequal to itself."""
    try:
        return _dump(value) == _dump(other)
    except (TypeError, ValueError, RecursionError):
        return False


def nested_column(where: str, name: str, values: list[Any], has_items: bool, kept: dict[int, Any]) -> Column:
    """With `has_items` each value is a list. `kept` has the texts of the rows that are as the function got them."""
    texts: list[bytes] = []
    lengths = np.zeros(len(values), np.int64)
    for row, value in enumerate(values):
        if value is None:
            continue
        if has_items and not isinstance(value, _LISTS):
            raise RowError(row, lists_and_others(where, name))
        try:
            items = value if has_items else [value]
            # A lone surrogate becomes the escape that JSON has for it.
            found = kept.get(row) or [_dump(item).encode(errors="backslashreplace") for item in items]
        except (TypeError, ValueError, RecursionError) as error:
            raise RowError(
                row,
                f"{where} gave {value!r:.80} for {name!r}, which no dataset can hold ({error}).\n"
                "Return dicts and lists of text, bytes, numbers, booleans, times and None.",
            ) from None
        texts += found
        lengths[row] = len(found)
    return column_of(arrays.binary_of(texts), lengths, np.array([value is not None for value in values], bool))


def lists_and_others(where: str, name: str) -> str:
    return f"{where} gave lists for {name!r} in some records, and other values in others.\nReturn one type."


def outline_of_type(kind: Any, path: Path = (), place: int = 0) -> Outline:
    if is_list(kind):
        return {(path, place, LIST)} | outline_of_type(item_type(kind), (*path, None))
    if not pa.types.is_struct(kind):
        return {(path, place, kind)}
    inner = (outline_of_type(child.type, (*path, child.name), at) for at, child in enumerate(kind))
    return {(path, place, OBJECT)}.union(*inner)


def outline_of_values(values: list[Any], before: Any) -> Outline:
    """Values that still fit the type that they had `before` keep it."""
    known = {path: kind for path, _, kind in outline_of_type(before)}
    return set(_outline(values, (), 0, known))


def _outline(values: list[Any], path: Path, place: int, known: dict[Path, Any]) -> Iterator[tuple[Path, int, Any]]:
    yield path, place, pa.null()
    by_type = defaultdict(list)
    for value in values:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if value is not None:
            by_type[type(value)].append(value)
    if by_type and is_json(known.get(path)) and path:
        yield path, place, pa.json_()
        return
    for kind, alike in by_type.items():
        if issubclass(kind, dict):
            yield path, place, OBJECT
            yield from _outline_of_fields(alike, path, known)
        elif issubclass(kind, list | tuple):
            yield path, place, LIST
            yield from _outline(list(chain.from_iterable(alike)), (*path, None), 0, known)
        else:
            yield from ((path, place, found) for found in _leaf_types(alike, known.get(path)))


def _outline_of_fields(objects: list[Any], path: Path, known: dict[Path, Any]) -> Iterator[tuple[Path, int, Any]]:
    fields = defaultdict(list)
    places: dict[str, int] = {}
    for each in objects:
        for place, (key, value) in enumerate(each.items()):
            fields[key].append(value)
            places[key] = min(place, places.get(key, place))
    for key, values in fields.items():
        if not isinstance(key, str):
            raise DataError(f"a function returned a dict with the key {key!r}.\nKeys are text: use `str(key)`.")
        yield from _outline(values, (*path, key), places[key], known)


def _leaf_types(values: list[Any], before: Any) -> set[Any]:
    """The values are all of one Python type."""
    first = values[0]
    if before is not None and not pa.types.is_nested(before):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            again = pa.array(values, before).to_pylist()
            if type(again[0]) is type(first) and is_same(again, values) and before != pa.int64():
                return {before}
    if isinstance(first, int) and not isinstance(first, bool):
        sizes = {abs(value) for value in (min(values), max(values))}
        return {_EXACT_INTEGER if size <= 2**53 else pa.int64() if size < 2**63 else pa.json_() for size in sizes}
    if isinstance(first, datetime):
        return {
            pa.timestamp("ns" if getattr(value, "nanosecond", 0) else "us", value.tzinfo and "UTC") for value in values
        }
    if isinstance(first, timedelta):
        return {pa.duration("ns" if getattr(value, "nanoseconds", 0) else "us") for value in values}
    return {pa.infer_type(values if isinstance(first, Decimal) else [first])}


def type_of_outline(where: str, name: str, outline: Outline, before: Any) -> Any:
    """An object's fields keep the order that they had `before`."""
    kinds = defaultdict(set)
    places: dict[Path, tuple[int, int]] = {path: (0, place) for path, place, _ in outline_of_type(before)}
    structs = {path for path, _, kind in outline_of_type(before) if kind == OBJECT}
    children = defaultdict(set)
    for path, place, kind in outline:
        kinds[path].add(kind)
        places[path] = min((1, place), places.get(path, (1, place)))
        if path:
            children[path[:-1]].add(path)

    def type_at(path: Path) -> Any:
        found = kinds[path] - {pa.null()}
        fields = sorted(
            (child for child in children[path] if child[-1] is not None), key=lambda it: (places[it], it[-1])
        )
        if found == {LIST}:
            return pa.list_(type_at((*path, None)))
        label = "/".join([name, *filter(None, path)])
        has_fixed_keys = 0 < len(fields) <= _MANY_KEYS and (path in structs or not is_of_a_tool(label))
        if found == {OBJECT} and has_fixed_keys:
            return pa.struct((child[-1], type_at(child)) for child in fields)
        if (common := _common_type(found)) is not None:
            return common
        inside = {kind for other, _, kind in outline if other[: len(path)] == path} - {_EXACT_INTEGER, pa.float32()}
        if not all(map(is_plain_json, inside)):
            raise DataError(
                f"{where}: the new values of {label!r} differ in type: {listed(sorted(map(str, inside)))}.\n"
                "Return one type."
            )
        return pa.json_()

    return type_at(())


def _common_type(kinds: set[Any]) -> Any:
    """Of leaves. None if there is none."""
    if OBJECT in kinds or LIST in kinds:
        return None
    if _EXACT_INTEGER in kinds:
        others = kinds - {_EXACT_INTEGER}
        is_real = others and all(map(pa.types.is_floating, others))
        kinds = others | {pa.float64() if is_real else pa.int64()}
    if len(kinds) < 2:
        return next(iter(kinds), pa.null())
    kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    if all(map(is_string, kinds)):
        return pa.string()
    if all(pa.types.is_timestamp(kind) and kind.tz for kind in kinds):
        kinds = {pa.timestamp(kind.unit, "UTC") for kind in kinds}
    is_mixed = len({(pa.types.is_integer(kind), pa.types.is_decimal(kind)) for kind in kinds}) > 1
    if is_mixed or pa.uint64() in kinds or (pa.string() in kinds and len(kinds) > 1):
        return None
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive")[0].type
    except pa.ArrowException:
        return None
