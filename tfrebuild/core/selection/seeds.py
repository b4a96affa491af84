"""Every step draws from its own seed, so that adding a step changes no other."""

import hashlib

import numpy as np

from tfrebuild.native import _native
from tfrebuild.native.arrays import Array, Arrow, strings_of


def step_seed(seed: int, *names: str | int) -> int:
    text = "/".join(map(str, (seed, *names)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def key_seeds(seed: int, step: str, keys: Arrow) -> Array:
    return _native.hash_strings(strings_of(keys), step_seed(seed, step))


def shuffled(values: Array, size: int, seed: int) -> Array:
    """Where each of `values` goes in the seed's permutation of [0, size)."""
    return _native.permute(values, [size], np.array([seed], np.uint64))
