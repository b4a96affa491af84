"""What the plan needs of a finished ledger: records and bytes per split, and what each step did."""

from collections import Counter
from dataclasses import dataclass

from tfrebuild.core.engine.execution.blob import Blob
from tfrebuild.core.engine.execution.elements import Element, Failure
from tfrebuild.core.engine.ledger.ledger import CountOf, Ledger, LedgerId
from tfrebuild.core.engine.ledger.reading import ComputedFeatures
from tfrebuild.native.arrays import Array


@dataclass(frozen=True)
class Tally(Element):
    ledger: LedgerId
    records: dict[str, int]  # to write, per split
    size: dict[str, int]  # as they are stored
    computed_size: dict[str, int]
    counts: Counter[CountOf]
    parts: Counter[str]  # how many were `made` and `reused`
    part_names: tuple[str, ...]  # only if the cache is to be cleaned
    warnings: tuple[str, ...]
    documents: dict[str, Blob]
    failure: Failure | None
    is_rewritten: bool  # its records are in parts, and no longer as they were read


def tally(ledger: Ledger, with_part_names: bool = False) -> Tally:
    rows = ledger.rows_in()[: 0 if ledger.failure else None]
    copies = ledger.copies_of(rows)
    shares = ledger.by_split(rows)

    def by_split(amounts: Array) -> dict[str, int]:
        return {split: int((amounts * copies)[at].sum()) for split, at in shares}

    return Tally(
        ledger.id,
        {split: int(copies[at].sum()) for split, at in shares},
        by_split(ledger["size"][rows]) if shares else {},
        by_split(ComputedFeatures(ledger, rows).sizes) if shares and ledger.replaced else {},
        ledger.counts,
        Counter("reused" if found else "made" for found in ledger.part_names.values()),
        tuple(ledger.part_names) if with_part_names else (),
        ledger.warnings,
        ledger.documents,
        ledger.failure,
        bool(ledger.parts),
    )
