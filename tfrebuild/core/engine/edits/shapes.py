"""A feature holds an array flat, so its shape must follow what a function made of it."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.results import is_several
from tfrebuild.core.errors import DataError, listed
from tfrebuild.core.records.column_types import Sizes


def shapes_of(values: Iterable[Any], before: Sizes) -> set[Sizes]:
    """Of the arrays and lists that have items. Their number counts only if it was fixed `before`."""
    shapes = {_shape(value) for value in values if value is not None}
    return {(shape[0] if before[0] else None, *shape[1:]) for shape in shapes if shape and shape[0]}


def _shape(value: Any) -> Sizes:
    if not isinstance(value, list | tuple):
        return tuple(getattr(value, "shape", ()))
    if not (value and is_several(value[0])):
        return (len(value),)
    first, *others = set(map(_shape, value))
    return len(value), *((None,) if others else first)


def one_shape(where: str, name: str, shapes: Collection[Sizes]) -> Sizes:
    """Only the number of items may vary."""
    (first, *inner), *others = shapes
    if None in inner or any(list(other[1:]) != inner for other in others):
        shown = sorted({str([size or "n" for size in shape]).replace("'", "") for shape in shapes})
        raise DataError(
            f"{where} gave {name!r} the shapes {listed(shown, 3)}, and only the first axis of a feature may vary.\n"
            "Return lists of lists under a new name, or flatten them."
        )
    return None if others else first, *inner


def require_shape(where: str, name: str, shapes: Iterable[Sizes], said: Sizes) -> None:
    """A flat result may be divided by the shape that is `said`. One with other sizes would be scrambled."""
    for shape in shapes:
        if shape[1:] != said[1:] and (len(shape) == len(said) or not _only_divides(shape[1:], said[1:])):
            raise DataError(
                f"{where} gave {name!r} items of the shape {list(shape[1:])}, and its `shape` has {list(said[1:])}.\n"
                "Return them under a new name, and declare that one's `shape`."
            )


def _only_divides(one: Sizes, other: Sizes) -> bool:
    """Whether the axes of one are those of the other, with some joined."""
    if None in (*one, *other):
        return not (one and other)
    first, second = (set(np.cumprod([1, *reversed(sizes)]).tolist()) for sizes in (one, other))
    return first <= second or second <= first
