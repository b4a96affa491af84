"""Amounts such as tokens or seconds, which `resample` and `split` can count in place of records."""

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.errors import DataError
from tfrebuild.native.arrays import Array

UNIT = 1 << 16  # measures are summed as whole numbers of this part, so that no order of adding changes a sum
_MOST = 2**40


def measures_of(ledger: Ledger, rows: Array, step: str = "resample") -> Array:
    measures = np.where(ledger["has_measure"][rows], ledger["measure"][rows], 0)
    if (bad := ~((measures >= 0) & (measures <= _MOST))).any():
        raise DataError(
            f"{step}.measure is {measures[np.argmax(bad)]:g} here.\nA measure is a number from 0 to {_MOST:,}.",
            ledger.place(rows[np.argmax(bad)]),
        )
    return np.asarray(np.round(measures * UNIT), np.int64)


def plain_measure(units: int) -> int | float:
    return units // UNIT if units % UNIT == 0 else round(units / UNIT, 3)
