"""`images` for a batch: the images themselves, and the features that describe them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.edits.columns import column_of, decoded, encoded, spliced, values_of
from tfrebuild.core.edits.images import Picture, TooLarge, Undecodable, edit_image
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.fields import Field, Fields
from tfrebuild.native import arrays

_FACTS = ("height", "width", "channels", "format")


def _value_offsets(column: Column) -> list[int]:
    return list((column.offsets[column.steps[1]] if column.steps else column.offsets).tolist())


def with_images_edited(
    batch: Batch,
    specs: dict[str, ImageEdit],
    fields: Fields,
    on_damage: Callable[[int, str], None],
    check: Callable[[], None],
    warn: Callable[[str], None],
) -> Batch:
    """`on_damage` hears of each row with an image that does not decode, and may raise. So may `check`."""
    known, changed = fields.by_label(), {}
    for name, spec in specs.items():
        if known[name].kind not in ("bytes", None):
            raise DataError(f"images: {name!r} holds {known[name].kind} values, not encoded images.")
        facts = {fact: known[label] for fact in _FACTS if (label := f"{_owner(name, specs, known)}/{fact}") in known}
        column, *beside = decoded(batch, [known[name].id, *(field.id for field in facts.values())])
        values, ends = column.flat("bytes"), _value_offsets(column)
        pictures: list[list[Picture]] = []
        for row in range(len(batch)):
            check()
            stored = values[ends[row] : ends[row + 1]].to_pylist()
            try:
                pictures.append([edit_image(data, spec) for data in stored])
            except TooLarge as error:
                raise RowError(row, f"images.{name}: {error}.\nFilter such records out.") from None
            except Undecodable as error:
                on_damage(row, f"the image in {name!r} does not decode: {error}")
                pictures.append([Picture(b"", 0, 0, 0, "")] * len(stored))
        data = arrays.binary_of(picture.data for own in pictures for picture in own)
        changed[known[name].id] = column_of(data, np.diff(column.offsets), column.typed, column.steps)
        for (fact, field), old in zip(facts.items(), beside, strict=True):
            changed[field.id] = _kept_true(old, [[getattr(picture, fact) for picture in own] for own in pictures])
    added = encoded(changed, len(batch))
    return spliced(batch, tuple(changed), (added.data, added.starts))


def _owner(name: str, specs: dict[str, ImageEdit], known: dict[str, Field]) -> str:
    """What the names of the image's height, width and format start with: `image`, for `image/encoded`."""
    stem = name.removesuffix("/encoded")
    described = any(f"{stem}/{fact}" in known for fact in _FACTS)
    return stem if described or len(specs) > 1 or {"image", "image/encoded"} & known.keys() else "image"


def _kept_true(old: Column, facts: list[list[Any]]) -> Column:
    """A record has one value for each image, or one for all."""
    if old.kind is None:
        return old
    values, ends = values_of(old), _value_offsets(old)
    items = values.tolist() if isinstance(values, np.ndarray) else values.to_pylist()
    for row, own in enumerate(facts):
        for at in range(ends[row], ends[row + 1]) if own else ():
            fact = own[min(at - ends[row], len(own) - 1)]
            if old.kind == "bytes":
                items[at] = _spelt_like(str(fact).encode(), items[at])
            elif not isinstance(fact, str):
                items[at] = fact
    new = arrays.binary_of(items) if old.kind == "bytes" else np.array(items, values.dtype)
    return column_of(new, np.diff(old.offsets), old.typed, old.steps)


def _spelt_like(fact: bytes, old: bytes) -> bytes:
    """`JPEG` and `jpg` stay as they are while they are true."""
    return old if old.lower().replace(b"jpg", b"jpeg") == fact else fact.upper() if old.isupper() else fact
