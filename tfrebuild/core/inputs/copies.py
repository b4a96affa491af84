"""Whether an input is known to hold several copies of a record."""

import posixpath
from contextlib import suppress

from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.inputs.manifest import read_manifest
from tfrebuild.storage.local import Storage

_FOLDERS_LOOKED_IN = 16  # in a bucket, each look is a request


def holds_copies(dataset: Dataset, storage: Storage) -> bool:
    """Shards that are named by a glob hold what their manifest says, though nothing else of it is heeded."""
    manifests = list(dataset.manifests.values())
    folders = {posixpath.split(posixpath.dirname(file.path)) for file in dataset.files}
    roots = sorted({root for root, name in folders if name == "data"} - dataset.manifests.keys())
    for root in roots[:_FOLDERS_LOOKED_IN]:
        with suppress(DataError, OSError):
            manifests += filter(None, [read_manifest(storage, root)])
    return any(manifest.get("copies") or manifest.get("input_holds_copies") for manifest in manifests)
