"""The survey as steps: read each unit, check the seams between the ranges of a file, and pass the ledgers on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tfrebuild.core.formats.tfrecord import END_OF_FILE
from tfrebuild.core.job import Job
from tfrebuild.core.scan.scan import Findings, Surveyed, merge_findings, stitch
from tfrebuild.core.steps.rounds import Onward
from tfrebuild.core.steps.step import PLAN, RESULT, Failure, Message, Step, numbered, of_type, raise_first_failure
from tfrebuild.core.workspace import Workspace

SURVEY = "survey"
SURVEYING = (SURVEY, "stitch", "accept")
FINDINGS = "findings"  # merged by a CombineFn on their way to the plan
SURVEY_RANK = -1


@dataclass(frozen=True)
class _Accepted:
    first_record: int
    replacement: Surveyed | None


class Surveying:
    def __init__(self, onward: Onward) -> None:
        self.onward = onward

    def steps(self, job: Job) -> list[Step]:
        cut = any(unit.ranges[0].start for unit in job.units)
        return [
            Step(SURVEY, self._survey),
            *([Step("stitch", self._stitch), Step("accept", self._accept)] if cut else []),
        ]

    def _survey(self, job: Job, work: Workspace, number: int, _: Iterable[Any]) -> Iterator[Message]:
        unit = job.units[number]
        work.check(number)
        surveyed, span = job.survey.run(unit, work), unit.ranges[0]
        if surveyed.failure and not span.guess:
            work.failed_unit = min(work.failed_unit, number)
        if (span.start, span.stop) == (0, END_OF_FILE):
            yield from self._pass_on(job, work, surveyed)
        else:
            yield ("stitch", span.file), surveyed.seam
            yield ("accept", number), surveyed

    def _stitch(self, job: Job, work: Workspace, _: int, seams: Iterable[Any]) -> Iterator[Message]:
        for number, first_record, replacement in stitch(seams, lambda unit: job.survey.run(unit, work)):
            yield ("accept", number), _Accepted(first_record, replacement)

    def _accept(self, job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
        inbox = list(inbox)
        for accepted in of_type(_Accepted, inbox):
            surveyed = accepted.replacement or of_type(Surveyed, inbox)[0]
            yield from self._pass_on(job, work, surveyed.starting_at(accepted.first_record))

    def _pass_on(self, job: Job, work: Workspace, surveyed: Surveyed) -> Iterator[Message]:
        yield (FINDINGS, 0), surveyed.findings
        if surveyed.failure:
            yield PLAN, Failure(surveyed.failure, (SURVEY_RANK, surveyed.seam.unit.number))
        elif surveyed.ledger:
            yield from self.onward(job, work, surveyed.ledger)


def survey_steps(job: Job) -> list[Step]:
    """A survey without a ledger. Its result is the findings."""
    return numbered([*Surveying(_no_ledger).steps(job), Step(PLAN[0], _findings, None)])


def _no_ledger(*_: Any) -> Iterable[Message]:
    return ()


def _findings(job: Job, work: Workspace, _: int, inbox: Iterable[Any]) -> Iterator[Message]:
    inbox = list(inbox)
    raise_first_failure(inbox)
    yield RESULT, merge_findings(of_type(Findings, inbox))
