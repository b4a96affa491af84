"""The perceptual hash of an image. It decides which records a job keeps, and so can never change.

The image is turned upright, laid on white, and shrunk to 64 x 64 pixels. Each bit says whether one of 64 low
frequencies of its brightness is clearly above 0. The very lowest are left out, since most photos are bright at the top
and have a subject in the middle. All sums are of integers that float64 holds, so every machine gets the same bits.
"""

import hashlib
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.formats.media.image_files import TURNS, decoding, opened, orientation_of

_SIDE = 64
_LEAST_DECODED = 48  # JPEG can leave out the detail that is finer than this, and is then many times as fast
_COSINES = np.rint(1024 * np.cos(np.outer(np.arange(11), np.arange(_SIDE) + 0.5) * np.pi / _SIDE))
_SQUARED_RADII = np.add.outer(np.arange(11) ** 2, np.arange(11) ** 2).reshape(-1)
_CHOSEN = np.argsort(_SQUARED_RADII, kind="stable")[np.count_nonzero(_SQUARED_RADII < 13) :][:64]
_FAINT_WAVE = (1024 * _SIDE // 2) ** 2 // 32  # what a wave of 1/32 of a level of brightness adds to its frequency
_FAINT_PIXEL = 4
# An image is flat if only so few of its frequencies, or of its pixels, stand out.
_FEW_FREQUENCIES = 24
_FEW_PIXELS = _SIDE * _SIDE // 25


@dataclass(frozen=True)
class Likeness:
    bits: int
    is_flat: bool  # its frequencies say too little, so `bits` are a digest of its pixels
    size: tuple[int, int]  # upright: width, then height
    small: Any  # the image that was hashed


def likeness_of(data: bytes) -> Likeness:
    """Raises `Undecodable` or `Refused`."""
    from PIL import Image

    image = opened(data)
    width, height = image.size
    with decoding():
        drafted = image.draft(None, (_LEAST_DECODED, _LEAST_DECODED))
        small = _visible(image).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, drafted and drafted[1])
    orientation = orientation_of(image) if image.format != "TIFF" else 1  # Pillow turns a TIFF as it loads it
    if orientation > 1:
        small = small.transpose(Image.Transpose[TURNS[orientation]])
    size = (height, width) if orientation > 4 else (width, height)

    brightness = np.asarray(small.convert("L"), np.int16)
    frequencies = (_COSINES @ brightness @ _COSINES.T).reshape(-1)[_CHOSEN]
    least = max(_FAINT_WAVE, np.abs(frequencies).sum() // (8 * len(_CHOSEN)))
    usual = np.bincount(brightness.reshape(-1)).argmax()
    is_blank = np.count_nonzero(np.abs(brightness - usual) > _FAINT_PIXEL) <= _FEW_PIXELS
    if is_blank or np.count_nonzero(np.abs(frequencies) > least) <= _FEW_FREQUENCIES:
        return Likeness(_digest_of_pixels(data), True, size, small)
    bits = np.packbits(frequencies > least)
    return Likeness(int.from_bytes(bits.tobytes()), False, size, small)


def _is_wide(image: Any) -> bool:
    return bool(image.mode.startswith(("I", "F")))


def _visible(image: Any) -> Any:
    """In grey or RGB, of 8 bits."""
    from PIL import Image

    if _is_wide(image):  # Pillow would clip it at 255
        values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        return Image.fromarray(np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _digest_of_pixels(data: bytes) -> int:
    image = opened(data)
    with decoding():
        pixels = (image if _is_wide(image) else image.convert("RGBA")).tobytes()
    return int.from_bytes(hashlib.sha256(repr(image.size).encode() + pixels).digest()[:8])


def thumbnail_of(likeness: Likeness) -> bytes:
    """A square JPEG of about a kilobyte."""
    stored = io.BytesIO()
    likeness.small.save(stored, "JPEG", quality=50, comment=b"")
    return stored.getvalue()
