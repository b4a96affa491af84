"""Reads an opened dataset through, and applies its filter."""

import warnings
from collections.abc import Iterator

import numpy as np

from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.expressions.rules.unknown import unknown_warning
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.records.columns import most_rows
from tfrebuild.loaders.opened import Opened
from tfrebuild.loaders.values import Held, held_rows
from tfrebuild.native.arrays import Array


def passing_rows(opened: Opened) -> Iterator[tuple[int, Batch, Array]]:
    """Each batch, between its file's number and the rows that pass. It is valid until the next is asked for."""
    warned = False
    for number, file in enumerate(opened.source.dataset.files):
        for batch in opened.source.batches(Range(number)):
            rows = np.arange(len(batch))
            if opened.rules.filter:
                view = View.decode(batch, file, opened.rules.shapes)
                try:
                    passes, known = opened.rules.filter.verdicts(view, rows)
                except RowError as error:
                    raise DataError(error.message, batch.place(file, error.row)) from None
                rows = rows[passes & known]
                if not known.all() and not warned:
                    missing = opened.typed.fields.sometimes_missing()
                    warned = True
                    warnings.warn(unknown_warning(opened.rules.filter, missing), stacklevel=4)
            yield number, batch, rows
        # A file that was cut between two records since it was counted reads like a whole one.
        file.require_unchanged(opened.source.storage)


def passing_records(opened: Opened) -> Iterator[Held]:
    """In pieces that can be decoded at once. Each is valid until the next is asked for."""
    at_once = most_rows(len(opened.wanted))
    for number, batch, rows in passing_rows(opened):
        for first in range(0, len(rows), at_once):
            yield held_rows(opened.columns, batch, rows[first : first + at_once], opened.source.dataset.files[number])
