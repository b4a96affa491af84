"""Pascal VOC's annotations: an XML file for each image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from tfrebuild.core.formats.detection.base import CLASS_MASK, MASK, DetectionFormat, Survey, annotation_files
from tfrebuild.core.formats.detection.listing import Images, Listed, Sample, path_column, paths_in
from tfrebuild.core.formats.detection.masks import as_png
from tfrebuild.core.formats.detection.objects import EDGES, Objects
from tfrebuild.core.formats.media.image_files import Refused, Size, Undecodable, decoding, opened, stored_size
from tfrebuild.core.formats.media.kinds import as_media
from tfrebuild.core.formats.raw.whole_files import read_files
from tfrebuild.core.formats.shares import in_shares
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import FileInfo, Storage

_FLAGS = ("difficult", "truncated")
_READ = {"name", "bndbox", *_FLAGS}
_FILES_AT_ONCE = 256


class _HasEntity(Exception):
    pass


@dataclass
class Annotation:
    filename: str = ""
    size: Size = (0, 0)  # LabelImg writes 0 where it does not know
    objects: list[Element] = field(default_factory=list)
    fault: str = ""


def parsed(data: bytes | None) -> Annotation:
    """An entity is never expanded: one can stand for gigabytes, or for another file."""
    if data is None:
        return Annotation()
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = _refuse_entity
    try:
        parser.Parse(data.lstrip(b" \t\r\n"), True)
    except _HasEntity:
        return Annotation(fault="the XML has entities of its own, which are never expanded")
    except (expat.ExpatError, ValueError, LookupError) as error:
        return Annotation(fault=f"the XML does not read ({error})")
    root = builder.close()
    if root.tag != "annotation":
        return Annotation(fault=f"the XML holds <{root.tag:.60}>, and no <annotation>")
    if root.find("object") is None and any(True for _ in root.iter("bndbox")):
        return Annotation(fault="the XML has a <bndbox> that is in no <object> of its <annotation>")
    size = root.find("size")
    width, height = (_number(size, side) for side in ("width", "height"))
    known = (round(width), round(height)) if 0 <= width < 2**31 and 0 <= height < 2**31 else (0, 0)
    return Annotation(_text(root, "filename"), known, root.findall("object"))


def _refuse_entity(*_: Any) -> None:
    raise _HasEntity


def _text(parent: Element | None, tag: str) -> str:
    return "" if parent is None else parent.findtext(tag, "").strip()


def _number(parent: Element | None, tag: str) -> float:
    try:
        return float(_text(parent, tag))
    except ValueError:
        return np.nan


class Voc(DetectionFormat):
    name = "voc"
    title = "Pascal VOC"
    numbers_classes = False

    def survey(self, storage: Storage, entries: Sequence[Listed], with_masks: bool) -> list[Survey]:
        """The labels are those of the sorted names, so no record can be made until every file has been seen."""
        names: set[str] = set()
        surveys = [_survey(storage, entry.samples, names) for entry in entries]
        for survey in surveys:
            survey.classes = dict(enumerate(sorted(names - {""}), 1))
        return surveys

    def objects(self, storage: Storage, images: Images, rows: Any) -> Objects:
        annotations = list(map(parsed, annotation_files(storage, rows)))
        found = [each for annotation in annotations for each in annotation.objects]
        names = [_text(each, "name") for each in found]
        boxes = [[_number(box, edge) for edge in EDGES] for box in (each.find("bndbox") for each in found)]
        objects = Objects(
            np.array([len(annotation.objects) for annotation in annotations], np.int64),
            np.array(boxes, np.float64).reshape(-1, 4),
            np.array([images.labels.get(name, -1) for name in names], np.int64),
        )
        objects.sizes = np.array([annotation.size for annotation in annotations], np.int64)
        objects.turn(np.array([_number(each.find("attributes/attribute[name='rotation']"), "value") for each in found]))
        objects.classes = list(map(repr, names))
        objects.ids = [number + 1 for annotation in annotations for number in range(len(annotation.objects))]
        objects.faults = {row: annotation.fault for row, annotation in enumerate(annotations) if annotation.fault}
        for flag in _FLAGS:
            values = [_text(each, flag).lower() in ("1", "1.0", "true", "yes") for each in found]
            objects.extras[flag] = np.array(values, np.int64)
        return objects

    def mask_columns(
        self, storage: Storage, rows: Any, objects: Objects, sizes: Array, names: list[str]
    ) -> dict[str, Arrow]:
        masks: list[bytes] = []
        of_objects = annotation_files(storage, rows, "object_masks")
        of_classes = annotation_files(storage, rows, "class_masks")
        for column, pictures in (("object_masks", of_objects), ("class_masks", of_classes)):
            for row, (path, data) in enumerate(zip(paths_in(rows[column]), pictures, strict=True)):
                if data is not None and stored_size(data) != tuple(sizes[row]):
                    objects.faults.setdefault(row, f"the mask {path} does not have the size of its image")
        for row, (data, count) in enumerate(zip(of_objects, objects.counts.tolist(), strict=True)):
            try:
                is_used = data is not None and row not in objects.faults
                numbers = _object_numbers(data or b"") if is_used else np.zeros(np.maximum(sizes[row, ::-1], 1), int)
            except (Undecodable, Refused) as error:
                objects.faults[row] = f"the mask of {names[row]!r} does not decode ({error})"
                numbers = np.zeros((1, 1), int)
            masks += [as_png(numbers == number + 1) for number in range(count)]
        is_there = np.array([data is not None for data in of_classes])
        by_class = arrays.binary_of(data or b"" for data in of_classes)
        return {
            MASK: arrays.nest(as_media(arrays.binary_of(masks)), arrays.offsets_of(objects.counts)),
            CLASS_MASK: as_media(by_class.take(arrays.to_arrow(np.arange(len(is_there)), is_there))),
        }


def _object_numbers(data: bytes) -> Array:
    """Of each pixel, from 1. Some tools write the colours of VOC's palette in place of their indexes."""
    image = opened(data)
    with decoding():
        if image.mode not in ("RGB", "RGBA"):
            return np.asarray(image if len(image.getbands()) == 1 else image.getchannel(0))
        colours = np.asarray(image.convert("RGB"))
    numbers: Array = sum(_palette_bits()[colours[..., channel]] << channel for channel in range(3))  # type: ignore[assignment]
    return numbers


@cache
def _palette_bits() -> Array:
    """The palette deals an index's bits out to red, green and blue in turn, from their highest bit down."""
    levels = np.arange(256)
    return np.sum([(levels >> 7 - place & 1) << 3 * place for place in range(8)], axis=0)  # type: ignore[no-any-return]


def _survey(storage: Storage, samples: Sequence[Sample], names: set[str]) -> Survey:
    """Adds the names of the classes to `names`."""
    survey = Survey([], {})
    files = [sample.annotation for sample in samples if sample.annotation]
    seen = in_shares(storage, files, partial(_seen_in, storage), reads_through=True)
    filenames = chain.from_iterable(each.filenames for each in seen)
    tags = {tag for each in seen for tag in each.tags}
    objects = chain.from_iterable(each.objects for each in seen)
    names.update(*(each.names for each in seen))
    named = []
    for sample in samples:
        filename = next(filenames) if sample.annotation else ""
        count = next(objects) if sample.annotation else 0
        # The XML keeps the old name of a photo that was renamed, and that may now be another's.
        named.append(sample._replace(name=filename) if filename and sample.image.size < 0 else sample)
        survey.without_masks += 0 if sample.mask_files[0] else count
    survey.has_damage = any(each.has_damage for each in seen)
    survey.samples = named
    survey.extras = {flag: pa.int64() for flag in _FLAGS if flag in tags}
    survey.unread = tags - _READ
    survey.has_masks = any(any(sample.mask_files) for sample in samples)
    for at, column in enumerate(("object_masks", "class_masks")):
        survey.columns[column] = path_column([sample.mask_files[at] for sample in samples])
    return survey


@dataclass
class _Seen:
    filenames: list[str] = field(default_factory=list)  # for each file
    objects: list[int] = field(default_factory=list)  # likewise
    names: set[str] = field(default_factory=set)
    tags: set[str] = field(default_factory=set)
    has_damage: bool = False


def _seen_in(storage: Storage, files: Sequence[FileInfo]) -> _Seen:
    seen = _Seen()
    for first in range(0, len(files), _FILES_AT_ONCE):
        for annotation in map(
            parsed, read_files(storage, [file.path for file in files[first : first + _FILES_AT_ONCE]])
        ):
            seen.filenames.append(annotation.filename)
            seen.objects.append(len(annotation.objects))
            seen.names.update(_text(each, "name") for each in annotation.objects)
            seen.tags.update(child.tag for each in annotation.objects for child in each)
            seen.has_damage |= bool(annotation.fault)
    return seen


FORMAT = Voc()
