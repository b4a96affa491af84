"""Arrow columns as features: our own Parquet exactly, and anyone else's by the table in docs/parquet.md."""

import json
import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import RAW_DTYPES, Columns, Declaration
from tfrebuild.core.errors import DataError, RowError, listed
from tfrebuild.core.records.arrow_values import ValueConverter, whole_numbers
from tfrebuild.core.records.carrying import carrier_of
from tfrebuild.core.records.column_types import ColumnType, Sizes, column_types
from tfrebuild.core.records.fields import Carried, Field, Fields
from tfrebuild.core.records.gaps import as_feature, fits_feature
from tfrebuild.core.records.leaves import (
    depth_of,
    innermost,
    is_list,
    is_media,
    is_within,
    leaves,
    map_keys_in,
    retyped,
    unnest,
)
from tfrebuild.core.records.maps import with_sorted_maps
from tfrebuild.core.records.passengers import as_types
from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.core.records.stored import Remedy, StoredColumn, exact_sum
from tfrebuild.core.records.whole_values import whole_column
from tfrebuild.native import _native
from tfrebuild.native.arrays import (
    Array,
    Arrow,
    binary_scalar,
    join,
    known_of,
    offsets_of,
    strings_of,
    to_binary,
    to_numpy,
)

EVERY_COLUMN = ""  # among `doubts`
METADATA_KEY = b"tfrebuild"
ROW_DIGEST = "(row)"
_DROP_IT = "Drop it with `columns.drop`"


@dataclass(frozen=True)
class Footers:
    schemas: list[Any] = field(default_factory=list)  # the distinct ones
    types: dict[str, set[ColumnType]] = field(default_factory=dict)  # in the files that hold values
    int96: frozenset[str] = frozenset()
    row_size: int = 0
    class_names: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)  # by path, and then by label
    rows: int = 0  # as Parquet's footers count them

    def map_keys(self) -> frozenset[str]:
        columns = (column for schema in self.schemas for column in schema)
        return frozenset(label for column in columns for label in map_keys_in(column.name, column.type))


@dataclass(frozen=True)
class Conversion:
    """What the user allows when a column does not fit a feature, and what the files declare."""

    declared: dict[str, Declaration] = field(default_factory=dict)
    columns: Columns = field(default_factory=Columns)
    needed: frozenset[str] | None = frozenset()  # by a rule, even if not kept; None is all
    lossy: bool = False  # only looking, so anything goes
    types: dict[str, ColumnType] = field(default_factory=dict)  # settled from all files
    inherited: dict[str, Declaration] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    files: Footers = field(default_factory=Footers)
    for_rules: bool = False  # the rows move as Arrow, so records get only the features that are `needed`
    keeps_columns: bool = False  # the records come with the columns that they were made of, for the loaders
    scanned_columns: list[str] | None = None  # None is all
    row_digests: frozenset[str] | None = None  # records also get a digest of the row, without these features
    sorted_maps: frozenset[str] = frozenset()  # the labels of their keys, where the records are only compared
    carried: dict[str, Carried] = field(default_factory=dict)  # on their way to an output that holds them
    whole: dict[str, Any] = field(default_factory=dict)  # the nested columns that are not opened, with their types
    passengers: dict[str, Any] = field(default_factory=dict)  # with their types; see passengers.py
    unused: frozenset[str] = frozenset()  # a step drops them before anything reads them
    keeps_rejects: bool = False  # as Examples, which hold the columns that are dropped, too
    keeps_values: bool = False  # the output holds what Examples do not, such as float64
    writes_structs: bool = False  # and it stores objects as those, and not as their JSON
    restores_structs: bool = False  # the writer puts them together again from their features
    columns_steps: tuple[Columns, ...] = ()  # if so: all of the job's, which may take features out of them
    rounded: frozenset[str] = frozenset()  # floats that were written as digits, and so may round to float32
    # Those that this would move by 1 or more, and the error to raise.
    moved: dict[str, str] = field(default_factory=dict)
    mixed: dict[str, str] = field(default_factory=dict)  # JSON of no one type, and the error for whatever needs one
    doubts: dict[str, str] = field(default_factory=dict)  # columns that may be misread, and the error for any use
    odd_ids: frozenset[str] = frozenset()  # those of them whose words may be ids among numbers
    # CSV columns that are text, though they hold numbers too that may once have been all. True if those are most.
    numbers_among_text: dict[str, bool] = field(default_factory=dict)
    learnt_types: dict[str, str] = field(default_factory=dict)  # in `fitted`; raw columns get them if the values fit
    learnt_lists: frozenset[str] = frozenset()  # the features that were lists in that run
    checks_media: bool = False  # no step looks into images or sounds, so the reader must see that they are some
    sample_bytes: int | None = None  # only so much of each file will be read

    def only_moves(self, label: str) -> bool:
        """Whether the feature goes through records to an output that holds it, and no rule names it."""
        return self.keeps_values and not (self.lossy or self.for_rules or label in (self.needed or ()))

    def is_wanted(self, label: str) -> bool:
        return (self.needed is None or label in self.needed or self.columns.keeps(label)) and label not in self.unused

    def needs_one_type(self, label: str) -> bool:
        is_read = self.needed is None or label in self.needed
        return is_read or (not self.keeps_values and self.columns.keeps(label) and label not in self.unused)

    def without_needless_float64(self) -> "Conversion":
        """`as: float64` says nothing new of a column of that type."""
        declared = dict(self.declared)
        for label, said in self.declared.items():
            if said.content == "float64" and label in self.types and self.types[label].value == pa.float64():
                declared[label] = said.model_copy(update={"content": None})
        return replace(self, declared=declared)

    def keeping_whole(self, columns: dict[str, Any]) -> "Conversion":
        inside = {label for name, kind in columns.items() for label, _ in column_types(name, kind)}
        moved = {label: problem for label, problem in self.moved.items() if label not in inside}
        return replace(self, whole=columns, moved=moved)

    def carrying(self, labels: Iterable[str]) -> "Conversion":
        """These columns keep their float64 or decimal values in records, unless the config gives them another type."""
        carried: dict[str, Carried] = {}
        inside = {label for name, kind in self.whole.items() for label, _ in column_types(name, kind)}
        for label in (label for label in labels if label not in inside):
            carriers = {carrier_of(kind.value) for kind in self.files.types[label]} - {None}
            is_declared = any(each.get(label, Declaration()).content for each in (self.declared, self.inherited))
            if len(carriers) == 1 and not is_declared:
                carried[label] = carriers.pop()
        return replace(self, carried=carried)


@dataclass(frozen=True)
class Encoded:
    data: Array
    starts: Array
    stored: dict[str, tuple[StoredColumn, Arrow]]  # if lossy: the columns that may differ from their features
    exact: dict[str, Arrow]  # for rules and checks: the columns that float32 would round
    columns: Any
    passengers: dict[str, Arrow]


def own_fields(schema: Any) -> dict[str, Field]:
    """What our writer recorded about each column."""
    recorded = json.loads((schema.metadata or {}).get(METADATA_KEY, b"null"))
    if recorded and recorded["format_version"] != FORMAT_VERSION:
        raise DataError(f"this Parquet has format_version {recorded['format_version']}.\nUpgrade tfrebuild to read it.")
    return Fields.from_json(recorded).by_label() if recorded else {}


def encode(batch: Any, written: dict[str, Field], conversion: Conversion, int96: Any = None) -> Encoded:
    """The rows of a record batch as framed Examples, or SequenceExamples if any column is a feature list.

    `int96` has the same rows of the columns with INT96 timestamps, read as microseconds.
    """
    kept = batch if conversion.keeps_columns else None
    passengers = {}
    for at, name in enumerate(batch.schema.names) if conversion.sorted_maps else ():
        batch = batch.set_column(at, name, with_sorted_maps(name, batch.column(at), conversion.sorted_maps))
    if conversion.passengers:
        passengers = as_types(
            dict(zip(batch.schema.names, batch.columns, strict=True)), conversion.passengers, len(batch)
        )
        # In one order, so that a record is the same whether or not its passengers were read.
        named = sorted((name, at) for at, name in enumerate(batch.schema.names) if name not in passengers)
        batch = batch.select([at for _, at in named])
    columns: list[Any] = []
    labels = set()
    stored = {}
    refusals: dict[str, RowError] = {}
    exact = {}
    coarse = {} if int96 is None else dict(_settled_leaves(int96, conversion))
    for name in filter(conversion.whole.__contains__, batch.schema.names):
        if not conversion.for_rules or conversion.needed is None or name in conversion.needed:
            texts = whole_column(batch[name])
            columns.append((name, texts.values, texts.typed, texts.offsets, None))
    for label, leaf in _settled_leaves(batch, conversion):
        if conversion.for_rules and conversion.needed is not None and label not in conversion.needed:
            continue
        if label in labels:
            raise RowError(0, f"two columns would both be the feature {label!r}.\nRename one of them in the file.")
        labels.add(label)
        microseconds = coarse[label] if label in coarse and coarse[label].type != leaf.type else None
        column = _Column(label, written.get(label), conversion)
        is_read_as_stored = microseconds is None and column.is_plain_list(leaf)
        is_fine = not column.said.content and not column.carried and carrier_of(innermost(leaf).type)
        is_read = column.rounds and (conversion.needed is None or label in conversion.needed)
        if is_fine and (conversion.for_rules or ((conversion.lossy or is_read) and depth_of(leaf.type) <= 2)):
            exact[label] = leaf
            column.said = column.said.model_copy(update={"content": "float32"}) if conversion.for_rules else column.said
        if is_read_as_stored and (conversion.for_rules or (conversion.lossy and not fits_feature(leaf))):
            exact[label] = leaf
            leaf = leaf if conversion.lossy or fits_feature(leaf) else as_feature(leaf)
        try:
            if label in conversion.mixed and not conversion.lossy and conversion.needs_one_type(label):
                raise DataError(conversion.mixed[label])
            columns.append(column.native(leaf, microseconds))
        except RowError as refusal:
            if conversion.is_wanted(label):
                refusals[label] = refusal
            elif conversion.keeps_rejects:
                remedy = "Leave out `output.rejects`, which holds dropped columns too"
                refusals[label] = RowError(refusal.row, refusal.message.replace(_DROP_IT, remedy))
            # It is about to be dropped, so an empty stand-in does.
            rows = len(leaf)
            columns.append((label, np.empty(0, np.int64), np.ones(rows, bool), np.zeros(rows + 1, np.int32), None))
        if conversion.lossy and not column.written:
            shown = leaf if microseconds is None else microseconds
            stored[label] = _stored(shown, column.problems), shown
    if refusals:
        first = refusals.pop(next(iter(refusals)))
        others = f"\nOther columns that need a decision: {listed(refusals, 50)}." if refusals else ""
        raise RowError(first.row, first.message + others)
    if conversion.restores_structs and not (conversion.lossy or conversion.for_rules):
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            if name not in conversion.whole:
                _require_a_value_in_structs(name, array, conversion)
    if conversion.row_digests is not None:
        columns.append(_row_digests(batch, conversion.row_digests, conversion.whole))
    return Encoded(*_native.encode_columns(columns, batch.num_rows), stored, exact, kept, passengers)


def _require_a_value_in_structs(name: str, array: Arrow, conversion: Conversion) -> None:
    """A record tells that a struct was there only by its fields' features, so one without any would become null."""
    if not pa.types.is_struct(array.type) or not array.type.num_fields or is_media(array.type):
        return
    children = array.flatten()
    for member, child in zip(array.type, children, strict=True):
        _require_a_value_in_structs(f"{name}/{member.name}", child, conversion)
    labels = [label for label, _ in column_types(name, array.type)]
    kept = [label for label in labels if conversion.is_wanted(label) and conversion.columns.keeps(label)]
    for columns in conversion.columns_steps:
        kept = [label for label in kept if columns.opened(labels).keeps(label) and label not in columns.rename]
    staying = (
        known_of(child)
        for member, child in zip(array.type, children, strict=True)
        if any(is_within(label, f"{name}/{member.name}") for label in kept)
    )
    empty = known_of(array) & ~np.logical_or.reduce([np.zeros(len(array), bool), *staying])
    if kept and empty.any() and not any(conversion.declared.get(label, Declaration()).content for label in kept):
        raise RowError(
            int(np.argmax(empty)),
            f"{name!r} is an object with no value in any field that it keeps, and these steps would make it null.\n"
            f"Drop it with `columns.drop`, or accept that by declaring the `as` of one field, such as {kept[0]!r}, "
            "under `schema.features`.",
        )


def _row_digests(batch: Any, without: frozenset[str], whole: Container[str]) -> tuple[str, Any, Array, Array, None]:
    """A null counts as a column that the file lacks, as it does in a record. Records hold the `whole` ones already."""
    columns = {name: batch[name] for name in batch.schema.names if name not in whole}
    for name in list(columns) if without else ():
        opened = dict(leaves(name, columns[name]))
        if not without.isdisjoint(opened):
            del columns[name]
            columns |= {label: leaf for label, leaf in opened.items() if label not in without}
    parts = []
    for name, column in sorted(columns.items(), key=lambda pair: pair[0]):
        values = row_bytes(with_sorted_maps(name, column, set(map_keys_in(name, column.type))))
        parts.append(pc.if_else(column.is_valid(), join(f"{name}\0".encode(), values), binary_scalar(b"")))
    rows = batch.num_rows
    digests = _native.digest_strings(strings_of(join(*parts))).view(np.int64) if parts else np.zeros(2 * rows, np.int64)
    return ROW_DIGEST, digests, np.ones(rows, bool), np.arange(0, 2 * rows + 1, 2, dtype=np.int32), None


def _settled_leaves(batch: Any, conversion: Conversion) -> Iterator[tuple[str, Arrow]]:
    """A leaf that holds no value has whatever type its writer guessed, so it takes the dataset's."""
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        for label, leaf in () if name in conversion.whole else leaves(name, array):
            values = innermost(leaf)
            kind = conversion.types.get(label)
            if kind is None or values.null_count < len(values):
                yield label, leaf
            elif not pa.types.is_null(kind.value):
                yield label, retyped(leaf, max(len(kind.sizes), is_list(leaf.type)), kind.value)
            elif fields := {n: each for n, each in conversion.types.items() if n.startswith(f"{label}/")}:
                yield from ((n, retyped(leaf, len(each.sizes), each.value)) for n, each in fields.items())
            elif conversion.only_moves(label) and is_list(leaf.type) and not len(values):
                yield label, retyped(leaf, depth_of(leaf.type), pa.int64())  # an empty list of no type would be absent
            else:
                yield label, leaf


def _stored(leaf: Arrow, problems: dict[str, Remedy]) -> StoredColumn:
    values = innermost(leaf)
    types = pa.types
    if depth_of(leaf.type) == 0 and values.null_count:
        values = values.drop_null()
    span = None
    whole = not values.null_count
    kind = values.type
    total = None if len(values) else 0
    finite = np.empty(0)
    if types.is_floating(kind) or types.is_decimal(kind):
        whole = bool(whole_numbers(values)[1].all())
        known = values.drop_null() if values.null_count else values
        numbers = to_numpy(known if kind == pa.float64() else known.cast(pa.float64()))
        finite = numbers[np.isfinite(numbers)]
        total = exact_sum(finite)
    if types.is_floating(kind):
        numbers = numbers[~np.isnan(numbers)]
        if len(numbers):
            span = float(numbers.min()) + 0.0, float(numbers.max()) + 0.0  # -0.0 ties with 0.0
    elif types.is_decimal(kind) or types.is_integer(kind):
        if types.is_decimal(kind) and kind.bit_width < 128:  # Arrow finds no bounds of the narrow ones
            values = values.cast(pa.decimal128(kind.precision, kind.scale))
        low, high = (bound.as_py() for bound in pc.min_max(values).values())
        span = None if low is None else (low, high)
    name = {"double": "float64", "float": "float32"}.get(str(kind), str(kind))
    return StoredColumn(frozenset([name] if len(values) else []), problems, span, whole, total, len(finite))


class _Column:
    def __init__(self, label: str, written: Field | None, conversion: Conversion) -> None:
        self.label = label
        self.written = written
        self.lossy = conversion.lossy
        self.said = conversion.declared.get(label, Declaration())
        self.settled = conversion.types.get(label)
        self.carried = conversion.carried.get(label)
        self.rounds = label in conversion.rounded
        self.levels: list[Array] = []  # the offsets walked through, to find a value's row
        self.problems: dict[str, Remedy] = {}  # passed over, if lossy

    def is_plain_list(self, leaf: Arrow) -> bool:
        """Whether nothing says how its nulls are to be filled, or its levels flattened."""
        is_shaped = self.said.shape or (self.settled and self.settled.shape)
        is_packed = self.written and (self.written.dtype or len(self.written.shape or ()) > 1)
        return is_list(leaf.type) and not (self.said.content or is_shaped or is_packed)

    def native(
        self, array: Arrow, microseconds: Arrow | None
    ) -> tuple[str, Any, Array, Array, tuple[Array, Array] | None]:
        if self.written and not self._is_as_written(array, self.written):
            self.written = None  # another tool changed the column and kept our metadata
        written = self.written
        depth = depth_of(array.type)
        steps = None
        shape = self.said.shape or (written.shape if written else self.settled and self.settled.shape)
        if depth > 2 and not written and not shape:
            remedy = "shape", (None,)
            self._require(np.zeros(1, bool), f"is nested {depth} lists deep", remedy, "to flatten it")
        elif written.sequence if written else depth > 1 and not shape:
            array, offsets, present = self._descend(array)
            steps = present, offsets
        inside_values = self._depth_inside_values(written) if written else 0
        if depth_of(array.type) > inside_values:
            describes_bytes = self.said.content in RAW_DTYPES and "binary" in str(innermost(array).type)
            if shape and not describes_bytes and not (written and written.dtype):
                self._require_shape(array, shape)
            array, offsets, typed = self._descend(array)
            while depth_of(array.type) > inside_values:
                array, inner, _ = self._descend(array)
                offsets = inner[offsets]
        else:
            typed = known_of(array)
            offsets = offsets_of(typed, np.int32)
            self.levels.append(offsets)
            array = array.drop_null() if array.null_count else array
        if microseconds is not None:
            microseconds = innermost(microseconds) if depth else microseconds.drop_null()
        if written and written.dtype:
            values = self._packed(array, written)
        else:
            converter = ValueConverter(self.said, self.settled, self._require, self.carried, self.rounds)
            values = converter.convert(array, microseconds)
        return written.name if written else self.label, values, typed, offsets, steps

    def _require_shape(self, array: Arrow, shape: Sizes) -> None:
        """Level by level. Only the last level that both have may be flattened, or divided further."""
        outer = len(self.levels)
        last = min(depth_of(array.type), len(shape)) - 1
        problem = f"does not have the shape {json.dumps(shape)}"
        for level in range(last + 1):
            array, lengths, known = unnest(array)
            offsets = offsets_of(lengths)
            size = math.prod(size or 1 for size in shape[level : None if level == last else level + 1])
            while level == last and is_list(array.type):
                array, inner, _ = unnest(array)
                offsets = offsets_of(inner)[offsets]
            counts = np.diff(offsets)
            fits = counts % size == 0 if shape[level] is None else counts == size
            self._require(fits & known if level else fits | ~known, problem, ("shape", (None,)), "to flatten it")
            self.levels.append(offsets)
        del self.levels[outer:]

    def _is_as_written(self, array: Arrow, written: Field) -> bool:
        if depth_of(array.type) != self._depth_written(written):
            return False
        values = innermost(array)
        if written.dtype is None:
            return True
        has_same_type = bool(values.type == pa.from_numpy_dtype(written.dtype))
        return has_same_type and not (values.null_count and self._depth_inside_values(written))

    @staticmethod
    def _depth_inside_values(written: Field) -> int:
        if written.dtype is None:
            return 0
        if written.tensor:
            return len(written.tensor[1])
        return 1 if written.shape is None else len(written.shape)

    def _depth_written(self, written: Field) -> int:
        cell = len(written.shape) if written.shape and written.dtype is None else written.is_list
        return written.sequence + (cell + self._depth_inside_values(written) if written.kind else 0)

    def _descend(self, array: Arrow) -> tuple[Arrow, Array, Array]:
        values, lengths, known = unnest(array)
        self.levels.append(offsets_of(lengths, np.int32))
        return values, self.levels[-1], known

    def _packed(self, array: Arrow, written: Field) -> Any:
        """Numbers back to the raw buffers or serialized tensors that they came from."""
        offsets = np.arange(len(array) + 1)
        sizes = []
        while is_list(array.type):
            array, lengths, _ = unnest(array)
            sizes.append(np.where(np.diff(offsets) > 0, np.append(lengths, 0)[offsets[:-1]], -1))
            offsets = offsets_of(lengths)[offsets]
        numbers = np.ascontiguousarray(to_numpy(array).astype(written.dtype, copy=False))
        buffers = strings_of(to_binary((offsets * numbers.itemsize, numbers.view(np.uint8))))
        if not written.tensor:
            return buffers
        shapes = np.array(sizes, np.int64).reshape(len(sizes), len(offsets) - 1).T
        # Below an empty axis nothing shows the sizes, so the recorded ones stand in.
        shapes = np.where(shapes < 0, np.maximum(written.tensor[1], 0), shapes)
        return _native.pack_tensors(buffers, written.tensor[0], shapes)

    def _require(self, holds: Array, problem: str, remedy: Remedy, effect: str) -> None:
        if holds.all():
            return
        if self.lossy:
            self.problems[problem] = remedy
            return
        row = int(np.argmin(holds))
        for offsets in reversed(self.levels):
            row = min(int(np.searchsorted(offsets, row, "right")) - 1, len(offsets) - 2)
        if remedy:
            key = remedy[0]
            value = json.dumps(remedy[1]).strip('"')
            option = f"schema.features.{self.label}.{key}={value}"
            option = f"'{option}'" if key == "shape" else option
            effect = f"declare `schema: {{features: {{{self.label}: {{{key}: {value}}}}}}}` (--set {option}) {effect}"
        raise RowError(row, f"column {self.label!r} {problem}.\n{_DROP_IT}, or {effect}.")
