"""The manifests that say what an input's records are, also where a glob names only their shards."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.webdataset.writer import KEY
from tfrebuild.core.inputs.manifest import Manifest, read_manifest
from tfrebuild.core.records.fields import Fields
from tfrebuild.storage.local import Storage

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


def learnt_types(folder: str | None, storage: Storage) -> dict[str, str]:
    """Those that the input's columns had when this output learnt from them."""
    manifest = read_manifest(storage, folder) if folder else None
    entries = manifest.get("learnt", []) if manifest else []
    return {label: kind for entry in entries for label, kind in entry.get("types", {}).items()}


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
