"""Weight tables: which columns are meant, and whether their numbers are weights."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.tables import Table
from tfrebuild.core.errors import nearest
from tfrebuild.core.rules.lookup import Lookup
from tfrebuild.core.rules.tables import NUMBER, TableReader, matching, table_bytes
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_NO_NAME = r"[-+$]?[0-9]|(#?n/?a|nan|null|none|inf|#.*[!?]|[-?]*)$"  # how a failed weight looks


def read_table(spec: Table, storage: Storage, key_names: Sequence[str] = ()) -> Lookup:
    """A header that has all the `key_names` says where the keys are."""
    reader = _WeightsReader(spec, key_names)
    *key_columns, weights = reader.cells(table_bytes(spec.table, storage))
    if not len(weights):
        raise reader.error("the table has no rows.\nIt needs a column of keys and a column of weights.")
    return Lookup(spec.table, key_columns, reader.weights(weights), reader.lines)


class _WeightsReader(TableReader):
    def __init__(self, spec: Table, key_names: Sequence[str]) -> None:
        super().__init__(spec.table, spec.decimal)
        self.spec = spec
        self.key_names = [] if spec.key_column or spec.header is False else [name.strip("`") for name in key_names]

    def names_key_elsewhere(self, names: list[str] | None) -> bool:
        """Whether these names have the key's, other than as the first."""
        folded, wanted = ([name.casefold() for name in each] for each in (names or (), self.key_names))
        is_weight = (self.spec.weight_column or "").casefold() in wanted
        return bool(wanted) and set(wanted) <= set(folded) and wanted != folded[:1] and not is_weight

    def positions(self, names: list[str] | None) -> list[int]:
        """Of the key columns, then of the weight column."""

        def position(name: str) -> int:
            found = [i for i, other in enumerate(names or ()) if other.casefold() == name.casefold()]
            if len(found) != 1:
                raise self.error(f"{len(found)} columns are called {name!r}. {nearest(name, names or (), 'columns')}")
            return found[0]

        weight = position(self.spec.weight_column) if self.spec.weight_column else None
        key = [position(name) for name in self.spec.key_column or ()] or [int(weight == 0)]
        if self.names_key_elsewhere(names):
            key = [position(name) for name in self.key_names]
            others = {i: name for i, name in enumerate(names or ()) if name and i not in key}
            likely = [i for i, name in others.items() if len(others) == 1 or name.casefold() == "weight"]
            if weight is None and len(likely) != 1:
                raise self.error("it is unclear which column holds the weights.\nName it with `weight_column`.")
            weight = likely[0] if weight is None else weight
        elif names and not self.spec.key_column and key == [0]:
            self.require_no_row_numbers(names[0])
        positions = [*key, min(set(range(len(key) + 1)) - set(key)) if weight is None else weight]
        if names and len(names) <= max(positions):
            raise self.error("a column of keys and a column of weights are needed.")
        return positions

    def parquet_columns(self, table: Any) -> list[Arrow]:
        chosen = [table.column(position).combine_chunks() for position in self.positions(table.column_names)]
        columns = [(c if "binary" in str(c.type) else c.cast(pa.string())).cast(pa.binary()) for c in chosen]
        if any(column.null_count for column in columns):
            empty = ~np.logical_and.reduce([arrays.known_of(column) for column in columns])
            raise self.row_error("a key or a weight is null.\nFill it in, or remove the row.", empty)
        return columns

    def json_columns(self, text: str) -> list[Arrow]:
        shapes = 'Write {"key": weight}, a list of [key, weight], or a list of objects.'
        try:  # objects become tuples of pairs, so that a repeated key shows
            data = json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        except (ValueError, RecursionError) as error:
            raise self.error(f"this is not JSON ({error}).\n{shapes}") from None
        rows: Any = data
        if isinstance(data, list) and data and all(isinstance(row, tuple) for row in data):
            names = [name for name, _ in data[0]]
            chosen = [names[position] for position in self.positions(names)]
            rows = [[row.get(name) for name in chosen] for row in map(dict, data)]
        elif not isinstance(data, tuple | list) or any(
            not isinstance(row, tuple | list) or len(row) != 2 for row in data
        ):
            raise self.error(f"the JSON has another shape.\n{shapes}")
        bad = np.array([not all(isinstance(cell, str | bool) for cell in row) for row in rows])
        if bad.any():
            raise self.row_error(f"a key or a weight is missing, or is no single value.\n{shapes}", bad)
        columns = list(zip(*rows, strict=True)) or [(), ()]
        return [arrays.binary_of(str(cell).encode(errors="surrogatepass") for cell in column) for column in columns]

    def header(self, top: list[list[str]]) -> tuple[int, list[str] | None]:
        """The first row of data, and the columns' names if there is a header."""
        full = [i for i, row in enumerate(top) if sum(map(bool, row)) > 1]
        if not full:
            raise self.error(
                "no line has both a key and a weight.\nSeparate the two with a comma, a semicolon or a tab."
            )
        named = {name.casefold() for name in (*(self.spec.key_column or ()), self.spec.weight_column) if name}
        if named or self.spec.header:
            at = next((i for i in full if named <= {cell.casefold() for cell in top[i]}), full[0])
            return at + 1, top[at]
        for i in takewhile(lambda i: not any(re.match(NUMBER, cell) for cell in top[i]), full):
            if self.names_key_elsewhere(top[i]):
                return i + 1, top[i]
        first = next((i for i in full if re.match(NUMBER, top[i][1])), None)
        above = [i for i in full if first is None or i < first]
        if self.spec.header is False or not above:
            return next(i for i, row in enumerate(top) if len(row) > 1 and any(row)), None
        # A title may have several cells, but then a blank row sets it apart.
        at = next((i for i in reversed(above) if i and not any(top[i - 1]) and i == above[-1]), above[0])
        at = at if first is not None and not re.search(r"[0-9]", top[at][1]) else above[0]
        if not top[at][0]:
            raise self.error(
                "it is unclear which columns are meant.\nName them with `key_column` and `weight_column`.", at + 1
            )
        if re.match(NUMBER, top[at][0]) or re.match(_NO_NAME, top[at][1], re.IGNORECASE):
            raise self.error(
                f"this may be a header, or a row whose weight {top[at][1]!r} is no number.\n"
                "Fix it, or set `header: true`.",
                at + 1,
            )
        return at + 1, top[at]

    def weights(self, texts: Arrow) -> Array:
        problem = "is not a plain number.\nFix it, or name the columns with `key_column` and `weight_column`."
        self.refuse(texts, ~matching(texts, NUMBER), "the weight", problem)
        numbers = self.decimals(texts, "the weight")
        bad = (numbers < 0) | np.isinf(numbers)
        self.refuse(texts, bad, "the weight", "is negative or infinite.\nA weight is a number of copies.")
        return numbers
