"""The ids of words that were tokenized before. Looking them up is several times as fast as encoding them again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_WORDS_KEPT = 200_000  # the first that come, among which are the common ones
_LONGEST_KEPT = 48  # bytes of a word
_LEAST_GROWTH = 1 / 128  # that is worth a new index


@dataclass(frozen=True)
class _Table:
    words: Arrow
    index: _native.KeyIndex
    ids: Array  # of all words in a row
    counts: Array

    @classmethod
    def of(cls, words: Arrow, ids: Array, counts: Array) -> "_Table":
        return cls(words, _native.KeyIndex(arrays.strings_of(words)), ids, counts)


class KnownWords:
    """Threads may share it, since its table is replaced and never changed."""

    def __init__(self) -> None:
        self._table = _Table.of(arrays.binary_of([]), np.empty(0, np.int64), np.empty(0, np.int64))

    def ids_of(self, words: Arrow, encode: Callable[[list[Any]], tuple[Array, Array]]) -> tuple[Array, Array]:
        """The ids of all words in a row, and how many each has. `encode` gives the same for a list of texts."""
        table = self._table
        rows = table.index.find(arrays.strings_of(words)).astype(np.int64)
        unknown = np.flatnonzero(rows < 0)
        codes, new = arrays.distinct(arrays.take(words, unknown))
        new_ids, new_counts = encode(_native.python_strings(arrays.strings_of(new), np.ones(len(new), bool)))
        rows[unknown] = len(table.counts) + codes
        ids = np.concatenate([table.ids, new_ids])
        counts = np.concatenate([table.counts, new_counts])
        starts = arrays.offsets_of(counts)
        short = np.flatnonzero(np.diff(arrays.strings_of(new)[0]) <= _LONGEST_KEPT)
        if len(table.counts) < _WORDS_KEPT and len(short) > _LEAST_GROWTH * len(table.counts):
            kept = np.concatenate([np.arange(len(table.counts)), len(table.counts) + short])
            all_words = arrays.concatenate([table.words, arrays.take(new, short)])
            self._table = _Table.of(all_words, arrays.take_spans(ids, starts[kept], counts[kept]), counts[kept])
        return arrays.take_spans(ids, starts[rows], counts[rows]), counts[rows]
