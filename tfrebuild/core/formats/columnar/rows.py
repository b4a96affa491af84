"""From columnar files to columnar files, rows move as Arrow and keep their types."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import pyarrow as pa

from tfrebuild.core.errors import DataError, Place, listed
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.formats.partition_features import with_partition
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.records.column_types import ColumnType, Sizes, column_types
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.hub_features import with_merged_descriptions
from tfrebuild.core.records.leaves import is_media
from tfrebuild.core.records.row_types import (
    as_type,
    categories_in,
    dictionaries_in,
    plain_type,
    ranked_in,
    unified,
    with_categories,
    with_optional_fields,
)
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_FILES_LOOKED_AT = 32  # for categories, which mostly are the same in all


class NoCommonSchema(Exception):
    """The files' rows have no one Arrow schema. The message says why."""


@dataclass(frozen=True)
class ColumnRows(Rows):
    schema: Any
    row_size: int = 1
    int96_unit: str | None = None
    categories: dict[str, Arrow] = field(default_factory=dict)

    def read(self, storage: Storage, file: InputFile, span: Range, wanted: Array) -> Iterator[tuple[Array, Arrow]]:
        fields = [pa.field(each.name, plain_type(each.type)) for each in self.schema]
        for offsets, batch in format_named(file.format).tables(storage, file, span, self, wanted):
            batch = with_partition(batch, file)
            place = Place(file.path, int(offsets[0]))
            columns = [self._column(batch, each, place) for each in fields]
            yield offsets, pa.StructArray.from_arrays(columns, fields=fields)

    @staticmethod
    def _column(batch: Any, wanted: Any, place: Place) -> Arrow:
        if wanted.name not in batch.schema.names:
            return pa.nulls(batch.num_rows, wanted.type)
        try:
            return as_type(batch.column(wanted.name), wanted.type)
        except pa.ArrowException as error:
            problem = f"column {wanted.name!r} does not fit {wanted.type}, which other files have ({error})"
            raise DataError(f"{problem}.\nRewrite the files with one type, or drop the column.", place) from None

    def stored(self, name: str, column: Arrow) -> Arrow:
        kind = self.schema.field(name).type
        try:
            return with_categories(name, column, kind, self.categories)
        except pa.ArrowInvalid as error:
            raise DataError(
                f"column {name!r} has more values in all files together than {kind} holds ({error}).\n"
                f"Declare `schema: {{features: {{{name}: {{as: text}}}}}}`."
            ) from None


def _number_kinds(conversion: Conversion, label: str) -> set[str]:
    kinds = (each.value for each in conversion.files.types[label])
    return {
        "float" if pa.types.is_floating(kind) else "int"
        for kind in kinds
        if pa.types.is_floating(kind) or pa.types.is_integer(kind)
    }


def rows_of_files(
    storage: Storage,
    files: Sequence[InputFile],
    conversion: Conversion,
    wanted: Callable[[str, list[str]], bool],
    widen: bool,
) -> Rows:
    """Of the columns that are `wanted`, by their name and their features'. Raises `NoCommonSchema`."""
    said = conversion.files
    by_name: dict[str, list[Any]] = defaultdict(list)
    for each in (each for schema in said.schemas for each in schema):
        by_name[each.name].append(each)
    fields = []
    int96_unit = None
    for name, candidates in by_name.items():
        labels = list(dict.fromkeys(label for each in candidates for label, _ in column_types(name, each.type)))
        if not wanted(name, labels):
            continue
        if len(candidates) > len(said.schemas):
            raise NoCommonSchema(f"two columns are called {name!r}")
        if not widen and (mixed := [label for label in labels if len(_number_kinds(conversion, label)) > 1]):
            found = listed(sorted({str(each.value) for each in said.types[mixed[0]]}))
            raise DataError(
                f"feature {mixed[0]!r} has conflicting types: {found} in different files.\n"
                f"Rewrite those files, set `schema.on_conflict: widen`, or add `columns: {{drop: [{name}]}}`."
            )
        # A file in which the column holds no value has whatever type its writer guessed.
        telling = [
            each
            for each in candidates
            if all(_is_among(kind, said.types[label]) for label, kind in column_types(name, each.type))
        ]
        if (settled := unified(telling + _telling_more(candidates, telling, said.types) or candidates)) is None:
            found = listed(dict.fromkeys(str(each.type) for each in candidates), 3)
            raise NoCommonSchema(f"the column {name!r} is {found} in different files")
        is_everywhere = len(telling) == len(said.schemas)
        fields.append(settled if is_everywhere else with_optional_fields(settled).with_nullable(True))
    if units := {label: said.unit for label, said in conversion.declared.items() if said.unit}:
        if units != dict.fromkeys(said.int96, "us") or not units.keys() <= by_name.keys():
            raise NoCommonSchema(f"a `unit` is declared for {listed(map(repr, units))}")
        fields = [each.with_type(pa.timestamp("us")) if each.name in units else each for each in fields]
        int96_unit = "us"
    partitions = {name: value for file in files for name, value in file.partition if name not in by_name}
    fields += [
        pa.field(name, pa.string() if isinstance(value, str) else pa.int64())
        for name, value in partitions.items()
        if wanted(name, [name])
    ]
    if not fields:
        raise NoCommonSchema("none of the input's columns is kept")
    schema = with_merged_descriptions(pa.schema(fields, said.schemas[0].metadata), said.schemas)
    size, categories = _first_rows(storage, files, schema)
    for column in schema:
        for label, kind in dictionaries_in(column.name, column.type):
            if kind.ordered:
                categories[label] = pa.array(_ordered_categories(storage, files, column.name, label), kind.value_type)
    return ColumnRows(schema, max(size, said.row_size), int96_unit, categories)


def _is_among(kind: ColumnType, found: set[ColumnType]) -> bool:
    """A Hugging Face array has its sizes in the file's metadata, and not in its type."""
    shaped = (each for each in found if each.shape and len(each.sizes) == len(kind.sizes))
    return kind in found or any(each.value == kind.value and not any(kind.sizes) for each in shaped)


def _telling_more(candidates: list[Any], telling: list[Any], types: dict[str, set[ColumnType]]) -> list[Any]:
    """Beside a field without values, a struct may have another, or a wider one, that no other file has."""
    told = {leaf for each in telling for leaf in column_types(each.name, each.type)}
    return [
        _without_guesses(each.name, each, types)
        for each in candidates
        if any(_is_among(kind, types[label]) for label, kind in set(column_types(each.name, each.type)) - told)
    ]


def _without_guesses(label: str, column: Any, types: dict[str, set[ColumnType]], sizes: Sizes = ()) -> Any:
    """Its fields that hold no value in its file get the null type, which gives way to any other."""
    kind = column.type
    if not any(_is_among(leaf, types[name]) for name, leaf in column_types(label, kind, sizes)):
        return pa.field(column.name, pa.null())
    if pa.types.is_struct(kind) and not is_media(kind):
        kind = pa.struct([_without_guesses(f"{label}/{child.name}", child, types, sizes) for child in kind])
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        kind = make(_without_guesses(label, kind.value_field, types, (*sizes, None)))
    return column.with_type(kind)


def _first_rows(storage: Storage, files: Sequence[InputFile], schema: Any) -> tuple[int, dict[str, Arrow]]:
    """A row's size, which the footers understate for repeated values; and the categories of dictionary columns."""
    largest = max(files, key=lambda file: file.size)
    if (batch := format_named(largest.format).first_rows(storage, largest, schema.names)) is None:
        return 1, {}
    categories = {
        name: column.dictionary
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
        if name in schema.names and pa.types.is_dictionary(column.type) and column.type == schema.field(name).type
    }
    size = sum(as_type(column, plain_type(column.type)).nbytes for column in batch.columns)
    return max(1, size // max(1, batch.num_rows)), categories


def ranked_features(storage: Storage, files: Sequence[InputFile], schemas: Sequence[Any]) -> dict[str, tuple[Any, ...]]:
    """The categories of those whose order is not that of their values."""
    ordered = {
        column.name
        for schema in schemas
        for column in schema
        if any(kind.ordered for _, kind in dictionaries_in(column.name, column.type))
    }
    ranked: dict[str, tuple[Any, ...]] = {}
    for file in files[:: 1 + len(files) // _FILES_LOOKED_AT] if ordered else ():
        batch = format_named(file.format).first_rows(storage, file, sorted(ordered))
        for label, categories in ranked_in(batch).items() if batch else ():
            ranked[label] = tuple(dict.fromkeys((*ranked.get(label, ()), *categories)))
    return ranked


def _ordered_categories(storage: Storage, files: Sequence[InputFile], name: str, label: str) -> list[Any]:
    """Those of all files, in an order that agrees with each. The feature `label` lies in the column `name`."""
    order = TopologicalSorter[Any]()
    for file in files:
        batch = format_named(file.format).first_rows(storage, file, [name])
        found = dict(categories_in(name, batch.column(0))) if batch and batch.num_columns else {}
        categories = found[label].to_pylist() if label in found else []
        for category in categories[:1]:
            order.add(category)
        for lower, higher in pairwise(categories):
            order.add(higher, lower)
    try:
        return list(order.static_order())
    except CycleError:
        raise NoCommonSchema(f"the categories of {label!r} have different orders in different files") from None
