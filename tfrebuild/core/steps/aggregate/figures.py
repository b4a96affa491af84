"""The figures that `aggregate` learnt with `fit`, as a Parquet file with a row for each key.

Its columns are the parts of the key, the figures, and `_key`, the digest by which a record finds its row. The figure of
`bucket` is the list of its edges.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.expressions import keys
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_DIGEST = "_key"
_EDGES_PER_KEY = 10  # that take about as much room as a key does


def key_limit(edges: int) -> int:
    """Of the keys that are kept, if each has this many edges of buckets."""
    return limits.DISTINCT_KEYS // max(1, edges // _EDGES_PER_KEY)


@dataclass(frozen=True)
class CountKeys(Ranking):
    """One worker makes the file, so past a limit none is made. Such ledgers get the column `too_many`."""

    decides = False
    most: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        if "leads" not in ledger:
            return None
        count = (ledger["leads"] & (ledger["records"] > 0)).sum()
        nothing = np.empty(0, np.int32)
        return RankRequest(nothing, nothing, KeyCounts(arrays.binary_of([b"keys"]), np.array([count])))

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        return ledger.changed(too_many=np.ones(ledger.rows, bool)) if result.by_key["total"][0] > self.most else ledger


def figure_column(found: Arrow, pieces: list[dict[str, Any]], edges: int | None) -> Arrow:
    """For the keys `found`. Each piece has a `key` and a `value`, and for the edges of buckets their `number`."""
    owners, values = (arrays.concatenate([piece[name] for piece in pieces]) for name in ("key", "value"))
    rows = arrays.to_numpy(pc.index_in(owners, found))
    values = arrays.to_arrow(values) if isinstance(values, np.ndarray) else _as_text(values)
    known = arrays.marked(rows, len(found))
    if edges is None:
        sources = np.zeros(len(found), np.int64)
        sources[rows] = np.arange(len(rows))
        return values.take(arrays.to_arrow(sources, known))
    numbers = np.concatenate([piece["number"] for piece in pieces])
    order = np.lexsort((numbers, rows))
    return arrays.nest(arrays.take(values, order[numbers[order] < edges]), arrays.offsets_of(known * edges), known)


def as_parquet(found: Arrow, key_names: list[str], figures: dict[str, Arrow]) -> bytes:
    import pyarrow.parquet as pq  # slow to import

    columns = dict(zip(key_names, _parts(found, len(key_names)), strict=True)) | figures
    if key_names:
        columns[_DIGEST] = arrays.rows_as_binary(keys.digests(found).view(np.uint8))
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(list(columns.values()), list(columns)), sink, write_statistics=False)
    return bytes(sink.getvalue())


def _parts(found: Arrow, count: int) -> Iterable[Arrow]:
    """Undoes `whole_key`, which wraps each of several parts as a text."""
    if count < 2:
        return [_plain(found)][:count]
    wrapped = pc.split_pattern(found, b"\0\0")
    return (_plain(_unescaped(pc.binary_slice(pc.list_element(wrapped, part), 1, 2**31 - 1))) for part in range(count))


def _unescaped(texts: Arrow) -> Arrow:
    return pc.replace_substring(texts, b"\0\xff", b"\0")


def _plain(found: Arrow) -> Arrow:
    """Numbers and texts are decoded all at once. Anything else, such as a list, is spelt out."""
    offsets, data = arrays.strings_of(found)
    first_ends = arrays.to_numpy(pc.find_substring(found, b"\0\0")) + 2
    if (data[offsets[:-1]] == keys.TEXT).all() and (first_ends == np.diff(offsets)).all():
        return _as_text(_unescaped(pc.binary_slice(found, 1, -2)))
    if (numbers := keys.as_numbers(found)) is not None:
        return arrays.to_arrow(numbers)
    return _as_text(arrays.binary_of(keys.show(keys.plain(key)).encode() for key in found.to_pylist()))


def _as_text(values: Arrow) -> Arrow:
    return values.cast(pa.string()) if _native.is_utf8(arrays.strings_of(values)).all() else values


@dataclass(frozen=True)
class Figures:
    columns: dict[str, Arrow]
    digests: Array | None  # ascending, as 16 bytes each; None without `per`

    @classmethod
    def read(cls, path: str, names: Iterable[str], has_key: bool, storage: Storage) -> Self:
        import pyarrow.parquet as pq

        try:
            # A thread of Arrow's that lets go of Python's bytes while Python exits would abort the process.
            table = pq.ParquetFile(pa.BufferReader(storage.read(path)), pre_buffer=False).read(use_threads=False)
            columns = {name: table[name].combine_chunks() for name in names}
            digests = table[_DIGEST].combine_chunks() if has_key else None
        except (OSError, KeyError, pa.ArrowException) as error:
            raise ConfigError(f"cannot read the figures in {path}: {error}.\nRestore the file.") from None
        if digests is None:
            return cls(columns, None)
        order = arrays.sort_order(digests)
        stored = arrays.strings_of(arrays.take(digests, order))[1][: 16 * len(order)].view("S16")
        return cls({name: arrays.take(column, order) for name, column in columns.items()}, stored)

    def find(self, ledger: Ledger, rows: Array) -> Array:
        """For each of these records its row here, or -1."""
        count = len(next(iter(self.columns.values())))
        if self.digests is None or not count:
            return np.full(len(rows), min(count, 1) - 1)
        wanted = np.ascontiguousarray(ledger["digest"][rows]).view("S16").reshape(-1)
        found = np.minimum(np.searchsorted(self.digests, wanted), count - 1)
        return np.where(self.digests[found] == wanted, found, -1)

    def kind(self, name: str) -> str:
        """As expressions call it."""
        stored = self.columns[name].type
        stored = stored.value_type if pa.types.is_list(stored) else stored
        kinds = {pa.int64(): "int", pa.float32(): "float32", pa.float64(): "float64", pa.string(): "text"}
        return kinds.get(stored, "bytes")

    def values(self, name: str, rows: Array) -> Any:
        column = arrays.take(self.columns[name], rows)
        return arrays.to_numpy(column) if pa.types.is_primitive(column.type) else column.cast(pa.binary())
