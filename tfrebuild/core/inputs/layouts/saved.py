"""The folders that Hugging Face's `datasets` writes with `save_to_disk`, for a Dataset or a DatasetDict."""

import json
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import Any

from tfrebuild.core.errors import DamageError, DataError, listed
from tfrebuild.core.inputs.layouts import plain
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.patterns import Match, natural_order
from tfrebuild.core.inputs.split_names import split_words
from tfrebuild.storage.local import FileInfo, Storage

STATE = "state.json"
SPLITS = "dataset_dict.json"
_CACHE = re.compile(r"cache-[^/]*\.arrow")


@dataclass
class Saved:
    """What the descriptions say of the files that one pattern matches."""

    shards: dict[str, str | None] = field(default_factory=dict)  # in their order, each with its split if it has one
    caches: list[FileInfo] = field(default_factory=list)  # the results of `map`, `filter` and `shuffle`
    unlisted: list[FileInfo] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def recognise(match: Match, search: Search) -> Claim | None:
    saved = _saved_datasets(match, search.storage)
    if saved == Saved():
        return None
    if saved.missing:
        search.report_loss(f"files of the saved dataset are gone: {listed(saved.missing, 3)}")
    search.left_out.add_known(saved.caches, "a cache of `datasets`")
    search.left_out.add(saved.unlisted, "not listed in the saved dataset")
    others = {*saved.caches, *saved.unlisted}
    files = plain.files_of(replace(match, files=[file for file in match.files if file not in others]), search)
    splits = {path: split for path, split in saved.shards.items() if split}
    return Claim("save_to_disk" if saved.shards else None, files, splits=splits, order=list(saved.shards))


def _saved_datasets(match: Match, storage: Storage) -> Saved:
    saved = Saved()
    if match.form == "file":
        return saved
    present = {file.path for file in match.files}
    arrow_files = [file for file in match.files if file.path.endswith(".arrow")]
    folders = {posixpath.dirname(file.path) for file in arrow_files}
    splits = _splits_by_folder(folders, present, storage)
    for folder, split in splits.items():
        if split and f"{posixpath.dirname(folder)}/{SPLITS}" in present:
            folders.add(folder)
            if f"{folder}/{STATE}" not in present:
                saved.missing.append(f"{folder}/{STATE}")
    described = set()
    for folder in sorted(folders, key=natural_order):
        if (state := _state(folder, storage)) is None:
            continue
        described.add(folder)
        if folder in splits and splits[folder] is None:
            continue
        shards = [f"{folder}/{entry['filename']}" for entry in state["_data_files"]]
        saved.shards |= dict.fromkeys(shards, splits.get(folder) or _own_split(folder, state))
        if f"{folder}/{STATE}" in present:  # A glob may choose some of the shards.
            saved.missing += [path for path in shards if path not in present]
    for file in arrow_files:
        folder, name = posixpath.split(file.path)
        if file.path in saved.shards:
            continue
        if _CACHE.fullmatch(name) and (folder in described or storage.stat(f"{folder}/dataset_info.json")):
            saved.caches.append(file)
        elif folder in described:
            saved.unlisted.append(file)
    return saved


def _splits_by_folder(folders: set[str], present: set[str], storage: Storage) -> dict[str, str | None]:
    """Of each DatasetDict. A folder that an earlier save left in it has None."""
    parents = set(map(posixpath.dirname, folders))
    parents.update(posixpath.dirname(path) for path in present if posixpath.basename(path) == SPLITS)
    splits: dict[str, str | None] = {}
    for parent in sorted(filter(None, parents)):
        if names := _read(f"{parent}/{SPLITS}", storage).get("splits"):
            splits |= {folder: None for folder in folders if posixpath.dirname(folder) == parent}
            splits |= {f"{parent}/{name}": name for name in names}
    return splits


def _state(folder: str, storage: Storage) -> dict[str, Any] | None:
    """None if there is none, or another tool's."""
    state = _read(f"{folder}/{STATE}", storage)
    if state.get("_indices_data_files"):
        raise DataError(
            f"{folder} was saved by an early version of `datasets`, with a list of the rows that count.\n"
            "Load it with that version, and save it again after flatten_indices()."
        )
    return state if "_data_files" in state else None


def _own_split(folder: str, state: dict[str, Any]) -> str | None:
    """Both halves of `train_test_split` keep the split that they were cut from, so a folder's name says more."""
    split = state.get("_split")
    if split in (None, "train") or split_words(posixpath.basename(folder)):
        return None
    name = re.fullmatch(r"(\w+)(\[[^]]*\])?", split)
    return name[1] if name else None


def _read(path: str, storage: Storage) -> dict[str, Any]:
    if storage.stat(path) is None:
        return {}
    try:
        found = json.loads(storage.read(path))
    except ValueError:
        raise DamageError(f"{path} is damaged.\nRestore it, or name the Arrow files one by one.") from None
    return found if isinstance(found, dict) else {}
