"""Gives the classes of a file's records the numbers that they have in the whole input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.batch import Batch, Damage, Reader
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.class_names import NO_CLASS, Renumbering
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.stats import meanings
from tfrebuild.native import _native


class RenumberingReader:
    """See `Reader`. Offsets stay those of the stored records."""

    def __init__(self, stored: Reader, file: InputFile) -> None:
        self._stored = stored
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stored, name)

    def __iter__(self) -> Iterator[Batch | Damage]:
        for item in self._stored:
            for renumbering in self._file.renumbered:
                item = item if isinstance(item, Damage) else self._renumbered(item, renumbering)
            yield item

    def _renumbered(self, batch: Batch, renumbering: Renumbering) -> Batch:
        features = meanings(renumbering.label)
        columns = (Column(*column) for column in _native.Scanner(features).scan(batch.data, batch.starts)[0])
        found = [pair for pair in zip(features, columns, strict=True) if pair[1].kinds == ["int64"]]
        if not found:
            return batch
        feature, column = found[0]
        old = column.values
        numbers = np.array([*renumbering.numbers, NO_CLASS]).take(old, mode="clip")
        new = np.where(old < 0, old, numbers)
        if (unnamed := (old >= 0) & (numbers == NO_CLASS)).any():
            first = int(np.argmax(unnamed))
            row = column.row_of(int(np.searchsorted(column.offsets, first, "right")) - 1)
            raise DataError(
                f"the inputs number the classes of {renumbering.label!r} differently, so they are matched by name, and "
                f"this file has no name for {old[first]}.\nAdd that class to its names.",
                batch.place(self._file, row),
            )
        added = _native.encode_columns([(feature.name, new, column.typed, column.offsets, column.steps)], len(batch))
        edited = Batch.of_frames(*_native.edit_records(batch.data, batch.starts, [(*feature, None, False)], added))
        return replace(batch, data=edited.data, starts=edited.starts, sizes=edited.sizes, crcs=edited.crcs)
