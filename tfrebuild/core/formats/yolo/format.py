"""YOLO's labels: a text file for each image, with a line for each object."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrebuild.core import limits
from tfrebuild.core.errors import DataError
from tfrebuild.core.formats.detection.base import MASK, DetectionFormat, Survey, annotation_files
from tfrebuild.core.formats.detection.listing import Images, Listed
from tfrebuild.core.formats.detection.masks import require_pycocotools
from tfrebuild.core.formats.detection.objects import Objects
from tfrebuild.core.formats.raw.whole_files import read_files
from tfrebuild.core.text import text_of
from tfrebuild.storage.local import Storage

_FILES_SAMPLED = 200
_FEW_VALUES = 24  # fewer could lie in a box by chance
_SLACK = 0.02  # of the image
_NO_BOX = (np.nan,) * 4


class Line(NamedTuple):
    number: int
    class_name: str  # as it is written
    values: list[float]  # empty if one is no number


def lines_of(data: bytes | None) -> Iterator[Line]:
    """A comma is a decimal mark, as some tools write it where the system does."""
    for number, line in enumerate(text_of(data or b"", "replace").replace(",", ".").splitlines(), 1):
        if words := line.split():
            try:
                yield Line(number, words[0], list(map(float, words[1:])))
            except ValueError:
                yield Line(number, words[0], [])


def _is_polygon(values: list[float], point_values: int) -> bool:
    return not point_values and len(values) >= 6 and len(values) % 2 == 0


def _box(values: list[float], point_values: int) -> tuple[float, ...]:
    """A box is its centre and its size, which key points or a confidence may follow."""
    if _is_polygon(values, point_values):
        xs = values[0::2]
        ys = values[1::2]
        return (min(xs), min(ys), max(xs), max(ys)) if np.isfinite(sum(values)) else _NO_BOX
    if len(values) - point_values not in (4, 5):
        return _NO_BOX
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _shape_of_poses(lines: list[list[float]]) -> tuple[int, int] | None:
    """The `kpt_shape` of lines that would otherwise pass for polygons, if they all are a box with points inside.

    A small polygon fits that too. But its second corner, which stands where a box has its size, lies inside as well.
    """
    if len(set(map(len, lines))) != 1 or not _is_polygon(lines[0], 0):
        return None
    values = np.array(lines)
    centres = values[:, None, :2]
    sizes = values[:, None, 2:4]
    rest = values[:, 4:]

    def are_inside(points: Any) -> Any:
        return (np.abs(points - centres) <= sizes / 2 + _SLACK).all(axis=2)

    is_in_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.5 + _SLACK).all()
    if not is_in_image or rest.size < _FEW_VALUES or are_inside(sizes).mean() > 0.9:
        return None
    for width in (width for width in (3, 2) if rest.shape[1] % width == 0):
        points = rest.reshape(len(lines), -1, width)
        is_placed = are_inside(points[..., :2]) | (points[..., :2] == 0).all(axis=2)
        if is_placed.mean() > 0.95 and np.isin(points[..., 2:], (0, 1, 2)).all():
            return points.shape[1], width
    return None


def _label(class_name: str, labels: dict[int | str, int]) -> int:
    try:
        number = float(class_name)
    except ValueError:
        return -1
    if not (number.is_integer() and 0 <= number < limits.CLASS_NAMES):
        return -1
    return labels.get(int(number), -1) if labels else int(number) + 1


class Yolo(DetectionFormat):
    name = "yolo"
    title = "YOLO"

    def survey(self, storage: Storage, entries: Sequence[Listed], with_masks: bool) -> list[Survey]:
        """Only the job's tasks read all the files. A sample of them shows what else their lines hold."""
        if len(points := sorted({entry.description[0] for entry in entries})) > 1:
            raise DataError(
                f"the inputs differ in `kpt_shape`: some have {points[0]} keypoints, and others {points[-1]}.\n"
                "Rebuild them one by one."
            )
        if with_masks:
            require_pycocotools()
        surveys = []
        for entry in entries:
            survey = Survey(entry.samples, entry.classes, counts_from_zero=True, keypoints=entry.description)
            paths = [each.annotation.path for each in entry.samples if each.annotation and each.annotation.size]
            point_values = survey.keypoints[0] * survey.keypoints[1]
            files = read_files(storage, paths[:: max(1, len(paths) // _FILES_SAMPLED)])
            lines = [line.values for data in files for line in lines_of(data)]
            if not point_values and (shape := _shape_of_poses(lines)):
                raise DataError(
                    f"{paths[0]}: the lines of these labels look like a box and {shape[0]} key points.\n"
                    f"Put `kpt_shape: {list(shape)}` in data.yaml."
                )
            for values in lines:
                survey.has_masks |= _is_polygon(values, point_values)
                survey.without_masks += with_masks and not _is_polygon(values, point_values)
                if len(values) - point_values == 5:
                    survey.unread.add("confidence")
            surveys.append(survey)
        return surveys

    def objects(self, storage: Storage, images: Images, rows: Any) -> Objects:
        by_image = [list(lines_of(data)) for data in annotation_files(storage, rows)]
        lines = [line for each in by_image for line in each]
        points, width = images.keypoints
        objects = Objects(
            np.array(list(map(len, by_image)), np.int64),
            np.array([_box(line.values, points * width) for line in lines], np.float64).reshape(-1, 4),
            np.array([_label(line.class_name, images.labels) for line in lines], np.int64),
            in_pixels=False,
            classes=[line.class_name for line in lines],
            ids=[line.number for line in lines],
            noun="line",
        )
        if points:
            objects.keypoints = _keypoints(lines, points, width)
        if MASK in images.schema.names:
            objects.outlines = [[line.values] if _is_polygon(line.values, points * width) else None for line in lines]
        return objects


def _keypoints(lines: list[Line], points: int, width: int) -> Any:
    """Where the labels give no visibility, a point is visible unless it lies at (0, 0)."""
    found = np.zeros((len(lines), points, 3))
    for row, line in enumerate(lines):
        if width and len(line.values) >= 4 + points * width:
            found[row, :, :width] = np.nan_to_num(line.values[4 : 4 + points * width]).reshape(points, width)
    if width == 2:
        found[..., 2] = 2 * (found[..., :2] > 0).any(axis=2)
    return found


FORMAT = Yolo()
