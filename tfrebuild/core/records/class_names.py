"""The names of classes: which hold for a feature, and how a key is spelt with them."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from tfrebuild.core import warnings
from tfrebuild.core.config.mentions import mentioned_by
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.stats import FeatureId, FeatureStats, Schema

Names: TypeAlias = tuple[str, ...]  # by class number; empty if there are none
DETECTION_LABEL = "image/object/class/label"
BACKGROUND = ("background", "(no class)")  # for the label 0; the second where a class has the first name
UNLABELLED = -1  # Hugging Face and TFDS both allow it
NO_CLASS = -2  # in place of a new number, for an old one that has no name

_ONE_FEATURE = re.compile(r"\s*`?(.*?)`?(?:\[-?[0-9]+\])?\s*", re.DOTALL)


class Unnamed(str):
    """A number that a label map skips. It stands in for a name, and differs from a class that is called `0`."""


class DisplayName(str):
    """The `display_name` of a label map, which people read. Records hold its `name`."""

    name: str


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


class Renumbering(NamedTuple):
    label: str
    numbers: tuple[int, ...]  # the new number of each old one


def united(each: Iterable[Names]) -> Names:
    """The first names, and then those that only later ones have."""
    names, *later = each
    for later_names in later:
        numbers = new_numbers(later_names, names)
        new = (name for name, number in zip(later_names, numbers, strict=True) if number == NO_CLASS)
        names = (*names, *(name for name in new if not isinstance(name, Unnamed)))
    return names


def new_numbers(given: Names, every: Names) -> tuple[int, ...]:
    """Case and the spaces around a name count only where they tell classes apart."""
    folded = [[name.strip().casefold() for name in names] for names in (given, every)]
    is_exact = any(len(set(loose)) < len(set(names)) for loose, names in zip(folded, (given, every), strict=True))
    ours, theirs = (given, every) if is_exact else folded
    numbers = {name: number for number, name in enumerate(_told_apart(theirs))}
    return tuple(numbers.get(name, NO_CLASS) for name in _told_apart(ours))


def _told_apart(names: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Each with how many earlier classes have that name too."""
    seen: Counter[str] = Counter()
    for name in names:
        yield name, seen[name]
        seen[name] += 1


def names_of_key(rules: Sequence[Any] | None, names: dict[str, Names]) -> tuple[Names, ...]:
    """For each part of a key, its names if it is just a feature, or one item of it."""
    return tuple(names.get(label, ()) for label in labels_of_key(rules, names))


def labels_of_key(rules: Sequence[Any] | None, known: Container[str]) -> list[str]:
    matches = (_ONE_FEATURE.fullmatch(rule) if isinstance(rule, str) else None for rule in rules or ())
    labels = (match[1] if match else "" for match in matches)
    return [label if label in known else label.replace(".", "/") for label in labels]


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


def fitting_names(schema: Schema, names: dict[str, Names], config: Config, notes: list[str]) -> dict[str, Names]:
    """A number without a name is an error, since the records and the names may not count from the same number."""
    kept = {}
    dropping = (step for step in config.steps if step.name in ("filter", "exclude"))
    # The statistics are of all records, so they prove nothing about those that a rule on the feature lets through.
    filtered = mentioned_by(names, dropping)
    columns = config.columns.opened(schema.labels())
    for label, class_names in names.items():
        said = config.types.features.get(label)
        declared = bool(said and said.names)
        feature = schema.find(label)
        if columns.keeps(label) and (repeated := [name for name, n in Counter(class_names).items() if n > 1]):
            notes.append(warnings.repeated_class_names(label, repeated))
        if feature is None or not columns.keeps(label) or not (stats := schema.features[feature]).kinds:
            continue
        if stats.kinds != ["int64"]:
            problem = f"holds {' and '.join(stats.kinds)} values, and only whole numbers have class names"
            if declared:
                raise _refusal(label, problem)
            notes.append(warnings.class_names_left_out(label, problem))
            continue
        if (skipped := _skipped(stats, class_names)) and label not in filtered:
            if not _has_nameless_boxes(schema, label):
                raise _miscounted(label, f"holds the value {skipped[0]}, which its label map skips")
            notes.append(warnings.unnamed_classes(label, skipped))
        uncovered = None if declared and config.filters_records else _uncovered(stats.ints or (), class_names)
        if uncovered is None:
            kept[label] = class_names
        # -100 is a mark, and no class.
        elif label in filtered or not (declared or max(stats.ints or ()) >= len(class_names)):
            notes.append(warnings.class_names_left_out(label, uncovered))
        else:
            raise _refusal(label, uncovered) if declared else _miscounted(label, uncovered)
    return kept


def _has_nameless_boxes(schema: Schema, label: str) -> bool:
    """Whether the records themselves give some box an empty name, which explains a number that the map skips."""
    text = schema.find(label.removesuffix("label") + "text")
    return text is not None and (schema.features[text].value_size or (1, 1))[0] == 0


def _miscounted(label: str, problem: str) -> DataError:
    return DataError(
        f"{label!r} {problem}, so the records and the names may not count from the same number.\n"
        f"List a name for each number from 0, in `schema: {{features: {{{label}: {{names: [...]}}}}}}`."
    )


def _skipped(stats: FeatureStats, names: Names) -> list[int]:
    return [
        number
        for number, name in enumerate(names)
        if isinstance(name, Unnamed) and (stats.small_ints >> number & 1 or number in (stats.ints or ()))
    ]


def distinct(names: Names) -> Names:
    """Neither Hugging Face nor TFDS opens a dataset in which two classes have one name."""
    given = set(names)
    kept = dict[str, None]()
    for number, name in enumerate(map(str, names)):
        unique = name
        while unique in kept or (unique != name and unique in given):
            unique += f" ({number})"
        kept[unique] = None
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


def label_map_of(fields: Fields, sources: Iterable[Names], stats: FeatureStats | None) -> tuple[bytes, list[str]]:
    """For the Object Detection API, with any warning. It is empty unless the records have its layout.

    One of `sources` may be where the names came from, and know more of them. `stats` are of the labels.
    """
    labels = fields.by_label().get(DETECTION_LABEL)
    if not (labels and labels.names):
        return b"", []
    names = next((each for each in sources if distinct(each) == labels.names), labels.names)
    is_class = not isinstance(names[0], Unnamed) and names[0].strip("_").lower() not in BACKGROUND
    # Rows that move as Arrow leave no statistics, so there a class 0 counts as used.
    is_zero_used = bool(stats.small_ints & 1 or 0 in stats.ints) if stats and stats.ints else is_class
    unnamed_in_use = _skipped(stats, names) if stats else []
    items = []
    for number, (name, shown) in enumerate(zip(names, labels.names, strict=True)):
        if number in unnamed_in_use or (not isinstance(name, Unnamed) and (number or is_zero_used)):
            said = {"name": name.name, "display_name": name} if isinstance(name, DisplayName) else {"name": shown}
            lines = "".join(f'  {key}: "{_escaped(text)}"\n' for key, text in said.items())
            items.append(f"item {{\n  id: {number}\n{lines}}}\n")
    return "".join(items).encode(), [warnings.class_zero_in_use(str(names[0]))] if is_class and is_zero_used else []


def _escaped(text: str) -> str:
    from google.protobuf.text_encoding import CEscape  # slow to load, and seldom needed

    return CEscape(text.encode(errors="replace"), as_utf8=True)
