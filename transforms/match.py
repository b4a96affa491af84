"""The keyed exchange of `diff --key` and `verify --disjoint`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.selection.parcels import Parcel, Route
from tfrebuild.core.inspection.checks.matching import Matches, by_partition
from tfrebuild.transforms.apply import Composite, apply_task
from tfrebuild.transforms.context import context_of
from tfrebuild.transforms.relay import relayed

Match = Callable[[Iterable[Parcel]], Matches]


def _by_partition(
    number: int, splits: Sequence[str], route: Route, ledger: Ledger, progress: Progress
) -> Iterator[tuple[int, Parcel]]:
    return by_partition(ledger, number, splits, route)


def _matched(match: Match, partition: tuple[int, Iterable[Parcel]], progress: Progress) -> Matches:
    return match(partition[1])


class MatchKeys(Composite):
    """From the ledgers of each input, what `match` finds in each partition of their keys."""

    def __init__(self, match: Match) -> None:
        super().__init__()
        self._match = match

    def expand(self, inputs: tuple[PCollection[Ledger], ...]) -> PCollection[Matches]:
        contexts = [context_of(ledgers) for ledgers in inputs]
        splits = sorted({split for context in contexts for split in context.source.dataset.splits})
        tuning = contexts[0].tuning
        route = Route(tuning.partitions(sum(context.probe.estimated_records() for context in contexts)), tuning.fan_out)
        keyed = tuple(
            apply_task(ledgers, f"ByPartition{n}", partial(_by_partition, n, splits, route), tuple[int, Parcel])
            for n, ledgers in enumerate(inputs)
        )
        parcels = relayed(keyed | beam.Flatten(), "Relay", route)
        return apply_task(parcels | beam.GroupByKey(), "Match", partial(_matched, self._match), Matches)
