"""A histogram for each feature, with several splits or datasets side by side."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.distribution import Distribution
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.errors import shortened
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inspection.checks.drift import value_table
from tfrebuild.core.inspection.checks.identifiers import is_id_like
from tfrebuild.core.inspection.checks.value_groups import Table
from tfrebuild.core.inspection.report.phrases import byte_size, printable
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.native.arrays import Array

MOST_HISTOGRAMS = 100
MOST_SPLITS = 6
_NAMED_AS_TARGET = re.compile(r"label|class|target", re.IGNORECASE)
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


@dataclass(frozen=True)
class SplitCharts:
    records: dict[str, int]  # that were looked at, in each split
    charts: list[FeatureChart]
    ids: list[str]  # which get none


def with_histograms(
    request: ProfileRequest, dataset: Dataset, features: Mapping[str, FeatureId], keys: Container[str]
) -> ProfileRequest:
    """Asks for the first splits' distributions: of the features that are `keys`, likely targets, and then others."""
    ranked = sorted(features, key=lambda label: (label not in keys, not _NAMED_AS_TARGET.search(label), label))
    chosen = tuple(features[label] for label in ranked[:MOST_HISTOGRAMS])
    kept = frozenset(chosen) if len(chosen) == MOST_HISTOGRAMS else None  # else later records may bring more
    return replace(request, charted_splits=tuple(dataset.splits[:MOST_SPLITS]), likely=chosen, kept=kept)


def split_charts(request: ProfileRequest, dataset: Dataset, scan_stats: ScanStats) -> SplitCharts:
    counted: Counter[str] = Counter()
    for number, count in scan_stats.file_records.items():
        counted[dataset.files[number].split] += count
    records = {split: counted[split] for split in request.charted_splits if counted[split]}
    found = scan_stats.profile.by_split
    charts = []
    ids = []
    seen = {feature for _, feature in found} & scan_stats.schema.features.keys()
    for feature in [each for each in dict.fromkeys([*request.likely, *sorted(seen)]) if each in seen]:
        label = scan_stats.schema.label(feature)
        each = [found.get((split, feature), Distribution()) for split in records]
        if any(is_id_like(label, distribution) for distribution in each if distribution.values):
            ids.append(label)
        elif chart := feature_chart(label, each, list(records.values()), scan_stats.schema.features[feature].names):
            charts.append(chart)
        if len(charts) == MOST_HISTOGRAMS:
            break
    return SplitCharts(records, charts, ids)


def feature_chart(
    name: str, each: Sequence[Distribution], records: Sequence[int], class_names: Sequence[str] = ()
) -> FeatureChart | None:
    """None for a feature without values, or with too many strings to name."""
    mixed = any(split.strings.total for split in each) and any(split.numbers.total for split in each)
    table = None if mixed else value_table(each)
    if table is None or not table.bins.total:
        return None
    if not table.ordered and table.bins.lost_bits:
        return None
    axis = None
    if not table.ordered:
        names = {key: text for split in each for key, text in split.names.items()}
        texts = [names[key].decode(errors="backslashreplace") or '""' for key in table.bins.keys.tolist()]
        labels, counts = _commonest(texts, table)
    elif len(table.bins.keys) <= _ROWS or (class_names and not table.bins.lost_bits):
        texts = [_named(number, table, class_names) for number in table.bins.numbers()]
        labels, counts = (texts, table.counts) if len(texts) <= _ROWS else _commonest(texts, table)
    else:
        labels, counts, axis = _ranges(table)
    shares = 100 * counts / np.maximum(1, counts.sum(axis=1))[:, None]
    in_lists = "in lists" if any(split.values > split.records for split in each) else ""
    return FeatureChart(
        printable(name),
        "sizes" if table.of == "sizes" else in_lists,
        [
            (shortened(printable(label), 32), percents)
            for label, percents in zip(labels, shares.T.round(1).tolist(), strict=True)
        ],
        axis,
        [round(100 * (1 - split.records / max(1, count)), 1) for split, count in zip(each, records, strict=True)],
        sum(split.nans for split in each),
    )


def _named(number: float, table: Table, class_names: Sequence[str]) -> str:
    named = table.of == "values" and number.is_integer() and 0 <= number < len(class_names)
    return " ".join(dict.fromkeys([_shown(number, table, 7), *([class_names[int(number)]] if named else [])]))


def _shown(number: float, table: Table, digits: int = 5) -> str:
    if table.of == "sizes" and number >= 1000:
        return byte_size(number)
    text = f"{number:,.0f}" if 1e4 <= abs(number) < 1e13 else f"{number:.{digits}g}"
    return f"{text} B" if table.of == "sizes" else text


def _commonest(labels: list[str], table: Table) -> tuple[list[str], Array]:
    order = sorted(range(len(labels)), key=lambda at: (-table.bins.counts[at], labels[at]))
    if len(order) <= _ROWS:
        return [labels[at] for at in order], table.counts[:, order]
    shown = order[: _ROWS - 1]
    rest = order[_ROWS - 1 :]
    counts = np.column_stack([table.counts[:, shown], table.counts[:, rest].sum(axis=1)])
    return [*(labels[at] for at in shown), f"({len(rest):,} more)"], counts


def _ranges(table: Table) -> tuple[list[str], Array, tuple[str, str]]:
    numbers = table.bins.numbers()
    finite = numbers[np.isfinite(numbers)]
    low = finite[0]
    high = finite[-1]
    inner = numbers[np.searchsorted(np.cumsum(table.bins.counts), np.array([_TAIL, 1 - _TAIL]) * table.bins.total)]
    if np.isfinite(inner).all() and 0 < inner[1] - inner[0] < (high - low) / 2:
        low, high = inner
    # Whole numbers get whole widths, or some columns would hold one more of them than others.
    whole = bool((finite == np.floor(finite)).all())
    width = np.ceil((high - low + 1) / _COLUMNS) if whole else (high - low) / _COLUMNS
    columns = min(_COLUMNS, int((high - low) // width) + 1) if whole else _COLUMNS
    at = np.clip(np.floor((numbers - low) / width), 0, columns - 1).astype(int)
    counts = np.array([np.bincount(at, weights, columns) for weights in table.counts])
    starts = low + width * np.arange(columns)
    labels = [" to ".join(dict.fromkeys(_shown(x, table) for x in (s, s + width - whole))) for s in starts]
    below = "≤ " if numbers[0] < low else ""
    above = "≥ " if numbers[-1] > high else ""
    axis = (below + _shown(low, table), above + _shown(high, table))
    return labels, counts, axis
