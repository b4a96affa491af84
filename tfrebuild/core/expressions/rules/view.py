"""A batch as rules see it: the features that they name, and where the records came from."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np

from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.arrow_backend import ArrowBackend, several_values
from tfrebuild.core.expressions.evaluate import NONE_IN_A_LIST
from tfrebuild.core.expressions.rules.nested_fields import field_of, opened
from tfrebuild.core.expressions.rules.probe import Shape
from tfrebuild.core.expressions.syntax import ORIGINS
from tfrebuild.core.expressions.values import STRINGS, Lists, Scalars, Value
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.carrying import carrier_of, unpacked, unrounded
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Whole
from tfrebuild.core.records.gaps import absent_leaf, first_row_with_gap, fits_feature, is_too_deep
from tfrebuild.core.records.leaves import innermost, is_list, unnest
from tfrebuild.core.records.plain import as_typed
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.records.whole_values import python_values
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_KINDS = {"int64": "int", "float": "float32", "bytes": "text", None: "null"}


def expression_kind(stored: str | None, shape: Shape) -> str:
    return "bytes" if stored == "bytes" and shape.as_bytes else _KINDS[stored]


def origin_of(file: InputFile, name: str) -> bytes | None:
    value = {"_split": file.split, "_source": file.source, "_file": file.path}[name]
    return None if value is None else value.encode(errors="surrogateescape")


def features_to_decode(shapes: dict[str, Shape]) -> list[FeatureId]:
    return list(dict.fromkeys(feature for shape in shapes.values() for feature in shape.candidates))


def _in_full(column: Column, shape: Shape, leaf: Arrow | None) -> Column:
    """Rules see float64 and decimals as they are stored, and not as the record rounds them."""
    if leaf is None or not carrier_of(innermost(leaf).type):
        if column.is_float64 or not column.kind:
            return column
        column = unpacked(column, shape.carried)
        return replace(column, values=column.values.astype(np.float32)) if shape.is_float32 else column
    lacks_nulls = column.offsets[-1] < len(innermost(leaf))
    return unrounded(column, innermost(leaf) if lacks_nulls else leaf)


def _as_stored(leaf: Arrow, values: Any, kind: str) -> Lists:
    """With the leaf's own levels and nulls. `values` are those of its feature, which may lack the nulls."""
    items, lengths, _ = unnest(leaf)
    lengths = lengths.astype(np.int64)
    starts = arrays.offsets_of(lengths)[:-1]
    if is_list(items.type):
        return Lists(_as_stored(items, values, kind), kind, starts, lengths)
    known = arrays.known_of(items)
    if len(values) < len(items):
        values = ArrowBackend.take(values, arrays.offsets_of(known)[:-1])
    return Lists(values, kind, starts, lengths, items_known=known)


class View:
    def __init__(self, batch: Batch, file: InputFile, shapes: dict[str, Shape], decoded: Iterable[Any]) -> None:
        self.batch = batch
        self.file = file
        self.shapes = shapes
        self._columns = {
            feature: Column(*column) for feature, column in zip(features_to_decode(shapes), decoded, strict=True)
        }
        self._leaves: dict[str, Arrow] = {}  # where a column lacks the nulls or the levels that the input has
        self._opened: dict[str, View] = {}  # the fields of whole values, once a rule has read one
        for name, shape in shapes.items():
            leaf = batch.exact.get(name)
            if shape.inside or isinstance(shape.carried, Whole):
                continue
            for feature in shape.candidates if shape.carried or leaf is not None else ():
                self._columns[feature] = _in_full(self._columns[feature], shape, leaf)
            if leaf is None and shape.levels and not self._columns[shape.candidates[0]].kinds:
                leaf = absent_leaf(shape.levels, len(batch))
            if leaf is not None and not fits_feature(leaf):
                self._leaves[name] = leaf

    @property
    def backend(self) -> ArrowBackend:
        """Not stored, because that cycle would keep the whole batch alive until Python next collects."""
        return ArrowBackend(len(self.batch), self.feature)

    @classmethod
    def decode(cls, batch: Batch, file: InputFile, shapes: dict[str, Shape]) -> "View":
        return cls(batch, file, shapes, _native.Scanner(features_to_decode(shapes)).scan(batch.data, batch.starts)[0])

    def feature(self, name: str) -> Value:
        if name in ORIGINS and name not in self.shapes:
            origin = origin_of(self.file, name)
            return Scalars(
                "text", self.backend.full(origin or b"", "text"), self.backend.full(origin is not None, "bool")
            )
        if isinstance(self.shapes[name].carried, Whole):
            if name not in self._fields_of(name).shapes:
                raise RowError(0, f"{name!r} has dicts that this same step makes.\nRead it in a step of its own.")
            return self._fields_of(name).feature(name)
        if inside := self.shapes[name].inside:
            return self._fields_of(inside).feature(name)
        column, shape = self._column(name)
        if column.digits is not None and (too_long := np.abs(column.values) >= 2**53).any():
            raise RowError(
                column.row_of(int(np.searchsorted(column.offsets, np.argmax(too_long), "right")) - 1),
                f"the decimal {name!r} has more digits here than an expression keeps.\n"
                f"Use it alone as a key, or declare `schema: {{features: {{{name}: {{as: int64}}}}}}` or `as: text`.",
            )
        value = self.value_of(name, column, shape)
        if name not in self._leaves:
            return value
        cells = value.items if isinstance(value.items, Lists) else value
        return replace(_as_stored(self._leaves[name], cells.items, value.kind), may_be_single=value.may_be_single)

    def _fields_of(self, label: str) -> "View":
        if label not in self._opened:
            wanted = [label, *(name for name, shape in self.shapes.items() if shape.inside == label)]
            column, shape = self._column(label)
            batch, shapes = opened(label, shape, column, wanted)
            self._opened[label] = View.decode(batch, self.file, shapes)
        return self._opened[label]

    def values(self, name: str, rows: Array, lenient: bool = False, keeps_empty: bool = False) -> list[Any]:
        """The feature as a function gets it. A nested value is whole, with just the keys that it has.

        Any other empty list is None, unless it `keeps_empty`.
        """
        shape = self.shapes.get(name)
        if shape and isinstance(shape.carried, Whole):
            column, shape = self._column(name)
            return list(map(python_values(field_of(shape), column).__getitem__, rows.tolist()))
        present = self._present_lists(name) if shape and keeps_empty else []
        if shape and not shape.inside and name not in self._leaves and self.has_digits(name):
            return list(map(_as_decimals, self.plain(self._digits(name), rows, f"feature {name!r}", present=present)))
        values = self.plain(self.feature(name), rows, f"feature {name!r}", lenient, present)
        return as_typed(values, shape.value_type) if shape and shape.value_type else values

    def _present_lists(self, name: str) -> list[Array]:
        """For each level of the feature's lists, which of them are no null."""
        if inside := self.shapes[name].inside:
            return self._fields_of(inside)._present_lists(name)
        if name not in self._leaves:
            column = self._column(name)[0]
            return [column.steps[0], column.typed] if column.steps else [column.typed]
        levels = []
        items = self._leaves[name]
        while is_list(items.type):
            items, _, known = unnest(items)
            levels.append(known)
        return levels

    def _digits(self, name: str) -> Lists:
        column, shape = self._column(name)
        texts = replace(column, kinds=["bytes"], values=arrays.strings_of(column.digits), digits=None)
        return self.value_of(name, texts, replace(shape, kind="bytes", carried=None, as_bytes=False))

    def value_of(self, name: str, column: Column, shape: Shape) -> Lists:
        stored = column.kind or shape.kind
        is_float64 = column.is_float64 or (shape.carried and stored and not shape.is_float32)
        kind = "float64" if is_float64 else expression_kind(stored, shape)
        offsets = column.offsets.astype(np.int64)
        single = None if shape.is_list else name
        cells = Lists(
            np.empty(0) if shape.carried and not column.kind else column.flat(stored or "int64"),
            kind,
            offsets[:-1],
            np.diff(offsets),
            single,
            name if shape.may_be_single else None,
        )
        if column.steps is None:
            return cells
        if single and (cells.lengths > 1).any():
            raise several_values(column.row_of(int(np.argmax(cells.lengths > 1))), name)
        steps = column.steps[1].astype(np.int64)
        return Lists(cells, kind, steps[:-1], np.diff(steps))

    def lacks(self, name: str) -> Array:
        """For each record, whether it has no value of this feature."""
        column = self._column(name)[0]
        return np.asarray(np.diff(column.steps[1] if column.steps else column.offsets) == 0)

    def has_float64(self, names: Iterable[str]) -> bool:
        return any(self._column(name)[0].is_float64 for name in names)

    def has_digits(self, name: str) -> bool:
        return self._column(name)[0].digits is not None

    def with_column(self, name: str, column: Column, shape: Shape) -> "View":
        """As later rules see the batch, once an edit has given the feature these values."""
        view, feature = copy.copy(self), FeatureId(f"\0{name}", column.steps is not None)  # apart from stored ones
        view.shapes = self.shapes | {name: replace(shape, candidates=(feature,), kind=column.kind or shape.kind)}
        view._columns = self._columns | {feature: column}
        view._opened = {other: fields for other, fields in self._opened.items() if other != name}
        view._leaves = {other: leaf for other, leaf in self._leaves.items() if other != name}
        return view

    def column(self, name: str) -> tuple[Column, Shape]:
        """For a step that copies or changes the values, and so needs all of them in their places."""
        if inside := self.shapes[name].inside:
            return self._fields_of(inside).column(name)
        if name in self._leaves and is_too_deep(self._leaves[name]) and self._column(name)[0].kinds:
            remedy = f"Index it, or declare `schema: {{features: {{{name}: {{shape: [null]}}}}}}` to flatten it."
            raise RowError(0, f"{name!r} is nested more than two lists deep, which a new feature cannot be.\n{remedy}")
        if name in self._leaves and innermost(self._leaves[name]).null_count:
            row = first_row_with_gap(self._leaves[name])
            problem, remedy = NONE_IN_A_LIST
            raise RowError(row, f"{name!r}: {problem}.\n{remedy}")
        return self._column(name)

    def _column(self, name: str) -> tuple[Column, Shape]:
        shape = self.shapes[name]
        if shape.inside:
            return self._fields_of(shape.inside)._column(name)
        columns = [self._columns[feature] for feature in shape.candidates]
        column = next(
            (column for column in columns if column.kinds or (column.steps and len(column.typed))), columns[0]
        )
        if "bytes" in column.kinds and len(column.kinds) > 1:
            raise RowError(
                0, f"feature {name!r} holds both {' and '.join(column.kinds)} values near here.\nRewrite the shard."
            )
        if column.kind == "float" or (shape.kind, column.kind) == ("float", "int64"):
            column = replace(column, kinds=["float"], values=column.flat("float"))
        return column, shape

    def plain(
        self, value: Value, rows: Array, what: str, lenient: bool = False, present: Sequence[Array] = ()
    ) -> list[Any]:
        """Python values for the user's function: None where there is no value, and `str` for text.

        `present` is as `_present_lists` gives it. Without it, an empty list counts as no value.
        """
        if isinstance(value, Lists) and value.single:
            if not isinstance(value.items, Lists) and (value.lengths[rows] > 1).any():
                raise several_values(rows[np.argmax(value.lengths[rows] > 1)], value.single)
            data = self.backend.take(value.items, value.starts[rows])
            known = value.lengths[rows] > 0
        elif isinstance(value, Lists):
            lengths = value.lengths[rows]
            offsets = arrays.offsets_of(lengths)
            indexes = np.arange(offsets[-1]) + np.repeat(value.starts[rows] - offsets[:-1], lengths)
            inner = value.items
            if not isinstance(inner, Lists):
                known = np.ones(len(inner), bool) if value.items_known is None else value.items_known
                inner = Scalars(value.kind, inner, known)
            try:
                items = self.plain(inner, indexes, what, lenient, present[1:])
            except RowError as error:
                raise RowError(np.repeat(rows, lengths)[np.argmax(indexes == error.row)], error.message) from None
            known = (lengths > 0) | (present[0][rows] if present else False)
            bounds = zip(pairwise(offsets.tolist()), known.tolist(), strict=True)
            return [items[start:end] if is_there else None for (start, end), is_there in bounds]
        else:
            data = arrays.take(value.data, rows)
            known = value.known[rows]
        if value.kind in STRINGS:
            text = _native.is_utf8(arrays.strings_of(data)) & (value.kind == "text")
            if value.kind == "text" and not lenient and (known & ~text).any():
                raise RowError(
                    rows[np.argmax(known & ~text)],
                    f"{what} is not UTF-8, so it cannot be passed as a str.\n"
                    "Declare it `as: bytes` in schema.features.",
                )
            values = _native.python_strings(arrays.strings_of(data), text)
        else:
            values = data.tolist()
        return (
            values
            if known.all()
            else [item if there else None for item, there in zip(values, known.tolist(), strict=True)]
        )


def _as_decimals(digits: Any) -> Any:
    if isinstance(digits, list):
        return list(map(_as_decimals, digits))
    return None if digits is None else Decimal(digits)
