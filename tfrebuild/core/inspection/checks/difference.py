"""How two datasets differ, from what their scans found."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from tfrebuild.core import warnings
from tfrebuild.core.errors import counted
from tfrebuild.core.inspection.checks.gate import FEWEST_RECORDS, Failed, Gate, Judged
from tfrebuild.core.inspection.checks.gate_rules import FeatureRule, GateRules
from tfrebuild.core.inspection.checks.meaning import changed_meaning
from tfrebuild.core.inspection.checks.side import Side
from tfrebuild.core.records.stats import FeatureId, Schema

CHANGES = ("added", "removed", "changed", "moved")


@dataclass(frozen=True)
class Difference:
    old: Side
    new: Side
    rules: GateRules
    notes: list[str] = field(default_factory=list)  # the warnings of the scans
    key: str | None = None
    records: dict[str, int] = field(default_factory=dict)  # by each of CHANGES, with a key
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # the first of each

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.old, self.new)

    @cached_property
    def features(self) -> dict[str, FeatureId]:
        """Of either side, by their labels."""
        both = Schema(self.old.features | self.new.features)
        return {both.label(feature): feature for feature in sorted(both.features)}

    @cached_property
    def _rule_of(self) -> dict[str, FeatureRule]:
        return self.rules.by_feature(list(self.features))

    @cached_property
    def ignored(self) -> set[str]:
        return {label for label, rule in self._rule_of.items() if rule.ignores}

    @cached_property
    def _shared(self) -> dict[str, FeatureId]:
        return {label: f for label, f in self.features.items() if f in self.old.features and f in self.new.features}

    def _lacking(self, side: Side, other: Side) -> list[str]:
        absent = set(side.lacks(other))
        return [label for label, feature in self.features.items() if feature in absent]

    @cached_property
    def added(self) -> list[str]:
        return self._lacking(self.old, self.new)

    @cached_property
    def removed(self) -> list[str]:
        return self._lacking(self.new, self.old)

    @cached_property
    def retyped(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for label, feature in self._shared.items():
            kinds = {"old": self.old.features[feature].kinds, "new": self.new.features[feature].kinds}
            if kinds["old"] != kinds["new"]:
                found[label] = kinds
            elif change := changed_meaning(self.old.meaning(feature), self.new.meaning(feature)):
                found[label] = kinds | {"meaning": {"old": change[0], "new": change[1]}}
        return found

    @cached_property
    def judged(self) -> dict[str, Judged]:
        """The features that both have, unless strings would be compared with numbers."""
        chosen = {}
        for label, feature in self._shared.items():
            kinds = {*self.old.features[feature].kinds, *self.new.features[feature].kinds}
            if label not in self.ignored and ("bytes" not in kinds or len(kinds) == 1) and self.gate.compared:
                chosen[label] = feature
        return {label: self.gate.judge(f, label, self._rule_of.get(label), len(chosen)) for label, f in chosen.items()}

    @cached_property
    def drift(self) -> dict[str, Judged]:
        """Ids and times are in it only if they fail."""
        return {label: each for label, each in self.judged.items() if each.role == "values" or each.failed}

    def _schema_changes(self) -> Iterator[Failed]:
        old, new = (side.scan_stats.schema.kind == "other" for side in (self.old, self.new))
        if old != new:
            was, now = ("neither Examples nor SequenceExamples" if other else "Examples" for other in (old, new))
            yield Failed(None, "kind", f"the records were {was}, and are {now}")
            return
        yield from (Failed(label, "added", "only the new dataset has it") for label in self.added)
        yield from (Failed(label, "removed", "only the old dataset has it") for label in self.removed)
        for label, change in self.retyped.items():
            held = change.get("meaning") or {side: " and ".join(change[side]) or "no values" for side in change}
            yield Failed(label, "retyped", f"it held {held['old']}, and holds {held['new']}")

    def _unchecked(self) -> Iterator[Failed]:
        """What could not be compared, and so must not pass."""
        for gap in self.new.source.dataset.missing_shards:
            yield Failed(None, "missing_shards", f"in the new dataset, {gap}")
        foreign = self.new.scan_stats.schema.foreign
        if foreign and self.old.scan_stats.schema.foreign and not self.rules.records:
            cause = (
                f"no feature was compared, because the new dataset has {counted(foreign, 'record')} of another kind "
                "than Examples. To judge by counts alone, give --rules with `records: {change: 0.2}`"
            )
            yield Failed(None, "unchecked", cause)
        for label, feature in self._shared.items():
            kinds = self.new.features[feature].kinds
            if "bytes" in kinds and len(kinds) > 1 and label not in self.retyped:
                cause = f"it holds {' and '.join(kinds)}, which cannot be compared. Mend it, or `ignore` it in --rules"
                yield Failed(label, "unchecked", cause)

    @cached_property
    def failed(self) -> list[Failed]:
        found = [each for each in (*self._schema_changes(), *self._unchecked()) if each.feature not in self.ignored]
        for label, judged in self.judged.items():
            # That a feature's values moved is no news once its type has changed.
            found += judged.failed if label not in self.retyped or label in self._rule_of else ()
        return [*found, *self.gate.failed_counts(self.rules.records)]

    @cached_property
    def too_few(self) -> list[str]:
        """The splits in which a drift could hide. Where the values are the very same, none can."""
        moved = any(each.drift.cause or each.drift.distance for each in self.judged.values())
        small = [split for split in self.gate.compared if self.gate.fewest(split) < FEWEST_RECORDS]
        return [split or "all splits together" for split in small] if moved else []

    @cached_property
    def warnings(self) -> list[str]:
        found = [*self.notes, *(() if self.rules.records else self.gate.large_changes())]
        found += [
            warnings.ignored_change(each.feature, each.cause)
            for each in self._schema_changes()
            if each.feature in self.ignored
        ]
        if self.too_few:
            found.append(warnings.too_few_to_judge(self.too_few, FEWEST_RECORDS))
        return found

    def to_json(self) -> dict[str, Any]:
        old = self.old
        new = self.new
        keyed = {"records": self.records, "examples": self.examples} if self.key else {}
        return {
            "ok": not self.failed,
            "failed": list(map(asdict, self.failed)),
            "too_few": self.too_few,
            "kind": {"old": old.scan_stats.schema.kind, "new": new.scan_stats.schema.kind},
            "added": self.added,
            "removed": self.removed,
            "retyped": self.retyped,
            "splits": {split: {"old": old.records(split), "new": new.records(split)} for split in self.gate.splits},
            "drift": {
                label: {"distance": each.drift.distance, "drifted": bool(each.failed)}
                | {"threshold": each.drift.threshold, "of": each.drift.of, "split": each.split}
                for label, each in self.drift.items()
            },
            "id_like": [label for label, each in self.judged.items() if each.role != "values"],
            "ignored": sorted(self.ignored),
            **keyed,
            "warnings": self.warnings,
        }
