"""A difference of two datasets in words and tables, for the terminal, a notebook and a page alike."""

import html
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.errors import listed, shortened
from tfrebuild.core.expressions import keys
from tfrebuild.core.inspection.checks.difference import Difference
from tfrebuild.core.inspection.checks.gate import Judged
from tfrebuild.core.inspection.report.histograms import MOST_HISTOGRAMS, FeatureChart, feature_chart
from tfrebuild.core.inspection.report.phrases import printable

MOST_FAILURES = 30
_CALM_SHOWN = 10
_VERBS = {
    "added": "added",
    "removed": "removed",
    "retyped": "retyped",
    "kind": "another kind of",
    "records": "the count of",
    "missing_shards": "missing shards of",
    "unchecked": "could not compare",
}


@dataclass(frozen=True)
class Section:
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]
    numeric: tuple[str, ...] = ()


def verdict(difference: Difference) -> str:
    if not difference.failed:
        if difference.too_few:
            return printable(
                f"UNSURE: nothing failed, but there are too few records to judge {listed(difference.too_few)}"
            )
        has_rules = difference.rules.given("records") or difference.rules.features
        return "ok: the schemas agree, and " + ("every rule holds" if has_rules else "nothing drifted")
    named: dict[str, dict[str, None]] = {}
    for each in difference.failed:
        named.setdefault(_VERBS.get(each.rule, "drifted"), {})[each.feature or each.split or "records"] = None
    return printable("DIFFERENT: " + "; ".join(f"{how} {listed(labels, 4)}" for how, labels in named.items()))


def failure_lines(difference: Difference, most: int, with_values: bool = True) -> list[str]:
    lines = [
        f"{each.feature}: {each.cause if with_values else f'it fails the rule `{each.rule}`'}"
        if each.feature
        else each.cause
        for each in difference.failed
    ]
    more = [f"... and {len(lines) - most:,} more, which --json lists"] if len(lines) > most else []
    return [*map(printable, lines[:most]), *more]


def _ranked(difference: Difference) -> list[tuple[str, Judged]]:
    return sorted(difference.drift.items(), key=lambda item: (not item[1].failed, -item[1].drift.distance, item[0]))


def place_text(place: dict[str, Any]) -> str:
    return f"{place['split']} ({posixpath.basename(place['path'])}, record {place['record']})"


def sections(difference: Difference, all_features: bool = False, with_values: bool = True) -> dict[str, Section]:
    found = difference.to_json()

    def kinds(side: Any, feature: Any) -> str:
        return " / ".join(side.features[feature].kinds) or "no kind" if feature in side.features else "-"

    how = {label: change for change in ("added", "removed", "retyped") for label in found[change]}
    schema = [
        (label, how[label], kinds(difference.old, feature), kinds(difference.new, feature))
        for label, feature in difference.features.items()
        if label in how
    ]
    splits = [
        (name, f"{n['old']:,}", f"{n['new']:,}", f"{n['new'] - n['old']:+,}") for name, n in found["splits"].items()
    ]
    ranked = _ranked(difference)
    shown = len(ranked) if all_features else sum(bool(each.failed) for _, each in ranked) + _CALM_SHOWN
    drift: list[tuple[str, ...]] = [
        (
            label,
            each.drift.of,
            each.split or "all",
            f"{each.drift.distance:.3f}",
            f"{each.drift.threshold:.3f}",
            "drifted" if each.failed else "",
        )
        for label, each in ranked[:shown]
    ]
    if len(ranked) > shown:
        drift.append((f"({len(ranked) - shown:,} more, which moved less)", "", "", "", "", ""))
    moving = [(label, each.role) for label, each in difference.judged.items() if label not in difference.drift]
    drift += [(label, role, "", "", "", "may move on") for label, role in moving]
    drift += [(label, "", "", "", "", "ignored") for label in found["ignored"]]
    records = [
        (change, f"{count:,}", "; ".join(_case_text(case, change, with_values) for case in found["examples"][change]))
        for change, count in difference.records.items()
    ]
    tables: dict[str, tuple[tuple[str, ...], Sequence[tuple[str, ...]], tuple[str, ...]]] = {
        "Features": (("feature", "change", "old", "new"), schema, ()),
        "Records per split": (("split", "old", "new", "change"), splits, ("old", "new", "change")),
        "Drift": (("feature", "of its", "split", "distance", "threshold", ""), drift, ("distance", "threshold")),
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
    key = shortened(keys.show(case["key"]), 40)
    splits = dict.fromkeys(place["split"] for place in case["places"])
    return f"{key} ({' to '.join(splits)})" if change == "moved" else key


def as_text(difference: Difference) -> str:
    lines = failure_lines(difference, MOST_FAILURES)
    if difference.failed:
        lines.append("")
    for section in sections(difference).values():
        rows = [section.headings, *section.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligns = [str.rjust if heading in section.numeric else str.ljust for heading in section.headings]
        lines += ["  ".join(a(c, w) for a, c, w in zip(aligns, row, widths, strict=True)).rstrip() for row in rows]
        lines.append("")
    return "\n".join([*lines, verdict(difference)])


def as_html(difference: Difference) -> str:
    def row(cells: tuple[str, ...], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    tables = (
        f"<table><caption>{html.escape(title)}</caption>{row(section.headings, 'th')}"
        f"{''.join(row(cells, 'td') for cells in section.rows)}</table>"
        for title, section in sections(difference).items()
    )
    failures = "".join(f"<p>{html.escape(line)}</p>" for line in failure_lines(difference, MOST_FAILURES))
    return f"<p><b>{html.escape(verdict(difference))}</b></p>{failures}{''.join(tables)}"


def difference_page(difference: Difference, with_values: bool = True) -> str:
    from tfrebuild.core.inspection.report.templates import filled  # Jinja is slow to import

    def chart(label: str, judged: Judged) -> FeatureChart | None:
        pair = difference.gate.pair(difference.features[label], label, judged.split)
        return None if judged.role == "ids" else feature_chart(label, pair.both, pair.records, pair.class_names)

    charts = (chart(*item) for item in _ranked(difference)[:MOST_HISTOGRAMS])
    drifted = [printable(label) for label, each in difference.drift.items() if each.failed]
    figures = {
        "old records": difference.old.records(None),
        "new records": difference.new.records(None),
        "features differ": len(difference.added) + len(difference.removed) + len(difference.retyped),
        "drifted": len(drifted),
    }
    passed = not difference.failed and not difference.too_few
    headline = [] if passed else [verdict(difference)]
    failures = failure_lines(difference, MOST_FAILURES, with_values)
    return filled(
        "diff.html.jinja",
        name=f"{difference.old.name} → {difference.new.name}",
        kind="diff",
        figures=figures,
        warnings=[*headline, *failures, *difference.warnings],
        passed=verdict(difference) if passed else "",
        sections=sections(difference, all_features=True, with_values=with_values),
        histograms=[each for each in charts if each] if with_values else [],
        drifted=drifted,
    )
