"""Every step draws from its own seed, so that adding a step changes no other."""

import hashlib

import numpy as np

from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.expressions.keys import for_seeds
from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow, strings_of


def step_seed(seed: int, *names: str | int) -> int:
    text = "/".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def key_seeds(seed: int, step: str, keys: Arrow) -> Array:
    return _native.hash_strings(strings_of(for_seeds(keys)), step_seed(seed, step))


def shuffled(values: Array, size: int, seed: int) -> Array:
    """Where each of `values` goes in the seed's permutation of [0, size)."""
    return _native.permute(values, [size], np.array([seed], np.uint64))


def file_seeds(seed: int, step: str, ledger: Ledger, rows: Array) -> Array:
    """For each record, by its split in the input and its file's number there."""
    unit = ledger.unit
    if not unit.ranges[0].stop:  # it came from no file, and is known by its place among the digests
        return np.full(len(rows), step_seed(seed, step, unit.number), np.uint64)
    numbers, files = np.unique(ledger["file"][rows], return_inverse=True)
    splits = [unit.files[number].split for number in numbers.tolist()]
    firsts = [unit.first_files[split] for split in splits]
    seeds = [step_seed(seed, step, *each) for each in zip(splits, numbers - firsts, strict=True)]
    return np.asarray(np.array(seeds, np.uint64)[files])


def record_draws(seed: int, step: str, ledger: Ledger, rows: Array) -> Array:
    """A number from 0 to 1 for each record, by its file and its own number."""
    seeds = file_seeds(seed, step, ledger, rows) ^ ledger.pieces()[rows]
    return _native.uniform(seeds, ledger["record"][rows] + ledger.first_record)
