"""A difference of two datasets in words and tables, for the terminal, a notebook and a page alike."""

import html
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.checks.difference import Difference
from tfrebuild.core.errors import listed, shortened
from tfrebuild.core.expressions import keys
from tfrebuild.core.report.histograms import MOST_HISTOGRAMS, feature_chart
from tfrebuild.core.report.phrases import KINDS, printable

_CALM_SHOWN = 10


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: tuple[str, ...] = ()


def verdict(found: dict[str, Any]) -> str:
    if found["ok"]:
        return "ok: the schemas agree, and nothing drifted"
    drifted = [label for label, each in found["drift"].items() if each["drifted"]]
    named = {how: found[how] for how in ("added", "removed", "retyped")} | {"drifted": drifted}
    parts = [f"{how} {listed(labels, 4)}" for how, labels in named.items() if labels]
    if "other" in found["kind"].values():
        parts = [f"the records were {KINDS[found['kind']['old']]}, and are {KINDS[found['kind']['new']]}"]
    return printable(f"DIFFERENT: {'; '.join(parts)}")


def place_text(place: dict[str, Any]) -> str:
    return f"{place['split']} ({posixpath.basename(place['path'])}, record {place['record']})"


def sections(difference: Difference, all_features: bool = False, with_values: bool = True) -> dict[str, Section]:
    found = difference.to_json()

    def kinds(side: Any, feature: Any) -> str:
        return " / ".join(side.features[feature].kinds) or "no kind" if feature in side.features else "-"

    how = {label: change for change in ("added", "removed", "retyped") for label in found[change]}
    schema = [
        (label, how[label], kinds(difference.old, feature), kinds(difference.new, feature))
        for feature, label in difference.labels.items()
        if label in how
    ]
    splits = [
        (name, f"{n['old']:,}", f"{n['new']:,}", f"{n['new'] - n['old']:+,}") for name, n in found["splits"].items()
    ]
    ranked = sorted(difference.drift.items(), key=lambda item: (not item[1].drifted, -item[1].distance, item[0]))
    shown = len(ranked) if all_features else sum(each.drifted for _, each in ranked) + _CALM_SHOWN
    drift: list[tuple[str, ...]] = [
        (label, each.of, f"{each.distance:.3f}", f"{each.threshold:.3f}", "drifted" * each.drifted)
        for label, each in ranked[:shown]
    ]
    drift += [(f"({len(ranked) - shown:,} more, which moved less)", "", "", "", "")] * (len(ranked) > shown)
    drift += [(label, "ids", "", "", "ignored") for label in found["id_like"] if label not in found["drift"]]
    records = [
        (change, f"{count:,}", "; ".join(_case_text(case, change, with_values) for case in found["examples"][change]))
        for change, count in difference.records.items()
    ]
    tables: dict[str, tuple[tuple[str, ...], Sequence[tuple[str, ...]], tuple[str, ...]]] = {
        "Features": (("feature", "change", "old", "new"), schema, ()),
        "Records per split": (("split", "old", "new", "change"), splits, ("old", "new", "change")),
        "Drift": (("feature", "of its", "distance", "threshold", ""), drift, ("distance", "threshold")),
        f"Records by {difference.key}": (("records", "count", "first"), records, ("count",)),
    }
    return {
        printable(title): Section(headings, [tuple(map(printable, row)) for row in rows], numeric)
        for title, (headings, rows, numeric) in tables.items()
        if rows
    }


def _case_text(case: dict[str, Any], change: str, with_values: bool) -> str:
    if not with_values:
        return place_text(case["places"][-1])
    key, splits = shortened(keys.show(case["key"]), 40), dict.fromkeys(place["split"] for place in case["places"])
    return f"{key} ({' to '.join(splits)})" if change == "moved" else key


def as_text(difference: Difference) -> str:
    lines = []
    for section in sections(difference).values():
        rows = [section.headings, *section.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = [str.rjust if heading in section.numeric else str.ljust for heading in section.headings]
        lines += ["  ".join(a(c, w) for a, c, w in zip(aligns, row, widths, strict=True)).rstrip() for row in rows]
        lines.append("")
    return "\n".join([*lines, verdict(difference.to_json())])


def as_html(difference: Difference) -> str:
    def row(cells: tuple[str, ...], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    tables = (
        f"<table><caption>{html.escape(title)}</caption>{row(section.headings, 'th')}"
        f"{''.join(row(cells, 'td') for cells in section.rows)}</table>"
        for title, section in sections(difference).items()
    )
    return f"<p><b>{html.escape(verdict(difference.to_json()))}</b></p>{''.join(tables)}"


def difference_page(difference: Difference, with_values: bool = True) -> str:
    from tfrebuild.core.report.templates import filled  # Jinja is slow to import

    found, drift = difference.to_json(), difference.drift
    records = [side.scan_stats.schema.records for side in (difference.old, difference.new)]
    ranked = sorted(drift, key=lambda label: (not drift[label].drifted, -drift[label].distance, label))
    charts = (feature_chart(label, difference.distributions[label], records) for label in ranked[:MOST_HISTOGRAMS])
    figures = {
        "old records": records[0],
        "new records": records[1],
        "features differ": sum(len(found[change]) for change in ("added", "removed", "retyped")),
        "drifted": sum(each.drifted for each in drift.values()),
    }
    return filled(
        "diff.html.jinja",
        name=f"{difference.old.name} → {difference.new.name}",
        kind="diff",
        figures=figures,
        warnings=[*[verdict(found)] * (not found["ok"]), *difference.warnings],
        ok=found["ok"],
        sections=sections(difference, all_features=True, with_values=with_values),
        histograms=[chart for chart in charts if chart] if with_values else [],
        drifted=[printable(label) for label, each in drift.items() if each.drifted],
    )
