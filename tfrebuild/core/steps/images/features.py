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
from tfrebuild.core.engine.edits.columns import (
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
from tfrebuild.core.formats.media.image_files import Refused, Undecodable
from tfrebuild.core.records.carrying import packed, unpacked
from tfrebuild.core.records.columns import Column
from tfrebuild.core.records.fields import Fields
from tfrebuild.core.records.stats import FeatureId
from tfrebuild.core.steps.images.companions import Companions, is_layer, is_mask, is_photo
from tfrebuild.core.steps.images.coordinates import LEAVE, Mover
from tfrebuild.core.steps.images.editing import Frame, Original, Picture
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

_OF_POINTS = ("visibility", "num")
_SAY_VIEW = "Set `orientation` to `stored` or `upright`, or set `companions: false`."


def with_images_edited(
    batch: Batch,
    specs: dict[str, ImageEdit],
    fields: Fields,
    layouts: dict[str, str],
    origins: dict[str, str],
    unseen: frozenset[str],
    on_damage: Callable[[int, str], None],
    check: Callable[[], None],
    warn: Callable[[str], None],
) -> Batch:
    """`on_damage` hears of each row with an image that does not decode, and may raise. So may `check`.

    `layouts` are those of the boxes that have a known one, and `unseen` the features that are dropped unread.
    `origins` has the input's name for each feature that has got another. `warn` may hear the same sentence many times.
    """
    known = fields.by_label()
    for name in specs:
        if known[name].kind not in ("bytes", None):
            raise DataError(f"images: {name!r} holds {known[name].kind} values, not encoded images.")
    found = Companions.find(specs, known, layouts, origins)
    for name in layouts:
        if name in known and known[name].kind == "bytes":
            raise DataError(f"images: {name!r} holds text or bytes, not boxes.\nMake numbers of it in `derive`.")
    points = [
        label[:-1] + name for label, role in found.coordinates.items() if role == "point x" for name in _OF_POINTS
    ]
    facts = (label for image_facts in found.facts.values() for label in image_facts.values())
    labels = list(dict.fromkeys([*found.images, *facts, *found.bare.values(), *found.coordinates, *found.layers]))
    labels += [label for label in (*points, *found.notes) if label in known and label not in labels]
    stored = zip(labels, decoded(batch, [known[label].id for label in labels]), strict=True)
    columns = {label: unpacked(column, known[label].carried) for label, column in stored}
    editor = _Editor(specs, found, columns, len(batch), unseen, warn)
    for row in range(len(batch)):
        check()
        editor.edit(row, on_damage)
    changed = editor.changed(layouts)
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
        rows = np.flatnonzero(numbers.ravel() == number)
        written = dict(compress(columns.items(), pattern))
        added = encoded(written, len(batch))
        parts.append(spliced(batch.select(rows), tuple(written), added.select(rows)))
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
        unseen: frozenset[str],
        warn: Callable[[str], None],
    ) -> None:
        self._specs = specs
        self._found = found
        self._columns = columns
        self._unseen = unseen
        self._warn = warn
        self._leads = found.photo in specs and specs[found.photo].companions is not False
        self._followers = [label for label in found.masks if self._leads and label not in specs]
        self._stored = {label: (columns[label].flat("bytes"), value_offsets(columns[label])) for label in found.images}
        self._pictures: dict[str, list[Picture]] = {label: [] for label in (*specs, *self._followers)}
        self._frames = np.zeros((rows, len(Frame._fields)), np.int64)  # of the photo, where it moves
        self._sizes_differ = np.zeros(rows, bool)  # of the images that the record's coordinates may describe
        self._size_is_other = np.zeros(rows, bool)  # than the record says, so its pixels may be of another copy
        self._view_is_unknown = np.zeros(rows, bool)
        self._bare_is_true = np.zeros(rows, bool)
        self._has_coordinates = np.zeros(rows, bool)
        for label in found.coordinates:
            self._has_coordinates |= np.diff(value_offsets(columns[label])) > 0
        self._said, self._bare = (
            np.column_stack([_first_numbers(columns.get(names.get(side, "")), rows) for side in ("width", "height")])
            for names in (found.bare | found.facts.get(found.photo or "", {}), found.bare)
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
            label = self._found.photo or label
            turns = self._turns(row, originals)
            for label, spec in self._specs.items():
                own_turns = turns or label not in (self._found.photo, *self._found.masks)
                made[label] = [self._edited(label, each, spec, own_turns) for each in originals[label]]
            label = self._found.photo if self._found.photo in self._specs else label
            frames = self._lead(row, originals, made)
            for follower in self._followers:
                if originals[follower] and (followed := self._followed(follower, originals[follower], frames, turns)):
                    made[follower] = followed
            self._require_no_layer(row, frames, {name: stored[name] for name in stored if not originals[name]})
            for label in self._specs:
                self._require_in_line(label, originals, made, turns)
        except Refused as error:
            raise RowError(row, f"images.{label}: {error}") from None
        except Undecodable as error:
            on_damage(row, f"the image in {label!r} does not decode: {error}")
        for label, pictures in made.items():
            self._pictures[label] += pictures

    def _edited(self, label: str, original: Original, spec: ImageEdit, turns: bool) -> Picture:
        """Between two classes there is no third, so a picture of classes is never interpolated unasked."""
        is_asked = spec.filter or spec.mode or spec.format in ("jpeg", "webp") or spec.pixels
        may_be_mask = is_layer(label) or not (is_photo(label) or label == self._found.photo)
        has_classes = is_mask(label) or (not is_asked and original.shows_classes(may_be_mask))
        if has_classes and not spec.filter:
            spec = spec.model_copy(update={"filter": "nearest"})
        return original.edited(spec, turns, has_classes, partial(self._warn_of, label))

    def _warn_of(self, label: str | None, message: str) -> None:
        self._warn(f"images.{label}: {message}")

    def _turns(self, row: int, originals: dict[str, list[Original]]) -> bool:
        """TensorFlow ignores an orientation and `datasets` applies it, so annotations may be of either view."""
        found = self._found
        photos = originals.get(found.photo or "", [])
        masks = [mask for label in found.masks for mask in originals[label]]
        if not self._leads:
            return found.photo in self._specs or not photos
        photo = next((each for each in photos if each.orientation != 1 or each.was_turned), None)
        if photo is None:
            return True
        is_alike = all((mask.orientation, mask.was_turned) == (photo.orientation, photo.was_turned) for mask in masks)
        if is_alike and not self._has_coordinates[row]:
            return True
        view = self._specs[found.photo or ""].orientation
        sizes = {mask.size for mask in masks} if not is_alike else {tuple(self._said[row])}
        if not view and photo.upright != photo.stored:
            if sizes == {photo.upright}:
                view = "upright"
            elif sizes == {photo.stored}:
                view = "stored"
            else:
                view = None
        if photo.was_turned and view != "upright":
            raise Refused(
                "a TIFF is turned by its orientation as it is read, and its masks or boxes may be of the stored pixels."
                "\nSet `orientation: upright` if they are not, or set `companions: false`."
            )
        # Without a turn the photo keeps its tag, so each reader sees what it saw before.
        self._view_is_unknown[row] = view is None and photo.orientation > 4
        return view == "upright"

    def _lead(self, row: int, originals: dict[str, list[Original]], made: dict[str, list[Picture]]) -> list[Frame]:
        """The frames that companions follow: one for each of the photo's images."""
        label = self._found.photo
        if label is None:
            leading = [name for name, spec in self._specs.items() if spec.companions is not False]
            frames = [picture.frame for name in leading for picture in made[name]]
        elif self._leads and made[label]:
            frames = [picture.frame for picture in made[label]]
            photo = originals[label][0]
            self._bare_is_true[row] = tuple(self._bare[row]) in (photo.stored, photo.upright)
            said = tuple(self._said[row])
            self._size_is_other[row] = all(said) and said not in (photo.stored, photo.upright)
        else:
            return []
        if moving := [frame for frame in frames if frame.moves]:
            self._frames[row] = max(moving, key=lambda frame: frame.crops)
            self._sizes_differ[row] = label is None or len(set(frames)) > 1
        return frames

    def _followed(self, label: str, masks: list[Original], frames: list[Frame], turns: bool) -> list[Picture]:
        """Empty if the masks stay as they are."""
        is_turned = turns and any(mask.orientation != 1 for mask in masks)
        if not frames or not (is_turned or any(frame.moves for frame in frames)):
            return []
        frames = frames[:1] * len(masks) if len(set(frames)) == 1 else frames
        if [mask.upright if turns else mask.size for mask in masks] != [frame.old for frame in frames]:
            if label in self._unseen:
                return []
            raise Refused(f"the mask {label!r} does not have the size of its image.\nList it under `images`, {LEAVE}.")
        warn = partial(self._warn_of, self._found.photo)
        return [mask.edited(_following(frame), turns, True, warn) for mask, frame in zip(masks, frames, strict=True)]

    def _require_no_layer(self, row: int, frames: list[Frame], undecoded: dict[str, list[bytes]]) -> None:
        """A mask or a depth map that is stored as an array has a number, or more, for each of the photo's pixels."""
        sizes = {label: sum(map(len, values)) for label, values in undecoded.items() if not is_photo(label)}
        for label in self._found.layers:
            column = self._columns[label]
            first, end = value_offsets(column)[row : row + 2].tolist()
            is_packed = column.kind == "bytes"
            sizes[label] = sum(map(len, column.flat("bytes")[first:end].to_pylist())) if is_packed else end - first
        for frame in (frame for frame in frames if frame.moves):
            for label, size in sizes.items():
                if size >= frame.old_width * frame.old_height and is_layer(label) and label not in self._unseen:
                    raise Refused(f"{label!r} seems to hold a value for each pixel.\nResize it in `map`, {LEAVE}.")

    def _require_in_line(
        self, label: str, originals: dict[str, list[Original]], made: dict[str, list[Picture]], turns: bool
    ) -> None:
        """Images of one size may well lie on top of each other."""
        if not made[label] or self._specs[label].companions is False:
            return
        size = originals[label][0].size
        frame = made[label][0].frame
        is_turned = turns and originals[label][0].orientation != 1
        for other, images in originals.items():
            if not images or images[0].size != size or other in self._unseen:
                continue
            theirs = made[other][0].frame if other in made else Frame()
            if other in self._specs:  # The config gives each its size, but a mask must still show the same part.
                if label == self._found.photo and other in self._found.masks and theirs[:6] != frame[:6]:
                    raise Refused(f"{other!r} is cropped otherwise.\nCrop both alike, or set `companions: false`.")
            elif (frame.moves or is_turned) and theirs != frame:
                raise Refused(f"{other!r} has the same size, and would no longer line up.\nList it too, {LEAVE}.")

    def changed(self, layouts: dict[str, str]) -> dict[str, Column]:
        found = self._found
        columns = self._columns
        changed = {}
        for label, pictures in self._pictures.items():
            images = columns[label]
            data = arrays.binary_of(picture.data for picture in pictures)
            changed[label] = column_of(data, np.diff(images.offsets), images.typed, images.steps)
            for fact, name in found.facts[label].items():
                changed[name] = _kept_true(columns[name], fact, pictures, images, np.ones(len(self._frames), bool))
            for fact, name in found.bare.items() if label == found.photo else ():
                changed[name] = _kept_true(columns[name], fact, pictures, images, self._bare_is_true)
        try:
            return changed | self._moved_coordinates(layouts)
        except RowError as error:
            raise RowError(error.row, f"images.{found.photo or min(self._specs)}: {error.message}") from None

    def _moved_coordinates(self, layouts: dict[str, str]) -> dict[str, Column]:
        roles = self._found.coordinates | dict.fromkeys(self._found.notes, "note")
        mover = Mover(self._columns, roles, self._frames)
        mover.refuse(
            self._sizes_differ, "may describe any of the record's images, which do not move alike", self._unseen
        )
        other_size = "counts pixels, and the record's width and height are not those of its photo"
        mover.refuse(self._size_is_other, other_size, self._unseen, only_pixels=True)
        if (is_unclear := self._view_is_unknown & mover.depend_on_axes()).any():
            problem = "the photo has an EXIF orientation, and its coordinates may be of either view"
            raise RowError(int(is_unclear.argmax()), f"{problem}.\n{_SAY_VIEW}")
        return mover.moved(layouts, self._unseen)


def _following(frame: Frame) -> ImageEdit:
    return ImageEdit(resize=frame.new[::-1], crop="center" if frame.crops else None, filter="nearest")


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
    rows = records_of_values(old)
    ends = value_offsets(images)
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
