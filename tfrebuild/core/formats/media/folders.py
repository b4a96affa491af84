"""What the folders above images and sounds say: splits, and then classes."""

import hashlib
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.format import SplitsOf
from tfrebuild.core.formats.raw.base import no_columns
from tfrebuild.native import arrays

# The folders that hold photos, and those beside them that hold their masks.
_KINDS = {
    **dict.fromkeys(("images", "image", "imgs", "img", "jpegimages", "img_dir"), "images"),
    **dict.fromkeys(("masks", "mask", "labels", "annotations", "segmentationclass", "ann_dir"), "masks"),
}
# How the name of a mask ends, or that of its folder.
_MASK_WORD = r"(masks?|gt|gtfine|gtcoarse|ground[-_ ]?truths?|annot(ations?)?|labels?|seg(mentations?)?|trimaps?)"
_MASK_FOLDER = re.compile(rf"(^|[-_ ]|train|val|test){_MASK_WORD}$")
_MASK_SUFFIX = re.compile(rf"[-_. ]{_MASK_WORD}(_[a-z0-9]+)?$")
# Loaders that want class folders make people put unlabelled files in a folder of such a name.
_NO_CLASS = re.compile(r"((test|val|valid|validation)[-_ ]?)?(images?|imgs?|data|all|unknown|unlabell?ed|[0-9]?)")
METADATA = re.compile(r"metadata\.(csv|jsonl|parquet)")


@dataclass
class Folder:
    """The files of one split."""

    root: str
    depth: int  # how many folders below the root lie above the classes
    files: list[InputFile] = field(default_factory=list)
    tables: list[InputFile] = field(default_factory=list)  # that give the features

    def below(self, path: str) -> str:
        return path[len(self.root) :].lstrip("/")

    def classes_of(self, file: InputFile) -> list[str]:
        """The first is its class."""
        return self.below(file.path).split("/")[self.depth : -1]

    def digest(self) -> str:
        listing = [(self.below(f.path), f.stamp) for f in (*self.files, *self.tables)]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()


class Listing(NamedTuple):
    """The records of a folder."""

    files: list[InputFile]  # of each record
    features: Any  # a record batch; a column such as `mask_file_name` has the whole paths of further files
    is_from_table: bool = False

    @classmethod
    def of(cls, records: list[tuple[InputFile, int]], rows: Any) -> "Listing":
        """Each record has its row, or -1."""
        at = np.array([row for _, row in records], np.int64)
        features = rows.take(arrays.to_arrow(at, at >= 0)) if rows.num_columns else no_columns(len(at))
        return cls([file for file, _ in records], features, is_from_table=True)


def layout_of_folders(folders: list[Folder]) -> str | None:
    if any(folder.tables for folder in folders):
        return "metadata"
    if _have_masks(folders):
        return "masks"
    return "class_folders" if any(folder.classes_of(file) for folder in folders for file in folder.files) else None


def _have_masks(folders: list[Folder]) -> bool:
    """Whether all that they hold is `images` beside their masks."""
    # One file stands for each folder.
    some = {posixpath.dirname(file.path): (folder, file) for folder in folders for file in folder.files}.values()
    paths = [folder.below(file.path) for folder, file in some]
    kinds = {_kind(folder, file) for folder, file in some}
    if kinds == {"images", "masks"} and all(len(_tops(folder)) <= 2 for folder in folders):
        return True
    masks = [
        path for path in paths if re.search(r"(?<![a-z])(masks|segmentationclass)(?![a-z]).*/", path, re.IGNORECASE)
    ]
    if 0 < len(masks) < len(paths) and any(re.search(r"images(?![a-z]).*/", path, re.IGNORECASE) for path in paths):
        raise _unpaired_mask(masks[0])
    return False


def _unpaired_mask(path: str, otherwise: str = "") -> DataError:
    return DataError(
        f"{path} looks like a mask, and would be a record of its own.\n"
        f"Take only the images as the input, and `derive` each one's mask with `file`{otherwise}."
    )


def require_no_masks(folders: list[Folder]) -> None:
    """A class may be called `ski_mask`. So it takes a good share of the files, each with the stem of an image."""
    masks = {}
    others = []
    for folder in folders:
        for file in folder.files:
            stem = posixpath.basename(file.path).rpartition(".")[0].lower()
            bare = _MASK_SUFFIX.sub("", stem)
            if bare != stem or any(_MASK_FOLDER.search(name.lower()) for name in folder.classes_of(file)):
                masks[file.path] = bare
            else:
                others.append(stem)
    # An image may have a suffix too, as `_sat` or `_leftImg8bit`.
    stems = {*others, *(re.sub(r"_[a-z][a-z0-9]*$", "", stem) for stem in others)} if masks else ()
    paired = [path for path, stem in masks.items() if stem in stems]
    if paired and 3 * len(paired) >= len(others):
        raise _unpaired_mask(paired[0], "; or, if its folder is a class, declare `schema.features.label.names`")


def require_no_inner_copy(folder: Folder) -> None:
    """An archive that was unpacked twice leaves `flowers/rose` beside `rose`."""
    inner = defaultdict(set)
    for parents in {tuple(folder.classes_of(file)[:2]) for file in folder.files} - {()}:
        inner[parents[0]].add(parents[-1])
    for top, names in sorted(inner.items()):
        if len(names) > 1 and top not in names and names <= inner.keys():
            raise DataError(
                f"the folder {top!r} below {folder.root} holds the classes {listed(sorted(names), 3, repr)} again, and "
                "would be a class itself.\nTake that folder as the input, or remove it; or, if it is a class, declare "
                "`schema.features.label.names`."
            )


def require_no_wrapping_class(folder: Folder) -> None:
    """A stray image beside `PetImages/Cat` and `PetImages/Dog` would make `PetImages` the class of both."""
    parents = {tuple(folder.classes_of(file)[:2]) for file in folder.files}
    nested = parents - {()}
    if () in parents and len({names[0] for names in nested}) == 1 < len(nested) and {2} == set(map(len, nested)):
        stray = next(file.path for file in folder.files if not folder.classes_of(file))
        top = min(nested)[0]
        raise DataError(
            f"because of {stray}, the only class would be {top!r}, and not the folders in it.\n"
            "Take that folder as the input; or, if it is a class, declare `schema.features.label.names`."
        )


def classes_by_folder(folders: list[Folder]) -> dict[str, str]:
    """Splits may spell a class differently, and the only folder of an unlabelled split is no class."""
    tops = [_tops(folder) - {""} for folder in folders]
    among_several = {name for names in tops if len(names) > 1 for name in names}
    spellings: dict[str, str] = {}
    classes = {}
    is_exact = any(len({name.strip().casefold() for name in names}) < len(names) for names in tops)
    for name in sorted(set().union(*tops), key=lambda name: (name not in among_several, name)):
        key = name if is_exact else name.strip().casefold()
        if among_several and key not in spellings and name not in among_several and _is_no_class(key):
            continue
        classes[name] = spellings.setdefault(key, name)
    return classes


def _is_no_class(name: str) -> bool:
    return not name.isdecimal() and _NO_CLASS.fullmatch(name.lower()) is not None


def _tops(folder: Folder) -> set[str]:
    return {"".join(folder.classes_of(file)[:1]) for file in folder.files}


def _kind(folder: Folder, file: InputFile) -> str | None:
    return _KINDS.get("".join(folder.classes_of(file)[:1]).lower())


def with_masks(folder: Folder) -> Listing:
    """An image and its mask have the same path below their folders, but for the suffix."""
    images: dict[str, InputFile] = {}
    masks: dict[str, InputFile] = {}
    for file in folder.files:
        between = folder.classes_of(file)[1:]
        by_stem = images if _kind(folder, file) == "images" else masks
        stem = posixpath.join(*between, posixpath.splitext(posixpath.basename(file.path))[0])
        if (other := by_stem.setdefault(stem, file)) is not file:
            raise DataError(f"{other.path} and {file.path} have one stem, by which masks are paired.\nRemove one.")
    if masks and (alone := [(images | masks)[stem].path for stem in sorted(images.keys() ^ masks.keys())]):
        raise DataError(
            f"images and masks are paired by their stems, and these have no partner: {listed(alone, 3)}.\n"
            "Name them alike; or take the images as the input, and `derive` each one's mask with `file`."
        )
    paths = pa.array([masks[stem].path if masks else None for stem in images], pa.string())
    return Listing(list(images.values()), pa.record_batch({"mask_file_name": paths}))


def by_split(found: list[InputFile], root: str, splits_of: SplitsOf) -> dict[str, tuple[Folder, str | None]]:
    """By the folder's path."""
    whole = Folder(root, 0)
    for file in found:
        (whole.tables if METADATA.fullmatch(posixpath.basename(file.path)) else whole.files).append(file)
    shared = _shared_depth(whole, splits_of)
    tops: dict[str, list[InputFile]] = defaultdict(list)
    for file in whole.files:
        names = whole.below(file.path).split("/")
        tops["/".join(names[: shared + 1]) if len(names) > shared + 1 else ""].append(file)
    by_name = splits_of(list(map(posixpath.basename, tops)))
    splits = {top: by_name[posixpath.basename(top)] for top in tops}
    if all(splits.values()):
        folders = {top: Folder(root, shared + 1, files, whole.tables) for top, files in tops.items()}
        for folder in folders.values():
            folder.depth = _shared_depth(folder, dict.fromkeys)
        for folder in folders.values():
            folder.depth = _depth_beside(folder, list(folders.values()))
        return {f"{root}/{top}": (folder, splits[top]) for top, folder in folders.items()}
    whole.depth = shared
    return _by_split_below_kinds(whole, splits_of) or {root: (whole, None)}


def _by_split_below_kinds(whole: Folder, splits_of: SplitsOf) -> dict[str, tuple[Folder, str | None]]:
    """For `images/train` beside `masks/train`. It is empty for any other layout."""
    if whole.tables or {_KINDS.get(top.lower()) for top in _tops(whole)} != {"images", "masks"}:
        return {}
    by_name: dict[str, list[InputFile]] = defaultdict(list)
    for file in whole.files:
        by_name["".join(whole.classes_of(file)[1:2])].append(file)
    splits = splits_of(list(by_name))
    if not all(splits.values()):
        return {}
    folders = {}
    for name, files in by_name.items():
        first = min(files, key=lambda file: _kind(whole, file) or "")
        path = posixpath.join(whole.root, *whole.below(first.path).split("/")[: whole.depth + 2])
        folders[path] = Folder(whole.root, whole.depth, files), splits[name]
    return folders


def _shared_depth(folder: Folder, splits_of: SplitsOf) -> int:
    """A folder that holds nothing but all the other folders, as `images` often does, is no class."""
    parents = {tuple(folder.below(posixpath.dirname(file.path)).split("/")) for file in folder.files}
    depth = folder.depth
    while all(len(names) > depth + 1 for names in parents):
        subfolders = {names[depth] for names in parents}
        if len(subfolders) != 1 or any(splits_of(list(subfolders)).values()):
            break
        depth += 1
    return depth


def _depth_beside(folder: Folder, splits: list[Folder]) -> int:
    """A split's only folder is a class all the same, if another split has several classes at that level."""
    for other in sorted(splits, key=lambda each: each.depth):
        if other.depth < folder.depth and len(classes := _tops(other) - {""}) > 1:
            raised = replace(folder, depth=other.depth)
            is_nested_alike = _levels(raised) == _levels(other)
            if classes & _tops(raised) or (is_nested_alike and not classes & _tops(folder)):
                return other.depth
    return folder.depth


def _levels(folder: Folder) -> set[int]:
    return {len(folder.classes_of(file)) for file in folder.files}
