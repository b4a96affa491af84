"""`decode=True`: images and sounds as NumPy arrays. A feature's images all get the same channels, to batch."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core.errors import ConfigError, DataError, listed, nearest
from tfrebuild.core.formats.media import audio_files
from tfrebuild.core.formats.media.image_files import Refused, Undecodable, decoding, opened
from tfrebuild.core.records.fields import Field
from tfrebuild.core.records.resolve import AUDIO
from tfrebuild.core.steps.images.companions import is_mask
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array

Decode: TypeAlias = bool | Mapping[str, str]
# The dtype of each mode, and the sizes of its axes.
_MODES: dict[str, tuple[str, tuple[int | None, ...]]] = {
    "grey": ("uint8", (None, None, 1)),
    "rgb": ("uint8", (None, None, 3)),
    "rgba": ("uint8", (None, None, 4)),
    "classes": ("uint8", (None, None, 1)),
    "uint16": ("uint16", (None, None, 1)),
    "float32": ("float32", (None, None, 1)),
    "audio": ("float32", (None, None)),
}
_PILLOW_MODES = {"grey": "L", "rgb": "RGB", "rgba": "RGBA"}


@dataclass(frozen=True)
class MediaDecoder:
    name: str  # of the feature
    mode: str
    is_guessed: bool  # from the first images, so that a later one may not fit
    rate: int | None = None  # that all sounds must have, since the arrays do not show it

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(_MODES[self.mode][0])

    @property
    def sizes(self) -> tuple[int | None, ...]:
        return _MODES[self.mode][1]

    def __call__(self, value: Any) -> Any:
        """Lists keep their form, and None stays None."""
        if not isinstance(value, bytes):
            return value and list(map(self, value))
        try:
            return self._samples(value) if self.mode == "audio" else self._pixels(opened(value))
        except Undecodable as error:
            remedy = f"Leave such records out with filter='decodes(`{self.name}`)', or rebuild with that filter."
            raise DataError(f"a value of {self.name!r} does not decode ({error}).\n{remedy}") from None
        except Refused as error:
            raise DataError(f"feature {self.name!r}: {error}") from None

    def _samples(self, sound: bytes) -> Array:
        samples, rate = audio_files.samples(sound)
        if self.rate not in (None, rate):
            raise Refused(
                f"the sounds have the sampling rates {self.rate:,} and {rate:,} Hz, and arrays would not show which.\n"
                f"Give them one rate in a `map`; or, to get each at its own, set decode={{{self.name!r}: 'audio'}}."
            )
        return np.asarray(samples)

    def _pixels(self, image: Any) -> Array:
        with decoding():
            image.load()
        if self.mode not in _PILLOW_MODES:
            stored = np.atleast_3d(np.asarray(image))
            pixels = stored.astype(self.dtype)
            if stored.shape[2] > 1 or not np.array_equal(stored, pixels, equal_nan=self.mode == "float32"):
                raise self._unfit(image)
            return pixels
        if _is_wide(image) or (self.mode == "grey" and self.is_guessed and _has_colour(image)):
            raise self._unfit(image)
        if image.mode == "P":  # Pillow warns of a palette's transparency on any other way
            image = image.convert("RGBA")
        mode = _PILLOW_MODES[self.mode]
        return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))

    def _unfit(self, image: Any) -> Refused:
        usual = _mode_of([image], False)
        other = "float32" if usual == self.mode else usual
        return Refused(
            f"an image has the mode {image.mode}, and would lose values as {self.mode!r}.\n"
            f"Choose another, as in decode={{{self.name!r}: {other!r}}}, or give all images one "
            "mode with the `images` step."
        )


def _is_wide(image: Any) -> bool:
    return bool(image.mode.startswith(("I", "F")))


def _has_colour(image: Any) -> bool:
    if image.mode in ("1", "L", "LA"):
        return False
    return bool(np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any())


def _mode_of(images: list[Any], holds_classes: bool) -> str:
    modes = {image.mode for image in images}
    if "F" in modes:
        return "float32"
    if any(map(_is_wide, images)):
        return "uint16"
    if holds_classes and modes <= {"1", "L", "P"}:
        return "classes"
    if modes and modes <= {"1", "L"}:
        return "grey"
    return "rgba" if modes and modes <= {"RGBA", "LA"} else "rgb"


def may_hold_media(field: Field) -> bool:
    return field.content in ("image", "audio") or (field.content == "bytes" and not field.declared)


def media_decoders(decode: Decode, fields: dict[str, Field], first: dict[str, list[bytes]]) -> dict[str, MediaDecoder]:
    """`first` has the first values of each feature that `may_hold_media`."""
    if isinstance(decode, Mapping):
        _require_usable(decode, fields)
        return {name: MediaDecoder(name, mode, False) for name, mode in decode.items()}
    decoders = {}
    images = {}
    for name, values in first.items():
        sounds = sum(_native.describe(value)[0] in AUDIO for value in values)
        if fields[name].content == "audio" or 2 * sounds > len(values):
            decoders[name] = MediaDecoder(name, "audio", True, _first_rate(values))
        elif 2 * len(found := _headers(values)) > len(values) or fields[name].content == "image":
            images[name] = found
    # A palette beside a photo numbers classes, whatever its name is.
    has_photo = any(image.mode not in ("1", "P") for name in images if not is_mask(name) for image in images[name])
    for name, found in images.items():
        is_palette = all(image.mode == "P" and image.format == "PNG" for image in found)
        decoders[name] = MediaDecoder(name, _mode_of(found, is_mask(name) or (has_photo and is_palette)), True)
    return decoders


def _first_rate(sounds: list[bytes]) -> int | None:
    for sound in sounds:
        with suppress(Undecodable):
            return audio_files.samples(sound)[1]
    return None


def _headers(values: list[bytes]) -> list[Any]:
    images = []
    for value in values:
        with suppress(Undecodable, Refused):
            images.append(opened(value))
    return images


def _require_usable(decode: Mapping[str, str], fields: dict[str, Field]) -> None:
    for name, mode in decode.items():
        if name not in fields:
            raise ConfigError(f"decode: no feature {name!r} is loaded.\n{nearest(str(name), fields, 'features')}")
        if fields[name].content not in ("image", "audio", "bytes"):
            raise ConfigError(f"decode: {name!r} holds no images or sounds.\nLeave it out of `decode`.")
        if mode not in list(_MODES):
            raise ConfigError(f"decode: {name!r} has the unknown mode {mode!r}.\nChoose from {listed(_MODES, 9)}.")
