"""A histogram for each feature, with several splits or datasets side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.checks.drift import Table, value_table
from tfrebuild.core.report.phrases import byte_size, printable, shortened
from tfrebuild.core.scan.distribution import Distribution
from tfrebuild.native.arrays import Array

MOST_HISTOGRAMS = 60
_ROWS = 8
_COLUMNS = 16
_TAIL = 0.005  # of the values at either end, which join the outer columns if they would squeeze the rest


@dataclass(frozen=True)
class FeatureChart:
    name: str
    note: str
    bins: list[tuple[str, list[float]]]  # a label, and each series' share of its values in per cent
    axis: tuple[str, str] | None  # with an axis the bins are columns, and otherwise rows
    missing: list[float]  # per cent of each series' records
    nans: int

    @property
    def scale(self) -> float:
        return 100 / (max((max(shares) for _, shares in self.bins), default=0) or 1)


def feature_chart(
    name: str, each: Sequence[Distribution], records: Sequence[int], class_names: Sequence[str] = ()
) -> FeatureChart | None:
    """None for ids, and for a feature without values."""
    mixed = any(own.strings.total for own in each) and any(own.numbers.total for own in each)
    table = None if mixed else value_table(name, each)
    if table is None or not table.bins.total:
        return None
    if not table.ordered and table.bins.lost_bits:
        return None
    axis = None
    if not table.ordered:
        names = {key: text for own in each for key, text in own.names.items()}
        texts = [names[key].decode(errors="backslashreplace") or '""' for key in table.bins.keys.tolist()]
        labels, counts = _commonest(texts, table)
    elif len(table.bins.keys) <= _ROWS or (class_names and not table.bins.lost_bits):
        texts = [_named(number, table, class_names) for number in table.bins.numbers()]
        labels, counts = (texts, table.counts) if len(texts) <= _ROWS else _commonest(texts, table)
    else:
        labels, counts, axis = _ranges(table)
    shares = 100 * counts / np.maximum(1, counts.sum(axis=1))[:, None]
    return FeatureChart(
        printable(name),
        "sizes" if table.of == "sizes" else "values in lists" * any(own.values > own.records for own in each),
        [(shortened(printable(label), 32), own) for label, own in zip(labels, shares.T.round(1).tolist(), strict=True)],
        axis,
        [round(100 * (1 - own.records / max(1, count)), 1) for own, count in zip(each, records, strict=True)],
        sum(own.nans for own in each),
    )


def _named(number: float, table: Table, class_names: Sequence[str]) -> str:
    named = table.of == "values" and number.is_integer() and 0 <= number < len(class_names)
    return f"{number:.0f} {class_names[int(number)]}" if named else _shown(number, table, 7)


def _shown(number: float, table: Table, digits: int = 5) -> str:
    if table.of == "sizes" and number >= 1000:
        return byte_size(number)
    text = f"{number:,.0f}" if 1e4 <= abs(number) < 1e13 else f"{number:.{digits}g}"
    return text + " B" * (table.of == "sizes")


def _commonest(labels: list[str], table: Table) -> tuple[list[str], Array]:
    order = sorted(range(len(labels)), key=lambda at: (-table.bins.counts[at], labels[at]))
    if len(order) <= _ROWS:
        return [labels[at] for at in order], table.counts[:, order]
    shown, rest = order[: _ROWS - 1], order[_ROWS - 1 :]
    counts = np.column_stack([table.counts[:, shown], table.counts[:, rest].sum(axis=1)])
    return [*(labels[at] for at in shown), f"({len(rest):,} more)"], counts


def _ranges(table: Table) -> tuple[list[str], Array, tuple[str, str]]:
    numbers = table.bins.numbers()
    finite = numbers[np.isfinite(numbers)]
    low, high = finite[0], finite[-1]
    inner = numbers[np.searchsorted(np.cumsum(table.bins.counts), np.array([_TAIL, 1 - _TAIL]) * table.bins.total)]
    if np.isfinite(inner).all() and 0 < inner[1] - inner[0] < (high - low) / 2:
        low, high = inner
    # Whole numbers get whole widths, or some columns would hold one more of them than others.
    whole = bool((finite == np.floor(finite)).all())
    width = np.ceil((high - low + 1) / _COLUMNS) if whole else (high - low) / _COLUMNS
    columns = min(_COLUMNS, int((high - low) // width) + 1) if whole else _COLUMNS
    at = np.clip(np.floor((numbers - low) / width), 0, columns - 1).astype(int)
    counts = np.array([np.bincount(at, own, columns) for own in table.counts])
    starts = low + width * np.arange(columns)
    labels = [" to ".join(dict.fromkeys(_shown(x, table) for x in (s, s + width - whole))) for s in starts]
    axis = ("≤ " * bool(numbers[0] < low) + _shown(low, table), "≥ " * bool(numbers[-1] > high) + _shown(high, table))
    return labels, counts, axis
