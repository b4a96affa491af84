"""What the layouts of annotated images share: finding the images, and pairing each with a file of its own."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.detection.listing import Listed, Sample
from tfrebuild.core.formats.files import InputFile
from tfrebuild.core.formats.media.kinds import kind_of
from tfrebuild.core.inputs.file_names import is_hidden
from tfrebuild.core.inputs.layouts.search import Search
from tfrebuild.core.inputs.patterns import Match, below, natural_order
from tfrebuild.core.inputs.split_names import split_words
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import FileInfo, Storage

# The folders that only say what kind of file they hold.
KIND_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos?|labels?|annotations?|annots?|anns?|xmls?|txts?", re.IGNORECASE)
_DEPTH_SEARCHED = 4


def images_among(files: Iterable[FileInfo]) -> dict[str, FileInfo]:
    return {file.path: file for file in files if kind_of(file.path) == "image" and "/." not in _name(file.path)}


def _name(path: str) -> str:
    return path[path.rfind("/") :]


def stem_of(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def files_below(root: str, storage: Storage) -> list[FileInfo]:
    """For partners of the files that the input names."""

    def enter(folder: str) -> bool:
        return not is_hidden(posixpath.basename(folder)) and len(below(folder, root)) <= _DEPTH_SEARCHED

    return list(storage.walk(root, enter))


def with_surroundings(match: Match, storage: Storage) -> list[FileInfo]:
    """For a match such as `images/val`, whose partners are in `labels/val`."""
    names = match.root.split("/")
    kinds = [at for at in range(max(1, len(names) - 2), len(names)) if KIND_FOLDER.fullmatch(names[at])]
    root = "/".join(names[: kinds[-1]]) if kinds else match.root
    return list({file.path: file for file in (*files_below(root or "/", storage), *match.files)}.values())


@lru_cache(1024)
def _without_kinds(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if not KIND_FOLDER.fullmatch(name))


def place_of(path: str) -> tuple[str, str]:
    """It is the same for `images/val/1.jpg` and `labels/val/1.txt`."""
    return _without_kinds(path.rpartition("/")[0]), stem_of(path)


def partners(images: Iterable[str], annotations: Sequence[FileInfo]) -> dict[str, FileInfo]:
    """The annotation file of each image that has one: at the same place, or else the only one with its stem."""
    by_place: dict[tuple[str, str], FileInfo] = {}
    for file in annotations:
        if (other := by_place.setdefault(place_of(file.path), file)) is not file:
            raise ConfigError(f"{other.path} and {file.path} annotate the same image.\nRemove one, or use a glob.")
    places = {path: place_of(path) for path in images}
    found = {path: by_place[place] for path, place in places.items() if place in by_place}
    matched_folders = {posixpath.dirname(file.path) for file in found.values()}
    spare = defaultdict(list)
    for file in (file for file in annotations if posixpath.dirname(file.path) not in matched_folders):
        spare[stem_of(file.path)].append(file)
    stems = Counter(stem for _, stem in places.values()) if spare else Counter()
    for path, (_, stem) in places.items():
        if stems[stem] == 1 and len(spare.get(stem, ())) == 1 and path not in found:
            found[path] = spare[stem][0]
    return found


def samples_of(
    images: dict[str, FileInfo], paired: dict[str, FileInfo], annotations: Sequence[FileInfo], root: str
) -> list[Sample]:
    """In their order. An annotation file without an image is a sample too, so that it counts as damage.

    An image without such a file is one if it lies where the dataset's images do. Others may be plots or previews.
    """
    folders = {posixpath.dirname(path) for path in paired}
    for folder in set(map(posixpath.dirname, images)) - folders:
        names = below(folder, root)
        if all(KIND_FOLDER.fullmatch(name) or split_words(name) for name in names):
            folders.add(folder)
    taken = {file.path for file in paired.values()}
    pairs = [(image, paired.get(path)) for path, image in images.items() if posixpath.dirname(path) in folders]
    image_folders = {posixpath.dirname(file.path): posixpath.dirname(path) for path, file in paired.items()}
    for file in (file for file in annotations if file.path not in taken):
        folder = posixpath.dirname(file.path)
        pairs.append((FileInfo(f"{image_folders.get(folder, folder)}/{stem_of(file.path)}", -1, 0), file))
    pairs.sort(key=lambda pair: natural_order(pair[0].path))
    return [
        Sample(image, annotation, posixpath.basename(image.path), image.path[len(root) :].lstrip("/"))
        for image, annotation in pairs
    ]


def within_match(samples: list[Sample], match: Match) -> list[Sample]:
    named = {file.path for file in match.files}
    return [each for each in samples if each.image.path in named or (each.annotation and each.annotation.path in named)]


def grouped(samples: Iterable[Sample], owner_of: Callable[[Sample], str | None]) -> dict[str, list[Sample]]:
    """By the list that names them, or else by their folder, whose name may then say their split."""
    groups = defaultdict(list)
    for sample in samples:
        groups[owner_of(sample) or posixpath.dirname(sample.image.path)].append(sample)
    return groups


def lines_in(file: FileInfo, storage: Storage) -> list[str]:
    lines = text_of(storage.read(file.path), "surrogateescape").replace("\\", "/").splitlines()
    return list(filter(None, map(str.strip, lines)))


def leave_out_others(
    match: Match, search: Search, entries: list[InputFile], descriptions: Iterable[FileInfo], unlisted: str
) -> None:
    """`descriptions` are accounted for, and `unlisted` says why an image is not read."""
    samples = [sample for entry in entries if isinstance(entry.contents, Listed) for sample in entry.contents.samples]
    read = {file.path for sample in samples for file in (sample.image, sample.annotation) if file}
    read.update(entry.path for entry in entries)
    search.left_out.within_entries |= read
    known = read.union(file.path for file in descriptions)
    others = [file for file in match.files if file.path not in known]
    images = images_among(others)
    search.left_out.add_unlisted(list(images.values()), unlisted)
    search.left_out.add_unread([file for file in others if file.path not in images], "no part of the annotations")
    search.left_out.add_hidden(match.hidden_folders)
