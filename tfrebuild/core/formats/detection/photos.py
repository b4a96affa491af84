"""The photo of a detection record, with the pixels that its annotations describe."""

import io
from typing import NamedTuple

from tfrebuild.core.formats.media.image_files import (
    Refused,
    Size,
    Undecodable,
    decoding,
    opened,
    orientation_of,
    stored_size,
)
from tfrebuild.core.formats.media.kinds import suffix_of

_OPTIONS: dict[str, dict[str, int]] = {"jpeg": {"quality": 95, "subsampling": 0}, "webp": {"lossless": True}}


class Photo(NamedTuple):
    data: bytes = b""
    size: Size = (0, 0)
    format: str = ""


def photo_of(data: bytes, said: Size) -> Photo:
    """Raises Undecodable, with the whole cause, if it is no image of the size that the annotations say.

    Labelling tools show a photo upright, by its EXIF orientation, and TensorFlow ignores that. So such a photo is
    turned, unless the size shows that the annotations are of its pixels as they are stored.
    """
    size = stored_size(data)
    if not all(size):
        raise Undecodable("does not decode")
    kind = (suffix_of(data) or "").replace("jpg", "jpeg")
    try:
        orientation = _orientation(data, kind)
        upright = size[::-1] if orientation > 4 else size
        if orientation != 1 and _fits(said, upright):
            return Photo(_turned(data, kind), upright, kind)
    except (Undecodable, Refused) as error:
        raise Undecodable(f"does not decode ({str(error).partition(chr(10))[0]})") from None
    if not _fits(said, size):
        raise Undecodable(f"is {size[0]}x{size[1]}, and the annotations give its size as {said[0]}x{said[1]}")
    return Photo(data, size, kind)


def _fits(said: Size, size: Size) -> bool:
    return said[0] in (0, size[0]) and said[1] in (0, size[1])


def _orientation(data: bytes, kind: str) -> int:
    """Pillow turns a TIFF as it reads it, and so does whatever reads one through Pillow."""
    if kind == "jpeg":
        has_exif = _has_exif_segment(data)
    else:
        has_exif = (kind == "png" and b"eXIf" in data) or (kind == "webp" and b"EXIF" in data)
    return orientation_of(opened(data)) if has_exif else 1


def _has_exif_segment(jpeg: bytes) -> bool:
    """It is true where the segments before the pixels make no sense, so that Pillow decides."""
    at = 2
    while jpeg[at : at + 1] == b"\xff" and jpeg[at + 1 : at + 2] not in (b"\xe1", b"\xff"):
        if jpeg[at + 1 : at + 2] == b"\xda":
            return False
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return True


def _turned(data: bytes, kind: str) -> bytes:
    from PIL import ImageOps

    image = opened(data)
    with decoding():
        upright = ImageOps.exif_transpose(image)
        output = io.BytesIO()
        upright.save(output, kind, icc_profile=image.info.get("icc_profile"), exif=b"", **_OPTIONS.get(kind, {}))
    return output.getvalue()
