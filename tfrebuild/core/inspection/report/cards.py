"""A sample record as a page shows it: its first features, and small copies of its images with their boxes and masks."""

import base64
import colorsys
import io
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.formats.media.image_files import Refused, Size, Undecodable, decoding, opened, stored_size
from tfrebuild.core.inspection.report.boxes import Box, boxes_of
from tfrebuild.core.inspection.report.samples import Items, Sample, as_text, has_steps
from tfrebuild.core.records.class_names import Names
from tfrebuild.core.steps.images.companions import is_mask

_THUMBNAIL = 160
_ANNOTATED = 320
_LARGEST_IMAGE = 50_000_000  # pixels
_ROWS = 40
_MOST_MASKS = 50
_GOLDEN_RATIO = 0.618034  # as a step between hues, it keeps neighbouring classes far apart
_COLOURS = np.array([colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.9, 255) for number in range(256)], np.uint8)


@dataclass(frozen=True)
class Thumbnail:
    jpeg: str  # in base64
    boxes: list[Box]
    mask: str | None = None  # the feature that is drawn over it


@dataclass(frozen=True)
class Card:
    rows: list[tuple[str, str]]
    thumbnails: list[Thumbnail]


def _features(sample: Sample) -> dict[str, Any]:
    return sample if isinstance(sample, dict) else {"payload": Items("values", range(1), lambda _: sample)}


def images_in(sample: Sample) -> dict[str, tuple[Items, Size]]:
    """The features that begin with an image: their values, or those of their first step, and its size."""
    cells = {name: value[0] if has_steps(value) and len(value) else value for name, value in _features(sample).items()}
    lists = {name: cell for name, cell in cells.items() if isinstance(cell, Items) and len(cell)}
    return {name: (cell, size) for name, cell in lists.items() if all(size := stored_size(cell[0]))}


def card(sample: Sample, names: dict[str, Names]) -> Card:
    features = _features(sample)
    images = {name: found for name, found in images_in(sample).items() if np.prod(found[1]) <= _LARGEST_IMAGE}
    photo = next((name for name in images if not _holds_classes(name, images[name][0][0])), next(iter(images), None))
    thumbnails = []
    if photo is not None:
        photos, size = images.pop(photo)
        boxes = boxes_of(features, size, names)
        masks = [name for name, (values, of) in images.items() if of == size and _holds_classes(name, values[0])]
        if masks:
            thumbnails.append(_thumbnail(photos[0], boxes, masks[0], images[masks[0]][0][:_MOST_MASKS]))
        else:
            thumbnails.append(_thumbnail(photos[0], boxes))
        for values, of in [found for name, found in images.items() if name not in masks][:1]:
            # A second image of another size is not what the boxes are about.
            thumbnails.append(_thumbnail(values[0], boxes if of == size else []))
    rows = [(name, as_text(value)) for name, value in list(features.items())[:_ROWS]]
    return Card(rows, list(filter(None, thumbnails)))


def _holds_classes(name: str, data: bytes) -> bool:
    is_palette_png = data.startswith(b"\x89PNG") and data[25:26] == b"\x03"
    return is_mask(name) or is_palette_png


def _thumbnail(data: bytes, boxes: list[Box], name: str | None = None, masks: Any = ()) -> Thumbnail | None:
    side = _ANNOTATED if boxes or masks else _THUMBNAIL
    try:
        with warnings.catch_warnings(action="ignore"), decoding():
            image = opened(data)
            image.thumbnail((side, side))
            image = image.convert("RGB")
            for number, mask in enumerate(masks):
                image = _overlaid(image, opened(mask), number)
            small = io.BytesIO()
            image.save(small, "JPEG", quality=80)
    except (Undecodable, Refused):
        return None  # the card still says what the bytes claim to be
    return Thumbnail(base64.b64encode(small.getvalue()).decode(), boxes, name)


def _overlaid(photo: Any, mask: Any, number: int) -> Any:
    """0 and black are the background. A mask of colours keeps them, and in others each class gets one."""
    from PIL import Image

    mask = mask.resize(photo.size, Image.Resampling.NEAREST)
    if len(mask.getbands()) > 1:
        colours = np.asarray(mask.convert("RGB"))
        is_covered = colours.any(axis=2)
    else:
        classes = np.nan_to_num(np.asarray(mask)).astype(np.int64)
        is_covered = classes != 0
        colours = _COLOURS[(classes + number) % len(_COLOURS)]
    tinted = Image.blend(photo, Image.fromarray(colours), 0.55)
    return Image.composite(tinted, photo, Image.fromarray(is_covered))
