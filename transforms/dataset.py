"""From the ledgers that the last step left to the published dataset."""

from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Failure
from tfrebuild.core.engine.ledger.ledger import Ledger
from tfrebuild.core.outputs.commit import Committed
from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.plan.plan import Plan
from tfrebuild.transforms.commit import Commit
from tfrebuild.transforms.plan import MakePlan
from tfrebuild.transforms.route import RouteRecords
from tfrebuild.transforms.schema import MergeSchemas
from tfrebuild.transforms.write import WriteBlocks


def plan_dataset(ledgers: PCollection[Ledger], destination: Destination | None = None) -> PCollection[Plan | Failure]:
    return (ledgers, ledgers | MergeSchemas()) | MakePlan(destination)


def write_dataset(ledgers: PCollection[Ledger], destination: Destination) -> PCollection[Committed | Failure]:
    plan = plan_dataset(ledgers, destination)
    blocks = (ledgers, plan) | RouteRecords()
    return ((blocks, plan) | WriteBlocks(destination), plan) | Commit(destination)
