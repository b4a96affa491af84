"""A format of annotations says what its files hold, and gives the objects of any images. The rest follows from that."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tfrebuild.core import limits, warnings
from tfrebuild.core.config.input import Input
from tfrebuild.core.config.model import Declaration
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.formats.detection.classes import names_from_zero, united_labels
from tfrebuild.core.formats.detection.listing import Classes, Images, Listed, Sample, compressed, path_column, paths_in
from tfrebuild.core.formats.detection.masks import BadMask, as_png, filled
from tfrebuild.core.formats.detection.objects import EDGES, OBJECT, Objects
from tfrebuild.core.formats.detection.photos import Photo, photo_of
from tfrebuild.core.formats.files import InputFile, changed
from tfrebuild.core.formats.media.image_files import Undecodable
from tfrebuild.core.formats.media.kinds import MEDIA, as_media, described
from tfrebuild.core.formats.raw.base import Block, RawFormat, no_columns
from tfrebuild.core.formats.raw.column_rules import ColumnRules
from tfrebuild.core.formats.raw.whole_files import read_files
from tfrebuild.core.records.class_names import DETECTION_LABEL
from tfrebuild.core.records.from_arrow import Conversion
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import Storage, is_within

IMAGE = "image/encoded"
MASK = OBJECT + "mask"
CLASS_MASK = "image/segmentation/class/encoded"
_POINTS = {"x": pa.float32(), "y": pa.float32(), "visibility": pa.int64()}
_BLOCK_BYTES = 12 << 20
_BLOCK_IMAGES = 512


@dataclass
class Survey:
    """What the annotations of one entry hold."""

    samples: Sequence[Sample]
    classes: Classes
    counts_from_zero: bool = False
    extras: dict[str, Any] = field(default_factory=dict)  # the type of each further value that objects have
    keypoints: tuple[int, int] = (0, 0)  # as in `Images`
    has_masks: bool = False
    without_masks: int = 0  # objects
    unread: set[str] = field(default_factory=set)  # what no feature will hold
    columns: dict[str, Arrow] = field(default_factory=dict)  # that the format needs of each image
    has_damage: bool = False


class DetectionFormat(RawFormat):
    is_table = False
    numbers_classes = True  # in its annotations, which otherwise name them

    @abstractmethod
    def survey(self, storage: Storage, entries: Sequence[Listed], with_masks: bool) -> list[Survey]: ...

    @abstractmethod
    def objects(self, storage: Storage, images: Images, rows: Any) -> Objects:
        """Of these rows of the images' table."""

    def mask_columns(
        self, storage: Storage, rows: Any, objects: Objects, sizes: Array, names: list[str]
    ) -> dict[str, Arrow]:
        """It may add to the objects' faults."""
        masks = [b""] * len(objects.outlines)
        for number, (image, outline) in enumerate(zip(objects.images.tolist(), objects.outlines, strict=True)):
            try:
                if image not in objects.faults:
                    masks[number] = as_png(filled(outline, tuple(sizes[image].tolist()), objects.in_pixels))
            except BadMask as error:
                objects.reject(number, f"has {error}", names)
        return {MASK: arrays.nest(as_media(arrays.binary_of(masks)), arrays.offsets_of(objects.counts))}

    def settle(
        self, storage: Storage, files: Sequence[InputFile], allowed: Conversion, section: Input
    ) -> tuple[list[InputFile], Conversion]:
        if not allowed.lossy:
            _require_each_image_once(files)
        surveys = self.survey(storage, [_listed(file) for file in files], bool(section.masks))
        if not any(survey.samples for survey in surveys):
            raise DataError(f"{files[0].path} lists no image.\nCheck that it was written completely.")
        rules = ColumnRules(allowed, warnings=_notes(files[0], surveys, bool(section.masks)))
        # The first input of the config decides the labels.
        order = sorted(range(len(files)), key=lambda at: _place_in_config(files[at], section))
        shift = any(survey.counts_from_zero for survey in surveys)
        numbered = [{number + shift: name for number, name in surveys[at].classes.items()} for at in order]
        labels, names_by_label = united_labels(numbered)
        names = names_from_zero(names_by_label)
        points = max(survey.keypoints[0] for survey in surveys)
        schema = _schema(surveys, names, points, bool(section.masks))
        settled = list(files)
        for at, by_number in zip(order, labels, strict=True):
            survey = surveys[at]
            by_key = {
                number if self.numbers_classes else name: by_number[number + shift]
                for number, name in survey.classes.items()
            }
            contents = _images(
                survey,
                schema,
                labels=by_key,
                names=tuple(map(str, names)),
                keypoints=(points, survey.keypoints[1]),
                needs_images=allowed.columns.keeps(IMAGE),
            )
            settled[at] = replace(files[at], contents=contents)
        conversion = rules.conversion(schema, settled)
        # Unlike the schema's metadata, these tell a number that no class has from a class that is called by a number.
        conversion.files.class_names.update({file.path: {DETECTION_LABEL: names} for file in settled if names})
        shapes = {f"{OBJECT}keypoint/{name}": Declaration(shape=(None, points)) for name in _POINTS} if points else {}
        return settled, replace(conversion, inherited=conversion.inherited | shapes)

    def blocks(self, storage: Storage, file: InputFile, numbers: Sequence[int], names: list[str]) -> Iterator[Block]:
        images = file.surveyed
        assert isinstance(images, Images)
        for number in numbers:
            first, end = images.firsts[number : number + 2].tolist()
            columns, faults = self._columns(storage, images, images.rows_of(number))
            wanted = [columns[name] for name in names]
            rows = pa.RecordBatch.from_arrays(wanted, names) if names else no_columns(end - first)
            sound = np.setdiff1d(np.arange(end - first), list(faults)).astype(np.int64)
            if faults:
                rows = arrays.take(rows, sound) if names else no_columns(len(sound))
            yield Block(rows, sound + first, sorted((row + first, cause) for row, cause in faults.items()))

    def _columns(self, storage: Storage, images: Images, rows: Any) -> tuple[dict[str, Arrow], dict[int, str]]:
        """Of all these rows; and what is wrong with some."""
        objects = self.objects(storage, images, rows)
        photos = _photos(storage, rows, objects, images.needs_images)
        sizes = np.array([photo.size for photo in photos], np.int64).reshape(-1, 2)
        names = rows["name"].to_pylist()
        objects.check(sizes, names)
        columns = {
            IMAGE: as_media(arrays.binary_of(photo.data for photo in photos)),
            "image/filename": rows["name"],
            "image/source_id": rows["source_id"],
            "image/format": arrays.binary_of(photo.format.encode() for photo in photos).view(pa.string()),
            "image/width": arrays.to_arrow(sizes[:, 0]),
            "image/height": arrays.to_arrow(sizes[:, 1]),
            **objects.columns(sizes, images.names),
        }
        if MASK in images.schema.names:
            columns |= self.mask_columns(storage, rows, objects, sizes, names)
        return columns, objects.faults


def _listed(file: InputFile) -> Listed:
    assert isinstance(file.contents, Listed)
    return file.contents


def _place_in_config(file: InputFile, section: Input) -> int:
    patterns = section.patterns
    return next((at for at, pattern in enumerate(patterns) if is_within(file.path, pattern)), len(patterns))


def _require_each_image_once(files: Sequence[InputFile]) -> None:
    owners: dict[str, InputFile] = {}
    for file in files:
        for image in (sample.image for sample in _listed(file).samples if sample.image.size >= 0):
            other = owners.setdefault(image.path, file)
            if other is not file and (other.split != file.split or other.source == file.source):
                raise ConfigError(
                    f"both {other.path} and {file.path} list {image.path}.\n"
                    "Remove it from one, or name only the files to read in `input`."
                )


def _notes(first: InputFile, surveys: list[Survey], with_masks: bool) -> list[str]:
    has_masks = any(survey.has_masks for survey in surveys)
    if with_masks and not has_masks:
        raise ConfigError(f"input.masks: {first.path} has boxes, and no masks or outlines.\nRemove that key.")
    unread = sorted({name for survey in surveys for name in survey.unread})
    leaves_masks = has_masks and not with_masks
    notes = []
    if unread or leaves_masks:
        notes.append(warnings.annotations_unread(["segmentation", *unread] if leaves_masks else unread, leaves_masks))
    if with_masks and any(survey.without_masks for survey in surveys):
        notes.append(warnings.objects_without_outlines())
    if bare := [sample.image.path for survey in surveys for sample in survey.samples if not sample.annotation]:
        notes.append(warnings.images_without_annotations(bare))
    return notes


def _schema(surveys: list[Survey], names: tuple[str, ...], points: int, with_masks: bool) -> Any:
    of_objects = {f"bbox/{edge}": pa.float32() for edge in EDGES} | {"class/label": pa.int64()}
    if names:
        of_objects["class/text"] = pa.string()
    of_objects |= dict(sorted(pair for survey in surveys for pair in survey.extras.items()))
    if points:
        of_objects |= {f"keypoint/{name}": kind for name, kind in (_POINTS | {"num": pa.int64()}).items()}
    fields = [(IMAGE, MEDIA), *((f"image/{name}", pa.string()) for name in ("filename", "source_id", "format"))]
    fields += [("image/width", pa.int64()), ("image/height", pa.int64())]
    fields += [(OBJECT + name, pa.list_(kind)) for name, kind in of_objects.items()]
    if with_masks:
        fields.append((MASK, pa.list_(MEDIA)))
    if with_masks and any(sample.mask_files[1] for survey in surveys for sample in survey.samples):
        fields.append((CLASS_MASK, MEDIA))
    return described(
        fields, dict.fromkeys((IMAGE, MASK, CLASS_MASK), "image"), {DETECTION_LABEL: list(names)} if names else {}
    )


def _images(survey: Survey, schema: Any, **known: Any) -> Images:
    samples = survey.samples
    sizes = np.array([sample.image.size for sample in samples], np.int64)
    if len(sizes) and sizes.max() > limits.MEMBER_BYTES:
        path = samples[int(sizes.argmax())].image.path
        raise DataError(f"{path} passes the limit of {limits.MEMBER_BYTES:,} bytes.\nCut it into smaller images.")
    try:
        names = arrays.binary_of(sample.name.encode() for sample in samples)
        ids = arrays.binary_of(sample.source_id.encode() for sample in samples)
    except UnicodeEncodeError as error:
        raise DataError(f"the name {error.object!r} is not UTF-8 text.\nRename that file.") from None
    columns = {
        "path": path_column([sample.image for sample in samples]),
        "size": arrays.to_arrow(sizes),
        "annotation": path_column([sample.annotation for sample in samples]),
        "name": names.view(pa.string()),
        "source_id": ids.view(pa.string()),
        **survey.columns,
    }
    weights = np.maximum(sizes, _BLOCK_BYTES // _BLOCK_IMAGES)  # opening a file costs as much as reading some of it
    firsts = np.array([*(at.start for at in arrays.slices(weights, _BLOCK_BYTES) if len(sizes)), len(sizes)])
    starts = arrays.offsets_of(np.maximum(sizes, 1))[firsts]
    has_damage = survey.has_damage or bool((sizes < 0).any())
    table = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    tables = [compressed(table.slice(first, end - first)) for first, end in pairwise(firsts.tolist())]
    return Images(starts, firsts, "file", len(sizes), None, has_damage, schema, tables=tables, **known)


def _photos(storage: Storage, rows: Any, objects: Objects, needs_images: bool) -> list[Photo]:
    """Adds to the objects' faults. Only a file that the layout has listed is ever opened."""
    paths = paths_in(rows["path"])
    sizes = rows["size"].to_pylist()
    said = [(0, 0)] * len(paths) if objects.sizes is None else list(map(tuple, objects.sizes.tolist()))
    read = iter(read_files(storage, [path for path, size in zip(paths, sizes, strict=True) if size >= 0]))
    photos = [Photo()] * len(paths)
    for row, (path, size) in enumerate(zip(paths, sizes, strict=True)):
        if size < 0 and not needs_images and all(said[row]):
            photos[row] = Photo(size=said[row])
        elif size < 0:
            objects.faults.setdefault(row, f"the image {path!r:.300} is not there, among the dataset's files")
        elif (data := next(read)) is None or len(data) != size:
            raise changed(path)
        else:
            try:
                photos[row] = photo_of(data, said[row])
            except Undecodable as error:
                objects.faults.setdefault(row, f"the image {path} {error}")
    return photos


def annotation_files(storage: Storage, rows: Any, column: str = "annotation") -> list[bytes | None]:
    """The bytes of each image's own file, if it has one."""
    paths = paths_in(rows[column])
    named = list(filter(None, paths))
    contents = dict(zip(named, read_files(storage, named), strict=True))
    if gone := [path for path, data in contents.items() if data is None]:
        raise changed(gone[0])
    return list(map(contents.get, paths))
