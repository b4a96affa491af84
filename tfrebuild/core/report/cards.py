"""A sample record as a page shows it: its first features, and small copies of its images with their boxes."""

import base64
import io
import warnings
from dataclasses import dataclass

from tfrebuild.core.report.boxes import Box, boxes_of
from tfrebuild.core.report.samples import Items, Sample, as_text, has_steps
from tfrebuild.core.schema.class_names import Names
from tfrebuild.native import _native

_THUMBNAIL, _WITH_BOXES = 160, 320
_LARGEST_IMAGE = 50_000_000  # pixels
_ROWS = 40


@dataclass(frozen=True)
class Card:
    rows: list[tuple[str, str]]
    thumbnails: list[tuple[str, list[Box]]]  # JPEG in base64


def card(sample: Sample, names: dict[str, Names]) -> Card:
    features = sample if isinstance(sample, dict) else {"payload": Items("values", range(1), lambda _: sample)}
    cells = (value[0] if has_steps(value) and len(value) else value for value in features.values())
    firsts = (cell[0] for cell in cells if isinstance(cell, Items) and len(cell))
    images = [(data, size) for data in firsts if (size := _native.describe(data)[1])]
    thumbnails = []
    for data, size in images[:2]:
        # A second image of another size is not what the boxes are about.
        boxes = boxes_of(features, size, names) if size == images[0][1] else []
        if size[0] * size[1] <= _LARGEST_IMAGE and (small := _thumbnail(data, _WITH_BOXES if boxes else _THUMBNAIL)):
            thumbnails.append((small, boxes))
    return Card([(name, as_text(value)) for name, value in list(features.items())[:_ROWS]], thumbnails)


def _thumbnail(data: bytes, side: int) -> str | None:
    from PIL import Image  # only when there are images

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "GIF"]) as image,
        ):
            image.thumbnail((side, side))
            image.convert("RGB").save(small := io.BytesIO(), "JPEG", quality=80)
    except (OSError, ValueError, SyntaxError):
        return None  # the card still says what the bytes claim to be
    return base64.b64encode(small.getvalue()).decode()
