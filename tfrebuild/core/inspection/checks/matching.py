"""Brings records with equal keys together, by partition: to follow them between datasets, or find them in two splits.

Only a digest of the key, a hash of the content, and the record's split and place are exchanged.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from tfrebuild.core.config.model import Config
from tfrebuild.core.config.steps import StepConfig
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.passes.feature_types import Types
from tfrebuild.core.engine.passes.key_columns import KeyDigests, KeyForm, require_uuids_alike, time_scales
from tfrebuild.core.engine.passes.record_pass import Pass
from tfrebuild.core.engine.passes.settling import types_of_input
from tfrebuild.core.engine.passes.step import Position
from tfrebuild.core.engine.selection.parcels import Parcel, Route, Runs
from tfrebuild.core.errors import RowError
from tfrebuild.core.expressions.rules.probe import Probe
from tfrebuild.core.expressions.rules.rule import ExpressionRule, item_keys
from tfrebuild.core.expressions.rules.view import View
from tfrebuild.core.inputs.source import Range, Source
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

FIRST_KEPT = 3
Where: TypeAlias = tuple[int, int, int]  # the input's number, the file's, and the record's
Case: TypeAlias = tuple[Where, ...]  # records with one key


@dataclass(frozen=True)
class Matches(Element):
    """By what was found: how often, and the first cases."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[Case, ...]] = field(default_factory=dict)
    keyed_files: frozenset[int] = frozenset()  # the numbers of those in which some record has a key

    def __add__(self, other: "Matches") -> "Matches":
        first = {
            name: tuple(sorted(self.first.get(name, ()) + other.first.get(name, ()))[:FIRST_KEPT])
            for name in self.first | other.first
        }
        return Matches(self.counts + other.counts, first, self.keyed_files | other.keyed_files)


def key_passes(
    key: str, where: str, sides: Sequence[tuple[Config, Source, Probe]], each_item: bool = False
) -> list[Pass]:
    """For each input, the pass that gives its ledgers digests of the key, which are equal where the values are."""
    types = [types_of_input(*side, carries=False) for side in sides]
    passes = []
    keyed = [(side_types, side_types.rules([key], where)) for side_types in map(Types.copy, types)]
    require_uuids_alike([KeyForm.of(side_types, rule) for side_types, (rule,) in keyed], where)
    for side_types, scales in zip(types, time_scales(keyed), strict=True):
        step = KeyDigests([key], Position(StepConfig(where, key), 0, where, 0))
        step.scales = scales
        step.each_item = each_item
        passes.append(Pass((), (step,)).bound(side_types))
        side_types.key_kind(_rule_of(passes[-1]))  # shows type errors now
    return passes


def _rule_of(steps: Pass) -> ExpressionRule:
    (step,) = steps.selects
    assert isinstance(step, KeyDigests) and isinstance(step.rules[0], ExpressionRule)
    return step.rules[0]


def by_partition(ledger: Ledger, number: int, splits: Sequence[str], route: Route) -> Iterator[tuple[int, Parcel]]:
    """The records that have a key, of the input with this number."""
    if ledger.failure or not ledger.rows:
        return
    if "0.digests" in ledger:
        lists = ledger["0.digests"]
        rows = np.repeat(np.arange(ledger.rows), arrays.lengths_of(lists))
        digests = arrays.strings_of(lists.flatten())
        high, low = digests[1][digests[0][0] : digests[0][-1]].copy().view(np.uint64).reshape(-1, 2).T
    else:
        rows = np.flatnonzero(ledger["0.has_digest"])
        high, low = ledger["0.digest"][rows].T
    columns = {
        "high": high,
        "low": low,
        "input": np.full(len(rows), number, np.uint8),
        "split": np.full(len(rows), splits.index(ledger.splits[0]), np.uint32),
        "file": ledger["file"][rows],
        "record": ledger["record"][rows] + ledger.first_record,
    }
    if "0.digests" in ledger:
        columns["first"] = np.diff(rows, prepend=-1) != 0  # of its record's items, so that the record counts once
    if "content" in ledger:
        columns["content"] = ledger["content"][rows]
    if len(rows):
        yield from route.started((ledger.unit.number, number), low, columns)[1].items()


class _Rows:
    """One partition, by key and then in the inputs' order."""

    def __init__(self, parts: Iterable[Parcel]) -> None:
        columns = Runs.of(parts).columns
        order = np.lexsort([columns[name] for name in ("record", "file", "input", "low", "high")])
        self.columns = {name: columns.pop(name)[order] for name in list(columns)}
        begins = _begins(self.columns["high"], self.columns["low"])
        self.keys = np.cumsum(begins) - 1
        self.starts = np.flatnonzero(begins)

    def first_rows(self, chosen: Array) -> Array:
        """Each key's first row of those chosen, or -1."""
        rows = np.flatnonzero(chosen)
        found = np.full(len(self.starts), -1)
        found[self.keys[rows[::-1]]] = rows[::-1]
        return found

    def differs(self, name: str) -> Array:
        """For each key, whether the column has a value in one input that it lacks in the other."""
        order = np.lexsort([self.columns[name], self.keys])
        starts = np.flatnonzero(_begins(self.keys[order], self.columns[name][order]))
        one_sided = np.bitwise_or.reduceat(1 << self.columns["input"][order], starts) != 3
        return np.bincount(self.keys[order][starts][one_sided], minlength=len(self.starts)) > 0

    def matches(self, name: str, *rows: Array) -> Matches:
        """Each of `rows` has one row of every case."""
        places = [self.columns[column] for column in ("input", "file", "record")]
        first = np.lexsort([column[rows[0]] for column in reversed(places)])[:FIRST_KEPT]
        cases = tuple(
            tuple((int(places[0][row]), int(places[1][row]), int(places[2][row])) for row in case)
            for case in zip(*(member_rows[first] for member_rows in rows), strict=True)
        )
        return Matches(Counter({name: len(rows[0])}), {name: cases})


def _begins(*columns: Array) -> Array:
    return np.concatenate([[True], np.logical_or.reduce([column[1:] != column[:-1] for column in columns])])


def compare_inputs(parts: Iterable[Parcel]) -> Matches:
    """Records that share a key count as one, which has all their contents and splits."""
    rows = _Rows(parts)
    inputs = rows.columns["input"]
    old = rows.first_rows(inputs == 0)
    new = rows.first_rows(inputs == 1)
    both = (old >= 0) & (new >= 0)
    counts = Counter[str]()
    for number, first in enumerate((old, new)):
        counts[f"keyed{number}"] = int((inputs == number).sum())
        counts[f"keys{number}"] = int((first >= 0).sum())
    found = Matches(counts) + rows.matches("added", new[old < 0]) + rows.matches("removed", old[new < 0])
    for name, column in (("changed", "content"), ("moved", "split")):
        chosen = both & rows.differs(column)
        found += rows.matches(name, old[chosen], new[chosen])
    return found


def shared_between_splits(parts: Iterable[Parcel]) -> Matches:
    rows = _Rows(parts)
    splits = rows.columns["split"]
    elsewhere = rows.first_rows(splits != splits[rows.starts][rows.keys])
    shared = elsewhere >= 0
    records = np.unique(np.stack([rows.columns["file"], rows.columns["record"]])[:, shared[rows.keys]], axis=1).T
    counts = Counter(keyed=int(rows.columns["first"].sum()), records=len(records))
    keyed_files = frozenset(np.unique(rows.columns["file"]).tolist())
    return Matches(counts, keyed_files=keyed_files) + rows.matches("values", rows.starts[shared], elsewhere[shared])


def keys_at(source: Source, steps: Pass, places: Iterable[tuple[int, int]]) -> dict[tuple[int, int], list[bytes]]:
    """Reads a few records again, since only digests of their keys were kept. A list gives each of its items."""
    wanted = set(places)
    found = dict[tuple[int, int], list[bytes]]()
    rule = replace(_rule_of(steps), scales={})
    for number in {file for file, _ in wanted}:
        pending = sorted(record for file, record in wanted if file == number)
        for batch in source.batches(Range(number)):
            while pending and (row := pending[0] - batch.first_record) < len(batch):
                view = View.decode(batch.select(slice(row, row + 1)), source.dataset.files[number], steps.shapes)
                try:
                    encoded = item_keys(rule, view, np.zeros(1, np.int64)).values.to_pylist()
                except (RowError, IndexError):  # the file has changed since
                    encoded = []
                found[number, pending.pop(0)] = encoded
            if not pending:
                break
    return found
