"""Which lengths go together in a pack. It needs only how many records have each length, and not the records.

What it returns decides the output, so a change here changes every user's packs.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrebuild.native.arrays import Array

_EXACT_BITS = 11
_FULL_ENOUGH = 0.995


class Pattern(NamedTuple):
    records: Counter[int]  # how many of each length are in one pack
    packs: int  # how many are like that


def rounded_up(lengths: Array, most: int) -> Array:
    """By under 0.1%, so that even a pack of millions of items leaves only some thousands of lengths to choose from."""
    spare_bits = np.maximum(np.frexp(lengths)[1] - _EXACT_BITS, 0).astype(np.int64)
    return np.asarray(np.minimum(-(-lengths >> spare_bits) << spare_bits, most))


def patterns(lengths: Array, counts: Array, room: int) -> list[Pattern]:
    """`lengths` ascend, from 1 up to `room`.

    Where they differ widely, the longest are the hardest to place. Where they are alike, the shortest are the scarce
    ones, since they make room for one more record. So if need be both ways are tried.
    """
    found = list(_patterns(lengths, counts, room, from_longest=True))
    if int(lengths @ counts) >= _FULL_ENOUGH * room * (count_packs(found) - 1):
        return found
    return min(found, list(_patterns(lengths, counts, room, from_longest=False)), key=count_packs)


def count_packs(found: list[Pattern]) -> int:
    return sum(pattern.packs for pattern in found)


def _patterns(lengths: Array, counts: Array, room: int, from_longest: bool) -> Iterator[Pattern]:
    """Each is used as often as the records that are left allow."""
    while len(lengths):
        taken = _one_pack(lengths, counts, room, from_longest)
        used = np.flatnonzero(taken)[::-1]
        packs = int((counts[used] // taken[used]).min())
        yield Pattern(Counter(dict(zip(lengths[used].tolist(), taken[used].tolist(), strict=True))), packs)
        counts = counts - taken * packs
        lengths = lengths[counts > 0]
        counts = counts[counts > 0]


def _one_pack(lengths: Array, counts: Array, room: int, from_longest: bool) -> Array:
    """How many records of each length it takes."""
    left = counts.copy()
    first = -1 if from_longest or 2 * lengths[-1] > room else 0
    left[first] -= 1
    room -= int(lengths[first])
    while len(fitting := np.flatnonzero((left > 0) & (lengths <= room))):
        chosen = fitting[(_longest if from_longest else _even)(lengths[fitting], left[fitting], room)]
        np.subtract.at(left, chosen, 1)
        room -= int(lengths[chosen].sum())
    return np.asarray(counts - left)


def _longest(sizes: Array, counts: Array, room: int) -> list[int]:
    """The next records for a pack. The last two are chosen together, so that they leave no gap."""
    last = len(sizes) - 1
    if 3 * sizes[last] < room:
        return [last] * min(int(counts[last]), room // int(sizes[last]) - 2)
    pair = _best_pair(sizes, counts, room)
    if room - sizes[pair].sum() < sizes[0]:
        return pair
    return [max(0, int(np.searchsorted(sizes, room - sizes[0] - sizes[last], "right")) - 1)]


def _even(sizes: Array, counts: Array, room: int) -> list[int]:
    """Likewise, but so that the room is divided evenly among records of a common length."""
    places = -(-room * int(counts.sum()) // int(sizes @ counts))
    if places <= 2:
        return _best_pair(sizes, counts, room)
    nearest = int(np.argmin(np.abs(sizes * places - room)))
    return [nearest] * min(int(counts[nearest]), (places - 1) // 2)


def _best_pair(sizes: Array, counts: Array, room: int) -> list[int]:
    """Of the pairs that fill the most, that of the most alike lengths, which spares the short ones. Or one record."""
    places = np.arange(len(sizes))
    partners = np.minimum(np.searchsorted(sizes, room - sizes, "right") - 1, places - (counts < 2))
    totals = np.where(partners >= 0, sizes + sizes[partners], 0)
    best = int(np.argmax(totals))
    return [best, int(partners[best])] if totals[best] > sizes[-1] else [len(sizes) - 1]
