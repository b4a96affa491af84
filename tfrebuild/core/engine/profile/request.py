"""What `inspect`, `diff` and `verify` ask of a scan besides the schema, and the answers, which merge in any order."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.profile.conformance import Expectation, Offenders, offences
from tfrebuild.core.engine.profile.distribution import Distribution, mixed
from tfrebuild.core.engine.profile.histogram import Histogram
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.probe import Shape, shape_of
from tfrebuild.core.expressions.rules.rule import ExpressionRule
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.records.carrying import unrounded
from tfrebuild.core.records.every_feature import Part
from tfrebuild.core.records.stats import FeatureId, Schema
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array


def _any_length(text: str) -> str:
    """The name under which a counted feature is read, apart from the same feature in an expression."""
    return f"\0{text}"


@dataclass(frozen=True)
class ProfileRequest:
    only: ExpressionRule | None = None  # the scan looks at no record that fails this
    counts: dict[str, ExpressionRule | None] = field(default_factory=dict)  # None: the text is a feature's name
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the features that those expressions read
    charted_splits: tuple[str, ...] = ()  # each of these gets distributions of its own
    contents: bool = False  # the ledger gets a hash of each record's values
    expected: dict[FeatureId, Expectation] | None = None
    likely: tuple[FeatureId, ...] = ()  # for the three above, decoded in the scan's own pass
    ignored: frozenset[FeatureId] = frozenset()
    kept: frozenset[FeatureId] | None = None  # None is all others

    @property
    def counted_shapes(self) -> dict[str, Shape]:
        names = (text for text, rule in self.counts.items() if rule is None)
        shapes = {_any_length(name): replace(shape_of(name, Schema(), {}), is_list=True) for name in names}
        return self.shapes | shapes if self.counts else {}

    @property
    def of_every_feature(self) -> bool:
        return bool(self.charted_splits) or self.contents or self.expected is not None

    def asks_about(self, feature: tuple[str, bool]) -> bool:
        return feature not in self.ignored if self.kept is None else feature in self.kept

    def passing(self, batch: Batch, file: InputFile) -> Array:
        rows = np.arange(len(batch))
        if self.only is None:
            return rows
        try:
            passes, known = self.only.verdicts(View.decode(batch, file, self.shapes), rows)
        except RowError as error:
            raise error.located(lambda row: batch.place(file, row)) from None
        return np.flatnonzero(passes & known)


@dataclass
class Profile:
    histograms: dict[str, Histogram] = field(default_factory=dict)
    by_split: dict[tuple[str, FeatureId], Distribution] = field(default_factory=dict)
    offenders: dict[tuple[FeatureId, str], Offenders] = field(default_factory=dict)  # by the check's name

    def count(self, request: ProfileRequest, view: View) -> None:
        for text, rule in request.counts.items():
            found = Histogram.of(view, _any_length(text)) if rule is None else Histogram.of_rule(view, rule)
            self.histograms[text] = self.histograms.get(text, Histogram()) + found

    def observe(
        self, request: ProfileRequest, parts: Iterable[Part], file: int, batch: Batch, split: str = ""
    ) -> Array:
        """Returns the hashes of the records' contents, if they are asked for."""
        contents = np.zeros(len(batch) if request.contents else 0, np.uint64)
        for part in parts:
            if split in request.charted_splits and part.offsets[-1]:
                if (split, part.feature) not in self.by_split:
                    self.by_split[split, part.feature] = Distribution()
                self.by_split[split, part.feature].observe(part)
            if request.contents and part.offsets[-1]:
                contents[part.rows] += _content_hashes(part)
            if request.expected is not None:
                for check, found in offences(part, request.expected.get(part.feature), file, batch.first_record):
                    if found.records or found.values:
                        _add(self.offenders, (part.feature, check), found)
        return contents

    def add(self, other: "Profile") -> None:
        for text, histogram in other.histograms.items():
            self.histograms[text] = self.histograms.get(text, Histogram()) + histogram
        for pair, distribution in other.by_split.items():
            _add(self.by_split, pair, distribution)
        for key, offenders in other.offenders.items():
            _add(self.offenders, key, offenders)

    def shifted(self, records: int) -> "Profile":
        return replace(self, offenders={key: each.shifted(records) for key, each in self.offenders.items()})


def _add(totals: dict[Any, Any], key: Any, more: Any) -> None:
    totals[key] = totals[key] + more if key in totals else more


def _content_hashes(part: Part) -> Array:
    """To be summed over the features. Without values it is 0, since formats differ in how they say `none`."""
    column = part.column if part.exact is None else unrounded(part.column, part.exact)
    lengths = np.diff(part.column.offsets)
    if isinstance(column.values, tuple):
        hashes = _native.hash_strings(column.values, 0)
    elif column.kind == "float":
        hashes = ~mixed(_native.number_keys(np.where(np.isnan(column.values), np.nan, column.values)))
        if column.digits is not None:  # those that float64 holds must hash as it does
            spelt = keys.encode_digits(column.digits)
            is_finer = ~arrays.to_numpy(pc.equal(spelt, keys.encode_column(column.values, unrounded=True)))
            hashes[is_finer] = _native.hash_strings(arrays.strings_of(spelt), 0)[is_finer]
    else:
        hashes = mixed(column.values)
    name = _native.hash_strings(arrays.strings_of(arrays.binary_of([part.feature.name.encode()])), 0)
    if not column.steps and (lengths == 1).all():
        return mixed(hashes + mixed(name))
    places = np.arange(len(hashes)) - np.repeat(column.offsets[:-1], lengths)
    if column.steps:
        steps = np.arange(len(lengths)) - np.repeat(column.steps[1][:-1], np.diff(column.steps[1]))
        places += np.repeat(steps + 1 << 32, lengths)
    sums = arrays.offsets_of(mixed(hashes + mixed(places.view(np.uint64) + name)), np.uint64)
    return np.diff(sums[part.offsets])
