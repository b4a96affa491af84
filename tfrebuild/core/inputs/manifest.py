"""Reading `manifest.json`, the file that makes a folder a rebuilt dataset."""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from tfrebuild.core import FORMAT_VERSION, VERSION
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DamageError, DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.storage.local import Storage

Manifest: TypeAlias = dict[str, Any]

MANIFEST = "manifest.json"
# On an object store, a run works in this folder below the output, and marks the commit while it lasts.
REMOTE_WORK = "_tfrebuild"
COMMITTING = f"{REMOTE_WORK}/committing"

_SIGNATURE = re.compile(rb'\s*\{\s*"format_version": *[0-9]+,\s*"tfrebuild"')


def is_ours(storage: Storage, folder: str) -> bool:
    """Whether `folder` holds our manifest, even one that no longer parses."""
    try:
        return read_manifest(storage, folder) is not None
    except DataError:
        return True


def read_manifest(storage: Storage, folder: str) -> Manifest | None:
    """None if there is no manifest, or another tool's."""
    path = f"{folder}/{MANIFEST}"
    if storage.stat(path) is None:
        return None
    text = storage.read(path)
    damaged = DamageError(f"{path} is damaged.\nRestore it, or read the shards directly from {folder}/data.")
    try:
        manifest = json.loads(text)
    except ValueError:
        if _SIGNATURE.match(text):
            raise damaged from None
        return None
    if not isinstance(manifest, dict) or not {"format_version", "tfrebuild"} <= manifest.keys():
        return None
    if manifest["format_version"] != FORMAT_VERSION:
        raise DataError(f"{path} has format_version {manifest['format_version']}.\nUpgrade tfrebuild to read it.")
    try:
        whole = {"schema", "inputs", "config"} <= manifest.keys() and all(
            re.fullmatch(r"data/[^/]+", shard["path"]) and {"records", "bytes", "crc32c"} <= shard.keys()
            for _, shard in shards_of(manifest)
        )
    except (KeyError, TypeError, AttributeError):
        whole = False
    if not whole:
        raise damaged
    return manifest


def shards_of(manifest: Manifest) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, split in manifest["splits"].items():
        for shard in split["shards"]:
            yield name, shard


def identity(config: Config, dataset: Dataset, fingerprints: dict[str, str | None]) -> Manifest:
    """The part of a manifest that says what was rebuilt, and how."""
    return {
        "format_version": FORMAT_VERSION,
        "tfrebuild": VERSION,
        "config": config.resolved(),
        "sources": dict(sorted(fingerprints.items())),
        "inputs": [
            {"path": file.path, "split": file.split, "bytes": file.size, "modified": file.modified}
            for file in dataset.files
        ],
    }
