"""The objects of some images: what makes them damage, and the features that they become."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array, Arrow

OBJECT = "image/object/"
EDGES = ("xmin", "ymin", "xmax", "ymax")
# A box may pass an edge by the larger of these: tools count pixels from 1, and round what they have resized.
_SLACK_PIXELS = 1.5
_SLACK_SHARE = 0.02


@dataclass
class Objects:
    counts: Array  # for each image
    boxes: Array  # the four `EDGES` of each object
    labels: Array  # -1 for a class that is not known
    in_pixels: bool = True  # or else in fractions of the image
    sizes: Array | None = None  # the width and height that each image is said to have, or 0
    extras: dict[str, Array] = field(default_factory=dict)  # further features, with a value for each object
    keypoints: Array | None = None  # x, y and visibility, for each point of each object
    outlines: Sequence[Any] = ()  # of each object, if masks are wanted: polygons, COCO's run lengths, or None
    classes: Any = None  # what the annotations call each object's class, for messages
    ids: Any = None  # and the object itself
    noun: str = "object"  # what `ids` are of
    faults: dict[int, str] = field(default_factory=dict)  # by image
    turned: Array = field(default_factory=lambda: np.empty(0, np.int64))  # the objects whose corners may stick out

    @cached_property
    def images(self) -> Array:
        """The one that each object is in."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def turn(self, degrees: Array) -> None:
        """CVAT gives a rotated box as it was before it turned about its centre. This takes the box around it."""
        sides = self.boxes[:, 2:] - self.boxes[:, :2]
        self.turned = np.flatnonzero(np.isfinite(degrees) & (degrees != 0) & (sides >= 0).all(axis=1))
        sides = sides[self.turned]
        angles = np.radians(degrees[self.turned, None])
        growth = (sides * abs(np.cos(angles)) + sides[:, ::-1] * abs(np.sin(angles)) - sides) / 2
        # The last bits of a sine differ between machines.
        self.boxes[self.turned] += np.hstack([-growth, growth]).round(4)

    def reject(self, number: int, problem: str, names: list[str]) -> None:
        """`names` are those of the images."""
        image = int(self.images[number])
        which = f"{self.noun} {self.ids[number]} of {names[image]!r:.200}"
        self.faults.setdefault(image, f"{which} {problem}")

    def check(self, sizes: Array, names: list[str]) -> None:
        """Adds to `faults`. `sizes` are the images' own."""
        boxes = self.as_fractions(self.boxes, sizes)
        sides = np.tile(sizes[self.images], 2)
        slack = np.maximum(_SLACK_PIXELS / np.maximum(sides, 1), _SLACK_SHARE)
        slack[self.turned] += np.tile(boxes[self.turned, 2:] - boxes[self.turned, :2], 2) / 2
        for number in np.flatnonzero(self.labels < 0).tolist():
            self.reject(number, f"has the unknown class {self.classes[number]!s:.60}", names)
        for number in np.flatnonzero(~np.isfinite(boxes).all(axis=1)).tolist():
            self.reject(number, "has no box of four numbers", names)
        problems = {
            "is inverted": boxes[:, :2] > boxes[:, 2:],
            "lies outside the image": (boxes < -slack) | (boxes > 1 + slack),
        }
        for problem, is_bad in problems.items():
            for number in np.flatnonzero(is_bad.any(axis=1)).tolist():
                left, top, right, bottom = (boxes[number] * sides[number]).tolist()
                width, height = sides[number, :2].tolist()
                where = f"x {left:g} to {right:g} of {width}, y {top:g} to {bottom:g} of {height}"
                self.reject(number, f"has a box that {problem} ({where})", names)

    def as_fractions(self, coordinates: Array, sizes: Array) -> Array:
        """Of an array with a row of x, y, x, y and so on for each object."""
        if not self.in_pixels:
            return coordinates
        fractions: Array = coordinates / np.tile(np.maximum(sizes, 1)[self.images], coordinates.shape[1] // 2)
        return fractions

    def columns(self, sizes: Array, names: tuple[str, ...]) -> dict[str, Arrow]:
        """A list for each image. `names` are those of the classes."""
        boxes = self.as_fractions(self.boxes, sizes).clip(0, 1).astype(np.float32)
        values = {f"bbox/{edge}": boxes[:, at] for at, edge in enumerate(EDGES)}
        values |= {"class/label": self.labels, **self.extras}
        ends = arrays.offsets_of(self.counts)
        columns = {name: arrays.nest(arrays.to_arrow(each), ends) for name, each in values.items()}
        if names:
            texts = arrays.binary_of(name.encode(errors="replace") for name in names).view("string")
            columns["class/text"] = arrays.nest(arrays.take(texts, np.maximum(self.labels, 0)), ends)
        if self.keypoints is not None:
            columns |= self._keypoint_columns(self.keypoints, sizes, ends)
        return {OBJECT + name: column for name, column in columns.items()}

    def _keypoint_columns(self, points: Array, sizes: Array, ends: Array) -> dict[str, Arrow]:
        objects, each, _ = points.shape
        places = self.as_fractions(points[..., :2].reshape(objects, 2 * each), sizes).astype(np.float32)
        visibility = np.rint(points[..., 2]).astype(np.int64)
        values: dict[str, Array] = {"x": places[:, 0::2], "y": places[:, 1::2], "visibility": visibility}
        columns = {name: arrays.nest(arrays.to_arrow(flat.ravel()), ends * each) for name, flat in values.items()}
        columns["num"] = arrays.nest(arrays.to_arrow((visibility > 0).sum(axis=1)), ends)
        return {f"keypoint/{name}": column for name, column in columns.items()}
