"""A merged schema as users hold it: it prints as a table, in a notebook too."""

import html
from dataclasses import astuple
from typing import Any

from tfrebuild.core.report.phrases import feature_rows
from tfrebuild.core.schema.stats import FeatureStats, Schema

HEADINGS = ("feature", "type", "shape", "present", "values", "bytes")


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
    if stats.steps:
        summary |= {"min_steps": stats.steps[0], "max_steps": stats.steps[1]}
    else:
        summary["empty"] = stats.kindless + stats.empty
    return summary | {"min_length": stats.min_length, "max_length": stats.max_length}
