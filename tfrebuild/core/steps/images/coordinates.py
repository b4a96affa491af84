"""Moves boxes, key points and areas with the pixels that they describe, and stops at what it cannot move."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.edits.columns import column_of, records_of_values, value_offsets, values_of
from tfrebuild.core.errors import RowError
from tfrebuild.core.records.columns import Column
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

LEAVE = "drop it with `columns`, or set `companions: false` to leave it as it is"

_LARGEST_FRACTION = 1.5  # Fractions of a side may pass 1 a little. Anything larger counts pixels.
_MARGIN = 0.25  # of a side; a number that lies further outside the image is no place in it
_EDGES = ("x", "y")
_POINTS = ("point x", "point y")
# What shows coordinates in a text: any numbers if its name says so, and otherwise a key of JSON or of a Python dict.
_KEYED = (
    r"""(?i)["']((b|bounding_?)?box(es)?(_2d)?|(key)?points|polygons?|segmentation)["']: ?\[[\[\s]*[0-9.]+,"""
    r"""|["']x_?min["']: ?[0-9]|["']x["']: ?[0-9.]+, ?["']y["']: ?[0-9.]+, ?["']w(idth)?["']"""
)
_IN_TEXT = {"text": rf"{_KEYED}|[0-9][ ,;]+[0-9]", "note": _KEYED}


class Mover:
    """`frames` has a Frame for each record, of zeros if nothing moves there."""

    def __init__(self, columns: Mapping[str, Column], roles: Mapping[str, str], frames: Array) -> None:
        self._columns = columns
        self._roles = {label: role for label, role in roles.items() if columns[label].kind}
        self._moves = frames[:, 0] > 0
        whole = np.where(self._moves[:, None], frames, [1, 1, 0, 0, 1, 1, 1, 1])
        self._old, self._corner, self._kept, self._new = np.split(whole, 4, axis=1)
        self._crops = (self._kept != self._old).any(axis=1)
        self._changed: dict[str, Column] = {}
        self._cuts: dict[str, tuple[Array, Array, Array]] = {}  # of boxes: their records, share kept and new size

    def refuse(self, where: Array, cause: str, ignored: frozenset[str], only_pixels: bool = False) -> None:
        """For the records in which nothing can be moved."""
        for label in (label for label in self._roles if label not in ignored):
            records = where & self._in_pixels(label) if only_pixels and self._roles[label] not in _IN_TEXT else where
            self._stop(label, self._stale(label) & records[self._rows(label)], f"{cause}.\nMove it in `map`, {LEAVE}.")

    def moved(self, layouts: Mapping[str, str], ignored: frozenset[str]) -> dict[str, Column]:
        """The columns that change. `ignored` are those that nothing will see, and that so stop nothing."""
        for label, role in sorted(self._roles.items(), key=lambda pair: pair[1] == "area"):
            try:
                if role in (*_EDGES, *_POINTS):
                    self._move_along_axis(label)
                elif role == "box":
                    self._move_boxes(label, layouts.get(label))
                elif role == "area":
                    self._scale_areas(label)
                else:
                    remedy = f"List whole boxes under `boxes`, rename edges to `xmin` and so on, {LEAVE}."
                    self._stop(label, self._stale(label), f"seems to describe pixels that move.\n{remedy}")
            except RowError:
                if label not in ignored:
                    raise
        for label in (label for label, role in self._roles.items() if role == "point x"):
            self._hide_points_outside(label.removesuffix("x"))
        return self._changed

    def depend_on_axes(self) -> Array:
        """The records in which it matters which side is the width, as it does not where both scale alike."""
        matters = np.zeros(len(self._moves), bool)
        for label in self._roles:
            rows = self._rows(label)
            matters[rows[self._stale(label) & (self._crops | ~self._scales_evenly())[rows]]] = True
        return matters

    def _rows(self, label: str) -> Array:
        return records_of_values(self._columns[label])

    def _values(self, label: str) -> Array:
        values: Array = values_of(self._columns[label]).astype(np.float64)
        return values

    def _scales_evenly(self) -> Array:
        """But for the rounding of the new size."""
        is_even: Array = (np.abs(self._new - self._old * (self._new / self._old)[:, ::-1]) <= 1).any(axis=1)
        return is_even

    def _in_pixels(self, label: str) -> Array:
        """For each record. All edges of its boxes have one unit, though one at the border is near 0 in either."""
        group = next((each for each in (_EDGES, _POINTS) if self._roles[label] in each), ())
        in_pixels = np.zeros(len(self._moves), bool)
        alike = [other for other, role in self._roles.items() if role in group and _stem(other) == _stem(label)]
        for other in alike or [label]:
            is_large = (np.abs(self._values(other)) > _LARGEST_FRACTION) | (self._columns[other].kind == "int64")
            in_pixels[self._rows(other)[is_large]] = True
        return in_pixels

    def _stale(self, label: str) -> Array:
        """Which of its values would no longer be true. Fractions of the image stay true unless it is cropped."""
        role = self._roles[label]
        rows = self._rows(label)
        if role in _IN_TEXT:
            texts = values_of(self._columns[label]).cast(pa.binary())
            has_numbers = arrays.to_numpy(pc.match_substring_regex(texts, _IN_TEXT[role]))
            is_packed = np.full(len(rows), role == "text" and label.endswith("counts"))  # as COCO's run lengths are
            return self._moves[rows] & (has_numbers | is_packed)  # type: ignore[no-any-return]
        in_pixels = self._in_pixels(label)
        stale = (self._moves & in_pixels) | (self._crops & (role != "pixel"))
        if role in ("coordinate", "pixel", "outline"):
            # Only the name suggests that these are places in the image, so the values have to bear that out.
            values = self._values(label)
            side = self._old.max(axis=1)[rows]
            if not label.endswith("counts"):
                stale[rows[(values < -_MARGIN * side) | (values > (1 + _MARGIN) * side)]] = False
            stale &= np.diff(value_offsets(self._columns[label])) > (role == "outline")
        return stale[rows]  # type: ignore[no-any-return]

    def _stop(self, label: str, where: Array, problem: str) -> None:
        if where.any():
            raise RowError(self._rows(label)[where.argmax()], f"{label!r} {problem}")

    def _mapped(self, places: Array, rows: Array, in_pixels: Array) -> tuple[Array, Array]:
        """Rows of x and y, in the new image; and where that ends."""
        unit = in_pixels[:, None]
        shift = np.where(unit, self._corner, self._corner / self._old)[rows]
        scale = (np.where(unit, self._new, self._old) / self._kept)[rows]
        return (places - shift) * scale, np.where(unit, self._new, 1)[rows]

    def _put(self, label: str, values: Array, where: Array) -> None:
        column = self._changed.get(label, self._columns[label])
        if where.any():
            values = np.rint(np.where(where, values, 0)).astype(np.int64) if column.kind == "int64" else values
            result = np.where(where, values, values_of(column)).astype(column.values.dtype)
            lengths = np.diff(column.offsets)
            self._changed[label] = column_of(result, lengths, column.typed, column.steps, keeps_float64=True)

    def _along_axis(self, label: str) -> tuple[Array, Array]:
        axis = int(self._roles[label].endswith("y"))
        moved, end = self._mapped(self._values(label)[:, None], self._rows(label), self._in_pixels(label))
        return moved[:, axis], end[:, axis]

    def _move_along_axis(self, label: str) -> None:
        moved, end = self._along_axis(label)
        if self._roles[label] in _EDGES and "box" not in label.lower():  # It may be a map's extent, in metres.
            side = self._old[self._rows(label), int(self._roles[label] == "y")]
            is_far = np.abs(self._values(label) / side - 0.5) > 0.5 + _MARGIN
            self._stop(label, is_far & self._stale(label), f"lies far outside the image.\nMove it in `map`, {LEAVE}.")
        if self._roles[label] in _EDGES:
            moved = np.where(self._crops[self._rows(label)], moved.clip(0, end), moved)
        self._put(label, moved, self._stale(label))

    def _hide_points_outside(self, stem: str) -> None:
        """A point that `crop` cuts off is no longer labelled, and such points lie at (0, 0)."""
        x, y, visibility, count = (stem + name for name in ("x", "y", "visibility", "num"))
        if not all(label in self._columns and self._columns[label].kind for label in (y, visibility)):
            return
        rows = self._rows(x)
        if not all(np.array_equal(rows, self._rows(label)) for label in (y, visibility)):
            return
        hidden = self._values(visibility) == 0
        for moved, end in map(self._along_axis, (x, y)):
            hidden |= (moved < 0) | (moved > end)
        hidden &= self._crops[rows]
        for label in (x, y, visibility):
            self._put(label, np.zeros(len(rows)), hidden)
        objects = self._rows(count) if count in self._columns and self._columns[count].kind else rows[:0]
        if len(objects) and np.array_equal(np.repeat(objects, len(rows) // len(objects)), rows):
            is_visible = (self._values(visibility) > 0) & ~hidden
            self._put(count, is_visible.reshape(len(objects), -1).sum(axis=1), self._crops[objects])

    def _move_boxes(self, label: str, layout: str | None) -> None:
        stale = self._stale(label)
        rows = self._rows(label)
        is_odd = (np.diff(value_offsets(self._columns[label])) % 4 != 0)[rows]
        self._stop(label, stale & is_odd, f"does not hold four numbers for each box.\nMove it in `map`, {LEAVE}.")
        in_pixels = self._in_pixels(label)
        boxes = self._values(label)[~is_odd].reshape(-1, 4)
        rows = rows[~is_odd][::4]
        if layout is None:
            # To scale a box, it is enough that x comes first, as it does in nearly all that count pixels.
            is_turned = (boxes > np.tile((1 + _MARGIN / 4) * self._old[rows] + 1, 2)).any(axis=1)
            is_unclear = np.zeros(len(self._moves), bool)
            is_unclear[rows] = self._crops[rows]
            is_unclear[rows[is_turned & ~self._scales_evenly()[rows]]] = True
            remedy = f"Say which under `boxes`, as in `boxes: {{{label}: xywh}}`; {LEAVE}."
            self._stop(label, stale & is_unclear[self._rows(label)], f"may be xyxy, xywh, yxyx or cxcywh.\n{remedy}")
        order = [1, 0, 3, 2] if layout == "yxyx" else [0, 1, 2, 3]
        boxes = boxes[:, order]
        near, far = _corners(boxes, layout)
        near, end = self._mapped(near, rows, in_pixels)
        far, _ = self._mapped(far, rows, in_pixels)
        self._cuts[label] = rows, *_cut(near, far, end)
        cropped = _laid_out(near.clip(0, end), far.clip(0, end), layout)
        scaled = boxes * np.tile(self._new / self._kept, 2)[rows]
        moved = np.zeros(len(stale))
        moved[~is_odd] = np.where(self._crops[rows, None], cropped, scaled)[:, order].reshape(-1)
        self._put(label, moved, stale)

    def _cut_boxes(self) -> Iterator[tuple[Array, Array, Array]]:
        yield from self._cuts.values()
        for left in (label for label, role in self._roles.items() if role == "x" and "min" in label):
            top = _with_last(left, "x", "y")
            edges = [left, top, _with_last(left, "min", "max"), _with_last(top, "min", "max")]
            rows = self._rows(left)
            if all(edge in self._roles and np.array_equal(self._rows(edge), rows) for edge in edges):
                moved, ends = (np.column_stack(each) for each in zip(*map(self._along_axis, edges), strict=True))
                yield rows, *_cut(moved[:, :2], moved[:, 2:], ends[:, :2])

    def _scale_areas(self, label: str) -> None:
        """An object that `crop` cuts keeps the share of its area that its box keeps."""
        rows = self._rows(label)
        in_pixels = self._in_pixels(label)
        growth = np.where(in_pixels[:, None], self._new, self._old) / self._kept
        areas = self._values(label) * growth.prod(axis=1)[rows]
        if (crops := self._crops[rows]).any():
            cuts = [cut for cut in self._cut_boxes() if np.array_equal(cut[0][self._crops[cut[0]]], rows[crops])]
            self._stop(label, crops & (not cuts), f"has no box that shows what `crop` leaves of it.\nEither {LEAVE}.")
            box_rows, share, size = cuts[0]
            share = share[self._crops[box_rows]]
            size = size[self._crops[box_rows]]
            most = size * np.where(in_pixels, self._new.prod(axis=1), 1)[rows[crops]]
            areas[crops] = np.where(share < 1, np.minimum(areas[crops] * share, most), areas[crops])
        self._put(label, areas, self._stale(label))


def _stem(label: str) -> str:
    """What the edges of one box have in common, or the axes of one point."""
    return re.sub(r"(?i)[xy](_?(min|max)s?)?$", "", label)


def _with_last(label: str, old: str, new: str) -> str:
    before, _, after = label.rpartition(old)
    return f"{before}{new}{after}"


def _corners(boxes: Array, layout: str | None) -> tuple[Array, Array]:
    first = boxes[:, :2]
    second = boxes[:, 2:]
    if layout == "cxcywh":
        return first - second / 2, first + second / 2
    return first, first + second if layout == "xywh" else second


def _laid_out(near: Array, far: Array, layout: str | None) -> Array:
    if layout == "cxcywh":
        return np.hstack([(near + far) / 2, far - near])
    return np.hstack([near, far - near if layout == "xywh" else far])


def _cut(near: Array, far: Array, end: Array) -> tuple[Array, Array]:
    """The share of each box that lies inside the image, and the share of the image that this part covers."""
    whole = (far - near).prod(axis=1)
    inside = (far.clip(0, end) - near.clip(0, end)).prod(axis=1)
    return np.divide(inside, whole, out=np.ones(len(whole)), where=whole > 0), inside / end.prod(axis=1)
