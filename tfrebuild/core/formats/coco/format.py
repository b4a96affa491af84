"""COCO's annotations: one JSON object, with lists of images, of their objects and of the classes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.coco.json_lists import JsonList, as_number_lists, as_numbers, as_texts
from tfrebuild.core.formats.detection.base import MASK, DetectionFormat, Survey
from tfrebuild.core.formats.detection.listing import Classes, Images, Listed, Sample
from tfrebuild.core.formats.detection.masks import require_pycocotools
from tfrebuild.core.formats.detection.objects import Objects
from tfrebuild.core.records.leaves import unnest
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow
from tfrebuild.storage.local import FileInfo, Storage

_READ = ("id", "image_id", "category_id", "bbox", "area", "iscrowd", "keypoints")
_EXTRAS = {"iscrowd": ("is_crowd", pa.int64()), "area": ("area", pa.float32())}
_SMALL_IMAGE = 16  # pixels a side; in a larger one, boxes do not all lie within the first pixel


@dataclass(frozen=True)
class CocoFile:
    """What the layout has read of one."""

    file: FileInfo
    starts: dict[str, int]  # of its lists
    sizes: Array  # the width and height of each image, or 0
    unread: frozenset[str]  # what no feature will hold


class Coco(DetectionFormat):
    name = "coco"
    title = "COCO"

    def survey(self, storage: Storage, entries: Sequence[Listed], with_masks: bool) -> list[Survey]:
        if with_masks:
            require_pycocotools()
        return [_survey(storage, entry.description, entry.samples, with_masks) for entry in entries]

    def objects(self, storage: Storage, images: Images, rows: Any) -> Objects:
        found, counts, _ = unnest(rows["objects"])
        fields = dict(zip(found.type.names, found.flatten(), strict=True))
        x, y, width, height = (arrays.to_numpy(fields[name]) for name in "xywh")
        numbers, codes = np.unique(arrays.to_numpy(fields["class"]), return_inverse=True)
        labels = np.array([images.labels.get(number, -1) for number in numbers.tolist()], np.int64)[codes]
        objects = Objects(counts, np.column_stack([x, y, x + width, y + height]), labels, noun="annotation")
        objects.sizes = np.column_stack([arrays.to_numpy(rows[side]) for side in ("width", "height")])
        objects.turn(arrays.to_numpy(fields["rotation"]))
        objects.ids = fields["id"]
        objects.classes = fields["category_id"]
        objects.faults = {row: fault for row, fault in enumerate(rows["fault"].to_pylist()) if fault}
        area = arrays.to_numpy(fields["area"])
        objects.extras["area"] = np.where(np.isnan(area), width * height, area).astype(np.float32)
        objects.extras["is_crowd"] = arrays.to_numpy(fields["is_crowd"]).astype(np.int64)
        if points := images.keypoints[0]:
            objects.keypoints = _keypoints(fields["keypoints"], points, objects, rows["name"].to_pylist())
        if MASK in images.schema.names:
            objects.outlines = [json.loads(text or "null") for text in fields["segmentation"].to_pylist()]
        return objects


def _keypoints(lists: Arrow, points: int, objects: Objects, names: list[str]) -> Array:
    """An object with fewer than the others gets further ones that are not labelled."""
    values, lengths, _ = unnest(lists)
    padded = np.zeros((len(lengths), 3 * points))
    padded[np.arange(3 * points) < lengths[:, None]] = arrays.to_numpy(values)
    is_odd = (lengths % 3 != 0) | ~np.isfinite(padded).all(axis=1)
    for number in np.flatnonzero(is_odd).tolist():
        objects.reject(number, "has keypoints that are not three numbers each", names)
    padded[is_odd] = 0
    return padded.reshape(len(lengths), points, 3)


def _survey(storage: Storage, coco: CocoFile, samples: Sequence[Sample], with_masks: bool) -> Survey:
    file = coco.file
    annotations = JsonList(storage, file, "annotations", coco.starts["annotations"])
    if annotations.count and "bbox" not in annotations.fields:
        raise DataError(
            f"the annotations in {file.path} have no `bbox`, as those of captions have none.\n"
            "To read them as they are, name that file and set `input.field: annotations`."
        )
    read = annotations.columns([*_READ, "segmentation"] if with_masks else _READ, as_json="segmentation")
    classes, numbers = _classes(storage, coco, as_texts(read["category_id"]))
    samples, faults, owners = _owners(file, samples, as_texts(read["image_id"]))
    sizes = np.zeros((len(samples), 2), np.int64)
    sizes[: len(coco.sizes)] = coco.sizes
    fields = _fields(read, numbers)
    fields["rotation"] = arrays.to_arrow(_rotations(annotations))
    _require_pixels(file, fields, sizes[owners])
    survey = Survey(samples, classes, counts_from_zero=bool((numbers == 0).any()), has_damage=any(faults))
    if not survey.counts_from_zero:
        classes.pop(0, None)  # Roboflow lists the parent of all classes so.
    survey.extras = dict(extra for name, extra in _EXTRAS.items() if name in annotations.fields)
    survey.keypoints = -(-int(arrays.lengths_of(fields["keypoints"]).max(initial=0)) // 3), 3
    survey.has_masks = "segmentation" in annotations.fields
    survey.unread = {*coco.unread, *annotations.fields} - {*_READ, "segmentation", "num_keypoints"}
    if with_masks:
        fields["segmentation"] = as_texts(read["segmentation"])
        outlined = pc.match_substring_regex(fields["segmentation"], "[0-9]")
        survey.without_masks = annotations.count - (pc.sum(outlined).as_py() or 0)
    objects = pa.StructArray.from_arrays(list(fields.values()), list(fields))
    ends = arrays.offsets_of(np.bincount(owners, minlength=len(samples)))
    survey.columns = {
        "objects": arrays.nest(arrays.take(objects, np.argsort(owners, kind="stable")), ends),
        "width": arrays.to_arrow(sizes[:, 0]),
        "height": arrays.to_arrow(sizes[:, 1]),
        "fault": _texts(faults),
    }
    return survey


def _rotations(annotations: JsonList) -> Array:
    """In degrees, or NaN. The `attributes` are of any shape, so they are searched as text."""
    if "attributes" not in annotations.fields:
        return np.full(annotations.count, np.nan)
    texts = as_texts(annotations.columns(["attributes"], as_json="attributes")["attributes"])
    return as_numbers(pc.struct_field(pc.extract_regex(texts, r'"rotation"\s*:\s*(?P<degrees>[-+.0-9eE]+)'), 0))


def _texts(texts: Sequence[str]) -> Arrow:
    return arrays.binary_of(text.encode(errors="replace") for text in texts).view(pa.string())


def _positions(keys: Arrow, among: Arrow) -> Array:
    """-1 for a key that is not there."""
    found = pc.index_in(keys, among, skip_nulls=True)
    return np.where(arrays.known_of(found), arrays.to_numpy(found), -1).astype(np.int64)


def _classes(storage: Storage, coco: CocoFile, used: Arrow) -> tuple[Classes, Array]:
    """And the number of each object's class, or -1. Ids that are no numbers count from 1, in their order."""
    path = coco.file.path
    if "categories" not in coco.starts:
        if len(used):
            raise DataError(
                f"{path} has no list of `categories`.\nAdd it, with the id and the name of each class; or, to read "
                "the annotations as they are, set `input.field: annotations`."
            )
        return {}, np.empty(0, np.int64)
    read = JsonList(storage, coco.file, "categories", coco.starts["categories"]).columns(["id", "name"])
    ids = as_texts(read["id"])
    numbers = as_numbers(read["id"])
    if np.isnan(numbers).any():
        numbers = np.arange(1, len(ids) + 1)
    classes: Classes = {}
    for number, name in zip(numbers.tolist(), as_texts(read["name"]).to_pylist(), strict=True):
        if number % 1 or not 0 <= number < limits.CLASS_NAMES - 1:
            raise DataError(
                f"{path}: the class {name!r} needs an id from 0 to {limits.CLASS_NAMES - 2:,}.\nGive it one."
            )
        name = name or str(int(number))
        if (other := classes.setdefault(int(number), name)) != name:
            raise DataError(f"{path}: the classes {other!r} and {name!r} have one id.\nGive each its own.")
    return classes, np.append(numbers, -1).astype(np.int64)[_positions(used, ids)]


def _owners(file: FileInfo, samples: Sequence[Sample], image_ids: Arrow) -> tuple[list[Sample], list[str], Array]:
    """The samples, what is wrong with each, and the one that each object is in.

    An image that only objects name is a further sample, so that it counts as damage.
    """
    ids = _texts([sample.source_id for sample in samples])
    firsts = _positions(ids, ids)
    faults = [""] * len(samples)
    for row in np.flatnonzero(np.bincount(firsts, minlength=len(samples))[firsts] > 1).tolist():
        faults[row] = f"{samples[row].name!r:.200} shares the id {samples[row].source_id!r} with another image"
    owners = _positions(image_ids, ids)
    strays = np.flatnonzero(owners < 0)
    codes = arrays.take(image_ids, strays).dictionary_encode(null_encoding="encode")
    owners[strays] = len(samples) + arrays.to_numpy(codes.indices)
    unlisted = codes.dictionary.to_pylist()
    faults += [f"an annotation has the `image_id` {name!s:.60}, which `images` does not list" for name in unlisted]
    return [*samples, *(Sample(FileInfo("", -1, 0), file, "", "") for _ in unlisted)], faults, owners


def _fields(read: dict[str, Arrow], classes: Array) -> dict[str, Arrow]:
    """Of each object, with the same types for every file."""
    values, lengths = as_number_lists(read["bbox"])
    boxes = np.full((len(lengths), 4), np.nan)
    boxes[lengths == 4] = values[np.repeat(lengths == 4, lengths)].reshape(-1, 4)
    points, counts = as_number_lists(read["keypoints"])
    ordinals = arrays.to_arrow(np.arange(1, len(lengths) + 1)).cast(pa.string())
    return {
        **{name: arrays.to_arrow(boxes[:, at]) for at, name in enumerate("xywh")},
        "id": pc.coalesce(as_texts(read["id"]), ordinals),
        "category_id": as_texts(read["category_id"]),
        "class": arrays.to_arrow(classes),
        "area": arrays.to_arrow(as_numbers(read["area"])),
        "is_crowd": arrays.to_arrow(as_numbers(read["iscrowd"]) > 0),
        "keypoints": arrays.nest(arrays.to_arrow(points.astype(np.float64)), arrays.offsets_of(counts)),
    }


def _require_pixels(file: FileInfo, fields: dict[str, Arrow], sizes: Array) -> None:
    boxes = np.column_stack([arrays.to_numpy(fields[name]) for name in "xywh"])
    if (boxes <= 1).all() and (boxes % 1 > 0).any() and (sizes > _SMALL_IMAGE).all():
        raise DataError(
            f"no number in the boxes of {file.path} passes 1, so they are fractions, where COCO has pixels.\n"
            "Multiply them by the width and height of their images."
        )


FORMAT = Coco()
