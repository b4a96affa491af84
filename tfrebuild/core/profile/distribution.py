"""How each feature's values are distributed, in memory that does not grow with the records.

Adding is associative and commutative, so neither the order of the records nor the cuts between them change anything.
"""

from dataclasses import dataclass, field

import numpy as np

from tfrebuild.core.schema.every_feature import Part
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

MOST_BINS = 2048
_HASHES_KEPT = 1024
_LONGEST_NAME = 60
_ALL_BUT_SIGN = np.int64(2**63 - 1)


def _nothing() -> Array:
    return np.empty(0, np.int64)


def mixed(keys: Array) -> Array:
    return _native.mix(keys.view(np.uint64))


@dataclass(frozen=True)
class Bins:
    """Counts of 64-bit keys, which lose as few of their last bits as leaves MOST_BINS of them."""

    keys: Array = field(default_factory=_nothing)  # ascending, without the lost bits
    counts: Array = field(default_factory=_nothing)
    lost_bits: int = 0

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def numbers(self) -> Array:
        """Of `number_keys`: where each bin begins."""
        keys = self.keys << self.lost_bits
        with np.errstate(invalid="ignore"):
            numbers = (keys ^ (keys >> 63) & _ALL_BUT_SIGN).view(np.float64)
            return np.where(np.isnan(numbers), -np.inf, numbers)  # the bin of -inf begins among the NaNs

    def counts_at(self, other: "Bins") -> Array:
        """In the bins of `other`, to which these were added."""
        at = np.searchsorted(other.keys, self.keys >> other.lost_bits - self.lost_bits)
        return np.bincount(at, self.counts, len(other.keys)).astype(np.int64)

    def with_keys(self, keys: Array, counts: Array | None = None) -> "Bins":
        return Bins(*_native.bin_keys((self.keys, self.counts, self.lost_bits), MOST_BINS, keys, counts))

    def with_numbers(self, values: Array, counts: Array | None = None) -> "Bins":
        return self.with_keys(_native.number_keys(values), counts)

    def __add__(self, other: "Bins") -> "Bins":
        coarse, fine = (self, other) if self.lost_bits >= other.lost_bits else (other, self)
        return coarse.with_keys(fine.keys << fine.lost_bits, fine.counts)


@dataclass
class Distribution:
    records: int = 0  # that hold a value
    numbers: Bins = field(default_factory=Bins)
    nans: int = 0
    strings: Bins = field(default_factory=Bins)  # by their hashes
    names: dict[int, bytes] = field(default_factory=dict)  # of those, until they lose bits
    sizes: Bins = field(default_factory=Bins)  # of the strings
    size: int = 0
    spaces: int = 0  # in the strings, which tell prose from ids
    lengths: Bins = field(default_factory=Bins)  # values in a record that has any
    least_hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # of integers and strings

    @property
    def values(self) -> int:
        return self.numbers.total + self.nans + self.strings.total

    @property
    def distinct(self) -> float:
        """Exact for a few, and within some per cent otherwise: the more hashes there are, the lower the least lie."""
        if len(self.least_hashes) < _HASHES_KEPT:
            return len(self.least_hashes)
        return (_HASHES_KEPT - 1) * 2.0**64 / float(self.least_hashes[-1])

    def observe(self, part: Part) -> None:
        values, lengths = part.column.values, part.lengths
        if not part.offsets[-1]:
            return
        holding = int(np.count_nonzero(lengths))
        self.records += holding
        if holding == part.offsets[-1]:
            self.lengths = self.lengths.with_numbers(np.ones(1), np.array([holding]))
        else:
            self.lengths = self.lengths.with_numbers(lengths[lengths > 0])
        if isinstance(values, tuple):
            self._observe_strings(values)
            return
        if values.dtype.kind == "i":
            self._keep_least(mixed(values))
        elif (nans := np.isnan(values)).any():
            self.nans, values = self.nans + int(nans.sum()), values[~nans]
        self.numbers = self.numbers.with_numbers(values)

    def _observe_strings(self, strings: arrays.Strings) -> None:
        offsets, data = strings
        hashes, known = _native.hash_strings(strings, 0).view(np.int64), len(self.strings.keys)
        self.strings = self.strings.with_keys(hashes)
        self.sizes = self.sizes.with_numbers(np.diff(offsets))
        self.size, self.spaces = self.size + len(data), self.spaces + int(np.count_nonzero(data == ord(" ")))
        if self.strings.lost_bits:
            self.names = {}
            self._keep_least(hashes.view(np.uint64))
        elif len(self.strings.keys) > known:
            keys, rows = np.unique(hashes, return_index=True)
            self._keep_least(keys.view(np.uint64))
            for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
                if key not in self.names:
                    self.names[key] = data[offsets[row] : offsets[row + 1]][:_LONGEST_NAME].tobytes()

    def _keep_least(self, hashes: Array) -> None:
        if len(self.least_hashes) == _HASHES_KEPT:
            hashes = hashes[hashes < self.least_hashes[-1]]
        hashes = np.sort(np.concatenate([self.least_hashes, hashes]))
        self.least_hashes = np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])[:_HASHES_KEPT].copy()

    def __add__(self, other: "Distribution") -> "Distribution":
        strings = self.strings + other.strings
        both = Distribution(
            self.records + other.records,
            self.numbers + other.numbers,
            self.nans + other.nans,
            strings,
            {} if strings.lost_bits else self.names | other.names,
            self.sizes + other.sizes,
            self.size + other.size,
            self.spaces + other.spaces,
            self.lengths + other.lengths,
            self.least_hashes,
        )
        both._keep_least(other.least_hashes)
        return both
