"""Which record each result comes from, where a function drops, adds or moves records of a batch.

Only values can show that, and a function may also give a feature other values of its own, as by `1 - label`. So only
features that tell the records apart are believed. Where the others show a move, the results count as untraced.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.ledger.trail import HOLDER, MEMBER, POOL, UNCOUNTABLE, UNTRACED, UNUSED
from tfrebuild.core.engine.passes.working_batch import WorkingBatch
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.records.row_types import as_type, plain_type, row_bytes
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_BULKY_BYTES = 4096  # for each record; such values are compared only where the others leave it open
_ROWS_CHECKED = 32
_ROWS_SAMPLED = 256
_ENOUGH_RECORDS = 16  # fewer may all differ, and swap their values, by chance
_MANY_CLASSES = 256
_NO_CLASS_NAME = r"[0-9]|.{16}"


class Sources(NamedTuple):
    """A *pool* is some records of which the results do not show which gave what. Its first stands for them all."""

    of_results: Array
    pools: Array | None = None  # for each record, the first of its pool; None if each result is traced
    is_guess: bool = False  # then every record counts as pooled, since even the pool of a result may be another
    has_moved: bool = False  # there are as many results as records, and some seem to be in other places
    may_repeat: bool = False  # though the results are as many as the records

    @property
    def is_exact(self) -> bool:
        return self.pools is None

    @property
    def pooled(self) -> Array:
        if self.pools is None:
            return np.empty(0, np.int64)
        return np.flatnonzero((np.bincount(self.pools)[self.pools] > 1) | self.is_guess)


class _Clue(NamedTuple):
    """A feature whose results all have values that the batch had."""

    values: Arrow  # of the records
    ours: Array  # for each record, the first with its value
    theirs: Array  # and for each result

    @property
    def is_permuted(self) -> bool:
        return np.array_equal(np.sort(self.ours), np.sort(self.theirs))

    @property
    def is_drawn_anew(self) -> bool:
        """Neither moved nor renumbered, as when rows are drawn with replacement, or cut into pieces."""
        if self.is_permuted:
            return False
        if _tell_apart([self]):  # unless most values stay, as when some are clipped
            return 2 * int(np.count_nonzero(self.theirs != self.ours)) > len(self.ours)
        return not np.array_equal(self.theirs, self.theirs[self.ours])

    @property
    def varies_often(self) -> bool:
        """So that a move of the records would show in it."""
        changes = int(np.count_nonzero(np.diff(self.ours)))
        return changes >= min(_ENOUGH_RECORDS, max(1, len(self.ours) // 3))

    @property
    def is_in_runs(self) -> bool:
        """As an id is that the pieces of a record share."""
        if not _never_falls(self.ours):
            return False
        distinct = np.unique(self.ours)
        return len(distinct) >= _ENOUGH_RECORDS or not _may_be_classes(_plain_at(self.values, distinct))


def comparable(given: Mapping[str, Arrow], returned: Mapping[str, Arrow]) -> tuple[dict[str, Arrow], dict[str, Arrow]]:
    """Both, without the differences that a round trip through pandas, Polars or Python makes to a column's type."""
    before = {label: _as_plain_text(column) for label, column in given.items()}
    after = {label: _as_plain_text(column) for label, column in returned.items() if label in given}
    for label, column in after.items():
        kinds = (before[label].type, column.type)
        if kinds[0] != kinds[1] and (all(map(pa.types.is_integer, kinds)) or all(map(pa.types.is_floating, kinds))):
            with suppress(pa.ArrowInvalid):
                before[label] = before[label].cast(column.type)
    return before, after


def _as_plain_text(column: Arrow) -> Arrow:
    kind = plain_type(column.type) if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.large_binary(), pa.binary_view()):
        return as_type(column, pa.binary())
    return as_type(column, pa.string() if is_string(kind) else kind)


def traced(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], rows: int, results: int) -> Sources | None:
    """Of `comparable` columns. None if each result is that of the record in its place."""
    if results != rows:
        return sources_of(given, returned, rows, results)
    same = {label for label, column in returned.items() if column.equals(given[label])}
    moved = _sources_if_moved(given, returned, same, rows)
    return moved._replace(has_moved=True) if moved else _sources_in_order(given, same, rows)


def sources_of(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], rows: int, results: int) -> Sources:
    """For results that need not be as many as the records, or in their order."""
    if rows == 1 or not results:
        return Sources(np.zeros(results, np.int64))
    small = [label for label in given if _is_small(given[label])]
    clues = _clues(given, returned, small)
    if not ((found := _traced(clues, len(given))) and found.is_exact):
        clues += _clues(given, returned, [label for label in given if label not in small])
        found = _traced(clues, len(given))
    if not found and len(clues) == len(given) == len(returned):  # the results are copies of whole records
        found = _by_clues(clues, len(given))
    return found or _guessed([clue for clue in clues if clue.is_in_runs], rows, results)


def _sources_if_moved(
    given: Mapping[str, Arrow], returned: Mapping[str, Arrow], same: Collection[str], rows: int
) -> Sources | None:
    """For as many results as records. None if nothing shows that they are in another order."""
    changed = [label for label in given if label in returned and label not in same]
    small = [label for label in changed if _is_small(given[label])]
    clues = _clues(given, returned, small)
    repeats = any(_repeats_texts(given[label], returned[label]) for label in small)
    if not (clues or repeats) and len(small) == len(changed):
        return None
    unchanged = _clues(given, returned, [label for label in same if _is_small(given[label])])
    keeps_order = any(clue.varies_often for clue in unchanged)
    if not keeps_order:
        clues += _clues(given, returned, [label for label in changed if label not in small])
    if found := _traced(clues, len(given), unchanged):
        sources = found.of_results
        # One feature with repeats may as well have been clipped.
        is_move = len(clues) > 1 or clues[0].is_permuted or _never_falls(sources)
        # Arrow can slice every type, but cannot take from all.
        moved = np.flatnonzero(sources != np.arange(rows))[:_ROWS_CHECKED].tolist()
        pairs = ((given[label].slice(sources[row], 1), given[label].slice(row, 1)) for label in same for row in moved)
        if is_move and all(source == result for source, result in pairs):
            return found
    if keeps_order:
        is_in_doubt = any(clue.is_permuted and _tell_apart([clue]) for clue in clues)
        return _guessed([], rows, rows) if is_in_doubt else None
    in_runs = [clue for clue in clues if clue.is_in_runs and (clue.is_permuted or _never_falls(clue.theirs))]
    may_repeat = not in_runs and (repeats or any(clue.is_drawn_anew for clue in clues))
    if may_repeat and not any(clue.varies_often for clue in _clues(given, returned, same)):
        return _guessed([], rows, rows)._replace(may_repeat=True)
    is_in_doubt = any(clue.is_permuted for clue in clues)
    return _guessed(in_runs, rows, rows) if in_runs or is_in_doubt else None


def _repeats_texts(before: Arrow, after: Arrow) -> bool:
    """Whether far more texts are equal than cleaning them would explain."""
    if before.type != pa.string() or after.type != before.type or len(before) < _ENOUGH_RECORDS:
        return False
    distinct: int = len(after.unique()) + after.null_count
    return 4 * distinct < 3 * len(after) and 4 * distinct < 3 * len(before.unique())


def _sources_in_order(given: Mapping[str, Arrow], same: Collection[str], rows: int) -> Sources | None:
    """Nothing shows a move, but records that the `same` features do not tell apart may have moved unseen.

    None if there are no such records.
    """
    small = [given[label] for label in same if _is_small(given[label])]
    if rows == 1 or len(same) == len(given) or _any_is(_ascending, small) or _any_is(_distinct, small):
        return None
    pools = _guessed(_clues(given, given, same), rows, rows).pools
    order = np.arange(rows)
    return None if pools is None or np.array_equal(pools, order) else Sources(order, pools)


def _any_is(test: Callable[[Arrow], bool], columns: Iterable[Arrow]) -> bool:
    """The first values rule most columns out cheaply."""
    return any(test(column.slice(0, _ROWS_SAMPLED)) and test(column) for column in columns)


def _ascending(column: Arrow) -> bool:
    """Most ids are, and this is far quicker to see than that they are distinct."""
    return not column.null_count and pc.less(column[:-1], column[1:]).false_count == 0


def _distinct(column: Arrow) -> bool:
    return len(column.unique()) == len(column)


def _clues(given: Mapping[str, Arrow], returned: Mapping[str, Arrow], labels: Iterable[str]) -> list[_Clue]:
    clues = []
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
            own = found if after is before else pc.index_in(before, before)
            clues.append(_Clue(given[label], arrays.to_numpy(own), arrays.to_numpy(found)))
    return clues


def _traced(clues: Sequence[_Clue], features: int, beside: Sequence[_Clue] = ()) -> Sources | None:
    """By all clues, or if those disagree, by the ones that each tell the records apart."""
    found = _by_clues([*clues, *beside], features) if _tell_apart(clues, beside) else None
    return found or _by_clues([clue for clue in clues if _tell_apart([clue])], features)


def _guessed(clues: Sequence[_Clue], rows: int, results: int) -> Sources:
    """The records that the clues do not tell apart make a pool, and without clues all do."""
    ours, theirs = _codes(clues) if clues else (np.zeros(rows, np.int32), np.zeros(results, np.int32))
    if theirs.max() > ours.max():
        return _guessed([], rows, results)
    firsts = arrays.first_rows(ours, int(ours.max()) + 1)
    return Sources(firsts[theirs], firsts[ours], is_guess=True)


def _codes(clues: Sequence[_Clue]) -> tuple[Array, Array]:
    """For the records and for the results, numbers that are equal where all clues are, in the order of their coming."""
    rows = len(clues[0].ours)
    codes = np.zeros(rows + len(clues[0].theirs), np.int32)
    for clue in clues:
        both = codes.astype(np.int64) << 32 | np.concatenate([clue.ours, clue.theirs])
        codes = arrays.distinct(arrays.to_arrow(both))[0]
    return codes[:rows], codes[rows:]


def _by_clues(clues: Sequence[_Clue], features: int) -> Sources | None:
    """None if there are none, or some result is like no record.

    Records that are alike in all their `features`, and are all there once, can stand for each other.
    """
    if not clues:
        return None
    ours, theirs = _codes(clues)
    had = np.bincount(ours)
    if theirs.max() >= len(had):
        return None
    ranks, counts = _native.running_totals(theirs, None, len(had))
    is_pooled = (had > 1) & ((counts != had) | (len(clues) < features)) & (counts > 0)
    by_code = np.argsort(ours, kind="stable")
    starts = arrays.offsets_of(had)
    of_results = by_code[starts[theirs] + ranks * ((had > 1) & ~is_pooled)[theirs]]
    if not is_pooled.any():
        return Sources(of_results)
    return Sources(of_results, np.where(is_pooled[ours], by_code[starts[ours]], np.arange(len(ours))))


def _tell_apart(clues: Sequence[_Clue], beside: Sequence[_Clue] = ()) -> bool:
    """Whether most records are like no other, and that is no chance."""
    if not clues:
        return False
    ours, _ = _codes([*clues, *beside])
    if 2 * np.count_nonzero(np.bincount(ours) == 1) <= len(ours):
        return False
    return len(ours) >= _ENOUGH_RECORDS or len(clues) > 1 or not _may_be_classes(clues[0].values)


def _plain_at(values: Arrow, rows: Array) -> Arrow:
    """Arrow cannot take from every type."""
    return arrays.take(values if _is_plain(values.type) else row_bytes(values), rows)


def _may_be_classes(values: Arrow) -> bool:
    if pa.types.is_integer(values.type):
        numbers = arrays.to_numpy(values.drop_null())
        counts_up = len(numbers) >= 4 and (numbers[1:] > numbers[:-1]).all()
        return bool(numbers.max(initial=0) < _MANY_CLASSES and not counts_up)
    if values.type == pa.string():
        return not pc.all(pc.match_substring_regex(values, _NO_CLASS_NAME)).as_py()
    return values.type in (pa.bool_(), pa.float32(), pa.float64())


def _never_falls(numbers: Array) -> bool:
    return bool((np.diff(numbers) >= 0).all())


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
        batch.count(UNTRACED, rows[sources.pooled])
        batch.count(POOL, rows[sources.pools[sources.pooled]])
        is_used[sources.pooled] = True
    if sources.may_repeat or (sources.is_guess and results != len(rows)):
        batch.count(UNCOUNTABLE, rows)
    batch.count(UNUSED, rows[~is_used])


def count_results(batch: WorkingBatch, rows: Array, sources: Sources) -> None:
    """Of a pool, only the balance of records that were made and that went is known."""
    if sources.is_guess:
        sources = _guessed([], len(rows), len(sources.of_results))
    pools = np.arange(len(rows)) if sources.pools is None else sources.pools
    gains = np.bincount(pools[sources.of_results], minlength=len(rows)) - np.bincount(pools, minlength=len(rows))
    for what, amounts in (("made", np.maximum(gains, 0)), ("map", np.maximum(-gains, 0))):
        if amounts.any():
            batch.count(what, rows, amounts)
