"""The end of a pipeline that only reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.checks.matching import Matches
from tfrebuild.core.scan.elements import Element, Failure, earliest, of_type
from tfrebuild.core.scan.findings import Findings
from tfrebuild.transforms.apply import JoinByKey, reshape, to_one_key


@dataclass(frozen=True)
class _Summary(Element):
    input: int
    found: Findings | Failure


@dataclass(frozen=True)
class Gathered(Element):
    findings: dict[int, Findings]  # by the input's number
    matches: Matches


def _numbered(number: int, found: Findings | Failure) -> list[tuple[int, _Summary]]:
    return [(0, _Summary(number, found))]


def _gathered(joined: tuple[int, Iterable[Element]]) -> list[Gathered | Failure]:
    elements = list(joined[1])
    summaries = sorted(of_type(_Summary, elements), key=lambda summary: summary.input)
    findings = {each.input: each.found for each in summaries if isinstance(each.found, Findings)}
    failure = earliest(of_type(Failure, (each.found for each in summaries)))
    return [failure or Gathered(findings, sum(of_type(Matches, elements), Matches()))]


class Gather(beam.PTransform):
    """From each input's summary, and last the matches: one Gathered, or the Failure that comes first."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self._inputs = inputs

    def expand(self, pcolls: Any) -> Any:
        keyed = [
            reshape(pcoll, f"Summary{number}", partial(_numbered, number), tuple[int, _Summary])
            if number < self._inputs
            else reshape(pcoll, "Matches", to_one_key, tuple[int, Matches])
            for number, pcoll in enumerate(pcolls)
        ]
        return reshape(tuple(keyed) | JoinByKey(int), "Result", _gathered, Gathered)
