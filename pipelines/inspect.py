"""What is in a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.histogram import Histogram
from tfrebuild.core.engine.profile.request import ProfileRequest
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.errors import DataError
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.formats.files import Range
from tfrebuild.core.formats.tfrecord.ranking_lists import are_ranking_lists
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.report.histograms import with_histograms
from tfrebuild.core.inspection.report.phrases import unconverted
from tfrebuild.core.inspection.report.schema_view import SchemaView
from tfrebuild.core.records.class_names import with_names
from tfrebuild.core.records.resolve import conflicts, require_examples, with_columns
from tfrebuild.pipelines.profile_request import compile_request
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset, scan_sample


@dataclass(frozen=True)
class Inspected:
    source: Source
    scan_stats: ScanStats
    request: ProfileRequest
    sampled: bool

    @property
    def histograms(self) -> dict[str, Histogram]:
        return {text: self.scan_stats.profile.histograms.get(text, Histogram()) for text in self.request.counts}

    @property
    def warnings(self) -> list[str]:
        found = [*self.source.dataset.warnings, *unconverted(self.scan_stats.schema)]
        if self._has_ranking_lists():
            found.append(warnings.ranking_lists())
        for text, histogram in self.histograms.items():
            if histogram.rounded:
                found.append(warnings.counts_rounded(text))
            if histogram.pruned:
                found.append(warnings.counts_pruned(text))
        return found

    def _has_ranking_lists(self) -> bool:
        with suppress(DataError):
            for file, _, _ in self.scan_stats.schema.first_foreign[:1]:
                return any(map(are_ranking_lists, islice(self.source.batches(Range(file)), 1)))
        return False

    def to_json(self) -> dict[str, Any]:
        schema = self.scan_stats.schema
        dataset = self.source.dataset
        view = SchemaView(schema)
        counts = {text: each.by_text() for text, each in self.histograms.items()}
        found = {} if schema.foreign else conflicts(schema, self.source.paths)
        files = [
            {"path": file.path, "records": self.scan_stats.file_records[number], "compression": file.compression}
            | {"format": file.format, "split": file.split, "bytes": file.size}
            for number, file in enumerate(dataset.files)
        ]
        return {
            "kind": schema.kind,
            "layout": ", ".join(dataset.layouts) or None,
            "records": schema.records,
            "bytes": dataset.size,
            "sampled": self.sampled,
            "files": files,
            "ignored": [{"path": path, "reason": reason} for path, reason in dataset.ignored.items()],
            "features": view.features,
            "feature_lists": view.feature_lists,
            "conflicts": [{"feature": schema.label(feature), "kinds": kinds} for feature, kinds in found.items()],
            "counts": next(reversed(counts.values()), {}),
            "counts_by": counts,
            "damage": [span.to_json() for span in self.scan_stats.damage_in_order()],
            "warnings": self.warnings,
        }


def inspect(
    config: Config,
    runtime: Runtime,
    counts: Sequence[str] = (),
    sample: int | None = None,
    filter: str | None = None,
    charted: bool = False,
) -> Inspected:
    """With `charted`, also what a page's histograms need."""
    source = open_source(config, runtime, strict=False, lossy=True)

    def scanned(scan: Scan) -> ScanStats:
        return scan_dataset(source, scan, runtime) if sample is None else scan_sample(source, scan, sample, runtime)

    in_order = list(dict.fromkeys(reversed([text for text in counts if text])))[::-1]  # the last stays the last
    request = compile_request(config, source, scanned, filter, in_order)
    if charted:
        first = Probe(source).schema
        features = {first.label(each): each for each in first.features if config.columns.keeps(first.label(each))}
        request = with_histograms(request, source.dataset, features, in_order)
    scan_stats = scanned(Scan(source.read_options, values=True, widening=True, request=request))
    if in_order:
        require_examples(scan_stats.schema, source.paths, "to count")
    renames = {scan_stats.schema.find(label): name for label, name in config.columns.rename.items()}
    scan_stats.profile.by_split = {
        (split, feature._replace(name=renames.get(feature, feature.name))): distribution
        for (split, feature), distribution in scan_stats.profile.by_split.items()
        if config.columns.keeps(scan_stats.schema.label(feature))
    }
    schema = with_names(scan_stats.schema, source.dataset.sidecars.names.after())
    schema = with_columns(schema, config) if schema.records or not filter else schema
    return Inspected(source, replace(scan_stats, schema=schema), request, sample is not None)
