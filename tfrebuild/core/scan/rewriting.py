"""Ledgers through `images` and `map`: cut into pieces that hold their records, which are then rewritten.

This comes before the plan, so that the plan knows the real sizes and types, and which images do not decode.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.edits.columns import spliced
from tfrebuild.core.edits.image_features import with_images_edited
from tfrebuild.core.edits.rewrite import MapFunction, changed_features
from tfrebuild.core.edits.stats import EditStats
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.execution.blob import Blob
from tfrebuild.core.execution.elements import Element, Failure, Stage
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.formats.batch import Batch, Damage
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.scan.ledger import DROPPED, Ledger
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.stats import FeatureId, take_schema
from tfrebuild.native import _native, arrays


@dataclass(frozen=True)
class EditedTypes(Element):
    """Of the records as `images` and `map` get them."""

    fields: Fields


def cut(ledger: Ledger, replaced: tuple[FeatureId, ...], pieces: int, progress: Progress) -> Iterator[Ledger]:
    """First the ledger with only its counts and its unused rows, then at least so many pieces with the rest."""
    rows = ledger.rows_in()
    rows = rows[:0] if ledger.failure else rows[ledger.copies_of(rows) > 0]
    numbers = ledger.split_numbers()
    numbers[rows] = DROPPED
    yield ledger.changed("computed", split=numbers)
    columns = {name: ledger[name] for name in ledger.columns}
    most, part = math.ceil(len(rows) / pieces), 0
    for number, batch, at, own in ledger.read_again(rows):
        unit = replace(ledger.unit, ranges=(Range(number),), files={number: ledger.unit.files[number]})
        for first in range(0, len(own), most):
            progress.check((Stage.EDIT, unit.number))
            chosen, part = rows[at][first : first + most], part + 1
            taken = {
                name: arrays.take(column, chosen) for name, column in columns.items() if not name.endswith("_values")
            }
            for name in [name for name in taken if f"{name}_values" in columns]:
                used, codes = np.unique(taken[name], return_inverse=True)
                taken[name], taken[f"{name}_values"] = (
                    codes.astype(np.int32),
                    arrays.take(columns[f"{name}_values"], used),
                )
            records = batch.select(own[first : first + most])
            if "computed" in taken:
                offsets, data = arrays.strings_of(taken.pop("computed"))
                records = spliced(records, replaced, (data, offsets[:-1].astype(np.int64)))
            piece = Ledger(unit, None, ledger.splits, len(chosen), part=part, first_record=ledger.first_record)
            yield _holding(piece.changed(**taken, stored_offset=taken["offset"]), records.compacted())


def _holding(ledger: Ledger, batch: Batch) -> Ledger:
    return replace(ledger, frames=Blob.of(batch.data)).changed(offset=batch.starts, size=batch.sizes, crc=batch.crcs)


@dataclass(frozen=True)
class Rewriter:
    images: dict[str, ImageEdit]
    function: MapFunction | None
    skips_damage: bool

    @property
    def holds_gil(self) -> bool:
        return self.function is not None

    def __call__(self, piece: Ledger, progress: Progress, types: list[EditedTypes]) -> Ledger:
        """Without `types` there is a fault, which the plan reports."""
        if not piece.frames or not types:
            return piece
        progress.check((Stage.EDIT, piece.unit.number, piece.part))
        try:
            return self._rewritten(piece, types[0].fields, progress)
        except DataError as error:
            return replace(piece, failure=Failure(error, (Stage.EDIT, piece.unit.number, piece.part)))

    def _rewritten(self, piece: Ledger, fields: Fields, progress: Progress) -> Ledger:
        number, edited = piece.unit.ranges[0].file, EditStats()
        batch, rows, undecoded = next(piece.batches(piece.unit.ranges[0])), np.arange(piece.rows), set()

        def on_damage(row: int, cause: str) -> None:
            place = piece.place(row)
            damage = Damage(place.path, place.record, int(piece["stored_offset"][row]), None, cause, 1, True)
            if not self.skips_damage:
                raise damage.error()
            if row not in undecoded:
                undecoded.add(row)
                edited.undecoded.append((number, replace(damage, end=damage.offset + int(piece["size"][row]))))

        try:
            if self.images:
                batch = with_images_edited(batch, self.images, fields, on_damage, progress.check, edited.warnings.add)
                rows = np.delete(rows, sorted(undecoded))
                batch = batch.select(rows)
            if self.function:
                before, (batch, columns) = batch, self.function.apply(batch, fields)
                edited.changed_by_map = changed_features(before, batch, fields)
                edited.note_kinds(columns, number, lambda row: piece.place(rows[row]))
        except RowError as error:
            raise error.located(lambda row: piece.place(rows[row])) from None
        except _native.LimitError as error:
            raise DataError(f"after its edits, {error}.\nDrop a large feature.", piece.place(0)) from None
        batch, scanner = batch.compacted(), _native.Scanner([], profile=True, widening=True)
        scanner.scan(batch.data, batch.starts, piece.place(0).record)
        edited.rewritten = take_schema(scanner, number, len(batch))
        progress.count("records_edited", piece.rows)
        kept = {name: arrays.take(piece[name], rows) for name in piece.columns if not name.endswith("_values")}
        piece = replace(piece.changed(**kept), rows=len(rows), dropped=Counter(damaged=len(undecoded)))
        return replace(_holding(piece, batch), scan_stats=Blob.pickled(ScanStats(edited=edited)))
