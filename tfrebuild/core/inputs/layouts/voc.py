"""Pascal VOC: an XML file for each image, in `Annotations` or beside it, and perhaps lists of each split's images."""

import posixpath
import re
from collections import defaultdict

from tfrebuild.core import warnings
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.formats.detection.listing import Sample, entry_of
from tfrebuild.core.formats.voc.format import FORMAT, parsed
from tfrebuild.core.inputs.layouts import annotated
from tfrebuild.core.inputs.layouts.annotated import place_of, stem_of
from tfrebuild.core.inputs.layouts.search import Claim, Search
from tfrebuild.core.inputs.patterns import Match
from tfrebuild.core.inputs.split_names import split_called
from tfrebuild.storage.local import FileInfo, Storage

_ROOT_ELEMENT = re.compile(rb"<(!DOCTYPE\s+)?annotation[\s>/\[]")
_IMAGE_SET = re.compile(r"(?P<top>.*)/ImageSets(/(?P<task>[^/]+))?/[^/]+\.txt", re.IGNORECASE)
_MASK = re.compile(r"/Segmentation(?P<of>Object|Class)(?=/)", re.IGNORECASE)
_FILES_LOOKED_AT = 8


def recognise(match: Match, search: Search) -> Claim | None:
    if not search.allows(FORMAT.name):
        return None
    storage = search.storage
    files = match.files
    if search.section.format and not _xml_files(files):
        files = annotated.with_surroundings(match, storage)
    xml_files = _xml_files(files)
    if not any(_is_annotation(file, storage) for file in xml_files[:: max(1, len(xml_files) // _FILES_LOOKED_AT)]):
        if search.section.format:
            raise DataError(f"{match.pattern} has no XML file with an <annotation>.\nCheck `input.format`.")
        return None
    if not annotated.images_among(files):
        files = annotated.with_surroundings(match, storage)
    samples = annotated.within_match(_samples(files, xml_files, match.root, storage), match)
    sets = _ImageSets(match, search)
    samples = sets.chosen(samples)
    entries = [
        entry_of(path, FORMAT.name, group, sets.files)
        for path, group in annotated.grouped(samples, sets.list_of).items()
    ]
    masks = [file for file in match.files if _MASK.search(file.path)]
    search.left_out.add_known([] if search.section.masks else masks, "a mask, which `input.masks: true` reads")
    annotated.leave_out_others(match, search, entries, [*masks, *sets.accounted], sets.why_unlisted)
    return Claim(FORMAT.name, entries=entries, splits=sets.splits)


def _xml_files(files: list[FileInfo]) -> list[FileInfo]:
    found = (file for file in files if file.path[-4:].lower() == ".xml" and posixpath.basename(file.path)[0] != ".")
    return sorted(found, key=lambda file: file.path)


def _is_annotation(file: FileInfo, storage: Storage) -> bool:
    """Without its zeros, UTF-16 is near enough to ASCII."""
    return file.size > 0 and _ROOT_ELEMENT.search(storage.read(file.path, 4096).replace(b"\0", b"")) is not None


def _samples(files: list[FileInfo], xml_files: list[FileInfo], root: str, storage: Storage) -> list[Sample]:
    images = annotated.images_among(files)
    masks = {
        (found["of"].lower(), place_of(_MASK.sub("", path))): images.pop(path)
        for path in list(images)
        if (found := _MASK.search(path))
    }
    paired = annotated.partners(images, xml_files)
    _settle_namesakes(paired, storage)
    taken = {file.path for file in paired.values()}
    spare = [file for file in xml_files if file.path not in taken and _is_annotation(file, storage)]
    unpaired = {(place_of(path)[0], posixpath.basename(path)): path for path in images if path not in paired}
    for file in spare:  # Its name is not its image's, so its <filename> decides.
        name = posixpath.basename(parsed(storage.read(file.path)).filename.replace("\\", "/"))
        if image := unpaired.pop((place_of(file.path)[0], name), None):
            paired[image] = file
    samples = annotated.samples_of(images, paired, spare, root)
    if not masks:
        return samples
    places = (place_of(sample.image.path) for sample in samples)
    return [
        sample._replace(mask_files=(masks.get(("object", place)), masks.get(("class", place))))
        for sample, place in zip(samples, places, strict=True)
    ]


def _settle_namesakes(paired: dict[str, FileInfo], storage: Storage) -> None:
    """Of `a.jpg` and `a.png`, only the one that `a.xml` names has its objects."""
    images_of = defaultdict(list)
    for image, file in paired.items():
        images_of[file.path].append(image)
    for path, images in images_of.items():
        if len(images) > 1:
            name = parsed(storage.read(path)).filename
            others = [image for image in images if posixpath.basename(image) != name]
            if len(others) != len(images) - 1:
                raise DataError(f"{path} may annotate {images[0]} or {images[1]}.\nName one in its <filename>.")
            for image in others:
                del paired[image]


class _ImageSets:
    """The lists in `ImageSets`, which count only where the splits are left to the input."""

    def __init__(self, match: Match, search: Search) -> None:
        self._search = search
        self._root = match.root
        self.splits: dict[str, str] = {}  # of each list that is used
        self.files: list[FileInfo] = []  # likewise
        self.accounted: list[FileInfo] = []
        self.why_unlisted = "an image outside the folders of annotated images"
        self._lists: dict[tuple[str, str], str] = {}  # that names each image, by the dataset's folder and the stem
        self._other_tasks: dict[str, list[FileInfo]] = defaultdict(list)
        by_top: dict[str, dict[str, list[FileInfo]]] = defaultdict(lambda: defaultdict(list))
        for file in sorted((file for file in match.files if file.path.endswith(".txt")), key=lambda file: file.path):
            if found := _IMAGE_SET.fullmatch(file.path):
                self.accounted.append(file)
                name = stem_of(file.path)
                if file.size > 0 and (split_called(name) or name.lower() == "trainval"):
                    by_top[found["top"]][(found["task"] or "main").lower()].append(file)
        search.left_out.add_known(self.accounted, "a list of images that decides no split")
        for top, tasks in by_top.items() if search.section.splits == "auto" else ():
            self._read(top, tasks.pop(next((task for task in ("main", "segmentation") if task in tasks), min(tasks))))
            self._other_tasks[top] = [file for files in tasks.values() for file in files]
        search.left_out.within_entries.update(self.splits)

    def _stems(self, file: FileInfo) -> list[str]:
        lines = (re.sub(r"\s+(-1|0|1)$", "", line) for line in annotated.lines_in(file, self._search.storage))
        return [re.sub(r"\.(jpe?g|png|xml)$", "", posixpath.basename(line), flags=re.IGNORECASE) for line in lines]

    def _read(self, top: str, files: list[FileInfo]) -> None:
        """`trainval` gives only the images that neither `train` nor `val` lists."""
        splits = {file: split_called(stem_of(file.path)) for file in files}
        rest = "validation" if {"train", "validation"}.intersection(splits.values()) == {"train"} else "train"
        for file in sorted(files, key=lambda file: splits[file] is None):
            split = self.splits[file.path] = splits[file] or rest
            self.files.append(file)
            for stem in self._stems(file):
                other = self._lists.setdefault((top, stem), file.path)
                is_union = splits[file] is None and self.splits[other] in ("train", "validation")
                if self.splits[other] != split and not is_union:
                    problem = f"{stem!r} is in both {other} and {file.path}"
                    remedy = "Remove it from one, or set `input.splits: merge` to take all images as train."
                    self._search.stop_or_warn(ConfigError(f"{problem}.\n{remedy}"))
                    break

    def _keys(self, sample: Sample) -> list[tuple[str, str]]:
        files = filter(None, (sample.annotation, sample.image))
        stems = [stem_of(file.path) if file.size >= 0 else posixpath.basename(file.path) for file in files]
        return [(top, stem) for top in self._other_tasks if sample.image.path.startswith(f"{top}/") for stem in stems]

    def list_of(self, sample: Sample) -> str | None:
        return next(filter(None, map(self._lists.get, self._keys(sample))), None)

    def chosen(self, samples: list[Sample]) -> list[Sample]:
        """Without those that the lists leave out, and with those that they name and that are not there."""
        if not self._lists:
            return samples
        self.why_unlisted = "an image that no list in ImageSets names; `input.splits: merge` reads every image"
        present = {key for sample in samples for key in self._keys(sample)}
        elsewhere = {(top, stem) for top, files in self._other_tasks.items() for f in files for stem in self._stems(f)}
        kept = []
        of_other_tasks = []
        for sample in samples:
            if self.list_of(sample) or not self._keys(sample):
                kept.append(sample)
            elif not elsewhere.isdisjoint(self._keys(sample)):
                of_other_tasks.append(sample)
        if of_other_tasks:
            files = [file for each in of_other_tasks for file in (each.image, each.annotation) if file]
            self.accounted += files
            self._search.left_out.add_known(files, "only in the image sets of other tasks")
            self._search.dataset.warnings.append(warnings.other_tasks_left_out([s.image.path for s in of_other_tasks]))
        absent = (f"{top}/JPEGImages/{stem}" for top, stem in self._lists if (top, stem) not in present)
        return [*kept, *(Sample(FileInfo(path, -1, 0), None, "", "") for path in absent)]
