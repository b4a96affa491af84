"""Carries parcels between ledgers and partitions. `core/engine/selection/parcels.py` says how."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import LedgerId
from tfrebuild.core.engine.selection.parcels import TO_LEDGERS, Parcel, Route, Runs
from tfrebuild.transforms.apply import Composite, apply_task


def keyed_for(hop: int) -> Any:
    """The type of what is sent to that hop."""
    return tuple[LedgerId, Parcel] if hop == TO_LEDGERS else tuple[int, Parcel]


def _relay(
    route: Route, hop: int, group: tuple[int, Iterable[Parcel]], progress: Progress
) -> Iterator[tuple[Any, Parcel]]:
    return route.sent(Runs.of(group[1]), hop)


class Relay(Composite):
    """From parcels that are keyed for their first hop, to parcels by partition, or on the way `back` by ledger."""

    def __init__(self, route: Route, back: bool = False) -> None:
        super().__init__()
        self._route = route
        self._hops = range(route.last - 2, TO_LEDGERS - 1, -1) if back else range(2, route.last + 1)

    def expand(self, parcels: PCollection[tuple[Any, Parcel]]) -> PCollection[tuple[Any, Parcel]]:
        for hop in self._hops:
            grouped = parcels | f"Group{hop}" >> beam.GroupByKey()
            parcels = apply_task(grouped, f"ToHop{hop}", partial(_relay, self._route, hop), keyed_for(hop))
        return parcels


def relayed(parcels: Any, label: str, route: Route, back: bool = False) -> Any:
    """Beam takes no composite that does nothing."""
    return parcels | label >> Relay(route, back) if route.last > 1 else parcels
