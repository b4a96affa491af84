"""Moves boxes, key points and areas with the pixels that they describe."""

from collections.abc import Callable

import numpy as np

from tfrebuild.core.edits.columns import column_of, records_of_values, value_offsets, values_of
from tfrebuild.core.schema.columns import Column
from tfrebuild.native.arrays import Array

_LARGEST_FRACTION = 1.5  # Fractions of a side may pass 1 a little. Anything larger counts pixels.


def moved_coordinates(
    columns: dict[str, Column], roles: dict[str, str], frames: Array, warn: Callable[[str], None]
) -> dict[str, Column]:
    """The columns that change. `frames` has a Frame for each record, of zeros if nothing moves there."""
    old, corner, kept, new = np.split(np.where(frames[:, :1] > 0, frames, [1, 1, 0, 0, 1, 1, 1, 1]), 4, axis=1)
    crops, moves = (kept != old).any(axis=1), frames[:, 0] > 0
    columns = {label: column for label, column in columns.items() if column.kind in ("int64", "float")}
    # All edges of a record's boxes have one unit, though a box at the border has an edge near 0 in either.
    groups = {label: roles[label] if roles[label] not in ("x", "y", "point x", "point y") else "" for label in columns}
    groups = {label: label if group else roles[label][:-1] for label, group in groups.items()}
    in_pixels = {group: np.zeros(len(frames), bool) for group in groups.values()}
    for label, column in columns.items():
        large = (np.abs(values_of(column)) > _LARGEST_FRACTION) | (column.kind == "int64")
        in_pixels[groups[label]][records_of_values(column)[large]] = True
    changed = {}
    for label, column in columns.items():
        role, pixels, rows = roles[label], in_pixels[groups[label]], records_of_values(column)
        stale = (crops | (moves & pixels))[rows]
        if role == "box":
            odd = (np.diff(value_offsets(column)) % 4 != 0)[rows]
        else:
            odd = np.full(len(rows), role == "unknown")
        if (stale & odd).any():
            warn(f"{label!r} seems to describe pixels that moved, and was left as it is; change it in `map`")
        if not (stale := stale & ~odd).any():
            continue
        values, rows = values_of(column).astype(np.float64), rows[stale]
        if role == "area":
            values[stale] *= np.where(pixels, (new / kept).prod(axis=1), (old / kept).prod(axis=1))[rows]
            if crops[rows].any():
                warn(f"{label!r} was scaled, but still counts the parts of objects that `crop` cut off")
        else:
            # The new position is (position - shift) * scale, and the image ends at `end`.
            unit = pixels[:, None]
            shift, scale = np.where(unit, corner, corner / old), np.where(unit, new, old) / kept
            maps = np.stack([shift, scale, np.where(unit, new, 1), np.broadcast_to(crops[:, None], old.shape)])
            move = _moved_boxes if role == "box" else _moved_edges
            values[stale] = move(label, role, values[stale], maps[:, rows], pixels[rows], warn)
        whole = column.kind == "int64"
        result = np.where(stale, np.rint(values).astype(np.int64), values_of(column)) if whole else values
        changed[label] = column_of(
            result.astype(column.values.dtype), np.diff(column.offsets), column.typed, column.steps, keeps_float64=True
        )
    return changed


def _moved_edges(label: str, role: str, values: Array, maps: Array, _: Array, warn: Callable[[str], None]) -> Array:
    shift, scale, end, crops = maps[:, :, int(role.endswith("y"))]
    moved: Array = (values - shift) * scale
    outside = (crops > 0) & ((moved < 0) | (moved > end))
    if role.startswith("point"):
        if outside.any():
            warn(f"`crop` left some points of {label!r} outside the image")
        return moved
    if outside.any():
        warn(_cut(label.rpartition("/")[0] or label))
    return np.where(outside, moved.clip(0, end), moved)


def _moved_boxes(label: str, _: str, values: Array, maps: Array, pixels: Array, warn: Callable[[str], None]) -> Array:
    """Hugging Face has x, y, width and height in pixels. TFDS has ymin, xmin, ymax and xmax as fractions."""
    pixels, boxes = pixels[::4, None], values.reshape(-1, 4)
    shift, scale, end, crops = np.where(pixels, maps[:, ::4], maps[:, ::4, ::-1])
    if crops.any() or label != "objects/bbox":
        warn(
            f"{label!r} was moved with the image, as x, y, width, height if it counts pixels, and else as "
            "ymin, xmin, ymax, xmax; for another order, set `companions: false` and move it in `map`"
        )
    near, far = (boxes[:, :2] - shift) * scale, (boxes[:, 2:] + np.where(pixels, boxes[:, :2], 0) - shift) * scale
    if ((crops > 0) & ((near < 0) | (far > end))).any():
        warn(_cut(label))
    near, far = near.clip(0, end), far.clip(0, end)
    cropped = np.hstack([near, far - np.where(pixels, near, 0)])
    return np.where(crops[:, :1] > 0, cropped, boxes * np.tile(scale, 2)).reshape(-1)


def _cut(label: str) -> str:
    return f"`crop` cut some boxes of {label!r} at the image's edge; those that lie wholly outside now have no area"
