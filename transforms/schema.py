"""Merging what was seen of each feature."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.elements import Element, Failure, earliest, of_type
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.report.schema_view import SchemaView
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.scan.scan import Scan
from tfrebuild.core.scan.stats import ScanStats, merge_stats
from tfrebuild.core.selection.serialized import detached
from tfrebuild.transforms.apply import JoinByKey, apply_task, flat_map
from tfrebuild.transforms.boundary import Accepted, to_ledgers
from tfrebuild.transforms.coders import declare
from tfrebuild.transforms.context import context_of


class _MergeStats(beam.CombineFn):
    """Beam chooses the order and the grouping, and neither changes the result."""

    def create_accumulator(self) -> ScanStats:
        return ScanStats()

    def add_input(self, merged: ScanStats, scan_stats: ScanStats) -> ScanStats:
        return merge_stats([merged, scan_stats])

    def merge_accumulators(self, parts: Iterable[ScanStats]) -> ScanStats:
        return merge_stats(parts)

    def extract_output(self, merged: ScanStats) -> ScanStats:
        return merged


def _scan_stats(ledger: Ledger) -> list[tuple[int, ScanStats]]:
    return [(0, ledger.scan_stats.get())] if ledger.scan_stats else []


class MergeSchemas(beam.PTransform):
    """The ledgers' findings as one, under the key 0."""

    def expand(self, ledgers: Any) -> Any:
        merge = beam.CombinePerKey(_MergeStats().with_input_types(ScanStats).with_output_types(declare(ScanStats)))
        return flat_map(ledgers, "ScanStats", _scan_stats, tuple[int, ScanStats]) | "Merge" >> merge


def _failure(ledger: Ledger) -> list[tuple[int, Failure]]:
    return [(0, ledger.failure)] if ledger.failure else []


def _failure_or_stats(joined: tuple[int, Iterable[Element]]) -> list[Element]:
    elements = list(joined[1])
    return [earliest(of_type(Failure, elements)) or elements[0]]


class Summarise(beam.PTransform):
    """The ledgers' merged findings, or the Failure that comes first."""

    def expand(self, ledgers: Any) -> Any:
        joined = (ledgers | MergeSchemas(), flat_map(ledgers, "Failures", _failure, tuple[int, Failure])) | JoinByKey(
            int
        )
        return flat_map(joined, "Result", _failure_or_stats, ScanStats)


def _profiled(scan: Scan, ledger: Ledger, progress: Progress) -> Iterator[Ledger]:
    return (scan.evaluate(each, progress) for each in detached(ledger) if each.rows)


def _viewed(merged: tuple[int, ScanStats]) -> list[SchemaView]:
    return [SchemaView(merged[1].schema)]


@beam.typehints.with_input_types(Accepted)
class InferSchema(beam.PTransform):
    """The merged schema, as `tfrebuild.inspect(...).schema` gives it. An empty PCollection gives no element."""

    def expand(self, pcoll: Any) -> Any:
        ledgers = to_ledgers(pcoll, split="train")
        scan = Scan(context_of(ledgers).source.read_options, values=True)
        merged = apply_task(ledgers, "Profile", partial(_profiled, scan), Ledger) | MergeSchemas()
        return flat_map(merged, "View", _viewed, SchemaView)
