"""`images` for one image: turns it upright, crops, resizes and encodes. Pillow lets go of the GIL for all of that."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.formats.media.image_files import ORIENTATION, TURNS, Refused, Size, decoding, opened, orientation_of
from tfrebuild.core.steps.images.pixels import fitting_profile, is_lossless_webp, packed, require_whole, storable

_WRITTEN = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "WEBP": "webp"}  # Anything else becomes PNG, if that holds it.
_LONGEST_SIDE = {"jpeg": 65_500, "webp": 16_383}
_MODES = {"rgb": ("RGB",), "grey": ("L", "I;16")}
_QUALITY = 90
_MOST_CLASSES = 64  # in one picture; a grey photo has more shades


class Frame(NamedTuple):
    """Where an image's pixels go: its size, the part of it that is kept, and the size which that part gets."""

    old_width: int = 0
    old_height: int = 0
    left: int = 0
    top: int = 0
    kept_width: int = 0
    kept_height: int = 0
    width: int = 0
    height: int = 0

    @classmethod
    def of(cls, old: Size, spec: ImageEdit) -> "Frame":
        scale = min(1, spec.max_side / max(old)) if spec.max_side else 1
        new = spec.resize[::-1] if spec.resize else _scaled(old, scale)
        kept = _scaled(new, min(old[0] / new[0], old[1] / new[1])) if spec.crop else old
        return cls(*old, (old[0] - kept[0]) // 2, (old[1] - kept[1]) // 2, *kept, *new)

    @property
    def old(self) -> Size:
        return self.old_width, self.old_height

    @property
    def new(self) -> Size:
        return self.width, self.height

    @property
    def crops(self) -> bool:
        return (self.kept_width, self.kept_height) != self.old

    @property
    def moves(self) -> bool:
        return self.crops or self.new != self.old


def _scaled(size: Size, scale: float) -> Size:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@dataclass(frozen=True)
class Picture:
    """The default stands for an image that does not decode."""

    data: bytes = b""
    frame: Frame = Frame()  # noqa: RUF009
    channels: int = 0
    format: str = ""


class Original:
    """An image of which only the header has been read."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._image = opened(data)
        self.size: Size = self._image.size
        tag = 1
        if self._image.format != "PNG":
            tag = orientation_of(self._image)
        elif b"eXIf" in data or b"tiff:Orientation" in data or b"Raw profile type exif" in data:
            tag = orientation_of(opened(data))  # To look for the tag, Pillow decodes a PNG, and may fail half way.
        # Pillow turns a TIFF as it reads it, so there is nothing left to turn.
        self.was_turned = self._image.format == "TIFF" and tag != 1
        self.orientation = 1 if self.was_turned else tag
        self.stored = self.size[::-1] if self.was_turned and tag > 4 else self.size

    @property
    def upright(self) -> Size:
        return self.size[::-1] if self.orientation > 4 else self.size

    def shows_classes(self, by_colours: bool) -> bool:
        """Whether it has a palette; or, `by_colours`, whether it is lossless and has as few colours as a mask."""
        if self._image.mode == "P" or not by_colours or self._image.format in ("JPEG", "MPO"):
            return bool(self._image.mode == "P")
        most = min(_MOST_CLASSES, self.size[0] * self.size[1] // 4)
        with decoding():
            image = opened(self.data)  # Decoding the one that is kept would hide what `require_whole` looks for.
            return (image.convert("I") if image.mode.startswith("I;") else image).getcolors(most) is not None

    def edited(self, spec: ImageEdit, turns: bool, is_mask: bool, warn: Callable[[str], None]) -> Picture:
        """This can be called once. An image that is not turned keeps its orientation tag."""
        image, self._image = self._image, None  # A batch must not hold on to decoded pixels.
        orientation = self.orientation if turns else 1
        frame = Frame.of(self.upright if turns else self.size, spec)
        was = _WRITTEN.get(image.format)
        keeps_classes = is_mask and spec.filter == "nearest" and not spec.quality  # which another JPEG would blur
        kind = spec.format or ("png" if keeps_classes and was == "jpeg" else was) or "png"
        asked: object = frame.moves or spec.quality or spec.format not in (None, was)
        asked = asked or (spec.mode and (image.mode not in _MODES[spec.mode] or image.has_transparency_data))
        asked = asked or (spec.frames and getattr(image, "is_animated", False))
        rewrites = asked or not was or orientation != 1 or image.mode == "CMYK"
        with decoding():
            try:
                if rewrites:
                    require_whole(image, self.data, spec, warn)
            except Refused:
                if asked or orientation != 1:
                    raise
                rewrites = False
            if not (frame.crops or keeps_classes):  # JPEG can shrink as it decodes, which is far quicker.
                image.draft(None, frame.new[::-1] if orientation > 4 else frame.new)
            image.load()
        if not rewrites:
            return Picture(self.data, frame, len(image.getbands()), was or image.format.lower())
        if max(frame.new) > _LONGEST_SIDE.get(kind, max(frame.new)):
            raise Refused(f"{kind} has no side longer than {_LONGEST_SIDE[kind]:,}.\nSet `max_side`, or `format: png`.")
        profile = image.info.get("icc_profile")
        with decoding():
            image, kind = storable(image, kind, spec, is_mask, warn)
            image = _moved(image, orientation, frame, spec)
            data = self._encoded(packed(image) if spec.pixels else image, kind, spec, profile, turns, is_mask)
        return Picture(data, frame, len(opened(data).getbands()), kind)

    def _encoded(self, image: Any, kind: str, spec: ImageEdit, profile: Any, turned: bool, is_mask: bool) -> bytes:
        from PIL import Image

        options: dict[str, Any] = {"icc_profile": fitting_profile(profile, image, kind)}
        if kind == "webp" and not spec.quality and (is_mask or is_lossless_webp(self.data)):
            options |= {"lossless": True, "exact": True}
        elif kind in ("jpeg", "webp"):
            options["quality"] = spec.quality or _QUALITY
        elif kind == "tiff":
            image = image.copy()  # A TIFF that was opened would write its old tags.
        if not turned and self.orientation != 1:
            options["exif"] = Image.Exif()
            options["exif"][ORIENTATION] = self.orientation
        output = io.BytesIO()
        image.save(output, kind, **options)
        return output.getvalue()


def _moved(image: Any, orientation: int, frame: Frame, spec: ImageEdit) -> Any:
    from PIL import Image

    if orientation != 1:
        image = image.transpose(Image.Transpose[TURNS[orientation]])
    if frame.crops:
        image = image.crop((frame.left, frame.top, frame.left + frame.kept_width, frame.top + frame.kept_height))
    if image.size != frame.new:
        image = image.resize(frame.new, Image.Resampling[(spec.filter or "bilinear").upper()])
    return image
