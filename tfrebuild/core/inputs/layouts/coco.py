"""COCO: JSON files that list images and their objects, and the folders that hold those images."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.errors import ConfigError, DamageError, DataError, listed
from tfrebuild.core.formats.coco.format import FORMAT, CocoFile
from tfrebuild.core.formats.coco.json_lists import JsonList, as_numbers, as_texts, starts_of_lists
from tfrebuild.core.formats.detection.listing import Sample, entry_of
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.raw.whole_files import normalised
from tfrebuild.core.inputs.layouts.annotated import files_below, images_among, leave_out_others
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.left_out import heads_of
from tfrebuild.core.inputs.patterns import Match, below, natural_order
from tfrebuild.core.inputs.split_names import split_called, split_words
from tfrebuild.storage.local import FileInfo, Storage, is_within

_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*?"(info|licenses|images|annotations|categories)"', re.DOTALL)
_SECOND_OBJECT = re.compile(rb"\}\s*\n\{")
_USUAL_NAME = re.compile(r"(.*\.coco|(instances|person_keypoints)_.*)\.json", re.IGNORECASE)
_OTHER_TASK = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_.*", re.IGNORECASE)
_ANNOTATIONS_FOLDER = re.compile(r"(coco[-_])?(ann(os?|ots?|s)?|annotations?([-_].*)?|labels?|jsons?)", re.IGNORECASE)
_IMAGE_FIELDS = ("id", "file_name", "coco_url", "width", "height")
_BOOKKEEPING = ("license", "flickr_url", "date_captured")
_FEW_FILES = 256  # Where there are more JSON files, each is a record or describes one, unless its name says otherwise.


@dataclass(frozen=True)
class _Found:
    coco: CocoFile
    ids: list[str]  # of its images
    names: list[str]


def recognise(match: Match, search: Search) -> Claim | None:
    if not search.allows(FORMAT.name) or search.section.field:
        return None
    files, other_tasks = _annotation_files(match, search)
    found = [each for file in files if (each := _read(file, search.storage))]
    if not found:
        if search.section.format:
            raise DataError(
                f"{match.pattern} has no JSON object with `images` and `annotations`.\nCheck `input.format`."
            )
        return None
    images = _images(match, search)
    if match.form == "folder":
        search.left_out.add_known(other_tasks, "the annotations of another task; name that file to read it")
    entries = [_entry(each, images, search.section.images, other_tasks) for each in found]
    leave_out_others(match, search, entries, other_tasks, "an image that no annotation file lists")
    return Claim(FORMAT.name, entries=entries)


def _annotation_files(match: Match, search: Search) -> tuple[list[FileInfo], list[FileInfo]]:
    """Those that may be COCO's; and those that only add to its `instances`, of which they have the images."""
    files = [file for file in match.files if file.path.lower().endswith(".json") and file.size > 0]
    files = [file for file in files if not posixpath.basename(file.path).startswith(".")]
    if match.form == "file" and search.section.format:
        files = match.files
    if len(files) > _FEW_FILES:
        files = [file for file in files if _USUAL_NAME.fullmatch(posixpath.basename(file.path))]
    others = [file for file in files if _OTHER_TASK.fullmatch(posixpath.basename(file.path))]
    if not any(posixpath.basename(file.path).lower().startswith("instances") for file in files):
        others = []
    files = sorted(set(files).difference(others), key=lambda file: natural_order(file.path))
    heads = heads_of(files, search.storage, needed=False)
    is_told = bool(search.section.format)
    return [file for file, head in zip(files, heads, strict=True) if is_told or _may_be_coco(file, head)], others


def _may_be_coco(file: FileInfo, head: bytes) -> bool:
    return bool(_START.match(head) or _USUAL_NAME.fullmatch(posixpath.basename(file.path)))


def _read(file: FileInfo, storage: Storage) -> _Found | None:
    if _is_json_lines(file, storage):
        return None
    starts = starts_of_lists(storage, file, ("images", "annotations", "categories"))
    is_meant = _USUAL_NAME.fullmatch(posixpath.basename(file.path)) or "categories" in starts
    if not {"images", "annotations"} <= starts.keys():
        if (is_meant or "images" in starts) and not _ends_object(file, storage):
            raise DamageError(f"{file.path} is cut short, or is not UTF-8 text.\nRestore it, or save it as UTF-8.")
        return None
    images = JsonList(storage, file, "images", starts["images"])
    if not {"file_name", "coco_url"}.intersection(images.fields) and (images.count or not is_meant):
        return None
    read = images.columns(_IMAGE_FIELDS)
    ids, names, addresses = (as_texts(read[name]).to_pylist() for name in _IMAGE_FIELDS[:3])
    if None in ids:
        raise DataError(f"{file.path}, item {ids.index(None) + 1} of 'images': there is no `id`.\nGive it one.")
    # LVIS gives only an address, which ends in the folder and the name.
    names = [name or "/".join((address or "").split("/")[-2:]) for name, address in zip(names, addresses, strict=True)]
    sizes = np.column_stack([as_numbers(read[side]) for side in ("width", "height")])
    unread = frozenset(images.fields).difference(_IMAGE_FIELDS, _BOOKKEEPING)
    return _Found(
        CocoFile(file, starts, np.rint(np.nan_to_num(sizes).clip(0, 2**31)).astype(np.int64), unread), ids, names
    )


def _is_json_lines(file: FileInfo, storage: Storage) -> bool:
    """Such a file may be huge, and in a bucket the search for the lists would fetch all of it."""
    return _SECOND_OBJECT.search(storage.read(file.path, 1 << 20)) is not None


def _ends_object(file: FileInfo, storage: Storage) -> bool:
    with storage.open(file.path) as opened:
        opened.seek(max(0, file.size - 256))
        return bool(opened.read().rstrip().endswith(b"}"))


def _images(match: Match, search: Search) -> dict[str, FileInfo]:
    """All that the annotations may name. Nothing outside the dataset's folder is among them."""
    if folder := search.section.images:
        if not search.storage.is_folder(folder):
            raise ConfigError(f"input.images: there is no folder {folder}.\nCheck the path.")
        return images_among(search.storage.walk(folder))
    if images := images_among(match.files):
        return images
    root = match.root
    if _ANNOTATIONS_FOLDER.fullmatch(posixpath.basename(root)):
        root = posixpath.dirname(root)
    return images_among(files_below(root, search.storage))


def _entry(found: _Found, images: dict[str, FileInfo], given: str | None, other_tasks: list[FileInfo]) -> InputFile:
    file = found.coco.file
    names = [name.replace("\\", "/") for name in found.names]
    folder = _folder_of(names, file.path, images, given)
    if folder is None and len({posixpath.basename(name) for name in names}) == len(set(names)):
        # Some tools write the paths that the images had on their machine. Label Studio's lead up to its uploads.
        short = [name if "../" in name and "/media/upload/" not in name else posixpath.basename(name) for name in names]
        if folder := _folder_of(short, file.path, images, given):
            names = short
    folder = folder or given or posixpath.dirname(file.path)
    samples = [
        Sample(images.get(_joined(folder, path)) or FileInfo(name, -1, 0), file, name, source_id)
        for path, name, source_id in zip(names, found.names, found.ids, strict=True)
    ]
    unread = found.coco.unread.union(posixpath.basename(other.path) for other in other_tasks)
    coco = CocoFile(file, found.coco.starts, found.coco.sizes, unread)
    return entry_of(file.path, FORMAT.name, samples, [file], description=coco)


def _joined(folder: str, name: str) -> str:
    path = name if is_within(name, folder) else f"{folder}/{name}"
    return normalised(path) if "./" in path or "//" in name or name.startswith("/") else path


def _folder_of(names: list[str], annotations: str, images: dict[str, FileInfo], given: str | None) -> str | None:
    """The one that the names start from. Splits often number their images alike, so its name counts first."""
    beside = posixpath.dirname(annotations)
    if any(_joined(given or beside, name) in images for name in names):
        return given or beside
    by_name = defaultdict(list)
    for path in images:
        by_name[posixpath.basename(path)].append(path)
    hits: Counter[str] = Counter()
    for name in {posixpath.normpath(f"/{name}") for name in names if "../" not in name}:
        hits.update(path[: -len(name)] for path in by_name.get(posixpath.basename(name), ()) if path.endswith(name))
    if not hits:
        return None
    top = posixpath.commonpath([f"/{folder}" for folder in (*hits, beside)]).count("/")
    ranks = {folder: (*_likeness(folder, annotations, top), count) for folder, count in hits.items()}
    best = [folder for folder, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        raise ConfigError(
            f"the images of {annotations} may be those in {listed(sorted(best), 3)}.\n"
            "Name that file as the input, and its folder as `input.images`."
        )
    return best[0]


def _likeness(folder: str, annotations: str, top: int) -> tuple[int, bool, bool]:
    """How near the folder is, whether the two are named alike, and whether for the same split."""
    ours, theirs = (below(posixpath.normpath(f"/{path}"), "")[top:] for path in (folder, annotations))
    stem = posixpath.splitext(theirs[-1])[0].lower()
    is_namesake = any(re.search(rf"(^|[-_.]){re.escape(name.lower())}$", stem) for name in ours)
    shared = posixpath.commonprefix([ours, theirs[:-1]])
    return len(shared), is_namesake, bool(_splits(ours) & _splits(theirs))


def _splits(names: Iterable[str]) -> set[str | None]:
    return {split_called(word) for name in names for word in split_words(name)}
