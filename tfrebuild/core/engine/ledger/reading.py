"""Reads a ledger's records again, from the input or from parts, and checks that they are what the ledger saw."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.edits.columns import overlaid, spliced
from tfrebuild.core.engine.ledger.ledger import PART_COLUMNS, Ledger
from tfrebuild.core.errors import DamageError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile, Range, changed
from tfrebuild.core.formats.format import Rows
from tfrebuild.core.inputs.source import ReadOptions
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage

_BATCH_BYTES = 8 << 20


def stored_batches(ledger: Ledger, rows: Array, reuse: bool = False) -> Iterator[tuple[Batch, slice, Array]]:
    """The batches that hold these ascending rows, each with its share of `rows` and their rows in the batch.

    With `reuse`, a batch is valid only until the next is asked for.
    """
    if not len(rows):
        return
    if ledger.held is not None:
        yield ledger.held, slice(0, len(rows)), ledger["row"][rows]
    elif ledger.parts:
        places = [ledger[name][rows] for name in PART_COLUMNS]
        if ledger.has_passengers:
            for number, at in arrays.runs(places[0]):
                part = ledger.parts[number]
                yield from _matched(_with_passengers(ledger.read_options.storage, part), part, places, at)
        else:
            yield from _in_parts(ledger.read_options.storage, ledger.parts, places, reuse)
    elif ledger.frames:
        offsets = ledger["offset"]
        yield Batch(ledger.frames.get(), offsets, ledger["size"], ledger["crc"], offsets), slice(0, len(rows)), rows
    else:
        places = [ledger[name][rows] for name in ("file", "offset", "size", "crc")]
        spans = {span.file: span for span in ledger.unit.ranges}
        for number, at in arrays.runs(places[0]):
            ledger.unit.files[number].require_unchanged(ledger.read_options.storage)
            yield from batches_at(ledger.read_options, ledger.unit.files[number], spans[number], places, at, reuse)


def _in_parts(
    storage: Storage, parts: Sequence[InputFile], places: list[Array], reuse: bool
) -> Iterator[tuple[Batch, slice, Array]]:
    for number, at in arrays.runs(places[0]):
        yield from batches_at(ReadOptions(storage, Conversion()), parts[number], Range(number), places, at, reuse)


def _with_passengers(storage: Storage, part: InputFile) -> Iterator[Batch]:
    """The records' offsets are those that they would have in a part of their own."""
    offset = 0
    for stored in ReadOptions(storage, Conversion()).batches(part, Range(0, 0, part.size), reuse=False):
        for batch in stored.inner_batches():
            yield replace(batch, offsets=batch.starts + offset)
            offset += len(batch.data)


def batches_at(
    options: ReadOptions, file: InputFile, span: Range, places: list[Array], share: slice, reuse: bool
) -> Iterator[tuple[Batch, slice, Array]]:
    """Like `stored_batches`, for the `share` of the places that are in this file."""
    first, last = places[1][[share.start, share.stop - 1]].tolist()
    if file.to_read.is_plain:  # then an offset is where a frame starts, and nothing before it need be read
        span = Range(span.file, first, last + 1)
    elif file.contents:
        span = Range(span.file, *file.contents.holding(first, last))
    # The scan has not read any passengers, so damage in those is no sign of a change.
    return _matched(options.batches(file, span, reuse), file, places, share, not options.conversion.passengers)


def _matched(
    batches: Iterator[Batch], file: InputFile, places: list[Array], share: slice, was_intact: bool = True
) -> Iterator[tuple[Batch, slice, Array]]:
    (_, offsets, sizes, crcs) = places
    done = share.start
    end = share.stop
    with suppress(DamageError) if was_intact else nullcontext():
        for batch in batches:
            at = slice(done, done + int(np.searchsorted(offsets[done:end], batch.offsets[-1], "right")))
            rows = np.searchsorted(batch.offsets, offsets[at])
            if not (np.array_equal(batch.crcs[rows], crcs[at]) and np.array_equal(batch.sizes[rows], sizes[at])):
                break
            if len(rows):
                yield batch, at, rows
            if (done := at.stop) == end:
                return
    raise changed(file.path)


def stored_rows(ledger: Ledger, rows: Array, stored: Rows) -> Iterator[tuple[Arrow, slice, Array]]:
    """Like `stored_batches`, where rows move as Arrow."""
    offsets = ledger["offset"][rows]
    spans = {span.file: span for span in ledger.unit.ranges}
    for number, share in arrays.runs(ledger["file"][rows]):
        file = ledger.unit.files[number]
        for array, at, array_rows in rows_at(ledger.read_options.storage, file, spans[number], offsets[share], stored):
            yield array, slice(share.start + at.start, share.start + at.stop), array_rows


def rows_at(
    storage: Storage, file: InputFile, span: Range, wanted: Array, stored: Rows
) -> Iterator[tuple[Arrow, slice, Array]]:
    """The arrays that hold the rows at these ascending offsets, each with its share of them and their rows in it."""
    file.require_unchanged(storage)
    done = 0
    for offsets, array in stored.read(storage, file, span, wanted):
        at = slice(done, int(np.searchsorted(wanted, offsets[-1], "right")))
        done = at.stop
        if at.stop > at.start:
            yield array, at, np.searchsorted(offsets, wanted[at])
        if done == len(wanted):
            return
    raise changed(file.path)


class ComputedFeatures:
    """The features that steps gave to these rows: from the ledger, from parts, or from both."""

    def __init__(self, ledger: Ledger, rows: Array) -> None:
        self._ledger = ledger
        self._small = Batch.of_binary(ledger["computed"]).select(rows) if "computed" in ledger else None
        self._places = [ledger[f"computed_{name}"][rows] for name in PART_COLUMNS] if ledger.computed_parts else []
        self.sizes: Array = np.zeros(len(rows), np.int64)
        for sizes in ([] if self._small is None else [self._small.sizes]) + self._places[2:3]:
            self.sizes += sizes

    def batch(self, at: slice) -> Batch | None:
        ledger = self._ledger
        small = None if self._small is None else self._small.select(at)
        if not self._places:
            return small
        read = _in_parts(ledger.read_options.storage, ledger.computed_parts, [each[at] for each in self._places], False)
        bulky = Batch.joined([batch.select(batch_rows) for batch, _, batch_rows in read])
        return bulky if small is None else overlaid(bulky, ledger.recomputed, small)


def current_batches(ledger: Ledger, rows: Array, only_computed: bool = False) -> Iterator[tuple[Batch, slice]]:
    """These records as the steps so far left them, each batch with its share of `rows`."""
    computed = ComputedFeatures(ledger, rows)
    if only_computed:
        for at in arrays.slices(computed.sizes, _BATCH_BYTES):
            features = computed.batch(at)
            assert features is not None
            yield features, at
        return
    for batch, share, batch_rows in stored_batches(ledger, rows):
        for at in arrays.slices(computed.sizes[share] + batch.sizes[batch_rows], _BATCH_BYTES):
            stored = batch.select(batch_rows[at])
            at = slice(share.start + at.start, share.start + at.stop)
            yield spliced(stored, ledger.replaced, computed.batch(at)) if ledger.replaced else stored, at
