"""What `inspect` shows, in the terminal and as a page."""

import posixpath
from collections import Counter
from dataclasses import astuple

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.engine.profile.histogram import Histogram
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.errors import counted, shortened
from tfrebuild.core.expressions import keys
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.layouts import layout_titles
from tfrebuild.core.inspection.report.cards import card
from tfrebuild.core.inspection.report.histograms import split_charts
from tfrebuild.core.inspection.report.phrases import KINDS, byte_size, damage_line, drift, feature_rows
from tfrebuild.core.inspection.report.resolutions import resolutions
from tfrebuild.core.inspection.report.samples import samples_for_a_page
from tfrebuild.core.inspection.report.schema_view import HEADINGS
from tfrebuild.core.plan.key_summary import KeySummary
from tfrebuild.core.records.class_names import Names, names_of_key
from tfrebuild.display.console import bar, say, short_path, table, warn
from tfrebuild.native import arrays
from tfrebuild.pipelines.inspect import Inspected

_BARS = 30
_LINES = 20


def show_inspection(inspected: Inspected) -> None:
    scan_stats = inspected.scan_stats
    dataset = inspected.source.dataset
    schema = scan_stats.schema
    sampled = " sampled (the rest were not read)" if inspected.sampled else ""
    if inspected.request.only:
        sampled = " that pass the filter" + sampled
    say(
        f"{counted(schema.records, 'record')}{sampled} in {counted(len(dataset.files), 'file')}, "
        f"{byte_size(dataset.size)}",
        "bold",
    )
    stored = Counter(format_named(file.format).describe(file) for file in dataset.files)
    say(
        f"kind: {KINDS[schema.kind]}; "
        + ", ".join(name if len(stored) == 1 else f"{count} {name}" for name, count in stored.items())
    )
    if dataset.layouts:
        say(f"layout: {layout_titles(dataset.layouts)}")
    if dataset.splits != ["train"]:
        records: Counter[str] = Counter()
        for number, file in enumerate(dataset.files):
            records[file.split] += scan_stats.file_records[number]
        say("splits: " + ", ".join(f"{split} {count:,}" for split, count in records.items()))
    if schema.foreign:
        file_number, record, _ = schema.first_foreign[0]
        say(
            f"{counted(schema.foreign, 'record')} of another kind, "
            f"first {short_path(inspected.source.paths[file_number])}, record {record}"
        )
    elif schema.features:
        table(HEADINGS, map(astuple, feature_rows(schema)), right=["bytes"])
        _section("Shards that differ", drift(schema, inspected.source.paths, scan_stats.file_records))
    _section("Ignored", [f"{short_path(path)}: {reason}" for path, reason in dataset.ignored.items()])
    for text, histogram in inspected.histograms.items():
        _histogram(text, histogram, schema.records, _class_names(inspected, text))
    warn(warnings.damage_skipped(damage_line(span.to_json())) for span in scan_stats.damage_in_order()[:_LINES])
    warn(inspected.warnings)


def _section(title: str, lines: list[str]) -> None:
    if lines:
        say()
        say(title, "bold")
        more = [f"and {len(lines) - _LINES:,} more"] if len(lines) > _LINES else []
        for line in lines[:_LINES] + more:
            say(f"  {line}")


def _class_names(inspected: Inspected, counted: str) -> Names:
    return names_of_key([counted], inspected.source.dataset.sidecars.names.after())[0]


def _named_counts(histogram: Histogram, names: Names) -> dict[str, int]:
    named = {str(number): f"{name} ({number})" for number, name in enumerate(names) if name != str(number)}
    return {named.get(value, value): count for value, count in histogram.by_text().items()}


def _histogram(text: str, histogram: Histogram, total: int, names: Names) -> None:
    rows = list(_named_counts(histogram, names).items())
    numbers = {
        value: count
        for value, count in histogram.counts.items()
        if not isinstance(value, bytes | str) and np.isfinite(value)
    }
    if (
        not names
        and len(numbers) > _BARS
        and (len(numbers) > 10 * _BARS or any(isinstance(value, float) for value in numbers))
    ):
        counts, edges = np.histogram(np.array(list(numbers), float), 20, weights=list(numbers.values()))
        rest = [row for row in rows if row[0] in ("nan", "inf", "-inf")]
        rows = [(f"{edges[i]:.4g} to {edges[i + 1]:.4g}", int(count)) for i, count in enumerate(counts)] + rest
    elif len(rows) > _BARS:
        rows[_BARS:] = [(f"({len(rows) - _BARS:,} more)", sum(count for _, count in rows[_BARS:]))]
    largest = max((count for _, count in rows), default=0)
    cells = [
        (shortened(keys.show(value), 40), count, f"{count / total:.1%}", bar(count, largest)) for value, count in rows
    ]
    table((text, "records", "share", ""), cells, right=["share"])


def inspection_page(inspected: Inspected, with_samples: bool) -> str:
    from tfrebuild.core.inspection.report.page import render  # Jinja is slow to import

    source = inspected.source
    scan_stats = inspected.scan_stats
    charts = {}
    for text, histogram in inspected.histograms.items():
        if not (counts := _named_counts(histogram, _class_names(inspected, text))):
            continue
        values = keys.encode_column(arrays.binary_of(value.encode() for value in counts))
        numbers = np.array(list(counts.values()))
        charts[text] = KeySummary(KeyCounts(values, numbers, {"after": numbers, "unique": numbers}), len(counts), 0)
    shards: dict[str, list[tuple[str, int, int]]] = {}
    for number, file in enumerate(source.dataset.files):
        shards.setdefault(file.split, []).append((file.path, scan_stats.file_records[number], file.size))
    figures = {
        ("records sampled" if inspected.sampled else "records"): scan_stats.schema.records,
        "files": len(source.paths),
        "features": len(scan_stats.schema.features),
    }
    names = source.dataset.sidecars.names.after()
    name = posixpath.basename(posixpath.commonpath(source.paths))
    samples = samples_for_a_page(source, inspected.request) if with_samples else []
    return render(
        name,
        scan_stats.schema,
        source.paths,
        scan_stats.file_records,
        [card(sample, names) for sample in samples],
        charts,
        features=[] if scan_stats.schema.foreign else feature_rows(scan_stats.schema, with_samples),
        histograms=split_charts(inspected.request, source.dataset, scan_stats),
        resolutions=resolutions(source, samples, inspected.request),
        sampled=inspected.sampled,
        figures=figures,
        warnings=inspected.warnings,
        shards=shards,
    )
