"""Chooses a mode and a format that hold all that an image holds. What would be lost unasked is refused."""

import io
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.formats.media.image_files import Refused

_BITS, _SAMPLES, _SAMPLE_FORMAT = 258, 277, 339  # TIFF's tags
_OWN_CODE = "edit such images in a `map` function"


def require_whole(image: Any, data: bytes, spec: ImageEdit, warn: Callable[[str], None]) -> None:
    """Pillow decodes only a part of some images, and does not say so."""
    tags = getattr(image, "tag_v2", {})
    bits = data[24] if image.format == "PNG" else max(tags.get(_BITS, (8,)))
    if getattr(image, "is_animated", False) and not spec.frames:
        if image.format != "MPO":
            raise Refused(f"the image has several frames.\nSet `frames: first` to keep only that one, or {_OWN_CODE}.")
        warn("the previews or depth maps that some JPEGs carry were dropped; `frames: first` says that they may be")
    if tags.get(_SAMPLES, 1) > len(image.getbands()) and not spec.mode:
        raise Refused(f"the image has {tags[_SAMPLES]} channels.\nSet `mode: rgb` to keep three, or {_OWN_CODE}.")
    if image.mode == "LAB" or (tags and (bits, max(tags.get(_SAMPLE_FORMAT, (1,)))) in ((8, 2), (32, 1))):
        raise Refused(
            f"the image holds int8, uint32 or Lab pixels, which Pillow misreads.\nLeave it out, or {_OWN_CODE}."
        )
    if bits > 8 and (not _is_wide(image) or "transparency" in image.info):
        if not spec.mode and spec.format not in ("jpeg", "webp"):
            raise Refused(
                f"the image has colour or transparency at {bits} bits a channel, of which only 8 could be kept.\n"
                f"Set `mode: rgb` or `format: jpeg` to accept that, or {_OWN_CODE}."
            )
        _warn_of_depth(spec, warn)


def is_lossless_webp(data: bytes) -> bool:
    at = 12
    while data[8:12] == b"WEBP" and at + 8 <= len(data):
        chunk, size = struct.unpack_from("<4sI", data, at)
        if chunk in (b"VP8L", b"VP8 "):
            return bool(chunk == b"VP8L")
        at += 24 if chunk == b"ANMF" else 8 + size + size % 2  # A frame has its own chunks inside.
    return False


def storable(image: Any, kind: str, spec: ImageEdit, is_mask: bool, warn: Callable[[str], None]) -> tuple[Any, str]:
    """The image in a mode that resizes smoothly, and the format that holds it. Grey stays grey."""
    from PIL import Image

    if spec.pixels:
        if (image.mode, kind, spec.mode) != ("RGBA", "png", None):
            raise Refused("float32 pixels are kept only in a PNG of four channels.\nRemove `format` and `mode`.")
        return Image.fromarray(np.asarray(image).view("<f4")[..., 0]), kind
    if _is_wide(image):
        image, kind = _storable_numbers(image, kind, spec, warn)
        if _is_wide(image):
            return image, kind
    numbers_classes = image.mode == "P" or (image.mode == "1" and is_mask)
    if numbers_classes and kind == "png" and not spec.mode and spec.filter == "nearest":
        return image, kind
    if image.mode == "CMYK":
        image = _from_cmyk(image, spec, warn)
    grey = spec.mode == "grey" if spec.mode else image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if kind != "jpeg" and not spec.mode:
            return image.convert("LA") if grey and kind == "png" else image, kind
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    mode = "L" if grey else "RGB"
    return image if image.mode == mode else image.convert(mode), kind


def packed(image: Any) -> Any:
    """Floats as TFDS stores them."""
    from PIL import Image

    return Image.fromarray(np.asarray(image, "<f4")[..., None].view(np.uint8))


def fitting_profile(profile: Any, image: Any, kind: str) -> bytes | None:
    """An ICC profile is true only of pixels in its own colour space."""
    space = b"RGB " if kind == "webp" or image.mode in ("RGB", "RGBA", "P") else b"GRAY"
    return profile if isinstance(profile, bytes) and profile[16:20] == space else None


def _is_wide(image: Any) -> bool:
    return bool(image.mode.startswith("I") or image.mode == "F")


def _warn_of_depth(spec: ImageEdit, warn: Callable[[str], None]) -> None:
    if spec.format != "jpeg":
        warn("images of 16 bits a channel were cut to 8, for the `mode` or `format` that was asked for")


def _storable_numbers(image: Any, kind: str, spec: ImageEdit, warn: Callable[[str], None]) -> tuple[Any, str]:
    """Pillow's own conversion would clip at 255, and turn an X-ray white."""
    from PIL import Image

    numbers = np.asarray(image)
    keeps_depth = kind == "png" and spec.mode != "rgb"
    if image.mode == "F" or numbers.min() < 0 or numbers.max() > 65535:
        if keeps_depth and not spec.format:
            return image, "tiff"
        if not keeps_depth or not ((numbers >= 0) & (numbers <= 65535) & (numbers == np.floor(numbers))).all():
            raise Refused(
                f"the image holds {numbers.dtype} values from {numbers.min()} to {numbers.max()}, "
                "which only TIFF keeps.\nRemove `format` and `mode`, or scale the values in a `map` function."
            )
    wide = numbers.astype(np.uint16)
    if not keeps_depth:
        _warn_of_depth(spec, warn)
    return Image.fromarray(wide if keeps_depth else (wide >> 8).astype(np.uint8)), kind


def _from_cmyk(image: Any, spec: ImageEdit, warn: Callable[[str], None]) -> Any:
    from PIL import ImageCms

    if not spec.mode:
        warn("CMYK images became RGB; `mode: rgb` asks for this")
    if profile := image.info.get("icc_profile"):
        try:
            return ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError:
            warn("the ICC profile of some CMYK images does not read, so their colours were converted without it")
    return image.convert("RGB")
