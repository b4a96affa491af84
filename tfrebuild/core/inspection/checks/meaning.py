"""What a feature's values stand for, beyond the kind in which they are stored."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfrebuild.core.config.model import RAW_DTYPES, Declaration
from tfrebuild.core.inspection.checks.shares import Groups
from tfrebuild.core.records.class_names import Names, distinct
from tfrebuild.core.records.column_types import ColumnType, measures
from tfrebuild.core.records.fields import TENSOR_DTYPES
from tfrebuild.core.records.stats import FeatureStats

_ENOUGH = 20  # records, before it is no accident that they all have one shape
_CONTENTS = {"text": "text", "controls": "other bytes", "opaque": "other bytes", "tensor": "serialized tensors"}


@dataclass(frozen=True)
class Meaning:
    stats: FeatureStats
    names: Names = ()
    column: ColumnType | None = None
    declared: Declaration | None = None
    unit: str | None = None  # of the integers that an earlier run made of times

    @property
    def is_instant(self) -> bool:
        return bool(self.column and self.column.unit and measures(self.column.value) == "instant")

    @property
    def is_duration(self) -> bool:
        return bool(self.column and self.column.unit and measures(self.column.value) == "duration")

    @property
    def contents(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for name, count in self.stats.contents.items():
            if name != "empty":
                found[_CONTENTS.get(name, name.upper())] += count
        return found

    def aspects(self) -> dict[str, str]:
        """Only what the data shows for certain. A format that cannot say something does not contradict another."""
        stats = self.stats
        found = {}
        if self.column and self.column.unit:
            found["unit"] = f"{measures(self.column.value)}s in {self.column.unit}".replace("of days", "of day")
        elif stats.stored and stats.kinds == ["int64"]:
            found["unit"] = "plain numbers"
        if unit := (self.column and self.column.unit) or (stats.kinds == ["int64"] and self.unit):
            found["counts"] = f"times in {unit}"
        if self.declared and self.declared.shape and self.declared.shape[0] is None and self.declared.shape[1:]:
            found["rows"] = f"rows of the shape {list(self.declared.shape[1:])}"
        if self.column and self.column.value != pa.null():
            found["levels"] = "lists of " * len(self.column.sizes) + "single values"
        if self.declared and self.declared.content in RAW_DTYPES and stats.kinds == ["bytes"]:
            found["buffer"] = f"buffers of {self.declared.content}"
        if self.declared and self.declared.shape and len(self.declared.shape) > 1 and None not in self.declared.shape:
            found["shape"] = f"arrays of the shape {list(self.declared.shape)}"
        if stats.contents.keys() == {"tensor"} and stats.tensor and stats.tensor[0] in TENSOR_DTYPES:
            dtype, sizes = stats.tensor
            found["tensor"] = f"{TENSOR_DTYPES[dtype]} tensors of rank {len(sizes)}"
            if -1 not in sizes and stats.present >= _ENOUGH:
                found["shape"] = f"arrays of the shape {list(sizes)}"
        contents = self.contents
        for name, count in contents.items():
            # Short random bytes are text now and then, so a few values of them prove nothing.
            if count >= 0.95 * contents.total() and (count >= _ENOUGH or name != "other bytes"):
                found["content"] = name
        if stats.present < _ENOUGH:
            return found
        if stats.length and stats.length[0] == stats.length[1] > 0:
            found["length"] = "single values" if stats.length[0] == 1 else f"lists of {stats.length[0]:,}"
        if stats.width and stats.height and stats.width[0] == stats.width[1] and stats.height[0] == stats.height[1]:
            found["size"] = f"images of {stats.width[0]} by {stats.height[0]} pixels"
        pixels = stats.pixels - {"uneven"}
        if len(pixels) == 1:
            channels, bits = pixels.pop().split("x")
            if channels != "?":
                found["pixels"] = f"{channels}-channel images of {bits} bits"
        return found


def changed_meaning(old: Meaning, new: Meaning) -> tuple[str, str] | None:
    """What the values were and what they are, if that differs. A class that was added at the end changes nothing."""
    for number, names in enumerate(zip(distinct(old.names), distinct(new.names), strict=False)):
        if names[0] != names[1]:
            return f"classes in which {number} is {names[0]!r}", f"classes in which {number} is {names[1]!r}"
    before = old.aspects()
    after = new.aspects()
    return next(((was, after[name]) for name, was in before.items() if after.get(name, was) != was), None)


def content_groups(old: Meaning, new: Meaning) -> Iterator[Groups]:
    """Shows that some of the values are another kind of file, or no file any more."""
    contents = old.contents, new.contents
    names = sorted({*contents[0], *contents[1]})
    if len(names) > 1:
        counts = np.array([[side[name] for name in names] for side in contents])
        longest = max(each.stats.max_length * (each.stats.steps or (1, 1))[1] for each in (old, new))

        def describe(at: int, was: str, now: str) -> str:
            return f"{was} of its values were {names[at]}, and {now} are"

        yield Groups("values", counts, counts.sum(axis=1), describe, max(1, longest))
