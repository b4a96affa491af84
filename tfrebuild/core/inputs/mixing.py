"""Stops where rebuilt datasets are read together, and their manifests show that one name has two meanings."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.registry import format_named
from tfrebuild.core.inputs.manifest import Manifest
from tfrebuild.core.records.fields import Fields
from tfrebuild.storage.local import Storage


def require_mixable(manifests: Mapping[str, Manifest], config: Config, storage: Storage) -> None:
    if len(manifests) > 1:
        _require_same_vocabularies(manifests, config, storage)
        _require_same_feature_lists(manifests, config)


def _require_same_vocabularies(manifests: Mapping[str, Manifest], config: Config, storage: Storage) -> None:
    first: dict[str, tuple[str, bytes]] = {}
    for folder, manifest in manifests.items():
        for path in manifest.get("vocabularies", ()):
            stem, suffix = posixpath.splitext(posixpath.basename(path))
            label = unquote(stem)
            if suffix != ".txt" or not config.columns.keeps(label):
                continue
            with suppress(FileNotFoundError):
                values = storage.read(f"{folder}/{path}")
                other, other_values = first.setdefault(label, (folder, values))
                if values != other_values:
                    raise DataError(
                        f"{other} and {folder} have different vocabularies for {label!r}, so one id has two meanings."
                        f"\nRebuild the second with `fitted: {other}`, or drop that feature with `columns`."
                    )


def _require_same_feature_lists(manifests: Mapping[str, Manifest], config: Config) -> None:
    """JSON holds a feature list with one value in each step as a plain list, which is another feature."""
    first: dict[str, tuple[str, bool]] = {}
    for folder, manifest in manifests.items():
        is_kept = format_named(manifest["config"].get("output", {}).get("format", "tfrecord")).keeps_types
        for label, field in Fields.from_json(manifest["schema"]).by_label().items():
            if field.sequence and not field.is_list and config.columns.keeps(label):
                other, was_kept = first.setdefault(label, (folder, is_kept))
                if is_kept != was_kept:
                    raise DataError(
                        f"{label!r} is a feature list in one of {other} and {folder}, and a plain list in the other.\n"
                        "Convert them to one format first."
                    )
