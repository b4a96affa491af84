"""Divides train. This comes before resampling, so that no copy of a record lands in two splits."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core import limits
from tfrebuild.core.config.model import Split
from tfrebuild.core.errors import ConfigError, DataError
from tfrebuild.core.execution.elements import Stage
from tfrebuild.core.expressions import keys
from tfrebuild.core.scan.ledger import DROPPED, Ledger
from tfrebuild.core.selection.counts import KeyCounts, compacted
from tfrebuild.core.selection.dividing import divide, parts_of
from tfrebuild.core.selection.ranking import Ranking, RankRequest, RankResult
from tfrebuild.core.selection.seeds import key_seeds, step_seed
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_TRAIN = frozenset({"train"})
_UNEVEN = 0.1
_HELD_OUT = b"\x7f"  # no key starts with this


def _assigned(ledger: Ledger, rows: Array, parts: Array, names: list[str]) -> Ledger:
    splits = tuple(dict.fromkeys(names))
    numbers = ledger.split_numbers()
    numbers[rows] = np.array([splits.index(name) for name in names], np.int16)[parts]
    return replace(
        ledger.changed("group", "group_values", "by", "by_values", "hash", "hash_values", split=numbers), splits=splits
    )


def _required(ledger: Ledger, rows: Array, column: str) -> tuple[Array, KeyCounts]:
    codes, values = ledger.keys(column)
    if (missing := keys.is_missing(values)[codes[rows]]).any():
        raise DataError(
            f"split.{column} has no value here, so the record's split is unknown.\n"
            "Filter such records out, as in `filter: NAME is not None`, or give a fallback, as in `NAME or 0`.",
            ledger.place(rows[np.argmax(missing)]),
        )
    return compacted(codes[rows], values)


@dataclass(frozen=True)
class Stratified(Ranking):
    """Each stratum's records are permuted, and each split takes an interval.

    Without `stratify` there is one stratum.
    """

    stage = Stage.SPLIT
    spec: Split
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in(_TRAIN)
        codes, values = ledger.keys("stratum")
        return RankRequest(rows, *compacted(codes[rows], values)) if len(rows) else None

    def decide(self, totals: KeyCounts, warnings: list[str]) -> dict[str, Array]:
        table = divide(totals.counts, parts_of(self.spec)[1], key_seeds(self.seed, "split-rounding", totals.keys))
        return {"ends": np.cumsum(table, axis=1), "seed": key_seeds(self.seed, "split", totals.keys)}

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        ranks, parts = answer.shuffled_ranks(), np.zeros(len(answer.rows), np.int16)
        for ends in answer.by_key["ends"].T[:-1]:
            parts += ranks >= ends[answer.codes]
        return _assigned(ledger, answer.rows, parts, parts_of(self.spec)[0])


@dataclass(frozen=True)
class Grouped(Ranking):
    """Whole groups are dealt out, as evenly as they allow."""

    stage = Stage.SPLIT
    spec: Split
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in(_TRAIN)
        if not len(rows):
            return _held_out_groups(ledger)
        group_codes, groups = _required(ledger, rows, "group")
        stratum_codes, strata = ledger.keys("stratum")
        codes, pairs = arrays.distinct(
            arrays.to_arrow(group_codes.astype(np.int64) * len(strata) + stratum_codes[rows])
        )
        group, stratum = np.divmod(arrays.to_numpy(pairs), len(strata))
        columns = {"group": arrays.take(groups.keys, group), "stratum": arrays.take(strata, stratum)}
        return RankRequest(
            rows,
            codes,
            KeyCounts(arrays.join(columns["group"], b"\0", columns["stratum"]), np.bincount(codes), columns),
        )

    def decide(self, totals: KeyCounts, warnings: list[str]) -> dict[str, Array]:
        held_out = arrays.to_numpy(pc.starts_with(totals.columns["stratum"], _HELD_OUT.decode()))
        divided, parts = totals.take(np.flatnonzero(~held_out)), np.zeros(len(totals), np.int16)
        others = totals.take(np.flatnonzero(held_out))
        shared = arrays.to_numpy(pc.is_in(others.columns["group"], divided.columns["group"]))
        for split, count in sorted(
            Counter(arrays.take(others.columns["stratum"], np.flatnonzero(shared)).to_pylist()).items()
        ):
            warnings.append(
                f"split.group: {count:,} group(s) of train also occur in {split[1:].decode()}, which the input already "
                "had; to drop them from train, add `exclude: {key: GROUP, input: ITS_FILES}`"
            )
        if len(divided):
            parts[~held_out] = self._dealt(divided, warnings)
        return {"part": parts}

    def _dealt(self, totals: KeyCounts, warnings: list[str]) -> Array:
        names, shares = parts_of(self.spec)
        groups, strata = arrays.distinct(totals.columns["group"])[0], arrays.distinct(totals.columns["stratum"])[0]
        offsets = arrays.offsets_of(np.bincount(groups))
        if len(offsets) - 1 < len(names):
            raise DataError(
                f"split.group has {len(offsets) - 1} group(s), {len(names) + 1 - len(offsets)} too few for "
                f"{len(names)} splits.\nGroup by something finer, or ask for fewer splits."
            )
        parts = _native.deal_groups(offsets, strata, totals.counts, shares.tolist(), step_seed(self.seed, "groups"))[
            groups
        ]
        reached = np.bincount(parts, totals.counts) / totals.counts.sum()
        for name, got, asked in zip(names, reached, shares, strict=True):
            if abs(got - asked) > _UNEVEN * asked:
                warnings.append(f"groups stay whole, so {name} gets {got:.1%} of the records instead of {asked:.1%}")
        return np.asarray(parts)

    def apply(self, ledger: Ledger, answer: RankResult) -> Ledger:
        if ledger.splits != ("train",):
            return ledger.changed("group", "group_values")
        return _assigned(ledger, answer.rows, answer.by_key["part"][answer.codes], parts_of(self.spec)[0])


def _held_out_groups(ledger: Ledger) -> RankRequest | None:
    """A split that was already there tells its groups, with its name in place of a stratum."""
    rows, (codes, values) = ledger.rows_in(), ledger.keys("group")
    if not len(rows := rows[~keys.is_missing(values)[codes[rows]]]):
        return None
    codes, groups = compacted(codes[rows], values)
    split = arrays.take(arrays.binary_of([_HELD_OUT + ledger.splits[0].encode()]), np.zeros(len(groups), np.int64))
    columns = {"group": groups.keys, "stratum": split}
    return RankRequest(rows, codes, KeyCounts(arrays.join(groups.keys, b"\0", split), groups.counts, columns))


def split_by_hash(spec: Split, seed: int, ledger: Ledger) -> Ledger:
    """`split.hash`: a value's split depends on nothing but the value and the seed."""
    rows = ledger.rows_in(_TRAIN)
    if not len(rows):
        return ledger
    (codes, values), (names, shares) = _required(ledger, rows, "hash"), parts_of(spec)
    draws = _native.uniform(key_seeds(seed, "split-hash", values.keys), np.zeros(len(values), np.int64))
    return _assigned(ledger, rows, np.searchsorted(np.round(np.cumsum(shares)[:-1], 9), draws, "right")[codes], names)


def split_by_name(existing: list[str], ledger: Ledger) -> Ledger:
    """`split.by`: each record names its own split, so no ranks are needed."""
    rows = ledger.rows_in(_TRAIN)
    if not len(rows):
        return ledger
    codes, named = _required(ledger, rows, "by")
    if len(named) > limits.SPLITS:
        raise too_many_splits()
    names = [keys.show(keys.plain(key)) for key in named.keys.to_pylist()]
    for code, name in enumerate(names):
        if not re.fullmatch(r"\w{1,100}", name):
            raise DataError(
                f"split.by gives {name!r:.100}, but a split's name holds only letters, digits and _.\n"
                "Map the value to a name, as in `'test' if year > 2020 else 'train'`.",
                ledger.place(rows[np.argmax(codes == code)]),
            )
    require_new_splits(names, existing)
    return _assigned(ledger, rows, codes, names)


def one_split_each(ledger: Ledger) -> Iterator[Ledger]:
    """The first of them keeps what is counted once."""
    if len(ledger.splits) == 1:
        yield ledger
        return
    numbers = ledger.split_numbers()
    for part, number in enumerate(np.unique(numbers[numbers != DROPPED]).tolist() or [0]):
        own = ledger.changed(split=np.where(numbers == number, 0, DROPPED).astype(np.int16))
        own = replace(own, splits=(ledger.splits[number],))
        yield (
            own
            if not part
            else replace(
                own, part=part, scan_stats=None, dropped=Counter(), dropped_unscanned=0, reported=Counter(), warnings=()
            )
        )


def require_new_splits(made: list[str], existing: list[str]) -> None:
    if clashes := [name for name in made if name != "train" and name in existing]:
        raise ConfigError(
            f"`split` would make {clashes[0]!r}, which the input already has and which stays as it is.\n"
            "Choose another name, or set `input.splits: merge` to divide everything afresh."
        )


def too_many_splits() -> DataError:
    return DataError(
        f"split.by passes the limit of {limits.SPLITS:,} splits.\nTo keep ids together, use `split.group`."
    )
