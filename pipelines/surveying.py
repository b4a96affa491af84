"""The survey alone, for inspect, verify, spec and the loaders. Locally it answers before Beam could have loaded."""

import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tfrebuild.core.config.model import Config
from tfrebuild.core.errors import ConfigError, RebuildError
from tfrebuild.core.inputs.source import Range
from tfrebuild.core.job import Job, Tuning
from tfrebuild.core.plan.layout import even_parts
from tfrebuild.core.scan.scan import Findings, Survey, merge_findings
from tfrebuild.core.steps.step import PLAN, Message, Step
from tfrebuild.core.steps.surveying import FINDINGS, SURVEY, survey_steps
from tfrebuild.core.workspace import Workspace
from tfrebuild.pipelines.direct import attend
from tfrebuild.pipelines.execute import execute
from tfrebuild.pipelines.pools import Pool
from tfrebuild.pipelines.runtime import Runtime
from tfrebuild.pipelines.tuning import unit_bytes


def run_survey(survey: Survey, runtime: Runtime) -> Findings:
    tuning = Tuning(unit_bytes(survey.source, runtime))
    job = Job(Config(), survey, tuning, survey.source.units(tuning.unit_bytes), run_id=uuid.uuid4().hex)
    if not job.units:
        return Findings()
    if runtime.runner == "direct":
        pool = Pool(job, Workspace(""), runtime.local_workers)
        findings: Findings | None = attend(pool, lambda: deliver(pool, survey_steps(job)), runtime)
    else:
        findings = execute(job, survey_steps(job), runtime)
    if findings is None:
        raise RebuildError("the job gave no result.")
    return findings


def deliver(pool: Pool, steps: list[Step]) -> None:
    """Does what Beam's GroupByKey does between steps."""
    messages: list[Message] = [((SURVEY, unit.number), None) for unit in pool.job.units]
    for step in steps:
        mail: dict[Any, list[Any]] = defaultdict(list)
        later = []
        for address, content in messages:
            address = PLAN if address[0] == FINDINGS else address
            if address[0] == step.name:
                mail[address].append(content)
            else:
                later.append((address, content))
        messages = later + list(pool.run(step, mail.items()))


def run_sample(survey: Survey, records: int, runtime: Runtime) -> Findings:
    """Surveys the first records of files spread over the whole dataset, `records` at most."""
    if records < 1:
        raise ConfigError("a sample has at least one record.")
    files = len(survey.source.dataset.files)
    quotas = even_parts(records, min(files, records)).tolist()

    def sample(number: int) -> Findings:
        unit = survey.source.unit(number, [Range(number * files // len(quotas))])
        surveyed = replace(survey, records_per_file=quotas[number]).run(unit, Workspace())
        if surveyed.failure:
            raise surveyed.failure
        return surveyed.findings

    with ThreadPoolExecutor(runtime.local_workers) as threads:
        return merge_findings(threads.map(sample, range(len(quotas))))
