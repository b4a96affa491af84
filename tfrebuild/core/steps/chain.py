"""Puts together the steps that a config needs, in order."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from tfrebuild.core.job import Job
from tfrebuild.core.outputs.commit import WrittenShard, commit, discard
from tfrebuild.core.plan.plan import Plan
from tfrebuild.core.steps.dedupe import Dedupe
from tfrebuild.core.steps.moving import Moving
from tfrebuild.core.steps.planning import Planning
from tfrebuild.core.steps.resampling import Balanced, RarestLabel, Weighed
from tfrebuild.core.steps.rounds import Onward, Round
from tfrebuild.core.steps.splitting import ByName, Grouped, Stratified
from tfrebuild.core.steps.step import (
    FINISH,
    PLAN,
    RESULT,
    Message,
    Step,
    first_failure,
    numbered,
    of_type,
    raise_first_failure,
)
from tfrebuild.core.steps.surveying import Surveying
from tfrebuild.core.steps.tally import CENSUS, census, tally
from tfrebuild.core.steps.writing import WRITE, write
from tfrebuild.core.workspace import Workspace


def ledger_steps(job: Job, last: Onward) -> tuple[Onward, list[Step]]:
    """Dedupe, split and resample: where a fresh ledger goes, and the steps that it then passes through."""
    split, resample = job.config.split, job.config.resample
    stages: list[Any] = [Dedupe] if job.config.dedupe else []
    if split:
        stages.append(ByName if split.by else Grouped if split.group else Stratified)
    if resample:
        stages += [*([RarestLabel] if resample.repeat_factor else []), Balanced if resample.balance else Weighed]
    steps: list[Step] = []
    for make in reversed(stages):
        stage = make(last)
        last, steps = stage.begin, (stage.steps() if isinstance(stage, Round) else []) + steps
    return last, steps


def output_steps(job: Job, write_shards: bool = True) -> list[Step]:
    """From tallied ledgers to the commit, or only to the plan."""
    steps = [Step(CENSUS, census)] if job.rules.key or job.rules.stratify else []
    steps.append(Step(PLAN[0], Planning(write_shards), FINISH))
    if write_shards:
        steps += [*Moving(_needs_two_rounds(job)).steps(), Step(WRITE, write, FINISH)]
    return [*steps, Step(FINISH[0], _commit if write_shards else _planned, None)]


def rebuild_steps(job: Job, write_shards: bool = True) -> list[Step]:
    first, steps = ledger_steps(job, tally)
    return numbered([*Surveying(first).steps(job), *steps, *output_steps(job, write_shards)])


def _needs_two_rounds(job: Job) -> bool:
    """A guess, since the graph is built before anything is counted. A wrong one costs only time."""
    tuning = job.tuning
    by_size = 0 if tuning.in_place else job.source.unpacked_size() / tuning.bucket_bytes
    buckets = max(by_size, job.estimated_records / tuning.bucket_records, job.output.shards or 1)
    return buckets > tuning.fan_out and len(job.units) > math.isqrt(tuning.fan_out)


def _planned(job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
    inbox = list(inbox)
    raise_first_failure(inbox)
    yield RESULT, of_type(Plan, inbox)[0].manifest


def _commit(job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
    inbox = list(inbox)
    if failure := first_failure(inbox):
        discard(job)
        raise failure.error
    work.release()  # now, while the disk is still busy with the shards
    work.wait_for_flushes()
    yield RESULT, commit(job, of_type(Plan, inbox)[0], of_type(WrittenShard, inbox))
