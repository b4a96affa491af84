"""The start of every pipeline."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from tfrebuild.core.execution.progress import Progress
from tfrebuild.core.inputs.source import Unit
from tfrebuild.transforms.apply import apply_task, flat_map
from tfrebuild.transforms.context import BuildContext, with_context


def _numbered(units: list[Unit], _: int, progress: Progress) -> Iterator[tuple[int, Unit]]:
    return ((unit.number, unit) for unit in units)


def _ungrouped(group: tuple[int, Iterable[Unit]]) -> Iterable[Unit]:
    return group[1]


class ListInputs(beam.PTransform):
    """The input's units of work, each free to run on another worker."""

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        self._lineage = context

    def expand(self, begin: Any) -> Any:
        once = begin | beam.Create([0], reshuffle=False)
        numbered = apply_task(once, "List", partial(_numbered, self._lineage.units), tuple[int, Unit])
        # Reshuffle does nothing on Dask.
        return with_context(flat_map(numbered | beam.GroupByKey(), "Spread", _ungrouped, Unit), self._lineage)
