"""Beam's side of the merges. Beam chooses their order and grouping, and neither changes the result."""

from collections.abc import Iterable

import apache_beam as beam

from tfrebuild.core.scan.scan import Findings, merge_findings


class MergeFindings(beam.CombineFn):
    """Merges the shards' schemas, with their counts and damage."""

    def create_accumulator(self) -> Findings:
        return Findings()

    def add_input(self, merged: Findings, findings: Findings) -> Findings:
        return merge_findings([merged, findings])

    def merge_accumulators(self, parts: Iterable[Findings]) -> Findings:
        return merge_findings(parts)

    def extract_output(self, merged: Findings) -> Findings:
        return merged
