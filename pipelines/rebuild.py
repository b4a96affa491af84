"""The rebuild's graph. It reads as the config does, and is the same on every runner."""

from typing import Any

from tfrebuild.core.outputs.destination import Destination
from tfrebuild.core.plan.prepare import Steps
from tfrebuild.transforms.commit import Commit
from tfrebuild.transforms.context import BuildContext
from tfrebuild.transforms.dedupe import Dedupe
from tfrebuild.transforms.edit import EditRecords
from tfrebuild.transforms.exclude import Exclude
from tfrebuild.transforms.list_inputs import ListInputs
from tfrebuild.transforms.plan import MakePlan
from tfrebuild.transforms.rejects import KeepRejects
from tfrebuild.transforms.resample import Resample
from tfrebuild.transforms.route import RouteRecords
from tfrebuild.transforms.scan import ScanRecords
from tfrebuild.transforms.schema import MergeSchemas
from tfrebuild.transforms.split import Split
from tfrebuild.transforms.write import WriteBlocks


def rebuild_graph(pipeline: Any, context: BuildContext, steps: Steps, destination: Destination | None) -> Any:
    """Ends in the commit; without a destination, in the plan. The scan also does join, derive, prune and filter."""
    config = context.config
    ledgers = pipeline | ListInputs(context) | ScanRecords(steps.scan, steps.sample)
    if steps.other_inputs:
        ledgers |= Exclude(steps.other_inputs)
    if config.dedupe:
        ledgers |= Dedupe(config.dedupe)
    if config.split:
        ledgers |= Split(seed=config.seed, **dict(config.split))
    if config.resample:
        ledgers |= Resample(seed=config.seed, **dict(config.resample))
    if steps.rewriter:
        ledgers |= EditRecords(steps.rewriter)
    if config.output and config.output.rejects:
        ledgers |= KeepRejects()
    plan = (ledgers, ledgers | MergeSchemas()) | MakePlan(destination)
    if destination is None:
        return plan
    blocks = (ledgers, plan) | RouteRecords()
    shards = (blocks, plan) | "WriteShards" >> WriteBlocks(destination)
    return (shards, plan) | Commit(destination)
