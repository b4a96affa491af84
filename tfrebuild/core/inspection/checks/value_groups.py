"""The groups of a feature's values whose shares are compared, each with the words that describe it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfrebuild.core.engine.profile.distribution import Bins, Distribution
from tfrebuild.core.errors import shortened
from tfrebuild.core.inspection.checks.shares import Groups
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

RARE = 10  # values
_CUTS = np.linspace(0, 1, 41)[1:-1]
_LEAST_SHIFT = 0.1  # of all values, across one cut
_FAR = 10  # times the width of the middle 80% of the values
_SPIKE = 5  # times the count of either neighbour


@dataclass(frozen=True)
class Table:
    """Several distributions in the same bins."""

    of: str  # values, sizes (of strings too many to count) or lengths (of lists)
    counts: Array  # a row for each distribution
    bins: Bins  # of them all together
    ordered: bool

    @classmethod
    def from_bins(cls, of: str, each: Sequence[Bins], ordered: bool = True) -> "Table":
        bins = sum(each[1:], each[0])
        return cls(of, np.array([side.counts_at(bins) for side in each]), bins, ordered)


@dataclass(frozen=True)
class Pair:
    """One feature in the old and in the new records."""

    name: str
    old: Distribution
    new: Distribution
    records: tuple[int, int]
    class_names: Sequence[str] = ()
    common_texts: Sequence[str] = ()  # to name a value where there are too many to keep every name

    @property
    def both(self) -> tuple[Distribution, Distribution]:
        return self.old, self.new

    @property
    def longest(self) -> int:
        """The most values in one record."""
        return max(self.old.longest, self.new.longest, 1)

    def counted(self, of: str, counts: Sequence[int], wording: str) -> Groups:
        """One group of values. `wording` has a place for each share."""
        totals = np.array([self.old.values, self.new.values])
        return Groups(of, np.array(counts)[:, None], totals, lambda _, *shares: wording.format(*shares), self.longest)


def shown(number: float) -> str:
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e19 else f"{number:.6g}"


def presence(pair: Pair) -> Iterator[Groups]:
    holding = np.array([pair.old.records, pair.new.records])
    records = np.array(pair.records)
    if (holding < records).any():
        wordings = [
            "it was missing from {} of records, and is missing from {}",
            "it was in {} of records, and is in {}",
        ]
        counts = np.column_stack([records - holding, holding])
        yield Groups("presence", counts, records, lambda at, *shares: wordings[at].format(*shares))
    if pair.old.nans or pair.new.nans:
        yield pair.counted("values", [pair.old.nans, pair.new.nans], "NaN was {} of its values, and is {}")


def single_values(pair: Pair, table: Table) -> Iterator[Groups]:
    """Each value; or where numbers are too many to count one by one, each that stands out from its neighbours."""
    chosen = np.arange(len(table.bins.keys))
    if table.ordered and table.bins.lost_bits:
        padded = np.pad(table.bins.counts, 1)
        chosen = np.flatnonzero(table.bins.counts > _SPIKE * np.maximum(padded[:-2], padded[2:]))
    in_lists = table.of == "values" and pair.longest > 1
    totals = np.array([pair.old.values, pair.new.values] if in_lists else pair.records)
    whole, together = ("its values", pair.longest) if in_lists else ("records", 1)

    def describe(at: int, old: str, new: str) -> str:
        return f"{_value_name(pair, table, chosen[at])} was {old} of {whole}, and is {new}"

    yield Groups(table.of, table.counts[:, chosen], totals, describe, together)
    if not table.ordered:
        rare = table.counts[:, table.bins.counts < RARE].sum(axis=1)
        yield pair.counted("values", rare.tolist(), "rare or new values were {} of its values, and are {}")


def _value_name(pair: Pair, table: Table, at: int) -> str:
    if table.ordered:
        number = float(table.bins.numbers()[at])
        if table.of == "lengths":
            return f"a length of {shown(number)}"
        if table.bins.lost_bits:
            return f"a value near {shown(_roundest(table.bins, at))}"
        named = number.is_integer() and 0 <= number < len(pair.class_names)
        return shown(number) + (f" ({pair.class_names[int(number)]})" if named else "")
    key = int(table.bins.keys[at])
    if not table.bins.lost_bits:
        return repr(shortened((pair.old.names | pair.new.names)[key].decode(errors="backslashreplace"), 40))
    texts = arrays.binary_of(text.encode() for text in pair.common_texts)
    found = np.flatnonzero(
        _native.hash_strings(arrays.strings_of(texts), 0).view(np.int64) >> table.bins.lost_bits == key
    )
    return f"{shortened(pair.common_texts[found[0]], 40)!r}, with a few rarer values," if len(found) else "one value"


def _roundest(bins: Bins, at: int) -> float:
    """The number with the fewest digits in a bin, since a placeholder is usually a round one."""
    low, high = Bins(bins.keys[at] + np.arange(2), lost_bits=bins.lost_bits).numbers().tolist()
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 17))
    return next((each for each in (0.0, *rounded) if low <= each <= high), low)


def ranges(pair: Pair, table: Table) -> Iterator[Groups]:
    """The values above each of some cuts, which show a shift in few records; and those far from all the rest."""
    if len(table.bins.keys) < 3:
        return
    numbers = table.bins.numbers()
    totals = table.counts.sum(axis=1)
    what = {"values": "its values", "sizes": "its sizes in bytes", "lengths": "its lengths"}[table.of]
    together = 1 if table.of == "lengths" else pair.longest
    below = np.cumsum(table.counts, axis=1)
    cuts = np.unique(np.searchsorted(below.sum(axis=0), _CUTS * totals.sum()).clip(max=len(numbers) - 2))

    def above(at: int, old: str, new: str) -> str:
        return f"{old} of {what} were {shown(numbers[cuts[at] + 1])} or more, and {new} are"

    yield Groups(table.of, totals[:, None] - below[:, cuts], totals, above, together, _LEAST_SHIFT)
    low, high = table.bins.quantiles(np.array([0.1, 0.9])).tolist()
    if 0 < high - low < np.inf:
        least = low - _FAR * (high - low)
        most = high + _FAR * (high - low)
        counts = np.column_stack([table.counts[:, far].sum(axis=1) for far in (numbers < least, numbers > most)])

        def beyond(at: int, old: str, new: str) -> str:
            return f"{old} of {what} were {f'above {shown(most)}' if at else f'below {shown(least)}'}, and {new} are"

        yield Groups(table.of, counts, totals, beyond, together)
