"""A vocabulary as a file, with a value on each line."""

import codecs
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.python.side_files import table_bytes
from tfrebuild.core.expressions.rules.near_misses import loosened, near_miss
from tfrebuild.core.text import start_of_text, without_mark
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

UNKNOWN = -1
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$"


def file_of(lines: list[bytes]) -> bytes:
    """A reader takes one byte order mark off, so a first value that starts like one gets another."""
    text = b"".join(line + b"\n" for line in lines)
    return codecs.BOM_UTF8 + text if start_of_text(text) else text


@dataclass(frozen=True)
class VocabularyFile:
    path: str
    lines: Arrow
    known: Arrow  # keys. A line that is a number stands for its text too, and for the nearest float32.
    ids: Array  # of those
    loose: Arrow | None  # the lines as keys without case and spaces, unless those are meant to count
    folds_case: bool

    @classmethod
    def read(cls, path: str, storage: Storage, exact: bool) -> Self:
        lines = without_mark(table_bytes(path, storage)).splitlines()
        if not lines or b"\0" in b"".join(lines[:2]):
            raise ConfigError(f"{path} is {'not UTF-8' if lines else 'empty'}.\nSave one value on each line, as UTF-8.")
        ((line, times),) = Counter(lines).most_common(1)
        if times > 1:
            raise ConfigError(f"{path} has {line.decode(errors='replace')!r:.80} on {times} lines.\nKeep one of them.")
        texts = arrays.binary_of(lines)
        text_keys = keys.encode_column(texts)
        bare = pc.ascii_trim_whitespace(texts.view(pa.string())).view(pa.binary())
        numbered = _rows_like(bare, _NUMBER)
        not_finite = _rows_like(bare, "^(-?inf|nan)$")
        fractions = numbered[_floats(bare, numbered) % 1 != 0]
        known = [
            text_keys,
            keys.encode_digits(arrays.take(bare, numbered)),
            *(keys.encode_column(_floats(bare, rows)) for rows in (fractions, not_finite)),
        ]
        ids = np.concatenate([np.arange(len(lines)), numbered, fractions, not_finite])
        # A file that has both `The` and `the` shows that case counts, and likewise spaces.
        folds_case = len(loosened(text_keys).unique()) == len(lines)
        loose = loosened(text_keys, folds_case)
        is_exact = exact or len(loose.unique()) < len(lines)
        return cls(path, texts, arrays.concatenate(known), ids, None if is_exact else loose, folds_case)

    def ids_of(self, values: Arrow, is_met: Array, stats: EditStats, name: str) -> Array:
        """Of these keys. Of those that a record still has, it notes the lines that they match, or nearly."""
        rows = arrays.to_numpy(pc.index_in(values, self.known).fill_null(len(self.ids)))
        ids: Array = np.append(self.ids, UNKNOWN)[rows]
        stats.note_matches(ids[is_met & (ids != UNKNOWN)], name)
        unmatched = arrays.take(values, np.flatnonzero(is_met & (ids == UNKNOWN)))
        if self.loose is not None and len(unmatched):
            missed = pc.index_in(loosened(unmatched, self.folds_case), self.loose).drop_null()
            stats.note_matches(arrays.to_numpy(missed), f"{name}\0nearly")
        return ids

    def require_no_near_miss(self, stats: EditStats, name: str, even_if_matched: bool = False) -> None:
        """A line that some records do match is a slip only `even_if_matched`, as where most values are unknown."""
        slips = ~stats.unmatched_rows(len(self.lines), f"{name}\0nearly")
        slips &= stats.unmatched_rows(len(self.lines), name) | even_if_matched
        if slips.any():
            row = int(np.argmax(slips))
            raise near_miss(f"{self.path}, line {row + 1}", self.lines[row].as_py().decode(errors="replace"))


def _rows_like(texts: Arrow, pattern: str) -> Array:
    return np.flatnonzero(arrays.to_numpy(pc.match_substring_regex(texts, pattern)))


def _floats(texts: Arrow, rows: Array) -> Array:
    return arrays.to_numpy(arrays.take(texts, rows).view(pa.string()).cast(pa.float64()))
