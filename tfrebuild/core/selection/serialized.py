"""Records that come from no file. A digest of its content gives each its place, so that a seed repeats."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.seeds import step_seed
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Arrow

_LEDGER_BYTES = 32 << 20
_COPIES_AT_ONCE = 1 << 16
NO_FILE = InputFile("the input", 0, 0)
Origin: TypeAlias = int  # stands for a file's path, split and source, which rules can read


def _origin(file: InputFile) -> Origin:
    return step_seed(0, file.path, file.split, file.source or "") >> 2


def kept_batches(ledger: Ledger) -> Iterator[tuple[InputFile, Batch]]:
    """The ledger's records, each as often as it has copies."""
    rows = ledger.rows_in()
    copies = ledger.copies_of(rows)
    for number, batch, at, own in ledger.read_again(rows):
        ends = np.cumsum(copies[at])
        at_once = max(1, min(_COPIES_AT_ONCE, _LEDGER_BYTES // int(batch.sizes.max())))
        for first in range(0, int(ends[-1]), at_once):
            slots = np.arange(first, min(ends[-1], first + at_once))
            yield ledger.unit.files[number], batch.select(own[np.searchsorted(ends, slots, "right")])


def _ledger_of(frames: Arrow, origin: InputFile, number: int = 0) -> Ledger:
    offsets, data = arrays.strings_of(frames)
    batch = Batch.of_frames(data[offsets[0] : offsets[-1]], (offsets[:-1] - offsets[0]).astype(np.int64))
    return Ledger.of_batch(batch, origin, number)


def _with_counts(ledger: Ledger, counted: Iterable[Ledger]) -> Ledger:
    """What was dropped earlier still counts as read."""
    dropped: Counter[str] = Counter()
    warnings: set[str] = set()
    for other in counted:
        dropped.update(other.dropped)
        warnings.update(other.warnings)
    return replace(
        ledger, dropped=dropped, dropped_unscanned=dropped.total(), reported=dropped, warnings=tuple(sorted(warnings))
    )


def detached(ledger: Ledger) -> Iterator[Ledger]:
    """Ledgers that hold the same records themselves, with copies written out, and nothing that was decided."""
    if (
        ledger.frames
        and not ledger.scan_stats
        and not ledger.part
        and ledger.columns.keys().isdisjoint(("split", "copies"))
    ):
        yield ledger
        return
    rows = ledger.rows_in()
    lost = Counter(damaged=ledger.scan_stats.get().damaged if ledger.scan_stats else 0)
    counted = [
        replace(ledger, dropped=ledger.dropped + lost + Counter(resample=int((ledger.copies_of(rows) == 0).sum())))
    ]
    for file, batch in kept_batches(ledger):
        yield _with_counts(_ledger_of(batch.frames(), replace(file, split=ledger.splits[0])), counted)
        counted = []
    if counted:
        yield _with_counts(Ledger.of_batch(Batch.of_payloads([]), replace(NO_FILE, split=ledger.splits[0])), counted)


def size_by_origin(ledger: Ledger) -> tuple[Origin, int]:
    return _origin(ledger.unit.files[0]), ledger.frames.size if ledger.frames else 0


def by_digest(ledger: Ledger, sizes: dict[Origin, int]) -> Iterator[tuple[int, Ledger]]:
    """Cuts a detached ledger into pieces, each keyed by the unit that it belongs to."""
    file = ledger.unit.files[0]
    frames, origin, counted = next(ledger.batches(ledger.unit.ranges[0])).frames(), _origin(file), [ledger]
    units = max(1, math.ceil(sizes[origin] / _LEDGER_BYTES))
    order, groups = arrays.group_rows((_native.hash_strings(arrays.strings_of(frames), 0) % units).astype(np.int64))
    for unit, at in groups or [(0, slice(0))]:
        yield origin + unit, _with_counts(_ledger_of(arrays.take(frames, order[at]), file), counted)
        counted = []


def in_digest_order(unit: int, pieces: list[Ledger]) -> Ledger:
    frames = arrays.concatenate([next(piece.batches(piece.unit.ranges[0])).frames() for piece in pieces])
    digests = arrays.rows_as_binary(_native.digest_strings(arrays.strings_of(frames)).reshape(-1, 16))
    return _with_counts(
        _ledger_of(arrays.take(frames, arrays.sort_order(digests)), pieces[0].unit.files[0], unit), pieces
    )
