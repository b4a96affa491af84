"""Reading `manifest.json`, the file that makes a folder a rebuilt dataset."""

import json
import re
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict, cast

from tfrebuild.core import FORMAT_VERSION
from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import DamageError, DataError
from tfrebuild.core.formats.files import Dataset, InputFile
from tfrebuild.core.inputs.tfds_features import FEATURES, INFO, LABELS
from tfrebuild.storage.local import Storage

MANIFEST = "manifest.json"
# On an object store, a run works in this folder below the output, and marks the commit while it lasts.
REMOTE_WORK = "_tfrebuild"
COMMITTING = f"{REMOTE_WORK}/committing"

REJECTS = "rejects"
VOCABULARIES = "vocabularies"
FITTED = "fitted"
SIDE_FOLDERS = frozenset({REJECTS, VOCABULARIES, FITTED})  # beside `data`; a field of the same name lists the files
# Why a record may be dropped, in words for people. The manifest lists ALWAYS_LISTED, and those of the config's steps.
DROP_REASONS = {
    "damaged": "damaged",
    "sample": "not in the sample",
    "join_missing": "no row to join",
    "filter": "failed the filter",
    "filter_unknown": "filter unknown (a value is missing)",
    "excluded": "excluded, as in the other dataset or table",
    "duplicate": "duplicates",
    "near_duplicate": "near-duplicates",
    "no_items": "too few items",
    "too_long": "too long for a pack",
    "no_assistant": "no assistant's turn",
    "key_missing": "no resample key",
    "resample": "left out by resampling",
    "map": "the function gave no record",
}
ALWAYS_LISTED = ("damaged", "filter", "filter_unknown", "duplicate", "key_missing", "resample")
_SIGNATURE = re.compile(rb'\s*\{\s*"format_version": *[0-9]+,\s*"tfrebuild"')


class ShardEntry(TypedDict):
    path: str
    records: int
    bytes: int
    crc32c: str


class KeyEntry(TypedDict):
    key: Any
    before: int
    after: int
    unique: int
    name: NotRequired[str]  # of its class
    measure_before: NotRequired[float]
    measure_after: NotRequired[float]


class SplitEntry(TypedDict):
    records: int
    shuffled: bool
    resampled: bool
    shard_count: int
    record_bytes: int
    keys_omitted: int
    keys: list[KeyEntry]
    shards: NotRequired[list[ShardEntry]]  # absent from a plan


class InputEntry(TypedDict):
    path: str
    split: str
    bytes: int
    modified: int
    version: NotRequired[str]  # of an object: its generation or ETag
    status: NotRequired[str]  # of a local file: its inode, and when that changed
    records: NotRequired[int]


class NearPair(TypedDict):
    dropped: str  # how a text starts, or where an image is
    matched: str
    pictures: NotRequired[list[dict[str, Any]]]  # of both images: the split, the size, and a JPEG in base64


class TableMatches(TypedDict):
    rows: int
    unmatched_rows: int
    unmatched_records: int


class StepEntry(TypedDict):
    step: str
    records_in: int
    records_out: int
    items_dropped: NotRequired[int]
    fill: NotRequired[float]  # the share of its packs' room that whole records take


class LearntEntry(TypedDict):
    """One figure of `aggregate`, or one vocabulary."""

    step: str
    name: str  # of the feature
    path: str | None  # of the file that holds it, unless it is not kept
    facts: dict[str, str]  # that must be the same wherever it is applied


class Identity(TypedDict):
    """What was rebuilt, and how."""

    config: dict[str, Any]
    sources: dict[str, str | None]
    inputs: list[InputEntry]


class Manifest(Identity):
    """docs/guarantees.md says what the fields mean. A plan is a manifest without shards."""

    format_version: int
    tfrebuild: str
    read: int
    copies: int
    input_holds_copies: NotRequired[bool]
    input_holds_pieces: NotRequired[bool]
    holds_figures: NotRequired[bool]  # that were learnt from other records, which a split would leak
    config_digest: NotRequired[str]  # of the whole config, where `config` leaves something out
    made: int  # this and `merged` and `steps` are absent from manifests of the first two releases
    merged: int
    dropped: dict[str, int]
    steps: list[StepEntry]
    splits: dict[str, SplitEntry]
    damage: list[dict[str, Any]]
    damage_omitted: int
    damaged_count_is_exact: bool
    damage_estimate: dict[str, Any]  # this and the next two are absent from manifests of the first release
    ignored: list[dict[str, str]]
    ignored_omitted: int
    weights: TableMatches | None
    padding: NotRequired[dict[str, int]]  # by feature, where the loaders are not to pad with 0
    units: NotRequired[dict[str, str]]  # by feature, for those that count time
    hashed_units: NotRequired[dict[str, str]]  # likewise for the input's features that `split` hashed
    filters: NotRequired[dict[str, int]]
    joins: NotRequired[list[TableMatches]]
    rejects: NotRequired[list[ShardEntry]]  # empty in a plan
    vocabularies: NotRequired[list[str]]
    applied_vocabularies: NotRequired[dict[str, str]]  # by feature, a digest of one that was learnt elsewhere
    fitted: NotRequired[list[str]]
    learnt: NotRequired[list[LearntEntry]]
    input_types: NotRequired[dict[str, str]]  # beside `learnt`: of the columns that it used, such as text or int64
    input_lists: NotRequired[dict[str, bool]]  # and whether each held lists
    near_duplicates: NotRequired[list[NearPair]]  # a few; for the terminal and the report, never stored
    used: NotRequired[dict[str, str]]  # by the functions: see `expressions/python/uses.py`
    documents: NotRequired[dict[str, str]]  # digests, which show whether the owner has edited one
    warnings: list[str]
    schema: dict[str, Any]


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
    found: Any = manifest
    try:
        whole = {"schema", "inputs", "config"} <= manifest.keys() and all(
            re.fullmatch(r"data/[^/]+", shard["path"]) and {"records", "bytes", "crc32c"} <= shard.keys()
            for _, shard in shards_of(found)
        )
    except (KeyError, TypeError, AttributeError):
        whole = False
    if not whole:
        raise damaged
    return cast(Manifest, manifest)


def shards_of(manifest: Manifest) -> Iterator[tuple[str, ShardEntry]]:
    for name, split in manifest["splits"].items():
        for shard in split["shards"]:
            yield name, shard


def is_tfds_file(manifest: Manifest, root: str, path: str) -> bool:
    """Whether `output.tfds` put it beside the shards."""
    folder, _, name = path.rpartition("/")
    wanted = folder == f"{root}/data" and manifest["config"].get("output", {}).get("tfds")
    return bool(wanted) and (name in (FEATURES, INFO) or name.endswith(LABELS))


def identity(config: Config, dataset: Dataset, fingerprints: dict[str, str | None]) -> Identity:
    return {
        "config": config.resolved(),
        "sources": dict(sorted((fingerprints | dataset.sidecars.digests).items())),
        "inputs": list(map(_input_entry, dataset.files)),
    }


def _input_entry(file: InputFile) -> InputEntry:
    entry: InputEntry = {"path": file.path, "split": file.split, "bytes": file.size, "modified": file.modified}
    if file.version:
        entry["version"] = file.version
    if file.status:
        entry["status"] = file.status
    return entry
