"""Divides train: by strata, by groups, by a hash, or by each record's own word."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core import limits, warnings
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.counts import KeyCounts, compacted
from tfrebuild.core.engine.selection.key_tally import start_tally
from tfrebuild.core.engine.selection.measures import measures_of
from tfrebuild.core.engine.selection.offsets import lined_up, rows_in_line
from tfrebuild.core.engine.selection.ranking import Notes, Ranking, RankRequest, RankResult
from tfrebuild.core.engine.selection.seeds import key_seeds, step_seed
from tfrebuild.core.errors import ConfigError, DataError, counted, listed, too_many_splits
from tfrebuild.core.expressions import keys
from tfrebuild.core.steps.split.dividing import divide, parts_of
from tfrebuild.core.steps.split.spec import SplitSpec
from tfrebuild.native import _native, arrays
from tfrebuild.native.arrays import Array

_TRAIN = frozenset({"train"})
_UNEVEN, _FAR_OFF = 0.1, 0.5  # of a split's share
_HELD_OUT = b"\x7f"  # no key starts with this
RELATIVES_REMEDY = (
    "Say what must stay together with `group`, `hash` or `by`; or, if nothing must, set `independent: true`."
)


def _assigned(ledger: Ledger, rows: Array, parts: Array, names: list[str]) -> Ledger:
    splits = tuple(dict.fromkeys([*ledger.splits, *names]))
    numbers = ledger.split_numbers()
    numbers[rows] = np.array([splits.index(name) for name in names], np.int16)[parts]
    ledger = replace(ledger.changed(split=numbers, divided=arrays.marked(rows, ledger.rows)), splits=splits)
    for name, count in zip(names, np.bincount(parts, minlength=len(names)).tolist(), strict=True):
        ledger = ledger.counting("assigned", count, name) if count else ledger
    return start_tally(ledger, "stratum", rows) if "stratum" in ledger else ledger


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

    spec: SplitSpec
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        rows = ledger.rows_in(_TRAIN)
        codes, values = ledger.keys("stratum")
        return RankRequest(rows, *compacted(codes[rows], values)) if len(rows) and "group" not in ledger else None

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        table = divide(totals.counts, parts_of(self.spec)[1], key_seeds(self.seed, "split-rounding", totals.keys))
        return {"ends": np.cumsum(table, axis=1), "seed": key_seeds(self.seed, "split", totals.keys)}

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        ranks = result.shuffled_ranks()
        parts = np.zeros(len(result.rows), np.int16)
        if self.spec.measure:
            ledger = ledger.with_columns({"amount": _measures(ledger, result.rows)}, result.rows)
            return lined_up(ledger, result.rows, result.by_key["seed"][result.codes], ranks)
        for ends in result.by_key["ends"].T[:-1]:
            parts += ranks >= ends[result.codes]
        return _assigned(ledger, result.rows, parts, parts_of(self.spec)[0])


def _measures(ledger: Ledger, rows: Array) -> Array:
    if (missing := ~ledger["has_measure"][rows]).any():
        raise DataError(
            "split.measure has no value here.\nFilter such records out, or give a fallback, as in `NAME or 0`.",
            ledger.place(rows[np.argmax(missing)]),
        )
    return np.asarray(np.maximum(measures_of(ledger, rows, "split"), 1))  # so that records of nothing are divided too


def split_by_offsets(spec: SplitSpec, ledger: Ledger) -> Ledger:
    """With `measure`, a record goes to the split in whose share of its stratum its middle lies."""
    rows = rows_in_line(ledger)
    if not len(rows):
        return ledger
    (names, shares) = parts_of(spec)
    middles = ledger["start"][rows] + ledger["amount"][rows] / 2
    return _assigned(ledger, rows, np.searchsorted(np.cumsum(shares)[:-1], middles / ledger["line_total"][rows]), names)


@dataclass(frozen=True)
class Grouped(Ranking):
    """Whole groups are dealt out, as evenly as they allow. Without `split.group`, a group is a record's relatives."""

    too_many_keys = "Name the group's key as `split.hash`: that keeps a group together too, and has no such limit."
    spec: SplitSpec
    seed: int

    def ask(self, ledger: Ledger) -> RankRequest | None:
        """A split that was already there tells its groups too, with its name in place of a stratum."""
        if "group" not in ledger:
            return None
        _required(ledger, ledger.rows_in(_TRAIN), "group")
        (group_codes, groups) = ledger.keys("group")
        (stratum_codes, strata) = ledger.keys("stratum")
        rows = ledger.rows_in()
        rows = rows[~keys.is_missing(groups)[group_codes[rows]]]
        if not len(rows):
            return None
        splits = ledger.split_numbers()[rows]
        in_train = np.array([name == "train" for name in ledger.splits])[splits]
        stratum_codes = np.where(in_train, stratum_codes[rows], len(strata) + splits.astype(np.int64))
        strata = arrays.concatenate([strata, arrays.binary_of(_HELD_OUT + name.encode() for name in ledger.splits)])
        codes, pairs = arrays.distinct(
            arrays.to_arrow(group_codes[rows].astype(np.int64) * len(strata) + stratum_codes)
        )
        group, stratum = np.divmod(arrays.to_numpy(pairs), len(strata))
        columns = {"group": arrays.take(groups, group), "stratum": arrays.take(strata, stratum)}
        amounts = np.ones(len(rows), np.int64)
        if self.spec.measure:
            amounts[in_train] = _measures(ledger, rows[in_train])
        sums = _native.running_totals(codes, amounts, len(pairs))[1]
        return RankRequest(
            rows, codes, KeyCounts(arrays.join(columns["group"], b"\0", columns["stratum"]), sums, columns)
        )

    def decide(self, totals: KeyCounts, notes: Notes) -> dict[str, Array]:
        held_out = arrays.to_numpy(pc.starts_with(totals.columns["stratum"], _HELD_OUT.decode()))
        divided = totals.take(np.flatnonzero(~held_out))
        parts = np.zeros(len(totals), np.int16)
        others = totals.take(np.flatnonzero(held_out))
        shared = arrays.to_numpy(pc.is_in(others.columns["group"], divided.columns["group"]))
        if shared.any():
            raise _shared_groups(others.take(np.flatnonzero(shared)))
        if len(divided):
            parts[~held_out] = self._dealt(divided, notes)
        return {"part": parts}

    def _dealt(self, totals: KeyCounts, notes: Notes) -> Array:
        names, shares = parts_of(self.spec)
        groups = arrays.distinct(totals.columns["group"])[0]
        strata = arrays.distinct(totals.columns["stratum"])[0]
        offsets = arrays.offsets_of(np.bincount(groups))
        if len(offsets) - 1 < len(names) and not self.spec.group:
            raise _relatives_too_many(f"only {counted(len(offsets) - 1, 'record')} cannot fill {len(names)} splits")
        if len(offsets) - 1 < len(names):
            raise DataError(
                f"split.group has {counted(len(offsets) - 1, 'group')}, {len(names) + 1 - len(offsets)} too few for "
                f"{len(names)} splits.\nGroup by something finer, or ask for fewer splits."
            )
        parts = _native.deal_groups(offsets, strata, totals.counts, shares.tolist(), step_seed(self.seed, "groups"))[
            groups
        ]
        reached = np.bincount(parts, totals.counts) / totals.counts.sum()
        for name, got, asked in zip(names, reached, shares, strict=True):
            if abs(got - asked) > _FAR_OFF * asked and not self.spec.group:
                raise _relatives_too_many(f"{name} would get {got:.1%} instead of {asked:.1%}")
            if abs(got - asked) > _UNEVEN * asked:
                notes.warnings.append(warnings.uneven_split(name, got, asked, bool(self.spec.measure)))
        return np.asarray(parts)

    def apply(self, ledger: Ledger, result: RankResult) -> Ledger:
        divided = np.isin(result.rows, ledger.rows_in(_TRAIN), assume_unique=True)
        parts = result.by_key["part"][result.codes[divided]]
        return _assigned(ledger, result.rows[divided], parts, parts_of(self.spec)[0])


def _relatives_too_many(consequence: str) -> DataError:
    return DataError(f"split: the pieces and copies of one record stay together, so {consequence}.\n{RELATIVES_REMEDY}")


def _shared_groups(shared: KeyCounts) -> DataError:
    """`shared` has the groups of the other splits that train has too."""
    splits = shared.columns["stratum"]
    split = splits[0].as_py()
    groups = shared.columns["group"].filter(pc.equal(splits, splits[0]))
    shown = [keys.show(keys.plain(key)) for key in groups[:3].to_pylist()]
    return DataError(
        f"split.group: train shares {counted(len(groups), 'group')} with {split[1:].decode()}, which is already "
        f"there: {listed(shown, show=repr)}{' and more' if len(groups) > 3 else ''}.\n"
        "To drop them from train, first `exclude: {key: GROUP, input: ITS_FILES}`; to divide all records afresh, set "
        "`input.splits: merge`. If an earlier `split` made it, give that the same `group`."
    )


def split_by_hash(spec: SplitSpec, seed: int, ledger: Ledger) -> Ledger:
    """`split.hash`: a value's split depends on nothing but the value and the seed."""
    rows = ledger.rows_in(_TRAIN)
    if not len(rows):
        return ledger
    (codes, values) = _required(ledger, rows, "hash")
    (names, shares) = parts_of(spec)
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


def require_new_splits(made: list[str], existing: list[str]) -> None:
    if clashes := [name for name in made if name != "train" and name in existing]:
        raise ConfigError(
            f"`split` would make {clashes[0]!r}, which is already there and which stays as it is.\n"
            "Choose another name, or set `input.splits: merge` to divide everything afresh."
        )
