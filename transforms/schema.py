"""Merging what was seen of each feature."""

from collections.abc import Callable, Iterable

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, Failure, earliest, of_type
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats, merge_stats
from tfrebuild.transforms.apply import Composite, JoinByKey, flat_map
from tfrebuild.transforms.coders import declare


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
    return [(0, ledger.merged_stats())] if ledger.stats else []


class MergeSchemas(Composite):
    """The ledgers' statistics as one, under the key 0."""

    def __init__(self, stats: Callable[[Ledger], list[tuple[int, ScanStats]]] = _scan_stats) -> None:
        super().__init__()
        self._stats = stats

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[tuple[int, ScanStats]]:
        merge = beam.CombinePerKey(_MergeStats().with_input_types(ScanStats).with_output_types(declare(ScanStats)))
        return flat_map(ledgers, "ScanStats", self._stats, tuple[int, ScanStats]) | "Merge" >> merge


def _failure(ledger: Ledger) -> list[tuple[int, Failure]]:
    return [(0, ledger.failure)] if ledger.failure else []


def _failure_or_stats(joined: tuple[int, Iterable[Element]]) -> list[Element]:
    elements = list(joined[1])
    return [earliest(of_type(Failure, elements)) or elements[0]]


class Summarise(Composite):
    """The ledgers' merged statistics, or the Failure that comes first."""

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[ScanStats | Failure]:
        joined = (ledgers | MergeSchemas(), flat_map(ledgers, "Failures", _failure, tuple[int, Failure])) | JoinByKey(
            int
        )
        return flat_map(joined, "Result", _failure_or_stats, Element)


def stats_of(ledgers: PCollection[Ledger]) -> beam.pvalue.AsList:
    """A side input: what is known of all records, from which a later pass learns its types."""
    return beam.pvalue.AsList(flat_map(ledgers | MergeSchemas(_for_types), "Stats", _value, ScanStats))


def _for_types(ledger: Ledger) -> list[tuple[int, ScanStats]]:
    return [(0, ledger.merged_stats().for_types())] if ledger.stats else []


def _value(pair: tuple[int, ScanStats]) -> list[ScanStats]:
    return [pair[1]]
