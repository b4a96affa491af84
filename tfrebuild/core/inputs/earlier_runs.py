"""The manifests that say what an input's records are, also where a glob names only their shards."""

import posixpath
from contextlib import suppress

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inputs.manifest import Manifest, read_manifest
from tfrebuild.storage.local import Storage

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
