"""The folders of TensorFlow Datasets, whose `dataset_info.json` names the splits."""

import json
import posixpath
from collections.abc import Iterable

from tfrebuild.core.errors import ConfigError, listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.inputs.layouts import plain
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.core.inputs.tfds_features import INFO
from tfrebuild.storage.local import Storage, is_within


def recognise(match: Match, search: Search) -> Claim | None:
    prefixes = tuple(_prefixes((file.path for file in match.files), search.storage))
    if not prefixes or not any(file.path.startswith(prefixes) for file in match.files):
        return None
    return Claim("tfds", plain.files_of(match, search))


def splits_by_prefix(files: list[InputFile], patterns: list[str], search: Search) -> dict[str, str]:
    """As the descriptions spell them. Several versions are read together only if the patterns name each."""
    prefixes = _prefixes(search.dataset.ignored, search.storage)
    versions = sorted({posixpath.dirname(each) for each in prefixes if any(f.path.startswith(each) for f in files)})
    if len(versions) > 1 and not all(any(is_within(each, version) for version in versions) for each in patterns):
        problem = f"the input holds several TFDS datasets or versions: {listed(versions)}"
        search.stop_or_warn(ConfigError(f"{problem}.\nName the folder of one; or list each, to read them all."))
    return prefixes


def _prefixes(paths: Iterable[str], storage: Storage) -> dict[str, str]:
    prefixes = {}
    for path in (path for path in paths if path.endswith(f"/{INFO}")):
        try:
            info = json.loads(storage.read(path))
            for split in info["splits"]:
                prefixes[f"{posixpath.dirname(path)}/{info['name']}-{split['name']}."] = str(split["name"])
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            continue  # another tool's file of that name
    return prefixes
