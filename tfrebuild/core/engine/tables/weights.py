"""Weight tables: which columns are meant, and whether their numbers are weights."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config import tables
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.tables.choice import Choice, Header, position, require_no_row_numbers, table_error
from tfrebuild.core.engine.tables.lookup import Lookup
from tfrebuild.core.engine.tables.rows import TableRows
from tfrebuild.core.engine.tables.table import Table
from tfrebuild.core.formats.csv.dialect import NUMBER
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array
from tfrebuild.storage.local import Storage

_NO_NAME = r"[-+$]?[0-9]|(#?n/?a|nan|null|none|inf|#.*[!?]|[-?]*)$"  # how a failed weight looks


def read_weights(spec: tables.Table, storage: Storage, key_names: Sequence[str], warnings: list[str]) -> Lookup:
    """A header that has all the `key_names` says where the keys are."""
    as_text = {"weight": Declaration.model_validate({"as": "text"})}
    rows = TableRows(Table(spec.table, storage, _Weights(spec, key_names), as_text))
    if not rows.count:
        raise table_error(spec.table, "the table has no rows.\nIt needs a column of keys and a column of weights.")
    warnings += rows.table.warnings
    return rows.lookup(_numbers(rows))


class _Weights:
    value_name = "weight"
    naming_keys = "`key_column` and `weight_column`"

    def __init__(self, spec: tables.Table, key_names: Sequence[str]) -> None:
        self.spec = spec
        self.decimal: str | None = spec.decimal
        self.key_names = [] if spec.key_column or spec.header is False else [name.strip("`") for name in key_names]

    def names_key_elsewhere(self, names: list[str] | None) -> bool:
        """Whether these names have the key's, other than as the first."""
        folded, wanted = ([name.casefold() for name in each] for each in (names or (), self.key_names))
        is_weight = (self.spec.weight_column or "").casefold() in wanted
        return bool(wanted) and set(wanted) <= set(folded) and wanted != folded[:1] and not is_weight

    def choose(self, path: str, names: list[str] | None) -> Choice:
        weight = position(path, self.spec.weight_column, names) if self.spec.weight_column else None
        key = [position(path, name, names) for name in self.spec.key_column or ()] or [int(weight == 0)]
        if self.names_key_elsewhere(names):
            key = [position(path, name, names) for name in self.key_names]
            others = {i: name for i, name in enumerate(names or ()) if name and i not in key}
            likely = [i for i, name in others.items() if len(others) == 1 or name.casefold() == "weight"]
            if weight is None and len(likely) != 1:
                raise table_error(path, "it is unclear which column holds the weights.\nName it with `weight_column`.")
            weight = likely[0] if weight is None else weight
        elif names and not self.spec.key_column and key == [0]:
            require_no_row_numbers(path, names[0])
        positions = [*key, min(set(range(len(key) + 1)) - set(key)) if weight is None else weight]
        if names and len(names) <= max(positions):
            raise table_error(path, "a column of keys and a column of weights are needed.")
        has_key_name = self.spec.key_column or self.names_key_elsewhere(names) or self.key_names == (names or [])[:1]
        is_weight_plain = weight is not None or len(names or ()) == len(positions)
        return Choice(key, {"weight": positions[-1]}, not (has_key_name and is_weight_plain))

    def header(self, path: str, top: list[list[str]]) -> Header:
        full = [i for i, row in enumerate(top) if sum(map(bool, row)) > 1]
        if not full:
            raise table_error(
                path, "no line has both a key and a weight.\nSeparate the two with a comma, a semicolon or a tab."
            )
        named = {name.casefold() for name in (*(self.spec.key_column or ()), self.spec.weight_column) if name}
        if named or self.spec.header:
            at = next((i for i in full if named <= {cell.casefold() for cell in top[i]}), full[0])
            return Header(at + 1, top[at])
        for i in takewhile(lambda i: not any(re.match(NUMBER, cell) for cell in top[i]), full):
            if self.names_key_elsewhere(top[i]):
                return Header(i + 1, top[i])
        first = next((i for i in full if re.match(NUMBER, top[i][1])), None)
        above = [i for i in full if first is None or i < first]
        if self.spec.header is False or not above:
            return Header(next(i for i, row in enumerate(top) if len(row) > 1 and any(row)), None)
        # A title may have several cells, but then a blank row sets it apart.
        at = next((i for i in reversed(above) if i and not any(top[i - 1]) and i == above[-1]), above[0])
        at = at if first is not None and not re.search(r"[0-9]", top[at][1]) else above[0]
        if not top[at][0]:
            raise table_error(
                path, "it is unclear which columns are meant.\nName them with `key_column` and `weight_column`.", at + 1
            )
        if re.match(NUMBER, top[at][0]) or re.match(_NO_NAME, top[at][1], re.IGNORECASE):
            raise table_error(
                path,
                f"this may be a header, or a row whose weight {top[at][1]!r} is no number.\n"
                "Fix it, or set `header: true`.",
                at + 1,
            )
        return Header(at + 1, top[at], is_guess=top[at][0].casefold() not in map(str.casefold, self.key_names))


def _numbers(rows: TableRows) -> Array:
    table = rows.table
    texts = pc.coalesce(rows.texts(table.values["weight"]), arrays.binary_scalar(b""))

    def matching(pattern: str) -> Array:
        return arrays.to_numpy(pc.match_substring_regex(texts, pattern))

    def refuse(bad: Array, problem: str) -> None:
        if bad.any():
            text = texts[int(np.argmax(bad))].as_py().decode(errors="replace")
            raise rows.error(f"the weight {text!r:.60} {problem}", bad)

    refuse(
        ~matching(NUMBER), "is not a plain number.\nFix it, or name the columns with `key_column` and `weight_column`."
    )
    has = {",": matching(","), ".": matching(r"\.")}
    mark = table.use.decimal or ("," if has[","].any() else ".")
    refuse(
        has["." if mark == "," else ","], f"does not use the decimal mark {mark!r} that others do.\nUse one throughout."
    )
    grouped = matching(r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$")
    if not table.use.decimal and (mark == "," or table.delimiter == ";") and (grouped == has[mark]).all():
        refuse(grouped, f'may hold a thousands separator.\nRemove that, or set `decimal: "{mark}"` beside `table`.')
    plain = pc.ascii_ltrim(pc.replace_substring(texts, b",", b".").view(pa.string()), "+")
    numbers = arrays.to_numpy(plain.cast(pa.float64()))
    refuse((numbers < 0) | np.isinf(numbers), "is negative or infinite.\nA weight is a number of copies.")
    return numbers
