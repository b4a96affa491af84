"""The keyed exchange of `diff --key` and `verify --disjoint`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from apache_beam.pvalue import PCollection

from tfrebuild.core.checks.matching import KeyedRows, Matches, by_partition
from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.ledger.ledger import Ledger
from tfrebuild.transforms.apply import Composite, JoinByKey, apply_task
from tfrebuild.transforms.context import context_of

Match = Callable[[Iterable[KeyedRows]], Matches]


def _by_partition(
    number: int, splits: Sequence[str], partitions: int, ledger: Ledger, progress: Progress
) -> Iterator[tuple[int, KeyedRows]]:
    return by_partition(ledger, number, splits, partitions)


def _matched(match: Match, partition: tuple[int, Iterable[KeyedRows]], progress: Progress) -> Matches:
    return match(partition[1])


class MatchKeys(Composite):
    """From the ledgers of each input, what `match` finds in each partition of their keys."""

    def __init__(self, match: Match) -> None:
        super().__init__()
        self._match = match

    def expand(self, inputs: tuple[PCollection[Ledger], ...]) -> PCollection[Matches]:
        contexts = [context_of(ledgers) for ledgers in inputs]
        splits = sorted({split for context in contexts for split in context.source.dataset.splits})
        partitions = contexts[0].tuning.partitions(sum(context.probe.estimated_records() for context in contexts))
        keyed = tuple(
            apply_task(ledgers, f"ByPartition{n}", partial(_by_partition, n, splits, partitions), tuple[int, KeyedRows])
            for n, ledgers in enumerate(inputs)
        )
        return apply_task(keyed | JoinByKey(int), "Match", partial(_matched, self._match), Matches)
