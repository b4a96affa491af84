"""Looks into what is not going to be read, so that no records are passed over in silence."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.registry import recognise
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.inputs.card import CARD, read_card
from tfrebuild.core.inputs.manifest import MANIFEST, is_ours
from tfrebuild.core.inputs.patterns import is_hidden
from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo, Storage, is_url, is_within, real

BY_NAME = "a sidecar, by its name"
TO_READ = "name one as an input to read it"

# These hold only copies of the data, or none of it.
TOOL_FOLDER = re.compile(r"\.git|\.dvc|\.cache|\.venv|__MACOSX|_delta_log|_tfrebuild|\..*\.tfrebuild")
_UNREAD_MEDIA = re.compile(
    r"\.(hei[cf]|avif|jxl|jp2|dng|cr[23]|nef|arw|dcm|exr|svg|psd|m4a|aac|wma|amr|sph)$", re.IGNORECASE
)
_FILES_LOOKED_AT = 1_000  # in one hidden folder


class LeftOut:
    """Fills a dataset's `ignored`, and its `unaccounted` with whatever there may hold records."""

    def __init__(self, dataset: Dataset, storage: Storage, is_chosen: bool) -> None:
        """With `is_chosen`, the config names the format, and so leaves out the files of others."""
        self._dataset, self._storage = dataset, storage
        self._is_chosen = is_chosen
        self._hidden_folders: set[str] = set()
        self._unread: dict[str, str] = {}  # path: reason
        self.files: dict[str, FileInfo] = {}  # not looked into yet
        self.described_folders: set[str] = set()  # whose manifest or card was heeded

    def add(self, files: Iterable[FileInfo], reason: str) -> None:
        for file in sorted(files, key=lambda file: file.path):
            self._dataset.ignored[file.path], self.files[file.path] = reason, file

    def add_unread(self, files: list[FileInfo], reason: str) -> None:
        """For files that may well be data."""
        self._unread |= dict.fromkeys((file.path for file in files), reason)
        self.add(files, reason)

    def add_unaccounted(self, path: str, what: str) -> None:
        if not self._is_chosen:
            self._dataset.unaccounted[path] = what

    def add_hidden(self, folders: frozenset[str]) -> None:
        self._hidden_folders |= folders
        self._dataset.ignored |= dict.fromkeys(sorted(folders), "a hidden folder")

    def warn(self, real_paths_read: Container[str]) -> None:
        """Once all inputs are known, since one may name what another passes over."""
        ignored, warnings = self._dataset.ignored, self._dataset.warnings
        read = {file.path for file in self._dataset.files}
        unread = [file for path, file in sorted(self.files.items()) if real(path) not in real_paths_read]
        for path in [path for path in ignored if path in read]:
            del ignored[path]
        by_reason = defaultdict(list)
        for path in holding_records(unread, self._storage):
            by_reason[ignored[path]].append(path)
        for path in by_reason[BY_NAME]:
            if not is_hidden(posixpath.basename(path)):
                self.add_unaccounted(path, "a file of records, though it has the name of a sidecar")
        for file in unread:
            if _UNREAD_MEDIA.search(file.path) and self._unread.get(file.path) == "not media":
                self.add_unaccounted(file.path, "an image or a sound in a format that tfrebuild does not read")
            elif (ignored[file.path] == BY_NAME or file.path in self._unread) and _is_raw_data(file):
                self.add_unaccounted(file.path, "in another format than the files beside it")
        for path in [path for path in self._dataset.unaccounted if real(path) in real_paths_read]:
            del self._dataset.unaccounted[path]
        for reason in dict.fromkeys(self._unread.values()):
            if paths := [file.path for file in unread if self._unread.get(file.path) == reason]:
                warnings.append(f"left out, as {reason}: {listed(paths, 3)}")
        for reason, holding in by_reason.items():
            if paths := [path for path in holding if path not in self._dataset.unaccounted]:
                warnings.append(f"left out, though they hold records ({reason}): {listed(paths, 3)}; {TO_READ}")
        for folder in sorted(self._hidden_folders):
            if any(is_within(path, folder) for path in read):
                ignored.pop(folder, None)
            elif _may_hold_records(folder, self._storage):
                warnings.append(f"left out, though it may hold records (a hidden folder): {folder}; {TO_READ}")
        others = [path for path in ignored if posixpath.dirname(path) not in self.described_folders]
        if folders := _unheeded_descriptions(others, self._storage):
            warnings.append(f"a manifest or card is heeded only if its folder is the input: {listed(folders, 3)}")


def heads_of(files: Sequence[FileInfo], storage: Storage, needed: bool = True) -> list[bytes]:
    """Each file's first bytes. Unless they are `needed`, a file that cannot be read has none."""

    def head(file: FileInfo) -> bytes:
        try:
            return storage.read(file.path, HEAD_BYTES) if file.size > 0 else b""
        except OSError:
            if needed:
                raise
            return b""

    if not any(is_url(file.path) for file in files):
        return list(map(head, files))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(head, files))


def holding_records(files: Sequence[FileInfo], storage: Storage) -> list[str]:
    heads = heads_of(files, storage, needed=False)
    return [file.path for file, head in zip(files, heads, strict=True) if head and recognise(head).reads]


def _may_hold_records(folder: str, storage: Storage) -> bool:
    if TOOL_FOLDER.fullmatch(posixpath.basename(folder)):
        return False
    try:
        files = list(islice(storage.walk(folder), _FILES_LOOKED_AT + 1))
    except OSError:
        return True
    return len(files) > _FILES_LOOKED_AT or bool(holding_records(files, storage))


def _unheeded_descriptions(ignored: Sequence[str], storage: Storage) -> list[str]:
    """The folders whose manifest or card is among these files."""
    folders = set()
    for folder, name in map(posixpath.split, ignored):
        with suppress(DataError, OSError):
            if (name == MANIFEST and is_ours(storage, folder)) or (
                name == CARD and read_card(storage, f"{folder}/{name}")
            ):
                folders.add(folder)
    return sorted(folders)


def _is_raw_data(file: FileInfo) -> bool:
    """A `.json` beside other records usually describes them."""
    name = posixpath.basename(file.path)
    is_data = re.search(r"\.(jsonl|ndjson|tar|tgz|csv|tsv|zip)(\.gz|\.zstd?)?$", name, re.IGNORECASE)
    return bool(is_data) and file.size > 0 and not is_hidden(name)


def require_accounted(dataset: Dataset, named: Iterable[str], strict: bool) -> None:
    """`named` are the config's other paths, such as those of tables."""
    others = {real(path) for path in named if is_url(path) or posixpath.isabs(path)} if dataset.unaccounted else ()
    paths = [path for path in sorted(dataset.unaccounted) if not any(is_within(real(path), each) for each in others)]
    if not paths:
        return
    more = f", and so would {listed(paths[1:], 3)}" if paths[1:] else ""
    problem = f"{paths[0]} would be left out{more}. It is {dataset.unaccounted[paths[0]]}"
    if strict:
        raise DataError(
            f"{problem}.\nTo read it too, list it in `input`. To do without it, choose the files with a glob, or their "
            f"kind with `input.format`, as in --set input.format={dataset.files[0].format}."
        )
    dataset.warnings.append(problem)
