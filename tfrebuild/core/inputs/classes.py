"""One set of class numbers for the whole input, where its files name them differently."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.records.class_names import NO_CLASS, Names, Renumbering, distinct, new_numbers, united
from tfrebuild.storage.local import is_within


def names_by_file(
    dataset: Dataset, by_path: Mapping[str, Mapping[str, Names]], by_folder: Mapping[str, Mapping[str, Names]]
) -> dict[str, dict[Names, list[InputFile]]]:
    """For each label, the files that have each list of names. The nearest description wins."""

    @cache
    def names_in(folder: str) -> dict[str, Names]:
        above = sorted((other for other in by_folder if is_within(folder, other)), key=len)
        return {label: names for other in above for label, names in by_folder[other].items()}

    claims: dict[str, dict[Names, list[InputFile]]] = defaultdict(lambda: defaultdict(list))
    for file in dataset.files if by_path or by_folder else ():
        for label, names in {**names_in(posixpath.dirname(file.path)), **by_path.get(file.path, {})}.items():
            claims[label][names].append(file)
    return claims


def settle_classes(
    config: Config,
    dataset: Dataset,
    claims: dict[str, dict[Names, list[InputFile]]],
    given: Mapping[str, Names],
    leading: Mapping[str, Names],
) -> dict[str, Names]:
    """The names by label. Each file whose own numbers differ from theirs is told so, in `dataset`.

    `given` are the config's names, and `leading` those of a dataset that this one is compared with.
    """
    settled: dict[str, Names] = {}
    changes: dict[str, list[Renumbering]] = defaultdict(list)
    for label, files in claims.items():
        ranked = sorted(files, key=lambda names: _place_in_config(files[names][0], config))
        lists = [leading[label], *ranked] if label in leading else _by_priority(ranked, given.get(label), label, config)
        if len(set(map(distinct, lists))) == 1:  # an output has told repeated names apart, which changes no number
            settled[label] = lists[0]
            continue
        settled[label] = united(lists)
        for names in ranked:
            numbers = new_numbers(names, settled[label])
            if _moves(numbers):
                dataset.warnings.append(warnings.classes_renumbered(label, files[names][0].path))
                for file in files[names]:
                    changes[file.path].append(Renumbering(label, numbers))
    if changes:
        dataset.files = [replace(file, renumbered=tuple(changes.get(file.path, ()))) for file in dataset.files]
    return settled


def would_renumber(stored: Names, declared: Names, label: str, config: Config) -> bool:
    return len(_by_priority([stored], declared, label, config)) > 1


def _moves(numbers: tuple[int, ...]) -> bool:
    return any(new not in (old, NO_CLASS) for old, new in enumerate(numbers))


def _place_in_config(file: InputFile, config: Config) -> int:
    patterns = config.input.patterns if config.input else []
    matches = (is_within(file.path, pattern) or fnmatchcase(file.path, pattern) for pattern in patterns)
    return next((number for number, is_match in enumerate(matches) if is_match), len(patterns))


def _by_priority(stored: list[Names], declared: Names | None, label: str, config: Config) -> list[Names]:
    """The lists that decide the numbers. Declared names are of what the steps leave, so those may not set it."""
    is_set = config.specs("map") or config.specs("join") or any(label in spec for spec in config.specs("derive"))
    if not declared or is_set:
        return stored
    every = [declared, *stored]
    if not any(_moves(new_numbers(one, other)) for one in stored for other in every):
        return stored[:1]  # no name has two numbers, so the declared ones only say what the numbers are called
    is_related = any(number != NO_CLASS for names in stored for number in new_numbers(names, declared))
    return every if is_related else stored
