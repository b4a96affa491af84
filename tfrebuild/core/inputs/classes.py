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
from tfrebuild.core.schema.class_names import NO_CLASS, Names, Renumbering, Unnamed, distinct, new_numbers, united
from tfrebuild.storage.local import is_within


def settle_classes(
    config: Config,
    dataset: Dataset,
    by_path: Mapping[str, Mapping[str, Names]],
    by_folder: Mapping[str, Mapping[str, Names]],
    given: Mapping[str, Names],
) -> dict[str, Names]:
    """The names by label. Each file whose own numbers differ from theirs is told so, in `dataset`."""

    @cache
    def names_in(folder: str) -> dict[str, Names]:
        """The nearest description wins."""
        above = sorted((other for other in by_folder if is_within(folder, other)), key=len)
        return {label: names for other in above for label, names in by_folder[other].items()}

    claims: dict[str, dict[Names, list[InputFile]]] = defaultdict(lambda: defaultdict(list))
    for file in dataset.files if by_path or by_folder else ():
        for label, names in {**names_in(posixpath.dirname(file.path)), **by_path.get(file.path, {})}.items():
            claims[label][names].append(file)
    settled: dict[str, Names] = {}
    changes: dict[str, list[Renumbering]] = defaultdict(list)
    for label, files in claims.items():
        ranked = sorted(files, key=lambda names: _place_in_config(files[names][0], config))
        if len(set(map(distinct, ranked))) == 1:  # an output has told repeated names apart, which changes no number
            settled[label] = ranked[0]
            continue
        if label in given and not _maps_to(given[label], ranked, label, config):
            continue
        settled[label] = given.get(label) or united(ranked)
        for names in ranked:
            numbers = new_numbers(names, settled[label])
            if any(new not in (old, NO_CLASS) for old, new in enumerate(numbers)):
                dataset.warnings.append(warnings.classes_renumbered(label, files[names][0].path))
                for file in files[names]:
                    changes[file.path].append(Renumbering(label, numbers))
    if changes:
        dataset.files = [replace(file, renumbered=tuple(changes.get(file.path, ()))) for file in dataset.files]
    return settled


def _place_in_config(file: InputFile, config: Config) -> int:
    patterns = config.input.patterns if config.input else []
    matches = (is_within(file.path, pattern) or fnmatchcase(file.path, pattern) for pattern in patterns)
    return next((number for number, is_match in enumerate(matches) if is_match), len(patterns))


def _maps_to(declared: Names, each: list[Names], label: str, config: Config) -> bool:
    """Declared names decide the numbers if they hold every file's, and are not meant for values that a step makes."""
    is_derived = any(label in spec for spec in config.specs("derive"))
    named = {name for names in each for name in names if not isinstance(name, Unnamed)}
    return not is_derived and named <= set(declared)
