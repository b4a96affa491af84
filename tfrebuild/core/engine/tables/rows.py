"""The chosen columns of a table that is small enough to hold in memory, or of a piece of a larger one."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.columns import all_columns, column_of, encoded, spliced, value_offsets, values_of
from tfrebuild.core.engine.tables.choice import table_error
from tfrebuild.core.engine.tables.files import whole_text
from tfrebuild.core.engine.tables.lookup import Doubt, Lookup
from tfrebuild.core.engine.tables.table import Table
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.text import not_text
from tfrebuild.core.records.carrying import unpacked
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.restoring import restored
from tfrebuild.core.records.stats import FeatureId, meanings
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


class TableRows:
    def __init__(self, table: Table, piece: Iterable[tuple[InputFile, Batch]] | None = None) -> None:
        self.table = table
        self._is_whole = piece is None
        self.places = []  # the file, the first record and the offsets of each, to say where a row is
        pieces = [Batch.of_payloads([])]
        unchosen = table.unchosen
        for file, batch in table.batches() if piece is None else piece:
            self.places.append((file, batch.first_record, batch.offsets))
            pieces.append(spliced(batch, unchosen, None) if unchosen else batch)
        records = Batch.joined(pieces)
        self.count = len(records)
        self._stored = all_columns(records)
        # Zero bytes are the mark of a download that was never finished.
        for file in table.source.dataset.files if table.delimiter and self._is_whole else ():
            if b"\0" in whole_text(file, table.source.storage):
                raise ConfigError(str(not_text(file.path)))
        for column in self._stored.values() if table.delimiter else ():
            if column.kind == "bytes" and not column.values[1].all():
                raise ConfigError(str(not_text(table.path)))

    def error(self, problem: str, bad: Array) -> ConfigError:
        """Of the first row that is `bad`."""
        row = int(np.argmax(bad))
        for file, first_record, offsets in self.places:
            if row < len(offsets):
                return ConfigError(f"{file.place(first_record + row, int(offsets[row]))}: {problem}")
            row -= len(offsets)
        raise IndexError(row)

    def _stored_column(self, label: str) -> Column:
        nowhere = np.zeros(self.count, bool)
        found = (self._stored[each] for each in meanings(label) if each in self._stored)
        return next(found, None) or column_of(None, nowhere, nowhere)

    def column(self, label: str) -> Column:
        column = self._stored_column(label)
        if len(column.kinds) > 1:
            raise table_error(
                self.table.path,
                f"{label!r} is {' and '.join(column.kinds)} in different rows.\nRewrite the table with one type.",
            )
        return unpacked(column, self.table.source.conversion.carried.get(label))

    def holds_lists(self, label: str) -> bool:
        column = self.column(label)
        return bool((np.diff(column.offsets)[column.typed] != 1).any())

    def records(self) -> Batch:
        """For each row, the features that it gives, as the table stores them."""
        columns = {name: self._stored_column(label) for name, label in sorted(self.table.values.items())}
        return encoded({FeatureId(name, each.steps is not None): each for name, each in columns.items()}, self.count)

    def texts(self, label: str) -> Arrow:
        """As bytes, which are null where there is no value."""
        column = self.column(label)
        counts = np.diff(value_offsets(column))
        if (counts > 1).any():
            raise self.error(f"{label!r} is no single value.\nCheck {self.table.use.naming_keys}.", counts > 1)
        values = values_of(column)
        if values is None:
            return pa.nulls(self.count, pa.binary())
        if isinstance(values, np.ndarray):
            values = arrays.to_arrow(values)
            stored = self.table.source.conversion.types.get(label)
            if stored and column.kind == "int64":  # times and booleans are spelt as people write them
                values = values.view(pa.uint64()) if stored.value == pa.uint64() else restored(values, stored.value)
            values = values.cast(pa.string()).cast(pa.binary())
        return values if counts.all() else values.take(arrays.to_arrow(value_offsets(column)[:-1], counts > 0))

    def lookup(self, weights: Array | None = None) -> Lookup:
        table = self.table
        keys = [self.texts(label) for label in table.keys]
        is_keyless = ~np.logical_and.reduce(list(map(arrays.known_of, keys))) & (not table.delimiter)
        if weights is not None and is_keyless.any():
            raise self.error("a key is null.\nFill it in, or remove the row.", is_keyless)
        # Where a comma can be the decimal mark, a point can separate thousands.
        marks = {",": ".", ".": ","}.get(table.use.decimal or "", ",." if table.delimiter == ";" else ",")
        classes = table.source.dataset.sidecars.names.stored
        return Lookup(
            table.path,
            [pc.coalesce(column, arrays.binary_scalar(b"")) for column in keys],
            self._digests() if weights is None else weights,
            self._lines(),
            numbers_are_weights=weights is not None,
            own_names=tuple(classes.get(label, ()) for label in table.keys),
            own_units=tuple(map(self._unit_of_counts, table.keys)),
            doubts=self._doubts(),
            thousands_marks=marks,
            keyless=np.flatnonzero(is_keyless) if is_keyless.any() else None,
        )

    def _unit_of_counts(self, label: str) -> str | None:
        """Of durations, or of the integers that an earlier run made of times. Other times are spelt out."""
        stored = self.table.source.conversion.types.get(label)
        said = self.table.source.dataset.sidecars.units.get(label, ())
        if len(said) == 1 and (stored is None or pa.types.is_integer(stored.value)):
            return min(said)
        return stored.unit if stored and pa.types.is_duration(stored.value) else None

    def _digests(self) -> Array:
        """Rows that are listed twice must agree, so each gets a number that stands for its values."""
        digests = np.zeros(self.count, np.uint64)
        for column in map(self._stored_column, self.table.values.values() if self._is_whole else ()):
            items = (
                _native.hash_strings(column.values, 0)
                if column.kind == "bytes"
                else column.flat(column.kind or "int64")
            )
            cells = _hashed(items, column.offsets) + column.typed
            digests = digests * np.uint64(31) + (_hashed(cells, column.steps[1]) if column.steps else cells)
        return digests

    def _lines(self) -> Array | None:
        """Of each row, if the table is one file that has lines."""
        first, *others = self.table.source.dataset.files
        if others or not self.count or not first.contents or first.contents.unit != "line":
            return None
        return np.concatenate([offsets for _, _, offsets in self.places])

    def _doubts(self) -> tuple[Doubt, ...]:
        table = self.table
        doubts = []
        for cells in table.guessed_headers:
            keys = [arrays.binary_of([cell.encode()]) for cell in cells]
            problem = "the first row was taken for a header, but a record has its key.\nSet `header: false`, or `true`."
            doubts.append(Doubt(Lookup(table.path, keys, np.zeros(1)), problem))
        for file in table.cut_lists if self._is_whole else ():
            lines = whole_text(file, table.source.storage).splitlines()
            cut = arrays.binary_of(line.strip() for line in lines if table.delimiter.encode() in line)
            doubts.append(Doubt(Lookup(table.path, [cut], np.zeros(len(cut))), cut_line_problem(table.delimiter)))
        return tuple(doubts)


def cut_line_problem(delimiter: str) -> str:
    return (
        f"a record's key is a whole line of it, but a key ends at the first {delimiter!r}.\n"
        "Put each line in double quotes, or save the keys as JSON lines."
    )


def _hashed(numbers: Array, offsets: Array) -> Array:
    """One hash for each run of numbers."""
    return _native.hash_strings((offsets * numbers.itemsize, numbers.view(np.uint8)), 0)
