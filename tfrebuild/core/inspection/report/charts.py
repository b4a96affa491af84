"""The geometry of the page's charts: a bar for each of a few keys, and a curve over the ranks of many."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.errors import shortened
from tfrebuild.core.inspection.report.phrases import printable
from tfrebuild.core.plan.key_summary import KeySummary
from tfrebuild.native.arrays import Array

_BARS = 30
_WIDTH = 800
_HEIGHT = 220
_POINTS = 400


@dataclass(frozen=True)
class Bar:
    label: str
    before: int
    after: int
    unique: int
    scale: float  # per cent of the full width, for one record


@dataclass(frozen=True)
class Curve:
    before: str  # SVG points
    after: str
    counts: list[tuple[float, str]]  # axis ticks
    ranks: list[tuple[float, str]]


@dataclass(frozen=True)
class KeyChart:
    distinct: int
    bars: list[Bar | None]  # None marks the keys left out
    curve: Curve | None
    written: int | None  # records, if every key is known


def key_chart(summary: KeySummary) -> KeyChart:
    table = summary.table
    count = len(summary.table)
    before = table.counts
    after = table.columns["after"]
    unique = table.columns["unique"]
    rows: list[int | None] = list(range(count)) if count <= _BARS else [*range(6), None, *range(count - 6, count)]
    scale = 100 / max(max(before[row], after[row]) for row in rows if row is not None)
    bars = [
        None
        if row is None
        else Bar(
            shortened(printable(summary.label(row)), 40), int(before[row]), int(after[row]), int(unique[row]), scale
        )
        for row in rows
    ]
    written = int(after.sum()) if summary.is_complete else None
    return KeyChart(summary.distinct, bars, _curve(summary) if count > _BARS else None, written)


@dataclass(frozen=True)
class Strata:
    records: dict[str, int]  # of each split, before resampling
    rows: list[tuple[str, list[int | None]]]  # a stratum's records in each split; None if it is not known
    more: int


def strata_shares(summaries: dict[str, KeySummary]) -> Strata:
    """The commonest strata."""
    counts = [dict(zip(s.table.keys.to_pylist(), s.table.counts.tolist(), strict=True)) for s in summaries.values()]
    totals: Counter[bytes] = Counter()
    for count_of in counts:
        totals.update(count_of)
    first = next(iter(summaries.values()))
    rows = [
        (
            shortened(printable(first.show(key)), 40),
            [
                count_of.get(key, 0 if s.is_complete else None)
                for count_of, s in zip(counts, summaries.values(), strict=True)
            ],
        )
        for key, _ in totals.most_common(_BARS)
    ]
    distinct = max(len(totals), *(summary.distinct for summary in summaries.values()))
    return Strata({split: summary.records for split, summary in summaries.items()}, rows, distinct - len(rows))


def _curve(summary: KeySummary) -> Curve:
    before = summary.table.counts
    after = summary.table.columns["after"]
    ranks = np.arange(len(before))
    ranks[len(before) // 2 :] += summary.distinct - len(before)
    decades = math.log10(max(10, before.max(), after.max()))

    def height(counts: Array) -> Array:
        # Half a decade below 1 stands for none.
        return np.asarray(_HEIGHT * (decades - np.log10(np.maximum(counts, 10**-0.5))) / (decades + 0.5))

    # Each point is the mean of a run of keys; the first key stands alone, so that the peak shows.
    starts = np.unique(np.append(np.linspace(1, len(before) - 1, _POINTS).astype(int), 0))
    across = ranks[starts] / (summary.distinct - 1) * _WIDTH

    def points(counts: Array) -> str:
        means = np.add.reduceat(counts, starts) / np.diff(starts, append=len(counts))
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, height(means), strict=True))

    count_ticks = [
        (round(float(height(np.array(10**power))), 1), f"{10**power:,}") for power in range(int(decades) + 1)
    ]
    rank_ticks = [(_WIDTH * part / 4, f"{max(1, round(summary.distinct * part / 4)):,}") for part in range(5)]
    return Curve(points(before), points(after), count_ticks, rank_ticks)
