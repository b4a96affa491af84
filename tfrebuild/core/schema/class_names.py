"""The names of classes: which hold for a feature, and how a key is spelt with them."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.stats import FeatureId, FeatureStats, Schema

Names: TypeAlias = tuple[str, ...]  # by class number; empty if there are none
UNLABELLED = -1  # Hugging Face and TFDS both allow it

_ONE_FEATURE = re.compile(r"\s*`?(.*?)`?(?:\[-?[0-9]+\])?\s*", re.DOTALL)


class Unnamed(str):
    """A number that a label map skips. It stands in for a name, and differs from a class that is called `0`."""


@dataclass(frozen=True)
class ClassNames:
    """By the features' labels before `columns.rename`."""

    stored: dict[str, Names] = field(default_factory=dict)  # said by the input, of its own values
    given: dict[str, Names] = field(default_factory=dict)  # said by the config, of the values after its edits

    def __bool__(self) -> bool:
        return bool(self.stored or self.given)

    def after(self, assigned: Container[str] = ()) -> dict[str, Names]:
        """Once these features got other values."""
        return {label: names for label, names in self.stored.items() if label not in assigned} | self.given


def names_of_key(rules: Sequence[Any] | None, names: dict[str, Names]) -> tuple[Names, ...]:
    """For each part of a key, its names if it is just a feature, or one item of it."""
    matches = (_ONE_FEATURE.fullmatch(rule) if isinstance(rule, str) else None for rule in rules or ())
    return tuple(names.get(match[1], ()) if match else () for match in matches)


def name_of(value: Any, names: Names) -> str | None:
    """None also for a number that a label map skips, which is its own name."""
    return names[value] if type(value) is int and 0 <= value < len(names) and names[value] != str(value) else None


def key_name(key: Any, names: Sequence[Names]) -> str | None:
    """Of a plain key; None unless a part of it has a name."""
    parts = key if isinstance(key, list) else [key]
    found = list(map(name_of, parts, names)) if len(parts) == len(names) else []
    if all(name is None for name in found):
        return None
    return ", ".join(str(part) if name is None else name for part, name in zip(parts, found, strict=True))


def with_names(schema: Schema, names: dict[str, Names]) -> Schema:
    """To show them."""
    found = {schema.find(label): each for label, each in names.items()}
    named = {
        feature: replace(stats, names=found[feature])
        for feature, stats in schema.features.items()
        if feature in found and stats.kinds == ["int64"]
    }
    return replace(schema, features=schema.features | named)


def fitting_names(schema: Schema, names: dict[str, Names], config: Config, warnings: list[str]) -> dict[str, Names]:
    """Names that do not fit the values are an error if the config gave them, and are otherwise left out."""
    kept = {}
    for label, own in names.items():
        said = config.types.features.get(label)
        declared, feature = bool(said and said.names), schema.find(label)
        if config.columns.keeps(label) and (repeated := [name for name, n in Counter(own).items() if n > 1]):
            warnings.append(
                f"several classes of {label!r} have the same name, so an output adds its number to each later one: "
                + listed(repeated, show=repr)
            )
        if feature is None or not config.columns.keeps(label) or not (stats := schema.features[feature]).kinds:
            continue
        problem = None
        if stats.kinds != ["int64"]:
            problem = f"holds {' and '.join(stats.kinds)} values, and only whole numbers have class names"
        # The range is of all records, so it proves nothing against names for those that a rule lets through.
        elif not (declared and config.filters_records):
            problem = _uncovered(stats.ints or (), own)
        if problem is None and (skipped := _skipped(stats, own)):
            warnings.append(
                f"{label!r} holds numbers that its label map skips ({listed(skipped)}), so those classes are named by "
                "their numbers; check that the records and the map count from the same number"
            )
        if problem is None:
            kept[label] = own
        elif declared:
            raise _refusal(label, problem)
        else:
            warnings.append(f"{label!r} {problem}, so the input's names for it are left out")
    return kept


def _skipped(stats: FeatureStats, names: Names) -> list[int]:
    return [
        number
        for number, name in enumerate(names)
        if isinstance(name, Unnamed) and (stats.small_ints >> number & 1 or number in (stats.ints or ()))
    ]


def distinct(names: Names) -> Names:
    """Neither Hugging Face nor TFDS opens a dataset in which two classes have one name."""
    given, kept = set(names), dict[str, None]()
    for number, name in enumerate(map(str, names)):
        own = name
        while own in kept or (own != name and own in given):
            own += f" ({number})"
        kept[own] = None
    return tuple(kept)


def require_covered(label: str, values: Sequence[int], names: Names) -> None:
    if problem := _uncovered(values, names):
        raise _refusal(label, problem)


def _uncovered(values: Sequence[int], names: Names) -> str | None:
    outside = [value for value in values if not UNLABELLED <= value < len(names)]
    return f"holds the value {outside[0]}, but has names for 0 to {len(names) - 1:,}" if outside else None


def _refusal(label: str, problem: str) -> DataError:
    return DataError(f"schema.features: {label!r} {problem}.\nChange or remove its `names`.")


def named_fields(fields: Fields, origins: dict[FeatureId, str], names: dict[str, Names]) -> Fields:
    """`origins` has the label that each field had before `columns.rename`."""
    named = (replace(each, names=distinct(names.get(origins.get(each.id, ""), ())) or None) for each in fields.fields)
    return replace(fields, fields=tuple(named))


def label_map_of(fields: Fields) -> bytes:
    """For the Object Detection API, whose classes count from 1. It is empty unless the records have its layout."""
    labels = fields.by_label().get("image/object/class/label")
    if not (labels and labels.names):
        return b""
    from google.protobuf.text_encoding import CEscape  # slow to load, and seldom needed

    names = enumerate(labels.names)
    quoted = ((number, CEscape(name.encode(errors="replace"), as_utf8=True)) for number, name in names if number)
    return "".join(f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in quoted).encode()
