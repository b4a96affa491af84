"""A column's type, from all its values. docs/raw-files.md lists these rules for users."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from tfrebuild.core.config.model import RAW_DTYPES, Declaration
from tfrebuild.core.errors import DataError, counted
from tfrebuild.core.formats.columnar.declared import layout_of, with_layouts
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.cells import NUMBER, Cells, Example, Trait
from tfrebuild.core.records.carrying import rounding_problem
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.json_values import Spelling

_NUMBERS = ("int64", "float32", "float64")
_LEARNT_TYPES = {"text": pa.string(), "bool": pa.bool_(), "int64": pa.int64(), "float64": pa.float64()}
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|mean|average|all):?", re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(
    r"[-+(]?([$€£¥₹] ?-?[0-9][0-9., ]*|[0-9][0-9., ]*[%$€£¥₹]|[0-9]{1,3}([, .][0-9]{3})+[.,][0-9]+|"
    r"[0-9]{1,3}([, ][0-9]{3})+)\)?"
)


class Typed(NamedTuple):
    type: Any
    spelling: Spelling = Spelling.AS_IT_IS


TEXT = Typed(pa.string(), Spelling.TEXT)


def refusal(name: str, problem: str, example: Example, remedy: str) -> str:
    key = name if re.fullmatch(r"[\w/]+", name) else json.dumps(name, ensure_ascii=False)
    return (
        f"{example.where}: the column {name!r} {problem}, and this row has {example.text!r:.60}.\n"
        f"{remedy}, or declare `schema: {{features: {{{key}: {{as: text}}}}}}`."
    )


@dataclass
class ColumnRules:
    """Settles columns one by one, and gathers what there is to say about them."""

    allowed: Conversion
    decimal: str | None = None
    is_table: bool = False  # of a step, which refuses more, since a table is small enough to mend
    warnings: list[str] = field(default_factory=list)
    _as_text: set[str] = field(default_factory=set)  # they need that declaration
    _rounded: set[str] = field(default_factory=set)
    _moved: dict[str, str] = field(default_factory=dict)
    _doubts: dict[str, str] = field(default_factory=dict)
    _odd_ids: set[str] = field(default_factory=set)
    mixed: dict[str, str] = field(default_factory=dict)

    def declared(self, name: str) -> str | None:
        return self.allowed.declared.get(name, Declaration()).content

    def conversion(self, schema: Any, files: Sequence[InputFile]) -> Conversion:
        """`allowed`, once every column of this schema is settled."""
        allowed = self.allowed
        text = Declaration.model_validate({"as": "text"})
        declared = dict.fromkeys(sorted(self._as_text), text) | allowed.declared
        allowed = replace(allowed, declared=declared, rounded=allowed.rounded | self._rounded)
        allowed = replace(allowed, moved=allowed.moved | self._moved, mixed=allowed.mixed | self.mixed)
        allowed = replace(allowed, doubts=allowed.doubts | self._doubts, odd_ids=allowed.odd_ids | self._odd_ids)
        layout = layout_of(schema)
        rows = sum(file.surveyed.rows for file in files)
        row_size = sum(file.surveyed.size for file in files) // max(1, rows) + 4 * len(layout.types)
        by_path = {file.path: layout for file in files}
        return with_layouts(allowed, by_path, {label: {kind} for label, kind in layout.types}, row_size, self.warnings)

    def warn(self, name: str, problem: str) -> None:
        if self.allowed.columns.keeps(name):
            self.warnings.append(f"the column {name!r} {problem}")

    def refuse(self, name: str, problem: str, example: Example | None, remedy: str = "Fix or empty the cell") -> Typed:
        """A command that only looks, or a column that is dropped, gets the text instead."""
        assert example is not None
        if self.allowed.columns.keeps(name) and (not self.allowed.lossy or self.declared(name)):
            raise DataError(refusal(name, problem, example, remedy))
        self.warn(name, f"{problem}, and has {example}; it is shown as text, and a rebuild may need `as: text`")
        if self.allowed.columns.keeps(name):
            self._as_text.add(name)
        return TEXT

    def doubt(self, name: str, problem: str, example: Example, remedy: str) -> Typed:
        """The column is text, and the run stops if it makes any use of it."""
        if self.allowed.lossy or self.is_table:
            return self.refuse(name, problem, example, remedy)
        self._doubts[name] = refusal(name, problem, example, remedy)
        return TEXT

    def _text(self, name: str, why: str) -> Typed:
        self.warn(name, f"{why}; declare `as: text` to accept that")
        return TEXT

    def note_decimal_mark(self, columns: Iterable[Cells]) -> None:
        """A number that can only have a decimal comma settles `1,234` in the other columns too."""
        numeric = [cells for cells in columns if not cells.count(Trait.WORD | Trait.PADDED)]
        if not any(cells.count(Trait.POINT) for cells in numeric):
            self.decimal = self.decimal or ("," if any(c.count(Trait.COMMA, Trait.GROUPED) for c in numeric) else None)

    def without_values(self, name: str) -> Typed:
        """A few new rows for `fitted` may well leave a column empty."""
        return Typed(_LEARNT_TYPES.get(self.allowed.learnt_types.get(name, ""), pa.null()))

    def of_text(self, name: str, cells: Cells, delimiter: str) -> Typed:
        """For a CSV, in which any value may be text."""
        said = self.declared(name)
        numbers = cells.count(NUMBER)
        words = Trait.WORD | Trait.TRUTH
        if said in RAW_DTYPES and said not in _NUMBERS and cells.counts:
            return self.refuse(name, f"is declared as {said}", cells.first(-1), "Declare int64, float32 or float64")
        if said not in (None, *_NUMBERS):
            return TEXT
        if not cells.counts:
            return self.without_values(name)
        learnt = None if said else self.allowed.learnt_types.get(name)
        if learnt == "text":
            return TEXT
        if learnt in _NUMBERS and not cells.count(-1, Trait.MISSING):
            return self._numbers(name, cells, is_real=learnt == "float64")
        if cells.count(Trait.TRUTH) and not numbers and not cells.count(Trait.WORD | Trait.INFINITE):
            if said:
                return self._numbers(name, cells, is_real=said != "int64")
            self.warn_of_missing(name, cells)
            return Typed(pa.bool_(), Spelling.WHOLE)
        if said and (word := cells.first(words)):
            return self.refuse(name, f"is declared as {said}", word)
        if not said and (text := self._unless_numbers(name, cells, numbers, words)):
            return text
        return self._unless_one_mark(name, cells, delimiter) or self.of_numbers(name, cells)

    def _unless_numbers(self, name: str, cells: Cells, numbers: int, words: Trait) -> Typed | None:
        word = cells.first(words)
        padded = cells.first(Trait.PADDED)
        if word and not padded:
            is_nearly = not cells.count(words, Trait.NEARLY)
            is_mistake = is_nearly or (cells.first(words, Trait.NEARLY) or word).text == name
            if numbers and is_mistake and self.is_table:
                return self.refuse(name, "holds numbers", word)
            is_mistake |= _TOTAL.fullmatch(word.text.strip()) is not None
            # Even in a short file, a row of units or a second header is the first, and a total has its word.
            is_first = word is cells.first(-1) and numbers > cells.count(words)
            is_no_record = cells.count(words) <= 2 and (is_mistake or is_first)
            if numbers and (is_nearly or is_no_record or 10 * cells.count(words) <= numbers):
                if not is_mistake:
                    self._odd_ids.add(name)
                return self.doubt(
                    name, "holds numbers", word, "Fix or empty the cell, remove the row if it is no record"
                )
            if numbers >= cells.count(words):
                return self._text(name, f"is mostly numbers, but is text, because of {word}")
            if is_nearly and _FORMATTED_NUMBER.fullmatch(word.text.strip()):
                return self._text(name, f"is text, because {word} is no plain number")
        if padded and not word and (cells.count(Trait.REAL, Trait.PADDED) or cells.count(Trait.PADDED) * 20 < numbers):
            return self._text(name, f"is mostly numbers, but is text, because of the zeros in {padded}")
        is_phone_number = cells.count(Trait.PLUS, Trait.REAL) == numbers
        if word or padded or not numbers or is_phone_number:
            return TEXT
        if (phone := cells.first(Trait.LIKE_PHONE)) and not cells.count(Trait.MINUS | Trait.REAL):
            return self.doubt(name, "may hold phone numbers", phone, "For numbers, declare it `as: int64`")
        if (code := cells.first(Trait.CODE)) and not cells.count(Trait.REAL, Trait.CODE):
            self.warn(name, f"is text, because {code} looks like a code; declare `as: text`, or `as: float32`")
            return TEXT
        return None

    def _unless_one_mark(self, name: str, cells: Cells, delimiter: str) -> Typed | None:
        mark = self.decimal or ("," if cells.count(Trait.COMMA) else ".")
        marked, other = (Trait.COMMA, Trait.POINT) if mark == "," else (Trait.POINT, Trait.COMMA)
        if example := cells.first(other):
            return self.refuse(name, f"has the decimal mark {mark!r}", example, "Use one mark throughout")
        may_be_grouped = cells.count(marked) and not cells.count(marked, Trait.GROUPED)
        if not self.decimal and (mark == "," or delimiter == ";") and may_be_grouped:
            remedy = f'Remove that, set `decimal: "{mark}"` beside `{"table" if self.is_table else "files"}`'
            return self.refuse(name, "may hold a thousands separator", cells.first(marked), remedy)
        is_settled = self.is_table or self.decimal or self.declared(name)
        if mark == delimiter and not is_settled and (example := cells.first(marked)):
            return self.doubt(
                name, "may hold lists, or numbers with a decimal comma", example, 'Set `input.decimal: ","`'
            )
        return None

    def of_numbers(self, name: str, cells: Cells, keeps_nan: bool = False) -> Typed:
        """With `keeps_nan`, what is missing among floats is the float NaN."""
        said = self.declared(name)
        is_real = bool(cells.count(Trait.REAL | Trait.INFINITE))
        learnt = self.allowed.learnt_types.get(name)
        if learnt in _NUMBERS and not cells.count(Trait.FRACTION | Trait.INFINITE | Trait.LONG | Trait.MOVED):
            is_real = learnt == "float64"
        if said == "int64" and (example := cells.first(Trait.FRACTION | Trait.HUGE)):
            return self.refuse(name, "is declared as int64", example, "Fix it, declare `as: float32`")
        if (example := cells.first(Trait.HUGE)) and (not said or cells.count(Trait.HUGE, Trait.INTEGER)):
            return self._text(name, f"is text, because no 64-bit number holds {example}")
        # JSON tells 1.0 from 1, where a CSV's whole floats are most often ids that passed through pandas.
        may_be_ids = not (keeps_nan and self.allowed.keeps_values) or cells.count(Trait.LONG)
        are_ids = may_be_ids and cells.count(Trait.MOVED) and not cells.count(Trait.FRACTION)
        if said == "int64" or (not said and (are_ids or not is_real)):
            return self._numbers(name, cells, is_real=False)
        if said == "float32" and (example := cells.first(Trait.OVERFLOWS)):
            self.warn(name, f"is declared as float32, which makes infinity of {example}")
        if not said and (example := cells.first(Trait.LONG)):
            return self.refuse(name, "holds floats, which cannot keep every digit", example)
        if said != "float32" and (example := cells.first(Trait.MOVED | Trait.OVERFLOWS)):
            value = float(example.text.replace(",", "."))
            self._moved[name] = f"{example.where} has {rounding_problem(name, value)}"
        self._rounded.add(name)
        return Typed(pa.float64()) if keeps_nan else self._numbers(name, cells, is_real=True)

    def warn_of_missing(self, name: str, cells: Cells) -> None:
        if example := cells.first(Trait.MISSING):
            self.warn(name, f"has no value in {counted(cells.count(Trait.MISSING), 'cell')}, such as {example}")

    def _numbers(self, name: str, cells: Cells, is_real: bool) -> Typed:
        self.warn_of_missing(name, cells)
        if is_real:
            is_untidy = cells.count(Trait.UNTIDY | Trait.COMMA)
            return Typed(pa.float64(), Spelling.REAL if is_untidy else Spelling.AS_IT_IS)
        is_untidy = cells.count(Trait.UNTIDY | Trait.REAL | Trait.MISSING)
        return Typed(pa.int64(), Spelling.WHOLE if is_untidy else Spelling.AS_IT_IS)
