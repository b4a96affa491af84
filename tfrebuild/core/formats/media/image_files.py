"""Opens encoded images with Pillow, which is imported only when there are some."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from tfrebuild.core import limits
from tfrebuild.native import _native

Size: TypeAlias = tuple[int, int]  # as Pillow has it: width, then height
ORIENTATION = 0x0112

_READ = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
# Pillow's `Transpose` for each EXIF orientation, by name.
TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class Undecodable(Exception):
    pass


class Refused(Exception):
    """The image is sound, but cannot be edited as asked. The message has the cause, and on its next line the remedy."""


def _too_large() -> Refused:
    return Refused(
        f"the image passes the limit of {limits.IMAGE_PIXELS:,} pixels.\n"
        "Filter such records out: `decodes()` is false for them."
    )


@contextmanager
def decoding() -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except (Refused, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise _too_large() from None
    except UnidentifiedImageError:
        raise Undecodable("it is no JPEG, PNG, WebP, GIF, BMP or TIFF that Pillow reads") from None
    except Exception as error:  # Pillow's parsers raise errors of many types on bad bytes.
        raise Undecodable(str(error) or type(error).__name__) from None


def opened(data: bytes) -> Any:
    """Only the header is read."""
    from PIL import Image

    if (claimed := _native.describe(data)[1]) and claimed[0] * claimed[1] > limits.IMAGE_PIXELS:
        raise _too_large()
    with decoding():
        image = Image.open(io.BytesIO(data), formats=_READ)
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise _too_large()
    return image


def orientation_of(image: Any) -> int:
    """EXIF's number. A tag that makes no sense is taken as upright, as viewers take it."""
    with suppress(Exception):
        if (orientation := image.getexif().get(ORIENTATION)) in range(2, 9):
            return int(orientation)
    return 1


def stored_size(data: bytes) -> Size:
    """From the header, before any EXIF orientation. It is (0, 0) for what is no image."""
    content, size = _native.describe(data)[:2]
    if content != "text":  # before it gives up, Pillow would load all its formats
        with suppress(Undecodable, Refused):
            width, height = size or opened(data).size
            return width, height
    return 0, 0


def _decode(data: bytes) -> None:
    image = opened(data)
    with decoding():
        image.draft(None, (1, 1))  # JPEG still reads every byte, but computes few pixels.
        image.load()


def decodes(data: bytes) -> bool:
    with suppress(Undecodable, Refused):
        _decode(data)
        return True
    return False


def why_undecodable(data: bytes) -> str | None:
    """None also for an image that is sound, but too large."""
    try:
        with suppress(Refused):
            _decode(data)
    except Undecodable as error:
        return str(error)
    return None
