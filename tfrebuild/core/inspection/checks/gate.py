"""Holds each feature's values, and each split's count, to the user's rules or to the defaults."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfrebuild.core import warnings
from tfrebuild.core.engine.profile.distribution import Distribution
from tfrebuild.core.errors import ConfigError, counted, require_known_splits
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.inspection.checks.drift import Drift, Role, drift_of, role_of, surprise_for
from tfrebuild.core.inspection.checks.gate_rules import Bounds, FeatureRule, RecordsRule
from tfrebuild.core.inspection.checks.meaning import Meaning, content_groups
from tfrebuild.core.inspection.checks.shares import greatest_move, percent
from tfrebuild.core.inspection.checks.side import Side
from tfrebuild.core.inspection.checks.value_groups import Pair, shown
from tfrebuild.core.records.stats import FeatureId

FEWEST_RECORDS = 30  # with fewer, only a gross change stands out from chance
_LARGE_CHANGE = 0.5  # of a split's count


@dataclass(frozen=True)
class Failed:
    feature: str | None
    rule: str
    cause: str
    split: str | None = None


@dataclass(frozen=True)
class Judged:
    """One feature."""

    role: Role
    drift: Drift  # where it is worst
    split: str | None  # of that drift
    failed: list[Failed]


@dataclass(frozen=True)
class Gate:
    old: Side
    new: Side

    @cached_property
    def splits(self) -> list[str]:
        return sorted({*self.old.splits, *self.new.splits}, key=split_order)

    @cached_property
    def compared(self) -> list[str | None]:
        """The splits that both have; and None, for all together, if some records would else go unjudged."""
        shared = [split for split in self.splits if self.fewest(split)]
        judged = [split for split in shared if self.fewest(split) >= FEWEST_RECORDS]
        together = len(judged) < len(self.splits) > 1 and self.fewest(None)
        return [*shared, *([None] if together else [])]

    def fewest(self, split: str | None) -> int:
        return min(self.old.records(split), self.new.records(split))

    def _within(self, split: str | None) -> str:
        return f"in {split}, " if split and len(self.splits) > 1 else ""

    def pair(self, feature: FeatureId, label: str, split: str | None) -> Pair:
        old, new = (side.distribution(feature, split) for side in (self.old, self.new))
        texts: list[str] = []
        if len(old.strings.keys) + len(new.strings.keys) > 1000:
            probed = (side.probed.features.get(feature) for side in (self.old, self.new))
            common = [item for stats in probed if stats for item in stats.common.items()]
            texts = [text for text, _ in sorted(common, key=lambda item: -item[1]) if isinstance(text, str)]
        records = self.old.records(split), self.new.records(split)
        return Pair(label, old, new, records, self.new.meaning(feature).names, texts)

    def judge(self, feature: FeatureId, label: str, rule: FeatureRule | None, features: int) -> Judged:
        """The more `features` there are, the more surprising a move must be."""
        meanings = (self.old.meaning(feature), self.new.meaning(feature))
        whole = self.pair(feature, label, None)
        surprise = surprise_for(features * len(self.compared))
        threshold = rule.distance if rule else None
        role: Role = _role(whole, meanings) if threshold is None else "values"
        drifts = {
            split: drift_of(self.pair(feature, label, split), role, surprise, threshold) for split in self.compared
        }
        if rule and threshold is None:
            drifts = {split: replace(each, rule=None) for split, each in drifts.items()}
        elif not rule and not any(each.drifted for each in drifts.values()):
            move = greatest_move(list(content_groups(*meanings)))
            if move and move.surprise > surprise:
                drifts[None] = replace(drift_of(whole, role, surprise), rule="share", cause=move.cause)
        if any(each.drifted for split, each in drifts.items() if split):
            drifts.pop(None, None)  # It would say the same again.
        failed = []
        for split, each in drifts.items():
            if each.rule:
                limit = "" if threshold is None else f"; the distance is {each.distance:.3f}, and may be {threshold:g}"
                failed.append(Failed(label, each.rule, self._within(split) + each.cause + limit, split))
        if rule:
            failed += self._bounded(feature, label, rule)
        worst = max(drifts, key=lambda at: (drifts[at].drifted, drifts[at].distance - drifts[at].threshold))
        return Judged(role, drifts[worst], worst, failed)

    def _figures(self) -> list[tuple[str | None, str]]:
        """Each new split, after the old split that it is held against."""
        return [(split if self.old.records(split) else None, split) for split in self.splits if self.new.records(split)]

    def _bounded(self, feature: FeatureId, label: str, rule: FeatureRule) -> Iterator[Failed]:
        if rule.mean and "bytes" in self.new.features[feature].kinds:
            raise ConfigError(f"rules: features: {label!r} holds strings, which have no mean.\nUse `distance` for it.")
        for before, split in self._figures():
            old = self.old.distribution(feature, before)
            new = self.new.distribution(feature, split)
            if rule.presence:
                was = _present(old) / self.old.records(before)
                now = _present(new) / self.new.records(split)
                if limit := rule.presence.broken_by(was, now):
                    cause = f"it was in {percent(was)} of records, and is in {percent(now)}; {limit}"
                    yield Failed(label, "presence", self._within(split) + cause, split)
            if rule.mean and (broken := _broken_mean(rule.mean, old, new)):
                yield Failed(label, "mean", self._within(split) + broken, split)

    def _counts(self) -> Iterator[tuple[str | None, int, int, str]]:
        """Two lone splits are compared whatever their names."""
        lone = len(self.old.splits) == len(self.new.splits) == 1
        for split in self.new.splits if lone else self.splits:
            old = self.old.records(None if lone else split)
            new = self.new.records(split)
            yield split, old, new, f"{'the dataset' if lone else split} had {counted(old, 'record')}, and has {new:,}"

    def failed_counts(self, rule: RecordsRule | None) -> Iterator[Failed]:
        """A rule that says how far a count may fall replaces the defaults for it."""
        if rule:
            require_known_splits("rules: records.splits", rule.splits or (), self.splits)
        for split, old, new, change in self._counts():
            bounds = rule.of_split(split) if rule else None
            if bounds and (limit := bounds.broken_by(old, new)):
                yield Failed(None, "records", f"{change}; {limit}", split)
            elif not (bounds and bounds.limits_a_fall) and (loss := _loss(old, new)):
                remedy = f"To allow that, give --rules with `records: {{splits: {{{split}: {{min: {min(new, 1)}}}}}}}`"
                yield Failed(None, "records", f"{change}, {loss}. {remedy}", split)

    def large_changes(self) -> Iterator[str]:
        for _, old, new, change in self._counts():
            if abs(new - old) >= max(1, _LARGE_CHANGE * old) and not _loss(old, new):
                yield warnings.count_changed(change)


def _loss(old: int, new: int) -> str | None:
    """Why a count that fell so leaves the new records unchecked, if it does."""
    if old and not new:
        return "so it is gone"
    if new < FEWEST_RECORDS <= old:
        return f"which is too few to judge (the least is {FEWEST_RECORDS})"
    return None


def _role(pair: Pair, meanings: Sequence[Meaning]) -> Role:
    """A column's type knows better than its name and its values."""
    if any(each.is_instant for each in meanings):
        return "times"
    return "values" if any(each.is_duration for each in meanings) else role_of(pair)


def _present(distribution: Distribution) -> int:
    """A lone NaN is how a table says that it has no value."""
    lone_nans = distribution.nans if distribution.longest <= 1 else 0
    return int(distribution.records - lone_nans)


def _broken_mean(bounds: Bounds, old: Distribution, new: Distribution) -> str | None:
    if old.mean is None and new.mean is None:
        return None  # A split may never have had the feature, as a test set has no labels.
    # A bound of 0.1 must allow the float32 that stands for 0.1, and a sum depends a little on its order.
    sizes = np.abs(new.numbers.quantiles(np.array([0.01, 0.99]))) if new.numbers.total else np.zeros(1)
    slack = 1e-7 * abs(new.mean or 0) + 1e-12 * float(sizes[np.isfinite(sizes)].max(initial=0))
    limit = bounds.broken_by(old.mean, new.mean, slack)
    was, now = ("missing" if each.mean is None else shown(each.mean) for each in (old, new))
    return limit and f"its mean was {was}, and is {now}; {limit}"
