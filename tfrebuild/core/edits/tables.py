"""Tables for `join` and `exclude`, and which of their columns are meant."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.config.tables import Exclude, Join
from tfrebuild.core.edits.columns import column_of
from tfrebuild.core.errors import counted
from tfrebuild.core.formats.raw.csv_layout import NUMBER
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.tables import Choice, Header, Table
from tfrebuild.core.schema.carrying import carrier_of, with_digits
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.hub_features import hub_features
from tfrebuild.core.schema.restoring import restored
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage


class TableUse:
    def __init__(self, spec: Join | Exclude) -> None:
        self.spec = spec
        given = [part.strip("`") for part in spec.key if isinstance(part, str)]
        self.key_names = spec.key_column or (given if len(given) == len(spec.key) else [])
        wanted = spec.columns if isinstance(spec, Join) and spec.columns else []
        self.wanted = list(wanted.items()) if isinstance(wanted, dict) else [(name, name) for name in wanted]
        self.value_name = self.wanted[0][0] if self.wanted else "value"

    def _has_key_names(self, names: list[str]) -> bool:
        return bool(self.key_names) and {name.casefold() for name in self.key_names} <= set(map(str.casefold, names))

    def choose(self, table: Table, names: list[str] | None) -> Choice:
        parts = len(self.spec.key)
        if twice := [feature for feature, count in Counter(own for _, own in self.wanted).items() if count > 1]:
            raise table.error(f"two columns would be the feature {twice[0]!r}.\nRename one under `columns`.")
        if names is None:  # the keys come first, and `columns` names the rest
            return Choice(list(range(parts)), {feature: at for at, (_, feature) in enumerate(self.wanted, parts)})
        by_name = self.spec.key_column or self._has_key_names(names)
        key = [table.position(name, names) for name in self.key_names] if by_name else list(range(parts))
        if len(key) != parts or len(names) < parts or not all(names[at] for at in key):
            raise table.error(f"it is unclear which {counted(parts, 'column')} the key is in.\nSet `key_column`.")
        if not by_name:
            table.require_no_row_numbers(names[0])
        if isinstance(self.spec, Exclude):
            return Choice(key, {})
        if not (wanted := self.wanted or [(name, name) for at, name in enumerate(names) if name and at not in key]):
            raise table.error("it has only keys, and no column to join.\nTo drop records by key, use `exclude`.")
        return Choice(key, {feature: table.position(name, names) for name, feature in wanted})

    def header(self, table: Table, top: list[list[str]]) -> Header:
        spec, filled = self.spec, [at for at, row in enumerate(top) if any(row)]
        if not filled:
            raise table.error("the table has no rows.")
        cells = {at: sum(map(bool, top[at])) for at in filled}
        # A title is narrower than the header, or set apart. Below anything else, the key's name is just a value.
        named = next((at for at in filled if self._has_key_names(top[at])), None)
        is_stated = bool(spec.header or spec.key_column)
        if named is not None and not is_stated and cells.get(named - 1, 0) >= cells[named] == 1:
            named = None
        if spec.header is False or (isinstance(spec, Exclude) and named is None and not is_stated):
            if isinstance(spec, Join) and not self.wanted:
                raise table.error("without a header, the columns have no names.\nList them under `columns`.")
            if spec.header is None:
                self._require_keys_first(table, [top[at] for at in filled], filled[0] + 1)
            return Header(filled[0], None, len(top[filled[0]]) if isinstance(spec, Exclude) else 0)
        if named is not None:
            return Header(named + 1, top[named])
        usual = Counter(cells.values()).most_common(1)[0][0]
        at = next(at for at in filled if cells[at] >= usual or not top[at][0] or at == filled[-1])
        if not is_stated and any(re.match(NUMBER, cell) for cell in top[at]):
            raise table.error(
                "this may be a header, or a row.\nSet `header: true`, or `header: false` with `columns`.", at + 1
            )
        return Header(at + 1, top[at], is_guess=not is_stated)

    def _require_keys_first(self, table: Table, rows: list[list[str]], line: int) -> None:
        """For a list to exclude in which no header names the key."""
        if len(rows[0]) <= len(self.spec.key):
            return
        table.require_no_row_numbers(rows[0][0])
        firsts = [row[0] for row in rows[1:]]
        if not firsts and sum(map(bool, rows[0])) > len(self.spec.key):
            raise table.error(
                "this may be a list of keys, or one row.\nPut each key on a line, or set `header: false`.", line
            )
        if firsts and firsts == list(map(str, range(len(firsts)))) and not re.match(NUMBER, rows[0][0]):
            raise table.error(
                f"the first column, {rows[0][0]!r}, only counts the rows.\nName the key with `key_column`."
            )


def _lookup(table: Table) -> Lookup:
    """Rows that are listed twice must agree, so each gets a number that stands for its values."""
    contents = np.zeros(len(table.keys[0]), np.uint64)
    for column in table.values.values():
        contents = contents * np.uint64(31) + _native.hash_strings(arrays.strings_of(_as_text(column)), 0)
    return table.lookup(contents, are_weights=False)


def _feature(
    table: Table, name: str, column: Arrow, said: str | None, warnings: list[str], keeps_float64: bool
) -> tuple[Column, bool]:
    """With whether its cells are lists."""
    lists = (
        pa.types.is_list(column.type) or pa.types.is_large_list(column.type) or pa.types.is_fixed_size_list(column.type)
    )
    known, values = arrays.known_of(column), column.flatten() if lists else column.drop_null()
    lengths = arrays.to_numpy(pc.list_value_length(column)) * known if lists else known
    kind, types = values.type, pa.types
    if values.null_count or types.is_nested(kind):
        raise table.error(
            f"the column {name!r} has the type {column.type}, which no feature holds.\nLeave it out with `columns`."
        )
    if keeps_float64 and types.is_decimal(kind):
        return with_digits(column_of(np.zeros(len(values)), lengths, known), values.cast(pa.string())), lists
    if keeps_float64 and types.is_temporal(kind):
        values = values.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        kind = values.type
    if types.is_decimal(kind) or types.is_temporal(kind):
        way = "float" if types.is_decimal(kind) else "timestamp"
        warnings.append(f"{table.path}: the column {name!r} ({kind}) becomes text; a rule can use `{way}({name})`")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        data: Any = arrays.to_numpy(values.cast(pa.int64()) if types.is_integer(kind) else values)
        data = (
            _rounded(table, name, data, np.repeat(np.arange(len(known)), lengths), said, warnings)
            if types.is_floating(kind) and not keeps_float64 and table.schema is not None
            else data
        )
    else:
        data = (
            None
            if types.is_null(kind)
            else values.cast(pa.binary() if "binary" in str(kind) else pa.string()).cast(pa.binary())
        )
    return column_of(data, lengths, known, None, keeps_float64), lists


def _rounded(table: Table, name: str, values: Array, rows: Array, said: str | None, warnings: list[str]) -> Array:
    """For Parquet. Fractions may round to float32, but whole numbers are likely ids, and may not."""

    def refuse(bad: Array, problem: str, remedy: str) -> None:
        if bad.any():
            at = int(np.argmax(bad))
            raise table.row_error(
                f"the column {name!r} {problem}, and this row has {values[at]}.\n"
                f"Fix it, or declare `schema: {{features: {{{name}: {{as: {remedy}}}}}}}`.",
                np.arange(rows[at] + 1) == rows[at],
            )

    whole = (values == np.floor(values)) & (np.abs(values) <= 2**53)
    if said == "int64":
        refuse(~whole, "is declared as int64", "float32")
        return values.astype(np.int64)
    if said != "float32":
        with np.errstate(over="ignore", invalid="ignore"):
            stored = values.astype(np.float32)
            moved = np.abs(stored - values) >= 1
        refuse(moved & np.isinf(stored), "holds floats, which end at 3.4e38", "float32")
        refuse(moved & (whole | np.isnan(values)).all(), "holds whole numbers that floats would change", "int64")
        if moved.any():
            at = int(np.argmax(moved))
            warnings.append(
                f"{table.path}: the column {name!r} is stored as float32, which makes {float(stored[at])} of "
                f"{values[at]}; declare `as: float32` to accept that"
            )
    return values


def _as_text(column: Arrow) -> Arrow:
    nested = pa.types.is_nested(column.type)
    text = pc.binary_join(column.cast(pa.list_(pa.string())), ",") if nested else column
    return (text if "binary" in str(text.type) else text.cast(pa.string())).cast(pa.binary()).fill_null(b"\0")


@dataclass(frozen=True)
class JoinedTable:
    """By feature."""

    lookup: Lookup
    columns: dict[str, Column]  # one cell a row
    lists: frozenset[str]
    value_types: dict[str, Any]  # where the file declares one
    hub: dict[str, Any]  # Hugging Face's descriptions
    warnings: tuple[str, ...]


def _gives_back(column: Column, values: Arrow) -> bool:
    """Whether the feature's values can be made the table's again."""
    with suppress(pa.ArrowException):
        return column.kind is not None and bool(restored(_as_arrow(column), values.type).equals(values))
    return False


def _as_arrow(column: Column) -> Arrow:
    values = column.flat(column.kind)
    return arrays.to_arrow(values) if isinstance(values, np.ndarray) else values


def read_joined(spec: Join, storage: Storage, declarations: dict[str, Declaration], keeps_float64: bool) -> JoinedTable:
    table = Table(spec.table, storage, TableUse(spec), spec.decimal, declarations)
    if not len(table.keys[0]):
        raise table.error("the table has no rows.")
    columns, lists, warnings, value_types, hub = {}, set(), table.warnings, {}, {}
    described = dict(hub_features(table.schema)) if table.schema else {}
    try:
        for feature, stored in table.values.items():
            column = stored.dictionary_decode() if pa.types.is_dictionary(stored.type) else stored
            said = declarations.get(feature, Declaration()).content
            is_fine = keeps_float64 and table.schema is not None and not said
            columns[feature], is_list = _feature(table, feature, column, said, warnings, is_fine)
            values = column.flatten() if is_list else column.drop_null()
            if is_fine and (carrier_of(values.type) or _gives_back(columns[feature], values)):
                value_types[feature] = values.type
            hub[feature] = described.get(table.names[feature], {})
            lists |= {feature} if is_list else set()
        return JoinedTable(_lookup(table), columns, frozenset(lists), value_types, hub, tuple(warnings))
    except pa.ArrowException as error:
        raise table.error(f"a column cannot become a feature ({error}).\nLeave it out with `columns`.") from None


def read_keys(spec: Exclude, storage: Storage) -> Lookup:
    table = Table(spec.table or "", storage, TableUse(spec), None, {})
    try:
        return _lookup(table)
    except pa.ArrowException as error:
        raise table.error(f"a key is no single value ({error}).\nCheck `key_column`.") from None
