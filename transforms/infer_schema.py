"""What is in a user's records."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.progress import Progress
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.engine.scan.scan import Scan
from tfrebuild.core.engine.selection import serialized
from tfrebuild.core.inspection.report.schema_view import SchemaView
from tfrebuild.transforms.apply import Composite, apply_task, flat_map
from tfrebuild.transforms.boundary import AnyRecords
from tfrebuild.transforms.context import has_context
from tfrebuild.transforms.records import Records
from tfrebuild.transforms.schema import MergeSchemas
from tfrebuild.transforms.serialized import FromSerialized


def _profiled(records: Records, progress: Progress) -> Iterator[Ledger]:
    ledgers = serialized.detached(records._ledger, records._finishing)
    return (Scan(each.read_options, values=True).profile(each, progress) for each in ledgers if each.rows)


def _viewed(merged: tuple[int, ScanStats]) -> list[SchemaView]:
    return [SchemaView(merged[1].schema)]


@beam.typehints.with_input_types(AnyRecords)
class InferSchema(Composite):
    """The merged schema, as `tfrebuild.inspect(...).schema` gives it. An empty PCollection gives no element."""

    def expand(self, pcoll: PCollection[AnyRecords]) -> PCollection[SchemaView]:
        records = pcoll if has_context(pcoll) else pcoll | FromSerialized("train")
        return flat_map(apply_task(records, "Profile", _profiled, Ledger) | MergeSchemas(), "View", _viewed, SchemaView)
