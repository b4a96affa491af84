"""Holds records against what a schema expects of each feature, and remembers the first that do not conform."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.records.every_feature import Part
from tfrebuild.core.records.stats import Position
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

FIRST_KEPT = 3
_LONGEST_SHOWN = 60
_WHOLE = r"^[+-]?[0-9]+$"
_REAL = r"^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|(?i:nan|inf|infinity))$"


@dataclass(frozen=True)
class Expectation:
    """None asks for nothing."""

    kind: str | None = None
    min_fraction: float = 0  # of the records, which must have the feature
    min_count: int = 0
    length: tuple[int | None, int | None] = (None, None)  # values in a cell
    steps: tuple[int | None, int | None] = (None, None)  # of a feature list
    strings: tuple[bytes, ...] | None = None
    min_domain_mass: float = 1  # the share of the values that must be among `strings`
    numbers: str | None = None  # `int64` or `float`, if the domain is of numbers, which strings may spell
    low: float | None = None
    high: float | None = None
    no_nan: bool = False
    no_infinity: bool = False
    only: tuple[float, ...] | None = None  # the two numbers of a boolean
    ignored: bool = False  # deprecated, or not yet in use


@dataclass(frozen=True)
class Offenders:
    """Records that fail one check of one feature."""

    records: int = 0
    first: tuple[tuple[Position, str], ...] = ()  # each with what it holds
    values: int = 0

    def __add__(self, other: "Offenders") -> "Offenders":
        first = tuple(sorted(self.first + other.first)[:FIRST_KEPT])
        return Offenders(self.records + other.records, first, self.values + other.values)

    def shifted(self, records: int) -> "Offenders":
        first = tuple(((file, record + records), found) for (file, record), found in self.first)
        return Offenders(self.records, first, self.values)


def offences(part: Part, expected: Expectation | None, file: int, first_record: int) -> Iterator[tuple[str, Offenders]]:
    """By the check's name. `held` is no offence: it counts the values that were held against the domain."""
    column = part.column

    def offenders(rows: Array, found: list[str] | None = None, values: int = 0) -> Offenders:
        positions = [(file, first_record + row) for row in rows[:FIRST_KEPT].tolist()]
        return Offenders(len(rows), tuple(zip(positions, found or [""] * FIRST_KEPT, strict=False)), values)

    present = column.steps[0] if column.steps else column.typed
    if expected is None:
        yield "unexpected", offenders(part.rows[present])
        return
    if expected.ignored:
        return
    yield "absent", offenders(part.rows[~present])
    fits = not expected.kind or set(column.kinds) <= {expected.kind}
    if not fits:
        rows = part.rows_of_cells(np.flatnonzero(column.typed))
        yield "kind", offenders(rows, [" and ".join(column.kinds)] * FIRST_KEPT)
    if column.steps:
        steps = np.diff(column.steps[1])
        rows = np.flatnonzero(present & _beyond(steps, *expected.steps))
        yield "steps", offenders(part.rows[rows], [f"{count:,}" for count in steps[rows[:FIRST_KEPT]]])
    lengths = np.diff(column.offsets)
    cells = np.flatnonzero(column.typed & _beyond(lengths, *expected.length))
    if len(cells):
        firsts = _first_of_each_row(cells, column.steps[1] if column.steps else np.arange(len(lengths) + 1))
        yield "length", offenders(part.rows_of_cells(cells), [f"{count:,}" for count in lengths[firsts]])
    if fits and column.values is not None:
        values = column.flat(column.kind)
        yield "held", Offenders(values=len(values))
        outside = np.flatnonzero(_outside(values, expected))
        if len(outside):
            shown = [_shown(values[int(at)]) for at in _first_of_each_row(outside, part.offsets)]
            yield "domain", offenders(part.rows_of_values(outside), shown, len(outside))


def _first_of_each_row(items: Array, offsets: Array) -> Array:
    return items[np.unique(np.searchsorted(offsets, items, "right"), return_index=True)[1][:FIRST_KEPT]]


def _shown(value: Any) -> str:
    if isinstance(value, np.generic):
        return str(value)
    return repr(value.as_py()[:_LONGEST_SHOWN].decode(errors="backslashreplace"))


def _beyond(values: Array, low: float | None, high: float | None) -> Array:
    beyond = np.zeros(len(values), bool) if low is None else values < low
    return beyond if high is None else beyond | (values > high)


def _outside(values: Array | Arrow, expected: Expectation) -> Array:
    outside = np.zeros(len(values), bool)
    if not isinstance(values, np.ndarray):
        if expected.strings is not None:
            return ~arrays.to_numpy(pc.is_in(values, arrays.binary_of(expected.strings)))
        if expected.numbers is None:
            return outside
        values, outside = _spelt_numbers(values, expected.numbers)
    if expected.only is not None:
        outside |= ~np.isin(values, expected.only)
    outside |= (np.isnan(values) & expected.no_nan) | (np.isinf(values) & expected.no_infinity)
    return np.asarray(outside | _beyond(values, expected.low, expected.high))


def _spelt_numbers(strings: Arrow, kind: str) -> tuple[Array, Array]:
    """The numbers, and which strings spell none."""
    zero = arrays.binary_scalar(b"0")
    text = _native.is_utf8(arrays.strings_of(strings))
    trimmed = pc.ascii_trim_whitespace(pc.if_else(arrays.to_arrow(text), strings, zero).view(pa.string()))
    spelt = pc.match_substring_regex(trimmed, _WHOLE if kind == "int64" else _REAL)
    numbers = pc.ascii_ltrim(pc.if_else(spelt, trimmed, zero.cast(pa.string())), "+").cast(pa.float64())
    return arrays.to_numpy(numbers), ~(text & arrays.to_numpy(spelt))
