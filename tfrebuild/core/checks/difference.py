"""How two datasets differ, from what their scans found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tfrebuild.core.checks.drift import Drift, drift_of
from tfrebuild.core.formats.files import Dataset, split_order
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.ledger.stats import ScanStats
from tfrebuild.core.profile.distribution import Distribution
from tfrebuild.core.schema.stats import FeatureId, FeatureStats, Schema

CHANGES = ("added", "removed", "changed", "moved")


@dataclass(frozen=True)
class Side:
    name: str
    dataset: Dataset
    scan_stats: ScanStats  # of the features that are compared

    @property
    def features(self) -> dict[FeatureId, FeatureStats]:
        return self.scan_stats.schema.features

    def lacks(self, other: "Side") -> list[FeatureId]:
        """A column of nulls reads as no feature at all, so there a feature that never has a kind is not missed."""
        columnar = all(format_named(name).columnar for name in self.dataset.by_format())
        absent = sorted(other.features.keys() - self.features.keys())
        return [feature for feature in absent if other.features[feature].kinds or not columnar]

    def records_in(self, split: str) -> int:
        files = enumerate(self.dataset.files)
        return sum(self.scan_stats.file_records[number] for number, file in files if file.split == split)


@dataclass(frozen=True)
class Difference:
    old: Side
    new: Side
    key: str | None = None
    records: dict[str, int] = field(default_factory=dict)  # by each of CHANGES, with a key
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the first of each
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def labels(self) -> dict[FeatureId, str]:
        both = Schema(self.old.features | self.new.features)
        return {feature: both.label(feature) for feature in sorted(both.features)}

    @cached_property
    def retyped(self) -> dict[str, dict[str, list[str]]]:
        old, new = self.old.features, self.new.features
        return {
            label: {"old": old[feature].kinds, "new": new[feature].kinds}
            for feature, label in self.labels.items()
            if feature in old and feature in new and old[feature].kinds != new[feature].kinds
        }

    @cached_property
    def distributions(self) -> dict[str, list[Distribution]]:
        """Of the features that both have, unless strings would be compared with numbers."""
        sides, found = (self.old, self.new), {}
        for feature, label in self.labels.items():
            if all(feature in side.features for side in sides):
                kinds = {kind for side in sides for kind in side.features[feature].kinds}
                if "bytes" not in kinds or len(kinds) == 1:
                    found[label] = [
                        side.scan_stats.profile.distributions.get(feature, Distribution()) for side in sides
                    ]
        return found

    @cached_property
    def _measured(self) -> dict[str, Drift]:
        records = [side.scan_stats.schema.records for side in (self.old, self.new)]
        return {label: drift_of(label, pair, records) for label, pair in self.distributions.items()}

    @property
    def drift(self) -> dict[str, Drift]:
        """An id is in it only if it went missing."""
        return {label: each for label, each in self._measured.items() if each.of != "presence" or each.drifted}

    def to_json(self) -> dict[str, Any]:
        old, new, drift = self.old, self.new, self.drift
        kinds = {"old": old.scan_stats.schema.kind, "new": new.scan_stats.schema.kind}
        added = [self.labels[feature] for feature in old.lacks(new)]
        removed = [self.labels[feature] for feature in new.lacks(old)]
        alike = (kinds["old"] == "other") == (kinds["new"] == "other") and not (added or removed or self.retyped)
        splits = sorted({*old.dataset.splits, *new.dataset.splits}, key=split_order)
        keyed = {"records": self.records, "examples": self.examples} if self.key else {}
        return {
            "ok": alike and not any(each.drifted for each in drift.values()),
            "kind": kinds,
            "added": added,
            "removed": removed,
            "retyped": self.retyped,
            "splits": {split: {"old": old.records_in(split), "new": new.records_in(split)} for split in splits},
            "drift": {
                label: {"distance": each.distance, "drifted": each.drifted, "threshold": each.threshold, "of": each.of}
                for label, each in drift.items()
            },
            "id_like": [label for label, each in self._measured.items() if each.of == "presence"],
            **keyed,
            "warnings": self.warnings,
        }
