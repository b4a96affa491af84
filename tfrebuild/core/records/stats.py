"""What was seen of each feature. Merging is associative and commutative, and keeps which files said what."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tfrebuild.core.records.common_values import CommonValues
from tfrebuild.core.records.stored import StoredColumn
from tfrebuild.native import _native

Position: TypeAlias = tuple[int, int]  # a file's number, and a record's number in it
Files: TypeAlias = int  # a set of file numbers, one bit each
TensorType: TypeAlias = tuple[int, tuple[int, ...]]  # dtype number and sizes; -1 varies, dtype 0 is mixed
_Number = TypeVar("_Number", int, float)

FOREIGN_KEPT = 100
LIST_PREFIX = "feature_lists/"
# How images store their pixels: channels, and bits in each. Decoders disagree on the channels of `?`, which stands for
# palettes, colour keys, fewer bits and CMYK. `uneven` says that the images of one list differ in that or in size.
PIXELS = (*(f"{channels}x{bits}" for bits in (8, 16) for channels in "?1234"), "uneven")


class FeatureId(NamedTuple):
    name: str
    sequence: bool  # a feature list, rather than a feature


def file_numbers(files: Files) -> Iterator[int]:
    return (number for number, bit in enumerate(reversed(f"{files:b}")) if bit == "1")


@dataclass(frozen=True)
class FeatureStats:
    """A cell is a feature in one record, or one step of a feature list. Ranges are None until something is seen."""

    first: dict[str, Position] = field(default_factory=dict)  # by kind
    files_by_kind: dict[str, Files] = field(default_factory=dict)
    files: Files = 0
    files_with_lists: Files = 0
    present: int = 0
    size: int = 0
    kindless: int = 0  # cells
    empty: int = 0  # typed cells without values
    length: tuple[int, int] | None = None  # of typed cells
    steps: tuple[int, int] | None = None
    contents: dict[str, int] = field(default_factory=dict)  # how many bytes values hold text, JPEG, ...
    value_size: tuple[int, int] | None = None
    tensor: TensorType | None = None
    inexact: tuple[Position, int] | None = None  # the first integer that float32 cannot hold
    ints: tuple[int, int] | None = None
    floats: tuple[float, float] | None = None
    nans: int = 0
    width: tuple[int, int] | None = None
    height: tuple[int, int] | None = None
    common_values: CommonValues = field(default_factory=CommonValues)
    stored: StoredColumn | None = None  # the Parquet column behind it, when only looking
    names: tuple[str, ...] = ()  # of its classes; set after the merge, to be shown
    total: int = 0  # of the finite numbers, exactly, in units of 2^-149
    summed: int = 0
    pixel_bits: int = 0  # a bit for each of PIXELS
    small_ints: int = 0  # a bit for each number below 2^15 that occurs; known whenever `ints` is

    @property
    def pixels(self) -> set[str]:
        return {name for bit, name in enumerate(PIXELS) if self.pixel_bits >> bit & 1}

    @property
    def mean(self) -> float | None:
        return self.total / (self.summed << 149) if self.summed else None

    @property
    def common(self) -> dict[str | int, int]:
        return self.common_values.counts

    @property
    def common_is_exact(self) -> bool:
        return self.common_values.exact

    @property
    def kinds(self) -> list[str]:
        return sorted(self.first)

    @property
    def max_length(self) -> int:
        return self.length[1] if self.length else 0

    @property
    def min_length(self) -> int:
        return self.length[0] if self.length and not self.kindless else 0


@dataclass(frozen=True)
class Schema:
    features: dict[FeatureId, FeatureStats] = field(default_factory=dict)
    records: int = 0
    sequence_records: int = 0
    files: Files = 0  # those with records
    foreign: int = 0  # records that are neither Example nor SequenceExample
    first_foreign: tuple[tuple[int, int, int], ...] = ()  # file, record, offset

    @property
    def kind(self) -> str:
        if self.foreign:
            return "other"
        return "sequence_example" if self.sequence_records else "example"

    def label(self, feature: FeatureId) -> str:
        """The feature's name in configs, expressions and columns."""
        clash = feature.sequence and FeatureId(feature.name, False) in self.features
        return LIST_PREFIX + feature.name if clash else feature.name

    def labels(self) -> list[str]:
        return [self.label(feature) for feature in sorted(self.features)]

    def find(self, label: str) -> FeatureId | None:
        return next((feature for feature in meanings(label) if feature in self.features), None)


def meanings(label: str) -> list[FeatureId]:
    """What a name may stand for, likeliest first."""
    prefixed = [FeatureId(label.removeprefix(LIST_PREFIX), True)] if label.startswith(LIST_PREFIX) else []
    return [FeatureId(label, False), FeatureId(label, True), *prefixed]


def take_schema(scanner: _native.Scanner, file: int, records: int) -> Schema:
    """The schema of what `scanner` has seen since it was last asked, all from one file."""
    scanner.end_file(file)
    return take_files_schema(scanner, {file: records})


def take_files_schema(scanner: _native.Scanner, records: Mapping[int, int]) -> Schema:
    """The same for several files, which were each ended. `records` counts them by file."""
    profiles, sequence_records = scanner.take_profile()
    features = {}
    for feature, profile in profiles.items():
        common = CommonValues.of(profile.pop("common"), profile.pop("common_is_exact"))
        features[FeatureId(*feature)] = FeatureStats(**profile, common_values=common)
    files = sum(1 << file for file, count in records.items() if count)
    return Schema(features, sum(records.values()), sequence_records, files)


def with_stored(schema: Schema, stored: dict[str, StoredColumn]) -> Schema:
    features = {
        feature: replace(stats, stored=stored[feature.name]) if feature.name in stored else stats
        for feature, stats in schema.features.items()
    }
    return replace(schema, features=features)


def shifted(schema: Schema, records: int) -> Schema:
    """For a range that turned out to start at record number `records` of its file."""

    def moved(position: Position) -> Position:
        return position[0], position[1] + records

    features = {
        feature: replace(
            stats,
            first={kind: moved(position) for kind, position in stats.first.items()},
            inexact=stats.inexact and (moved(stats.inexact[0]), stats.inexact[1]),
        )
        for feature, stats in schema.features.items()
    }
    first_foreign = tuple((file, record + records, offset) for file, record, offset in schema.first_foreign)
    return replace(schema, features=features, first_foreign=first_foreign)


def merge_schemas(a: Schema, b: Schema) -> Schema:
    return Schema(
        _combined(a.features, b.features, _merge_stats),
        a.records + b.records,
        a.sequence_records + b.sequence_records,
        a.files | b.files,
        a.foreign + b.foreign,
        tuple(sorted(a.first_foreign + b.first_foreign)[:FOREIGN_KEPT]),
    )


def _combined(a: dict[Any, Any], b: dict[Any, Any], combine: Any) -> dict[Any, Any]:
    return a | {key: combine(a[key], value) if key in a else value for key, value in b.items()}


def _span(a: tuple[_Number, _Number] | None, b: tuple[_Number, _Number] | None) -> tuple[_Number, _Number] | None:
    return (min(a[0], b[0]), max(a[1], b[1])) if a and b else a or b


def _merge_tensors(a: TensorType | None, b: TensorType | None) -> TensorType | None:
    if not a or not b:
        return a or b
    if a[0] != b[0] or len(a[1]) != len(b[1]):
        return 0, ()
    return a[0], tuple(x if x == y else -1 for x, y in zip(a[1], b[1], strict=True))


def _merge_stats(a: FeatureStats, b: FeatureStats) -> FeatureStats:
    return FeatureStats(
        first=_combined(a.first, b.first, min),
        files_by_kind=_combined(a.files_by_kind, b.files_by_kind, int.__or__),
        files=a.files | b.files,
        files_with_lists=a.files_with_lists | b.files_with_lists,
        present=a.present + b.present,
        size=a.size + b.size,
        kindless=a.kindless + b.kindless,
        empty=a.empty + b.empty,
        length=_span(a.length, b.length),
        steps=_span(a.steps, b.steps),
        contents=_combined(a.contents, b.contents, int.__add__),
        value_size=_span(a.value_size, b.value_size),
        tensor=_merge_tensors(a.tensor, b.tensor),
        inexact=min(a.inexact, b.inexact) if a.inexact and b.inexact else a.inexact or b.inexact,
        ints=_span(a.ints, b.ints),
        floats=_span(a.floats, b.floats),
        nans=a.nans + b.nans,
        width=_span(a.width, b.width),
        height=_span(a.height, b.height),
        common_values=a.common_values + b.common_values,
        stored=a.stored + b.stored if a.stored and b.stored else a.stored or b.stored,
        total=a.total + b.total,
        summed=a.summed + b.summed,
        pixel_bits=a.pixel_bits | b.pixel_bits,
        small_ints=a.small_ints | b.small_ints,
    )
