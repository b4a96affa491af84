"""The config's `images` and `map`."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.plan.edit_types import types_for_edits
from tfrebuild.core.scan.ledger import Ledger, LedgerId
from tfrebuild.core.scan.rewriting import EditedTypes, Rewriter, cut
from tfrebuild.core.scan.stats import ScanStats
from tfrebuild.core.schema.stats import FeatureId
from tfrebuild.transforms.apply import apply_task, flat_map
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.schema import MergeSchemas

_PIECES = 32  # at the least, so that a small dataset and a slow function still use every core


def _cut(
    replaced: tuple[FeatureId, ...], pieces: int, ledger: Ledger, progress: Progress
) -> Iterator[tuple[LedgerId, Ledger]]:
    return ((piece.id, piece) for piece in cut(ledger, replaced, pieces, progress))


def _ungrouped(group: tuple[LedgerId, Iterable[Ledger]]) -> Iterable[Ledger]:
    return group[1]


def _types(settings: tuple[Any, ...], merged: tuple[int, ScanStats], progress: Progress) -> list[EditedTypes]:
    return types_for_edits(merged[1], *settings)


class EditRecords(beam.PTransform):
    """Rewrites each kept record once, however many copies it gets. The ledgers then hold the records."""

    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__()
        self._rewriter = rewriter

    def expand(self, ledgers: Any) -> Any:
        context = context_of(ledgers)
        settings = context.config, context.source.declarations(), context.replaced
        types = apply_task(ledgers | MergeSchemas(), "Types", partial(_types, settings), EditedTypes)
        cutting = partial(_cut, context.replaced, math.ceil(_PIECES / max(1, len(context.units))))
        pieces = apply_task(ledgers, "Cut", cutting, tuple[LedgerId, Ledger]) | beam.GroupByKey()
        spread = flat_map(pieces, "Spread", _ungrouped, Ledger)
        return with_context(apply_task(spread, "Rewrite", self._rewriter, Ledger, beam.pvalue.AsList(types)), context)
