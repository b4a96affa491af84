"""How each feature's values are distributed, in memory that does not grow with the records.

Adding is associative and commutative, so neither the order of the records nor the cuts between them change anything.
"""

import math
import pickle
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from tfrebuild.core.records.every_feature import Part
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

MOST_BINS = 2048
_HASHES_KEPT = 1024
_LONGEST_NAME = 60
_LONGEST_TIME = 40
_BINS = ("numbers", "strings", "sizes", "lengths")
_SUMMED = (*_BINS, "records", "nans", "finite", "total", "size", "spaces", "dates")
_ALL_BUT_SIGN = np.int64(2**63 - 1)


def _nothing() -> Array:
    return np.empty(0, np.int64)


def mixed(keys: Array) -> Array:
    return _native.mix(keys.view(np.uint64))


@dataclass(frozen=True, eq=False)
class Bins:
    """Counts of 64-bit keys, which lose as few of their last bits as leaves MOST_BINS of them."""

    keys: Array = field(default_factory=_nothing)  # ascending, without the lost bits
    counts: Array = field(default_factory=_nothing)
    lost_bits: int = 0

    @cached_property
    def total(self) -> int:
        return int(self.counts.sum())

    def numbers(self) -> Array:
        """Of `number_keys`: where each bin begins."""
        return self._numbers

    @cached_property
    def _numbers(self) -> Array:
        keys = self.keys << self.lost_bits
        with np.errstate(invalid="ignore"):
            numbers = (keys ^ (keys >> 63) & _ALL_BUT_SIGN).view(np.float64)
            return np.where(np.isnan(numbers), -np.inf, numbers)  # the bin of -inf begins among the NaNs

    def quantiles(self, shares: Array) -> Array:
        return self.numbers()[np.searchsorted(np.cumsum(self.counts), shares * self.total)]

    def counts_at(self, other: "Bins") -> Array:
        """In the bins of `other`, to which these were added."""
        at = np.searchsorted(other.keys, self.keys >> other.lost_bits - self.lost_bits)
        return np.bincount(at, self.counts, len(other.keys)).astype(np.int64)

    def with_keys(self, keys: Array, counts: Array | None = None) -> "Bins":
        return Bins(*_native.bin_keys((self.keys, self.counts, self.lost_bits), MOST_BINS, keys, counts))

    def with_numbers(self, values: Array, counts: Array | None = None) -> "Bins":
        return self.with_keys(_native.number_keys(values), counts)

    def __add__(self, other: "Bins") -> "Bins":
        if not len(self.keys) or not len(other.keys):
            return self if len(self.keys) else other
        coarse, fine = (self, other) if self.lost_bits >= other.lost_bits else (other, self)
        return coarse.with_keys(fine.keys << fine.lost_bits, fine.counts)


_NO_BINS = Bins()


@dataclass
class Distribution:
    records: int = 0  # that hold a value
    numbers: Bins = _NO_BINS
    nans: int = 0
    finite: int = 0  # numbers
    total: float = 0.0  # of those; alone of all the fields, its last digits depend on the order of the records
    strings: Bins = _NO_BINS  # by their hashes
    names: dict[int, bytes] = field(default_factory=dict)  # of those, until they lose bits
    sizes: Bins = _NO_BINS  # of the strings
    size: int = 0
    spaces: int = 0  # in the strings, which tell prose from ids
    dates: int = 0  # strings that look like ISO 8601
    lengths: Bins = _NO_BINS  # values in a record that has any
    longest: int = 0
    least_hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # of integers and strings
    least_counts: Array = field(default_factory=_nothing)  # how often each of those occurs, for integers

    @property
    def values(self) -> int:
        return self.numbers.total + self.nans + self.strings.total

    @property
    def mean(self) -> float | None:
        return self.total / self.finite if self.finite else None

    @property
    def unevenness(self) -> float:
        """How many times fewer records the values are worth, because long lists outweigh short ones (Kish, 1965)."""
        lengths = self.lengths.numbers()
        counts = self.lengths.counts
        return float(self.records * (lengths**2 @ counts) / (lengths @ counts) ** 2) if self.records else 1.0

    @property
    def distinct(self) -> float:
        """Exact for a few, and within some per cent otherwise: the more hashes there are, the lower the least lie."""
        if len(self.least_hashes) < _HASHES_KEPT:
            return len(self.least_hashes)
        return (_HASHES_KEPT - 1) * 2.0**64 / float(self.least_hashes[-1])

    def observe(self, part: Part) -> None:
        values = part.column.values
        lengths = part.lengths
        if not part.offsets[-1]:
            return
        vars(self).pop("_packed", None)
        holding = int(np.count_nonzero(lengths))
        self.records += holding
        if holding == part.offsets[-1]:
            self.lengths = self.lengths.with_numbers(np.ones(1), np.array([holding]))
            self.longest = max(self.longest, 1)
        else:
            self.longest = max(self.longest, int(lengths.max()))
            self.lengths = self.lengths.with_numbers(lengths[lengths > 0])
        if isinstance(values, tuple):
            self._observe_strings(values)
            return
        if values.dtype.kind == "i":
            self._keep_least(mixed(values), 1)
        elif (nans := np.isnan(values)).any():
            self.nans = self.nans + int(nans.sum())
            values = values[~nans]
        self.numbers = self.numbers.with_numbers(values)
        with np.errstate(invalid="ignore"):
            total = float(values.sum(dtype=np.float64))
        if not math.isfinite(total):
            values = values[np.isfinite(values)]
            total = float(values.sum(dtype=np.float64))
        self.finite = self.finite + len(values)
        self.total = self.total + total

    def _observe_strings(self, strings: arrays.Strings) -> None:
        offsets, data = strings
        hashes = _native.hash_strings(strings, 0).view(np.int64)
        known = len(self.strings.keys)
        self.strings = self.strings.with_keys(hashes)
        sizes = np.diff(offsets)
        self.sizes = self.sizes.with_numbers(sizes)
        starts = offsets[:-1][(sizes >= len("2031-03-10")) & (sizes <= _LONGEST_TIME)]
        starts = starts[data[starts + 4] == ord("-")]
        self.dates += int(np.count_nonzero((data[starts + 7] == ord("-")) & (data[starts] - ord("1") < 2)))
        self.size = self.size + len(data)
        self.spaces = self.spaces + int(np.count_nonzero(data == ord(" ")))
        if self.strings.lost_bits:
            self.names = {}
            self._keep_least(hashes.view(np.uint64), 0)
        elif len(self.strings.keys) > known:
            keys, rows = np.unique(hashes, return_index=True)
            self._keep_least(keys.view(np.uint64), 0)
            for key, row in zip(keys.tolist(), rows.tolist(), strict=True):
                if key not in self.names:
                    self.names[key] = data[offsets[row] : offsets[row + 1]][:_LONGEST_NAME].tobytes()

    def _keep_least(self, hashes: Array, counts: Array | int) -> None:
        """`counts` has one for each hash, if they are distinct; or it is what each occurrence counts for."""
        if len(self.least_hashes) == _HASHES_KEPT:
            wanted = hashes <= self.least_hashes[-1]
            hashes = hashes[wanted]
            counts = counts if isinstance(counts, int) else counts[wanted]
        if isinstance(counts, int):
            hashes, occurrences = np.unique(hashes, return_counts=True)
            counts = occurrences * counts
        hashes = hashes[:_HASHES_KEPT].copy()
        counts = counts[:_HASHES_KEPT].copy()
        if len(self.least_hashes):
            hashes, at = np.unique(np.concatenate([self.least_hashes, hashes]), return_inverse=True)
            counts = np.bincount(at, np.concatenate([self.least_counts, counts])).astype(np.int64)
        self.least_hashes = hashes[:_HASHES_KEPT]
        self.least_counts = counts[:_HASHES_KEPT]

    def __add__(self, other: "Distribution") -> "Distribution":
        sums = {name: getattr(self, name) + getattr(other, name) for name in _SUMMED}
        names = {} if sums["strings"].lost_bits else self.names | other.names
        both = replace(self, **sums, names=names, longest=max(self.longest, other.longest))
        both._keep_least(other.least_hashes, other.least_counts)
        return both

    def __getstate__(self) -> bytes:
        return self._packed

    @cached_property
    def _packed(self) -> bytes:
        """Pickling an array costs far more than its bytes do, and a pipeline pickles its result at every step."""
        state = dict(vars(self))
        bins = [state.pop(name) for name in _BINS]
        columns = [state.pop("least_hashes"), state.pop("least_counts"), *(a for b in bins for a in (b.keys, b.counts))]
        ends = list(accumulate(map(len, columns)))
        data = b"".join(each.tobytes() for each in columns)
        return pickle.dumps((state, [each.lost_bits for each in bins], ends, data))

    def __setstate__(self, packed: bytes) -> None:
        state, lost_bits, ends, data = pickle.loads(packed)
        numbers = np.frombuffer(data, np.int64)
        hashes, counts, *columns = (numbers[start:end] for start, end in pairwise([0, *ends]))
        vars(self).update(state, least_hashes=hashes.view(np.uint64), least_counts=counts, _packed=packed)
        vars(self).update(zip(_BINS, map(Bins, columns[::2], columns[1::2], lost_bits), strict=True))
