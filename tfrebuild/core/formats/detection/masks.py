"""The mask of an object, as the Object Detection API has it: a PNG of the image's size, with 1 inside and 0 outside."""

import io
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import ConfigError
from tfrebuild.core.formats.media.image_files import Size
from tfrebuild.native.arrays import Array


class BadMask(Exception):
    """The message says what the object has."""


def require_pycocotools() -> None:
    if find_spec("pycocotools") is None:
        raise ConfigError("input.masks needs pycocotools to fill the outlines.\npip install 'tfrebuild[coco]'")


def as_png(inside: Array) -> bytes:
    from PIL import Image

    output = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(inside, np.uint8)).save(output, "png", compress_level=1)
    return output.getvalue()


def filled(outline: Any, size: Size, in_pixels: bool) -> Array:
    """`outline` is a list of polygons, or COCO's run lengths."""
    from pycocotools import mask

    width, height = size
    if width * height > limits.IMAGE_PIXELS:
        raise BadMask(f"a mask of more than {limits.IMAGE_PIXELS:,} pixels")
    try:
        if isinstance(outline, dict):
            runs = _run_lengths(outline, size)
        elif polygons := _polygons(outline or [], size, in_pixels):
            runs = mask.merge(mask.frPyObjects(polygons, height, width))
        else:
            return np.zeros((height, width), np.uint8)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of its own use of NumPy
            inside: Array = mask.decode(runs)
    except (ValueError, TypeError, LookupError, OverflowError):
        raise BadMask("a segmentation that is neither polygons nor run lengths") from None
    return inside


def _polygons(outline: list[Any], size: Size, in_pixels: bool) -> list[list[float]]:
    """Those with an area. Some tools write a single polygon without the list around it."""
    polygons = []
    for polygon in outline if all(isinstance(each, list) for each in outline) else [outline]:
        points = np.array(polygon, np.float64).reshape(-1, 2) * (1 if in_pixels else size)
        if not (np.abs(points) <= 2 * max(size)).all():  # The time to fill it grows with the length of its edges.
            raise BadMask("a polygon that lies outside the image")
        if len(points) > 2:
            polygons.append(points.ravel().tolist())
    return polygons


def _run_lengths(outline: dict[str, Any], size: Size) -> Any:
    """pycocotools leaves the pixels that the runs do not reach unset, so their sum is checked first."""
    from pycocotools import mask

    width, height = size
    counts = outline["counts"]
    if list(outline["size"]) != [height, width]:
        raise BadMask(f"a mask whose height and width are {outline['size']!s:.40}, and not {[height, width]}")
    lengths = _unpacked(counts) if isinstance(counts, str) else counts
    if sum(lengths) != width * height or min(lengths) < 0:
        raise BadMask("run lengths that do not add up to the image")
    return mask.frPyObjects({"size": [height, width], "counts": lengths}, height, width)


def _unpacked(text: str) -> list[int]:
    """Each character has five bits of a signed number, and one that says whether more follow."""
    digits = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits & 32 == 0) + 1
    widths = np.diff(ends, prepend=0)
    starts = ends - widths
    places = np.arange(len(digits)) - np.repeat(starts, widths)
    numbers = np.add.reduceat((digits & 31) << 5 * places, starts)
    numbers -= (digits[ends - 1] >> 4 & 1) << 5 * widths
    # From the fourth on, a number is the difference to the run before the last.
    numbers[1::2] = np.cumsum(numbers[1::2])
    numbers[2::2] = np.cumsum(numbers[2::2])
    return list(numbers.tolist())
