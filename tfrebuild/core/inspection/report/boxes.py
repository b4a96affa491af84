"""The boxes of a detection record, as the Object Detection API or TFDS stores them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.errors import shortened
from tfrebuild.core.inspection.report.phrases import printable
from tfrebuild.core.inspection.report.samples import Items, has_steps
from tfrebuild.core.records.class_names import Names, name_of

_MOST = 50
_EDGES = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Box:
    """In per cent of the image."""

    left: float
    top: float
    width: float
    height: float
    label: str


def boxes_of(features: dict[str, Any], size: tuple[int, int], names: dict[str, Names]) -> list[Box]:
    edges = _edges(features)
    if edges is None:
        return []
    edges = edges.astype(np.float64)
    if np.nanmax(edges, initial=0) > 1.5:  # pixels
        edges /= np.tile(size, 2)
    labels = next(
        (
            [_text(label, names.get(name, ())) for label in values[:_MOST]]
            for suffix in ("class/text", "class/label", "objects/label")
            for name, values in features.items()
            if name.endswith(suffix)
            and isinstance(values, Items | np.ndarray)
            and len(values) == len(edges)
            and not has_steps(values)
        ),
        [""] * _MOST,
    )
    return [
        Box(round(left, 1), round(top, 1), round(right - left, 1), round(bottom - top, 1), label)
        for (left, top, right, bottom), label in zip((100 * edges[:_MOST].clip(0, 1)).tolist(), labels, strict=False)
        if right >= left and bottom >= top
    ]


def _edges(features: dict[str, Any]) -> Any:
    """A row for each box, in the order of _EDGES."""
    numbers = {name: values for name, values in features.items() if isinstance(values, np.ndarray)}
    for name, values in numbers.items():
        if name.endswith("xmin"):
            lists = [numbers.get(name.removesuffix("xmin") + edge, ()) for edge in _EDGES]
            if all(len(each) == len(values) for each in lists):
                return np.column_stack(lists)
        elif name.endswith("/bbox") and not len(values) % 4 and not (values > 1.5).any():
            return values.reshape(-1, 4)[:, [1, 0, 3, 2]]  # in pixels the order would be anyone's guess
    return None


def _text(label: Any, names: Names) -> str:
    text = label.decode(errors="replace") if isinstance(label, bytes) else name_of(label.item(), names) or str(label)
    return shortened(printable(text), 16)
