"""The config's `exclude`, where it names another input. A table is looked up in the scan."""

from dataclasses import replace
from typing import Any

import apache_beam as beam

from tfrebuild.core.plan.prepare import OtherInput
from tfrebuild.core.scan.ledger import Ledger
from tfrebuild.core.selection.exclude import NotInOther, is_wanted, of_other_input
from tfrebuild.transforms.apply import flat_map
from tfrebuild.transforms.context import context_of, with_context
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.rank import RankByKey
from tfrebuild.transforms.scan import ScanRecords


def _marked(ledger: Ledger) -> list[Ledger]:
    return [of_other_input(ledger)]


def _wanted(ledger: Ledger) -> list[Ledger]:
    return [ledger] if is_wanted(ledger) else []


class Exclude(beam.PTransform):
    def __init__(self, others: list[OtherInput]) -> None:
        super().__init__()
        self._others = others

    def expand(self, ledgers: Any) -> Any:
        context = context_of(ledgers)
        for other in self._others:
            name, own = (
                other.column.title(),
                replace(context, source=other.source, probe=other.probe, units=other.units),
            )
            theirs = ledgers.pipeline | f"{name}List" >> ListInputs(own) | f"{name}Scan" >> ScanRecords(other.scan)
            both = (ledgers, flat_map(theirs, f"{name}Mark", _marked, Ledger)) | f"{name}Both" >> beam.Flatten()
            partitions = context.tuning.partitions(context.estimated_records + own.estimated_records)
            ranked = both | name >> RankByKey(NotInOther(other.column, other.spared), partitions)
            ledgers = flat_map(ranked, f"{name}Done", _wanted, Ledger)
        return with_context(ledgers, context)
