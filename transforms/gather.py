"""The end of a pipeline that only reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from apache_beam.pvalue import PCollection

from tfrebuild.core.engine.execution.elements import Element, Failure, earliest, of_type
from tfrebuild.core.engine.ledger.stats import ScanStats
from tfrebuild.core.inspection.checks.matching import Matches
from tfrebuild.transforms.apply import Composite, JoinByKey, flat_map, to_one_key


@dataclass(frozen=True)
class _Summary(Element):
    input: int
    found: ScanStats | Failure


@dataclass(frozen=True)
class Gathered(Element):
    scan_stats: dict[int, ScanStats]  # by the input's number
    matches: Matches


def _numbered(number: int, found: ScanStats | Failure) -> list[tuple[int, _Summary]]:
    return [(0, _Summary(number, found))]


def _gathered(joined: tuple[int, Iterable[Element]]) -> list[Gathered | Failure]:
    elements = list(joined[1])
    summaries = sorted(of_type(_Summary, elements), key=lambda summary: summary.input)
    scan_stats = {each.input: each.found for each in summaries if isinstance(each.found, ScanStats)}
    failure = earliest(of_type(Failure, (each.found for each in summaries)))
    return [failure or Gathered(scan_stats, sum(of_type(Matches, elements), Matches()))]


class Gather(Composite):
    """From each input's summary, and last the matches: one Gathered, or the Failure that comes first."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self._inputs = inputs

    def expand(self, pcolls: tuple[PCollection[Element], ...]) -> PCollection[Gathered | Failure]:
        keyed = [
            flat_map(pcoll, f"Summary{number}", partial(_numbered, number), tuple[int, _Summary])
            if number < self._inputs
            else flat_map(pcoll, "Matches", to_one_key, tuple[int, Matches])
            for number, pcoll in enumerate(pcolls)
        ]
        return flat_map(tuple(keyed) | JoinByKey(int), "Result", _gathered, Element)
