"""A hash that a table's key shares with every record's key that could match it, or miss it only just.

It decides in which partition the two meet. A `Lookup` of that partition's rows then decides what matches.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrebuild.core.engine.tables.lookup import BOOLEANS, NUMBER, Lookup, are_plain_integers
from tfrebuild.core.expressions import keys
from tfrebuild.core.expressions.rules.near_misses import loosened
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array, Arrow


def of_rows(lookup: Lookup, cut_at: bytes) -> Array:
    """With `cut_at`, only the text before it counts."""
    return _combined([_of_texts(lookup.in_numbers(part, texts), cut_at) for part, texts in enumerate(lookup.columns)])


def of_records(parts: list[Arrow], lookup: Lookup, cut_at: bytes) -> Array:
    """From the encoded parts of their keys."""
    hashes = []
    for part, encoded in enumerate(parts):
        offsets, data = arrays.strings_of(encoded)
        starts = offsets[:-1]
        tags = data[starts]
        numbers = np.zeros(len(encoded))
        numbers[tags == keys.BOOL] = data[starts[tags == keys.BOOL] + 1]
        numbers[tags == keys.NUMBER] = keys.rough_numbers(data, starts[tags == keys.NUMBER])
        found = _of_numbers(numbers)
        at = np.flatnonzero(tags == keys.TEXT)
        if len(at):
            found[at] = _of_texts(lookup.in_numbers(part, keys.texts_of(arrays.take(encoded, at))), cut_at)
        hashes.append(found)
    return _combined(hashes)


def before(texts: Arrow, delimiter: bytes) -> Arrow:
    return pc.list_element(pc.split_pattern(texts, delimiter, max_splits=1), 0)


def _combined(hashes: list[Array]) -> Array:
    total = np.zeros(len(hashes[0]), np.uint64)
    for each in hashes:
        total = _native.mix(total + each)
    return total


def _of_texts(texts: Arrow, cut_at: bytes) -> Array:
    if are_plain_integers(texts):
        return _of_numbers(arrays.to_numpy(texts.view(pa.string()).cast(pa.int64())).astype(np.float64))
    texts = loosened(before(texts, cut_at) if cut_at else texts)
    hashes: Array = _native.hash_strings(arrays.strings_of(texts), 0)
    at = np.flatnonzero(arrays.to_numpy(pc.match_substring_regex(texts, NUMBER)))
    if len(at):
        digits = pc.ascii_ltrim(pc.replace_substring(arrays.take(texts, at), ",", ".").view(pa.string()), "+")
        hashes[at] = _of_numbers(arrays.to_numpy(digits.cast(pa.float64())))
    for word, truth in BOOLEANS.items():
        hashes[arrays.to_numpy(pc.equal(texts, arrays.binary_scalar(word)))] = _of_numbers(np.array([float(truth)]))
    return hashes


def _of_numbers(numbers: Array) -> Array:
    """A whole number must be met exactly, and any other may be met at float32's precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_exact = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        rough: Array = np.where(is_exact, numbers, numbers.astype(np.float32)) + 0.0
    rough[np.isnan(rough)] = np.nan  # one NaN for all
    return rough.view(np.uint64)
