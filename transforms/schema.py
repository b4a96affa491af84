"""Merging what was seen of each feature."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.report.schema_view import SchemaView
from tfrebuild.core.scan.elements import Element, Failure, earliest, of_type
from tfrebuild.core.scan.findings import Findings, merge_findings
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.progress import Progress
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.selection.serialized import detached
from tfrebuild.transforms.apply import JoinByKey, apply_task, reshape
from tfrebuild.transforms.boundary import Accepted, to_ledgers
from tfrebuild.transforms.coders import declare
from tfrebuild.transforms.lineage import lineage_of


class _MergeFindings(beam.CombineFn):
    """Beam chooses the order and the grouping, and neither changes the result."""

    def create_accumulator(self) -> Findings:
        return Findings()

    def add_input(self, merged: Findings, findings: Findings) -> Findings:
        return merge_findings([merged, findings])

    def merge_accumulators(self, parts: Iterable[Findings]) -> Findings:
        return merge_findings(parts)

    def extract_output(self, merged: Findings) -> Findings:
        return merged


def _findings(ledger: Ledger) -> list[tuple[int, Findings]]:
    return [(0, ledger.findings.get())] if ledger.findings else []


class MergeSchemas(beam.PTransform):
    """The ledgers' findings as one, under the key 0."""

    def expand(self, ledgers: Any) -> Any:
        merge = beam.CombinePerKey(_MergeFindings().with_input_types(Findings).with_output_types(declare(Findings)))
        return reshape(ledgers, "Findings", _findings, tuple[int, Findings]) | "Merge" >> merge


def _failure(ledger: Ledger) -> list[tuple[int, Failure]]:
    return [(0, ledger.failure)] if ledger.failure else []


def _failure_or_findings(joined: tuple[int, Iterable[Element]]) -> list[Element]:
    elements = list(joined[1])
    return [earliest(of_type(Failure, elements)) or elements[0]]


class Summarise(beam.PTransform):
    """The ledgers' merged findings, or the Failure that comes first."""

    def expand(self, ledgers: Any) -> Any:
        joined = (ledgers | MergeSchemas(), reshape(ledgers, "Failures", _failure, tuple[int, Failure])) | JoinByKey(
            int
        )
        return reshape(joined, "Result", _failure_or_findings, Findings)


def _profiled(scan: Scan, ledger: Ledger, progress: Progress) -> Iterator[Ledger]:
    return (scan.evaluate(each, progress) for each in detached(ledger) if each.rows)


def _viewed(merged: tuple[int, Findings]) -> list[SchemaView]:
    return [SchemaView(merged[1].schema)]


@beam.typehints.with_input_types(Accepted)
class InferSchema(beam.PTransform):
    """The merged schema, as `tfrebuild.inspect(...).schema` gives it. An empty PCollection gives no element."""

    def expand(self, pcoll: Any) -> Any:
        ledgers = to_ledgers(pcoll, split="train")
        scan = Scan(lineage_of(ledgers).source.reading, values=True)
        merged = apply_task(ledgers, "Profile", partial(_profiled, scan), Ledger) | MergeSchemas()
        return reshape(merged, "View", _viewed, SchemaView)
