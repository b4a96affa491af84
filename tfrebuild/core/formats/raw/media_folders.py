"""What the folders above images and sounds say: splits, and then classes."""

import hashlib
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.format import SplitsOf

METADATA = re.compile(r"metadata\.(csv|jsonl)")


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
        return {f"{root}/{top}": (folder, splits[top]) for top, folder in folders.items()}
    whole.depth = shared
    return {root: (whole, None)}


def _shared_depth(folder: Folder, splits_of: SplitsOf) -> int:
    """A folder that holds nothing but all the other folders, as `images` often does, is no class."""
    parents = {tuple(folder.below(posixpath.dirname(file.path)).split("/")) for file in folder.files}
    depth = folder.depth
    while all(len(names) > depth + 1 for names in parents) and len(own := {names[depth] for names in parents}) == 1:
        if any(splits_of(list(own)).values()):
            break
        depth += 1
    return depth
