"""What the files beside a dataset, and its manifests, say about its features."""

import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from tfrebuild.core import warnings
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.formats.files import Dataset, Sidecars
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.card import CARD, class_names_in_card
from tfrebuild.core.inputs.classes import names_by_file, settle_classes, would_renumber
from tfrebuild.core.inputs.earlier_runs import (
    as_read,
    holds_copies,
    holds_pieces,
    manifests_of,
    manifests_of_rejects,
    units_of_integers,
    vocabularies_of,
)
from tfrebuild.core.inputs.manifest import MANIFEST
from tfrebuild.core.inputs.mixing import require_mixable
from tfrebuild.core.inputs.name_files import names_in
from tfrebuild.core.inputs.tfds_features import FEATURES, INFO, Node, leaves, read_tree
from tfrebuild.core.records.class_names import DETECTION_LABEL, ClassNames, Names, Unnamed
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.storage.local import Storage, is_within

_T = TypeVar("_T", bound=Hashable)
_LABEL_MAP = re.compile(r".*label_?map.*\.pbtxt", re.IGNORECASE)
# A listing has shown what is in a folder. Beside files that were named, each look is a request.
_FOLDERS_LOOKED_IN = 16


def read_sidecars(
    config: Config,
    dataset: Dataset,
    conversion: Conversion,
    leading: Mapping[str, Names],
    storage: Storage,
) -> Sidecars:
    """What cannot be used becomes a warning.

    Where the files number the same classes differently, they are told how to renumber them, first by `leading`.
    """
    reader = _Reader(dataset, storage)
    trees = reader.trees()
    if not conversion.lossy:
        _require_one_coding(trees, config)
    given = reader.all_given(config)
    by_folder = reader.label_maps()
    for folder, described in trees.items():
        by_folder[folder] = by_folder.get(folder, {}) | dict(reader.tfds_names(folder, described))
    manifests = manifests_of(dataset, storage)
    in_files = conversion.files.class_names
    integers = {label for label, kind in conversion.types.items() if pa.types.is_integer(kind.value)}
    for folder, names in reader.cards(integers, manifests).items():
        _require_same_order(folder, names, in_files)
        by_folder[folder] = by_folder.get(folder, {}) | names
    vocabularies = {folder: vocabularies_of(folder, manifest, storage) for folder, manifest in manifests.items()}
    if not conversion.lossy:
        require_mixable(manifests, vocabularies, config)
    makers = [*manifests.values(), *manifests_of_rejects(dataset, storage)]
    dataset.holds_copies = any(map(holds_copies, makers))
    dataset.holds_pieces = any(map(holds_pieces, makers))
    dataset.holds_figures = any(manifest.get("holds_figures") for manifest in makers)
    units = defaultdict(set)
    for folder, manifest in manifests.items():
        fields = Fields.from_json(manifest["schema"]).by_label().items()
        by_folder[f"{folder}/data"] = as_read(manifest, {label: field.names for label, field in fields if field.names})
        for label, unit in as_read(manifest, units_of_integers(manifest)).items():
            units[label].add(unit)
        meanings = json.dumps([manifest["schema"], manifest.get("units")])
        reader.digests[f"{folder}/{MANIFEST}"] = hashlib.sha256(meanings.encode()).hexdigest()
    stored = settle_classes(config, dataset, names_by_file(dataset, in_files, by_folder), given, leading)
    for folder in manifests if DETECTION_LABEL in stored else ():
        stored[DETECTION_LABEL] = _as_in_label_map(stored[DETECTION_LABEL], folder, storage)
    said = [(leaf.key, leaf.declaration()) for tree in trees.values() for leaf in leaves(tree)]
    declarations = {key: it for key, it in _agreed(said).items() if it}
    folder, tree = next(iter(trees.items()), ("", None))
    if any(other != tree for other in trees.values()):
        tree = None
    info = reader.info(folder) if tree and config.output and config.output.tfds else {}
    dataset.ignored |= {
        path: "read for what it says of the features"
        for path in reader.digests
        if path in dataset.ignored and posixpath.dirname(path) not in manifests
    }
    padding = _agreed(pair for each in manifests.values() for pair in as_read(each, each.get("padding", {})).items())
    digests = _agreed(pair for each in vocabularies.values() for pair in each.items())
    return Sidecars(ClassNames(stored, given), declarations, tree, info, reader.digests, padding, dict(units), digests)


def declared_names(config: Config, dataset: Dataset, storage: Storage) -> ClassNames:
    """For a transform that declares names once the records are read, and so can no longer be renumbered."""
    known = dataset.sidecars.names
    given = _Reader(dataset, storage).all_given(config)
    for label in sorted(given.keys() & known.stored.keys()):
        if given[label] != known.given.get(label) and would_renumber(known.stored[label], given[label], label, config):
            raise ConfigError(
                f"schema.features.{label}.names: the input numbers these classes otherwise.\n"
                "Declare the names in the `schema` of ReadTFRecords, which renumbers them."
            )
    return replace(known, given=given)


def _require_one_coding(trees: Mapping[str, Node], config: Config) -> None:
    first: dict[str, tuple[str, str]] = {}
    for folder, tree in trees.items():
        for leaf in leaves(tree):
            if not leaf.coding or not config.columns.opened([leaf.key]).keeps(leaf.key):
                continue
            other, coding = first.setdefault(leaf.key, (folder, leaf.coding))
            if coding != leaf.coding:
                raise DataError(
                    f"{leaf.key!r} holds {coding} in {other}, and {leaf.coding} in {folder}.\n"
                    "Rebuild them one by one, or drop it with `columns`."
                )
            said = config.types.features.get(leaf.key)
            if leaf.is_compressed and said and said.packs_numbers and not config.specs("map"):
                raise DataError(
                    f"{leaf.key!r} is declared as {said.content}, and {folder}/{FEATURES} says that it is compressed."
                    "\nInflate it with `zlib.decompress` in a `map`, or remove that declaration."
                )


def _require_same_order(folder: str, in_card: dict[str, Names], in_files: Mapping[str, Mapping[str, Names]]) -> None:
    """`datasets` goes by the card, which may as well be out of date as a correction."""
    for path, by_label in in_files.items():
        for label, names in by_label.items() if is_within(path, folder) else ():
            if names != in_card.get(label) and sorted(names) == sorted(in_card.get(label, ())):
                raise DataError(
                    f"{folder}/{CARD} and {path} number the classes of {label!r} differently.\n"
                    "Mend the one that is wrong; or, to go by the files, name them with a glob."
                )


def _as_in_label_map(names: Names, folder: str, storage: Storage) -> Names:
    """An output's label map also knows which numbers have no class, and which names are only for display."""
    path = f"{folder}/vocabularies/label_map.pbtxt"
    try:
        mapped = names_in(path, storage.read(path))
    except (ConfigError, OSError):
        return names
    mapped += tuple(map(Unnamed, range(len(mapped), len(names))))
    return tuple(other if other == name else name for name, other in zip(names, mapped, strict=False))


def _agreed(pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    seen = defaultdict(set)
    for label, value in pairs:
        seen[label].add(value)
    return {label: next(iter(values)) for label, values in seen.items() if len(values) == 1}


class _Reader:
    def __init__(self, dataset: Dataset, storage: Storage) -> None:
        self._dataset = dataset
        self._storage = storage
        records = (file.path for file in dataset.files if not format_named(file.format).columnar)
        self._folders = sorted(set(map(posixpath.dirname, records)))
        self.digests: dict[str, str | None] = {}

    def _read(self, path: str) -> bytes:
        data = self._storage.read(path)
        self.digests[path] = hashlib.sha256(data).hexdigest()
        return data

    def _beside(self, name: str) -> list[str]:
        paths = [f"{folder}/{name}" for folder in self._folders]
        return [
            path
            for number, path in enumerate(paths)
            if (path in self._dataset.ignored or number < _FOLDERS_LOOKED_IN) and self._storage.stat(path)
        ]

    def _unused(self, path: str, error: Exception) -> None:
        self.digests.pop(path, None)
        self._dataset.warnings.append(
            f"{path} is not used: {str(error).splitlines()[0].removeprefix(path).strip(' ,:.')}"
        )

    def trees(self) -> dict[str, Node]:
        found = {}
        for path in self._beside(FEATURES):
            try:
                if tree := read_tree(self._read(path)):
                    found[posixpath.dirname(path)] = tree
                else:
                    del self.digests[path]
            except (ValueError, OSError) as error:
                self._unused(path, error)
        return found

    def info(self, folder: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError, TypeError):
            return dict(json.loads(self._read(f"{folder}/{INFO}")))
        return {}

    def tfds_names(self, folder: str, tree: Node) -> list[tuple[str, Names]]:
        files = {leaf.key: f"{folder}/{leaf.labels_file}" for leaf in leaves(tree) if "classLabel" in leaf.node}
        return [
            (key, names) for key, path in files.items() if self._storage.stat(path) and (names := self._names(path))
        ]

    def cards(self, labels: Container[str], rebuilt: Container[str]) -> dict[str, dict[str, Names]]:
        """By folder, the class names that its Hugging Face card has for these labels. The `rebuilt` have manifests."""
        found = {}
        for path in (path for path in self._dataset.ignored if labels and posixpath.basename(path) == CARD):
            config = self._dataset.card_configs.get(path)
            said = {} if posixpath.dirname(path) in rebuilt else class_names_in_card(self._storage, path, config)
            if names := {label: said[label] for label in said if label in labels}:
                self.digests[path] = hashlib.sha256(repr(names).encode()).hexdigest()
                found[posixpath.dirname(path)] = names
        return found

    def label_maps(self) -> dict[str, dict[str, Names]]:
        """By folder. Where several in one folder disagree, nothing says which is meant."""
        listed = [
            path
            for path in self._dataset.ignored
            if _LABEL_MAP.fullmatch(posixpath.basename(path))
            and any(is_within(folder, posixpath.dirname(path)) for folder in self._folders)
        ]
        paths = sorted({*listed, *self._beside("label_map.pbtxt")})
        found = [(posixpath.dirname(path), names) for path in paths if (names := self._names(path))]
        agreed = _agreed(found)
        self._dataset.warnings += map(warnings.label_maps_disagree, sorted(dict(found).keys() - agreed.keys()))
        return {folder: {DETECTION_LABEL: names} for folder, names in agreed.items()}

    def _names(self, path: str) -> Names:
        try:
            return names_in(path, self._read(path))
        except (ConfigError, OSError) as error:
            self._unused(path, error)
            return ()

    def all_given(self, config: Config) -> dict[str, Names]:
        return {label: self._given(label, said.names) for label, said in config.types.features.items() if said.names}

    def _given(self, label: str, names: Names | str) -> Names:
        if not isinstance(names, str):
            return names
        if not self._storage.stat(names):
            raise ConfigError(f"schema.features.{label}.names: there is no file {names}.\nGive a path, or a list.")
        return names_in(names, self._read(names))
