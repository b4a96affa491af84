"""Which of a table's columns are meant, and in a CSV, which row is the header."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tfrebuild.core.config.tables import Exclude, Join
from tfrebuild.core.errors import ConfigError, counted, nearest
from tfrebuild.core.formats.csv.dialect import NUMBER


class Header(NamedTuple):
    first_row: int  # of the data, among the first rows
    names: list[str] | None
    width: int = 0  # where there are no names
    is_guess: bool = False


class Choice(NamedTuple):
    keys: list[int]  # the positions of columns
    values: dict[str, int]  # by the feature that each becomes
    is_by_position: bool  # some were chosen only for where they stand


class Use(Protocol):
    """What a step makes of a table."""

    key_names: list[str]
    value_name: str  # for JSON that has no names
    naming_keys: str  # of the config, for messages
    decimal: str | None

    def header(self, path: str, top: list[list[str]]) -> Header: ...
    def choose(self, path: str, names: list[str] | None) -> Choice: ...


def table_error(path: str, problem: str, line: int | None = None) -> ConfigError:
    return ConfigError(f"{path}{f', line {line}' if line else ''}: {problem}")


def position(path: str, name: str, names: Sequence[str] | None) -> int:
    """Case counts only where it tells columns apart."""
    found = [at for at, other in enumerate(names or ()) if other == name] or [
        at for at, other in enumerate(names or ()) if other.casefold() == name.casefold()
    ]
    if len(found) != 1:
        raise table_error(path, f"{len(found)} columns are called {name!r}. {nearest(name, names or (), 'columns')}")
    return found[0]


def require_no_row_numbers(path: str, name: str) -> None:
    """For a column that is the key only because it is the first."""
    if re.fullmatch(r"|Unnamed: 0|__index_level_0__", name):
        raise table_error(
            path, f"the first column, {name!r}, is a data frame's index.\nName the key with `key_column`."
        )


class KeyedUse:
    """For `join` and `exclude`."""

    naming_keys = "`key_column`"

    def __init__(self, spec: Join | Exclude) -> None:
        self.spec = spec
        self.decimal: str | None = spec.decimal if isinstance(spec, Join) else None
        given = [part.strip("`") for part in spec.key if isinstance(part, str)]
        self.key_names = spec.key_column or (given if len(given) == len(spec.key) else [])
        wanted = spec.columns if isinstance(spec, Join) and spec.columns else []
        self.wanted = list(wanted.items()) if isinstance(wanted, dict) else [(name, name) for name in wanted]
        self.value_name = self.wanted[0][0] if self.wanted else "value"

    def _has_key_names(self, names: list[str]) -> bool:
        return bool(self.key_names) and {name.casefold() for name in self.key_names} <= set(map(str.casefold, names))

    def choose(self, path: str, names: list[str] | None) -> Choice:
        parts = len(self.spec.key)
        if twice := [feature for feature, count in Counter(name for _, name in self.wanted).items() if count > 1]:
            raise table_error(path, f"two columns would be the feature {twice[0]!r}.\nRename one under `columns`.")
        if names is None:  # the keys come first, and `columns` names the rest
            return Choice(list(range(parts)), {feature: at for at, (_, feature) in enumerate(self.wanted, parts)}, True)
        by_name = self.spec.key_column or self._has_key_names(names)
        key = [position(path, name, names) for name in self.key_names] if by_name else list(range(parts))
        if len(key) != parts or len(names) < parts or not all(names[at] for at in key):
            raise table_error(path, f"it is unclear which {counted(parts, 'column')} the key is in.\nSet `key_column`.")
        if not by_name:
            require_no_row_numbers(path, names[0])
        if isinstance(self.spec, Exclude):
            return Choice(key, {}, not by_name)
        if not (wanted := self.wanted or [(name, name) for at, name in enumerate(names) if name and at not in key]):
            raise table_error(path, "it has only keys, and no column to join.\nTo drop records by key, use `exclude`.")
        return Choice(key, {feature: position(path, name, names) for name, feature in wanted}, not by_name)

    def header(self, path: str, top: list[list[str]]) -> Header:
        spec = self.spec
        filled = [at for at, row in enumerate(top) if any(row)]
        if not filled:
            raise table_error(path, "the table has no rows.")
        cells = {at: sum(map(bool, top[at])) for at in filled}
        # A title is narrower than the header, or set apart. Below anything else, the key's name is just a value.
        named = next((at for at in filled if self._has_key_names(top[at])), None)
        is_stated = bool(spec.header or spec.key_column)
        if named is not None and not is_stated and cells.get(named - 1, 0) >= cells[named] == 1:
            named = None
        if spec.header is False or (isinstance(spec, Exclude) and named is None and not is_stated):
            if isinstance(spec, Join) and not self.wanted:
                raise table_error(path, "without a header, the columns have no names.\nList them under `columns`.")
            if spec.header is None:
                self._require_keys_first(path, [top[at] for at in filled], filled[0] + 1)
            return Header(filled[0], None, len(top[filled[0]]) if isinstance(spec, Exclude) else 0)
        if named is not None:
            return Header(named + 1, top[named])
        usual = Counter(cells.values()).most_common(1)[0][0]
        at = next(at for at in filled if cells[at] >= usual or not top[at][0] or at == filled[-1])
        if not is_stated and any(re.match(NUMBER, cell) for cell in top[at]):
            raise table_error(
                path, "this may be a header, or a row.\nSet `header: true`, or `header: false` with `columns`.", at + 1
            )
        return Header(at + 1, top[at], is_guess=not is_stated)

    def _require_keys_first(self, path: str, rows: list[list[str]], line: int) -> None:
        """For a list to exclude in which no header names the key."""
        if len(rows[0]) <= len(self.spec.key):
            return
        require_no_row_numbers(path, rows[0][0])
        firsts = [row[0] for row in rows[1:]]
        if not firsts and sum(map(bool, rows[0])) > len(self.spec.key):
            raise table_error(
                path, "this may be a list of keys, or one row.\nPut each key on a line, or set `header: false`.", line
            )
        if firsts and firsts == list(map(str, range(len(firsts)))) and not re.match(NUMBER, rows[0][0]):
            raise table_error(
                path, f"the first column, {rows[0][0]!r}, only counts the rows.\nName the key with `key_column`."
            )
