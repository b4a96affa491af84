"""Arrow columns as features: our own Parquet exactly, and anyone else's by the table in docs/parquet.md."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import Columns, Declaration
from tfrebuild.core.errors import DataError, RowError, listed
from tfrebuild.core.schema.fields import Field, Fields
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow, known_of, nest, offsets_of, strings_of, to_binary, to_numpy

METADATA_KEY = b"tfrebuild"


@dataclass(frozen=True)
class Conversion:
    """What the user allows when a column does not fit a feature."""

    declared: dict[str, Declaration] = field(default_factory=dict)
    columns: Columns = field(default_factory=Columns)
    needed: frozenset[str] | None = frozenset()  # by a rule, even if not kept; None is all
    lossy: bool = False  # only looking, so anything goes
    first_types: dict[str, Any] = field(default_factory=dict)  # of the first file, whose time units hold for all


def own_fields(schema: Any) -> dict[str, Field]:
    """What our writer recorded about each column."""
    recorded = json.loads((schema.metadata or {}).get(METADATA_KEY, b"null"))
    if recorded and recorded["format_version"] != FORMAT_VERSION:
        raise DataError(f"this Parquet has format_version {recorded['format_version']}.\nUpgrade tfrebuild to read it.")
    return Fields.from_json(recorded).by_label() if recorded else {}


def encode(batch: Any, own: dict[str, Field], conversion: Conversion) -> tuple[Array, Array]:
    """The rows of a record batch as framed Examples, or SequenceExamples if any column is a feature list."""
    columns, labels = [], set()
    refusals: dict[str, RowError] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        for label, leaf in _leaves(name, array):
            if label in labels:
                raise RowError(0, f"two columns would both be the feature {label!r}.\nRename one of them in the file.")
            labels.add(label)
            try:
                columns.append(_Column(label, own.get(label), conversion).native(leaf))
            except RowError as refusal:
                needed = conversion.needed is None or label in conversion.needed
                if (needed or conversion.columns.keeps(label)) and not conversion.lossy:
                    refusals[label] = refusal
                # It is about to be dropped, so an empty stand-in does.
                rows = len(leaf)
                columns.append((label, np.empty(0, np.int64), np.ones(rows, bool), np.zeros(rows + 1, np.int32), None))
    if refusals:
        first = refusals.pop(next(iter(refusals)))
        others = f"\nOther columns that need a decision: {listed(refusals, 50)}." if refusals else ""
        raise RowError(first.row, first.message + others)
    return _native.encode_columns(columns, batch.num_rows)


def _is_list(kind: Any) -> bool:
    types = pa.types
    return bool(
        types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind) or types.is_map(kind)
    )


def _unnest(array: Arrow) -> tuple[Arrow, Array, Array]:
    """A list array's values, lengths and validity."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    known = known_of(array)
    return array.flatten(), to_numpy(pc.list_value_length(array)) * known, known


def _leaves(name: str, array: Arrow) -> Iterator[tuple[str, Arrow]]:
    """Opens structs into `parent/child` columns, and leaves only plain lists of plain values."""
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(name, array.storage)
    elif pa.types.is_dictionary(array.type):
        yield from _leaves(name, array.dictionary_decode())
    elif pa.types.is_struct(array.type):
        children = dict(zip((child.name for child in array.type), array.flatten(), strict=True))
        if children.keys() == {"bytes", "path"}:  # a Hugging Face image or sound
            yield name, children.pop("bytes")
            children = {key: paths for key, paths in children.items() if paths.null_count < len(paths)}
        for key, child in children.items():
            yield from _leaves(f"{name}/{key}", child)
    elif _is_list(array.type):
        values, lengths, known = _unnest(array)
        for label, leaf in _leaves(name, values):
            yield label, nest(leaf, offsets_of(lengths), known)
    else:
        yield name, array


def value_types(schema: Any) -> dict[str, Any]:
    """The type inside each column's lists, by the name of the feature that it becomes."""
    found = {}
    for column in schema:
        for label, leaf in _leaves(column.name, pa.nulls(0, column.type)):
            while _is_list(leaf.type):
                leaf = leaf.values
            found[label] = leaf.type
    return found


def _depth(kind: Any) -> int:
    return 1 + _depth(kind.value_type) if _is_list(kind) else 0


class _Column:
    def __init__(self, label: str, own: Field | None, conversion: Conversion) -> None:
        self.label, self.own, self.lossy = label, own, conversion.lossy
        self.accepted = conversion.declared.get(label, Declaration()).content
        self.shape = conversion.declared.get(label, Declaration()).shape
        first = conversion.first_types.get(label)
        self.time_type = first if first is not None and pa.types.is_temporal(first) else None
        self.levels: list[Array] = []  # the offsets walked through, to find a value's row

    def native(self, array: Arrow) -> tuple[str, Any, Array, Array, tuple[Array, Array] | None]:
        if self.own and _depth(array.type) != self._depth_written(self.own):
            self.own = None  # another tool changed the column and kept our metadata
        own, depth, steps = self.own, _depth(array.type), None
        if own.sequence if own else depth > 1 and not self.shape:
            array, offsets, present = self._descend(array)
            steps = present, offsets
        inside_values = self._depth_inside_values(own) if own else 0
        if _depth(array.type) > inside_values:
            if _depth(array.type) > 1 and not own and not self.shape:
                raise self._refusal(0, f"is nested {depth} lists deep", "declare its `shape` to flatten it")
            array, offsets, typed = self._descend(array)
            while _depth(array.type) > inside_values:
                array, inner, _ = self._descend(array)
                offsets = inner[offsets]
        else:
            typed = known_of(array)
            offsets = offsets_of(typed, np.int32)
            self.levels.append(offsets)
            array = array.drop_null() if array.null_count else array
        values = self._packed(array, own) if own and own.dtype else self._values(array)
        return own.name if own else self.label, values, typed, offsets, steps

    @staticmethod
    def _depth_inside_values(own: Field) -> int:
        if own.dtype is None:
            return 0
        return len(own.tensor[1]) if own.tensor else 1 if own.shape is None else len(own.shape)

    def _depth_written(self, own: Field) -> int:
        cell = len(own.shape) if own.shape and own.dtype is None else own.is_list
        return own.sequence + (cell + self._depth_inside_values(own) if own.kind else 0)

    def _descend(self, array: Arrow) -> tuple[Arrow, Array, Array]:
        values, lengths, known = _unnest(array)
        self.levels.append(offsets_of(lengths, np.int32))
        return values, self.levels[-1], known

    def _packed(self, array: Arrow, own: Field) -> Any:
        """Numbers back to the raw buffers or serialized tensors that they came from."""
        offsets = np.arange(len(array) + 1)
        sizes = []
        while _is_list(array.type):
            array, lengths, _ = _unnest(array)
            sizes.append(np.where(np.diff(offsets) > 0, np.append(lengths, 0)[offsets[:-1]], -1))
            offsets = offsets_of(lengths)[offsets]
        numbers = np.ascontiguousarray(to_numpy(array).astype(own.dtype, copy=False))
        buffers = strings_of(to_binary((offsets * numbers.itemsize, numbers.view(np.uint8))))
        if not own.tensor:
            return buffers
        shapes = np.array(sizes, np.int64).reshape(len(sizes), len(offsets) - 1).T
        # Below an empty axis nothing shows the sizes, so the recorded ones stand in.
        return _native.pack_tensors(buffers, own.tensor[0], np.where(shapes < 0, np.maximum(own.tensor[1], 0), shapes))

    def _values(self, array: Arrow) -> Any:
        kind, types = array.type, pa.types
        if types.is_null(kind) and not len(array):
            return None
        known = known_of(array)
        if kind in (
            pa.string(),
            pa.large_string(),
            pa.string_view(),
            pa.binary(),
            pa.large_binary(),
            pa.binary_view(),
        ) or (types.is_fixed_size_binary(kind)):
            self._require(known, "has a null inside a list", ("bytes", "text"), "to store it as an empty string")
            return strings_of(array.cast(pa.binary()))
        if types.is_decimal(kind):
            if self.accepted == "text":
                return strings_of(array.cast(pa.string()))
            self._require(np.zeros(len(array), bool), "is decimal", ("float32", "text"), "to round it, or `as: text`")
            array = array.cast(pa.float64())
        elif not (
            types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_temporal(kind)
        ):
            raise self._refusal(0, f"has the type {kind}, which no feature can hold", "convert it first")
        elif types.is_temporal(kind) and self.time_type not in (None, kind):
            try:
                array = array.cast(self.time_type)
            except pa.ArrowException:
                problem = f"is {kind} here, and does not fit the first file's {self.time_type}"
                raise self._refusal(0, problem, "rewrite the files with one type") from None
        numbers = to_numpy(array)
        self._require(known, "has a null inside a list", ("float32",), "to store it as NaN")
        if numbers.dtype.kind != "f" and self.accepted != "float32":
            if numbers.dtype == np.uint64:
                self._require(numbers < 2**63, "is uint64, with a value past int64", ("int64",), "to keep its 64 bits")
            return numbers.astype(np.int64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            floats = numbers.astype(np.float32)
        if numbers.dtype == np.float64:
            exact = (floats == numbers) | np.isnan(numbers)
            self._require(exact, "is float64, with a value that float32 cannot hold", ("float32",), "to round it")
        floats[~known] = np.nan
        return floats

    def _require(self, holds: Array, problem: str, accepting: tuple[str, ...], effect: str) -> None:
        if not self.lossy and self.accepted not in accepting and not holds.all():
            declaration = f"`schema: {{features: {{{self.label}: {{as: {accepting[0]}}}}}}}`"
            option = f"--set schema.features.{self.label}.as={accepting[0]}"
            raise self._refusal(int(np.argmin(holds)), problem, f"declare {declaration} ({option}) {effect}")

    def _refusal(self, index: int, problem: str, remedy: str) -> RowError:
        for offsets in reversed(self.levels):
            index = min(int(np.searchsorted(offsets, index, "right")) - 1, len(offsets) - 2)
        return RowError(index, f"column {self.label!r} {problem}.\nDrop it with `columns.drop`, or {remedy}.")
