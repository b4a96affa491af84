"""What a word is: a run of letters and digits, without regard to case, or one character of a script without spaces."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions.arrow_forms import normalized
from tfrebuild.core.expressions.rules.rule import ExpressionRule, Rule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.expressions.values import STRINGS, Scalars
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

_LETTER, _WORD_BY_ITSELF, _MARK = 1, 2, 3  # as in native/words.h
_CODE_POINTS = 0x20000  # beyond these there are only Chinese characters
_ALL_CODE_POINTS = 0x40000
_WITHOUT_SPACES = (
    (0x0E01, 0x0E59),  # Thai
    (0x0E81, 0x0EDF),  # Lao
    (0x1000, 0x109F),  # Burmese
    (0x1780, 0x17E9),  # Khmer
    (0x3005, 0x3007),
    (0x3041, 0x30FF),  # kana
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),  # Chinese characters
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),  # narrow kana
)


@cache
def alphabet() -> Array:
    """For each code point, its role and the up to three that it folds to. A mark belongs to the word before it."""
    table = np.zeros((_ALL_CODE_POINTS, 4), np.uint32)
    letters = list(map(chr, range(_CODE_POINTS)))
    categories = np.array(list(map(unicodedata.category, letters)), "U1")
    table[:_CODE_POINTS, 0] = np.isin(categories, ["L", "N"]) * _LETTER + (categories == "M") * _MARK
    table[:_CODE_POINTS, 1:] = np.array(list(map(str.casefold, letters)), "U3").view(np.uint32).reshape(-1, 3)
    table[_CODE_POINTS:, 0] = _WORD_BY_ITSELF
    table[_CODE_POINTS:, 1] = np.arange(_CODE_POINTS, _ALL_CODE_POINTS)
    for first, last in _WITHOUT_SPACES:
        table[first : last + 1, 0] = (table[first : last + 1, 0] > 0) * _WORD_BY_ITSELF
    return table


def texts_of(rule: Rule, view: View, rows: Array, several: bool = False) -> tuple[Arrow, Array]:
    """The rule's texts, and for each its index in `rows`. With `several`, each item of a list is a text."""
    if not isinstance(rule, ExpressionRule):
        raise ConfigError(f"{rule.where} takes a feature or an expression.\nCall the function in a `derive` before.")
    value = rule.value(view, "items" if several else "scalar", rows)
    if value.kind == "null":
        return arrays.binary_of([]), rows[:0]
    if value.kind not in STRINGS:
        raise rule.expression.error("text is needed here, not numbers.")
    if isinstance(value, Scalars):
        owners = np.flatnonzero(value.known[rows])
        return value.data if len(owners) == len(value.data) else arrays.take(value.data, rows[owners]), owners
    lengths = value.lengths[rows]
    return arrays.take(value.items, arrays.spans(value.starts[rows], lengths)), np.repeat(np.arange(len(rows)), lengths)


def wording_of(rule: Rule, view: View, rows: Array) -> tuple[Arrow, Array]:
    """Like `texts_of` with `several`, without what typesetting changes: wide letters, ligatures and soft hyphens."""
    texts, owners = texts_of(rule, view, rows, several=True)
    return pc.replace_substring(normalized(texts, "NFKC"), "\u00ad", ""), owners


def word_count(text: str) -> int:
    roles = alphabet()[[min(ord(letter), _ALL_CODE_POINTS - 1) for letter in text], 0]
    letters = roles[roles != _MARK] == _LETTER
    return int((np.diff(letters.astype(int), prepend=0) == 1).sum() + (roles == _WORD_BY_ITSELF).sum())
