"""What stands in a tensor for a value that a record lacks. It must not pass for a real one, as 0 would."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from tfrebuild.core.errors import ConfigError, nearest
from tfrebuild.core.records.fields import Field

Fill: TypeAlias = float | Mapping[str, float | str | bytes] | None
_NO_CLASS = -1
# Losses pass over this label. Where `labels` hold it already, it pads them too, even if no manifest says so.
IGNORED_LABEL = -100
SEQUENCE_LENGTHS = ("seq_lengths", "json/seq_lengths")  # of the records in a pack, which give `position_ids`


def fixed_shape(field: Field) -> tuple[int, ...] | None:
    """The shape of the value in every record that has one, or None if it varies. A scalar has the shape ()."""
    if field.sequence:
        return None
    if field.dtype:
        is_known = bool(field.tensor) or field.shape is not None
        sizes = field.inner_sizes if is_known and not field.is_list else (None,)
    elif not field.is_list:
        sizes = ()
    elif field.shape:
        sizes = field.shape
    else:
        sizes = (field.length[0],) if field.length and field.length[0] == field.length[1] > 0 else (None,)
    return None if None in sizes else tuple(size or 0 for size in sizes)


def require_usable(fill: Fill, names: list[str], where: str = "fill") -> None:
    if isinstance(fill, Mapping):
        for name in fill:
            if name not in names:
                raise ConfigError(f"{where}: no feature {name!r} is loaded.\n{nearest(str(name), names, 'features')}")
    elif fill is not None and not isinstance(fill, Real):
        raise ConfigError(f"{where} takes a number, or a dict of a value for each feature.")


def given_for(name: str, fill: Fill) -> Any:
    return fill.get(name) if isinstance(fill, Mapping) else fill


def number_for(name: str, given: Any, dtype: np.dtype[Any], is_class: bool, where: str = "fill") -> float | None:
    """None means that no number is safe, so that a record without a value is an error."""
    if given is None:
        if dtype.kind == "f":
            return math.nan
        return _NO_CLASS if is_class and dtype.kind == "i" else None
    is_number = isinstance(given, Real)
    if is_number and dtype.kind == "f":
        return float(given)
    if is_number and float(given).is_integer():
        whole = int(given)
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if least <= whole <= most:
            return bool(whole) if dtype.kind == "b" else whole
    raise ConfigError(f"{where}: {name!r} holds {dtype}, which {given!r} is not.\nGive it a value of its own type.")


def text_for(name: str, fill: Fill, where: str = "fill") -> str | bytes:
    """One number for all features does not apply to strings."""
    given = fill.get(name, "") if isinstance(fill, Mapping) else ""
    if not isinstance(given, str | bytes):
        raise ConfigError(f"{where}: {name!r} holds strings, which {given!r} is not.\nGive it a value of its own type.")
    return given


def no_media(name: str) -> str:
    return (
        f"a record lacks {name!r}, and zeros in its place would pass for a black image or for silence.\n"
        f"Accept that with fill={{{name!r}: 0}}, or leave it out with filter= or features=."
    )


def no_fill(name: str) -> str:
    """The error for a record that lacks an integer."""
    return (
        f"a record lacks {name!r}, and any integer in its place could pass for a real one.\n"
        f"Choose one, as in fill={{{name!r}: -1}}, or leave it out with filter= or features=."
    )
