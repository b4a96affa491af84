"""What a ledger keeps for `tfrebuild why`. In any other run it has no trail.

An *origin* is a record as the ledger first had it: as it was read, or as a fold made it. Its copies and pieces have its
number in the column `origin`. An *identity* is three numbers that say which record of which file something is: a hash
of the path, `_record`, and the offset.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.formats.files import InputFile
from tfrebuild.native.arrays import Array

NOBODY = -1  # in each number of an identity
# The events of a step that makes results of a whole batch. They count nothing.
HOLDER = "holder"  # for each result, the record whose piece the ledger takes it for
MEMBER = "member"  # and the one that it really comes from
UNUSED = "unused"  # the records that gave none
UNTRACED = "untraced"  # the records of which it is unknown which gave what
POOL = "pool"  # for each of those, the one that its results count as coming from
UNCOUNTABLE = "uncountable"  # the untraced ones that may have given any number of results
TRACING = (HOLDER, MEMBER, UNUSED, UNTRACED, POOL, UNCOUNTABLE)
KEEP_AN_ID = "Let the function return a column that tells the records apart, such as an id, under its own name"
IGNORED, ASKED, EXPLAINED = range(3)  # how much is wanted of an origin; an explanation has the values that a rule read


@dataclass(frozen=True)
class Note(Element):
    """A step dropped these origins, or pieces of them."""

    step: int  # its number in the config
    reason: str
    rule: str
    origins: Blob
    matched: Blob | None  # the identities that they lost to


@dataclass(frozen=True)
class Trail(Element):
    first: dict[str, Blob]  # columns of the origins: their places in the input, or just their `identity`
    interest: Blob | None = None  # for each origin; None means that all are ASKED
    notes: tuple[Note, ...] = ()
    members: Blob | None = None  # after a fold: which `origin` is made of which `source` of which `ledger`
    # The EXPLAINED records as each pass got them: the id of its first step (None for the scan), and their ledger.
    snapshots: tuple[tuple[int | None, Any], ...] = ()

    def interest_in(self, origins: Array) -> Array:
        return np.full(len(origins), ASKED, np.int8) if self.interest is None else self.interest.get()[origins]


def path_hash(path: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(path), digest_size=8).digest(), "little") >> 1


def identities_of(paths: Sequence[str], files: Array, records: Array, offsets: Array) -> Array:
    """`files` are indexes into `paths`."""
    hashes = np.array([path_hash(path) for path in paths], np.int64)
    return np.stack([hashes[files], records.astype(np.int64), offsets.astype(np.int64)], axis=1)


def identities_of_rows(batches: Iterable[tuple[InputFile, int, Array]]) -> Array:
    """Of all rows of some batches, each of which is given by its file, its first record's number, and its offsets."""
    parts = [np.empty((0, 3), np.int64)]
    for file, first_record, offsets in batches:
        numbers = np.arange(len(offsets))
        parts.append(identities_of([file.path], np.zeros_like(numbers), first_record + numbers, offsets))
    return np.concatenate(parts)
