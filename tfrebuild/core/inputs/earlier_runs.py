"""The manifests that say what an input's records are, also where a glob names only their shards."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.webdataset.writer import KEY
from tfrebuild.core.inputs.manifest import Manifest, read_manifest
from tfrebuild.core.records.column_types import UUID
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.leaves import is_string
from tfrebuild.storage.local import Storage

TIME = "a time in "  # and then its unit
_TYPE_TESTS = {
    "text": is_string,
    "bool": pa.types.is_boolean,
    "int64": pa.types.is_integer,
    "float64": pa.types.is_floating,
}
_T = TypeVar("_T")
_FOLDERS_LOOKED_IN = 64  # in a bucket, each look is a request


def manifests_of(dataset: Dataset, storage: Storage) -> dict[str, Manifest]:
    """By the rebuilt dataset's folder."""
    manifests = dict(dataset.manifests)
    folders = map(posixpath.split, {posixpath.dirname(file.path) for file in dataset.files})
    roots = sorted({root for root, name in folders if name == "data"} - manifests.keys())
    for root in roots[:_FOLDERS_LOOKED_IN]:
        with suppress(DataError, OSError):
            if manifest := read_manifest(storage, root):
                manifests[root] = manifest
    return manifests


@dataclass(frozen=True)
class Fitted:
    """The types in the run whose output the config's `fitted` names."""

    input_types: dict[str, str] = field(default_factory=dict)  # as `type_names` gives them
    input_lists: dict[str, bool] = field(default_factory=dict)
    fields: Fields = field(default_factory=lambda: Fields("example"))  # this and the next are of its output
    units: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, config: Config, storage: Storage) -> "Fitted":
        manifest = read_manifest(storage, config.fitted) if config.fitted else None
        if manifest is None:
            return cls()
        # New data may call a column otherwise, and rename it to what it was.
        renames = [pair for columns in config.specs("columns") for pair in columns.rename.items()]

        def by_either_name(then: dict[str, _T]) -> dict[str, _T]:
            return {old: then[new] for old, new in renames if new in then} | then

        types = by_either_name(manifest.get("input_types", {}))
        lists = by_either_name(manifest.get("input_lists", {}))
        return cls(types, lists, Fields.from_json(manifest["schema"]), manifest.get("units", {}))

    @property
    def class_names(self) -> dict[str, tuple[str, ...]]:
        return {label: each.names for label, each in self.fields.by_label().items() if each.names}


def type_names(conversion: Conversion) -> dict[str, str]:
    """Of the input's columns, as far as the type decides what rules make of a value."""
    names = {}
    for label, kind in conversion.types.items():
        said = conversion.declared.get(label, Declaration())
        if kind.unit:
            names[label] = TIME + (said.unit or kind.unit)
        elif kind.is_uuid:
            names[label] = "text" if said.content == "text" else UUID
        elif name := next((name for name, test in _TYPE_TESTS.items() if test(kind.value)), None):
            names[label] = name
    return names


def as_read(manifest: Manifest, by_feature: Mapping[str, _T]) -> dict[str, _T]:
    """By the names that the written features have when they are read again. A tar has most of them in its JSON."""
    if manifest["config"].get("output", {}).get("format") != "webdataset":
        return dict(by_feature)
    in_place = ("cls", "json") if KEY in Fields.from_json(manifest["schema"]).by_label() else ()
    return {name if name.split("/")[0] in in_place else f"json/{name}": it for name, it in by_feature.items()}


def holds_copies(manifest: Manifest) -> bool:
    return bool(manifest.get("copies") or manifest.get("input_holds_copies"))


def holds_pieces(manifest: Manifest) -> bool:
    """Whether it has records that were made of one, and that are not equal, so that nothing shows which they are."""
    has_pieces = manifest.get("input_holds_pieces", False)
    has_copies = manifest.get("input_holds_copies", False)
    names = [entry["step"] for entry in manifest.get("steps", ())]
    # Copies that are read back are records of their own, which a number, a function or a pack may tell apart.
    parting = {"map", "aggregate", "pack"}
    if re.search(r"\b(_record|_file|__key__)\b", str(manifest["config"])):
        parting.add("derive")
    has_pieces |= has_copies and "'__key__': '" in str(manifest["config"])  # it was renamed
    for name in names:
        has_copies |= name == "resample" and bool(manifest.get("copies"))
        has_pieces |= name in ("explode", "window", "map") and bool(manifest.get("made"))
        has_pieces = (has_pieces or (has_copies and name in parting)) and name != "group"
    return has_pieces
