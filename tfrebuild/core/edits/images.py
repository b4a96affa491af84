"""`images`: decodes, turns upright, resizes and encodes. Pillow lets go of the GIL for all of that."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.config.images import ImageEdit
from tfrebuild.native import _native

_READ = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
_WRITTEN = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "WEBP": "webp"}  # anything else becomes PNG
_QUALITY = 90
_ORIENTATION = 0x0112


class Undecodable(Exception):
    pass


class TooLarge(Exception):
    def __str__(self) -> str:
        return f"the image passes the limit of {limits.IMAGE_PIXELS:,} pixels"


@dataclass(frozen=True)
class Picture:
    data: bytes
    height: int
    width: int
    channels: int
    format: str


def edit_image(data: bytes, spec: ImageEdit) -> Picture:
    from PIL import Image, ImageOps  # only when there are images

    if (claimed := _native.describe(data)[1]) and claimed[0] * claimed[1] > limits.IMAGE_PIXELS:
        raise TooLarge
    try:
        image: Any = Image.open(io.BytesIO(data), formats=_READ)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise TooLarge
        was, orientation = _WRITTEN.get(image.format), image.getexif().get(_ORIENTATION, 1)
        sideways = orientation in (5, 6, 7, 8)
        upright = image.size[::-1] if sideways else image.size
        size, kind = _target_size(upright, spec), spec.format or was or "png"
        image.draft(None, size[::-1] if sideways else size)  # JPEG can shrink as it decodes, which is far quicker
        image.load()
        if (size, kind, orientation, spec.quality) != (upright, was, 1, None) or image.mode == "CMYK":
            ImageOps.exif_transpose(image, in_place=True)
            image = _storable(image, kind, keeps_values=spec.filter == "nearest")
            if image.size != size:
                image = image.resize(size, Image.Resampling[(spec.filter or "bilinear").upper()])
            image.save(output := io.BytesIO(), kind, **({} if kind == "png" else {"quality": spec.quality or _QUALITY}))
            data = output.getvalue()
    except Image.DecompressionBombError:
        raise TooLarge from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = "it is no JPEG, PNG, WebP, GIF, BMP or TIFF" if "cannot identify" in str(error) else str(error)
        raise Undecodable(cause) from None
    return Picture(data, size[1], size[0], len(image.getbands()), kind)


def _target_size(size: tuple[int, int], spec: ImageEdit) -> tuple[int, int]:
    """As Pillow has it: width, then height."""
    if spec.resize:
        return spec.resize[1], spec.resize[0]
    scale = min(1, spec.max_side / max(size)) if spec.max_side else 1
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _storable(image: Any, kind: str, keeps_values: bool) -> Any:
    """In a mode that the format holds and that resizes smoothly. Grey stays grey."""
    from PIL import Image

    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip at 255, and turn an X-ray white.
        wide = np.asarray(image).clip(0, 65535).astype(np.uint16)
        return Image.fromarray(wide if kind == "png" else (wide >> 8).astype(np.uint8))
    if image.mode == "P" and kind == "png" and keeps_values:
        return image
    grey = image.mode in ("1", "L", "LA")
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("L" if grey else "RGB")
    image = image.convert("RGBA")
    if kind == "jpeg":
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("L" if grey else "RGB")
    return image.convert("LA") if grey and kind == "png" else image
