"""The start of every pipeline."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.inputs.source import Unit
from tfrebuild.core.scan.progress import Progress
from tfrebuild.transforms.apply import apply_task, reshape
from tfrebuild.transforms.lineage import Lineage, with_lineage


def _numbered(units: list[Unit], _: int, progress: Progress) -> Iterator[tuple[int, Unit]]:
    return ((unit.number, unit) for unit in units)


def _ungrouped(group: tuple[int, Iterable[Unit]]) -> Iterable[Unit]:
    return group[1]


class ListInputs(beam.PTransform):
    """The input's units of work, each free to run on another worker."""

    def __init__(self, lineage: Lineage) -> None:
        super().__init__()
        self._lineage = lineage

    def expand(self, begin: Any) -> Any:
        once = begin | beam.Create([0], reshuffle=False)
        numbered = apply_task(once, "List", partial(_numbered, self._lineage.units), tuple[int, Unit])
        # Reshuffle does nothing on Dask.
        return with_lineage(reshape(numbered | beam.GroupByKey(), "Spread", _ungrouped, Unit), self._lineage)
