"""Which record each result comes from, where a function drops, adds or moves records of a batch."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.trail import HOLDER, MEMBER, POOL, UNTRACED, UNUSED
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.records.row_types import row_bytes
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_BULKY_BYTES = 4096  # for each record; such values are compared only where the others leave it open
_ROWS_CHECKED = 32


class Sources(NamedTuple):
    """A *pool* is some records of which the results do not show which gave what. Its first stands for them all."""

    of_results: Array
    pools: Array | None = None  # for each record, the first of its pool; None if each result is traced

    @property
    def is_exact(self) -> bool:
        return self.pools is None

    @property
    def pooled(self) -> Array:
        """The records that are in a pool with others."""
        if self.pools is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.bincount(self.pools)[self.pools] > 1)


def sources_of(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], rows: int, results: int) -> Sources:
    """By the features whose values the batch had too."""
    small = [label for label in given if _is_small(given[label])]
    codes = _codes(given, returned, small)
    found = _by_codes(codes.values(), rows)
    if found is None or not found.is_exact:
        codes |= _codes(given, returned, [label for label in given if label not in small])
        found = _by_codes(codes.values(), rows)
    # A feature may have got other values of its own, as by `1 - label`. Those that tell all records apart still show.
    found = found or _by_codes((each for each in codes.values() if _tells_apart(each[:rows])), rows)
    if rows == 1 or not results:
        return Sources(np.zeros(results, np.int64))
    return found or Sources(np.zeros(results, np.int64), np.zeros(rows, np.int64))


def sources_if_moved(
    given: Mapping[str, Arrow], returned: Mapping[str, Arrow], same: Collection[str], rows: int
) -> Sources | None:
    """For as many results as records. None unless they show a move that the `same` features agree with.

    A function may also swap one feature's values, as in `1 - label`. So only a feature that tells all records apart is
    believed, or several that agree, or one beside which nothing else has changed. Those must trace most records.
    """
    changed = [label for label in given if label in returned and label not in same]
    compared = [label for label in changed if _is_small(given[label])]
    if len(compared) < len(changed) and not any(_is_an_id(given[label]) for label in same):
        compared = changed
    codes = _codes(given, returned, compared)
    choices = [[each] for each in codes.values() if _tells_apart(each[:rows])]
    if len(codes) > 1 or 0 < len(codes) == len(changed):
        unchanged = _codes(given, returned, [label for label in same if _is_small(given[label])])
        choices.insert(0, [*codes.values(), *unchanged.values()])
    for choice in choices:
        found = _by_codes(choice, rows)
        if found is None or 2 * len(found.pooled) > rows:
            continue
        sources = found.of_results
        # Arrow can slice every type, but cannot take from all.
        moved = np.flatnonzero(sources != np.arange(rows))[:_ROWS_CHECKED].tolist()
        if all(given[label].slice(sources[row], 1) == given[label].slice(row, 1) for label in same for row in moved):
            return found
    return None


def _codes(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], labels: Iterable[str]) -> dict[str, Array]:
    """For each record and then each result, the first record with its value. Not for features with new values."""
    codes = {}
    for label in labels:
        before = given[label]
        after = returned.get(label)
        if after is None or after.type != before.type:
            continue
        if not _is_plain(before.type):
            before = row_bytes(before)
            after = row_bytes(after)
        found = pc.index_in(after, before)
        if not found.null_count:
            codes[label] = np.concatenate([arrays.to_numpy(pc.index_in(before, before)), arrays.to_numpy(found)])
    return codes


def _by_codes(columns: Iterable[Array], rows: int) -> Sources | None:
    """None if there are no columns, or some result is like no record.

    Records that are alike, and are all there once, are taken to keep their order.
    """
    codes = None
    for column in columns:
        both = column if codes is None else codes.astype(np.int64) << 32 | column
        codes = arrays.distinct(arrays.to_arrow(both))[0]
    if codes is None:
        return None
    ours = codes[:rows]
    theirs = codes[rows:]
    had = np.bincount(ours, minlength=len(codes))
    if not had[theirs].all():
        return None
    ranks, counts = _native.running_totals(theirs, None, len(codes))
    is_pooled = (had > 1) & (counts != had) & (counts > 0)
    by_code = np.argsort(ours, kind="stable")
    starts = arrays.offsets_of(had)
    of_results = by_code[starts[theirs] + ranks * ((had > 1) & ~is_pooled)[theirs]]
    if not is_pooled.any():
        return Sources(of_results)
    return Sources(of_results, np.where(is_pooled[ours], by_code[starts[ours]], np.arange(rows)))


def _tells_apart(codes: Array) -> bool:
    return bool((codes == np.arange(len(codes))).all())


def _is_an_id(column: Arrow) -> bool:
    return _is_small(column) and len(column.unique()) == len(column)


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.binary())


def _is_small(column: Arrow) -> bool:
    return _is_plain(column.type) and column.nbytes < _BULKY_BYTES * len(column)


def note_sources(batch: WorkingBatch, rows: Array, sources: Sources) -> None:
    """For seeds, the results are these rows in order, or pieces of the first. This says whose they really are."""
    results = len(sources.of_results)
    batch.count(HOLDER, rows if results == len(rows) else np.full(results, rows[0]))
    batch.count(MEMBER, rows[sources.of_results])
    is_used = arrays.marked(sources.of_results, len(rows))
    if sources.pools is not None:
        pooled = sources.pooled
        batch.count(UNTRACED, rows[pooled])
        batch.count(POOL, rows[sources.pools[pooled]])
        is_used[pooled] = True
    batch.count(UNUSED, rows[~is_used])


def count_results(batch: WorkingBatch, rows: Array, sources: Sources) -> None:
    """Of a pool, only the balance of records that were made and that went is known."""
    pools = np.arange(len(rows)) if sources.pools is None else sources.pools
    gains = np.bincount(sources.of_results, minlength=len(rows)) - np.bincount(pools, minlength=len(rows))
    for what, amounts in (("made", np.maximum(gains, 0)), ("map", np.maximum(-gains, 0))):
        if amounts.any():
            batch.count(what, rows, amounts)
