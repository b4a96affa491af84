"""The rebuild's graph. It reads as the config does, and is the same on every runner."""

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.transforms.context import BuildContext
from tfrebuild.transforms.dataset import plan_dataset, write_dataset
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.passes import apply_passes
from tfrebuild.transforms.rejects import KeepRejects
from tfrebuild.transforms.scan import ScanRecords


def rebuild_graph(
    pipeline: beam.Pipeline, context: BuildContext, destination: Destination | None
) -> PCollection[Element]:
    """Ends in the commit; without a destination, in the plan. The scan also does the first steps that it can."""
    assert context.compiled is not None and context.config.output is not None
    ledgers = apply_passes(pipeline | ListInputs(context) | ScanRecords(context.compiled.scan))
    if context.config.output.rejects:
        ledgers |= KeepRejects()
    return plan_dataset(ledgers) if destination is None else write_dataset(ledgers, destination)
