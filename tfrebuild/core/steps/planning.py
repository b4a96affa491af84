"""The step that sees all totals: it reports the first failure, or makes the plan and sets the move going."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.errors import DamageError, DataError, RebuildError
from tfrebuild.core.job import Job
from tfrebuild.core.outputs.destination import claim_remote
from tfrebuild.core.outputs.space import require_space
from tfrebuild.core.plan.plan import Plan, kept_share, make_plan
from tfrebuild.core.scan.scan import Findings, merge_findings
from tfrebuild.core.schema.resolve import require_names, require_no_conflict, resolve
from tfrebuild.core.schema.stats import Schema
from tfrebuild.core.steps.moving import Slots
from tfrebuild.core.steps.rounds import Note
from tfrebuild.core.steps.step import FINISH, Message, first_failure, of_type
from tfrebuild.core.steps.surveying import SURVEY_RANK
from tfrebuild.core.steps.tally import ROUTE, Census, Tally
from tfrebuild.core.steps.writing import WRITE, ShardOrder
from tfrebuild.core.workspace import Workspace
from tfrebuild.storage.local import is_url


@dataclass(frozen=True)
class Planning:
    then_write: bool

    def __call__(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        inbox = list(inbox)
        plan = _checked_plan(job, inbox)
        if self.then_write:
            if is_url(job.output.path):
                claim_remote(job)
            require_space(job, work, plan.layout, kept_share(plan.schema, plan.resolved))
            size = sum(split.size for split in plan.layout.splits)
            work.count("bytes_planned", size)
            work.count("bytes_to_move", 0 if job.tuning.in_place else size)
            yield from _orders(plan, of_type(Tally, inbox))
        yield FINISH, plan


def _checked_plan(job: Job, inbox: list[Any]) -> Plan:
    """Faults are reported causes first: one of them often brings on the next."""
    findings, failure, paths = merge_findings(of_type(Findings, inbox)), first_failure(inbox), job.source.paths
    if failure and isinstance(failure.error, DamageError):
        raise failure.error
    if not findings.schema.foreign:
        require_no_conflict(findings.schema, job.config, paths)
    # Only a whole survey can say that no record has a feature.
    if failure and (failure.rank[0] == SURVEY_RANK or type(failure.error) is RebuildError):
        raise failure.error
    if findings.schema.records:
        for rule in job.rules:
            require_names(findings.schema, rule.names, rule.where)
        _require_widening_foreseen(job, findings.schema)
    if failure:
        raise failure.error
    tallies = of_type(Tally, inbox)
    if job.units and len(tallies) != len(job.units):
        raise RebuildError(
            f"only {len(tallies)} of {len(job.units)} parts of the input were accounted for.\nRun again."
        )
    resolved = resolve(findings.schema, job.config, paths, job.inherited)
    return make_plan(
        job, findings, resolved, tallies, of_type(Census, inbox), [note.warning for note in of_type(Note, inbox)]
    )


def _require_widening_foreseen(job: Job, schema: Schema) -> None:
    """Otherwise a rule saw integers in some batches and floats in others, and its result depends on the batches."""
    for name, shape in job.rules.shapes.items():
        feature = schema.find(name)
        if feature and shape.kind == "int64" and schema.features[feature].kinds == ["float", "int64"]:
            raise DataError(
                f"feature {name!r} is int64 in the first records and float later, and an expression or function "
                f"reads it.\nDeclare it: `schema: {{features: {{{name}: {{as: float32}}}}}}`."
            )


def _orders(plan: Plan, tallies: list[Tally]) -> Iterator[Message]:
    taken: Counter[str] = Counter()
    for tally in sorted(tallies, key=lambda tally: tally.unit):
        yield (ROUTE, tally.unit), Slots(plan.layout, {split: taken[split] for split in tally.records})
        taken.update(tally.records)
    position = 0
    for shard, records in enumerate(count for split in plan.layout.splits for count in split.shard_records().tolist()):
        yield (WRITE, shard), ShardOrder(position, records, plan.resolved)
        position += records
