"""Relays deliver what direct messages would, with few messages from any one task."""

from collections import defaultdict

import numpy as np
import pytest

from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.engine.selection.parcels import Notice, Route, Runs
from tfrebuild.core.errors import DataError

LEDGERS = [(unit, branch) for unit in range(20) for branch in (-1, 0)]


def grouped(pairs):
    groups = defaultdict(list)
    for address, parcel in pairs:
        groups[address].insert(0, parcel)
    return {address: Runs.of(parcels) for address, parcels in groups.items()}


@pytest.mark.parametrize(("partitions", "fan_out", "hops"), [(1, 3, 1), (12, 3, 1), (13, 3, 3), (25, 5, 2), (26, 5, 3)])
def test_rows_reach_their_partition_in_order_and_come_back(partitions, fan_out, hops):
    route = Route(partitions, fan_out)
    numbers = {ledger: np.arange(100, dtype=np.uint64) + np.uint64(100 * n) for n, ledger in enumerate(LEDGERS)}
    started = {ledger: route.started(ledger, rows, {"n": rows}) for ledger, rows in numbers.items()}
    assert route.last == hops
    assert max(len(parcels) for _, parcels in started.values()) == (fan_out if hops > 1 else partitions)
    held = grouped(pair for _, parcels in started.values() for pair in parcels.items())
    for hop in range(2, hops + 1):
        sent = [list(route.sent(runs, hop)) for runs in held.values()]
        assert max(map(len, sent)) <= fan_out
        held = grouped(pair for pairs in sent for pair in pairs)
    assert {at: runs.columns["n"].tolist() for at, runs in held.items()} == {
        at: list(range(at, 4000, partitions)) for at in range(partitions)
    }

    def answered(notice):
        back = held | {0: Runs(held[0].runs, {} if notice.failure else held[0].columns, notice)}
        for hop in reversed(range(hops)):
            back = grouped(pair for runs in back.values() for pair in route.sent(runs, hop))
        return back

    back = answered(Notice(("once",)))
    assert all((back[ledger].columns["n"] == rows[started[ledger][0]]).all() for ledger, rows in numbers.items())
    assert [warning for runs in back.values() for warning in runs.notice.warnings] == ["once"]
    assert all(runs.notice.failure for runs in answered(Notice(failure=Failure(DataError("no"), (1,)))).values())
