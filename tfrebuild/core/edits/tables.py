"""Tables for `join` and `exclude`, read as weight tables are. A column's type comes from its values."""

import json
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
from tfrebuild.core.errors import nearest
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.tables import NUMBER, TableReader, matching, table_bytes
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.hub_features import hub_features
from tfrebuild.core.schema.restoring import restored
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_INTEGER = r"^[-+]?[0-9]+$"
_TRUTH_VALUE = r"(?i)^(true|false)$"
_PADDED = r"^[-+]?0[0-9]"
# What spreadsheets and data frames write for no value, or for a number in a format of their own.
_NEARLY_A_NUMBER = r"(?i)^(#?n/?a|<na>|-?nan|null|none|\\n|-?inf|#.*[!?]|[-?.]+|[^a-z]*[0-9][^a-z]*)$"
_FORMATTED_NUMBER = (
    r"^[-+(]?([$€£¥₹] ?-?[0-9][0-9., ]*|[0-9][0-9., ]*[%$€£¥₹]|[0-9]{1,3}([, ][0-9]{3})+([.,][0-9]+)?)\)?$"
)


class _RowsReader(TableReader):
    """Its `names` are those of the key columns, and then of the others that are wanted."""

    names: list[str]

    def __init__(self, spec: Join | Exclude) -> None:
        super().__init__(spec.table or "", spec.decimal if isinstance(spec, Join) else None)
        self.spec = spec
        given = [part.strip("`") for part in spec.key if isinstance(part, str)]
        self.key_names = spec.key_column or (given if len(given) == len(spec.key) else [])
        self.wanted = list(spec.columns) if isinstance(spec, Join) and spec.columns else None

    def position(self, name: str, names: list[str]) -> int:
        found = [i for i, other in enumerate(names) if other == name] or [
            i for i, other in enumerate(names) if other.casefold() == name.casefold()
        ]
        if len(found) != 1:
            raise self.error(f"{len(found)} columns are called {name!r}. {nearest(name, names, 'columns')}")
        return found[0]

    def has_key_names(self, names: list[str]) -> bool:
        return bool(self.key_names) and {name.casefold() for name in self.key_names} <= set(map(str.casefold, names))

    def positions(self, names: list[str] | None) -> list[int]:
        parts = len(self.spec.key)
        if names is None:  # the keys come first, and `columns` names the rest
            self.names = [""] * parts + (self.wanted or [])
            return list(range(len(self.names)))
        by_name = self.spec.key_column or self.has_key_names(names)
        key = [self.position(name, names) for name in self.key_names] if by_name else list(range(parts))
        if len(key) != parts or len(names) < parts or not all(names[at] for at in key):
            raise self.error(f"it is unclear which {parts} column(s) hold the key.\nName them with `key_column`.")
        if not by_name:
            self.require_no_row_numbers(names[0])
        others = [name for at, name in enumerate(names) if name and at not in key] * isinstance(self.spec, Join)
        self.names = [names[at] for at in key] + (self.wanted or others)
        if isinstance(self.spec, Join) and len(self.names) == parts:
            raise self.error("it has only keys, and no column to join.\nTo drop records by key, use `exclude`.")
        return key + [self.position(name, names) for name in self.names[parts:]]

    def header(self, top: list[list[str]]) -> tuple[int, list[str] | None]:
        filled = [at for at, row in enumerate(top) if any(row)]
        if not filled:
            raise self.error("the table has no rows.")
        named = next((at for at in filled if self.has_key_names(top[at])), None)
        if self.spec.header is False or (
            isinstance(self.spec, Exclude) and named is None and not self.spec.header and not self.spec.key_column
        ):
            if isinstance(self.spec, Join) and not self.wanted:
                raise self.error("without a header, the columns have no names.\nList them under `columns`.")
            if self.spec.header is None and len(filled) == 1 and sum(map(bool, top[filled[0]])) > len(self.spec.key):
                raise self.error(
                    "this may be a list of keys, or one row.\nPut each key on a line, or set `header: false`.",
                    filled[0] + 1,
                )
            self.least_width = len(top[filled[0]]) if isinstance(self.spec, Exclude) else 0
            return filled[0], None
        if named is None:
            # Titles above the header are narrower than the table.
            usual = Counter(sum(map(bool, top[at])) for at in filled).most_common(1)[0][0]
            named = next(at for at in filled if sum(map(bool, top[at])) >= usual or at == filled[-1])
            if not self.spec.header and not self.spec.key_column and any(re.match(NUMBER, cell) for cell in top[named]):
                raise self.error(
                    "this may be a header, or a row.\nSet `header: true`, or `header: false` with `columns`.", named + 1
                )
        return named + 1, top[named]

    def parquet_columns(self, table: Any) -> list[Arrow]:
        columns = [table.column(at).combine_chunks() for at in self.positions(table.column_names)]
        columns = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns]
        parts = len(self.spec.key)
        texts = [(c if "binary" in str(c.type) else c.cast(pa.string())).cast(pa.binary()) for c in columns[:parts]]
        return [text.fill_null(b"") for text in texts] + columns[parts:]

    def json_columns(self, text: str) -> list[Arrow]:
        shapes = 'Write a list of objects, one object on each line, or {"key": value} with `columns`.'
        try:
            lines = [line for line in text.split("\n") if line.strip()]
            one_a_line = len(lines) > 1 and all(line.strip()[0] + line.strip()[-1] == "{}" for line in lines[:2])
            data = json.loads(f"[{','.join(lines)}]" if one_a_line else text, object_pairs_hook=self.unique)
        except (ValueError, RecursionError) as error:
            raise self.error(f"this is not JSON ({error}).\n{shapes}") from None
        key = self.key_names[0] if self.key_names else "key"
        if isinstance(data, dict):
            name = self.wanted[0] if self.wanted else "value"
            data = [{key: at} | (row if isinstance(row, dict) else {name: row}) for at, row in data.items()]
        if not isinstance(data, list):
            raise self.error(f"the JSON has another shape.\n{shapes}")
        rows = [row if isinstance(row, dict) else {key: row} for row in data]
        names = dict.fromkeys(name for row in rows for name in row) or {key: None}
        try:
            return self.parquet_columns(pa.table({name: [row.get(name) for row in rows] for name in names}))
        except (pa.ArrowException, OverflowError) as error:
            raise self.error(f"a column of the JSON has no single type ({error}).") from None

    def unique(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs) and (twice := [name for name, value in pairs if found[name] != value]):
            raise self.error(f"{twice[0]!r} is listed twice, with different values.\nKeep one of them.")
        return found

    def lookup(self, columns: list[Arrow]) -> Lookup:
        """Rows that are listed twice must agree, so each gets a number that stands for its values."""
        parts, contents = len(self.spec.key), np.zeros(len(columns[0]), np.uint64)
        if not len(contents) and isinstance(self.spec, Join):
            raise self.error("the table has no rows.")
        for column in columns[parts:]:
            text = column if column.type == pa.binary() else _as_text(column)
            contents = contents * np.uint64(31) + _native.hash_strings(arrays.strings_of(text), 0)
        return Lookup(self.path, columns[:parts], contents, self.lines, numbers_are_weights=False)

    def typed(
        self, name: str, column: Arrow, said: str | None, warnings: list[str], keeps_float64: bool
    ) -> tuple[Column, bool]:
        """A column whose file declares its type."""
        lists = (
            pa.types.is_list(column.type)
            or pa.types.is_large_list(column.type)
            or pa.types.is_fixed_size_list(column.type)
        )
        known, values = arrays.known_of(column), column.flatten() if lists else column.drop_null()
        lengths = arrays.to_numpy(pc.list_value_length(column)) * known if lists else known
        kind, types = values.type, pa.types
        if values.null_count or types.is_nested(kind):
            raise self.error(
                f"the column {name!r} has the type {column.type}, which no feature holds.\nLeave it out with `columns`."
            )
        if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
            data: Any = arrays.to_numpy(values.cast(pa.int64()) if types.is_integer(kind) else values)
            data = (
                self.floats(name, data, np.repeat(np.arange(len(known)), lengths), said, warnings)
                if types.is_floating(kind) and not keeps_float64
                else data
            )
        else:
            data = (
                None
                if types.is_null(kind)
                else values.cast(pa.binary() if "binary" in str(kind) else pa.string()).cast(pa.binary())
            )
        return column_of(data, lengths, known, None, keeps_float64), lists

    def floats(self, name: str, values: Array, rows: Array, said: str | None, warnings: list[str]) -> Array:
        """As they are to be stored. Fractions may round to float32, but whole numbers are likely ids, and may not."""

        def refuse(bad: Array, problem: str, remedy: str) -> None:
            if bad.any():
                at = int(np.argmax(bad))
                raise self.row_error(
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
                    f"{self.path}: the column {name!r} is stored as float32, which makes {float(stored[at])} of "
                    f"{values[at]}; declare `as: float32` to accept that"
                )
        return values

    def inferred(self, name: str, texts: Arrow, said: str | None, warnings: list[str]) -> Column:
        filled = np.diff(arrays.strings_of(texts)[0]) > 0

        def refuse(bad: Array, problem: str) -> None:
            if bad.any():
                cell = texts[int(np.argmax(bad))].as_py().decode()
                raise self.row_error(f"the column {name!r} {problem}, and this row has {cell!r:.60}.\n{remedy}", bad)

        def as_text() -> Column:
            return column_of(texts.filter(arrays.to_arrow(filled)) if filled.any() else None, filled, filled)

        remedy = f"Fix or empty the cell, or declare `schema: {{features: {{{name}: {{as: text}}}}}}`."
        if said not in (None, "int64", "float32") or not filled.any():
            return as_text()
        others = filled & ~matching(texts, NUMBER)
        if _all_match(texts, filled, _TRUTH_VALUE):
            if said:
                return column_of(matching(texts, "(?i)^true$")[filled], filled, filled)
            warnings.append(
                f"{self.path}: the column {name!r} is text, so a filter takes even 'false' as true; "
                "declare `as: int64` to get 1 and 0"
            )
        if said:
            refuse(others, f"is declared as {said}")
        elif matching(texts, _PADDED).any():
            return as_text()
        elif others.any():
            numbers = int(filled.sum() - others.sum())
            repeated_header = arrays.to_numpy(pc.equal(texts, arrays.binary_scalar(name.encode())))
            if numbers and (matching(texts, _NEARLY_A_NUMBER) | repeated_header)[others].all():
                refuse(others, "holds numbers")
            if numbers > others.sum():
                example = texts[int(np.argmax(others))].as_py().decode()
                warnings.append(
                    f"{self.path}: the column {name!r} is mostly numbers, but is text, because of {example!r:.60}"
                )
            elif _all_match(texts, others, _FORMATTED_NUMBER):
                example = texts[int(np.argmax(others))].as_py().decode()
                warnings.append(f"{self.path}: the column {name!r} is text, because {example!r:.60} is no plain number")
            return as_text()
        if matching(texts, _INTEGER)[filled].all() and said != "float32":
            try:
                digits = pc.ascii_ltrim(texts.filter(arrays.to_arrow(filled)).view(pa.string()), "+")
                return column_of(arrays.to_numpy(digits.cast(pa.int64())), filled, filled)
            except pa.ArrowInvalid:
                refuse(matching(texts, "[0-9]{19}") & bool(said), "is declared as int64")
                return as_text()  # ids past int64
        floats = self.decimals(
            pc.if_else(arrays.to_arrow(filled), texts, arrays.binary_scalar(b"0")), f"in {name!r}, the number"
        )
        refuse(
            (np.abs(floats) > 2**24) & matching(texts, _INTEGER) & (not said),
            "holds floats, which cannot keep every digit",
        )
        return column_of(self.floats(name, floats[filled], np.flatnonzero(filled), said, warnings), filled, filled)


def _all_match(texts: Arrow, chosen: Array, pattern: str) -> bool:
    """The first is tried alone, which settles it for most columns."""
    texts = texts.view(pa.string())
    return bool(matching(texts.slice(int(np.argmax(chosen)), 1), pattern)[0] and matching(texts, pattern)[chosen].all())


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
    reader = _RowsReader(spec)
    cells, parts = reader.cells(table_bytes(reader.path, storage)), len(spec.key)
    columns, lists, warnings, value_types, hub = {}, set(), list[str](), {}, {}
    described = dict(hub_features(reader.schema)) if reader.schema else {}
    try:
        for name, column in zip(reader.names[parts:], cells[parts:], strict=True):
            feature = spec.columns[name] if isinstance(spec.columns, dict) else name
            if feature in columns:
                raise reader.error(f"two columns would be the feature {feature!r}.\nRename one under `columns`.")
            said = declarations.get(feature, Declaration()).content
            if reader.lines is None:
                is_fine = keeps_float64 and reader.schema is not None and not said
                columns[feature], is_list = reader.typed(feature, column, said, warnings, is_fine)
                values = column.flatten() if is_list else column.drop_null()
                if is_fine and (columns[feature].is_float64 or _gives_back(columns[feature], values)):
                    value_types[feature] = values.type
                hub[feature] = described.get(name, {})
                lists |= {feature} if is_list else set()
            else:
                columns[feature] = reader.inferred(feature, column, said, warnings)
        return JoinedTable(reader.lookup(cells), columns, frozenset(lists), value_types, hub, tuple(warnings))
    except pa.ArrowException as error:
        raise reader.error(f"a column cannot become a feature ({error}).\nLeave it out with `columns`.") from None


def read_keys(spec: Exclude, storage: Storage) -> Lookup:
    reader = _RowsReader(spec)
    return reader.lookup(reader.cells(table_bytes(reader.path, storage)))
