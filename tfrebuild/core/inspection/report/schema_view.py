"""A merged schema as users hold it: it prints as a table, in a notebook too."""

import html
import math
from dataclasses import astuple
from typing import Any

import numpy as np

from tfrebuild.core.inspection.report.phrases import feature_rows
from tfrebuild.core.records.stats import FeatureStats, Schema

HEADINGS = ("feature", "type", "shape", "present", "values", "bytes")
_TOP = 10


class SchemaView:
    """`features` and `feature_lists` have the form of the same fields in `inspect --json`."""

    def __init__(self, schema: Schema) -> None:
        self.kind = schema.kind
        self.records = schema.records
        features = {} if schema.foreign else dict(sorted(schema.features.items()))
        self.features = {name: _summary(stats) for (name, sequence), stats in features.items() if not sequence}
        self.feature_lists = {name: _summary(stats) for (name, sequence), stats in features.items() if sequence}
        self._rows = [astuple(row) for row in feature_rows(schema)] if features else []

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(HEADINGS, *self._rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in (HEADINGS, *self._rows)]
        return "\n".join([f"{self.records:,} records, kind {self.kind}", *lines])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
                + "</tr>"
            )

        body = "".join(row(cells, "td") for cells in self._rows)
        return (
            f"<table><caption>{self.records:,} records, kind {self.kind}</caption>{row(HEADINGS, 'th')}{body}</table>"
        )


def _summary(stats: FeatureStats) -> dict[str, Any]:
    summary: dict[str, Any] = {"kinds": stats.kinds, "present": stats.present}
    if stats.names:
        summary["names"] = list(stats.names)
    if stats.steps:
        summary |= {"min_steps": stats.steps[0], "max_steps": stats.steps[1]}
    else:
        summary["empty"] = stats.kindless + stats.empty
    return summary | {"min_length": stats.min_length, "max_length": stats.max_length} | _values(stats)


def _values(stats: FeatureStats) -> dict[str, Any]:
    """None stands for what does not apply, or was not counted."""
    bounds: list[Any] = [*(stats.ints or ()), *(float(str(np.float32(bound))) for bound in stats.floats or ())]
    mean = stats.mean
    common = stats.common
    exact = stats.common_is_exact and "float" not in stats.first
    if stats.stored and stats.stored.problems and "bytes" not in stats.first:  # the scan saw converted values
        bounds = list(stats.stored.span or ())
        mean = stats.stored.mean
        common = {}
        exact = False
    # Of values too many to count, those that were counted once or twice need not be the commonest.
    top = sorted((pair for pair in common.items() if exact or pair[1] > 2), key=lambda pair: (-pair[1], str(pair[0])))
    contents = sorted({"opaque" if name == "controls" else name for name in stats.contents} - {"empty"})
    summary = {
        "min": _plain(min(bounds, default=None)),
        "max": _plain(max(bounds, default=None)),
        "mean": mean,
        "nans": stats.nans,
        "distinct": len(common) if exact and stats.contents.keys() <= {"text", "empty"} else None,
        "top": [{"value": value, "count": count} for value, count in top[:_TOP]],
        "content": ", ".join(contents) or ("text" if stats.contents else None),
        "bytes": stats.size,
    }
    for name, span in (("size", stats.value_size), ("width", stats.width), ("height", stats.height)):
        summary |= {f"min_{name}": span[0], f"max_{name}": span[1]} if span else {}
    return summary


def _plain(bound: Any) -> Any:
    """JSON has no infinities, dates or decimals."""
    fits = bound is None or isinstance(bound, int) or (isinstance(bound, float) and math.isfinite(bound))
    return bound if fits else str(bound)
