"""What became of a ledger's origins.

The last ledgers know where their rows are written, and each ledger's trail says which origins it dropped. A ledger
that a fold made sends its fates back to the ledgers that its records came from, the last fold first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.engine.ledger.ledger import Ledger, LedgerId
from tfrebuild.core.engine.ledger.trail import EXPLAINED, NOBODY, UNTRACED, Note, Trail
from tfrebuild.native import arrays
from tfrebuild.native.arrays import Array

Table: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Fates(Element):
    """Of some of one ledger's origins, or of pieces of them."""

    written: Blob  # `origin` and `position`, which counts through all splits
    dropped: Blob  # `origin`, `step`, `reason`, `rule`, `matched` and `evidence`
    sender: LedgerId
    ledger: Ledger | None = None  # in the one that the ledger sent itself: that, with little but its trail


def taken(table: Table, rows: Array) -> Table:
    return {name: arrays.take(column, rows) for name, column in table.items()}


def joined(tables: list[Table]) -> Table:
    return {name: arrays.concatenate([table[name] for table in tables]) for name in tables[0]}


def drops(origins: Array, step: int, reason: str, rule: str = "", matched: Array | None = None) -> Table:
    texts = {"reason": reason, "rule": rule, "evidence": ""}
    zeros = np.zeros(len(origins), np.int32)
    return {
        "origin": origins.astype(np.int64),
        "step": zeros + step,
        "matched": np.full((len(origins), 3), NOBODY) if matched is None else matched,
    } | {name: arrays.take(arrays.binary_of([text.encode()]), zeros) for name, text in texts.items()}


def _last_drops(tables: list[Table]) -> Table:
    """A record is gone when its last piece is, so of each origin the latest step counts."""
    table = joined(tables)
    steps = np.where(is_untraced(table), np.iinfo(np.int32).max, table["step"])
    order = np.lexsort((steps, table["origin"]))
    return taken(table, order[np.diff(table["origin"][order], append=-1) != 0])


def is_untraced(dropped: Table) -> Array:
    return arrays.to_numpy(pc.equal(dropped["reason"], arrays.binary_scalar(UNTRACED.encode())))


def _noted(trail: Trail, note: Note) -> Table:
    origins = note.origins.get()
    asked = np.flatnonzero(trail.interest_in(origins))
    matched = note.matched.get()[asked] if note.matched and len(asked) else None
    return drops(origins[asked], note.step, note.reason, note.rule, matched)


def own_fates(ledger: Ledger, written: Iterable[tuple[Array, Array]], explain: Callable[[int, int, str], str]) -> Fates:
    """`written` has rows with their positions. `explain` takes an origin, a step's number and a rule."""
    trail = ledger.trail
    assert trail is not None
    nothing = np.empty(0, np.int64)
    origins = ledger.get("origin")
    pieces = [
        {"origin": origins[rows].astype(np.int64), "position": places.astype(np.int64)} for rows, places in written
    ]
    placed = joined([{"origin": nothing, "position": nothing}, *pieces])
    dropped = _last_drops([drops(nothing, 0, ""), *(_noted(trail, note) for note in trail.notes)])
    told = np.flatnonzero(trail.interest_in(dropped["origin"]) == EXPLAINED)
    told = told[~np.isin(dropped["origin"][told], placed["origin"])]
    texts = [
        explain(int(dropped["origin"][row]), int(dropped["step"][row]), dropped["rule"][row].as_py().decode())
        for row in told.tolist()
    ]
    numbers = np.zeros(len(dropped["origin"]), np.int64)
    numbers[told] = 1 + np.arange(len(told))
    dropped["evidence"] = arrays.take(arrays.binary_of(text.encode() for text in ["", *texts]), numbers)
    spent = replace(ledger.bare(), stats=ledger.stats[:1], columns={}, trail=replace(trail, notes=(), snapshots=()))
    return Fates(Blob.of(placed), Blob.of(dropped), ledger.id, spent)


def gathered(fates: Iterable[Fates]) -> tuple[Ledger, Table, Table]:
    """Of all that one ledger was sent: that ledger, where its origins are written, and what last dropped each."""
    ordered = sorted(fates, key=lambda each: each.sender)
    ledger = next(each.ledger for each in ordered if each.ledger)
    written = joined([each.written.get() for each in ordered])
    written = taken(written, np.lexsort((written["position"], written["origin"])))
    is_new = (np.diff(written["origin"], prepend=-1) != 0) | (np.diff(written["position"], prepend=-1) != 0)
    return ledger, taken(written, np.flatnonzero(is_new)), _last_drops([each.dropped.get() for each in ordered])


def sent_back(fates: Iterable[Fates]) -> Iterator[tuple[LedgerId, Fates]]:
    """From a ledger that a fold made."""
    ledger, written, dropped = gathered(fates)
    assert ledger.trail is not None and ledger.trail.members is not None
    members = ledger.trail.members.get()
    senders, numbers = np.unique(members["ledger"], axis=0, return_inverse=True)
    order, groups = arrays.group_rows(numbers.reshape(-1))
    for number, at in groups:
        tables = [_inherited(table, taken(members, order[at])) for table in (written, dropped)]
        yield tuple(senders[number].tolist()), Fates(Blob.of(tables[0]), Blob.of(tables[1]), ledger.id)


def _inherited(table: Table, members: Table) -> Table:
    """Each member gets the rows of the record that it became part of."""
    rows, counts = rows_about(table, members["origin"])
    return taken(table, rows) | {"origin": np.repeat(members["source"], counts)}


def rows_about(table: Table, origins: Array) -> tuple[Array, Array]:
    """Those of each origin in turn, and how many each has. The table is sorted by origin."""
    firsts = np.searchsorted(table["origin"], origins)
    counts = np.searchsorted(table["origin"], origins, "right") - firsts
    return arrays.spans(firsts, counts), counts
