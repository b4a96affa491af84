"""For `why`: which record each result comes from, where a function drops, adds or moves records of a batch."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.trail import HOLDER, MEMBER, UNTRACED, UNUSED
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_BULKY_BYTES = 4096  # for each record; comparing such values would slow every run
_ROWS_CHECKED = 32


def sources_of(given: Mapping[str, Arrow], returned: Mapping[str, Arrow]) -> Array | None:
    """By all the features whose values the batch had too. None if those leave it open.

    Records that they do not tell apart must all be there once, and are taken to keep their order.
    """
    ours = theirs = None
    for label, before in given.items():
        after = returned.get(label)
        if after is None or not _is_comparable(before, after):
            continue
        found = pc.index_in(after, before)
        if found.null_count:
            continue
        codes = arrays.to_numpy(pc.index_in(before, before)).astype(np.int64)
        both = np.concatenate([codes, arrays.to_numpy(found)])
        if ours is not None and theirs is not None:
            both = arrays.distinct(arrays.to_arrow(np.concatenate([ours, theirs]) << 32 | both))[0].astype(np.int64)
        ours = both[: len(before)]
        theirs = both[len(before) :]
    if ours is None or theirs is None:
        return None
    kinds = len(ours) + len(theirs)
    had = np.bincount(ours, minlength=kinds)
    ranks, counts = _native.running_totals(theirs.astype(np.int32), None, kinds)
    if not ((had == 1) | (counts == had) | (counts == 0)).all():
        return None
    return np.asarray(np.argsort(ours, kind="stable")[arrays.offsets_of(had)[theirs] + ranks * (had[theirs] > 1)])


def sources_if_moved(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], same: Collection[str]) -> Array | None:
    """For as many results as records. None unless they show a move that the `same` features agree with.

    A function may also swap one feature's values, as in `1 - label`. So only a feature that tells all records apart is
    believed, or several that agree, or one beside which nothing else has changed.
    """
    changed = [label for label in given if label in returned and label not in same]
    compared = [label for label in changed if _is_comparable(given[label], returned[label])]
    known = [label for label in compared if not pc.index_in(returned[label], given[label]).null_count]
    choices = [[label] for label in known if len(given[label].unique()) == len(given[label])]
    if len(known) > 1 or (known and known == changed):
        choices.insert(0, [*known, *same])
    for labels in choices:
        sources = sources_of({label: given[label] for label in labels}, returned)
        if sources is None:
            continue
        # Arrow can slice every type, but cannot take from all.
        moved = np.flatnonzero(sources != np.arange(len(sources)))[:_ROWS_CHECKED].tolist()
        if all(given[label].slice(sources[row], 1) == given[label].slice(row, 1) for label in same for row in moved):
            return sources
    return None


def _is_comparable(before: Arrow, after: Arrow) -> bool:
    kind = before.type
    is_plain = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.binary())
    return bool(is_plain and kind == after.type and before.nbytes < _BULKY_BYTES * len(before))


def note_sources(batch: WorkingBatch, rows: Array, results: int, sources: Array | None) -> None:
    """The results count as these rows in order, or as pieces of the first. The trail is told whose they really are."""
    if not results or len(rows) == 1:
        sources = np.zeros(results, np.int64)
    if sources is None:
        batch.count(UNTRACED, rows)
        return
    batch.count(HOLDER, rows if results == len(rows) else np.full(results, rows[0]))
    batch.count(MEMBER, rows[sources])
    batch.count(UNUSED, rows[~arrays.marked(sources, len(rows))])
