"""One of the two datasets that `diff` compares, as its scan found it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from tfrebuild.core.config.model import Declaration
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.profile.distribution import Distribution
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.source import Source
from tfrebuild.core.inspection.checks.meaning import Meaning
from tfrebuild.core.records.column_types import ColumnType
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema


@dataclass(frozen=True)
class Side:
    name: str
    source: Source
    scan_stats: ScanStats  # of the features that are compared
    probed: Schema  # of the first records, which knows their commonest values
    column_types: dict[str, ColumnType]  # as they are stored, though `source` may count times in the other side's unit

    @property
    def features(self) -> dict[FeatureId, FeatureStats]:
        return self.scan_stats.schema.features

    @cached_property
    def splits(self) -> Counter[str]:
        """The records in each."""
        found: Counter[str] = Counter()
        for number, file in enumerate(self.source.dataset.files):
            found[file.split] += self.scan_stats.file_records[number]
        return found

    def records(self, split: str | None) -> int:
        """None stands for all splits together."""
        return self.splits.total() if split is None else self.splits[split]

    def distribution(self, feature: FeatureId, split: str | None) -> Distribution:
        found = self.scan_stats.profile.by_split
        each = [
            found[name, feature] for name in (self.splits if split is None else [split]) if (name, feature) in found
        ]
        return sum(each[1:], each[0]) if each else Distribution()

    @cached_property
    def _declarations(self) -> dict[str, Declaration]:
        return self.source.declarations()

    def meaning(self, feature: FeatureId) -> Meaning:
        label = self.scan_stats.schema.label(feature)
        known = self.source.dataset.sidecars.names
        names = known.given.get(label) or known.stored.get(label, ())
        unit = min(self.source.dataset.sidecars.units.get(label, ()), default=None)
        return Meaning(self.features[feature], names, self.column_types.get(label), self._declarations.get(label), unit)

    def lacks(self, other: "Side") -> list[FeatureId]:
        """A column of nulls reads as no feature at all, so there a feature that never has a kind is not missed."""
        columnar = all(format_named(name).columnar for name in self.source.dataset.by_format())
        absent = sorted(other.features.keys() - self.features.keys())
        return [feature for feature in absent if other.features[feature].kinds or not columnar]
