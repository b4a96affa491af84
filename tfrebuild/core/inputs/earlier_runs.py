"""The manifests that say what an input's records are, also where a glob names only their shards."""

import hashlib
import posixpath
import re
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import unquote

import pyarrow as pa

from tfrebuild.core.config.model import Config, Declaration
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.webdataset.writer import KEY
from tfrebuild.core.inputs.manifest import REJECTS, Manifest, read_manifest, shards_of
from tfrebuild.core.records.column_types import UUID
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.core.records.leaves import is_string
from tfrebuild.core.text import without_mark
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
    folders = {posixpath.dirname(file.path) for file in dataset.files}
    return dataset.manifests | _manifests_above(folders, "data", storage, known=dataset.manifests)


def manifests_of_rejects(dataset: Dataset, storage: Storage) -> list[Manifest]:
    """They say what was done to these records, but describe others."""
    folders = {posixpath.split(posixpath.dirname(file.path)) for file in dataset.files}
    manifests = _manifests_above((folder for folder, _ in folders), REJECTS, storage)
    return [
        _as_far_as(reason, manifest)
        for root, manifest in manifests.items()
        for folder, reason in folders
        if folder == f"{root}/{REJECTS}"
    ]


def _as_far_as(reason: str, manifest: Manifest) -> Manifest:
    """Without the steps after the last that the reason is named for."""
    steps = manifest.get("steps", [])
    last = max((at for at, entry in enumerate(steps) if reason.startswith(entry["step"])), default=len(steps))
    shortened = manifest.copy()
    shortened["steps"] = steps[:last]
    return shortened


def _manifests_above(
    folders: Iterable[str], name: str, storage: Storage, known: Container[str] = ()
) -> dict[str, Manifest]:
    """Of the rebuilt datasets to which the folders of this name belong."""
    roots = {root for root, last in map(posixpath.split, folders) if last == name and root not in known}
    manifests = {}
    for root in sorted(roots)[:_FOLDERS_LOOKED_IN]:
        with suppress(DataError, OSError):
            if manifest := read_manifest(storage, root):
                manifests[root] = manifest
    return manifests


def splits_of_shards(paths: Iterable[str], storage: Storage) -> dict[str, str]:
    """By path, for the shards that were named in place of their rebuilt dataset."""
    manifests = _manifests_above(set(map(posixpath.dirname, paths)), "data", storage).items()
    return {f"{root}/{shard['path']}": split for root, manifest in manifests for split, shard in shards_of(manifest)}


def vocabulary_digest(lines: Iterable[bytes], start: object) -> str:
    return hashlib.sha256(b"\n".join([str(start).encode(), *lines])).hexdigest()


def vocabularies_of(folder: str, manifest: Manifest, storage: Storage) -> dict[str, str]:
    """A digest for each feature that holds ids, whether that run learnt them or got them from elsewhere."""
    digests = dict(manifest.get("applied_vocabularies", {}))
    starts = {entry["path"]: entry["facts"].get("`start`") for entry in manifest.get("learnt", ())}
    for path in (path for path in manifest.get("vocabularies", ()) if path.endswith(".txt")):
        with suppress(FileNotFoundError):
            lines = without_mark(storage.read(f"{folder}/{path}")).splitlines()
            digests[unquote(posixpath.basename(path)[:-4])] = vocabulary_digest(lines, starts.get(path) or 0)
    return as_read(manifest, digests)


def units_of_integers(manifest: Manifest) -> dict[str, str]:
    """Parquet's columns of times say their units themselves, and can be converted."""
    is_parquet = manifest["config"].get("output", {}).get("format") == "parquet"
    kinds = manifest["schema"].get("arrow", {}) if is_parquet else {}
    units = manifest.get("units", {}).items()
    return {label: unit for label, unit in units if not kinds.get(label, "").startswith(("time", "date", "duration"))}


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
