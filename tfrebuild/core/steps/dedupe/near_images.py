"""Near-duplicate images: those whose perceptual hashes differ in few bits.

The bits are dealt into two more blocks than may differ, so two such hashes agree in at least two whole blocks. An image
has a key for each pair of blocks, and is compared with the others that have that key. No pair is missed.
"""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any

import numpy as np

from tfrebuild.core.engine.edits.stats import MATCHES_KEPT, EditStats
from tfrebuild.core.engine.ledger.ledger import OTHER_INPUT, Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.passes.key_columns import require_order
from tfrebuild.core.engine.selection.counts import KeyCounts
from tfrebuild.core.engine.selection.ranking import RankRequest, RankResult, matching
from tfrebuild.core.errors import DataError, Place
from tfrebuild.core.formats.batch import Damage
from tfrebuild.core.formats.media.image_files import Refused, Undecodable
from tfrebuild.core.inputs.manifest import NearPair
from tfrebuild.core.steps.dedupe.best import BestOfEach
from tfrebuild.core.steps.dedupe.near import PAIRS_SHOWN
from tfrebuild.core.steps.dedupe.perceptual import likeness_of, thumbnail_of
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow

_NO_IMAGE, _HASHED, _FLAT, _UNDECODABLE, _REFUSED = range(5)
_FLAT_KEY = 255  # in place of the number of a pair of blocks
_BITS_SET = np.array([number.bit_count() for number in range(1 << 16)], np.uint8)


def block_masks(distance: int) -> Array:
    count = distance + 2
    blocks = [sum(1 << bit for bit in range(first, 64, count)) for first in range(count)]
    return np.array([a | b for a, b in combinations(blocks, 2)], np.uint64)


def image_columns(
    images: Arrow, owners: Array, records: int, name: str, with_thumbnails: bool, check: Callable[[], None]
) -> dict[str, Any]:
    """A fault is only noted, since a step that shares this pass may yet drop the record."""
    states = np.full(records, _NO_IMAGE, np.uint8)
    bits = np.zeros(records, np.uint64)
    sizes = np.zeros((records, 2), np.int32)
    notes = [b""] * records  # a thumbnail, or what is wrong
    for row, image in zip(owners.tolist(), images, strict=True):
        check()
        try:
            likeness = likeness_of(image.as_py())
        except Undecodable as error:
            states[row] = _UNDECODABLE
            notes[row] = f"the image in {name!r} does not decode: {error}".encode()
        except Refused as error:
            states[row] = _REFUSED
            notes[row] = f"{name!r}: {error}".encode()
        else:
            states[row] = _FLAT if likeness.is_flat else _HASHED
            bits[row] = likeness.bits
            sizes[row] = likeness.size
            notes[row] = thumbnail_of(likeness) if with_thumbnails else b""
    return {"image_state": states, "image_bits": bits, "image_size": sizes, "image_note": arrays.binary_of(notes)}


def without_damaged(ledger: Ledger, step: int) -> Ledger:
    """Raises, unless the input's damage is to be skipped. `step` is the id of the step."""
    rows = ledger.rows_in()
    rows = rows[ledger["image_state"][rows] >= _UNDECODABLE]
    stats = EditStats()
    for row in rows.tolist():
        place = ledger.place(row)
        cause = ledger["image_note"][row].as_py().decode()
        if ledger["image_state"][row] == _REFUSED:
            raise DataError(cause, place)
        offset = place.offset or 0
        size = int(ledger["size"][row])
        stats.damage.append(
            Damage(place.path, place.record, offset, offset + size, cause, 1, True, size, unit=place.unit)
        )
        if not ledger.read_options.recover:
            raise stats.damage[0].error()
    if not len(rows) or ledger.branch == OTHER_INPUT:
        return ledger
    # The damage counts once, and the copies that it would have had never came to be.
    ledger = ledger.counting("copies", len(rows) - ledger.copies_of(rows).sum()).counting("damaged", len(rows))
    return (
        ledger.rejecting(rows, "damaged")
        .noting(rows, "damaged")
        .hiding(rows)
        .with_stats(ScanStats(steps={step: stats}))
    )


def image_request(ledger: Ledger, rows: Array, distance: int, columns: dict[str, Any]) -> RankRequest | None:
    """One count for each key of each of these rows that has an image. `columns` are as long as the ledger."""
    states = ledger["image_state"][rows]
    masks = block_masks(distance)
    is_asked = np.zeros((len(rows), len(masks)), bool)
    is_asked[states == _HASHED] = True
    is_asked[states == _FLAT, 0] = True
    at, numbers = np.nonzero(is_asked)
    if not len(at):
        return None
    rows = rows[at]
    bits = ledger["image_bits"][rows]
    is_flat = states[at] == _FLAT
    keys = np.empty((len(rows), 9), np.uint8)
    keys[:, :8] = np.where(is_flat, bits, bits & masks[numbers]).view(np.uint8).reshape(-1, 8)
    keys[:, 8] = np.where(is_flat, _FLAT_KEY, numbers)
    sent = {name: arrays.take(column, rows) for name, column in columns.items()} | {"bits": bits}
    counts = KeyCounts(arrays.rows_as_binary(keys), np.ones(len(rows), np.int64), sent)
    return RankRequest(rows, np.arange(len(rows)), counts).identified(ledger)


def best_matches(codes: Array, bits: Array, ranks: Array, may_win: Array, distance: int) -> Array:
    """For each row, the best that has its code, ranks before it, `may_win` and is within the distance; or -1."""
    order = np.lexsort((ranks, codes))
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    # Of equal hashes only the best can be anyone's best match, so a million copies of one image take one step.
    rivals = order[may_win[order]]
    pairs = np.stack([codes[rivals].astype(np.uint64), bits[rivals]], axis=1)
    equals, distinct = arrays.distinct(arrays.rows_as_binary(pairs.view(np.uint8)))
    rivals = rivals[arrays.first_rows(equals, len(distinct))]

    matches = np.full(len(codes), -1)
    rows = np.arange(len(codes))
    tried = np.searchsorted(codes[rivals], codes)
    ends = np.searchsorted(places[rivals], places)
    is_open = tried < ends
    while is_open.any():
        rows = rows[is_open]
        tried = tried[is_open]
        ends = ends[is_open]
        rival = rivals[tried]
        is_near = _BITS_SET[(bits[rows] ^ bits[rival]).view(np.uint16)].reshape(-1, 4).sum(axis=1) <= distance
        matches[rows[is_near]] = rival[is_near]
        tried += 1
        is_open = ~is_near & (tried < ends)
    return matches


@dataclass(frozen=True)
class BestOfNearImages(BestOfEach):
    step: int  # its id
    distance: int

    def prepare(self, ledger: Ledger) -> Ledger:
        return without_damaged(ledger, self.step)

    def ask(self, ledger: Ledger) -> RankRequest | None:
        columns = self._merits(ledger) | {"record": _record_digests(ledger)}
        return image_request(ledger, ledger.rows_in(), self.distance, columns)

    def settle(self, counts: KeyCounts, codes: Array, distinct: int) -> dict[str, Array]:
        """Each winner and the least of its losers get a number for their pair, by which the report finds both."""
        everyone = np.ones(len(counts), bool)
        matches = best_matches(codes, counts.columns["bits"], self._ranks(counts.columns), everyone, self.distance)
        records = counts.columns["record"]
        losers = np.flatnonzero(matches >= 0)
        losers = losers[np.argsort(records[losers], kind="stable")]
        winners, firsts = np.unique(matches[losers], return_index=True)
        losers = losers[firsts]
        as_loser = np.zeros(len(counts), np.uint64)
        as_winner = np.zeros(len(counts), np.uint64)
        as_loser[losers] = as_winner[winners] = (3 * records[losers] + records[winners]) | np.uint64(1)
        return {"lost": matches >= 0, "as_loser": as_loser, "as_winner": as_winner} | matching(counts, lambda: matches)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        lost = result.by_key["lost"]
        require_order(ledger, result.rows[lost | (result.by_key["as_winner"] > 0)], "dedupe.keep")
        ledger = ledger.with_stats(ScanStats(steps={self.step: _halves_of_pairs(ledger, result)}))
        return self.without(ledger, result, lost, "near_duplicate")


def _record_digests(ledger: Ledger) -> Array:
    places = [ledger["file"], ledger["record"].astype(np.int64) + ledger.first_record, ledger.pieces()]
    rows = np.stack([column.astype(np.uint64) for column in places], axis=1)
    return _native.hash_strings(arrays.strings_of(arrays.rows_as_binary(rows.view(np.uint8))), 0)


def _halves_of_pairs(ledger: Ledger, result: RankResult) -> EditStats:
    """Every ledger reports its first pairs. Their keys are negative, to keep them apart from those of texts."""
    stats = EditStats()
    splits = ledger.split_numbers()
    for is_lost, pairs in ((True, result.by_key["as_loser"]), (False, result.by_key["as_winner"])):
        numbers, firsts = np.unique(pairs, return_index=True)
        for number, row in zip(
            numbers[-MATCHES_KEPT:].tolist(), result.rows[firsts[-MATCHES_KEPT:]].tolist(), strict=True
        ):
            if number:
                width, height = ledger["image_size"][row].tolist()
                picture = {
                    "split": ledger.splits[splits[row]],
                    "width": width,
                    "height": height,
                    "thumbnail": base64.b64encode(ledger["image_note"][row].as_py()).decode(),
                }
                stats.matches[-number, is_lost] = json.dumps([_in_brief(ledger.place(row)), picture]).encode()
    return stats


def _in_brief(place: Place) -> str:
    return str(replace(place, path="/".join(place.path.split("/")[-3:])))


def shown_images(stats: EditStats, may_show: bool) -> list[NearPair]:
    """With `may_show`, they have pictures for the report."""
    halves = {key: json.loads(half) for key, half in sorted(stats.matches.items()) if key[0] < 0}
    pairs: dict[str, NearPair] = {}
    for (number, is_lost), (place, picture) in halves.items():
        if is_lost and (number, False) in halves and place not in pairs:
            other_place, other_picture = halves[number, False]
            pairs[place] = {"dropped": place, "matched": other_place}
            if may_show and picture["thumbnail"]:
                pairs[place]["pictures"] = [picture, other_picture]
    return list(islice(pairs.values(), PAIRS_SHOWN))
