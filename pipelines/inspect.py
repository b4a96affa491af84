"""What is in a dataset."""

from dataclasses import dataclass, replace
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.report.phrases import unconverted
from tfrebuild.core.report.schema_view import SchemaView
from tfrebuild.core.scan.findings import Findings
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.schema.resolve import conflicts, require_examples, require_names, with_columns
from tfrebuild.pipelines.runtime import Runtime, open_source
from tfrebuild.pipelines.scanning import scan_dataset, scan_sample


@dataclass(frozen=True)
class Inspected:
    source: Source
    findings: Findings
    counted: str | None
    sampled: bool

    @property
    def warnings(self) -> list[str]:
        histogram, too_many = self.findings.histogram, f"{self.counted} has too many distinct values"
        notes = {
            f"{too_many}, so they are rounded to 3 digits": histogram.rounded,
            f"{too_many}: only the commonest are counted, perhaps too low": histogram.pruned,
        }
        columns = unconverted(self.findings.schema)
        return [*self.source.dataset.warnings, *columns, *(note for note, applies in notes.items() if applies)]

    def to_json(self) -> dict[str, Any]:
        schema, dataset = self.findings.schema, self.source.dataset
        view = SchemaView(schema)
        found = {} if schema.foreign else conflicts(schema, self.source.paths)
        files = [
            {"path": file.path, "records": self.findings.file_records[number], "compression": file.compression}
            | {"format": file.format, "split": file.split, "bytes": file.size}
            for number, file in enumerate(dataset.files)
        ]
        return {
            "kind": schema.kind,
            "records": schema.records,
            "bytes": dataset.size,
            "sampled": self.sampled,
            "files": files,
            "ignored": [{"path": path, "reason": reason} for path, reason in dataset.ignored.items()],
            "features": view.features,
            "feature_lists": view.feature_lists,
            "conflicts": [{"feature": schema.label(feature), "kinds": kinds} for feature, kinds in found.items()],
            "counts": self.findings.histogram.by_text(),
            "damage": [span.to_json() for span in self.findings.damage_in_order()],
            "warnings": self.warnings,
        }


def inspect(config: Config, runtime: Runtime, count: str | None = None, sample: int | None = None) -> Inspected:
    source = open_source(config, runtime, strict=False, lossy=True)
    scan = Scan(source.reading, values=True, widening=True, count=count)
    findings = scan_dataset(source, scan, runtime) if sample is None else scan_sample(source, scan, sample, runtime)
    if count:
        require_examples(findings.schema, source.paths, "to count")
        require_names(findings.schema, [count], "--count")
    return Inspected(source, replace(findings, schema=with_columns(findings.schema, config)), count, sample is not None)
