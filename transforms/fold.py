"""The shuffle of records for a step that makes one of several."""

import math
from typing import TypeAlias

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, of_type
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.parts.store import PartStore
from tfrebuild.core.outputs.blocks import Block
from tfrebuild.core.outputs.folding import FoldTasks
from tfrebuild.core.outputs.routing import needs_two_rounds
from tfrebuild.transforms.apply import Composite, apply_task, flat_map
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.schema import stats_of

_Routed: TypeAlias = tuple[int, Element]


def _blocks(routed: _Routed) -> list[_Routed]:
    return [routed] if isinstance(routed[1], Block) else []


def _ledgers(routed: _Routed) -> list[Ledger]:
    return of_type(Ledger, routed[1:])


class FoldRecords(Composite):
    """Gives the old ledgers, without their records, and a new one for each bucket."""

    def __init__(self, number: int, store: PartStore) -> None:
        super().__init__()
        self._number = number
        self._store = store

    def expand(self, ledgers: PCollection[Ledger]) -> PCollection[Ledger]:
        context = context_of(ledgers)
        stats = stats_of(ledgers)
        tuning = context.tuning
        buckets = context.source.unpacked_size() // context.tuning.fold_bytes
        per_group = math.isqrt(buckets) if needs_two_rounds(tuning, buckets, len(context.units)) else 1
        tasks = FoldTasks(context.program, self._number, self._store, context.source.read_options, tuning, per_group)
        routed = apply_task(ledgers, "Route", tasks.route, _Routed, stats)
        blocks = flat_map(routed, "Blocks", _blocks, tuple[int, Block])
        if per_group > 1:
            blocks = apply_task(blocks | "Groups" >> beam.GroupByKey(), "SecondRound", tasks.repack, tuple[int, Block])
        folded = apply_task(blocks | "Buckets" >> beam.GroupByKey(), "Fold", tasks.fold, Ledger, stats, is_long=True)
        return with_context((flat_map(routed, "Spent", _ledgers, Ledger), folded) | beam.Flatten(), context)
