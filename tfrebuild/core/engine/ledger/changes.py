"""Changes to a ledger that keep several of its columns in step."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tfrebuild.core.engine.edits.columns import encoded, overlaid
from tfrebuild.core.engine.edits.stats import EditStats
from tfrebuild.core.engine.ledger.ledger import DROPPED, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.records.carrying import packed
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import FeatureId, take_schema
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


def with_computed(ledger: Ledger, rows: Array, features: Batch, replaced: Collection[FeatureId]) -> Ledger:
    """The rows get these small computed features, in place of the `replaced` ones."""
    if "computed" in ledger:
        features = overlaid(Batch.of_binary(ledger["computed"]).select(rows), replaced, features)
    frames = arrays.concatenate([features.frames(), Batch.of_payloads([b""]).frames()])
    indexes = np.full(ledger.rows, len(rows))  # the other rows get an empty record, which takes the least room
    indexes[rows] = np.arange(len(rows))
    return replace(
        ledger.changed(computed=arrays.take(frames, indexes)),
        replaced=tuple(sorted({*ledger.replaced, *replaced})),
        recomputed=tuple(sorted({*ledger.recomputed, *replaced})),
    )


def with_features(ledger: Ledger, step: int, rows: Array, columns: Mapping[FeatureId, Column]) -> Ledger:
    """For a step that works its features out on the ledger. `step` is its id, and float64 values are carried."""
    stored = {f: packed(column, "float64" if column.is_float64 else None) for f, column in sorted(columns.items())}
    features = encoded(stored, len(rows))
    scanner = _native.Scanner([], profile=True, widening=True)
    scanner.scan(features.data, features.starts)
    stats = ScanStats(steps={step: EditStats(take_schema(scanner, 0, len(rows)))})
    replaced = [FeatureId(feature.name, sequence) for feature in columns for sequence in (False, True)]
    return with_computed(ledger, rows, features, replaced).with_stats(stats)


def repeated(ledger: Ledger, times: Array) -> Ledger:
    """Each row this many times in a row, at least once. Every repeat is a piece with an identity of its own."""
    if (times == 1).all():
        return ledger
    rows = np.repeat(np.arange(ledger.rows), times)
    numbers = (np.arange(len(rows)) - arrays.offsets_of(times)[rows]).astype(np.uint64)
    ledger = ledger.taken(rows)
    pieces = np.where(numbers > 0, _native.mix(_native.mix(ledger.pieces()) + numbers), ledger.pieces())
    firsts = {name: ledger[name] & (numbers == 0) for name in ledger.columns if name.endswith("_first")}
    ended = {
        name: np.where(numbers > 0, np.minimum(ledger[name], 0), ledger[name])
        for name in ledger.columns
        if name.endswith("_copies")
    }
    return ledger.changed(piece=pieces, **firsts, **ended)


def with_copies_apart(ledger: Ledger) -> Ledger:
    """A row for each copy, for a step that decides about each."""
    if "copies" not in ledger:
        return ledger
    return repeated(ledger.changed("copies"), np.where(ledger.split_numbers() == DROPPED, 1, ledger["copies"]))


def with_copies_together(ledger: Ledger) -> Ledger:
    """One row again for the copies that are still alike, so that a function is called once for them all."""
    rows = ledger.rows_in()
    if "piece" not in ledger or len(rows) < 2:
        return ledger
    alike = np.ones(len(rows) - 1, bool)
    for name in {
        "file",
        "part",
        "offset",
        "split",
        "computed_offset",
        "computed_part",
        "written_weight",
    } & ledger.columns.keys():
        alike &= np.diff(ledger[name][rows]) == 0
    if alike.any() and "computed" in ledger:
        alike &= np.diff(arrays.distinct(ledger["computed"])[0][rows]) == 0
    if not alike.any():
        return ledger
    firsts = np.flatnonzero(np.append(True, ~alike))
    copies = np.ones(ledger.rows, np.int32)
    copies[rows[firsts]] = np.add.reduceat(ledger.copies_of(rows), firsts)
    return ledger.changed(copies=copies).hiding(rows[1:][alike])
