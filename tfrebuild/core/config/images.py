"""What `images` does to one feature."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tfrebuild.core import limits
from tfrebuild.core.config.base import Count, Name, Section, check


class ImageEdit(Section):
    resize: tuple[Count, Count] | None = None  # height, width
    max_side: Count | None = None
    format: Annotated[Literal["jpeg", "png", "webp"], BeforeValidator(lambda v: "jpeg" if v == "jpg" else v)] | None = (
        None
    )
    quality: Annotated[Count, Field(le=100)] | None = None
    filter: Literal["bilinear", "nearest", "bicubic", "lanczos"] | None = None
    mode: Annotated[Literal["rgb", "grey"], BeforeValidator(lambda v: "grey" if v == "gray" else v)] | None = None
    crop: Literal["center"] | None = None
    frames: Literal["first"] | None = None
    pixels: Literal["float32"] | None = None  # The four channels of a PNG are the bytes of one float, as in TFDS.
    boxes: dict[Name, Literal["xyxy", "xywh", "yxyx", "cxcywh"]] | None = None  # how each such feature is laid out
    orientation: Literal["stored", "upright"] | None = None  # the view that masks and coordinates describe
    companions: bool | None = None  # False leaves masks and boxes to the config's other steps.

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check(len(self.given("resize", "max_side")) < 2, "give resize or max_side, not both")
        check(not (self.quality and self.format == "png"), "png is lossless, and has no quality")
        check(not self.crop or bool(self.resize), "crop needs resize, which says what shape to cut out")
        check((self.mode, self.format) != ("grey", "webp"), "webp has no grey mode; use png or jpeg")
        check(self.companions is not False or not self.boxes, "boxes are not moved with `companions: false`")
        pixels = self.resize[0] * self.resize[1] if self.resize else 0
        check(pixels <= limits.IMAGE_PIXELS, f"the limit is {limits.IMAGE_PIXELS:,} pixels")
        return self
