"""Looks into what is not going to be read, so that no records are passed over in silence."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

from tfrebuild.core import warnings
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.formats.files import Dataset
from tfrebuild.core.formats.media.kinds import kind_of
from tfrebuild.core.formats.registry import format_by_suffix, recognise
from tfrebuild.core.formats.sniff import HEAD_BYTES
from tfrebuild.core.inputs.card import CARD, read_card
from tfrebuild.core.inputs.file_names import ROBOFLOW_LABELS, is_harmless, is_hidden
from tfrebuild.core.inputs.manifest import MANIFEST, is_ours
from tfrebuild.core.inputs.split_names import is_only_a_split, split_words
from tfrebuild.storage.local import REQUESTS_AT_ONCE, FileInfo, Storage, is_url, is_within, real, real_paths

BY_NAME = "a sidecar, by its name"
BY_MANIFEST = "not a shard in the manifest"
TO_READ = "name one as an input to read it"

# These hold only copies of the data, or none of it.
TOOL_FOLDER = re.compile(
    r"\.git|\.dvc|\.cache|\.venv|__MACOSX|@eaDir|\.ipynb_checkpoints|__pycache__|_delta_log|"
    r"_tfrebuild|\..*\.tfrebuild"
)
# These look like records, but are summaries, unfinished or discarded files, or what editors and macOS keep.
_NO_DATA = re.compile(
    r"_(common_)?metadata|_.*\.pb|\._.*|_temporary|_spark_metadata|\.spark-staging.*|\.Trash.*|\.vscode|\.idea"
)
_UNREAD_MEDIA = re.compile(
    r"\.(hei[cf]|avif|jxl|jp2|dng|cr[23]|nef|arw|dcm|exr|svg|psd|m4a|aac|wma|amr|sph)$", re.IGNORECASE
)
_UNREADABLE = "an image or a sound in a format that tfrebuild does not read"
_LIST = "named like a split, whose files it may list"
_RAW_DATA = re.compile(r"\.(jsonl|ndjson|tar|tgz|csv|tsv|zip)(\.gz|\.zstd?)?$", re.IGNORECASE)
_JSON_RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{[^\n]*\}\s*\n\s*\{)")
_ILLUSTRATIONS = re.compile(r"/(assets|docs?|figs|figures|plots)/[^/]*$", re.IGNORECASE)
_DESCRIBES = re.compile(r"schema|label|class|categor|meta|stat|index|info|config|vocab|manifest")
_LIST_WORD = re.compile(r"list|ids|files|names|images")  # as in `testing_list.txt` and `testlist01.txt`
_FEW_FIGURES = 5
_FILES_LOOKED_AT = 1_000  # in one hidden folder


class LeftOut:
    """Fills a dataset's `ignored`, and its `unaccounted` with whatever there may hold records."""

    def __init__(self, dataset: Dataset, storage: Storage, is_chosen: bool) -> None:
        """With `is_chosen`, the config names the format, and so leaves out the files of others."""
        self._dataset = dataset
        self._storage = storage
        self._is_chosen = is_chosen
        self._hidden_folders: dict[str, bool] = {}  # whether a card's patterns leave each out
        self._unread: dict[str, str] = {}  # path: reason
        self._unlisted: set[str] = set()
        self.files: dict[str, FileInfo] = {}  # not looked into yet
        self.within_entries: set[str] = set()  # the files that are read as part of an entry, such as images
        self.described_folders: set[str] = set()  # whose manifest or card was heeded

    def add(self, files: Iterable[FileInfo], reason: str) -> None:
        for file in sorted(files, key=lambda file: file.path):
            self._dataset.ignored[file.path] = reason
            self.files[file.path] = file

    def add_known(self, files: Iterable[FileInfo], reason: str) -> None:
        """For the sidecars of a layout, which need no look."""
        self._dataset.ignored |= dict.fromkeys(sorted(file.path for file in files), reason)

    def add_unread(self, files: list[FileInfo], reason: str) -> None:
        """For files that may well be data."""
        self._unread |= dict.fromkeys((file.path for file in files), reason)
        self.add(files, reason)

    def add_unlisted(self, images: list[FileInfo], what: str) -> None:
        """For images beside annotations that say nothing of them."""
        self._unlisted.update(file.path for file in images)
        self.add_unread(images, what)

    def add_unaccounted(self, path: str, what: str) -> None:
        if not self._is_chosen:
            self._dataset.unaccounted[path] = what

    def add_hidden(self, folders: frozenset[str], by_card: bool = False) -> None:
        self._hidden_folders |= dict.fromkeys(folders, by_card)
        self._dataset.ignored |= dict.fromkeys(sorted(folders), "a hidden folder")

    def account(self, real_paths_read: Container[str]) -> None:
        """Once all inputs are known, since one may name what another passes over."""
        ignored = self._dataset.ignored
        read = {file.path for file in self._dataset.files} | self.within_entries
        for path in [path for path in ignored if path in read]:
            del ignored[path]
        unread = [file for path, file in sorted(self.files.items()) if path in ignored]
        targets = real_paths(file.path for file in unread)
        unread = [file for file, (target, _) in zip(unread, targets, strict=True) if target not in real_paths_read]
        holding = holding_records([file for file in unread if file.path not in self._unread], self._storage)
        self._judge_records(unread, set(holding))
        self._judge([file for file in unread if ignored[file.path] == BY_NAME or file.path in self._unread], read)
        for path in [path for path in self._dataset.unaccounted if path in read or real(path) in real_paths_read]:
            del self._dataset.unaccounted[path]
        by_reason = defaultdict(list)
        for path in (path for path in holding if path not in self._dataset.unaccounted):
            if path not in self._dataset.hidden_records:
                by_reason[ignored[path]].append(path)
        self._dataset.warnings += [warnings.records_left_out(reason, paths) for reason, paths in by_reason.items()]
        self._look_into_hidden_folders(read)
        others = [path for path in ignored if posixpath.dirname(path) not in self.described_folders]
        if folders := _unheeded_descriptions(others, self._storage):
            self._dataset.warnings.append(warnings.descriptions_unheeded(folders))

    def _judge_records(self, files: list[FileInfo], holding: set[str]) -> None:
        """Neither a name nor a manifest is reason enough to do without records. `holding` are known by content."""
        formats = {file.format for file in self._dataset.files}
        for file in files:
            name, reason = posixpath.basename(file.path), self._dataset.ignored[file.path]
            if _NO_DATA.fullmatch(name):
                continue
            if reason == BY_MANIFEST and file.path in holding:
                self.add_unaccounted(file.path, f"a file of records, but {BY_MANIFEST}")
            elif reason != BY_NAME:
                continue
            elif is_hidden(name):
                if file.path in holding or _is_raw_data(file, formats):
                    self._dataset.hidden_records.add(file.path)
            elif file.path in holding:
                self.add_unaccounted(file.path, "a file of records, though it has the name of a sidecar")
                if self._is_chosen and recognise(heads_of([file], self._storage)[0]).format in formats:
                    self._dataset.hidden_records.add(file.path)

    def _judge(self, files: list[FileInfo], read: set[str]) -> None:
        """Whatever is not known to be harmless may hold records."""
        files = [file for file in files if file.size and not is_harmless(file.path)]
        if self._is_chosen:
            if paths := [file.path for file in files if file.path in self._unread]:
                self._dataset.warnings.append(warnings.other_formats_left_out(self._unread[paths[0]], paths))
            return
        stems = {posixpath.splitext(posixpath.basename(path))[0] for path in self.within_entries} if files else set()
        described = {_without_suffixes(file.path) for file in self._dataset.files if not file.contents}
        # A picture among annotated images is one of them, however few there are.
        among_images = {posixpath.dirname(path) for path in read if kind_of(path)} if self._unlisted else set()
        figures = _figures([file.path for file in files if posixpath.dirname(file.path) not in among_images], read)
        for file in files:
            if file.path not in figures and (what := self._suspicion(file, stems, described)):
                self._dataset.unaccounted.setdefault(file.path, what)

    def _suspicion(self, file: FileInfo, stems: set[str], described: set[str]) -> str | None:
        """What the file is, if it may hold records.

        `stems` are those of the files that are one record each, and `described` the paths of the others, unsuffixed.
        """
        stem, suffix = posixpath.splitext(posixpath.basename(file.path).lower())
        if _UNREAD_MEDIA.search(suffix):
            return _UNREADABLE
        if file.path in self._unlisted:
            return self._unread[file.path]
        if ROBOFLOW_LABELS.match(stem + suffix):
            return "the labels of the images beside it, which are no COCO annotations that can be read"
        if _RAW_DATA.search(file.path):
            return "in another format than the files beside it"
        if suffix not in (".txt", ".json"):
            return self._unread.get(file.path) and f"a file that may hold records ({self._unread[file.path]})"
        if posixpath.splitext(posixpath.basename(file.path))[0] in stems:
            return "named like a media file, whose caption or annotations it may hold"
        if _DESCRIBES.search(stem):
            return None
        split = _LIST_WORD.sub("", stem) if stems and self._dataset.splits == ["train"] else stem
        if split_words(split) and is_only_a_split(split) and _without_suffixes(file.path) not in described:
            return _LIST if stems else "named like a split, whose records it may hold or list"
        if suffix == ".json" and _JSON_RECORDS.match(heads_of([file], self._storage, needed=False)[0]):
            return "JSON records, beside files of another format"
        return None

    def _look_into_hidden_folders(self, read: set[str]) -> None:
        formats = {file.format for file in self._dataset.files} if self._hidden_folders else set()
        for folder in sorted(self._hidden_folders):
            name = posixpath.basename(folder)
            if any(is_within(path, folder) for path in read):
                self._dataset.ignored.pop(folder, None)
            elif TOOL_FOLDER.fullmatch(name) or _NO_DATA.fullmatch(name):
                continue
            elif _may_hold_records(folder, formats, self._storage) or (
                self.within_entries and name[0] == "_" and _holds_media(folder, self._storage)
            ):
                if self._hidden_folders[folder]:
                    self._dataset.warnings.append(warnings.records_left_out("not in the dataset card", [folder]))
                else:
                    self._dataset.hidden_records.add(folder)


def _without_suffixes(path: str) -> str:
    folder, name = posixpath.split(path)
    return f"{folder}/{name.partition('.')[0]}"


def _figures(paths: list[str], read: set[str]) -> set[str]:
    """The pictures that only illustrate a dataset: those in a folder for that, or a few beside its files or above."""
    pictures = [path for path in paths if kind_of(path) == "image" or path.lower().endswith(".svg")]
    figures = set(filter(_ILLUSTRATIONS.search, pictures))
    if 0 < len(pictures) - len(figures) <= _FEW_FIGURES:
        folders = set(map(posixpath.dirname, read))
        figures.update(path for path in pictures if any(is_within(each, posixpath.dirname(path)) for each in folders))
    return figures


def _holds_media(folder: str, storage: Storage) -> bool:
    return any(kind_of(file.path) for file in islice(storage.walk(folder), _FILES_LOOKED_AT))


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


def _is_raw_data(file: FileInfo, formats: set[str]) -> bool:
    """Whether it is of a format that is being read. Hidden media are thumbnails, and hidden JSON may only describe."""
    name = posixpath.basename(file.path).lower()
    by_suffix = format_by_suffix(name)
    if not (file.size and by_suffix and by_suffix.name in formats) or kind_of(name) or _NO_DATA.fullmatch(name):
        return False
    return not (name.endswith(".json") and _DESCRIBES.search(name))


def _may_hold_records(folder: str, formats: set[str], storage: Storage) -> bool:
    try:
        files = list(islice(storage.walk(folder), _FILES_LOOKED_AT + 1))
    except OSError:
        return True
    if len(files) > _FILES_LOOKED_AT or any(_is_raw_data(file, formats) for file in files):
        return True
    return bool(holding_records(files, storage))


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


def require_accounted(dataset: Dataset, named: Iterable[str], strict: bool) -> None:
    """`named` are the config's other paths, such as those of tables."""
    hidden = dict.fromkeys(dataset.hidden_records, "skipped for its name, though it may hold records")
    if not (dataset.unaccounted or hidden):
        return
    others = {real(path) for path in named if is_url(path) or posixpath.isabs(path)}
    format = dataset.files[0].format if dataset.files else "FORMAT"
    choose = f"choose the files with a glob, or their kind with `input.format`, as in --set input.format={format}"
    for found, remedy in (
        (dataset.unaccounted, choose),
        (hidden, "move it away, or choose the files with a glob, such as 'FOLDER/[!._]*'"),
    ):
        paths = [path for path in sorted(found) if not any(is_within(real(path), each) for each in others)]
        if not paths:
            continue
        more = f", and so would {listed(paths[1:], 3)}" if paths[1:] else ""
        problem = f"{paths[0]} would be left out{more}. It is {found[paths[0]]}"
        if strict:
            ways = {_UNREADABLE: "convert it", _LIST: "name it as the `table` of `exclude` or `join`"}
            to_read = ways.get(found[paths[0]], "list it in `input`")
            raise DataError(f"{problem}.\nTo read it too, {to_read}. To do without it, {remedy}.")
        dataset.warnings.append(problem)
