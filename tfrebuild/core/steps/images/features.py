"""`images` for a batch: the images themselves, and the features that describe them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.config.images import ImageEdit
from tfrebuild.core.edits.columns import (
    column_of,
    decoded,
    encoded,
    records_of_values,
    spliced,
    value_offsets,
    values_of,
)
from tfrebuild.core.errors import DataError, RowError
from tfrebuild.core.formats.batch import Batch
from tfrebuild.core.formats.image_files import Refused, Size, Undecodable
from tfrebuild.core.schema.carrying import packed, unpacked
from tfrebuild.core.schema.columns import Column
from tfrebuild.core.schema.fields import Fields
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.core.steps.images.companions import Companions, is_mask
from tfrebuild.core.steps.images.coordinates import moved_coordinates
from tfrebuild.core.steps.images.editing import Frame, Original, Picture
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array


def with_images_edited(
    batch: Batch,
    specs: dict[str, ImageEdit],
    fields: Fields,
    on_damage: Callable[[int, str], None],
    check: Callable[[], None],
    warn: Callable[[str], None],
) -> Batch:
    """`on_damage` hears of each row with an image that does not decode, and may raise. So may `check`.

    `warn` may hear the same sentence many times.
    """
    known = fields.by_label()
    for name in specs:
        if known[name].kind not in ("bytes", None):
            raise DataError(f"images: {name!r} holds {known[name].kind} values, not encoded images.")
    found = Companions.find(specs, known)
    facts = (label for own in found.facts.values() for label in own.values())
    labels = list(dict.fromkeys([*found.images, *facts, *found.bare, *found.coordinates]))
    stored = zip(labels, decoded(batch, [known[label].id for label in labels]), strict=True)
    columns = {label: unpacked(column, known[label].carried) for label, column in stored}
    editor = _Editor(specs, found, columns, len(batch), warn)
    for row in range(len(batch)):
        check()
        editor.edit(row, on_damage)
    changed = editor.changed()
    always = {*specs, *(label for name in specs for label in found.facts[name].values())}
    rows = [
        np.ones(len(batch), bool) if label in always else _rows_that_differ(columns[label], column)
        for label, column in changed.items()
    ]
    written = {known[label].id: packed(column, known[label].carried) for label, column in changed.items()}
    return _spliced_where(batch, written, np.column_stack(rows))


def _rows_that_differ(old: Column, new: Column) -> Array:
    differs = np.zeros(len(value_offsets(old)) - 1, bool)
    if old.kind == "bytes":
        differs[records_of_values(old)[arrays.to_numpy(pc.not_equal(values_of(old), values_of(new)))]] = True
    elif old.kind:
        differs[records_of_values(old)[(values_of(old) != values_of(new)) & ~np.isnan(values_of(old))]] = True
    return differs


def _spliced_where(batch: Batch, columns: dict[FeatureId, Column], wanted: Array) -> Batch:
    """A feature that is written moves to the end of its record, so each is written only in the rows that want it."""
    patterns, numbers = np.unique(wanted, axis=0, return_inverse=True)
    parts = []
    for number, pattern in enumerate(patterns):
        rows, own = np.flatnonzero(numbers.ravel() == number), dict(compress(columns.items(), pattern))
        added = encoded(own, len(batch))
        parts.append(spliced(batch.select(rows), tuple(own), added.select(rows)))
    if len(parts) < 2:
        return parts[0] if parts else batch
    whole = Batch.joined(parts).select(np.argsort(np.argsort(numbers.ravel(), kind="stable")))
    exact = {name: leaf for name, leaf in batch.exact.items() if all(name in part.exact for part in parts)}
    return replace(whole, offsets=batch.offsets, first_record=batch.first_record, stored=batch.stored, exact=exact)


class _Editor:
    """Every choice depends on one record alone, so that batches of any size give the same result."""

    def __init__(
        self,
        specs: dict[str, ImageEdit],
        found: Companions,
        columns: dict[str, Column],
        rows: int,
        warn: Callable[[str], None],
    ) -> None:
        self._found, self._columns, self._warn = found, columns, warn
        self._specs = {
            label: spec.model_copy(update={"filter": "nearest"}) if is_mask(label) and not spec.filter else spec
            for label, spec in specs.items()
        }
        self._leads = found.photo in specs and specs[found.photo].companions is not False
        self._followers = [label for label in found.masks if self._leads and label not in specs]
        self._stored = {label: (columns[label].flat("bytes"), value_offsets(columns[label])) for label in found.images}
        self._pictures: dict[str, list[Picture]] = {label: [] for label in (*specs, *self._followers)}
        self._frames = np.zeros((rows, len(Frame._fields)), np.int64)  # of the photo, where it moves
        self._bare_is_true = np.zeros(rows, bool)
        self._has_coordinates = np.zeros(rows, bool)
        for label in found.coordinates:
            self._has_coordinates |= np.diff(value_offsets(columns[label])) > 0
        self._said, self._bare = (
            np.column_stack([_first_numbers(columns.get(own.get(side, "")), rows) for side in ("width", "height")])
            for own in (found.bare | found.facts.get(found.photo or "", {}), found.bare)
        )

    def edit(self, row: int, on_damage: Callable[[int, str], None]) -> None:
        stored = {label: data[ends[row] : ends[row + 1]].to_pylist() for label, (data, ends) in self._stored.items()}
        made = {label: [Picture(data) for data in stored[label]] for label in self._pictures}
        originals: dict[str, list[Original]] = {label: [] for label in stored}
        label = ""
        try:
            for label, values in stored.items():
                with suppress(*() if label in self._specs else (Undecodable, Refused)):
                    originals[label] = list(map(Original, values))
            turns = self._turns(row, originals)
            for label, spec in self._specs.items():
                own_turns = turns or label not in (self._found.photo, *self._found.masks)
                warn = partial(self._warn_of, label)
                made[label] = [each.edited(spec, own_turns, is_mask(label), warn) for each in originals[label]]
            frame = self._lead(row, originals, made)
            for label in self._followers:
                if stored[label] and (followed := self._followed(label, originals[label], frame, turns)):
                    made[label] = followed
            self._warn_of_parted(originals, made)
        except Refused as error:
            raise RowError(row, f"images.{label}: {error}") from None
        except Undecodable as error:
            on_damage(row, f"the image in {label!r} does not decode: {error}")
        for label, pictures in made.items():
            self._pictures[label] += pictures

    def _warn_of(self, label: str | None, message: str) -> None:
        self._warn(f"images.{label}: {message}" if label in self._specs else f"images: {message}")

    def _turns(self, row: int, originals: dict[str, list[Original]]) -> bool:
        """TensorFlow ignores an orientation and `datasets` applies it, so annotations may be of either view."""
        found = self._found
        photos = originals.get(found.photo or "", [])
        masks = [mask for label in found.masks for mask in originals[label]]
        if not self._leads:
            return found.photo in self._specs or not photos
        annotated = self._has_coordinates[row]
        if any(each.was_turned for each in photos) and (annotated or not all(mask.was_turned for mask in masks)):
            self._warn_of(found.photo, "TIFFs with masks or boxes were turned upright; check that those still fit")
        photo = next((each for each in photos if each.orientation != 1), None)
        if photo is None or not (annotated or any(mask.orientation != photo.orientation for mask in masks)):
            return True
        sizes = [mask.size for mask in masks] or [tuple(self._said[row])]
        if photo.upright != photo.size and all(size == photo.upright for size in sizes):
            return True
        self._warn_of(
            found.photo,
            "images with masks or boxes were not turned by their EXIF orientation, and keep that tag; "
            "sizes and boxes are taken to describe the stored pixels",
        )
        return False

    def _lead(self, row: int, originals: dict[str, list[Original]], made: dict[str, list[Picture]]) -> Frame:
        """The frame that the photo's companions follow."""
        label = self._found.photo
        if label is None:
            frames = [picture.frame for own in made.values() for picture in own if picture.frame.moves]
            self._frames[row] = frames[0] if frames else 0  # Coordinates are then only warned of.
            return Frame()
        if not self._leads or not made[label]:
            return Frame()
        frame, photo = made[label][0].frame, originals[label][0]
        self._bare_is_true[row] = tuple(self._bare[row]) in (photo.size, photo.upright)
        if frame.moves and self._bare[row].all() and not self._bare_is_true[row]:
            self._warn_of(label, "'width' and 'height' were left as they are where they were not the image's own")
        if any(picture.frame != frame for picture in made[label]):
            if self._has_coordinates[row] or self._followers:
                self._warn_of(label, "masks and boxes were left as they are where a record's images differ in size")
            return Frame()
        self._frames[row] = frame if frame.moves else 0
        return frame

    def _followed(self, label: str, masks: list[Original], frame: Frame, turns: bool) -> list[Picture]:
        """Empty if the masks stay as they are."""
        photo = self._found.photo
        sizes: set[Size] = {mask.upright if turns else mask.size for mask in masks}
        if not frame.width or not (frame.moves or (turns and any(mask.orientation != 1 for mask in masks))):
            return []
        if sizes != {frame.old}:
            self._warn_of(photo, f"{label!r} was left as it is where it is no image of the same size")
            return []
        spec = ImageEdit(resize=frame.new[::-1], crop="center" if frame.crops else None, filter="nearest")
        return [mask.edited(spec, turns, True, partial(self._warn_of, photo)) for mask in masks]

    def _warn_of_parted(self, originals: dict[str, list[Original]], made: dict[str, list[Picture]]) -> None:
        """Images of one size may well lie on top of each other."""
        places = {}
        for label, own in originals.items():
            if own:
                frame = made[label][0].frame if label in made else Frame()
                places[label] = own[0].size, frame if frame.width else Frame.of(own[0].size, ImageEdit())
        for label, spec in self._specs.items():
            for other, (size, frame) in places.items() if label in places and spec.companions is not False else ():
                if (
                    size == places[label][0]
                    and frame != places[label][1]
                    and (other not in self._specs or label < other)
                ):
                    self._warn_of(label, f"{other!r} had the same size, and no longer lines up with it")

    def changed(self) -> dict[str, Column]:
        found, columns = self._found, self._columns
        changed = {}
        for label, pictures in self._pictures.items():
            images = columns[label]
            data = arrays.binary_of(picture.data for picture in pictures)
            changed[label] = column_of(data, np.diff(images.offsets), images.typed, images.steps)
            for fact, name in found.facts[label].items():
                changed[name] = _kept_true(columns[name], fact, pictures, images, np.ones(len(self._frames), bool))
            for fact in found.bare if label == found.photo else ():
                changed[fact] = _kept_true(columns[fact], fact, pictures, images, self._bare_is_true)
        coordinates = {label: columns[label] for label in found.coordinates}
        warn = partial(self._warn_of, found.photo)
        return changed | moved_coordinates(coordinates, found.coordinates, self._frames, warn)


def _first_numbers(column: Column | None, rows: int) -> Array:
    """It gives 0 for a record that has none."""
    if column is None or column.kind not in ("int64", "float"):
        return np.zeros(rows)
    ends = value_offsets(column)
    return np.where(np.diff(ends) > 0, np.append(values_of(column), 0)[ends[:-1]], 0)


def _kept_true(old: Column, fact: str, pictures: list[Picture], images: Column, wanted: Array) -> Column:
    """A record has one value for each image, or one for all."""
    if old.kind is None or not pictures or (fact == "format" and old.kind != "bytes"):
        return old
    rows, ends = records_of_values(old), value_offsets(images)
    which = np.minimum(ends[rows] + np.arange(len(rows)) - value_offsets(old)[rows], ends[rows + 1] - 1)
    is_edited = np.array([bool(picture.format) for picture in pictures])
    applies = wanted[rows] & (ends[rows + 1] > ends[rows]) & is_edited[which]
    facts = np.array([getattr(each.frame if fact in Frame._fields else each, fact) for each in pictures])[which]
    values = values_of(old)
    if old.kind == "bytes":
        spelt = _spelt_like(arrays.binary_of(facts.astype("S").tolist()).view(pa.string()), values.view(pa.string()))
        new = pc.if_else(arrays.to_arrow(applies), spelt.view(pa.binary()), values)
    else:
        new = np.where(applies, facts, values).astype(values.dtype)
    return column_of(new, np.diff(old.offsets), old.typed, old.steps, keeps_float64=True)


def _spelt_like(facts: Any, old: Any) -> Any:
    """`JPEG` and `jpg` stay as they are while they are true."""
    is_true = pc.equal(pc.replace_substring(pc.ascii_lower(old), "jpg", "jpeg"), facts)
    return pc.if_else(is_true, old, pc.if_else(pc.ascii_is_upper(old), pc.ascii_upper(facts), facts))
