"""YOLO: a `.txt` for each image, in `labels` or beside it, and a file with the classes and perhaps the splits."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import yaml

from tfrebuild.core import limits, warnings
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.formats.detection.listing import Classes, Sample, entry_of
from tfrebuild.core.formats.files import split_order
from tfrebuild.core.formats.raw.whole_files import normalised
from tfrebuild.core.formats.yolo.format import FORMAT, lines_of
from tfrebuild.core.inputs.file_names import is_harmless
from tfrebuild.core.inputs.layouts import annotated
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.name_files import names_in
from tfrebuild.core.inputs.patterns import Match, expand
from tfrebuild.core.inputs.split_names import is_only_a_split, split_called, split_words
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import FileInfo, Storage, is_within

_YAML = re.compile(r"[^.].*\.ya?ml", re.IGNORECASE)
_NAMES = re.compile(r"[^.].*\.names|_darknet\.labels|(predefined_)?classes\.txt", re.IGNORECASE)
_USUAL = ("data.yaml", "dataset.yaml", "obj.names", "classes.txt")
_FILES_LOOKED_AT = 8


@dataclass(frozen=True)
class _Description:
    file: FileInfo
    classes: Classes
    keypoints: tuple[int, int] = (0, 0)
    splits: dict[str, list[str]] = field(default_factory=dict)  # the folders and lists of each, as they are written


def recognise(match: Match, search: Search) -> Claim | None:
    if not search.allows(FORMAT.name):
        return None
    storage = search.storage
    named = _from_yaml(match.files[0], storage) if match.form == "file" and _is(_YAML, match.files[0]) else None
    if named:
        match = expand(match.root, storage)
    files = match.files
    if search.section.format and not (any(map(_is_text, files)) and annotated.images_among(files)):
        files = annotated.with_surroundings(match, storage)
    texts = sorted(filter(_is_text, files), key=lambda file: file.path)
    images = annotated.images_among(files) if texts else {}
    stems = set(map(annotated.stem_of, images))
    labels = [file for file in texts if annotated.stem_of(file.path) in stems]
    if named:
        descriptions = [named]
    elif labels:
        descriptions = _descriptions(files, match.root, storage)
    else:
        descriptions = []
    is_described = any(not each.file.path.endswith(".txt") for each in descriptions)
    if not labels or not (is_described or search.section.format or _hold_boxes(labels, storage)):
        if search.section.format or named:
            raise DataError(f"{match.pattern} has no image with a `.txt` of labels.\nGive the folder that holds both.")
        return None
    paired = annotated.partners(images, labels)
    folders = {posixpath.dirname(file.path) for file in paired.values()}
    spare = [file for file in texts if annotated.stem_of(file.path) not in stems]
    lists = [file for file in spare if is_only_a_split(file.path) and split_words(annotated.stem_of(file.path))]
    labels += [file for file in spare if file not in lists and _is_among_labels(file, folders)]
    samples = annotated.within_match(annotated.samples_of(images, paired, labels, match.root), match)
    return _claim(match, search, samples, descriptions, lists)


def _claim(
    match: Match, search: Search, samples: list[Sample], descriptions: list[_Description], lists: list[FileInfo]
) -> Claim:
    splits = _Splits(match, search, samples)
    if search.section.splits == "auto":
        splits.read(descriptions, lists)
    entries = []
    for path, group in annotated.grouped([*samples, *splits.absent], splits.list_of).items():
        nearest = _nearest(group, descriptions)
        files = [*splits.lists, *([nearest.file] if nearest else [])]
        known = {"classes": nearest.classes, "description": nearest.keypoints} if nearest else {"description": (0, 0)}
        entries.append(entry_of(path, FORMAT.name, group, files, **known))
    accounted = [*lists, *splits.lists, *(each.file for each in descriptions)]
    accounted += [file for file in match.files if file.path.endswith(".data")]  # Darknet's paths, of another machine
    search.left_out.within_entries.update(file.path for file in accounted)
    annotated.leave_out_others(match, search, entries, accounted, "an image outside the folders of labelled images")
    return Claim(FORMAT.name, entries=entries, splits=splits.by_path)


def _is(name: re.Pattern[str], file: FileInfo) -> bool:
    return name.fullmatch(posixpath.basename(file.path)) is not None


def _is_text(file: FileInfo) -> bool:
    return file.path[-4:].lower() == ".txt" and posixpath.basename(file.path)[0] != "."


def _is_among_labels(file: FileInfo, folders: set[str]) -> bool:
    folder = posixpath.dirname(file.path)
    is_in_place = folder in folders or "labels" in folder.lower().split("/")[-2:]
    return is_in_place and not is_harmless(file.path) and not _is(_NAMES, file)


def _hold_boxes(labels: list[FileInfo], storage: Storage) -> bool:
    """Captions lie beside images in the same way."""
    filled = [file for file in labels if file.size > 0]
    firsts = (next(lines_of(storage.read(file.path, 1 << 16)), None) for file in filled[:_FILES_LOOKED_AT])
    return any(line and line.class_name.isdecimal() and len(line.values) >= 4 for line in firsts)


def _descriptions(files: list[FileInfo], root: str, storage: Storage) -> list[_Description]:
    """Those among the files; or else those above them, since one split's folder may be the input."""
    found = [
        _from_yaml(file, storage) for file in files if file.path[-3:].lower() in ("aml", "yml") and _is(_YAML, file)
    ]
    found += [_from_names(file, storage) for file in files if _is(_NAMES, file)]
    if any(found) or not (annotated.KIND_FOLDER.fullmatch(name := posixpath.basename(root)) or split_words(name)):
        return sorted(filter(None, found), key=lambda each: each.file.path)
    parent = posixpath.dirname(root)
    return _descriptions(list(filter(None, (storage.stat(f"{parent}/{name}") for name in _USUAL))), parent, storage)


def _from_names(file: FileInfo, storage: Storage) -> _Description:
    return _Description(file, dict(enumerate(names_in(file.path, storage.read(file.path)))))


def _from_yaml(file: FileInfo, storage: Storage) -> _Description | None:
    text = text_of(storage.read(file.path, limits.YAML_BYTES), "replace")
    is_meant = posixpath.basename(file.path).lower() == "data.yaml"
    if not is_meant and not re.search(r"""(^|[\r\n]|[{,] *)["']?names["']? *:""", text):
        return None
    try:
        said = yaml.load(text, yaml.BaseLoader)  # which builds only text, lists and mappings, so `no` stays a name
        if not isinstance(said, dict) or not ("names" in said or "nc" in said):
            if is_meant:
                raise ValueError("it has neither `names` nor `nc`")
            return None
        names = said.get("names", [])
        classes = {int(n): _text(name) for n, name in (names.items() if isinstance(names, dict) else enumerate(names))}
        points, width = map(int, said.get("kpt_shape") or (0, 0))
        if isinstance(names, str) or not all(0 <= number < limits.CLASS_NAMES - 1 for number in classes):
            raise ValueError("`names` is neither a list nor a mapping from small numbers")
        if points and (width not in (2, 3) or not 0 < points < limits.COLUMNS):
            raise ValueError("`kpt_shape` is not a number of points, and then 2 or 3")
        splits = {
            split: list(map(_text, said[key] if isinstance(said[key], list) else [said[key]]))
            for key in said
            if said[key] and (split := split_called(key))
        }
    except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
        raise DataError(f"{file.path} does not read ({str(error).partition(chr(10))[0]}).\nMend it.") from None
    return _Description(file, classes, (points, width), splits)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name or a path is no text")
    return value


def _nearest(samples: list[Sample], descriptions: list[_Description]) -> _Description | None:
    """A YAML file counts before a list of names beside it."""
    path = next((sample.annotation.path for sample in samples if sample.annotation), samples[0].image.path)

    def nearness(description: _Description) -> tuple[int, bool, bool]:
        folder, name = posixpath.split(description.file.path)
        return len(folder) if is_within(path, folder) else 0, _is(_YAML, description.file), name in _USUAL

    best = [each for each in descriptions if nearness(each) == max(map(nearness, descriptions))]
    if others := [each for each in best if each.classes != best[0].classes]:
        raise ConfigError(
            f"{best[0].file.path} and {others[0].file.path} list different classes.\n"
            "Remove one, or name the YAML file that holds as the input."
        )
    return best[0] if best else None


class _Splits:
    """What a description, or Darknet's `train.txt` and its like, say of the splits."""

    def __init__(self, match: Match, search: Search, samples: list[Sample]) -> None:
        self._search = search
        self._files = {file.path: file for file in match.files}
        self._in_folder: dict[str, list[str]] = defaultdict(list)
        for sample in samples:
            self._in_folder[posixpath.dirname(sample.image.path)].append(sample.image.path)
        self._owners: dict[str, str] = {}  # the list or the folder that gives each image
        self._members: dict[str, set[str]] = defaultdict(set)  # of each split
        self.by_path: dict[str, str] = {}  # the split of each list and folder
        self.lists: list[FileInfo] = []
        self.absent: list[Sample] = []

    def list_of(self, sample: Sample) -> str | None:
        return self._owners.get(sample.image.path)

    def read(self, descriptions: list[_Description], lists: list[FileInfo]) -> None:
        for description in (each for each in descriptions if each.file.path in self._files):
            folder = posixpath.dirname(description.file.path)
            for split, paths in sorted(description.splits.items(), key=lambda pair: split_order(pair[0])):
                for path in filter(None, (_resolved(folder, path, self) for path in paths)):
                    self._add(path, split)
        for file in (
            () if self.by_path else sorted(lists, key=lambda file: "train" not in annotated.stem_of(file.path).lower())
        ):
            if file.path in self._files and len(words := split_words(annotated.stem_of(file.path))) == 1:
                self._add(file.path, split_called(min(words)) or "train")

    def __contains__(self, path: object) -> bool:
        return path in self._files or any(is_within(folder, str(path)) for folder in self._in_folder)

    def _add(self, path: str, split: str) -> None:
        if path in self._files:
            self.lists.append(self._files[path])
            members = dict.fromkeys(self._listed_in(self._files[path]), path)
        else:
            folders = [folder for folder in self._in_folder if is_within(folder, path)]
            members = {image: folder for folder in folders for image in self._in_folder[folder]}
        for other, images in self._members.items():
            if other != split and members and members.keys() == images:
                self._search.dataset.warnings.append(warnings.split_repeats_another(split, other, path))
                return
            if other != split and (shared := images.intersection(members)):
                problem = f"{min(shared)} is in both the splits {other!r} and {split!r}"
                remedy = "Remove it from one, or set `input.splits: merge` to take all images as train."
                self._search.stop_or_warn(ConfigError(f"{problem}.\n{remedy}"))
        self._members[split].update(members)
        self._owners |= members
        self.by_path |= dict.fromkeys(members.values(), split)

    def _listed_in(self, file: FileInfo) -> list[str]:
        folder = posixpath.dirname(file.path)
        lines = annotated.lines_in(file, self._search.storage)
        by_name = defaultdict(list)
        for image in (image for images in self._in_folder.values() for image in images):
            by_name[posixpath.basename(image)].append(image)
        paths = []
        for line in lines:
            namesakes = by_name.get(posixpath.basename(line), [])
            path = _resolved(folder, line, namesakes) or (namesakes[0] if len(namesakes) == 1 else None)
            if path is None:
                path = f"{folder}/{line}"
                self.absent.append(Sample(FileInfo(path, -1, 0), None, "", ""))
            paths.append(path)
        return paths


def _resolved(folder: str, written: str, known: Container[str]) -> str | None:
    """Such paths often start on another machine, or in another folder, so their longest end that is there counts."""
    names = [name for name in written.replace("\\", "/").split("/") if name not in ("", ".", "..")]
    ends = (normalised("/".join([folder, *names[first:]])) for first in range(len(names)))
    return next((path for path in ends if path in known), None)
