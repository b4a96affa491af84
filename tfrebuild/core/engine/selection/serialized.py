"""Records that come from no file. A digest of its content gives each its place, so that a seed repeats."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfrebuild.core.engine.edits.columns import finished
from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.ledger.ledger import DROPPED, CountOf, Ledger
from tfrebuild.core.engine.ledger.reading import current_batches
from tfrebuild.core.engine.selection.seeds import step_seed
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile, Range
from tfrebuild.core.inputs.manifest import DROP_REASONS
from tfrebuild.core.inputs.source import ReadOptions, Unit
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.resolve import Resolved
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_LEDGER_BYTES = 32 << 20
_COPIES_AT_ONCE = 1 << 16
EARLIER_STEPS = -2  # as a step's number: those that came before a transform of the user's own
NO_FILE = InputFile("the input", 0, 0)
Origin: TypeAlias = int  # stands for a file's path, split and source, which rules can read


def _origin(file: InputFile) -> Origin:
    return step_seed(0, file.path, file.split, file.source or "") >> 2


def ledger_of(batch: Batch, origin: InputFile, storage: Storage, number: int = 0) -> Ledger:
    """Of records that lie back to back in the batch. Its range is empty, because there is no file to read."""
    unit = Unit(number, (Range(0, 0, 0),), {0: origin})
    places = np.arange(len(batch))
    ledger = Ledger(unit, ReadOptions(storage, Conversion()), (origin.split,), len(batch), frames=Blob.of(batch.data))
    files = np.zeros(len(batch), np.uint32)
    return ledger.changed(file=files, record=places, offset=batch.starts, size=batch.sizes, crc=batch.crcs)


def kept_batches(ledger: Ledger, finishing: Resolved) -> Iterator[tuple[InputFile, Batch]]:
    """The ledger's records as they would be written, each as often as it has copies."""
    rows = ledger.rows_in()
    copies = ledger.copies_of(rows)
    files = ledger["file"][rows] if len(rows) else rows
    for batch, at in current_batches(ledger, rows):
        weights = written_weights(ledger)[rows[at]] if finishing.weight_name else None
        batch = finished(batch, finishing, weights)
        for number in np.unique(files[at]).tolist():
            file_rows = np.flatnonzero(files[at] == number)
            ends = np.cumsum(copies[at][file_rows])
            at_once = max(1, min(_COPIES_AT_ONCE, _LEDGER_BYTES // int(batch.sizes.max())))
            for first in range(0, int(ends[-1]), at_once):
                slots = np.arange(first, min(ends[-1], first + at_once))
                yield ledger.unit.files[number], batch.select(file_rows[np.searchsorted(ends, slots, "right")])


def written_weights(ledger: Ledger) -> Array:
    return np.asarray(ledger["written_weight"]) if "written_weight" in ledger else np.ones(ledger.rows, np.float32)


def _with_counts(ledger: Ledger, counted: Iterable[Ledger]) -> Ledger:
    """What was dropped earlier still counts as read."""
    counts: Counter[CountOf] = Counter()
    warnings: set[str] = set()
    for other in counted:
        counts[CountOf(EARLIER_STEPS, "damaged")] += other.merged_stats().damaged
        for (_, what, _), count in other.counts.items():
            if what in DROP_REASONS:
                counts[CountOf(EARLIER_STEPS, what)] += count
        warnings.update(other.warnings)
    return replace(ledger, counts=+counts, warnings=tuple(sorted(warnings)))


def detached(ledger: Ledger, finishing: Resolved) -> Iterator[Ledger]:
    """Ledgers that hold the same records themselves, with copies written out, and nothing that was decided."""
    counted = [ledger]
    storage = ledger.read_options.storage
    for file, batch in kept_batches(ledger, finishing):
        yield _with_counts(ledger_of(batch.compacted(), replace(file, split=ledger.splits[0]), storage), counted)
        counted = []
    if counted:
        yield _with_counts(ledger_of(Batch.of_payloads([]), replace(NO_FILE, split=ledger.splits[0]), storage), counted)


def one_split_each(ledger: Ledger) -> Iterator[Ledger]:
    """The first of them keeps what is counted once."""
    numbers = ledger.split_numbers()
    for at, number in enumerate(np.unique(numbers[numbers != DROPPED]).tolist() or [0]):
        split_ledger = ledger.changed(split=np.where(numbers == number, 0, DROPPED).astype(np.int16))
        split_ledger = replace(split_ledger, splits=(ledger.splits[number],))
        yield replace(split_ledger, stats=(), counts=Counter(), warnings=()) if at else split_ledger


def size_by_origin(ledger: Ledger) -> tuple[Origin, int]:
    return _origin(ledger.unit.files[0]), ledger.frames.size if ledger.frames else 0


def _frames(ledger: Ledger) -> Arrow:
    assert ledger.frames is not None
    return arrays.to_binary((arrays.offsets_of(ledger["size"]), ledger.frames.get()))


def _holding(frames: Arrow, like: Ledger, number: int = 0) -> Ledger:
    return ledger_of(Batch.of_binary(frames), like.unit.files[0], like.read_options.storage, number)


def by_digest(ledger: Ledger, sizes: dict[Origin, int]) -> Iterator[tuple[int, Ledger]]:
    """Cuts a detached ledger into pieces, each keyed by the unit that it belongs to."""
    frames = _frames(ledger)
    origin = _origin(ledger.unit.files[0])
    counted = [ledger]
    units = max(1, math.ceil(sizes[origin] / _LEDGER_BYTES))
    order, groups = arrays.group_rows((_native.hash_strings(arrays.strings_of(frames), 0) % units).astype(np.int64))
    for unit, at in groups or [(0, slice(0))]:
        yield origin + unit, _with_counts(_holding(arrays.take(frames, order[at]), ledger), counted)
        counted = []


def in_digest_order(unit: int, pieces: list[Ledger]) -> Ledger:
    frames = arrays.concatenate(list(map(_frames, pieces)))
    digests = arrays.rows_as_binary(_native.digest_strings(arrays.strings_of(frames)).reshape(-1, 16))
    return _with_counts(_holding(arrays.take(frames, arrays.sort_order(digests)), pieces[0], unit), pieces)
